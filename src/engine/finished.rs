//! Pods that have finished and still exist. They hold nothing, but they tie the next pod of a Job to the
//! queue and submission time of those before it, and they tell a new process what an application has used.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    Change, Engine, PodState, PodView,
    lifecycle::COMPLETING,
    membership::name_of,
    records::{AppKey, Pin, PodKey},
};
use crate::model::{AppId, Assignment, Name, Pod, PodPhase, Timestamp};

#[derive(Default)]
pub(super) struct Finished {
    by_app: FxHashMap<AppId, Remains>,
    by_uid: FxHashMap<Name, (AppId, Timestamp)>,
}

#[derive(Default)]
struct Remains {
    by_end: BTreeMap<(Timestamp, Name), (Arc<Pod>, Arc<Assignment>)>,
    /// The keys of those that this process never saw running.
    unreported: Vec<(Timestamp, Name)>,
}

impl Finished {
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.by_app.values().flat_map(|remains| remains.by_end.values().map(|(pod, _)| pod))
    }

    /// What the last pod to finish fixed, if the application was still alive at `time`.
    pub fn pin_at(&self, app: &AppId, time: Timestamp) -> Option<Pin> {
        let ((end, _), (_, assignment)) = self.by_app.get(app)?.by_end.last_key_value()?;
        Pin::of(assignment).filter(|_| time.duration_since(*end) <= COMPLETING)
    }

    /// The pods that succeeded since the application was submitted.
    pub fn succeeded(&self, app: &AppId, submitted_at: Timestamp) -> impl Iterator<Item = &Arc<Pod>> {
        let all = self.by_app.get(app).into_iter().flat_map(|remains| remains.by_end.values());
        all.filter(move |(_, assignment)| assignment.submitted_at >= submitted_at)
            .map(|(pod, _)| pod)
            .filter(|pod| pod.workload.as_ref().is_some_and(|workload| workload.succeeded))
    }
}

impl Engine {
    pub(super) fn see_finished(&mut self, known: Option<PodKey>, pod: Arc<Pod>) {
        let assignment = pod.workload.as_ref().and_then(|workload| workload.assignment.clone());
        let allocated_at = assignment.as_ref().map(|assignment| assignment.allocated_at);
        let at = match pod.phase {
            PodPhase::Finished(Some(at)) => at.max(allocated_at.unwrap_or(at)),
            _ if known.is_some() => self.now.max(allocated_at.unwrap_or(self.now)),
            _ => allocated_at.unwrap_or(self.now),
        };
        let seen_running = known.is_some_and(|key| self.pods[key].pod.node.is_some());
        if let Some(key) = known {
            self.end_pod(key, at);
        }
        let Some(assignment) = assignment.filter(|_| !self.finished.by_uid.contains_key(&pod.id.uid)) else {
            return;
        };
        let (namespace, uid) = (pod.id.namespace.clone(), pod.id.uid.clone());
        let id =
            AppId { namespace, name: assignment.application.clone(), user: assignment.identity.user.clone() };
        let alive = self.now.duration_since(at) < COMPLETING;
        let app = if alive {
            Some(self.app_of(name_of(&id), assignment.identity.clone()))
        } else {
            self.find_app(&id)
        };
        if let Some(app) = app {
            self.note_unassessed(app);
        }
        let remains = self.finished.by_app.entry(id.clone()).or_default();
        if !seen_running {
            remains.unreported.push((at, uid.clone()));
        }
        let pod = Arc::new(Pod { phase: PodPhase::Finished(Some(at)), ..Pod::clone(&pod) });
        remains.by_end.insert((at, uid.clone()), (pod, assignment));
        self.finished.by_uid.insert(uid, (id, at));
    }

    pub(super) fn forget_finished(&mut self, uid: &Name) {
        let Some((id, at)) = self.finished.by_uid.remove(uid) else { return };
        if let Some(remains) = self.finished.by_app.get_mut(&id) {
            remains.by_end.remove(&(at, uid.clone()));
            if remains.by_end.is_empty() {
                self.finished.by_app.remove(&id);
            }
        }
        if let Some(app) = self.find_app(&id) {
            self.note_unassessed(app);
        }
    }

    /// Publishes the pods of a live application that finished unseen. Earlier runs of its name are left out.
    pub(super) fn report_finished(&mut self, key: AppKey) {
        let app = &mut self.apps[key];
        let Some(remains) = self.finished.by_app.get_mut(app.id()) else { return };
        remains.unreported.retain(|entry| {
            let Some((pod, assignment)) = remains.by_end.get(entry) else { return false };
            if assignment.submitted_at < app.submitted_at {
                return true;
            }
            app.recovered = true;
            app.started_at =
                Some(app.started_at.map_or(assignment.allocated_at, |at| at.min(assignment.allocated_at)));
            app.finished_at = app.finished_at.max(Some(entry.0));
            app.path = app.path.take().or_else(|| assignment.queue.clone());
            let last = PodView {
                pod: pod.clone(),
                application: Some(app.id().clone()),
                queue: assignment.queue.clone(),
                state: PodState::Bound,
                node: pod.node.clone(),
                requested_at: assignment.requested_at,
                assignment: Some(assignment.clone()),
                reason: None,
            };
            self.ended.push(Change::PodEnded { last, at: entry.0 });
            false
        });
    }
}
