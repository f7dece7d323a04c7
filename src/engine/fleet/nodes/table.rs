//! The table of nodes and allocations: what each node is, who owns it and how much of it is used.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Index,
    sync::Arc,
};

use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::SlotMap;

use super::{
    id::{AllocationId, NodeId},
    info::{Allocation, NodeInfo, Supply},
};
use crate::{
    engine::{fleet::collections::count, keys::PodKey},
    model::{Name, Pod, ResourceName, Resources, Timestamp, fleet::Node},
    policy::NodeOwner,
};

/// The label of a node's instance type, unless a setting names another.
pub const DEFAULT_INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";

/// The totals of one partition's nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    pub capacity: Resources,
    pub count: usize,
}

#[derive(Clone, Default)]
pub struct Nodes {
    infos: Vec<NodeInfo>,
    by_name: BTreeMap<Name, NodeId>,
    vacant: Vec<NodeId>,
    /// Entries that may have neither a Node nor an allocation. They are dropped later, so that ids stay valid.
    maybe_unused: BTreeSet<NodeId>,
    totals: FxHashMap<Option<Name>, Totals>,
    /// How many nodes have each label.
    label_keys: FxHashMap<Name, u32>,
    /// How many nodes are to be drained at each time.
    drains: BTreeMap<Timestamp, u32>,
    instance_type_label: Option<Name>,
    /// That of the latest node. The next is most often alike, and shares it.
    last_supply: Arc<Supply>,
    allocations: SlotMap<AllocationId, Allocation>,
    reservations: FxHashSet<AllocationId>,
    version: u64,
}

impl Nodes {
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    pub fn find_or_make(&mut self, name: &Name) -> NodeId {
        self.find(name).unwrap_or_else(|| {
            let id = self.vacant.pop().unwrap_or_else(|| {
                self.infos.push(NodeInfo::default());
                NodeId::at(self.infos.len() - 1)
            });
            self.infos[id.index()] = NodeInfo { name: name.clone(), ..NodeInfo::default() };
            self.by_name.insert(name.clone(), id);
            self.maybe_unused.insert(id);
            id
        })
    }

    /// One more than the largest id.
    pub fn span(&self) -> usize {
        self.infos.len()
    }

    /// Changes whenever a node or its use does.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The entries that have a Node, in no meaningful order.
    pub fn present(&self) -> impl Iterator<Item = (NodeId, &NodeInfo, &Node)> {
        let infos = self.infos.iter().enumerate();
        infos.filter_map(|(index, info)| Some((NodeId::at(index), info, info.node.as_deref()?)))
    }

    pub fn present_by_name(&self) -> impl Iterator<Item = NodeId> {
        self.by_name.values().copied().filter(|id| self[*id].node.is_some())
    }

    pub fn totals(&self, partition: &str) -> Option<&Totals> {
        self.totals.get(&Some(partition.into()))
    }

    pub fn resource_names(&self) -> BTreeSet<ResourceName> {
        self.totals.values().flat_map(|it| it.capacity.iter()).map(|(name, _)| name.clone()).collect()
    }

    pub fn offer(&self, resource: &ResourceName) -> bool {
        self.totals.values().any(|it| it.capacity.get(resource) > 0)
    }

    pub fn have_label(&self, key: &str) -> bool {
        self.label_keys.contains_key(key)
    }

    /// The earliest time, from `time` on, at which some node is to be drained.
    pub fn first_drain_from(&self, time: Timestamp) -> Option<Timestamp> {
        self.drains.range(time..).next().map(|(time, _)| *time)
    }

    pub fn replace(&mut self, id: NodeId, node: Option<Arc<Node>>, owner: NodeOwner, supply: Supply) {
        self.add_to_totals(id, false);
        let label = self.instance_type_label.as_deref().unwrap_or(DEFAULT_INSTANCE_TYPE_LABEL);
        let info = &mut self.infos[id.index()];
        info.allocatable = node.as_ref().map(|node| node.allocatable.clone()).unwrap_or_default();
        info.instance_type = node.as_ref().and_then(|node| node.labels.get(label).cloned());
        info.allocatable += &supply.own;
        info.allocatable += &supply.network;
        if *self.last_supply != supply {
            self.last_supply = Arc::new(supply);
        }
        (info.node, info.owner, info.supply) = (node, owner, self.last_supply.clone());
        self.add_to_totals(id, true);
        self.note_if_unused(id);
        self.version += 1;
    }

    pub fn set_instance_type_label(&mut self, label: Name) {
        for info in &mut self.infos {
            info.instance_type = info.node.as_ref().and_then(|node| node.labels.get(&label).cloned());
        }
        self.instance_type_label = Some(label);
    }

    fn add_to_totals(&mut self, id: NodeId, add: bool) {
        let info = &self.infos[id.index()];
        let Some(node) = &info.node else { return };
        let totals = self.totals.entry(info.owner.owner.clone()).or_default();
        let capacity = info.capacity();
        if add {
            totals.capacity += &capacity;
            totals.count += 1;
        } else {
            totals.capacity -= &capacity;
            totals.count -= 1;
        }
        if totals.count == 0 {
            self.totals.remove(&info.owner.owner);
        }
        for (key, _) in node.labels.iter() {
            count(&mut self.label_keys, key.clone(), add);
        }
        if let Some(time) = node.drain_at {
            let nodes = self.drains.entry(time).or_default();
            *nodes = if add { *nodes + 1 } else { *nodes - 1 };
            if *nodes == 0 {
                self.drains.remove(&time);
            }
        }
    }

    fn note_if_unused(&mut self, id: NodeId) {
        if self.is_unused(id) {
            self.maybe_unused.insert(id);
        }
    }

    pub fn drop_unused(&mut self) {
        while let Some(id) = self.maybe_unused.pop_first() {
            if self.is_unused(id) && self.by_name.remove(&self.infos[id.index()].name).is_some() {
                self.vacant.push(id);
            }
        }
    }

    fn is_unused(&self, id: NodeId) -> bool {
        self[id].node.is_none() && self[id].allocations.is_empty()
    }

    /// The new allocation is suspended.
    pub fn add(
        &mut self,
        node: NodeId,
        pod: Arc<Pod>,
        key: Option<PodKey>,
        is_reservation: bool,
    ) -> AllocationId {
        let info = &mut self.infos[node.index()];
        let (position, is_listed) = (info.allocations.len() as u32, has_ports_or_volumes(&pod));
        let is_long_running = !is_reservation && pod.is_long_running();
        let allocation =
            Allocation { node, pod, key, is_reservation, is_long_running, suspended: true, position };
        let id = self.allocations.insert(allocation);
        info.allocations.push(id);
        info.with_ports_or_volumes.extend(is_listed.then_some(id));
        if is_reservation {
            self.reservations.insert(id);
        }
        id
    }

    /// The allocation must be suspended.
    pub fn remove(&mut self, id: AllocationId) {
        let Some(Allocation { node, position, .. }) = self.allocations.remove(id) else { return };
        let info = &mut self.infos[node.index()];
        info.with_ports_or_volumes.retain(|other| *other != id);
        info.allocations.swap_remove(position as usize);
        if let Some(moved) = info.allocations.get(position as usize) {
            self.allocations[*moved].position = position;
        }
        self.reservations.remove(&id);
        self.note_if_unused(node);
    }

    /// The allocation must be suspended, unless the new pod is charged exactly as the old one was.
    pub fn replace_pod(&mut self, id: AllocationId, pod: Arc<Pod>) {
        let allocation = &mut self.allocations[id];
        let listed = &mut self.infos[allocation.node.index()].with_ports_or_volumes;
        match (has_ports_or_volumes(&allocation.pod), has_ports_or_volumes(&pod)) {
            (true, false) => listed.retain(|other| *other != id),
            (false, true) => listed.push(id),
            _ => {}
        }
        allocation.is_long_running = !allocation.is_reservation && pod.is_long_running();
        allocation.pod = pod;
    }

    /// Returns the allocation's node, if anything changed.
    #[inline]
    pub fn set_suspended(&mut self, id: AllocationId, suspended: bool) -> Option<NodeId> {
        let allocation = &mut self.allocations[id];
        (std::mem::replace(&mut allocation.suspended, suspended) != suspended).then(|| {
            self.infos[allocation.node.index()].charge(allocation, !suspended);
            self.version += 1;
            allocation.node
        })
    }

    pub fn allocations(&self) -> impl Iterator<Item = (AllocationId, &Allocation)> {
        self.allocations.iter()
    }

    pub fn has_allocation(&self, id: AllocationId) -> bool {
        self.allocations.contains_key(id)
    }

    /// Those that are not suspended.
    pub fn reservations(&self) -> Vec<AllocationId> {
        self.reservations.iter().copied().filter(|id| !self[*id].suspended).collect()
    }

    /// Of allocations that are not suspended.
    pub fn pods_with_ports_or_volumes(&self, node: NodeId) -> impl Iterator<Item = &Pod> {
        let allocations = self[node].with_ports_or_volumes.iter().map(|id| &self[*id]);
        allocations.filter(|it| !it.suspended).map(|it| &*it.pod)
    }

    pub fn check_invariants(&self) {
        let mut fresh = Self::default();
        for (name, id) in &self.by_name {
            let (info, twin) = (&self[*id], fresh.find_or_make(name));
            fresh.replace(twin, info.node.clone(), info.owner.clone(), Supply::clone(&info.supply));
            for (position, allocation) in (0..).zip(&info.allocations) {
                let it = &self[*allocation];
                assert_eq!((it.node, it.position), (*id, position), "an allocation's place on {name}");
                assert_eq!(info.with_ports_or_volumes.contains(allocation), has_ports_or_volumes(&it.pod));
                assert_eq!(self.reservations.contains(allocation), it.is_reservation);
                let copy = fresh.add(twin, it.pod.clone(), it.key, it.is_reservation);
                fresh.set_suspended(copy, it.suspended);
            }
            let [kept, summed] = [info, &fresh[twin]]
                .map(|it| (&it.name, &it.allocatable, &it.used, &it.reserved, &it.long_running));
            assert_eq!(kept, summed, "the use of a node");
        }
        let [kept, summed] = [self, &fresh]
            .map(|it| (&it.totals, &it.label_keys, &it.drains, it.allocations.len(), it.reservations.len()));
        assert_eq!(kept, summed, "the totals of the nodes");
    }
}

fn has_ports_or_volumes(pod: &Pod) -> bool {
    let has = &*pod.constraints;
    !(has.host_ports.is_empty()
        && has.claims.is_empty()
        && has.disks.is_empty()
        && has.inline_volumes.is_empty())
}

impl Index<NodeId> for Nodes {
    type Output = NodeInfo;

    fn index(&self, id: NodeId) -> &NodeInfo {
        &self.infos[id.index()]
    }
}

impl Index<AllocationId> for Nodes {
    type Output = Allocation;

    fn index(&self, id: AllocationId) -> &Allocation {
        &self.allocations[id]
    }
}
