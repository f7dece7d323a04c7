//! Nodes by label, taint and partition. Built on demand, and dropped whole when a node changes.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::{NodeId, nodes::Nodes};
use crate::model::{
    Name, Operator,
    fleet::{NodeTerm, Taint},
};

/// The nodes that share one value of a label, as a number that is good within its [`Column`].
pub type Domain = u32;

/// One label across all nodes.
#[derive(Default)]
pub struct Column {
    by_value: FxHashMap<Name, Domain>,
    members: Vec<Vec<NodeId>>,
    by_node: Vec<Option<Domain>>,
}

impl Column {
    fn build(nodes: &Nodes, key: &str) -> Self {
        let mut column = Self { by_node: vec![None; nodes.span()], ..Self::default() };
        for (id, _, node) in nodes.present() {
            let Some(value) = node.labels.get(key) else { continue };
            let domain = *column.by_value.entry(value.clone()).or_insert_with(|| {
                column.members.push(Vec::new());
                column.members.len() as Domain - 1
            });
            column.members[domain as usize].push(id);
            column.by_node[id.index()] = Some(domain);
        }
        column
    }

    #[inline]
    pub fn domain_of(&self, id: NodeId) -> Option<Domain> {
        *self.by_node.get(id.index())?
    }

    pub fn nodes_with(&self, value: &str) -> &[NodeId] {
        self.by_value.get(value).map_or(&[], |domain| &self.members[*domain as usize])
    }

    pub fn values(&self) -> impl Iterator<Item = (&Name, &[NodeId])> {
        self.by_value.iter().map(|(value, domain)| (value, self.members[*domain as usize].as_slice()))
    }

    /// How many domains have a node in `scope`.
    pub fn domains_in(&self, scope: &FixedBitSet) -> usize {
        self.members.iter().filter(|members| members.iter().any(|id| scope.contains(id.index()))).count()
    }

    /// Narrows `set` to the nodes whose label passes a test.
    fn narrow(&self, set: &mut FixedBitSet, test: &Operator) {
        // Only the nodes whose verdict differs from that of a node without the label need be visited.
        let unlabelled_pass = test.accepts(None);
        let mut exceptions = FixedBitSet::with_capacity(set.len());
        let mut except = |ids: &[NodeId]| exceptions.extend(ids.iter().map(|id| id.index()));
        match test {
            Operator::In(values) | Operator::NotIn(values) => {
                values.iter().for_each(|it| except(self.nodes_with(it)))
            }
            Operator::Exists | Operator::DoesNotExist => self.members.iter().for_each(|ids| except(ids)),
            Operator::Gt(_) | Operator::Lt(_) => {
                self.values().filter(|(value, _)| test.accepts(Some(value))).for_each(|(_, ids)| except(ids));
            }
        }
        if unlabelled_pass { set.difference_with(&exceptions) } else { set.intersect_with(&exceptions) }
    }
}

#[derive(Default)]
pub struct NodeIndex {
    columns: FxHashMap<Name, Arc<Column>>,
    groups: Option<Groups>,
}

#[derive(Default)]
pub struct Groups {
    pub present: FixedBitSet,
    pub by_partition: FxHashMap<Name, FixedBitSet>,
    pub by_taint: FxHashMap<Taint, Vec<NodeId>>,
    pub cordoned: Vec<NodeId>,
}

impl NodeIndex {
    pub fn column(&mut self, nodes: &Nodes, key: &Name) -> Arc<Column> {
        // Pods can name any number of keys that no node has, so those are not remembered.
        if !nodes.have_label(key) {
            return Arc::default();
        }
        self.columns.entry(key.clone()).or_insert_with(|| Arc::new(Column::build(nodes, key))).clone()
    }

    pub fn groups(&mut self, nodes: &Nodes) -> &Groups {
        self.groups.get_or_insert_with(|| {
            let mut groups = Groups::default();
            for (id, slot, node) in nodes.present() {
                groups.present.grow_and_insert(id.index());
                if let Some(owner) = &slot.owner.owner {
                    groups.by_partition.entry(owner.clone()).or_default().grow_and_insert(id.index());
                }
                for taint in &node.taints {
                    groups.by_taint.entry(taint.clone()).or_default().push(id);
                }
                groups.cordoned.extend(node.unschedulable.then_some(id));
            }
            groups
        })
    }

    pub fn narrow_by_label(&mut self, nodes: &Nodes, set: &mut FixedBitSet, key: &Name, test: &Operator) {
        self.column(nodes, key).narrow(set, test);
    }

    /// The nodes of `set` that match a term.
    pub fn matching(&mut self, nodes: &Nodes, set: &FixedBitSet, term: &NodeTerm) -> FixedBitSet {
        let mut set = set.clone();
        for test in &term.name {
            let passes = |id: &NodeId| set.contains(id.index()) && test.accepts(Some(&nodes[*id].name));
            set = match test {
                Operator::In(names) => names
                    .iter()
                    .filter_map(|name| nodes.find(name))
                    .filter(passes)
                    .map(NodeId::index)
                    .collect(),
                _ => set.ones().map(NodeId::at).filter(passes).map(NodeId::index).collect(),
            };
        }
        for requirement in &term.labels.0 {
            self.narrow_by_label(nodes, &mut set, &requirement.key, &requirement.operator);
        }
        set
    }
}
