//! The live queue tree: declared queues, the dynamic ones in use, and what each holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Index, IndexMut},
    sync::Arc,
};

use rustc_hash::FxHashMap;
use slotmap::SlotMap;
use smallvec::SmallVec;

use super::{
    AccountView,
    hold::QuotaHold,
    order::{LineRank, QueueRank},
    ranked::Ranked,
    records::{AppKey, LineKey, QueueKey},
};
use crate::{
    model::{QueuePath, Quota, Resources, Subject},
    policy::{Origin, QueuePolicy},
};

/// The figures cover the whole subtree.
pub(super) struct Queue {
    pub policy: Arc<QueuePolicy>,
    /// This queue first and its root last.
    pub path: SmallVec<[QueueKey; 6]>,
    pub children: BTreeSet<QueueKey>,
    /// A queue has both applications and children only while children of another type drain.
    pub apps: BTreeSet<AppKey>,
    pub guaranteed: Quota,
    /// What there is to share below this queue: the partition's capacity, cut by each `max` down to here.
    pub pool: Resources,
    pub allocated: Resources,
    pub pending: Resources,
    /// The part of `allocated` that evicted or deleted pods are about to give back.
    pub leaving: Resources,
    pub charges: u32,
    pub running_pods: u32,
    pub waiting_pods: u32,
    pub running_apps: u32,
    pub attached_apps: u32,
    pub accounts: BTreeMap<Subject, Account>,
    /// How many pods of each priority are charged directly here.
    pub priorities: Ranked<i32, u32>,
    pub ready_children: BTreeMap<QueueRank, QueueKey>,
    pub ready_lines: Ranked<LineRank, LineKey>,
    /// Its key in its parent's `ready_children`, while anything below it is ready.
    pub rank: Option<QueueRank>,
    /// Lines that a limit of this queue stops. An entry may be stale: the line knows where it is.
    pub parked: Vec<LineKey>,
    pub hold: QuotaHold,
    /// On a root: the ready lines that are not known to lack a node.
    pub open_lines: u32,
    pub relieved: bool,
    pub unpublished: bool,
}

pub(super) struct Account {
    pub usage: AccountView,
    pub charges: u32,
}

impl Queue {
    pub fn parent(&self) -> Option<QueueKey> {
        self.path.get(1).copied()
    }

    pub fn root(&self) -> QueueKey {
        self.path[self.path.len() - 1]
    }

    pub fn is_dynamic(&self) -> bool {
        self.policy.origin == Origin::Dynamic
    }
}

#[derive(Default)]
pub(super) struct Queues {
    slots: SlotMap<QueueKey, Queue>,
    by_path: FxHashMap<QueuePath, QueueKey>,
    pub roots: Vec<QueueKey>,
    pub unpublished: Vec<QueueKey>,
    pub removed: BTreeSet<QueuePath>,
    /// Parents whose dynamic children came or went, so that their guarantees need scaling again.
    pub unscaled: BTreeSet<QueueKey>,
}

impl Queues {
    pub fn find(&self, path: &QueuePath) -> Option<QueueKey> {
        self.by_path.get(path).copied()
    }

    pub fn get(&self, key: QueueKey) -> Option<&Queue> {
        self.slots.get(key)
    }

    pub fn get_mut(&mut self, key: QueueKey) -> Option<&mut Queue> {
        self.slots.get_mut(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (QueueKey, &Queue)> {
        self.slots.iter()
    }

    /// A queue and all below it, parents first.
    pub fn subtree(&self, top: QueueKey) -> Vec<QueueKey> {
        let mut keys = vec![top];
        let mut next = 0;
        while let Some(&key) = keys.get(next) {
            keys.extend(&self[key].children);
            next += 1;
        }
        keys
    }

    /// Adds a queue whose parent, if it has one, is already here.
    pub fn add(&mut self, policy: Arc<QueuePolicy>, capacity: &Resources) -> QueueKey {
        let parent = policy.path.parent().and_then(|path| self.find(&path));
        let above = parent.map(|parent| self[parent].path.clone()).unwrap_or_default();
        let pool = cut(parent.map_or(capacity, |parent| &self[parent].pool), &policy.max);
        let key = self.slots.insert_with_key(|key| Queue {
            path: std::iter::once(key).chain(above).collect(),
            children: BTreeSet::new(),
            apps: BTreeSet::new(),
            guaranteed: policy.guaranteed.clone(),
            pool,
            allocated: Resources::default(),
            pending: Resources::default(),
            leaving: Resources::default(),
            charges: 0,
            running_pods: 0,
            waiting_pods: 0,
            running_apps: 0,
            attached_apps: 0,
            accounts: BTreeMap::new(),
            priorities: Ranked::default(),
            ready_children: BTreeMap::new(),
            ready_lines: Ranked::default(),
            rank: None,
            parked: Vec::new(),
            hold: QuotaHold::None,
            open_lines: 0,
            relieved: false,
            unpublished: true,
            policy: policy.clone(),
        });
        match parent {
            Some(parent) => drop(self[parent].children.insert(key)),
            None => self.roots.push(key),
        }
        self.note_guarantee_change(key);
        self.removed.remove(&policy.path);
        self.by_path.insert(policy.path.clone(), key);
        self.unpublished.push(key);
        key
    }

    /// Removes a dynamic queue that nothing uses, and likewise its ancestors.
    pub fn prune(&mut self, mut key: QueueKey) {
        while let Some(queue) = self.slots.get(key)
            && queue.is_dynamic()
            && queue.charges == 0
            && queue.apps.is_empty()
            && queue.children.is_empty()
            && let Some(parent) = queue.parent()
        {
            let path = queue.policy.path.clone();
            self.note_guarantee_change(key);
            self.slots.remove(key);
            self[parent].children.remove(&key);
            self.by_path.remove(&path);
            self.removed.insert(path);
            key = parent;
        }
    }

    pub fn clear(&mut self) {
        self.removed.extend(std::mem::take(&mut self.by_path).into_keys());
        self.slots.clear();
        self.roots.clear();
        self.unpublished.clear();
        self.unscaled.clear();
    }

    /// Changes a queue and each of its ancestors.
    #[inline]
    pub fn update_path(&mut self, leaf: QueueKey, mut change: impl FnMut(&mut Queue)) {
        let mut next = Some(leaf);
        while let Some(key) = next {
            let queue = &mut self.slots[key];
            change(queue);
            if !std::mem::replace(&mut queue.unpublished, true) {
                self.unpublished.push(key);
            }
            next = queue.parent();
        }
    }

    /// Gives a declared queue a policy that differs only in its guarantee, `max` and weight.
    pub fn resize(&mut self, key: QueueKey, policy: Arc<QueuePolicy>, capacity: &Resources) {
        let queue = &mut self.slots[key];
        (queue.guaranteed, queue.policy) = (policy.guaranteed.clone(), policy);
        self.unscaled.extend(queue.path.iter().take(2));
        self.set_capacity(key, capacity);
        self.update_path(key, |_| {});
    }

    /// Works out the pools of a subtree again, from the capacity of its partition.
    pub fn set_capacity(&mut self, top: QueueKey, capacity: &Resources) {
        for key in self.subtree(top) {
            let queue = &self[key];
            self[key].pool =
                cut(queue.parent().map_or(capacity, |parent| &self[parent].pool), &queue.policy.max);
        }
    }

    fn note_guarantee_change(&mut self, key: QueueKey) {
        let queue = &self.slots[key];
        if queue.is_dynamic() && !queue.policy.guaranteed.is_empty() {
            self.unscaled.extend(queue.parent());
        }
    }

    /// Shrinks the guarantees of a parent's dynamic children, in proportion, to what the parent can still
    /// promise after its declared children. Returns the children that changed.
    pub fn scale_guarantees(&mut self, parent: QueueKey) -> Vec<QueueKey> {
        let Some(queue) = self.get(parent) else { return Vec::new() };
        let (mut declared, mut wanted) = (Resources::default(), Resources::default());
        for child in queue.children.iter().map(|&child| &self[child]) {
            let guaranteed = child.policy.guaranteed.iter().map(|(name, amount)| (name.clone(), amount));
            *(if child.is_dynamic() { &mut wanted } else { &mut declared }) += &guaranteed.collect();
        }
        let scaled = |child: &Queue| -> Quota {
            let share = |(name, amount)| {
                let promise = queue.guaranteed.get(name).or_else(|| queue.policy.max.get(name));
                let left = promise.map_or(i128::MAX, |promise| (promise - declared.get(name)).max(0));
                let all = wanted.get(name);
                (name.clone(), if all > left { left.saturating_mul(amount) / all } else { amount })
            };
            child.policy.guaranteed.iter().map(share).collect()
        };
        let dynamic = queue.children.iter().filter(|&&child| self[child].is_dynamic());
        let mut changes: Vec<(QueueKey, Quota)> = dynamic.map(|&key| (key, scaled(&self[key]))).collect();
        changes.retain(|(key, guaranteed)| self[*key].guaranteed != *guaranteed);
        for (key, guaranteed) in &changes {
            self[*key].guaranteed = guaranteed.clone();
            self.update_path(*key, |_| {});
        }
        changes.into_iter().map(|(key, _)| key).collect()
    }
}

pub(super) fn cut(pool: &Resources, max: &Quota) -> Resources {
    pool.saturating_sub(&max.excess(pool))
}

impl Index<QueueKey> for Queues {
    type Output = Queue;

    #[inline]
    fn index(&self, key: QueueKey) -> &Queue {
        &self.slots[key]
    }
}

impl IndexMut<QueueKey> for Queues {
    #[inline]
    fn index_mut(&mut self, key: QueueKey) -> &mut Queue {
        &mut self.slots[key]
    }
}
