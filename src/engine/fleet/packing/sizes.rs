//! The sizes in which a partition's pods ask for accelerators, and how common each is.
//!
//! All arithmetic is in integers and all ties go by size, so the result does not depend on the order in
//! which pods were counted.

use std::{cmp::Reverse, collections::BTreeSet, hash::Hash};

use rustc_hash::{FxHashMap, FxHashSet};

use super::stranding::{Amounts, SizeMix};
use crate::model::{QueuePath, ResourceName, Resources};

/// Only the commonest sizes count. One queue can supply no more than half of them.
const MOST_SIZES: usize = 192;
const MOST_SIZES_OF_A_QUEUE: usize = MOST_SIZES / 2;
/// A queue with more pods than this weighs as if it had this many.
const MOST_PODS_OF_A_QUEUE: i64 = 16;
const WEIGHT_OF_A_POD: i64 = 1 << 10;
/// CPU and memory are rounded down to this many binary digits, so that near sizes count as one.
const SIGNIFICANT_BITS: u32 = 4;

/// Positive counts that can be read from the largest down.
#[derive(Clone, Debug, Default)]
struct Histogram<K> {
    counts: FxHashMap<K, i64>,
    ranked: BTreeSet<(Reverse<i64>, K)>,
}

impl<K: Clone + Hash + Ord> Histogram<K> {
    fn add(&mut self, key: &K, change: i64) {
        let (key, old) = self.counts.remove_entry(key).unwrap_or_else(|| (key.clone(), 0));
        let mut entry = (Reverse(old), key);
        let spare = self.ranked.take(&entry);
        if old + change > 0 {
            self.counts.insert(spare.map_or_else(|| entry.1.clone(), |(_, key)| key), old + change);
            entry.0 = Reverse(old + change);
            self.ranked.insert(entry);
        }
    }

    fn commonest(&self) -> impl Iterator<Item = (&K, i64)> {
        self.ranked.iter().map(|(Reverse(count), key)| (key, *count))
    }
}

#[derive(Clone, Default)]
struct QueueSizes {
    pods: Histogram<Resources>,
    /// What the queue adds to the partition's weights.
    weights: Vec<(Amounts, i64)>,
}

impl QueueSizes {
    fn weigh(&self, accelerators: &[ResourceName]) -> Vec<(Amounts, i64)> {
        let sizes = self
            .pods
            .commonest()
            .filter_map(|(size, pods)| Some((Amounts::of_request(accelerators, size)?, pods)));
        let mut sizes: Vec<_> = sizes.take(MOST_SIZES_OF_A_QUEUE).collect();
        let pods = sizes.iter().map(|(_, pods)| pods).sum::<i64>().max(MOST_PODS_OF_A_QUEUE);
        sizes.iter_mut().for_each(|(_, it)| *it = *it * MOST_PODS_OF_A_QUEUE * WEIGHT_OF_A_POD / pods);
        sizes
    }
}

/// The requests of one partition's pods.
#[derive(Clone, Default)]
pub struct RequestSizes {
    queues: FxHashMap<QueuePath, QueueSizes>,
    /// Queues whose pods have changed since they were weighed.
    stale: FxHashSet<QueuePath>,
    /// The resources for which `weights` and `mix` were worked out.
    accelerators: Vec<ResourceName>,
    weights: Histogram<Amounts>,
    mix: Option<SizeMix>,
}

impl RequestSizes {
    pub fn count(&mut self, path: &QueuePath, request: &Resources, present: bool) {
        let size = request.iter().filter_map(|(name, amount)| match name {
            ResourceName::Cpu | ResourceName::Memory => Some((name.clone(), round_down(amount))),
            _ => name.is_extended().then(|| (name.clone(), amount)),
        });
        let queue = self.queues.entry(path.clone()).or_default();
        queue.pods.add(&size.collect(), if present { 1 } else { -1 });
        if queue.pods.counts.is_empty() {
            queue.weights.iter().for_each(|(size, weight)| self.weights.add(size, -weight));
            self.queues.remove(path);
            self.stale.remove(path);
        } else {
            self.stale.insert(path.clone());
        }
        self.mix = None;
    }

    pub fn mix(&mut self, accelerators: &[ResourceName]) -> &SizeMix {
        if self.accelerators != accelerators {
            (self.accelerators, self.mix) = (accelerators.to_vec(), None);
            self.stale.extend(self.queues.keys().cloned());
        }
        self.mix.get_or_insert_with(|| {
            for path in std::mem::take(&mut self.stale) {
                let Some(queue) = self.queues.get_mut(&path) else { continue };
                queue.weights.iter().for_each(|(size, weight)| self.weights.add(size, -weight));
                queue.weights = queue.weigh(accelerators);
                queue.weights.iter().for_each(|(size, weight)| self.weights.add(size, *weight));
            }
            SizeMix::new(accelerators.len(), &self.weights.commonest().take(MOST_SIZES).collect::<Vec<_>>())
        })
    }

    pub fn check_invariants(&self) {
        let (mut kept, mut summed) = (self.clone(), Histogram::default());
        kept.mix(&self.accelerators);
        for (size, weight) in self.queues.values().flat_map(|queue| queue.weigh(&self.accelerators)) {
            summed.add(&size, weight);
        }
        assert_eq!(kept.weights.ranked, summed.ranked, "the weights of the sizes");
    }
}

fn round_down(amount: i128) -> i128 {
    let dropped = (i128::BITS - amount.leading_zeros()).saturating_sub(SIGNIFICANT_BITS);
    amount >> dropped << dropped
}
