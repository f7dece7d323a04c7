//! The pods of several lines in one order.
//!
//! Comparing pods reads memory that is cold. So lanes are merged instead: each is in order already, and
//! most lie wholly before the next.

use std::collections::BTreeMap;

use super::{
    Engine,
    records::{LineKey, PodKey},
};

impl Engine {
    /// The pods of `lines` by their rank. A gang takes one turn, that of its first pod.
    pub(super) fn turns(&self, lines: &[LineKey]) -> Vec<(LineKey, PodKey)> {
        let lanes = lines.iter().flat_map(|&key| {
            let line = &self.lines[key];
            let most = if self.gang_of_line(key).is_some() { 1 } else { usize::MAX };
            line.lanes.iter().take(most).filter_map(move |(app, lane)| {
                let rank = line.rank(&self.queues[line.id.queue], app, &lane.first()?.0);
                Some((rank, (key, app, lane.iter().take(most))))
            })
        });
        let (mut lanes, mut turns): (BTreeMap<_, _>, _) = (lanes.collect(), Vec::new());
        while let Some((_, (key, app, mut pods))) = lanes.pop_first() {
            let line = &self.lines[key];
            let rank_of = |(id, _): &(_, PodKey)| line.rank(&self.queues[line.id.queue], app, id);
            let next_lane = lanes.first_key_value().map(|(rank, _)| rank);
            let is_before_next = |pod| next_lane.is_none_or(|next| rank_of(pod) < *next);
            let count = if pods.clone().next_back().is_some_and(is_before_next) {
                pods.len()
            } else {
                1 + pods.clone().skip(1).take_while(|pod| is_before_next(pod)).count()
            };
            turns.extend(pods.by_ref().take(count).map(|(_, pod)| (key, *pod)));
            if let Some(first) = pods.clone().next() {
                lanes.insert(rank_of(first), (key, app, pods));
            }
        }
        turns
    }
}
