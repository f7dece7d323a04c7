//! Working out on which nodes room is worth holding.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::{
    engine::{
        Engine,
        fleet::{NodeId, ShapeId},
        ledger::Trial,
        party::{Domain, Party},
        records::{LineKey, PodKey},
    },
    model::{Name, Pod, Timestamp},
};

/// How many nodes, beyond four for each member, how many domains and how many shapes a plan looks at.
const SPARE_NODES: usize = 100;
const DOMAINS: usize = 16;
const SHAPES: usize = 16;

pub(super) struct HeldRoom {
    pub line: LineKey,
    pub members: Vec<(Arc<Pod>, Name)>,
    /// Known if every pod in the way has a deadline.
    pub expected_start: Option<Timestamp>,
}

impl Engine {
    /// What can never fit holds nothing.
    pub(super) fn is_feasible(&mut self, line: LineKey) -> bool {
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
    pub(super) fn plan_room(
        &mut self,
        line: LineKey,
        party: &Party,
        preferred: &[Name],
        anywhere: bool,
    ) -> Option<HeldRoom> {
        let mut nodes: Vec<NodeId> = preferred.iter().filter_map(|name| self.fleet.find_node(name)).collect();
        if anywhere {
            let mut shapes: Vec<ShapeId> = party.members.iter().map(|(_, shape)| *shape).collect();
            shapes.dedup();
            let mut seen: FxHashSet<NodeId> = nodes.iter().copied().collect();
            for shape in shapes.into_iter().take(SHAPES) {
                nodes.extend(self.fleet.candidates(shape).into_iter().filter(|&node| seen.insert(node)));
            }
        }
        // A preference for one domain is not worth waiting for.
        let domains = if party.domains.contains(&None) { &[None][..] } else { &party.domains };
        let values: FxHashSet<&Name> = match domains {
            [Some((key, _)), ..] => {
                nodes.iter().filter_map(|&node| self.fleet.node(node)?.labels.get(key)).collect()
            }
            _ => FxHashSet::default(),
        };
        let has_nodes = |domain: &&Domain| domain.as_ref().is_none_or(|(_, value)| values.contains(value));
        let domains: Vec<&Domain> = domains.iter().filter(has_nodes).take(DOMAINS).collect();
        domains.into_iter().find_map(|domain| self.plan_within(line, party, &nodes, domain))
    }

    fn plan_within(
        &mut self,
        line: LineKey,
        party: &Party,
        nodes: &[NodeId],
        domain: &Domain,
    ) -> Option<HeldRoom> {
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
        Some(HeldRoom { line, members: members?, expected_start })
    }
}
