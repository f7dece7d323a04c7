//! Reservations under a queue's `max`. A job that has reserved nodes keeps its quota too.

use rustc_hash::FxHashMap;

use super::{
    candidates::{Candidate, Feasibility, favour_oldest},
    expiry::Expiries,
    reservation::{Access, Reservation, max_idle},
};
use crate::{
    engine::{
        keys::{AppKey, BucketKey, PodKey, QueueKey},
        pending::{Branch, Position},
        queues::{Ask, Obstacle},
        trial::Trial,
    },
    model::Resources,
};

#[derive(Clone, Default)]
pub struct QuotaReservations {
    /// Worked out when a job might take the room, and dropped when the queue's use falls. `None` if no job
    /// can reserve there.
    by_queue: FxHashMap<QueueKey, Option<Reservation>>,
    by_pod: FxHashMap<PodKey, QueueKey>,
}

impl QuotaReservations {
    pub fn under(&self, queue: QueueKey) -> Option<&Reservation> {
        self.by_queue.get(&queue)?.as_ref()
    }

    pub fn queues(&self) -> impl Iterator<Item = QueueKey> {
        self.by_queue.keys().copied()
    }

    pub fn queue_of(&self, owner: PodKey) -> Option<QueueKey> {
        self.by_pod.get(&owner).copied()
    }

    pub fn outdate(&mut self, queue: QueueKey) {
        if let Some(Some(reservation)) = self.by_queue.remove(&queue) {
            self.by_pod.remove(&reservation.pod);
        }
    }

    /// Works out the reservations on a leaf's path that are not known.
    pub fn choose_along(
        &mut self,
        trial: &mut Trial<'_>,
        leaf: QueueKey,
        on_nodes: &[Reservation],
        feasibility: &mut Feasibility,
        expiries: &mut Expiries,
    ) {
        for queue in trial.queues()[leaf].path.clone() {
            if trial.pending.blocked().under(queue).next().is_none() || self.by_queue.contains_key(&queue) {
                continue;
            }
            let max_idle = max_idle(trial.queues(), queue);
            let reservation = max_idle.and_then(|_| reserve_under(trial, queue, on_nodes, feasibility));
            let reservation = reservation.filter(|reservation| !expiries.is_paused(reservation.app));
            if let Some((reservation, max_idle)) = reservation.as_ref().zip(max_idle) {
                expiries.observe(reservation.app, reservation.pods_in_the_way, trial.now, max_idle);
                self.by_pod.insert(reservation.pod, queue);
            }
            self.by_queue.insert(queue, reservation);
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
            let mut terms = Access::ByRight;
            for &queue in
                queues[ask.account.queue].path.iter().filter(|&&queue| !queues[queue].policy.max.is_empty())
            {
                let is_below = |it: &&Reservation| {
                    queues.get(it.branch.queue).is_some_and(|it| it.path.contains(&queue))
                };
                let (mut refused, mut lent) = (Resources::default(), Resources::default());
                for reservation in
                    on_nodes.iter().filter(is_below).chain(self.under(queue)).filter(|it| respects(it))
                {
                    match reservation.access(trial, bucket, head) {
                        None if !on_nodes.iter().any(|it| it.waits_for.contains(&head.0)) => {
                            refused += &reservation.request
                        }
                        Some(Access::OnLoan) => lent += &reservation.request,
                        _ => {}
                    }
                }
                ask.obstacle_beside(queues, queue, &refused).map(Box::new).map_or(Ok(()), Err)?;
                lent += &refused;
                terms = ask.obstacle_beside(queues, queue, &lent).map_or(terms, |_| Access::OnLoan);
            }
            Ok((head, terms))
        };
        judge(first).or_else(|obstacle| heads.find_map(|head| judge(head).ok()).ok_or(obstacle))
    }
}

/// The first in order of the jobs that only the queue's own `max` stops, and that could run once the running
/// jobs had ended.
fn reserve_under(
    trial: &mut Trial<'_>,
    queue: QueueKey,
    on_nodes: &[Reservation],
    feasibility: &mut Feasibility,
) -> Option<Reservation> {
    let pending = trial.pending;
    let (max, totals) = (&trial.queues()[queue].policy.max, &trial.queues()[queue].totals);
    let could_fit = |key: &BucketKey| {
        pending[*key].stopped_by_max().is_some()
            && max.exceeded_by(&totals.long_running, &pending[*key].request).is_none()
    };
    let buckets = pending.blocked().under(queue).filter(could_fit);
    let mut candidates: Vec<Candidate> = buckets.filter_map(|key| Candidate::of(trial, key)).collect();
    trial.spend(4 * candidates.len());
    // A branch has one reservation at a time, as on nodes.
    candidates.retain(|candidate| {
        let branch = Branch::of(&pending[candidate.bucket].id.account);
        !on_nodes.iter().any(|it| it.branch == branch && it.position.rank() < candidate.position.rank())
    });
    candidates.retain(|it| feasibility.holds(trial, it.bucket, &pending[it.bucket]));
    favour_oldest(trial, candidates.iter_mut());
    let Candidate { bucket, head, position } = Position::take_first(&mut candidates, |it| &it.position)?;

    let mut reservation = Reservation::new(trial, &pending[bucket], head, position);
    let (queues, mut work) = (trial.queues(), 0);
    let mut used = queues[queue].totals.allocated.clone();
    for pod in trial
        .workloads
        .endings()
        .in_order(trial.workloads.apps()[head.0].submitted_at)
        .map(|ending| ending.pod)
    {
        let Some((short, _)) = queues[queue].policy.max.exceeded_by(&used, &reservation.request) else {
            break;
        };
        work += 1;
        let charge = trial.workloads.pods()[pod].charge.as_ref()?;
        if queues[charge.account.queue].path.contains(&queue) {
            if charge.amount.get(short) > 0 {
                reservation.wait_for(trial, pod);
            }
            used -= &charge.amount;
        }
    }
    trial.spend(work);
    Some(reservation)
}
