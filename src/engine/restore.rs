//! Giving an engine that has a dump's objects what the dump remembers besides.
//!
//! A dump is a file that anyone may have edited, so whatever does not match the pods is passed over.

use super::{
    cycle::Cycle,
    pacing::later,
    plan::preempt::Nomination,
    report::{Memory, SavedGang},
    state::State,
    view::PodState,
    workloads::{Expected, Ledger, Purpose, add_expected, recall_use, restore_waiting, update_gang},
};
use crate::model::Name;

pub fn recall(state: &mut State, cycle: &mut Cycle, memory: Memory) {
    let ledger = &mut state.ledger();
    recall_use(ledger, &memory.past_use);
    cycle.preemption.restore(memory.spared, memory.over_max_since);
    restore_waiting(ledger, memory.requested_at, memory.failed_binds, memory.backoffs);
    memory.requeued.into_iter().for_each(|(id, requeued)| ledger.keep_place(id, requeued));
    for uid in memory.evicted {
        if let Some(key) = ledger.workloads.pods().find_in_state(&uid, PodState::Bound) {
            ledger.set_state(key, PodState::Leaving);
        }
    }
    for plan in memory.plans {
        let victims = plan.victims.iter().filter_map(|uid| ledger.workloads.pods().find(uid)).collect();
        let nominate = |(uid, node): &(Name, Name)| {
            let key =
                ledger.workloads.pods().find(uid).filter(|&key| ledger.workloads.pods()[key].is_pending)?;
            let node = ledger.fleet.node_id(node);
            ledger.nominate(key, node);
            Some(key)
        };
        let members = plan.members.iter().filter_map(nominate).collect();
        cycle.nominations.add(Nomination { members, victims, expires_at: plan.expires_at });
    }
    memory.gangs.into_iter().for_each(|gang| recall_gang(ledger, gang));
    for (id, expiry) in memory.reservation_expiries {
        if let Some(app) = ledger.workloads.apps().find(&id) {
            cycle.reservations.restore_expiry(app, expiry);
        }
    }
}

fn recall_gang(ledger: &mut Ledger<'_>, saved: SavedGang) {
    let Some(key) = ledger.workloads.apps().find(&saved.application) else { return };
    let app = &ledger.workloads.apps()[key];
    let Some(gang) = app.gang.as_ref().filter(|_| app.admission.is_some()) else { return };
    let until = later(app.started_at.unwrap_or(ledger.now), gang.spec.reservation_timeout());
    let terms =
        saved.terms.into_iter().chain(std::iter::repeat(Expected { purpose: Purpose::Declared, until }));
    for ((pod, node), expected) in saved.expected_members.into_iter().zip(terms) {
        let node = ledger.fleet.node_id(&node);
        add_expected(ledger, key, pod, node, expected);
    }
    update_gang(ledger, key, |progress| *progress = saved.progress);
}
