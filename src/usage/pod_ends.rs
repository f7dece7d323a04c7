//! How the latest pods ended, for `larch why`.
//!
//! Every replica sees pods end, but only the leader knows why it evicted one. So the leader saves the ends that
//! Larch itself caused, and the next leader reads them.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smol_str::format_smolstr;

use super::{history::Outcome, pods::reached_deadline};
use crate::{
    cluster::keys::GANG_TIMEOUT_REASON,
    engine::{PodOutcome, PodView},
    model::{Name, PodId, PodPhase, QueuePath, Timestamp, config::QueueType, go_duration},
    policy::Tree,
};

/// The two kinds are kept apart, so that a stream of short pods does not push out last night's preemption.
const CAUSED_BY_LARCH_KEPT: usize = 5_000;
const OTHERS_KEPT: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodEnd {
    pub pod: Arc<PodId>,
    pub job: Name,
    pub user: Name,
    /// As `Kind/name`.
    pub owner: Option<Name>,
    pub owner_uid: Option<Name>,
    pub queue: Option<QueuePath>,
    pub node: Option<Name>,
    pub started_at: Option<Timestamp>,
    pub at: Timestamp,
    pub outcome: Outcome,
    /// It names nothing of another namespace.
    pub message: Name,
    /// Those of its eviction.
    pub grounds: Option<Name>,
    /// It may be of another namespace.
    pub preemptor: Option<Arc<PodId>>,
}

impl PodEnd {
    /// `None` for another scheduler's pod.
    pub fn of(last: &PodView, at: Timestamp, outcome: PodOutcome, tree: &Tree) -> Option<Self> {
        let (job, workload) = (last.application.as_ref()?, last.pod.workload.as_ref()?);
        let started_at =
            last.assignment.as_ref().filter(|_| last.pod.node.is_some()).map(|it| it.allocated_at);
        let failure = workload.failure.as_deref();
        let is_overdue = started_at.is_some_and(|start| reached_deadline(&last.pod, start, at));
        let (outcome, message) = match (&last.eviction, outcome, failure) {
            (Some(cause), ..) => (Outcome::Preempted, format_smolstr!("{cause}")),
            (_, PodOutcome::Succeeded, _) => (Outcome::Succeeded, Name::new_static("It succeeded")),
            (_, _, Some(failure)) if failure.reason == GANG_TIMEOUT_REASON => {
                (Outcome::GangTimeout, format_smolstr!("It never started: {}", failure.message))
            }
            (_, PodOutcome::Failed, _) if is_overdue => (Outcome::TimeLimit, time_limit(last, tree)),
            (_, PodOutcome::Failed, Some(failure)) => {
                (Outcome::Failed, format_smolstr!("It failed: {failure}"))
            }
            (_, PodOutcome::Failed, None) => (Outcome::Failed, Name::new_static("It failed")),
            (_, PodOutcome::Deleted, Some(failure)) => {
                (Outcome::Deleted, format_smolstr!("It was removed: {failure}"))
            }
            (_, PodOutcome::Deleted, None) if started_at.is_some() => {
                (Outcome::Deleted, Name::new_static("It was deleted while it ran"))
            }
            (_, PodOutcome::Deleted, None) => {
                (Outcome::Deleted, Name::new_static("It was deleted before it started"))
            }
        };
        Some(Self {
            pod: last.pod.id.clone(),
            job: job.name.clone(),
            user: job.user.clone(),
            owner: workload.owner.clone(),
            owner_uid: workload.owner_uid.clone(),
            queue: last.queue.clone(),
            node: last.pod.node.clone(),
            started_at,
            at,
            outcome,
            message,
            grounds: last.eviction.as_ref().map(|cause| Name::new_static(cause.grounds())),
            preemptor: last.eviction.as_ref().and_then(|cause| cause.preemptor().cloned()),
        })
    }

    pub fn is_caused_by_larch(&self) -> bool {
        matches!(self.outcome, Outcome::Preempted | Outcome::TimeLimit | Outcome::GangTimeout)
    }
}

/// Larch ends a pod at `runtime.max` by setting its deadline to that, which tells the two limits apart.
fn time_limit(last: &PodView, tree: &Tree) -> Name {
    let deadline = last.pod.workload.as_ref().and_then(|it| it.deadline()).unwrap_or(Duration::ZERO);
    let runtime_max = last.queue.as_ref().and_then(|path| {
        let dynamic = || tree.dynamic_queue(path, QueueType::Leaf, None).runtime;
        Some((path, tree.queue(path).map_or_else(dynamic, |queue| queue.runtime).max?))
    });
    match runtime_max.filter(|(_, max)| max.as_secs().max(1) == deadline.as_secs()) {
        Some((queue, max)) => {
            format_smolstr!("It reached the runtime.max of {} of queue {queue}", go_duration(max))
        }
        None => format_smolstr!("It reached its activeDeadlineSeconds of {}", deadline.as_secs()),
    }
}

#[derive(Default)]
pub struct PodEnds {
    /// Oldest first, as is `others`.
    caused_by_larch: VecDeque<PodEnd>,
    others: VecDeque<PodEnd>,
    /// By UID, the pods that are evicted and have yet to go. Each has the time of its eviction.
    leaving: FxHashMap<Name, PodEnd>,
    /// Grows whenever a save would differ.
    revision: u64,
}

impl PodEnds {
    pub fn follow_pod(&mut self, view: &PodView, tree: &Tree, now: Timestamp) {
        let uid = &view.pod.id.uid;
        if view.eviction.is_some() && !self.leaving.contains_key(uid) {
            self.leaving
                .extend(PodEnd::of(view, now, PodOutcome::Deleted, tree).map(|end| (uid.clone(), end)));
            self.revision += 1;
        } else if view.eviction.is_none()
            && view.pod.phase == PodPhase::Active
            && self.leaving.remove(uid).is_some()
        {
            // The eviction was refused.
            self.revision += 1;
        }
    }

    pub fn follow_end(&mut self, last: &PodView, at: Timestamp, outcome: PodOutcome, tree: &Tree) {
        let evicted = self.leaving.remove(&last.pod.id.uid).map(|end| PodEnd { at, ..end });
        let evicted = evicted.filter(|_| last.eviction.is_some() || outcome == PodOutcome::Deleted);
        let Some(end) = evicted.or_else(|| PodEnd::of(last, at, outcome, tree)) else { return };
        let (ends, limit) = if end.is_caused_by_larch() {
            self.revision += 1;
            (&mut self.caused_by_larch, CAUSED_BY_LARCH_KEPT)
        } else {
            (&mut self.others, OTHERS_KEPT)
        };
        if ends.len() >= limit {
            ends.pop_front();
        }
        ends.push_back(end);
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The latest comes first.
    pub fn to_save(&self) -> Vec<PodEnd> {
        self.leaving.values().chain(self.caused_by_larch.iter().rev()).cloned().collect()
    }

    /// Takes in what an earlier leader saved. `phase_of` knows the pods that still hold room.
    pub fn recall(&mut self, saved: Vec<PodEnd>, phase_of: impl Fn(&Name) -> Option<PodPhase>) {
        let by_uid = |end: PodEnd| (end.pod.uid.clone(), end);
        let mut recalled = FxHashMap::default();
        for (uid, end) in saved.into_iter().map(by_uid) {
            match phase_of(&uid) {
                Some(PodPhase::Terminating) => drop(self.leaving.insert(uid, end)),
                // The eviction was never carried out.
                Some(_) => {}
                None => drop(recalled.insert(uid, end)),
            }
        }
        // This replica saw these pods go, and did not know why.
        self.others.retain(|seen| recalled.get_mut(&seen.pod.uid).map(|end| end.at = seen.at).is_none());
        recalled.extend(self.caused_by_larch.drain(..).map(by_uid));
        let mut ends: Vec<PodEnd> = recalled.into_values().collect();
        ends.sort_by(|a, b| (a.at, &a.pod).cmp(&(b.at, &b.pod)));
        self.caused_by_larch = ends.split_off(ends.len().saturating_sub(CAUSED_BY_LARCH_KEPT)).into();
    }

    /// How a pod that is evicted will have ended.
    pub fn leaving(&self, uid: &Name) -> Option<&PodEnd> {
        self.leaving.get(uid)
    }

    /// In no particular order.
    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &PodEnd> {
        self.caused_by_larch.iter().chain(&self.others).filter(move |end| end.pod.namespace == namespace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        engine::{EvictionCause, PodState},
        model::{
            AppId, Assignment, Failure, Pod, Workload,
            config::{Configuration, QueueSpec},
        },
    };

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// A pod that has run in the dynamic queue `root.ns` since the second 100.
    fn view(name: &str, phase: PodPhase, workload: Workload) -> PodView {
        let id = PodId { namespace: "ns".into(), name: name.into(), uid: name.into(), ..PodId::default() };
        let assignment: Assignment = serde_json::from_value(serde_json::json!({
            "dynamicQueue": true, "application": name, "identity": {"user": "ana"}, "estimated": false,
            "submittedAt": at(100), "requestedAt": at(100), "allocatedAt": at(100),
        }))
        .unwrap();
        PodView {
            pod: Pod {
                id: id.into(),
                node: Some("n1".into()),
                phase,
                workload: Some(workload),
                ..Pod::default()
            }
            .into(),
            application: Some(AppId { namespace: "ns".into(), name: name.into(), user: "ana".into() }.into()),
            queue: "root.ns".parse().ok(),
            state: PodState::Bound,
            node: Some("n1".into()),
            requested_at: at(100),
            assignment: Some(assignment.into()),
            reason: None,
            charged: None,
            eviction: None,
        }
    }

    #[test]
    fn an_end_names_the_limit_or_the_failure_that_caused_it() {
        let mut root = QueueSpec::default();
        root.runtime.max = Some(Duration::from_secs(60));
        let queues = [("root".parse().unwrap(), root.into())].into();
        let tree = Tree::new(Configuration { queues, ..Configuration::default() });
        let limited =
            |seconds| Workload { longest_run: Some(Duration::from_secs(seconds)), ..Workload::default() };
        let failed = |reason: &str, workload| Workload {
            failure: Some(Failure { reason: reason.into(), message: "words".into() }.into()),
            ..workload
        };
        for (workload, outcome, expected) in [
            (limited(60), PodOutcome::Failed, "TimeLimit It reached the runtime.max of 1m of queue root.ns"),
            (limited(59), PodOutcome::Failed, "TimeLimit It reached its activeDeadlineSeconds of 59"),
            (
                failed("DeadlineExceeded", limited(99)),
                PodOutcome::Failed,
                "TimeLimit It reached its activeDeadlineSeconds of 99",
            ),
            (failed("OOMKilled", limited(99)), PodOutcome::Failed, "Failed It failed: words (OOMKilled)"),
            (
                failed(GANG_TIMEOUT_REASON, limited(9)),
                PodOutcome::Failed,
                "GangTimeout It never started: words",
            ),
            (limited(60), PodOutcome::Deleted, "Deleted It was deleted while it ran"),
            (limited(60), PodOutcome::Succeeded, "Succeeded It succeeded"),
        ] {
            let end = PodEnd::of(&view("p", PodPhase::Active, workload), at(160), outcome, &tree).unwrap();
            assert_eq!(format!("{:?} {}", end.outcome, end.message), expected);
        }
    }

    #[test]
    fn the_next_leader_knows_of_the_evictions_that_took_place_and_of_no_others() {
        let (tree, mut leader, mut standby) = (Tree::default(), PodEnds::default(), PodEnds::default());
        let plain = |name, phase| view(name, phase, Workload::default());
        for name in ["gone", "unseen", "leaving", "refused", "unsent"] {
            let evicted =
                PodView { eviction: Some(EvictionCause::Repair.into()), ..plain(name, PodPhase::Active) };
            leader.follow_pod(&evicted, &tree, at(110));
        }
        leader.follow_pod(&plain("refused", PodPhase::Active), &tree, at(111));
        for name in ["gone", "refused"] {
            standby.follow_end(&plain(name, PodPhase::Terminating), at(120), PodOutcome::Deleted, &tree);
        }
        standby.recall(leader.to_save(), |uid| match uid.as_str() {
            "leaving" => Some(PodPhase::Terminating),
            "unsent" => Some(PodPhase::Active),
            _ => None,
        });
        for name in ["leaving", "unsent"] {
            standby.follow_pod(&plain(name, PodPhase::Terminating), &tree, at(125));
            standby.follow_end(&plain(name, PodPhase::Terminating), at(130), PodOutcome::Deleted, &tree);
        }
        let ends = standby
            .in_namespace("ns")
            .map(|it| format!("{} {:?} {}", it.pod.name, it.outcome, it.at.as_second()));
        assert_eq!(
            ends.collect::<Vec<_>>(),
            [
                "unseen Preempted 110",
                "gone Preempted 120",
                "leaving Preempted 130",
                "refused Deleted 120",
                "unsent Deleted 130"
            ]
        );
    }
}
