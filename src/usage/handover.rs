//! What a change of leader means for usage reports. Every replica makes each one; billing must get it at least
//! once, and must be told if part of it may be missing.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use crate::{cluster::Leadership, model::Timestamp};

/// How far back a new leader repeats: past the silence of one that died, and past a handover.
const AFTER_FAILURE: Duration = Duration::from_secs(60);
const AFTER_HANDOVER: Duration = Duration::from_secs(5);
const CAPACITY: usize = 10_000;

/// Since when no other replica can have scheduled. Only a leader knows of its victims and the room that it keeps.
#[derive(Default)]
pub struct Tenure {
    term: i32,
    since: Option<Timestamp>,
}

impl Tenure {
    /// `None` while the Lease is not this replica's. `identity` is this replica's.
    pub fn since(&mut self, leadership: &Leadership, identity: &str, now: Timestamp) -> Option<Timestamp> {
        // Taking its own lapsed Lease again starts the next term. After a longer step, another led unseen.
        let unbroken = self.since.filter(|_| leadership.term <= self.term.saturating_add(1));
        let holds = leadership.holder.as_deref() == Some(identity);
        *self = Self { term: leadership.term, since: holds.then(|| unbroken.unwrap_or(now)) };
        self.since
    }
}

/// The reports that this replica made while it did not lead.
pub struct Unlogged<T>(VecDeque<(Instant, T)>);

impl<T> Default for Unlogged<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Unlogged<T> {
    /// Takes in new reports, and returns those to log now. `identity` is this replica's.
    pub fn due(&mut self, reports: Vec<T>, leadership: &Leadership, identity: &str) -> Vec<T> {
        let now = Instant::now();
        self.0.extend(reports.into_iter().map(|report| (now, report)));
        // While the Lease is this replica's own, lapsed or not, no other has logged anything.
        let another_holds = leadership.holder.as_deref().is_some_and(|holder| holder != identity);
        let handed_over = leadership.is_leader() && leadership.handover.is_some();
        if another_holds || handed_over {
            let span = if handed_over { AFTER_HANDOVER } else { AFTER_FAILURE };
            let settled = self.0.partition_point(|(made, _)| now - *made > span);
            self.0.drain(..settled);
        }
        if leadership.is_leader() {
            return self.0.drain(..).map(|(_, report)| report).collect();
        }
        self.0.drain(..self.0.len().saturating_sub(CAPACITY));
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_by(holder: &str) -> Leadership {
        Leadership { holder: Some(holder.into()), ..Leadership::default() }
    }

    fn leading(handover: Option<u64>) -> Leadership {
        Leadership { until: Some(Instant::now() + AFTER_HANDOVER), handover, ..held_by("me") }
    }

    #[test]
    fn a_tenure_ends_when_another_replica_may_have_led() {
        let mut tenure = Tenure::default();
        let steps = [("other", 1), ("me", 2), ("me", 2), ("me", 3), ("me", 5), ("other", 6), ("me", 7)];
        let starts = (0..).zip(steps).map(|(second, (holder, term))| {
            let leadership = Leadership { term, ..held_by(holder) };
            tenure.since(&leadership, "me", Timestamp::constant(second, 0)).map(Timestamp::as_second)
        });
        assert_eq!(starts.collect::<Vec<_>>(), [None, Some(1), Some(1), Some(1), Some(4), None, Some(6)]);
    }

    /// What is logged on taking the lead, of reports made 100, 10 and 0 seconds before.
    async fn repeated(holder: &str, handover: Option<u64>) -> Vec<u64> {
        let mut unlogged = Unlogged::default();
        for (age, pause) in [(100, 90), (10, 10), (0, 0)] {
            assert!(unlogged.due(vec![age], &held_by(holder), "me").is_empty());
            tokio::time::advance(Duration::from_secs(pause)).await;
        }
        let due = unlogged.due(Vec::new(), &leading(handover), "me");
        assert_eq!(unlogged.due(vec![7], &leading(handover), "me"), [7]);
        due
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_leader_logs_what_nobody_may_have_logged() {
        assert_eq!(repeated("other", None).await, [10, 0]);
        assert_eq!(repeated("other", Some(1)).await, [0]);
        assert_eq!(repeated("me", None).await, [100, 10, 0]);
    }
}
