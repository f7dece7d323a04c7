//! The classes that fit no node. Each is reported as soon as it fits, and not before.
//!
//! What blocks a class decides which changes it is checked against:
//! - if it is too large for every node of its set, only a changed node;
//! - if it lacks free room, also a node on which room was freed, and only that node is tried;
//! - if some node has the room but fails an inter-pod, storage or device filter, also the pods and claims that
//!   those filters read, wherever they are.

use std::mem::take;

use rustc_hash::FxHashSet;
use slotmap::{Key, SecondaryMap};

use super::{
    changes::{NodeChanges, PodChanges},
    constraints::{ClassId, ConstraintIndex, Counters},
    nodes::{AllocationId, NodeId, Nodes, Room, RoomTree},
    search::Search,
    storage::{Affected, Storage},
};
use crate::model::{Labels, Name, ObjectRef};

/// What has changed since it was last asked.
#[derive(Debug, Default)]
pub struct Openings {
    /// Blocked classes that fit some node now, in no meaningful order. They are no longer blocked.
    pub classes: Vec<ClassId>,
    /// An allocation on a node that is present was released or shrank.
    pub room_freed: bool,
    /// A long-running pod was released, shrank or ceased to be long-running.
    pub long_running_pod_left: bool,
    /// Nodes came or went, or their labels, taints, capacity or owner changed.
    pub nodes_changed: bool,
    /// Storage or namespaces changed.
    pub other_changed: bool,
    /// Label keys that terms have begun to read and that classes leave out; the empty key is the namespace.
    /// Until the classes of the waiting pods with such a label are acquired afresh, those terms select them.
    pub labels_read: Vec<Name>,
    /// The [range](super::Fleet::charge_range) of some class changed.
    pub charges_changed: bool,
}

/// Past this many changed nodes, searching for each blocked class is quicker than trying each node.
const MOST_NODES_TRIED: usize = 256;

#[derive(Clone, Default)]
pub struct Blocked {
    /// Both trees hold negated requests, so that they can be searched for what fits in some room.
    too_large: RoomTree<ClassId>,
    lacking_room: RoomTree<ClassId>,
    /// Every blocked class, with its key in one of the trees.
    keys: SecondaryMap<ClassId, u64>,
    /// The classes of `lacking_room` that fail only inter-pod, storage or device filters on some node.
    filtered_out: FxHashSet<ClassId>,
    node_changes: NodeChanges,
    /// Recorded only while some class is filtered out.
    pod_changes: PodChanges,
}

impl Blocked {
    pub fn block(&mut self, search: &mut Search<'_>, id: ClassId) {
        self.unblock(id);
        let could_fit = search.has_large_enough_node(id);
        let need = search.constraints.class(id).need();
        // Like sizes lie together.
        let key = u64::from(need.size()) << 32 | u64::from(slot(id));
        if could_fit { &mut self.lacking_room } else { &mut self.too_large }.insert(key, need.negated(), id);
        self.keys.insert(id, key);
        if could_fit && search.has_room_somewhere(id) {
            self.filtered_out.insert(id);
        }
    }

    pub fn unblock(&mut self, id: ClassId) {
        if let Some(key) = self.keys.remove(id) {
            self.too_large.remove(key);
            self.lacking_room.remove(key);
            self.filtered_out.remove(&id);
        }
    }

    pub fn take_openings(&mut self, search: &mut Search<'_>) -> Openings {
        let changes = &mut self.node_changes;
        let (changed, mut freed, detached) =
            (changes.changed.take(), changes.freed.take(), changes.detached.take());
        freed.retain(|id| search.nodes[*id].node.is_some());
        let (namespaces, pod_changes) = (take(&mut changes.namespaces), take(&mut self.pod_changes));
        let mut openings = Openings {
            classes: Vec::new(),
            charges_changed: false,
            room_freed: take(&mut changes.network_devices_freed) || !freed.is_empty(),
            long_running_pod_left: take(&mut changes.long_running_pod_left),
            nodes_changed: !changed.is_empty(),
            other_changed: take(&mut changes.storage) || namespaces,
            labels_read: search.constraints.take_labels_read(),
        };
        let woken = &mut openings.classes;
        if changed.len() > MOST_NODES_TRIED {
            self.search_again(search, self.keys.keys().collect(), woken);
        } else if !self.keys.is_empty() {
            let helps_all = namespaces || !changed.is_empty();
            if helps_all || !pod_changes.is_empty() {
                let index = &*search.constraints;
                let is_helped =
                    |id: &ClassId| helps_all || pod_changes.may_help(index.class(*id), index.counters());
                let helped = self.filtered_out.iter().copied().filter(is_helped).collect();
                self.search_again(search, helped, woken);
            }
            changed.iter().for_each(|node| self.review_too_large(search, *node));
            changed
                .iter()
                .chain(&freed)
                .chain(&detached)
                .for_each(|node| self.try_node(search, *node, woken));
        }
        openings
    }

    /// The classes that a node admits and has the resources for, if its reservations are left out.
    pub fn fitting(&mut self, search: &Search<'_>, node: NodeId) -> Vec<ClassId> {
        if self.node_changes.changed.contains(node) {
            self.review_too_large(search, node);
        }
        let (unused, index) = (search.nodes[node].unused(), &*search.constraints);
        let mut classes = self.small_enough_for(search.ranking.axes().of(&unused));
        classes.retain(|id| {
            index.class(*id).key.request.within(&unused) && index.admits(*id, search.nodes, node)
        });
        classes
    }

    fn search_again(&mut self, search: &mut Search<'_>, classes: Vec<ClassId>, woken: &mut Vec<ClassId>) {
        for id in classes {
            if search.find(id, &Labels::default(), &[]).is_some() {
                self.unblock(id);
                woken.push(id);
            } else {
                self.block(search, id);
            }
        }
    }

    /// Moves the classes for which a changed node is large enough to those that lack room.
    fn review_too_large(&mut self, search: &Search<'_>, node: NodeId) {
        let (size, index) = (&search.nodes[node].allocatable, &*search.constraints);
        self.too_large.extract(&search.ranking.axes().of(size).negated(), |id| {
            let class = index.class(id);
            let could_fit = index.admits(id, search.nodes, node) && class.key.request.within(size);
            if could_fit {
                self.lacking_room.insert(self.keys[id], class.need().negated(), id);
            }
            could_fit
        });
    }

    /// Tries one node for the classes that are small enough for its free room.
    fn try_node(&mut self, search: &mut Search<'_>, node: NodeId, woken: &mut Vec<ClassId>) {
        let (room, before) = (search.ranking.axes().available(&search.nodes[node]), woken.len());
        for id in self.small_enough_for(room) {
            let Some(filters) = search.filters_on(id, node) else { continue };
            if filters.pass(node) {
                self.keys.remove(id);
                self.filtered_out.remove(&id);
                woken.push(id);
            } else if filters.has_room(node) {
                self.filtered_out.insert(id);
            }
        }
        if woken.len() > before {
            self.lacking_room.extract(&room.negated(), |id| !self.keys.contains_key(id));
        }
    }

    /// In the order of their slots, in which thousands of classes are read with far fewer cache misses.
    fn small_enough_for(&self, room: Room) -> Vec<ClassId> {
        let mut classes = self.lacking_room.covering(&room.negated());
        classes.sort_unstable_by_key(|id| slot(*id));
        classes
    }

    pub fn note_node(&mut self, id: NodeId) {
        self.node_changes.changed.push(id);
    }

    pub fn note_namespaces(&mut self) {
        self.node_changes.namespaces = true;
    }

    pub fn note_storage(&mut self, nodes: &Nodes, storage: &Storage, affected: Affected) {
        self.node_changes.storage = true;
        storage.nodes_of(nodes, &affected).for_each(|node| self.node_changes.detached.push(node));
        if let Some(changes) = self.pod_changes() {
            changes.note_storage(affected.claims, affected.everywhere);
        }
    }

    /// Devices came free on some nodes, or ResourceClaims changed.
    pub fn note_devices(&mut self, nodes: &[NodeId], claims: Vec<ObjectRef>, network_freed: bool) {
        nodes.iter().for_each(|node| self.node_changes.freed.push(*node));
        self.node_changes.network_devices_freed |= network_freed;
        if let Some(changes) = self.pod_changes() {
            changes.note_devices(claims, network_freed);
        }
    }

    pub fn have_nodes_changed(&self) -> bool {
        !self.node_changes.changed.is_empty()
    }

    pub fn note_arrival(&mut self, nodes: &Nodes, counters: &Counters, id: AllocationId) {
        let pod = &nodes[id].pod;
        if !(pod.constraints.claims.is_empty() && pod.constraints.inline_volumes.is_empty()) {
            // A pod that shares one of its volumes no longer needs an attach slot here.
            self.node_changes.detached.push(nodes[id].node);
        }
        if let Some(changes) = self.pod_changes() {
            changes.note_counts(counters, id, false);
            changes.note_claims_of(pod);
        }
    }

    /// An allocation is about to go or to change. `frees_room` is false if it keeps all that it has.
    pub fn note_departure(
        &mut self,
        nodes: &Nodes,
        counters: &Counters,
        storage: &Storage,
        id: AllocationId,
        frees_room: bool,
    ) {
        if frees_room {
            self.node_changes.freed.push(nodes[id].node);
            self.node_changes.long_running_pod_left |= nodes[id].is_long_running;
        }
        let Some(changes) = self.pod_changes() else { return };
        changes.note_counts(counters, id, true);
        if frees_room {
            changes.note_claims_of(&nodes[id].pod);
            changes.note_storage(Vec::new(), storage.has_assumed_volumes(id));
        }
    }

    fn pod_changes(&mut self) -> Option<&mut PodChanges> {
        (!self.filtered_out.is_empty()).then_some(&mut self.pod_changes)
    }

    pub fn check_invariants(&self, constraints: &ConstraintIndex) {
        let mut listed =
            [&self.too_large, &self.lacking_room].map(|tree| tree.covering(&Room::LEAST)).concat();
        listed.sort_unstable();
        assert!(listed.iter().copied().eq(self.keys.keys()), "each blocked class is in one tree");
        assert!(listed.iter().all(|id| constraints.has_class(*id)), "a dropped class is blocked");
        assert!(
            self.filtered_out.iter().all(|id| self.keys.contains_key(*id)),
            "a woken class is filtered out"
        );
    }
}

/// The low half of an id, which no other live class has.
fn slot(id: ClassId) -> u32 {
    id.data().as_ffi() as u32
}
