//! Who may take whose room.
//!
//! Between queues, the waiting job and each victim are judged by the same measure, on the resources that
//! they contest, and the victim goes only if its claim is the weaker. So its replacement cannot take the
//! room back, and preemption settles.

use std::{borrow::Cow, sync::Arc, time::Duration};

use rustc_hash::FxHashSet;

use crate::{
    engine::{
        fleet::{Fleet, NodeId},
        keys::{AppKey, PodKey, QueueKey},
        pending::Bucket,
        plan::protection::{Ineligible, Names, Preemptor, Protection, deciding, side},
        protocol::{Claimant, EvictionCause},
        queues::{Queue, Queues},
        trial::Trial,
        workloads::Workloads,
    },
    model::{PodId, ResourceName, Resources, config::PreemptionPolicy},
};

/// The grounds on which victims may be chosen.
pub enum Claim {
    /// A DaemonSet's pod needs its node, whatever queues and guarantees say.
    Daemon {
        pod: Arc<PodId>,
        priority: i32,
    },
    Waiting(Box<Waiter>),
    /// A queue has been over its `max`, by `excess`, for `overdue` longer than its `quotaDelay`.
    OverMax {
        queue: QueueKey,
        excess: Resources,
        overdue: Duration,
    },
}

pub struct Waiter {
    pod: Arc<PodId>,
    preemptor: Preemptor,
    /// The most that it may be charged, and what it is charged on any node.
    request: Resources,
    certain: Resources,
    /// The most that it may take of each model, if it needs the guarantees of several.
    shares: Vec<(ResourceName, i128)>,
    /// What each queue on its path would hold with it, and without the pods that are leaving. It is empty
    /// until the job has waited for its queue's `preemption.delay`.
    would_hold: Vec<Resources>,
    outranks_own_queue: bool,
    /// The pods that passed it, and may be evicted at once.
    passers: FxHashSet<PodKey>,
    overdue: Duration,
}

/// Pods of one application that go together.
pub struct Loss<'a> {
    pub app: AppKey,
    pub pod: PodKey,
    pub leaf: QueueKey,
    pub priority: i32,
    pub amount: &'a Resources,
    /// Their budget is spent, so no guarantee shields them.
    pub is_spent: bool,
}

/// By how much a queue above the job's own would be over its guarantee, if the job ran.
pub struct OverGuarantee {
    pub queue: QueueKey,
    pub excess: Resources,
}

/// The leaf and the amount of some victims that are sure to go.
pub type Freed = (QueueKey, Resources);

pub enum Refusal {
    /// The room is not the claimant's to take.
    NoClaim,
    Protected(Protection),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    None,
    /// It is within its guarantee, which does not cover the contested resources but cannot be used without
    /// them, as GPUs cannot without CPU or a network adapter. Only a guarantee of other devices gives this
    /// claim on a device.
    Incidental,
    /// It is within its guarantee in the contested resources.
    Direct,
}

/// What one queue's guarantee says of a job that asks for `request`, if the queue holds `used` with it. The
/// second value is the strength at stake, and is `None` where the guarantee says nothing.
fn strength(
    fleet: &Fleet,
    queue: &Queue,
    used: &Resources,
    request: &Resources,
    contested: &Names<'_>,
) -> (Strength, Strength) {
    let covered = queue.guarantees_for(request).map(|(name, _)| name);
    let direct: Names<'_> = covered.clone().filter(|name| contested.contains(name)).collect();
    // A guarantee of one model, or of none of it, has said all that the queue is owed of that kind of device.
    let needs_device = |device: &&ResourceName| {
        covered.clone().any(ResourceName::is_extended)
            && !queue.guaranteed.iter().any(|(name, _)| fleet.are_of_one_kind(name, device))
    };
    let (at_stake, names) = match direct.is_empty() {
        false => (Strength::Direct, direct),
        true if !contested.iter().filter(|name| name.is_extended()).all(needs_device) => {
            (Strength::None, direct)
        }
        true => (Strength::Incidental, deciding(covered)),
    };
    let at_stake = if names.is_empty() { Strength::None } else { at_stake };
    let is_within = names.iter().all(|name| Some(used.get(name)) <= queue.guaranteed.get(name));
    (if is_within { at_stake } else { Strength::None }, at_stake)
}

impl Claim {
    /// What a waiting pod or gang may claim. `overdue` is how long it has waited beyond its queue's
    /// `preemption.delay`, if it has.
    pub fn of(
        workloads: &Workloads,
        queues: &Queues,
        bucket: &Bucket,
        overdue: Option<Duration>,
        passers: &[PodKey],
    ) -> Result<Self, Ineligible> {
        let first = &workloads.pods()[bucket.first().1];
        let pod = first.pod.id.clone();
        if first.is_daemon() {
            return if bucket.id.never_preempts {
                Err(Ineligible::Never)
            } else if bucket.ask().obstacle(queues).is_some() {
                Err(Ineligible::DaemonLacksQuota)
            } else {
                Ok(Self::Daemon { pod, priority: bucket.id.priority })
            };
        }
        let preemptor = Preemptor::of(workloads, queues, bucket)?;
        let leaf = &queues[preemptor.leaf];
        let (request, shares) = claimed(queues, bucket);
        let would_hold = |queue: &Queue| {
            let mut used = queue.totals.allocated.saturating_sub(&queue.totals.leaving);
            used += &request;
            used
        };
        let path = || leaf.path[..leaf.path.len() - 1].iter().map(|&key| &queues[key]);
        // A job whose budget is spent goes last, so it takes room from nobody.
        let is_spent = bucket.id.account.is_spent(queues, &bucket.request);
        let overdue = overdue.filter(|_| !is_spent);
        let is_owed = overdue.is_some() && Self::is_owed(queues, bucket);
        let outranks_own_queue = overdue.is_some() && Self::could_outrank(leaf, preemptor.priority);
        if !is_owed && !outranks_own_queue && passers.is_empty() {
            return Err(if is_spent { Ineligible::BudgetSpent } else { Ineligible::NoGrounds });
        }
        Ok(Self::Waiting(Box::new(Waiter {
            pod,
            preemptor,
            request: request.clone(),
            certain: bucket.request.clone(),
            shares,
            would_hold: path().filter(|_| is_owed).map(would_hold).collect(),
            outranks_own_queue,
            passers: passers.iter().copied().collect(),
            overdue: overdue.unwrap_or_default(),
        })))
    }

    /// Whether some guarantee on a job's path has room for something that it asks for.
    fn is_owed(queues: &Queues, bucket: &Bucket) -> bool {
        let (request, _) = claimed(queues, bucket);
        let has_room = |queue: &Queue| left_of(queue, &request).any(|(name, left)| request.get(name) <= left);
        queues[bucket.id.account.queue].path.iter().rev().skip(1).any(|&key| has_room(&queues[key]))
    }

    pub fn could_outrank(leaf: &Queue, priority: i32) -> bool {
        leaf.policy.priority_enabled
            && leaf.priorities.first_key_value().is_some_and(|(lowest, _)| *lowest < priority)
    }

    /// Whether its queue is below its guarantee in whatever is most precious in its request. Other queues'
    /// reservations do not stand against that.
    pub fn is_guaranteed(&self, trial: &Trial<'_>) -> bool {
        let Self::Waiting(waiter) = self else { return matches!(self, Self::Daemon { .. }) };
        let contested = deciding(waiter.request.iter().map(|(name, _)| name));
        waiter.claim(trial, usize::MAX, &contested, None, &[]).is_some()
    }

    /// From the lowest up. Each keeps the job from taking pods outside it, until pods inside it have made room.
    pub fn over_guarantees(&self, queues: &Queues) -> Vec<OverGuarantee> {
        let Self::Waiting(waiter) = self else { return Vec::new() };
        let over = |(&queue, used): (&QueueKey, &Resources)| {
            let names = deciding(queues[queue].guarantees_for(&waiter.request).map(|(name, _)| name));
            let guarantees =
                queues[queue].guarantees_for(&waiter.request).filter(|(name, _)| names.contains(name));
            let excess = guarantees.map(|(name, amount)| (name.clone(), (used.get(name) - amount).max(0)));
            Some(OverGuarantee { queue, excess: excess.collect() }).filter(|it| !it.excess.is_zero())
        };
        queues[waiter.preemptor.leaf].path.iter().zip(&waiter.would_hold).skip(1).filter_map(over).collect()
    }

    /// The only pods that it may take, where it has no other grounds.
    pub fn only_passers(&self) -> Option<impl Iterator<Item = PodKey>> {
        let Self::Waiting(waiter) = self else { return None };
        (waiter.would_hold.is_empty() && !waiter.outranks_own_queue).then(|| waiter.passers.iter().copied())
    }

    /// False only if it has no grounds to take pods of this leaf and priority, whatever is contested.
    pub fn might_take(&self, leaf: QueueKey, priority: i32) -> bool {
        let Self::Waiting(waiter) = self else { return true };
        !waiter.passers.is_empty()
            || if leaf == waiter.preemptor.leaf {
                priority < waiter.preemptor.priority
            } else {
                !waiter.would_hold.is_empty()
            }
    }

    /// The most that the job may be charged under some names, if the claim is to hold.
    pub fn shares(&self) -> &[(ResourceName, i128)] {
        if let Self::Waiting(waiter) = self { &waiter.shares } else { &[] }
    }

    /// How long it has been entitled to the room.
    pub fn overdue(&self) -> Duration {
        match self {
            Self::Daemon { .. } => Duration::ZERO,
            Self::Waiting(waiter) => waiter.overdue,
            Self::OverMax { overdue, .. } => *overdue,
        }
    }

    /// The grounds for taking some pods that are still charged in the trial, where `short` is what the claimant
    /// lacks on a `node`, or else in a queue.
    pub fn grounds(
        &self,
        trial: &Trial<'_>,
        loss: &Loss<'_>,
        short: &[ResourceName],
        node: Option<NodeId>,
        freed: &[Freed],
    ) -> Result<Grounds, Refusal> {
        let queues = trial.queues();
        let waiter = match self {
            Self::Daemon { priority, .. } if loss.priority <= *priority => return Ok(Grounds::Daemon),
            Self::Daemon { .. } => return Err(Refusal::NoClaim),
            Self::OverMax { queue, .. } => {
                let is_disabled = queues[loss.leaf].policy.preemption == PreemptionPolicy::Disabled;
                let grounds = Grounds::Reclaim { below: *queue, owed: *queue, strength: Strength::Direct };
                return if is_disabled || !grounds.holds(trial, loss, short, false) {
                    Err(Refusal::NoClaim)
                } else {
                    Ok(grounds)
                };
            }
            Self::Waiting(waiter) => waiter,
        };
        let Preemptor { app, leaf, priority } = waiter.preemptor;
        let grounds = if loss.app == app {
            None
        } else if waiter.passers.contains(&loss.pod) {
            Some(Grounds::Passed)
        } else if loss.leaf == leaf {
            (waiter.outranks_own_queue && loss.priority < priority).then_some(Grounds::Priority)
        } else {
            let depth = side(queues, leaf, loss.leaf).count();
            let claim = waiter.claim(trial, depth, &contested(trial, loss, short), node, freed);
            let grounds = claim.map(|(owed, strength)| Grounds::Reclaim { below: leaf, owed, strength });
            grounds
                .filter(|grounds| grounds.holds(trial, loss, short, false))
                .filter(|_| !waiter.could_lose_devices_to(trial, loss, depth, node, freed))
        };
        let grounds = grounds.ok_or(Refusal::NoClaim)?;
        waiter
            .preemptor
            .stopped_by_policy(queues, loss.leaf, loss.priority)
            .map_or(Ok(grounds), |it| Err(Refusal::Protected(it)))
    }

    pub fn cause(&self, trial: &Trial<'_>, grounds: Grounds, victim: PodKey) -> EvictionCause {
        let path = |queue: QueueKey| trial.queues()[queue].policy.path.clone();
        let (pod, leaf) = match self {
            Self::OverMax { queue, excess, .. } => {
                return EvictionCause::Quota { queue: path(*queue), excess: excess.clone() };
            }
            Self::Daemon { pod, .. } => (pod.clone(), None),
            Self::Waiting(waiter) => (waiter.pod.clone(), Some(waiter.preemptor.leaf)),
        };
        let preemptor = Arc::new(Claimant {
            is_foreign: pod.namespace != trial.workloads.pods()[victim].pod.id.namespace,
            declared_queue: leaf.map(|leaf| trial.queues().tree().nearest_declared(&path(leaf))),
            pod,
        });
        let is_preemptible =
            trial.workloads.pods()[victim].assignment.as_ref().is_some_and(|it| it.preemptible);
        match grounds {
            Grounds::Daemon => EvictionCause::DaemonSet { preemptor },
            Grounds::Leaving => EvictionCause::Overdue { preemptor },
            Grounds::Priority => EvictionCause::Priority { preemptor },
            Grounds::Passed if is_preemptible => EvictionCause::Borrowed { preemptor },
            Grounds::Passed => EvictionCause::Overrun { preemptor },
            Grounds::Reclaim { owed, .. } => EvictionCause::Guarantee { preemptor, queue: path(owed) },
        }
    }
}

/// A pod contests the devices of a claim that it shares, even if another pays for them.
fn contested<'a>(trial: &Trial<'_>, loss: &Loss<'_>, short: &'a [ResourceName]) -> Names<'a> {
    let allocation = trial.workloads.pods()[loss.pod].allocation;
    let uses = |name| allocation.is_some_and(|id| trial.fleet().devices().uses(id, name));
    deciding(short.iter().filter(|name| loss.amount.get(name) > 0 || uses(name)))
}

/// What is left of a queue's guarantees for the things in a request.
fn left_of<'a>(queue: &'a Queue, request: &'a Resources) -> impl Iterator<Item = (&'a ResourceName, i128)> {
    let staying = |name| queue.totals.allocated.get(name) - queue.totals.leaving.get(name);
    queue.guarantees_for(request).map(move |(name, guaranteed)| (name, guaranteed - staying(name)))
}

/// The most that a job may be charged: a guarantee of one model gives a claim on that model to a job that could run
/// on it. A gang that only the guarantees of several models hold together keeps to those, which are returned too.
fn claimed(queues: &Queues, bucket: &Bucket) -> (Resources, Vec<(ResourceName, i128)>) {
    let mut request: Resources = [&bucket.request, &bucket.possible].into_iter().sum();
    let split = |&key: &QueueKey| {
        let holds_all = |(name, left): (&ResourceName, i128)| name.is_extended() && left >= request.get(name);
        let models = left_of(&queues[key], &bucket.possible).filter(|(_, left)| *left > 0);
        let shares: Vec<_> = models.map(|(name, left)| (name.clone(), left)).collect();
        let needed = shares.iter().map(|(name, _)| request.get(name)).max()?;
        let is_enough = shares.iter().map(|(_, left)| left).sum::<i128>() >= needed;
        (is_enough && !left_of(&queues[key], &request).any(holds_all)).then_some(shares)
    };
    let path = queues[bucket.id.account.queue].path.iter();
    let shares = path.take_while(|_| bucket.is_gang()).find_map(split).unwrap_or_default();
    shares.iter().for_each(|(name, left)| request.set(name, *left));
    (request, shares)
}

impl Waiter {
    /// Whether a victim has a direct claim to devices that both ask for, and the job has none. Even if only CPU is
    /// contested now, its replacement could contest those on another node, and the two would evict each other
    /// for ever.
    fn could_lose_devices_to(
        &self,
        trial: &Trial<'_>,
        loss: &Loss<'_>,
        depth: usize,
        node: Option<NodeId>,
        freed: &[Freed],
    ) -> bool {
        let names = self.request.iter().map(|(name, _)| name);
        let devices = deciding(names.filter(|name| name.is_extended() && loss.amount.get(name) > 0));
        let is_direct = |queue: &Queue| {
            strength(trial.fleet(), queue, &queue.totals.allocated, loss.amount, &devices).0
                == Strength::Direct
        };
        !devices.is_empty()
            && !loss.is_spent
            && side(trial.queues(), loss.leaf, self.preemptor.leaf).any(is_direct)
            && self.claim(trial, depth, &devices, node, freed).is_none_or(|(_, it)| it < Strength::Direct)
    }

    /// Its claim against those outside the first `depth` queues of its path, and the queue that has it: the
    /// highest whose guarantee bears most directly on what is contested.
    fn claim(
        &self,
        trial: &Trial<'_>,
        depth: usize,
        contested: &Names<'_>,
        node: Option<NodeId>,
        freed: &[Freed],
    ) -> Option<(QueueKey, Strength)> {
        let (fleet, queues) = (trial.fleet(), trial.queues());
        // A guarantee of one model gives no claim on the nodes of another, where it would not protect the job.
        let request =
            node.filter(|_| self.request != self.certain).map_or(Cow::Borrowed(&self.request), |node| {
                let charged = self
                    .request
                    .iter()
                    .filter(|(name, _)| self.certain.get(name) > 0 || fleet.offers(node, name));
                Cow::Owned(charged.map(|(name, amount)| (name.clone(), amount)).collect())
            });
        let path = queues[self.preemptor.leaf].path.iter().zip(&self.would_hold).take(depth);
        let verdicts = path.map(|(&key, used)| {
            let mut used = Cow::Borrowed(used);
            for (_, amount) in freed.iter().filter(|(leaf, _)| queues[*leaf].path.contains(&key)) {
                *used.to_mut() -= amount;
            }
            (key, strength(fleet, &queues[key], &used, &request, contested))
        });
        let (key, (strength, _)) = verdicts.max_by_key(|(_, (_, at_stake))| *at_stake)?;
        (strength > Strength::None).then_some((key, strength))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Grounds {
    Daemon,
    Priority,
    Passed,
    /// The victim is being deleted already, and is only told to hurry.
    Leaving,
    /// The queues from the victim's up to where its path meets that of `below` have a weaker claim than `owed`.
    Reclaim {
        below: QueueKey,
        owed: QueueKey,
        strength: Strength,
    },
}

impl Grounds {
    /// Whether the victim's replacement would have a weaker claim, as the queues stand in the trial.
    /// `is_gone` says that they no longer hold the victim.
    pub fn holds(self, trial: &Trial<'_>, loss: &Loss<'_>, short: &[ResourceName], is_gone: bool) -> bool {
        let Self::Reclaim { below, strength: stronger, .. } = self else { return true };
        let contested = contested(trial, loss, short);
        side(trial.queues(), loss.leaf, below)
            .filter(|queue| !queue.guaranteed.is_empty() && !loss.is_spent)
            .all(|queue| {
                let with_it =
                    is_gone.then(|| [&queue.totals.allocated, loss.amount].into_iter().sum::<Resources>());
                let used = with_it.as_ref().unwrap_or(&queue.totals.allocated);
                strength(trial.fleet(), queue, used, loss.amount, &contested).0 < stronger
            })
    }

    /// Whether the loss takes some queue on the victim's side below its guarantee.
    pub fn cuts_into_guarantee(self, trial: &Trial<'_>, loss: &Loss<'_>, short: &[ResourceName]) -> bool {
        let Self::Reclaim { below, .. } = self else { return false };
        let contested = contested(trial, loss, short);
        !loss.is_spent
            && side(trial.queues(), loss.leaf, below).any(|queue| {
                let left = |name| queue.totals.allocated.get(name) - loss.amount.get(name);
                queue
                    .guarantees_for(loss.amount)
                    .any(|(name, amount)| contested.contains(&name) && left(name) < amount)
            })
    }
}
