//! The GPUs of a trace that has shares: devices with one consumable capacity, and a claim for each pod.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::GPU;
use crate::{
    engine::{Bind, Event},
    model::{
        Name, ObjectRef, Pod,
        fleet::{
            Device, DeviceCapacity, DeviceClaim, DeviceClaimUse, DeviceClass, DeviceRequest, DeviceSlice,
            DeviceSpec, Node, PoolId, Reach, StorageEvent, StorageKind, StorageObject,
        },
    },
};

const DRIVER: Name = Name::new_static("gpu.nvidia.com");
const CAPACITY: Name = Name::new_static("share");

pub fn is_share(gpus: i128) -> bool {
    gpus % GPU.unit() != 0
}

fn set(namespace: &str, name: &Name, object: StorageObject) -> Event {
    Event::Storage(StorageEvent::Set(ObjectRef { namespace: namespace.into(), name: name.clone() }, object))
}

/// It makes quota on `nvidia.com/gpu` count the devices.
pub fn class() -> Event {
    let class = DeviceClass { extended_resource: Some(GPU), ..DeviceClass::default() };
    set("", &DRIVER, StorageObject::DeviceClass(Arc::new(class)))
}

/// Turns a node's GPUs into a slice.
pub fn take_slice(node: &mut Node) -> Event {
    let reach = Reach::Node(node.name.clone());
    let device = |index| Device {
        name: format_smolstr!("gpu-{index}"),
        reach: reach.clone(),
        capacity: [(CAPACITY, DeviceCapacity { value: GPU.unit(), ..DeviceCapacity::default() })].into(),
        is_shared: true,
        ..Device::default()
    };
    let slice = DeviceSlice {
        pool: PoolId { driver: DRIVER, name: node.name.clone() },
        slice_count: 1,
        devices: (0..node.allocatable.get(&GPU) / GPU.unit()).map(device).map(Arc::new).collect(),
        ..DeviceSlice::default()
    };
    node.allocatable.set(&GPU, 0);
    set("", &node.name, StorageObject::DeviceSlice(Arc::new(slice)))
}

/// Turns a pod's GPUs into a claim that has the pod's name.
pub fn take_claim(pod: &mut Pod) -> Option<Event> {
    let gpus = Some(pod.request.get(&GPU)).filter(|gpus| *gpus > 0)?;
    pod.request.set(&GPU, 0);
    Arc::make_mut(&mut pod.constraints).device_claims =
        vec![DeviceClaimUse::Named { name: pod.id.name.clone(), owner: None }];
    let request = DeviceRequest {
        name: Name::new_static("gpus"),
        class: DRIVER,
        count: Some(u64::try_from(gpus / GPU.unit()).unwrap_or(u64::MAX).max(1)),
        capacity: is_share(gpus).then_some((CAPACITY, gpus)).into_iter().collect(),
        ..DeviceRequest::default()
    };
    let spec = Arc::new(DeviceSpec { requests: vec![vec![request]], ..DeviceSpec::default() });
    let claim = DeviceClaim { uid: pod.id.uid.clone(), spec, ..DeviceClaim::default() };
    Some(set(&pod.id.namespace, &pod.id.name, StorageObject::DeviceClaim(Arc::new(claim))))
}

pub fn delete_claim(pod: &Pod) -> Option<Event> {
    let id = || ObjectRef { namespace: pod.id.namespace.clone(), name: pod.id.name.clone() };
    pod.constraints
        .device_claims
        .first()
        .map(|_| Event::Storage(StorageEvent::Remove(id(), StorageKind::DeviceClaim)))
}

/// The node and the device of a pod that gets a share: `node-3/gpu-1`.
pub fn place_of_share(bind: &Bind) -> Option<Name> {
    let result = bind.prerequisites.claims.first()?.allocation.results.first()?;
    is_share(result.share.as_ref()?.first()?.1)
        .then(|| format_smolstr!("{}/{}", bind.node, result.device.name))
}
