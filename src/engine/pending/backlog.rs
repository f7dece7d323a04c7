//! The table of buckets, which follows the waiting pods of the workloads.

use std::{ops::Index, sync::Arc};

use rustc_hash::FxHashMap;
use slotmap::{SecondaryMap, SlotMap};
use smallvec::SmallVec;

use super::{
    blocked::Blocked,
    bucket::{Bucket, BucketId, Need, Status},
    drain_timers::DrainTimers,
    order::Order,
    rank::Branch,
};
use crate::{
    engine::{
        by_pointer::ByPointer,
        fleet::{ClassId, Fleet},
        keys::{AppKey, BucketKey, PodKey, QueueKey},
        queues::{Account, Queues},
        workloads::{AppRank, Workloads},
    },
    model::{Labels, Name, Pod, PodId, Resources, Timestamp},
};

/// The work that filing a bucket anew counts as.
const WORK_PER_WAKING: usize = 8;

#[derive(Clone, Default)]
pub struct Pending {
    buckets: SlotMap<BucketKey, Bucket>,
    by_id: FxHashMap<BucketId, BucketKey>,
    members: SecondaryMap<PodKey, Member>,
    /// The rank under which each application stands in its buckets.
    apps: FxHashMap<AppKey, (AppRank, SmallVec<[BucketKey; 2]>)>,
    order: Order,
    blocked: Blocked,
    drain_timers: DrainTimers,
    has_news_for_gangs: bool,
    has_budget_turned: bool,
}

/// All that it takes to remove a pod whose record is gone.
#[derive(Clone)]
struct Member {
    bucket: BucketKey,
    app: AppKey,
    id: ByPointer<PodId>,
    class: ClassId,
}

/// Why a bucket that was tried cannot run.
pub struct Block {
    pub status: Status,
    /// For a gang: what it asked for, what it needs at the least, and a member that it needs and that fits
    /// no node even by itself, with its class's first drain.
    pub request: Option<Resources>,
    pub possible: Resources,
    pub least_room: Resources,
    pub stuck_member: Option<(Arc<Pod>, Timestamp)>,
    /// For other pods: some nodes have room, but the charge there would break a limit.
    pub is_limited: bool,
}

impl From<Status> for Block {
    fn from(status: Status) -> Self {
        let (request, possible, least_room, stuck_member, is_limited) = Default::default();
        Self { status, request, possible, least_room, stuck_member, is_limited }
    }
}

/// The equivalence class of a pod in the partition of an account. A DaemonSet's pod may use any node.
fn acquire_class(
    fleet: &mut Fleet,
    queues: &Queues,
    account: &Account,
    (pod, gone_by): (&Arc<Pod>, Timestamp),
    within: &Labels,
) -> ClassId {
    let is_daemon = pod.workload.as_ref().is_some_and(|workload| workload.daemon_node.is_some());
    let partition = Name::new(queues[account.queue].policy.path.partition());
    fleet.acquire_class((!is_daemon).then_some(&partition), pod, within, gone_by)
}

impl Pending {
    pub fn get(&self, key: BucketKey) -> Option<&Bucket> {
        self.buckets.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (BucketKey, &Bucket)> {
        self.buckets.iter()
    }

    pub fn bucket_of(&self, pod: PodKey) -> Option<BucketKey> {
        self.members.get(pod).map(|member| member.bucket)
    }

    pub fn class_of(&self, pod: PodKey) -> Option<ClassId> {
        self.members.get(pod).map(|member| member.class)
    }

    pub fn buckets_of(&self, app: AppKey) -> &[BucketKey] {
        self.apps.get(&app).map_or(&[], |(_, buckets)| buckets)
    }

    pub fn order(&self) -> &Order {
        &self.order
    }

    pub fn blocked(&self) -> &Blocked {
        &self.blocked
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.drain_timers.next()
    }

    /// A pod that could no longer end before some drain, and so has to be followed again.
    pub fn take_too_late(&mut self, now: Timestamp) -> Option<PodKey> {
        self.drain_timers.take_due(now)
    }

    /// The bucket to try next in a partition; `None` once every ready one is known to lack a node.
    pub fn next(&self, root: QueueKey) -> Option<BucketKey> {
        self.order.first_ready(root).filter(|_| self.blocked.is_any_worth_trying())
    }

    /// Whether no node can take the bucket as things stand, be it reached yet or not.
    pub fn lacks_nodes(&self, bucket: &Bucket) -> bool {
        match bucket.status {
            Status::Ready => bucket.class.is_some_and(|class| self.blocked.is_blocked(class)),
            ref status => *status == Status::LacksNodes,
        }
    }

    /// Puts a pod in the bucket that it belongs in now, if any.
    pub fn follow_pod(
        &mut self,
        (key, now): (PodKey, Timestamp),
        workloads: &Workloads,
        queues: &Queues,
        fleet: &mut Fleet,
    ) {
        let Some(waiting) = workloads.waiting(key) else { return self.remove(key, queues, fleet) };
        let (app, anywhere) = (&workloads.apps()[waiting.app], Labels::default());
        let record = fleet.has_drains().then(|| &workloads.pods()[key]);
        let pod = (waiting.pod, record.map_or(Timestamp::MAX, |it| workloads.gone_by(it, queues, now)));
        let class = acquire_class(fleet, queues, waiting.account, pod, waiting.within.unwrap_or(&anywhere));
        self.remove(key, queues, fleet);
        if let Some(time) = record.and_then(|it| workloads.time_needed(it, queues)) {
            self.drain_timers.set(key, fleet.first_drain(class), time);
        }
        let id = BucketId {
            account: waiting.account.clone(),
            need: if waiting.in_gang { Need::Gang(waiting.app) } else { Need::Pod(class) },
            priority: waiting.priority,
            starts_app: app.needs_app_slot(),
            is_urgent: waiting.is_urgent,
            never_preempts: !waiting.in_gang
                && waiting.pod.workload.as_ref().is_some_and(|it| it.never_preempts),
        };
        let bucket_key = *self.by_id.entry(id).or_insert_with_key(|id| {
            let key = self.buckets.insert(Bucket::new(id.clone(), waiting.pod.request.clone()));
            if let Some(range) = fleet.charge_range(class) {
                self.buckets[key].set_charge(&waiting.pod.request, Some(range));
            }
            self.blocked.file(key, &self.buckets[key], true);
            key
        });
        let (rank, buckets) =
            self.apps.entry(waiting.app).or_insert_with(|| (app.rank.clone(), SmallVec::new()));
        let (bucket, id) = (&mut self.buckets[bucket_key], ByPointer(waiting.pod.id.clone()));
        buckets.extend((!bucket.apps.contains_key(rank)).then_some(bucket_key));
        bucket.insert(rank, waiting.app, id.clone(), key);
        self.members.insert(key, Member { bucket: bucket_key, app: waiting.app, id, class });
        // The newcomer may be one that can use the reserved quota.
        if matches!(bucket.status, Status::QuotaReserved(_)) {
            self.set_status(bucket_key, Status::Ready, queues);
        }
        self.order.place(bucket_key, &self.buckets[bucket_key], queues);
    }

    fn remove(&mut self, key: PodKey, queues: &Queues, fleet: &mut Fleet) {
        let Some(member) = self.members.remove(key) else { return };
        self.drain_timers.remove(key);
        let bucket = &mut self.buckets[member.bucket];
        if let Some((rank, buckets)) = self.apps.get_mut(&member.app)
            && bucket.remove(rank, &member.id)
        {
            buckets.retain(|known| *known != member.bucket);
            if buckets.is_empty() {
                self.apps.remove(&member.app);
            }
        }
        if !bucket.apps.is_empty() {
            self.order.place(member.bucket, bucket, queues);
        } else if let Some(bucket) = self.buckets.remove(member.bucket) {
            self.order.remove(member.bucket);
            self.blocked.file(member.bucket, &bucket, false);
            self.by_id.remove(&bucket.id);
            self.let_go(bucket.class, bucket.is_gang(), fleet);
        }
        fleet.release_class(member.class);
    }

    /// A gang's bucket has a hold of its own on its class, which need not be that of any of its pods.
    fn let_go(&mut self, class: Option<ClassId>, is_gang: bool, fleet: &mut Fleet) {
        let Some(class) = class else { return };
        self.blocked.forget_if_unused(class);
        if is_gang {
            fleet.release_class(class);
        }
    }

    pub fn follow_rank(&mut self, app: AppKey, workloads: &Workloads, queues: &Queues) {
        let Some(((rank, buckets), new)) = self.apps.get_mut(&app).zip(workloads.apps().get(app)) else {
            return;
        };
        let old = std::mem::replace(rank, new.rank.clone());
        for &key in buckets.iter() {
            let bucket = &mut self.buckets[key];
            let pods = bucket.apps.remove(&old);
            bucket.apps.extend(pods.map(|pods| (new.rank.clone(), pods)));
            self.order.place(key, bucket, queues);
        }
    }

    /// Has a gang tried afresh, since its members may have changed.
    pub fn follow_gang(&mut self, app: AppKey, queues: &Queues, fleet: &mut Fleet) {
        for key in self.buckets_of(app).to_vec() {
            if self.buckets[key].is_gang() {
                self.block(key, Status::Ready.into(), queues, fleet);
            }
        }
    }

    /// Has the buckets whose charge may have changed tried afresh.
    pub fn follow_charges(&mut self, workloads: &Workloads, queues: &Queues, fleet: &Fleet) {
        let changed = self.buckets.iter_mut().filter_map(|(key, bucket)| {
            let Need::Pod(class) = bucket.id.need else { return Some(key) };
            bucket
                .set_charge(&workloads.pods()[bucket.first().1].pod.request, fleet.charge_range(class))
                .then_some(key)
        });
        let changed = changed.collect();
        self.wake(changed, queues);
        self.order.mark_all();
    }

    pub fn follow_usage(&mut self, branch: Branch, queues: &Queues) {
        self.order.mark_branch(branch, queues);
    }

    pub fn follow_settings(&mut self) {
        self.order.mark_all();
    }

    pub fn follow_budgets(&mut self) {
        self.has_budget_turned = true;
    }

    /// Brings the order between branches up to date, after any number of changes.
    pub fn rank_branches(&mut self, queues: &Queues) {
        if std::mem::take(&mut self.has_budget_turned) {
            self.buckets.iter().for_each(|(key, bucket)| self.order.place(key, bucket, queues));
        }
        self.order.rank_branches(&self.buckets, queues);
    }

    pub fn set_status(&mut self, key: BucketKey, status: Status, queues: &Queues) {
        let bucket = &mut self.buckets[key];
        self.blocked.file(key, bucket, false);
        bucket.status = status;
        self.blocked.file(key, bucket, true);
        self.order.place(key, bucket, queues);
    }

    /// Sets aside a bucket that was tried.
    pub fn block(&mut self, key: BucketKey, block: Block, queues: &Queues, fleet: &mut Fleet) {
        let bucket = &mut self.buckets[key];
        if bucket.is_gang() {
            let class_of = |(pod, gone_by)| {
                acquire_class(fleet, queues, &bucket.id.account, (&pod, gone_by), &Labels::default())
            };
            let class = block.stuck_member.map(class_of);
            self.blocked.file(key, bucket, false);
            let old = std::mem::replace(&mut bucket.class, class);
            bucket.least_room = block.least_room;
            block
                .request
                .map(|request| (bucket.request, bucket.possible) = (request, block.possible))
                .unwrap_or_default();
            self.blocked.file(key, bucket, true);
            self.order.mark_branch(Branch::of(&bucket.id.account), queues);
            self.let_go(old, true, fleet);
        } else if let Need::Pod(class) = bucket.id.need
            && bucket.class.is_some() == block.is_limited
        {
            // Like a gang, it is then tried again whenever room or quota comes free.
            self.blocked.file(key, bucket, false);
            (bucket.class, bucket.status) = ((!block.is_limited).then_some(class), Status::Ready);
            self.blocked.file(key, bucket, true);
            self.blocked.forget_if_unused(class);
        }
        let bucket = &mut self.buckets[key];
        if block.status == Status::LacksNodes {
            bucket.failures = bucket.failures.wrapping_add(1);
            if let Some(class) = bucket.class.filter(|class| self.blocked.set_blocked(*class, true)) {
                fleet.block(class);
            }
        }
        self.set_status(key, block.status, queues);
    }

    /// The class fits some node again. Returns the work that waking took, as the other ways of waking do.
    pub fn wake_class(&mut self, class: ClassId, queues: &Queues) -> usize {
        self.blocked.set_blocked(class, false);
        self.wake(self.blocked.set_aside(class).collect(), queues)
    }

    /// Something besides free room has changed that could help a gang: a pod to have affinity with, or a limit.
    pub fn note_news_for_gangs(&mut self) {
        self.has_news_for_gangs = true;
    }

    /// Wakes the gangs that lack no single member's room, if their partition has enough in all.
    pub fn wake_gangs(&mut self, has_more_room: bool, queues: &Queues, fleet: &mut Fleet) -> usize {
        if !(std::mem::take(&mut self.has_news_for_gangs) || has_more_room) {
            return 0;
        }
        let mut free: FxHashMap<&str, Resources> = FxHashMap::default();
        let has_room = |key: &BucketKey| {
            let bucket = &self.buckets[*key];
            let partition = queues[bucket.id.account.queue].policy.path.partition();
            bucket.least_room.is_zero()
                || has_more_room
                    && bucket
                        .least_room
                        .within(free.entry(partition).or_insert_with(|| fleet.free(partition)))
        };
        let mut woken: Vec<BucketKey> = self.blocked.gangs().filter(has_room).collect();
        // A job that is kept out of one model's quota may have room on another now.
        let has_choice = |key: &BucketKey| {
            matches!(self.buckets[*key].status, Status::QuotaReserved(_))
                && !self.buckets[*key].possible.is_zero()
        };
        woken.extend(
            self.blocked.under_any().take_while(|_| fleet.has_placement_charges()).filter(has_choice),
        );
        self.wake(woken, queues)
    }

    /// Wakes the buckets that a limit of this queue stopped, unless it or another still does. Returns the work
    /// that it took, and adds the queues of those other limits to `refiled`.
    pub fn wake_under(&mut self, queue: QueueKey, queues: &Queues, refiled: &mut Vec<QueueKey>) -> usize {
        let change = |key: BucketKey| match &self.buckets[key] {
            // A gang that is not sure to need all that it asked for may do with less.
            bucket if bucket.is_gang() && bucket.least_room.is_zero() => Some((key, Status::Ready)),
            // Only a job that is filed under a limit reserves quota. If it were ready until its next try, the
            // jobs tried before it could take what it has been waiting for.
            bucket @ Bucket { status: Status::LacksQuota(known), .. } => {
                match bucket.ask().obstacle(queues) {
                    Some(obstacle) if obstacle == **known => None,
                    Some(obstacle) => Some((key, Status::LacksQuota(obstacle.into()))),
                    None => Some((key, Status::Ready)),
                }
            }
            _ => Some((key, Status::Ready)),
        };
        let changes: Vec<(BucketKey, Status)> = self.blocked.under(queue).filter_map(change).collect();
        let work = WORK_PER_WAKING * changes.len();
        for (key, status) in changes {
            if let Status::LacksQuota(obstacle) = &status {
                refiled.push(obstacle.queue);
            }
            self.set_status(key, status, queues);
        }
        work
    }

    fn wake(&mut self, buckets: Vec<BucketKey>, queues: &Queues) -> usize {
        buckets.iter().for_each(|&key| self.set_status(key, Status::Ready, queues));
        WORK_PER_WAKING * buckets.len()
    }

    /// Panics unless the buckets hold exactly the pods that wait to be tried, and are in order.
    pub fn check_invariants(&self, workloads: &Workloads, queues: &Queues) {
        for (key, record) in workloads.pods().iter() {
            let (waiting, bucket) = (workloads.waiting(key), self.bucket_of(key).map(|bucket| &self[bucket]));
            assert_eq!(waiting.is_some(), bucket.is_some(), "{}", record.pod.id);
            let Some((waiting, bucket)) = waiting.zip(bucket) else { continue };
            let (app, id) = (&workloads.apps()[waiting.app], &bucket.id);
            assert!(
                bucket.apps[&app.rank].pods.binary_search(&(ByPointer(record.pod.id.clone()), key)).is_ok()
            );
            assert!(
                (&id.account, id.priority, id.is_urgent)
                    == (waiting.account, waiting.priority, waiting.is_urgent)
            );
            assert_eq!((bucket.is_gang(), id.starts_app), (waiting.in_gang, app.needs_app_slot()));
        }
        assert_eq!(self.members.len(), self.buckets.values().flat_map(Bucket::pods).count());
        self.order.check_invariants(&self.buckets, queues);
        self.blocked.check_invariants(self.buckets.iter());
    }
}

impl Index<BucketKey> for Pending {
    type Output = Bucket;

    fn index(&self, key: BucketKey) -> &Bucket {
        &self.buckets[key]
    }
}
