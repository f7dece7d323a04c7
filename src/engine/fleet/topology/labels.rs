//! Nodes by the value of one label.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::{
    engine::fleet::nodes::{NodeId, Nodes},
    model::{Name, Operator},
};

/// The nodes that share one value of a label, as a number that is good within its [`LabelIndex`].
pub type DomainId = u32;

/// One label across all nodes.
#[derive(Default)]
pub struct LabelIndex {
    by_value: FxHashMap<Name, DomainId>,
    members: Vec<Vec<NodeId>>,
    by_node: Vec<Option<DomainId>>,
}

impl LabelIndex {
    pub fn build(nodes: &Nodes, key: &str) -> Self {
        let mut index = Self { by_node: vec![None; nodes.span()], ..Self::default() };
        for (id, _, node) in nodes.present() {
            let Some(value) = node.labels.get(key) else { continue };
            let domain = *index.by_value.entry(value.clone()).or_insert_with(|| {
                index.members.push(Vec::new());
                index.members.len() as DomainId - 1
            });
            index.members[domain as usize].push(id);
            index.by_node[id.index()] = Some(domain);
        }
        index
    }

    #[inline]
    pub fn domain_of(&self, id: NodeId) -> Option<DomainId> {
        *self.by_node.get(id.index())?
    }

    pub fn domain_with(&self, value: &str) -> Option<DomainId> {
        self.by_value.get(value).copied()
    }

    pub fn nodes_with(&self, value: &str) -> &[NodeId] {
        self.by_value.get(value).map_or(&[], |domain| &self.members[*domain as usize])
    }

    fn values(&self) -> impl Iterator<Item = (&Name, &[NodeId])> {
        self.by_value.iter().map(|(value, domain)| (value, self.members[*domain as usize].as_slice()))
    }

    /// How many domains have a node in `scope`.
    pub fn domains_in(&self, scope: &FixedBitSet) -> usize {
        self.members.iter().filter(|members| members.iter().any(|id| scope.contains(id.index()))).count()
    }

    /// Narrows `set` to the nodes whose label passes a test.
    pub fn narrow(&self, set: &mut FixedBitSet, test: &Operator) {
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
