//! What is written for gangs besides their pods' reasons: placeholder pods, and the phases of PodGroups.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rustc_hash::FxHashMap;

use crate::{
    engine::{
        keys::AppKey,
        protocol::{Action, GroupPhase},
        queues::{Account, Ask, Queues},
        workloads::{GangMode, Workloads},
    },
    model::{AppId, Identity, Labels, Namespace, ObjectRef, PodGroup, PodId, QueuePath, TaskGroup},
    policy::Applicant,
};

#[derive(Clone, Default)]
pub struct GangWrites {
    /// The placeholder pods last asked for, with their owner.
    placeholders: FxHashMap<AppKey, (AppId, Arc<PodId>, Vec<TaskGroup>)>,
    phases: BTreeMap<ObjectRef, GroupPhase>,
    outdated_phases: BTreeSet<ObjectRef>,
}

impl GangWrites {
    /// Asks for placeholder pods for these absent members, where the partition wants them.
    pub fn show(
        &mut self,
        key: AppKey,
        absent: &[TaskGroup],
        workloads: &Workloads,
        queues: &Queues,
        actions: &mut Vec<Action>,
    ) {
        let wanted = workloads.apps().get(key).filter(|_| !absent.is_empty()).and_then(|app| {
            queues
                .tree()
                .partition(app.path.as_ref()?.partition())
                .filter(|partition| partition.placeholders)?;
            Some((app.id().clone(), app.pods.keys().next()?.0.clone(), absent.to_vec()))
        });
        if self.placeholders.get(&key) == wanted.as_ref() {
            return;
        }
        let before =
            self.placeholders.remove(&key).map(|(application, owner, _)| (application, owner, Vec::new()));
        self.placeholders.extend(wanted.clone().map(|wanted| (key, wanted)));
        actions.extend(wanted.or(before).map(|(application, owner, members)| Action::Placeholders {
            application,
            owner,
            members,
        }));
    }

    /// Takes a gang's placeholders away once it is no longer tried as a whole.
    pub fn follow_gang(
        &mut self,
        key: AppKey,
        workloads: &Workloads,
        queues: &Queues,
        actions: &mut Vec<Action>,
    ) {
        let gang = workloads.apps().get(key).and_then(|app| app.gang.as_ref());
        if !gang.is_some_and(|gang| matches!(gang.mode, GangMode::Together { .. })) {
            self.show(key, &[], workloads, queues, actions);
        }
    }

    pub fn follow_pod_group(&mut self, id: ObjectRef) {
        self.phases.remove(&id);
        self.outdated_phases.insert(id);
    }

    pub fn outdate_phases(&mut self, workloads: &Workloads) {
        self.outdated_phases.extend(workloads.pod_groups().all().map(|group| group.id.clone()));
    }

    pub fn tell_phases(&mut self, workloads: &Workloads, queues: &Queues, actions: &mut Vec<Action>) {
        while let Some(id) = self.outdated_phases.pop_first() {
            let Some(group) = workloads.pod_groups().get(&id) else { continue };
            let phase = phase(group, workloads.pod_groups().has_started(&id), queues);
            if self.phases.insert(id.clone(), phase) != Some(phase) {
                actions.push(Action::GroupPhase { group: id, phase });
            }
        }
    }
}

/// Operators create no pods before `Inqueue`, and only a pod has a user. So a group is held back only where
/// it is plain without one that it cannot run; otherwise its pods come, and say why they wait.
fn phase(group: &PodGroup, has_started: bool, queues: &Queues) -> GroupPhase {
    let Ok(gang) = &group.gang else { return GroupPhase::Pending };
    if has_started {
        return GroupPhase::Running;
    }
    let unseen = Namespace::default();
    let applicant = Applicant {
        identity: &Identity::anonymous(),
        namespace: queues.namespaces().get(&group.id.namespace).map_or(&unseen, |known| known),
        pod_labels: &Labels::default(),
        requested: group.queue.as_deref(),
    };
    let is_named = |path: &QueuePath| {
        group.queue.as_ref().is_some_and(|name| path.as_str().ends_with(&name.to_lowercase()))
    };
    let queue = queues.tree().place(&applicant).ok().filter(is_named).and_then(|path| queues.find(&path));
    let can_never_fit = queue.is_some_and(|queue| {
        let account = &Account::new(queue, Vec::new(), None, Vec::new());
        Ask { account, request: &gang.min_resources, starts_app: false, is_gang: true, is_urgent: false }
            .permanent_obstacle(queues)
            .is_some()
    });
    if can_never_fit { GroupPhase::Pending } else { GroupPhase::Inqueue }
}
