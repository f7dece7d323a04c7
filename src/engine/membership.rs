//! Which application each pod belongs to.

use std::sync::Arc;

use super::{
    Engine, PodState,
    records::{App, AppKey, ByPointer, PodKey, PodRecord},
};
use crate::model::{AppId, Identity, Name, ObjectRef, PodPhase, Workload};

/// The application name and identity that a pod has by itself: those that it was bound under, if it was.
pub(super) fn own_account<'a>(
    record: &'a PodRecord,
    workload: &'a Workload,
) -> (&'a Name, &'a Arc<Identity>) {
    match &record.assignment {
        Some(assignment) => (&assignment.application, &assignment.identity),
        None => (&workload.application, &workload.submitter),
    }
}

impl PodRecord {
    /// Whether the pod joins the application of its name whoever started that, as a driver's executors do.
    fn follows_others(&self) -> bool {
        let from_service_account = |workload: &Workload| workload.submitter.is_service_account();
        self.state == PodState::Waiting && self.pod.workload.as_ref().is_some_and(from_service_account)
    }
}

impl Engine {
    pub(super) fn join_app(&mut self, key: PodKey) {
        let record = &self.pods[key];
        let Some(workload) = &record.pod.workload else { return };
        let (name, own) = own_account(record, workload);
        let name = ObjectRef { namespace: record.pod.id.namespace.clone(), name: name.clone() };
        let founder = record.follows_others().then(|| self.founder(&name)).flatten();
        let identity = match founder.filter(|founder| founder.pod.id < record.pod.id) {
            Some(founder) => {
                founder.pod.workload.as_ref().map_or(own, |theirs| own_account(founder, theirs).1)
            }
            None => own,
        };
        self.join_app_of(key, name, identity.clone());
    }

    pub(super) fn join_app_of(&mut self, key: PodKey, name: ObjectRef, identity: Arc<Identity>) {
        let app_key = self.app_of(name, identity);
        let (record, app) = (&mut self.pods[key], &mut self.apps[app_key]);
        record.app = Some(app_key);
        app.pods.insert(ByPointer(record.pod.id.clone()), key);
        app.newcomers.push(key);
        app.gang_pods +=
            u32::from(record.pod.workload.as_ref().is_some_and(|workload| workload.gang.is_some()));
        if let Some(assignment) = &record.assignment {
            app.add_pin(assignment);
            if record.pod.phase != PodPhase::Active {
                app.remove_pin(assignment);
            }
            app.recovered |= !assignment.estimated
                && self.deciding_since.is_none_or(|since| assignment.allocated_at < since);
        }
        self.note_unassessed(app_key);
    }

    pub(super) fn leave_app(&mut self, key: PodKey) {
        self.leave_accounts(key);
        self.drop_shape(key);
        let record = &mut self.pods[key];
        let Some(app_key) = record.app.take() else { return };
        let app = &mut self.apps[app_key];
        let id = ByPointer(record.pod.id.clone());
        let was_oldest = app.pods.keys().next() == Some(&id);
        app.pods.remove(&id);
        app.gang_pods =
            app.gang_pods.saturating_sub(record.pod.workload.iter().flat_map(|w| &w.gang).count() as u32);
        if let Some(assignment) = record.assignment.as_ref().filter(|_| record.pod.phase == PodPhase::Active)
        {
            app.remove_pin(assignment);
        }
        if was_oldest && !app.pods.is_empty()
            || self.app_keys.get(&name_of(app.id())).is_some_and(|all| all.len() > 1)
        {
            self.ungrouped.insert(name_of(app.id()));
        }
        self.note_unassessed(app_key);
    }

    pub(super) fn find_app(&self, id: &AppId) -> Option<AppKey> {
        self.app_keys.get(&name_of(id))?.iter().copied().find(|&app| self.apps[app].id().user == id.user)
    }

    pub(super) fn app_of(&mut self, name: ObjectRef, identity: Arc<Identity>) -> AppKey {
        let namesakes = self.app_keys.entry(name.clone()).or_default();
        let known = namesakes.iter().copied().find(|&app| self.apps[app].id().user == identity.user);
        let key = known.unwrap_or_else(|| {
            let id = AppId {
                namespace: name.namespace.clone(),
                name: name.name.clone(),
                user: identity.user.clone(),
            };
            let key = self.apps.insert(App::new(id, identity, self.now));
            namesakes.push(key);
            key
        });
        if namesakes.len() > 1 {
            self.ungrouped.insert(name);
        }
        key
    }

    /// The oldest pod of all the applications that go by one name, but for unstamped pods that may join a gang.
    fn founder(&self, name: &ObjectRef) -> Option<&PodRecord> {
        let may_found = |(_, key): &(_, &PodKey)| {
            let record = &self.pods[**key];
            let is_member = |workload: &Workload| workload.gang.is_some() || workload.task_group.is_some();
            !(record.is_unstamped() && record.pod.workload.as_ref().is_some_and(is_member))
        };
        let oldest =
            self.app_keys.get(name)?.iter().filter_map(|&app| self.apps[app].pods.iter().find(may_found));
        oldest.min().map(|(_, &key)| &self.pods[key])
    }

    /// Moves the pods that go with another user's, so that it is no matter which was seen first.
    pub(super) fn regroup(&mut self) {
        // Which unstamped pods a gang takes depends on its pods, its PodGroup and the tree.
        let all = self.tree_outdated.then(|| self.apps.keys()).into_iter().flatten();
        let changed = all.chain(self.unassessed.iter().copied()).filter_map(|key| self.apps.get(key));
        self.ungrouped.extend(changed.filter(|app| app.gang_pods > 0).map(|app| name_of(app.id())));
        for name in std::mem::take(&mut self.ungrouped) {
            self.regroup_followers(&name);
            self.regroup_unstamped(&name);
        }
        self.ungrouped.clear();
    }

    /// Has the pods of service accounts follow the founder.
    fn regroup_followers(&mut self, name: &ObjectRef) {
        let Some(founder) = self.founder(name) else { return };
        let Some(workload) = &founder.pod.workload else { return };
        let user = &own_account(founder, workload).1.user;
        let others =
            self.app_keys[name].iter().map(|&app| &self.apps[app]).filter(|app| app.id().user != *user);
        let mut strays: Vec<PodKey> = others.flat_map(|app| app.pods.values().copied()).collect();
        strays.retain(|&key| self.pods[key].follows_others());
        strays.sort_by_key(|&key| &self.pods[key].pod.id);
        for key in strays {
            self.leave_app(key);
            self.join_app(key);
            self.note_pod(key);
        }
    }
}

pub(super) fn name_of(id: &AppId) -> ObjectRef {
    ObjectRef { namespace: id.namespace.clone(), name: id.name.clone() }
}
