//! Each partition's nodes in the order of its `nodeOrder`.
//!
//! The order is brought up to date only when it is about to be searched, so a trial that suspends and
//! resumes thousands of allocations pays nothing for it.

use std::collections::BTreeSet;

use super::{
    id::{NodeId, NodeQueue},
    info::NodeInfo,
    room::{Axes, Room, RoomTree, narrow},
    table::Nodes,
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
/// Under `Auto`, the top three bits of a score keep pods off accelerators: each kind that a node has adds one,
/// and one more unless all its devices are in use.
const TIER_SHIFT: u32 = u64::BITS - RANK_BITS - 3;
/// An extended resource of which no node has fewer than this is a count of slots, not of accelerators.
const PLENTIFUL: i128 = 100;

#[derive(Clone, Default)]
pub struct Ranking {
    axes: Axes,
    partitions: Vec<PartitionRanking>,
    /// By node id. Meaningful only for nodes that are present.
    ranks: Vec<Rank>,
    /// Nodes whose use has changed since they were ranked.
    stale: NodeQueue,
    is_built: bool,
    build: u64,
}

#[derive(Clone)]
struct PartitionRanking {
    /// `None` for nodes that no partition owns.
    name: Option<Name>,
    order: NodeOrder,
    /// Sorted. Empty unless the order is `Auto`.
    accelerators: Vec<ResourceName>,
    tree: RoomTree<NodeId>,
}

impl PartitionRanking {
    fn new(name: Option<Name>, order: NodeOrder, nodes: &Nodes) -> Self {
        let is_auto = name.is_some() && order.policy == NodePolicy::Auto;
        let owned = nodes.present().filter(|(_, info, _)| is_auto && info.owner.owner == name);
        let amounts = owned.flat_map(|(_, info, _)| info.allocatable.extended());
        let scarce: BTreeSet<_> = amounts
            .filter(|(name, amount)| *amount < PLENTIFUL * name.unit())
            .map(|(name, _)| name)
            .collect();
        Self { accelerators: scarce.into_iter().cloned().collect(), name, order, tree: RoomTree::default() }
    }

    #[inline]
    fn key(&self, info: &NodeInfo, by_name: u64) -> u64 {
        let mut score = score(&self.order, &info.allocatable, &info.used);
        if !self.accelerators.is_empty() {
            let amounts =
                self.accelerators.iter().map(|name| (info.allocatable.get(name), info.used.get(name)));
            let tier: u64 = amounts.map(|(has, used)| u64::from(has > 0) + u64::from(has > used)).sum();
            score = tier.min(7) << TIER_SHIFT | score.min((1 << TIER_SHIFT) - 1);
        }
        score << RANK_BITS | by_name
    }
}

#[derive(Clone, Copy, Default)]
pub struct Rank {
    pub key: u64,
    pub room: Room,
    partition: usize,
}

impl Rank {
    pub fn by_name(&self) -> u64 {
        self.key & RANK_MASK
    }
}

impl Ranking {
    /// The nodes, their owners, their extended resources or a partition's `nodeOrder` have changed.
    pub fn invalidate(&mut self) {
        self.is_built = false;
    }

    #[inline]
    pub fn note_changed(&mut self, id: NodeId) {
        self.stale.push(id);
    }

    pub fn axes(&self) -> &Axes {
        &self.axes
    }

    /// A request as a vector. Its resources get axes of their own, while some are left.
    pub fn measure(&mut self, nodes: &Nodes, request: &Resources) -> Room {
        for (name, _) in request.iter().filter(|(name, _)| matches!(name, ResourceName::Other(_))) {
            if nodes.offer(name) && self.axes.assign(name) {
                self.invalidate();
            }
        }
        self.axes.of(request)
    }

    pub fn rank(&self, id: NodeId) -> &Rank {
        &self.ranks[id.index()]
    }

    pub fn tree(&self, partition: &Name) -> Option<&RoomTree<NodeId>> {
        Some(&self.partition(partition)?.tree)
    }

    /// The resources that `Auto` packs in a partition.
    pub fn accelerators(&self, partition: &Name) -> &[ResourceName] {
        self.partition(partition).map_or(&[], |it| &it.accelerators)
    }

    /// Changes whenever the accelerators or the ranks by name may have.
    pub fn build(&self) -> u64 {
        self.build
    }

    fn partition(&self, name: &Name) -> Option<&PartitionRanking> {
        self.partitions.iter().find(|it| it.name.as_ref() == Some(name))
    }

    /// Must be called before anything but the axes is read.
    pub fn refresh(&mut self, nodes: &Nodes, policy: &Tree) {
        if !self.is_built {
            self.rebuild(nodes, policy);
        }
        while let Some(id) = self.stale.pop() {
            let info = &nodes[id];
            if info.node.is_none() {
                continue;
            }
            let old = &mut self.ranks[id.index()];
            let partition = &mut self.partitions[old.partition];
            let key = partition.key(info, old.by_name());
            let room = self.axes.available(info);
            if (key, room) != (old.key, old.room) {
                partition.tree.remove(old.key);
                partition.tree.insert(key, room, id);
                (old.key, old.room) = (key, room);
            }
        }
    }

    fn rebuild(&mut self, nodes: &Nodes, policy: &Tree) {
        let owned =
            policy.partitions().map(|partition| (Some(partition.name.clone()), partition.node_order.clone()));
        self.partitions = std::iter::once((None, NodeOrder::default()))
            .chain(owned)
            .map(|(name, order)| PartitionRanking::new(name, order, nodes))
            .collect();
        self.ranks.resize(nodes.span(), Rank::default());
        for (by_name, id) in (0..).zip(nodes.present_by_name()) {
            let info = &nodes[id];
            let partition = self.partitions.iter().position(|it| it.name == info.owner.owner).unwrap_or(0);
            let key = self.partitions[partition].key(info, by_name);
            let room = self.axes.available(info);
            self.partitions[partition].tree.insert(key, room, id);
            self.ranks[id.index()] = Rank { key, room, partition };
        }
        self.stale = NodeQueue::default();
        self.is_built = true;
        self.build += 1;
    }

    pub fn check_invariants(&self, nodes: &Nodes, policy: &Tree) {
        let [kept, rebuilt] = [self.is_built, false].map(|is_built| {
            let mut copy = Self { is_built, ..self.clone() };
            copy.refresh(nodes, policy);
            let ranked = copy.partitions.iter().flat_map(|it| it.tree.covering(&Room::LEAST));
            ranked.map(|id| (id, copy.rank(id).key, copy.rank(id).room)).collect::<Vec<_>>()
        });
        assert_eq!(kept, rebuilt, "the order of the nodes");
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
