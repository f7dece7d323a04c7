//! Finding the victims with which a whole party fits its queues and some nodes.

use rustc_hash::FxHashMap;

use super::{
    laws::Claim,
    victims::{Price, Victims},
};
use crate::{
    engine::{
        Engine,
        fleet::{NodeId, ShapeId},
        party::{Domain, Party},
        records::PodKey,
    },
    model::{Bound, Resources},
};

/// How many nodes with a plan are compared, beyond one for each member that needs one.
const NODES_COMPARED: usize = 200;
const DOMAINS_COMPARED: usize = 16;

type Member = (PodKey, ShapeId);

pub(super) struct Found {
    pub victims: Vec<PodKey>,
    /// For each member of the party, in its order.
    pub nodes: Vec<NodeId>,
}

/// What making room on one node costs. The cheapest node goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Damage {
    asked_to_stay: bool,
    breaks_gang: bool,
    top_priority: Option<i32>,
    pods: usize,
    dearest: Option<Price>,
}

impl Damage {
    fn of(victims: &Victims<'_>, first: usize) -> Self {
        let units = || victims.units[first..].iter().filter(|unit| !unit.pods.is_empty());
        Self {
            asked_to_stay: units().any(|unit| unit.price.asked_to_stay),
            breaks_gang: units().any(|unit| unit.price.breaks_gang),
            top_priority: units().map(|unit| unit.price.priority).max(),
            pods: units().map(|unit| unit.pods.len()).sum(),
            dearest: units().map(|unit| &unit.price).max().cloned(),
        }
    }
}

impl Engine {
    /// A complete plan, or nothing. Either way the engine is left as it was.
    pub(super) fn search(&mut self, party: &Party, claim: &Claim) -> Option<Found> {
        let mut fewest_victims = |anywhere: bool| {
            let domains = party.domains.iter().filter(|domain| domain.is_none() == anywhere);
            let plans = domains.filter_map(|domain| self.search_within(party, claim, domain));
            plans.take(DOMAINS_COMPARED).min_by_key(|found| found.victims.len())
        };
        fewest_victims(false).or_else(|| fewest_victims(true))
    }

    fn search_within(&mut self, party: &Party, claim: &Claim, domain: &Domain) -> Option<Found> {
        let mut victims = Victims::new(self, claim);
        let complete = self.make_quota_room(&mut victims, party)
            && self.make_node_room(&mut victims, party, domain)
            && self.spare_needless(&mut victims, party);
        let nodes = party
            .members
            .iter()
            .filter_map(|(key, _)| Some(self.fleet.node_of(self.pods[*key].seat?)))
            .collect();
        let victims = victims.finish(self);
        complete.then_some(Found { victims, nodes })
    }

    fn make_quota_room(&mut self, victims: &mut Victims<'_>, party: &Party) -> bool {
        while let Some(obstacle) = self.queues.obstacle(party.ask()) {
            let Bound::Resource { name, max, requested, .. } = obstacle.shortfall.bound else { return false };
            let helpful = self
                .charged_under(obstacle.queue)
                .filter(|&key| self.pods[key].pod.request.get(&name) > 0)
                .collect();
            let mut candidates = victims.rank(self, helpful).into_iter();
            let before = victims.units.len();
            while self.queues[obstacle.queue].allocated.get(&name) + requested > max {
                let Some(key) = candidates.next() else { return false };
                victims.take(self, key);
            }
            if victims.units.len() == before {
                return false;
            }
        }
        true
    }

    fn make_node_room(&mut self, victims: &mut Victims<'_>, party: &Party, domain: &Domain) -> bool {
        let mut rest = party.members.clone();
        self.seat_those_that_fit(&mut victims.trial, &mut rest, domain);
        while let Some(&member) = rest.first() {
            let before = rest.len();
            for node in self.cheapest_nodes(victims, member, domain, before) {
                // What a broken gang leaves elsewhere is free, and is used before anyone else is hurt.
                while rest.first().is_some_and(|next| next.1 == member.1)
                    && self.clear_node(victims, rest[0], node)
                {
                    let broke_gang = victims.units.last().is_some_and(|unit| unit.price.breaks_gang);
                    self.try_seat(&mut victims.trial, rest.remove(0).0, node);
                    if broke_gang {
                        self.seat_those_that_fit(&mut victims.trial, &mut rest, domain);
                    }
                }
            }
            if rest.len() == before {
                return false;
            }
            self.seat_those_that_fit(&mut victims.trial, &mut rest, domain);
        }
        true
    }

    fn cheapest_nodes(
        &mut self,
        victims: &mut Victims<'_>,
        member: Member,
        domain: &Domain,
        wanted: usize,
    ) -> Vec<NodeId> {
        let mut options: Vec<(Damage, NodeId)> = Vec::new();
        for node in self.fleet.candidates(member.1) {
            let mark = victims.mark();
            if self.is_in_domain(node, domain) && self.clear_node(victims, member, node) {
                options.push((Damage::of(victims, mark.units), node));
                victims.roll_back(self, mark);
            }
            if options.len() >= wanted + NODES_COMPARED {
                break;
            }
        }
        options.sort_by(|a, b| a.0.cmp(&b.0));
        options.into_iter().map(|(_, node)| node).collect()
    }

    /// Takes the fewest cheap victims with which a member fits a node. Takes none if that cannot be done.
    fn clear_node(&mut self, victims: &mut Victims<'_>, (key, shape): Member, node: NodeId) -> bool {
        let mark = victims.mark();
        let mut wanted = self.fleet.used(node).clone();
        wanted += &self.pods[key].pod.request;
        let short = wanted
            .saturating_sub(self.fleet.node(node).map_or(&Resources::default(), |node| &node.allocatable));
        let mut candidates = victims.rank(self, self.tenants(node).collect());
        // A queue can spare only so much, so that is not spent on pods that hold nothing that is short.
        candidates
            .sort_by_key(|&key| !short.iter().any(|(name, _)| self.pods[key].pod.request.get(name) > 0));
        let mut candidates = candidates.into_iter();
        while !self.fleet.fits(shape, node) {
            if !candidates.any(|key| victims.take(self, key)) {
                victims.roll_back(self, mark);
                return false;
            }
        }
        victims.spare(self, mark.units, |engine, _| engine.fleet.fits(shape, node));
        true
    }

    /// A victim that was taken for one member or one limit may have been made needless by a later one.
    fn spare_needless(&mut self, victims: &mut Victims<'_>, party: &Party) -> bool {
        let node_of =
            |engine: &Self, key: PodKey| engine.pods[key].seat.map(|seat| engine.fleet.node_of(seat));
        let mut by_node: FxHashMap<Option<NodeId>, Vec<Member>> = FxHashMap::default();
        party
            .members
            .iter()
            .for_each(|&member| by_node.entry(node_of(self, member.0)).or_default().push(member));
        victims.spare(self, 0, |engine, spared| {
            let nodes: Vec<Option<NodeId>> = spared.iter().map(|&key| node_of(engine, key)).collect();
            let mut neighbours = nodes.iter().filter_map(|node| by_node.get(node)).flatten();
            engine.is_within_max(party) && neighbours.all(|&member| engine.still_fits(member))
        });
        party.members.iter().all(|&member| self.still_fits(member))
    }

    /// Whether the queues of a party that is seated are within their `max` in what it requests.
    fn is_within_max(&self, party: &Party) -> bool {
        self.queues[party.home.queue].path.iter().map(|&key| &self.queues[key]).all(|queue| {
            queue
                .policy
                .max
                .iter()
                .all(|(name, max)| party.request.get(name) == 0 || queue.allocated.get(name) <= max)
        })
    }

    /// Whether a seated member could be seated where it is, given everyone else.
    pub(super) fn still_fits(&mut self, (key, shape): Member) -> bool {
        let Some(seat) = self.pods[key].seat else { return false };
        self.fleet.lift(seat);
        let fits = self.fleet.fits(shape, self.fleet.node_of(seat));
        self.fleet.restore(seat);
        fits
    }
}
