//! The `Auto` node order for pods that ask for accelerators. `docs/nodes.md` describes the method.
//!
//! `stranding` is the measure, `sizes` are the requests that it judges by, and `choice` applies it to the
//! `groups` of like nodes. Nothing is brought up to date until such a pod is searched for.

mod choice;
mod groups;
mod sizes;
mod stranding;

use rustc_hash::FxHashMap;

pub use self::choice::Choice;
use self::{
    groups::{NodeGroups, NodeState},
    sizes::RequestSizes,
    stranding::Amounts,
};
use super::{
    collections::count,
    devices::Devices,
    nodes::{Allocation, NodeId, NodeQueue, Nodes, Ranking},
};
use crate::model::{Name, ObjectRef, Pod, QueuePath, Resources};

#[derive(Clone, Default)]
pub struct Packing {
    sizes: FxHashMap<Name, RequestSizes>,
    groups: FxHashMap<Name, NodeGroups>,
    /// The build of the ranking whose accelerators and names the groups use.
    build: u64,
    /// Nodes whose use has changed since they were grouped.
    stale: NodeQueue,
    /// The pods of each [service](service_of) on each node.
    replicas: FxHashMap<ObjectRef, FxHashMap<NodeId, u32>>,
}

/// The controller of a long-running pod that may have accelerators.
pub fn service_of(pod: &Pod) -> Option<ObjectRef> {
    let name = pod
        .workload
        .as_ref()
        .filter(|_| pod.request.has_extended() && pod.is_long_running())?
        .owner
        .clone()?;
    Some(ObjectRef { namespace: pod.id.namespace.clone(), name })
}

impl Packing {
    pub fn count_request(&mut self, queue: &QueuePath, request: &Resources, present: bool) {
        if request.has_extended() {
            self.sizes.entry(queue.partition().into()).or_default().count(queue, request, present);
        }
    }

    #[inline]
    pub fn note_changed(&mut self, id: NodeId) {
        self.stale.push(id);
    }

    /// An allocation was resumed or suspended.
    #[inline]
    pub fn count_allocation(&mut self, allocation: &Allocation, up: bool) {
        self.note_changed(allocation.node);
        if let Some(service) = allocation.is_long_running.then(|| service_of(&allocation.pod)).flatten() {
            let by_node = self.replicas.entry(service.clone()).or_default();
            count(by_node, allocation.node, up);
            if by_node.is_empty() {
                self.replicas.remove(&service);
            }
        }
    }

    /// `None` unless the partition's order is `Auto` and the request has one of its accelerators, or is about to go
    /// `beside` free ones on that node. The ranking must be fresh.
    pub fn choice(
        &mut self,
        (nodes, devices): (&Nodes, &Devices),
        ranking: &Ranking,
        partition: &Name,
        request: &Resources,
        (service, beside): (Option<&ObjectRef>, Option<NodeId>),
    ) -> Option<Choice<'_>> {
        let accelerators = ranking.accelerators(partition);
        let is_beside_free =
            beside.is_some_and(|id| accelerators.iter().any(|name| nodes[id].available(name) > 0));
        let request = match beside {
            Some(_) => is_beside_free.then(|| Amounts::new(accelerators, |name| request.get(name)))?,
            None => Amounts::of_request(accelerators, request)?,
        };
        self.refresh(nodes, devices, ranking);
        let mix = self.sizes.entry(partition.clone()).or_default().mix(accelerators);
        let groups = self.groups.entry(partition.clone()).or_default();
        Some(Choice::new(request, mix, groups, service.and_then(|it| self.replicas.get(it))))
    }

    fn refresh(&mut self, nodes: &Nodes, devices: &Devices, ranking: &Ranking) {
        if std::mem::replace(&mut self.build, ranking.build()) != self.build {
            self.groups.clear();
            nodes.present().for_each(|(id, ..)| self.stale.push(id));
        }
        while let Some(id) = self.stale.pop() {
            if let Some(partition) = &nodes[id].owner.owner {
                let state = NodeState::of(ranking.accelerators(partition), &nodes[id], devices);
                self.groups.entry(partition.clone()).or_default().set(id, ranking.rank(id).by_name(), state);
            }
        }
    }

    /// The ranking must be fresh.
    pub fn check_invariants(&self, nodes: &Nodes, devices: &Devices, ranking: &Ranking) {
        let (mut kept, mut fresh) = (self.clone(), Self::default());
        nodes
            .allocations()
            .filter(|(_, it)| !it.suspended)
            .for_each(|(_, it)| fresh.count_allocation(it, true));
        for packing in [&mut kept, &mut fresh] {
            packing.refresh(nodes, devices, ranking);
            packing.groups.retain(|_, groups| groups.iter().len() > 0);
        }
        assert_eq!((kept.groups, kept.replicas), (fresh.groups, fresh.replicas), "the groups and replicas");
        self.sizes.values().for_each(RequestSizes::check_invariants);
    }
}
