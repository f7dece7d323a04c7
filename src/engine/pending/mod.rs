//! The waiting pods: their order, what blocks each, and waking it when that changes.
//!
//! A *bucket* holds the pods of one queue that share an equivalence class, a priority and their limits, or
//! else the members of one gang. If its first pod cannot run, none can. Buckets are what is ordered, blocked
//! and woken, so a backlog costs by its variety and not by its length.

mod backlog;
mod blocked;
mod bucket;
mod drain_timers;
mod line;
mod order;
mod rank;

pub use self::{
    backlog::{Block, Pending},
    bucket::{Bucket, BucketId, Need, Status},
    drain_timers::too_late_at,
    line::{interleave, place_of, shares_of},
    rank::{Branch, Position, Rank, rank_pod},
};
