//! The engine's record of each pod and application.

use std::{cmp::Ordering, ops::Deref, sync::Arc};

use smallvec::SmallVec;

use super::{
    AppState, PodState,
    fleet::{SeatId, ShapeId},
    gang::GangState,
    quota::Allowances,
    ranked::Ranked,
};
use crate::model::{AppId, Assignment, Identity, Name, Pod, PodId, QueuePath, Reason, Resources, Timestamp};

slotmap::new_key_type! {
    pub(super) struct PodKey;
    pub(super) struct AppKey;
    pub(super) struct QueueKey;
    pub(super) struct LineKey;
    pub(super) struct DemandKey;
}

/// One pod UID, or a stand-in for a gang member that does not exist yet.
pub(super) struct PodRecord {
    pub pod: Arc<Pod>,
    /// `None` for another scheduler's pod.
    pub app: Option<AppKey>,
    pub state: PodState,
    /// Present in every state but `Waiting`.
    pub seat: Option<SeatId>,
    /// What `pod.request` is charged to while the pod has a seat and its application is attached.
    pub charge: Option<Charge>,
    /// Held from the time that the pod first waits in a queue until it is seen bound.
    pub shape: Option<ShapeId>,
    /// Absent while it has no queue, backs off, or waits for its gang to be complete.
    pub line: Option<LineKey>,
    /// It is in the pending figures of its application and queues.
    pub pending: bool,
    pub requested_at: Timestamp,
    pub assignment: Option<Arc<Assignment>>,
    /// The reason that the pod was last given.
    pub told: Option<Arc<Reason>>,
    /// How many times reasons had been worked out when it joined its line.
    pub joined_after_pass: u32,
    pub failed_binds: u8,
    pub backing_off: bool,
    pub stand_in: bool,
    pub unpublished: bool,
}

pub(super) struct Charge {
    pub queue: QueueKey,
    pub allowances: Allowances,
}

impl PodRecord {
    pub fn new(pod: Arc<Pod>, requested_at: Timestamp) -> Self {
        Self {
            assignment: pod.workload.as_ref().and_then(|workload| workload.assignment.clone()),
            pod,
            app: None,
            state: PodState::Waiting,
            seat: None,
            charge: None,
            shape: None,
            line: None,
            pending: false,
            requested_at,
            told: None,
            joined_after_pass: 0,
            failed_binds: 0,
            backing_off: false,
            stand_in: false,
            unpublished: false,
        }
    }

    /// It is Larch's, and can be expected to leave its node: not a DaemonSet's.
    pub fn is_tenant(&self) -> bool {
        self.pod.workload.as_ref().is_some_and(|workload| workload.daemon_node.is_none())
    }

    pub fn over_limit(&self) -> Option<&Name> {
        self.pod.workload.as_ref()?.over_limit.as_ref()
    }

    /// When the pod is sure to have left, if it says so.
    pub fn ends_by(&self) -> Option<Timestamp> {
        let longest_run = self.pod.workload.as_ref()?.longest_run?;
        self.assignment.as_ref()?.allocated_at.checked_add(longest_run).ok()
    }
}

/// The pods that are placed and ordered together.
///
/// An application is *attached* while `home` is set: its pods are then in the accounts and lines of the
/// queues. Whatever decides those (its queue, identity, seniority, gang) changes only while it is detached.
pub(super) struct App {
    pub seniority: ByPointer<Seniority>,
    pub identity: Arc<Identity>,
    /// Oldest first. Stand-ins are not among them.
    pub pods: Ranked<ByPointer<PodId>, PodKey>,
    /// What its bound pods say of it, with the number that say so. Pods that are being deleted have no say.
    pub pins: SmallVec<[(Pin, u32); 1]>,
    pub home: Option<Home>,
    /// The queue that it is in, or was last in.
    pub path: Option<QueuePath>,
    pub rejection: Option<Arc<Reason>>,
    pub submitted_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub completes_at: Timestamp,
    pub state_log: SmallVec<[(Timestamp, AppState); 3]>,
    pub allocated: Resources,
    pub pending: Resources,
    /// How many charges it has. It counts against `maxApplications` while it has any.
    pub charges: u32,
    /// Its dominant share, in a queue whose order is Fair; otherwise zero.
    pub share: u64,
    pub lines: SmallVec<[LineKey; 2]>,
    /// Pods that arrived since it was last assessed, and are in no account yet.
    pub newcomers: Vec<PodKey>,
    /// How many of its pods declare a gang.
    pub gang_pods: u32,
    pub gang: Option<Box<GangState>>,
    pub recovered: bool,
    pub unassessed: bool,
    pub unpublished: bool,
}

/// Where an attached application is.
#[derive(Clone)]
pub(super) struct Home {
    pub queue: QueueKey,
    pub allowances: Allowances,
    /// Some `maxApplications` on its path applies to it.
    pub counted: bool,
    /// No rule places it, and it is here only so that its bound pods are counted.
    pub shelter: bool,
}

/// The queue and submission time that a bind fixed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pin {
    pub submitted_at: Timestamp,
    pub queue: QueuePath,
    pub dynamic: bool,
}

impl Pin {
    pub fn of(assignment: &Assignment) -> Option<Self> {
        let queue = assignment.queue.clone()?;
        Some(Self { submitted_at: assignment.submitted_at, queue, dynamic: assignment.dynamic_queue })
    }
}

/// An application's place in first-come order. Only whole seconds count, because a restart knows no more
/// than that of a waiting pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Seniority {
    pub second: i64,
    pub id: AppId,
}

impl App {
    pub fn new(id: AppId, identity: Arc<Identity>, now: Timestamp) -> Self {
        Self {
            seniority: ByPointer(Arc::new(Seniority { second: now.as_second(), id })),
            identity,
            pods: Ranked::default(),
            pins: SmallVec::new(),
            home: None,
            path: None,
            rejection: None,
            submitted_at: now,
            started_at: None,
            finished_at: None,
            completes_at: Timestamp::MAX,
            state_log: SmallVec::new(),
            allocated: Resources::default(),
            pending: Resources::default(),
            charges: 0,
            share: 0,
            lines: SmallVec::new(),
            newcomers: Vec::new(),
            gang_pods: 0,
            gang: None,
            recovered: false,
            unassessed: false,
            unpublished: false,
        }
    }

    pub fn id(&self) -> &AppId {
        &self.seniority.id
    }

    pub fn state(&self) -> AppState {
        self.state_log.last().map_or(AppState::New, |(_, state)| *state)
    }

    pub fn add_pin(&mut self, assignment: &Assignment) {
        let allocated_at = assignment.allocated_at;
        self.started_at = Some(self.started_at.map_or(allocated_at, |known| known.min(allocated_at)));
        let Some(pin) = Pin::of(assignment) else { return };
        match self.pins.binary_search_by(|(known, _)| known.cmp(&pin)) {
            Ok(index) => self.pins[index].1 += 1,
            Err(index) => self.pins.insert(index, (pin, 1)),
        }
    }

    pub fn remove_pin(&mut self, assignment: &Assignment) {
        let pin = Pin::of(assignment);
        self.pins.retain(|(known, count)| {
            *count -= u32::from(Some(&*known) == pin.as_ref());
            *count > 0
        });
    }
}

/// An `Arc` that is seen to equal itself without a look at its strings, which is the common comparison.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct ByPointer<T: Eq>(pub Arc<T>);

impl<T: Eq> Clone for ByPointer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Eq> Deref for ByPointer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Ord> Ord for ByPointer<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.0, &other.0) { Ordering::Equal } else { self.0.cmp(&other.0) }
    }
}

impl<T: Ord> PartialOrd for ByPointer<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
