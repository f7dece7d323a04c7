//! What the scheduler knows of pods, their namespaces and their disruption budgets.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Labels, Name, ObjectRef, PodId, Resources, Selector, Timestamp, Workload, fleet::Constraints};

/// A pod that is bound to a node or that waits for Larch. It holds no environment values or secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    pub id: Arc<PodId>,
    pub labels: Labels,
    /// The effective request, including one `pods` slot.
    pub request: Resources,
    pub constraints: Arc<Constraints>,
    pub priority: i32,
    /// The node that the pod is bound to.
    pub node: Option<Name>,
    pub phase: PodPhase,
    /// Present exactly when the pod names one of Larch's scheduler names.
    pub workload: Option<Workload>,
}

/// Whether a pod still needs its room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PodPhase {
    #[default]
    Active,
    /// Being deleted. A bound pod keeps its room until it is gone.
    Terminating,
    /// Succeeded or Failed, with the time at which its last container ended, where that is known.
    Finished(Option<Timestamp>),
}

/// A namespace, as placement rules and pod affinity see it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Namespace {
    pub name: Name,
    pub labels: Labels,
    pub annotations: Labels,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DisruptionBudget {
    pub id: ObjectRef,
    /// `None` covers no pod.
    pub selector: Option<Selector>,
    /// How many more pods may be evicted now. Zero while the budget's status is out of date.
    pub allowed: u32,
}
