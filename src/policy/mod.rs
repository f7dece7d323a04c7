//! From specs to decisions about queues: the tree, placement, access, limits and validation. All of it is pure.

pub mod bounds;

mod access;
mod change;
mod finding;
mod limits;
mod namespace;
mod placement;
mod queue;
mod rule;
mod tree;
mod usage;
mod validate;

pub use change::Membership;
pub use finding::{Class, Field, Finding, Step, counted, defer, summarize};
pub use limits::Allowance;
pub use placement::{Applicant, PARTITION_LABEL, Placement, RuleOutcome, Verdict, quoted};
pub use queue::{Origin, QueuePolicy};
pub use tree::{NodeOwner, PartitionPolicy, Tree};
pub use usage::{QueueUsage, Usage};
pub use validate::{after, judge, reads, validate};
