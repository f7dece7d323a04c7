//! All scheduling state and decisions, as a state machine without I/O, clock, lock or randomness.
//!
//! ```text
//! handle(event) ─▶ inbox ─▶ settle(now): pods ─▶ applications ─▶ queues and lines ─▶ wake
//!                           decide(now): settle, then bind in order, preempt, and say why the rest wait
//! ```
//!
//! `handle` only records. A standby calls `settle`, and so has the same accounts as the leader, which calls
//! `decide`. Time may step backwards between calls; timers then simply fire later.

mod decide;
mod dump;
mod explain;
mod finished;
pub mod fleet;
mod gang;
mod hold;
mod homes;
mod intake;
mod ledger;
mod lifecycle;
mod lines;
mod membership;
mod order;
mod parking;
mod party;
mod preempt;
mod prefetch;
mod protocol;
mod publish;
mod queues;
mod quota;
mod ranked;
mod reasons;
mod records;
#[cfg(test)]
mod tests;
mod turns;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use rustc_hash::FxHashMap;
use slotmap::SlotMap;
use smallvec::SmallVec;

pub use self::{
    dump::Dump,
    fleet::DEFAULT_INSTANCE_TYPE_LABEL,
    protocol::{Action, Bind, Decisions, Event, Eviction, EvictionCause, GroupPhase},
    view::{
        AccountView, AppState, AppView, Change, Explanation, NodeView, PartitionView, PodState, PodView,
        QueueView,
    },
};
use self::{
    fleet::{Fleet, ShapeId},
    lines::{Demand, DemandId, Line, LineId},
    records::{App, AppKey, DemandKey, LineKey, PodKey, PodRecord, QueueKey},
};
use crate::{
    model::{Name, Namespace, ObjectRef, Pod, QueuePath, Timestamp},
    policy::Tree,
};

/// The scheduler. Production, tests, benchmarks and simulations all drive this one type.
#[derive(Default)]
pub struct Engine {
    now: Timestamp,
    /// When this engine first decided. A pod bound before then was bound by another.
    deciding_since: Option<Timestamp>,
    tree: Arc<Tree>,
    /// A tree has been given.
    configured: bool,
    /// By UID, the latest state of each pod that came before the first tree, however long that takes.
    early_pods: BTreeMap<Name, Arc<Pod>>,
    /// The queues have to be built again, and every application placed again.
    tree_outdated: bool,
    /// Events about pods, which need the time to be recorded.
    inbox: Vec<Event>,
    timers: BTreeSet<(Timestamp, Timer)>,
    actions: Vec<Action>,

    fleet: Fleet,
    namespaces: BTreeMap<Name, Arc<Namespace>>,
    /// Stands for a namespace that has not been seen yet.
    bare_namespace: Namespace,
    groups: gang::Groups,

    pods: SlotMap<PodKey, PodRecord>,
    pod_keys: FxHashMap<Name, PodKey>,
    /// The charged pods that are evicted or being deleted.
    leaving: BTreeSet<PodKey>,
    finished: finished::Finished,
    apps: SlotMap<AppKey, App>,
    /// The applications of one name: one for each user who uses it.
    app_keys: FxHashMap<ObjectRef, SmallVec<[AppKey; 1]>>,
    queues: queues::Queues,
    lines: SlotMap<LineKey, Line>,
    line_keys: FxHashMap<LineId, LineKey>,
    demands: SlotMap<DemandKey, Demand>,
    demand_keys: FxHashMap<DemandId, DemandKey>,
    shape_demands: FxHashMap<ShapeId, SmallVec<[DemandKey; 1]>>,
    blocked: BTreeSet<DemandKey>,
    /// By root queue.
    node_holds: BTreeMap<QueueKey, hold::NodeHold>,
    preemption: preempt::Preemption,
    reasons: reasons::Reasons,

    // What has changed and is still to be followed up. All of these are empty after `settle`.
    resized: BTreeSet<QueuePath>,
    /// A pod that was not expected to leave its node has left.
    fixture_left: bool,
    ungrouped: BTreeSet<ObjectRef>,
    unassessed: Vec<AppKey>,
    relieved: Vec<QueueKey>,
    unranked: Vec<QueueKey>,
    prunable: Vec<QueueKey>,

    published: publish::Published,
    /// The last records of pods and applications, in the order in which they ended.
    ended: Vec<Change>,
}

/// A timer is never cancelled: whatever it wakes checks that it is still due.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Backoff(PodKey),
    Complete(AppKey),
    Gang(AppKey),
    Hold(LineKey),
}

impl Engine {
    /// Records an event. It takes effect at the next `settle` or `decide`.
    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Tree(tree) => {
                self.fleet.set_tree(&tree);
                match self.tree.resized_in(&tree).filter(|_| self.configured) {
                    Some(queues) => self.resized.extend(queues),
                    None => self.tree_outdated = true,
                }
                (self.tree, self.configured) = (tree, true);
                self.inbox.extend(std::mem::take(&mut self.early_pods).into_values().map(Event::Pod));
                self.published.outdate_tree();
            }
            Event::Node(node) => self.fleet.set_node(node),
            Event::NodeGone(name) => self.fleet.remove_node(&name),
            Event::Storage(event) => self.fleet.apply_storage(event),
            Event::Namespace(namespace) => {
                let name = namespace.name.clone();
                if self.namespaces.insert(name.clone(), namespace.clone()).as_ref() != Some(&namespace) {
                    self.fleet.set_namespace(namespace);
                    self.follow_namespace(&name);
                }
            }
            Event::NamespaceGone(name) => {
                self.namespaces.remove(&name);
                self.fleet.remove_namespace(&name);
                self.follow_namespace(&name);
            }
            Event::PodGroup(group) => self.set_group(group.id.clone(), Some(group)),
            Event::PodGroupGone(id) => self.set_group(id, None),
            Event::Budget(budget) => self.preemption.set_budget(&budget.id.clone(), Some(budget)),
            Event::BudgetGone(id) => self.preemption.set_budget(&id, None),
            Event::Pod(pod) if !self.configured => drop(self.early_pods.insert(pod.id.uid.clone(), pod)),
            Event::PodGone(uid) if !self.configured => drop(self.early_pods.remove(&uid)),
            Event::Pod(_) | Event::PodGone(_) | Event::BindFailed { .. } | Event::EvictionRefused { .. } => {
                self.inbox.push(event);
            }
        }
    }

    /// Brings every account and order up to date. Returns when a timer is next due.
    pub fn settle(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.now = now;
        if !self.configured {
            return None;
        }
        // Growing the table of UIDs reads every one of them, so a large list makes it grow only once.
        self.pod_keys.reserve(self.inbox.len());
        for event in std::mem::take(&mut self.inbox) {
            match event {
                Event::Pod(pod) => self.see_pod(pod),
                Event::PodGone(uid) => self.forget_pod(&uid),
                Event::BindFailed { uid, message } => self.fail_bind(&uid, message),
                Event::EvictionRefused { uid } => self.refuse_eviction(&uid),
                _ => {}
            }
        }
        while let Some(&(due, timer)) = self.timers.first()
            && due <= now
        {
            self.timers.pop_first();
            self.fire(timer);
        }
        self.follow_up();
        self.timers.first().map(|(due, _)| *due)
    }

    /// Forgets the binds in flight, the plans and what pods were told, as a new process would have.
    pub fn abandon_binds(&mut self) {
        self.drop_plans();
        let pods: Vec<PodKey> = self.pods.keys().collect();
        for key in pods {
            self.pods[key].told = None;
            match self.pods[key].state {
                PodState::Binding => self.unplace(key),
                // An eviction that did happen shows in the pod's phase.
                PodState::Leaving => self.restate(key, self.pods[key].pod.clone(), PodState::Bound),
                _ => {}
            }
        }
        self.actions.clear();
        self.forget_gang_writes();
        self.reasons.stalled_apps.extend(self.apps.keys());
        (self.deciding_since, self.tree_outdated) = (None, true);
    }

    fn follow_up(&mut self) {
        self.regroup();
        self.assess_apps();
        self.wake();
        self.rank_queues();
        for key in std::mem::take(&mut self.prunable) {
            self.queues.prune(key);
        }
        for parent in std::mem::take(&mut self.queues.unscaled) {
            self.unranked.extend(self.queues.scale_guarantees(parent));
        }
        self.rank_queues();
    }

    /// A namespace's labels and annotations feed the placement rules and the limits of its dynamic queue.
    fn follow_namespace(&mut self, name: &Name) {
        let has_queue =
            |(_, queue): (_, &queues::Queue)| queue.is_dynamic() && queue.policy.path.last_segment() == name;
        self.tree_outdated = self.tree_outdated
            || self.queues.iter().any(has_queue)
            || self.apps.values().any(|app| app.id().namespace == *name);
    }

    fn fire(&mut self, timer: Timer) {
        match timer {
            Timer::Backoff(key) if self.pods.contains_key(key) => {
                let record = &mut self.pods[key];
                record.backing_off = false;
                if let Some(app) = record.app {
                    self.apps[app].newcomers.push(key);
                    self.note_unassessed(app);
                }
            }
            Timer::Gang(key) if self.apps.contains_key(key) => self.note_unassessed(key),
            Timer::Complete(key) => self.complete_if_idle(key),
            Timer::Hold(key) => self.expire_hold(key),
            Timer::Backoff(_) | Timer::Gang(_) => {}
        }
    }

    fn set_timer(&mut self, due: Timestamp, timer: Timer) {
        self.timers.insert((due, timer));
    }

    fn after(&self, delay: Duration) -> Timestamp {
        later(self.now, delay)
    }
}

/// A delay that passes the end of time never ends.
fn later(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}
