//! Holding freed room for the first line in order that could use it, so that large work is not starved.
//!
//! A hold starts only when room is freed, so work that merely does not fit stops nobody. There is one for
//! the nodes of each partition and one under each queue's `max`. Whenever room is freed or a pod arrives,
//! the hold is dropped and the lines are tried in order again: it never works against a line ahead.

use std::{sync::Arc, time::Duration};

use rustc_hash::FxHashSet;

use super::{
    Engine, Timer,
    fleet::{Fleet, NodeId, Openings, SeatId, ShapeId},
    later,
    ledger::Trial,
    lines::Need,
    party::{Domain, Party},
    quota::{Ask, Obstacle},
    records::{DemandKey, LineKey, PodKey, QueueKey},
};
use crate::model::{Bound, Labels, Name, Pod, Resources, Timestamp};

/// How long room is first held for one pod or gang. It doubles with each expiry, so any wait ends.
const FIRST_HOLD: Duration = Duration::from_secs(600);
/// After an expiry, how long the room is left to others.
const REST: Duration = Duration::from_secs(60);
/// How many nodes, beyond four for each member, and how many domains a plan looks at.
const SPARE_NODES: usize = 100;
const DOMAINS: usize = 16;

/// How long a line may go on holding room.
#[derive(Default)]
pub(super) struct Patience {
    until: Option<Timestamp>,
    resting_until: Option<Timestamp>,
    expiries: u32,
}

pub(super) enum QuotaHold {
    None,
    /// Room was freed: the next line that fails here takes the hold.
    Open,
    Held {
        line: LineKey,
        request: Resources,
        expected_start: Option<Timestamp>,
    },
}

impl QuotaHold {
    pub fn reopen(&mut self, has_waiters: bool) {
        *self = if has_waiters { Self::Open } else { Self::None };
    }
}

#[derive(Default)]
pub(super) struct NodeHold {
    /// Room was freed on these nodes: the next line that fails and could use it takes the hold.
    open: Option<Vec<Name>>,
    contested: bool,
    /// Kept while the hold is open, so that the same holder need not plan again.
    plan: Option<Plan>,
    seats: Vec<SeatId>,
}

struct Plan {
    line: LineKey,
    members: Vec<(Arc<Pod>, Name)>,
    /// Known if every pod in the way has a deadline.
    expected_start: Option<Timestamp>,
}

impl Engine {
    pub(super) fn wants_holder(&self, root: QueueKey) -> bool {
        self.node_holds.get(&root).is_some_and(|hold| hold.open.is_some())
    }

    pub(super) fn stop_seeking_holder(&mut self, root: QueueKey) {
        if self.wants_holder(root) {
            self.node_holds.remove(&root);
        }
    }

    /// A pod has joined a line of this queue, perhaps ahead of a holder.
    pub(super) fn contest_holds(&mut self, leaf: QueueKey) {
        if let Some(hold) = self.node_holds.get_mut(&self.queues[leaf].root()) {
            hold.contested = true;
        }
        for key in self.queues[leaf].path.clone() {
            if matches!(self.queues[key].hold, QuotaHold::Held { .. }) {
                self.note_relieved(key);
            }
        }
    }

    pub(super) fn drop_holds_of(&mut self, key: LineKey) {
        let leaf = self.lines[key].id.queue;
        let root = self.queues[leaf].root();
        if self
            .node_holds
            .get(&root)
            .is_some_and(|hold| hold.plan.as_ref().is_some_and(|plan| plan.line == key))
        {
            self.drop_node_hold(root);
        }
        for queue in self.queues[leaf].path.clone() {
            if matches!(self.queues[queue].hold, QuotaHold::Held { line, .. } if line == key) {
                self.queues[queue].hold = QuotaHold::None;
                self.note_relieved(queue);
            }
        }
    }

    fn drop_node_hold(&mut self, root: QueueKey) {
        let seats = self.node_holds.remove(&root).into_iter().flat_map(|hold| hold.seats);
        seats.for_each(|seat| self.fleet.release(seat));
    }

    pub(super) fn drop_node_holds(&mut self) {
        self.queues.roots.clone().into_iter().for_each(|root| self.drop_node_hold(root));
    }

    pub(super) fn expire_hold(&mut self, key: LineKey) {
        let resting_until = Some(self.after(REST));
        let Some(patience) = self.lines.get_mut(key).map(|line| &mut line.patience) else { return };
        if patience.until.is_some_and(|until| until <= self.now) {
            *patience = Patience { until: None, resting_until, expiries: patience.expiries + 1 };
            self.drop_holds_of(key);
        }
    }

    fn may_hold(&self, key: LineKey) -> bool {
        let line = &self.lines[key];
        line.patience.resting_until.is_none_or(|until| until <= self.now)
            && self.demands[line.id.demand].feasible != Some(false)
    }

    fn start_patience(&mut self, key: LineKey) {
        let patience = &mut self.lines[key].patience;
        if patience.until.is_none() {
            let until = later(self.now, FIRST_HOLD * (1 << patience.expiries.min(16)));
            patience.until = Some(until);
            self.set_timer(until, Timer::Hold(key));
        }
    }

    /// Whether the pods of a line are sure to have left again by `start`.
    fn is_gone_by(&self, line: LineKey, start: Option<Timestamp>) -> bool {
        let Need::Pod { longest_run: Some(run), .. } = self.demands[self.lines[line].id.demand].id.need
        else {
            return false;
        };
        start.is_some_and(|start| self.after(run) <= start)
    }

    pub(super) fn held_quota_obstacle(&self, asker: LineKey, ask: Ask<'_>) -> Option<Obstacle> {
        self.queues[ask.queue].path.iter().find_map(|&key| match &self.queues[key].hold {
            QuotaHold::Held { line, request, expected_start }
                if *line != asker && !self.is_gone_by(asker, *expected_start) =>
            {
                self.queues.obstacle_beside(key, request, ask)
            }
            _ => None,
        })
    }

    pub(super) fn offer_quota_hold(&mut self, line: LineKey, obstacle: &Obstacle, request: Resources) {
        let own_max = obstacle.shortfall.subject.is_none()
            && matches!(obstacle.shortfall.bound, Bound::Resource { .. });
        if own_max
            && matches!(self.queues[obstacle.queue].hold, QuotaHold::Open)
            && self.may_hold(line)
            && self.is_feasible(line)
        {
            let expected_start = self.quota_free_by(obstacle.queue, &request);
            self.queues[obstacle.queue].hold = QuotaHold::Held { line, request, expected_start };
            self.start_patience(line);
        }
    }

    /// When enough of a queue's pods are sure to have left for `request` to fit under its `max`.
    fn quota_free_by(&self, key: QueueKey, request: &Resources) -> Option<Timestamp> {
        // Finding out means looking at every pod, which is worth it only if some waiting pod could gain.
        if !self
            .demands
            .values()
            .any(|demand| matches!(demand.id.need, Need::Pod { longest_run: Some(_), .. }))
        {
            return None;
        }
        let pods = self.charged_under(key).map(|pod| &self.pods[pod]);
        let mut ends: Vec<_> =
            pods.filter_map(|record| Some((record.ends_by()?, &record.pod.request))).collect();
        ends.sort();
        let mut used = self.queues[key].allocated.clone();
        let fits_after = |(_, freed): &(Timestamp, &Resources)| {
            used -= freed;
            self.queues[key].policy.max.exceeded_by(&used, request).is_none()
        };
        ends.into_iter().find(fits_after).map(|(end, _)| end)
    }

    /// Drops the holds that the openings or new pods call in question. Returns whether it dropped any.
    pub(super) fn reopen_node_holds(&mut self, openings: &Openings) -> bool {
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

    pub(super) fn offer_node_hold(&mut self, line: LineKey) {
        let root = self.queues[self.lines[line].id.queue].root();
        let Some(freed) = self.node_holds.get(&root).and_then(|hold| hold.open.clone()) else { return };
        let Some(party) = self.may_hold(line).then(|| self.party_of_line(line)).flatten() else { return };
        let pods = || party.members.iter().map(|(key, _)| &self.pods[*key].pod);
        let unchanged =
            |plan: &mut Plan| plan.line == line && plan.members.iter().map(|(pod, _)| pod).eq(pods());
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
    pub(super) fn backfill(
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

    /// What can never fit holds nothing.
    fn is_feasible(&mut self, line: LineKey) -> bool {
        let demand = self.lines[line].id.demand;
        if self.demands[demand].feasible.is_none()
            && let Some(party) = self.party_of_line(line)
        {
            self.demands[demand].feasible = Some(self.plan_room(line, &party, &[], true).is_some());
            self.dismiss(party);
        }
        self.demands[demand].feasible == Some(true)
    }

    /// Where a party would fit once Larch's pods had left, looking first, or only, at `preferred`.
    fn plan_room(
        &mut self,
        line: LineKey,
        party: &Party,
        preferred: &[Name],
        anywhere: bool,
    ) -> Option<Plan> {
        let mut nodes: Vec<NodeId> = preferred.iter().filter_map(|name| self.fleet.find_node(name)).collect();
        if anywhere {
            let mut shapes: Vec<ShapeId> = party.members.iter().map(|(_, shape)| *shape).collect();
            shapes.dedup();
            let mut seen: FxHashSet<NodeId> = nodes.iter().copied().collect();
            for shape in shapes.into_iter().take(DOMAINS) {
                nodes.extend(self.fleet.candidates(shape).into_iter().filter(|&node| seen.insert(node)));
            }
        }
        // A preference for one domain is not worth waiting for.
        let domains = if party.domains.contains(&None) { &[None][..] } else { &party.domains };
        domains.iter().take(DOMAINS).find_map(|domain| self.plan_within(line, party, &nodes, domain))
    }

    fn plan_within(
        &mut self,
        line: LineKey,
        party: &Party,
        nodes: &[NodeId],
        domain: &Domain,
    ) -> Option<Plan> {
        let (mut trial, mut rest) = (Trial::default(), party.members.clone());
        self.seat_those_that_fit(&mut trial, &mut rest, domain);
        let mut expected_start = Some(self.now);
        let mut patience = 4 * party.members.len() + SPARE_NODES;
        for &node in nodes {
            if rest.is_empty() || patience == 0 {
                break;
            }
            if !self.is_in_domain(node, domain)
                || !rest.iter().any(|(_, shape)| self.fleet.could_fit(*shape, node))
            {
                continue;
            }
            patience -= 1;
            let mut tenants: Vec<PodKey> =
                self.tenants(node).filter(|&key| self.pods[key].app != Some(party.app)).collect();
            tenants.sort_by_key(|&key| {
                (self.pods[key].ends_by().unwrap_or(Timestamp::MAX), &self.pods[key].pod.id)
            });
            for tenant in tenants {
                self.try_lift(&mut trial, tenant);
                if self.seat_on(&mut trial, &mut rest, node) {
                    expected_start = expected_start.zip(self.pods[tenant].ends_by()).map(|(a, b)| a.max(b));
                }
                if rest.is_empty() {
                    break;
                }
            }
        }
        let placed = |(key, _): &(PodKey, ShapeId)| {
            Some((self.pods[*key].pod.clone(), self.node_name(&self.pods[*key])?.clone()))
        };
        let members: Option<Vec<_>> = party.members.iter().map(placed).collect();
        self.roll_back(&mut trial, 0);
        Some(Plan { line, members: members?, expected_start })
    }

    /// The nodes on which room is held for this pod.
    pub(super) fn held_nodes(&self, line: LineKey) -> Vec<Name> {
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
    pub(super) fn holder_ahead(&self, line: LineKey) -> Option<&Pod> {
        let hold = self.node_holds.get(&self.queues[self.lines[line].id.queue].root())?;
        let plan = hold.plan.as_ref().filter(|plan| plan.line != line)?;
        plan.members.first().map(|(pod, _)| &**pod)
    }

    /// Runs a search as if no room were held.
    pub(super) fn without_node_holds<T>(&mut self, search: impl FnOnce(&mut Self) -> T) -> T {
        let seats: Vec<SeatId> =
            self.node_holds.values().flat_map(|hold| hold.seats.iter().copied()).collect();
        seats.iter().for_each(|&seat| self.fleet.lift(seat));
        let found = search(self);
        seats.iter().for_each(|&seat| self.fleet.restore(seat));
        found
    }
}
