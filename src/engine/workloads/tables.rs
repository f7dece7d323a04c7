//! The tables of the component, and what other components read from them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    applications::{App, Applications, GangMode, Requeued},
    budgets::Budgets,
    bumps::Bumps,
    endings::Endings,
    finished::Finished,
    pod_groups::{PodGroups, Referrers},
    pods::{PodRecord, Pods},
};
use crate::{
    engine::{
        by_pointer::ByPointer,
        fleet::Fleet,
        keys::{AppKey, PodKey, QueueKey},
        pacing::later,
        queues::{Account, Entry, Queues},
        view::{AppState, AppView, Change, PodState, PodView},
    },
    model::{AppId, Labels, Name, ObjectRef, Pod, Resources, Timestamp},
    policy::QueuePolicy,
};

#[derive(Clone, Default)]
pub struct Workloads {
    pub(super) pods: Pods,
    pub(super) apps: Applications,
    pub(super) endings: Endings,
    pub(super) finished: Finished,
    pub(super) budgets: Budgets,
    pub(super) bumps: Bumps,
    pub(super) pod_groups: PodGroups,
    pub(super) pod_group_members: Referrers,
    /// The gangs of each Deployment: one for each ReplicaSet.
    pub(super) revisions: Referrers,
    pub(super) requeued: BTreeMap<AppId, Requeued>,
    /// Bound pods with the mark that their gang is being evicted.
    pub(super) marked: BTreeSet<PodKey>,
    /// Gangs whose room for expected members has to be sought, or handed to members that have come.
    pub(super) unserved: BTreeSet<AppKey>,
    /// Names that several users' applications share, whose pods may have to be sorted among them again.
    pub(super) shared_names: BTreeSet<ObjectRef>,
    pub(super) timers: BTreeSet<(Timestamp, Timer)>,
    /// The last records of pods and applications, in the order in which they ended.
    pub(super) ended: Vec<Change>,
}

/// A timer is never cancelled: whatever it wakes checks that it is still due.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Backoff(PodKey),
    Assess(AppKey),
    ForgetRequeued(Box<AppId>),
}

/// The terms on which a pod waits to be tried.
pub struct Waiting<'a> {
    pub pod: &'a Arc<Pod>,
    pub app: AppKey,
    pub account: &'a Account,
    pub priority: i32,
    /// It is placed in one trial with other members of its gang.
    pub in_gang: bool,
    /// The labels of the nodes that the rest of its gang is on, if it must join them.
    pub within: Option<&'a Labels>,
    /// It goes before all else: a DaemonSet's pod, or a member of a gang that already holds room.
    pub is_urgent: bool,
}

impl Workloads {
    pub fn pods(&self) -> &Pods {
        &self.pods
    }

    pub fn apps(&self) -> &Applications {
        &self.apps
    }

    pub fn endings(&self) -> &Endings {
        &self.endings
    }

    pub fn finished(&self) -> &Finished {
        &self.finished
    }

    pub fn budgets(&self) -> &Budgets {
        &self.budgets
    }

    pub fn bumps(&self) -> &Bumps {
        &self.bumps
    }

    pub fn pod_groups(&self) -> &PodGroups {
        &self.pod_groups
    }

    pub fn requeued(&self) -> &BTreeMap<AppId, Requeued> {
        &self.requeued
    }

    pub fn marked(&self) -> impl Iterator<Item = &PodRecord> {
        self.marked.iter().map(|&key| &self.pods[key])
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn take_ended(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.ended)
    }

    /// The gang that was submitted first goes first.
    pub fn take_unserved(&mut self) -> Option<AppKey> {
        let order = |app: &AppKey| (self.apps[*app].submitted_at.as_second(), self.apps[*app].id());
        let first = self.unserved.iter().copied().min_by(|a, b| order(a).cmp(&order(b)))?;
        self.unserved.take(&first)
    }

    /// An application's pods, oldest first.
    pub fn pods_of(&self, app: AppKey) -> impl DoubleEndedIterator<Item = &PodRecord> + Clone {
        self.apps[app].pods.values().map(|&key| &self.pods[key])
    }

    /// The pods that hold room in a queue's subtree.
    pub fn charged_under<'a>(&'a self, queues: &'a Queues, top: QueueKey) -> impl Iterator<Item = PodKey> {
        queues.apps_under(top).flat_map(|app| self.apps[app].pods.values().copied()).filter(move |&key| {
            self.pods[key].charge.as_ref().is_some_and(|it| queues[it.account.queue].path.contains(&top))
        })
    }

    /// `None` for a pod that is not to be tried now.
    pub fn waiting(&self, key: PodKey) -> Option<Waiting<'_>> {
        let record = self.pods.get(key).filter(|it| it.is_pending && it.backoff.is_none())?;
        let (app, pod) = (&self.apps[record.app?], &record.pod);
        let account = &app
            .admission
            .as_ref()
            .filter(|_| pod.workload.as_ref().is_some_and(|it| it.over_limit.is_none()))?
            .account;
        let (priority, is_urgent) = (app.priority_of(pod), record.is_daemon());
        let alone =
            Waiting { pod, app: record.app?, account, priority, in_gang: false, within: None, is_urgent };
        match app.gang.as_ref().map(|gang| &gang.mode) {
            _ if app.is_on_hold => None,
            None => Some(alone),
            Some(GangMode::Singly { within }) => Some(Waiting { within: Some(within), ..alone }),
            Some(&GangMode::Together { priority, partly_placed }) => {
                let is_urgent = partly_placed || !app.expected().is_empty();
                Some(Waiting { priority, in_gang: true, is_urgent, ..alone })
            }
            Some(GangMode::Stalled(_) | GangMode::Failed) => None,
        }
    }

    /// How long a pod would be declared to run if it were bound now, in a queue with this policy.
    pub fn expected_duration(&self, record: &PodRecord, policy: &QueuePolicy) -> Option<Duration> {
        let workload = record.workload().filter(|_| !record.pod.is_long_running())?;
        let enforced = record.enforced_duration(policy);
        if self.apps[record.app?].overran {
            return enforced;
        }
        let hinted = workload.expected_duration.or(workload.longest_run).or(policy.runtime.expected);
        hinted.into_iter().chain(enforced).min()
    }

    /// For how long a pod needs a node not to be drained, if that is known. A preemptible pod can go at any time.
    pub fn time_needed(&self, record: &PodRecord, queues: &Queues) -> Option<Duration> {
        let policy = &queues[self.apps[record.app?].admission.as_ref()?.account.queue].policy;
        if record.is_preemptible(policy) {
            Some(Duration::from_nanos(1))
        } else {
            self.expected_duration(record, policy)
        }
    }

    /// By when a pod that starts now would make way for a drain. A DaemonSet's pod need not.
    pub fn gone_by(&self, record: &PodRecord, queues: &Queues, now: Timestamp) -> Timestamp {
        match record.is_daemon() {
            true => Timestamp::MIN,
            false => self.time_needed(record, queues).map_or(Timestamp::MAX, |time| later(now, time)),
        }
    }

    /// The view of a pod, but for its reason.
    pub fn pod_view(&self, record: &PodRecord, fleet: &Fleet, queues: &Queues) -> PodView {
        let app = record.app.map(|app| &self.apps[app]);
        let charged = record.charge.as_ref().map(|charge| queues[charge.account.queue].policy.path.clone());
        let placed = || app.filter(|app| app.rejection.is_none()).and_then(|app| app.path.clone());
        let pod = record.stored_pod(fleet);
        PodView {
            pod: pod.clone(),
            application: app.map(|app| app.rank.id.0.clone()),
            queue: charged.or_else(placed),
            state: record.state,
            node: record.node(fleet).map(|node| fleet.name(node).clone()),
            requested_at: record.requested_at,
            assignment: record.assignment.clone(),
            reason: None,
            charged: record
                .charge
                .as_ref()
                .filter(|it| it.amount != pod.request)
                .map(|it| it.amount.clone().into()),
            eviction: record.eviction.clone().filter(|_| record.state == PodState::Leaving),
        }
    }

    /// The view of an application, but for its place.
    pub fn app_view(&self, app: &App, fleet: &Fleet) -> AppView {
        let room = |&key: &PodKey| {
            Some((fleet.name(self.pods[key].node(fleet)?).clone(), self.pods[key].amount().clone()))
        };
        let reserved_on: Vec<(Name, Resources)> = app.expected().iter().filter_map(room).collect();
        let is_over = matches!(app.state(), AppState::Completing | AppState::Completed | AppState::Failed);
        let earliest_end = app.started_at.unwrap_or(app.submitted_at);
        AppView {
            id: app.rank.id.0.clone(),
            identity: app.identity.clone(),
            queue: app.path.clone(),
            rejection: app.rejection.clone(),
            state: app.state(),
            state_log: app.state_log.to_vec(),
            submitted_at: app.submitted_at,
            started_at: app.started_at,
            finished_at: app.finished_at.filter(|_| is_over).map(|at| at.max(earliest_end)),
            allocated: app.allocated.clone(),
            pending: app.pending.clone(),
            reserved: reserved_on.iter().map(|(_, request)| request).sum(),
            reserved_on,
            place: None,
            is_bumped: app.rank.bump != 0,
            is_on_hold: app.is_on_hold,
        }
    }

    /// Panics unless the records agree with each other, and the queues' figures with the records.
    pub fn check_invariants(&self, queues: &Queues) {
        let mut endings = Endings::default();
        for (key, record) in self.pods.iter() {
            let app = record.app.map(|app| &self.apps[app]);
            assert_eq!(record.allocation.is_some(), record.state != PodState::Waiting, "{}", record.pod.id);
            assert_eq!(record.charge.is_some(), record.allocation.is_some() && app.is_some());
            assert!(app.is_none_or(
                |app| app.expected().contains(&key) || app.pods[&ByPointer(record.pod.id.clone())] == key
            ));
            if let Some(charge) = &record.charge {
                endings.book(key, record, queues[charge.account.queue].policy.order, Entry::Add);
            }
        }
        assert!(endings == self.endings, "the expected ends are not those of the records");
        let charged =
            |keys: &mut dyn Iterator<Item = PodKey>, within: &dyn Fn(&Account) -> bool| -> Resources {
                let charges = keys.filter_map(|key| self.pods[key].charge.as_ref());
                charges.filter(|charge| within(&charge.account)).map(|charge| &charge.amount).sum()
            };
        for (_, app) in self.apps.iter() {
            assert_eq!(app.allocated, charged(&mut app.members(), &|_| true), "{}", app.id());
            let on_hold = app.pods.values().filter(|&&key| self.pods[key].pod.is_on_hold()).count();
            assert_eq!((app.pods_on_hold as usize, app.is_on_hold), (on_hold, on_hold > 0), "{}", app.id());
        }
        for (key, queue) in queues.iter() {
            let within = |account: &Account| queues[account.queue].path.contains(&key);
            assert_eq!(queue.totals.allocated, charged(&mut self.pods.iter().map(|(key, _)| key), &within));
            let pending = queues.apps_under(key).flat_map(|app| self.pods_of(app)).filter(|it| it.is_pending);
            assert_eq!(queue.totals.pending, pending.map(|record| &record.pod.request).sum());
        }
    }
}
