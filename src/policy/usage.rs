//! What is running, as far as judging a change needs to know.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{
    AppId, QueuePath, ResourceName, Resources,
    config::{QueueType, below},
};

/// The live use of the tree. The default, nothing in use and no node known, is what offline checks assume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// Only queues with applications in their subtree, dynamic ones included.
    pub queues: BTreeMap<QueuePath, QueueUsage>,
    /// Every resource that some node offers, and the names of the DeviceClasses.
    pub node_resources: BTreeSet<ResourceName>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueUsage {
    pub kind: QueueType,
    pub dynamic: bool,
    /// By the whole subtree.
    pub allocated: Resources,
    /// Directly in this queue, running or waiting.
    pub applications: Vec<AppId>,
}

impl Usage {
    /// The applications in a queue's subtree, each with its own queue.
    pub fn applications_within(&self, path: &QueuePath) -> impl Iterator<Item = (&AppId, &QueuePath)> {
        let subtree = self.queues.get_key_value(path).into_iter().chain(below(&self.queues, path));
        subtree
            .flat_map(|(queue, used)| used.applications.iter().map(move |application| (application, queue)))
    }
}
