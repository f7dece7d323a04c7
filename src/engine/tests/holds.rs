//! Freed room goes to the first in order, and is not kept idle for nothing.

use super::{
    build::{leaf, parent, pod},
    world::World,
};
use crate::model::{Gang, GangTopology, ObjectRef};

/// Four small pods fill the room, and each that ends is replaced. Returns how many ended before `big` ran.
fn churn_until_big_runs(world: &mut World, members: usize) -> usize {
    for round in 0..4 {
        assert_eq!(world.run().running("big"), 0);
        world.finish(&format!("small-{round:02}"));
        world.add(pod(&format!("next-{round}"), "cpu=1"));
        if world.run().running("big") == members {
            return round + 1;
        }
    }
    panic!("it was starved by {:?}", world.binds);
}

#[test]
fn freed_room_is_held_for_a_gang_that_may_not_preempt() {
    let mut world = World::new(1, "cpu=4", &[]);
    world.add_many(4, &pod("small", "cpu=1"));
    world.run().add_many(4, &pod("big", "cpu=1").gang("g", 4).ranked(9).with(|it| it.never_preempts = true));
    assert_eq!(churn_until_big_runs(&mut world, 4), 4);
}

#[test]
fn freed_room_is_held_for_a_large_pod_on_a_node_and_under_a_max() {
    for (node, max) in [("cpu=4", ""), ("cpu=64", "cpu=4"), ("cpu=4", "cpu=4")] {
        let mut world = World::new(1, node, &[("root.ns", leaf().up_to(max))]);
        world.add_many(4, &pod("small", "cpu=1"));
        world.run().add(pod("big", "cpu=4"));
        assert_eq!(churn_until_big_runs(&mut world, 1), 4);
    }
}

#[test]
fn what_can_never_fit_holds_nothing() {
    let mut world = World::new(1, "cpu=4", &[]);
    world.add(pod("daemon", "cpu=1").foreign("n0"));
    world.add_many(3, &pod("small", "cpu=1"));
    world.run().add(pod("big", "cpu=4"));
    world.add_many(5, &pod("gang", "cpu=1").gang("g", 5));
    world.run().finish("small-00");
    world.add(pod("next", "cpu=1"));
    assert_eq!(world.run().running("next"), 1);
}

#[test]
fn what_could_not_fit_beside_another_schedulers_pod_holds_room_once_that_has_left() {
    let mut world = World::new(1, "cpu=4", &[]);
    world.add(pod("other", "cpu=1").foreign("n0"));
    world.add_many(3, &pod("small", "cpu=1"));
    world.run().add(pod("big", "cpu=4"));
    world.run().finish("small-00");
    world.run().delete("other");
    world.add(pod("next", "cpu=1"));
    assert_eq!(world.run().running("next"), 0);
}

#[test]
fn room_is_held_in_the_only_rack_that_suits_a_gang_however_many_sort_before_it() {
    let mut world = World::new(0, "", &[]);
    (0..20).for_each(|index| world.node(&format!("n{index}"), "memory=1", &[("rack", &format!("a{index}"))]));
    world.node("last", "cpu=4", &[("rack", "z")]);
    world.add_many(4, &pod("small", "cpu=1"));
    let topology = Some(GangTopology { key: "rack".into(), required: true });
    let gang = Gang { min_members: 4, topology, ..Gang::default() };
    world.run().add_many(4, &pod("big", "cpu=1").app("g").declares(gang));
    assert_eq!(churn_until_big_runs(&mut world, 4), 4);
}

#[test]
fn resizing_a_queue_frees_no_room_and_so_starts_no_hold() {
    let top = parent().up_to("cpu=4");
    let edits = [("root.p.a", leaf().weighing(2)), ("root.p", top.clone().up_to("cpu=4500m"))];
    for (path, spec) in edits {
        let mut world =
            World::new(1, "cpu=64", &[("root.p", top.clone()), ("root.p.a", leaf()), ("root.p.b", leaf())]);
        world.add(pod("running", "cpu=2").queue("root.p.a"));
        world.run().add(pod("big", "cpu=3").queue("root.p.b"));
        world.run().set_queue(path, spec);
        world.run().add(pod("small", "cpu=1").queue("root.p.b"));
        assert_eq!(world.run().running("small"), 1, "{path}");
    }
}

#[test]
fn a_pod_ahead_of_the_holder_takes_the_room() {
    let mut world = World::new(1, "cpu=2", &[]);
    world.add_many(2, &pod("small", "cpu=1"));
    world.run().add(pod("big", "cpu=2"));
    world.run().finish("small-00");
    world.run().add(pod("urgent", "cpu=1").ranked(1));
    assert_eq!(world.run().running("urgent"), 1);
}

#[test]
fn held_room_is_lent_to_work_that_will_be_gone_in_time() {
    for (node, max) in [("cpu=2", ""), ("cpu=64", "cpu=2")] {
        let mut world = World::new(1, node, &[("root.ns", leaf().up_to(max))]);
        world.add_many(2, &pod("small", "cpu=1").ends_within(100));
        world.run().add(pod("big", "cpu=2"));
        world.run().finish("small-00");
        world.run().add(pod("long", "cpu=1").ends_within(200));
        world.run().add(pod("short", "cpu=1").ends_within(50));
        assert_eq!((world.run().running("long"), world.running("short")), (0, 1));
    }
}

#[test]
fn a_hold_behind_work_that_never_ends_expires() {
    let mut world = World::new(1, "cpu=2", &[]);
    world.add_many(2, &pod("small", "cpu=1"));
    world.run().add(pod("big", "cpu=2"));
    world.run().finish("small-00");
    world.add(pod("next", "cpu=1"));
    assert_eq!(world.wait(590).running("next"), 0);
    assert_eq!(world.wait(20).running("next"), 1);
}

/// A pod that outranks `low` comes while freed room is held for `big`, and still waits.
fn outrank_beside_held_room(node: &str, max: &str) -> World {
    let mut world = World::new(1, node, &[("root.ns", leaf().up_to(max))]);
    world.add_many(2, &pod("peer", "cpu=1").ranked(9));
    world.add(pod("low", "memory=0"));
    world.add(pod("small", "cpu=1").ranked(9));
    world.run().add(pod("big", "cpu=3").ranked(9));
    world.run().finish("small");
    world.add(pod("middling", "cpu=1").ranked(5));
    assert_eq!(world.wait(120).running("middling"), 0);
    world
}

#[test]
fn outranking_a_running_pod_gives_no_right_to_held_room() {
    outrank_beside_held_room("cpu=64", "cpu=3");
    let mut world = outrank_beside_held_room("cpu=3", "");
    let now = world.sim.now();
    let why =
        world.sim.engine_mut().explain(&ObjectRef { namespace: "ns".into(), name: "middling".into() }, now);
    assert!(
        why.unwrap().remedy.unwrap().ends_with("Freed room is held for pod ns/big, which is ahead of it.")
    );
}
