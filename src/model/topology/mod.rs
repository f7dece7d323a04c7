//! Nodes, storage, and what a pod asks of the node that it runs on.

use serde::{Deserialize, Serialize};

/// Everything besides its request that limits or ranks the nodes for a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Constraints {}

/// Why no node can take a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnosis {}

impl std::fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("no node can take the pod")
    }
}
