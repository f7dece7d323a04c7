//! Gang members that have no identity, because they were created while Larch was down.
//!
//! Nothing proves who created such a pod. So it joins another user's application only to take a place that
//! the gang declares and lacks, and it never decides that application's user or queue.

use std::sync::Arc;

use crate::{
    engine::{
        Engine, PodState,
        records::{AppKey, PodKey, PodRecord},
    },
    model::{GangSource, Identity, ObjectRef},
};

impl PodRecord {
    /// It names no submitter, and no bind has given it a user.
    pub(in crate::engine) fn is_unstamped(&self) -> bool {
        self.assignment.is_none() && self.pod.workload.as_ref().is_some_and(|it| it.submitter.is_anonymous())
    }
}

impl Engine {
    /// Moves each waiting, unstamped pod of this name into the gang that lacks it, or else out of any.
    pub(in crate::engine) fn regroup_unstamped(&mut self, name: &ObjectRef) {
        let namesakes = self.app_keys.get(name).into_iter().flatten().copied();
        let (anonymous, owned): (Vec<_>, Vec<_>) =
            namesakes.partition(|&app| self.apps[app].identity.is_anonymous());
        if owned.is_empty() {
            return;
        }
        let pods = owned.iter().chain(&anonymous).flat_map(|&app| self.apps[app].pods.values().copied());
        let is_ownerless = |&key: &PodKey| {
            self.pods[key].is_unstamped() || self.pods[key].app.is_some_and(|app| anonymous.contains(&app))
        };
        let mut ownerless: Vec<PodKey> = pods.filter(is_ownerless).collect();
        ownerless.sort_by_key(|&key| &self.pods[key].pod.id);
        if ownerless.is_empty() {
            return;
        }
        let mut offers = owned.iter().filter_map(|&app| Some((app, self.vacancy_fillers(app, &ownerless)?)));
        // If the gangs of two users could take them, there is no telling whose they are.
        let offer = offers.next().filter(|_| offers.next().is_none());
        let (owner, fillers) =
            offer.map(|(app, pods)| (self.apps[app].identity.clone(), pods)).unwrap_or_default();
        for key in ownerless {
            let record = &self.pods[key];
            let is_filler =
                fillers.binary_search_by_key(&&record.pod.id, |&pod| &self.pods[pod].pod.id).is_ok();
            let identity = if is_filler { owner.clone() } else { Arc::default() };
            let is_misplaced = record.app.is_some_and(|app| self.apps[app].id().user != identity.user);
            if is_misplaced && record.is_unstamped() && record.state == PodState::Waiting {
                self.leave_app(key);
                self.join_app_of(key, name.clone(), identity);
                self.note_pod(key);
            }
        }
    }

    /// The oldest of `ownerless` that the application's gang has places for. `None` if it may take none.
    fn vacancy_fillers(&self, key: AppKey, ownerless: &[PodKey]) -> Option<Vec<PodKey>> {
        let app = &self.apps[key];
        let own = || app.pods.values().map(|&pod| &self.pods[pod]).filter(|record| !record.is_unstamped());
        let source = own().find_map(|record| record.pod.workload.as_ref()?.gang.as_ref())?;
        let group = match source {
            GangSource::PodGroup(name) => {
                Some(ObjectRef { namespace: app.id().namespace.clone(), name: name.clone() })
            }
            _ => None,
        };
        let gang = self.declaration(source.clone(), group.as_ref()).ok()?;
        let is_member = |pod: &PodKey| {
            self.pods[*pod].pod.workload.as_ref().is_some_and(|workload| match &workload.gang {
                Some(declared) => declared == source,
                None => {
                    gang.task_groups.iter().any(|group| Some(&group.name) == workload.task_group.as_ref())
                }
            })
        };
        let mut members: Vec<PodKey> = ownerless.iter().copied().filter(is_member).collect();
        let size = gang.size() as usize;
        // Enough for a gang of their own are one, which a pod of the same name must not be able to capture.
        if members.len() >= size || !self.may_take_unstamped(key) {
            return None;
        }
        members.retain(|&pod| self.pods[pod].is_unstamped());
        members.truncate(size.saturating_sub(own().filter(|record| !record.is_leaving()).count()));
        Some(members).filter(|members| !members.is_empty())
    }

    /// A person's name does not let an unknown pod into a queue that it could not enter alone. A service
    /// account is not personal: it makes pods for whoever may use it in the namespace.
    fn may_take_unstamped(&self, key: AppKey) -> bool {
        let app = &self.apps[key];
        let queue =
            || self.fixed_queue(key).or_else(|| self.as_applicant(key, |it| self.tree.place(it).ok())?);
        app.identity.is_service_account()
            || queue()
                .is_some_and(|queue| self.tree.admits(&queue, &Identity::anonymous(), &app.id().namespace))
    }
}
