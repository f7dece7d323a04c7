//! Answers to questions about single pods. Finding a pod by name or owner scans them all, on the engine's thread.

use std::sync::Arc;

use super::{reasons::Reasons, remedy::Advisor};
use crate::{
    engine::{
        keys::PodKey,
        plan::{preempt::Preemption, reserve::Reservations},
        state::State,
        view::{Explanation, PodState},
        workloads::{PodRecord, as_applicant, fixed_queue},
    },
    model::{ObjectRef, PodId, QueuePath, Reason},
};

pub struct Explainer<'a> {
    pub state: &'a State,
    pub reasons: &'a Reasons,
    pub reservations: &'a Reservations,
    pub preemption: &'a Preemption,
}

/// The pods that one object, written `Kind/name`, controls. Those that wait come first.
pub fn pods_of(state: &State, namespace: &str, owner: &str) -> Vec<Arc<PodId>> {
    let is_owned = |record: &&PodRecord| {
        let controller = record.workload().and_then(|workload| workload.owner.as_ref());
        record.pod.id.namespace == namespace && controller.is_some_and(|it| it.eq_ignore_ascii_case(owner))
    };
    let mut pods: Vec<&PodRecord> =
        state.workloads.pods().iter().map(|(_, it)| it).filter(is_owned).collect();
    pods.sort_by_key(|record| (record.state != PodState::Waiting, &record.pod.id));
    pods.into_iter().map(|record| record.pod.id.clone()).collect()
}

/// Up to `limit` of the pods, waiting or running, that keep a queue's subtree in use.
pub fn pods_in(state: &State, queue: &QueuePath, limit: usize) -> Vec<Arc<PodId>> {
    let apps = state.queues.find(queue).into_iter().flat_map(|top| state.queues.apps_under(top));
    apps.flat_map(|app| state.workloads.pods_of(app))
        .take(limit)
        .map(|record| record.pod.id.clone())
        .collect()
}

impl Explainer<'_> {
    pub fn explain(&self, name: &ObjectRef) -> Option<Explanation> {
        let State { workloads, queues, fleet, now, .. } = self.state;
        let is_named = |(_, record): &(PodKey, &PodRecord)| {
            record.expected.is_none()
                && record.pod.id.name == name.name
                && record.pod.id.namespace == name.namespace
        };
        let (key, record) =
            workloads.pods().iter().filter(is_named).max_by_key(|(_, record)| &record.pod.id)?;
        let view = workloads.pod_view(record, fleet, queues);
        let reason = self.reasons.latest(key, &self.state.pending).map(|it| Reason::clone(it));
        let trace = |app| as_applicant(workloads, queues, app, |applicant| queues.tree().trace(applicant));
        let admission = record.app.and_then(|app| workloads.apps()[app].admission.as_ref());
        let mut advisor = Advisor::new(self.state, self.reservations, self.preemption, self.reasons);
        let remedy = reason.as_ref().map(|reason| advisor.remedy(key, reason));
        Some(Explanation {
            pod: view.pod.id.clone(),
            application: view.application.as_deref().cloned(),
            state: view.state,
            node: view.node,
            request: record.pod.request.clone(),
            queue: view.queue,
            rules: record.app.and_then(trace).unwrap_or_default(),
            pinned: record.app.is_some_and(|app| fixed_queue(workloads, queues.tree(), app, *now).is_some()),
            budgets: admission.map(|it| it.account.budget_views(queues)).unwrap_or_default(),
            remedy,
            in_the_way: advisor.into_jobs(),
            reason,
        })
    }
}
