//! The deciding part of the cycle. Each method makes one decision, from a state that is up to date, and
//! returns how many pods it bound, or `None` if it had nothing to do.

use std::time::Duration;

use super::{
    commit,
    keys::{BucketKey, QueueKey},
    pacing::{earliest, later},
    pending::Status,
    plan::{
        gang::{hand_over_room, reserve_declared},
        preempt::{Nominations, Plan, Preemption, Progress},
        reserve::{Borrower, Reservations},
        runtime::RuntimeLimits,
        start::{Outcome, try_borrower, try_next},
    },
    protocol::Action,
    state::State,
    trial::Trial,
    view::PodState,
    workloads::update_gang,
};
use crate::model::{Name, Timestamp};

/// How long a pod is left alone after its eviction was refused.
const AFTER_REFUSAL: Duration = Duration::from_secs(30);

/// What the planners remember between decisions.
#[derive(Clone, Default)]
pub struct Cycle {
    pub reservations: Reservations,
    pub nominations: Nominations,
    pub preemption: Preemption,
    pub runtime_limits: RuntimeLimits,
    has_begun: bool,
}

impl Cycle {
    /// When there is next something to decide, if no event comes first.
    pub fn next(&self, state: &State) -> Option<Timestamp> {
        let reservations = self.reservations.next(|since| state.workloads.endings().next_overrun(since));
        earliest([reservations, self.nominations.next(), self.preemption.next(), self.runtime_limits.next()])
    }

    /// What is due by the clock, and evictions that were left undone.
    pub fn begin_step(&mut self, state: &mut State, actions: &mut Vec<Action>) {
        self.runtime_limits.act(state.now, &state.workloads, &state.queues, actions);
        // A reservation from a dump has to be found again before it can lapse on its nodes.
        if self.has_begun {
            self.reservations.follow_time(&state.trial());
        }
        let evictions = self.preemption.unfinished(&state.trial());
        commit::evict(&mut state.ledger(), evictions, actions);
    }

    /// Finds out, before the first bind of a term, which of the first jobs of each branch cannot run. They then
    /// have their reservations back before any other job can take the room.
    pub fn begin_term(&mut self, state: &mut State) -> Option<usize> {
        const JOBS_PER_BRANCH: usize = 4;
        (!std::mem::replace(&mut self.has_begun, true)).then_some(())?;
        let first = state.pending.order().branches().flat_map(|(_, buckets)| buckets.take(JOBS_PER_BRANCH));
        for key in first.collect::<Vec<_>>() {
            let root = state.queues[state.pending[key].id.account.queue].root();
            let outcome = try_next(&mut state.trial(), &mut self.reservations, key);
            self.set_aside(state, root, key, outcome);
            self.reservations.note_blocked(root);
        }
        Some(0)
    }

    /// Binds the pods that already have room: nominated pods whose victims have left, and gang members that
    /// were expected. They come before the order.
    pub fn bind_promised(&mut self, state: &mut State, actions: &mut Vec<Action>) -> Option<usize> {
        if self.nominations.next().is_some_and(|due| due <= state.now) {
            let ended = self.nominations.take_ended(&mut unreserved(&self.reservations, state));
            let mut bound = 0;
            for (nomination, progress) in ended {
                if progress == Progress::Ready {
                    bound += commit::bind_nominated(&mut state.ledger(), &nomination, actions);
                    continue;
                }
                commit::withdraw(&mut state.ledger(), &nomination);
                // Pods that still have not left are not counted on again for as long.
                for pod in state.workloads.endings().leaving().filter(|_| progress == Progress::Expired) {
                    let uid = state.workloads.pods()[pod].pod.id.uid.clone();
                    self.preemption.spare(uid, later(state.now, Nominations::LIFETIME));
                }
            }
            return Some(bound);
        }
        let app = state.workloads.take_unserved()?;
        let is_sought =
            state.workloads.apps()[app].gang.as_ref().is_some_and(|gang| gang.progress.room_reserved);
        let starts = if is_sought {
            hand_over_room(&mut unreserved(&self.reservations, state), app)
        } else {
            update_gang(&mut state.ledger(), app, |progress| progress.room_reserved = true);
            reserve_declared(&mut unreserved(&self.reservations, state), app).into_iter().collect()
        };
        Some(starts.into_iter().map(|start| commit::bind(&mut state.ledger(), start, actions)).sum())
    }

    /// Chooses a partition's reservations again, if what they rest on has changed.
    pub fn reserve(&mut self, state: &mut State, root: QueueKey) -> Option<usize> {
        self.reservations.is_due(root, state.now).then_some(())?;
        let choice = self.reservations.choose(&mut state.trial(), root);
        for (bucket, obstacle) in choice.lack_quota.iter().cloned() {
            self.reservations.outdate_quota(obstacle.queue);
            state.pending.set_status(bucket, Status::LacksQuota(obstacle), &state.queues);
        }
        if choice.reservations.iter().any(|reservation| !reservation.evictable.is_empty()) {
            self.preemption.note_change();
        }
        let oldest = choice.oldest;
        self.reservations.install(root, choice, state.now, &state.queues, &mut state.fleet);
        self.reservations.find_borrowers(&mut state.trial(), root);
        if state.pending.blocked().is_empty() {
            self.reservations.rest(root, oldest, &state.pending);
        }
        Some(0)
    }

    /// Tries the first job in a partition's order, or the first that may use reserved room if that is ahead.
    pub fn bind_next(
        &mut self,
        state: &mut State,
        root: QueueKey,
        actions: &mut Vec<Action>,
    ) -> Option<usize> {
        let next = state.pending.next(root);
        let position = || next.map(|key| state.pending[key].position(&state.queues, None));
        let outcome = match self.reservations.take_borrower(root, position) {
            Some(borrower) => self.borrow(state, root, &borrower),
            None => {
                let outcome = try_next(&mut state.trial(), &mut self.reservations, next?);
                self.set_aside(state, root, next?, outcome)
            }
        };
        let Some(Outcome::Start(start)) = outcome else { return Some(0) };
        self.reservations.note_start(start.app);
        Some(commit::bind(&mut state.ledger(), start, actions))
    }

    /// A borrower that fails keeps its status, which is about the room that is not reserved.
    fn borrow(&mut self, state: &mut State, root: QueueKey, borrower: &Borrower) -> Option<Outcome> {
        let key = state.pending.bucket_of(borrower.pod)?;
        let outcome = try_borrower(&mut state.trial(), &mut self.reservations, key, borrower);
        if borrower.fits_after.is_some() && !matches!(outcome, Outcome::Start(_)) {
            self.reservations.note_failure(root, borrower.pod, state.now);
        }
        Some(outcome)
    }

    /// Blocks a bucket that cannot run. Returns the outcome of one that can.
    fn set_aside(
        &mut self,
        state: &mut State,
        root: QueueKey,
        key: BucketKey,
        outcome: Outcome,
    ) -> Option<Outcome> {
        let State { pending, queues, fleet, workloads, .. } = state;
        let (app, starts_clock) = (pending[key].first().0, matches!(outcome, Outcome::BlockedAsGang(_)));
        match outcome {
            Outcome::Start(_) => return Some(outcome),
            Outcome::Skipped => pending.set_status(key, Status::LacksNodes, queues),
            Outcome::Blocked(block) | Outcome::BlockedAsGang(block) => {
                if let Status::LacksQuota(obstacle) = &block.status {
                    self.reservations.outdate_quota(obstacle.queue);
                }
                self.reservations.note_blocked(root);
                pending.block(key, block, queues, fleet);
            }
        }
        if pending[key].status == Status::LacksNodes && fleet.has_placement_charges() {
            let pods = pending[key].pods().take(if pending[key].is_gang() { usize::MAX } else { 1 });
            pods.for_each(|pod| fleet.claim_writes().note_unschedulable(&workloads.pods()[pod].pod.id.uid));
        }
        self.preemption.note_change();
        if starts_clock {
            let now = state.now;
            update_gang(&mut state.ledger(), app, |progress| progress.clock = Some(now));
        }
        None
    }

    /// Goes on with the search for victims.
    pub fn preempt(&mut self, state: &mut State, actions: &mut Vec<Action>) -> Option<usize> {
        self.preemption.next().filter(|due| *due <= state.now)?;
        let plan = self.preemption.plan(&mut state.trial(), &mut self.reservations);
        let ledger = &mut state.ledger();
        match plan {
            Some(Plan::Nominate(start, evictions)) => {
                self.nominations.add(commit::nominate(ledger, start, evictions, actions))
            }
            Some(Plan::Repair(start, evictions)) => commit::repair(ledger, start, evictions, actions),
            Some(Plan::Evict(evictions)) => drop(commit::evict(ledger, evictions, actions)),
            None => {}
        }
        Some(0)
    }

    /// The nominations that counted on the pod are withdrawn, and it is spared for a time.
    pub fn refuse_eviction(&mut self, state: &mut State, uid: &Name) {
        let Some(key) = state.workloads.pods().find_in_state(uid, PodState::Leaving) else { return };
        self.preemption.spare(uid.clone(), later(state.now, AFTER_REFUSAL));
        let ledger = &mut state.ledger();
        ledger.set_state(key, PodState::Bound);
        self.nominations
            .take_if(|it| it.victims.contains(&key))
            .iter()
            .for_each(|it| commit::withdraw(ledger, it));
    }
}

/// A trial in which no room is reserved, for pods whose room was promised before.
fn unreserved<'a>(reservations: &Reservations, state: &'a mut State) -> Trial<'a> {
    let mut trial = state.trial();
    reservations.suspend(&mut trial, |_, _, _| true);
    trial
}
