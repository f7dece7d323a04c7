//! The buckets in order. Each branch knows the first of its ready children and buckets, so the next one to try is
//! known at the root.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use keyed_priority_queue::KeyedPriorityQueue;
use rustc_hash::{FxBuildHasher, FxHashMap};
use slotmap::{SecondaryMap, SlotMap};

use super::{
    bucket::{Bucket, Status},
    rank::{Branch, BranchRank, Rank},
};
use crate::{
    engine::{
        keys::{BucketKey, QueueKey},
        queues::Queues,
    },
    model::Resources,
};

slotmap::new_key_type! { struct NodeKey; }

/// A heap whose first key is the one of the least rank.
type Heap<K, R> = KeyedPriorityQueue<K, Reverse<R>, FxBuildHasher>;

/// A branch exists here while some bucket is below it.
#[derive(Clone)]
struct Node {
    branch: Branch,
    parent: Option<NodeKey>,
    children: u32,
    buckets: BTreeMap<Rank, BucketKey>,
    ready_buckets: Heap<BucketKey, Rank>,
    /// Each with the first ready bucket below it.
    ready_children: Heap<NodeKey, (BranchRank, BucketKey)>,
}

impl Node {
    /// The first ready bucket below, with the rank that it brings to this branch.
    fn first(&self) -> Option<(BranchRank, BucketKey)> {
        let own = || self.ready_buckets.peek().map(|(key, rank)| (BranchRank::of_pod(&rank.0), *key));
        self.ready_children.peek().map(|(_, first)| first.0.clone()).or_else(own)
    }
}

#[derive(Clone, Default)]
pub struct Order {
    nodes: SlotMap<NodeKey, Node>,
    by_branch: FxHashMap<Branch, NodeKey>,
    /// Where each bucket stands, and whether it is among the ready ones.
    places: SecondaryMap<BucketKey, (NodeKey, Rank, bool)>,
    unranked: Vec<NodeKey>,
    are_all_unranked: bool,
}

impl Order {
    /// Right only after [`Self::rank_branches`].
    pub fn first_ready(&self, root: QueueKey) -> Option<BucketKey> {
        let node = &self.nodes[*self.by_branch.get(&Branch { queue: root, user: None })?];
        let below = node.ready_children.peek().map(|(_, Reverse((_, bucket)))| bucket);
        below.or_else(|| node.ready_buckets.peek().map(|(bucket, _)| bucket)).copied()
    }

    /// Each branch that has buckets of its own, with those in order. The branches are in no order.
    pub fn branches(&self) -> impl Iterator<Item = (&Branch, impl Iterator<Item = BucketKey>)> {
        let nodes = self.nodes.values().filter(|node| !node.buckets.is_empty());
        nodes.map(|node| (&node.branch, node.buckets.values().copied()))
    }

    /// Puts a bucket where its first pod and its status have it now.
    pub fn place(&mut self, key: BucketKey, bucket: &Bucket, queues: &Queues) {
        let (rank, is_ready) = (bucket.rank(queues, None), bucket.status == Status::Ready);
        let node_key = match self.places.get(key) {
            Some((_, known, was_ready)) if (known, *was_ready) == (&rank, is_ready) => return,
            Some((node, ..)) => *node,
            None => self.node(Branch::of(&bucket.id.account), queues),
        };
        let old = self.places.insert(key, (node_key, rank.clone(), is_ready));
        let node = &mut self.nodes[node_key];
        if is_ready {
            node.ready_buckets.push(key, Reverse(rank.clone()));
        } else {
            node.ready_buckets.remove(&key);
        }
        if old.as_ref().is_none_or(|(_, old, _)| *old != rank) {
            old.and_then(|(_, old, _)| node.buckets.remove(&old));
            node.buckets.insert(rank, key);
        }
        self.mark(node_key);
    }

    pub fn remove(&mut self, key: BucketKey) {
        let Some((node, rank, _)) = self.places.remove(key) else { return };
        self.nodes[node].buckets.remove(&rank);
        self.nodes[node].ready_buckets.remove(&key);
        self.mark(node);
    }

    fn node(&mut self, branch: Branch, queues: &Queues) -> NodeKey {
        if let Some(key) = self.by_branch.get(&branch) {
            return *key;
        }
        let parent = branch.parent(queues).map(|parent| self.node(parent, queues));
        parent.into_iter().for_each(|parent| self.nodes[parent].children += 1);
        let (buckets, ready_buckets, ready_children) = Default::default();
        let node =
            Node { branch: branch.clone(), parent, children: 0, buckets, ready_buckets, ready_children };
        *self.by_branch.entry(branch).or_insert(self.nodes.insert(node))
    }

    fn mark(&mut self, node: NodeKey) {
        if self.unranked.last() != Some(&node) {
            self.unranked.push(node);
        }
    }

    /// Notes that the share or the settings of a branch, and so of its ancestors, have changed.
    pub fn mark_branch(&mut self, branch: Branch, queues: &Queues) {
        let mut upwards = std::iter::successors(Some(branch), |branch| branch.parent(queues));
        if let Some(node) = upwards.find_map(|branch| self.by_branch.get(&branch).copied()) {
            self.mark(node);
        }
    }

    /// Notes a change that moves every branch.
    pub fn mark_all(&mut self) {
        self.are_all_unranked = true;
    }

    /// Puts each marked branch, and its ancestors, back in order.
    pub fn rank_branches(&mut self, buckets: &SlotMap<BucketKey, Bucket>, queues: &Queues) {
        if std::mem::take(&mut self.are_all_unranked) {
            self.unranked = self.nodes.keys().collect();
        }
        self.unranked.sort_unstable();
        self.unranked.dedup();
        while let Some(marked) = self.unranked.pop() {
            let mut next = self.nodes.contains_key(marked).then_some(marked);
            while let Some(key) = next {
                next = self.nodes[key].parent;
                self.rank_branch(key, buckets, queues);
            }
        }
    }

    fn rank_branch(&mut self, key: NodeKey, buckets: &SlotMap<BucketKey, Bucket>, queues: &Queues) {
        let (node, nothing) = (&self.nodes[key], Resources::default());
        let (parent, is_empty) = (node.parent, node.buckets.is_empty() && node.children == 0);
        if let Some(parent) = parent {
            // A bucket or queue that is gone is still named by a branch that is marked, and will pass here again.
            let first =
                node.first().filter(|_| queues.get(node.branch.queue).is_some()).map(|(rank, bucket)| {
                    let request = buckets.get(bucket).map_or(&nothing, |bucket| &bucket.request);
                    (rank.within(queues, &node.branch, node.branch.used(queues), request), bucket)
                });
            let siblings = &mut self.nodes[parent].ready_children;
            match first {
                Some(first) => siblings.push(key, Reverse(first)),
                None => siblings.remove(&key),
            };
        }
        if is_empty && let Some(node) = self.nodes.remove(key) {
            self.by_branch.remove(&node.branch);
            parent.into_iter().for_each(|parent| self.nodes[parent].children -= 1);
        }
    }

    /// Panics unless every bucket and branch stands where it would if the order were built afresh.
    pub fn check_invariants(&self, buckets: &SlotMap<BucketKey, Bucket>, queues: &Queues) {
        let mut fresh = Self::default();
        buckets.iter().for_each(|(key, bucket)| fresh.place(key, bucket, queues));
        fresh.rank_branches(buckets, queues);
        assert_eq!(self.nodes.len(), fresh.nodes.len());
        for (mine, right) in self.nodes.values().map(|it| (it, &fresh.nodes[fresh.by_branch[&it.branch]])) {
            let [mine, right] = [mine, right].map(|node| {
                let buckets: BTreeMap<_, _> = node.ready_buckets.iter().collect();
                let children: BTreeSet<_> = node.ready_children.iter().map(|(_, first)| first).collect();
                (&node.buckets, buckets, children, node.ready_children.len(), node.first())
            });
            assert_eq!(mine, right);
        }
    }
}
