//! Answers to questions about single pods. Finding a pod by name or owner scans them all, on the engine's thread.

use std::sync::Arc;

use super::{
    Engine, Explanation, PodState,
    records::{PodKey, PodRecord},
};
use crate::{
    model::{Bound, GangWait, ObjectRef, Pod, PodId, QueuePath, Reason, Shortfall, Timestamp},
    policy::Applicant,
};

impl Engine {
    /// Why a pod waits, or where it runs. `None` for a pod that is finished, gated or unknown.
    pub fn explain(&mut self, name: &ObjectRef, now: Timestamp) -> Option<Explanation> {
        self.settle(now);
        let named = |(_, record): &(PodKey, &PodRecord)| {
            !record.stand_in && record.pod.id.name == name.name && record.pod.id.namespace == name.namespace
        };
        let (key, record) = self.pods.iter().filter(named).max_by_key(|(_, record)| &record.pod.id)?;
        let (view, app) = (self.pod_view(record), record.app);
        let reason = view.reason.as_deref().cloned();
        Some(Explanation {
            pod: view.pod.id.clone(),
            application: view.application,
            state: view.state,
            node: view.node,
            request: view.pod.request.clone(),
            queue: view.queue,
            rules: app
                .and_then(|app| self.as_applicant(app, |applicant| self.tree.trace(applicant)))
                .unwrap_or_default(),
            pinned: app.is_some_and(|app| self.fixed_queue(app).is_some()),
            place_in_line: self.place_in_line(key),
            remedy: reason.as_ref().map(|reason| self.remedy(key, reason)),
            reason,
        })
    }

    /// Why a new application that starts with this pod would get no queue, if it would get none.
    pub fn why_no_queue(&self, pod: &Pod) -> Option<String> {
        let workload = pod.workload.as_ref()?;
        let applicant = Applicant {
            identity: &workload.submitter,
            namespace: self.namespaces.get(&pod.id.namespace)?,
            pod_labels: &pod.labels,
            requested: workload.requested_queue.as_deref(),
        };
        self.tree.place(&applicant).err()
    }

    /// The pods that one object, written `Kind/name`, controls. Those that wait come first.
    pub fn pods_of(&self, namespace: &str, owner: &str) -> Vec<Arc<PodId>> {
        let owned = |record: &&PodRecord| {
            let controller = record.pod.workload.as_ref().and_then(|workload| workload.owner.as_ref());
            record.pod.id.namespace == namespace
                && controller.is_some_and(|it| it.eq_ignore_ascii_case(owner))
        };
        let mut pods: Vec<&PodRecord> = self.pods.values().filter(owned).collect();
        pods.sort_by_key(|record| (record.state != PodState::Waiting, &record.pod.id));
        pods.into_iter().map(|record| record.pod.id.clone()).collect()
    }

    /// Up to `limit` of the pods, waiting or running, that keep a queue's subtree in use.
    pub fn pods_in(&self, queue: &QueuePath, limit: usize) -> Vec<Arc<PodId>> {
        let queues = self.queues.find(queue).map(|top| self.queues.subtree(top)).unwrap_or_default();
        let apps = queues.into_iter().flat_map(|queue| &self.queues[queue].apps);
        apps.flat_map(|&app| self.apps[app].pods.keys()).take(limit).map(|id| id.0.clone()).collect()
    }

    fn place_in_line(&self, key: PodKey) -> Option<(usize, usize)> {
        let queue = self.lines[self.pods[key].line?].id.queue;
        let ranks = || {
            let lines = self.lines.values().filter(|line| line.id.queue == queue);
            lines.flat_map(|line| line.ranked_pods(&self.queues[queue]))
        };
        let (own, _) = ranks().find(|(_, pod)| *pod == key)?;
        Some(ranks().fold((1, 0), |(place, all), (rank, _)| (place + usize::from(rank < own), all + 1)))
    }

    fn remedy(&self, key: PodKey, reason: &Reason) -> String {
        match reason {
            Reason::QuotaExceeded(shortfall) => self.quota_remedy(shortfall),
            Reason::Unschedulable(_) | Reason::GangUnschedulable { .. } => {
                let mut held = self.pods[key].line.map(|line| self.held_nodes(line)).unwrap_or_default();
                held.sort();
                held.dedup();
                match held.as_slice() {
                    [] => {
                        let request = &self.pods[key].pod.request;
                        let holder = self.pods[key].line.and_then(|line| self.holder_ahead(line));
                        let ahead = holder.map(|pod| {
                            format!(" Freed room is held for pod {}, which is ahead of it.", pod.id)
                        });
                        format!(
                            "A node that passes the filters and has {request} free would let it run.{}",
                            ahead.unwrap_or_default()
                        )
                    }
                    [node] => format!(
                        "Room that is freed on node {node} is held for it; it runs once there is enough."
                    ),
                    nodes => format!(
                        "Room that is freed on {} nodes is held for it; it runs once there is enough.",
                        nodes.len()
                    ),
                }
            }
            Reason::Preempting { .. } => "It is bound as soon as the preempted pods have ended.".to_owned(),
            Reason::NoQueue(_) => {
                "Create the queue, change a placement rule, or ask for another queue.".to_owned()
            }
            Reason::WaitingForGang(GangWait::Members { .. }) => {
                "Create the missing pods, or lower the minimum. Pods of another user do not count, so create \
                 again any that has no identity because Larch was down."
                    .to_owned()
            }
            Reason::WaitingForGang(GangWait::PodGroup(name)) => {
                format!("Create PodGroup {name} in the pod's namespace.")
            }
            Reason::WaitingForGang(GangWait::Malformed(_)) => "Correct the gang's declaration.".to_owned(),
            Reason::WaitingForGang(GangWait::Minimum) => {
                "It is tried once the gang's minimum is bound.".to_owned()
            }
            Reason::LimitExceeded(_) => "Create the pod again, within that limit.".to_owned(),
            Reason::SchedulerError(_) => "It is tried again within a minute.".to_owned(),
        }
    }

    fn quota_remedy(&self, shortfall: &Shortfall) -> String {
        let Bound::Resource { name, max, requested, .. } = &shortfall.bound else {
            return "A running application has to finish, or maxApplications has to be raised.".to_owned();
        };
        let queue = self.queues.find(&shortfall.queue).map(|key| &self.queues[key]);
        let used = queue.map_or(0, |queue| match &shortfall.subject {
            Some(subject) => {
                queue.accounts.get(subject).map_or(0, |account| account.usage.allocated.get(name))
            }
            None => queue.allocated.get(name),
        });
        let (show, lacking) = (|amount| name.format(amount), used + requested - max);
        if requested > max {
            format!("Raise the max of {name} to at least {}, or request less.", show(*requested))
        } else if lacking > 0 {
            let (used, max, lacking, enough) =
                (show(used), show(*max), show(lacking), show(used + requested));
            format!(
                "{name} {used} of {max} is in use. It runs once {lacking} is freed, or the max is raised to {enough}."
            )
        } else {
            format!(
                "{name} {} of {} is in use, and the rest goes to pods ahead of it.",
                show(used),
                show(*max)
            )
        }
    }
}
