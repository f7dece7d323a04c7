//! Gangs that are declared on the pod: by `larch.dev/gang-size`, or by YuniKorn's task groups.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::Deserialize;
use serde_json::Value;

use super::{Annotation, MOST_WARNINGS, Warning, first, parameters, shortened};
use crate::{
    cluster::{
        decode::{
            Placement, SlimPod,
            limits::{self, Excess},
        },
        keys::{self, yunikorn},
    },
    model::{
        Gang, GangSource, GangStyle, GangTopology, Labels, Name, Quantity, ResourceName, Resources, TaskGroup,
    },
};

const MOST_MEMBERS: u32 = Gang::MOST_MEMBERS;
/// A member with less than both of these, and no device, asks for almost nothing.
const SMALL_MILLICORES: i128 = 100;
const SMALL_BYTES: i128 = 128 << 20;

/// Everything on a pod that its gang depends on.
#[derive(PartialEq, Eq, Hash)]
pub struct Declaration {
    namespace: Name,
    size: Option<Name>,
    task_groups: Option<Name>,
    parameters: Option<Name>,
    pod_group: Option<Name>,
    topology: Result<Option<(Name, bool)>, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawTaskGroup {
    name: Name,
    min_member: u32,
    min_resource: BTreeMap<Name, Value>,
    labels: Option<Labels>,
    #[serde(flatten)]
    placement: Placement,
    #[serde(flatten)]
    unread: BTreeMap<Name, Value>,
}

impl Declaration {
    pub fn of(pod: &SlimPod, pod_group: Option<Name>) -> Option<Self> {
        let text = |key| first(pod, &[Annotation(key)]).cloned();
        let (size, task_groups) = (text(keys::GANG_SIZE), text(yunikorn::TASK_GROUPS));
        let topology =
            topology(&pod.metadata.annotations).map(|found| found.map(|found| (found.key, found.required)));
        // A member of a task group may leave the declaration to another pod.
        let needs_gang = topology != Ok(None) && text(yunikorn::TASK_GROUP_NAME).is_none();
        (size.is_some() || task_groups.is_some() || pod_group.is_some() || needs_gang).then(|| Self {
            namespace: pod.metadata.namespace.clone(),
            parameters: text(yunikorn::POLICY_PARAMETERS),
            size,
            task_groups,
            pod_group,
            topology,
        })
    }

    pub fn read(&self) -> (Option<GangSource>, Vec<Warning>) {
        let mut warnings = self.outranked();
        let gang = self.try_read(&mut warnings);
        warnings.truncate(MOST_WARNINGS);
        (gang.unwrap_or_else(|fault| Some(GangSource::Malformed(shortened(&fault)))), warnings)
    }

    /// A warning for each declaration that a stronger one makes void.
    fn outranked(&self) -> Vec<Warning> {
        let dialects = [
            (keys::GANG_SIZE, &self.size),
            (yunikorn::TASK_GROUPS, &self.task_groups),
            ("the PodGroup", &self.pod_group),
        ];
        let mut used = dialects.into_iter().filter(|(_, text)| text.is_some()).map(|(name, _)| name);
        let Some(strongest) = used.next() else { return Vec::new() };
        let is_inline = self.size.is_some() || self.task_groups.is_some();
        let parameters = self.parameters.as_ref().filter(|_| !is_inline).map(|_| yunikorn::POLICY_PARAMETERS);
        let warn =
            |name| Warning::ignored(format_args!("{strongest} declares the gang, so {name} is ignored"));
        used.chain(parameters).map(warn).collect()
    }

    fn try_read(&self, warnings: &mut Vec<Warning>) -> Result<Option<GangSource>, String> {
        let topology = self.topology.clone()?.map(|(key, required)| GangTopology { key, required });
        let mut gang = Gang { topology, ..Gang::default() };
        if let Some(size) = &self.size {
            gang.min_members =
                size.trim().parse().ok().filter(|size| (1..=MOST_MEMBERS).contains(size)).ok_or_else(
                    || {
                        format!(
                            "{} must be a whole number from 1 to the limit of {MOST_MEMBERS}, not {size:?}",
                            keys::GANG_SIZE
                        )
                    },
                )?;
        } else if let Some(text) = &self.task_groups {
            gang.task_groups = task_groups(text, &self.namespace, warnings)
                .map_err(|fault| format!("{}: {fault}", yunikorn::TASK_GROUPS))?;
            if gang.task_groups.is_empty() {
                return Ok(None);
            }
            (gang.min_members, gang.timeout, gang.style) = (1, Some(Gang::DEFAULT_TIMEOUT), GangStyle::Soft);
        } else if let Some(name) = &self.pod_group {
            return Ok(Some(GangSource::PodGroup(name.clone())));
        } else {
            return Err(format!(
                "the pod asks for a gang topology but declares no gang; add {}",
                keys::GANG_SIZE
            ));
        }
        parameters::apply(self.parameters.as_deref().unwrap_or_default(), &mut gang, warnings).map_err(
            |excess| format!("{}: placeholderTimeoutInSeconds gives {excess}", yunikorn::POLICY_PARAMETERS),
        )?;
        Ok(Some(GangSource::Inline(Arc::new(gang))))
    }
}

/// Zero or less asks for the default.
pub fn timeout(seconds: i64) -> Result<Duration, Excess> {
    if seconds <= 0 {
        return Ok(Gang::DEFAULT_TIMEOUT);
    }
    limits::TIMEOUT_SECONDS.check(seconds.try_into().unwrap_or(usize::MAX))?;
    Ok(Duration::from_secs(seconds.unsigned_abs()))
}

/// Groups without members, which KubeRay writes for workers that are scaled to zero, are left out.
fn task_groups(text: &str, namespace: &Name, warnings: &mut Vec<Warning>) -> Result<Vec<TaskGroup>, String> {
    let declared: Vec<Value> = serde_json::from_str(text).map_err(|error| error.to_string())?;
    limits::TASK_GROUPS.check(declared.len())?;
    let (mut groups, mut names, mut totals) = (Vec::new(), BTreeSet::new(), Totals::default());
    for mut value in declared {
        let raw = RawTaskGroup::deserialize(&value).map_err(|error| error.to_string())?;
        if raw.name.is_empty() || !names.insert(raw.name.clone()) {
            return Err(format!("the task group name {:?} is empty or used twice", raw.name));
        }
        for (field, _) in raw.unread.iter().take(MOST_WARNINGS) {
            if is_set(&value[field.as_str()].take()) {
                let key = yunikorn::TASK_GROUPS;
                warnings
                    .push(Warning::ignored(format_args!("Larch does not read the field {field} in {key}")));
            }
        }
        if raw.min_member > 0 {
            let group =
                raw.to_model(namespace).map_err(|fault| format!("task group {:.64}: {fault}", raw.name))?;
            totals.add(&group, value.to_string().len())?;
            groups.push(group);
        }
    }
    Ok(groups)
}

/// Operators write empty values for fields that the user left out.
pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    }
}

impl RawTaskGroup {
    fn to_model(&self, namespace: &Name) -> Result<TaskGroup, String> {
        let size = resources(self.min_resource.iter().map(|(name, amount)| (name.as_str(), amount)))?;
        let labels = self.labels.clone().unwrap_or_default();
        let constraints = Arc::new(self.placement.to_model(namespace, &labels));
        limits::NAME_BYTES.check(self.name.len())?;
        limits::LABELS.check(labels.iter().count())?;
        limits::check_constraints(&constraints)?;
        let request = TaskGroup::reservation(size);
        Ok(TaskGroup { name: self.name.clone(), min_members: self.min_member, request, labels, constraints })
    }
}

/// The engine handles each declared member by itself, so what a task group costs counts once for each.
#[derive(Default)]
struct Totals {
    members: usize,
    small_members: usize,
    terms: usize,
    bytes: usize,
    resources: BTreeSet<ResourceName>,
}

impl Totals {
    fn add(&mut self, group: &TaskGroup, bytes: usize) -> Result<(), Excess> {
        let (members, request) = (group.min_members as usize, &group.request);
        self.members += members;
        limits::MEMBERS.check(self.members)?;
        let is_small = request.get(&ResourceName::Cpu) < SMALL_MILLICORES
            && request.get(&ResourceName::Memory) < SMALL_BYTES
            && request.iter().all(|(name, _)| !name.as_str().contains('/'));
        self.small_members += members * usize::from(is_small);
        self.terms +=
            members * (limits::pod_terms(&group.constraints).count() + group.constraints.spread.len());
        self.bytes += members * bytes;
        let others =
            request.iter().map(|(name, _)| name).filter(|name| matches!(name, ResourceName::Other(_)));
        self.resources.extend(others.cloned());
        limits::RESOURCE_NAMES.check(self.resources.len())?;
        limits::SMALL_MEMBERS.check(self.small_members)?;
        limits::MEMBER_TERMS.check(self.terms)?;
        limits::MEMBER_BYTES.check(self.bytes)
    }
}

/// Quantities that no API server has checked, as strings or numbers.
pub fn resources<'a>(amounts: impl Iterator<Item = (&'a str, &'a Value)>) -> Result<Resources, String> {
    let amounts: BTreeMap<_, _> = amounts.collect();
    limits::RESOURCE_NAMES.check(amounts.len())?;
    let mut resources = Resources::default();
    for (name, amount) in amounts {
        limits::NAME_BYTES.check(name.len())?;
        let text = amount.as_str().map_or_else(|| amount.to_string(), str::to_owned);
        let quantity: Quantity = text.trim().parse().map_err(|error| format!("{name}: {error}"))?;
        let name = ResourceName::from(name);
        resources.set(&name, name.amount(quantity));
    }
    Ok(resources)
}

/// The topology that the annotations of a pod or a PodGroup ask for.
pub fn topology(annotations: &Labels) -> Result<Option<GangTopology>, String> {
    let (required, preferred) = (keys::REQUIRED_TOPOLOGY, keys::PREFERRED_TOPOLOGY);
    let (annotation, key) = match (annotations.get(required), annotations.get(preferred)) {
        (None, None) => return Ok(None),
        (Some(key), None) => (required, key.trim()),
        (None, Some(key)) => (preferred, key.trim()),
        (Some(_), Some(_)) => return Err(format!("set {required} or {preferred}, not both")),
    };
    if !Labels::is_key(key) {
        return Err(format!("{annotation} must be the key of a node label, not {key:?}"));
    }
    Ok(Some(GangTopology { key: key.into(), required: annotation == required }))
}
