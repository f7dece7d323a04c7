//! Why the nodes of a partition refuse a class.
//!
//! Most waiting pods lack only resources. They are answered from a summary of their node set, which is kept
//! until a node or its use changes. The others need a pass over the nodes.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::{
    constraints::{ClassId, ConstraintIndex, NodeSet, NodeSetId, NodeSetKey, Role},
    nodes::{NodeId, Nodes},
    search::Search,
    storage::{Storage, uses_storage},
};
use crate::model::{
    ResourceName, Resources,
    fleet::{Cause, Diagnosis},
};

/// Bounds the memory when pods have many different selectors.
const MOST_SUMMARIES: usize = 128;

#[derive(Clone, Default)]
pub struct Summaries {
    by_set: FxHashMap<NodeSetId, Summary>,
    /// The version of the nodes that they describe.
    version: u64,
}

#[derive(Clone, Default)]
struct Summary {
    /// The partition's nodes, and why some of them are not in the set.
    considered: u32,
    excluded: BTreeMap<Cause, u32>,
    admitted: u32,
    /// What each node of the set has unused, sorted and without zeros.
    unused: FxHashMap<ResourceName, Vec<i128>>,
    /// The nodes with reservations, counted by what is unused and what is free.
    reserved: FxHashMap<(Resources, Resources), u32>,
}

impl Summary {
    fn new(nodes: &Nodes, rules: &NodeSetKey, set: &NodeSet) -> Self {
        let mut summary = Self { admitted: set.count() as u32, ..Self::default() };
        for (id, info, node) in nodes.present().filter(|(_, info, _)| rules.considers(info)) {
            summary.considered += 1;
            if !set.contains(id) {
                rules.refusal(node).into_iter().for_each(|it| *summary.excluded.entry(it).or_default() += 1);
                continue;
            }
            for (name, amount) in
                info.allocatable.iter().filter(|(name, amount)| *amount > info.used.get(name))
            {
                summary.unused.entry(name.clone()).or_default().push(amount - info.used.get(name));
            }
            if !info.reserved.is_zero() {
                *summary.reserved.entry((info.unused(), info.free())).or_default() += 1;
            }
        }
        summary.unused.values_mut().for_each(|amounts| amounts.sort_unstable());
        summary
    }

    /// How many nodes of the set lack each resource of a request.
    fn lacking<'a>(&self, request: &'a Resources) -> impl Iterator<Item = (&'a ResourceName, u32)> {
        request.iter().map(|(name, amount)| {
            let unused = self.unused.get(name).map_or(&[][..], Vec::as_slice);
            (name, self.admitted - (unused.len() - unused.partition_point(|it| *it < amount)) as u32)
        })
    }

    /// Whether no node gets as far as the filters that come after resources.
    fn refuses_all(&self, request: &Resources) -> bool {
        self.lacking(request).any(|(_, count)| count == self.admitted)
    }

    fn diagnose(&self, request: &Resources) -> Diagnosis {
        let lacking = self.lacking(request).map(|(name, count)| (Cause::Insufficient(name.clone()), count));
        let reserved = self
            .reserved
            .iter()
            .filter(|((unused, free), _)| request.within(unused) && !request.within(free));
        let reserved = (Cause::Reserved, reserved.map(|(_, count)| count).sum());
        let excluded = self.excluded.iter().map(|(cause, count)| (cause.clone(), *count));
        let causes = excluded.chain(lacking).chain([reserved]).filter(|(_, count)| *count > 0);
        Diagnosis { nodes: self.considered, causes: causes.collect() }
    }
}

/// Which of a class's filters, besides its node set and its resources, may refuse a node.
#[derive(PartialEq)]
enum OtherFilters {
    None,
    AfterResources,
    BeforeResources,
}

impl OtherFilters {
    fn of(id: ClassId, constraints: &ConstraintIndex, nodes: &Nodes, storage: &Storage) -> Self {
        let (key, counters) = (constraints.class(id).key, constraints.counters());
        let has = &*key.constraints;
        if !has.host_ports.is_empty()
            || !has.device_needs.is_empty()
            || storage.filter(nodes, key.namespace(), has).is_err()
        {
            Self::BeforeResources
        } else if uses_storage(has)
            || !(has.disks.is_empty() && has.affinity.is_empty() && has.anti_affinity.is_empty())
            || has.spread.iter().any(|spread| spread.required)
            || counters.selecting(key.subject()).iter().any(|id| counters.role(*id) == Role::Repelling)
        {
            Self::AfterResources
        } else {
            Self::None
        }
    }
}

impl Summaries {
    /// `None` if the class needs [`diagnose_each_node`].
    pub fn diagnose(&mut self, search: &mut Search<'_>, id: ClassId) -> Option<Diagnosis> {
        let others = OtherFilters::of(id, search.constraints, search.nodes, search.storage);
        let set = search.constraints.class(id).node_set();
        if std::mem::replace(&mut self.version, search.nodes.version()) != self.version {
            self.by_set.clear();
        }
        if others == OtherFilters::BeforeResources {
            return None;
        } else if !self.by_set.contains_key(&set) {
            // Without a summary yet, a pass over the nodes is cheaper than making one that is not kept.
            if self.by_set.len() >= MOST_SUMMARIES {
                return None;
            }
            let nodes = search.node_set(id).clone();
            self.by_set.insert(set, Summary::new(search.nodes, search.constraints.node_rules(id), &nodes));
        }
        let (summary, request) = (&self.by_set[&set], &search.constraints.class(id).key.request);
        (others == OtherFilters::None || summary.refuses_all(request)).then(|| summary.diagnose(request))
    }

    /// How many nodes a diagnosis would look at. Reserved nodes with equal amounts count as one.
    pub fn cost(
        &self,
        id: ClassId,
        constraints: &ConstraintIndex,
        nodes: &Nodes,
        storage: &Storage,
    ) -> usize {
        let class = constraints.class(id);
        let summary = self.by_set.get(&class.node_set()).filter(|_| self.version == nodes.version());
        let suffices = |summary: &&Summary| match OtherFilters::of(id, constraints, nodes, storage) {
            OtherFilters::None => true,
            OtherFilters::AfterResources => summary.refuses_all(&class.key.request),
            OtherFilters::BeforeResources => false,
        };
        summary.filter(suffices).map_or(nodes.span(), |summary| summary.reserved.len())
    }
}

/// Any reservations must be suspended, and `fitting` is then the nodes that fitted before they were.
pub fn diagnose_each_node(search: &mut Search<'_>, id: ClassId, fitting: Option<&[NodeId]>) -> Diagnosis {
    let fitting: Option<FixedBitSet> = fitting.map(|ids| ids.iter().map(|id| id.index()).collect());
    let (set, selecting) =
        (search.node_set(id).clone(), search.constraints.prepare(id, search.nodes, search.topology));
    let (filters, rules) = (search.prepared_filters(id, &selecting), search.constraints.node_rules(id));
    let considered = || search.nodes.present().filter(|(_, info, _)| rules.considers(info));
    if let Some(problem) = filters.claims_problem() {
        let nodes = considered().count() as u32;
        return Diagnosis { nodes, causes: vec![(Cause::Claims(problem.clone()), nodes)] };
    }
    let (mut nodes, mut causes) = (0, BTreeMap::<Cause, u32>::new());
    let mut report = |cause| *causes.entry(cause).or_default() += 1;
    for (node, _, object) in considered() {
        nodes += 1;
        let fitted = fitting.as_ref().map(|fitting| fitting.contains(node.index()));
        if !set.contains(node) {
            rules.refusal(object).into_iter().for_each(&mut report);
        } else if fitted != Some(true) && !filters.explain(node, &mut report) && fitted == Some(false) {
            report(Cause::Reserved);
        }
    }
    Diagnosis { nodes, causes: causes.into_iter().collect() }
}
