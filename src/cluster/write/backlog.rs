//! Counts the binds that are decided and not yet answered. The engine and the other writers pace by it.

use std::time::Duration;

use tokio::sync::watch;

/// How many binds may be on the wire at once. Each takes a connection.
pub const BINDS_AT_ONCE: usize = 48;
/// The engine decides no further ahead than this, so its decisions rest on a recent state.
const FULL: usize = 256;
/// The engine refills the backlog in batches, well before the wire runs dry.
const REFILL: usize = FULL / 2;
/// While binds queue, each other writer still gets one turn this often.
const TRICKLE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Backlog(watch::Sender<usize>);

/// One bind's place in the backlog.
pub struct Ticket(watch::Sender<usize>);

impl Backlog {
    pub fn ticket(&self) -> Ticket {
        self.0.send_if_modified(|count| {
            *count += 1;
            false
        });
        Ticket(self.0.clone())
    }

    pub fn count(&self) -> usize {
        *self.0.borrow()
    }

    /// How many binds the engine may decide now.
    pub fn budget(&self) -> usize {
        let count = self.count();
        if count <= REFILL { FULL - count } else { 0 }
    }

    pub async fn has_budget(&self) {
        self.falls_to(REFILL).await;
    }

    /// Waits until no bind is queued, or for a short while.
    pub async fn lull(&self) {
        if self.count() > BINDS_AT_ONCE {
            tokio::time::timeout(TRICKLE, self.falls_to(BINDS_AT_ONCE)).await.ok();
        }
    }

    async fn falls_to(&self, level: usize) {
        self.0.subscribe().wait_for(|&count| count <= level).await.ok();
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.send_if_modified(|count| {
            *count -= 1;
            [REFILL, BINDS_AT_ONCE].contains(count)
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn other_writers_only_trickle_while_binds_queue() {
        let backlog = Backlog::default();
        let mut tickets: Vec<_> = (0..backlog.budget()).map(|_| backlog.ticket()).collect();
        assert_eq!(backlog.budget(), 0);
        let start = Instant::now();
        backlog.lull().await;
        assert_eq!(start.elapsed(), TRICKLE);

        tokio::join!(backlog.lull(), backlog.has_budget(), async { tickets.truncate(BINDS_AT_ONCE) });
        assert_eq!((start.elapsed(), backlog.budget()), (TRICKLE, FULL - BINDS_AT_ONCE));
    }
}
