//! Carrying plans out: in the ledger, and as actions for the cluster.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::{
    keys::PodKey,
    pacing::later,
    plan::{
        pod_set::Start,
        preempt::{Evictions, Nomination, Nominations},
    },
    protocol::{Action, EvictionCause},
    view::PodState,
    workloads::{Expected, Ledger, Purpose, add_expected, release_expected, update_gang},
};

/// How long the room of a repaired gang is kept, once its pods have had their grace period. A Job waits for
/// up to six minutes before it makes a new pod.
const REPAIR_TIME: Duration = Duration::from_secs(7 * 60);

/// Gives up the room that a plan takes over, and keeps room for its members that do not exist. Returns the others.
fn prepare(ledger: &mut Ledger<'_>, mut start: Start, purpose: Purpose) -> Start {
    if !start.replaces.is_empty() {
        let replaced: FxHashSet<PodKey> = start.replaces.iter().copied().collect();
        release_expected(ledger, start.app, |key, _| replaced.contains(&key));
    }
    if !start.is_gang {
        return start;
    }
    let app = &ledger.workloads.apps()[start.app];
    let first_bind =
        ledger.workloads.pods_of(start.app).filter(|it| it.is_placed()).map(|it| it.started_at()).min();
    let until = match (purpose, &app.gang) {
        (Purpose::Declared, Some(gang)) => {
            later(first_bind.unwrap_or(ledger.now), gang.spec.reservation_timeout())
        }
        _ => {
            let grace =
                ledger.workloads.pods_of(start.app).filter_map(|it| Some(it.workload()?.grace_period)).max();
            later(ledger.now, REPAIR_TIME + grace.unwrap_or_default().min(REPAIR_TIME))
        }
    };
    for (pod, _, node) in start.members.extract_if(.., |(_, key, _)| key.is_none()) {
        add_expected(ledger, start.app, pod, node, Expected { purpose, until });
    }
    update_gang(ledger, start.app, |progress| progress.room_reserved |= first_bind.is_none());
    start.members.sort_by(|a, b| a.0.id.cmp(&b.0.id));
    start
}

/// Returns the number of pods bound.
pub fn bind(ledger: &mut Ledger<'_>, start: Start, actions: &mut Vec<Action>) -> usize {
    let Start { members, borrowed, .. } = prepare(ledger, start, Purpose::Declared);
    let first = actions.len();
    actions.extend(
        members
            .into_iter()
            .filter_map(|(_, key, place)| ledger.bind(key?, place, borrowed))
            .map(Action::Bind),
    );
    tie_together(&mut actions[first..])
}

/// A claim can be refused long after the decision, so a gang's are all written before its first Binding.
/// Returns the number of binds.
fn tie_together(binds: &mut [Action]) -> usize {
    let count = binds.len();
    if count > 1
        && binds.iter().any(|it| matches!(it, Action::Bind(bind) if !bind.prerequisites.claims.is_empty()))
    {
        for action in binds {
            if let Action::Bind(bind) = action {
                bind.prerequisites.together = count;
            }
        }
    }
    count
}

pub fn evict(ledger: &mut Ledger<'_>, evictions: Evictions, actions: &mut Vec<Action>) -> Vec<PodKey> {
    let mut victims = Vec::new();
    for unit in evictions {
        let (pods, mut evictions): (Vec<PodKey>, Vec<_>) = unit.into_iter().unzip();
        for (&pod, eviction) in
            pods.iter().zip(&evictions).filter(|(_, it)| !matches!(it.cause, EvictionCause::Overdue { .. }))
        {
            ledger.evict(pod, &eviction.cause);
        }
        victims.extend(pods);
        actions.extend(if evictions.len() > 1 {
            Some(Action::EvictGang(evictions))
        } else {
            evictions.pop().map(Action::Evict)
        });
    }
    victims
}

pub fn nominate(
    ledger: &mut Ledger<'_>,
    start: Start,
    evictions: Evictions,
    actions: &mut Vec<Action>,
) -> Nomination {
    let victims = evict(ledger, evictions, actions);
    let members =
        prepare(ledger, start, Purpose::Declared).members.into_iter().filter_map(|(_, key, node)| {
            ledger.nominate(key?, node);
            key
        });
    Nomination { members: members.collect(), victims, expires_at: later(ledger.now, Nominations::LIFETIME) }
}

pub fn repair(ledger: &mut Ledger<'_>, start: Start, evictions: Evictions, actions: &mut Vec<Action>) {
    evict(ledger, evictions, actions);
    prepare(ledger, start, Purpose::Repair);
}

/// Binds the pods of a nomination to their nodes. Returns their number.
pub fn bind_nominated(ledger: &mut Ledger<'_>, nomination: &Nomination, actions: &mut Vec<Action>) -> usize {
    let bind =
        |&key: &PodKey| ledger.bind(key, ledger.workloads.pods()[key].node(ledger.fleet)?.into(), false);
    let first = actions.len();
    actions.extend(nomination.members.iter().filter_map(bind).map(Action::Bind));
    tie_together(&mut actions[first..])
}

/// Returns the pods of a nomination to the waiting.
pub fn withdraw(ledger: &mut Ledger<'_>, nomination: &Nomination) {
    for &key in &nomination.members {
        if ledger.workloads.pods().get(key).is_some_and(|record| record.state == PodState::Reserved) {
            ledger.unplace(key);
        }
    }
}
