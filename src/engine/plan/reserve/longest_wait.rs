//! Which `max` stops the job that has waited longest for quota, in each partition.

use rustc_hash::FxHashMap;

use super::{
    candidates::{Candidate, Feasibility, could_have_quota, lacked, seniority},
    expiry::Expiries,
};
use crate::{
    engine::{
        keys::{PodKey, QueueKey},
        trial::Trial,
    },
    model::Subject,
};

/// A queue's own `max`, or that of a subject there.
pub type MaxId = (QueueKey, Option<Subject>);

#[derive(Clone, Default)]
pub struct LongestWait {
    /// The first pod of the oldest job that each queue's limits stop. Only the queues that changed are searched again.
    by_queue: FxHashMap<QueueKey, Option<PodKey>>,
    by_pod: FxHashMap<PodKey, QueueKey>,
    by_root: FxHashMap<QueueKey, Option<MaxId>>,
}

impl LongestWait {
    pub fn max(&self, root: QueueKey) -> Option<&MaxId> {
        self.by_root.get(&root)?.as_ref()
    }

    pub fn queues(&self) -> impl Iterator<Item = QueueKey> {
        self.by_queue.keys().copied()
    }

    pub fn queue_of(&self, pod: PodKey) -> Option<QueueKey> {
        self.by_pod.get(&pod).copied()
    }

    pub fn outdate(&mut self, queue: QueueKey) {
        if let Some(pod) = self.by_queue.remove(&queue).flatten() {
            self.by_pod.remove(&pod);
        }
        self.by_root.clear();
    }

    /// Works out a partition's [`Self::max`], unless it is known.
    pub fn find(
        &mut self,
        trial: &mut Trial<'_>,
        root: QueueKey,
        feasibility: &mut Feasibility,
        expiries: &Expiries,
    ) {
        if self.by_root.contains_key(&root) {
            return;
        }
        let (pending, mut pods) = (trial.pending, Vec::new());
        for queue in pending.blocked().queues() {
            trial.spend(1);
            if trial.queues().get(queue).is_some_and(|it| it.root() == root) {
                let oldest = *(self.by_queue.entry(queue))
                    .or_insert_with(|| oldest_under(trial, queue, feasibility, expiries));
                self.by_pod.extend(oldest.map(|pod| (pod, queue)));
                pods.extend(oldest.and_then(|pod| Some((pending.bucket_of(pod)?, pod, queue))));
            }
        }
        let stopped = pods.into_iter().filter_map(|(bucket, pod, queue)| {
            let (subject, _) = lacked(&pending[bucket])?;
            Some((seniority(trial.workloads, trial.workloads.pods()[pod].app?), queue, subject))
        });
        let oldest = stopped.min_by(|a, b| a.0.cmp(&b.0));
        self.by_root.insert(root, oldest.map(|(_, queue, subject)| (queue, subject.cloned())));
    }
}

/// Of the jobs that could reserve under one of a queue's limits, the first pod of the oldest.
fn oldest_under(
    trial: &mut Trial<'_>,
    queue: QueueKey,
    feasibility: &mut Feasibility,
    expiries: &Expiries,
) -> Option<PodKey> {
    let (pending, workloads) = (trial.pending, trial.workloads);
    let mut buckets: Vec<_> = pending.blocked().under(queue).collect();
    trial.spend(buckets.len());
    buckets.sort_by_cached_key(|&key| seniority(workloads, pending[key].first().0));
    buckets.into_iter().find_map(|key| {
        let bucket = &pending[key];
        could_have_quota(trial.queues(), bucket).then_some(())?;
        let (app, pod) = Candidate::of(trial, key)?.head;
        (!expiries.is_paused(app) && feasibility.holds(trial, key, bucket)).then_some(pod)
    })
}
