//! From specs to decisions about queues: the tree, placement, access, limits and validation. All of it is pure.

mod access;
mod limits;
mod namespace;
mod placement;
mod queue;
mod rule;
mod tree;
mod usage;

pub use limits::Allowance;
pub use placement::{Applicant, PARTITION_LABEL, Placement, RuleOutcome, Verdict};
pub use queue::{Origin, QueuePolicy};
pub use tree::{NodeOwner, PartitionPolicy, Tree};
pub use usage::{QueueUsage, Usage};
