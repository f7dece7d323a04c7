//! Constraint classes: the nodes that a set of rules allows, whatever runs on them.

use std::sync::Arc;

use fixedbitset::FixedBitSet;

use super::{
    NodeId,
    index::NodeIndex,
    interned::Interned,
    nodes::{Nodes, Slot},
    preferences::{NODE_AFFINITY_WEIGHT, TAINT_WEIGHT},
};
use crate::model::{
    Name,
    fleet::{Cause, Node, NodeRules, Taint},
};

slotmap::new_key_type! { pub struct ClassId; }

#[derive(PartialEq, Eq, Hash)]
pub struct ClassKey {
    /// `None` for nodes of any partition, or of none.
    pub partition: Option<Name>,
    pub rules: NodeRules,
    pub heeds_cordons: bool,
}

impl ClassKey {
    pub fn considers(&self, slot: &Slot) -> bool {
        self.partition.is_none() || self.partition == slot.owner.owner
    }

    /// The first rule that refuses a node, in kube-scheduler's order.
    pub fn objection(&self, node: &Node) -> Option<Cause> {
        let rules = &self.rules;
        if self.heeds_cordons && node.unschedulable && !rules.tolerates(&Taint::CORDON) {
            Some(Cause::Cordoned)
        } else if let Some(Taint { key, value, .. }) = rules.blocking_taint(node) {
            Some(Cause::Taint { key: key.clone(), value: value.clone() })
        } else if !rules.selects(node) {
            Some(Cause::NodeAffinity)
        } else {
            (!self.has_features(node)).then_some(Cause::Features)
        }
    }

    fn has_features(&self, node: &Node) -> bool {
        self.rules.features.iter().all(|feature| node.features.contains(feature))
    }
}

/// The nodes of a class.
pub struct Members {
    pub nodes: FixedBitSet,
    pub count: usize,
    /// Members that miss a preference which some other member meets, with what that costs them.
    pub penalties: Vec<(u32, FixedBitSet)>,
}

impl Members {
    fn build(key: &ClassKey, nodes: &Nodes, index: &mut NodeIndex) -> Self {
        let rules = &key.rules;
        let groups = index.groups(nodes);
        let mut set = match &key.partition {
            Some(partition) => groups.by_partition.get(partition).cloned().unwrap_or_default(),
            None => groups.present.clone(),
        };
        set.grow(nodes.span());
        let mut discouraged = FixedBitSet::new();
        for (taint, ids) in groups.by_taint.iter().filter(|(taint, _)| !rules.tolerates(taint)) {
            if taint.is_hard() {
                ids.iter().for_each(|id| set.remove(id.index()));
            } else {
                discouraged.extend(ids.iter().map(|id| id.index()));
            }
        }
        if key.heeds_cordons && !rules.tolerates(&Taint::CORDON) {
            groups.cordoned.iter().for_each(|id| set.remove(id.index()));
        }
        for requirement in &rules.selector.0 {
            index.narrow_by_label(nodes, &mut set, &requirement.key, &requirement.operator);
        }
        if let Some(required) = &rules.required {
            let mut any = FixedBitSet::new();
            required.0.iter().for_each(|term| any.union_with(&index.matching(nodes, &set, term)));
            set = any;
        }
        if !rules.features.is_empty() {
            let able = nodes.present().filter(|(_, _, node)| key.has_features(node));
            set.intersect_with(&able.map(|(id, ..)| id.index()).collect());
        }

        let count = set.count_ones(..);
        let tells_apart = |some: &FixedBitSet| (1..count).contains(&some.intersection_count(&set));
        let mut missed: Vec<(u64, FixedBitSet)> = Vec::new();
        for (weight, term) in rules.preferred.iter().filter(|(weight, _)| *weight > 0) {
            let mut others = set.clone();
            others.difference_with(&index.matching(nodes, &set, term));
            missed.extend(tells_apart(&others).then(|| (weight.unsigned_abs().into(), others)));
        }
        let total: u64 = missed.iter().map(|(weight, _)| weight).sum();
        let share = |weight: u64| (weight * u64::from(NODE_AFFINITY_WEIGHT) / total) as u32;
        let mut penalties: Vec<_> =
            missed.into_iter().map(|(weight, others)| (share(weight), others)).collect();
        penalties.extend(tells_apart(&discouraged).then_some((TAINT_WEIGHT, discouraged)));
        Self { nodes: set, count, penalties }
    }
}

/// The members of a class are worked out when it is first searched, and again after a node changes.
#[derive(Default)]
pub struct Classes(Interned<ClassId, ClassKey, Option<Arc<Members>>>);

impl Classes {
    pub fn acquire(&mut self, key: ClassKey) -> ClassId {
        self.0.share(&key).unwrap_or_else(|| self.0.insert(key, None))
    }

    pub fn release(&mut self, id: ClassId) {
        self.0.release(id);
    }

    pub fn key(&self, id: ClassId) -> &ClassKey {
        &self.0[id].key
    }

    pub fn forget_members(&mut self) {
        self.0.values_mut().for_each(|members| *members = None);
    }

    pub fn members(&mut self, id: ClassId, nodes: &Nodes, index: &mut NodeIndex) -> &Arc<Members> {
        let class = &mut self.0[id];
        class.value.get_or_insert_with(|| Arc::new(Members::build(&class.key, nodes, index)))
    }

    /// Asking about a single node does not build the whole class.
    pub fn admits(&self, id: ClassId, nodes: &Nodes, node: NodeId) -> bool {
        let (class, slot) = (&self.0[id], &nodes[node]);
        match &class.value {
            Some(members) => members.nodes.contains(node.index()),
            None => {
                class.key.considers(slot)
                    && slot.node.as_ref().is_some_and(|it| class.key.objection(it).is_none())
            }
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
