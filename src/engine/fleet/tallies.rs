//! Counts of pods per topology domain, for inter-pod affinity and topology spread.
//!
//! A tally counts either the pods that a waiting pod's term selects, or the placed pods that carry a term.
//! Its counts by node are the truth. Those by domain follow them, and are made afresh after a node changes.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::SlotMap;
use smallvec::SmallVec;

use super::{
    NodeId, SeatId,
    anchors::{Anchor, Anchors, anchor_of, count, file_under},
    classes::{ClassId, Classes, Members},
    index::{Column, Domain, NodeIndex},
    interned::Interned,
    nodes::Nodes,
    seats::Seat,
    shapes::{Hidden, Persona},
};
use crate::model::{
    Labels, Name, Pod, PodPhase, Selector,
    fleet::{Constraints, NamespaceScope, PodTerm},
};

slotmap::new_key_type! { pub struct TallyId; }

pub type TallyIds = SmallVec<[TallyId; 2]>;

/// What a placed pod's required affinity weighs among a newcomer's preferences, as in kube-scheduler.
const REQUIRED_AFFINITY_WEIGHT: i32 = 1;
/// How many label keys placed pods are indexed by. Past it the indexes start afresh.
const MOST_INDEXED_KEYS: usize = 32;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TallyKey {
    pub role: Role,
    /// A pod must pass all of them. With none, no pod passes.
    pub tests: Vec<(NamespaceScope, Selector)>,
    pub topology_key: Name,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    /// Counts the pods that pass the tests.
    Selected,
    /// Counts those of them that are not terminating and are on the nodes of a class.
    Spread(ClassId),
    /// Counts the pods that forbid their domain to any that passes the tests.
    Forbidding,
    /// Counts the pods that draw to their domain, with this weight, any that passes the tests.
    Drawing(i32),
}

impl TallyKey {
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

    fn counts_carriers(&self) -> bool {
        matches!(self.role, Role::Forbidding | Role::Drawing(_))
    }

    fn anchor(&self) -> Option<Anchor<'_>> {
        let requirements = self.tests.iter().flat_map(|(_, selector)| &selector.0);
        anchor_of(requirements.filter(|requirement| Hidden::of_key(&requirement.key).is_empty()))
    }

    /// A label that a shape hides is taken to pass, so that nothing forbidden is ever allowed.
    pub fn selects(&self, who: Persona<'_>, namespaces: &NamespaceLabels) -> bool {
        let passes = |(scope, selector): &(NamespaceScope, Selector)| {
            selector.0.iter().all(|test| test.matches(who.labels) || who.hidden.hides(&test.key))
                && scope.covers(who.namespace, namespaces.of(who.namespace))
        };
        !self.tests.is_empty() && self.tests.iter().all(passes)
    }

    fn counts(&self, pod: &Pod, namespaces: &NamespaceLabels) -> bool {
        (self.role == Role::Selected || pod.phase == PodPhase::Active) && self.selects(pod.into(), namespaces)
    }
}

#[derive(Default)]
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

#[derive(Default)]
struct Tally {
    by_node: FxHashMap<NodeId, u32>,
    domains: Option<Domains>,
}

/// A tally by domain.
pub struct Domains {
    column: Arc<Column>,
    scope: Option<Arc<Members>>,
    /// How many domains have a node in scope. Known only for a spread.
    pub total: usize,
    /// Free of zeros.
    counts: FxHashMap<Domain, u32>,
}

impl Domains {
    /// The count in a node's domain, or `None` if it lacks the label.
    #[inline]
    pub fn around(&self, node: NodeId) -> Option<u32> {
        self.column.domain_of(node).map(|domain| self.counts.get(&domain).copied().unwrap_or(0))
    }

    pub fn most(&self) -> u32 {
        self.counts.values().copied().max().unwrap_or(0)
    }

    pub fn fewest(&self) -> u32 {
        if self.counts.len() < self.total { 0 } else { self.counts.values().copied().min().unwrap_or(0) }
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    fn counted_domain(&self, node: NodeId) -> Option<Domain> {
        let in_scope = self.scope.as_ref().is_none_or(|scope| scope.nodes.contains(node.index()));
        self.column.domain_of(node).filter(|_| in_scope)
    }
}

#[derive(Default)]
pub struct Tallies {
    pub namespaces: NamespaceLabels,
    table: Interned<TallyId, TallyKey, Tally>,
    /// The tallies that a new seat may belong to.
    selecting: Anchors<TallyId>,
    /// The tallies of carried terms, which may concern a newcomer.
    carried: Anchors<TallyId>,
    /// Seats by label, for the keys that tallies have been anchored at.
    seats_by_label: FxHashMap<Name, FxHashMap<Name, FxHashSet<SeatId>>>,
}

impl Tallies {
    pub fn key(&self, id: TallyId) -> Option<&Arc<TallyKey>> {
        self.table.get(id).map(|entry| &entry.key)
    }

    /// Starts, or shares, a count of the pods that `key` selects.
    pub fn acquire(&mut self, key: TallyKey, seats: &mut SlotMap<SeatId, Seat>) -> TallyId {
        let (id, is_new) = self.share(key);
        let key = self.table[id].key.clone();
        if is_new && !key.tests.is_empty() {
            for seat in self.seats_under(key.anchor(), seats) {
                let seat = &mut seats[seat];
                if key.counts(&seat.pod, &self.namespaces) && !seat.tallies.contains(&id) {
                    seat.tallies.retain(|known| self.table.get(*known).is_some());
                    seat.tallies.push(id);
                    if !seat.lifted {
                        self.count(&[id], seat.node, true);
                    }
                }
            }
        }
        id
    }

    fn share(&mut self, key: TallyKey) -> (TallyId, bool) {
        if let Some(id) = self.table.share(&key) {
            return (id, false);
        }
        let id = self.table.insert(key, Tally::default());
        let key = self.table[id].key.clone();
        self.file(id, &key, true);
        (id, true)
    }

    pub fn release(&mut self, id: TallyId) {
        if let Some(entry) = self.table.release(id) {
            self.file(id, &entry.key, false);
        }
    }

    fn file(&mut self, id: TallyId, key: &TallyKey, present: bool) {
        let anchors = if key.counts_carriers() { &mut self.carried } else { &mut self.selecting };
        anchors.file(key.anchor(), &id, present);
    }

    fn seats_under(&mut self, anchor: Option<Anchor<'_>>, seats: &SlotMap<SeatId, Seat>) -> Vec<SeatId> {
        let Some((key, values)) = anchor else { return seats.keys().collect() };
        if self.seats_by_label.len() >= MOST_INDEXED_KEYS && !self.seats_by_label.contains_key(key) {
            self.seats_by_label.clear();
        }
        let by_value = self.seats_by_label.entry(key.clone()).or_insert_with(|| {
            let mut by_value = FxHashMap::default();
            for (id, value) in seats.iter().filter_map(|(id, seat)| Some((id, seat.pod.labels.get(key)?))) {
                file_under(&mut by_value, value, &id, true);
            }
            by_value
        });
        values.iter().filter_map(|value| by_value.get(value)).flatten().copied().collect()
    }

    /// The tallies that a seat belongs to. It is not counted in them yet.
    pub fn enrol(&mut self, seat: SeatId, pod: &Pod) -> TallyIds {
        self.index_seat(seat, pod, true);
        let mut ids = TallyIds::new();
        if !self.selecting.is_empty() {
            let candidates = self.selecting.candidates(&pod.labels).copied();
            ids.extend(candidates.filter(|id| self.table[*id].key.counts(pod, &self.namespaces)));
        }
        for (role, term) in carried_terms(&pod.constraints) {
            ids.push(self.share(TallyKey::of_term(role, term)).0);
        }
        ids
    }

    /// Undoes [`Self::enrol`], for a seat that is no longer counted.
    pub fn withdraw(&mut self, seat: SeatId, pod: &Pod, ids: &[TallyId]) {
        self.index_seat(seat, pod, false);
        for id in ids {
            if self.key(*id).is_some_and(|key| key.counts_carriers()) {
                self.release(*id);
            }
        }
    }

    fn index_seat(&mut self, seat: SeatId, pod: &Pod, present: bool) {
        for (key, by_value) in &mut self.seats_by_label {
            if let Some(value) = pod.labels.get(key) {
                file_under(by_value, value, &seat, present);
            }
        }
    }

    /// Counts a pod on a node in or out. Tallies that have since been dropped are passed over.
    pub fn count(&mut self, ids: &[TallyId], node: NodeId, up: bool) {
        for id in ids {
            let Some(tally) = self.table.get_mut(*id).map(|entry| &mut entry.value) else { continue };
            count(&mut tally.by_node, node, up);
            if let Some(domains) = &mut tally.domains
                && let Some(domain) = domains.counted_domain(node)
            {
                count(&mut domains.counts, domain, up);
            }
        }
    }

    /// The tallies of placed pods' terms that select a newcomer.
    pub fn concerning(&self, who: Persona<'_>) -> TallyIds {
        if self.carried.is_empty() {
            return TallyIds::new();
        }
        let candidates = self.carried.candidates(who.labels).copied();
        candidates.filter(|id| self.table[*id].key.selects(who, &self.namespaces)).collect()
    }

    pub fn select_by_namespace_label(&self) -> bool {
        let mut scopes = self.table.keys().flat_map(|key| &key.tests).map(|(scope, _)| scope);
        scopes.any(|scope| scope.selector.as_ref().is_some_and(|selector| !selector.0.is_empty()))
    }

    pub fn forget_domains(&mut self) {
        self.table.values_mut().for_each(|tally| tally.domains = None);
    }

    /// Makes [`Self::domains`] ready.
    pub fn prepare(&mut self, id: TallyId, nodes: &Nodes, index: &mut NodeIndex, classes: &mut Classes) {
        let entry = &mut self.table[id];
        if entry.value.domains.is_some() {
            return;
        }
        let column = index.column(nodes, &entry.key.topology_key);
        let scope = match entry.key.role {
            Role::Spread(class) => Some(classes.members(class, nodes, index).clone()),
            _ => None,
        };
        let total = scope.as_ref().map_or(0, |scope| column.domains_in(&scope.nodes));
        let mut domains = Domains { column, scope, total, counts: FxHashMap::default() };
        for (node, pods) in &entry.value.by_node {
            if let Some(domain) = domains.counted_domain(*node) {
                *domains.counts.entry(domain).or_default() += pods;
            }
        }
        entry.value.domains = Some(domains);
    }

    pub fn domains(&self, id: TallyId) -> &Domains {
        self.table[id].value.domains.as_ref().expect("a tally is prepared before it is read")
    }

    pub fn role(&self, id: TallyId) -> Role {
        self.table[id].key.role
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.table.is_empty() && self.selecting.is_empty() && self.carried.is_empty()
    }
}

/// The terms of a placed pod that bear on later ones.
pub fn carried_terms(constraints: &Constraints) -> impl Iterator<Item = (Role, &PodTerm)> {
    let forbidding = constraints.anti_affinity.iter().map(|term| (Role::Forbidding, term));
    let required = constraints.affinity.iter().map(|term| (Role::Drawing(REQUIRED_AFFINITY_WEIGHT), term));
    forbidding
        .chain(required)
        .chain(constraints.preferred.iter().map(|(weight, term)| (Role::Drawing(*weight), term)))
}
