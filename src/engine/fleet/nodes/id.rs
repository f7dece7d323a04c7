//! The ids of nodes and allocations.

slotmap::new_key_type! {
    /// One pod's room on one node.
    pub struct AllocationId;
}

/// An index into the table of nodes. It depends on history, so no outcome may depend on the order of ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

impl NodeId {
    pub(in crate::engine::fleet) fn at(index: usize) -> Self {
        Self(index as u32)
    }

    pub(in crate::engine::fleet) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Nodes noted for later attention, each once.
#[derive(Clone, Default)]
pub struct NodeQueue {
    queued: fixedbitset::FixedBitSet,
    ids: Vec<NodeId>,
}

impl NodeQueue {
    #[inline]
    pub fn push(&mut self, id: NodeId) {
        if !self.contains(id) {
            self.queued.grow_and_insert(id.index());
            self.ids.push(id);
        }
    }

    #[inline]
    pub fn contains(&self, id: NodeId) -> bool {
        self.queued.contains(id.index())
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    #[inline]
    pub fn pop(&mut self) -> Option<NodeId> {
        self.ids.pop().inspect(|id| self.queued.remove(id.index()))
    }

    pub fn take(&mut self) -> Vec<NodeId> {
        std::iter::from_fn(|| self.pop()).collect()
    }
}
