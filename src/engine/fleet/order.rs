//! Each partition's nodes in the order of its `nodeOrder`.
//!
//! The order is brought up to date only when it is about to be searched, so a trial that lifts and
//! restores thousands of pods pays nothing for it.

use super::{
    NodeId,
    nodes::{NodeQueue, Nodes, Slot},
    room::{Lanes, Room, RoomTree, narrow},
};
use crate::{
    model::{
        Name, ResourceName, Resources,
        config::{NodeOrder, NodePolicy},
    },
    policy::Tree,
};

/// A key is a node's score above its rank by name, so lower is better and ties go by name.
const RANK_BITS: u32 = 24;
const RANK_MASK: u64 = (1 << RANK_BITS) - 1;
const WORST_SCORE: u64 = u64::MAX >> RANK_BITS;
/// The score of a node that is exactly full. It leaves space above for nodes that are over-full.
const FULL: f64 = (1_u64 << 36) as f64;

#[derive(Default)]
pub struct Order {
    pub lanes: Lanes,
    rankings: Vec<Ranking>,
    /// By node id. Meaningful only for nodes that are present.
    standings: Vec<Standing>,
    /// Nodes whose use has changed since they were ranked.
    moved: NodeQueue,
    is_built: bool,
}

struct Ranking {
    /// `None` for nodes that no partition owns.
    partition: Option<Name>,
    order: NodeOrder,
    tree: RoomTree<NodeId>,
}

#[derive(Clone, Copy, Default)]
pub struct Standing {
    pub key: u64,
    pub room: Room,
    ranking: usize,
}

impl Order {
    /// The nodes, their owners, the lanes or a partition's `nodeOrder` have changed.
    pub fn invalidate(&mut self) {
        self.is_built = false;
    }

    #[inline]
    pub fn note_moved(&mut self, id: NodeId) {
        self.moved.push(id);
    }

    pub fn standing(&self, id: NodeId) -> &Standing {
        &self.standings[id.index()]
    }

    pub fn tree(&self, partition: &Name) -> Option<&RoomTree<NodeId>> {
        let ranking = self.rankings.iter().find(|ranking| ranking.partition.as_ref() == Some(partition))?;
        Some(&ranking.tree)
    }

    pub fn refresh(&mut self, nodes: &Nodes, policy: &Tree) {
        if !self.is_built {
            self.rebuild(nodes, policy);
        }
        while let Some(id) = self.moved.pop() {
            let Slot { node: Some(_), allocatable, used, .. } = &nodes[id] else { continue };
            let old = &mut self.standings[id.index()];
            let Ranking { order, tree, .. } = &mut self.rankings[old.ranking];
            let key = score(order, allocatable, used) << RANK_BITS | old.key & RANK_MASK;
            let room = self.lanes.free(allocatable, used);
            if (key, room) != (old.key, old.room) {
                tree.remove(old.key);
                tree.insert(key, room, id);
                (old.key, old.room) = (key, room);
            }
        }
    }

    fn rebuild(&mut self, nodes: &Nodes, policy: &Tree) {
        let owned =
            policy.partitions().map(|partition| (Some(partition.name.clone()), partition.node_order.clone()));
        self.rankings = std::iter::once((None, NodeOrder::default()))
            .chain(owned)
            .map(|(partition, order)| Ranking { partition, order, tree: RoomTree::default() })
            .collect();
        self.standings.resize(nodes.span(), Standing::default());
        for (rank, id) in (0..).zip(nodes.present_by_name()) {
            let slot = &nodes[id];
            let ranking = self.rankings.iter().position(|it| it.partition == slot.owner.owner).unwrap_or(0);
            let Ranking { order, tree, .. } = &mut self.rankings[ranking];
            let key = score(order, &slot.allocatable, &slot.used) << RANK_BITS | rank;
            let room = self.lanes.free(&slot.allocatable, &slot.used);
            tree.insert(key, room, id);
            self.standings[id.index()] = Standing { key, room, ranking };
        }
        self.moved = NodeQueue::default();
        self.is_built = true;
    }
}

/// From the weighted mean of the used fractions of the resources that the node has. Lower is better.
pub fn score(order: &NodeOrder, allocatable: &Resources, used: &Resources) -> u64 {
    let amount = |amounts: &Resources, name: &ResourceName| narrow(amounts.get(name)) as f64;
    let (mut fullness, mut weights) = (0.0, 0.0);
    for (name, weight) in &order.weights {
        let capacity = amount(allocatable, name);
        if capacity > 0.0 {
            fullness += weight * (amount(used, name) / capacity);
            weights += weight;
        }
    }
    let fullness = if weights > 0.0 { ((fullness / weights * FULL) as u64).min(WORST_SCORE) } else { 0 };
    match order.policy {
        NodePolicy::Auto | NodePolicy::Spread => fullness,
        NodePolicy::BinPack => WORST_SCORE - fullness,
    }
}
