//! Turning the records that changed into views.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    AppState, AppView, Change, Engine, NodeView, PartitionView, PodView, QueueView,
    queues::Queue,
    records::{AppKey, PodKey, PodRecord},
};
use crate::{
    model::{Name, Resources},
    policy::{QueueUsage, Usage},
};

#[derive(Default)]
pub(super) struct Published {
    tree_outdated: bool,
    pods: Vec<PodKey>,
    apps: Vec<AppKey>,
    partitions: BTreeMap<Name, PartitionView>,
    /// For each partition, those that it shares nodes with. `None` once the nodes have changed.
    pub overlaps: Option<BTreeMap<Name, BTreeSet<Name>>>,
}

impl Published {
    pub fn outdate_tree(&mut self) {
        (self.tree_outdated, self.overlaps) = (true, None);
    }
}

impl Engine {
    pub(super) fn note_pod(&mut self, key: PodKey) {
        let record = &mut self.pods[key];
        if !record.stand_in && !std::mem::replace(&mut record.unpublished, true) {
            self.published.pods.push(key);
        }
    }

    pub(super) fn note_app(&mut self, key: AppKey) {
        if !std::mem::replace(&mut self.apps[key].unpublished, true) {
            self.published.apps.push(key);
        }
    }

    /// The records that changed since the last call, as of the last `settle` or `decide`. Whoever drives the
    /// engine must keep calling this, because the records of ended pods are kept until then.
    pub fn take_changes(&mut self) -> Vec<Change> {
        if !self.configured || self.tree_outdated || !self.resized.is_empty() {
            return Vec::new();
        }
        let nodes = self.fleet.take_changed_nodes();
        let records = self.ended.len() + self.published.pods.len() + self.published.apps.len();
        let others = 1 + self.published.partitions.len() + self.queues.unpublished.len();
        // The first batch holds the whole cluster, and would take twice its size while it grew.
        let mut changes = Vec::with_capacity(nodes.len() + records + others + 1);
        if std::mem::take(&mut self.published.tree_outdated) {
            changes.push(Change::Tree(self.tree.clone()));
        }
        self.publish_partitions(&mut changes);
        changes.extend(std::mem::take(&mut self.queues.removed).into_iter().map(Change::QueueGone));
        for key in std::mem::take(&mut self.queues.unpublished) {
            if let Some(queue) = self.queues.get_mut(key) {
                queue.unpublished = false;
                changes.push(Change::Queue(queue.view().into()));
            }
        }
        for name in nodes {
            let view = self.fleet.find_node(&name).and_then(|id| {
                let (partition, used) = (self.fleet.owner(id).owner.clone(), self.fleet.used(id).clone());
                // Only a gang member that does not exist yet has no UID.
                let reserved = self.fleet.seats_on(id).any(|seat| self.fleet.pod(seat).id.uid.is_empty());
                Some(NodeView { node: self.fleet.node(id)?.clone(), partition, used, reserved })
            });
            changes.push(view.map_or(Change::NodeGone(name), Change::Node));
        }
        changes.append(&mut self.ended);
        for key in std::mem::take(&mut self.published.pods) {
            if let Some(record) = self.pods.get_mut(key) {
                record.unpublished = false;
                changes.push(Change::Pod(self.pod_view(&self.pods[key])));
            }
        }
        for key in std::mem::take(&mut self.published.apps) {
            if let Some(app) = self.apps.get_mut(key) {
                app.unpublished = false;
                changes.push(Change::Application(self.app_view(key).into()));
            }
        }
        changes
    }

    fn publish_partitions(&mut self, changes: &mut Vec<Change>) {
        let overlaps = self.published.overlaps.get_or_insert_with(|| {
            let mut overlaps: BTreeMap<Name, BTreeSet<Name>> = BTreeMap::new();
            for claim in self.fleet.nodes().map(|node| self.fleet.owner(node)) {
                for (owner, rival) in
                    claim.owner.iter().flat_map(|owner| claim.rivals.iter().map(move |rival| (owner, rival)))
                {
                    overlaps.entry(owner.clone()).or_default().insert(rival.clone());
                    overlaps.entry(rival.clone()).or_default().insert(owner.clone());
                }
            }
            overlaps
        });
        let mut before = std::mem::take(&mut self.published.partitions);
        for partition in self.tree.partitions() {
            let (name, root) = (&partition.name, self.queues.find(&partition.root));
            let view = PartitionView {
                name: name.clone(),
                nodes: self.fleet.node_count(name),
                capacity: self.fleet.capacity(name).clone(),
                allocated: root.map(|root| self.queues[root].allocated.clone()).unwrap_or_default(),
                overlaps: overlaps.get(name).cloned().unwrap_or_default(),
            };
            if before.remove(name).as_ref() != Some(&view) {
                changes.push(Change::Partition(view.clone()));
            }
            self.published.partitions.insert(name.clone(), view);
        }
        changes.extend(before.into_keys().map(Change::PartitionGone));
    }

    pub(super) fn pod_view(&self, record: &PodRecord) -> PodView {
        let app = record.app.map(|app| &self.apps[app]);
        let charged = record.charge.as_ref().map(|charge| self.queues[charge.queue].policy.path.clone());
        let placed = || app.filter(|app| app.rejection.is_none()).and_then(|app| app.path.clone());
        PodView {
            pod: record.pod.clone(),
            application: app.map(|app| app.id().clone()),
            queue: charged.or_else(placed),
            state: record.state,
            node: self.node_name(record).cloned(),
            requested_at: record.requested_at,
            assignment: record.assignment.clone(),
            reason: record.told.clone(),
        }
    }

    pub(super) fn app_view(&self, key: AppKey) -> AppView {
        let app = &self.apps[key];
        let room = |key: PodKey| {
            Some((self.node_name(&self.pods[key])?.clone(), self.pods[key].pod.request.clone()))
        };
        let reserved_on: Vec<(Name, Resources)> = self.stand_ins(key).filter_map(room).collect();
        let mut reserved = Resources::default();
        reserved_on.iter().for_each(|(_, request)| reserved += request);
        let over = matches!(app.state(), AppState::Completing | AppState::Completed | AppState::Failed);
        AppView {
            id: app.id().clone(),
            identity: app.identity.clone(),
            queue: app.path.clone(),
            rejection: app.rejection.clone(),
            state: app.state(),
            state_log: app.state_log.to_vec(),
            submitted_at: app.submitted_at,
            started_at: app.started_at,
            finished_at: app
                .finished_at
                .filter(|_| over)
                .map(|at| at.max(app.started_at.unwrap_or(app.submitted_at))),
            allocated: app.allocated.clone(),
            pending: app.pending.clone(),
            reserved,
            reserved_on,
            recovered: app.recovered,
        }
    }

    /// What the validator needs to know of running and waiting work.
    pub fn usage(&self) -> Usage {
        let of_queue = |queue: &Queue| {
            let mut applications: Vec<_> =
                queue.apps.iter().map(|&app| self.apps[app].id().clone()).collect();
            applications.sort();
            QueueUsage {
                kind: queue.policy.kind,
                dynamic: queue.is_dynamic(),
                allocated: queue.allocated.clone(),
                applications,
            }
        };
        let in_use = self
            .queues
            .iter()
            .map(|(_, queue)| queue)
            .filter(|queue| queue.attached_apps + queue.charges > 0);
        Usage {
            queues: in_use.map(|queue| (queue.policy.path.clone(), of_queue(queue))).collect(),
            node_resources: self.fleet.resource_names(),
        }
    }
}

impl Queue {
    pub(super) fn view(&self) -> QueueView {
        QueueView {
            policy: self.policy.clone(),
            guaranteed: self.guaranteed.clone(),
            allocated: self.allocated.clone(),
            pending: self.pending.clone(),
            running_pods: self.running_pods,
            waiting_pods: self.waiting_pods,
            running_applications: self.running_apps,
            waiting_applications: self.attached_apps - self.running_apps,
            accounts: self.accounts.values().map(|account| account.usage.clone()).collect(),
        }
    }
}
