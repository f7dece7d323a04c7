//! Slim DeviceClasses, ResourceSlices and DeviceTaintRules.
//!
//! Ignoring a field that a later release adds could give a wrong allocation, so such fields are kept by name.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    SlimMeta, constraints::effect, node::RawTaint, nullable, request::Admitted, selectors::RawNodeSelector,
};
use crate::model::{
    Name,
    fleet::{
        Attribute, CounterName, Device, DeviceCapacity, DeviceClass, DeviceSlice, DeviceTaintRule, PoolId,
        Reach, Taint, ValidAmounts,
    },
};

/// The fields of an object that its type does not name.
#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct Others(BTreeMap<Name, IgnoredAny>);

impl Others {
    pub fn first(&self) -> Option<Name> {
        self.0.keys().next().cloned()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct RawSelector {
    cel: Cel,
    #[serde(flatten)]
    pub others: Others,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Cel {
    expression: Name,
}

pub(super) fn expressions(selectors: &[RawSelector]) -> Vec<Name> {
    selectors.iter().map(|selector| selector.cel.expression.clone()).collect()
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SlimDeviceClass {
    pub(super) metadata: SlimMeta,
    spec: ClassSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ClassSpec {
    selectors: Vec<RawSelector>,
    config: Vec<Value>,
    extended_resource_name: Option<Name>,
    #[serde(flatten)]
    others: Others,
}

impl SlimDeviceClass {
    pub(super) fn class(&self) -> DeviceClass {
        let ClassSpec { selectors, config, extended_resource_name, others } = &self.spec;
        DeviceClass {
            created: self.metadata.created,
            selectors: expressions(selectors),
            extended_resource: extended_resource_name.clone().map(Into::into),
            config: config.iter().map(|entry| entry.to_string().into()).collect(),
            unknown_field: others.first().or_else(|| selectors.iter().find_map(|it| it.others.first())),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SlimDeviceSlice {
    pub(super) metadata: SlimMeta,
    spec: SliceSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct SliceSpec {
    driver: Name,
    pool: RawPool,
    #[serde(flatten)]
    reach: RawReach,
    #[serde(rename = "perDeviceNodeSelection")]
    _per_device: Option<bool>,
    #[serde(deserialize_with = "nullable")]
    devices: Vec<RawDevice>,
    shared_counters: Vec<RawCounters>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RawPool {
    name: Name,
    generation: i64,
    resource_slice_count: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RawReach {
    node_name: Option<Name>,
    node_selector: Option<RawNodeSelector>,
    all_nodes: Option<bool>,
}

impl RawReach {
    fn to_model(&self) -> Option<Reach> {
        let node = self.node_name.clone().filter(|name| !name.is_empty()).map(Reach::Node);
        let selected = || self.node_selector.as_ref().map(|selector| Reach::Selected(selector.to_model()));
        node.or_else(selected).or_else(|| self.all_nodes?.then_some(Reach::AllNodes))
    }
}

/// A set of counters, or what a device takes of one.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct RawCounters {
    #[serde(alias = "counterSet")]
    name: Name,
    #[serde(deserialize_with = "nullable")]
    counters: BTreeMap<Name, RawCapacity>,
    #[serde(flatten)]
    others: Others,
}

fn counters(sets: &[RawCounters]) -> Vec<(CounterName, i128)> {
    let all = sets.iter().flat_map(|set| set.counters.iter().map(move |counter| (&set.name, counter)));
    all.map(|(set, (name, it))| (CounterName { set: set.clone(), name: name.clone() }, it.to_model().value))
        .collect()
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RawDevice {
    name: Name,
    attributes: BTreeMap<Name, RawAttribute>,
    capacity: BTreeMap<Name, RawCapacity>,
    consumes_counters: Vec<RawCounters>,
    #[serde(flatten)]
    reach: RawReach,
    taints: Vec<RawTaint>,
    binds_to_node: Option<bool>,
    binding_conditions: Vec<Name>,
    binding_failure_conditions: Vec<Name>,
    allow_multiple_allocations: Option<bool>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct RawAttribute {
    bool: Option<bool>,
    int: Option<i64>,
    string: Option<Name>,
    version: Option<Name>,
    #[serde(flatten)]
    others: Others,
}

impl RawAttribute {
    fn to_model(&self) -> Option<Attribute> {
        let text = || {
            self.string
                .clone()
                .map(Attribute::String)
                .or_else(|| self.version.clone().map(Attribute::Version))
        };
        self.bool.map(Attribute::Bool).or(self.int.map(Attribute::Int)).or_else(text)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RawCapacity {
    value: Option<Admitted>,
    request_policy: RawPolicy,
    #[serde(flatten)]
    others: Others,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RawPolicy {
    default: Option<Admitted>,
    valid_values: Vec<Admitted>,
    valid_range: Option<RawRange>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct RawRange {
    min: Option<Admitted>,
    max: Option<Admitted>,
    step: Option<Admitted>,
}

impl RawCapacity {
    fn to_model(&self) -> DeviceCapacity {
        let (amount, policy) = (|it: Option<Admitted>| it.map(|it| it.0.thousandths()), &self.request_policy);
        let valid = match &policy.valid_range {
            Some(it) => ValidAmounts::Range {
                min: amount(it.min).unwrap_or(0),
                max: amount(it.max),
                step: amount(it.step),
            },
            None if policy.valid_values.is_empty() => ValidAmounts::Any,
            None => ValidAmounts::Values(policy.valid_values.iter().map(|it| it.0.thousandths()).collect()),
        };
        DeviceCapacity { value: amount(self.value).unwrap_or(0), default: amount(policy.default), valid }
    }
}

/// Unlike a node's, a device's taint with an effect that is not known refuses nothing.
fn hard_taint(raw: &RawTaint) -> Option<Taint> {
    Some(Taint { key: raw.key.clone(), value: raw.value.clone(), effect: effect(&raw.effect)? })
        .filter(Taint::is_hard)
}

impl SlimDeviceSlice {
    pub(super) fn slice(&self) -> DeviceSlice {
        let spec = &self.spec;
        DeviceSlice {
            pool: PoolId { driver: spec.driver.clone(), name: spec.pool.name.clone() },
            generation: spec.pool.generation,
            slice_count: spec.pool.resource_slice_count,
            reach: spec.reach.to_model(),
            devices: spec.devices.iter().map(|device| Arc::new(device.to_model(spec))).collect(),
            counters: counters(&spec.shared_counters),
        }
    }
}

impl RawDevice {
    fn to_model(&self, slice: &SliceSpec) -> Device {
        let qualified = |name: &Name| {
            if name.contains('/') { name.clone() } else { format!("{}/{name}", slice.driver).into() }
        };
        let capacities = self.capacity.values().flat_map(|it| [&it.others, &it.request_policy.others]);
        let sets = self.consumes_counters.iter().chain(&slice.shared_counters).map(|set| &set.others);
        let others = self.attributes.values().map(|it| &it.others).chain(capacities).chain(sets);
        Device {
            name: self.name.clone(),
            reach: slice
                .reach
                .to_model()
                .or_else(|| self.reach.to_model())
                .unwrap_or(Reach::Selected(Default::default())),
            attributes: self
                .attributes
                .iter()
                .filter_map(|(name, it)| Some((qualified(name), it.to_model()?)))
                .collect(),
            capacity: self.capacity.iter().map(|(name, it)| (name.clone(), it.to_model())).collect(),
            counters: counters(&self.consumes_counters),
            taints: self.taints.iter().filter_map(hard_taint).collect(),
            is_shared: self.allow_multiple_allocations == Some(true),
            binds_to_node: self.binds_to_node == Some(true),
            binding_conditions: self.binding_conditions.clone(),
            binding_failure_conditions: self.binding_failure_conditions.clone(),
            unknown_field: others.chain([&self.others, &slice.others]).find_map(Others::first),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RuleSpec {
    device_selector: Option<RuleSelector>,
    taint: RawTaint,
}

/// A field that is not known could only narrow it, so ignoring one taints too much and never too little.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RuleSelector {
    driver: Option<Name>,
    pool: Option<Name>,
    device: Option<Name>,
    device_class_name: Option<Name>,
    selectors: Vec<RawSelector>,
}

/// Reads the `spec` of a DeviceTaintRule of any version.
pub fn taint_rule(spec: &Value) -> DeviceTaintRule {
    let RuleSpec { device_selector, taint } = RuleSpec::deserialize(spec).unwrap_or_default();
    let rule = device_selector.map(|it| DeviceTaintRule {
        selectors: expressions(&it.selectors),
        driver: it.driver,
        pool: it.pool,
        device: it.device,
        class: it.device_class_name,
        taint: hard_taint(&taint),
    });
    rule.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_from_a_later_release_is_kept_by_name() {
        let devices = json!([
            {"name": "plain", "nodeName": "n", "taints": [{"key": "k", "effect": "None"}]},
            {"name": "listed", "allNodes": true, "attributes": {"lanes": {"ints": [1, 2]}}},
            {"name": "grouped", "allNodes": true, "consumesCounters": [{"counterSet": "s", "compatibilityGroups": ["a"]}]},
            {"name": "mapped", "allNodes": true, "nodeAllocatableResourceMappings": {}},
        ]);
        let slice = json!({"spec": {"perDeviceNodeSelection": true, "devices": devices}});
        let devices = SlimDeviceSlice::deserialize(slice).unwrap().slice().devices;
        let fields: Vec<_> = devices.iter().map(|it| it.unknown_field.as_deref()).collect();
        assert_eq!(
            fields,
            [None, Some("ints"), Some("compatibilityGroups"), Some("nodeAllocatableResourceMappings")]
        );
        assert_eq!((&devices[0].reach, devices[0].taints.len()), (&Reach::Node("n".into()), 0));
    }
}
