//! Where a set of pods is expected to have room first.
//!
//! Running pods are taken away in the order in which they are expected to end, until the set fits. At
//! first that is only arithmetic, on how many of the set's largest members each node could take. Once some
//! domain has enough, a trial checks the real filters.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::{
    engine::{
        fleet::{NodeId, Placement},
        keys::PodKey,
        plan::{
            gang::{Placed, fill, place_within},
            pod_set::PodSet,
        },
        queues::ratio,
        trial::Trial,
    },
    model::{Labels, Name, ResourceName},
};

/// How many domains with enough room by arithmetic are put to a trial, before more pods are taken away.
const DOMAINS_TRIED: usize = 8;
/// After this many pods, the rest that end at the same time are not waited for.
const MOST_COMPARED: usize = 4096;

pub struct Outlook {
    /// One for each member.
    pub nodes: Vec<Placement>,
    pub domain: Labels,
    /// The pods that have to go first. With none, the set fits now.
    pub in_the_way: Vec<PodKey>,
}

/// A node that the set's largest members may use.
struct NodeOutlook {
    /// Of each resource that those members request.
    available: SmallVec<[i128; 4]>,
    /// How much of one member's request is free now.
    free: f64,
    /// How many members it could take, and after how many seconds the first.
    slots: usize,
    after: i64,
    ended: SmallVec<[PodKey; 4]>,
    domain: Option<Name>,
    /// A copy, because sorting thousands of nodes by the fleet's own would miss the cache for each.
    name: Name,
}

struct Sweep<'a> {
    set: &'a PodSet,
    need: Vec<(&'a ResourceName, i128)>,
    wanted: usize,
    within: Labels,
    closed: Vec<NodeId>,
    /// The second at which the set would end if it started now.
    end: i64,
    /// The nodes that are to be drained, by the most seconds from now after which the set may start there.
    draining: BTreeSet<(i64, NodeId)>,
    /// `None` for a node that is of no use.
    nodes: FxHashMap<NodeId, Option<NodeOutlook>>,
    slots: BTreeMap<Option<Name>, usize>,
    has_enough: bool,
    ended: Vec<PodKey>,
}

/// `evictable` pods count as ending now, and the `closed` nodes are not used.
pub fn soonest(
    trial: &mut Trial<'_>,
    set: &PodSet,
    evictable: &[PodKey],
    closed: &[NodeId],
) -> Option<Outlook> {
    let largest = set.groups().next()?;
    let (workloads, submitted) = (trial.workloads, trial.workloads.apps()[set.app].submitted_at);
    let records = set.groups().filter_map(|group| Some(&workloads.pods()[group[0].key?]));
    let longest =
        records.filter_map(|it| workloads.time_needed(it, trial.queues())).max().unwrap_or_default();
    let mut sweep = Sweep {
        set,
        need: largest[0].pod.request.iter().collect(),
        wanted: largest.len(),
        within: set.required_labels(),
        closed: closed.to_vec(),
        end: workloads.endings().now(submitted).saturating_add_unsigned(longest.as_secs()),
        draining: BTreeSet::new(),
        nodes: FxHashMap::default(),
        slots: BTreeMap::new(),
        has_enough: false,
        ended: Vec::new(),
    };
    trial
        .fitting(largest[0].class, &sweep.within)
        .into_iter()
        .for_each(|node| sweep.visit(trial, node, None, -1));
    let is_evictable: FxHashSet<PodKey> = evictable.iter().copied().collect();
    let others = trial.workloads.endings().in_order(submitted).filter(|it| !is_evictable.contains(&it.pod));
    let (mut last, mut next_trial) = (-1, 0);
    for (pod, after) in evictable.iter().map(|&pod| (pod, 0)).chain(others.map(|it| (it.pod, it.after))) {
        // Pods that end at the same time are all taken away before a choice is made, up to a point.
        if (after > last || sweep.ended.len() >= MOST_COMPARED)
            && sweep.has_enough
            && sweep.ended.len() >= next_trial
        {
            if let Some(outlook) = sweep.check(trial, DOMAINS_TRIED) {
                return Some(outlook);
            }
            next_trial = 2 * sweep.ended.len() + 1;
        }
        last = after;
        let record = &trial.workloads.pods()[pod];
        if let Some(node) =
            record.node(trial.fleet()).filter(|_| record.app != Some(set.app) || record.is_leaving())
        {
            sweep.ended.push(pod);
            sweep.visit(trial, node, Some(pod), after);
        }
        sweep.close_drained(after);
    }
    sweep.check(trial, usize::MAX)
}

impl Sweep<'_> {
    fn visit(&mut self, trial: &mut Trial<'_>, id: NodeId, ended: Option<PodKey>, after: i64) {
        trial.spend(3);
        if !self.nodes.contains_key(&id) {
            let node = self.first_look(trial, id);
            let drain = node.as_ref().and_then(|_| trial.fleet().node(id)?.drain_at);
            self.draining.extend(drain.map(|time| (time.as_second().saturating_sub(self.end), id)));
            self.nodes.insert(id, node);
        }
        let Some(Some(node)) = self.nodes.get_mut(&id) else { return };
        if let Some(pod) = ended {
            let freed = &trial.workloads.pods()[pod].pod.request;
            node.available
                .iter_mut()
                .zip(&self.need)
                .for_each(|(amount, (name, _))| *amount += freed.get(name));
            node.ended.push(pod);
        }
        let has_one_more = |node: &NodeOutlook| {
            node.available
                .iter()
                .zip(&self.need)
                .all(|(amount, (_, each))| *amount >= each * (node.slots as i128 + 1))
        };
        while node.slots < self.wanted && has_one_more(node) {
            (node.slots, node.after) = (node.slots + 1, if node.slots == 0 { after } else { node.after });
            let slots = self.slots.entry(node.domain.clone()).or_default();
            *slots += 1;
            self.has_enough |= *slots >= self.wanted;
        }
    }

    /// Gives up the nodes on which the set would not end before their drain, if it started after this long.
    fn close_drained(&mut self, after: i64) {
        while let Some(&(latest, id)) = self.draining.first().filter(|(latest, _)| *latest < after) {
            self.draining.remove(&(latest, id));
            self.closed.push(id);
            if let Some(node) = self.nodes.insert(id, None).flatten() {
                self.slots.entry(node.domain).and_modify(|slots| *slots -= node.slots);
                self.has_enough = self.slots.values().any(|slots| *slots >= self.wanted);
            }
        }
    }

    fn first_look(&self, trial: &mut Trial<'_>, id: NodeId) -> Option<NodeOutlook> {
        if self.closed.contains(&id) || !trial.admits(self.set.members[0].class, id) {
            return None;
        }
        let labels = &trial.fleet().node(id)?.labels;
        self.within.is_subset(labels).then_some(())?;
        let domain = self.set.required_key().map_or(Some(None), |key| labels.get(key).cloned().map(Some))?;
        let available: SmallVec<_> =
            self.need.iter().map(|(name, _)| trial.fleet().available(id, name)).collect();
        let fractions =
            available.iter().zip(&self.need).map(|(amount, (_, each))| ratio(*amount, *each).clamp(0.0, 1.0));
        Some(NodeOutlook {
            free: fractions.sum(),
            available,
            slots: 0,
            after: 0,
            ended: SmallVec::new(),
            domain,
            name: trial.fleet().name(id).clone(),
        })
    }

    /// Tries the domains that have enough slots: first the one that has them soonest, and in a tie the one
    /// with the most free now.
    fn check(&self, trial: &mut Trial<'_>, most: usize) -> Option<Outlook> {
        let is_useful = |node: &NodeOutlook| node.slots > 0 && self.slots[&node.domain] >= self.wanted;
        let mut nodes: Vec<(NodeId, &NodeOutlook)> = self
            .nodes
            .iter()
            .filter_map(|(id, node)| Some((*id, node.as_ref().filter(|it| is_useful(it))?)))
            .collect();
        trial.spend(self.nodes.len());
        nodes.sort_unstable_by(|(_, a), (_, b)| {
            let by_time = (&a.domain, a.after).cmp(&(&b.domain, b.after));
            by_time.then(b.free.total_cmp(&a.free)).then_with(|| a.name.cmp(&b.name))
        });
        let rate = |nodes: &[(NodeId, &NodeOutlook)]| {
            let mut slots = 0;
            let needed = nodes.iter().take_while(|(_, node)| {
                slots += node.slots;
                slots - node.slots < self.wanted
            });
            needed.fold((0, 0.0), |(_, lack), (_, node)| {
                (node.after, lack + self.need.len() as f64 - node.free)
            })
        };
        let mut domains: Vec<_> =
            nodes.chunk_by(|a, b| a.1.domain == b.1.domain).map(|it| (rate(it), it)).collect();
        domains.sort_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        domains.into_iter().take(most).find_map(|(_, nodes)| {
            let named = self.set.required_key().cloned().zip(nodes[0].1.domain.clone());
            let domain = named.map_or_else(|| self.within.clone(), |label| [label].into_iter().collect());
            let (nodes, in_the_way) = trial
                .probe(|trial| self.place_in_order(trial, nodes, &domain))
                .or_else(|| trial.probe(|trial| self.place_anyhow(trial, &domain)))?;
            Some(Outlook { nodes, domain, in_the_way })
        })
    }

    /// Fills the nodes one after another, taking away no more of each one's pods than that needs.
    fn place_in_order(
        &self,
        trial: &mut Trial<'_>,
        nodes: &[(NodeId, &NodeOutlook)],
        domain: &Labels,
    ) -> Option<(Vec<Placement>, Vec<PodKey>)> {
        let (mut placed, mut in_the_way): (Placed, _) = (Vec::new(), Vec::new());
        for (id, node) in nodes {
            let (mut mark, mut needed) = (trial.mark(), 0);
            for gone in 0..=node.ended.len() {
                while let Some(member) = self.set.members[..self.wanted].get(placed.len())
                    && trial.fits(member.class, *id)
                {
                    placed.push(Some(trial.place(&member.pod, *id)));
                    (mark, needed) = (trial.mark(), gone);
                }
                let next = node.ended.get(gone).filter(|_| placed.len() < self.wanted);
                let Some(allocation) = next.and_then(|&pod| trial.workloads.pods()[pod].allocation) else {
                    break;
                };
                trial.suspend(allocation);
            }
            trial.roll_back(mark);
            in_the_way.extend(&node.ended[..needed]);
            if placed.len() == self.wanted {
                placed.resize(self.set.members.len(), None);
                fill(trial, self.set, domain, &mut placed);
                let nodes = placed.into_iter().map(|id| Some(trial.fleet().placement_of(id?)));
                return Some((nodes.collect::<Option<_>>()?, in_the_way));
            }
        }
        None
    }

    /// For members that differ, or that are kept off a node by pods elsewhere.
    fn place_anyhow(&self, trial: &mut Trial<'_>, domain: &Labels) -> Option<(Vec<Placement>, Vec<PodKey>)> {
        let pods = trial.workloads.pods();
        self.ended.iter().filter_map(|&pod| pods[pod].allocation).for_each(|id| trial.suspend(id));
        let nodes = place_within(trial, self.set, domain)?;
        let used: FxHashSet<NodeId> = nodes.iter().map(|it| it.node).collect();
        let is_beside =
            |pod: &PodKey| pods[*pod].node(trial.fleet()).is_some_and(|node| used.contains(&node));
        let mut in_the_way: Vec<PodKey> = self.ended.iter().copied().filter(is_beside).collect();
        // It did not fit before the last of them was taken away.
        in_the_way.extend(self.ended.last().filter(|_| in_the_way.is_empty()));
        self.closed.iter().all(|node| !used.contains(node)).then_some((nodes, in_the_way))
    }
}
