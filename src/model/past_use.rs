//! The past use that budgets and fair shares count, in the form in which it is saved and dumped.

use std::{f64::consts::LN_2, time::Duration};

use serde::{Deserialize, Serialize};

use super::{QueuePath, ResourceSeconds, Subject, Timestamp, config::Period};

/// How past use counts now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Measure {
    /// In full if it was in the present period, and otherwise not at all.
    Spent(Period),
    /// Half as much for each half-life that has passed.
    Faded(Duration),
}

impl Measure {
    /// What a second of use at `then` counts as at `now`.
    pub fn weight(self, then: Timestamp, now: Timestamp) -> f64 {
        match self {
            Self::Spent(period) => f64::from(then >= period.start(now)),
            Self::Faded(half_life) => (-seconds(then, now) / mean_life(half_life)).exp(),
        }
    }

    /// What all the seconds from `from` to `to` count as at `now`.
    pub fn seconds(self, from: Timestamp, to: Timestamp, now: Timestamp) -> f64 {
        match self {
            Self::Spent(period) => seconds(from.max(period.start(now)), to),
            Self::Faded(half_life) => {
                let life = mean_life(half_life);
                -(-seconds(from, to) / life).exp_m1() * life * self.weight(to, now)
            }
        }
    }
}

/// What all of the past counts as, in seconds, when it fades by this half-life.
pub fn mean_life(half_life: Duration) -> f64 {
    half_life.as_secs_f64().max(1.0) / LN_2
}

fn seconds(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_secs_f64().max(0.0)
}

/// Names one count of the use of a queue's subtree, or of one subject in it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MeterId {
    pub queue: QueuePath,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<Subject>,
    pub measure: Measure,
}

/// The readings of some meters. The default has none, and is older than any pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PastUse {
    pub as_of: Timestamp,
    pub readings: Vec<(MeterId, ResourceSeconds)>,
}
