//! A copy of the engine's records, kept from its change stream. Every view is computed from this, so no
//! request can hold the engine up.

mod forecast;
mod journal;
mod lines;
mod pod_index;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    hash::Hash,
    sync::Arc,
    time::Duration,
};

use forecast::Forecast;
pub use journal::Journal;
use lines::Lines;
use pod_index::PodIndex;
use rustc_hash::FxHashMap;

use super::metrics::Totals;
use crate::{
    api::Phase,
    cluster::{PhaseNotes, Settings},
    engine::{AppState, AppView, Change, NodeView, PartitionView, PodState, PodView, QueueView},
    model::{
        AppId, Name, PodId, QueuePath, Resources, Timestamp,
        config::{AppOrder, ObjectName},
    },
    policy::Tree,
    usage::Usage,
    yunikorn::{
        events::{Detail, Object, Verb},
        summary::{LOG_PREFIX, Summary},
    },
};

/// How often [`Store::sample`] is to be called.
pub const SAMPLE_PERIOD: Duration = Duration::from_secs(15);
/// A day of samples.
const CLUSTER_SAMPLES: usize = 5760;
/// Ten minutes of samples.
const QUEUE_SAMPLES: usize = 40;
const FINISHED_APPLICATIONS: usize = 10_000;

pub struct Store {
    pub started_at: Timestamp,
    pub usage: Usage,
    pub tree: Arc<Tree>,
    pub phase_notes: PhaseNotes,
    pub partitions: BTreeMap<Name, PartitionView>,
    pub queues: BTreeMap<QueuePath, QueueRecord>,
    children: FxHashMap<QueuePath, BTreeSet<QueuePath>>,
    /// Large records are boxed, because a map keeps room for up to twice as many as it holds.
    pub nodes: BTreeMap<Name, Box<NodeView>>,
    /// By UID.
    pub pods: FxHashMap<Name, Box<PodRecord>>,
    pods_by_node: PodIndex<Name>,
    pods_by_application: PodIndex<Arc<AppId>>,
    pub applications: BTreeMap<Arc<AppId>, Box<AppRecord>>,
    pub lines: Lines,
    pub forecast: Forecast,
    /// How many batches of changes have been applied.
    pub batches: u64,
    /// Oldest first.
    pub finished: VecDeque<Finished>,
    pub history: VecDeque<Sample>,
    pub journal: Journal,
    pub totals: Totals,
}

pub struct QueueRecord {
    pub view: QueueView,
    /// The number of running pods at each recent sample, oldest first.
    pub history: VecDeque<u32>,
}

pub struct PodRecord {
    pub view: PodView,
    pub reason_since: Timestamp,
}

pub struct AppRecord {
    pub view: Box<AppView>,
    /// The most of each resource that it has held.
    pub peak: Resources,
}

pub struct Finished {
    pub record: AppRecord,
    /// `None` if it never ran.
    pub report: Option<Arc<Summary>>,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub at: Timestamp,
    pub running_applications: u32,
    pub running_pods: u32,
    pub waiting_pods: u32,
}

impl Store {
    pub fn new(usage: Usage, now: Timestamp) -> Self {
        Self {
            started_at: now,
            usage,
            tree: Arc::default(),
            phase_notes: Arc::default(),
            partitions: BTreeMap::new(),
            queues: BTreeMap::new(),
            children: FxHashMap::default(),
            nodes: BTreeMap::new(),
            pods: FxHashMap::default(),
            pods_by_node: PodIndex::default(),
            pods_by_application: PodIndex::default(),
            applications: BTreeMap::new(),
            lines: Lines::default(),
            forecast: Forecast::default(),
            batches: 0,
            finished: VecDeque::new(),
            history: VecDeque::new(),
            journal: Journal::new(Journal::CAPACITY),
            totals: Totals::default(),
        }
    }

    /// Returns the usage reports of the applications that these changes finish.
    pub fn apply(&mut self, changes: Vec<Change>, settings: &Settings, now: Timestamp) -> Vec<Arc<Summary>> {
        self.journal.now = now;
        self.batches += 1;
        let mut reports = Vec::new();
        let usage = self.usage.clone();
        let mut records = usage.records();
        for change in changes {
            let report = records.follow(&change, settings, now).map(Arc::new);
            reports.extend(report.clone());
            match change {
                Change::Tree(tree) => self.tree = tree,
                Change::Partition(view) => drop(self.partitions.insert(view.name.clone(), *view)),
                Change::PartitionGone(name) => drop(self.partitions.remove(&name)),
                Change::Queue(view) => self.set_queue(*view),
                Change::QueueGone(path) => self.remove_queue(&path),
                Change::Shares(shares) => self.lines.set_shares(&shares.queue.clone(), Some(shares)),
                Change::Node(view) => {
                    self.journal.node(self.nodes.get(&view.node.name).map(Box::as_ref), &view);
                    self.nodes.insert(view.node.name.clone(), view);
                }
                Change::NodeGone(name) => {
                    if self.nodes.remove(&name).is_some() {
                        self.journal.add(Object::Node, &name, Verb::Remove, Detail::NodeDecommission);
                    }
                }
                Change::Pod(view) => self.set_pod(view, now),
                Change::PodEnded { last, .. } => self.end_pod(last, now),
                Change::Application(view) => self.set_application(view, report),
                Change::ApplicationGone(id) => {
                    if let Some(record) = self.applications.remove(&id) {
                        self.journal.application_removed(&record.view, None);
                        self.lines.follow_job(Some(&record.view), None);
                    }
                }
            }
        }
        usage.note_batch();
        reports
    }

    /// Adds the present figures to the histories.
    pub fn sample(&mut self, now: Timestamp) {
        for queue in self.queues.values_mut() {
            push_bounded(&mut queue.history, queue.view.running_pods, QUEUE_SAMPLES);
        }
        let sample = self.present(now);
        push_bounded(&mut self.history, sample, CLUSTER_SAMPLES);
    }

    pub fn present(&self, now: Timestamp) -> Sample {
        let roots = || self.partitions.keys().filter_map(|name| self.queue(&QueuePath::root_of(name)));
        Sample {
            at: now,
            running_applications: roots().map(|root| root.running_applications).sum(),
            running_pods: roots().map(|root| root.running_pods).sum(),
            waiting_pods: self.waiting_pods().count() as u32,
        }
    }

    pub fn queue(&self, path: &QueuePath) -> Option<&QueueView> {
        self.queues.get(path).map(|record| &record.view)
    }

    /// The objects whose phase is Held.
    pub fn held(&self) -> impl Iterator<Item = &ObjectName> {
        self.phase_notes.iter().filter(|(_, note)| note.phase == Phase::Held).map(|(object, _)| object)
    }

    pub fn children(&self, path: &QueuePath) -> impl Iterator<Item = &QueueView> {
        self.children.get(path).into_iter().flatten().filter_map(|child| self.queue(child))
    }

    /// By name.
    pub fn node_views(&self) -> impl Iterator<Item = &NodeView> {
        self.nodes.values().map(Box::as_ref)
    }

    /// Oldest first, including those that have only a reservation there.
    pub fn pods_on(&self, node: &Name) -> impl Iterator<Item = &PodRecord> {
        self.look_up(self.pods_by_node.get(node))
    }

    /// Oldest first.
    pub fn pods_of(&self, application: &AppId) -> impl Iterator<Item = &PodRecord> {
        self.look_up(self.pods_by_application.get(application))
    }

    /// In no particular order.
    pub fn waiting_pods(&self) -> impl Iterator<Item = &PodView> {
        self.pods.values().filter(|record| record.is_waiting()).map(|record| &record.view)
    }

    fn look_up<'a>(&'a self, ids: &'a [Arc<PodId>]) -> impl Iterator<Item = &'a PodRecord> {
        ids.iter().filter_map(|id| self.pods.get(&id.uid)).map(Box::as_ref)
    }

    fn set_queue(&mut self, view: QueueView) {
        let path = view.policy.path.clone();
        let before = self.queues.remove(&path);
        self.journal.queue(before.as_ref().map(|record| &record.view), Some(&view));
        if let (None, Some(parent)) = (&before, path.parent()) {
            self.children.entry(parent).or_default().insert(path.clone());
        }
        if view.policy.order != AppOrder::FairByUser {
            self.lines.set_shares(&path, None);
        }
        let history = before.map(|record| record.history).unwrap_or_default();
        self.queues.insert(path, QueueRecord { view, history });
    }

    fn remove_queue(&mut self, path: &QueuePath) {
        let before = self.queues.remove(path);
        self.journal.queue(before.as_ref().map(|record| &record.view), None);
        unlist(&mut self.children, path.parent().as_ref(), path);
        self.lines.set_shares(path, None);
    }

    fn set_pod(&mut self, view: PodView, now: Timestamp) {
        let before = self.pods.remove(&view.pod.id.uid);
        let old = before.as_ref().map(|record| &record.view);
        self.journal.pod(old, &view);
        self.totals.pod(old, &view, self.started_at);
        self.index_pod(old, Some(&view));
        let unchanged = before.filter(|old| old.view.reason == view.reason);
        let reason_since = unchanged.map_or(now, |old| old.reason_since);
        self.pods.insert(view.pod.id.uid.clone(), Box::new(PodRecord { view, reason_since }));
    }

    fn end_pod(&mut self, last: PodView, now: Timestamp) {
        // The stream holds only a pod's latest state, so its bind may not have been seen yet.
        self.set_pod(last.clone(), now);
        self.pods.remove(&last.pod.id.uid);
        self.index_pod(Some(&last), None);
        self.journal.pod_ended(&last);
        self.totals.pod_ended(&last);
    }

    fn index_pod(&mut self, before: Option<&PodView>, after: Option<&PodView>) {
        let [old, new] =
            [before, after].map(|view| view.and_then(|it| Some((it.node.as_ref()?, &it.pod.id))));
        self.pods_by_node.update(old, new);
        let [old, new] =
            [before, after].map(|view| view.and_then(|it| Some((it.application.as_ref()?, &it.pod.id))));
        self.pods_by_application.update(old, new);
    }

    fn set_application(&mut self, view: Box<AppView>, report: Option<Arc<Summary>>) {
        let before = self.applications.remove(&view.id);
        self.journal.application(before.as_ref().map(|record| &*record.view), &view);
        self.lines.follow_job(before.as_ref().map(|record| &*record.view), Some(&view));
        before.iter().for_each(|record| self.forecast.follow_job(&record.view, &view, self.journal.now));
        let mut peak = before.map(|record| record.peak).unwrap_or_default();
        peak.raise_to(&view.allocated);
        if !matches!(view.state, AppState::Completed | AppState::Failed) {
            self.applications.insert(view.id.clone(), Box::new(AppRecord { view, peak }));
            return;
        }
        self.totals.application_finished(view.state);
        let message = report.as_ref().map(|report| format!("{LOG_PREFIX}{}", report.to_json()));
        self.journal.application_removed(&view, message);
        let finished = Finished { record: AppRecord { view, peak }, report };
        push_bounded(&mut self.finished, finished, FINISHED_APPLICATIONS);
    }
}

impl PodRecord {
    pub fn is_waiting(&self) -> bool {
        matches!(self.view.state, PodState::Waiting | PodState::Reserved)
    }
}

impl AppRecord {
    /// An application that no rule places is listed in the default partition.
    pub fn partition(&self) -> &str {
        self.view.queue.as_ref().map_or(QueuePath::DEFAULT_PARTITION, QueuePath::partition)
    }
}

fn push_bounded<T>(ring: &mut VecDeque<T>, item: T, capacity: usize) {
    if ring.len() == capacity {
        ring.pop_front();
    }
    ring.push_back(item);
}

/// Takes a member out of an index, and the key with its last member.
fn unlist<K: Hash + Eq, V: Ord>(index: &mut FxHashMap<K, BTreeSet<V>>, key: Option<&K>, member: &V) {
    let Some(key) = key else { return };
    if index.get_mut(key).is_some_and(|members| members.remove(member) && members.is_empty()) {
        index.remove(key);
    }
}

#[cfg(test)]
mod tests;
