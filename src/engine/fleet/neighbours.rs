//! The hard rules that depend on the pods around a node: topology spread, affinity and anti-affinity.

use super::{
    NodeId,
    shapes::{Shape, ShapeKey},
    tallies::{Domains, Role, Tallies, TallyId},
};
use crate::model::fleet::Cause;

/// A shape's tallies, by the kind of term that each serves.
pub struct Terms<'a> {
    pub affinity: &'a [TallyId],
    pub anti_affinity: &'a [TallyId],
    pub preferred: &'a [TallyId],
    pub spread: &'a [TallyId],
}

impl<'a> Terms<'a> {
    pub fn of(key: &ShapeKey, shape: &'a Shape) -> Self {
        let (affinity, rest) = shape.tallies.split_at(key.constraints.affinity.len());
        let (anti_affinity, rest) = rest.split_at(key.constraints.anti_affinity.len());
        let (preferred, spread) = rest.split_at(key.constraints.preferred.len());
        Self { affinity, anti_affinity, preferred, spread }
    }
}

/// What one shape demands of the counts around a node, as they stand now.
#[derive(Default)]
pub struct Neighbours<'a>(Vec<(&'a Domains, CountRule)>);

enum CountRule {
    AtMost(u32),
    AtLeast(u32),
    Nobody(Cause),
}

impl<'a> Neighbours<'a> {
    /// `concerning` are the tallies of placed pods' terms that select the shape.
    pub fn new(tallies: &'a Tallies, key: &ShapeKey, shape: &Shape, concerning: &[TallyId]) -> Self {
        let terms = Terms::of(key, shape);
        let selects_itself = |id: &TallyId| {
            tallies.key(*id).is_some_and(|tally| tally.selects(key.persona(), &tallies.namespaces))
        };
        let mut demands = Vec::new();

        for (spread, id) in
            key.constraints.spread.iter().zip(terms.spread).filter(|(spread, _)| spread.required)
        {
            let domains = tallies.domains(*id);
            let fewest = if domains.total < spread.min_domains as usize { 0 } else { domains.fewest() };
            let most = fewest.saturating_add(spread.max_skew).saturating_sub(selects_itself(id).into());
            demands.push((domains, CountRule::AtMost(most)));
        }

        // The first of a group of pods that want each other has nobody to join.
        let is_first = terms.affinity.iter().all(|id| tallies.domains(*id).is_empty() && selects_itself(id));
        demands.extend(
            terms.affinity.iter().map(|id| (tallies.domains(*id), CountRule::AtLeast((!is_first).into()))),
        );

        let own = terms.anti_affinity.iter().map(|id| (id, Cause::PodAntiAffinity));
        let forbidding = concerning.iter().filter(|id| tallies.role(**id) == Role::Forbidding);
        for (id, cause) in own.chain(forbidding.map(|id| (id, Cause::ExistingAntiAffinity))) {
            demands.push((tallies.domains(*id), CountRule::Nobody(cause)));
        }
        Self(demands)
    }

    #[inline]
    pub fn objection(&self, node: NodeId) -> Option<Cause> {
        self.0.iter().find_map(|(domains, demand)| match (demand, domains.around(node)) {
            (CountRule::AtMost(_), None) => Some(Cause::SpreadLabel),
            (CountRule::AtMost(most), Some(count)) if count > *most => Some(Cause::Spread),
            (CountRule::AtLeast(least), count) if count < Some(*least) => Some(Cause::PodAffinity),
            (CountRule::Nobody(cause), Some(1..)) => Some(cause.clone()),
            _ => None,
        })
    }

    /// Whether some pods leaving could satisfy the demands. None can give the node a label.
    pub fn could_allow(&self, node: NodeId) -> bool {
        self.0
            .iter()
            .all(|(domains, demand)| matches!(demand, CountRule::Nobody(_)) || domains.around(node).is_some())
    }
}
