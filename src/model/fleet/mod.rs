//! Nodes, storage, devices, and what a pod asks of the node that it runs on.

mod constraints;
mod device_claims;
mod devices;
mod diagnosis;
mod node;
mod storage;

pub use constraints::{
    ClaimUse, Constraints, DeviceClaimUse, HostPort, InlineDisk, NamespaceScope, PodTerm, Spread,
};
pub use device_claims::{
    ClaimRelease, ClaimWrite, DeviceAllocation, DeviceClaim, DeviceConstraint, DeviceNeed, DeviceRequest,
    DeviceResult, DeviceSpec,
};
pub use devices::{
    Attribute, CounterName, Device, DeviceCapacity, DeviceClass, DeviceId, DeviceSlice, DeviceTaintRule,
    PoolId, Reach, ValidAmounts,
};
pub use diagnosis::{Cause, Diagnosis};
pub use node::{Effect, Node, NodeRules, NodeSelector, NodeTerm, Taint, Toleration};
pub use storage::{
    Attachment, Capacity, Claim, ClaimRef, CsiDriver, CsiNode, CsiVolume, Prerequisites, StorageClass,
    StorageEvent, StorageKind, StorageObject, Volume, VolumeTraits,
};
