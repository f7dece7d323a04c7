//! All the nodes of all partitions, the pods that sit on them, and the search for a node that suits a pod.
//!
//! A pod with room on a node has a *seat*. Waiting pods that every node treats alike share a *shape*, whose
//! *class* is the set of nodes that its selectors and tolerations allow. A search walks the partition's
//! nodes in `order`, skipping those without `room`, and puts each to the `filters`, which read per-domain
//! `tallies` of pods and the state of `storage`. A shape that fits nowhere is parked until `waking` finds
//! that it does.
//!
//! Every answer is a function of the nodes, seats and storage objects, never of the order they came in.

mod anchors;
mod classes;
mod filters;
mod index;
mod interned;
mod neighbours;
mod nodes;
mod order;
mod preferences;
mod room;
mod search;
mod seats;
mod shapes;
mod storage;
mod tallies;
#[cfg(test)]
mod tests;
mod volumes;
mod waking;

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use slotmap::SlotMap;

use self::{
    classes::Classes,
    index::NodeIndex,
    interned::Interned,
    nodes::{NodeQueue, Nodes},
    order::Order,
    seats::Seat,
    shapes::{Hidden, Shape, ShapeKey},
    storage::Storage,
    tallies::Tallies,
    waking::Waking,
};
pub use self::{
    nodes::{DEFAULT_INSTANCE_TYPE_LABEL, NodeId},
    seats::SeatId,
    shapes::ShapeId,
    waking::Openings,
};
use crate::{
    model::{
        Labels, Name, Namespace, ResourceName, Resources,
        fleet::{Node, StorageEvent},
    },
    policy::{NodeOwner, Tree},
};

#[derive(Default)]
pub struct Fleet {
    tree: Arc<Tree>,
    nodes: Nodes,
    seats: SlotMap<SeatId, Seat>,
    storage: Storage,
    shapes: Interned<ShapeId, ShapeKey, Shape>,
    order: Order,
    index: NodeIndex,
    classes: Classes,
    tallies: Tallies,
    /// A node has changed since `index`, and what is made from it, were last dropped.
    index_is_stale: bool,
    /// The per-pod labels that some term has read, and those that some shape has left out.
    revealed: Hidden,
    ever_hidden: Hidden,
    waking: Waking,
    /// For views. Removed nodes go by name, because their slots may be reused.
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
            self.order.invalidate();
        }
        let moved =
            self.nodes.present().filter(|(_, slot, node)| tree.owner_of_node(&node.labels) != slot.owner);
        for (id, node) in moved.map(|(id, slot, _)| (id, slot.node.clone())).collect::<Vec<_>>() {
            self.replace_node(id, node);
        }
    }

    pub fn set_node(&mut self, node: Arc<Node>) {
        let id = self.nodes.find_or_make(&node.name);
        if self.nodes[id].node.as_ref() != Some(&node) {
            self.replace_node(id, Some(node));
        }
    }

    /// Its seats stay: their pods still exist, and the node may come back.
    pub fn remove_node(&mut self, name: &str) {
        if let Some(id) = self.nodes.find(name).filter(|id| self.nodes[*id].node.is_some()) {
            self.replace_node(id, None);
            self.removed.insert(name.into());
        }
    }

    fn replace_node(&mut self, id: NodeId, node: Option<Arc<Node>>) {
        let owner = node.as_ref().map(|node| self.tree.owner_of_node(&node.labels)).unwrap_or_default();
        let slot = &self.nodes[id];
        if slot.node.is_some() != node.is_some() || slot.owner.owner != owner.owner {
            self.order.invalidate();
        }
        self.nodes.replace(id, node, owner);
        self.order.note_moved(id);
        self.index_is_stale = true;
        self.changed.push(id);
        self.waking.reshaped.push(id);
    }

    pub fn set_namespace(&mut self, namespace: Arc<Namespace>) {
        self.relabel_namespace(&namespace.name, Some(namespace.labels.clone()));
    }

    pub fn remove_namespace(&mut self, name: &str) {
        self.relabel_namespace(name, None);
    }

    fn relabel_namespace(&mut self, name: &str, labels: Option<Labels>) {
        let old = self.tallies.namespaces.of(name).clone();
        self.tallies.namespaces.set(name, labels);
        if old != *self.tallies.namespaces.of(name) && self.tallies.select_by_namespace_label() {
            self.recount_namespace(name);
            self.waking.namespaces = true;
        }
    }

    pub fn apply_storage(&mut self, event: StorageEvent) {
        if let Some(reach) = self.storage.apply(event) {
            self.note_storage(reach);
        }
    }

    /// Every storage object, in a fixed order.
    pub fn storage(&self) -> Vec<StorageEvent> {
        self.storage.events()
    }

    /// Makes a slot if there is none, so that pods can be counted on a node that is missing. Once it has
    /// neither a Node nor a seat, its id is good only until the next [`Self::take_openings`] or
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

    pub fn used(&self, id: NodeId) -> &Resources {
        &self.nodes[id].used
    }

    /// The nodes that are present, by name.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.present_by_name()
    }

    /// The sum of what a partition's nodes can allocate.
    pub fn capacity(&self, partition: &str) -> &Resources {
        static NOTHING: LazyLock<Resources> = LazyLock::new(Resources::default);
        self.nodes.pool(partition).map_or(&NOTHING, |pool| &pool.capacity)
    }

    pub fn node_count(&self, partition: &str) -> usize {
        self.nodes.pool(partition).map_or(0, |pool| pool.count)
    }

    /// The resources that some node has.
    pub fn resource_names(&self) -> BTreeSet<ResourceName> {
        self.nodes.resource_names()
    }

    /// The values that a label has among a partition's nodes, sorted.
    pub fn label_values(&self, partition: &str, key: &str) -> Vec<Name> {
        let owned =
            self.nodes.present().filter(|(_, slot, _)| slot.owner.owner.as_deref() == Some(partition));
        let values: BTreeSet<_> = owned.filter_map(|(_, _, node)| node.labels.get(key)).collect();
        values.into_iter().cloned().collect()
    }

    /// The names of nodes that were set or removed, or whose owner or confirmed use changed.
    pub fn take_changed_nodes(&mut self) -> Vec<Name> {
        let mut names = std::mem::take(&mut self.removed);
        names.extend(self.changed.take().into_iter().map(|id| self.nodes[id].name.clone()));
        self.nodes.vacate_unused();
        names.into_iter().collect()
    }

    fn drop_stale_index(&mut self) {
        if std::mem::take(&mut self.index_is_stale) {
            self.index = NodeIndex::default();
            self.classes.forget_members();
            self.tallies.forget_domains();
        }
    }
}
