//! Volumes and allocated devices: their objects, the bindings that are assumed, and the filter over both.

mod assumed;
mod filter;
mod objects;

use self::{
    assumed::{Assumed, Source},
    objects::StorageObjects,
};
pub use self::{
    filter::{VolumeFilter, uses_storage},
    objects::Affected,
};
use super::nodes::{AllocationId, NodeId, Nodes};
use crate::model::{
    Name, ObjectRef, Pod,
    fleet::{ClaimRef, Constraints, DeviceClaimUse, Prerequisites, StorageEvent},
};

#[derive(Clone, Default)]
pub struct Storage {
    objects: StorageObjects,
    assumed: Assumed,
}

impl Storage {
    /// Returns `None` if nothing changed.
    pub fn apply(&mut self, event: StorageEvent) -> Option<Affected> {
        self.objects.apply(event)
    }

    pub fn events(&self) -> Vec<StorageEvent> {
        self.objects.events()
    }

    /// See [`VolumeFilter::new`].
    #[inline]
    pub fn filter<'a>(
        &'a self,
        nodes: &'a Nodes,
        namespace: &Name,
        pod: &Constraints,
        uid: Option<&Name>,
    ) -> Result<Option<Box<VolumeFilter<'a>>>, Name> {
        VolumeFilter::new(&self.objects, &self.assumed, nodes, namespace, pod, uid)
    }

    /// Chooses volumes for the unbound claims of a new allocation, if its node allows that.
    pub fn assume_volumes(&mut self, nodes: &Nodes, id: AllocationId) {
        let (pod, node) = (&nodes[id].pod, &nodes[nodes[id].node].node);
        if pod.node.is_none() && !pod.constraints.claims.is_empty() {
            let filter = self.filter(nodes, &pod.id.namespace, &pod.constraints, Some(&pod.id.uid));
            let plan =
                filter.ok().flatten().zip(node.as_ref()).and_then(|(filter, node)| filter.plan(node).ok());
            self.assumed.assume(id, plan.unwrap_or_default());
        }
    }

    pub fn has_assumed_volumes(&self, id: AllocationId) -> bool {
        self.assumed.plan(id).is_some()
    }

    pub fn forget_volumes(&mut self, id: AllocationId) {
        self.assumed.forget(id);
    }

    /// Records that an allocation's pod mounts its claims, or no longer does.
    pub fn set_user(&mut self, id: AllocationId, pod: &Pod, present: bool) {
        self.assumed.set_user(id, pod, present);
    }

    /// The nodes on which a change may have freed an attach slot.
    pub fn nodes_of(&self, nodes: &Nodes, affected: &Affected) -> impl Iterator<Item = NodeId> {
        let users = affected.claims.iter().flat_map(|claim| self.assumed.users_of(claim));
        users.map(|user| nodes[user].node).chain(affected.nodes.iter().filter_map(|name| nodes.find(name)))
    }

    pub fn prerequisites(&self, allocation: AllocationId, pod: &Pod) -> Prerequisites {
        let mut prerequisites = Prerequisites::default();
        for (claim, source) in self.assumed.plan(allocation).into_iter().flatten() {
            match source {
                Source::Existing(volume) => prerequisites.bind.push((claim.clone(), volume.clone())),
                Source::Provisioned(_) => prerequisites.provision.push(claim.clone()),
            }
        }
        for entry in &pod.constraints.device_claims {
            let DeviceClaimUse::Named { name, .. } = entry else { continue };
            let id = ObjectRef { namespace: pod.id.namespace.clone(), name: name.clone() };
            let claim = self.objects.device_claim(&id);
            if !claim.is_some_and(|claim| claim.reserved_for.contains(&pod.id.uid)) {
                prerequisites
                    .reserve
                    .push(ClaimRef { id, uid: claim.map(|it| it.uid.clone()).unwrap_or_default() });
            }
        }
        prerequisites
    }

    pub fn check_invariants(&self, nodes: &Nodes) {
        self.assumed.check_invariants(nodes);
    }
}
