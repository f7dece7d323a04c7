//! Bounds on how long the engine works at a time.
//!
//! The engine reads no clock, so it counts its work instead. One unit is about what it takes to look at one
//! pod or node: 100 ns.

use std::time::Duration;

use crate::model::Timestamp;

/// The work after which one part of a step stops, and leaves the rest to the next step.
pub const STEP: usize = 100_000;

/// Keeps a recurring task to about a tenth of a core. Short bursts are not held back.
#[derive(Clone, Default)]
pub struct Throttle {
    paid_until: Timestamp,
}

impl Throttle {
    const BURST: Duration = Duration::from_millis(200);

    pub fn spend(&mut self, now: Timestamp, work: usize) {
        self.paid_until = later(self.paid_until.max(now), Duration::from_micros(work as u64));
    }

    pub fn ready_at(&self) -> Timestamp {
        self.paid_until.checked_sub(Self::BURST).unwrap_or(Timestamp::MIN)
    }
}

/// A delay that passes the end of time never ends.
pub fn later(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}

pub fn earliest(times: impl IntoIterator<Item = Option<Timestamp>>) -> Option<Timestamp> {
    times.into_iter().flatten().min()
}
