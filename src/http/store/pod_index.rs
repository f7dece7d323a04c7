//! The pods of each node, or of each application.

use std::{borrow::Borrow, hash::Hash, sync::Arc};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::model::PodId;

/// Each list is sorted, and none is empty. Many hold one pod, which then needs no allocation.
pub struct PodIndex<K>(FxHashMap<K, SmallVec<[Arc<PodId>; 1]>>);

impl<K> Default for PodIndex<K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Clone + Eq + Hash> PodIndex<K> {
    /// Oldest first.
    pub fn get<Q: Eq + Hash>(&self, key: &Q) -> &[Arc<PodId>]
    where
        K: Borrow<Q>,
    {
        self.0.get(key).map(|pods| pods.as_slice()).unwrap_or_default()
    }

    /// Follows a pod from one key to another. `None` is where it has none.
    pub fn update(&mut self, before: Option<(&K, &Arc<PodId>)>, after: Option<(&K, &Arc<PodId>)>) {
        if before == after {
            return;
        }
        if let Some((key, pod)) = before
            && let Some(pods) = self.0.get_mut(key)
            && let Ok(index) = pods.binary_search(pod)
        {
            pods.remove(index);
            if pods.is_empty() {
                self.0.remove(key);
            }
        }
        if let Some((key, pod)) = after {
            let pods = self.0.entry(key.clone()).or_default();
            if let Err(index) = pods.binary_search(pod) {
                pods.insert(index, pod.clone());
            }
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_are_listed_in_order_under_their_latest_key() {
        let mut index = PodIndex::default();
        let [a, b, c] = ["a", "b", "c"].map(|name| Arc::new(PodId { name: name.into(), ..PodId::default() }));
        for pod in [&c, &a, &b] {
            index.update(None, Some((&1, pod)));
        }
        index.update(Some((&1, &b)), Some((&2, &b)));
        assert_eq!(index.get(&1), [a.clone(), c.clone()]);
        for (key, pod) in [(1, &a), (2, &b), (1, &c)] {
            index.update(Some((&key, pod)), None);
        }
        assert!(index.is_empty() && index.get(&1).is_empty());
    }
}
