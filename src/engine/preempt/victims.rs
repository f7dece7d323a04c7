//! A growing and shrinking set of victims within one trial, kept legal: laws, gangs and disruption budgets.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::laws::Claim;
use crate::{
    engine::{
        Engine, PodState,
        ledger::Trial,
        records::{AppKey, ByPointer, PodKey, PodRecord},
    },
    model::{DisruptionBudget, ObjectRef, Pod, PodId, PodPhase, Resources},
};

/// What taking a pod costs. The cheapest goes first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Price {
    pub asked_to_stay: bool,
    pub breaks_gang: bool,
    pub priority: i32,
    /// The oldest of several pods, such as a driver.
    pub leads_app: bool,
    pub newest_first: Reverse<ByPointer<PodId>>,
}

/// Pods that go or stay together: one pod, or all that is left of a gang.
pub(super) struct Unit {
    pub pods: Vec<PodKey>,
    pub price: Price,
    app: AppKey,
}

pub(super) struct Victims<'a> {
    claim: &'a Claim,
    pub trial: Trial,
    /// In the order in which they were taken. Those that were spared again are empty.
    pub units: Vec<Unit>,
    lifted: FxHashSet<PodKey>,
    /// Evictions that each budget's status does not show yet.
    spent: FxHashMap<ObjectRef, u32>,
}

/// A point to which [`Victims`] can be rolled back.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    steps: usize,
    pub units: usize,
}

fn budgets_of<'a>(engine: &'a Engine, pod: &'a Pod) -> impl Iterator<Item = &'a DisruptionBudget> {
    let budgets =
        engine.preemption.budgets.get(&pod.id.namespace).into_iter().flatten().map(|budget| &**budget);
    budgets.filter(|budget| budget.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels)))
}

impl<'a> Victims<'a> {
    /// Starts a trial in which the pods that are leaving anyway have left.
    pub fn new(engine: &mut Engine, claim: &'a Claim) -> Self {
        let mut victims = Self {
            claim,
            trial: Trial::default(),
            units: Vec::new(),
            lifted: FxHashSet::default(),
            spent: FxHashMap::default(),
        };
        for key in engine.leaving.clone() {
            let pod = engine.pods[key].pod.clone();
            if !engine.preemption.spared.contains_key(&pod.id.uid) {
                engine.try_lift(&mut victims.trial, key);
                victims.lifted.insert(key);
            }
            for budget in budgets_of(engine, &pod).filter(|_| pod.phase == PodPhase::Active) {
                *victims.spent.entry(budget.id.clone()).or_default() += 1;
            }
        }
        engine.preemption.effort += victims.lifted.len();
        victims
    }

    pub fn mark(&self) -> Mark {
        Mark { steps: self.trial.mark(), units: self.units.len() }
    }

    /// Units from before `mark` must not have been spared since.
    pub fn roll_back(&mut self, engine: &mut Engine, mark: Mark) {
        for unit in self.units.split_off(mark.units) {
            self.account(engine, &unit.pods, false);
        }
        engine.roll_back(&mut self.trial, mark.steps);
    }

    /// Ends the trial, leaving the engine as it was, and returns the pods to evict.
    pub fn finish(mut self, engine: &mut Engine) -> Vec<PodKey> {
        engine.roll_back(&mut self.trial, 0);
        self.units.into_iter().flat_map(|unit| unit.pods).filter(|&key| !engine.pods[key].stand_in).collect()
    }

    fn account(&mut self, engine: &Engine, pods: &[PodKey], taken: bool) {
        for &key in pods.iter().filter(|&&key| !engine.pods[key].stand_in) {
            if taken {
                self.lifted.insert(key);
            } else {
                self.lifted.remove(&key);
            }
            for budget in budgets_of(engine, &engine.pods[key].pod) {
                let spent = self.spent.entry(budget.id.clone()).or_default();
                *spent = if taken { *spent + 1 } else { *spent - 1 };
            }
        }
    }

    fn may_take(&self, engine: &Engine, key: PodKey) -> bool {
        let record = &engine.pods[key];
        record.state == PodState::Bound
            && !record.is_leaving()
            && record.is_tenant()
            && !self.lifted.contains(&key)
            && !engine.preemption.spared.contains_key(&record.pod.id.uid)
    }

    /// Those of `pods` that might be taken, cheapest first.
    pub fn rank(&self, engine: &mut Engine, pods: Vec<PodKey>) -> Vec<PodKey> {
        engine.preemption.effort += pods.len();
        let mut ranked: Vec<(Price, PodKey)> = Vec::new();
        for key in pods.into_iter().filter(|&key| self.may_take(engine, key)) {
            let record = &engine.pods[key];
            let Some((app, charge)) = record.app.zip(record.charge.as_ref()) else { continue };
            if self.claim.allows(engine, app, charge.queue, record.pod.priority, &record.pod.request) {
                ranked.push((self.price(engine, key, app), key));
            }
        }
        ranked.sort();
        ranked.into_iter().map(|(_, key)| key).collect()
    }

    fn price(&self, engine: &Engine, key: PodKey, app: AppKey) -> Price {
        let (record, pods) = (&engine.pods[key], &engine.apps[app].pods);
        Price {
            asked_to_stay: record.pod.workload.as_ref().is_some_and(|workload| workload.avoid_eviction),
            breaks_gang: !self.is_spare(engine, record, app),
            priority: record.pod.priority,
            leads_app: pods.len() > 1 && pods.values().next() == Some(&key),
            newest_first: Reverse(ByPointer(record.pod.id.clone())),
        }
    }

    /// Whether the pod's gang, if it has one, keeps its minimum without it.
    fn is_spare(&self, engine: &Engine, record: &PodRecord, app: AppKey) -> bool {
        let app = &engine.apps[app];
        let Some(gang) = app.gang.as_ref().filter(|gang| !gang.timed_out) else { return true };
        let members = app.charges.saturating_sub(gang.stand_ins.len() as u32);
        let group_of = |record: &PodRecord| {
            record.pod.workload.as_ref().and_then(|workload| workload.task_group.clone())
        };
        let own = group_of(record);
        let group_has_spare =
            gang.spec.task_groups.iter().find(|group| Some(&group.name) == own.as_ref()).is_none_or(
                |group| {
                    let mut peers = self
                        .remaining(engine, app.pods.values())
                        .filter(|&key| group_of(&engine.pods[key]) == own);
                    peers.nth(group.min_members as usize).is_some()
                },
            );
        let alone = members <= 1 && gang.stand_ins.is_empty();
        (members > gang.spec.min_members.max(gang.spec.min_running).max(1) && group_has_spare) || alone
    }

    fn remaining<'k>(
        &self,
        engine: &Engine,
        pods: impl Iterator<Item = &'k PodKey>,
    ) -> impl Iterator<Item = PodKey> {
        pods.copied().filter(|key| engine.pods[*key].seat.is_some() && !self.lifted.contains(key))
    }

    /// Takes a pod, and the rest of its gang if that needs it. Returns whether that was allowed.
    pub fn take(&mut self, engine: &mut Engine, key: PodKey) -> bool {
        let record = &engine.pods[key];
        let Some((app, charge)) =
            record.app.zip(record.charge.as_ref()).filter(|_| self.may_take(engine, key))
        else {
            return false;
        };
        let price = self.price(engine, key, app);
        let pods = if price.breaks_gang {
            self.remaining(engine, engine.apps[app].pods.values()).collect()
        } else {
            vec![key]
        };
        let (mut loss, mut priority) = (Resources::default(), i32::MIN);
        // Room that is kept for absent members is given up with the last that is present.
        let stand_ins: Vec<PodKey> = engine.stand_ins(app).filter(|_| price.breaks_gang).collect();
        for pod in pods.iter().chain(&stand_ins).map(|&key| &engine.pods[key].pod) {
            loss += &pod.request;
            priority = priority.max(pod.priority);
        }
        let allowed = pods.iter().all(|&key| self.may_take(engine, key))
            && self.claim.allows(engine, app, charge.queue, priority, &loss);
        engine.preemption.effort += pods.len();
        if !allowed {
            return false;
        }
        self.account(engine, &pods, true);
        // The Eviction API refuses a pod that two budgets cover.
        let within_budget = |&key: &PodKey| {
            let mut budgets = budgets_of(engine, &engine.pods[key].pod);
            budgets.next().is_none_or(|budget| self.spent[&budget.id] <= budget.allowed)
                && budgets.next().is_none()
        };
        if !pods.iter().all(within_budget) {
            self.account(engine, &pods, false);
            return false;
        }
        let pods = [pods, stand_ins].concat();
        pods.iter().for_each(|&key| engine.try_lift(&mut self.trial, key));
        self.units.push(Unit { pods, price, app });
        true
    }

    /// Puts back each unit from `first` on that is not needed for `suffices` to hold, the dearest first.
    pub fn spare(
        &mut self,
        engine: &mut Engine,
        first: usize,
        mut suffices: impl FnMut(&mut Engine, &[PodKey]) -> bool,
    ) {
        let mut broken: FxHashSet<AppKey> = FxHashSet::default();
        for index in (first..self.units.len()).rev() {
            let (mark, unit) = (self.trial.mark(), &mut self.units[index]);
            if unit.pods.is_empty() || broken.contains(&unit.app) {
                continue;
            }
            unit.pods.iter().for_each(|&key| engine.try_restore(&mut self.trial, key));
            if suffices(engine, &unit.pods) {
                let pods = std::mem::take(&mut unit.pods);
                self.account(engine, &pods, false);
            } else {
                engine.roll_back(&mut self.trial, mark);
                // A spare member that was taken earlier cannot stay on without the rest of its gang.
                broken.extend(unit.price.breaks_gang.then_some(unit.app));
            }
        }
    }
}
