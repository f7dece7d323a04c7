//! A table of shared values, each kept for as long as it has users.

use std::{
    hash::Hash,
    ops::{Index, IndexMut},
    sync::Arc,
};

use rustc_hash::FxHashMap;
use slotmap::{Key, SlotMap};

#[derive(Clone)]
pub struct Interned<Id: Key, K, V> {
    ids: FxHashMap<Arc<K>, Id>,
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
        let id = *self.ids.get(key)?;
        self.entries[id].users += 1;
        Some(id)
    }

    /// Makes the entry for a new key, with one user.
    pub fn insert(&mut self, key: K, value: V) -> Id {
        let key = Arc::new(key);
        let id = self.entries.insert(Entry { key: key.clone(), value, users: 1 });
        self.ids.insert(key, id);
        id
    }

    /// Takes away a user, and returns the entry if that was its last.
    pub fn release(&mut self, id: Id) -> Option<Entry<K, V>> {
        self.entries[id].users -= 1;
        if self.entries[id].users > 0 {
            return None;
        }
        let entry = self.entries.remove(id)?;
        self.ids.remove(&entry.key);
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
        self.entries.is_empty()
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
