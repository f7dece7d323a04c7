//! Delays between attempts that never run out.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Delays that double from about `first` to at most `longest`, with jitter so that callers drift apart.
#[derive(Debug)]
pub struct Backoff {
    schedule: ExponentialBuilder,
    delays: ExponentialBackoff,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        // backon's jitter can double a delay.
        let schedule = ExponentialBuilder::new()
            .with_min_delay(first / 2)
            .with_max_delay(longest / 2)
            .with_jitter()
            .without_max_times();
        Self { schedule, delays: schedule.build() }
    }

    pub fn reset(&mut self) {
        self.delays = self.schedule.build();
    }

    pub fn next_delay(&mut self) -> Duration {
        self.delays.next().expect("the schedule has no last attempt")
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }
}
