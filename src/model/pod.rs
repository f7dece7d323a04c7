//! What the scheduler knows of pods, their namespaces and their disruption budgets.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Assignment, Labels, Name, ObjectRef, PodId, Resources, Selector, Timestamp, Workload,
    fleet::{Constraints, DeviceNeed},
    naming::is_controlled_by,
};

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

impl Pod {
    /// The task of its gang that the pod is a member of.
    pub fn task_group(&self) -> Option<&Name> {
        self.workload.as_ref()?.task_group.as_ref()
    }

    /// What its Binding recorded, if it is Larch's and is bound.
    pub fn assignment(&self) -> Option<&Arc<Assignment>> {
        self.workload.as_ref()?.assignment.as_ref()
    }

    /// The name of the Deployment that its ReplicaSet belongs to.
    pub fn deployment(&self) -> Option<Name> {
        let replica_set = self.workload.as_ref()?.owner.as_ref()?.strip_prefix("ReplicaSet/")?;
        Some(
            replica_set
                .strip_suffix(self.labels.get("pod-template-hash")?.as_str())?
                .strip_suffix('-')?
                .into(),
        )
    }

    /// Whether a user means the pod by this name: its own, or `kind/name` in lower case for what controls it.
    pub fn is_called(&self, name: &str) -> bool {
        let owner = self.workload.as_ref().and_then(|workload| workload.owner.as_deref());
        match name.split_once('/').unwrap_or(("pod", name)) {
            ("pod", name) => self.id.name == name,
            (kind, name) => owner.is_some_and(|owner| is_controlled_by(owner, kind, name)),
        }
    }

    /// Whether it keeps its whole application back.
    pub fn is_on_hold(&self) -> bool {
        self.node.is_none() && self.workload.as_ref().is_some_and(|workload| workload.on_hold)
    }

    /// Whether its operator labels it as the one that the rest of its job cannot outlive.
    pub fn has_driver_role(&self) -> bool {
        const ROLES: [(&str, &str); 6] = [
            ("spark-role", "driver"),
            ("ray.io/node-type", "head"),
            ("component", "jobmanager"),
            ("training.kubeflow.org/job-role", "master"),
            ("training.kubeflow.org/job-role", "launcher"),
            ("leaderworkerset.sigs.k8s.io/worker-index", "0"),
        ];
        ROLES.iter().any(|(key, role)| self.labels.get(key).is_some_and(|value| value == role))
    }

    /// What is known of a pod that would replace this one. It has no UID and names no claim, but needs
    /// devices like those that only this pod has.
    #[must_use]
    pub fn successor(&self) -> Self {
        let (claims, device_claims) = Default::default();
        let needs = self.constraints.device_needs.iter();
        let device_needs =
            needs.filter(|it| matches!(it, DeviceNeed::Own(_) | DeviceNeed::Extended(_))).cloned().collect();
        Self {
            id: Arc::new(PodId { uid: Name::default(), ..PodId::clone(&self.id) }),
            constraints: Arc::new(Constraints {
                claims,
                device_claims,
                device_needs,
                ..Constraints::clone(&self.constraints)
            }),
            node: None,
            phase: PodPhase::Active,
            workload: Some(Workload { task_group: self.task_group().cloned(), ..Workload::default() }),
            ..self.clone()
        }
    }

    /// Whether it is not expected to end: it is another scheduler's, or its controller keeps it running.
    pub fn is_long_running(&self) -> bool {
        const KINDS: [&str; 4] = ["ReplicaSet/", "ReplicationController/", "StatefulSet/", "DaemonSet/"];
        self.workload.as_ref().is_none_or(|workload| {
            workload.owner.as_ref().is_some_and(|owner| KINDS.iter().any(|kind| owner.starts_with(kind)))
        })
    }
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
