//! Choosing the job for which room under a queue's `max` is reserved.

use super::{
    candidates::{Candidate, Feasibility, favour_oldest},
    reservation::Reservation,
};
use crate::engine::{
    keys::{BucketKey, QueueKey},
    pending::{Position, Status},
    trial::Trial,
};

/// The first in order of the jobs that only the queue's own `max` stops, and that could run once the running
/// jobs had ended.
pub fn reserve_under(
    trial: &mut Trial<'_>,
    queue: QueueKey,
    feasibility: &mut Feasibility,
) -> Option<Reservation> {
    let pending = trial.pending;
    let (max, totals) = (&trial.queues()[queue].policy.max, &trial.queues()[queue].totals);
    let could_fit = |key: &BucketKey| {
        matches!(&pending[*key].status, Status::LacksQuota(obstacle) if obstacle.is_max())
            && max.exceeded_by(&totals.long_running, &pending[*key].request).is_none()
    };
    let buckets = pending.blocked().under(queue).filter(could_fit);
    let mut candidates: Vec<Candidate> = buckets.filter_map(|key| Candidate::of(trial, key)).collect();
    trial.spend(4 * candidates.len());
    candidates.retain(|it| feasibility.holds(trial, it.bucket, &pending[it.bucket]));
    candidates.sort_by(|a, b| a.position.rank().cmp(b.position.rank()));
    favour_oldest(trial, candidates.iter_mut());
    let Candidate { bucket, head, position } = Position::take_first(&mut candidates, |it| &it.position)?;

    let mut reservation = Reservation::new(trial, &pending[bucket], head, position);
    let (queues, mut work) = (trial.queues(), 0);
    let mut used = queues[queue].totals.allocated.clone();
    for pod in trial.workloads.endings().in_order().map(|ending| ending.pod) {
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
