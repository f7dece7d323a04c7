//! The limits on what one object may ask of the scheduler. `docs/limits.md` lists them.
//!
//! The API server bounds an object only by its bytes, and the engine's work grows with products of these
//! counts. So they are checked here, before the engine sees the object.

use std::fmt;

use crate::model::{
    Gang, Operator, Requirement, Selector,
    fleet::{Constraints, NodeRules, PodTerm},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub most: usize,
    /// What is counted, in words that can follow a number.
    pub unit: &'static str,
}

/// A count that is past its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Excess {
    limit: Limit,
    count: usize,
}

macro_rules! limits {
    ($($name:ident = $most:expr, $unit:literal;)*) => {
        $(pub const $name: Limit = Limit { most: $most, unit: $unit };)*
        pub const ALL: &[Limit] = &[$($name),*];
    };
}

limits! {
    POD_TERMS = 64, "pod affinity terms";
    SPREAD_CONSTRAINTS = 32, "topology spread constraints";
    SELECTOR_ENTRIES = 1_000, "entries in label selectors";
    NODE_TERMS = 500, "node affinity terms";
    NODE_REQUIREMENTS = 1_000, "node selector requirements";
    NODE_VALUES = 10_000, "node selector values";
    TOLERATIONS = 256, "tolerations";
    RESOURCE_NAMES = 64, "resource names";
    HOST_PORTS = 256, "host ports";
    VOLUMES = 256, "persistent volumes";
    RESOURCE_CLAIMS = 64, "resource claims";
    LABELS = 1_000, "labels";
    NAME_BYTES = 1_024, "bytes in a name";
    MEMBERS = Gang::MOST_MEMBERS as usize, "members";
    TASK_GROUPS = 500, "task groups";
    SMALL_MEMBERS = 100, "members that ask for almost nothing";
    MEMBER_TERMS = 10_000, "affinity terms and spread constraints over all members";
    MEMBER_BYTES = 10_000_000, "bytes of declaration over all members";
    TIMEOUT_SECONDS = 86_400, "seconds of timeout";
}

impl Limit {
    pub fn check(self, count: usize) -> Result<(), Excess> {
        if count > self.most { Err(Excess { limit: self, count }) } else { Ok(()) }
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}, and the limit is {}", self.count, self.limit.unit, self.limit.most)
    }
}

/// For the faults of a declaration, which are text.
impl From<Excess> for String {
    fn from(excess: Excess) -> Self {
        format!("it has {excess}")
    }
}

pub fn check_constraints(constraints: &Constraints) -> Result<(), Excess> {
    check_node_rules(&constraints.nodes)?;
    check_neighbour_rules(constraints)?;
    HOST_PORTS.check(constraints.host_ports.len())?;
    // One inline volume can be in both lists.
    VOLUMES
        .check(constraints.claims.len() + constraints.disks.len().max(constraints.inline_volumes.len()))?;
    RESOURCE_CLAIMS.check(constraints.device_claims.len())
}

/// Drops the rules of a bound pod that are past their limits. Its ports, volumes and claims are in use on
/// its node however many they are, so they stay.
pub(super) fn drop_excess_rules(constraints: &mut Constraints) {
    if check_node_rules(&constraints.nodes).is_err() {
        constraints.nodes = NodeRules::default();
    }
    if check_neighbour_rules(constraints).is_err() {
        (constraints.affinity, constraints.preferred, constraints.spread) = Default::default();
    }
    // Required anti-affinity is the one rule that keeps later pods away, so it is given up last.
    if check_neighbour_rules(constraints).is_err() {
        constraints.anti_affinity = Vec::new();
    }
}

fn check_node_rules(rules: &NodeRules) -> Result<(), Excess> {
    let required = rules.required.iter().flat_map(|selector| &selector.0);
    let terms = required.chain(rules.preferred.iter().map(|(_, term)| term));
    NODE_TERMS.check(terms.clone().count())?;
    let of_labels = terms.clone().flat_map(|term| &term.labels.0).chain(&rules.selector.0);
    let tests = of_labels.map(|test| &test.operator).chain(terms.flat_map(|term| &term.name));
    NODE_REQUIREMENTS.check(tests.clone().count())?;
    NODE_VALUES.check(tests.map(values).sum())?;
    TOLERATIONS.check(rules.tolerations.len())
}

fn check_neighbour_rules(constraints: &Constraints) -> Result<(), Excess> {
    POD_TERMS.check(pod_terms(constraints).count())?;
    SPREAD_CONSTRAINTS.check(constraints.spread.len())?;
    let of_term = |PodTerm { selector, namespaces, .. }: &PodTerm| {
        // A term that lists no namespace has been given the pod's own.
        namespaces.names.len().saturating_sub(1)
            + selector.iter().chain(&namespaces.selector).map(entries).sum::<usize>()
    };
    let of_spread = constraints.spread.iter().flat_map(|spread| &spread.selector).map(entries);
    SELECTOR_ENTRIES.check(pod_terms(constraints).map(of_term).chain(of_spread).sum())
}

pub fn pod_terms(constraints: &Constraints) -> impl Iterator<Item = &PodTerm> {
    let preferred = constraints.preferred.iter().map(|(_, term)| term);
    constraints.affinity.iter().chain(&constraints.anti_affinity).chain(preferred)
}

/// For the selector of a disruption budget or a volume claim.
pub fn is_small_selector(selector: &Selector) -> bool {
    SELECTOR_ENTRIES.check(entries(selector)).is_ok()
}

/// Each value is an entry, and so is a requirement that has none.
fn entries(selector: &Selector) -> usize {
    selector.0.iter().map(|Requirement { operator, .. }| values(operator).max(1)).sum()
}

fn values(operator: &Operator) -> usize {
    match operator {
        Operator::In(values) | Operator::NotIn(values) => values.len(),
        _ => 0,
    }
}
