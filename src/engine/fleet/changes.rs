//! What has happened, since the blocked classes were last looked at, that may let one of them fit.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    constraints::{Class, CounterId, CounterKey, Counters, Role},
    nodes::{AllocationId, NodeQueue},
    storage::uses_storage,
};
use crate::model::{Name, ObjectRef, Pod, fleet::DeviceNeed};

/// Changes that can help only on the node where they happened, or that have no details.
#[derive(Clone, Default)]
pub struct NodeChanges {
    /// Nodes that were added, changed or removed.
    pub changed: NodeQueue,
    /// Nodes on which an allocation was released or shrank.
    pub freed: NodeQueue,
    /// Nodes on which an attach slot may have come free.
    pub detached: NodeQueue,
    pub long_running_pod_left: bool,
    pub namespaces: bool,
    pub storage: bool,
    pub network_devices_freed: bool,
}

/// Changes to pods and claims, which can help on any node.
#[derive(Clone, Default)]
pub struct PodChanges {
    /// Each with whether it lost a pod.
    counters: FxHashMap<CounterId, bool>,
    /// The anti-affinity terms of pods that left. Their counters may have gone with them.
    anti_affinity: FxHashSet<Arc<CounterKey>>,
    claims: FxHashSet<ObjectRef>,
    all_storage: bool,
    /// Devices came free that any number of nodes may reach.
    network_devices: bool,
}

impl PodChanges {
    pub fn is_empty(&self) -> bool {
        self.counters.is_empty()
            && self.anti_affinity.is_empty()
            && self.claims.is_empty()
            && !self.all_storage
            && !self.network_devices
    }

    /// A pod came or left, as inter-pod terms see it.
    pub fn note_counts(&mut self, counters: &Counters, id: AllocationId, left: bool) {
        for (id, key) in counters.of(id).iter().filter_map(|id| Some((*id, counters.key(*id)?))) {
            match key.role {
                Role::Selected | Role::Spread(_) => *self.counters.entry(id).or_default() |= left,
                Role::Repelling if left => drop(self.anti_affinity.insert(key.clone())),
                Role::Repelling | Role::Attracting(_) => {}
            }
        }
    }

    pub fn note_claims_of(&mut self, pod: &Pod) {
        let id = |name: &Name| ObjectRef { namespace: pod.id.namespace.clone(), name: name.clone() };
        self.claims.extend(pod.constraints.claims.iter().map(|claim| id(&claim.name)));
    }

    pub fn note_storage(&mut self, claims: Vec<ObjectRef>, all_storage: bool) {
        self.claims.extend(claims);
        self.all_storage |= all_storage;
    }

    pub fn note_devices(&mut self, claims: Vec<ObjectRef>, network_freed: bool) {
        self.claims.extend(claims);
        self.network_devices |= network_freed;
    }

    pub fn may_help(&self, class: Class<'_>, counters: &Counters) -> bool {
        let (key, terms) = (class.key, class.counters());
        let id = |name: &Name| ObjectRef { namespace: key.namespace().clone(), name: name.clone() };
        terms.affinity.iter().chain(terms.spread).any(|id| self.counters.contains_key(id))
            || terms.anti_affinity.iter().any(|id| self.counters.get(id) == Some(&true))
            || self.anti_affinity.iter().any(|term| term.selects(key.subject(), counters.namespaces()))
            || (self.all_storage && uses_storage(&key.constraints))
            || key.constraints.claims.iter().any(|claim| self.claims.contains(&id(&claim.name)))
            || key.constraints.device_needs.iter().any(|need| {
                self.network_devices
                    || matches!(need, DeviceNeed::Claim(name) if self.claims.contains(&id(name)))
            })
    }
}
