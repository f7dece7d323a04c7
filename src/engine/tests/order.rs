//! Who goes first.

use super::{
    build::{leaf, parent, pod},
    world::World,
};
use crate::model::config::{AppOrder, QueueSpec};

#[test]
fn priority_goes_first_then_the_oldest_application() {
    let mut world = World::new(0, "", &[]);
    world.add(pod("old-1", "cpu=1").app("old"));
    world.run().add(pod("a-young", "cpu=2"));
    world.run().add(pod("old-2", "cpu=3").app("old"));
    world.add(pod("urgent", "cpu=1").ranked(5));
    world.run().node("n", "cpu=16", &[]);
    assert_eq!(world.run().binds, ["urgent", "old-1", "old-2", "a-young"]);
}

#[test]
fn priority_only_breaks_ties_where_it_is_disabled() {
    let mut spec = leaf();
    spec.priority.enabled = Some(false);
    let mut world = World::new(0, "", &[("root.ns", spec)]);
    world.add(pod("old", "cpu=1"));
    world.run().add(pod("plain", "cpu=1"));
    world.add(pod("urgent", "cpu=1").ranked(5));
    world.run().node("n", "cpu=16", &[]);
    assert_eq!(world.run().binds, ["old", "urgent", "plain"]);
}

#[test]
fn backlogged_queues_share_by_weight_at_any_depth() {
    for top in ["root", "root.x.y"] {
        let paths = ["a", "b", "c"].map(|name| format!("{top}.{name}"));
        let queues: Vec<_> =
            paths.iter().zip(1..).map(|(path, weight)| (path.as_str(), leaf().weighing(weight))).collect();
        let mut world = World::new(6, "cpu=10", &queues);
        paths.iter().for_each(|path| world.add_many(60, &pod(path, "cpu=1").queue(path)));
        world.run();
        assert_eq!(paths.map(|path| world.cpus(&path)), [10, 20, 30]);
    }
}

#[test]
fn guarantees_are_met_first_and_the_rest_is_shared() {
    // A parent that promises nothing itself competes for the rest with all that it holds.
    for (path, shares) in [("root.b", (2, 8)), ("root.team.b", (4, 6))] {
        let mut world = World::new(1, "cpu=10", &[("root.a", leaf()), (path, leaf().promised("cpu=6"))]);
        world.add_many(10, &pod("a", "cpu=1").queue("root.a"));
        world.add_many(10, &pod("b", "cpu=1").queue(path));
        assert!(world.run().binds[..6].iter().all(|name| name.starts_with('b')));
        assert_eq!((world.running("a"), world.running("b")), shares);
    }
}

#[test]
fn shares_are_of_each_queues_dominant_resource() {
    let mut world = World::new(1, "cpu=9 memory=18Gi", &[("root.a", leaf()), ("root.b", leaf())]);
    world.add_many(9, &pod("a", "cpu=1 memory=4Gi").queue("root.a"));
    world.add_many(9, &pod("b", "cpu=3 memory=1Gi").queue("root.b"));
    assert_eq!((world.run().running("a"), world.running("b")), (3, 2));
}

#[test]
fn a_fair_queue_shares_between_applications_and_dynamic_queues_inherit_that() {
    let mut world =
        World::new(1, "cpu=6", &[("root", QueueSpec { order: Some(AppOrder::Fair), ..parent() })]);
    world.add_many(6, &pod("a", "cpu=1").app("first"));
    world.add_many(6, &pod("b", "cpu=1").app("second"));
    assert_eq!((world.run().running("a"), world.running("b")), (3, 3));
}

#[test]
fn offsets_and_fences_shape_the_order_across_queues() {
    let queues = [
        ("root.system.high", leaf().offset(1000)),
        ("root.system.normal", leaf()),
        ("root.system.low", leaf().offset(-1000)),
        ("root.tenants", parent().priority_fence()),
        ("root.tenants.a", parent().priority_fence().offset(10)),
        ("root.tenants.a.a1", leaf()),
        ("root.tenants.a.a2", leaf()),
        ("root.tenants.b", parent().priority_fence()),
        ("root.tenants.b.b1", leaf()),
        ("root.tenants.b.b2", leaf()),
    ];
    let order =
        ["high 1", "normal 10", "normal 2", "a1 8", "a2 6", "a1 5", "a2 4", "b1 9", "b2 8", "b1 7", "low 3"];
    let mut world = World::new(1, "cpu=100", &queues);
    for name in order {
        let (queue, priority) = name.split_once(' ').unwrap();
        let (path, _) = queues.iter().find(|(path, _)| path.ends_with(queue)).unwrap();
        world.add(pod(name, "cpu=1").queue(path).ranked(priority.parse().unwrap()));
    }
    assert_eq!(world.run().binds, order);
}
