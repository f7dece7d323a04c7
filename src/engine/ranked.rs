//! An ordered map that holds its first entry inline.
//!
//! Fair sharing moves to another queue after each bind, so whatever a bind reads is out of the cache. It
//! reads only the heads of its maps, and many have no other entry, so this saves a miss and an allocation.

use std::{cmp::Ordering, collections::BTreeMap};

pub(super) struct Ranked<K, V> {
    /// `None` only while `rest` is empty.
    first: Option<(K, V)>,
    rest: BTreeMap<K, V>,
}

impl<K, V> Default for Ranked<K, V> {
    fn default() -> Self {
        Self { first: None, rest: BTreeMap::new() }
    }
}

impl<K: Ord, V> Ranked<K, V> {
    pub fn first(&self) -> Option<(&K, &V)> {
        self.first.as_ref().map(|(key, value)| (key, value))
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.first().into_iter().chain(&self.rest)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let (first, value) = self.first.as_mut()?;
        if key.cmp(first).is_eq() { Some(value) } else { self.rest.get_mut(key) }
    }

    /// The value under `key`, which `make` supplies if there is none.
    pub fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        match self.first.as_ref().map_or(Ordering::Less, |(first, _)| key.cmp(first)) {
            Ordering::Greater => return self.rest.entry(key).or_insert_with(make),
            Ordering::Less => self.rest.extend(self.first.take()),
            Ordering::Equal => {}
        }
        &mut self.first.get_or_insert_with(|| (key, make())).1
    }

    /// Adds an entry under a key that is not in use.
    pub fn insert(&mut self, key: K, value: V) {
        self.get_or_insert_with(key, || value);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        if key.cmp(&self.first.as_ref()?.0).is_ne() {
            return self.rest.remove(key);
        }
        std::mem::replace(&mut self.first, self.rest.pop_first()).map(|(_, value)| value)
    }

    /// Moves an entry to a key that is not in use.
    pub fn rekey(&mut self, old: &K, new: K) {
        let stays_first = |first: &K| {
            old.cmp(first).is_eq() && self.rest.first_key_value().is_none_or(|(second, _)| new < *second)
        };
        if let Some((first, _)) = self.first.as_mut().filter(|(first, _)| stays_first(first)) {
            *first = new;
        } else if let Some(value) = self.remove(old) {
            self.insert(new, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn it_agrees_with_a_sorted_map(steps in prop::collection::vec((0..3, 0..6_u8, 0..6_u8), 0..100)) {
            let (mut ranked, mut map) = (Ranked::default(), BTreeMap::new());
            for (operation, key, other) in steps {
                match operation {
                    0 => prop_assert_eq!(ranked.get_or_insert_with(key, || other), map.entry(key).or_insert(other)),
                    1 => prop_assert_eq!(ranked.remove(&key), map.remove(&key)),
                    _ if map.contains_key(&other) => prop_assert_eq!(ranked.get_mut(&key), map.get_mut(&key)),
                    _ => {
                        ranked.rekey(&key, other);
                        let moved = map.remove(&key);
                        map.extend(moved.map(|value| (other, value)));
                    }
                }
                prop_assert!(ranked.iter().eq(&map));
                prop_assert_eq!((ranked.first(), ranked.len()), (map.first_key_value(), map.len()));
            }
        }
    }
}
