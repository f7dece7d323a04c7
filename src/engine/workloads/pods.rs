//! The engine's record of each pod.

use std::{
    ops::{Index, IndexMut},
    sync::Arc,
    time::Duration,
};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use slotmap::SlotMap;

use crate::{
    engine::{
        fleet::{AllocationId, Fleet, NodeId},
        keys::{AppKey, PodKey},
        protocol::EvictionCause,
        queues::Charge,
        view::PodState,
    },
    model::{Assignment, Identity, Name, Pod, PodPhase, Resources, Timestamp, Workload},
    policy::QueuePolicy,
};

/// One pod UID, or one expected gang member.
#[derive(Clone)]
pub struct PodRecord {
    pub pod: Arc<Pod>,
    /// `None` for another scheduler's pod.
    pub app: Option<AppKey>,
    pub state: PodState,
    /// Its room on a node, in every state but `Waiting`.
    pub allocation: Option<AllocationId>,
    /// Present while it has an allocation and its application has a queue.
    pub charge: Option<Charge>,
    /// It is in the pending figures of its application and queues.
    pub is_pending: bool,
    pub requested_at: Timestamp,
    pub assignment: Option<Arc<Assignment>>,
    pub failed_binds: u8,
    /// Why its last bind failed, and when it may be tried again.
    pub backoff: Option<Box<(String, Timestamp)>>,
    pub expected: Option<Expected>,
    /// Why it was last evicted. That holds only while it is `Leaving`.
    pub eviction: Option<Arc<EvictionCause>>,
}

/// Marks a record that keeps room for a gang member which does not exist yet.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Expected {
    pub purpose: Purpose,
    pub until: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// The gang declares a member that has not been created yet.
    Declared,
    /// A member was lost, and its controller should replace it.
    Replacement,
    /// The gang was evicted, so that it can start again elsewhere.
    Repair,
}

impl PodRecord {
    pub fn new(pod: Arc<Pod>, requested_at: Timestamp) -> Self {
        let assignment = pod.assignment().cloned();
        Self {
            requested_at: assignment.as_ref().map_or(requested_at, |assignment| assignment.requested_at),
            assignment,
            pod,
            app: None,
            state: PodState::Waiting,
            allocation: None,
            charge: None,
            is_pending: false,
            failed_binds: 0,
            backoff: None,
            expected: None,
            eviction: None,
        }
    }

    pub fn workload(&self) -> Option<&Workload> {
        self.pod.workload.as_ref()
    }

    /// The application name and identity that the pod has by itself: those that it was bound under, if it was.
    pub fn own_application(&self) -> Option<(&Name, &Arc<Identity>)> {
        let workload = self.workload()?;
        Some(match &self.assignment {
            Some(assignment) => (&assignment.application, &assignment.identity),
            None => (&workload.application, &workload.submitter),
        })
    }

    /// It names no submitter, and no bind has given it a user.
    pub fn is_unstamped(&self) -> bool {
        self.assignment.is_none() && self.workload().is_some_and(|workload| workload.submitter.is_anonymous())
    }

    pub fn node(&self, fleet: &Fleet) -> Option<NodeId> {
        self.allocation.map(|allocation| fleet.node_of(allocation))
    }

    /// The pod as the cluster has it, without what the engine has worked out of its claims.
    pub fn stored_pod<'a>(&'a self, fleet: &'a Fleet) -> &'a Arc<Pod> {
        let is_resolved = self.expected.is_none() && !self.pod.constraints.device_needs.is_empty();
        is_resolved.then(|| fleet.devices().stored_pod(&self.pod.id.uid)).flatten().unwrap_or(&self.pod)
    }

    /// What its queue is charged or, if none is, its request.
    pub fn amount(&self) -> &Resources {
        self.charge.as_ref().map_or(&self.pod.request, |charge| &charge.amount)
    }

    pub fn is_leaving(&self) -> bool {
        self.state == PodState::Leaving || self.pod.phase == PodPhase::Terminating
    }

    /// It has room, and is not on its way out.
    pub fn is_placed(&self) -> bool {
        self.allocation.is_some() && !self.is_leaving()
    }

    /// It is the pod of a DaemonSet that may take its node from others.
    pub fn is_daemon(&self) -> bool {
        self.workload().is_some_and(|workload| workload.daemon_node.is_some())
    }

    /// Whether it would be preemptible if it were bound now, in a queue with this policy.
    pub fn is_preemptible(&self, policy: &QueuePolicy) -> bool {
        policy.preemptible || self.workload().is_some_and(|workload| workload.preemptible)
    }

    pub fn started_at(&self) -> Timestamp {
        self.assignment.as_ref().map_or(self.requested_at, |assignment| assignment.allocated_at)
    }

    /// How long the pod was declared to run when it was bound, or less if its deadline is nearer.
    pub fn declared_duration(&self) -> Option<Duration> {
        self.assignment.as_ref()?.expected.into_iter().chain(self.workload()?.longest_run).min()
    }

    /// The time after which the pod is stopped, in a queue with this policy.
    pub fn enforced_duration(&self, policy: &QueuePolicy) -> Option<Duration> {
        let workload = self.workload().filter(|_| !self.pod.is_long_running())?;
        workload.longest_run.into_iter().chain(policy.runtime.max).min()
    }
}

#[derive(Clone, Default)]
pub struct Pods {
    records: SlotMap<PodKey, PodRecord>,
    /// Expected members have no UID.
    by_uid: FxHashMap<Name, PodKey>,
}

impl Pods {
    pub fn get(&self, key: PodKey) -> Option<&PodRecord> {
        self.records.get(key)
    }

    pub fn find(&self, uid: &Name) -> Option<PodKey> {
        self.by_uid.get(uid).copied()
    }

    pub fn find_in_state(&self, uid: &Name, state: PodState) -> Option<PodKey> {
        self.find(uid).filter(|&key| self[key].state == state)
    }

    pub fn iter(&self) -> impl Iterator<Item = (PodKey, &PodRecord)> {
        self.records.iter()
    }

    pub(super) fn insert(&mut self, record: PodRecord) -> PodKey {
        let uid = record.expected.is_none().then(|| record.pod.id.uid.clone());
        let key = self.records.insert(record);
        self.by_uid.extend(uid.map(|uid| (uid, key)));
        key
    }

    pub(super) fn remove(&mut self, key: PodKey) {
        if let Some(record) = self.records.remove(key).filter(|record| record.expected.is_none()) {
            self.by_uid.remove(&record.pod.id.uid);
        }
    }
}

impl Index<PodKey> for Pods {
    type Output = PodRecord;

    fn index(&self, key: PodKey) -> &PodRecord {
        &self.records[key]
    }
}

impl IndexMut<PodKey> for Pods {
    fn index_mut(&mut self, key: PodKey) -> &mut PodRecord {
        &mut self.records[key]
    }
}
