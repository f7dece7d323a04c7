//! Holding the room that is freed on the nodes of a partition.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::planning::HeldRoom;
use crate::{
    engine::{
        Engine,
        fleet::{Fleet, NodeId, Openings, SeatId},
        lines::Need,
        records::{DemandKey, LineKey, QueueKey},
    },
    model::{Labels, Name, Pod},
};

#[derive(Default)]
pub(in crate::engine) struct NodeHold {
    /// Room was freed on these nodes: the next line that fails and could use it takes the hold.
    open: Option<Vec<Name>>,
    pub(super) contested: bool,
    /// Kept while the hold is open, so that the same holder need not plan again.
    pub(super) plan: Option<HeldRoom>,
    seats: Vec<SeatId>,
}

impl Engine {
    pub(in crate::engine) fn wants_holder(&self, root: QueueKey) -> bool {
        self.node_holds.get(&root).is_some_and(|hold| hold.open.is_some())
    }

    pub(in crate::engine) fn stop_seeking_holder(&mut self, root: QueueKey) {
        if self.wants_holder(root) {
            self.node_holds.remove(&root);
        }
    }

    pub(super) fn drop_node_hold(&mut self, root: QueueKey) {
        let seats = self.node_holds.remove(&root).into_iter().flat_map(|hold| hold.seats);
        seats.for_each(|seat| self.fleet.release(seat));
    }

    pub(in crate::engine) fn drop_node_holds(&mut self) {
        self.queues.roots.clone().into_iter().for_each(|root| self.drop_node_hold(root));
    }

    /// Drops the holds that the openings or new pods call in question. Returns whether it dropped any.
    pub(in crate::engine) fn reopen_node_holds(&mut self, openings: &Openings) -> bool {
        if self.blocked.is_empty() && self.node_holds.is_empty() {
            return false;
        }
        let changed = openings.reshaped || openings.other || !openings.shapes.is_empty();
        let mut dropped = false;
        for root in self.queues.roots.clone() {
            let partition = self.queues[root].policy.path.partition();
            let ours = |node: &&NodeId| self.fleet.owner(**node).owner.as_deref() == Some(partition);
            let mut freed: Vec<Name> =
                openings.freed.iter().filter(ours).map(|&node| self.fleet.name(node).clone()).collect();
            freed.sort();
            let held = self.node_holds.get(&root).filter(|hold| !hold.seats.is_empty());
            if freed.is_empty() && !held.is_some_and(|hold| hold.contested || changed) {
                continue;
            }
            let mut hold = self.node_holds.remove(&root).unwrap_or_default();
            dropped |= !hold.seats.is_empty();
            hold.seats.drain(..).for_each(|seat| self.fleet.release(seat));
            let planned = hold.plan.iter().flat_map(|plan| plan.members.iter().map(|(_, node)| node.clone()));
            let mut nodes: Vec<Name> = hold.open.take().unwrap_or_else(|| planned.collect());
            nodes.append(&mut freed);
            let mut seen = FxHashSet::default();
            nodes.retain(|node| seen.insert(node.clone()));
            let holder = hold.plan.as_ref().map(|plan| self.lines[plan.line].id.demand);
            self.unpark_hopefuls(root, &nodes);
            holder.into_iter().for_each(|demand| self.unblock(demand));
            let plan = hold.plan.filter(|_| !openings.reshaped);
            self.node_holds.insert(root, NodeHold { open: Some(nodes), plan, ..NodeHold::default() });
        }
        dropped
    }

    /// Puts back in order the lines that do not fit the freed nodes yet, but could once they are emptier.
    fn unpark_hopefuls(&mut self, root: QueueKey, nodes: &[Name]) {
        let nodes: Vec<NodeId> = nodes.iter().filter_map(|name| self.fleet.find_node(name)).collect();
        let mut hopeful = |key: &DemandKey| {
            let demand = &self.demands[*key];
            let Need::Pod { shape, .. } = demand.id.need else { return false };
            demand.id.root == root
                && demand.feasible != Some(false)
                && !demand.parked.is_empty()
                && nodes.iter().any(|&node| self.fleet.could_fit(shape, node))
        };
        let hopefuls: Vec<DemandKey> = self.blocked.iter().copied().filter(|key| hopeful(key)).collect();
        hopefuls.into_iter().for_each(|key| self.unpark_demand(key));
    }

    pub(in crate::engine) fn offer_node_hold(&mut self, line: LineKey) {
        let root = self.queues[self.lines[line].id.queue].root();
        let Some(freed) = self.node_holds.get(&root).and_then(|hold| hold.open.clone()) else { return };
        let Some(party) = self.may_hold(line).then(|| self.party_of_line(line)).flatten() else { return };
        let pods = || party.members.iter().map(|(key, _)| &self.pods[*key].pod);
        let unchanged =
            |plan: &mut HeldRoom| plan.line == line && plan.members.iter().map(|(pod, _)| pod).eq(pods());
        let earlier = self.node_holds.get_mut(&root).and_then(|hold| hold.plan.take_if(unchanged));
        let plan = earlier.or_else(|| self.plan_room(line, &party, &freed, party.gang));
        self.dismiss(party);
        let Some(plan) = plan else {
            // Remembering that it can never fit saves trying it at every release.
            self.is_feasible(line);
            return;
        };
        let mut seat = |(pod, node): &(Arc<Pod>, Name)| {
            let node = self.fleet.node_id(node);
            // Without its labels, the held room satisfies nobody's affinity to a pod that does not run yet.
            self.fleet.seat(node, Arc::new(Pod { labels: Labels::default(), ..Pod::clone(pod) }))
        };
        let seats = plan.members.iter().map(&mut seat).collect();
        self.node_holds.insert(root, NodeHold { plan: Some(plan), seats, ..NodeHold::default() });
        self.start_patience(line);
    }

    /// Lets a line look for a node in the held room, if it will be gone before the holder can start.
    pub(in crate::engine) fn backfill(
        &mut self,
        line: LineKey,
        find: impl FnOnce(&mut Fleet) -> Option<NodeId>,
    ) -> Option<NodeId> {
        let hold = self.node_holds.get(&self.queues[self.lines[line].id.queue].root())?;
        if !self.is_gone_by(line, hold.plan.as_ref()?.expected_start) {
            return None;
        }
        hold.seats.iter().for_each(|&seat| self.fleet.lift(seat));
        let node = find(&mut self.fleet);
        hold.seats.iter().for_each(|&seat| self.fleet.restore(seat));
        node
    }

    /// The nodes on which room is held for this pod.
    pub(in crate::engine) fn held_nodes(&self, line: LineKey) -> Vec<Name> {
        let plans = self
            .node_holds
            .values()
            .filter(|hold| !hold.seats.is_empty())
            .filter_map(|hold| hold.plan.as_ref());
        plans
            .filter(|plan| plan.line == line)
            .flat_map(|plan| plan.members.iter().map(|(_, node)| node.clone()))
            .collect()
    }

    /// The pod of another line for which room is held in this one's partition. It took the hold by being ahead.
    pub(in crate::engine) fn holder_ahead(&self, line: LineKey) -> Option<&Pod> {
        let hold = self.node_holds.get(&self.queues[self.lines[line].id.queue].root())?;
        let plan = hold.plan.as_ref().filter(|plan| plan.line != line)?;
        plan.members.first().map(|(pod, _)| &**pod)
    }

    /// Runs a search as if no room were held.
    pub(in crate::engine) fn without_node_holds<T>(&mut self, search: impl FnOnce(&mut Self) -> T) -> T {
        let seats: Vec<SeatId> =
            self.node_holds.values().flat_map(|hold| hold.seats.iter().copied()).collect();
        seats.iter().for_each(|&seat| self.fleet.lift(seat));
        let found = search(self);
        seats.iter().for_each(|&seat| self.fleet.restore(seat));
        found
    }
}
