//! Freed room goes to the first in order, and is not kept idle for nothing.

use std::time::Duration;

use super::{
    build::{leaf, parent, pod},
    world::World,
};
use crate::{
    engine::Event,
    model::{Gang, GangTopology, Namespace},
};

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
fn freed_room_is_reserved_for_a_gang_that_may_not_preempt() {
    let mut world = World::new(1, "cpu=4", &[]);
    world.add_many(4, &pod("small", "cpu=1"));
    world.run().add_many(4, &pod("big", "cpu=1").gang("g", 4).ranked(9).with(|it| it.never_preempts = true));
    assert_eq!(churn_until_big_runs(&mut world, 4), 4);
}

#[test]
fn freed_room_is_reserved_for_a_large_pod_on_a_node_and_under_a_max() {
    for (node, max) in [("cpu=4", ""), ("cpu=64", "cpu=4"), ("cpu=4", "cpu=4")] {
        let mut world = World::new(1, node, &[("root.ns", leaf().up_to(max))]);
        world.add_many(4, &pod("small", "cpu=1"));
        world.run().add(pod("big", "cpu=4"));
        assert_eq!(churn_until_big_runs(&mut world, 1), 4);
    }
}

#[test]
fn what_can_never_fit_reserves_nothing() {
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
fn what_could_not_fit_beside_another_schedulers_pod_reserves_room_once_that_has_left() {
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
fn room_is_reserved_in_the_only_rack_that_suits_a_gang_however_many_sort_before_it() {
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
fn a_pod_ahead_of_the_owner_takes_the_room() {
    let mut world = World::new(1, "cpu=2", &[]);
    world.add_many(2, &pod("small", "cpu=1"));
    world.run().add(pod("big", "cpu=2"));
    world.run().finish("small-00");
    world.run().add(pod("urgent", "cpu=1").ranked(1));
    assert_eq!(world.run().running("urgent"), 1);
}

#[test]
fn reserved_room_is_lent_to_work_that_will_be_gone_in_time() {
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
fn a_reservation_that_gains_nothing_lapses_and_the_next_lasts_longer() {
    for (node, max) in [("cpu=2", ""), ("cpu=64", "cpu=2")] {
        let mut world = World::new(1, node, &[("root.ns", leaf().up_to(max))]);
        world.set_partition(|spec| spec.reservations.max_idle = Some(Duration::from_secs(600)));
        world.add(pod("endless", "cpu=1"));
        world.run().add(pod("big", "cpu=2"));
        for (name, idle) in [("second", 600), ("third", 1200)] {
            world.add(pod(name, "cpu=1"));
            assert_eq!((world.wait(idle - 10).running(name), world.wait(20).running(name)), (0, 1));
            world.wait(300).finish(name);
        }
    }
}

/// A pod that outranks `low` comes while freed room is reserved for `big`, and still waits.
fn outrank_beside_reserved_room(node: &str, max: &str) -> World {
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
fn outranking_a_running_pod_gives_no_right_to_reserved_room() {
    outrank_beside_reserved_room("cpu=64", "cpu=3");
    let world = outrank_beside_reserved_room("cpu=3", "");
    assert!(world.remedy("middling").contains("is reserved for job ns/big, which is ahead of it."));
}

#[test]
fn a_reservation_outlasts_restarts_and_edits_that_concern_others() {
    let annotated = |number: usize| {
        let annotations = [("note", number.to_string())].into_iter().collect();
        Event::Namespace(Namespace { name: "ns".into(), annotations, ..Namespace::default() }.into())
    };
    for (nodes, node, max, members) in [(1, "cpu=4", "", 1), (1, "cpu=64", "cpu=4", 1), (4, "cpu=1", "", 4)] {
        let mut world = World::new(nodes, node, &[("root.ns", leaf().up_to(max))]);
        world.add_many(4, &pod("small", "cpu=1"));
        world.run().add_many(members, &pod("big", &format!("cpu={}", 4 / members)).gang("g", members as u32));
        world.run().add_many(4, &pod("later", "cpu=1"));
        for round in 0..3 {
            world.run().finish(&format!("small-{round:02}"));
            world.run().set_queue(&format!("root.other{round}"), leaf());
            world.run().sim.send(annotated(round));
            world.run().restart();
        }
        world.run().finish("small-03");
        assert_eq!((world.run().running("big"), world.running("later")), (members, 0));
    }
}

#[test]
fn a_reservation_follows_the_rack_in_which_room_is_freed() {
    let mut world = World::new(0, "", &[]);
    (0..6)
        .for_each(|index| world.node(&format!("n{index}"), "cpu=2", &[("rack", &format!("r{}", index / 2))]));
    (0..12).for_each(|index| {
        world.add(pod(&format!("small-{index:02}"), "cpu=1").selects("host", &format!("n{}", index / 2)))
    });
    let topology = Some(GangTopology { key: "rack".into(), required: true });
    world.run().add_many(
        2,
        &pod("big", "cpu=2").app("g").declares(Gang { min_members: 2, topology, ..Gang::default() }),
    );
    world.run().add_many(4, &pod("later", "cpu=1"));
    (8..11).for_each(|index| world.run().finish(&format!("small-{index:02}")));
    assert!(world.run().remedy("big-00").starts_with("Room is reserved for it on nodes n4, n5 in rack=r2."));
    world.finish("small-11");
    assert_eq!((world.run().running("big"), world.running("later")), (2, 0));
}

#[test]
fn no_node_idles_behind_a_service_or_for_a_pod_whose_bind_keeps_failing() {
    let mut world = World::new(1, "cpu=2", &[]);
    world.add(pod("web", "cpu=1").owned_by("ReplicaSet/web"));
    world.run().add(pod("big", "cpu=2"));
    world.run().add(pod("small", "cpu=1"));
    assert_eq!(world.run().running("small"), 1);

    let mut world = World::new(1, "cpu=2", &[]);
    world.held_binds = Some(Vec::new());
    world.add(pod("refused", "cpu=2"));
    for _ in 0..2 {
        let uid = world.run().pods["refused"].id.uid.clone();
        world.sim.send(Event::BindFailed { uid, message: "denied".into() });
    }
    world.held_binds = None;
    world.add(pod("small-0", "cpu=1"));
    world.wait(120).add(pod("small-1", "cpu=1"));
    assert_eq!(world.run().running("small"), 2);
}

#[test]
fn a_driver_on_a_reserved_node_gets_its_executors_and_a_daemon_set_its_pod() {
    for max in ["", "cpu=4"] {
        let mut world = World::new(1, "cpu=4", &[("root.ns", leaf().up_to(max))]);
        world.add(pod("driver", "cpu=1").app("spark"));
        world.run().add(pod("big", "cpu=4").ranked(1).with(|it| it.never_preempts = true));
        world.run().add(pod("other", "cpu=1"));
        world.run().add_many(2, &pod("executor", "cpu=1").app("spark"));
        world.run().add(pod("agent", "cpu=1").with(|it| it.daemon_node = Some("n0".into())));
        assert_eq!(
            (world.run().running("executor"), world.running("agent"), world.running("other")),
            (2, 1, 0)
        );
    }
}

#[test]
fn one_tenants_waiter_does_not_hide_anothers() {
    let mut world = World::new(4, "cpu=2", &[("root.a", leaf()), ("root.b", leaf())]);
    (0..8).for_each(|index| {
        world.add(pod(&format!("small-{index}"), "cpu=1").selects("host", &format!("n{}", index / 2)))
    });
    world.run().add(pod("stuck", "cpu=2").queue("root.a").selects("host", "n0"));
    world.run().add_many(3, &pod("big", "cpu=2").queue("root.b").gang("g", 3));
    world.run().add_many(8, &pod("later", "cpu=1"));
    (2..8).for_each(|index| world.run().finish(&format!("small-{index}")));
    assert_eq!((world.run().running("big"), world.running("later")), (3, 0));
}

#[test]
fn a_queue_that_is_ahead_by_its_share_takes_reserved_room() {
    let mut world = World::new(1, "cpu=4", &[("root.b", leaf())]);
    world.add_many(3, &pod("small", "cpu=1"));
    world.run().add(pod("big", "cpu=4"));
    world.run().add(pod("newcomer", "cpu=1").queue("root.b"));
    assert_eq!(world.run().running("newcomer"), 1);
}

#[test]
fn reservations_can_be_switched_off() {
    let mut world = World::new(1, "cpu=2", &[]);
    world.add(pod("first", "cpu=1"));
    world.run().add(pod("big", "cpu=2"));
    world.run().add(pod("next", "cpu=1"));
    assert_eq!(world.run().running("next"), 0);
    world.set_partition(|spec| spec.reservations.enabled = false);
    assert_eq!(world.run().running("next"), 1);
}

#[test]
fn a_job_that_a_lowered_max_rules_out_gives_up_its_reserved_quota() {
    for members in [1, 2] {
        let mut world = World::new(1, "cpu=16", &[("root.p", parent()), ("root.p.a", leaf().up_to("cpu=4"))]);
        world.add(pod("first", "cpu=1").queue("root.p.a"));
        let large = pod("large", &format!("cpu={}", 4 / members)).queue("root.p.a");
        world.run().add_many(members, &large.gang("job", members as u32));
        world.run().add(pod("small", "cpu=1").queue("root.p.a"));
        assert_eq!(world.run().running("small"), 0);
        world.set_queue("root.p", parent().up_to("cpu=3"));
        assert_eq!(world.run().running("small"), 1);
    }
}

#[test]
fn a_choice_that_takes_several_steps_is_finished() {
    let paths: Vec<String> = (0..4000).map(|index| format!("root.q{index}")).collect();
    let queues: Vec<_> = paths.iter().map(|path| (path.as_str(), leaf())).collect();
    let mut world = World::new(1000, "cpu=8", &queues);
    world.sim.set_binds_per_step(512);
    world.add_many(8000, &pod("small", "cpu=1").app("filler"));
    world.run();
    paths.iter().for_each(|path| world.add(pod(path, "cpu=8").queue(path)));
    world.wait(60);
    assert_eq!(world.node_views.values().filter(|node| !node.reserved.is_zero()).count(), 8);
    let now = world.sim.now();
    assert!(world.sim.decide(1).next.is_none_or(|next| next > now + Duration::from_secs(60)));
}

#[test]
fn a_thousand_queues_behind_one_reservation_of_their_quota_cost_nothing_while_they_wait() {
    let paths: Vec<String> = (0..1000).map(|it| format!("root.q{it}")).collect();
    let mut queues = vec![("root", parent().up_to("cpu=10"))];
    queues.extend(paths.iter().map(|path| (path.as_str(), leaf())));
    let mut world = World::new(8, "cpu=2", &queues);
    world.add_many(8, &pod("old", "cpu=1").queue("root.q1"));
    world.run().add(pod("big", "cpu=2").queue("root.q0"));
    assert_eq!((world.run().running("old"), world.running("big")), (8, 0));
    paths.iter().for_each(|path| world.add(pod(&format!("late-{path}"), "cpu=1").queue(path)));
    let work = world.wait(20).sim.engine().work();
    assert_eq!((world.running("late"), world.codes("late")), (0, vec!["QuotaExceeded"; 1000]));
    assert_eq!(world.wait(20).sim.engine().work(), work);
}

/// `urgent` goes before `oldest` in their queue, and reserves nodes. If the reservation of the quota then passed
/// to `other`, which is ahead, `urgent` would have no quota to reserve nodes for.
#[test]
fn reservations_of_nodes_and_of_quota_do_not_undo_each_other_for_ever() {
    let queues = [
        ("root", parent().up_to("cpu=10")),
        ("root.a", leaf().priority_fence()),
        ("root.b", leaf()),
        ("root.c", leaf()),
    ];
    let mut world = World::new(1, "cpu=6", &queues);
    world.node("n1", "cpu=3", &[]);
    world.add(pod("first", "cpu=6").queue("root.c"));
    world.run().add(pod("oldest", "cpu=5").queue("root.a"));
    world.run().add(pod("running", "cpu=1").queue("root.a").ranked(1));
    world.run().add(pod("other", "cpu=5").queue("root.b"));
    world.run().add(pod("urgent", "cpu=3").queue("root.a").ranked(1));
    world.add(pod("small", "cpu=1").queue("root.c"));
    let work = world.wait(10).sim.engine().work();
    assert_eq!((world.wait(10).sim.engine().work(), world.running("small")), (work, 0));
}

#[test]
fn an_executor_that_a_reservation_waits_for_reserves_nodes_although_its_quota_is_reserved() {
    let queues = [
        ("root.p", parent().up_to("cpu=6")),
        ("root.p.a", leaf().offset(9)),
        ("root.p.spark", leaf().offset(6)),
        ("root.p.x", leaf().offset(8)),
        ("root.b", leaf().offset(7)),
        ("root.f", leaf()),
    ];
    let mut world = World::new(8, "cpu=4", &queues);
    let on = |node, name, size, queue| pod(name, size).queue(queue).selects("host", node);
    for (node, size) in [("n0", "cpu=4"), ("n1", "cpu=3"), ("n2", "cpu=3")] {
        world.add(on(node, node, size, "root.f"));
    }
    world.add(on("n1", "driver", "cpu=1", "root.p.spark").app("spark"));
    world.run().add(on("n0", "a", "cpu=4", "root.p.a"));
    world.add(on("n0", "x", "cpu=2", "root.p.x"));
    world.add(on("n1", "b", "cpu=3", "root.b"));
    world.add(on("n2", "executor", "cpu=2", "root.p.spark").app("spark"));
    world.run().add(on("n2", "late", "cpu=1", "root.f"));
    assert_eq!((world.run().running("late"), world.node_views["n2"].reserved.is_zero()), (0, false));
}
