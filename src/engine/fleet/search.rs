//! The questions asked about a shape: which node is best, does this one do, and why does none.

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc};

use super::{Fleet, NodeId, ShapeId, classes::Members, preferences::Preferences, room::Room};
use crate::model::{
    Name,
    fleet::{Cause, Diagnosis},
};

/// How many more nodes are weighed for preferences once one has been found to fit. It is above the size
/// of cluster that Kubernetes supports, so there the choice is exact.
const MOST_WEIGHED: usize = 8192;

/// The nodes that a search looks at.
struct Field<'a> {
    partition: Option<&'a Name>,
    members: &'a Members,
    /// A further limit.
    only: Option<&'a [NodeId]>,
    need: &'a Room,
}

impl Fleet {
    /// The best node that can take the shape now, among those with a given label if `within` names one.
    pub fn find(&mut self, id: ShapeId, within: Option<(&Name, &Name)>) -> Option<NodeId> {
        let concerning = self.prepare(id);
        let members = self.prepare_search(id);
        let column = within.map(|(key, value)| (self.index.column(&self.nodes, key), value));
        let only = column.as_ref().map(|(column, value)| column.nodes_with(value));
        let filters = self.filters(id, &concerning);
        filters.needs.as_ref().ok()?;
        let (key, shape) = (filters.key, filters.shape);
        let preferences = Preferences::new(&self.tallies, &members, key, shape, &concerning);
        let field = Field { partition: key.partition.as_ref(), members: &members, only, need: &shape.need };
        self.best(&field, |node| preferences.cost(node), |node| filters.pass(node))
    }

    /// Whether a node passes every filter now.
    pub fn fits(&mut self, id: ShapeId, node: NodeId) -> bool {
        let concerning = self.prepare(id);
        let filters = self.filters(id, &concerning);
        filters.in_class(node) && filters.pass(node)
    }

    /// Whether a node passes the filters that no pod's leaving can change.
    pub fn could_fit(&mut self, id: ShapeId, node: NodeId) -> bool {
        let concerning = self.prepare(id);
        let filters = self.filters(id, &concerning);
        filters.in_class(node) && filters.could_pass(node)
    }

    /// Every node that [could fit](Self::could_fit), by name.
    pub fn candidates(&mut self, id: ShapeId) -> Vec<NodeId> {
        let concerning = self.prepare(id);
        let members = self.members(id);
        let filters = self.filters(id, &concerning);
        self.nodes()
            .filter(|node| members.nodes.contains(node.index()) && filters.could_pass(*node))
            .collect()
    }

    /// Why the nodes of the shape's partition refuse it. This looks at every one of them.
    pub fn diagnose(&mut self, id: ShapeId) -> Diagnosis {
        let concerning = self.prepare(id);
        self.members(id);
        let filters = self.filters(id, &concerning);
        let class = self.classes.key(filters.shape.class);
        let (mut nodes, mut causes) = (0, BTreeMap::<Cause, u32>::new());
        for (id, _, node) in self.nodes.present().filter(|(_, slot, _)| class.considers(slot)) {
            nodes += 1;
            if filters.needs.is_ok() {
                filters.explain(id, node, |cause| *causes.entry(cause).or_default() += 1);
            }
        }
        causes.extend(filters.needs.err().map(|problem| (Cause::Claims(problem), nodes)));
        Diagnosis { nodes, causes: causes.into_iter().collect() }
    }

    /// Whether some node would take the shape but for its neighbours or its storage.
    pub(super) fn has_room_somewhere(&mut self, id: ShapeId) -> bool {
        let concerning = self.prepare(id);
        let members = self.prepare_search(id);
        let filters = self.filters(id, &concerning);
        let partition = filters.key.partition.as_ref();
        let field = Field { partition, members: &members, only: None, need: &filters.shape.need };
        self.best(&field, |_| 0, |node| filters.has_room(node)).is_some()
    }

    pub(super) fn members(&mut self, id: ShapeId) -> Arc<Members> {
        self.drop_stale_index();
        self.classes.members(self.shapes[id].value.class, &self.nodes, &mut self.index).clone()
    }

    fn prepare_search(&mut self, id: ShapeId) -> Arc<Members> {
        self.order.refresh(&self.nodes, &self.tree);
        self.members(id)
    }

    /// The node that passes with the least cost, and among those the first in its partition's order.
    #[inline]
    fn best(
        &self,
        field: &Field<'_>,
        cost: impl Fn(NodeId) -> u32,
        pass: impl Fn(NodeId) -> bool,
    ) -> Option<NodeId> {
        let mut best: Option<((u32, u64), NodeId)> = None;
        let mut consider = |key: u64, node: NodeId| {
            let rank = (cost(node), key);
            if best.is_none_or(|(best, _)| rank < best) && pass(node) {
                best = Some((rank, node));
            }
            best.map(|((cost, _), _)| cost)
        };
        let is_member = |node: &NodeId| field.members.nodes.contains(node.index());
        // A walk meets one of k members within about n/k steps, and trying them all takes k.
        let are_many = field.members.count.saturating_pow(2) > 4 * self.nodes.span();
        if let Some(tree) =
            field.partition.filter(|_| are_many && field.only.is_none()).and_then(|it| self.order.tree(it))
        {
            let mut weighed = 0;
            tree.walk(field.need, |key, node| {
                let cost = if is_member(&node) { consider(key, node) } else { None };
                weighed += usize::from(cost.is_some());
                if cost == Some(0) || weighed > MOST_WEIGHED {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            });
        } else {
            let visit = |node: NodeId| {
                let standing = self.order.standing(node);
                if standing.room.covers(field.need) {
                    consider(standing.key, node);
                }
            };
            match field.only {
                Some(only) => only.iter().copied().filter(is_member).for_each(visit),
                None => field.members.nodes.ones().map(NodeId::at).for_each(visit),
            }
        }
        best.map(|(_, node)| node)
    }
}
