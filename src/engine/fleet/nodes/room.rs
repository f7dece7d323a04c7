//! Amounts of resources as short vectors, and an ordered tree that skips whatever lacks the room.
//!
//! A [`Room`] is rounded, but monotonically: if a request fits a node, its vector fits the node's too. So
//! the tree never skips a node that fits, and the caller tests exactly those that it visits.

use std::ops::ControlFlow;

use super::info::NodeInfo;
use crate::model::{ResourceName, Resources};

const AXES: usize = 8;
const FIRST_NAMED_AXIS: usize = 5;
const BYTES_PER_GIB: f32 = (1 << 30) as f32;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Room([f32; AXES]);

impl Room {
    /// Every room covers it.
    pub const LEAST: Self = Self([f32::NEG_INFINITY; AXES]);

    #[inline]
    pub fn covers(&self, need: &Self) -> bool {
        self.0.iter().zip(&need.0).fold(true, |all, (have, need)| all & (have >= need))
    }

    /// Turns "at least" into "at most", for a tree of needs that is searched with what is free.
    pub fn negated(self) -> Self {
        Self(self.0.map(|axis| -axis))
    }

    /// Grows with the amount of CPU.
    pub fn size(&self) -> u32 {
        self.0[0].to_bits()
    }

    #[inline]
    fn max(self, other: Self) -> Self {
        Self(std::array::from_fn(
            |axis| if self.0[axis] > other.0[axis] { self.0[axis] } else { other.0[axis] },
        ))
    }
}

/// Which resources besides CPU, memory and pod slots have an axis. This affects only speed.
#[derive(Clone, Default)]
pub struct Axes(Vec<ResourceName>);

impl Axes {
    /// Gives a resource an axis if it has none and one is left, and says whether it did.
    pub fn assign(&mut self, name: &ResourceName) -> bool {
        let assigned = FIRST_NAMED_AXIS + self.0.len() < AXES && !self.0.contains(name);
        if assigned {
            self.0.push(name.clone());
        }
        assigned
    }

    pub fn of(&self, amounts: &Resources) -> Room {
        self.measure(|name| amounts.get(name))
    }

    pub fn available(&self, node: &NodeInfo) -> Room {
        self.measure(|name| node.available(name))
    }

    #[inline]
    fn measure(&self, amount: impl Fn(&ResourceName) -> i128) -> Room {
        let axis = |name: &ResourceName| narrow(amount(name)) as f32;
        let (cpu, memory, pods) =
            (axis(&ResourceName::Cpu), axis(&ResourceName::Memory), axis(&ResourceName::Pods));
        // One node with spare CPU and another with spare memory would make their subtree look roomy. These
        // axes are large only where a single node has both, and a pod slot too.
        let both =
            |gib_per_cpu: f32| cpu.min(memory * (1000.0 / gib_per_cpu / BYTES_PER_GIB)).min(pods * 1e12);
        let mut room = [cpu, memory, pods, both(2.0), both(8.0), 0.0, 0.0, 0.0];
        for (slot, name) in room[FIRST_NAMED_AXIS..].iter_mut().zip(&self.0) {
            *slot = axis(name);
        }
        Room(room)
    }
}

/// Converting 128 bits to a float is slow, and real amounts fit in 64.
#[inline]
pub fn narrow(amount: i128) -> i64 {
    amount.clamp(0, i64::MAX.into()) as i64
}

/// A B-tree of values under distinct keys, in which each subtree knows its largest room.
///
/// Branches that become empty are dropped, but thin ones are not merged: height stays logarithmic in the
/// number of insertions all the same.
#[derive(Clone)]
pub struct RoomTree<T>(Vec<Item<T>>);

#[derive(Clone)]
struct Item<T> {
    /// For a branch, its last key.
    key: u64,
    room: Room,
    below: Below<T>,
}

#[derive(Clone)]
enum Below<T> {
    Value(T),
    Branch(Vec<Item<T>>),
}

const FANOUT: usize = 16;

impl<T> Default for RoomTree<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> RoomTree<T> {
    pub fn insert(&mut self, key: u64, room: Room, value: T) {
        if let Some(upper) = insert(&mut self.0, Item { key, room, below: Below::Value(value) }) {
            self.0 = vec![Item::branch(std::mem::take(&mut self.0)), upper];
        }
    }

    pub fn remove(&mut self, key: u64) {
        remove(&mut self.0, key);
        self.shorten();
    }

    /// Removes, in one pass, each value whose room covers `need` and that `take` accepts.
    pub fn extract(&mut self, need: &Room, mut take: impl FnMut(T) -> bool) {
        extract(&mut self.0, need, &mut take);
        self.shorten();
    }

    fn shorten(&mut self) {
        while let [Item { below: Below::Branch(only), .. }] = self.0.as_mut_slice() {
            self.0 = std::mem::take(only);
        }
    }

    /// Visits in key order each value whose room covers `need`, until the visitor has seen enough.
    #[inline]
    pub fn walk(&self, need: &Room, mut visit: impl FnMut(u64, T) -> ControlFlow<()>) {
        let _ = walk(&self.0, need, &mut visit);
    }

    /// False only if no value's room covers `need`.
    pub fn may_cover(&self, need: &Room) -> bool {
        self.0.iter().any(|item| item.room.covers(need))
    }

    pub fn covering(&self, need: &Room) -> Vec<T> {
        let mut values = Vec::new();
        self.walk(need, |_, value| {
            values.push(value);
            ControlFlow::Continue(())
        });
        values
    }
}

impl<T> Item<T> {
    fn branch(items: Vec<Self>) -> Self {
        let (key, room) = summary(&items);
        Self { key, room, below: Below::Branch(items) }
    }
}

/// Of items that are not empty.
#[inline]
fn summary<T>(items: &[Item<T>]) -> (u64, Room) {
    let last = &items[items.len() - 1];
    (last.key, items.iter().fold(last.room, |room, item| room.max(item.room)))
}

#[inline]
fn position<T>(items: &[Item<T>], key: u64) -> usize {
    items.iter().filter(|item| item.key < key).count()
}

/// Returns the upper half of `items` if they had to be split.
fn insert<T>(items: &mut Vec<Item<T>>, new: Item<T>) -> Option<Item<T>> {
    let at = position(items, new.key);
    let nearest = at.min(items.len().saturating_sub(1));
    if let Some(Item { key, room, below: Below::Branch(branch) }) = items.get_mut(nearest) {
        (*key, *room) = (new.key.max(*key), room.max(new.room));
        let upper = insert(branch, new)?;
        (*key, *room) = summary(branch);
        items.insert(nearest + 1, upper);
    } else {
        items.insert(at, new);
    }
    (items.len() > FANOUT).then(|| {
        let mut upper = Vec::with_capacity(FANOUT + 1);
        upper.extend(items.drain(FANOUT / 2..));
        Item::branch(upper)
    })
}

fn remove<T>(items: &mut Vec<Item<T>>, target: u64) {
    let at = position(items, target);
    match items.get_mut(at) {
        Some(Item { key, room, below: Below::Branch(branch) }) => {
            remove(branch, target);
            if branch.is_empty() {
                items.remove(at);
            } else {
                (*key, *room) = summary(branch);
            }
        }
        Some(item) if item.key == target => drop(items.remove(at)),
        _ => {}
    }
}

/// Returns whether anything was removed.
fn extract<T: Copy>(items: &mut Vec<Item<T>>, need: &Room, take: &mut impl FnMut(T) -> bool) -> bool {
    let mut changed = false;
    items.retain_mut(|Item { key, room, below }| {
        let (touched, is_gone) = match below {
            _ if !room.covers(need) => (false, false),
            Below::Value(value) => {
                if take(*value) {
                    (true, true)
                } else {
                    (false, false)
                }
            }
            Below::Branch(branch) => (extract(branch, need, take), branch.is_empty()),
        };
        if let (true, false, Below::Branch(branch)) = (touched, is_gone, below) {
            (*key, *room) = summary(branch);
        }
        changed |= touched;
        !is_gone
    });
    changed
}

fn walk<T: Copy>(
    items: &[Item<T>],
    need: &Room,
    visit: &mut impl FnMut(u64, T) -> ControlFlow<()>,
) -> ControlFlow<()> {
    for item in items.iter().filter(|item| item.room.covers(need)) {
        match &item.below {
            Below::Value(value) => visit(item.key, *value)?,
            Below::Branch(branch) => walk(branch, need, visit)?,
        }
    }
    ControlFlow::Continue(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    fn cpu(amount: u8) -> Room {
        Axes::default().of(&[(ResourceName::Cpu, amount.into())].into_iter().collect())
    }

    proptest! {
        #![proptest_config(crate::seeded(16))]

        #[test]
        fn the_tree_agrees_with_a_sorted_map(steps in prop::collection::vec((0..900_u64, any::<u8>()), 0..3000)) {
            let (mut tree, mut map) = (RoomTree::default(), BTreeMap::new());
            let drain = (0..900).map(|key| (key, 0));
            for (step, (key, amount)) in steps.into_iter().chain(drain).enumerate() {
                if map.remove(&key).is_some() {
                    tree.remove(key);
                } else if amount > 0 {
                    map.insert(key, amount);
                    tree.insert(key, cpu(amount), key);
                }
                if step % 170 == 0 {
                    tree.extract(&cpu(amount), |key| key % 7 != 0);
                    map.retain(|key, has| *has < amount || key % 7 == 0);
                }
                if step % 50 == 0 {
                    let expected: Vec<_> = map.iter().filter(|(_, has)| **has >= amount).map(|(key, _)| *key).collect();
                    prop_assert_eq!(tree.covering(&cpu(amount)), expected);
                }
            }
            prop_assert!(tree.0.is_empty());
        }
    }
}
