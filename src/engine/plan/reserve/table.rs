//! The reservations in force, and when they are chosen again.

use std::{collections::BTreeMap, mem::take, time::Duration};

use rustc_hash::FxHashMap;

use super::{
    candidates::Feasibility,
    expiry::{Expiries, Expiry},
    models::ModelLimit,
    nodes::{Choice, Chooser, borrowers},
    passing::{Passers, passers},
    quota::QuotaReservations,
    reservation::{Access, Borrower, Reservation, max_idle},
};
use crate::{
    engine::{
        fleet::{AllocationId, Fleet},
        keys::{AppKey, BucketKey, PodKey, QueueKey},
        pacing::{STEP, Throttle, earliest, later},
        pending::{Pending, Position},
        queues::{Account, Ask, Obstacle, Queues},
        trial::Trial,
    },
    model::Timestamp,
};

/// How long a job for which no room could be foreseen is not looked at again, unless the others change.
const AFTER_FAILURE: Duration = Duration::from_secs(10);
/// The work that comparing a job with one reservation counts as.
const WORK_PER_COMPARISON: usize = 5;

#[derive(Clone, Default)]
pub struct Reservations {
    /// By root queue.
    on_nodes: BTreeMap<QueueKey, OnNodes>,
    quota: QuotaReservations,
    /// Queues below which a reservation has begun or ended.
    released: Vec<QueueKey>,
    expiries: Expiries,
    feasibility: Feasibility,
    throttle: Throttle,
    chosen_at: Timestamp,
}

#[derive(Clone, Default)]
struct OnNodes {
    /// In order, and beside them the allocations of each.
    reservations: Vec<Reservation>,
    allocations: Vec<Vec<AllocationId>>,
    borrowers: Vec<Borrower>,
    /// The waiting jobs have changed, or the running ones.
    is_outdated: bool,
    /// How many of the reservations, from the first, were chosen since a pod last left or a node changed.
    current: usize,
    /// Keeping a reservation while other pods start makes it depend on its history, so that is done only
    /// where working it out afresh took long.
    was_costly: bool,
    /// Jobs for which no room could be foreseen, and until when they are passed over.
    failed: FxHashMap<PodKey, Timestamp>,
    /// Once no job is blocked, the one that had then waited longest. Only the choice lets it go first.
    last_to_choose: Option<PodKey>,
}

impl Reservations {
    pub fn on_nodes(&self) -> impl Iterator<Item = &Reservation> + Clone {
        self.chosen().filter(|reservation| !reservation.rooms.is_empty())
    }

    /// Those on nodes, and those of the jobs that are barred from every model.
    pub fn chosen(&self) -> impl Iterator<Item = &Reservation> + Clone {
        self.on_nodes.values().flat_map(|partition| &partition.reservations)
    }

    fn chosen_in(&self, root: QueueKey) -> &[Reservation] {
        self.on_nodes.get(&root).map_or(&[], |partition| &partition.reservations)
    }

    pub fn all(&self) -> impl Iterator<Item = &Reservation> {
        self.chosen().chain(self.quota.all())
    }

    /// The reservations that may keep the jobs of an account out of some quota, those of quota alone first.
    pub fn binding(&self, queues: &Queues, account: &Account) -> impl Iterator<Item = &Reservation> {
        self.quota.binding(queues, account, &[]).into_iter().chain(self.chosen())
    }

    pub fn expiries(&self) -> impl Iterator<Item = (AppKey, &Expiry)> {
        self.expiries.all()
    }

    pub fn restore_expiry(&mut self, app: AppKey, expiry: Expiry) {
        self.expiries.insert(app, expiry);
    }

    /// Adds, to the queues under which quota has come free, those where reserved quota may have.
    pub fn add_released(&mut self, freed: &mut Vec<QueueKey>) {
        freed.append(&mut self.released);
        let also: Vec<QueueKey> = freed.iter().flat_map(|&queue| self.quota.take_also_kept(queue)).collect();
        freed.extend(also);
    }

    /// A job of this partition was found to lack nodes.
    pub fn note_blocked(&mut self, root: QueueKey) {
        let partition = self.on_nodes.entry(root).or_default();
        (partition.is_outdated, partition.last_to_choose) = (true, None);
    }

    pub fn note_order_changed(&mut self) {
        self.on_nodes.values_mut().for_each(|partition| partition.is_outdated = true);
    }

    pub fn note_outlook_changed(&mut self) {
        self.on_nodes.values_mut().for_each(|it| (it.is_outdated, it.current) = (true, 0));
    }

    /// Jobs that no node could ever hold may fit now, or the reverse.
    pub fn note_nodes_changed(&mut self) {
        self.feasibility.forget();
        self.on_nodes.values_mut().for_each(|partition| partition.failed.clear());
        self.released.extend(self.quota.queues());
        self.note_outlook_changed();
    }

    /// A job that was larger than a whole limit may fit now, or the reverse.
    pub fn note_limits_changed(&mut self) {
        self.feasibility.forget();
        self.released.extend(self.quota.queues());
    }

    pub fn outdate_quota(&mut self, queue: QueueKey) {
        self.quota.outdate(queue);
    }

    /// Ends the reservations of a pod that no longer waits.
    pub fn follow_pod(&mut self, pod: PodKey, pending: &Pending, queues: &Queues, fleet: &mut Fleet) {
        self.released.extend(self.quota.queue_of(pod));
        for partition in self.on_nodes.values_mut() {
            partition.is_outdated = true;
            if pending.bucket_of(pod).is_none()
                && let Some(index) = partition.reservations.iter().position(|it| it.pod == pod)
            {
                let reservation = partition.reservations.remove(index);
                partition.allocations.remove(index).into_iter().for_each(|id| fleet.release(id));
                self.released.extend(queues.get(reservation.branch.queue).iter().flat_map(|it| &it.path));
                self.expiries.remove(reservation.app);
                partition.failed.clear();
                partition.current = 0;
            }
        }
    }

    /// A job has started, which may have taken the room that another was found to fit.
    pub fn note_start(&mut self, app: AppKey) {
        self.expiries.remove(app);
        self.on_nodes
            .values_mut()
            .for_each(|partition| partition.borrowers.retain(|it| it.fits_after.is_none()));
    }

    /// A job that was found to fit did not.
    pub fn note_failure(&mut self, root: QueueKey, pod: PodKey, now: Timestamp) {
        let partition = self.on_nodes.entry(root).or_default();
        partition.failed.insert(pod, later(now, AFTER_FAILURE));
        partition.is_outdated = true;
    }

    pub fn next(&self, next_overrun: impl FnOnce(Timestamp) -> Option<Timestamp>) -> Option<Timestamp> {
        let outdated = self.on_nodes.values().any(|it| it.is_outdated).then(|| self.throttle.ready_at());
        let overrun = self.chosen().next().and_then(|_| next_overrun(self.chosen_at));
        earliest([
            outdated,
            overrun,
            self.recheck_at().filter(|time| *time > self.chosen_at),
            self.expiries.next(),
        ])
    }

    fn recheck_at(&self) -> Option<Timestamp> {
        self.chosen().filter_map(|reservation| reservation.recheck_at).min()
    }

    /// The pods that may be evicted for the first job of a bucket, because they passed its reservation.
    pub fn passers_of(&mut self, trial: &mut Trial<'_>, key: BucketKey) -> Passers {
        let (bucket, first) = (&trial.pending[key], trial.pending[key].first().1);
        if let Some(own) = self.chosen().find(|it| it.pod == first) {
            return Passers { evictable: own.evictable.clone(), recheck_at: None };
        }
        let Some(queue) = bucket.stopped_by_max().filter(|_| trial.workloads.endings().has_passers()) else {
            return Passers::default();
        };
        self.quota.choose_for(trial, &bucket.id.account, &mut self.feasibility, &mut self.expiries);
        let Some(own) = self.quota.under(queue, None).iter().find(|it| it.pod == first) else {
            return Passers::default();
        };
        let Passers { mut evictable, recheck_at } = passers(trial, own);
        // What they have borrowed may be reserved, under this limit or another, for a job ahead.
        let on_nodes = self.chosen_in(trial.queues()[queue].root());
        let is_for_another = !evictable.is_empty()
            && trial.probe(|trial| {
                evictable.iter().for_each(|&pod| trial.remove(pod));
                let (ask, head) = (bucket.ask(), std::iter::once(bucket.first()));
                let terms = || self.quota.admit(trial, on_nodes, (key, ask), head, |_| true);
                ask.obstacle(trial.queues()).is_none() && !matches!(terms(), Ok((_, Access::ByRight)))
            });
        if is_for_another {
            evictable.clear();
        }
        Passers {
            evictable,
            recheck_at: earliest([recheck_at, trial.workloads.endings().next_overrun(trial.now)]),
        }
    }

    /// Lets reservations lapse, and notes pods that have begun to overrun.
    pub fn follow_time(&mut self, trial: &Trial<'_>) {
        let nodes_of = |app: AppKey| {
            let rooms = self
                .on_nodes
                .values()
                .flat_map(|it| &it.reservations)
                .filter(|it| it.app == app)
                .flat_map(|it| &it.rooms);
            let names = rooms.map(|(node, _)| trial.fleet().name(*node).clone());
            (!trial.pending.buckets_of(app).is_empty()).then(|| names.collect())
        };
        let lapsed = std::iter::from_fn(|| self.expiries.advance(trial.now, nodes_of)).count();
        if lapsed > 0 {
            self.note_nodes_changed();
        } else if earliest([trial.workloads.endings().next_overrun(self.chosen_at), self.recheck_at()])
            .is_some_and(|time| time <= trial.now)
        {
            self.chosen_at = trial.now;
            self.note_outlook_changed();
        }
    }

    pub fn is_due(&self, root: QueueKey, now: Timestamp) -> bool {
        self.on_nodes.get(&root).is_some_and(|it| it.is_outdated) && self.throttle.ready_at() <= now
    }

    /// Chooses a partition's reservations afresh. [`Self::install`] puts the choice in force.
    pub fn choose(&mut self, trial: &mut Trial<'_>, root: QueueKey) -> Choice {
        let (partition, work) = (self.on_nodes.entry(root).or_default(), trial.work());
        if max_idle(trial.queues(), root).is_none() {
            return Choice::default();
        }
        partition.allocations.iter().flatten().for_each(|&id| trial.suspend(id));
        partition.failed.retain(|_, until| *until > trial.now);
        let is_afresh = partition.current == 0 || !partition.was_costly;
        let chooser = Chooser {
            kept: if is_afresh { &[] } else { &partition.reservations[..partition.current] },
            quota: &mut self.quota,
            expiries: &mut self.expiries,
            feasibility: &mut self.feasibility,
            failed: &partition.failed,
            work_limit: 0,
        };
        let choice = chooser.choose(trial, root);
        if is_afresh {
            partition.was_costly = trial.work() - work > STEP / 100;
        }
        // Remembering failures makes the choice depend on its history, so it is done only where they are costly.
        if trial.work() - work > STEP / 10 {
            partition.failed.extend(choice.failed.iter().map(|&pod| (pod, later(trial.now, AFTER_FAILURE))));
        }
        self.throttle.spend(trial.now, trial.work() - work);
        choice
    }

    pub fn install(
        &mut self,
        root: QueueKey,
        mut choice: Choice,
        now: Timestamp,
        queues: &Queues,
        fleet: &mut Fleet,
    ) {
        let partition = self.on_nodes.entry(root).or_default();
        let mut old: Vec<_> =
            take(&mut partition.reservations).into_iter().zip(take(&mut partition.allocations)).collect();
        partition.current = if choice.can_start.is_some() { 0 } else { choice.reservations.len() };
        if choice.can_start.is_some() || choice.is_cut_short {
            // The choice did not reach the later ones, which stay until it does.
            let is_unreached = |it: &&Reservation| choice.reservations.iter().all(|new| new.pod != it.pod);
            let unreached: Vec<Reservation> =
                old.iter().map(|(it, _)| it).filter(is_unreached).cloned().collect();
            choice.reservations.extend(unreached);
        }
        for reservation in choice.reservations {
            let known = old.iter().position(|(it, _)| {
                (it.pod, &it.rooms, &it.models) == (reservation.pod, &reservation.rooms, &reservation.models)
            });
            let allocations = known.map(|index| old.swap_remove(index).1).unwrap_or_else(|| {
                let ids: Vec<_> =
                    reservation.rooms.iter().map(|(node, pod)| fleet.reserve(*node, pod.clone())).collect();
                ids.iter().for_each(|&id| fleet.confirm(id));
                self.released.extend(queues.get(reservation.branch.queue).iter().flat_map(|it| &it.path));
                ids
            });
            if let Some(max_idle) = max_idle(queues, root) {
                self.expiries.observe(reservation.app, reservation.pods_in_the_way, now, max_idle);
            }
            partition.reservations.push(reservation);
            partition.allocations.push(allocations);
        }
        for (reservation, allocations) in old {
            allocations.into_iter().for_each(|id| fleet.release(id));
            self.released.extend(queues.get(reservation.branch.queue).iter().flat_map(|it| &it.path));
        }
        partition.is_outdated = choice.is_cut_short || !choice.lack_quota.is_empty();
        partition.borrowers = choice.can_start.into_iter().filter(|_| !choice.awaits_quota).collect();
        self.chosen_at = now;
    }

    /// No job is blocked. Once the `oldest` has started too, choosing stops in a partition that has no
    /// reservation, until a job is blocked there again.
    pub fn rest(&mut self, root: QueueKey, oldest: Option<PodKey>, pending: &Pending) {
        let Some(partition) = self.on_nodes.get_mut(&root) else { return };
        partition.last_to_choose = partition.last_to_choose.or(oldest);
        let still_waits = partition.last_to_choose.is_some_and(|pod| pending.bucket_of(pod).is_some());
        if !still_waits && partition.reservations.is_empty() && !partition.is_outdated {
            self.on_nodes.remove(&root);
        }
    }

    /// Finds the jobs that may use a partition's reserved room, unless one is about to start anyway.
    pub fn find_borrowers(&mut self, trial: &mut Trial<'_>, root: QueueKey) {
        let is_wanted = |it: &&mut OnNodes| it.borrowers.is_empty() && !it.reservations.is_empty();
        let Some(partition) = self.on_nodes.get_mut(&root).filter(is_wanted) else { return };
        let (name, work) = (trial.queues()[root].policy.path.clone(), trial.work());
        let mut free = trial.free(name.partition());
        partition.reservations.iter().for_each(|reservation| free += &reservation.request);
        partition.borrowers = borrowers(trial, &partition.reservations, &free);
        self.throttle.spend(trial.now, trial.work() - work);
    }

    /// The first of the borrowers, unless the job at `other` goes before it.
    pub fn take_borrower(
        &mut self,
        root: QueueKey,
        other: impl FnOnce() -> Option<Position>,
    ) -> Option<Borrower> {
        /// Positions cannot be sorted, so the first is sought among this many that are first by rank.
        const COMPARED: usize = 256;
        let borrowers = &mut self.on_nodes.get_mut(&root)?.borrowers;
        let earlier =
            |a: usize, b: usize| if borrowers[b].position.precedes(&borrowers[a].position) { b } else { a };
        let first = (0..borrowers.len().min(COMPARED)).reduce(earlier)?;
        other()
            .is_none_or(|other| !other.precedes(&borrowers[first].position))
            .then(|| borrowers.remove(first))
    }

    /// Goes on as if the room of the reservations that pass a test, given each one's place, were free.
    pub fn suspend(
        &self,
        trial: &mut Trial<'_>,
        mut test: impl FnMut(&Trial<'_>, usize, &Reservation) -> bool,
    ) {
        for partition in self.on_nodes.values() {
            for (place, (reservation, ids)) in
                partition.reservations.iter().zip(&partition.allocations).enumerate()
            {
                if test(trial, place, reservation) {
                    ids.iter().for_each(|&id| trial.suspend(id));
                }
            }
        }
    }

    /// Whether some reservation on nodes waits for this application. None may then block it, or two
    /// reservations could each block what the other waits for.
    pub fn is_awaited(&self, app: AppKey) -> bool {
        self.chosen().any(|reservation| reservation.waits_for.contains(&app))
    }

    /// The first of some applications in a bucket that the reserved quota on its path leaves room for, and
    /// on what terms. Only the reservations that pass `respects` count.
    pub fn admit(
        &mut self,
        trial: &mut Trial<'_>,
        asker: (BucketKey, Ask<'_>),
        heads: impl Iterator<Item = (AppKey, PodKey)>,
        respects: impl Fn(&Reservation) -> bool,
    ) -> Result<((AppKey, PodKey), Access), Box<Obstacle>> {
        self.quota.choose_for(trial, asker.1.account, &mut self.feasibility, &mut self.expiries);
        let on_nodes = self.chosen_in(trial.queues()[asker.1.account.queue].root());
        let mut judged = 0;
        let verdict = self.quota.admit(trial, on_nodes, asker, heads.inspect(|_| judged += 1), respects);
        trial.spend(judged * on_nodes.len() * WORK_PER_COMPARISON);
        verdict
    }

    /// Has the trial choose no model for a job whose quota is reserved for a job ahead. Of the reservations that
    /// were chosen in order, the first `count` are heeded.
    pub fn set_aside(&self, trial: &mut Trial<'_>, key: BucketKey, head: (AppKey, PodKey), count: usize) {
        let root = trial.queues()[trial.pending[key].id.account.queue].root();
        let chosen = self.chosen_in(root);
        let limits = self.quota.left_of_models(trial, &chosen[..count.min(chosen.len())], key, head);
        ModelLimit::impose(&limits, trial);
    }

    /// Gives up every reservation, as a replica that stops deciding does.
    pub fn clear(&mut self, fleet: &mut Fleet) {
        let partitions = take(self).on_nodes.into_values();
        partitions.flat_map(|partition| partition.allocations).flatten().for_each(|id| fleet.release(id));
    }

    /// Panics unless each reservation is for a waiting pod, and the fleet keeps exactly their room.
    pub fn check_invariants(&self, pending: &Pending, fleet: &Fleet) {
        assert!(self.chosen().all(|reservation| pending.bucket_of(reservation.pod).is_some()));
        for node in fleet.nodes() {
            let rooms = self.chosen().flat_map(|it| &it.rooms).filter(|(id, _)| *id == node);
            assert_eq!(
                *fleet.reserved(node),
                rooms.map(|(_, pod)| &pod.request).sum(),
                "{}",
                fleet.name(node)
            );
        }
    }
}
