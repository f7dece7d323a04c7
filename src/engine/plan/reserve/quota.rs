//! Reservations under a `max`, be it a queue's own or that of a user, group or namespace there. A job that has
//! reserved nodes keeps its quota too.
//!
//! The choice of nodes heeds these, so they must not depend on that choice: the two could undo each other for ever.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{
    candidates::{Candidate, Feasibility, favour_oldest},
    expiry::Expiries,
    models::ModelLimit,
    reservation::{Access, Contender, Reservation, max_idle},
};
use crate::{
    engine::{
        keys::{AppKey, BucketKey, PodKey, QueueKey},
        pending::{Position, Status},
        queues::{Account, Ask, Demand, Limit, Obstacle},
        trial::Trial,
    },
    model::{Bound, Subject},
};

#[derive(Clone, Default)]
pub struct QuotaReservations {
    /// Worked out when a job might take the room, and dropped when the queue's use falls. `None` if no job
    /// can reserve there.
    by_queue: FxHashMap<QueueKey, BTreeMap<Option<Subject>, Option<Reservation>>>,
    by_pod: FxHashMap<PodKey, QueueKey>,
}

impl QuotaReservations {
    pub fn under(&self, queue: QueueKey, subject: Option<&Subject>) -> Option<&Reservation> {
        self.by_queue.get(&queue)?.get(&subject.cloned())?.as_ref()
    }

    pub fn all(&self) -> impl Iterator<Item = &Reservation> {
        self.by_queue.values().flat_map(BTreeMap::values).flatten()
    }

    pub fn queues(&self) -> impl Iterator<Item = QueueKey> {
        self.by_queue.keys().copied()
    }

    pub fn queue_of(&self, owner: PodKey) -> Option<QueueKey> {
        self.by_pod.get(&owner).copied()
    }

    pub fn outdate(&mut self, queue: QueueKey) {
        for reservation in self.by_queue.remove(&queue).into_iter().flat_map(BTreeMap::into_values).flatten()
        {
            self.by_pod.remove(&reservation.pod);
        }
    }

    /// Works out the reservations under an account's limits that are not known.
    pub fn choose_for(
        &mut self,
        trial: &mut Trial<'_>,
        account: &Account,
        feasibility: &mut Feasibility,
        expiries: &mut Expiries,
    ) {
        let is_unknown = |(queue, subject): &(QueueKey, Option<Subject>)| {
            trial.pending.blocked().under(*queue).next().is_some()
                && !self.by_queue.get(queue).is_some_and(|known| known.contains_key(subject))
        };
        let limits = account.set_limits(trial.queues()).map(|it| (it.queue, it.subject.cloned()));
        for (queue, subject) in limits.filter(is_unknown).collect::<Vec<_>>() {
            let max_idle = max_idle(trial.queues(), queue);
            let reservation =
                max_idle.and_then(|_| reserve_under(trial, queue, subject.as_ref(), feasibility));
            let reservation = reservation.filter(|reservation| !expiries.is_paused(reservation.app));
            if let Some((reservation, max_idle)) = reservation.as_ref().zip(max_idle) {
                expiries.observe(reservation.app, reservation.pods_in_the_way, trial.now, max_idle);
                self.by_pod.insert(reservation.pod, queue);
            }
            self.by_queue.entry(queue).or_default().insert(subject, reservation);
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
        let judge = |head: (AppKey, PodKey)| {
            let (contender, mut terms) = (Contender::new(bucket, head), Access::ByRight);
            for limit in ask.account.set_limits(queues) {
                let (refused, mut lent) = self.reserved(trial, on_nodes, &contender, &limit, &respects);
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
        for limit in bucket.id.account.set_limits(trial.queues()) {
            let (refused, lent) = self.reserved(trial, on_nodes, &contender, &limit, |_| true);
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

    /// What is reserved under one limit that a job may not use, and what it may use only on loan.
    fn reserved(
        &self,
        trial: &Trial<'_>,
        on_nodes: &[Reservation],
        contender: &Contender<'_>,
        limit: &Limit<'_>,
        respects: impl Fn(&Reservation) -> bool,
    ) -> (Demand, Demand) {
        let shares = |it: &&Reservation| it.account.is_under(trial.queues(), limit.queue, limit.subject);
        let rivals = on_nodes.iter().filter(shares).chain(self.under(limit.queue, limit.subject));
        let (mut refused, mut lent) = (Demand::default(), Demand::default());
        for reservation in rivals.filter(|it| respects(it)) {
            let aside = match reservation.access(trial, contender) {
                None if !on_nodes.iter().any(|it| it.waits_for.contains(&contender.app())) => &mut refused,
                Some(Access::OnLoan) => &mut lent,
                _ => continue,
            };
            aside.add(&reservation.request, reservation.starts_app.into());
            aside.add(&reservation.models, 0);
        }
        (refused, lent)
    }
}

/// The first in order of the jobs that one `max` stops, and that could run once the running jobs had ended.
fn reserve_under(
    trial: &mut Trial<'_>,
    queue: QueueKey,
    subject: Option<&Subject>,
    feasibility: &mut Feasibility,
) -> Option<Reservation> {
    let (pending, queues, mut work) = (trial.pending, trial.queues(), 0);
    let could_fit = |key: &BucketKey| {
        let Status::LacksQuota(obstacle) = &pending[*key].status else { return false };
        let is_stopped = obstacle.shortfall.subject.as_ref() == subject
            && matches!(obstacle.shortfall.bound, Bound::Resource { .. });
        is_stopped
            && pending[*key].ask().permanent_obstacle(queues).is_none()
            && pending[*key].id.account.limit(queues, queue, subject).is_some_and(|limit| {
                let staying = limit.long_running(queues).cloned().unwrap_or_default();
                limit.max.exceeded_by(&staying, &pending[*key].request).is_none()
            })
    };
    let buckets = pending.blocked().under(queue).inspect(|_| work += 1).filter(could_fit);
    let mut candidates: Vec<Candidate> = buckets.filter_map(|key| Candidate::of(trial, key)).collect();
    trial.spend(work / 4 + 4 * candidates.len());
    candidates.retain(|it| feasibility.holds(trial, it.bucket, &pending[it.bucket]));
    favour_oldest(trial, candidates.iter_mut());
    let Candidate { bucket, head, position } = Position::take_first(&mut candidates, |it| &it.position)?;

    let mut reservation = Reservation::new(trial, &pending[bucket], head, position);
    // Preemption lifts no subject's limit, so what is lent to a preemptible pod would not come back.
    reservation.preemptor.take_if(|_| subject.is_some());
    let (queues, mut work) = (trial.queues(), 0);
    let limit = pending[bucket].id.account.limit(queues, queue, subject)?;
    let mut used = limit.used?.0.clone();
    for ending in trial.workloads.endings().in_order(trial.workloads.apps()[head.0].submitted_at) {
        let Some((short, _)) = limit.max.exceeded_by(&used, &reservation.request) else { break };
        work += 1;
        let charge = trial.workloads.pods()[ending.pod].charge.as_ref()?;
        if charge.account.is_under(queues, queue, subject) {
            if charge.amount.get(short) > 0 {
                reservation.wait_for(trial, ending.pod);
            }
            used -= &charge.amount;
        }
    }
    trial.spend(work);
    Some(reservation)
}
