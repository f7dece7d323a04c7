//! Who goes next. Each queue keeps its ready children and lines in order, so the answer is a walk down.

use super::{
    Engine,
    lines::{Line, Spot},
    queues::{Queue, cut},
    records::{App, AppKey, ByPointer, LineKey, PodKey, QueueKey, Seniority},
};
use crate::model::{PodId, Quota, Resources, config::AppOrder};

/// An application's place among those of one priority in its queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AppRank {
    pub share: u64,
    pub seniority: ByPointer<Seniority>,
}

/// The place of a line's first pod in its queue. The lowest goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LineRank {
    /// False for a DaemonSet's pod and for a gang that is partly bound.
    ordinary: bool,
    /// The negated priority, where priority sorts.
    leading_priority: i64,
    share: u64,
    second: i64,
    /// The negated priority again: where it does not sort, it still breaks ties.
    priority: i64,
    seniority: ByPointer<Seniority>,
    pod: ByPointer<PodId>,
}

/// The place of a queue among its siblings. The lowest goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueRank {
    ordinary: bool,
    leading_priority: i64,
    /// False while the queue is below its guarantee in something that its next pod needs.
    satisfied: bool,
    share: u64,
    priority: i64,
    pod: ByPointer<PodId>,
    pub line: LineKey,
}

impl App {
    pub fn rank(&self) -> AppRank {
        AppRank { share: self.share, seniority: self.seniority.clone() }
    }
}

impl Line {
    /// Its pods in order, each with the rank that the line has when that pod is first.
    pub fn ranked_pods<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = (LineRank, PodKey)> + 'a {
        let pods = self.lanes.iter().flat_map(|(app, lane)| lane.iter().map(move |pod| (app, pod)));
        pods.map(|(app, (id, pod))| (self.rank(queue, app, id), *pod))
    }

    pub fn rank(&self, queue: &Queue, app: &AppRank, pod: &ByPointer<PodId>) -> LineRank {
        let priority = -i64::from(self.id.priority);
        LineRank {
            ordinary: !self.id.urgent,
            leading_priority: if queue.policy.priority_enabled { priority } else { 0 },
            share: app.share,
            second: app.seniority.second,
            priority,
            seniority: app.seniority.clone(),
            pod: pod.clone(),
        }
    }
}

/// The largest fraction of the pool that is used beyond `free_of_charge`.
fn dominant_share(used: &Resources, free_of_charge: &Quota, pool: &Resources) -> f64 {
    let fraction = |(name, amount): (_, i128)| {
        let beyond = amount - free_of_charge.get(name).unwrap_or(0);
        if beyond <= 0 { 0.0 } else { ratio(beyond, pool.get(name)) }
    };
    used.iter().map(fraction).fold(0.0, f64::max)
}

/// A resource that there is none of counts as wholly used.
#[inline]
fn ratio(part: i128, whole: i128) -> f64 {
    // Converting 64 bits is one instruction, and no real amount needs more.
    let float = |amount: i128| i64::try_from(amount).unwrap_or(i64::MAX) as f64;
    if whole <= 0 { 1.0 } else { float(part) / float(whole) }
}

impl Queue {
    /// How much of its guarantee the queue uses, if that is not all and the guarantee covers `request`.
    fn unmet_guarantee(&self, request: &Resources) -> Option<f64> {
        let covered = self.guaranteed.iter().filter(|(name, amount)| *amount > 0 && request.get(name) > 0);
        let used = covered.map(|(name, amount)| ratio(self.allocated.get(name), amount)).reduce(f64::max)?;
        (used < 1.0).then_some(used)
    }

    /// The priority that the queue's parent sees, given the highest below it.
    pub fn translate_priority(&self, priority: i64) -> i64 {
        let offset = i64::from(self.policy.priority_offset);
        if self.policy.priority_fence { offset } else { priority + offset }
    }
}

impl Engine {
    /// The ready line that is first in the whole tree under `root`.
    pub(super) fn first_line(&self, root: QueueKey) -> Option<LineKey> {
        self.queues[root].rank.as_ref().map(|rank| rank.line)
    }

    fn queue_rank(&self, key: QueueKey) -> Option<QueueRank> {
        let queue = &self.queues[key];
        let mut rank = match queue.ready_children.first_key_value() {
            Some((child, _)) => child.clone(),
            None => {
                let (first, &line) = queue.ready_lines.first()?;
                let (ordinary, priority, pod) = (first.ordinary, first.priority, first.pod.clone());
                QueueRank { ordinary, leading_priority: 0, satisfied: true, share: 0, priority, pod, line }
            }
        };
        // A root has no siblings to be ranked among.
        let Some(parent) = queue.parent().map(|parent| &self.queues[parent]) else { return Some(rank) };
        rank.priority = -queue.translate_priority(-rank.priority);
        rank.leading_priority = if parent.policy.priority_enabled { rank.priority } else { 0 };

        // A queue with no guarantee of its own passes on the claim of a child that has one.
        if !queue.guaranteed.is_empty() {
            let unmet = queue.unmet_guarantee(&self.lines[rank.line].request);
            (rank.satisfied, rank.share) = (unmet.is_none(), unmet.unwrap_or(0.0).to_bits());
        }
        if rank.satisfied {
            let share = dominant_share(&queue.allocated, &queue.guaranteed, &parent.pool);
            // The bits of a float that is not negative sort as the float does.
            rank.share = (share / f64::from(queue.policy.weight.max(1))).to_bits();
        }
        Some(rank)
    }

    /// Puts each queue whose use or first line changed, and its ancestors, back in order.
    pub(super) fn rank_queues(&mut self) {
        // After a bind there is one.
        if let [leaf] = self.unranked[..] {
            self.unranked.clear();
            let mut next = self.queues.get(leaf).map(|_| leaf);
            while let Some(key) = next {
                self.rank_queue(key);
                next = self.queues[key].parent();
            }
        }
        let mut unranked = std::mem::take(&mut self.unranked);
        unranked.sort_unstable();
        unranked.dedup();
        // First lines may be gone, so no stale rank may be passed upwards: children go before parents.
        while !unranked.is_empty() {
            unranked.retain(|&key| self.queues.get(key).is_some());
            let deepest = unranked.iter().map(|&key| self.queues[key].path.len()).max();
            unranked.retain_mut(|key| {
                if Some(self.queues[*key].path.len()) != deepest {
                    return true;
                }
                self.rank_queue(*key);
                self.queues[*key].parent().map(|parent| *key = parent).is_some()
            });
            unranked.sort_unstable();
            unranked.dedup();
        }
        self.unranked = unranked;
    }

    fn rank_queue(&mut self, key: QueueKey) {
        let rank = self.queue_rank(key);
        if rank == self.queues[key].rank {
            return;
        }
        let old = std::mem::replace(&mut self.queues[key].rank, rank.clone());
        let Some(parent) = self.queues[key].parent() else { return };
        let siblings = &mut self.queues[parent].ready_children;
        if let Some(old) = old {
            siblings.remove(&old);
        }
        if let Some(rank) = rank {
            siblings.insert(rank, key);
        }
    }

    pub(super) fn note_unranked(&mut self, key: QueueKey) {
        if self.unranked.last() != Some(&key) {
            self.unranked.push(key);
        }
    }

    /// Moves an application of a Fair queue to the place that its present share gives it.
    pub(super) fn rank_app(&mut self, key: AppKey) {
        let app = &mut self.apps[key];
        let Some(queue) = app.home.as_ref().map(|home| &self.queues[home.queue]) else { return };
        let share = match queue.policy.order {
            AppOrder::Fifo | AppOrder::Shortest | AppOrder::FairByUser => 0,
            AppOrder::Fair => dominant_share(&app.allocated, &Quota::default(), &queue.pool).to_bits(),
        };
        if share == app.share {
            return;
        }
        let old = app.rank();
        app.share = share;
        for line in app.lines.clone() {
            self.lines[line].lanes.rekey(&old, AppRank { share, ..old.clone() });
            self.rank_line(line);
        }
    }

    pub(super) fn line_rank(&self, key: LineKey) -> Option<LineRank> {
        let line = &self.lines[key];
        let (app, lane) = line.lanes.first()?;
        let (pod, _) = lane.first()?;
        Some(line.rank(&self.queues[line.id.queue], app, pod))
    }

    /// Puts a ready line whose first pod changed back in order.
    pub(super) fn rank_line(&mut self, key: LineKey) {
        let Spot::Ready(old) = &self.lines[key].spot else { return };
        let Some(rank) = self.line_rank(key).filter(|rank| rank != old) else { return };
        let queue = self.lines[key].id.queue;
        self.queues[queue].ready_lines.rekey(old, rank.clone());
        self.lines[key].spot = Spot::Ready(rank);
        self.note_unranked(queue);
    }

    /// Shares are fractions of capacity, so all of them move when it does.
    pub(super) fn follow_capacity(&mut self) {
        for root in self.queues.roots.clone() {
            let policy = self.queues[root].policy.clone();
            let capacity = self.fleet.capacity(policy.path.partition());
            if self.queues[root].pool == cut(capacity, &policy.max) {
                continue;
            }
            self.queues.set_capacity(root, capacity);
            for key in self.queues.subtree(root) {
                let queue = &self.queues[key];
                if queue.rank.is_some() {
                    self.unranked.push(key);
                }
                if queue.policy.order == AppOrder::Fair {
                    queue.apps.clone().into_iter().for_each(|app| self.rank_app(app));
                }
            }
        }
    }
}
