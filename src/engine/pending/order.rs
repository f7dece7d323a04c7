//! The buckets in order. Each branch keeps its ready children and buckets sorted, so the next one to try is
//! known at the root.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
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

/// A branch exists here while some bucket is below it.
#[derive(Clone)]
struct Node {
    branch: Branch,
    parent: Option<NodeKey>,
    children: u32,
    buckets: BTreeMap<Rank, BucketKey>,
    ready_buckets: BTreeMap<Rank, BucketKey>,
    /// Each with the first ready bucket below it.
    ready_children: BTreeMap<BranchRank, BucketKey>,
    /// Its entry in its parent's `ready_children`, while anything below it is ready.
    first: Option<(BranchRank, BucketKey)>,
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
        let node = self.by_branch.get(&Branch { queue: root, user: None })?;
        self.nodes[*node].first.as_ref().map(|(_, bucket)| *bucket)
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
        if let Some((_, old, _)) = old.as_ref().filter(|(_, _, was_ready)| *was_ready) {
            node.ready_buckets.remove(old);
        }
        node.ready_buckets.extend(is_ready.then(|| (rank.clone(), key)));
        if old.as_ref().is_none_or(|(_, old, _)| *old != rank) {
            old.and_then(|(_, old, _)| node.buckets.remove(&old));
            node.buckets.insert(rank, key);
        }
        self.mark(node_key);
    }

    pub fn remove(&mut self, key: BucketKey) {
        let Some((node, rank, _)) = self.places.remove(key) else { return };
        self.nodes[node].buckets.remove(&rank);
        self.nodes[node].ready_buckets.remove(&rank);
        self.mark(node);
    }

    fn node(&mut self, branch: Branch, queues: &Queues) -> NodeKey {
        if let Some(key) = self.by_branch.get(&branch) {
            return *key;
        }
        let parent = branch.parent(queues).map(|parent| self.node(parent, queues));
        parent.into_iter().for_each(|parent| self.nodes[parent].children += 1);
        let (buckets, ready_buckets, ready_children) = Default::default();
        let node = Node {
            branch: branch.clone(),
            parent,
            children: 0,
            buckets,
            ready_buckets,
            ready_children,
            first: None,
        };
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
        let (node, nothing) = (&mut self.nodes[key], Resources::default());
        let child = node.ready_children.first_key_value().map(|(rank, bucket)| (rank.clone(), *bucket));
        let own = || node.ready_buckets.first_key_value().map(|(rank, it)| (BranchRank::of_pod(rank), *it));
        // A bucket or queue that is gone is still named by a branch that is marked, and will pass here again.
        let first =
            child.or_else(own).filter(|_| queues.get(node.branch.queue).is_some()).map(|(rank, bucket)| {
                let request = buckets.get(bucket).map_or(&nothing, |bucket| &bucket.request);
                (rank.within(queues, &node.branch, node.branch.used(queues), request), bucket)
            });
        let (parent, is_empty) = (node.parent, node.buckets.is_empty() && node.children == 0);
        if first != node.first {
            let old = std::mem::replace(&mut node.first, first.clone());
            if let Some(siblings) = parent.map(|parent| &mut self.nodes[parent].ready_children) {
                // A pod that moved to a sibling may have given that the very same rank already.
                if let Some((rank, _)) = old.filter(|(rank, bucket)| siblings.get(rank) == Some(bucket)) {
                    siblings.remove(&rank);
                }
                siblings.extend(first);
            }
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
            assert_eq!((&mine.buckets, &mine.ready_buckets), (&right.buckets, &right.ready_buckets));
            assert_eq!((&mine.ready_children, &mine.first), (&right.ready_children, &right.first));
        }
    }
}
