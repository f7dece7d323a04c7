//! A growing and shrinking set of victims within one trial, kept legal: claims, gangs and protections.

use std::{collections::BTreeMap, rc::Rc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    claim::{Claim, Freed, Grounds, Loss, Refusal},
    evictions::{Evictions, Spared, eviction, may_evict},
    facts::Facts,
    price::{Price, is_spent, lost_work, price},
};
use crate::{
    engine::{
        fleet::NodeId,
        keys::{AppKey, PodKey, QueueKey},
        pacing::{earliest, later},
        plan::protection::Protection,
        queues::Entry,
        trial::{Mark, Trial},
        workloads::PodRecord,
    },
    model::{ObjectRef, PodPhase, ResourceName, Resources, Timestamp},
};

/// What was in the way of a search that found nothing, and when that ends by itself.
#[derive(Default)]
pub struct NotFound {
    pub protection: Option<Protection>,
    pub retry_at: Option<Timestamp>,
    /// Some pod could have been taken.
    pub had_victims: bool,
}

/// Pods that go or stay together: one pod, or all that is left of a gang.
pub struct Unit {
    pub price: Price,
    /// Shares of the partition, times the seconds for which they were held.
    pub lost_work: f64,
    pub count: usize,
    pub is_spared: bool,
    pod: PodKey,
    app: AppKey,
    leaf: QueueKey,
    amount: Resources,
    grounds: Grounds,
    short: Rc<[ResourceName]>,
    /// The pods that the trial has taken off their nodes. While a node is only being priced, a gang's
    /// members elsewhere are not among them.
    pub removed: Vec<PodKey>,
    evictions_by_budget: Vec<(ObjectRef, u32)>,
}

pub struct Victims<'a> {
    claim: &'a Claim,
    spared: &'a Spared,
    /// In the order in which they were taken.
    pub units: Vec<Unit>,
    gangs: FxHashMap<AppKey, Rc<Facts>>,
    /// The units of each gang, and of each leaf those that differ in size.
    of_gang: FxHashMap<AppKey, Vec<usize>>,
    sizes: Vec<usize>,
    /// How many of each gang's units are not spared. Counting them for each member would be quadratic.
    taken: FxHashMap<AppKey, u32>,
    /// Evictions that each budget's status does not show yet.
    spent: FxHashMap<ObjectRef, u32>,
    failure: NotFound,
    /// The node on which room is being made, unless that is in a queue.
    node: Option<NodeId>,
    largest: Largest,
    /// How many of the units, from the first, the claim now rests on. They are never spared.
    pinned: usize,
    /// What those hold, by leaf.
    freed: Vec<Freed>,
}

/// The largest of the victims that could be taken for a guarantee.
#[derive(Default)]
pub struct Largest {
    pub gang: Option<RankedVictim>,
    pub pod: Option<RankedVictim>,
}

/// A pod, or a gang by one of its members, and what was short when it was ranked.
pub struct RankedVictim {
    /// What it holds of the last of `short`, which is the most precious.
    size: i128,
    pub pod: PodKey,
    pub short: Rc<[ResourceName]>,
    pub node: Option<NodeId>,
}

impl<'a> Victims<'a> {
    /// Goes on as if the pods that are leaving anyway had left.
    pub fn new(trial: &mut Trial<'_>, claim: &'a Claim, spared: &'a Spared) -> Self {
        let (workloads, mut spent) = (trial.workloads, FxHashMap::<ObjectRef, u32>::default());
        for key in workloads.endings().leaving() {
            let pod = &workloads.pods()[key].pod;
            if !spared.contains_key(&pod.id.uid) {
                trial.remove(key);
            }
            for budget in workloads.budgets().covering(pod).filter(|_| pod.phase == PodPhase::Active) {
                *spent.entry(budget.id.clone()).or_default() += 1;
            }
        }
        let (units, gangs, of_gang, sizes, taken, failure, node, largest, pinned, freed) = Default::default();
        Self {
            claim,
            spared,
            units,
            gangs,
            of_gang,
            sizes,
            taken,
            spent,
            failure,
            node,
            largest,
            pinned,
            freed,
        }
    }

    /// The next victims are to make room on a node or, with `None`, in a queue.
    pub fn aim_at(&mut self, node: Option<NodeId>) {
        self.node = node;
    }

    /// Of those that were ranked since the last call.
    pub fn drain_largest(&mut self) -> Largest {
        std::mem::take(&mut self.largest)
    }

    /// What a queue held before any victim was taken.
    pub fn held_at_first(&self, trial: &Trial<'_>, queue: QueueKey) -> Resources {
        let queues = trial.queues();
        let taken = self.units.iter().filter(|it| !it.is_spared && queues[it.leaf].path.contains(&queue));
        taken.map(|unit| &unit.amount).chain([&queues[queue].totals.allocated]).sum()
    }

    /// From now on the claim is judged as if the victims so far had left. A rollback past any of them ends that.
    pub fn pin(&mut self) {
        let mut by_leaf = BTreeMap::<QueueKey, Resources>::new();
        for unit in self.units.iter().filter(|unit| !unit.is_spared) {
            *by_leaf.entry(unit.leaf).or_default() += &unit.amount;
        }
        (self.pinned, self.freed) = (self.units.len(), by_leaf.into_iter().collect());
    }

    pub fn into_failure(self) -> NotFound {
        self.failure
    }

    pub fn mark(&self, trial: &Trial<'_>) -> (Mark, usize) {
        (trial.mark(), self.units.len())
    }

    /// Units from before the mark must not have been spared since.
    pub fn roll_back(&mut self, trial: &mut Trial<'_>, (mark, units): (Mark, usize)) {
        while self.units.len() > units {
            self.set_spared(self.units.len() - 1);
            let app = self.units.pop().map(|unit| unit.app);
            app.and_then(|app| self.of_gang.get_mut(&app)).map(Vec::pop);
        }
        if units < self.pinned {
            (self.pinned, self.freed) = Default::default();
        }
        self.sizes.retain(|index| *index < units);
        trial.roll_back(mark);
    }

    fn set_spared(&mut self, index: usize) {
        let unit = &mut self.units[index];
        if !std::mem::replace(&mut unit.is_spared, true) {
            self.taken.entry(unit.app).and_modify(|count| *count -= 1);
            unit.evictions_by_budget
                .iter()
                .for_each(|(id, count)| drop(self.spent.entry(id.clone()).and_modify(|it| *it -= count)));
        }
    }

    fn refuse(&mut self, protection: Protection, ends_at: Option<Timestamp>) {
        self.failure.retry_at = earliest([self.failure.retry_at, ends_at]);
        self.failure.protection = Some(protection);
    }

    fn grounds(&mut self, trial: &Trial<'_>, loss: &Loss<'_>, short: &[ResourceName]) -> Option<Grounds> {
        match self.claim.grounds(trial, loss, short, self.node, &self.freed) {
            Ok(grounds) => return Some(grounds),
            Err(Refusal::Protected(protection)) => self.refuse(protection, None),
            Err(Refusal::NoClaim) => {}
        }
        None
    }

    /// False only for a pod that there are no grounds to take. One that its gang needs counts with the highest
    /// priority in that gang.
    pub fn might_take(&mut self, trial: &mut Trial<'_>, record: &PodRecord) -> bool {
        let Some((app, charge)) = record.app.zip(record.charge.as_ref()) else { return false };
        let (claim, leaf) = (self.claim, charge.account.queue);
        claim.might_take(leaf, i32::MAX)
            || claim.might_take(leaf, charge.priority)
                && (!self.needs_member(trial, record, app)
                    || claim.might_take(leaf, self.gang_facts(trial, app).priority))
    }

    /// Those of `pods` that might be taken for what is short, the cheapest first.
    pub fn rank(&mut self, trial: &mut Trial<'_>, pods: Vec<PodKey>, short: &[ResourceName]) -> Vec<PodKey> {
        trial.spend(2 * pods.len());
        let mut ranked: Vec<(Price, PodKey)> = Vec::new();
        for key in pods {
            let record = &trial.workloads.pods()[key];
            let Some((app, charge)) = record.app.zip(record.charge.as_ref()) else { continue };
            let loss = Loss {
                app,
                pod: key,
                leaf: charge.account.queue,
                priority: charge.priority,
                amount: &charge.amount,
                is_spent: is_spent(trial, record),
            };
            if may_evict(record, self.spared)
                && let Some(grounds) = self.grounds(trial, &loss, short)
            {
                let cuts = grounds.cuts_into_guarantee(trial, &loss, short);
                let breaks_gang = self.needs_member(trial, record, app);
                if matches!(grounds, Grounds::Reclaim { .. }) {
                    let gang = breaks_gang.then(|| self.gang_facts(trial, app));
                    self.note_if_largest(&loss, gang.as_deref(), short);
                }
                ranked.push((price(trial, record, app, cuts, breaks_gang), key));
            }
        }
        ranked.sort();
        ranked.into_iter().map(|(_, key)| key).collect()
    }

    /// `gang` is that of a pod which would take its gang with it.
    fn note_if_largest(&mut self, loss: &Loss<'_>, gang: Option<&Facts>, short: &[ResourceName]) {
        let (largest, amount) = match gang {
            Some(facts) if facts.obstacle.is_some() => return,
            Some(facts) => (&mut self.largest.gang, &facts.amount),
            None => (&mut self.largest.pod, loss.amount),
        };
        let size = short.last().map_or(0, |name| amount.get(name));
        if largest.as_ref().is_none_or(|it| it.size < size) {
            *largest = Some(RankedVictim { size, pod: loss.pod, short: short.into(), node: self.node });
        }
    }

    fn gang_facts(&mut self, trial: &mut Trial<'_>, app: AppKey) -> Rc<Facts> {
        if !self.gangs.contains_key(&app) {
            let facts = Facts::of(trial, trial.workloads.apps()[app].members(), self.claim, self.spared);
            trial.spend(2 * facts.pods.len());
            self.gangs.insert(app, Rc::new(facts));
        }
        self.gangs[&app].clone()
    }

    fn taken_from(&self, app: AppKey) -> impl DoubleEndedIterator<Item = &Unit> + Clone {
        self.of_gang
            .get(&app)
            .into_iter()
            .flatten()
            .map(|&index| &self.units[index])
            .filter(|unit| !unit.is_spared)
    }

    /// Whether the pod's gang, if it has one, falls below its minimum without it.
    fn needs_member(&mut self, trial: &mut Trial<'_>, record: &PodRecord, app: AppKey) -> bool {
        let gang = trial.workloads.apps()[app].gang.as_ref().filter(|gang| !gang.progress.timed_out);
        let Some(gang) = gang else { return false };
        let (facts, task) = (self.gang_facts(trial, app), record.pod.task_group());
        let taken = self.taken.get(&app).copied().unwrap_or(0);
        let members = facts.by_task.values().sum::<u32>().saturating_sub(taken);
        let lacks_peers = || {
            let is_peer = |unit: &&Unit| trial.workloads.pods()[unit.pod].pod.task_group() == task;
            let peers = facts.by_task.get(&task.cloned()).copied().unwrap_or(0) as usize;
            peers.saturating_sub(self.taken_from(app).filter(is_peer).count())
                <= gang.spec.task_minimum(task) as usize
        };
        let is_alone = members <= 1 && gang.expected.is_empty();
        !is_alone
            && (members <= gang.spec.running_minimum() || (gang.spec.task_minimum(task) > 0 && lacks_peers()))
    }

    /// Takes a pod, and the rest of its gang if that needs it. Returns whether that was allowed. `only_on`
    /// says that a node is being priced, so that what a gang holds elsewhere need not be freed.
    pub fn take(
        &mut self,
        trial: &mut Trial<'_>,
        key: PodKey,
        short: &Rc<[ResourceName]>,
        only_on: Option<NodeId>,
    ) -> bool {
        let pods = trial.workloads.pods();
        let record = &pods[key];
        let Some((app, charge)) = record.app.zip(record.charge.as_ref()).filter(|_| !trial.is_removed(key))
        else {
            return false;
        };
        let breaks_gang = self.needs_member(trial, record, app);
        let facts = if breaks_gang {
            self.gang_facts(trial, app)
        } else {
            Rc::new(Facts::of(trial, [key].into_iter(), self.claim, self.spared))
        };
        let (mut amount, mut by_budget) = (facts.amount.clone(), facts.by_budget.clone());
        for unit in self.taken_from(app).filter(|_| breaks_gang) {
            amount -= &unit.amount;
            unit.evictions_by_budget
                .iter()
                .for_each(|(id, count)| drop(by_budget.entry(id.clone()).and_modify(|it| it.0 -= count)));
        }
        let loss = Loss {
            app,
            pod: key,
            leaf: charge.account.queue,
            priority: facts.priority,
            amount: &amount,
            is_spent: is_spent(trial, record),
        };
        let Some(grounds) = self.grounds(trial, &loss, short) else { return false };
        if !self.is_unprotected(trial, &facts, &by_budget, loss.leaf) {
            return false;
        }

        let (mark, cuts) = (self.mark(trial), grounds.cuts_into_guarantee(trial, &loss, short));
        let removed: Vec<PodKey> = match only_on.filter(|_| breaks_gang) {
            Some(node) => trial.fleet().pods_on(node).filter(|&pod| pods[pod].app == Some(app)).collect(),
            None => facts.pods.iter().copied().filter(|&pod| !trial.is_removed(pod)).collect(),
        };
        removed.iter().filter_map(|&pod| pods[pod].allocation).for_each(|id| trial.suspend(id));
        trial.adjust(loss.leaf, &amount, Entry::Remove);
        by_budget.iter().for_each(|(id, (count, _))| *self.spent.entry(id.clone()).or_default() += count);
        let is_like = |&index: &usize| {
            let unit = &self.units[index];
            let is_of_gang = |app: AppKey| trial.workloads.apps()[app].gang.is_some();
            !unit.is_spared
                && (unit.leaf, &unit.amount, &unit.short) == (loss.leaf, &amount, short)
                && (if unit.app == app {
                    !breaks_gang
                } else {
                    !is_of_gang(unit.app) || unit.price.breaks_gang
                })
        };
        if !self.sizes.iter().any(is_like) {
            self.sizes.push(self.units.len());
        }
        if trial.workloads.apps()[app].gang.is_some() {
            self.of_gang.entry(app).or_default().push(self.units.len());
            *self.taken.entry(app).or_default() += 1;
        }
        self.units.push(Unit {
            price: Price { priority: facts.priority, ..price(trial, record, app, cuts, breaks_gang) },
            lost_work: lost_work(trial.queues(), loss.leaf, &amount, facts.seconds),
            count: facts.pods.len(),
            is_spared: false,
            pod: key,
            app,
            leaf: loss.leaf,
            grounds,
            short: short.clone(),
            removed,
            evictions_by_budget: by_budget.into_iter().map(|(id, (count, _))| (id, count)).collect(),
            amount,
        });
        // A later victim may take a queue so low that an earlier, smaller one's replacement would have a claim.
        // A member beyond the minimum of a gang that has gone since cannot come back alone.
        let may_return = |unit: &&Unit| {
            let is_broken = || self.taken_from(unit.app).next_back().is_some_and(|it| it.price.breaks_gang);
            !unit.is_spared && (unit.price.breaks_gang || !is_broken())
        };
        let holds = self.sizes.iter().map(|&index| &self.units[index]).filter(may_return).all(|unit| {
            let loss = Loss {
                app: unit.app,
                pod: unit.pod,
                leaf: unit.leaf,
                priority: 0,
                amount: &unit.amount,
                is_spent: is_spent(trial, &pods[unit.pod]),
            };
            unit.grounds.holds(trial, &loss, &unit.short, true)
        });
        self.failure.had_victims = true;
        if !holds {
            self.roll_back(trial, mark);
        }
        holds
    }

    fn is_unprotected(
        &mut self,
        trial: &Trial<'_>,
        facts: &Facts,
        by_budget: &BTreeMap<ObjectRef, (u32, u32)>,
        leaf: QueueKey,
    ) -> bool {
        if let Some(obstacle) = &facts.obstacle {
            if let Some(protection @ Protection::RuntimeMin(_, until)) = obstacle {
                self.refuse(protection.clone(), Some(*until));
            }
            return false;
        }
        let is_overdrawn = |(id, (count, allowed)): &(&ObjectRef, &(u32, u32))| {
            *count > 0 && self.spent.get(*id).unwrap_or(&0) + count > *allowed
        };
        let Some((id, _)) = by_budget.iter().find(is_overdrawn) else { return true };
        let left =
            trial.queues()[leaf].policy.force_after.map(|limit| limit.saturating_sub(self.claim.overdue()));
        if left.is_none_or(|left| !left.is_zero()) {
            self.refuse(Protection::Budget(id.clone()), left.map(|left| later(trial.now, left)));
        }
        left.is_some_and(|left| left.is_zero())
    }

    /// Puts back each unit from `first` on that is not needed for `suffices` to hold, the last taken first.
    pub fn spare(
        &mut self,
        trial: &mut Trial<'_>,
        first: usize,
        mut suffices: impl FnMut(&mut Trial<'_>, &[PodKey]) -> bool,
    ) {
        let mut broken: FxHashSet<AppKey> = FxHashSet::default();
        for index in (first.max(self.pinned)..self.units.len()).rev() {
            let (mark, unit) = (trial.mark(), &self.units[index]);
            if unit.is_spared || broken.contains(&unit.app) {
                continue;
            }
            unit.removed
                .iter()
                .filter_map(|&pod| trial.workloads.pods()[pod].allocation)
                .for_each(|id| trial.resume(id));
            trial.adjust(unit.leaf, &unit.amount, Entry::Add);
            if suffices(trial, &unit.removed) {
                self.set_spared(index);
            } else {
                trial.roll_back(mark);
                // A member beyond the minimum that was taken earlier cannot stay on without the rest of its gang.
                broken.extend(unit.price.breaks_gang.then_some(unit.app));
            }
        }
    }

    pub fn evictions(&self, trial: &Trial<'_>) -> Evictions {
        let of_unit = |unit: &Unit| {
            let cause = self.claim.cause(trial, unit.grounds, unit.pod);
            let limit = trial.queues()[unit.leaf].policy.force_after;
            let force =
                !unit.evictions_by_budget.is_empty() && limit.is_some_and(|it| it <= self.claim.overdue());
            let pods = unit.removed.iter().filter(|&&pod| trial.workloads.pods()[pod].expected.is_none());
            pods.map(|&pod| eviction(trial, pod, cause.clone(), force)).collect()
        };
        self.units.iter().filter(|unit| !unit.is_spared).map(of_unit).collect()
    }
}
