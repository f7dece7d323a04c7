//! Where a pod is to run.

use std::sync::Arc;

use super::{devices::DeviceChoice, nodes::NodeId};
use crate::model::fleet::DeviceNeed;

/// A node, and the devices that a pod gets there.
#[derive(Clone)]
pub struct Placement {
    pub node: NodeId,
    /// Without a choice, a pod that needs devices gets any that the node has.
    pub(super) devices: Option<Arc<DeviceChoice>>,
}

impl From<NodeId> for Placement {
    fn from(node: NodeId) -> Self {
        Self { node, devices: None }
    }
}

impl Placement {
    /// The needs of a pod that only keeps these devices.
    pub fn kept(&self) -> Vec<DeviceNeed> {
        self.devices
            .iter()
            .flat_map(|it| it.iter().flatten())
            .map(|it| DeviceNeed::Kept(it.results.clone()))
            .collect()
    }
}
