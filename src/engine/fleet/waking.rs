//! Parks the shapes that fit nowhere, and reports each as soon as it fits and not before.
//!
//! A parked shape waits in one of three ways, which decides what it is checked against:
//! - *hopeless*: no node of its class is large enough, so only a changed node matters;
//! - *crowded*: room freed on a node matters too, and only that node need be tried;
//! - *entangled*: besides that, some node has the room but fails on neighbours or storage, which a
//!   change anywhere may cure.

use std::{mem::take, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::Key;

use super::{
    Fleet, NodeId, SeatId, ShapeId,
    neighbours::Terms,
    nodes::NodeQueue,
    room::RoomTree,
    shapes::Shape,
    storage::Reach,
    tallies::{Role, TallyId, TallyKey},
};
use crate::model::{Name, ObjectRef};

/// What has changed since it was last asked.
#[derive(Debug, Default)]
pub struct Openings {
    /// Parked shapes that fit some node now, in no meaningful order. They are no longer parked.
    pub shapes: Vec<ShapeId>,
    /// Nodes on which a seat was released or shrank, by name.
    pub freed: Vec<NodeId>,
    /// Nodes came or went, or their labels, taints, capacity or owner changed.
    pub reshaped: bool,
    /// Storage or namespaces changed.
    pub other: bool,
    /// A term now reads a label that shapes have been leaving out. Until the shapes of waiting pods are
    /// acquired afresh, they are kept away from every pod that carries the term.
    pub regroup: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Parking {
    #[default]
    No,
    Hopeless,
    Crowded,
}

/// Past this many changed nodes, searching for each parked shape is quicker than trying each node.
const MOST_NODES_TRIED: usize = 256;

#[derive(Default)]
pub struct Waking {
    /// Both trees hold negated needs, so that they can be searched for what fits in some room.
    hopeless: RoomTree<ShapeId>,
    crowded: RoomTree<ShapeId>,
    parked: FxHashSet<ShapeId>,
    /// Some of the crowded ones.
    entangled: FxHashSet<ShapeId>,
    pub reshaped: NodeQueue,
    pub namespaces: bool,
    pub regroup: bool,
    freed: NodeQueue,
    /// Nodes on which an attach slot may have come free.
    detached: NodeQueue,
    storage_changed: bool,
    /// Kept only while some shape is entangled.
    stirred: Option<Stirred>,
}

#[derive(Default)]
struct Stirred {
    /// Each with whether it lost a pod.
    tallies: FxHashMap<TallyId, bool>,
    /// Anti-affinity terms whose carriers left. Their tallies may have gone with them.
    bans: FxHashSet<Arc<TallyKey>>,
    claims: FxHashSet<ObjectRef>,
    all_storage: bool,
}

impl Waking {
    fn file(&mut self, id: ShapeId, shape: &mut Shape, parking: Parking) {
        self.unpark(id, shape);
        shape.parking = parking;
        if let Some(tree) = self.tree(parking) {
            tree.insert(tree_key(id, shape), shape.need.negated(), id);
            self.parked.insert(id);
        }
    }

    pub fn unpark(&mut self, id: ShapeId, shape: &mut Shape) {
        if let Some(tree) = self.tree(take(&mut shape.parking)) {
            tree.remove(tree_key(id, shape));
            self.parked.remove(&id);
            self.entangled.remove(&id);
        }
    }

    fn tree(&mut self, parking: Parking) -> Option<&mut RoomTree<ShapeId>> {
        match parking {
            Parking::No => None,
            Parking::Hopeless => Some(&mut self.hopeless),
            Parking::Crowded => Some(&mut self.crowded),
        }
    }

    fn stir(&mut self) -> Option<&mut Stirred> {
        (!self.entangled.is_empty()).then(|| self.stirred.get_or_insert_default())
    }
}

/// Like sizes sit together. The low half of an id is its slot, which no other live shape has.
fn tree_key(id: ShapeId, shape: &Shape) -> u64 {
    u64::from(shape.need.size()) << 32 | id.data().as_ffi() & u64::from(u32::MAX)
}

impl Fleet {
    /// Has [`Self::take_openings`] report a shape for which no node was found, once one can be.
    pub fn park(&mut self, id: ShapeId) {
        let members = self.members(id);
        let request = &self.shapes[id].key.request;
        let mut nodes = members.nodes.ones().filter_map(|index| self.node(NodeId::at(index)));
        let parking = if nodes.any(|node| request.within(&node.allocatable)) {
            Parking::Crowded
        } else {
            Parking::Hopeless
        };
        self.waking.file(id, &mut self.shapes[id].value, parking);
        if parking == Parking::Crowded && self.has_room_somewhere(id) {
            self.waking.entangled.insert(id);
        }
    }

    pub fn take_openings(&mut self) -> Openings {
        let (mut freed, reshaped) = (self.waking.freed.take(), self.waking.reshaped.take());
        freed.retain(|id| self.nodes[*id].node.is_some());
        freed.sort_unstable_by_key(|id| &self.nodes[*id].name);
        let (detached, stirred) = (self.waking.detached.take(), self.waking.stirred.take());
        let namespaces = take(&mut self.waking.namespaces);
        let mut shapes = Vec::new();

        if reshaped.len() > MOST_NODES_TRIED {
            for id in self.waking.parked.iter().copied().collect::<Vec<_>>() {
                self.search_again(id, &mut shapes);
            }
        } else if !self.waking.parked.is_empty() {
            let everything = namespaces || !reshaped.is_empty();
            if everything || stirred.is_some() {
                let affected =
                    |id: &ShapeId| everything || stirred.as_ref().is_some_and(|it| self.affects(it, *id));
                for id in self.waking.entangled.iter().copied().filter(affected).collect::<Vec<_>>() {
                    self.search_again(id, &mut shapes);
                }
            }
            reshaped.iter().for_each(|node| self.give_hope(*node));
            for node in reshaped.iter().chain(&freed).chain(&detached) {
                self.offer(*node, &mut shapes);
            }
        }
        self.nodes.vacate_unused();
        let other = take(&mut self.waking.storage_changed) || namespaces;
        Openings {
            shapes,
            freed,
            reshaped: !reshaped.is_empty(),
            other,
            regroup: take(&mut self.waking.regroup),
        }
    }

    fn search_again(&mut self, id: ShapeId, woken: &mut Vec<ShapeId>) {
        if self.find(id, None).is_some() { self.wake(id, woken) } else { self.park(id) }
    }

    fn wake(&mut self, id: ShapeId, woken: &mut Vec<ShapeId>) {
        self.waking.unpark(id, &mut self.shapes[id].value);
        woken.push(id);
    }

    /// Moves the hopeless shapes for which a changed node is large enough to the crowded ones.
    fn give_hope(&mut self, node: NodeId) {
        let Some(object) = self.nodes[node].node.clone() else { return };
        self.drop_stale_index();
        for id in self.waking.hopeless.covering(&self.order.lanes.of(&object.allocatable).negated()) {
            let shape = &mut self.shapes[id];
            if shape.key.request.within(&object.allocatable)
                && self.classes.admits(shape.value.class, &self.nodes, node)
            {
                self.waking.file(id, &mut shape.value, Parking::Crowded);
            }
        }
    }

    /// Tries one node for the crowded shapes that are small enough for it.
    fn offer(&mut self, node: NodeId, woken: &mut Vec<ShapeId>) {
        let slot = &self.nodes[node];
        let Some(object) = &slot.node else { return };
        let free = self.order.lanes.free(&object.allocatable, &slot.used);
        for id in self.waking.crowded.covering(&free.negated()) {
            let concerning = self.prepare(id);
            let filters = self.filters(id, &concerning);
            if !(filters.in_class(node) && filters.has_room(node)) {
                continue;
            }
            if filters.pass(node) {
                self.wake(id, woken);
            } else {
                self.waking.entangled.insert(id);
            }
        }
    }

    fn affects(&self, stirred: &Stirred, id: ShapeId) -> bool {
        let (key, shape) = (&*self.shapes[id].key, &self.shapes[id].value);
        let terms = Terms::of(key, shape);
        let claim_changed = |name: &Name| {
            stirred.claims.contains(&ObjectRef { namespace: key.namespace.clone(), name: name.clone() })
        };
        let has = &*key.constraints;
        let has_storage =
            !(has.claims.is_empty() && has.inline_volumes.is_empty() && has.device_claims.is_empty());
        terms.affinity.iter().chain(terms.spread).any(|tally| stirred.tallies.contains_key(tally))
            || terms.anti_affinity.iter().any(|tally| stirred.tallies.get(tally) == Some(&true))
            || stirred.bans.iter().any(|ban| ban.selects(key.persona(), &self.tallies.namespaces))
            || (stirred.all_storage && has_storage)
            || has.claims.iter().any(|claim| claim_changed(&claim.name))
    }

    pub(super) fn note_arrival(&mut self, id: SeatId) {
        self.note_neighbours(id, false);
        let seat = &self.seats[id];
        if !(seat.pod.constraints.claims.is_empty() && seat.pod.constraints.inline_volumes.is_empty()) {
            // A pod that shares one of its volumes no longer needs an attach slot here.
            self.waking.detached.push(seat.node);
            self.note_claims(id);
        }
    }

    pub(super) fn note_departure(&mut self, id: SeatId) {
        self.waking.freed.push(self.seats[id].node);
        self.note_neighbours(id, true);
        self.note_claims(id);
        if !self.seats[id].plan.is_empty()
            && let Some(stirred) = self.waking.stir()
        {
            stirred.all_storage = true;
        }
    }

    pub(super) fn note_neighbours(&mut self, id: SeatId, leaving: bool) {
        for tally in &self.seats[id].tallies {
            let (Some(key), Some(stirred)) = (self.tallies.key(*tally), self.waking.stir()) else { continue };
            match key.role {
                Role::Selected | Role::Spread(_) => *stirred.tallies.entry(*tally).or_default() |= leaving,
                Role::Forbidding if leaving => drop(stirred.bans.insert(key.clone())),
                Role::Forbidding | Role::Drawing(_) => {}
            }
        }
    }

    fn note_claims(&mut self, id: SeatId) {
        let pod = &self.seats[id].pod;
        for claim in &pod.constraints.claims {
            if let Some(stirred) = self.waking.stir() {
                stirred
                    .claims
                    .insert(ObjectRef { namespace: pod.id.namespace.clone(), name: claim.name.clone() });
            }
        }
    }

    pub(super) fn note_storage(&mut self, reach: Reach) {
        self.waking.storage_changed = true;
        let users = reach
            .claims
            .iter()
            .flat_map(|claim| self.storage.users_of(claim))
            .map(|seat| self.seats[seat].node);
        for node in users.chain(reach.nodes.iter().filter_map(|name| self.nodes.find(name))) {
            self.waking.detached.push(node);
        }
        if let Some(stirred) = self.waking.stir() {
            stirred.all_storage |= reach.everywhere;
            stirred.claims.extend(reach.claims);
        }
    }
}
