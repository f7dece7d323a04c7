//! Telling each waiting pod why it waits, once the deciding is done and only when the reason changes.
//!
//! Autoscalers buy nodes for `Unschedulable` pods. So a pod gets that reason only if its queue has room for
//! it beside the pods ahead of it that have the reason already.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    Action, Engine, PodState,
    gang::GangMode,
    lines::Need,
    quota::{Ask, Promised},
    records::{AppKey, LineKey, PodKey, PodRecord},
};
use crate::model::{GangWait, Reason, Timestamp};

/// The pause after a pass grows with the work that it did, so that explaining takes a small part of the time.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const PAUSE_PER_STEP: Duration = Duration::from_micros(20);
/// The pause while every waiting pod has some reason, and a pass would only bring those up to date.
const REFRESH_PAUSE_PER_STEP: Duration = Duration::from_micros(300);
/// A diagnosis looks at this many nodes in the time that one pod takes.
const NODES_PER_STEP: usize = 20;
/// How much longer reasons are put off while there are pods to bind.
const WHILE_BUSY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Reasons {
    outdated: bool,
    /// When the last pass was. `steps` is how much it did.
    last_pass: Option<Timestamp>,
    passes: u32,
    /// How many pods have joined a line since the last pass, and are still in it.
    newcomers: usize,
    /// Applications with waiting pods that are in no line, and that may not have been told why.
    pub stalled_apps: BTreeSet<AppKey>,
    steps: usize,
}

impl Reasons {
    pub fn outdate(&mut self) {
        self.outdated = true;
    }

    pub fn note_joined(&mut self, record: &mut PodRecord) {
        (self.newcomers, record.joined_after_pass) = (self.newcomers + 1, self.passes);
    }

    pub fn note_left(&mut self, record: &PodRecord) {
        self.newcomers -= usize::from(record.joined_after_pass == self.passes);
        self.outdate();
    }

    pub fn due(&self, busy: bool) -> Option<Timestamp> {
        let only_refreshes = self.newcomers == 0 && self.stalled_apps.is_empty();
        let per_step = if only_refreshes { REFRESH_PAUSE_PER_STEP } else { PAUSE_PER_STEP };
        let pause = SHORTEST_PAUSE + per_step * u32::try_from(self.steps).unwrap_or(u32::MAX);
        let not_before = self.last_pass.map_or(Timestamp::MIN, |last| super::later(last, pause));
        self.outdated.then(|| if busy { super::later(not_before, WHILE_BUSY) } else { not_before })
    }
}

/// What the pods that have been called `Unschedulable` in this pass would take.
#[derive(Default)]
struct Ahead {
    promised: Promised,
    started: BTreeSet<Option<AppKey>>,
}

/// Counts of nodes move all the time, and are not worth a write.
fn says_the_same(told: &Arc<Reason>, reason: &Arc<Reason>) -> bool {
    match (&**told, &**reason) {
        _ if Arc::ptr_eq(told, reason) => true,
        (Reason::Unschedulable(told), Reason::Unschedulable(found)) => told.same_causes(found),
        (
            Reason::GangUnschedulable { members, topology, diagnosis },
            Reason::GangUnschedulable { members: now, topology: key, diagnosis: found },
        ) => (members, topology) == (now, key) && diagnosis.same_causes(found),
        _ => told == reason,
    }
}

impl Engine {
    pub(super) fn tell_reasons_if_due(&mut self, busy: bool) {
        if self.reasons.due(busy).is_none_or(|due| due > self.now) {
            return;
        }
        self.reasons.steps = self.lines.len();
        for app in std::mem::take(&mut self.reasons.stalled_apps) {
            self.tell_stalled(app);
        }
        let lines: Vec<LineKey> = self.lines.keys().collect();
        let contenders: Vec<LineKey> =
            lines.into_iter().filter(|&line| !self.tell_whole_line(line)).collect();
        self.tell_contenders(&contenders);
        let reasons = &mut self.reasons;
        (reasons.outdated, reasons.last_pass) = (false, Some(self.now));
        (reasons.passes, reasons.newcomers) = (reasons.passes.wrapping_add(1), 0);
        self.preemption.note_change();
    }

    pub(super) fn tell(&mut self, key: PodKey, reason: &Arc<Reason>) {
        let record = &mut self.pods[key];
        if !record.told.as_ref().is_some_and(|told| says_the_same(told, reason)) {
            record.told = Some(reason.clone());
            self.actions.push(Action::Wait { pod: record.pod.id.clone(), reason: reason.clone() });
            self.note_pod(key);
        }
    }

    fn tell_stalled(&mut self, key: AppKey) {
        let app = &self.apps[key];
        let mut pods: Vec<PodKey> = app.pods.values().copied().collect();
        pods.retain(|&pod| self.pods[pod].state == PodState::Waiting && !self.pods[pod].backing_off);
        self.reasons.steps += app.pods.len();
        let obstacles = (app.rejection.clone(), app.gang.as_ref().map(|gang| gang.mode.clone()));
        pods.retain(|&pod| {
            let limit = self.pods[pod].over_limit().cloned();
            limit.map(|limit| self.tell(pod, &Arc::new(Reason::LimitExceeded(limit)))).is_none()
        });
        match obstacles {
            (Some(reason), _) | (None, Some(GangMode::Stalled(reason))) => {
                pods.into_iter().for_each(|pod| self.tell(pod, &reason));
            }
            (None, Some(GangMode::Failed)) => self.fail_members(pods),
            _ => {}
        }
    }

    /// What a line asks of its queues: its first pod, or its gang as that was last mustered.
    pub(super) fn ask_of(&self, key: LineKey) -> Ask<'_> {
        let line = &self.lines[key];
        match self.gang_of_line(key) {
            Some(gang) => Ask { request: &gang.last_try.request, gang: true, ..line.ask() },
            None => line.ask(),
        }
    }

    /// Returns false for a line that lacks nodes under some limit, where the order decides what each pod hears.
    fn tell_whole_line(&mut self, key: LineKey) -> bool {
        let line = &self.lines[key];
        let reason = match self.quota_obstacle(key, self.ask_of(key)) {
            Some(obstacle) => Arc::new(Reason::QuotaExceeded(obstacle.shortfall)),
            None if !self.demands[line.id.demand].blocked => return true,
            None if self.gang_of_line(key).is_some()
                || self.queues.is_bounded(line.id.queue, &line.id.allowances) =>
            {
                return false;
            }
            None => self.lack_of_nodes(key),
        };
        if !self.lines[key].told.as_ref().is_some_and(|told| says_the_same(told, &reason)) {
            self.tell_line(key, &reason);
            self.lines[key].told = Some(reason);
        }
        true
    }

    fn tell_line(&mut self, key: LineKey, reason: &Arc<Reason>) {
        let pods: Vec<PodKey> = self.lines[key].pods().collect();
        self.reasons.steps += pods.len();
        pods.into_iter().for_each(|pod| self.tell(pod, reason));
        if let Need::Gang(app) = self.demands[self.lines[key].id.demand].id.need {
            self.show_placeholders(app, false);
        }
    }

    fn lack_of_nodes(&mut self, key: LineKey) -> Arc<Reason> {
        let queue = self.lines[key].id.queue;
        let demand = &mut self.demands[self.lines[key].id.demand];
        let mut diagnose = || match demand.id.need {
            Need::Pod { shape, .. } => {
                self.reasons.steps +=
                    self.fleet.node_count(self.queues[queue].policy.path.partition()) / NODES_PER_STEP;
                Reason::Unschedulable(self.fleet.diagnose(shape))
            }
            Need::Gang(_) => Reason::WaitingForGang(GangWait::Minimum),
        };
        demand.diagnosis.get_or_insert_with(|| Arc::new(diagnose())).clone()
    }

    fn tell_contenders(&mut self, lines: &[LineKey]) {
        lines.iter().for_each(|&key| self.lines[key].told = None);
        let turns = self.turns(lines);
        self.reasons.steps += turns.len();
        let mut ahead = Ahead::default();
        for mut run in turns.chunk_by(|one, next| one.0 == next.0) {
            while !run.is_empty() {
                run = &run[self.tell_front(run, &mut ahead)..];
            }
        }
    }

    /// Tells the first of some consecutive pods of one line, and others that hear the same. Returns how many.
    fn tell_front(&mut self, run: &[(LineKey, PodKey)], ahead: &mut Ahead) -> usize {
        let (key, first) = run[0];
        let (app, mut ask) = (self.pods[first].app, self.ask_of(key));
        // What a pod asks of `maxApplications` depends on its application.
        let mut count = if ask.starts_app { 1 } else { u32::try_from(run.len()).unwrap_or(u32::MAX) };
        ask.starts_app &= !ahead.started.contains(&app);
        let obstacle = self.queues.obstacle_after(&ahead.promised, ask);
        if obstacle.is_none() {
            let mut request = ask.request.times(count);
            while count > 1
                && self.queues.obstacle_after(&ahead.promised, Ask { request: &request, ..ask }).is_some()
            {
                count /= 2;
                request = ask.request.times(count);
            }
            ahead.promised.add(&self.queues, Ask { request: &request, ..ask });
            ahead.started.extend(ask.starts_app.then_some(app));
        }
        let (gang, count) = (ask.gang, count as usize);
        let reason = match obstacle {
            Some(obstacle) => Arc::new(Reason::QuotaExceeded(obstacle.shortfall)),
            None => self.lack_of_nodes(key),
        };
        match app.filter(|_| gang) {
            Some(app) if reason.code() == "Unschedulable" => self.tell_gang_lacks_nodes(app, key, &reason),
            Some(_) => self.tell_line(key, &reason),
            None => run[..count].iter().for_each(|&(_, pod)| self.tell(pod, &reason)),
        }
        count
    }

    fn tell_gang_lacks_nodes(&mut self, app: AppKey, line: LineKey, reason: &Arc<Reason>) {
        let members = self.gang_of_line(line).map(|gang| gang.last_try.members.clone()).unwrap_or_default();
        let beyond = Arc::new(Reason::WaitingForGang(GangWait::Minimum));
        let pods: Vec<PodKey> = self.lines[line].pods().collect();
        self.reasons.steps += pods.len();
        for pod in pods {
            self.tell(pod, if members.contains(&pod) { reason } else { &beyond });
        }
        self.show_placeholders(app, true);
    }
}
