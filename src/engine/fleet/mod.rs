//! All the nodes of all partitions, the pods on them, and the search for a node that suits a pod.
//!
//! A pod's room on a node is an *allocation*. Waiting pods that every node treats alike share an
//! *equivalence class*. A `search` walks the partition's `nodes` in order, skipping those without the
//! resources, and tests each against the class's `constraints`, `storage` and `devices`. Pods with accelerators are
//! placed by `packing`. A class that fits nowhere is `blocked` until it does.
//!
//! Every answer is a function of the nodes, allocations and storage objects, never of the order they came in.
//! Allocating, suspending, resuming and discarding wake nobody, so a trial that is undone leaves no trace.

mod blocked;
mod changes;
mod charges;
mod collections;
mod constraints;
mod devices;
mod diagnosis;
mod interned;
mod nodes;
mod packing;
mod placement;
mod search;
mod storage;
mod supply;
#[cfg(test)]
mod tests;
mod topology;

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use self::{
    blocked::Blocked,
    charges::Wish,
    constraints::ConstraintIndex,
    devices::{DeviceChoice, Devices},
    diagnosis::{Summaries, diagnose_each_node},
    nodes::{FreeRoom, NodeQueue, Nodes, Ranking},
    packing::{Packing, service_of},
    search::Search,
    storage::Storage,
    supply::{Supplies, supply_of},
    topology::Topology,
};
pub use self::{
    blocked::Openings,
    charges::Headroom,
    constraints::ClassId,
    devices::{Clash, Echo, Writes},
    nodes::{AllocationId, DEFAULT_INSTANCE_TYPE_LABEL, NodeId},
    placement::Placement,
    supply::{ChargeRange, Outdated},
    topology::Domain,
};
use super::keys::PodKey;
use crate::{
    model::{
        Labels, Name, Namespace, Pod, QueuePath, ResourceName, Resources, Timestamp,
        config::Flavor,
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
    devices: Devices,
    supplies: Supplies,
    constraints: ConstraintIndex,
    blocked: Blocked,
    summaries: Summaries,
    /// A node has changed since `topology`, and what is derived from it, were last dropped.
    topology_is_stale: bool,
    have_drains_changed: bool,
    /// For views. Removed nodes go by name, because their ids may be reused.
    changed: NodeQueue,
    removed: BTreeSet<Name>,
    /// The pods on nodes whose flavors changed.
    recharged: Vec<PodKey>,
}

impl Fleet {
    pub fn set_tree(&mut self, tree: &Arc<Tree>) {
        let old = std::mem::replace(&mut self.tree, tree.clone());
        self.devices.set_tree(tree.clone());
        let orders = |tree: &Tree| -> Vec<_> {
            tree.partitions()
                .map(|partition| (partition.name.clone(), partition.node_order.clone()))
                .collect()
        };
        if orders(&old) != orders(tree) {
            self.ranking.invalidate();
        }
        let flavors = |tree: &Tree| -> Vec<_> { tree.partitions().map(|it| it.flavors.clone()).collect() };
        let has_other_flavors = flavors(&old) != flavors(tree);
        let moved = self
            .nodes
            .present()
            .filter(|(_, info, node)| has_other_flavors || tree.owner_of_node(&node.labels) != info.owner);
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
        self.devices.set_node(self.nodes[id].node.as_deref(), node.as_deref());
        let owner = node.as_ref().map(|node| self.tree.owner_of_node(&node.labels)).unwrap_or_default();
        let supply =
            node.as_ref().map(|node| supply_of(node, &owner, &self.tree, &self.devices)).unwrap_or_default();
        let (old, has_node) = (&self.nodes[id], node.is_some());
        let (allocatable, is_alike) =
            (old.allocatable.clone(), old.node.is_some() && has_node && old.owner.owner == owner.owner);
        if old.supply.flavors != supply.flavors || !supply.own.is_zero() {
            self.recharged.extend(old.allocations.iter().filter_map(|id| self.nodes[*id].key));
        }
        let times = [&old.node, &node].map(|node| node.as_ref().and_then(|node| node.drain_at));
        let in_use = |nodes: &Nodes| times.map(|time| time.filter(|it| nodes.first_drain_from(*it) == time));
        let before = in_use(&self.nodes);
        self.nodes.replace(id, node, owner, supply);
        self.have_drains_changed |= before != in_use(&self.nodes);
        if !(is_alike && allocatable.extended().eq(self.nodes[id].allocatable.extended())) {
            self.ranking.invalidate();
        }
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
        if let Some(affected) = self.devices.apply(event).and_then(|event| self.storage.apply(event)) {
            self.blocked.note_storage(&self.nodes, &self.storage, affected);
        }
    }

    /// Every object of storage and devices, in a fixed order.
    pub fn storage(&self) -> Vec<StorageEvent> {
        [self.storage.events(), self.devices.events()].concat()
    }

    /// Its objects may be read, and pods resolved, at any time. Allocations are the fleet's to enter.
    #[inline]
    pub fn devices(&self) -> &Devices {
        &self.devices
    }

    /// See [`Devices::resolve`]. Every pod is to pass through this, and at its end through [`Self::forget_pod`].
    #[inline]
    pub fn resolve(&mut self, pod: Arc<Pod>) -> Arc<Pod> {
        self.devices.resolve(pod)
    }

    /// See [`Devices::resolve_absent`].
    pub fn resolve_absent(&mut self, member: Pod, peer: Option<&Name>) -> Pod {
        self.devices.resolve_absent(member, peer)
    }

    #[inline]
    pub fn forget_pod(&mut self, uid: &Name) {
        self.devices.forget(uid);
    }

    /// See [`Devices::resume_selectors`].
    pub fn resume_selectors(&mut self) {
        self.devices.resume_selectors();
    }

    pub fn claim_writes(&mut self) -> Writes<'_> {
        self.devices.writes()
    }

    /// Has the nodes follow their devices. Call it before [`Self::take_openings`].
    pub fn take_outdated(&mut self) -> Outdated {
        let changes = self.devices.take_changes();
        let find = |names: &BTreeSet<Name>| -> Vec<NodeId> {
            names.iter().filter_map(|name| self.nodes.find(name)).collect()
        };
        let (mut resupplied, freed) = (find(&changes.resupplied), find(&changes.freed));
        resupplied.extend(
            self.nodes
                .present()
                .take_while(|_| changes.network_resupplied || changes.classes)
                .map(|(id, ..)| id),
        );
        for id in resupplied {
            self.nodes[id].node.clone().into_iter().for_each(|node| self.replace_node(id, Some(node)));
        }
        freed.iter().for_each(|id| self.packing.note_changed(*id));
        self.blocked.note_devices(&freed, changes.claims, changes.network_freed);
        let (charges, have_devices_come_free) =
            (std::mem::take(&mut self.recharged), changes.network_freed || !freed.is_empty());
        Outdated {
            pods: changes.pods,
            classes: changes.classes,
            charges,
            have_devices_come_free,
            work: changes.work,
        }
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

    pub fn node_capacity(&self, id: NodeId) -> Resources {
        self.nodes[id].capacity()
    }

    pub fn flavors(&self, id: NodeId) -> &[Flavor] {
        &self.nodes[id].supply.flavors
    }

    /// By pods, without reservations.
    pub fn used(&self, id: NodeId) -> &Resources {
        &self.nodes[id].used
    }

    pub fn allocatable(&self, id: NodeId) -> &Resources {
        &self.nodes[id].allocatable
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
        self.supplies
            .capacity(partition)
            .or_else(|| Some(&self.nodes.totals(partition)?.capacity))
            .unwrap_or(&NOTHING)
    }

    pub fn node_count(&self, partition: &str) -> usize {
        self.nodes.totals(partition).map_or(0, |totals| totals.count)
    }

    /// The resources that some node or some DeviceClass has.
    pub fn resource_names(&self) -> BTreeSet<ResourceName> {
        self.nodes.resource_names().into_iter().chain(self.devices.resource_names()).collect()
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
    pub fn allocate(
        &mut self,
        place: impl Into<Placement>,
        pod: Arc<Pod>,
        key: Option<PodKey>,
    ) -> AllocationId {
        let Placement { node, devices } = place.into();
        let id = self.nodes.add(node, pod, key, false);
        self.activate(id, devices)
    }

    /// An allocation for a waiting job. It keeps pods off, but is no part of the node's use or score.
    pub fn reserve(&mut self, node: NodeId, pod: Arc<Pod>) -> AllocationId {
        let id = self.nodes.add(node, pod, None, true);
        self.activate(id, None)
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
        self.devices.remove(id);
        self.nodes.remove(id);
    }

    /// The allocation is no longer tentative. Wakes the classes that its arrival helps.
    pub fn confirm(&mut self, id: AllocationId) {
        self.changed.push(self.node_of(id));
        self.devices.note_holder(id, false);
        self.blocked.note_arrival(&self.nodes, self.constraints.counters(), id);
    }

    /// Discards a confirmed allocation, and wakes the classes that its leaving helps.
    pub fn release(&mut self, id: AllocationId) {
        self.changed.push(self.node_of(id));
        self.blocked.note_departure(&self.nodes, self.constraints.counters(), &self.storage, id, true);
        self.devices.note_holder(id, true);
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

    /// The pods that have a network-attached device, in no meaningful order.
    pub fn network_holders(&self) -> Vec<PodKey> {
        self.devices.network_holders().filter_map(|id| self.nodes[id].key).collect()
    }

    pub fn node_of(&self, id: AllocationId) -> NodeId {
        self.nodes[id].node
    }

    pub fn placement_of(&self, id: AllocationId) -> Placement {
        Placement { node: self.node_of(id), devices: self.devices.choice(id) }
    }

    /// The best devices for a pod on a node that it fits.
    #[inline]
    pub fn placement(&mut self, node: NodeId, pod: &Pod, headroom: &Headroom) -> Placement {
        let has_needs = !pod.constraints.device_needs.is_empty();
        Placement {
            node,
            devices: has_needs.then(|| self.search().choose_devices(node, pod, headroom.terms())).flatten(),
        }
    }

    /// What a queue is charged for an allocation.
    #[inline]
    pub fn charge(&self, id: AllocationId) -> Resources {
        let (request, node) = (&self.nodes[id].pod.request, &self.nodes[self.node_of(id)]);
        if self.devices.holds(id) || !node.supply.flavors.is_empty() {
            charges::charge(request, node, self.devices.charge(id, &self.nodes))
        } else {
            request.clone()
        }
    }

    /// Whether there are device classes or flavors, so that a charge may depend on the placement.
    #[inline]
    pub fn has_placement_charges(&self) -> bool {
        self.supplies.are_in_use()
    }

    /// `None` for a class that is charged its request wherever it runs.
    #[inline]
    pub fn charge_range(&self, id: ClassId) -> Option<&ChargeRange> {
        self.supplies.range(id)
    }

    /// Whether a pod on a node can be charged under a name.
    pub fn offers(&self, id: NodeId, name: &ResourceName) -> bool {
        let info = &self.nodes[id];
        info.allocatable.get(name) > 0 || info.supply.flavors.iter().any(|flavor| flavor.name == *name)
    }

    /// Whether two names are for one kind of device, as a resource and its flavors are, or one driver's classes.
    pub fn are_of_one_kind(&self, one: &ResourceName, other: &ResourceName) -> bool {
        let flavors = || self.tree.partitions().flat_map(|partition| &partition.flavors);
        let [one, other] =
            [one, other].map(|name| flavors().find(|it| it.name == *name).map_or(name, |it| &it.resource));
        one == other || self.devices.have_one_driver(one, other)
    }

    /// Whether an allocation's pod could be given the very devices that it has, beside everyone else.
    pub fn keeps_devices(&self, id: AllocationId) -> bool {
        self.devices.is_sound(id, &self.nodes)
    }

    /// What must be written before the allocation's pod is bound. See [`Writes::begin`].
    pub fn prerequisites(&mut self, id: AllocationId) -> Prerequisites {
        let mut prerequisites = self.storage.prerequisites(id);
        self.devices.writes().begin(id, &self.nodes[id].pod, &mut prerequisites);
        prerequisites
    }

    #[inline]
    fn hold_devices(&mut self, id: AllocationId, choice: Option<Arc<DeviceChoice>>) {
        if !self.nodes[id].pod.constraints.device_needs.is_empty() && !self.devices.holds(id) {
            self.devices.add(id, &self.nodes, choice);
        }
    }

    fn activate(&mut self, id: AllocationId, devices: Option<Arc<DeviceChoice>>) -> AllocationId {
        self.hold_devices(id, devices);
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
        self.hold_devices(id, None);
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
            self.devices.set_suspended(id, suspended);
        }
    }

    /// Counts in or out the request of one of our pods, waiting or running.
    pub fn count_request(&mut self, queue: &QueuePath, request: &Resources, present: bool) {
        self.packing.count_request(queue, request, present);
    }

    /// The class of a pod that is to run in a partition, or with `None` on any node. `within` does not narrow
    /// the nodes that topology spread counts. Nodes that are to be drained before `gone_by` are left out.
    /// Each call needs its [`Self::release_class`].
    pub fn acquire_class(
        &mut self,
        partition: Option<&Name>,
        pod: &Arc<Pod>,
        within: &Labels,
        gone_by: Timestamp,
    ) -> ClassId {
        let first_drain = self.nodes.first_drain_from(gone_by).unwrap_or(Timestamp::MAX);
        let id =
            self.constraints.acquire(partition, pod, (within, first_drain), &self.nodes, &mut self.ranking);
        if self.supplies.are_in_use() {
            let (mut search, (.., supplies)) = self.split();
            supplies.add_class(&mut search, id);
        }
        id
    }

    /// The earliest time at which a node that the class may use is to be drained, or else the end of time.
    pub fn first_drain(&self, id: ClassId) -> Timestamp {
        self.constraints.class(id).key.first_drain
    }

    pub fn has_drains(&self) -> bool {
        self.nodes.first_drain_from(Timestamp::MIN).is_some()
    }

    /// Whether a time at which nodes are to be drained has come or gone since the last call.
    pub fn take_drains_changed(&mut self) -> bool {
        std::mem::take(&mut self.have_drains_changed)
    }

    pub fn release_class(&mut self, id: ClassId) {
        if self.constraints.release(id) {
            self.blocked.unblock(id);
            self.supplies.remove_class(id);
        }
    }

    /// The best node that can take the class now.
    pub fn find(&mut self, id: ClassId, within: &Labels) -> Option<NodeId> {
        self.search().find(id, within, &[])
    }

    /// The same within an account's limits and, if there is a choice, where it is guaranteed what it takes.
    #[inline]
    pub fn find_for(&mut self, id: ClassId, within: &Labels, headroom: &Headroom) -> Option<NodeId> {
        let is_a_choice = |(name, _): &&(ResourceName, i128)| {
            self.charge_range(id).is_some_and(|it| it.possible.get(name) > 0)
        };
        let preferred: Vec<_> = headroom.guaranteed.iter().filter(is_a_choice).cloned().collect();
        self.search_for(headroom).find(id, within, &preferred)
    }

    /// The other questions about a class, within an account's limits.
    #[inline]
    pub fn search_for<'a>(&'a mut self, headroom: &'a Headroom) -> Search<'a> {
        Search { wish: Wish::within(headroom), ..self.search() }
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
        self.search().fits(id, node)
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
        let (mut search, (_, summaries, _)) = self.split();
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
        let (mut search, (blocked, ..)) = self.split();
        blocked.block(&mut search, id);
    }

    pub fn take_openings(&mut self) -> Openings {
        let (mut search, (blocked, _, supplies)) = self.split();
        let charges_changed = blocked.have_nodes_changed() && supplies.refresh(&mut search);
        let openings = Openings { charges_changed, ..blocked.take_openings(&mut search) };
        self.nodes.drop_unused();
        openings
    }

    /// The blocked classes that a node admits and has the resources for, if its reservations are left out.
    /// They stay blocked.
    pub fn blocked_fitting(&mut self, node: NodeId) -> Vec<ClassId> {
        let (search, (blocked, ..)) = self.split();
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
        self.devices.check_invariants(&self.nodes);
        self.blocked.check_invariants(&self.constraints);
        let (mut ranking, mut constraints) = (self.ranking.clone(), self.constraints.clone());
        ranking.refresh(&self.nodes, &self.tree);
        self.packing.check_invariants(&self.nodes, &self.devices, &ranking);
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
    fn split(&mut self) -> (Search<'_>, (&mut Blocked, &mut Summaries, &mut Supplies)) {
        if std::mem::take(&mut self.topology_is_stale) {
            self.topology = Topology::default();
            self.constraints.invalidate();
        }
        let Self { tree, nodes, storage, devices, constraints, topology, ranking, packing, .. } = self;
        let wish = Wish::within(Headroom::UNLIMITED);
        let search = Search { tree, nodes, storage, devices, wish, constraints, topology, ranking, packing };
        (search, (&mut self.blocked, &mut self.summaries, &mut self.supplies))
    }
}
