//! Holding the room that is freed under a queue's `max`.

use crate::{
    engine::{
        Engine,
        lines::Need,
        quota::{Ask, Obstacle},
        records::{LineKey, QueueKey},
    },
    model::{Bound, Resources, Timestamp},
};

pub(in crate::engine) enum QuotaHold {
    None,
    /// Room was freed: the next line that fails here takes the hold.
    Open,
    Held {
        line: LineKey,
        request: Resources,
        expected_start: Option<Timestamp>,
    },
}

impl QuotaHold {
    pub fn reopen(&mut self, has_waiters: bool) {
        *self = if has_waiters { Self::Open } else { Self::None };
    }
}

impl Engine {
    pub(in crate::engine) fn held_quota_obstacle(&self, asker: LineKey, ask: Ask<'_>) -> Option<Obstacle> {
        self.queues[ask.queue].path.iter().find_map(|&key| match &self.queues[key].hold {
            QuotaHold::Held { line, request, expected_start }
                if *line != asker && !self.is_gone_by(asker, *expected_start) =>
            {
                self.queues.obstacle_beside(key, request, ask)
            }
            _ => None,
        })
    }

    pub(in crate::engine) fn offer_quota_hold(
        &mut self,
        line: LineKey,
        obstacle: &Obstacle,
        request: Resources,
    ) {
        let own_max = obstacle.shortfall.subject.is_none()
            && matches!(obstacle.shortfall.bound, Bound::Resource { .. });
        if own_max
            && matches!(self.queues[obstacle.queue].hold, QuotaHold::Open)
            && self.may_hold(line)
            && self.is_feasible(line)
        {
            let expected_start = self.quota_free_by(obstacle.queue, &request);
            self.queues[obstacle.queue].hold = QuotaHold::Held { line, request, expected_start };
            self.start_patience(line);
        }
    }

    /// When enough of a queue's pods are sure to have left for `request` to fit under its `max`.
    fn quota_free_by(&self, key: QueueKey, request: &Resources) -> Option<Timestamp> {
        // Finding out means looking at every pod, which is worth it only if some waiting pod could gain.
        if !self
            .demands
            .values()
            .any(|demand| matches!(demand.id.need, Need::Pod { longest_run: Some(_), .. }))
        {
            return None;
        }
        let pods = self.charged_under(key).map(|pod| &self.pods[pod]);
        let mut ends: Vec<_> =
            pods.filter_map(|record| Some((record.ends_by()?, &record.pod.request))).collect();
        ends.sort();
        let mut used = self.queues[key].allocated.clone();
        let fits_after = |(_, freed): &(Timestamp, &Resources)| {
            used -= freed;
            self.queues[key].policy.max.exceeded_by(&used, request).is_none()
        };
        ends.into_iter().find(fits_after).map(|(end, _)| end)
    }
}
