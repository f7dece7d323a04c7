//! What would let a waiting pod run, with present figures.
//!
//! A remedy is to be enough: it covers every limit at once, and the pods that may go first. It names no job,
//! user or dynamic queue of another namespace.

mod limits;
mod nodes;
mod queue;

use self::{
    limits::{raise, raise_limits},
    queue::{overridden_request, way_into_a_queue},
};
use super::{
    line::Line,
    preemption::{visible_queue, why_no_preemption},
    reasons::Reasons,
};
use crate::{
    engine::{
        keys::PodKey,
        pending::{Bucket, Status},
        plan::{
            preempt::Preemption,
            reserve::{Loans, Reservation, Reservations},
        },
        state::State,
        workloads::PodRecord,
    },
    model::{AppId, GangWait, Reason},
};

/// A hint is rounded down by this many seconds, so that it still holds once its reader has written it.
const TIME_TO_ACT: i64 = 60;

pub struct Advisor<'a> {
    state: &'a State,
    reservations: &'a Reservations,
    preemption: &'a Preemption,
    reasons: &'a Reasons,
    jobs: Vec<AppId>,
}

impl<'a> Advisor<'a> {
    pub fn new(
        state: &'a State,
        reservations: &'a Reservations,
        preemption: &'a Preemption,
        reasons: &'a Reasons,
    ) -> Self {
        Self { state, reservations, preemption, reasons, jobs: Vec::new() }
    }

    /// The jobs that its remedies have spoken of.
    pub fn into_jobs(self) -> Vec<AppId> {
        self.jobs
    }

    pub fn remedy(&mut self, key: PodKey, reason: &Reason) -> String {
        let overridden = overridden_request(self.state, &self.state.workloads.pods()[key]);
        overridden.into_iter().chain([self.for_reason(key, reason)]).collect::<Vec<_>>().join(" ")
    }

    fn for_reason(&mut self, key: PodKey, reason: &Reason) -> String {
        let (state, record) = (self.state, &self.state.workloads.pods()[key]);
        match (reason, Line::of(state, self.reservations, key)) {
            (Reason::QuotaExceeded(shortfall) | Reason::QuotaReserved(shortfall), None) => {
                raise(state, shortfall, &Default::default())
            }
            (Reason::Unschedulable(_) | Reason::GangUnschedulable { .. }, None) => {
                "It is being tried again.".to_owned()
            }
            (
                Reason::QuotaExceeded(_)
                | Reason::QuotaReserved(_)
                | Reason::Unschedulable(_)
                | Reason::GangUnschedulable { .. },
                Some(line),
            ) => self.for_room(key, reason, &line),
            (Reason::Preempting { .. }, _) => {
                "It is bound as soon as the preempted pods have ended.".to_owned()
            }
            (Reason::NoQueue(refusal), _) => way_into_a_queue(state, record, refusal),
            (Reason::WaitingForGang(wait), _) => self.for_gang(record, wait),
            (Reason::LimitExceeded(_), _) => "Create the pod again, within that limit.".to_owned(),
            (Reason::OnHold, _) => {
                let release = "Run larch release on it, or take the annotation larch.dev/hold off each waiting pod of its job.";
                match record.app.and_then(|app| state.workloads.apps()[app].rejection.as_deref()) {
                    Some(rejection) => {
                        format!("{release} It has no queue either. {}", self.for_reason(key, rejection))
                    }
                    None => release.to_owned(),
                }
            }
            (Reason::SchedulerError(_), _) => "It is tried again within a minute.".to_owned(),
        }
    }

    fn for_gang(&mut self, record: &PodRecord, wait: &GangWait) -> String {
        let workloads = &self.state.workloads;
        let members = record.app.into_iter().flat_map(|app| workloads.apps()[app].pods.values().copied());
        match wait {
            GangWait::Members { needed } => {
                let exist = members.filter(|&key| !workloads.pods()[key].is_leaving()).count();
                format!(
                    "The gang has {exist} of its {needed} pods. Create the missing pods, or lower the minimum. Pods of \
                     another user do not count, so create again any that has no identity because Larch was down."
                )
            }
            GangWait::PodGroup(name) => format!("Create PodGroup {name} in the pod's namespace."),
            GangWait::Malformed(_) => "Correct the gang's declaration.".to_owned(),
            GangWait::Minimum => {
                let mut reasons = members.filter_map(|key| Some((key, &**self.reasons.of(key)?)));
                let needed = reasons.find(|(_, reason)| !matches!(reason, Reason::WaitingForGang(_)));
                let remedy = needed.map(|(key, reason)| {
                    format!(
                        " For {}, which is part of that: {}",
                        workloads.pods()[key].pod.id.name,
                        self.for_reason(key, reason)
                    )
                });
                format!("It is tried once the gang's minimum is bound.{}", remedy.unwrap_or_default())
            }
        }
    }

    fn for_room(&mut self, key: PodKey, reason: &Reason, line: &Line<'_>) -> String {
        let (state, bucket) = (self.state, line.bucket);
        let mut sentences = raise_limits(state, line, reason);
        if let Status::QuotaReserved(obstacle) = &bucket.status {
            let (queue, subject) = (obstacle.queue, obstacle.shortfall.subject.as_ref());
            let shares = |it: &&Reservation| it.account.is_under(&state.queues, queue, subject);
            let owner = self.reservations.binding(&state.queues, &bucket.id.account).find(shares);
            let terms = owner.map(|it| self.terms(it, key, bucket, it.quota_loans(obstacle.is_max())));
            sentences.extend(terms.map(|terms| format!("What is left there {terms}")));
        }
        let never_fits = nodes::never_fits(state, bucket, key, reason);
        sentences.extend(never_fits.clone());
        if state.pending.lacks_nodes(bucket) && bucket.ask().obstacle(&state.queues).is_none() {
            // What the pod's owner can do comes before what takes an administrator.
            let other = nodes::reserved_for_another(state, self.reservations, bucket, key);
            sentences.extend(other.map(|it| {
                format!(
                    "The free room on {} {}",
                    nodes::places(state, it),
                    self.terms(it, key, bucket, Loans::OF_NODES)
                )
            }));
            sentences.extend(nodes::draining(state, bucket, key));
            sentences.extend(nodes::find_nodes(state, self.reservations, line, key));
            let record = &state.workloads.pods()[key];
            let own = self.reservations.on_nodes().filter(|it| Some(it.app) == record.app);
            sentences.extend(
                state.fleet.devices().census(&record.pod, own.flat_map(|it| &it.rooms).map(|it| &*it.1)),
            );
        }
        if sentences.is_empty() {
            return "Nothing is in its way any more, and it is being tried again.".to_owned();
        }
        let cause = match never_fits {
            Some(_) => "the nodes could not take it even if they were empty".to_owned(),
            None => why_no_preemption(state, self.preemption, bucket),
        };
        sentences.push(format!("Preemption does not help, because {cause}."));
        sentences.join(" ")
    }

    /// Whose some reserved room is, and what would let a pod use it.
    fn terms(&mut self, reservation: &Reservation, key: PodKey, bucket: &Bucket, loans: Loans) -> String {
        let State { workloads, queues, now, .. } = self.state;
        let (record, id) =
            (&workloads.pods()[key], workloads.apps().get(reservation.app).map(|app| app.id()));
        self.jobs.extend(id.cloned());
        let owner = match (
            id.filter(|id| id.namespace == record.pod.id.namespace),
            queues.get(reservation.branch.queue),
        ) {
            (Some(id), _) => format!("job {id}"),
            (None, Some(queue)) => format!(
                "a job of queue {}",
                visible_queue(self.state, &queue.policy.path, bucket.id.account.queue)
            ),
            (None, None) => "a job".to_owned(),
        };
        let left = reservation
            .not_before
            .filter(|_| loans.to_backfill && Reservation::trusts_hint(workloads, record));
        let may_be_preemptible =
            loans.to_preemptible && reservation.could_evict(workloads, queues, bucket, record);
        let ways =
            annotations(self.state, bucket, record, left.map(|it| it - now.as_second()), may_be_preemptible);
        let ways = ways.map(|ways| format!(" It could use that room with {ways}."));
        format!("is reserved for {owner}, which is ahead of it.{}", ways.unwrap_or_default())
    }
}

/// The annotations that would let a pod into room which is free for `left` more seconds.
fn annotations(
    state: &State,
    bucket: &Bucket,
    record: &PodRecord,
    left: Option<i64>,
    may_be_preemptible: bool,
) -> Option<String> {
    let has_overrun = record.app.is_some_and(|app| state.workloads.apps()[app].overran);
    let minutes = left
        .map(|left| (left - TIME_TO_ACT) / 60)
        .filter(|it| *it > 0 && !record.pod.is_long_running() && !has_overrun);
    let ways = [
        minutes.map(|it| {
            format!("larch.dev/expected-duration of at most {:#}", jiff::SignedDuration::from_mins(it))
        }),
        may_be_preemptible.then(|| "larch.dev/preemptible: \"true\"".to_owned()),
    ];
    let ways = ways.into_iter().flatten().collect::<Vec<_>>().join(", or ");
    let whom = if bucket.is_gang() { " on each pod of its gang" } else { " on the pod" };
    (!ways.is_empty()).then(|| format!("the annotation {ways}{whom}"))
}
