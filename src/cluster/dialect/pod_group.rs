//! The PodGroups of Volcano and of the coscheduling plugin.

use std::{collections::BTreeMap, sync::Arc};

use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::Deserialize;
use serde_json::Value;

use super::gang;
use crate::{
    cluster::keys,
    engine::GroupPhase,
    model::{Gang, Name, ObjectRef, PodGroup},
};

/// Where both have a group of one name, the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupDialect {
    Volcano,
    Coscheduling,
}

impl GroupDialect {
    pub fn resource(self) -> ApiResource {
        let (group, version) = match self {
            Self::Volcano => ("scheduling.volcano.sh", "v1beta1"),
            Self::Coscheduling => ("scheduling.x-k8s.io", "v1alpha1"),
        };
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, "PodGroup"), "podgroups")
    }

    /// This dialect's word for a phase.
    pub fn phase(self, phase: GroupPhase) -> &'static str {
        match (phase, self) {
            (GroupPhase::Pending, _) => "Pending",
            (GroupPhase::Inqueue, Self::Volcano) => "Inqueue",
            (GroupPhase::Inqueue, Self::Coscheduling) => "Scheduling",
            (GroupPhase::Running, _) => "Running",
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    min_member: Option<u32>,
    min_resources: Option<BTreeMap<String, Value>>,
    schedule_timeout_seconds: Option<i64>,
    network_topology: Option<Value>,
}

pub fn read_pod_group(object: &DynamicObject) -> PodGroup {
    let namespace = object.namespace().unwrap_or_default().into();
    // Volcano's CRD and Kubeflow both fill in `default` where the user named no queue.
    let queue = object.data["spec"]["queue"].as_str().filter(|queue| !["", "default"].contains(queue));
    let name = object.name_any();
    PodGroup {
        gang: gang(object)
            .map(Arc::new)
            .map_err(|fault| gang::shortened(&format!("PodGroup {name}: {fault}"))),
        id: ObjectRef { namespace, name: name.into() },
        queue: queue.map(Name::new),
    }
}

fn gang(object: &DynamicObject) -> Result<Gang, String> {
    let spec = Option::<Spec>::deserialize(&object.data["spec"]).map_err(|error| error.to_string())?;
    let spec = spec.unwrap_or_default();
    let min_members = spec.min_member.unwrap_or(1).max(1);
    if min_members > Gang::MOST_MEMBERS {
        return Err(format!("minMember is above the limit of {}", Gang::MOST_MEMBERS));
    }
    // Volcano's own controller lists everything that a ResourceQuota would count.
    let amounts = spec.min_resources.iter().flatten();
    let amounts = amounts.filter(|(name, _)| !name.starts_with("limits.") && !name.starts_with("count/"));
    let amounts = amounts.map(|(name, amount)| (name.strip_prefix("requests.").unwrap_or(name), amount));
    let min_resources = gang::resources(amounts).map_err(|fault| format!("minResources: {fault}"))?;
    let topology = gang::topology(&object.annotations().iter().collect())?;
    if topology.is_none() && spec.network_topology.is_some_and(|network| network["mode"] != "soft") {
        let key = keys::REQUIRED_TOPOLOGY;
        return Err(format!("Larch does not read HyperNodes; name a node label in the annotation {key}"));
    }
    Ok(Gang {
        min_members: if starts_in_stages(object) && !min_resources.is_zero() { 1 } else { min_members },
        min_running: min_members,
        min_resources,
        timeout: Some(gang::timeout(spec.schedule_timeout_seconds.unwrap_or(0))),
        topology,
        ..Gang::default()
    })
}

/// These controllers count members that they create only once an earlier one runs, so `minMember` pods may
/// never exist at once. Their gangs start with the first pod, and `minResources` reserves room for the rest.
fn starts_in_stages(object: &DynamicObject) -> bool {
    object.labels().contains_key("leaderworkerset.sigs.k8s.io/name")
        || object.owner_references().iter().any(|owner| ["TrainJob", "JobSet"].contains(&owner.kind.as_str()))
}
