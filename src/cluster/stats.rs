//! Running totals of what the cluster layer does. The metrics endpoint registers and names them.

use prometheus_client::metrics::{
    counter::Counter,
    gauge::Gauge,
    histogram::{Histogram, exponential_buckets},
};

/// Clones share their figures.
#[derive(Clone, Debug)]
pub struct Stats {
    pub binds: Counter,
    /// Binds that certainly did not happen.
    pub bind_failures: Counter,
    /// Attempts that were throttled, or whose outcome was unknown.
    pub bind_retries: Counter,
    /// Binds that are decided and not yet answered.
    pub binds_in_flight: Gauge,
    /// From the decision to the API server's answer.
    pub bind_seconds: Histogram,
    /// One call to the engine's `decide`.
    pub decide_seconds: Histogram,
    pub evictions: Counter,
    pub evictions_refused: Counter,
    pub conditions_written: Counter,
    pub events_written: Counter,
    /// Events for which the queue had no room, or that the API server did not take.
    pub events_dropped: Counter,
    /// Lists and watches of the scheduler's inputs that failed.
    pub watch_errors: Counter,
    pub reviews_allowed: Counter,
    pub reviews_denied: Counter,
    /// One admission review, of either webhook.
    pub review_seconds: Histogram,
}

impl Default for Stats {
    fn default() -> Self {
        Self {
            binds: Counter::default(),
            bind_failures: Counter::default(),
            bind_retries: Counter::default(),
            binds_in_flight: Gauge::default(),
            bind_seconds: Histogram::new(exponential_buckets(0.001, 2.0, 15)),
            decide_seconds: Histogram::new(exponential_buckets(0.000_01, 4.0, 10)),
            evictions: Counter::default(),
            evictions_refused: Counter::default(),
            conditions_written: Counter::default(),
            events_written: Counter::default(),
            events_dropped: Counter::default(),
            watch_errors: Counter::default(),
            reviews_allowed: Counter::default(),
            reviews_denied: Counter::default(),
            review_seconds: Histogram::new(exponential_buckets(0.000_5, 2.0, 15)),
        }
    }
}
