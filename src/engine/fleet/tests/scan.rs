//! Kubernetes' rules, storage apart, applied the slow way: to plain lists, with no index of any kind.

use std::collections::BTreeMap;

use super::*;
use crate::model::{
    PodPhase,
    fleet::{Spread, Taint},
};

pub struct Scan<'a> {
    pub tree: &'a Tree,
    pub nodes: &'a BTreeMap<Name, Arc<Node>>,
    pub namespaces: &'a BTreeMap<Name, Labels>,
    /// The pods whose node is present.
    pub placed: Vec<(&'a Node, &'a Pod)>,
}

impl Scan<'_> {
    pub fn used(&self, node: &Node) -> Resources {
        let mut used = Resources::default();
        self.on(node).for_each(|pod| used += &pod.request);
        used
    }

    pub fn fits(&self, partition: Option<&Name>, pod: &Pod, node: &Node) -> bool {
        let (wants, used) = (&*pod.constraints, self.used(node));
        let mut ports = self.on(node).flat_map(|other| &other.constraints.host_ports);
        let repels = |owner: &Pod, other: &Pod, there: &Node| {
            owner
                .constraints
                .anti_affinity
                .iter()
                .any(|term| self.selects(term, other) && near(&term.topology_key, node, there))
        };
        self.is_in(partition, node)
            && (!node.unschedulable || wants.nodes.tolerates(&Taint::CORDON))
            && wants.nodes.blocking_taint(node).is_none()
            && wants.nodes.selects(node)
            && pod.request.iter().all(|(name, amount)| used.get(name) + amount <= node.allocatable.get(name))
            && !ports.any(|taken| wants.host_ports.iter().any(|port| port.clashes_with(taken)))
            && !self
                .placed
                .iter()
                .any(|(there, other)| repels(pod, other, there) || repels(other, pod, there))
            && self.has_company(pod, node)
            && wants
                .spread
                .iter()
                .all(|spread| !spread.required || self.spreads(partition, pod, spread, node))
    }

    fn on(&self, node: &Node) -> impl Iterator<Item = &Pod> {
        self.placed.iter().filter(|(there, _)| there.name == node.name).map(|(_, pod)| *pod)
    }

    fn is_in(&self, partition: Option<&Name>, node: &Node) -> bool {
        partition.is_none() || self.tree.owner_of_node(&node.labels).owner.as_ref() == partition
    }

    fn selects(&self, term: &PodTerm, pod: &Pod) -> bool {
        let namespace = self.namespaces.get(&pod.id.namespace).cloned().unwrap_or_default();
        term.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
            && term.namespaces.covers(&pod.id.namespace, &namespace)
    }

    fn has_company(&self, pod: &Pod, node: &Node) -> bool {
        let terms = &pod.constraints.affinity;
        let matches_all = |pod: &Pod| terms.iter().all(|term| self.selects(term, pod));
        let friends: Vec<_> =
            self.placed.iter().filter(|(_, other)| matches_all(other)).map(|(there, _)| *there).collect();
        let has_key = |node: &Node, term: &PodTerm| node.labels.get(&term.topology_key).is_some();
        let is_first =
            matches_all(pod) && !friends.iter().any(|there| terms.iter().any(|term| has_key(there, term)));
        terms.iter().all(|term| {
            has_key(node, term)
                && (is_first || friends.iter().any(|there| near(&term.topology_key, node, there)))
        })
    }

    fn spreads(&self, partition: Option<&Name>, pod: &Pod, spread: &Spread, node: &Node) -> bool {
        let wants = &*pod.constraints;
        let matches =
            |other: &Pod| spread.selector.as_ref().is_some_and(|selector| selector.matches(&other.labels));
        let counts = |other: &&Pod| {
            matches(other)
                && spread.selector != Some(Selector::default())
                && other.id.namespace == pod.id.namespace
                && other.phase == PodPhase::Active
        };
        let mut domains = BTreeMap::<&Name, usize>::new();
        for other in self.nodes.values() {
            if self.is_in(partition, other)
                && wants
                    .spread
                    .iter()
                    .all(|any| !any.required || other.labels.get(&any.topology_key).is_some())
                && (!spread.honor_affinity || wants.nodes.selects(other))
                && (!spread.honor_taints || wants.nodes.blocking_taint(other).is_none())
            {
                let domain = other.labels.get(&spread.topology_key).unwrap();
                *domains.entry(domain).or_default() += self.on(other).filter(counts).count();
            }
        }
        let fewest =
            if domains.len() < spread.min_domains as usize { 0 } else { *domains.values().min().unwrap() };
        node.labels.get(&spread.topology_key).is_some_and(|domain| {
            domains.get(domain).unwrap_or(&0) + usize::from(matches(pod)) <= fewest + spread.max_skew as usize
        })
    }
}

fn near(key: &str, first: &Node, second: &Node) -> bool {
    first.labels.get(key).is_some_and(|value| second.labels.get(key) == Some(value))
}
