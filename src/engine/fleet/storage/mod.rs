//! Volumes: their objects, the bindings that are assumed, and the filter over both.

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
    Name, Pod,
    fleet::{Constraints, Prerequisites, StorageEvent},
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
    ) -> Result<Option<Box<VolumeFilter<'a>>>, Name> {
        VolumeFilter::new(&self.objects, &self.assumed, nodes, namespace, pod)
    }

    /// Chooses volumes for the unbound claims of a new allocation, if its node allows that.
    pub fn assume_volumes(&mut self, nodes: &Nodes, id: AllocationId) {
        let (pod, node) = (&nodes[id].pod, &nodes[nodes[id].node].node);
        if pod.node.is_none() && !pod.constraints.claims.is_empty() {
            let filter = self.filter(nodes, &pod.id.namespace, &pod.constraints);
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

    pub fn prerequisites(&self, allocation: AllocationId) -> Prerequisites {
        let mut prerequisites = Prerequisites::default();
        for (claim, source) in self.assumed.plan(allocation).into_iter().flatten() {
            match source {
                Source::Existing(volume) => prerequisites.bind.push((claim.clone(), volume.clone())),
                Source::Provisioned(_) => prerequisites.provision.push(claim.clone()),
            }
        }
        prerequisites
    }

    pub fn check_invariants(&self, nodes: &Nodes) {
        self.assumed.check_invariants(nodes);
    }
}
