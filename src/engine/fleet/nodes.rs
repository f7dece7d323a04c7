//! The table of nodes: what each is, who owns it and how much of it is used.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Index, IndexMut},
    sync::Arc,
};

use rustc_hash::FxHashMap;

use super::{SeatId, anchors::count};
use crate::{
    model::{Name, ResourceName, Resources, fleet::Node},
    policy::NodeOwner,
};

/// The label of a node's instance type, unless a setting names another.
pub const DEFAULT_INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";

/// A slot in the table. Its number depends on history, so no outcome may depend on the order of ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

impl NodeId {
    pub(super) fn at(index: usize) -> Self {
        Self(index as u32)
    }

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Default)]
pub struct Slot {
    pub name: Name,
    /// `None` while only pods name it.
    pub node: Option<Arc<Node>>,
    /// This and `instance_type` repeat all that a bind reads of `node`, which is seldom in the cache.
    pub allocatable: Resources,
    pub instance_type: Option<Name>,
    pub owner: NodeOwner,
    /// By seats that are not lifted.
    pub used: Resources,
    pub seats: Vec<SeatId>,
    /// The seats whose pods have host ports or volumes.
    pub equipped: Vec<SeatId>,
}

impl Slot {
    fn read_node(&mut self, instance_type_label: Option<&str>) {
        let (node, label) =
            (self.node.as_deref(), instance_type_label.unwrap_or(DEFAULT_INSTANCE_TYPE_LABEL));
        self.allocatable = node.map(|node| node.allocatable.clone()).unwrap_or_default();
        self.instance_type = node.and_then(|node| node.labels.get(label).cloned());
    }
}

/// The nodes of one partition.
#[derive(Default)]
pub struct Pool {
    pub capacity: Resources,
    pub count: usize,
}

#[derive(Default)]
pub struct Nodes {
    slots: Vec<Slot>,
    by_name: BTreeMap<Name, NodeId>,
    vacant: Vec<NodeId>,
    /// Slots that may have neither a Node nor a seat. They are vacated later, so that an id in hand stays good.
    doubtful: BTreeSet<NodeId>,
    pools: FxHashMap<Option<Name>, Pool>,
    /// How many nodes have each label.
    label_keys: FxHashMap<Name, u32>,
    instance_type_label: Option<Name>,
}

impl Nodes {
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    pub fn find_or_make(&mut self, name: &Name) -> NodeId {
        self.find(name).unwrap_or_else(|| {
            let id = self.vacant.pop().unwrap_or_else(|| {
                self.slots.push(Slot::default());
                NodeId::at(self.slots.len() - 1)
            });
            self[id] = Slot { name: name.clone(), ..Slot::default() };
            self.by_name.insert(name.clone(), id);
            self.doubtful.insert(id);
            id
        })
    }

    /// One more than the largest id.
    pub fn span(&self) -> usize {
        self.slots.len()
    }

    /// The slots that have a Node, in no meaningful order.
    pub fn present(&self) -> impl Iterator<Item = (NodeId, &Slot, &Node)> {
        let slots = self.slots.iter().enumerate();
        slots.filter_map(|(index, slot)| Some((NodeId::at(index), slot, slot.node.as_deref()?)))
    }

    pub fn present_by_name(&self) -> impl Iterator<Item = NodeId> {
        self.by_name.values().copied().filter(|id| self[*id].node.is_some())
    }

    pub fn pool(&self, partition: &str) -> Option<&Pool> {
        self.pools.get(&Some(partition.into()))
    }

    pub fn resource_names(&self) -> BTreeSet<ResourceName> {
        self.pools.values().flat_map(|pool| pool.capacity.iter()).map(|(name, _)| name.clone()).collect()
    }

    pub fn offer(&self, resource: &ResourceName) -> bool {
        self.pools.values().any(|pool| pool.capacity.get(resource) > 0)
    }

    pub fn have_label(&self, key: &str) -> bool {
        self.label_keys.contains_key(key)
    }

    pub fn replace(&mut self, id: NodeId, node: Option<Arc<Node>>, owner: NodeOwner) {
        self.account(id, false);
        (self[id].node, self[id].owner) = (node, owner);
        self.slots[id.index()].read_node(self.instance_type_label.as_deref());
        self.account(id, true);
        self.doubt(id);
    }

    pub fn set_instance_type_label(&mut self, label: Name) {
        self.slots.iter_mut().for_each(|slot| slot.read_node(Some(&label)));
        self.instance_type_label = Some(label);
    }

    fn account(&mut self, id: NodeId, add: bool) {
        let slot = &self.slots[id.index()];
        let Some(node) = &slot.node else { return };
        let pool = self.pools.entry(slot.owner.owner.clone()).or_default();
        if add {
            pool.capacity += &node.allocatable;
            pool.count += 1;
        } else {
            pool.capacity -= &node.allocatable;
            pool.count -= 1;
        }
        if pool.count == 0 {
            self.pools.remove(&slot.owner.owner);
        }
        for (key, _) in node.labels.iter() {
            count(&mut self.label_keys, key.clone(), add);
        }
    }

    /// Notes that a slot has lost its Node or a seat.
    pub fn doubt(&mut self, id: NodeId) {
        if self.is_unused(id) {
            self.doubtful.insert(id);
        }
    }

    pub fn vacate_unused(&mut self) {
        while let Some(id) = self.doubtful.pop_first() {
            if self.is_unused(id) && self.by_name.remove(&self.slots[id.index()].name).is_some() {
                self.vacant.push(id);
            }
        }
    }

    fn is_unused(&self, id: NodeId) -> bool {
        self[id].node.is_none() && self[id].seats.is_empty()
    }
}

impl Index<NodeId> for Nodes {
    type Output = Slot;

    fn index(&self, id: NodeId) -> &Slot {
        &self.slots[id.index()]
    }
}

impl IndexMut<NodeId> for Nodes {
    fn index_mut(&mut self, id: NodeId) -> &mut Slot {
        &mut self.slots[id.index()]
    }
}

/// Nodes noted for later attention, each once.
#[derive(Default)]
pub struct NodeQueue {
    queued: fixedbitset::FixedBitSet,
    ids: Vec<NodeId>,
}

impl NodeQueue {
    #[inline]
    pub fn push(&mut self, id: NodeId) {
        if !self.queued.contains(id.index()) {
            self.queued.grow_and_insert(id.index());
            self.ids.push(id);
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<NodeId> {
        self.ids.pop().inspect(|id| self.queued.remove(id.index()))
    }

    pub fn take(&mut self) -> Vec<NodeId> {
        std::iter::from_fn(|| self.pop()).collect()
    }
}
