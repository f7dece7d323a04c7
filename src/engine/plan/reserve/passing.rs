//! The running pods that passed a waiting job on terms that let it take their room back.

use super::reservation::Reservation;
use crate::{
    engine::{
        by_pointer::ByPointer,
        keys::PodKey,
        pending::{Branch, Position, Rank},
        plan::protection::within_runtime_min,
        trial::Trial,
        workloads::{AppRank, PodRecord, order_second},
    },
    model::config::AppOrder,
};

/// The pods that started while the owner waited, would be behind it if they waited too, and are either
/// preemptible or have overrun the duration that let them pass. The latest to start comes first.
pub fn evictable(trial: &mut Trial<'_>, owner: &Reservation) -> Vec<PodKey> {
    let (workloads, now) = (trial.workloads, trial.now);
    let Some(preemptor) = owner.preemptor else { return Vec::new() };
    let since = workloads.apps()[owner.app].submitted_at.as_second();
    let mut pods: Vec<PodKey> = workloads.endings().preemptible_since(since).collect();
    let is_new = |key: &PodKey| {
        let record = &workloads.pods()[*key];
        record.started_at().as_second() >= since
            && record.assignment.as_ref().is_some_and(|it| !it.preemptible)
    };
    pods.extend(workloads.endings().overrunning(now).filter(is_new));
    trial.spend(2 * pods.len());
    pods.retain(|&key| {
        let record = &workloads.pods()[key];
        let is_exposed = record.charge.as_ref().is_some_and(|charge| {
            preemptor.stopped_by_policy(trial.queues(), charge.account.queue, charge.priority).is_none()
        });
        record.app != Some(owner.app)
            && is_exposed
            && within_runtime_min(trial, record).is_none()
            && is_behind(trial, record, owner).unwrap_or(false)
    });
    pods.sort_by_key(|&key| {
        std::cmp::Reverse((workloads.pods()[key].started_at(), &workloads.pods()[key].pod.id))
    });
    pods
}

fn is_behind(trial: &Trial<'_>, record: &PodRecord, owner: &Reservation) -> Option<bool> {
    let (app, charge) = (&trial.workloads.apps()[record.app?], record.charge.as_ref()?);
    let (queues, branch) = (trial.queues(), Branch::of(&charge.account));
    // A gang would wait as a whole, and any other pod beside the rest of its application.
    let own = if app.gang.is_some() { &app.allocated } else { &charge.amount };
    let mut rank =
        AppRank { share: if *own == app.allocated { 0 } else { app.rank.share }, ..app.rank.clone() };
    if queues[branch.queue].policy.order == AppOrder::Shortest {
        let so_far = trial.now.duration_since(record.started_at()).unsigned_abs();
        rank.second =
            rank.second.max(order_second(app.admission.as_ref()?.second, &app.allocated, Some(so_far)));
    }
    let rank = Rank::new(
        queues,
        (&charge.account, &charge.amount),
        false,
        charge.priority,
        &rank,
        ByPointer(record.pod.id.clone()),
    );
    Some(if branch == owner.branch {
        *owner.position.rank() < rank
    } else {
        owner.position.precedes(&Position::new(queues, branch, rank, own, |_| Some(own.clone())))
    })
}
