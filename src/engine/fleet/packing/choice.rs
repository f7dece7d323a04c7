//! The choice among nodes for a pod that asks for accelerators.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{
    groups::{NodeGroups, NodeState},
    stranding::{Amounts, SizeMix},
};
use crate::engine::fleet::nodes::NodeId;

/// Compared field by field. Lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    preferences: u32,
    stranded: i64,
    kinds: usize,
    replicas: u32,
    fullness: Reverse<u64>,
    free: i64,
    by_name: u64,
}

/// The best of the nodes offered so far. The order of the offers does not matter.
pub struct Choice<'a> {
    request: Amounts,
    mix: &'a SizeMix,
    groups: &'a NodeGroups,
    /// How many pods of the same controller each node has.
    replicas: Option<&'a FxHashMap<NodeId, u32>>,
    best: Option<(Score, NodeId)>,
}

impl<'a> Choice<'a> {
    pub fn new(
        request: Amounts,
        mix: &'a SizeMix,
        groups: &'a NodeGroups,
        replicas: Option<&'a FxHashMap<NodeId, u32>>,
    ) -> Self {
        Self { request, mix, groups, replicas, best: None }
    }

    pub fn group_count(&self) -> usize {
        self.groups.iter().len()
    }

    /// `cost` is a node's cost in preferences, or `None` to pass it over, and `pass` tests the filters.
    pub fn offer_all(&mut self, cost: impl Fn(NodeId) -> Option<u32>, pass: impl Fn(NodeId) -> bool) {
        for (state, nodes) in self.groups.iter() {
            self.offer_group(state, nodes.iter().map(|(by_name, id)| (*by_name, *id)), &cost, &pass);
        }
    }

    pub fn offer(&mut self, id: NodeId, by_name: u64, cost: u32, pass: impl Fn(NodeId) -> bool) {
        if let Some(state) = self.groups.state(id) {
            self.offer_group(state, [(by_name, id)].into_iter(), |_| Some(cost), pass);
        }
    }

    /// For a share: what is left of the device that it best takes on a node.
    pub fn best_device(&self, id: NodeId) -> Option<i32> {
        let state = self.groups.state(id).filter(|state| state.free().covers(&self.request))?;
        self.mix.stranded_by(&self.request, state.free(), state.remainders()).1
    }

    /// For a pod without accelerators, whose CPU and memory can strand them too: the node where it strands the least.
    /// `first` wins ties. `key` is a node's place in the partition's order, or `None` to pass it over.
    pub fn least_stranding(
        &self,
        first: NodeId,
        key: impl Fn(NodeId) -> Option<u64>,
        pass: impl Fn(NodeId) -> bool,
    ) -> NodeId {
        let stranded = |state: &NodeState| {
            let fits = state.free().covers(&self.request);
            fits.then(|| self.mix.stranded_by(&self.request, state.free(), state.remainders()).0)
        };
        let Some(most @ 1..) = self.groups.state(first).and_then(stranded) else { return first };
        let mut best = ((most, 0), first);
        for (state, nodes) in self.groups.iter() {
            let Some(stranded) = stranded(state).filter(|it| *it < most && *it <= best.0.0) else { continue };
            for (score, id) in nodes.values().filter_map(|id| Some(((stranded, key(*id)?), *id))) {
                if score < best.0 && pass(id) {
                    best = (score, id);
                }
            }
        }
        best.1
    }

    pub fn best(&self) -> Option<NodeId> {
        self.best.map(|(_, id)| id)
    }

    /// `nodes` are in the order of their names.
    #[inline]
    fn offer_group(
        &mut self,
        state: &NodeState,
        nodes: impl Iterator<Item = (u64, NodeId)>,
        cost: impl Fn(NodeId) -> Option<u32>,
        pass: impl Fn(NodeId) -> bool,
    ) {
        if !state.free().covers(&self.request) {
            return;
        }
        let (stranded, (fullness, free)) = (
            self.mix.stranded_by(&self.request, state.free(), state.remainders()).0,
            state.fullness(&self.request),
        );
        let ideal = Score {
            preferences: 0,
            stranded,
            kinds: state.kinds(),
            replicas: 0,
            fullness: Reverse(fullness),
            free,
            by_name: 0,
        };
        if !self.is_beaten_by(ideal) {
            return;
        }
        for (by_name, id) in nodes {
            let Some(preferences) = cost(id) else { continue };
            if !self.is_beaten_by(Score { by_name, ..ideal }) {
                break;
            }
            let replicas = self.replicas.and_then(|it| it.get(&id)).copied().unwrap_or(0);
            let score = Score { preferences, replicas, by_name, ..ideal };
            if self.is_beaten_by(score) && pass(id) {
                self.best = Some((score, id));
            }
        }
    }

    fn is_beaten_by(&self, score: Score) -> bool {
        self.best.is_none_or(|(best, _)| score < best)
    }
}
