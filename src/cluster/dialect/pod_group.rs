//! The PodGroups of Volcano and of the coscheduling plugin.

use std::{collections::BTreeMap, sync::Arc};

use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    MOST_WARNINGS, VOLCANO_QUEUE, Warning, daemon_set::CRITICAL_CLASSES, gang, is_named_queue, shortened,
    unread,
};
use crate::{
    cluster::{decode::limits, keys},
    engine::GroupPhase,
    model::{Gang, Labels, Name, ObjectRef, PodGroup},
};

/// Where both have a group of one name, the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupDialect {
    Volcano,
    Coscheduling,
}

impl GroupDialect {
    pub fn api_version(self) -> &'static str {
        match self {
            Self::Volcano => "scheduling.volcano.sh/v1beta1",
            Self::Coscheduling => "scheduling.x-k8s.io/v1alpha1",
        }
    }

    pub fn resource(self) -> ApiResource {
        let (group, version) = self.api_version().split_once('/').unwrap_or_default();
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
    min_task_member: Option<BTreeMap<Name, u32>>,
    min_resources: Option<BTreeMap<String, Value>>,
    schedule_timeout_seconds: Option<i64>,
    network_topology: Option<Value>,
}

/// The fields of either dialect's spec that are read.
const FIELDS: [&str; 7] = [
    "minMember",
    "minResources",
    "minTaskMember",
    "networkTopology",
    "priorityClassName",
    "queue",
    "scheduleTimeoutSeconds",
];

/// What a PodGroup object says by itself.
pub struct DeclaredGroup {
    /// Without its priority, which depends on the PriorityClasses.
    pub group: PodGroup,
    pub priority_class: Option<Name>,
    pub warnings: Vec<Warning>,
}

pub fn read_pod_group(object: &DynamicObject) -> DeclaredGroup {
    let (spec, name) = (&object.data["spec"], object.name_any());
    let (labels, annotations): (Labels, Labels) =
        (object.labels().iter().collect(), object.annotations().iter().collect());
    let fields = spec.as_object().into_iter().flatten();
    let unread = fields.filter(|(field, value)| !FIELDS.contains(&field.as_str()) && gang::is_set(value));
    let warn = |(field, _)| Warning::ignored(format_args!("Larch does not read spec.{field}"));
    let mut warnings: Vec<_> = unread.take(MOST_WARNINGS).map(warn).collect();

    let marked = VOLCANO_QUEUE.iter().filter_map(|source| source.value(&labels, &annotations));
    let mut queues = spec["queue"].as_str().into_iter().chain(marked.map(Name::as_str));
    let queue = queues.find(|queue| is_named_queue(queue)).map(str::trim);
    let mut class = spec["priorityClassName"].as_str().filter(|class| !class.is_empty());
    // Clusters restrict these classes by a ResourceQuota, which sees only what a pod names.
    if let Some(class) = class.take_if(|class| CRITICAL_CLASSES.contains(class)) {
        warnings.push(Warning::ignored(format_args!(
            "spec.priorityClassName is ignored: only a pod can name {class}"
        )));
    }
    let queue_fits = limits::NAME_BYTES.check(queue.map_or(0, str::len));
    let gang = queue_fits.map_err(String::from).and_then(|()| gang(object, &annotations, &mut warnings));
    warnings.extend(unread::warnings(&labels, &annotations, &[VOLCANO_QUEUE]));
    let group = PodGroup {
        gang: gang.map(Arc::new).map_err(|fault| shortened(&format!("PodGroup {name}: {fault}"))),
        id: ObjectRef { namespace: object.namespace().unwrap_or_default().into(), name: name.into() },
        queue: queue.filter(|_| queue_fits.is_ok()).map(Name::new),
        priority: None,
    };
    DeclaredGroup { group, priority_class: class.map(Name::new), warnings }
}

fn gang(object: &DynamicObject, annotations: &Labels, warnings: &mut Vec<Warning>) -> Result<Gang, String> {
    let spec = Option::<Spec>::deserialize(&object.data["spec"]).map_err(|error| error.to_string())?;
    let spec = spec.unwrap_or_default();
    let mut min_task_members = spec.min_task_member.unwrap_or_default();
    min_task_members.retain(|_, members| *members > 0);
    limits::TASK_GROUPS.check(min_task_members.len())?;
    min_task_members.keys().try_for_each(|task| limits::NAME_BYTES.check(task.len()))?;
    let of_tasks = min_task_members.values().fold(0, |sum: u32, members| sum.saturating_add(*members));
    let min_members = spec.min_member.filter(|members| *members > 0).unwrap_or(of_tasks).max(1);
    limits::MEMBERS.check(min_members as usize).map_err(|excess| format!("minMember gives {excess}"))?;
    // Volcano's own controller lists everything that a ResourceQuota would count.
    let amounts = spec.min_resources.iter().flatten();
    let amounts = amounts.filter(|(name, _)| !name.starts_with("limits.") && !name.starts_with("count/"));
    let amounts = amounts.map(|(name, amount)| (name.strip_prefix("requests.").unwrap_or(name), amount));
    let min_resources = gang::resources(amounts).map_err(|fault| format!("minResources: {fault}"))?;
    let timeout = gang::timeout(spec.schedule_timeout_seconds.unwrap_or(0))
        .map_err(|excess| format!("scheduleTimeoutSeconds gives {excess}"))?;
    let topology = gang::topology(annotations)?;
    if let Some(network) = spec.network_topology.filter(|_| topology.is_none()) {
        let is_soft = network["mode"] == "soft";
        let key = if is_soft { keys::PREFERRED_TOPOLOGY } else { keys::REQUIRED_TOPOLOGY };
        let advice = format!("Larch does not read HyperNodes; name a node label in the annotation {key}");
        if !is_soft {
            return Err(advice);
        }
        warnings.push(Warning::ignored(format_args!("spec.networkTopology is ignored: {advice}")));
    }
    let first_members = if starts_in_stages(object) && !min_resources.is_zero() { 1 } else { min_members };
    // Volcano has the same rule, and its elastic Jobs rely on it: they list every replica of every task.
    if of_tasks > first_members {
        min_task_members.clear();
        warnings.push(Warning::ignored(format_args!(
            "spec.minTaskMember is ignored: it adds up to {of_tasks}, and the gang starts with {first_members}"
        )));
    }
    Ok(Gang {
        min_members: first_members,
        min_running: min_members,
        min_task_members,
        min_resources,
        timeout: Some(timeout),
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
