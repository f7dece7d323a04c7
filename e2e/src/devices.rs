//! Short builders for DeviceClasses, ResourceSlices and ResourceClaims.

use serde_json::{Value, json};

use crate::objects::PodBuilder;

/// The gates of the features that 1.36 has on by default, and of DeviceTaintRules, as a flag for 1.34.
pub const DEVICE_GATES: &str = "--feature-gates=DRAPartitionableDevices=true,DRADeviceTaints=true,\
    DRAConsumableCapacity=true,DRADeviceBindingConditions=true,DRAExtendedResource=true";

fn object(kind: &str, metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

pub fn device_class(name: &str, selector: &str) -> Value {
    object("DeviceClass", json!({"name": name}), json!({"selectors": [{"cel": {"expression": selector}}]}))
}

/// The one slice of a pool that is named after its node.
pub fn device_slice(driver: &str, node: &str, devices: impl IntoIterator<Item = Value>) -> Value {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": driver, "nodeName": node, "pool": pool, "devices": Vec::from_iter(devices)});
    object("ResourceSlice", json!({"name": format!("{node}-{driver}")}), spec)
}

/// A claim in the namespace `default`, from its `spec.devices`.
pub fn device_claim(name: &str, devices: Value) -> Value {
    object("ResourceClaim", json!({"name": name, "namespace": "default"}), json!({"devices": devices}))
}

/// The `spec.devices` of a claim with one request.
pub fn exactly(class: &str, count: u64) -> Value {
    json!({"requests": [{"name": "devices", "exactly": {"deviceClassName": class, "count": count}}]})
}

/// Has 1.34 serve DeviceTaintRules, without which kube-scheduler does not start under [`DEVICE_GATES`].
pub const TAINT_RULES: &str = "--runtime-config=resource.k8s.io/v1alpha3=true";

impl PodBuilder {
    pub fn claims(self, names: &[&str]) -> Self {
        let entries = names
            .iter()
            .enumerate()
            .map(|(index, name)| json!({"name": format!("c{index}"), "resourceClaimName": name}));
        self.spec(json!({"resourceClaims": entries.collect::<Vec<_>>()}))
    }
}
