//! Decides which replica logs a usage report. Every replica makes each one, and billing must get it at least once.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use crate::cluster::Leadership;

/// How far back a new leader repeats: past the silence of one that died, and past a handover.
const AFTER_FAILURE: Duration = Duration::from_secs(60);
const AFTER_HANDOVER: Duration = Duration::from_secs(5);
const CAPACITY: usize = 10_000;

/// The reports that this replica made while it did not lead.
pub struct Unlogged<T>(VecDeque<(Instant, T)>);

impl<T> Unlogged<T> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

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

    /// What is logged on taking the lead, of reports made 100, 10 and 0 seconds before.
    async fn repeated(holder: &str, handover: Option<u64>) -> Vec<u64> {
        let mut unlogged = Unlogged::new();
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
