//! Follows the engine's changes, for the account, the jobs and their history. Every replica does, so that any of
//! them can take over.

use std::{collections::VecDeque, sync::Arc};

use jiff::SignedDuration;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    account::{Account, Holder, Holding, OpenDays},
    history::Recent,
    jobs::{Jobs, News, SavedJobs},
    pod_ends::{PodEnd, PodEnds},
    pods::{EndedRun, Run, consumer},
};
use crate::{
    cluster::Settings,
    engine::{AppState, AppView, Change},
    model::{AppId, Labels, Name, ResourceName, Resources, Timestamp},
    policy::Tree,
    yunikorn::summary::{Meter, Summary},
};

/// How long, and how many of them, a standby remembers the pods that ended, which the leader may not have saved.
const STANDBY_MEMORY: SignedDuration = SignedDuration::from_mins(3);
const STANDBY_PODS: usize = 20_000;

pub struct Records {
    pub(super) account: Account,
    pub(super) history: Recent,
    jobs: Jobs,
    pod_ends: PodEnds,
    role: Role,
    tree: Option<Arc<Tree>>,
    node_labels: FxHashMap<Name, Labels>,
    /// By partition.
    capacities: FxHashMap<Name, Resources>,
}

enum Role {
    /// `ended` has every pod that has ended since `since`, each with the time at which that was seen.
    Standby { ended: VecDeque<(Timestamp, EndedRun)>, since: Timestamp },
    /// The engine may yet publish the ends of the finished pods that the takeover counted.
    Keeper { counted: FxHashSet<Name> },
}

impl Records {
    pub fn new(now: Timestamp) -> Self {
        let (account, history, pod_ends, node_labels, capacities) = Default::default();
        let role = Role::Standby { ended: VecDeque::new(), since: now };
        Self { account, history, jobs: Jobs::new(now), pod_ends, role, tree: None, node_labels, capacities }
    }

    /// `None` while another replica may be scheduling.
    pub fn set_leading_since(&mut self, since: Option<Timestamp>) {
        self.jobs.set_leading_since(since);
    }

    /// What an application that is not over has used in pods that have ended.
    pub fn meter(&self, id: &AppId) -> Option<&Meter> {
        self.jobs.meter(id)
    }

    pub fn pod_ends(&self) -> &PodEnds {
        &self.pod_ends
    }

    pub(super) fn recall_pod_ends(&mut self, saved: Vec<PodEnd>) {
        self.pod_ends.recall(saved, |uid| self.jobs.phase_of(uid));
    }

    /// Returns the usage report of an application that the change finishes.
    pub fn follow(&mut self, change: &Change, settings: &Settings, now: Timestamp) -> Option<Summary> {
        match (change, &self.tree) {
            (Change::Pod(view), Some(tree)) => self.pod_ends.follow_pod(view, tree, now),
            (Change::PodEnded { last, at, outcome }, Some(tree)) => {
                self.pod_ends.follow_end(last, *at, *outcome, tree)
            }
            _ => {}
        }
        match change {
            Change::Partition(view) => drop(self.capacities.insert(view.name.clone(), view.capacity.clone())),
            Change::PartitionGone(name) => drop(self.capacities.remove(name)),
            Change::Queue(view) => self.account.add_queue(&view.policy.path),
            Change::QueueGone(path) => self.account.remove_queue(path),
            Change::Node(view) => {
                drop(self.node_labels.insert(view.node.name.clone(), view.node.labels.clone()))
            }
            Change::NodeGone(name) => drop(self.node_labels.remove(name)),
            Change::Pod(view) => {
                let run = Run::of(view)?;
                if matches!(self.role, Role::Standby { .. }) && self.jobs.complete_charge(&run) {
                    self.account.release(&Holder::Pod(run.uid().clone()), now, false);
                }
                self.account.hold(Holder::Pod(run.uid().clone()), self.holding(&run), now);
                self.jobs.run(run, now);
            }
            Change::PodEnded { last, at, outcome } => match Run::of(last) {
                Some(run) => self.end(EndedRun { run, at: *at, outcome: *outcome }, now),
                None => self.jobs.end_unbound(last, *at, *outcome),
            },
            Change::Application(view) => return self.follow_application(view, settings, now),
            Change::ApplicationGone(id) => {
                self.account.release(&Holder::Gang(Box::new(id.clone())), now, false);
                self.jobs.forget(id);
            }
            Change::Tree(tree) => {
                self.account.follow_moves(tree);
                self.tree = Some(tree.clone());
            }
            Change::Shares(_) => {}
        }
        None
    }

    /// A pod that was created on a node can name any resource, so it counts only in those that some node has.
    fn holding(&self, run: &Run) -> Holding {
        let mut holding = run.holding();
        // The pod may have ended just before its queue moved.
        self.tree.iter().for_each(|tree| holding.follow_moves(tree));
        let is_real = |(name, _): &(&ResourceName, _)| {
            !name.is_extended() || self.capacities.values().any(|capacity| capacity.get(name) > 0)
        };
        if run.assignment.estimated {
            holding.amount =
                holding.amount.iter().filter(is_real).map(|(name, it)| (name.clone(), it)).collect();
        }
        holding
    }

    fn count(&mut self, EndedRun { run, at, .. }: &EndedRun, now: Timestamp) {
        let holder = Holder::Pod(run.uid().clone());
        self.account.hold(holder.clone(), self.holding(run), now.min(*at));
        self.account.release(&holder, *at, run.eviction.is_some());
    }

    fn end(&mut self, ended: EndedRun, now: Timestamp) {
        if matches!(&self.role, Role::Keeper { counted } if counted.contains(ended.run.uid())) {
            return;
        }
        self.count(&ended, now);
        self.jobs.end_run(&ended, now);
        let Role::Standby { ended: all, since } = &mut self.role else { return };
        all.push_back((now, ended));
        let old = all.partition_point(|(seen, _)| now.duration_since(*seen) > STANDBY_MEMORY);
        let forgotten = all.drain(..old.max(all.len().saturating_sub(STANDBY_PODS)));
        *since = forgotten.map(|(_, ended)| ended.at).fold(*since, Timestamp::max);
    }

    fn follow_application(&mut self, view: &AppView, settings: &Settings, now: Timestamp) -> Option<Summary> {
        let holder = Holder::Gang(Box::new(AppId::clone(&view.id)));
        if view.reserved.is_zero() || matches!(view.state, AppState::Completed | AppState::Failed) {
            self.account.release(&holder, now, false);
        } else {
            let consumer = consumer(&view.id, view.queue.as_ref());
            self.account.hold(holder, Holding { consumer, amount: view.reserved.clone(), since: now }, now);
        }
        let instance_type = |node| self.node_labels.get(node)?.get(&settings.instance_type_label);
        let reserved = view.reserved_on.iter().map(|(node, room)| (instance_type(node), room));
        let (find_row, mut news) = (|id: &AppId, at| self.history.find(id, at).cloned(), Vec::new());
        let report = self.jobs.follow(view, (reserved, &settings.rm_id), find_row, (now, &mut news));
        for news in news {
            match news {
                News::Ended(row) => self.history.put(*row),
                News::Resumed(row) => self.history.retract(&row),
            }
        }
        report
    }

    /// Makes this replica the keeper. `finished` are the ends of the pods that still exist.
    pub(super) fn take_over(
        &mut self,
        mut days: OpenDays,
        jobs: Option<SavedJobs>,
        finished: &[Change],
        now: Timestamp,
    ) {
        self.step_down(now);
        let role = std::mem::replace(&mut self.role, Role::Keeper { counted: FxHashSet::default() });
        let Role::Standby { ended, since } = role else { return };
        let mut ended: Vec<EndedRun> = ended.into_iter().map(|(_, ended)| ended).collect();
        let seen: FxHashSet<Name> = ended.iter().map(|it| it.run.uid().clone()).collect();
        let unseen = finished.iter().filter_map(|change| {
            let Change::PodEnded { last, at, outcome } = change else { return None };
            let run =
                Run::of(last).filter(|run| !seen.contains(run.uid()) && !self.jobs.is_running(run.uid()))?;
            Some(EndedRun { run, at: *at, outcome: *outcome })
        });
        ended.extend(unseen);
        self.role =
            Role::Keeper { counted: ended[seen.len()..].iter().map(|it| it.run.uid().clone()).collect() };
        if let Some(tree) = &self.tree {
            days.follow_moves(tree, days.counted_until);
        }
        self.account.take_over(days);
        ended.iter().for_each(|ended| self.count(ended, now));
        self.account.restart_counters(now);
        for row in jobs.map(|jobs| self.jobs.recall(jobs, &ended, since)).unwrap_or_default() {
            self.history.put(row);
        }
        self.history.set_writing(true);
    }

    pub(super) fn step_down(&mut self, now: Timestamp) {
        if matches!(self.role, Role::Keeper { .. }) {
            self.role = Role::Standby { ended: VecDeque::new(), since: now };
            self.account.step_down();
            self.history.set_writing(false);
        }
    }

    pub(super) fn tree(&self) -> Option<Arc<Tree>> {
        self.tree.clone()
    }

    /// Whether a save now would hold the same as one at any later time.
    pub(super) fn is_idle(&self) -> bool {
        self.account.is_idle() && self.jobs.is_empty()
    }

    pub(super) fn save_jobs(&self, now: Timestamp, is_last: bool) -> SavedJobs {
        self.jobs.save(now, is_last)
    }
}
