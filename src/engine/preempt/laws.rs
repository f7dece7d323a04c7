//! Who may take whose room.
//!
//! Between queues, the asker's side must stay within its guarantee and the victim's side must not drop below
//! its own. So a victim's replacement never qualifies to take the room back, and preemption settles.

use std::sync::Arc;

use crate::{
    engine::{
        Engine, EvictionCause,
        queues::Queue,
        quota::Ask,
        records::{AppKey, PodKey, QueueKey},
    },
    model::{Pod, PodId, ResourceName, Resources, config::PreemptionPolicy},
};

/// The grounds on which victims may be chosen.
pub(super) enum Claim {
    /// A DaemonSet's pod needs its node, whatever queues and guarantees say.
    Daemon {
        priority: i32,
    },
    Waiting(Waiter),
    /// This queue is over its `max`.
    OverMax(QueueKey),
}

pub(super) struct Waiter {
    app: Option<AppKey>,
    leaf: QueueKey,
    priority: i32,
    /// The waiter's queue holds pods of a lower priority.
    outranks_own: bool,
    /// The ancestors within which it may reclaim from other subtrees.
    reaches: Vec<Reach>,
}

struct Reach {
    ancestor: QueueKey,
    /// The highest queue with a guarantee on the waiter's side.
    guarantor: QueueKey,
    /// As the ancestor sees it.
    priority: i64,
    /// What the waiter asks for and is not guaranteed.
    unguaranteed: Vec<ResourceName>,
}

impl Queue {
    /// The guarantees of this queue that say something about `request`.
    fn guarantees_for<'a>(
        &'a self,
        request: &'a Resources,
    ) -> impl Iterator<Item = (&'a ResourceName, i128)> {
        self.guaranteed.iter().filter(|(name, amount)| *amount > 0 && request.get(name) > 0)
    }

    fn has_guaranteed_room(&self, request: &Resources) -> bool {
        let staying = |name| self.allocated.get(name) - self.leaving.get(name);
        self.guarantees_for(request).all(|(name, amount)| staying(name) + request.get(name) <= amount)
    }

    /// Whether the queue can lose `loss` and keep its guarantee. A queue that uses little memory is still
    /// over a guarantee of CPU and memory if it is over in CPU, so not every resource has to stay above.
    fn can_spare(&self, loss: &Resources, protected: &[ResourceName]) -> bool {
        let (mut covered, mut stays_above) = (false, false);
        for (name, guarantee) in self.guarantees_for(loss) {
            let before = self.allocated.get(name);
            let above = before - loss.get(name) >= guarantee;
            if !above && (before >= guarantee || protected.contains(name)) {
                return false;
            }
            (covered, stays_above) = (true, stays_above || above);
        }
        stays_above || !covered
    }
}

impl Claim {
    /// What a waiting pod or gang may claim, if anything.
    pub fn of(engine: &Engine, first: &Pod, priority: i32, ask: Ask<'_>) -> Option<Self> {
        if first.workload.as_ref().is_some_and(|workload| workload.daemon_node.is_some()) {
            return engine.queues.obstacle(ask).is_none().then_some(Self::Daemon { priority });
        }
        let leaf = &engine.queues[ask.queue];
        engine.tree.partition(leaf.policy.path.partition()).filter(|partition| partition.preemption)?;
        let outranks_own = leaf.policy.priority_enabled
            && leaf.policy.preemption != PreemptionPolicy::Disabled
            && leaf.priorities.first().is_some_and(|(lowest, _)| *lowest < priority);

        let (mut reaches, mut guarantor, mut seen_priority) = (Vec::new(), None, i64::from(priority));
        for step in leaf.path.windows(2) {
            let queue = &engine.queues[step[0]];
            if queue.policy.preemption == PreemptionPolicy::Fence {
                break;
            }
            seen_priority = queue.translate_priority(seen_priority);
            guarantor = queue.guarantees_for(ask.request).next().map(|_| step[0]).or(guarantor);
            if let Some(guarantor) =
                guarantor.filter(|&key| engine.queues[key].has_guaranteed_room(ask.request))
            {
                let guaranteed = &engine.queues[guarantor].guaranteed;
                let beyond = ask
                    .request
                    .iter()
                    .filter(|(name, _)| guaranteed.get(name).is_none_or(|amount| amount == 0));
                let unguaranteed = beyond.map(|(name, _)| name.clone()).collect();
                reaches.push(Reach { ancestor: step[1], guarantor, priority: seen_priority, unguaranteed });
            }
        }
        let app = engine.pod_keys.get(&first.id.uid).and_then(|&key| engine.pods[key].app);
        (outranks_own || !reaches.is_empty()).then_some(Self::Waiting(Waiter {
            app,
            leaf: ask.queue,
            priority,
            outranks_own,
            reaches,
        }))
    }

    pub fn is_daemon(&self) -> bool {
        matches!(self, Self::Daemon { .. })
    }

    /// It has no guarantee behind it, and so no right to room that is held for another.
    pub fn rests_on_priority(&self) -> bool {
        matches!(self, Self::Waiting(waiter) if waiter.reaches.is_empty())
    }

    /// Whether pods of one application, with this top priority and this size in all, may be taken from a
    /// queue as it stands in the present trial.
    pub fn allows(
        &self,
        engine: &Engine,
        app: AppKey,
        leaf: QueueKey,
        priority: i32,
        loss: &Resources,
    ) -> bool {
        let path = &engine.queues[leaf].path;
        let below =
            |top: QueueKey| path.iter().take_while(move |key| **key != top).map(|&key| &engine.queues[key]);
        match self {
            Self::Daemon { priority: own } => priority <= *own,
            _ if engine.queues[leaf].policy.preemption == PreemptionPolicy::Disabled => false,
            Self::OverMax(top) => below(*top).all(|queue| queue.can_spare(loss, &[])),
            Self::Waiting(waiter) if waiter.app == Some(app) => false,
            Self::Waiting(waiter) if waiter.leaf == leaf => waiter.outranks_own && priority < waiter.priority,
            Self::Waiting(waiter) => waiter.reach(engine, leaf).is_some_and(|reach| {
                below(reach.ancestor).fold(i64::from(priority), |seen, queue| queue.translate_priority(seen))
                    <= reach.priority
                    && below(reach.ancestor).all(|queue| queue.can_spare(loss, &reach.unguaranteed))
            }),
        }
    }

    pub fn cause(&self, engine: &Engine, preemptor: &Arc<PodId>, victim: PodKey) -> EvictionCause {
        let (preemptor, leaf) =
            (preemptor.clone(), engine.pods[victim].charge.as_ref().map(|charge| charge.queue));
        let Self::Waiting(waiter) = self else { return EvictionCause::DaemonSet { preemptor } };
        match leaf.and_then(|leaf| waiter.reach(engine, leaf)) {
            Some(reach) => EvictionCause::Guarantee {
                preemptor,
                queue: engine.queues[reach.guarantor].policy.path.clone(),
            },
            None => EvictionCause::Priority { preemptor },
        }
    }
}

impl Waiter {
    /// Its rights at the queue where its path meets that of `leaf`.
    fn reach(&self, engine: &Engine, leaf: QueueKey) -> Option<&Reach> {
        let own = &engine.queues[self.leaf].path;
        let meeting = engine.queues[leaf].path.iter().find(|key| own.contains(key))?;
        self.reaches.iter().find(|reach| reach.ancestor == *meeting)
    }
}
