//! From what the cluster says of a pod to its record.

use std::{sync::Arc, time::Duration};

use jiff::SignedDuration;

use super::{
    applications::name_of,
    finished::COMPLETING,
    ledger::Ledger,
    membership::{join, leave},
    pods::PodRecord,
    steering::set_bumps,
    tables::Timer,
};
use crate::{
    engine::{
        effect::Effect,
        keys::PodKey,
        pacing::later,
        protocol::Event,
        view::{Change, PodOutcome, PodState},
    },
    model::{AppId, Assignment, Failure, Name, ObjectRef, Pod, PodGroup, PodPhase, Timestamp},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// Records an event about a pod, a PodGroup, a disruption budget or bumps. Any other is not this component's.
pub fn follow_event(ledger: &mut Ledger<'_>, event: Event) {
    match event {
        Event::Pod(pod) => see_pod(ledger, pod),
        Event::PodGone(uid) => forget_pod(ledger, &uid, ledger.now),
        Event::PodGoneSince(uid, at) => forget_pod(ledger, &uid, deletion_time(at, ledger.now)),
        Event::BindFailed { uid, message } => fail_bind(ledger, &uid, message),
        Event::BindsFailed(all) => {
            all.into_iter().for_each(|(uid, message)| fail_bind(ledger, &uid, message))
        }
        Event::PodGroup(group) => set_pod_group(ledger, &group.id.clone(), Some(group)),
        Event::PodGroupGone(id) => set_pod_group(ledger, &id, None),
        Event::Budget(budget) => ledger.workloads.budgets.set(&budget.id.clone(), Some(budget)),
        Event::BudgetGone(id) => ledger.workloads.budgets.set(&id, None),
        Event::Bumps(object, bumps) => set_bumps(ledger, &object, bumps),
        _ => {}
    }
}

/// Kubernetes cuts times to the second. For what is seen as it happens, the clock supplies the rest.
fn with_fraction(time: Timestamp, now: Timestamp) -> Timestamp {
    let age = now.duration_since(time);
    let fresh = age.is_positive() && age < SignedDuration::from_secs(2);
    let fraction = if fresh { age.min(SignedDuration::from_millis(999)) } else { SignedDuration::ZERO };
    time.checked_add(fraction).unwrap_or(time)
}

fn request_time(created: Timestamp, now: Timestamp) -> Timestamp {
    with_fraction(created, now).max(Timestamp::constant(1, 0))
}

/// A time that has a fraction is Larch's own: that at which its watch broke.
fn deletion_time(known_until: Timestamp, now: Timestamp) -> Timestamp {
    if known_until.subsec_nanosecond() == 0 { with_fraction(known_until, now) } else { known_until }
}

fn see_pod(ledger: &mut Ledger<'_>, pod: Arc<Pod>) {
    let known = ledger.workloads.pods.find(&pod.id.uid);
    if matches!((pod.phase, &pod.node), (PodPhase::Finished(_), _) | (PodPhase::Terminating, None)) {
        return see_finished(ledger, known, &pod);
    }
    let Some(key) = known else {
        if pod.node.is_some() || pod.workload.is_some() {
            let pod = ledger.fleet.resolve(pod);
            let requested_at = request_time(pod.id.created, ledger.now);
            let key = ledger.workloads.pods.insert(PodRecord::new(pod, requested_at));
            enter(ledger, key);
        }
        return;
    };
    let pod = ledger.fleet.resolve(pod);
    change_pod(ledger, key, pod);
}

/// Works out afresh what a pod needs of devices and what it is charged.
pub fn refresh_pod(ledger: &mut Ledger<'_>, key: PodKey) {
    let Some(record) = ledger.workloads.pods.get(key) else { return };
    if record.expected.is_none() {
        let (stored, backoff) = (record.stored_pod(ledger.fleet).clone(), record.backoff.clone());
        let pod = ledger.fleet.resolve(stored);
        change_pod(ledger, key, pod);
        ledger.workloads.pods[key].backoff = backoff;
    }
    ledger.follow_charge(key);
}

fn change_pod(ledger: &mut Ledger<'_>, key: PodKey, pod: Arc<Pod>) {
    let record = &ledger.workloads.pods[key];
    match (record.state, &pod.node) {
        _ if record.pod == pod => {}
        (state @ (PodState::Bound | PodState::Leaving), Some(_))
        | (state @ (PodState::Reserved | PodState::Binding), None) => ledger.restate(key, pod, state),
        (PodState::Binding, Some(_)) if is_our_bind(ledger, record, &pod) => {
            // The pod brings a copy of the assignment, and one is enough.
            let (ours, theirs) = (&mut ledger.workloads.pods[key].assignment, pod.assignment());
            if ours.as_ref() == theirs {
                *ours = theirs.cloned();
            }
            ledger.restate(key, pod, PodState::Bound);
            ledger.emit(Effect::PodArrived);
        }
        _ => {
            let failed_binds = if pod.node.is_none() { record.failed_binds } else { 0 };
            let new = PodRecord { failed_binds, ..PodRecord::new(pod, record.requested_at) };
            leave(ledger, key);
            ledger.deallocate(key);
            ledger.workloads.pods[key] = new;
            enter(ledger, key);
        }
    }
}

fn is_our_bind(ledger: &Ledger<'_>, record: &PodRecord, pod: &Pod) -> bool {
    let is_alike = |(ours, theirs): (&Assignment, &Assignment)| {
        (&ours.queue, &ours.application, &ours.identity)
            == (&theirs.queue, &theirs.application, &theirs.identity)
    };
    record.assignment.as_deref().zip(pod.assignment().map(Arc::as_ref)).is_some_and(is_alike)
        && record.node(ledger.fleet).map(|node| ledger.fleet.name(node)) == pod.node.as_ref()
}

/// Gives a new record its room, if it is bound, and its application.
fn enter(ledger: &mut Ledger<'_>, key: PodKey) {
    if let Some(node) = &ledger.workloads.pods[key].pod.node {
        let node = ledger.fleet.node_id(node);
        ledger.allocate(key, node);
        ledger.workloads.pods[key].state = PodState::Bound;
        ledger.follow_mark(key);
        ledger.effects.extend([Effect::PodArrived, Effect::OutlookChanged]);
    }
    join(ledger, key);
    ledger.emit(Effect::PodChanged(key));
}

fn forget_pod(ledger: &mut Ledger<'_>, uid: &Name, at: Timestamp) {
    let Some(key) = ledger.workloads.pods.find(uid) else { return forget_finished(ledger, uid) };
    let at = at.max(ledger.workloads.pods[key].started_at()).min(ledger.now);
    end_pod(ledger, key, at, PodOutcome::Deleted, None);
}

/// A pod that finished or was deleted gives back exactly what it was charged.
fn end_pod(
    ledger: &mut Ledger<'_>,
    key: PodKey,
    at: Timestamp,
    outcome: PodOutcome,
    failure: Option<Arc<Failure>>,
) {
    let workloads = &mut *ledger.workloads;
    let record = &workloads.pods[key];
    let mut last = workloads.pod_view(record, ledger.fleet, ledger.queues);
    if last.state == PodState::Binding {
        // The watch is in order, so a bind that had landed would have been seen.
        last.assignment = None;
    }
    if let Some(app) = record.app.map(|app| &mut workloads.apps[app]) {
        app.finished_at = app.finished_at.max(Some(at));
        // The room of a pod that Larch evicted is meant for someone else.
        let node =
            last.node.clone().filter(|_| last.state == PodState::Bound && outcome != PodOutcome::Succeeded);
        if let Some((gang, node)) = app.gang.as_mut().zip(node) {
            gang.lost.push((record.pod.clone(), node));
        }
    }
    leave(ledger, key);
    ledger.deallocate(key);
    ledger.fleet.forget_pod(&last.pod.id.uid);
    ledger.workloads.pods.remove(key);
    ledger.workloads.marked.remove(&key);
    if failure.is_some()
        && let Some(workload) = &mut Arc::make_mut(&mut last.pod).workload
    {
        workload.failure = failure;
    }
    ledger.workloads.ended.push(Change::PodEnded { last, at, outcome });
    ledger.emit(Effect::PodChanged(key));
}

fn see_finished(ledger: &mut Ledger<'_>, known: Option<PodKey>, pod: &Pod) {
    let (now, workload) = (ledger.now, pod.workload.as_ref());
    let assignment = pod.assignment();
    let allocated_at = assignment.map(|assignment| assignment.allocated_at);
    let at = match pod.phase {
        // A time that has yet to come is from a node whose clock is wrong.
        PodPhase::Finished(Some(at)) if at <= now => at.max(allocated_at.unwrap_or(at)),
        _ if known.is_some() => now.max(allocated_at.unwrap_or(now)),
        _ => allocated_at.unwrap_or(now),
    };
    let was_seen_running = known.is_some_and(|key| ledger.workloads.pods[key].pod.node.is_some());
    if let Some(key) = known {
        // A kubelet fails the pods that it stops because they are deleted.
        let is_deleted = [pod.phase, ledger.workloads.pods[key].pod.phase].contains(&PodPhase::Terminating);
        let outcome = match workload.is_some_and(|workload| workload.succeeded) {
            true => PodOutcome::Succeeded,
            false if is_deleted => PodOutcome::Deleted,
            false => PodOutcome::Failed,
        };
        end_pod(ledger, key, at, outcome, workload.and_then(|workload| workload.failure.clone()));
    }
    let workloads = &mut *ledger.workloads;
    let Some(assignment) = assignment.filter(|_| !workloads.finished.contains(&pod.id.uid)) else { return };
    let (name, user) = (assignment.application.clone(), assignment.identity.user.clone());
    let id = AppId { namespace: pod.id.namespace.clone(), name, user };
    let app = if now < later(at, COMPLETING) {
        Some(workloads.apps.find_or_add(&name_of(&id), &assignment.identity, now))
    } else {
        workloads.apps.find(&id)
    };
    app.into_iter().for_each(|app| workloads.apps.mark_unassessed(app));
    workloads.finished.add(id, pod, at, was_seen_running);
}

fn forget_finished(ledger: &mut Ledger<'_>, uid: &Name) {
    let workloads = &mut *ledger.workloads;
    let Some((id, pod)) = workloads.finished.remove(uid) else { return };
    let Some(app) = workloads.apps.find(&id) else { return };
    workloads.apps.mark_unassessed(app);
    let owner = pod.workload.as_ref().filter(|it| it.succeeded).and_then(|it| it.owner_uid.clone());
    if let Some((gang, owner)) = workloads.apps[app].gang.as_mut().zip(owner) {
        let before = gang.progress.deleted_successes.take().filter(|(known, _)| *known == owner);
        gang.progress.deleted_successes = Some((owner, before.map_or(0, |(_, count)| count) + 1));
    }
}

fn fail_bind(ledger: &mut Ledger<'_>, uid: &Name, message: String) {
    let Some(key) = ledger.workloads.pods.find_in_state(uid, PodState::Binding) else { return };
    ledger.fleet.claim_writes().end(uid, None);
    ledger.unplace(key);
    let record = &mut ledger.workloads.pods[key];
    record.failed_binds = record.failed_binds.saturating_add(1);
    // A gang's room would go to others during a back-off, so its members get one free retry.
    if record.failed_binds > 1 || record.app.is_none_or(|app| ledger.workloads.apps[app].gang.is_none()) {
        let delay = (FIRST_BACKOFF * (1 << (record.failed_binds - 1).min(8))).min(LONGEST_BACKOFF);
        back_off(ledger, key, message, later(ledger.now, delay));
    }
}

/// Gives waiting pods, by UID, the request times, failures and back-offs that a dump remembers.
pub fn restore_waiting(
    ledger: &mut Ledger<'_>,
    requested_at: Vec<(Name, Timestamp)>,
    failed_binds: Vec<(Name, u8)>,
    backoffs: Vec<(Name, Timestamp)>,
) {
    let pods = &mut ledger.workloads.pods;
    for (uid, time) in requested_at {
        pods.find_in_state(&uid, PodState::Waiting).into_iter().for_each(|key| pods[key].requested_at = time);
    }
    for (uid, count) in failed_binds {
        pods.find_in_state(&uid, PodState::Waiting)
            .into_iter()
            .for_each(|key| pods[key].failed_binds = count);
    }
    for (uid, until) in backoffs {
        if let Some(key) = ledger.workloads.pods.find_in_state(&uid, PodState::Waiting) {
            back_off(ledger, key, "its last bind failed".to_owned(), until);
        }
    }
}

/// Keeps a waiting pod from being tried for a time.
fn back_off(ledger: &mut Ledger<'_>, key: PodKey, message: String, until: Timestamp) {
    ledger.workloads.pods[key].backoff = Some(Box::new((message, until)));
    ledger.set_timer(until, Timer::Backoff(key));
    ledger.emit(Effect::WaitingChanged(key));
}

fn set_pod_group(ledger: &mut Ledger<'_>, id: &ObjectRef, group: Option<Arc<PodGroup>>) {
    let workloads = &mut *ledger.workloads;
    if workloads.pod_groups.get(id) != group.as_ref() {
        workloads.pod_groups.set(id, group);
        workloads.pod_group_members.of(id).for_each(|app| workloads.apps.mark_unassessed(app));
        ledger.emit(Effect::PodGroupChanged(Box::new(id.clone())));
    }
}
