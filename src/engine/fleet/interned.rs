//! A table of shared values, each kept for as long as it has users.

use std::{
    hash::{BuildHasher, Hash},
    ops::{Index, IndexMut},
    sync::Arc,
};

use rustc_hash::{FxBuildHasher, FxHashMap};
use slotmap::{Key, SlotMap};
use smallvec::SmallVec;

#[derive(Clone)]
pub struct Interned<Id: Key, K, V> {
    /// By the hash of their keys. Those are large, and a table of them would read each again whenever it grew.
    ids: FxHashMap<u64, SmallVec<[Id; 1]>>,
    entries: SlotMap<Id, Entry<K, V>>,
}

#[derive(Clone)]
pub struct Entry<K, V> {
    pub key: Arc<K>,
    pub value: V,
    users: usize,
}

impl<Id: Key, K, V> Default for Interned<Id, K, V> {
    fn default() -> Self {
        Self { ids: FxHashMap::default(), entries: SlotMap::default() }
    }
}

impl<Id: Key, K: Hash + Eq, V> Interned<Id, K, V> {
    /// Adds a user to the entry for `key`, if there is one.
    pub fn share(&mut self, key: &K) -> Option<Id> {
        let id = *self.ids.get(&FxBuildHasher.hash_one(key))?.iter().find(|&&id| *self[id].key == *key)?;
        self.entries[id].users += 1;
        Some(id)
    }

    /// Makes the entry for a new key, with one user.
    pub fn insert(&mut self, key: K, value: V) -> Id {
        let ids = self.ids.entry(FxBuildHasher.hash_one(&key)).or_default();
        let id = self.entries.insert(Entry { key: Arc::new(key), value, users: 1 });
        ids.push(id);
        id
    }

    /// Takes away a user, and returns the entry if that was its last.
    pub fn release(&mut self, id: Id) -> Option<Entry<K, V>> {
        self.entries[id].users -= 1;
        if self.entries[id].users > 0 {
            return None;
        }
        let entry = self.entries.remove(id)?;
        let hash = FxBuildHasher.hash_one(&entry.key);
        let ids = self.ids.get_mut(&hash)?;
        ids.retain(|other| *other != id);
        if ids.is_empty() {
            self.ids.remove(&hash);
        }
        Some(entry)
    }

    pub fn get(&self, id: Id) -> Option<&Entry<K, V>> {
        self.entries.get(id)
    }

    pub fn get_mut(&mut self, id: Id) -> Option<&mut Entry<K, V>> {
        self.entries.get_mut(id)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.ids.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &Entry<K, V>)> {
        self.entries.iter()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.values_mut().map(|entry| &mut entry.value)
    }
}

impl<Id: Key, K, V> Index<Id> for Interned<Id, K, V> {
    type Output = Entry<K, V>;

    fn index(&self, id: Id) -> &Entry<K, V> {
        &self.entries[id]
    }
}

impl<Id: Key, K, V> IndexMut<Id> for Interned<Id, K, V> {
    fn index_mut(&mut self, id: Id) -> &mut Entry<K, V> {
        &mut self.entries[id]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(PartialEq, Eq)]
    struct Colliding(u8);

    impl Hash for Colliding {
        fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
    }

    #[test]
    fn keys_with_one_hash_are_kept_apart() {
        let mut table = Interned::<slotmap::DefaultKey, Colliding, ()>::default();
        let [one, two] = [1, 2].map(|key| table.insert(Colliding(key), ()));
        assert!(table.release(one).is_some());
        assert_eq!([1, 2].map(|key| table.share(&Colliding(key))), [None, Some(two)]);
        assert!(table.release(two).is_none() && table.release(two).is_some() && table.is_empty());
    }
}
