//! Holding freed room for the first line in order that could use it, so that large work is not starved.
//!
//! A hold starts only when room is freed, so work that merely does not fit stops nobody. There is one for
//! the nodes of each partition and one under each queue's `max`. Whenever room is freed or a pod arrives,
//! the hold is dropped and the lines are tried in order again: it never works against a line ahead.

mod nodes;
mod planning;
mod quota;

use std::time::Duration;

pub(super) use self::{nodes::NodeHold, quota::QuotaHold};
use super::{
    Engine, Timer, later,
    lines::Need,
    records::{LineKey, QueueKey},
};
use crate::model::Timestamp;

/// How long room is first held for one pod or gang. It doubles with each expiry, so any wait ends.
const FIRST_HOLD: Duration = Duration::from_secs(600);
/// After an expiry, how long the room is left to others.
const REST: Duration = Duration::from_secs(60);

/// How long a line may go on holding room.
#[derive(Default)]
pub(super) struct Patience {
    until: Option<Timestamp>,
    resting_until: Option<Timestamp>,
    expiries: u32,
}

impl Engine {
    /// A pod has joined a line of this queue, perhaps ahead of a holder.
    pub(super) fn contest_holds(&mut self, leaf: QueueKey) {
        if let Some(hold) = self.node_holds.get_mut(&self.queues[leaf].root()) {
            hold.contested = true;
        }
        for key in self.queues[leaf].path.clone() {
            if matches!(self.queues[key].hold, QuotaHold::Held { .. }) {
                self.note_relieved(key);
            }
        }
    }

    pub(super) fn drop_holds_of(&mut self, key: LineKey) {
        let leaf = self.lines[key].id.queue;
        let root = self.queues[leaf].root();
        if self
            .node_holds
            .get(&root)
            .is_some_and(|hold| hold.plan.as_ref().is_some_and(|plan| plan.line == key))
        {
            self.drop_node_hold(root);
        }
        for queue in self.queues[leaf].path.clone() {
            if matches!(self.queues[queue].hold, QuotaHold::Held { line, .. } if line == key) {
                self.queues[queue].hold = QuotaHold::None;
                self.note_relieved(queue);
            }
        }
    }

    pub(super) fn expire_hold(&mut self, key: LineKey) {
        let resting_until = Some(self.after(REST));
        let Some(patience) = self.lines.get_mut(key).map(|line| &mut line.patience) else { return };
        if patience.until.is_some_and(|until| until <= self.now) {
            *patience = Patience { until: None, resting_until, expiries: patience.expiries + 1 };
            self.drop_holds_of(key);
        }
    }

    fn may_hold(&self, key: LineKey) -> bool {
        let line = &self.lines[key];
        line.patience.resting_until.is_none_or(|until| until <= self.now)
            && self.demands[line.id.demand].feasible != Some(false)
    }

    fn start_patience(&mut self, key: LineKey) {
        let patience = &mut self.lines[key].patience;
        if patience.until.is_none() {
            let until = later(self.now, FIRST_HOLD * (1 << patience.expiries.min(16)));
            patience.until = Some(until);
            self.set_timer(until, Timer::Hold(key));
        }
    }

    /// Whether the pods of a line are sure to have left again by `start`.
    fn is_gone_by(&self, line: LineKey, start: Option<Timestamp>) -> bool {
        let Need::Pod { longest_run: Some(run), .. } = self.demands[self.lines[line].id.demand].id.need
        else {
            return false;
        };
        start.is_some_and(|start| self.after(run) <= start)
    }
}
