//! Expected members: records that keep room, on a node and in the queue, for gang members that do not exist.

use std::{collections::BTreeMap, mem::take, sync::Arc, time::Duration};

use super::{
    finished::COMPLETING,
    ledger::Ledger,
    pods::{Expected, PodRecord, Purpose},
    tables::Timer,
};
use crate::{
    engine::{
        effect::Effect,
        fleet::Placement,
        keys::{AppKey, PodKey},
        pacing::later,
    },
    model::{Name, Pod},
};

/// How long the room of a lost member is kept for its replacement.
const REPLACEMENT_TIME: Duration = Duration::from_secs(30);

/// Keeps room on a node for a member like `pod`.
pub fn add_expected(
    ledger: &mut Ledger<'_>,
    app: AppKey,
    pod: Arc<Pod>,
    place: impl Into<Placement>,
    expected: Expected,
) {
    let Some(gang) = &mut ledger.workloads.apps[app].gang else { return };
    let created = pod.id.created;
    let record = PodRecord { app: Some(app), expected: Some(expected), ..PodRecord::new(pod, created) };
    let key = ledger.workloads.pods.insert(record);
    gang.expected.push(key);
    ledger.nominate(key, place);
    ledger.set_timer(expected.until, Timer::Assess(app));
}

/// Gives up the room of those expected members of a gang that pass a test.
pub fn release_expected(ledger: &mut Ledger<'_>, app: AppKey, test: impl Fn(PodKey, Expected) -> bool) {
    let Some(gang) = &mut ledger.workloads.apps[app].gang else { return };
    let pods = &ledger.workloads.pods;
    let is_released = |key: &mut PodKey| pods[*key].expected.is_some_and(|expected| test(*key, expected));
    for key in gang.expected.extract_if(.., is_released).collect::<Vec<_>>() {
        ledger.discharge(key);
        ledger.deallocate(key);
        ledger.workloads.pods.remove(key);
        ledger.emit(Effect::AppChanged(app));
    }
}

pub fn release_all_expected(ledger: &mut Ledger<'_>, app: AppKey) {
    release_expected(ledger, app, |_, _| true);
}

/// Gives up the room that is no longer due, and keeps that of the members that were lost. `placed` members
/// hold room now, and `succeeded` need none any more.
pub fn tend_expected(ledger: &mut Ledger<'_>, key: AppKey, placed: u32, succeeded: u32) {
    let (app, now) = (&mut ledger.workloads.apps[key], ledger.now);
    let Some(gang) = &mut app.gang else { return };
    let (lost, timed_out) = (take(&mut gang.lost), gang.progress.timed_out);
    // When one stage of a gang has succeeded, its controller needs a moment to create the next.
    let has_more_stages = (gang.spec.min_members.max(1)..gang.spec.min_running).contains(&succeeded);
    let pause_ends = app.finished_at.filter(|_| has_more_stages).map(|at| later(at.min(now), COMPLETING));
    let pause_ends = pause_ends.filter(|end| placed == 0 && *end > now);
    release_expected(ledger, key, |_, Expected { purpose, until }| {
        let is_due = match purpose {
            Purpose::Declared => placed > 0 || pause_ends.is_some(),
            Purpose::Replacement => placed > 0,
            Purpose::Repair => true,
        };
        !is_due || timed_out || until <= now
    });
    pause_ends.into_iter().for_each(|end| ledger.set_timer(end, Timer::Assess(key)));
    if placed > 0 && !timed_out && !lost.is_empty() {
        keep_for_replacements(ledger, key, lost, succeeded);
    }
}

/// Only members that the gang needs are kept for: not those beyond its minimum.
fn keep_for_replacements(ledger: &mut Ledger<'_>, key: AppKey, lost: Vec<(Arc<Pod>, Name)>, succeeded: u32) {
    let (app, pods) = (&ledger.workloads.apps[key], &ledger.workloads.pods);
    let Some(spec) = app.gang.as_ref().map(|gang| gang.spec.clone()) else { return };
    let (mut members, mut by_task) = (succeeded, BTreeMap::<Option<Name>, u32>::new());
    for record in app.members().map(|pod| &pods[pod]).filter(|record| record.is_placed()) {
        members += 1;
        *by_task.entry(record.pod.task_group().cloned()).or_default() += 1;
    }
    let expected = Expected { purpose: Purpose::Replacement, until: later(ledger.now, REPLACEMENT_TIME) };
    for (pod, node) in lost {
        let peers = by_task.entry(pod.task_group().cloned()).or_default();
        if members < spec.running_minimum() || *peers < spec.task_minimum(pod.task_group()) {
            (members, *peers) = (members + 1, *peers + 1);
            let node = ledger.fleet.node_id(&node);
            add_expected(ledger, key, Arc::new(pod.successor()), node, expected);
        }
    }
}
