//! Counts of pods per topology domain, for inter-pod affinity and topology spread.
//!
//! A counter counts either the pods that a waiting pod's term selects, or the placed pods that have a term.
//! Its counts by node are authoritative. Those by domain are derived, and are dropped when a node changes.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{
    node_sets::{NodeSet, NodeSets},
    terms::{CounterKey, NamespaceLabels, Role, Subject, symmetric_terms},
};
use crate::{
    engine::fleet::{
        collections::{RequiredLabel, SelectorIndex, count, set_member_of},
        interned::Interned,
        nodes::{AllocationId, NodeId, Nodes},
        topology::{DomainId, LabelIndex, Topology},
    },
    model::{Labels, Name, Pod},
};

slotmap::new_key_type! { pub struct CounterId; }

pub type CounterIds = SmallVec<[CounterId; 2]>;

/// How many label keys placed pods are indexed by. Past it the indexes start afresh.
const MOST_INDEXED_KEYS: usize = 32;

#[derive(Clone, Default)]
struct Counter {
    by_node: FxHashMap<NodeId, u32>,
    domains: Option<DomainCounts>,
}

/// A counter by domain.
#[derive(Clone)]
pub struct DomainCounts {
    label: Arc<LabelIndex>,
    scope: Option<Arc<NodeSet>>,
    /// How many domains have a node in scope. Known only for a spread.
    total: usize,
    /// Free of zeros.
    counts: FxHashMap<DomainId, u32>,
}

impl DomainCounts {
    /// The count in a node's domain, or `None` if it lacks the label.
    #[inline]
    pub fn around(&self, node: NodeId) -> Option<u32> {
        self.label.domain_of(node).map(|domain| self.counts.get(&domain).copied().unwrap_or(0))
    }

    pub fn most(&self) -> u32 {
        self.counts.values().copied().max().unwrap_or(0)
    }

    pub fn fewest(&self) -> u32 {
        if self.counts.len() < self.total { 0 } else { self.counts.values().copied().min().unwrap_or(0) }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    fn sum(&self, by_node: &FxHashMap<NodeId, u32>) -> FxHashMap<DomainId, u32> {
        let mut counts = FxHashMap::default();
        for (domain, pods) in
            by_node.iter().filter_map(|(node, pods)| Some((self.counted_domain(*node)?, pods)))
        {
            *counts.entry(domain).or_default() += pods;
        }
        counts
    }

    fn counted_domain(&self, node: NodeId) -> Option<DomainId> {
        let in_scope = self.scope.as_ref().is_none_or(|scope| scope.contains(node));
        self.label.domain_of(node).filter(|_| in_scope)
    }
}

#[derive(Clone, Default)]
pub struct Counters {
    namespaces: NamespaceLabels,
    table: Interned<CounterId, CounterKey, Counter>,
    /// The counters of waiting pods' terms, which may select a new allocation.
    of_waiting: SelectorIndex<CounterId>,
    /// The counters of placed pods' terms, which may select a waiting pod.
    of_placed: SelectorIndex<CounterId>,
    /// The counters that each allocation belongs to, if any. Some may have been dropped since.
    memberships: FxHashMap<AllocationId, CounterIds>,
    /// Allocations by label, for the keys that terms have required.
    by_label: FxHashMap<Name, FxHashMap<Name, FxHashSet<AllocationId>>>,
}

impl Counters {
    /// Starts, or shares, a count of the pods that `key` selects.
    pub fn acquire(&mut self, key: CounterKey, nodes: &Nodes) -> CounterId {
        let (id, is_new) = self.share(key);
        let key = self.table[id].key.clone();
        if is_new && !key.tests.is_empty() {
            for member in self.allocations_with(key.required_label(), nodes) {
                let allocation = &nodes[member];
                if key.counts(&allocation.pod, &self.namespaces) && !self.of(member).contains(&id) {
                    let ids = self.memberships.entry(member).or_default();
                    ids.retain(|known| self.table.get(*known).is_some());
                    ids.push(id);
                    if !allocation.suspended {
                        count(&mut self.table[id].value.by_node, allocation.node, true);
                    }
                }
            }
        }
        id
    }

    fn share(&mut self, key: CounterKey) -> (CounterId, bool) {
        if let Some(id) = self.table.share(&key) {
            return (id, false);
        }
        let id = self.table.insert(key, Counter::default());
        let key = self.table[id].key.clone();
        self.index_counter(id, &key, true);
        (id, true)
    }

    pub fn release(&mut self, id: CounterId) {
        if let Some(entry) = self.table.release(id) {
            self.index_counter(id, &entry.key, false);
        }
    }

    fn index_counter(&mut self, id: CounterId, key: &CounterKey, present: bool) {
        let index = if key.counts_owners() { &mut self.of_placed } else { &mut self.of_waiting };
        index.set(key.required_label(), &id, present);
    }

    fn allocations_with(&mut self, label: Option<RequiredLabel<'_>>, nodes: &Nodes) -> Vec<AllocationId> {
        let Some((key, values)) = label else { return nodes.allocations().map(|(id, _)| id).collect() };
        if self.by_label.len() >= MOST_INDEXED_KEYS && !self.by_label.contains_key(key) {
            self.by_label.clear();
        }
        let by_value = self.by_label.entry(key.clone()).or_insert_with(|| {
            let mut by_value = FxHashMap::default();
            for (id, value) in nodes.allocations().filter_map(|(id, it)| Some((id, it.pod.labels.get(key)?)))
            {
                set_member_of(&mut by_value, value, &id, true);
            }
            by_value
        });
        values.iter().filter_map(|value| by_value.get(value)).flatten().copied().collect()
    }

    /// Finds the counters that a suspended allocation belongs to. It is not counted in them yet.
    pub fn add(&mut self, id: AllocationId, pod: &Pod) {
        self.index_allocation(id, pod, true);
        let mut ids = CounterIds::new();
        if !self.of_waiting.is_empty() {
            let candidates = self.of_waiting.candidates(&pod.labels).copied();
            ids.extend(candidates.filter(|id| self.table[*id].key.counts(pod, &self.namespaces)));
        }
        for (role, term) in symmetric_terms(&pod.constraints) {
            ids.push(self.share(CounterKey::of_term(role, term)).0);
        }
        if !ids.is_empty() {
            self.memberships.insert(id, ids);
        }
    }

    /// Undoes [`Self::add`], for a suspended allocation.
    pub fn remove(&mut self, id: AllocationId, pod: &Pod) {
        self.index_allocation(id, pod, false);
        for id in self.memberships.remove(&id).unwrap_or_default() {
            if self.key(id).is_some_and(|key| key.counts_owners()) {
                self.release(id);
            }
        }
    }

    fn index_allocation(&mut self, id: AllocationId, pod: &Pod, present: bool) {
        for (key, by_value) in &mut self.by_label {
            if let Some(value) = pod.labels.get(key) {
                set_member_of(by_value, value, &id, present);
            }
        }
    }

    /// Counts an allocation in or out.
    pub fn count(&mut self, id: AllocationId, node: NodeId, up: bool) {
        for id in self.memberships.get(&id).into_iter().flatten() {
            let Some(counter) = self.table.get_mut(*id).map(|entry| &mut entry.value) else { continue };
            count(&mut counter.by_node, node, up);
            if let Some(domains) = &mut counter.domains
                && let Some(domain) = domains.counted_domain(node)
            {
                count(&mut domains.counts, domain, up);
            }
        }
    }

    /// Returns whether some term may now select other pods, so that the namespace's must be added again.
    pub fn relabel_namespace(&mut self, name: &str, labels: Option<Labels>) -> bool {
        let old = self.namespaces.of(name).clone();
        self.namespaces.set(name, labels);
        let mut scopes = self.table.iter().flat_map(|(_, entry)| &entry.key.tests).map(|(scope, _)| scope);
        old != *self.namespaces.of(name)
            && scopes.any(|scope| scope.selector.as_ref().is_some_and(|selector| !selector.0.is_empty()))
    }

    pub fn namespaces(&self) -> &NamespaceLabels {
        &self.namespaces
    }

    /// The counters that an allocation belongs to, and perhaps some that have been dropped.
    pub fn of(&self, id: AllocationId) -> &[CounterId] {
        self.memberships.get(&id).map_or(&[], |ids| ids)
    }

    pub fn key(&self, id: CounterId) -> Option<&Arc<CounterKey>> {
        self.table.get(id).map(|entry| &entry.key)
    }

    pub fn role(&self, id: CounterId) -> Role {
        self.table[id].key.role
    }

    pub fn selects(&self, id: CounterId, who: Subject<'_>) -> bool {
        self.table[id].key.selects(who, &self.namespaces)
    }

    /// The counters of placed pods' terms that select a waiting pod.
    pub fn selecting(&self, who: Subject<'_>) -> CounterIds {
        if self.of_placed.is_empty() {
            return CounterIds::new();
        }
        let by_omitted = who.omitted.iter().flat_map(|key| self.of_placed.requiring(key));
        let candidates = self.of_placed.candidates(who.labels).chain(by_omitted).copied();
        candidates.filter(|id| self.selects(*id, who)).collect()
    }

    /// A node has changed.
    pub fn invalidate(&mut self) {
        self.table.values_mut().for_each(|counter| counter.domains = None);
    }

    /// Makes [`Self::domains`] ready.
    pub fn prepare(&mut self, id: CounterId, nodes: &Nodes, topology: &mut Topology, sets: &mut NodeSets) {
        let entry = &mut self.table[id];
        if entry.value.domains.is_some() {
            return;
        }
        let label = topology.label(nodes, &entry.key.topology_key);
        let scope = match entry.key.role {
            Role::Spread(set) => Some(sets.get(set, nodes, topology).clone()),
            _ => None,
        };
        let total = scope.as_ref().map_or(0, |scope| label.domains_in(scope.bits()));
        let mut domains = DomainCounts { label, scope, total, counts: FxHashMap::default() };
        domains.counts = domains.sum(&entry.value.by_node);
        entry.value.domains = Some(domains);
    }

    pub fn domains(&self, id: CounterId) -> &DomainCounts {
        self.table[id].value.domains.as_ref().expect("a counter is prepared before it is read")
    }

    pub fn check_invariants(&self, nodes: &Nodes) {
        assert!(self.memberships.keys().all(|id| nodes.has_allocation(*id)), "a discarded pod is counted");
        for (_, entry) in self.table.iter() {
            let (key, counter, mut by_node) = (&*entry.key, &entry.value, FxHashMap::default());
            for (_, allocation) in nodes.allocations().filter(|(_, it)| !it.suspended) {
                let terms = symmetric_terms(&allocation.pod.constraints);
                let owned = terms.filter(|(role, term)| CounterKey::of_term(*role, term) == *key).count();
                let selected = !key.counts_owners() && key.counts(&allocation.pod, &self.namespaces);
                (0..owned + usize::from(selected)).for_each(|_| count(&mut by_node, allocation.node, true));
            }
            assert_eq!(counter.by_node, by_node, "pod counts by node");
            if let Some(domains) = &counter.domains {
                assert_eq!(domains.counts, domains.sum(&by_node), "pod counts by domain");
            }
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.table.is_empty() && self.of_waiting.is_empty() && self.of_placed.is_empty()
    }
}
