//! When preemption is tried, and for whom.
//!
//! A pass lists the jobs that may take others' room, and works through the list over as many steps as that
//! takes. The queues take turns in it, so jobs for which no plan exists delay nobody else for long.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    claim::Claim,
    evictions::{Evictions, Spared},
    over_max::{over_max, shrink},
    repair::{repair, repair_time, unfinished},
    search::search,
    victims::NotFound,
};
use crate::{
    engine::{
        keys::{BucketKey, PodKey},
        pacing::{STEP, Throttle, earliest, later},
        pending::{Bucket, Need, Status},
        plan::{
            gang::Choices,
            pod_set::{Likeness, PodSet, Start},
            protection::Protection,
            reserve::{Contender, Passers, Reservation, Reservations},
        },
        queues::{Ask, Queues},
        trial::Trial,
        workloads::Workloads,
    },
    model::{Name, QueuePath, Timestamp},
};

const BETWEEN_PASSES: Duration = Duration::from_millis(500);

pub enum Plan {
    /// The pods get their room now, and are bound once the victims have left.
    Nominate(Start, Evictions),
    /// The room is kept for the pods that will replace the victims.
    Repair(Start, Evictions),
    Evict(Evictions),
}

#[derive(Clone, Default)]
pub struct Preemption {
    spared: Spared,
    /// Since when each queue with a `quotaDelay` has been over its `max`.
    over_since: BTreeMap<QueuePath, Timestamp>,
    /// What is left of the present pass.
    rest: VecDeque<BucketKey>,
    /// By a job's first pod: the protection that was in the way of its last search, which failed.
    failures: FxHashMap<PodKey, Option<Protection>>,
    /// The gangs that failed in this pass, so that others just like them need not be searched for.
    failed_alike: FxHashMap<Likeness, Option<Protection>>,
    has_changed: bool,
    not_before: Timestamp,
    /// When a delay or a protection ends.
    wake_at: Option<Timestamp>,
    throttle: Throttle,
}

impl Preemption {
    pub fn memory(&self) -> (&Spared, &BTreeMap<QueuePath, Timestamp>) {
        (&self.spared, &self.over_since)
    }

    pub fn restore(&mut self, spared: Spared, over_since: BTreeMap<QueuePath, Timestamp>) {
        *self = Self { spared, over_since, has_changed: true, ..Self::default() };
    }

    pub fn protection(&self, first: PodKey) -> Option<&Protection> {
        self.failures.get(&first)?.as_ref()
    }

    pub fn note_change(&mut self) {
        self.has_changed = true;
    }

    /// A pod whose bind has landed may be what a failed search lacked.
    pub fn note_possible_victim(&mut self) {
        self.has_changed |= !self.failures.is_empty() || !self.over_since.is_empty();
    }

    /// Leaves a pod alone for a time, and does not count on it to leave.
    pub fn spare(&mut self, uid: Name, until: Timestamp) {
        self.spared.insert(uid, until);
        self.has_changed = true;
    }

    pub fn next(&self) -> Option<Timestamp> {
        let pass = earliest([self.has_changed.then_some(self.not_before), self.wake_at]);
        let due = if self.rest.is_empty() { pass } else { Some(Timestamp::MIN) };
        due.map(|due| due.max(self.throttle.ready_at()))
    }

    fn wake_by(&mut self, time: Option<Timestamp>) {
        self.wake_at = earliest([self.wake_at, time]);
    }

    /// The evictions that an earlier leader, or an earlier attempt, left undone. They come before any bind.
    pub fn unfinished(&self, trial: &Trial<'_>) -> Evictions {
        unfinished(trial, &self.spared)
    }

    /// Goes on with the pass, or begins one, until it has a plan or has done a step's work.
    pub fn plan(&mut self, trial: &mut Trial<'_>, reservations: &mut Reservations) -> Option<Plan> {
        let (work, mut plan) = (trial.work(), None);
        if self.rest.is_empty() {
            plan = self.begin_pass(trial, reservations).map(Plan::Evict);
        }
        while plan.is_none()
            && trial.work() < work + STEP
            && let Some(key) = self.rest.pop_front()
        {
            plan = trial.pending.get(key).and_then(|bucket| self.plan_for(trial, reservations, key, bucket));
            // The bucket's next pod may need room too.
            self.rest.extend(plan.is_some().then_some(key));
        }
        self.throttle.spend(trial.now, trial.work() - work);
        plan
    }

    fn begin_pass(&mut self, trial: &mut Trial<'_>, reservations: &Reservations) -> Option<Evictions> {
        let (now, pending) = (trial.now, trial.pending);
        (self.has_changed, self.not_before, self.wake_at) = (false, later(now, BETWEEN_PASSES), None);
        self.spared.retain(|_, until| *until > now);
        self.wake_by(self.spared.values().copied().min());
        self.failures.retain(|pod, _| pending.bucket_of(*pod).is_some());
        self.failed_alike.clear();
        if let Some(evictions) = self.shrink_queues(trial) {
            self.wake_by(Some(now));
            return Some(evictions);
        }
        let mut turns = Vec::new();
        for (branch, buckets) in pending.order().branches() {
            let (queues, mut buckets) = (trial.queues(), buckets.peekable());
            let leaf = &queues[branch.queue];
            // Most queues have no grounds at all, and their backlog need not be looked at.
            let has_grounds = leaf.path.iter().any(|&key| !queues[key].guaranteed.is_empty())
                || buckets.peek().is_some_and(|&key| Claim::could_outrank(leaf, pending[key].id.priority));
            let may_ask = |key: &BucketKey| has_grounds || pending[*key].id.is_urgent;
            let due = buckets.take_while(may_ask).filter(|&key| self.is_due(trial, &pending[key]));
            turns.extend(due.enumerate().map(|(turn, key)| (turn, pending[key].rank(queues, None), key)));
        }
        trial.spend(3 * turns.len());
        turns.sort_unstable();
        let owners = reservations
            .chosen()
            .filter(|it| !it.evictable.is_empty())
            .filter_map(|it| pending.bucket_of(it.pod));
        let under_max = trial.workloads.endings().has_passers().then(|| pending.blocked().under_any());
        let mut under_max: Vec<BucketKey> = under_max.into_iter().flatten().collect();
        under_max.retain(|&key| pending[key].stopped_by_max().is_some());
        under_max.sort_by_cached_key(|&key| pending[key].rank(trial.queues(), None));
        trial.spend(3 * under_max.len());
        let mut seen = FxHashSet::default();
        let owners = owners.chain(under_max);
        self.rest =
            owners.chain(turns.into_iter().map(|(.., key)| key)).filter(|key| seen.insert(*key)).collect();
        None
    }

    fn shrink_queues(&mut self, trial: &mut Trial<'_>) -> Option<Evictions> {
        let (over, now) = (over_max(trial.queues()), trial.now);
        let path_of = |key| trial.queues()[key].policy.path.clone();
        let since = |path: QueuePath| (path.clone(), self.over_since.get(&path).copied().unwrap_or(now));
        self.over_since = over.iter().map(|(key, _)| since(path_of(*key))).collect();
        over.into_iter().find_map(|(key, delay)| {
            let due = later(self.over_since[&trial.queues()[key].policy.path], delay);
            let overdue = Duration::try_from(now.duration_since(due)).ok();
            let (evictions, retry_at) =
                overdue.map_or((Vec::new(), Some(due)), |it| shrink(trial, key, it, &self.spared));
            self.wake_by(retry_at);
            Some(evictions).filter(|evictions| !evictions.is_empty())
        })
    }

    /// When the job has waited for its queue's `preemption.delay`.
    pub fn entitled_at(workloads: &Workloads, queues: &Queues, bucket: &Bucket) -> Timestamp {
        let first = &workloads.pods()[bucket.first().1];
        let delay = queues[bucket.id.account.queue].policy.preemption_delay;
        later(first.requested_at, if first.is_daemon() { Duration::ZERO } else { delay })
    }

    fn is_stuck(trial: &Trial<'_>, bucket: &Bucket) -> bool {
        (bucket.status != Status::Ready || trial.pending.lacks_nodes(bucket))
            && bucket.ask().lacks_only_room(trial.queues())
    }

    /// Whether a job is stuck, has some right to others' room, and has waited long enough to use it.
    fn is_due(&mut self, trial: &Trial<'_>, bucket: &Bucket) -> bool {
        if !Self::is_stuck(trial, bucket) {
            return false;
        }
        let claim = Claim::of(trial.workloads, trial.queues(), bucket, Some(Duration::ZERO), &[])
            .ok()
            .map(|_| Self::entitled_at(trial.workloads, trial.queues(), bucket));
        let times = [claim, repair_time(trial, bucket)];
        times.into_iter().for_each(|time| self.wake_by(time.filter(|time| *time > trial.now)));
        earliest(times).is_some_and(|time| time <= trial.now)
    }

    fn plan_for(
        &mut self,
        trial: &mut Trial<'_>,
        reservations: &mut Reservations,
        key: BucketKey,
        bucket: &Bucket,
    ) -> Option<Plan> {
        let (app, first) = bucket.first();
        let Passers { evictable: own, recheck_at } = reservations.passers_of(trial, key);
        self.wake_by(recheck_at);
        trial.spend(1);
        if !(if own.is_empty() { self.is_due(trial, bucket) } else { Self::is_stuck(trial, bucket) }) {
            return None;
        }
        let overdue = Duration::try_from(trial.now.duration_since(Self::entitled_at(
            trial.workloads,
            trial.queues(),
            bucket,
        )))
        .ok();
        let found = match Claim::of(trial.workloads, trial.queues(), bucket, overdue, &own) {
            Ok(claim) => search_choices(trial, bucket, |trial, set| {
                trial.probe(|trial| self.search_for(trial, reservations, (key, set), &claim, own.is_empty()))
            }),
            Err(_) => Err(NotFound::default()),
        };
        let NotFound { protection, retry_at, .. } = match found {
            Ok(plan) => return Some(plan),
            Err(failure) => failure,
        };
        self.wake_by(retry_at);
        self.failures.insert(first, protection);
        repair_time(trial, bucket).filter(|time| *time <= trial.now)?;
        trial.probe(|trial| {
            reservations.suspend(trial, |_, _, _| true);
            repair(trial, app, &self.spared).map(|(evictions, start)| Plan::Repair(start, evictions))
        })
    }

    fn search_for(
        &mut self,
        trial: &mut Trial<'_>,
        reservations: &mut Reservations,
        (key, set): (BucketKey, PodSet),
        claim: &Claim,
        may_be_alike: bool,
    ) -> Result<Plan, NotFound> {
        let (bucket, head) = (&trial.pending[key], trial.pending[key].first());
        let likeness = set.likeness(bucket.id.priority).filter(|_| may_be_alike);
        if let Some(protection) = likeness.as_ref().and_then(|likeness| self.failed_alike.get(likeness)) {
            return Err(NotFound { protection: protection.clone(), ..NotFound::default() });
        }
        // A guarantee comes before the reservations of other queues, but not before the order in its own.
        let is_guaranteed = claim.is_guaranteed(trial);
        let respects = |it: &Reservation| !is_guaranteed || it.branch.queue == bucket.id.account.queue;
        let (contender, mut is_kept_off) = (Contender::new(bucket, head), false);
        reservations.suspend(trial, |trial, _, it| {
            let may_use = !respects(it) || it.app == head.0 || it.yields_to(trial, &contender);
            is_kept_off |= !may_use;
            may_use
        });
        let found = search(trial, &set, claim, &self.spared).or_else(|failure| {
            // A reservation keeps room that is free. It does not protect the pods that it waits for.
            reservations.suspend(trial, |_, _, _| true);
            let again =
                (is_kept_off && failure.had_victims).then(|| search(trial, &set, claim, &self.spared).ok());
            again.flatten().filter(|found| !found.evictions.is_empty()).ok_or(failure)
        });
        let found = found.inspect_err(|failure| {
            self.failed_alike.extend(likeness.map(|likeness| (likeness, failure.protection.clone())));
        })?;
        // Without victims, the room that it found may be what a queue has reserved for a job ahead. So may the quota
        // of a model, whichever pods make way on its nodes.
        let may_be_reserved = found.evictions.is_empty() || !set.possible.is_zero();
        if let Some(charge) = may_be_reserved.then(|| set.charge_at(trial, &found.nodes))
            && let asker = (key, Ask { request: &charge, ..set.ask() })
            && asker.1.obstacle(trial.queues()).is_none()
            && reservations.admit(trial, asker, std::iter::once(head), respects).is_err()
        {
            return Err(NotFound::default());
        }
        Ok(Plan::Nominate(set.on(found.nodes), found.evictions))
    }
}

/// Searches for a bucket's first pod, or for each choice of its gang's members that a step's work allows.
fn search_choices(
    trial: &mut Trial<'_>,
    bucket: &Bucket,
    mut search: impl FnMut(&mut Trial<'_>, PodSet) -> Result<Plan, NotFound>,
) -> Result<Plan, NotFound> {
    let Need::Gang(app) = bucket.id.need else {
        let set = PodSet::single(trial, bucket.first().1).ok_or_else(NotFound::default)?;
        return search(trial, set);
    };
    let (mut failure, work_limit) = (NotFound::default(), trial.work() + STEP);
    let mut choices = Choices::feasible(trial, app).ok_or_else(NotFound::default)?;
    while let Some(set) = choices.next_feasible(trial) {
        let is_only_choice = set.is_only_choice;
        match search(trial, set) {
            Ok(plan) => return Ok(plan),
            Err(NotFound { protection, retry_at, .. }) => {
                failure.protection = failure.protection.or(protection);
                failure.retry_at = earliest([failure.retry_at, retry_at]);
            }
        }
        if is_only_choice || trial.work() > work_limit {
            break;
        }
    }
    Err(failure)
}
