//! Preemption: when it is tried, and the life of a plan from its evictions to its binds.

mod laws;
mod over_max;
mod search;
mod victims;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use self::laws::Claim;
use super::{
    Action, Engine, Eviction, EvictionCause, PodState, later,
    ledger::Trial,
    lines::Spot,
    quota::Ask,
    records::{LineKey, PodKey},
};
use crate::model::{DisruptionBudget, Name, ObjectRef, QueuePath, Reason, Timestamp};

const BETWEEN_PASSES: Duration = Duration::from_millis(500);
/// How long a line waits after a search that found no plan.
const AFTER_FAILURE: Duration = Duration::from_secs(5);
/// How long a pod is left alone after its eviction was refused.
const AFTER_REFUSAL: Duration = Duration::from_secs(30);
/// How long a plan waits for its victims. Pods that are still leaving then no longer count as leaving, for as long again.
const PLAN_LIFETIME: Duration = Duration::from_secs(900);
/// How many pods one pass may look at, so that it never holds up binding for long.
const EFFORT_PER_PASS: usize = 500_000;

#[derive(Default)]
pub(super) struct Preemption {
    /// By namespace.
    budgets: BTreeMap<Name, Vec<Arc<DisruptionBudget>>>,
    pub plans: Vec<Plan>,
    plans_unchecked: bool,
    /// Pods to be left alone, by UID, and until when.
    pub spared: BTreeMap<Name, Timestamp>,
    /// Since when each queue with a `quotaDelay` has been over its `max`.
    pub over_since: BTreeMap<QueuePath, Timestamp>,
    /// Something changed since the last pass.
    changed: bool,
    /// A search of the last pass found no plan.
    has_failed: bool,
    not_before: Option<Timestamp>,
    /// When a delay or a back-off ends.
    wake_at: Option<Timestamp>,
    effort: usize,
}

/// Pods in the state `Reserved`, and the victims whose room they hold.
pub(super) struct Plan {
    pub members: Vec<PodKey>,
    pub victims: Vec<PodKey>,
    pub expires_at: Timestamp,
}

impl Preemption {
    pub fn set_budget(&mut self, id: &ObjectRef, budget: Option<Arc<DisruptionBudget>>) {
        let budgets = self.budgets.entry(id.namespace.clone()).or_default();
        budgets.retain(|known| known.id != *id);
        budgets.extend(budget);
        if budgets.is_empty() {
            self.budgets.remove(&id.namespace);
        }
        self.note_change();
    }

    pub fn budgets(&self) -> impl Iterator<Item = &Arc<DisruptionBudget>> {
        self.budgets.values().flatten()
    }

    pub fn note_change(&mut self) {
        self.changed = true;
    }

    /// A pod whose bind has landed may be what a failed search lacked.
    pub fn note_possible_victim(&mut self) {
        self.changed |= self.has_failed;
    }

    pub fn recheck_plans(&mut self) {
        self.plans_unchecked = true;
    }

    pub fn due(&self) -> Option<Timestamp> {
        let after_change = self.changed.then(|| self.not_before.unwrap_or(Timestamp::MIN));
        after_change.into_iter().chain(self.wake_at).min()
    }

    fn wake_by(&mut self, time: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(time, |known| known.min(time)));
    }
}

impl Engine {
    /// Returns whether anything was planned or evicted.
    pub(super) fn preempt_if_due(&mut self) -> bool {
        if self.preemption.due().is_none_or(|due| due > self.now) {
            return false;
        }
        let not_before = Some(self.after(BETWEEN_PASSES));
        let preemption = &mut self.preemption;
        (preemption.changed, preemption.not_before, preemption.wake_at, preemption.effort) =
            (false, not_before, None, 0);
        preemption.has_failed = false;
        let mut acted = self.expire_plans();
        self.preemption.spared.retain(|_, until| *until > self.now);
        acted |= self.shrink_queues_over_max();

        let lines: Vec<LineKey> = self.lines.keys().collect();
        let mut askers: Vec<LineKey> = lines.into_iter().filter(|&line| self.is_ripe(line)).collect();
        askers.sort_by_cached_key(|&line| self.line_rank(line));
        for line in askers {
            while self.lines.contains_key(line) && self.is_ripe(line) {
                if self.preemption.effort > EFFORT_PER_PASS {
                    self.preemption.note_change();
                    break;
                }
                if !self.preempt_for(line) {
                    self.lines[line].next_preemption = self.after(AFTER_FAILURE);
                    self.preemption.has_failed = true;
                    break;
                }
                acted = true;
            }
        }
        let ends = self
            .preemption
            .plans
            .iter()
            .map(|plan| plan.expires_at)
            .chain(self.preemption.spared.values().copied());
        ends.min().into_iter().for_each(|end| self.preemption.wake_by(end));
        acted
    }

    /// Whether a line is stuck, has some right to others' room, and has waited long enough to use it.
    fn is_ripe(&mut self, key: LineKey) -> bool {
        let line = &self.lines[key];
        let Some(first) = line.first().map(|pod| &self.pods[pod]) else { return false };
        let never = first.pod.workload.as_ref().is_some_and(|workload| workload.never_preempts);
        let ask = self.ask_of(key);
        let stuck = self.demands[line.id.demand].blocked || matches!(line.spot, Spot::UnderQueue(_));
        if never || !stuck || line.spot == Spot::Aside || !self.queues.lacks_only_room(ask) {
            return false;
        }
        let Some(claim) = Claim::of(self, &first.pod, line.id.priority, ask) else { return false };
        let delay =
            if claim.is_daemon() { Duration::ZERO } else { self.queues[ask.queue].policy.preemption_delay };
        let ripe_at = later(first.requested_at, delay).max(line.next_preemption);
        if ripe_at > self.now {
            self.preemption.wake_by(ripe_at);
        }
        ripe_at <= self.now
    }

    fn preempt_for(&mut self, line: LineKey) -> bool {
        let Some(party) = self.party_of_line(line) else { return false };
        let Some(first) = self.lines[line].first().map(|pod| self.pods[pod].pod.clone()) else {
            return false;
        };
        let claim = Claim::of(self, &first, self.lines[line].id.priority, party.ask());
        let found = claim.as_ref().and_then(|claim| {
            if claim.rests_on_priority() && self.holder_ahead(line).is_some() {
                self.search(&party, claim)
            } else {
                self.without_node_holds(|engine| engine.search(&party, claim))
            }
        });
        // Without victims, the room that it found is what a queue holds for a line ahead.
        let found = found.filter(|found| {
            !(found.victims.is_empty()
                && claim.as_ref().is_some_and(Claim::rests_on_priority)
                && self.held_quota_obstacle(line, party.ask()).is_some())
        });
        let (Some(claim), Some(found)) = (claim, found) else {
            self.dismiss(party);
            return false;
        };
        for &victim in &found.victims {
            let cause = claim.cause(self, &first.id, victim);
            self.evict(victim, cause);
        }
        self.drop_holds_of(line);
        party.members.iter().zip(found.nodes).for_each(|((key, _), node)| self.seat(*key, node));
        let members: Vec<PodKey> =
            party.members.iter().map(|(key, _)| *key).filter(|&key| !self.pods[key].stand_in).collect();
        let app = party.app;
        self.commit_gang(party, PodState::Reserved);
        self.assess_gang(app);
        self.start_plan(Plan { members, victims: found.victims, expires_at: self.after(PLAN_LIFETIME) });
        true
    }

    pub(super) fn start_plan(&mut self, plan: Plan) {
        for &key in &plan.members {
            if let Some(node) = self.node_name(&self.pods[key]).cloned() {
                self.tell(key, &Arc::new(Reason::Preempting { node }));
            }
        }
        self.preemption.plans.push(plan);
        self.preemption.recheck_plans();
    }

    fn evict(&mut self, key: PodKey, cause: EvictionCause) {
        let pod = self.pods[key].pod.clone();
        self.actions.push(Action::Evict(Eviction { pod: pod.id.clone(), cause, force: false, grace: None }));
        self.restate(key, pod, PodState::Leaving);
    }

    pub(super) fn refuse_eviction(&mut self, uid: &Name) {
        let Some(&key) = self.pod_keys.get(uid).filter(|&&key| self.pods[key].state == PodState::Leaving)
        else {
            return;
        };
        self.restate(key, self.pods[key].pod.clone(), PodState::Bound);
        self.preemption.spared.insert(uid.clone(), self.after(AFTER_REFUSAL));
        self.preemption.note_change();
        let dead: Vec<Plan> =
            self.preemption.plans.extract_if(.., |plan| plan.victims.contains(&key)).collect();
        dead.into_iter().for_each(|plan| self.drop_plan(plan));
    }

    fn expire_plans(&mut self) -> bool {
        let expired: Vec<Plan> =
            self.preemption.plans.extract_if(.., |plan| plan.expires_at <= self.now).collect();
        let any = !expired.is_empty();
        for plan in expired {
            let stuck = self.leaving.iter().map(|&key| &self.pods[key]);
            let until = self.after(PLAN_LIFETIME);
            let spared: Vec<_> = stuck.map(|record| (record.pod.id.uid.clone(), until)).collect();
            self.preemption.spared.extend(spared);
            self.drop_plan(plan);
        }
        any
    }

    pub(super) fn drop_plans(&mut self) {
        std::mem::take(&mut self.preemption.plans).into_iter().for_each(|plan| self.drop_plan(plan));
    }

    fn drop_plan(&mut self, plan: Plan) {
        for key in plan.members {
            if self.pods.get(key).is_some_and(|record| record.state == PodState::Reserved) {
                self.unplace(key);
            }
        }
    }

    /// Binds the plans whose room is free now, and drops those that can no longer work. Returns the number bound.
    pub(super) fn finish_plans(&mut self) -> usize {
        if !std::mem::take(&mut self.preemption.plans_unchecked) {
            return 0;
        }
        let mut bound = 0;
        for plan in std::mem::take(&mut self.preemption.plans) {
            match self.plan_is_ready(&plan) {
                Some(true) => {
                    plan.members.iter().for_each(|&key| self.bind(key));
                    bound += plan.members.len();
                }
                Some(false) => self.preemption.plans.push(plan),
                None => self.drop_plan(plan),
            }
        }
        bound
    }

    /// `None` if waiting longer cannot help.
    fn plan_is_ready(&mut self, plan: &Plan) -> Option<bool> {
        let reserved =
            |key: &PodKey| self.pods.get(*key).is_some_and(|record| record.state == PodState::Reserved);
        let app = plan
            .members
            .first()
            .filter(|_| plan.members.iter().all(reserved))
            .and_then(|&key| self.pods[key].app)?;
        let party =
            self.party(app, plan.members.clone(), false, Vec::new()).filter(|party| !party.home.shelter)?;
        let nodes: Vec<_> = party
            .members
            .iter()
            .map(|(key, _)| Some(self.fleet.node_of(self.pods[*key].seat?)))
            .collect::<Option<_>>()?;
        if !party.members.iter().zip(&nodes).all(|((_, shape), node)| self.fleet.could_fit(*shape, *node)) {
            return None;
        }
        if plan.victims.iter().any(|&victim| self.pods.contains_key(victim)) {
            return Some(false);
        }
        let mut trial = Trial::default();
        party.members.iter().for_each(|(key, _)| self.try_lift(&mut trial, *key));
        let starts_app = party.home.counted && self.apps[app].charges == 0;
        let obstacle = self.queues.obstacle(Ask { starts_app, ..party.ask() });
        self.roll_back(&mut trial, 0);
        if let Some(obstacle) = obstacle {
            return (!obstacle.is_permanent() && !self.queues[obstacle.queue].leaving.is_zero())
                .then_some(false);
        }
        if self.without_node_holds(|engine| party.members.iter().all(|&member| engine.still_fits(member))) {
            return Some(true);
        }
        nodes
            .iter()
            .flat_map(|&node| self.tenants(node))
            .any(|key| self.pods[key].is_leaving())
            .then_some(false)
    }
}
