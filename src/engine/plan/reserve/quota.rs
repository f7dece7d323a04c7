//! Reservations under a `max`, be it a queue's own or that of a user, group or namespace there. A job that has
//! reserved nodes keeps its quota too.
//!
//! A job under that `max` must leave the owner room under every other limit that the two share. Under the
//! `max` that the longest-waiting job lacks, so must every job that shares any limit with the owner. Otherwise a
//! job that needs two limits could lose each while it waited for the other.
//!
//! The choice of nodes heeds these, so they must not depend on that choice: the two could undo each other for ever.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    candidates::{Candidate, Feasibility, could_have_quota, lacked, oldest},
    expiry::Expiries,
    longest_wait::{LongestWait, MaxId},
    models::ModelLimit,
    passing::passers,
    reservation::{Access, Contender, LackedMax, Loans, Reservation, max_idle},
};
use crate::{
    engine::{
        keys::{AppKey, BucketKey, PodKey, QueueKey},
        pending::Position,
        queues::{Account, Ask, Demand, Limit, Obstacle, Queues},
        trial::Trial,
    },
    model::{Resources, Subject},
};

#[derive(Clone, Default)]
pub struct QuotaReservations {
    /// Worked out when a job might take the room, and dropped when the queue's use falls. Empty if no job
    /// can reserve there.
    by_queue: FxHashMap<QueueKey, BTreeMap<Option<Subject>, Vec<Reservation>>>,
    by_pod: FxHashMap<PodKey, QueueKey>,
    /// For each queue, those of the other limits where its reservations may have kept a job out.
    also_kept: FxHashMap<QueueKey, BTreeSet<QueueKey>>,
    longest_wait: LongestWait,
}

impl QuotaReservations {
    pub fn under(&self, queue: QueueKey, subject: Option<&Subject>) -> &[Reservation] {
        self.by_queue.get(&queue).and_then(|known| known.get(&subject.cloned())).map_or(&[], Vec::as_slice)
    }

    /// The reservations whose quota the jobs of an account have to heed, and one at most for each owner.
    pub fn binding<'a>(
        &'a self,
        queues: &Queues,
        account: &Account,
        on_nodes: &'a [Reservation],
    ) -> Vec<&'a Reservation> {
        let mut all = Vec::from_iter(on_nodes);
        let own = account.set_limits(queues).flat_map(|it| self.under(it.queue, it.subject));
        let longest = self.longest_wait.max(queues[account.queue].root());
        let longest = longest.into_iter().flat_map(|(queue, subject)| self.under(*queue, subject.as_ref()));
        for reservation in own.chain(longest) {
            if all.iter().all(|known| known.pod != reservation.pod) {
                all.push(reservation);
            }
        }
        all
    }

    pub fn all(&self) -> impl Iterator<Item = &Reservation> {
        self.by_queue.values().flat_map(BTreeMap::values).flatten()
    }

    pub fn queues(&self) -> impl Iterator<Item = QueueKey> {
        self.by_queue.keys().copied().chain(self.longest_wait.queues())
    }

    pub fn queue_of(&self, owner: PodKey) -> Option<QueueKey> {
        self.by_pod.get(&owner).copied().or_else(|| self.longest_wait.queue_of(owner))
    }

    /// The queues whose blocked jobs are to be woken together with those of this one.
    pub fn take_also_kept(&mut self, queue: QueueKey) -> BTreeSet<QueueKey> {
        self.also_kept.remove(&queue).unwrap_or_default()
    }

    pub fn outdate(&mut self, queue: QueueKey) {
        self.longest_wait.outdate(queue);
        for reservation in self.by_queue.remove(&queue).into_iter().flat_map(BTreeMap::into_values).flatten()
        {
            self.by_pod.remove(&reservation.pod);
        }
    }

    /// Works out the reservations that may be [binding](Self::binding) on an account, and are not known.
    pub fn choose_for(
        &mut self,
        trial: &mut Trial<'_>,
        account: &Account,
        feasibility: &mut Feasibility,
        expiries: &mut Expiries,
    ) {
        if account.set_limits(trial.queues()).next().is_none() {
            return;
        }
        let root = trial.queues()[account.queue].root();
        self.longest_wait.find(trial, root, feasibility, expiries);
        let is_unknown = |(queue, subject): &MaxId| {
            trial.pending.blocked().under(*queue).next().is_some()
                && !self.by_queue.get(queue).is_some_and(|known| known.contains_key(subject))
        };
        let limits = account.set_limits(trial.queues()).map(|it| (it.queue, it.subject.cloned()));
        let longest = self.longest_wait.max(root);
        let longest = longest.filter(|(queue, it)| !account.is_under(trial.queues(), *queue, it.as_ref()));
        for (queue, subject) in limits.chain(longest.cloned()).filter(is_unknown).collect::<Vec<_>>() {
            let mut reservations = Vec::new();
            if let Some(max_idle) = max_idle(trial.queues(), queue) {
                reservations = reserve_under(trial, queue, subject.as_ref(), feasibility);
                reservations.retain(|reservation| !expiries.is_paused(reservation.app));
                for reservation in &reservations {
                    expiries.observe(reservation.app, reservation.pods_in_the_way, trial.now, max_idle);
                    self.by_pod.insert(reservation.pod, queue);
                    let limits = reservation.account.set_limits(trial.queues());
                    self.also_kept.entry(queue).or_default().extend(limits.map(|limit| limit.queue));
                }
            }
            self.by_queue.entry(queue).or_default().insert(subject, reservations);
        }
    }

    /// See `Reservations::admit`.
    pub fn admit(
        &self,
        trial: &Trial<'_>,
        on_nodes: &[Reservation],
        (key, ask): (BucketKey, Ask<'_>),
        mut heads: impl Iterator<Item = (AppKey, PodKey)>,
        respects: impl Fn(&Reservation) -> bool,
    ) -> Result<((AppKey, PodKey), Access), Box<Obstacle>> {
        let (queues, bucket, first) =
            (trial.queues(), &trial.pending[key], heads.next().expect("a bucket has a pod"));
        if self.by_queue.is_empty() && on_nodes.is_empty() {
            return Ok((first, Access::ByRight));
        }
        let mut binding = self.binding(queues, ask.account, on_nodes);
        binding.retain(|it| respects(it));
        let judge = |head: (AppKey, PodKey)| {
            let (contender, mut terms) = (Contender::new(bucket, head), Access::ByRight);
            for limit in ask.account.set_limits(queues) {
                let (refused, mut lent) = reserved(trial, (&binding, on_nodes), &contender, &limit);
                ask.obstacle_beside(queues, &limit, &refused).map(Box::new).map_or(Ok(()), Err)?;
                lent.add(&refused.resources, refused.apps);
                terms = ask.obstacle_beside(queues, &limit, &lent).map_or(terms, |_| Access::OnLoan);
            }
            Ok((head, terms))
        };
        judge(first).or_else(|obstacle| heads.find_map(|head| judge(head).ok()).ok_or(obstacle))
    }

    /// What a job's limits on extended resources leave it, beside the quota that is reserved for the jobs ahead.
    pub fn left_of_models(
        &self,
        trial: &Trial<'_>,
        on_nodes: &[Reservation],
        key: BucketKey,
        head: (AppKey, PodKey),
    ) -> Vec<ModelLimit> {
        let (bucket, mut all) = (&trial.pending[key], Vec::new());
        let contender = Contender::new(bucket, head);
        let binding = self.binding(trial.queues(), &bucket.id.account, on_nodes);
        for limit in bucket.id.account.set_limits(trial.queues()) {
            let (refused, lent) = reserved(trial, (&binding, on_nodes), &contender, &limit);
            all.extend(limit.max.iter().filter(|(name, _)| name.is_extended()).map(|(name, max)| {
                let reserved = refused.resources.get(name) + lent.resources.get(name);
                ModelLimit {
                    queue: limit.queue,
                    subject: limit.subject.cloned(),
                    name: name.clone(),
                    left: max - limit.used.map_or(0, |(used, _)| used.get(name)) - reserved,
                    is_reserved: reserved > 0,
                }
            }));
        }
        all
    }
}

/// What is reserved under one limit that a job may not use, and what it may use only on loan.
fn reserved(
    trial: &Trial<'_>,
    (binding, on_nodes): (&[&Reservation], &[Reservation]),
    contender: &Contender<'_>,
    limit: &Limit<'_>,
) -> (Demand, Demand) {
    let (mut refused, mut lent) = (Demand::default(), Demand::default());
    let is_awaited = || on_nodes.iter().any(|it| it.waits_for.contains(&contender.app()));
    for reservation in
        binding.iter().filter(|it| it.account.is_under(trial.queues(), limit.queue, limit.subject))
    {
        let (lends_resources, lends_app) = match reservation.access(trial, contender) {
            Some(Access::ByRight) => continue,
            None if is_awaited() => continue,
            None => (false, false),
            Some(Access::OnLoan) if is_awaited() => (true, true),
            Some(Access::OnLoan) => {
                let Loans { to_backfill, to_preemptible } = reservation.quota_loans(limit.subject.is_none());
                let is_backfill = to_backfill && reservation.ends_in_time(trial, contender);
                (is_backfill || to_preemptible, is_backfill)
            }
        };
        let Demand { resources, apps } = reservation.kept_under(trial.queues(), limit, contender);
        (if lends_resources { &mut lent } else { &mut refused }).resources += &resources;
        (if lends_app { &mut lent } else { &mut refused }).apps += apps;
    }
    (refused, lent)
}

/// For each resource of one `max`, the first in order of the jobs that it stops, and that could run once the
/// running jobs had ended.
fn reserve_under(
    trial: &mut Trial<'_>,
    queue: QueueKey,
    subject: Option<&Subject>,
    feasibility: &mut Feasibility,
) -> Vec<Reservation> {
    let (pending, queues, mut work) = (trial.pending, trial.queues(), 0);
    let could_fit = |key: &BucketKey| {
        lacked(&pending[*key]).is_some_and(|(whose, _)| whose == subject)
            && could_have_quota(queues, &pending[*key])
    };
    let buckets = pending.blocked().under(queue).inspect(|_| work += 1).filter(could_fit);
    let mut candidates: Vec<Candidate> = buckets.filter_map(|key| Candidate::of(trial, key)).collect();
    trial.spend(work / 4 + 4 * candidates.len());
    candidates.retain(|it| feasibility.holds(trial, it.bucket, &pending[it.bucket]));
    if let Some(oldest) = oldest(trial.workloads, candidates.iter_mut()) {
        oldest.disregard_later_jobs(trial);
    }
    let mut reservations = Vec::new();
    while let Some(first) = Position::take_first(&mut candidates, |it| &it.position) {
        candidates.retain(|it| lacked(&pending[it.bucket]) != lacked(&pending[first.bucket]));
        reservations.extend(reserve_for(trial, first, queue, subject));
    }
    reservations
}

/// A reservation that waits for the pods which are expected to make room under one `max` first. It does not wait
/// for those that it may evict, or their ends would let in one backfilled job after another.
fn reserve_for(
    trial: &mut Trial<'_>,
    Candidate { bucket, head, position }: Candidate,
    queue: QueueKey,
    subject: Option<&Subject>,
) -> Option<Reservation> {
    let (pending, workloads) = (trial.pending, trial.workloads);
    let mut reservation = Reservation::new(trial, &pending[bucket], head, position);
    let evictable = if subject.is_none() { passers(trial, &reservation).evictable } else { Vec::new() };
    let is_evictable: FxHashSet<PodKey> = evictable.iter().copied().collect();
    let ending = workloads.endings().in_order(workloads.apps()[head.0].submitted_at).map(|it| it.pod);
    let (queues, account, mut work) = (trial.queues(), &pending[bucket].id.account, 0);
    let limit = account.limit(queues, queue, subject)?;
    let mut used = limit.used?.0.clone();
    let mut returned: Vec<(MaxId, Resources)> = account
        .set_limits(queues)
        .map(|it| ((it.queue, it.subject.cloned()), Resources::default()))
        .collect();
    for pod in evictable.into_iter().chain(ending.filter(|pod| !is_evictable.contains(pod))) {
        let Some((short, _)) = limit.max.exceeded_by(&used, &reservation.request) else { break };
        work += 1;
        let charge = workloads.pods()[pod].charge.as_ref()?;
        if !charge.account.is_under(queues, queue, subject) {
            continue;
        }
        if charge.amount.get(short) > 0 && !is_evictable.contains(&pod) {
            reservation.wait_for(trial, pod);
            for ((queue, subject), amount) in &mut returned {
                if charge.account.is_under(queues, *queue, subject.as_ref()) {
                    *amount += &charge.amount;
                }
            }
        }
        used -= &charge.amount;
    }
    reservation.lacks = Some(LackedMax { max: (queue, subject.cloned()), returned });
    trial.spend(work);
    Some(reservation)
}
