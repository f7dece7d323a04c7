//! Nodes, storage, and what a pod asks of the node that it runs on.

mod constraints;
mod diagnosis;
mod node;
mod storage;

pub use constraints::{
    ClaimUse, Constraints, DeviceClaimUse, HostPort, InlineDisk, NamespaceScope, PodTerm, Spread,
};
pub use diagnosis::{Cause, Diagnosis};
pub use node::{Effect, Node, NodeRules, NodeSelector, NodeTerm, Taint, Toleration};
pub use storage::{
    Attachment, Capacity, Claim, ClaimRef, CsiDriver, CsiNode, CsiVolume, DeviceClaim, Prerequisites,
    StorageClass, StorageEvent, StorageKind, StorageObject, Volume, VolumeTraits,
};
