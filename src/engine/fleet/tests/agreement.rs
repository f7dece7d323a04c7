//! After any sequence of events, the indexes give the answers that a plain scan and a fresh start give.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::{
    random::{Dice, NAMESPACES},
    scan::Scan,
    *,
};
use crate::{engine::fleet::order::score, model::PodPhase};

struct Waiter {
    partition: Option<Name>,
    pod: Arc<Pod>,
    shape: ShapeId,
}

/// A fleet, and a plain record of what it has been told.
#[derive(Default)]
struct World {
    fleet: Fleet,
    tree: Arc<Tree>,
    nodes: BTreeMap<Name, Arc<Node>>,
    namespaces: BTreeMap<Name, Labels>,
    seats: Vec<(SeatId, Name, Arc<Pod>)>,
    waiters: Vec<Waiter>,
    parked: BTreeSet<ShapeId>,
}

impl World {
    fn set_node(&mut self, node: Node) {
        self.nodes.insert(node.name.clone(), node.clone().into());
        self.fleet.set_node(node.into());
    }

    fn set_tree(&mut self, order: NodeOrder) {
        self.tree = tree(order);
        self.fleet.set_tree(&self.tree);
    }

    fn seat(&mut self, node: Name, pod: Arc<Pod>) {
        self.seats.push((self.fleet.put(&node, &pod), node, pod));
    }

    fn drop_waiter(&mut self, index: usize) {
        let shape = self.waiters.swap_remove(index).shape;
        self.fleet.release_shape(shape);
        self.parked.retain(|parked| self.waiters.iter().any(|waiter| waiter.shape == *parked));
    }

    fn step(&mut self, dice: &mut Dice) {
        let name = dice.node_name();
        let (seat, waiter) = (dice.below(self.seats.len().max(1)), dice.below(self.waiters.len().max(1)));
        match dice.below(if dice.storage { 30 } else { 22 }) {
            0 | 1 => self.set_node(dice.node(&name)),
            2 => {
                self.nodes.remove(&name);
                self.fleet.remove_node(&name);
            }
            3 => self.set_tree(dice.node_order()),
            4 => {
                let (name, labels) = (Name::from(dice.pick(&NAMESPACES)), labels(dice.pick(&["", "team=x"])));
                self.namespaces.insert(name.clone(), labels.clone());
                self.fleet.set_namespace(Arc::new(Namespace { name, labels, ..Namespace::default() }));
            }
            5..=7 => self.seat(name, dice.pod()),
            8..=11 if !self.seats.is_empty() => self.fleet.release(self.seats.swap_remove(seat).0),
            12 | 13 if !self.seats.is_empty() => {
                let (id, node, pod) = &mut self.seats[seat];
                let changed = Arc::make_mut(pod);
                match dice.below(4) {
                    0 => changed.labels = dice.pod_labels(),
                    1 => changed.request = plain(dice.request()).request.clone(),
                    2 => changed.phase = PodPhase::Terminating,
                    _ => changed.node = Some(node.clone()),
                }
                self.fleet.update(*id, pod.clone());
            }
            14 | 15 if !self.waiters.is_empty() => {
                if let Some(node) = self.fleet.find(self.waiters[waiter].shape, None) {
                    self.seat(self.fleet.name(node).clone(), self.waiters[waiter].pod.clone());
                }
            }
            16 => self.try_and_undo(dice),
            22.. => self.fleet.apply_storage(dice.storage_event()),
            _ if self.waiters.len() > 6 => self.drop_waiter(waiter),
            _ => {
                let partition =
                    dice.pick(&[Some("default"), Some("default"), Some("default"), Some("gpu"), None]);
                let (partition, pod) = (partition.map(Name::from), dice.pod());
                let shape = self.fleet.acquire_shape(partition.as_ref(), &pod);
                self.waiters.push(Waiter { partition, pod, shape });
            }
        }
    }

    /// A trial, as preemption and gangs make them.
    fn try_and_undo(&mut self, dice: &mut Dice) {
        let lifted: Vec<_> = self.seats.iter().map(|(id, ..)| *id).filter(|_| dice.one_in(2)).collect();
        lifted.iter().for_each(|id| self.fleet.lift(*id));
        let mut tried = Vec::new();
        for waiter in &self.waiters {
            tried.extend(
                self.fleet.find(waiter.shape, None).map(|node| self.fleet.seat(node, waiter.pod.clone())),
            );
        }
        tried.into_iter().for_each(|id| self.fleet.discard(id));
        lifted.into_iter().for_each(|id| self.fleet.restore(id));
    }

    fn check_waking(&mut self) {
        let openings = self.fleet.take_openings();
        for shape in openings.shapes {
            assert!(self.parked.remove(&shape), "a shape that was not parked was woken");
            assert!(self.fleet.find(shape, None).is_some(), "a shape that fits nowhere was woken");
        }
        if openings.regroup {
            for waiter in &mut self.waiters {
                let fresh = self.fleet.acquire_shape(waiter.partition.as_ref(), &waiter.pod);
                self.fleet.release_shape(std::mem::replace(&mut waiter.shape, fresh));
            }
            self.parked.retain(|parked| self.waiters.iter().any(|waiter| waiter.shape == *parked));
        }
        for Waiter { shape, pod, .. } in &self.waiters {
            if self.fleet.find(*shape, None).is_some() {
                assert!(!self.parked.contains(shape), "a parked shape fits and was not woken: {pod:?}");
            } else if self.parked.insert(*shape) {
                self.fleet.park(*shape);
            }
        }
    }

    /// The same objects, given in another order.
    fn afresh(&self) -> Fleet {
        let mut fleet = Fleet::default();
        for (_, node, pod) in self.seats.iter().rev() {
            fleet.put(node, pod);
        }
        self.nodes.values().rev().for_each(|node| fleet.set_node(node.clone()));
        for (name, labels) in self.namespaces.clone() {
            fleet.set_namespace(Arc::new(Namespace { name, labels, ..Namespace::default() }));
        }
        fleet.set_tree(&self.tree);
        fleet
    }

    fn check_search(&mut self) {
        let mut fresh = self.afresh();
        let placed =
            self.seats.iter().filter_map(|(_, node, pod)| Some((&**self.nodes.get(node)?, &**pod))).collect();
        let scan = Scan { tree: &self.tree, nodes: &self.nodes, namespaces: &self.namespaces, placed };
        let is_preferring = |pod: &Pod| {
            let has = &*pod.constraints;
            !(has.preferred.is_empty() && has.nodes.preferred.is_empty() && has.affinity.is_empty())
                || has.spread.iter().any(|spread| !spread.required)
        };
        let fleet = &mut self.fleet;
        for Waiter { partition, pod, shape } in &self.waiters {
            let ids: Vec<_> = fleet.nodes().collect();
            let fitting: Vec<_> = ids.into_iter().filter(|id| fleet.fits(*shape, *id)).collect();
            let (found, candidates) = (fleet.find(*shape, None), fleet.candidates(*shape));
            assert!(found.map_or(fitting.is_empty(), |found| fitting.contains(&found)));
            assert!(fitting.iter().all(|id| candidates.contains(id) && fleet.could_fit(*shape, *id)));
            let zone = (Name::from("zone"), Name::from("1"));
            let mut in_zone = fitting.clone();
            in_zone.retain(|id| fleet.node(*id).unwrap().labels.get(&zone.0) == Some(&zone.1));
            let found_in_zone = fleet.find(*shape, Some((&zone.0, &zone.1)));
            assert!(found_in_zone.map_or(in_zone.is_empty(), |found| in_zone.contains(&found)));
            if !pod.constraints.claims.is_empty() {
                continue;
            }

            let expected: Vec<_> =
                self.nodes.values().filter(|node| scan.fits(partition.as_ref(), pod, node)).collect();
            let names: Vec<_> = fitting.iter().map(|id| fleet.name(*id)).collect();
            assert_eq!(names, expected.iter().map(|node| &node.name).collect::<Vec<_>>(), "{pod:?}");

            let twin = fresh.acquire_shape(partition.as_ref(), pod);
            assert_eq!(fleet.diagnose(*shape), fresh.diagnose(twin));
            let found = found.map(|id| fleet.name(id));
            assert_eq!(found, fresh.find(twin, None).map(|id| fresh.name(id)));

            let has_soft_taint = expected.iter().flat_map(|node| &node.taints).any(|taint| !taint.is_hard());
            let prefers =
                has_soft_taint || is_preferring(pod) || scan.placed.iter().any(|(_, pod)| is_preferring(pod));
            if let Some(partition) = partition.as_ref().filter(|_| !prefers) {
                let order = &self.tree.partition(partition).unwrap().node_order;
                let best =
                    expected.iter().min_by_key(|node| score(order, &node.allocatable, &scan.used(node)));
                assert_eq!(found, best.map(|node| &node.name));
            }
        }
    }

    fn check_nothing_is_left(mut self) {
        self.seats.iter().for_each(|(id, ..)| self.fleet.release(*id));
        self.waiters.iter().for_each(|waiter| self.fleet.release_shape(waiter.shape));
        self.nodes.keys().for_each(|name| self.fleet.remove_node(name));
        let fleet = &mut self.fleet;
        assert!(fleet.take_openings().shapes.is_empty());
        assert!(fleet.shapes.is_empty() && fleet.classes.is_empty() && fleet.tallies.is_empty());
        assert!(fleet.storage.planned_volumes.is_empty() && fleet.capacity("default").is_zero());
        assert!(self.nodes.keys().all(|name| fleet.find_node(name).is_none()));
    }
}

fn play(seed: u64) {
    let (mut dice, mut world) = (Dice::new(seed), World::default());
    world.set_tree(dice.node_order());
    for name in dice.node_names() {
        world.set_node(dice.node(&name));
    }
    for _ in 0..if dice.storage { 40 } else { 0 } {
        world.fleet.apply_storage(dice.storage_event());
    }
    for _ in 0..120 {
        world.step(&mut dice);
        if !dice.one_in(4) {
            world.check_waking();
            if dice.one_in(6) {
                world.check_search();
            }
        }
    }
    world.check_nothing_is_left();
}

#[test]
fn a_planned_volume_that_another_claim_takes_is_no_longer_counted_on() {
    play(9_059_334_120_744_017_062);
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    #[test]
    fn the_indexed_search_agrees_with_a_plain_scan_and_wakes_exactly_what_fits(seed in any::<u64>().no_shrink()) {
        play(seed);
    }
}
