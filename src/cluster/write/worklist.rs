//! The objects that a writer has to look at, each listed once however often it changes.

use std::{collections::VecDeque, hash::Hash, sync::Mutex};

use futures::{StreamExt, stream::BoxStream};
use rustc_hash::FxHashSet;
use tokio::sync::Notify;

use super::lock;

/// Bounded by the number of objects. It has one reader.
pub struct Worklist<K> {
    keys: Mutex<(VecDeque<K>, FxHashSet<K>)>,
    added: Notify,
}

impl<K> Default for Worklist<K> {
    fn default() -> Self {
        Self { keys: Mutex::default(), added: Notify::new() }
    }
}

impl<K: Clone + Eq + Hash + Send> Worklist<K> {
    pub fn add(&self, key: K) {
        let (order, listed) = &mut *lock(&self.keys);
        if listed.insert(key.clone()) {
            order.push_back(key);
            self.added.notify_one();
        }
    }

    pub fn pop(&self) -> Option<K> {
        let (order, listed) = &mut *lock(&self.keys);
        order.pop_front().and_then(|key| listed.take(&key))
    }

    pub fn stream(&self) -> BoxStream<'_, K> {
        futures::stream::unfold((), move |()| async move {
            loop {
                match self.pop() {
                    Some(key) => return Some((key, ())),
                    None => self.added.notified().await,
                }
            }
        })
        .boxed()
    }
}
