//! Bringing a queue back under a `max` that was cut below its use, once its `quotaDelay` has passed.

use super::{laws::Claim, victims::Victims};
use crate::{
    engine::{Engine, EvictionCause, later, queues::Queue, records::QueueKey},
    model::Resources,
};

impl Queue {
    fn lasting_excess(&self) -> Resources {
        self.policy.max.excess(&self.allocated.saturating_sub(&self.leaving))
    }
}

impl Engine {
    /// Returns whether anything was evicted.
    pub(super) fn shrink_queues_over_max(&mut self) -> bool {
        let enabled = |queue: &Queue| {
            self.tree.partition(queue.policy.path.partition()).is_some_and(|it| it.preemption)
        };
        let watched =
            self.queues.iter().filter_map(|(key, queue)| Some((queue, key, queue.policy.quota_delay?)));
        let over = watched.filter(|(queue, ..)| enabled(queue) && !queue.lasting_excess().is_zero());
        let mut over: Vec<_> =
            over.map(|(queue, key, delay)| (queue.policy.path.clone(), key, delay)).collect();
        // Children first: what they must give up anyway counts for their parents too.
        over.sort_by(|a, b| b.0.cmp(&a.0));

        let before = std::mem::take(&mut self.preemption.over_since);
        let mut evicted = false;
        for (path, key, delay) in over {
            let since = before.get(&path).copied().unwrap_or(self.now);
            self.preemption.over_since.insert(path, since);
            match later(since, delay) {
                due if due > self.now => self.preemption.wake_by(due),
                _ => evicted |= self.shrink(key),
            }
        }
        evicted
    }

    /// Guarantees below the queue, budgets and `Disabled` leaves may keep it from getting all the way down.
    fn shrink(&mut self, key: QueueKey) -> bool {
        let excess = |engine: &Self| engine.queues[key].policy.max.excess(&engine.queues[key].allocated);
        let claim = Claim::OverMax(key);
        let mut victims = Victims::new(self, &claim);
        let cause =
            EvictionCause::Quota { queue: self.queues[key].policy.path.clone(), excess: excess(self) };
        for pod in victims.rank(self, self.charged_under(key).collect()) {
            if excess(self).iter().any(|(name, _)| self.pods[pod].pod.request.get(name) > 0) {
                victims.take(self, pod);
            }
        }
        let reached = excess(self);
        victims.spare(self, 0, |engine, _| excess(engine) == reached);
        let pods = victims.finish(self);
        pods.iter().for_each(|&pod| self.evict(pod, cause.clone()));
        !pods.is_empty()
    }
}
