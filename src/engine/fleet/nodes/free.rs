//! The free room of each partition, brought up to date from the nodes that changed since it was last read.

use rustc_hash::FxHashMap;

use super::{
    id::{NodeId, NodeQueue},
    table::Nodes,
};
use crate::model::{Name, Resources};

#[derive(Clone, Default)]
pub struct FreeRoom {
    by_partition: FxHashMap<Name, Resources>,
    /// What each node adds to those sums.
    by_node: FxHashMap<NodeId, (Name, Resources)>,
    stale: NodeQueue,
}

impl FreeRoom {
    #[inline]
    pub fn note_changed(&mut self, id: NodeId) {
        self.stale.push(id);
    }

    pub fn of(&mut self, nodes: &Nodes, partition: &str) -> Resources {
        while let Some(id) = self.stale.pop() {
            if let Some((owner, free)) = self.by_node.remove(&id) {
                *self.by_partition.entry(owner).or_default() -= &free;
            }
            if let Some(owner) = &nodes[id].owner.owner {
                let free = nodes[id].free();
                *self.by_partition.entry(owner.clone()).or_default() += &free;
                self.by_node.insert(id, (owner.clone(), free));
            }
        }
        self.by_partition.get(partition).cloned().unwrap_or_default()
    }

    pub fn check_invariants(&self, nodes: &Nodes) {
        let (mut kept, mut fresh) = (self.clone(), Self::default());
        nodes.present().for_each(|(id, ..)| fresh.note_changed(id));
        for partition in nodes.present().filter_map(|(_, info, _)| info.owner.owner.as_ref()) {
            assert_eq!(kept.of(nodes, partition), fresh.of(nodes, partition), "the free room of {partition}");
        }
    }
}
