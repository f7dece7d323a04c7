//! The slim ResourceClaim.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, de::IgnoredAny};

use super::{
    SlimMeta,
    constraints::RawToleration,
    devices::{Others, RawSelector, expressions},
    nullable,
    request::Admitted,
    selectors::RawNodeSelector,
};
use crate::model::{
    Name,
    fleet::{DeviceClaim, DeviceConstraint, DeviceId, DeviceRequest, DeviceResult, DeviceSpec, PoolId},
};

/// With it, Kubernetes frees a claim's devices when its last consumer has gone.
pub const DEVICE_FINALIZER: &str = "resource.kubernetes.io/delete-protection";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SlimDeviceClaim {
    pub metadata: SlimMeta,
    spec: ClaimSpec,
    status: ClaimStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ClaimSpec {
    devices: RawDevices,
    #[serde(flatten)]
    others: Others,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct RawDevices {
    #[serde(deserialize_with = "nullable")]
    requests: Vec<RawRequest>,
    constraints: Vec<RawConstraint>,
    /// It is copied into the allocation from the claim as it is when that is written.
    #[serde(rename = "config")]
    _config: Option<IgnoredAny>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RawRequest {
    name: Name,
    exactly: Option<RawAlternative>,
    first_available: Vec<RawAlternative>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RawAlternative {
    name: Option<Name>,
    device_class_name: Name,
    selectors: Vec<RawSelector>,
    allocation_mode: Option<Name>,
    count: Option<i64>,
    admin_access: Option<bool>,
    tolerations: Vec<RawToleration>,
    capacity: RawAmounts,
    #[serde(flatten)]
    others: Others,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct RawAmounts {
    requests: BTreeMap<Name, Admitted>,
    #[serde(flatten)]
    others: Others,
}

fn amounts(quantities: &BTreeMap<Name, Admitted>) -> Vec<(Name, i128)> {
    quantities.iter().map(|(name, amount)| (name.clone(), amount.0.thousandths())).collect()
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RawConstraint {
    requests: Vec<Name>,
    match_attribute: Option<Name>,
    distinct_attribute: Option<Name>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ClaimStatus {
    allocation: Option<RawAllocation>,
    reserved_for: Vec<Consumer>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Consumer {
    uid: Name,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RawAllocation {
    devices: RawResults,
    node_selector: Option<RawNodeSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct RawResults {
    #[serde(deserialize_with = "nullable")]
    results: Vec<RawResult>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RawResult {
    request: Name,
    driver: Name,
    pool: Name,
    device: Name,
    admin_access: Option<bool>,
    #[serde(rename = "shareID")]
    share_id: Option<IgnoredAny>,
    consumed_capacity: BTreeMap<Name, Admitted>,
    #[serde(deserialize_with = "nullable")]
    binding_conditions: Vec<Name>,
    #[serde(deserialize_with = "nullable")]
    binding_failure_conditions: Vec<Name>,
}

impl SlimDeviceClaim {
    pub fn claim(&self) -> DeviceClaim {
        let (meta, ClaimStatus { allocation, reserved_for }) = (&self.metadata, &self.status);
        DeviceClaim {
            uid: meta.uid.clone(),
            version: meta.object.resource_version.as_deref().and_then(|it| it.parse().ok()).unwrap_or(0),
            owner: meta.controller().map(|owner| owner.uid.clone()),
            deleting: meta.deleting,
            protected: meta.finalizers.iter().any(|finalizer| finalizer == DEVICE_FINALIZER),
            spec: Arc::new(self.spec.to_model()),
            allocated: allocation.is_some(),
            results: allocation.iter().flat_map(|it| &it.devices.results).map(RawResult::to_model).collect(),
            nodes: allocation
                .as_ref()
                .and_then(|it| it.node_selector.as_ref())
                .map(RawNodeSelector::to_model),
            reserved_for: reserved_for.iter().map(|consumer| consumer.uid.clone()).collect(),
        }
    }
}

impl ClaimSpec {
    fn to_model(&self) -> DeviceSpec {
        let RawDevices { requests, constraints, others, .. } = &self.devices;
        let constraint = |it: &RawConstraint| DeviceConstraint {
            requests: it.requests.clone(),
            attribute: it
                .match_attribute
                .as_ref()
                .or(it.distinct_attribute.as_ref())
                .cloned()
                .unwrap_or_default(),
            is_distinct: it.match_attribute.is_none(),
        };
        let others = [&self.others, others].into_iter().chain(constraints.iter().map(|it| &it.others));
        let mut unknown = others.chain(requests.iter().map(|it| &it.others)).filter_map(Others::first);
        DeviceSpec {
            requests: requests
                .iter()
                .map(|it| it.alternatives().map(|one| one.to_model(&it.name)).collect())
                .collect(),
            constraints: constraints.iter().map(constraint).collect(),
            unknown_field: unknown.next().or_else(|| {
                requests.iter().flat_map(RawRequest::alternatives).find_map(RawAlternative::unknown_field)
            }),
        }
    }
}

impl RawRequest {
    fn alternatives(&self) -> impl Iterator<Item = &RawAlternative> {
        self.exactly.iter().chain(&self.first_available)
    }
}

impl RawAlternative {
    fn to_model(&self, request: &Name) -> DeviceRequest {
        let is_all = self.allocation_mode.as_deref() == Some("All");
        DeviceRequest {
            name: self
                .name
                .as_ref()
                .map_or_else(|| request.clone(), |name| format!("{request}/{name}").into()),
            class: self.device_class_name.clone(),
            selectors: expressions(&self.selectors),
            count: (!is_all).then(|| self.count.unwrap_or(1).max(1).unsigned_abs()),
            admin_access: self.admin_access == Some(true),
            tolerations: self.tolerations.iter().filter_map(RawToleration::to_model).collect(),
            capacity: amounts(&self.capacity.requests),
        }
    }

    fn unknown_field(&self) -> Option<Name> {
        let mode =
            self.allocation_mode.as_ref().filter(|mode| !matches!(mode.as_str(), "ExactCount" | "All"));
        let mut others = [&self.others, &self.capacity.others]
            .into_iter()
            .chain(self.selectors.iter().map(|it| &it.others));
        others.find_map(Others::first).or_else(|| mode.map(|mode| format!("allocationMode: {mode}").into()))
    }
}

impl RawResult {
    fn to_model(&self) -> DeviceResult {
        let pool = PoolId { driver: self.driver.clone(), name: self.pool.clone() };
        DeviceResult {
            request: self.request.clone(),
            device: DeviceId { pool, name: self.device.clone() },
            admin_access: self.admin_access == Some(true),
            share: self.share_id.map(|_| amounts(&self.consumed_capacity)),
            binding_conditions: self.binding_conditions.clone(),
            binding_failure_conditions: self.binding_failure_conditions.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_or_a_mode_from_a_later_release_is_kept_by_name() {
        for (devices, field) in [
            (json!({"requests": [{"name": "a", "exactly": {"count": 2}}], "config": [{}]}), None),
            (json!({"requests": [{"exactly": {"derivedAttributes": []}}]}), Some("derivedAttributes")),
            (
                json!({"requests": [{"firstAvailable": [{"allocationMode": "Some"}]}]}),
                Some("allocationMode: Some"),
            ),
            (json!({"requests": [{"exactly": {"selectors": [{"wasm": {}}]}}]}), Some("wasm")),
            (json!({"constraints": [{"nearAttribute": "a/b"}]}), Some("nearAttribute")),
        ] {
            let claim = SlimDeviceClaim::deserialize(json!({"spec": {"devices": devices}})).unwrap().claim();
            assert_eq!(claim.spec.unknown_field.as_deref(), field);
        }
    }
}
