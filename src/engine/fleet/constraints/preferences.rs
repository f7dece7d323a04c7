//! Soft rules. They rank the nodes that fit, ahead of the partition's `nodeOrder`, and refuse none.
//!
//! Each kind of preference costs a node up to its weight. A node that costs nothing cannot be beaten,
//! which lets a search stop at the first such node.

use super::{
    classes::Class,
    counters::{CounterId, Counters, DomainCounts},
    node_sets::NodeSet,
    terms::Role,
    weights::{POD_AFFINITY_WEIGHT, SPREAD_WEIGHT},
};
use crate::engine::fleet::nodes::NodeId;

pub struct Preferences<'a> {
    set: &'a NodeSet,
    /// Weights per pod in a node's domain, with the best sum and the distance from it to the worst.
    affinity: Vec<(i64, &'a DomainCounts)>,
    best_affinity: i64,
    affinity_range: i64,
    /// With the fewest pods in any domain, and the sum of the distances from there to the most.
    spread: Vec<(u32, &'a DomainCounts)>,
    spread_range: i64,
}

impl<'a> Preferences<'a> {
    pub fn new(counters: &'a Counters, set: &'a NodeSet, class: Class<'_>, selecting: &[CounterId]) -> Self {
        let mut this = Self {
            set,
            affinity: Vec::new(),
            best_affinity: 0,
            affinity_range: 0,
            spread: Vec::new(),
            spread_range: 0,
        };
        let terms = class.counters();
        let own = class.key.constraints.preferred.iter().map(|(weight, _)| *weight).zip(terms.preferred);
        let others = selecting.iter().filter_map(|id| match counters.role(*id) {
            Role::Attracting(weight) => Some((weight, id)),
            _ => None,
        });
        for (weight, id) in own.chain(others) {
            let (weight, domains) = (i64::from(weight), counters.domains(*id));
            let extreme = weight * i64::from(domains.most());
            if extreme != 0 {
                this.best_affinity += extreme.max(0);
                this.affinity_range += extreme.abs();
                this.affinity.push((weight, domains));
            }
        }
        for (_, id) in
            class.key.constraints.spread.iter().zip(terms.spread).filter(|(spread, _)| !spread.required)
        {
            let domains = counters.domains(*id);
            let fewest = domains.fewest();
            this.spread_range += i64::from(domains.most() - fewest);
            this.spread.push((fewest, domains));
        }
        this
    }

    #[inline]
    pub fn cost(&self, node: NodeId) -> u32 {
        let mut cost = self.set.penalty(node);
        if !self.affinity.is_empty() {
            let pull = |(weight, domains): &(i64, &DomainCounts)| {
                weight * i64::from(domains.around(node).unwrap_or(0))
            };
            let shortfall = self.best_affinity - self.affinity.iter().map(pull).sum::<i64>();
            cost += share(POD_AFFINITY_WEIGHT, shortfall, self.affinity_range);
        }
        if !self.spread.is_empty() {
            let excess = |(fewest, domains): &(u32, &DomainCounts)| {
                Some(i64::from(domains.around(node)?.saturating_sub(*fewest)))
            };
            // A node without the label is worse than the fullest domain.
            let excess = self.spread.iter().map(excess).sum::<Option<i64>>();
            cost +=
                excess.map_or(SPREAD_WEIGHT + 1, |excess| share(SPREAD_WEIGHT, excess, self.spread_range));
        }
        cost
    }
}

/// Never rounds a shortfall down to nothing.
fn share(weight: u32, part: i64, whole: i64) -> u32 {
    if part == 0 { 0 } else { ((part as f64 / whole as f64 * f64::from(weight)) as u32).max(1) }
}
