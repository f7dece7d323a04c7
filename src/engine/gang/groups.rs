//! PodGroup objects, the applications that use them, and the phase that operators wait for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    engine::{
        Action, Engine, GroupPhase,
        quota::{Allowances, Ask},
        records::AppKey,
    },
    model::{Identity, Labels, ObjectRef, PodGroup, QueuePath},
    policy::Applicant,
};

#[derive(Default)]
pub(in crate::engine) struct Groups {
    known: BTreeMap<ObjectRef, Known>,
    /// A group has members even while its object does not exist.
    members: BTreeMap<ObjectRef, BTreeSet<AppKey>>,
    outdated: BTreeSet<ObjectRef>,
    /// Gangs, of any dialect, whose reserved room is to be made or handed to a member.
    pub to_serve: BTreeSet<AppKey>,
}

struct Known {
    group: Arc<PodGroup>,
    has_run: bool,
    told: Option<GroupPhase>,
}

impl Groups {
    pub fn get(&self, id: &ObjectRef) -> Option<&Arc<PodGroup>> {
        self.known.get(id).map(|known| &known.group)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<PodGroup>> {
        self.known.values().map(|known| &known.group)
    }

    pub fn outdate_phases(&mut self) {
        self.outdated.extend(self.known.keys().cloned());
    }

    pub(super) fn forget_phases(&mut self) {
        self.known.values_mut().for_each(|known| known.told = None);
        self.outdate_phases();
    }

    pub(super) fn move_member(&mut self, app: AppKey, from: Option<ObjectRef>, to: Option<ObjectRef>) {
        if let Some(from) = from
            && let Some(members) = self.members.get_mut(&from)
            && members.remove(&app)
            && members.is_empty()
        {
            self.members.remove(&from);
        }
        if let Some(to) = to {
            self.members.entry(to).or_default().insert(app);
        }
    }

    pub(super) fn note_running(&mut self, id: Option<&ObjectRef>) {
        if let Some(known) = id.and_then(|id| self.known.get_mut(id)).filter(|known| !known.has_run) {
            known.has_run = true;
            self.outdated.insert(known.group.id.clone());
        }
    }
}

impl Engine {
    pub(in crate::engine) fn set_group(&mut self, id: ObjectRef, group: Option<Arc<PodGroup>>) {
        if self.groups.get(&id) == group.as_ref() {
            return;
        }
        self.groups.outdated.remove(&id);
        self.groups.known.remove(&id);
        if let Some(group) = group {
            self.groups.known.insert(id.clone(), Known { group, has_run: false, told: None });
            self.groups.outdated.insert(id.clone());
        }
        self.groups.members.get(&id).cloned().into_iter().flatten().for_each(|app| self.note_unassessed(app));
    }

    pub(in crate::engine) fn tell_group_phases(&mut self) {
        for id in std::mem::take(&mut self.groups.outdated) {
            let Some(phase) = self.groups.known.get(&id).map(|known| self.phase(known)) else { continue };
            if self.groups.known.get_mut(&id).is_some_and(|known| known.told.replace(phase) != Some(phase)) {
                self.actions.push(Action::GroupPhase { group: id, phase });
            }
        }
    }

    /// Operators create no pods before `Inqueue`, and only a pod has a user. So a group is held back only
    /// where it is plain without one that it cannot run; otherwise its pods come, and say why they wait.
    fn phase(&self, known: &Known) -> GroupPhase {
        let Ok(gang) = &known.group.gang else { return GroupPhase::Pending };
        if known.has_run {
            return GroupPhase::Running;
        }
        let applicant = Applicant {
            identity: &Identity::anonymous(),
            namespace: self
                .namespaces
                .get(&known.group.id.namespace)
                .map_or(&self.bare_namespace, |known| known),
            pod_labels: &Labels::default(),
            requested: known.group.queue.as_deref(),
        };
        let named = |path: &QueuePath| {
            known.group.queue.as_ref().is_some_and(|name| path.as_str().ends_with(&name.to_lowercase()))
        };
        let queue = self.tree.place(&applicant).ok().filter(named).and_then(|path| self.queues.find(&path));
        let allowances = &Allowances::default();
        let ask =
            |queue| Ask { queue, allowances, request: &gang.min_resources, starts_app: false, gang: true };
        match queue.and_then(|queue| self.queues.permanent_obstacle(ask(queue))) {
            Some(_) => GroupPhase::Pending,
            None => GroupPhase::Inqueue,
        }
    }
}
