//! YuniKorn's namespace annotations, which set the quota of the namespace's dynamic queue.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::model::{Namespace, Quota, ResourceName, config::QueueSpec};

const QUOTA: &str = "yunikorn.apache.org/namespace.quota";
const GUARANTEED: &str = "yunikorn.apache.org/namespace.guaranteed";
const MAX_APPS: &str = "yunikorn.apache.org/namespace.maxApps";
/// Deprecated, and read only without [`QUOTA`].
const MAX_BY_RESOURCE: [(&str, ResourceName); 2] = [
    ("yunikorn.apache.org/namespace.max.cpu", ResourceName::Cpu),
    ("yunikorn.apache.org/namespace.max.memory", ResourceName::Memory),
];

/// Lets each annotation replace its field of `spec`. Returns what is wrong with those that cannot.
pub(super) fn overlay(spec: &mut QueueSpec, namespace: &Namespace) -> Vec<String> {
    let mut reader = Reader { namespace, faults: Vec::new() };
    let max = reader.read(QUOTA, quota).or_else(|| {
        let bounds = MAX_BY_RESOURCE
            .iter()
            .filter_map(|(key, name)| reader.read(key, |text| bound(name.clone(), text)));
        Some(bounds.collect::<Quota>()).filter(|max| !max.is_empty())
    });
    if let Some(max) = max {
        spec.max = max;
    }
    if let Some(guaranteed) = reader.read(GUARANTEED, quota) {
        spec.guaranteed = guaranteed;
    }
    let count = |text: &str| {
        text.parse()
            .ok()
            .filter(|count| *count > 0)
            .ok_or_else(|| "it is not a positive whole number".to_owned())
    };
    spec.max_applications = reader.read(MAX_APPS, count).or(spec.max_applications);
    // No validator sees annotations, so a guarantee that could never be reached is cut here.
    let within_max = |(name, amount): (&ResourceName, i128)| {
        (name.clone(), amount.min(spec.max.get(name).unwrap_or(amount)))
    };
    spec.guaranteed = spec.guaranteed.iter().map(within_max).collect();
    reader.faults
}

struct Reader<'a> {
    namespace: &'a Namespace,
    faults: Vec<String>,
}

impl Reader<'_> {
    fn read<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let name = &self.namespace.name;
        parse(self.namespace.annotations.get(key)?.trim())
            .map_err(|fault| {
                self.faults.push(format!("annotation {key} of namespace {name} is not in force: {fault}"))
            })
            .ok()
    }
}

fn quota(text: &str) -> Result<Quota, String> {
    let entries: BTreeMap<String, Value> =
        serde_json::from_str(text).map_err(|error| format!("it is not a JSON map of quantities: {error}"))?;
    let entry = |(name, value): (&String, &Value)| {
        bound(name.as_str().into(), &value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    };
    entries.iter().map(entry).collect()
}

fn bound(name: ResourceName, text: &str) -> Result<(ResourceName, i128), String> {
    let amount = name.amount(text.parse().map_err(|error| format!("its {name} {error}"))?);
    Ok((name, amount))
}
