//! The terms of inter-pod affinity and topology spread, as tests of pods.

use rustc_hash::FxHashMap;

use super::node_sets::NodeSetId;
use crate::{
    engine::fleet::collections::{RequiredLabel, required_label},
    model::{
        Labels, Name, Pod, PodPhase, Selector,
        fleet::{Constraints, NamespaceScope, PodTerm},
    },
};

/// What a placed pod's required affinity weighs among a newcomer's preferences, as in kube-scheduler.
const REQUIRED_AFFINITY_WEIGHT: i32 = 1;

/// A pod or an equivalence class, as a term sees it.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    /// `None` if the class leaves it out.
    pub namespace: Option<&'a Name>,
    pub labels: &'a Labels,
    /// The keys of the labels whose values the class leaves out.
    pub omitted: &'a [Name],
}

/// What a counter counts, and the node label that divides the count into domains.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CounterKey {
    pub role: Role,
    /// A pod must pass all of them. With none, no pod passes.
    pub tests: Vec<(NamespaceScope, Selector)>,
    pub topology_key: Name,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    /// Counts the pods that pass the tests.
    Selected,
    /// Counts those of them that are not terminating and are on the nodes of a set.
    Spread(NodeSetId),
    /// Counts the pods whose required anti-affinity has the tests.
    Repelling,
    /// Counts the pods whose affinity of this weight has the tests. Anti-affinity weighs less than zero.
    Attracting(i32),
}

impl CounterKey {
    pub fn new(role: Role, terms: &[PodTerm], topology_key: &Name) -> Self {
        let tests = terms.iter().map(|term| Some((term.namespaces.clone(), term.selector.clone()?)));
        Self {
            role,
            tests: tests.collect::<Option<_>>().unwrap_or_default(),
            topology_key: topology_key.clone(),
        }
    }

    pub fn of_term(role: Role, term: &PodTerm) -> Self {
        Self::new(role, std::slice::from_ref(term), &term.topology_key)
    }

    /// Whether it counts the pods that have the term, rather than those that the term selects.
    pub fn counts_owners(&self) -> bool {
        matches!(self.role, Role::Repelling | Role::Attracting(_))
    }

    pub fn required_label(&self) -> Option<RequiredLabel<'_>> {
        required_label(self.tests.iter().flat_map(|(_, selector)| &selector.0))
    }

    /// What a class leaves out is taken to match, so that no anti-affinity is ever broken.
    pub fn selects(&self, who: Subject<'_>, namespaces: &NamespaceLabels) -> bool {
        let passes = |(scope, selector): &(NamespaceScope, Selector)| {
            selector.0.iter().all(|test| test.matches(who.labels) || who.omitted.contains(&test.key))
                && who.namespace.is_none_or(|name| scope.covers(name, namespaces.of(name)))
        };
        !self.tests.is_empty() && self.tests.iter().all(passes)
    }

    pub fn counts(&self, pod: &Pod, namespaces: &NamespaceLabels) -> bool {
        let who = Subject { namespace: Some(&pod.id.namespace), labels: &pod.labels, omitted: &[] };
        (self.role == Role::Selected || pod.phase == PodPhase::Active) && self.selects(who, namespaces)
    }
}

#[derive(Clone, Default)]
pub struct NamespaceLabels {
    by_name: FxHashMap<Name, Labels>,
    none: Labels,
}

impl NamespaceLabels {
    pub fn of(&self, name: &str) -> &Labels {
        self.by_name.get(name).unwrap_or(&self.none)
    }

    pub fn set(&mut self, name: &str, labels: Option<Labels>) {
        match labels {
            Some(labels) => self.by_name.insert(name.into(), labels),
            None => self.by_name.remove(name),
        };
    }
}

/// The terms of a placed pod that also apply to the pods that come after it.
pub fn symmetric_terms(constraints: &Constraints) -> impl Iterator<Item = (Role, &PodTerm)> {
    let repelling = constraints.anti_affinity.iter().map(|term| (Role::Repelling, term));
    let required = constraints.affinity.iter().map(|term| (Role::Attracting(REQUIRED_AFFINITY_WEIGHT), term));
    repelling
        .chain(required)
        .chain(constraints.preferred.iter().map(|(weight, term)| (Role::Attracting(*weight), term)))
}
