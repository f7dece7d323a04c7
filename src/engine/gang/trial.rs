//! Placing a gang's minimum in one trial, and handing its reserved room to members as they come.

use std::sync::Arc;

use super::{GangMode, muster::task_group};
use crate::{
    engine::{
        Engine, PodState, Timer,
        fleet::ShapeId,
        later,
        ledger::Trial,
        party::{Party, as_filter},
        quota::Ask,
        records::{AppKey, LineKey, PodKey},
    },
    model::{Reason, Resources, fleet::Diagnosis},
};

impl Engine {
    /// Binds the whole minimum of the gang that a line holds, or parks the line. Returns the number bound.
    pub(in crate::engine) fn try_gang(&mut self, line: LineKey) -> usize {
        let Some(party) = self.party_of_line(line) else {
            self.park_under_demand(line);
            return 0;
        };
        let (app, demand, request) = (party.app, self.lines[line].id.demand, party.request.clone());
        let obstacle = self.quota_obstacle(line, party.ask());
        let untried = obstacle.is_some() || self.demands[demand].blocked;
        let outcome = if untried { Err(None) } else { self.seat_party(&party).map_err(Some) };
        let Err(diagnosis) = outcome else {
            let bound = self.commit_gang(party, PodState::Binding);
            // Pods beyond the minimum take their places in the order before anyone else is tried.
            self.assess_gang(app);
            return bound;
        };
        if !obstacle.as_ref().is_some_and(|obstacle| obstacle.is_permanent()) {
            self.start_gang_clock(&party);
        }
        let members = party.members.len() as u32;
        self.dismiss(party);
        if let Some(obstacle) = obstacle {
            self.park_under_quota(line, &obstacle, request);
            return 0;
        }
        if let Some(diagnosis) = diagnosis {
            let topology = self.apps[app].gang.as_ref().and_then(|gang| gang.spec.topology.clone());
            let topology = topology.filter(|topology| topology.required).map(|topology| topology.key);
            self.demands[demand].diagnosis =
                Some(Arc::new(Reason::GangUnschedulable { members, topology, diagnosis }));
        }
        self.park_under_demand(line);
        0
    }

    /// Seats every member in the first domain that takes them all, or none, and says what stopped the last try.
    fn seat_party(&mut self, party: &Party) -> Result<(), Diagnosis> {
        let mut stuck: Option<ShapeId> = party.members.first().map(|(_, shape)| *shape);
        let mut trial = Trial::default();
        for domain in &party.domains {
            self.roll_back(&mut trial, 0);
            let mut rest = party.members.clone();
            self.seat_those_that_fit(&mut trial, &mut rest, domain);
            let Some((_, shape)) = rest.first() else { return Ok(()) };
            stuck = Some(*shape);
        }
        let diagnosis = stuck.map(|shape| self.fleet.diagnose(shape)).unwrap_or_default();
        self.roll_back(&mut trial, 0);
        // Parking has the fleet report a neighbour that this member was waiting for.
        stuck.into_iter().for_each(|shape| self.fleet.park(shape));
        Err(diagnosis)
    }

    /// The timeout runs once some member could start alone. Time in a backlog does not count.
    fn start_gang_clock(&mut self, party: &Party) {
        let gang = self.apps[party.app].gang.as_ref().filter(|gang| gang.clock.is_none());
        let Some(timeout) = gang.and_then(|gang| gang.spec.timeout) else { return };
        let Some(&(key, shape)) = party.members.last() else { return };
        let alone = Ask { request: &self.pods[key].pod.request, ..party.ask() };
        if self.queues.obstacle(alone).is_none() && self.fleet.find(shape, None).is_some() {
            self.apps[party.app].gang.iter_mut().for_each(|gang| gang.clock = Some(self.now));
            self.set_timer(later(self.now, timeout), Timer::Gang(party.app));
        }
    }

    /// Makes a seated party real: its pods take `state`, and its stand-ins keep their room.
    pub(in crate::engine) fn commit_gang(&mut self, party: Party, state: PodState) -> usize {
        let mut members: Vec<PodKey> = party.members.iter().map(|(key, _)| *key).collect();
        members.sort_by_key(|&key| &self.pods[key].pod.id);
        let (stand_ins, pods): (Vec<PodKey>, Vec<PodKey>) =
            members.into_iter().partition(|&key| self.pods[key].stand_in);
        stand_ins.iter().for_each(|&key| self.stop_waiting(key, PodState::Reserved));
        if let Some(gang) = self.apps[party.app].gang.as_mut().filter(|_| party.gang) {
            gang.stand_ins.extend(stand_ins);
            gang.room_reserved = true;
        }
        for &key in &pods {
            if state == PodState::Binding { self.bind(key) } else { self.stop_waiting(key, state) }
        }
        pods.len()
    }

    /// Reserves room for running gangs that have none yet, as after a restart, and binds members into the
    /// room reserved for them. Both come before any line. Returns the number bound.
    pub(in crate::engine) fn serve_gangs(&mut self) -> usize {
        let mut apps: Vec<AppKey> = std::mem::take(&mut self.groups.to_serve).into_iter().collect();
        apps.sort_by_key(|&app| &self.apps[app].seniority);
        let mut bound = 0;
        for app in apps {
            bound += self.claim_reserved_room(app);
            let gang = self.apps[app].gang.as_mut();
            if gang.is_some_and(|gang| !std::mem::replace(&mut gang.room_reserved, true)) {
                bound += self.reserve_room(app);
            }
        }
        bound
    }

    fn reserve_room(&mut self, app: AppKey) -> usize {
        let Some(party) = self.muster(app) else { return 0 };
        if self.queues.obstacle(party.ask()).is_none() && self.seat_party(&party).is_ok() {
            return self.commit_gang(party, PodState::Binding);
        }
        self.dismiss(party);
        0
    }

    fn claim_reserved_room(&mut self, app: AppKey) -> usize {
        let mut waiting: Vec<PodKey> = self.apps[app].pods.values().copied().collect();
        waiting.retain(|&key| self.pods[key].line.is_some());
        waiting.into_iter().filter(|&key| self.claim(app, key)).count()
    }

    /// The stand-ins that were made for this pod: one of its task group, or enough guesses to cover it.
    fn take_stand_ins_for(&mut self, app: AppKey, key: PodKey) -> Vec<PodKey> {
        let pod = &self.pods[key].pod;
        let Some(gang) = &mut self.apps[app].gang else { return Vec::new() };
        let group_of = |key: &PodKey| task_group(&self.pods[*key].pod);
        if let Some(index) =
            gang.stand_ins.iter().rposition(|key| group_of(key).is_some_and(|it| Some(it) == task_group(pod)))
        {
            return vec![gang.stand_ins.swap_remove(index)];
        }
        let mut covered = Resources::default();
        let still_needed = |key: &mut PodKey| {
            let guess = &self.pods[*key].pod.request;
            let helps = group_of(key).is_none()
                && guess.iter().any(|(name, _)| covered.get(name) < pod.request.get(name));
            if helps {
                covered += guess;
            }
            helps
        };
        gang.stand_ins.extract_if(.., still_needed).collect()
    }

    /// A pod that does not fit the room made for it gives that room up, and waits in line like any other.
    fn claim(&mut self, app: AppKey, key: PodKey) -> bool {
        let Some(GangMode::Singly { within }) = self.apps[app].gang.as_ref().map(|gang| gang.mode.clone())
        else {
            return false;
        };
        let stand_ins = self.take_stand_ins_for(app, key);
        let Some(kept) =
            stand_ins.first().and_then(|&key| self.pods[key].seat).map(|seat| self.fleet.node_of(seat))
        else {
            return false;
        };
        let kept = self.fleet.name(kept).clone();
        stand_ins.into_iter().for_each(|key| self.release_stand_in(key));
        self.note_unassessed(app);
        let Some(party) = self.party(app, vec![key], false, Vec::new()) else { return false };
        let shape = party.members[0].1;
        if self.queues.obstacle(party.ask()).is_some() {
            return false;
        }
        let node = self.without_node_holds(|engine| {
            engine.fleet.find_node(&kept).filter(|&node| engine.fleet.fits(shape, node))
        });
        let Some(node) = node.or_else(|| self.fleet.find(shape, as_filter(&within))) else { return false };
        self.seat(key, node);
        self.bind(key);
        true
    }
}
