//! A copy of the engine's inputs, reservations and timers, from which another engine decides the same.
//!
//! Room that is held for a waiting line is not part of it: that is worked out again at the next release.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Engine, Event, PodState, Timer,
    preempt::Plan,
    records::{AppKey, PodKey},
};
use crate::{
    model::{
        AppId, DisruptionBudget, Name, Namespace, Pod, PodGroup, QueuePath, Timestamp,
        config::Configuration,
        fleet::{Node, StorageEvent},
    },
    policy::Tree,
};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dump {
    pub version: u32,
    pub taken_at: Timestamp,
    pub configuration: Configuration,
    pub nodes: Vec<Arc<Node>>,
    pub namespaces: Vec<Arc<Namespace>>,
    pub storage: Vec<StorageEvent>,
    pub pod_groups: Vec<Arc<PodGroup>>,
    pub budgets: Vec<Arc<DisruptionBudget>>,
    /// A pod whose bind is under way is given as bound.
    pub pods: Vec<Arc<Pod>>,
    #[serde(default)]
    memory: Memory,
}

/// What the engine knows and the cluster does not. Pods are named by UID.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Memory {
    requested_at: Vec<(Name, Timestamp)>,
    backoffs: Vec<(Name, Timestamp)>,
    evicted: Vec<Name>,
    spared: BTreeMap<Name, Timestamp>,
    over_max_since: BTreeMap<QueuePath, Timestamp>,
    plans: Vec<SavedPlan>,
    gangs: Vec<SavedGang>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SavedPlan {
    /// Each with its node.
    members: Vec<(Name, Name)>,
    victims: Vec<Name>,
    expires_at: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SavedGang {
    application: AppId,
    /// Each with its node.
    stand_ins: Vec<(Arc<Pod>, Name)>,
    room_reserved: bool,
    clock: Option<Timestamp>,
    timed_out: bool,
}

impl Dump {
    /// The format that this release writes.
    pub const VERSION: u32 = 1;
}

impl Engine {
    pub fn dump(&mut self, now: Timestamp) -> Dump {
        self.settle(now);
        let records = self.pods.values().filter(|record| !record.stand_in).map(|record| {
            let mut pod = record.pod.clone();
            if record.state == PodState::Binding {
                let pod = Arc::make_mut(&mut pod);
                pod.node = self.node_name(record).cloned();
                pod.workload.iter_mut().for_each(|workload| workload.assignment = record.assignment.clone());
            }
            pod
        });
        Dump {
            version: Dump::VERSION,
            taken_at: now,
            configuration: self.tree.configuration().clone(),
            nodes: self.fleet.nodes().filter_map(|node| self.fleet.node(node).cloned()).collect(),
            namespaces: self.namespaces.values().cloned().collect(),
            storage: self.fleet.storage(),
            pod_groups: self.groups.all().cloned().collect(),
            budgets: self.preemption.budgets().cloned().collect(),
            pods: records.chain(self.finished.pods().cloned()).collect(),
            memory: self.memory(),
        }
    }

    fn memory(&self) -> Memory {
        let uid = |key: PodKey| Some(self.pods.get(key)?.pod.id.uid.clone());
        let node = |key: PodKey| self.node_name(self.pods.get(key)?).cloned();
        let in_state =
            |state| self.pods.values().filter(move |record| record.state == state && !record.stand_in);
        let backoff = |(due, timer): &(Timestamp, Timer)| match timer {
            Timer::Backoff(key) => Some((uid(*key)?, *due)),
            _ => None,
        };
        let plan = |plan: &Plan| SavedPlan {
            members: plan.members.iter().filter_map(|&key| uid(key).zip(node(key))).collect(),
            victims: plan.victims.iter().filter_map(|&key| uid(key)).collect(),
            expires_at: plan.expires_at,
        };
        let gang = |key: AppKey| {
            let gang = self.apps[key].gang.as_ref()?;
            Some(SavedGang {
                application: self.apps[key].id().clone(),
                stand_ins: gang
                    .stand_ins
                    .iter()
                    .filter_map(|&key| Some((self.pods[key].pod.clone(), node(key)?)))
                    .collect(),
                room_reserved: gang.room_reserved,
                clock: gang.clock,
                timed_out: gang.timed_out,
            })
        };
        Memory {
            requested_at: in_state(PodState::Waiting)
                .map(|record| (record.pod.id.uid.clone(), record.requested_at))
                .collect(),
            backoffs: self.timers.iter().filter_map(backoff).collect(),
            evicted: in_state(PodState::Leaving).map(|record| record.pod.id.uid.clone()).collect(),
            spared: self.preemption.spared.clone(),
            over_max_since: self.preemption.over_since.clone(),
            plans: self.preemption.plans.iter().map(plan).collect(),
            gangs: self.apps.keys().filter_map(gang).collect(),
        }
    }

    /// An engine in the state of a dump, at the time of the dump.
    pub fn restore(dump: Dump) -> Self {
        let mut engine = Self::default();
        let events = std::iter::once(Event::Tree(Arc::new(Tree::new(dump.configuration))))
            .chain(dump.namespaces.into_iter().map(Event::Namespace))
            .chain(dump.nodes.into_iter().map(Event::Node))
            .chain(dump.storage.into_iter().map(Event::Storage))
            .chain(dump.pod_groups.into_iter().map(Event::PodGroup))
            .chain(dump.budgets.into_iter().map(Event::Budget))
            .chain(dump.pods.into_iter().map(Event::Pod));
        events.for_each(|event| engine.handle(event));
        engine.settle(dump.taken_at);
        engine.recall(dump.memory);
        engine.settle(dump.taken_at);
        engine
    }

    /// A dump is a file that anyone may have edited, so whatever does not match the pods is passed over.
    fn recall(&mut self, memory: Memory) {
        (self.preemption.spared, self.preemption.over_since) = (memory.spared, memory.over_max_since);
        for (uid, requested_at) in memory.requested_at {
            if let Some(key) = self.pod_in_state(&uid, PodState::Waiting) {
                self.pods[key].requested_at = requested_at;
            }
        }
        for (uid, due) in memory.backoffs {
            if let Some(key) = self.pod_in_state(&uid, PodState::Waiting) {
                self.leave_line(key);
                self.pods[key].backing_off = true;
                self.set_timer(due, Timer::Backoff(key));
            }
        }
        for uid in memory.evicted {
            if let Some(key) = self.pod_in_state(&uid, PodState::Bound) {
                self.restate(key, self.pods[key].pod.clone(), PodState::Leaving);
            }
        }
        for plan in memory.plans {
            let mut reserve =
                |(uid, node): &(Name, Name)| self.reserve(self.pod_in_state(uid, PodState::Waiting)?, node);
            let members = plan.members.iter().filter_map(&mut reserve).collect();
            let victims = plan.victims.iter().filter_map(|uid| self.pod_keys.get(uid).copied()).collect();
            self.start_plan(Plan { members, victims, expires_at: plan.expires_at });
        }
        memory.gangs.into_iter().for_each(|gang| self.recall_gang(gang));
    }

    fn recall_gang(&mut self, saved: SavedGang) {
        let usable = |&app: &AppKey| self.apps[app].gang.is_some() && self.apps[app].home.is_some();
        let Some(app) = self.find_app(&saved.application).filter(usable) else { return };
        let mut reserve = |(pod, node): (Arc<Pod>, Name)| {
            let key = self.new_stand_in(app, pod);
            self.reserve(key, &node)
        };
        let stand_ins: Vec<PodKey> = saved.stand_ins.into_iter().filter_map(&mut reserve).collect();
        let Some(gang) = &mut self.apps[app].gang else { return };
        gang.stand_ins.extend(stand_ins);
        (gang.room_reserved, gang.clock, gang.timed_out) =
            (saved.room_reserved, saved.clock, saved.timed_out);
        if let Some((start, timeout)) = gang.clock.zip(gang.spec.timeout) {
            self.set_timer(super::later(start, timeout), Timer::Gang(app));
        }
        self.note_unassessed(app);
    }

    fn pod_in_state(&self, uid: &Name, state: PodState) -> Option<PodKey> {
        self.pod_keys.get(uid).copied().filter(|&key| self.pods[key].state == state)
    }

    fn reserve(&mut self, key: PodKey, node: &Name) -> Option<PodKey> {
        self.apps[self.pods[key].app?].home.as_ref()?;
        let node = self.fleet.node_id(node);
        self.seat(key, node);
        self.stop_waiting(key, PodState::Reserved);
        Some(key)
    }
}
