//! A partition's nodes that have free accelerators, grouped by their amounts, so that a group is scored once.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::stranding::{Amounts, Remainders};
use crate::{
    engine::fleet::{
        devices::Devices,
        nodes::{NodeId, NodeInfo},
    },
    model::ResourceName,
};

/// The fullness of a node whose accelerators are all in use.
const FULL: i128 = 1 << 20;

/// All that a node's score depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeState {
    free: Amounts,
    remainders: Remainders,
    /// The used share of each accelerator. `None` if the node has none.
    fullness: SmallVec<[Option<u32>; 2]>,
}

impl NodeState {
    /// `None` if no accelerator is free.
    pub fn of(accelerators: &[ResourceName], info: &NodeInfo, devices: &Devices) -> Option<Self> {
        let free =
            Some(Amounts::new(accelerators, |name| info.available(name))).filter(Amounts::has_devices)?;
        let share = |name| {
            Some((info.used.get(name) * FULL).checked_div(info.allocatable.get(name))?.min(FULL) as u32)
        };
        let mut remainders = Remainders::new();
        for (names, left) in info
            .node
            .iter()
            .filter(|_| !info.supply.own.is_zero())
            .flat_map(|node| devices.fractions_left(node))
        {
            let of =
                (0..).zip(accelerators).filter(|(_, name)| names.contains(name) && info.used.get(name) > 0);
            remainders.extend(of.map(|(index, _)| (index, left as i32)));
        }
        remainders.sort_unstable();
        Some(Self { free, remainders, fullness: accelerators.iter().map(share).collect() })
    }

    pub fn free(&self) -> &Amounts {
        &self.free
    }

    pub fn remainders(&self) -> &Remainders {
        &self.remainders
    }

    /// How many kinds of accelerator the node has, whether or not they are free.
    pub fn kinds(&self) -> usize {
        self.fullness.iter().flatten().count()
    }

    /// How full the node is, and how many devices it has free, of the accelerators that a pod asks for.
    pub fn fullness(&self, request: &Amounts) -> (u64, i64) {
        let all = self.fullness.iter().zip(self.free.devices()).zip(request.devices());
        all.filter(|(_, wanted)| **wanted > 0).fold((0, 0), |(shares, devices), ((share, free), _)| {
            (shares + u64::from(share.unwrap_or(0)), devices + i64::from(*free))
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeGroups {
    /// The nodes of each group, by their rank by name.
    groups: FxHashMap<NodeState, BTreeMap<u64, NodeId>>,
    states: FxHashMap<NodeId, NodeState>,
}

impl NodeGroups {
    /// A node's rank by name must not change.
    pub fn set(&mut self, id: NodeId, by_name: u64, state: Option<NodeState>) {
        if self.states.get(&id) == state.as_ref() {
            return;
        }
        if let Some(old) = self.states.remove(&id)
            && let Some(group) = self.groups.get_mut(&old)
        {
            group.remove(&by_name);
            if group.is_empty() {
                self.groups.remove(&old);
            }
        }
        if let Some(state) = state {
            self.groups.entry(state.clone()).or_default().insert(by_name, id);
            self.states.insert(id, state);
        }
    }

    pub fn state(&self, id: NodeId) -> Option<&NodeState> {
        self.states.get(&id)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&NodeState, &BTreeMap<u64, NodeId>)> {
        self.groups.iter()
    }
}
