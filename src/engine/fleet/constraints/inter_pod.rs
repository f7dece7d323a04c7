//! The hard rules that depend on the pods around a node: topology spread, affinity and anti-affinity.

use super::{
    classes::Class,
    counters::{CounterId, Counters, DomainCounts},
    terms::Role,
};
use crate::{engine::fleet::nodes::NodeId, model::fleet::Cause};

/// What one class requires of the pod counts in a node's domains, given the present counts.
#[derive(Default)]
pub struct InterPodFilter<'a>(Vec<(&'a DomainCounts, CountRule)>);

enum CountRule {
    AtMost(u32),
    AtLeast(u32),
    Zero(Cause),
}

impl<'a> InterPodFilter<'a> {
    /// `selecting` are the counters of placed pods' terms that select the class.
    pub fn new(counters: &'a Counters, class: Class<'_>, selecting: &[CounterId]) -> Self {
        let terms = class.counters();
        let selects_itself = |id: &CounterId| counters.selects(*id, class.key.subject());
        let mut rules = Vec::new();

        for (spread, id) in
            class.key.constraints.spread.iter().zip(terms.spread).filter(|(spread, _)| spread.required)
        {
            let domains = counters.domains(*id);
            let fewest = if domains.total() < spread.min_domains as usize { 0 } else { domains.fewest() };
            let most = fewest.saturating_add(spread.max_skew).saturating_sub(selects_itself(id).into());
            rules.push((domains, CountRule::AtMost(most)));
        }

        // The first of a group of pods that want each other has nobody to join.
        let is_first = terms.affinity.iter().all(|id| counters.domains(*id).is_empty() && selects_itself(id));
        rules.extend(
            terms.affinity.iter().map(|id| (counters.domains(*id), CountRule::AtLeast((!is_first).into()))),
        );

        let own = terms.anti_affinity.iter().map(|id| (id, Cause::PodAntiAffinity));
        let repelling = selecting.iter().filter(|id| counters.role(**id) == Role::Repelling);
        for (id, cause) in own.chain(repelling.map(|id| (id, Cause::ExistingAntiAffinity))) {
            rules.push((counters.domains(*id), CountRule::Zero(cause)));
        }
        Self(rules)
    }

    #[inline]
    pub fn refusal(&self, node: NodeId) -> Option<Cause> {
        self.0.iter().find_map(|(domains, rule)| match (rule, domains.around(node)) {
            (CountRule::AtMost(_), None) => Some(Cause::SpreadLabel),
            (CountRule::AtMost(most), Some(count)) if count > *most => Some(Cause::Spread),
            (CountRule::AtLeast(least), count) if count < Some(*least) => Some(Cause::PodAffinity),
            (CountRule::Zero(cause), Some(1..)) => Some(cause.clone()),
            _ => None,
        })
    }

    /// Whether some pods leaving could satisfy the rules. None can give the node a label.
    pub fn could_allow(&self, node: NodeId) -> bool {
        self.0
            .iter()
            .all(|(domains, rule)| matches!(rule, CountRule::Zero(_)) || domains.around(node).is_some())
    }
}
