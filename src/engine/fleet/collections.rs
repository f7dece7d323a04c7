//! Maps of sets and of counts that keep no empty entries, and an index of label selectors.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Labels, Name, Operator, Requirement};

/// A label key, and the values of which a selector demands one.
pub type RequiredLabel<'a> = (&'a Name, &'a [Name]);

/// The first `In` among a selector's requirements.
pub fn required_label<'a>(
    requirements: impl IntoIterator<Item = &'a Requirement>,
) -> Option<RequiredLabel<'a>> {
    requirements.into_iter().find_map(|requirement| match &requirement.operator {
        Operator::In(values) => Some((&requirement.key, values.as_slice())),
        _ => None,
    })
}

/// Finds the items whose selectors may match some labels, without trying them all.
#[derive(Clone)]
pub struct SelectorIndex<T> {
    by_label: FxHashMap<Name, FxHashMap<Name, FxHashSet<T>>>,
    unindexed: FxHashSet<T>,
}

impl<T> Default for SelectorIndex<T> {
    fn default() -> Self {
        Self { by_label: FxHashMap::default(), unindexed: FxHashSet::default() }
    }
}

impl<T: Clone + Eq + Hash> SelectorIndex<T> {
    /// Adds or removes an item whose selector requires `label`.
    pub fn set(&mut self, label: Option<RequiredLabel<'_>>, item: &T, present: bool) {
        let Some((key, values)) = label else { return set_member(&mut self.unindexed, item, present) };
        let by_value = self.by_label.entry(key.clone()).or_default();
        for value in values {
            set_member_of(by_value, value, item, present);
        }
        if by_value.is_empty() {
            self.by_label.remove(key);
        }
    }

    /// Every item whose selector matches, and some whose selector does not, in no particular order.
    pub fn candidates<'a>(&'a self, labels: &Labels) -> impl Iterator<Item = &'a T> {
        let indexed = labels.iter().filter_map(|(key, value)| self.by_label.get(key)?.get(value));
        indexed.flatten().chain(&self.unindexed)
    }

    /// The items that require some value of a label. One may come several times.
    pub fn requiring(&self, key: &str) -> impl Iterator<Item = &T> {
        self.by_label.get(key).into_iter().flat_map(|by_value| by_value.values().flatten())
    }

    pub fn is_empty(&self) -> bool {
        self.by_label.is_empty() && self.unindexed.is_empty()
    }
}

/// Adds an item to the set under `key`, or removes it, leaving no empty set behind.
pub fn set_member_of<K, T>(sets: &mut FxHashMap<K, FxHashSet<T>>, key: &K, item: &T, present: bool)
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
