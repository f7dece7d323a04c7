//! All the nodes of all partitions, the pods on them, and the search for a node that suits a pod.
//!
//! A pod's room on a node is an *allocation*. Waiting pods that every node treats alike share an
//! *equivalence class*. A `search` walks the partition's `nodes` in order, skipping those without the
//! resources, and tests each against the class's `constraints` and `storage`. Pods with accelerators are
//! placed by `packing`. A class that fits nowhere is `blocked` until it does.
//!
//! Every answer is a function of the nodes, allocations and storage objects, never of the order they came in.
//! Allocating, suspending, resuming and discarding wake nobody, so a trial that is undone leaves no trace.

mod blocked;
mod changes;
mod collections;
mod constraints;
mod diagnosis;
mod interned;
mod nodes;
mod packing;
mod search;
mod storage;
#[cfg(test)]
mod tests;
mod topology;

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use self::{
    blocked::Blocked,
    constraints::ConstraintIndex,
    diagnosis::{Summaries, diagnose_each_node},
    nodes::{FreeRoom, NodeQueue, Nodes, Ranking},
    packing::{Packing, service_of},
    search::Search,
    storage::Storage,
    topology::Topology,
};
pub use self::{
    blocked::Openings,
    constraints::ClassId,
    nodes::{AllocationId, DEFAULT_INSTANCE_TYPE_LABEL, NodeId},
    topology::Domain,
};
use super::keys::PodKey;
use crate::{
    model::{
        Labels, Name, Namespace, Pod, QueuePath, ResourceName, Resources,
        fleet::{Diagnosis, Node, Prerequisites, StorageEvent},
    },
    policy::{NodeOwner, Tree},
};

/// Where a method takes `within`, it means the nodes that have all those labels.
#[derive(Clone, Default)]
pub struct Fleet {
    tree: Arc<Tree>,
    nodes: Nodes,
    ranking: Ranking,
    free: FreeRoom,
    packing: Packing,
    topology: Topology,
    storage: Storage,
    constraints: ConstraintIndex,
    blocked: Blocked,
    summaries: Summaries,
    /// A node has changed since `topology`, and what is derived from it, were last dropped.
    topology_is_stale: bool,
    /// For views. Removed nodes go by name, because their ids may be reused.
    changed: NodeQueue,
    removed: BTreeSet<Name>,
}

impl Fleet {
    pub fn set_tree(&mut self, tree: &Arc<Tree>) {
        let old = std::mem::replace(&mut self.tree, tree.clone());
        let orders = |tree: &Tree| -> Vec<_> {
            tree.partitions()
                .map(|partition| (partition.name.clone(), partition.node_order.clone()))
                .collect()
        };
        if orders(&old) != orders(tree) {
            self.ranking.invalidate();
        }
        let moved =
            self.nodes.present().filter(|(_, info, node)| tree.owner_of_node(&node.labels) != info.owner);
        for (id, node) in moved.map(|(id, info, _)| (id, info.node.clone())).collect::<Vec<_>>() {
            self.replace_node(id, node);
        }
    }

    pub fn set_node(&mut self, node: Arc<Node>) {
        let id = self.nodes.find_or_make(&node.name);
        if self.nodes[id].node.as_ref() != Some(&node) {
            self.replace_node(id, Some(node));
        }
    }

    /// Its allocations stay: their pods still exist, and the node may come back.
    pub fn remove_node(&mut self, name: &str) {
        if let Some(id) = self.nodes.find(name).filter(|id| self.nodes[*id].node.is_some()) {
            self.replace_node(id, None);
            self.removed.insert(name.into());
        }
    }

    fn replace_node(&mut self, id: NodeId, node: Option<Arc<Node>>) {
        let owner = node.as_ref().map(|node| self.tree.owner_of_node(&node.labels)).unwrap_or_default();
        let info = &self.nodes[id];
        let has_same_extended =
            |node: &Arc<Node>| node.allocatable.extended().eq(info.allocatable.extended());
        if info.node.is_none()
            || !node.as_ref().is_some_and(has_same_extended)
            || info.owner.owner != owner.owner
        {
            self.ranking.invalidate();
        }
        self.nodes.replace(id, node, owner);
        self.ranking.note_changed(id);
        self.free.note_changed(id);
        self.packing.note_changed(id);
        self.topology_is_stale = true;
        self.changed.push(id);
        self.blocked.note_node(id);
    }

    pub fn set_namespace(&mut self, namespace: Arc<Namespace>) {
        self.relabel_namespace(&namespace.name, Some(namespace.labels.clone()));
    }

    pub fn remove_namespace(&mut self, name: &str) {
        self.relabel_namespace(name, None);
    }

    fn relabel_namespace(&mut self, name: &str, labels: Option<Labels>) {
        if self.constraints.relabel_namespace(name, labels) {
            let pods = self.nodes.allocations().filter(|(_, it)| it.pod.id.namespace == name);
            for (id, pod) in pods.map(|(id, it)| (id, it.pod.clone())).collect::<Vec<_>>() {
                self.replace_pod(id, pod);
            }
            self.blocked.note_namespaces();
        }
    }

    pub fn apply_storage(&mut self, event: StorageEvent) {
        if let Some(affected) = self.storage.apply(event) {
            self.blocked.note_storage(&self.nodes, &self.storage, affected);
        }
    }

    /// Every storage object, in a fixed order.
    pub fn storage(&self) -> Vec<StorageEvent> {
        self.storage.events()
    }

    /// Makes an entry if there is none, so that pods can be counted on a node that is missing. Once it has
    /// neither a Node nor an allocation, its id is valid only until the next [`Self::take_openings`] or
    /// [`Self::take_changed_nodes`].
    pub fn node_id(&mut self, name: &Name) -> NodeId {
        self.nodes.find_or_make(name)
    }

    pub fn find_node(&self, name: &str) -> Option<NodeId> {
        self.nodes.find(name)
    }

    pub fn name(&self, id: NodeId) -> &Name {
        &self.nodes[id].name
    }

    pub fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.nodes[id].node.as_ref()
    }

    pub fn instance_type(&self, id: NodeId) -> Option<&Name> {
        self.nodes[id].instance_type.as_ref()
    }

    pub fn set_instance_type_label(&mut self, label: Name) {
        self.nodes.set_instance_type_label(label);
    }

    pub fn owner(&self, id: NodeId) -> &NodeOwner {
        &self.nodes[id].owner
    }

    /// By pods, without reservations.
    pub fn used(&self, id: NodeId) -> &Resources {
        &self.nodes[id].used
    }

    pub fn reserved(&self, id: NodeId) -> &Resources {
        &self.nodes[id].reserved
    }

    /// What is neither used nor reserved. It is negative on a node that is over its capacity.
    pub fn available(&self, id: NodeId, resource: &ResourceName) -> i128 {
        self.nodes[id].available(resource)
    }

    /// The nodes that are present, by name.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.present_by_name()
    }

    /// The sum of what a partition's nodes can allocate.
    pub fn capacity(&self, partition: &str) -> &Resources {
        static NOTHING: LazyLock<Resources> = LazyLock::new(Resources::default);
        self.nodes.totals(partition).map_or(&NOTHING, |totals| &totals.capacity)
    }

    pub fn node_count(&self, partition: &str) -> usize {
        self.nodes.totals(partition).map_or(0, |totals| totals.count)
    }

    /// The resources that some node has.
    pub fn resource_names(&self) -> BTreeSet<ResourceName> {
        self.nodes.resource_names()
    }

    /// The sum of what is available on a partition's nodes, each counting for no less than zero.
    pub fn free(&mut self, partition: &str) -> Resources {
        self.free.of(&self.nodes, partition)
    }

    /// The partition's nodes that have all of `keys`, grouped by their values and sorted by those.
    pub fn domains(&mut self, partition: &str, keys: &[Name]) -> Arc<[Domain]> {
        let search = self.search();
        search.topology.domains(search.nodes, partition, keys)
    }

    /// The names of nodes that were set or removed, or whose owner or confirmed use changed.
    pub fn take_changed_nodes(&mut self) -> Vec<Name> {
        let mut names = std::mem::take(&mut self.removed);
        names.extend(self.changed.take().into_iter().map(|id| self.nodes[id].name.clone()));
        self.nodes.drop_unused();
        names.into_iter().collect()
    }

    /// Never refuses: a node over its capacity is a legal state.
    pub fn allocate(&mut self, node: NodeId, pod: Arc<Pod>, key: Option<PodKey>) -> AllocationId {
        let id = self.nodes.add(node, pod, key, false);
        self.activate(id)
    }

    /// An allocation for a waiting job. It keeps pods off, but is no part of the node's use or score.
    pub fn reserve(&mut self, node: NodeId, pod: Arc<Pod>) -> AllocationId {
        let id = self.nodes.add(node, pod, None, true);
        self.activate(id)
    }

    /// Goes on as if the pod were gone.
    pub fn suspend(&mut self, id: AllocationId) {
        self.set_suspended(id, true);
    }

    pub fn resume(&mut self, id: AllocationId) {
        self.set_suspended(id, false);
    }

    pub fn discard(&mut self, id: AllocationId) {
        self.suspend(id);
        self.index_pod(id, false);
        self.storage.forget_volumes(id);
        self.nodes.remove(id);
    }

    /// The allocation is no longer tentative. Wakes the classes that its arrival helps.
    pub fn confirm(&mut self, id: AllocationId) {
        self.changed.push(self.node_of(id));
        self.blocked.note_arrival(&self.nodes, self.constraints.counters(), id);
    }

    /// Discards a confirmed allocation, and wakes the classes that its leaving helps.
    pub fn release(&mut self, id: AllocationId) {
        self.changed.push(self.node_of(id));
        self.blocked.note_departure(&self.nodes, self.constraints.counters(), &self.storage, id, true);
        self.discard(id);
    }

    /// The allocation's pod was relabelled, resized or bound, or has begun to terminate.
    pub fn update(&mut self, id: AllocationId, pod: Arc<Pod>) {
        let old = &self.nodes[id].pod;
        let volumes_are_bound = pod.node.is_some() && self.storage.has_assumed_volumes(id);
        let only_grows = !volumes_are_bound
            && old.request.within(&pod.request)
            && old.constraints == pod.constraints
            && old.is_long_running() == pod.is_long_running()
            && service_of(old) == service_of(&pod);
        if only_grows && old.request == pod.request && old.labels == pod.labels && old.phase == pod.phase {
            return self.nodes.replace_pod(id, pod);
        }
        self.blocked.note_departure(&self.nodes, self.constraints.counters(), &self.storage, id, !only_grows);
        if volumes_are_bound {
            self.storage.forget_volumes(id);
        }
        self.replace_pod(id, pod);
        self.confirm(id);
    }

    /// Of the allocations that are not suspended and have a key, in no meaningful order.
    pub fn pods_on(&self, node: NodeId) -> impl Iterator<Item = PodKey> {
        let allocations = self.nodes[node].allocations.iter().map(|id| &self.nodes[*id]);
        allocations.filter(|it| !it.suspended).filter_map(|it| it.key)
    }

    pub fn node_of(&self, id: AllocationId) -> NodeId {
        self.nodes[id].node
    }

    /// What must be written before the allocation's pod is bound.
    pub fn prerequisites(&self, id: AllocationId) -> Prerequisites {
        self.storage.prerequisites(id, &self.nodes[id].pod)
    }

    fn activate(&mut self, id: AllocationId) -> AllocationId {
        self.storage.assume_volumes(&self.nodes, id);
        self.index_pod(id, true);
        self.resume(id);
        id
    }

    fn replace_pod(&mut self, id: AllocationId, pod: Arc<Pod>) {
        let was_suspended = self.nodes[id].suspended;
        self.suspend(id);
        self.index_pod(id, false);
        self.nodes.replace_pod(id, pod);
        self.index_pod(id, true);
        self.set_suspended(id, was_suspended);
    }

    /// Enters a suspended allocation in the indexes that depend on what its pod is, or removes it.
    fn index_pod(&mut self, id: AllocationId, present: bool) {
        self.constraints.set_pod(id, &self.nodes[id].pod, present);
        self.storage.set_user(id, &self.nodes[id].pod, present);
    }

    fn set_suspended(&mut self, id: AllocationId, suspended: bool) {
        if let Some(node) = self.nodes.set_suspended(id, suspended) {
            self.ranking.note_changed(node);
            self.free.note_changed(node);
            self.packing.count_allocation(&self.nodes[id], !suspended);
            self.constraints.count_pod(id, node, !suspended);
        }
    }

    /// Counts in or out the request of one of our pods, waiting or running.
    pub fn count_request(&mut self, queue: &QueuePath, request: &Resources, present: bool) {
        self.packing.count_request(queue, request, present);
    }

    /// The class of a pod that is to run in a partition, or with `None` on any node. `within` does not narrow
    /// the nodes that topology spread counts. Each call needs its [`Self::release_class`].
    pub fn acquire_class(&mut self, partition: Option<&Name>, pod: &Arc<Pod>, within: &Labels) -> ClassId {
        self.constraints.acquire(partition, pod, within, &self.nodes, &mut self.ranking)
    }

    pub fn release_class(&mut self, id: ClassId) {
        if self.constraints.release(id) {
            self.blocked.unblock(id);
        }
    }

    /// The best node that can take the class now.
    pub fn find(&mut self, id: ClassId, within: &Labels) -> Option<NodeId> {
        self.search().find(id, within)
    }

    /// Every node that can take the class now, by name.
    pub fn fitting(&mut self, id: ClassId, within: &Labels) -> Vec<NodeId> {
        self.search().fitting(id, within)
    }

    /// Whether the class's partition, selectors and tolerations allow a node.
    pub fn admits(&mut self, id: ClassId, node: NodeId) -> bool {
        self.search().node_set(id).contains(node)
    }

    /// Whether a node passes every filter now.
    pub fn fits(&mut self, id: ClassId, node: NodeId) -> bool {
        self.search().filters_on(id, node).is_some_and(|filters| filters.pass(node))
    }

    /// Whether a node passes the filters that no pod's leaving can change.
    pub fn could_fit(&mut self, id: ClassId, node: NodeId) -> bool {
        self.search().filters_on(id, node).is_some_and(|filters| filters.could_pass(node))
    }

    /// Every node that [could fit](Self::could_fit), by name.
    pub fn candidates(&mut self, id: ClassId) -> Vec<NodeId> {
        self.search().candidates(id)
    }

    /// How many pods of the class the candidates would hold by resources alone, beside only their
    /// long-running pods.
    pub fn room_for(&mut self, id: ClassId, within: &Labels, up_to: u32) -> u32 {
        self.search().room_for(id, within, up_to)
    }

    /// Why the nodes of the class's partition refuse it.
    pub fn diagnose(&mut self, id: ClassId) -> Diagnosis {
        let (mut search, _, summaries) = self.split();
        summaries.diagnose(&mut search, id).unwrap_or_else(|| {
            let reservations = self.nodes.reservations();
            let fitting = (!reservations.is_empty()).then(|| self.fitting(id, &Labels::default()));
            reservations.iter().for_each(|id| self.suspend(*id));
            let diagnosis = diagnose_each_node(&mut self.search(), id, fitting.as_deref());
            reservations.iter().for_each(|id| self.resume(*id));
            diagnosis
        })
    }

    /// How many nodes [`Self::diagnose`] would look at now.
    pub fn diagnosis_cost(&self, id: ClassId) -> usize {
        self.summaries.cost(id, &self.constraints, &self.nodes, &self.storage)
    }

    /// Has [`Self::take_openings`] report a class for which no node was found, once one can be.
    pub fn block(&mut self, id: ClassId) {
        let (mut search, blocked, _) = self.split();
        blocked.block(&mut search, id);
    }

    pub fn take_openings(&mut self) -> Openings {
        let (mut search, blocked, _) = self.split();
        let openings = blocked.take_openings(&mut search);
        self.nodes.drop_unused();
        openings
    }

    /// The blocked classes that a node admits and has the resources for, if its reservations are left out.
    /// They stay blocked.
    pub fn blocked_fitting(&mut self, node: NodeId) -> Vec<ClassId> {
        let (search, blocked, _) = self.split();
        blocked.fitting(&search, node)
    }

    /// Recomputes the sums, counts and indexes from the nodes and allocations.
    ///
    /// # Panics
    /// If one differs from what is kept.
    pub fn check_invariants(&self) {
        self.nodes.check_invariants();
        self.ranking.check_invariants(&self.nodes, &self.tree);
        self.free.check_invariants(&self.nodes);
        self.storage.check_invariants(&self.nodes);
        self.blocked.check_invariants(&self.constraints);
        let (mut ranking, mut constraints) = (self.ranking.clone(), self.constraints.clone());
        ranking.refresh(&self.nodes, &self.tree);
        self.packing.check_invariants(&self.nodes, &ranking);
        if self.topology_is_stale {
            constraints.invalidate();
        }
        constraints.check_invariants(&self.nodes);
    }

    #[inline]
    fn search(&mut self) -> Search<'_> {
        self.split().0
    }

    /// A search over fresh indexes, and the components that use one.
    #[inline]
    fn split(&mut self) -> (Search<'_>, &mut Blocked, &mut Summaries) {
        if std::mem::take(&mut self.topology_is_stale) {
            self.topology = Topology::default();
            self.constraints.invalidate();
        }
        let Self {
            tree, nodes, storage, constraints, topology, ranking, packing, blocked, summaries, ..
        } = self;
        (Search { tree, nodes, storage, constraints, topology, ranking, packing }, blocked, summaries)
    }
}
