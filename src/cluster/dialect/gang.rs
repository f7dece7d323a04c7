//! Gangs that are declared on the pod: by `larch.dev/gang-size`, or by YuniKorn's task groups.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::Deserialize;
use serde_json::Value;

use super::{Annotation, first};
use crate::{
    cluster::{
        decode::{Placement, SlimPod},
        keys::{self, yunikorn},
    },
    model::{
        Gang, GangSource, GangStyle, GangTopology, Labels, Name, Quantity, ResourceName, Resources, TaskGroup,
    },
};

const MOST_MEMBERS: u32 = Gang::MOST_MEMBERS;
const MOST_TASK_GROUPS: usize = 500;
const LONGEST_FAULT: usize = 400;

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

    pub fn read(&self) -> Option<GangSource> {
        self.try_read().unwrap_or_else(|fault| Some(GangSource::Malformed(shortened(&fault))))
    }

    fn try_read(&self) -> Result<Option<GangSource>, String> {
        let topology = self.topology.clone()?.map(|(key, required)| GangTopology { key, required });
        let mut gang = Gang { topology, ..Gang::default() };
        if let Some(size) = &self.size {
            gang.min_members =
                size.trim().parse().ok().filter(|size| (1..=MOST_MEMBERS).contains(size)).ok_or_else(
                    || {
                        format!(
                            "{} must be a whole number from 1 to {MOST_MEMBERS}, not {size:?}",
                            keys::GANG_SIZE
                        )
                    },
                )?;
        } else if let Some(text) = &self.task_groups {
            gang.task_groups = task_groups(text, &self.namespace)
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
        for parameter in self.parameters.iter().flat_map(|text| text.split_whitespace()) {
            apply(parameter, &mut gang)
                .map_err(|fault| format!("{}: {fault}, not {parameter:?}", yunikorn::POLICY_PARAMETERS))?;
        }
        Ok(Some(GangSource::Inline(Arc::new(gang))))
    }
}

fn apply(parameter: &str, gang: &mut Gang) -> Result<(), &'static str> {
    match parameter.split_once('=').ok_or("each parameter is name=value")? {
        ("gangSchedulingStyle", style) => {
            gang.style = match style {
                "Soft" => GangStyle::Soft,
                "Hard" => GangStyle::Hard,
                _ => return Err("the style is Soft or Hard"),
            };
            gang.timeout.get_or_insert(Gang::DEFAULT_TIMEOUT);
        }
        ("placeholderTimeoutInSeconds", seconds) => {
            gang.timeout = Some(timeout(seconds.parse().map_err(|_| "the timeout is a whole number")?));
        }
        _ => {}
    }
    Ok(())
}

/// Zero or less asks for the default.
pub fn timeout(seconds: i64) -> Duration {
    if seconds > 0 {
        Duration::from_secs(seconds.min(i32::MAX.into()).unsigned_abs())
    } else {
        Gang::DEFAULT_TIMEOUT
    }
}

/// Groups without members, which KubeRay writes for workers that are scaled to zero, are left out.
fn task_groups(text: &str, namespace: &Name) -> Result<Vec<TaskGroup>, String> {
    let groups: Vec<RawTaskGroup> = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let members: u64 = groups.iter().map(|group| u64::from(group.min_member)).sum();
    if groups.len() > MOST_TASK_GROUPS || members > MOST_MEMBERS.into() {
        return Err(format!("a gang has at most {MOST_TASK_GROUPS} task groups and {MOST_MEMBERS} members"));
    }
    let mut names = BTreeSet::new();
    if let Some(group) = groups.iter().find(|group| group.name.is_empty() || !names.insert(&group.name)) {
        return Err(format!("the task group name {:?} is empty or used twice", group.name));
    }
    let to_model = |group: RawTaskGroup| {
        let amounts = group.min_resource.iter().map(|(name, amount)| (name.as_str(), amount));
        let mut request =
            resources(amounts).map_err(|fault| format!("task group {}: {fault}", group.name))?;
        request.set(&"pods".into(), 1);
        let labels = group.labels.unwrap_or_default();
        let constraints = Arc::new(group.placement.to_model(namespace, &labels));
        Ok(TaskGroup { name: group.name, min_members: group.min_member, request, labels, constraints })
    };
    groups.into_iter().filter(|group| group.min_member > 0).map(to_model).collect()
}

/// Quantities that no API server has checked, as strings or numbers.
pub fn resources<'a>(amounts: impl Iterator<Item = (&'a str, &'a Value)>) -> Result<Resources, String> {
    let mut resources = Resources::default();
    for (name, amount) in amounts {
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

/// A fault quotes the user's text, which can be far longer than a message should be.
pub fn shortened(fault: &str) -> Name {
    fault[..fault.floor_char_boundary(LONGEST_FAULT)].into()
}
