//! Pods that have finished and still exist. They hold nothing, but they tie the next pod of a Job to the
//! queue and submission time of those before it, and they tell a new process what an application has used.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use crate::{
    engine::{
        pacing::later,
        view::{Change, PodOutcome, PodState, PodView},
    },
    model::{AppId, Assignment, Name, Pod, PodPhase, Timestamp},
    policy::Tree,
};

/// How long an application outlives its last pod.
pub const COMPLETING: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Finished {
    by_app: FxHashMap<AppId, OfApp>,
    by_uid: FxHashMap<Name, (AppId, Timestamp)>,
}

#[derive(Clone, Default)]
struct OfApp {
    by_end: BTreeMap<(Timestamp, Name), (Arc<Pod>, Arc<Assignment>)>,
    /// The keys of those that this process never saw running.
    unreported: Vec<(Timestamp, Name)>,
}

impl Finished {
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.by_app.values().flat_map(|pods| pods.by_end.values().map(|(pod, _)| pod))
    }

    /// The pods that finished after a time, each with its end.
    pub fn since(&self, time: Timestamp) -> impl Iterator<Item = (Timestamp, &Arc<Pod>, &Arc<Assignment>)> {
        let all = self
            .by_app
            .values()
            .flat_map(move |pods| pods.by_end.iter().rev().take_while(move |((end, _), _)| *end > time));
        all.map(|((end, _), (pod, assignment))| (*end, pod, assignment))
    }

    /// The bind of the last pod to finish, if the application was still alive at `time`.
    pub(super) fn last_bind(&self, app: &AppId, time: Timestamp) -> Option<&Assignment> {
        let ((end, _), (_, assignment)) = self.by_app.get(app)?.by_end.last_key_value()?;
        (time <= later(*end, COMPLETING)).then_some(&**assignment)
    }

    /// The pods that succeeded since the application was submitted.
    pub fn succeeded(&self, app: &AppId, submitted_at: Timestamp) -> impl Iterator<Item = &Arc<Pod>> {
        let all = self.by_app.get(app).into_iter().flat_map(|pods| pods.by_end.values());
        all.filter(move |(_, assignment)| assignment.submitted_at >= submitted_at)
            .map(|(pod, _)| pod)
            .filter(|pod| pod.workload.as_ref().is_some_and(|workload| workload.succeeded))
    }

    pub(super) fn contains(&self, uid: &Name) -> bool {
        self.by_uid.contains_key(uid)
    }

    pub(super) fn add(&mut self, app: AppId, pod: &Pod, at: Timestamp, was_seen_running: bool) {
        let Some(assignment) = pod.workload.as_ref().and_then(|it| it.assignment.clone()) else { return };
        let (pods, key) = (self.by_app.entry(app.clone()).or_default(), (at, pod.id.uid.clone()));
        pods.unreported.extend((!was_seen_running).then(|| key.clone()));
        pods.by_end
            .insert(key, (Arc::new(Pod { phase: PodPhase::Finished(Some(at)), ..pod.clone() }), assignment));
        self.by_uid.insert(pod.id.uid.clone(), (app, at));
    }

    pub(super) fn remove(&mut self, uid: &Name) -> Option<(AppId, Arc<Pod>)> {
        let (app, at) = self.by_uid.remove(uid)?;
        let pods = &mut self.by_app.get_mut(&app)?.by_end;
        let (pod, _) = pods.remove(&(at, uid.clone()))?;
        if pods.is_empty() {
            self.by_app.remove(&app);
        }
        Some((app, pod))
    }

    /// The pods that finished unseen since the application was submitted, each given once, with its end.
    pub(super) fn take_unreported(
        &mut self,
        app: &AppId,
        submitted_at: Timestamp,
    ) -> Vec<(Timestamp, Arc<Pod>, Arc<Assignment>)> {
        let Some(OfApp { by_end, unreported }) = self.by_app.get_mut(app) else { return Vec::new() };
        let is_earlier_run = |key: &_| by_end.get(key).is_some_and(|(_, it)| it.submitted_at < submitted_at);
        let keys = unreported.extract_if(.., |key| !is_earlier_run(key));
        keys.filter_map(|key| by_end.get(&key).cloned().map(|(pod, it)| (key.0, pod, it))).collect()
    }
}

/// The end of a pod that this process may never have seen running.
pub fn end_of(at: Timestamp, pod: Arc<Pod>, assignment: Arc<Assignment>, tree: &Tree) -> Change {
    let (name, user) = (assignment.application.clone(), assignment.identity.user.clone());
    let outcome = if pod.workload.as_ref().is_some_and(|it| it.succeeded) {
        PodOutcome::Succeeded
    } else {
        PodOutcome::Failed
    };
    let charged = assignment.charge.as_ref().map(|extended| {
        let mut charge = pod.request.clone();
        charge.raise_to(extended);
        Arc::new(charge)
    });
    let last = PodView {
        application: Some(AppId { namespace: pod.id.namespace.clone(), name, user }.into()),
        queue: tree.recorded_queue(&assignment),
        state: PodState::Bound,
        node: pod.node.clone(),
        requested_at: assignment.requested_at,
        assignment: Some(assignment),
        reason: None,
        charged,
        eviction: None,
        pod,
    };
    Change::PodEnded { last, at, outcome }
}
