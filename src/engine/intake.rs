//! From what the cluster says of a pod to its record.

use std::{sync::Arc, time::Duration};

use jiff::SignedDuration;

use super::{
    Action, Change, Engine, PodState, Timer,
    ledger::Entry,
    membership::name_of,
    records::{PodKey, PodRecord},
};
use crate::model::{Name, Pod, PodPhase, Reason, Timestamp};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// Creation times are whole seconds. For a pod that is seen as it is created, the clock supplies the rest.
fn request_time(created: Timestamp, now: Timestamp) -> Timestamp {
    let age = now.duration_since(created);
    let fresh = age.is_positive() && age < SignedDuration::from_secs(2);
    let fraction = if fresh { age.min(SignedDuration::from_millis(999)) } else { SignedDuration::ZERO };
    created.checked_add(fraction).unwrap_or(created).max(Timestamp::constant(1, 0))
}

impl Engine {
    pub(super) fn see_pod(&mut self, pod: Arc<Pod>) {
        let known = self.pod_keys.get(&pod.id.uid).copied();
        if matches!((pod.phase, &pod.node), (PodPhase::Finished(_), _) | (PodPhase::Terminating, None)) {
            return self.see_finished(known, pod);
        }
        let Some(key) = known else {
            let requested_at = request_time(pod.id.created, self.now);
            return self.add_record(PodRecord::new(pod, requested_at));
        };
        let record = &self.pods[key];
        match (record.state, &pod.node) {
            _ if record.pod == pod => {}
            (PodState::Bound | PodState::Leaving, Some(_)) => self.restate(key, pod, record.state),
            (PodState::Reserved | PodState::Binding, None) => {
                self.restate(key, pod, record.state);
                // It may have been resized, and is tested again as what it is now.
                self.drop_shape(key);
                self.preemption.recheck_plans();
            }
            (PodState::Binding, Some(node)) if self.is_our_bind(record, &pod, node) => {
                self.restate(key, pod, PodState::Bound);
                self.drop_shape(key);
                self.preemption.note_possible_victim();
            }
            _ => {
                let old = self.remove_record(key);
                let mut record = PodRecord::new(pod, old.requested_at);
                if record.pod.node.is_none() {
                    (record.told, record.failed_binds) = (old.told, old.failed_binds);
                }
                self.add_record(record);
            }
        }
    }

    fn is_our_bind(&self, record: &PodRecord, pod: &Pod, node: &Name) -> bool {
        let theirs = pod.workload.as_ref().and_then(|workload| workload.assignment.as_ref());
        let same_account = record.assignment.as_ref().zip(theirs).is_some_and(|(ours, theirs)| {
            (&ours.queue, &ours.application, &ours.identity)
                == (&theirs.queue, &theirs.application, &theirs.identity)
        });
        same_account && self.node_name(record) == Some(node)
    }

    pub(super) fn node_name(&self, record: &PodRecord) -> Option<&Name> {
        record.seat.map(|seat| self.fleet.name(self.fleet.node_of(seat)))
    }

    /// Changes a seated pod where it is. Its application and queue stay, whatever its labels say now.
    pub(super) fn restate(&mut self, key: PodKey, pod: Arc<Pod>, state: PodState) {
        self.book(key, Entry::Remove);
        let record = &mut self.pods[key];
        let (shrank, was_leaving) = (!record.pod.request.within(&pod.request), record.is_leaving());
        let resized = record.pod.request != pod.request;
        if let Some(seat) = record.seat.filter(|_| !Arc::ptr_eq(&record.pod, &pod)) {
            self.fleet.update(seat, pod.clone());
        }
        let pinned = record.app.zip(record.assignment.as_ref()).filter(|_| record.pod.phase != pod.phase);
        match (pinned, pod.phase) {
            (Some((app, assignment)), PodPhase::Active) => self.apps[app].add_pin(assignment),
            (Some((app, assignment)), _) => self.apps[app].remove_pin(assignment),
            (None, _) => {}
        }
        let phase_changed = record.pod.phase != pod.phase;
        (record.pod, record.state) = (pod, state);
        let matters = resized || phase_changed || record.is_leaving() != was_leaving;
        let (app, queue) = (record.app, record.charge.as_ref().map(|charge| charge.queue));
        self.book(key, Entry::Add);
        match queue {
            Some(queue) if shrank => self.relieve(queue),
            Some(queue) if resized => self.note_unranked(queue),
            _ => {}
        }
        if let Some(app) = app.filter(|_| matters) {
            self.note_unassessed(app);
            self.reasons.outdate();
        }
        self.note_pod(key);
    }

    pub(super) fn add_record(&mut self, mut record: PodRecord) {
        if let Some(node) = &record.pod.node {
            let node = self.fleet.node_id(node);
            let seat = self.fleet.seat(node, record.pod.clone());
            self.fleet.confirm(seat);
            (record.seat, record.state) = (Some(seat), PodState::Bound);
        } else if record.pod.workload.is_none() {
            return;
        }
        if let Some(assignment) = &record.assignment {
            record.requested_at = assignment.requested_at;
        }
        let uid = record.pod.id.uid.clone();
        let key = self.pods.insert(record);
        self.pod_keys.insert(uid, key);
        self.join_app(key);
        self.note_pod(key);
    }

    pub(super) fn remove_record(&mut self, key: PodKey) -> PodRecord {
        self.leave_app(key);
        self.unseat(key);
        let record = self.pods.remove(key).expect("only live keys are removed");
        self.pod_keys.remove(&record.pod.id.uid);
        self.fixture_left |= record.pod.node.is_some() && !record.is_tenant();
        record
    }

    /// A pod that finished or was deleted gives back exactly what it was charged.
    pub(super) fn end_pod(&mut self, key: PodKey, at: Timestamp) {
        let mut last = self.pod_view(&self.pods[key]);
        if last.state == PodState::Binding {
            // The watch is in order, so a bind that had landed would have been seen.
            last.assignment = None;
        }
        if let Some(app) = self.pods[key].app {
            self.apps[app].finished_at = self.apps[app].finished_at.max(Some(at));
        }
        self.remove_record(key);
        self.ended.push(Change::PodEnded { last, at });
    }

    pub(super) fn forget_pod(&mut self, uid: &Name) {
        match self.pod_keys.get(uid) {
            Some(&key) => self.end_pod(key, self.now),
            None => self.forget_finished(uid),
        }
    }

    /// Returns a pod that was given room, and will not be bound there, to the waiting.
    pub(super) fn unplace(&mut self, key: PodKey) {
        self.discharge(key);
        self.unseat(key);
        let record = &mut self.pods[key];
        record.state = PodState::Waiting;
        let Some(app_key) = record.app else { return };
        let app = &mut self.apps[app_key];
        if let Some(assignment) = record.assignment.take() {
            app.remove_pin(&assignment);
            app.started_at =
                app.started_at.filter(|started| *started < assignment.allocated_at || app.charges > 0);
        }
        if let Some(gang) = &mut app.gang {
            gang.room_reserved = false;
        }
        app.newcomers.push(key);
        self.ungrouped.insert(name_of(app.id()));
        self.note_unassessed(app_key);
        self.note_pod(key);
    }

    pub(super) fn fail_bind(&mut self, uid: &Name, message: String) {
        let binding =
            self.pod_keys.get(uid).copied().filter(|&key| self.pods[key].state == PodState::Binding);
        let Some(key) = binding else { return };
        self.unplace(key);
        let record = &mut self.pods[key];
        record.failed_binds = record.failed_binds.saturating_add(1);
        // A gang's room would go to others during a back-off, so its members get one free retry.
        if record.failed_binds == 1 && record.app.is_some_and(|app| self.apps[app].gang.is_some()) {
            return;
        }
        record.backing_off = true;
        let reason = Arc::new(Reason::SchedulerError(message));
        if record.told.replace(reason.clone()).as_ref() != Some(&reason) {
            self.actions.push(Action::Wait { pod: record.pod.id.clone(), reason });
        }
        let backoff = (FIRST_BACKOFF * (1 << (record.failed_binds - 1).min(8))).min(LONGEST_BACKOFF);
        self.set_timer(self.after(backoff), Timer::Backoff(key));
    }
}
