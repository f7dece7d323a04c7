//! Finding the victims with which a whole set of pods fits its queues and some nodes.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap, rc::Rc};

use rustc_hash::FxHashMap;

use super::{
    claim::{Claim, Grounds, OverGuarantee},
    evictions::{Evictions, Spared, eviction},
    price::Price,
    victims::{Largest, NotFound, RankedVictim, Unit, Victims},
};
use crate::{
    engine::{
        fleet::{NodeId, Placement},
        keys::{PodKey, QueueKey},
        plan::{
            gang::{ClassOrder, Placed, domains, fill},
            pod_set::{Member, PodSet},
        },
        queues::Ask,
        trial::Trial,
    },
    model::{Bound, Labels, ResourceName, Resources},
};

/// How many nodes with a plan are compared, beyond one for each member that needs one.
const NODES_COMPARED: usize = 200;
const DOMAINS_COMPARED: usize = 16;

pub struct Found {
    pub evictions: Evictions,
    /// For each member of the set, in its order.
    pub nodes: Vec<Placement>,
}

/// What some victims cost together. The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Damage {
    is_ordinary: bool,
    asked_to_stay: bool,
    cuts_into_guarantee: bool,
    top_priority: Option<i32>,
    drivers: usize,
    /// In millionths, so that equal work ties however it was summed.
    lost_work: u64,
    pods: usize,
    dearest: Option<Price>,
}

impl Damage {
    fn of(units: &[Unit]) -> Self {
        let units = || units.iter().filter(|unit| !unit.is_spared);
        Self {
            is_ordinary: units().any(|unit| unit.price.is_ordinary),
            asked_to_stay: units().any(|unit| unit.price.asked_to_stay),
            cuts_into_guarantee: units().any(|unit| unit.price.cuts_into_guarantee),
            top_priority: units().map(|unit| unit.price.priority).max(),
            drivers: units().filter(|unit| unit.price.is_driver).count(),
            lost_work: (units().map(|unit| unit.lost_work).sum::<f64>() * 1e6).round() as u64,
            pods: units().map(|unit| unit.count).sum(),
            dearest: units().map(|unit| &unit.price).max().cloned(),
        }
    }
}

struct Search<'a> {
    set: &'a PodSet,
    claim: &'a Claim,
    victims: Victims<'a>,
    placed: Placed,
    /// The position, among the set's classes, of one for which no room could be made after others had theirs.
    stuck: Option<usize>,
    /// The pods whose devices the members might need, on whichever node they are.
    network_holders: Vec<PodKey>,
}

/// A complete plan, or none. Where some members took what others needed, those others go first.
pub fn search(
    trial: &mut Trial<'_>,
    set: &PodSet,
    claim: &Claim,
    spared: &Spared,
) -> Result<Found, NotFound> {
    let (mut reordered, mut order) = (Cow::Borrowed(set), ClassOrder::of(set));
    loop {
        match search_in_order(trial, &reordered, claim, spared) {
            Ok(Found { evictions, nodes }) => {
                let by_index: BTreeMap<usize, _> = order.members().zip(nodes).collect();
                return Ok(Found { evictions, nodes: by_index.into_values().collect() });
            }
            Err((failure, None)) => return Err(failure),
            Err((failure, Some(stuck))) => {
                order.put_first(stuck);
                if !order.has_turn() {
                    return Err(failure);
                }
                reordered.to_mut().members =
                    order.members().map(|index| set.members[index].clone()).collect();
            }
        }
    }
}

fn search_in_order(
    trial: &mut Trial<'_>,
    set: &PodSet,
    claim: &Claim,
    spared: &Spared,
) -> Result<Found, (NotFound, Option<usize>)> {
    trial.probe(|trial| {
        set.free_own_room(trial);
        claim.shares().iter().for_each(|(name, most)| trial.cap(name.clone(), *most));
        let mut search = Search {
            set,
            claim,
            victims: Victims::new(trial, claim, spared),
            placed: Vec::new(),
            stuck: None,
            network_holders: if set.needs_devices() { trial.fleet().network_holders() } else { Vec::new() },
        };
        let (named, anywhere): (Vec<Labels>, _) =
            domains(trial, set).into_iter().partition(|it| !it.is_empty());
        let mut best = |domains: Vec<Labels>| {
            let plans = domains.iter().filter_map(|domain| search.within(trial, domain));
            plans.take(DOMAINS_COMPARED).min_by(|a, b| a.0.cmp(&b.0)).map(|(_, found)| found)
        };
        let found = best(named).or_else(|| best(anywhere));
        found.ok_or((search.victims.into_failure(), search.stuck))
    })
}

/// What a set would be charged on each model whose `max` has no room for that now, and then on all of them. The
/// pods that hold that quota need not be on the nodes that the set would get.
fn barred_charges(trial: &Trial<'_>, set: &PodSet) -> Vec<Resources> {
    let mut most: BTreeMap<ResourceName, i128> = BTreeMap::new();
    for (_, name, max) in set.limits_on_models(trial.queues()) {
        let all = set.request.get(name) + set.possible.get(name);
        let amount = most.entry(name.clone()).or_insert(all);
        *amount = max.min(*amount);
    }
    let with = |(name, amount): (ResourceName, i128)| {
        let mut charge = set.request.clone();
        charge.set(&name, amount.max(set.request.get(&name)));
        charge
    };
    let is_barred =
        |charge: &Resources| Ask { request: charge, ..set.ask() }.obstacle(trial.queues()).is_some();
    let mut charges: Vec<Resources> =
        most.into_iter().map(with).filter(|it| *it != set.request && is_barred(it)).collect();
    if charges.len() > 1 {
        let mut all = Resources::default();
        charges.iter().for_each(|charge| all.raise_to(charge));
        charges.push(all);
    }
    charges
}

/// The pods under a queue that hold any of some resources.
fn holders(trial: &Trial<'_>, queue: QueueKey, names: &[ResourceName]) -> Vec<PodKey> {
    let holds = |key: &PodKey| names.iter().any(|name| trial.workloads.pods()[*key].amount().get(name) > 0);
    trial.workloads.charged_under(trial.queues(), queue).filter(holds).collect()
}

impl Search<'_> {
    fn within(&mut self, trial: &mut Trial<'_>, domain: &Labels) -> Option<(Damage, Found)> {
        let found = self.within_quota(trial, domain, &self.set.request);
        found.or_else(|| {
            barred_charges(trial, self.set).iter().find_map(|it| self.within_quota(trial, domain, it))
        })
    }

    /// The cheapest victims are tried first. Two things can defeat that although a plan exists, and each costs
    /// another attempt. The job's parent queues may be over their guarantees, which keeps it from victims outside
    /// them. And a queue can spare only so much, so cheap victims may rule out a large one that would have been enough.
    fn within_quota(
        &mut self,
        trial: &mut Trial<'_>,
        domain: &Labels,
        charge: &Resources,
    ) -> Option<(Damage, Found)> {
        let parents = self.claim.over_guarantees(trial.queues());
        (0..=parents.len()).find_map(|count| {
            // Only the victims that the next attempt ranks are to count.
            self.victims.drain_largest();
            self.attempt(trial, domain, charge, &parents[..count], None).or_else(|| {
                // Grounds for taking a victim's CPU must not become a way to its devices.
                let is_contested = |victim: &RankedVictim| {
                    !charge.has_extended() || victim.short.iter().any(ResourceName::is_extended)
                };
                let Largest { gang, pod } = self.victims.drain_largest();
                // For a single member, `take_until` has already tried the largest pods first.
                let pod = pod.filter(|_| self.set.members.len() > 1);
                let mut victims = gang.into_iter().chain(pod).filter(is_contested);
                victims.find_map(|first| self.attempt(trial, domain, charge, &parents[..count], Some(first)))
            })
        })
    }

    /// Takes the `first` victim, and then makes room within the guarantees of the `parents`, for `charge` in the queues,
    /// and for the members on nodes.
    fn attempt(
        &mut self,
        trial: &mut Trial<'_>,
        domain: &Labels,
        charge: &Resources,
        parents: &[OverGuarantee],
        first: Option<RankedVictim>,
    ) -> Option<(Damage, Found)> {
        let mark = self.victims.mark(trial);
        self.placed = vec![None; self.set.members.len()];
        let is_complete = first.is_none_or(|RankedVictim { pod, short, node, .. }| {
            self.victims.aim_at(node);
            self.victims.take(trial, pod, &short, None)
        }) && parents.iter().all(|parent| self.make_guarantee_room(trial, parent))
            && self.make_quota_room(trial, charge)
            && self.make_node_room(trial, domain);
        let found = is_complete
            .then(|| self.finish(trial))
            .flatten()
            .map(|found| (Damage::of(&self.victims.units), found));
        self.victims.roll_back(trial, mark);
        found
    }

    fn make_guarantee_room(&mut self, trial: &mut Trial<'_>, over: &OverGuarantee) -> bool {
        let OverGuarantee { queue, excess } = over;
        let short: Rc<[_]> = excess.iter().map(|(name, _)| name.clone()).collect();
        let most = self.victims.held_at_first(trial, *queue).saturating_sub(excess);
        let has_room = |trial: &mut Trial<'_>| {
            short.iter().all(|name| trial.queues()[*queue].totals.allocated.get(name) <= most.get(name))
        };
        self.victims.aim_at(None);
        if !has_room(trial) {
            let pods = holders(trial, *queue, &short);
            if !self.take_until(trial, pods, &short, None, has_room) {
                return false;
            }
        }
        self.victims.spare(trial, 0, |trial, _| has_room(trial));
        self.victims.pin();
        true
    }

    fn make_quota_room(&mut self, trial: &mut Trial<'_>, charge: &Resources) -> bool {
        self.victims.aim_at(None);
        while let Some(obstacle) = (Ask { request: charge, ..self.set.ask() }).obstacle(trial.queues()) {
            let Bound::Resource { name, max, requested, .. } = obstacle.shortfall.bound else { return false };
            let queue = &trial.queues()[obstacle.queue];
            let is_short = |(name, max): &(&ResourceName, i128)| {
                charge.get(name) > 0 && queue.totals.allocated.get(name) + charge.get(name) > *max
            };
            let short: Rc<[_]> =
                queue.policy.max.iter().filter(is_short).map(|(name, _)| name.clone()).collect();
            let pods = holders(trial, obstacle.queue, std::slice::from_ref(&name));
            let has_room = |trial: &mut Trial<'_>| {
                trial.queues()[obstacle.queue].totals.allocated.get(&name) + requested <= max
            };
            if obstacle.shortfall.subject.is_some() || !self.take_until(trial, pods, &short, None, has_room) {
                return false;
            }
        }
        true
    }

    /// Takes the cheapest of some pods until there is enough, or takes none. A queue can spare only so much, so
    /// if that fails the largest are taken first.
    fn take_until(
        &mut self,
        trial: &mut Trial<'_>,
        pods: Vec<PodKey>,
        short: &Rc<[ResourceName]>,
        only_on: Option<NodeId>,
        mut is_enough: impl FnMut(&mut Trial<'_>) -> bool,
    ) -> bool {
        let (mark, records) = (self.victims.mark(trial), trial.workloads.pods());
        let mut pods = self.victims.rank(trial, pods, short);
        let size = |key: &PodKey| {
            short.iter().rev().map(|name| records[*key].amount().get(name)).collect::<Vec<_>>()
        };
        pods.sort_by_key(|&key| !short.iter().any(|name| records[key].amount().get(name) > 0));
        for _ in 0..2 {
            if pods.iter().any(|&key| self.victims.take(trial, key, short, only_on) && is_enough(trial)) {
                return true;
            }
            let took_any = self.victims.units.len() > mark.1;
            self.victims.roll_back(trial, mark);
            if !took_any || pods.is_sorted_by_key(|key| Reverse(size(key))) {
                break;
            }
            pods.sort_by_cached_key(|key| Reverse(size(key)));
        }
        false
    }

    fn make_node_room(&mut self, trial: &mut Trial<'_>, domain: &Labels) -> bool {
        fill(trial, self.set, domain, &mut self.placed);
        while let Some(first) = self.placed.iter().position(Option::is_none) {
            let (member, mut next) = (&self.set.members[first], first);
            let wanted = self.set.members[first..].partition_point(|other| other.class == member.class);
            for node in self.cheapest_nodes(trial, member, domain, wanted) {
                while next < first + wanted && self.clear_node(trial, member, node, None) {
                    self.placed[next] = Some(trial.place(&self.set.members[next].pod, node));
                    // What a broken gang leaves elsewhere is free, and is used before anyone else is hurt.
                    if self.victims.units.last().is_some_and(|unit| unit.price.breaks_gang) {
                        fill(trial, self.set, domain, &mut self.placed);
                    }
                    next += self.placed[next..].iter().take_while(|room| room.is_some()).count();
                }
            }
            if next == first {
                let has_others = self
                    .set
                    .members
                    .iter()
                    .zip(&self.placed)
                    .any(|(it, room)| it.class != member.class && room.is_some());
                let position = self.set.groups().position(|group| group[0].class == member.class);
                self.stuck = self.stuck.or(position.filter(|_| has_others));
                return false;
            }
            fill(trial, self.set, domain, &mut self.placed);
        }
        true
    }

    fn cheapest_nodes(
        &mut self,
        trial: &mut Trial<'_>,
        member: &Member,
        domain: &Labels,
        wanted: usize,
    ) -> Vec<NodeId> {
        let mut nodes = match self.claim.only_passers() {
            None => trial.candidates(member.class),
            Some(passers) => {
                let pods = passers.chain(trial.workloads.endings().leaving());
                let mut nodes: Vec<NodeId> =
                    pods.filter_map(|pod| trial.workloads.pods()[pod].node(trial.fleet())).collect();
                nodes.sort_by_key(|&node| trial.fleet().name(node));
                nodes.dedup();
                nodes.retain(|&node| trial.could_fit(member.class, node));
                nodes
            }
        };
        nodes.retain(|&node| trial.fleet().node(node).is_some_and(|node| domain.is_subset(&node.labels)));
        let priced = nodes.into_iter().filter_map(|node| {
            self.could_clear(trial, member, node).then_some(())?;
            let mark = self.victims.mark(trial);
            let damage = self
                .clear_node(trial, member, node, Some(node))
                .then(|| Damage::of(&self.victims.units[mark.1..]));
            self.victims.roll_back(trial, mark);
            Some((damage?, node))
        });
        let mut options: Vec<(Damage, NodeId)> = priced.take(wanted + NODES_COMPARED).collect();
        options.sort_by(|a, b| a.0.cmp(&b.0));
        options.into_iter().map(|(_, node)| node).collect()
    }

    /// False only if a node would lack CPU or memory even without its reservations and every possible victim. That is far
    /// quicker to find than by taking them.
    fn could_clear(&mut self, trial: &mut Trial<'_>, member: &Member, node: NodeId) -> bool {
        let pods = trial.workloads.pods();
        let on_node: Vec<_> = trial.fleet().pods_on(node).map(|key| &pods[key]).collect();
        trial.spend(on_node.len());
        let possible = on_node.into_iter().filter(|record| self.victims.might_take(trial, record));
        let mut most: Resources = possible.map(|record| &record.pod.request).sum();
        most += trial.fleet().reserved(node);
        [ResourceName::Cpu, ResourceName::Memory].iter().all(|name| {
            member.pod.request.get(name) <= (trial.fleet().available(node, name) + most.get(name)).max(0)
        })
    }

    /// Takes the fewest cheap victims with which a member fits a node. Takes none if that cannot be done.
    fn clear_node(
        &mut self,
        trial: &mut Trial<'_>,
        member: &Member,
        node: NodeId,
        only_on: Option<NodeId>,
    ) -> bool {
        if trial.fits(member.class, node) {
            return true;
        }
        self.victims.aim_at(Some(node));
        let lacking =
            |trial: &mut Trial<'_>| -> Rc<[ResourceName]> { trial.shortage(member.class, node).into() };
        let (mark, first, short) = (self.victims.mark(trial), self.victims.units.len(), lacking(trial));
        let mut take_until = |trial: &mut Trial<'_>, is_enough: &dyn Fn(&mut Trial<'_>) -> bool| {
            let (mut pods, short): (Vec<_>, _) = (trial.fleet().pods_on(node).collect(), lacking(trial));
            let (here, fleet) = (pods.len(), trial.fleet());
            pods.extend(self.network_holders.iter().filter(|&&key| {
                let id = trial.workloads.pods()[key].allocation.filter(|id| fleet.node_of(*id) != node);
                id.is_some_and(|id| short.iter().any(|name| fleet.devices().uses(id, name)))
            }));
            let only_on = only_on.filter(|_| pods.len() == here);
            is_enough(trial) || self.take_until(trial, pods, &short, only_on, is_enough)
        };
        let fits = |trial: &mut Trial<'_>| trial.fits(member.class, node);
        let has_devices = |trial: &mut Trial<'_>| !lacking(trial).iter().any(ResourceName::is_extended);
        // Once the devices are free they are no longer contested, and so shield nobody's CPU or memory.
        let is_mixed = !has_devices(trial) && !short.iter().all(ResourceName::is_extended);
        let is_clear = take_until(trial, &fits)
            || (is_mixed && take_until(trial, &has_devices) && take_until(trial, &fits));
        if !is_clear {
            self.victims.roll_back(trial, mark);
        } else if self.victims.units.len() > first + 1 {
            self.victims.spare(trial, first, |trial, _| trial.fits(member.class, node));
        }
        is_clear
    }

    /// A victim that was taken for one member or one limit may have been made needless by a later one.
    fn finish(&mut self, trial: &mut Trial<'_>) -> Option<Found> {
        let (set, pods) = (self.set, trial.workloads.pods());
        let rooms: Vec<_> = set
            .members
            .iter()
            .map(|member| member.class)
            .zip(self.placed.iter().flatten().copied())
            .collect();
        let mut by_node: FxHashMap<Option<NodeId>, Vec<_>> = FxHashMap::default();
        rooms
            .iter()
            .for_each(|&room| by_node.entry(Some(trial.fleet().node_of(room.1))).or_default().push(room));
        let has_devices = set.needs_devices();
        let suffices = |trial: &mut Trial<'_>, back: &[PodKey]| {
            let nodes: Vec<Option<NodeId>> = back.iter().map(|&key| pods[key].node(trial.fleet())).collect();
            let mut neighbours = nodes.iter().filter_map(|node| by_node.get(node)).flatten();
            // A network-attached device may be held from any node.
            let keep_devices =
                || !has_devices || rooms.iter().all(|(_, id)| trial.fleet().keeps_devices(*id));
            set.ask().obstacle(trial.queues()).is_none()
                && trial.is_affordable()
                && keep_devices()
                && neighbours.all(|&(class, id)| trial.still_fits(class, id))
        };
        self.victims.spare(trial, 0, suffices);
        if !rooms.iter().all(|&(class, id)| trial.still_fits(class, id)) {
            return None;
        }

        let mut evictions = self.victims.evictions(trial);
        // A pod that is leaving already, and whose room is needed, may take no longer than its queue's `forceAfter`.
        for key in trial.workloads.endings().leaving().filter(|&key| pods[key].pod.node.is_some()) {
            let (_, hastened) = eviction(trial, key, self.claim.cause(trial, Grounds::Leaving, key), false);
            let is_needed = |trial: &mut Trial<'_>| {
                trial.restore(key);
                !suffices(trial, &[key])
            };
            evictions
                .extend((hastened.grace.is_some() && trial.probe(is_needed)).then(|| vec![(key, hastened)]));
        }
        Some(Found {
            evictions,
            nodes: rooms.iter().map(|(_, id)| trial.fleet().placement_of(*id)).collect(),
        })
    }
}
