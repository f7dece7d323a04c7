//! Plain, serializable values that every other layer shares. Nothing here knows about kube.

mod identity;
mod labels;
mod path;
mod pod;
mod quantity;
mod reason;
mod resources;
mod time;
mod workload;

pub mod config;
pub mod fleet;

pub use identity::{AppId, Identity, ObjectRef, PodId};
pub use labels::{Labels, Operator, Requirement, Selector};
pub use path::{PathError, QueuePath};
pub use pod::{DisruptionBudget, Namespace, Pod, PodPhase};
pub use quantity::{Quantity, QuantityError};
pub use reason::{Bound, GangWait, Reason, Shortfall, Subject};
pub use resources::{Quota, ResourceName, Resources, amounts};
pub use time::{Timestamp, go_duration};
pub use workload::{
    Assignment, Gang, GangEviction, GangSource, GangStyle, GangTopology, PodGroup, TaskGroup, Workload,
};

/// A short string that is cheap to clone: the name of an object, a label key or a label value.
pub type Name = smol_str::SmolStr;
