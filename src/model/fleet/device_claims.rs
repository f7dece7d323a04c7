//! ResourceClaims: what they ask for, what they are given, and what is written to them before a bind.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ClaimRef, DeviceId, NodeSelector, Toleration};
use crate::model::{Name, PodId, ResourceName};

/// A ResourceClaim.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DeviceClaim {
    pub uid: Name,
    pub version: u64,
    pub owner: Option<Name>,
    pub deleting: bool,
    /// It has the finalizer, so it loses its devices when its last consumer has gone.
    pub protected: bool,
    pub spec: Arc<DeviceSpec>,
    pub allocated: bool,
    pub results: Arc<[DeviceResult]>,
    /// Where its devices can be used. `None` is everywhere.
    pub nodes: Option<NodeSelector>,
    /// The UIDs of its consumers.
    pub reserved_for: Vec<Name>,
}

impl DeviceClaim {
    /// The API server's limits on `reserved_for` and on `results`.
    pub const MAX_CONSUMERS: usize = 256;
    pub const MAX_DEVICES: usize = 32;

    /// The name of the claim that Larch makes for a pod's extended resources. It follows from the pod, so
    /// that making it can be repeated.
    pub fn name_for_extended(pod: &PodId) -> Name {
        let name = pod.name[..pod.name.floor_char_boundary(150)].trim_end_matches(['.', '-']);
        format!("{name}-extended-resources-{}", &pod.uid[..pod.uid.floor_char_boundary(8)]).into()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DeviceSpec {
    /// For each request, its alternatives in the order of preference.
    pub requests: Vec<Vec<DeviceRequest>>,
    pub constraints: Vec<DeviceConstraint>,
    /// A field that Larch does not implement.
    pub unknown_field: Option<Name>,
}

/// An `exactly`, or one entry of a `firstAvailable`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DeviceRequest {
    /// `request`, or `request/subrequest`.
    pub name: Name,
    pub class: Name,
    pub selectors: Vec<Name>,
    /// `None` for all that match.
    pub count: Option<u64>,
    pub admin_access: bool,
    pub tolerations: Vec<Toleration>,
    /// In thousandths.
    pub capacity: Vec<(Name, i128)>,
}

impl DeviceRequest {
    /// Whether a list in a constraint or a configuration covers the request of this name. An empty one does.
    pub fn is_listed(name: &str, list: &[Name]) -> bool {
        list.is_empty() || list.iter().any(|it| it == name || Some(it.as_str()) == name.split('/').next())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceConstraint {
    pub requests: Vec<Name>,
    pub attribute: Name,
    /// `distinctAttribute`, rather than `matchAttribute`.
    pub is_distinct: bool,
}

/// One device, or one share of a device, that a claim has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DeviceResult {
    pub request: Name,
    pub device: DeviceId,
    pub admin_access: bool,
    /// For a share, what it takes of each capacity, in thousandths and by name.
    pub share: Option<Vec<(Name, i128)>>,
    pub binding_conditions: Vec<Name>,
    pub binding_failure_conditions: Vec<Name>,
}

impl DeviceResult {
    /// Whether two lists take the same of the same devices, for whichever requests.
    pub fn are_alike(one: &[Self], other: &[Self]) -> bool {
        fn sorted(results: &[DeviceResult]) -> Vec<impl Ord> {
            let mut all: Vec<_> = results.iter().map(|it| (&it.device, it.admin_access, &it.share)).collect();
            all.sort_unstable();
            all
        }
        one == other || sorted(one) == sorted(other)
    }
}

/// The devices that Larch has chosen for one claim.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceAllocation {
    pub results: Arc<[DeviceResult]>,
    pub nodes: Option<NodeSelector>,
}

/// What a pod needs of devices. The engine works these out from its claims, so that pods whose claims differ
/// only in their names are treated alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DeviceNeed {
    /// A claim that has no devices yet, and that no other pod uses.
    Own(Arc<DeviceSpec>),
    /// The claim of this name, with the devices that it has by then.
    Claim(Name),
    /// Devices for these resources, where the node has no device plugin for them.
    Extended(Vec<(ResourceName, u64)>),
    /// Exactly these, for room that is only kept.
    Kept(Arc<[DeviceResult]>),
    /// What keeps the pod off every node.
    Unusable(Name),
}

/// What is written to one of a pod's claims before its Binding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimWrite {
    pub claim: ClaimRef,
    pub allocation: Arc<DeviceAllocation>,
    /// Larch chose those devices. Otherwise the claim has them already, and is only reserved for the pod.
    pub is_chosen: bool,
    /// The classes that the allocation uses and that have a configuration, each with that.
    pub class_config: Vec<(Name, Vec<Name>)>,
    /// For a claim that is to be made: the resource and the class of each request of the allocation.
    pub extended: Vec<(ResourceName, Name)>,
}

/// Takes some consumers off a claim. With the last of them, it loses its devices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimRelease {
    pub claim: ClaimRef,
    pub consumers: Vec<Name>,
    /// Nothing is done to a claim that has other devices than these by then.
    pub results: Arc<[DeviceResult]>,
    /// Nor to one that has another version, if one is named.
    pub version: Option<u64>,
}
