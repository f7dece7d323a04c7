//! Asks the processor for the records of the next few binds. This affects only speed.
//!
//! Fair sharing moves to another queue after each bind, so a bind follows a chain of pointers of which none
//! is in the cache, and waits for each in turn. Following the chains of several lines side by side makes
//! those waits overlap.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    Engine,
    records::{LineKey, QueueKey},
};

const AT_ONCE: usize = 8;
const CACHE_LINE: usize = 64;

/// Lines whose first pods have been fetched and not tried yet.
pub(super) type Prefetched = SmallVec<[LineKey; AT_ONCE]>;

impl Engine {
    /// To be called before the first line under `root` is tried.
    pub(super) fn prefetch(&self, root: QueueKey, first: LineKey, prefetched: &mut Prefetched) {
        if !prefetched.contains(&first) {
            let likely: Prefetched = self.likely_next(root).collect();
            self.fetch_first_pods(likely.iter().copied().filter(|line| !prefetched.contains(line)));
            *prefetched = likely;
        }
        prefetched.retain(|line| *line != first);
    }

    /// The first lines of the queues that take turns at the highest level.
    fn likely_next(&self, root: QueueKey) -> impl Iterator<Item = LineKey> {
        let mut rivals = &self.queues[root].ready_children;
        while let Some((_, &only)) = rivals.first_key_value().filter(|_| rivals.len() == 1) {
            rivals = &self.queues[only].ready_children;
        }
        rivals.keys().take(AT_ONCE).map(|rank| rank.line)
    }

    /// Each step reads only what the one before it has fetched.
    fn fetch_first_pods(&self, lines: impl Iterator<Item = LineKey>) {
        let lines = step(lines.filter_map(|key| self.lines.get(key)), |line| fetch(*line));
        let lanes = lines.iter().filter_map(|line| Some((&self.queues[line.id.queue], line.lanes.first()?)));
        let lanes = step(lanes, |(queue, (app, lane))| {
            fetch(*queue);
            fetch_shared(&app.seniority.0);
            lane.iter().take(1).for_each(fetch);
        });
        for (queue, (_, lane)) in &lanes {
            fetch_shared(&queue.policy);
            lane.iter().take(2).for_each(|(id, _)| fetch_shared(&id.0));
        }
        let records = lanes.iter().filter_map(|(_, (_, lane))| Some(&self.pods[lane.first()?.1]));
        let records = step(records, |record| fetch(*record));
        let owners = records.iter().filter_map(|record| Some((&record.pod, &self.apps[record.app?])));
        let owners = step(owners, |(pod, app)| {
            fetch_shared(pod);
            fetch(*app);
        });
        for (pod, app) in owners {
            fetch_shared(&pod.constraints);
            fetch_shared(&app.identity);
        }
    }
}

fn step<T>(items: impl Iterator<Item = T>, fetch: impl Fn(&T)) -> SmallVec<[T; AT_ONCE]> {
    items.inspect(fetch).collect()
}

fn fetch<T>(value: &T) {
    fetch_bytes(std::ptr::from_ref(value).cast(), size_of::<T>());
}

/// With its reference counts, which lie just before it.
fn fetch_shared<T>(value: &Arc<T>) {
    let counts = size_of::<[usize; 2]>();
    fetch_bytes(Arc::as_ptr(value).cast::<u8>().wrapping_sub(counts), counts + size_of::<T>());
}

#[inline]
fn fetch_bytes(start: *const u8, length: usize) {
    for offset in (0..length).step_by(CACHE_LINE).chain([length - 1]) {
        branches::prefetch_read_data::<u8, 1>(start.wrapping_add(offset));
    }
}
