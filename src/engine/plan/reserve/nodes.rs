//! Choosing the reservations on the nodes of one partition, and the jobs that may borrow their room.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    candidates::{Candidate, Feasibility, oldest},
    expiry::Expiries,
    models::{Barred, ModelLimit},
    outlook::{Outlook, soonest},
    passing::{Passers, passers},
    quota::QuotaReservations,
    reservation::{Access, Borrower, Contender, Reservation},
};
use crate::{
    engine::{
        fleet::{NodeId, Placement},
        keys::{BucketKey, PodKey, QueueKey},
        pacing::STEP,
        pending::{Branch, Position, Status},
        plan::pod_set::PodSet,
        queues::{Obstacle, dominant_share},
        trial::Trial,
    },
    model::{Pod, Quota, Resources, Timestamp, fleet::Constraints},
};

/// How many jobs of a partition may have a reservation on nodes, besides the one that has waited longest.
const MOST_RESERVATIONS: usize = 8;
/// No further reservation is made once the earlier ones cover this much of some resource.
const MOST_RESERVED: f64 = 0.5;
/// How far behind a branch's reservation a job is looked for that wants other nodes altogether.
const LOOKAHEAD: usize = 16;

#[derive(Default)]
pub struct Choice {
    pub reservations: Vec<Reservation>,
    /// The next job in order can start now. The choice stopped there, and is made again once it has.
    pub can_start: Option<Borrower>,
    /// The first pod of the candidate that has waited longest.
    pub oldest: Option<PodKey>,
    /// Jobs that were waiting for nodes, and whose quota has gone to others meanwhile.
    pub lack_quota: Vec<(BucketKey, Box<Obstacle>)>,
    /// Jobs for which no room could be foreseen, by their first pods.
    pub failed: Vec<PodKey>,
    pub is_cut_short: bool,
    /// A job lacks quota and is not yet filed so. It may then reserve quota, and the choice is made again, so
    /// until then none behind it is let into reserved room.
    pub awaits_quota: bool,
}

impl Choice {
    fn is_complete(&self) -> bool {
        self.reservations.iter().filter(|it| !it.rooms.is_empty()).count() >= MOST_RESERVATIONS
    }
}

pub struct Chooser<'a> {
    /// The present reservations that still hold, as long as the same jobs come first. The trial has suspended them.
    pub kept: &'a [Reservation],
    pub quota: &'a mut QuotaReservations,
    pub expiries: &'a mut Expiries,
    pub feasibility: &'a mut Feasibility,
    pub failed: &'a FxHashMap<PodKey, Timestamp>,
    pub work_limit: usize,
}

type Buckets<'a> = Box<dyn Iterator<Item = BucketKey> + 'a>;

impl Chooser<'_> {
    /// The first job of each branch reserves, in the order of those jobs, unless it can start. What is known
    /// of a job from its last try plays no part, so the choice is the same after a restart.
    pub fn choose<'t>(mut self, trial: &mut Trial<'t>, root: QueueKey) -> Choice {
        let (mut choice, mut heads) = (Choice::default(), Vec::<(Candidate, Buckets<'t>)>::new());
        self.work_limit = trial.work() + STEP;
        for (branch, buckets) in trial.pending.order().branches() {
            if trial.queues()[branch.queue].root() == root {
                let mut buckets: Buckets<'t> = Box::new(buckets);
                heads.extend(self.next_candidate(trial, &mut buckets, &choice).map(|it| (it, buckets)));
            }
        }
        if let Some(oldest) = oldest(trial.workloads, heads.iter_mut().map(|(candidate, _)| candidate)) {
            choice.oldest = Some(oldest.head.1);
            // Shares count only against another branch's waiting jobs, or against pods that might be evicted. The
            // choice is made again when either appears.
            if trial.pending.order().branches().nth(1).is_some() || trial.workloads.endings().has_passers() {
                oldest.disregard_later_jobs(trial);
            }
        }
        let partition = trial.queues()[root].policy.path.partition().to_owned();
        let (mut reserved, capacity) = (Resources::default(), trial.fleet().capacity(&partition).clone());
        let mut refused = Vec::new();
        while let Some((candidate, mut rest)) = Position::take_first(&mut heads, |(it, _)| &it.position) {
            trial.spend(heads.len());
            let (earlier, room) = (&choice.reservations, capacity.saturating_sub(&reserved));
            let Some(access) = self.access(trial, &candidate, earlier, &room) else {
                // A branch whose first job has to wait for earlier reservations gets none meanwhile. There may
                // be thousands such, so they are all passed over at once.
                refused
                    .extend(heads.extract_if(.., |(it, _)| self.access(trial, it, earlier, &room).is_none()));
                continue;
            };
            if let Some(reservation) = self.reserve(trial, candidate, access, &mut choice) {
                reservation.rooms.iter().for_each(|(node, pod)| trial.reserve(pod, *node));
                if !reservation.rooms.is_empty() {
                    reserved += &reservation.request;
                }
                // No reserved quota keeps back an application that an earlier reservation waits for.
                heads.extend(refused.extract_if(.., |(it, _)| {
                    reservation.waits_for.contains(&it.head.0) && reservation.position.precedes(&it.position)
                }));
                choice.reservations.push(reservation);
                rest = Box::new(rest.take(LOOKAHEAD));
            }
            if choice.can_start.is_some() || trial.work() > self.work_limit {
                break;
            }
            let is_full = choice.is_complete()
                || dominant_share(&reserved, &Quota::default(), &capacity) >= MOST_RESERVED;
            if is_full {
                heads.retain(|(candidate, _)| Some(candidate.head.1) == choice.oldest);
            } else {
                heads.extend(self.next_candidate(trial, &mut rest, &choice).map(|it| (it, rest)));
            }
        }
        choice.is_cut_short = trial.work() > self.work_limit && !choice.is_complete();
        choice
    }

    /// The terms on which the candidate has its quota. `None` if that is reserved for another, or if the earlier
    /// reservations leave too little `room` in the partition.
    fn access(
        &mut self,
        trial: &mut Trial<'_>,
        candidate: &Candidate,
        earlier: &[Reservation],
        room: &Resources,
    ) -> Option<Access> {
        let (ask, head) = (trial.pending[candidate.bucket].ask(), std::iter::once(candidate.head));
        if !earlier.is_empty() && !ask.request.within(room) {
            return None;
        }
        self.quota.choose_for(trial, ask.account, self.feasibility, self.expiries);
        if ask.obstacle(trial.queues()).is_some() {
            return Some(Access::ByRight);
        }
        // `admit` goes by present shares. The job that has waited longest has a better position than those give
        // it, so the reservations of quota that its position precedes are left out here.
        let branch = Branch::of(ask.account);
        let respects = |it: &Reservation| {
            it.lacks.is_none() || it.branch == branch || !candidate.position.precedes(&it.position)
        };
        self.quota
            .admit(trial, earlier, (candidate.bucket, ask), head, respects)
            .ok()
            .map(|(_, access)| access)
    }

    fn next_candidate(
        &mut self,
        trial: &mut Trial<'_>,
        buckets: &mut Buckets<'_>,
        choice: &Choice,
    ) -> Option<Candidate> {
        let pending = trial.pending;
        for (count, key) in buckets.enumerate() {
            // Passing over what is already known costs a fraction of a unit.
            trial.spend(usize::from(count % 4 == 0));
            let (bucket, (app, first)) = (&pending[key], pending[key].first());

            let has_failed = || self.failed.get(&first).is_some_and(|until| *until > trial.now);
            if trial.work() > self.work_limit {
                break;
            } else if matches!(bucket.status, Status::LacksQuota(_))
                || self.expiries.is_paused(app)
                || has_failed()
            {
                continue;
            }
            let (branch, class) = (Branch::of(&bucket.id.account), pending.class_of(first)?);
            let mut rooms =
                choice.reservations.iter().filter(|it| it.branch == branch).flat_map(|it| &it.rooms);
            if !rooms.any(|(node, _)| trial.could_fit(class, *node))
                && self.feasibility.holds(trial, key, bucket)
                && let Some(candidate) = Candidate::of(trial, key)
            {
                return Some(candidate);
            }
        }
        None
    }

    fn reserve(
        &mut self,
        trial: &mut Trial<'_>,
        candidate: Candidate,
        quota: Access,
        choice: &mut Choice,
    ) -> Option<Reservation> {
        let (bucket, place) = (&trial.pending[candidate.bucket], choice.reservations.len());
        let is_same = |it: &&Reservation| {
            (it.pod, &it.request, &it.position) == (candidate.head.1, &bucket.request, &candidate.position)
        };
        match self.kept.get(place).filter(is_same) {
            Some(same) if bucket.ask().obstacle(trial.queues()).is_none() => {
                // Only new work counts, so that a choice which was cut short gets further the next time.
                self.work_limit = trial.work() + STEP;
                return Some(same.clone());
            }
            Some(_) => {}
            None => self.kept = &[],
        }
        let set = candidate.members(trial)?;
        let mut reservation = Reservation::new(trial, bucket, candidate.head, candidate.position);
        reservation.request = set.net_request(trial);
        let Passers { evictable, recheck_at } = passers(trial, &reservation);
        reservation.recheck_at = recheck_at;
        let closed: Vec<NodeId> = self
            .expiries
            .paused_nodes(|app| !trial.pending.buckets_of(app).is_empty())
            .filter_map(|name| trial.fleet().find_node(name))
            .collect();
        let outlook = trial.probe(|trial| {
            set.free_own_room(trial);
            set.ask().obstacle(trial.queues()).map(Box::new).map_or_else(
                || Ok(self.foresee(trial, (&set, &reservation), &evictable, &closed, choice)),
                Err,
            )
        });
        let (outlook, charge) = match outlook {
            Ok(Some(outlook)) => outlook,
            Err(_) if bucket.status == Status::Ready && !trial.pending.lacks_nodes(bucket) => {
                choice.awaits_quota = true;
                return None;
            }
            Err(obstacle) if set.is_only_choice => {
                choice.lack_quota.push((candidate.bucket, obstacle));
                choice.awaits_quota = true;
                return None;
            }
            _ => {
                choice.failed.push(bucket.first().1);
                return None;
            }
        };
        if outlook.in_the_way.is_empty() {
            let Reservation { pod, position, .. } = reservation;
            choice.can_start = Some(Borrower { pod, position, fits_after: Some(place), quota });
            return None;
        }

        reservation.models = charge.saturating_sub(&set.request);
        let (pods, is_evictable) =
            (trial.workloads.pods(), evictable.iter().copied().collect::<FxHashSet<_>>());
        let (passers, others): (Vec<PodKey>, Vec<PodKey>) =
            outlook.in_the_way.iter().partition(|it| is_evictable.contains(it));
        others.iter().for_each(|&pod| reservation.wait_for(trial, pod));
        if !passers.is_empty() && others.iter().all(|&pod| pods[pod].is_leaving()) {
            reservation.evictable = evictable;
        }
        // A driver that the owner can run beside must still get its executors, or it would never make way.
        let beside =
            outlook.nodes.chunk_by(|a, b| a.node == b.node).flat_map(|it| trial.fleet().pods_on(it[0].node));
        let finite = beside.filter(|pod| !is_evictable.contains(pod) && !pods[*pod].pod.is_long_running());
        reservation
            .waits_for
            .extend(finite.filter(|pod| !pods[*pod].is_leaving()).filter_map(|pod| pods[pod].app));
        let footprints =
            set.groups().flat_map(|group| std::iter::repeat_n(footprint(&group[0].pod), group.len()));
        (reservation.rooms, reservation.domain) =
            (outlook.nodes.iter().zip(footprints).map(with_devices).collect(), outlook.domain);
        Some(reservation)
    }

    /// What a job has to wait for beside the reservations before its own, and what it will then be charged.
    fn foresee(
        &self,
        trial: &mut Trial<'_>,
        (set, own): (&PodSet, &Reservation),
        evictable: &[PodKey],
        closed: &[NodeId],
        earlier: &Choice,
    ) -> Option<(Outlook, Resources)> {
        let mut limits = Vec::new();
        if !set.possible.is_zero() {
            let key = trial.pending.bucket_of(own.pod)?;
            limits = self.quota.left_of_models(trial, &earlier.reservations, key, (own.app, own.pod));
            ModelLimit::impose(&limits, trial);
        }
        if let Some(barred) = Barred::of(trial, set, limits) {
            // A branch reserves the quota of models for one job at a time.
            let is_next =
                earlier.reservations.iter().all(|it| it.branch != own.branch || !it.rooms.is_empty());
            let found = is_next.then(|| barred.soonest(trial, evictable))?;
            if found.is_some() {
                return found;
            }
        }
        let outlook = soonest(trial, set, evictable, closed)?;
        let charge = set.charge_at(trial, &outlook.nodes);
        Some((outlook, charge))
    }
}

fn with_devices((place, mut footprint): (&Placement, Arc<Pod>)) -> (NodeId, Arc<Pod>) {
    let kept = place.kept();
    if !kept.is_empty() {
        Arc::make_mut(&mut Arc::make_mut(&mut footprint).constraints).device_needs = kept;
    }
    (place.node, footprint)
}

/// What a pod takes of its own node. Anything that reaches further, such as its volumes or its labels in
/// others' affinity, would keep pods off nodes that are not reserved.
fn footprint(pod: &Pod) -> Arc<Pod> {
    let on_one_node =
        pod.constraints.anti_affinity.iter().filter(|term| term.topology_key == "kubernetes.io/hostname");
    let constraints = Constraints {
        host_ports: pod.constraints.host_ports.clone(),
        anti_affinity: on_one_node.cloned().collect(),
        ..Constraints::default()
    };
    Arc::new(Pod {
        id: pod.id.clone(),
        request: pod.request.clone(),
        constraints: Arc::new(constraints),
        ..Pod::default()
    })
}

/// For each reservation and each blocked bucket that its idle room might suit, the first job that may use it.
/// `free` is what the partition would have free without the reservations.
pub fn borrowers(trial: &mut Trial<'_>, reservations: &[Reservation], free: &Resources) -> Vec<Borrower> {
    let (pending, mut found, mut seen) = (trial.pending, Vec::new(), FxHashSet::default());
    let awaited = reservations.iter().flat_map(|it| &it.waits_for);
    let awaited = awaited.flat_map(|&app| pending.buckets_of(app).iter().map(move |&bucket| (bucket, app)));
    let mut heads: Vec<(BucketKey, _)> =
        awaited.filter(|(bucket, _)| pending.lacks_nodes(&pending[*bucket])).collect();
    for reservation in reservations {
        let nodes = reservation.rooms.chunk_by(|a, b| a.0 == b.0).map(|rooms| rooms[0].0);
        let classes: FxHashSet<_> = nodes.flat_map(|node| trial.blocked_fitting(node)).collect();
        for key in classes
            .into_iter()
            .flat_map(|class| pending.blocked().of_class(class))
            .chain(pending.blocked().gangs())
        {
            let bucket = &pending[key];
            trial.spend(1);
            if !bucket.least_room.within(free)
                || pending.bucket_of(reservation.pod) == Some(key) && bucket.is_gang()
            {
                continue;
            }
            trial.spend(bucket.apps.len() / 2);
            let first = Some(bucket.first())
                .filter(|head| reservation.yields_to(trial, &Contender::new(bucket, *head)));
            let may_borrow = |head: &_| reservation.lends_to(trial, &Contender::new(bucket, *head)).is_some();
            let head = first.or_else(|| bucket.heads().find(may_borrow));
            // A limit may refuse a preemptible job, and still admit a later one that ends in time.
            let may_differ = reservation.not_before.is_some() && bucket.id.account.is_bounded(trial.queues());
            let ends_in_time = |head: &_| reservation.ends_in_time(trial, &Contender::new(bucket, *head));
            let timely = head.filter(|_| may_differ).and_then(|_| bucket.heads().find(ends_in_time));
            heads.extend(head.into_iter().chain(timely).map(|(app, _)| (key, app)));
        }
    }
    for (key, app) in heads.into_iter().filter(|head| seen.insert(*head)) {
        let rank = &trial.workloads.apps()[app].rank;
        let (pod, position) =
            (pending[key].apps[rank].pods[0].1, pending[key].position(trial.queues(), Some(rank)));
        found.push(Borrower { pod, position, fits_after: None, quota: Access::ByRight });
    }
    trial.spend(4 * found.len());
    found.sort_by(|a, b| a.position.rank().cmp(b.position.rank()));
    found
}
