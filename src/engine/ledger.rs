//! The one place where room is taken and given back, on nodes and in queues, for real and in trials.

use super::{
    AccountView, Engine, PodState,
    fleet::NodeId,
    queues::Account,
    records::{Charge, PodKey, PodRecord},
};
use crate::model::{PodPhase, Resources};

/// Which way an entry goes in the accounts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Entry {
    Add,
    Remove,
}

impl Entry {
    #[inline]
    pub fn amount(self, total: &mut Resources, amount: &Resources) {
        match self {
            Self::Add => *total += amount,
            Self::Remove => *total -= amount,
        }
    }

    #[inline]
    pub fn count(self, total: &mut u32, by: bool) {
        match self {
            Self::Add => *total += u32::from(by),
            Self::Remove => *total -= u32::from(by),
        }
    }
}

/// The undo journal of a trial. Its steps change what fits, but wake nothing and reorder nothing.
#[derive(Default)]
pub(super) struct Trial(Vec<Step>);

#[derive(Clone, Copy)]
enum Step {
    Seated(PodKey),
    Lifted(PodKey),
    Restored(PodKey),
}

impl Trial {
    /// A point to which the trial can be rolled back.
    pub fn mark(&self) -> usize {
        self.0.len()
    }
}

impl PodRecord {
    pub fn is_leaving(&self) -> bool {
        self.state == PodState::Leaving || self.pod.phase == PodPhase::Terminating
    }
}

impl Engine {
    /// Enters a pod's charge in every account: its queues, their limits and its application.
    pub(super) fn book(&mut self, key: PodKey, entry: Entry) {
        let record = &self.pods[key];
        let (Some(charge), Some(app_key)) = (&record.charge, record.app) else { return };
        let (request, real, leaving) = (&record.pod.request, !record.stand_in, record.is_leaving());
        self.queues.update_path(charge.queue, |queue| {
            entry.amount(&mut queue.allocated, request);
            if leaving {
                entry.amount(&mut queue.leaving, request);
            }
            entry.count(&mut queue.charges, true);
            entry.count(&mut queue.running_pods, real);
        });
        match entry {
            Entry::Add if leaving => self.leaving.insert(key),
            Entry::Remove if leaving => self.leaving.remove(&key),
            _ => false,
        };
        let priorities = &mut self.queues[charge.queue].priorities;
        let count = priorities.get_or_insert_with(record.pod.priority, || 0);
        entry.count(count, true);
        if *count == 0 {
            priorities.remove(&record.pod.priority);
        }

        let app = &mut self.apps[app_key];
        let was_running = app.charges > 0;
        entry.amount(&mut app.allocated, request);
        entry.count(&mut app.charges, true);
        let turned = app.home.as_ref().filter(|_| was_running != (app.charges > 0));
        if let Some(home) = turned {
            self.queues.update_path(home.queue, |queue| entry.count(&mut queue.running_apps, true));
        }

        let pod_entries = charge.allowances.iter().map(|allowance| (allowance, Some(request)));
        let app_entries = turned.into_iter().flat_map(|home| home.allowances.iter().map(|each| (each, None)));
        for ((queue, allowance), request) in pod_entries.chain(app_entries) {
            let accounts = &mut self.queues[*queue].accounts;
            let account = accounts.entry(allowance.subject.clone()).or_insert_with(|| Account {
                usage: AccountView {
                    allowance: allowance.clone(),
                    allocated: Resources::default(),
                    running_applications: 0,
                },
                charges: 0,
            });
            match request {
                Some(request) => entry.amount(&mut account.usage.allocated, request),
                None => entry.count(&mut account.usage.running_applications, true),
            }
            entry.count(&mut account.charges, true);
            if account.charges == 0 {
                accounts.remove(&allowance.subject);
            }
        }
    }

    /// Enters a waiting pod in the pending figures of its application's queues.
    pub(super) fn book_pending(&mut self, key: PodKey, entry: Entry) {
        let record = &mut self.pods[key];
        let Some(app) = record.app.map(|app| &mut self.apps[app]) else { return };
        let Some(home) = app.home.as_ref().filter(|_| record.pending != (entry == Entry::Add)) else {
            return;
        };
        record.pending = entry == Entry::Add;
        let request = &record.pod.request;
        entry.amount(&mut app.pending, request);
        self.queues.update_path(home.queue, |queue| {
            entry.amount(&mut queue.pending, request);
            entry.count(&mut queue.waiting_pods, true);
        });
    }

    /// Gives a pod of an attached application room on a node, and charges it.
    pub(super) fn seat(&mut self, key: PodKey, node: NodeId) {
        let record = &mut self.pods[key];
        record.seat = Some(self.fleet.seat(node, record.pod.clone()));
        let home = record.app.and_then(|app| self.apps[app].home.as_ref());
        record.charge = home.map(|home| Charge { queue: home.queue, allowances: home.allowances.clone() });
        self.book(key, Entry::Add);
    }

    /// Takes back a pod's charge, and has whatever it was in the way of tried again.
    pub(super) fn discharge(&mut self, key: PodKey) {
        self.book(key, Entry::Remove);
        if let Some(charge) = self.pods[key].charge.take() {
            self.relieve(charge.queue);
        }
    }

    /// Frees a pod's room on its node, and has whatever might use it tried again.
    pub(super) fn unseat(&mut self, key: PodKey) {
        if let Some(seat) = self.pods[key].seat.take() {
            self.fleet.release(seat);
        }
    }

    pub(super) fn try_seat(&mut self, trial: &mut Trial, key: PodKey, node: NodeId) {
        self.seat(key, node);
        trial.0.push(Step::Seated(key));
    }

    /// Goes on as if a seated pod were gone.
    pub(super) fn try_lift(&mut self, trial: &mut Trial, key: PodKey) {
        self.set_present(key, Entry::Remove);
        trial.0.push(Step::Lifted(key));
    }

    /// Puts a lifted pod back.
    pub(super) fn try_restore(&mut self, trial: &mut Trial, key: PodKey) {
        self.set_present(key, Entry::Add);
        trial.0.push(Step::Restored(key));
    }

    fn set_present(&mut self, key: PodKey, entry: Entry) {
        let Some(seat) = self.pods[key].seat else { return };
        match entry {
            Entry::Add => self.fleet.restore(seat),
            Entry::Remove => self.fleet.lift(seat),
        }
        self.book(key, entry);
    }

    /// Undoes every step since `mark`.
    pub(super) fn roll_back(&mut self, trial: &mut Trial, mark: usize) {
        for step in trial.0.split_off(mark).into_iter().rev() {
            match step {
                Step::Lifted(key) => self.set_present(key, Entry::Add),
                Step::Restored(key) => self.set_present(key, Entry::Remove),
                Step::Seated(key) => {
                    self.book(key, Entry::Remove);
                    let record = &mut self.pods[key];
                    record.charge = None;
                    if let Some(seat) = record.seat.take() {
                        self.fleet.discard(seat);
                    }
                }
            }
        }
    }
}
