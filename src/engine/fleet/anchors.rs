//! Finds the selectors that may match some labels, without trying them all.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Labels, Name, Operator, Requirement};

/// A label key, and the values of which a match must have one.
pub type Anchor<'a> = (&'a Name, &'a [Name]);

/// The first of a selector's requirements that can serve as its anchor.
pub fn anchor_of<'a>(requirements: impl IntoIterator<Item = &'a Requirement>) -> Option<Anchor<'a>> {
    requirements.into_iter().find_map(|requirement| match &requirement.operator {
        Operator::In(values) => Some((&requirement.key, values.as_slice())),
        _ => None,
    })
}

/// Items filed under the anchors of their selectors.
pub struct Anchors<T> {
    by_label: FxHashMap<Name, FxHashMap<Name, FxHashSet<T>>>,
    unanchored: FxHashSet<T>,
}

impl<T> Default for Anchors<T> {
    fn default() -> Self {
        Self { by_label: FxHashMap::default(), unanchored: FxHashSet::default() }
    }
}

impl<T: Clone + Eq + Hash> Anchors<T> {
    /// Files an item under an anchor, or takes it away again.
    pub fn file(&mut self, anchor: Option<Anchor<'_>>, item: &T, present: bool) {
        let Some((key, values)) = anchor else { return set_member(&mut self.unanchored, item, present) };
        let by_value = self.by_label.entry(key.clone()).or_default();
        for value in values {
            file_under(by_value, value, item, present);
        }
        if by_value.is_empty() {
            self.by_label.remove(key);
        }
    }

    /// Every item whose selector matches, and some whose selector does not, in no particular order.
    pub fn candidates<'a>(&'a self, labels: &Labels) -> impl Iterator<Item = &'a T> {
        let anchored = labels.iter().filter_map(|(key, value)| self.by_label.get(key)?.get(value));
        anchored.flatten().chain(&self.unanchored)
    }

    pub fn is_empty(&self) -> bool {
        self.by_label.is_empty() && self.unanchored.is_empty()
    }
}

/// Adds an item to the set under `key`, or removes it, leaving no empty set behind.
pub fn file_under<K, T>(sets: &mut FxHashMap<K, FxHashSet<T>>, key: &K, item: &T, present: bool)
where
    K: Clone + Eq + Hash,
    T: Clone + Eq + Hash,
{
    let set = sets.entry(key.clone()).or_default();
    set_member(set, item, present);
    if set.is_empty() {
        sets.remove(key);
    }
}

fn set_member<T: Clone + Eq + Hash>(set: &mut FxHashSet<T>, item: &T, present: bool) {
    if present {
        set.insert(item.clone());
    } else {
        set.remove(item);
    }
}

/// Moves the count under `key` by one, leaving no zero behind.
pub fn count<K: Eq + Hash>(counts: &mut FxHashMap<K, u32>, key: K, up: bool) {
    match counts.entry(key) {
        entry if up => *entry.or_default() += 1,
        std::collections::hash_map::Entry::Occupied(entry) if *entry.get() == 1 => drop(entry.remove()),
        entry => drop(entry.and_modify(|count| *count -= 1)),
    }
}
