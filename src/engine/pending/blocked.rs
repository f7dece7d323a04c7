//! The buckets by what they wait for.
//!
//! When a class is found to fit no node, its other buckets stay ready and in order, but no longer count as
//! worth trying. Deciding stops once none is, so waking a class costs nothing for buckets that were never reached.

use rustc_hash::{FxHashMap, FxHashSet};

use super::bucket::{Bucket, Status};
use crate::engine::{
    fleet::ClassId,
    keys::{BucketKey, QueueKey},
};

type Buckets = FxHashSet<BucketKey>;

#[derive(Clone, Default, PartialEq)]
struct OfClass {
    is_blocked: bool,
    ready: Buckets,
    lacking_nodes: Buckets,
    /// How many buckets have this class, whatever their status.
    buckets: u32,
}

#[derive(Clone, Default, PartialEq)]
pub struct Blocked {
    by_class: FxHashMap<ClassId, OfClass>,
    /// The gangs that lack nodes although each member would fit by itself.
    gangs: Buckets,
    by_queue: FxHashMap<QueueKey, Buckets>,
    /// The ready buckets whose class is not blocked.
    worth_trying: usize,
    buckets: usize,
}

impl Blocked {
    /// Enters a bucket under its class and status, or takes it out. It must not change in between.
    pub fn file(&mut self, key: BucketKey, bucket: &Bucket, is_present: bool) {
        let put = |set: &mut Buckets| if is_present { set.insert(key) } else { set.remove(&key) };
        self.buckets = if is_present { self.buckets + 1 } else { self.buckets - 1 };
        let mut class = bucket.class.map(|class| self.by_class.entry(class).or_default());
        class.iter_mut().for_each(|class| {
            class.buckets = class.buckets.wrapping_add(if is_present { 1 } else { u32::MAX })
        });
        match (&bucket.status, class) {
            (Status::Ready, class) => {
                if class.is_none_or(|class| put(&mut class.ready) && !class.is_blocked) {
                    self.worth_trying =
                        if is_present { self.worth_trying + 1 } else { self.worth_trying - 1 };
                }
            }
            (Status::LacksNodes, class) => {
                put(class.map_or(&mut self.gangs, |it| &mut it.lacking_nodes));
            }
            (Status::LacksQuota(obstacle) | Status::QuotaReserved(obstacle), _) => {
                let buckets = self.by_queue.entry(obstacle.queue).or_default();
                if put(buckets) && buckets.is_empty() {
                    self.by_queue.remove(&obstacle.queue);
                }
            }
        }
    }

    pub fn forget_if_unused(&mut self, class: ClassId) {
        if self.by_class.get(&class).is_some_and(|class| class.buckets == 0) {
            self.by_class.remove(&class);
        }
    }

    /// Returns whether that is news.
    pub fn set_blocked(&mut self, class: ClassId, is_blocked: bool) -> bool {
        let Some(class) = self.by_class.get_mut(&class).filter(|it| it.is_blocked != is_blocked) else {
            return false;
        };
        class.is_blocked = is_blocked;
        let ready = class.ready.len();
        self.worth_trying = if is_blocked { self.worth_trying - ready } else { self.worth_trying + ready };
        true
    }

    pub fn is_blocked(&self, class: ClassId) -> bool {
        self.by_class.get(&class).is_some_and(|class| class.is_blocked)
    }

    /// Whether no bucket is known to be unable to run.
    pub fn is_empty(&self) -> bool {
        self.worth_trying == self.buckets
    }

    pub fn is_any_worth_trying(&self) -> bool {
        self.worth_trying > 0
    }

    /// The buckets of a class that were reached and set aside.
    pub fn set_aside(&self, class: ClassId) -> impl Iterator<Item = BucketKey> {
        self.by_class.get(&class).into_iter().flat_map(|class| &class.lacking_nodes).copied()
    }

    /// The buckets of a class that no quota is known to stop.
    pub fn of_class(&self, class: ClassId) -> impl Iterator<Item = BucketKey> {
        self.by_class
            .get(&class)
            .into_iter()
            .flat_map(|class| &class.ready)
            .copied()
            .chain(self.set_aside(class))
    }

    pub fn gangs(&self) -> impl Iterator<Item = BucketKey> {
        self.gangs.iter().copied()
    }

    pub fn under_any(&self) -> impl Iterator<Item = BucketKey> {
        self.by_queue.values().flatten().copied()
    }

    /// The queues whose limits stop some bucket.
    pub fn queues(&self) -> impl Iterator<Item = QueueKey> {
        self.by_queue.keys().copied()
    }

    pub fn under(&self, queue: QueueKey) -> impl Iterator<Item = BucketKey> {
        self.by_queue.get(&queue).into_iter().flatten().copied()
    }

    /// Panics unless the buckets are filed as they would be afresh.
    pub fn check_invariants<'a>(&self, buckets: impl Iterator<Item = (BucketKey, &'a Bucket)>) {
        let mut fresh = Self::default();
        buckets.for_each(|(key, bucket)| fresh.file(key, bucket, true));
        for (class, of_class) in &self.by_class {
            fresh.set_blocked(*class, of_class.is_blocked);
            assert!(of_class.is_blocked || of_class.lacking_nodes.is_empty(), "a bucket missed its waking");
        }
        assert!(*self == fresh, "the buckets are not filed by their status");
    }
}
