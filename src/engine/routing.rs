//! Handing each change to the components that it concerns.

use std::{mem::take, sync::Arc};

use super::{
    cycle::Cycle,
    effect::Effect,
    keys::QueueKey,
    pending::Branch,
    protocol::{Action, Event},
    report::{GangWrites, Publisher, Reasons},
    state::State,
    workloads::{App, GangMode, PodRecord, advance, follow_event, reassess, recharge_under, refresh_pod},
};
use crate::{
    model::{Name, Namespace, config::AppOrder},
    policy::Tree,
};

/// The work that recording one event, and routing one effect, count as.
const WORK_PER_EVENT: usize = 12;
const WORK_PER_EFFECT: usize = 3;

#[derive(Clone, Default)]
pub struct Reports {
    pub reasons: Reasons,
    pub gangs: GangWrites,
    pub publisher: Publisher,
}

pub struct Router<'a> {
    pub state: &'a mut State,
    pub cycle: &'a mut Cycle,
    pub reports: &'a mut Reports,
    pub actions: &'a mut Vec<Action>,
}

impl Router<'_> {
    pub fn set_tree(&mut self, tree: Arc<Tree>, is_first: bool) {
        let State { fleet, queues, effects, workloads, .. } = &mut *self.state;
        let (old, is_only_resized) =
            (queues.tree().clone(), !is_first && queues.tree().resized_in(&tree).is_some());
        fleet.set_tree(&tree);
        queues.set_tree(tree.clone(), fleet, effects);
        self.reports.gangs.outdate_phases(workloads);
        self.reports.publisher.note_tree();
        self.cycle.reservations.note_limits_changed();
        if old.configuration().partitions != tree.configuration().partitions {
            self.cycle.reservations.note_nodes_changed();
            self.cycle.preemption.note_change();
            self.reports.reasons.note_nodes_changed();
        }
        // Of what an assessment finds, sizes bear only on whether a gang that lacks members could ever fit.
        let is_stalled =
            |app: &App| app.gang.as_ref().is_some_and(|it| matches!(it.mode, GangMode::Stalled(_)));
        reassess(&mut self.state.ledger(), |app| !is_only_resized || is_stalled(app));
    }

    /// A namespace's labels and annotations feed the placement rules and the limits of its dynamic queue.
    pub fn set_namespace(&mut self, name: &Name, namespace: Option<Arc<Namespace>>) {
        let State { fleet, queues, effects, .. } = &mut *self.state;
        if queues.namespaces().get(name) == namespace.as_ref() {
            return;
        }
        match &namespace {
            Some(namespace) => fleet.set_namespace(namespace.clone()),
            None => fleet.remove_namespace(name),
        }
        queues.set_namespace(name, namespace, effects);
        self.cycle.reservations.note_limits_changed();
        reassess(&mut self.state.ledger(), |app| app.id().namespace == *name);
    }

    pub fn record(&mut self, event: Event) {
        self.state.work += WORK_PER_EVENT;
        match event {
            Event::EvictionRefused { uid } => self.cycle.refuse_eviction(self.state, &uid),
            Event::Budget(_) | Event::BudgetGone(_) => {
                self.cycle.preemption.note_change();
                self.cycle.reservations.note_outlook_changed();
                follow_event(&mut self.state.ledger(), event);
            }
            Event::ClaimsWritten { uid, claims } => self.state.fleet.claim_writes().end(&uid, Some(claims)),
            event => follow_event(&mut self.state.ledger(), event),
        }
    }

    /// Follows up every change, until nothing more follows or the work has reached a limit. Returns which.
    pub fn follow_up(&mut self, work_limit: usize) -> bool {
        let mut freed: Vec<QueueKey> = Vec::new();
        let is_done = loop {
            if self.state.work >= work_limit {
                break false;
            } else if let Some(effect) = self.state.effects.pop_front() {
                self.state.work += WORK_PER_EFFECT;
                self.route(effect, &mut freed);
                continue;
            }
            let work = advance(&mut self.state.ledger());
            self.state.work += work;
            if work == 0 && self.state.effects.is_empty() && !self.follow_devices() {
                self.state.queues.tidy(&mut self.state.effects);
                self.wake_on_nodes();
                if self.state.effects.is_empty() {
                    break true;
                }
            }
        };
        self.cycle.reservations.add_released(&mut freed);
        self.wake_under(freed);
        if is_done {
            self.state.pending.rank_branches(&self.state.queues);
        }
        is_done
    }

    /// `freed` collects the queues under which blocked pods may have room now, so that each is looked at once.
    fn route(&mut self, effect: Effect, freed: &mut Vec<QueueKey>) {
        let State { fleet, queues, workloads, pending, now, effects, .. } = &mut *self.state;
        let (Cycle { reservations, nominations, preemption, runtime_limits, .. }, reports) =
            (&mut *self.cycle, &mut *self.reports);
        match effect {
            Effect::UsageChanged(queue, user) => pending.follow_usage(Branch { queue, user }, queues),
            Effect::QuotaFreed(leaf) => {
                freed.extend(queues.get(leaf).iter().flat_map(|queue| &queue.path));
                if fleet.has_placement_charges() {
                    pending.note_news_for_gangs();
                }
            }
            Effect::DevicesChanged(pod) => {
                refresh_pod(&mut self.state.ledger(), pod);
                self.state.work += WORK_PER_EVENT;
            }
            Effect::PolicyChanged(queue) => {
                freed.push(queue);
                pending.follow_settings();
                pending.note_news_for_gangs();
                reservations.note_outlook_changed();
                nominations.note_change(true);
                preemption.note_change();
                reports.reasons.outdate();
            }
            Effect::AccountingChanged(queue) if queues.get(queue).is_some() => {
                recharge_under(&mut self.state.ledger(), queue)
            }
            Effect::AccountingChanged(_) => {}
            Effect::PoolChanged(queue) => {
                pending.follow_settings();
                reports.publisher.note_shares();
                let fair = queues.get(queue).filter(|queue| queue.policy.order == AppOrder::Fair);
                let apps = fair
                    .into_iter()
                    .flat_map(|queue| &queue.apps)
                    .filter(|&&app| workloads.apps()[app].charges > 0);
                apps.copied()
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|app| self.state.ledger().rank_app(app));
            }
            Effect::BudgetTurned => {
                pending.follow_budgets();
                reports.publisher.note_places(workloads);
                pending.note_news_for_gangs();
                reservations.note_outlook_changed();
                reservations.note_order_changed();
                preemption.note_change();
                reports.reasons.outdate();
            }
            Effect::SharesMoved => {
                reports.publisher.note_shares();
                pending.follow_settings();
                reservations.note_order_changed();
            }
            Effect::PodChanged(pod) => {
                reports.publisher.note_pod(pod);
                runtime_limits.follow_pod(pod, workloads, queues);
            }
            Effect::WaitingChanged(pod) => {
                pending.follow_pod((pod, *now), workloads, queues, fleet);
                reservations.follow_pod(pod, pending, queues, fleet);
                reports.reasons.follow_pod(pod, workloads, pending);
                preemption.note_change();
                self.state.work += 2 * WORK_PER_EFFECT;
            }
            Effect::DrainsChanged(pod) => {
                let gang =
                    workloads.waiting(pod).filter(|it| it.in_gang).map(|it| Effect::GangChanged(it.app));
                effects.extend([Effect::WaitingChanged(pod), Effect::OutlookChanged].into_iter().chain(gang));
            }
            Effect::PodArrived => {
                pending.note_news_for_gangs();
                preemption.note_possible_victim();
            }
            Effect::OutlookChanged => {
                reservations.note_outlook_changed();
                nominations.note_change(false);
                preemption.note_change();
                reports.reasons.outdate();
            }
            Effect::AppChanged(app) => reports.publisher.note_app(app),
            Effect::AppRankChanged(app) => {
                pending.follow_rank(app, workloads, queues);
                reports.publisher.note_app(app);
                reservations.note_order_changed();
            }
            Effect::GangChanged(app) => {
                pending.follow_gang(app, queues, fleet);
                reports.gangs.follow_gang(app, workloads, queues, self.actions);
            }
            Effect::PodGroupChanged(id) => reports.gangs.follow_pod_group(*id),
        }
    }

    /// Returns whether anything follows from the changes to devices and flavors.
    fn follow_devices(&mut self) -> bool {
        let State { fleet, workloads, effects, work, .. } = &mut *self.state;
        let (outdated, pods) = (fleet.take_outdated(), workloads.pods());
        let extended =
            pods.iter().take_while(|_| outdated.classes).filter(|(_, it)| it.pod.request.has_extended());
        let named = outdated.pods.iter().filter_map(|uid| pods.find(uid));
        effects.extend(
            extended.map(|(key, _)| key).chain(named).chain(outdated.charges).map(Effect::DevicesChanged),
        );
        effects.extend(outdated.have_devices_come_free.then_some(Effect::OutlookChanged));
        *work += outdated.work;
        !effects.is_empty()
    }

    fn wake_under(&mut self, mut freed: Vec<QueueKey>) {
        let State { queues, pending, work, .. } = &mut *self.state;
        freed.sort_unstable();
        freed.dedup();
        let mut refiled = Vec::new();
        for &queue in &freed {
            *work += pending.wake_under(queue, queues, &mut refiled);
        }
        freed.into_iter().chain(refiled).for_each(|queue| self.cycle.reservations.outdate_quota(queue));
    }

    /// Makes ready whatever the changes on the nodes could help.
    fn wake_on_nodes(&mut self) {
        let State { fleet, queues, pending, workloads, effects, work, .. } = &mut *self.state;
        let mut openings = fleet.take_openings();
        let have_nodes_changed = openings.nodes_changed || openings.other_changed;
        if openings.nodes_changed {
            queues.follow_capacity(fleet, effects);
            self.reports.publisher.note_nodes();
        }
        if have_nodes_changed || openings.long_running_pod_left {
            self.cycle.reservations.note_nodes_changed();
        }
        if have_nodes_changed {
            self.cycle.nominations.note_change(true);
            self.cycle.preemption.note_change();
            self.reports.reasons.note_nodes_changed();
        }
        if openings.charges_changed {
            pending.follow_charges(workloads, queues, fleet);
        }
        for class in take(&mut openings.classes) {
            *work += pending.wake_class(class, queues);
        }
        *work += pending.wake_gangs(have_nodes_changed || openings.room_freed, queues, fleet);
        if fleet.take_drains_changed() {
            let is_timed =
                |record: &PodRecord| record.is_daemon() || workloads.time_needed(record, queues).is_some();
            let pods = pending.iter().flat_map(|(_, bucket)| bucket.pods()).inspect(|_| *work += 1);
            effects.extend(pods.filter(|&pod| is_timed(&workloads.pods()[pod])).map(Effect::DrainsChanged));
        }
        // Pods that shared an equivalence class may differ in a label that some term has begun to read.
        for key in &openings.labels_read {
            let pods = pending.iter().flat_map(|(_, bucket)| bucket.pods());
            let differing =
                pods.filter(|&pod| key.is_empty() || workloads.pods()[pod].pod.labels.get(key).is_some());
            effects.extend(differing.map(Effect::WaitingChanged));
        }
    }
}
