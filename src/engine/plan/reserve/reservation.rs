//! One reservation, and who may use its room.

use std::{cell::OnceCell, sync::Arc, time::Duration};

use rustc_hash::FxHashSet;

use super::longest_wait::MaxId;
use crate::{
    engine::{
        fleet::NodeId,
        keys::{AppKey, PodKey, QueueKey},
        pending::{Branch, Bucket, Position},
        plan::protection::Preemptor,
        queues::{Account, Demand, Limit, Queues},
        trial::Trial,
        workloads::{PodRecord, Workloads},
    },
    model::{Labels, Pod, Resources, Timestamp},
};

#[derive(Clone)]
pub struct Reservation {
    /// The waiting pod that it is for, or the first of the gang.
    pub pod: PodKey,
    pub app: AppKey,
    pub branch: Branch,
    pub account: Account,
    pub request: Resources,
    pub starts_app: bool,
    /// What the owner is to be charged beyond `request`, for the models that it waits for.
    pub models: Resources,
    /// `None` unless the owner waits for room under a `max`.
    pub lacks: Option<LackedMax>,
    pub position: Position,
    /// `None` if the owner evicts nobody, and so lends nothing to preemptible pods.
    pub preemptor: Option<Preemptor>,
    /// The second before which the owner cannot start here, by declared durations alone.
    pub not_before: Option<i64>,
    /// The applications that have to end first.
    pub waits_for: FxHashSet<AppKey>,
    pub pods_in_the_way: usize,
    /// Whether one of those belongs to a job that was submitted after the owner.
    pub waits_for_later_job: bool,
    /// Empty for a reservation of quota alone.
    pub rooms: Vec<(NodeId, Arc<Pod>)>,
    pub domain: Labels,
    /// The pods that passed the owner and may be evicted for it, if that would let it start now.
    pub evictable: Vec<PodKey>,
    /// When a pod that passed it may become evictable.
    pub recheck_at: Option<Timestamp>,
}

#[derive(Clone)]
pub struct LackedMax {
    pub max: MaxId,
    /// What the pods that the owner waits for will give back under each of its limits.
    pub returned: Vec<(MaxId, Resources)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// It is the owner or is ahead of it, or the owner waits for its application to end.
    ByRight,
    /// It is declared to end in time, or it is preemptible.
    OnLoan,
}

/// To whom something that is reserved is lent.
#[derive(Clone, Copy)]
pub struct Loans {
    pub to_backfill: bool,
    pub to_preemptible: bool,
}

impl Loans {
    pub const OF_NODES: Self = Self { to_backfill: true, to_preemptible: true };
}

/// The first pod of an application in some bucket, which may use reserved room.
#[derive(Clone)]
pub struct Borrower {
    pub pod: PodKey,
    pub position: Position,
    /// It is itself next to reserve, after this many others, and was found to fit beside those.
    pub fits_after: Option<usize>,
    /// On what terms it was then found to have its quota.
    pub quota: Access,
}

/// The first pod of an application in a bucket, as it is compared with one reservation after another.
pub struct Contender<'a> {
    bucket: &'a Bucket,
    head: (AppKey, PodKey),
    /// It takes the share of every queue on its path, so it is worked out once, and only if it is needed.
    position: OnceCell<Position>,
}

impl<'a> Contender<'a> {
    pub fn new(bucket: &'a Bucket, head: (AppKey, PodKey)) -> Self {
        Self { bucket, head, position: OnceCell::new() }
    }

    pub fn app(&self) -> AppKey {
        self.head.0
    }

    /// Whether the pods that would start pass a test: the first, or all of a gang.
    fn all(&self, workloads: &Workloads, test: impl Fn(&PodRecord) -> bool) -> bool {
        let test = |pod: PodKey| test(&workloads.pods()[pod]);
        if self.bucket.is_gang() { self.bucket.pods().all(test) } else { test(self.head.1) }
    }
}

/// How long a reservation in a queue's partition may gain nothing; `None` where there are no reservations.
pub fn max_idle(queues: &Queues, queue: QueueKey) -> Option<Duration> {
    let settings = &queues.tree().partition(queues.get(queue)?.policy.path.partition())?.reservations;
    settings.enabled.then(|| settings.max_idle_or_default())
}

impl Reservation {
    /// A reservation that waits for nobody yet.
    pub fn new(trial: &Trial<'_>, bucket: &Bucket, (app, pod): (AppKey, PodKey), position: Position) -> Self {
        Self {
            pod,
            app,
            branch: Branch::of(&bucket.id.account),
            account: bucket.id.account.clone(),
            request: bucket.request.clone(),
            starts_app: bucket.id.starts_app,
            models: Resources::default(),
            lacks: None,
            position,
            preemptor: Preemptor::of(trial.workloads, trial.queues(), bucket)
                .ok()
                .map(|preemptor| Preemptor { app, ..preemptor }),
            not_before: None,
            waits_for: FxHashSet::default(),
            pods_in_the_way: 0,
            waits_for_later_job: false,
            rooms: Vec::new(),
            domain: Labels::default(),
            evictable: Vec::new(),
            recheck_at: None,
        }
    }

    /// Notes a pod that has to end before the owner can start. A guess about its end lends nothing.
    pub fn wait_for(&mut self, trial: &Trial<'_>, pod: PodKey) {
        let record = &trial.workloads.pods()[pod];
        self.pods_in_the_way += 1;
        if !record.is_leaving() {
            self.waits_for.extend(record.app);
            let submitted = |app: AppKey| trial.workloads.apps()[app].submitted_at;
            self.waits_for_later_job |= record.app.is_some_and(|app| submitted(app) > submitted(self.app));
            self.not_before =
                self.not_before.max(record.declared_end().filter(|end| *end > trial.now.as_second()));
        }
    }

    /// What a contender has to leave free under one of the owner's limits. One that is not under the `max` which
    /// the owner lacks need not leave what the pods in the way will give back. One that is would be in the way itself.
    pub fn kept_under(&self, queues: &Queues, limit: &Limit<'_>, contender: &Contender<'_>) -> Demand {
        let mut resources: Resources = [&self.request, &self.models].into_iter().sum();
        if let Some(LackedMax { max: (queue, subject), returned }) = &self.lacks
            && !contender.bucket.id.account.is_under(queues, *queue, subject.as_ref())
            && let Some((_, returned)) =
                returned.iter().find(|((queue, it), _)| (*queue, it.as_ref()) == (limit.queue, limit.subject))
        {
            resources = resources.saturating_sub(returned);
        }
        Demand { resources, apps: self.starts_app.into() }
    }

    /// To whom it lends what it keeps under a limit. Preemption lifts no limit but a queue's own `max`.
    ///
    /// Only a job that has its quota reserves nodes, so a loan leaves its nodes open to later jobs. Once one of
    /// those is in its way it lends no more, or that could go on for ever. An owner that has only evictable pods in
    /// its way takes on no more of them: it would have evicted them if it had the nodes.
    pub fn quota_loans(&self, is_queues_max: bool) -> Loans {
        let to_backfill = self.rooms.is_empty() || !self.waits_for_later_job;
        Loans { to_backfill, to_preemptible: to_backfill && is_queues_max && self.pods_in_the_way > 0 }
    }

    /// Whether the contender goes before the owner.
    pub fn yields_to(&self, trial: &Trial<'_>, contender: &Contender<'_>) -> bool {
        let (bucket, rank) = (contender.bucket, Some(&trial.workloads.apps()[contender.app()].rank));
        if self.branch == Branch::of(&bucket.id.account) {
            bucket.rank(trial.queues(), rank) < *self.position.rank()
        } else {
            contender.position.get_or_init(|| bucket.position(trial.queues(), rank)).precedes(&self.position)
        }
    }

    /// On what terms, whatever its place in the order, the contender may use the room.
    pub fn lends_to(&self, trial: &Trial<'_>, contender: &Contender<'_>) -> Option<Access> {
        if contender.app() == self.app || self.waits_for.contains(&contender.app()) {
            return Some(Access::ByRight);
        }
        let (workloads, queues, bucket) = (trial.workloads, trial.queues(), contender.bucket);
        let policy = &queues[bucket.id.account.queue].policy;
        let is_spent = !bucket.id.is_urgent && bucket.id.account.is_spent(queues, &bucket.request);
        let can_be_evicted = |record: &PodRecord| {
            (is_spent || record.is_preemptible(policy)) && self.could_evict(workloads, queues, bucket, record)
        };
        (self.ends_in_time(trial, contender) || contender.all(workloads, can_be_evicted))
            .then_some(Access::OnLoan)
    }

    /// Whether the contender is declared to end before the owner can start.
    pub fn ends_in_time(&self, trial: &Trial<'_>, contender: &Contender<'_>) -> bool {
        let Some(left) = self.not_before.map(|start| start - trial.now.as_second()) else { return false };
        let (workloads, policy) =
            (trial.workloads, &trial.queues()[contender.bucket.id.account.queue].policy);
        contender.all(workloads, |record| {
            let duration = match Self::trusts_hint(workloads, record) {
                true => workloads.expected_duration(record, policy),
                false => record.enforced_duration(policy),
            };
            duration.is_some_and(|duration| duration.as_secs_f64() <= left as f64)
        })
    }

    /// A pod's owner can write a disruption budget as easily as a hint, and an overrun would then be safe.
    pub fn trusts_hint(workloads: &Workloads, record: &PodRecord) -> bool {
        workloads.budgets().covering(&record.pod).next().is_none()
    }

    /// Whether no protection would cover a waiting pod of a bucket, if it ran.
    pub fn could_evict(
        &self,
        workloads: &Workloads,
        queues: &Queues,
        bucket: &Bucket,
        record: &PodRecord,
    ) -> bool {
        let leaf = bucket.id.account.queue;
        queues[leaf].policy.runtime.min.is_none_or(|min| min.is_zero())
            && workloads.budgets().covering(&record.pod).next().is_none()
            && self
                .preemptor
                .is_some_and(|it| it.stopped_by_policy(queues, leaf, bucket.id.priority).is_none())
    }

    pub fn access(&self, trial: &Trial<'_>, contender: &Contender<'_>) -> Option<Access> {
        if self.yields_to(trial, contender) { Some(Access::ByRight) } else { self.lends_to(trial, contender) }
    }
}
