//! Quota that comes free goes to the job that waits for it, under however many limits it is.

use super::{
    build::{leaf, parent, pod, preemptible},
    world::World,
};

#[test]
fn a_job_that_waits_for_a_node_leaves_a_shared_max_reserved_for_those_that_it_stops() {
    for small_queue in ["root.a", "root.c"] {
        let queues =
            [("root", parent().up_to("cpu=10")), ("root.a", leaf()), ("root.b", leaf()), ("root.c", leaf())];
        let mut world = World::new(1, "cpu=32", &queues);
        world.node("special", "cpu=1", &[]);
        let on = |node, name: &str, size, queue| pod(name, size).queue(queue).selects("host", node);
        world.add(on("special", "holder", "cpu=1", "root.c"));
        world.add_many(4, &on("n0", "small", "cpu=2", "root.c"));
        world.wait(1).add(on("special", "first", "cpu=1", "root.a"));
        world.wait(1).add(on("n0", "big-a", "cpu=7", "root.a"));
        world.wait(1).add(on("n0", "big-b", "cpu=6", "root.b"));
        for round in 0..4 {
            world.wait(1).finish(&format!("small-{round:02}"));
            world.add(on("n0", &format!("next-{round}"), "cpu=2", small_queue));
        }
        assert_eq!((world.run().running("big"), world.running("first")), (1, 0), "{small_queue}");
    }
}

#[test]
fn the_oldest_job_takes_the_quota_that_it_waited_for_although_later_jobs_raise_its_queues_share() {
    let queues = [("root", parent().up_to("cpu=4")), ("root.a", leaf()), ("root.b", leaf())];
    let mut world = World::new(1, "cpu=64 memory=64Gi", &queues);
    world.add(pod("first", "cpu=1").queue("root.a"));
    world.wait(1).add(pod("big", "cpu=4").queue("root.b"));
    world.wait(1).add(pod("side", "memory=1Gi").queue("root.b"));
    world.wait(1).add(pod("later", "cpu=1").queue("root.a"));
    world.wait(1).finish("first");
    assert_eq!(["side", "big", "later"].map(|name| world.run().running(name)), [1, 1, 0]);
}

#[test]
fn each_resource_of_a_max_has_a_reservation() {
    let queues = [
        ("root", parent().up_to("cpu=8 memory=1Gi")),
        ("root.a", leaf()),
        ("root.b", leaf()),
        ("root.c", leaf()),
    ];
    let mut world = World::new(1, "cpu=64 memory=64Gi", &queues);
    world.add(pod("holder", "cpu=2 memory=1Gi").queue("root.c"));
    world.wait(1).add(pod("other", "memory=1Gi").queue("root.a"));
    world.wait(1).add(pod("big", "cpu=7").queue("root.b"));
    world.wait(1).add(pod("small", "cpu=2").queue("root.c"));
    assert_eq!(world.run().running("small"), 0);
}

#[test]
fn a_job_that_needs_two_limits_keeps_the_one_while_it_waits_for_the_other() {
    for is_withdrawn in [false, true] {
        let queues =
            [("root", parent().limit(&["*"], &[], "cpu=4", None)), ("root.ns", leaf().up_to("memory=4Gi"))];
        let mut world = World::new(1, "cpu=64 memory=64Gi", &queues);
        world.add(pod("holder", "memory=1Gi").user("bo", &[]));
        world.wait(1).add(pod("big", "cpu=4 memory=4Gi").user("ana", &[]));
        world.wait(1).add(pod("small", "cpu=1").user("ana", &[]));
        world.add(pod("stranger", "cpu=1").user("cy", &[]));
        assert_eq!((world.wait(10).running("small"), world.running("stranger")), (0, 1));
        assert!(world.remedy("small").contains("is reserved for job ns/big"), "{}", world.remedy("small"));
        world.delete(if is_withdrawn { "big" } else { "holder" });
        world.run().reap();
        assert_eq!(world.run().running(if is_withdrawn { "small" } else { "big" }), 1);
    }
}

#[test]
fn a_job_that_waits_for_its_queue_keeps_what_it_will_lack_of_its_users_limit_in_other_queues() {
    for (holder, may_start) in [("bo", 0), ("ana", 1)] {
        let queues = [
            ("root", parent().limit(&["*"], &[], "cpu=6", None)),
            ("root.a", leaf().up_to("cpu=4").offset(1)),
            ("root.b", leaf()),
        ];
        let mut world = World::new(1, "cpu=64", &queues);
        world.add(pod("holder", "cpu=3").queue("root.a").user(holder, &[]));
        world.wait(1).add(pod("big", "cpu=3").queue("root.a").user("ana", &[]));
        let size = if holder == "ana" { "cpu=3" } else { "cpu=4" };
        world.wait(1).add(pod("other", size).queue("root.b").user("ana", &[]));
        assert_eq!(world.wait(10).running("other"), may_start, "{holder}");
        world.finish("holder");
        assert_eq!(world.run().running("big"), 1);
    }
}

#[test]
fn a_job_that_waits_for_its_leaf_keeps_what_it_will_lack_of_the_parents_max() {
    let queues =
        [("root", parent().up_to("cpu=6")), ("root.a", leaf().up_to("cpu=4").offset(1)), ("root.b", leaf())];
    let mut world = World::new(1, "cpu=64", &queues);
    world.add(pod("holder", "cpu=1").queue("root.a"));
    world.wait(1).add(pod("big", "cpu=4").queue("root.a"));
    world.wait(1).add_many(5, &pod("other", "cpu=1").queue("root.b"));
    assert_eq!(world.wait(10).running("other"), 2);
    assert!(world.remedy("other-04").contains("is reserved for job ns/big"), "{}", world.remedy("other-04"));
    world.delete("big");
    assert_eq!(world.run().running("other"), 5);
}

#[test]
fn the_oldest_job_is_ahead_of_a_queue_that_had_nothing_waiting_when_it_reserved() {
    let queues = [("root", parent().up_to("cpu=8")), ("root.a", leaf()), ("root.b", leaf())];
    let mut world = World::new(1, "cpu=64", &queues);
    world.add(pod("first", "cpu=1").queue("root.a").expects(1000));
    world.wait(1).add(pod("big", "cpu=8").queue("root.b"));
    for name in ["short-1", "short-2", "short-3"] {
        world.wait(1).add(pod(name, "cpu=1").queue("root.b").expects(100));
    }
    world.wait(1).finish("short-1");
    world.add(pod("long", "cpu=1").queue("root.b"));
    world.wait(1).add(pod("later", "cpu=1").queue("root.a"));
    assert_eq!(["short", "long", "later"].map(|name| world.run().running(name)), [2, 0, 0]);
}

#[test]
fn nothing_is_backfilled_until_the_end_of_a_pod_that_the_owner_may_evict() {
    let mut world = World::new(1, "cpu=64", &[("root.ns", leaf().up_to("cpu=4"))]);
    world.add(pod("first", "cpu=1").expects(100));
    world.wait(1).add(pod("big", "cpu=4"));
    world.wait(1).add(preemptible(pod("sweep", "cpu=1").expects(1000)));
    world.wait(1).add(pod("long", "cpu=1").expects(500));
    world.add(pod("short", "cpu=1").expects(50));
    assert_eq!(["sweep", "long", "short"].map(|name| world.run().running(name)), [1, 0, 1]);
}

#[test]
fn a_borrower_is_not_evicted_for_a_job_behind_the_one_that_lent_to_it() {
    let queues =
        [("root", parent().up_to("cpu=4")), ("root.a", leaf().up_to("cpu=4").offset(1)), ("root.b", leaf())];
    let mut world = World::new(1, "cpu=64", &queues);
    world.add(pod("first", "cpu=2").queue("root.a"));
    world.wait(1).add(pod("big", "cpu=4").queue("root.a"));
    world.wait(1).add(pod("later", "cpu=2").queue("root.b"));
    world.wait(1).add(preemptible(pod("sweep", "cpu=2").queue("root.b")));
    assert_eq!((world.wait(60).running("sweep"), world.victims().len()), (1, 0));
    world.finish("first");
    assert_eq!(world.run().victims(), ["sweep"]);
    world.reap();
    assert_eq!((world.run().running("big"), world.running("later")), (1, 0));
}

#[test]
fn a_job_that_lacks_nodes_lends_its_quota_until_a_later_job_is_in_its_way() {
    let mut world = World::new(1, "cpu=6", &[("root.a", leaf().up_to("cpu=4")), ("root.b", leaf())]);
    world.add(pod("first", "cpu=3").queue("root.b").expects(1_000));
    world.wait(1).add(pod("big", "cpu=4").queue("root.a"));
    world.wait(1).add(pod("short", "cpu=1").queue("root.a").expects(10));
    world.wait(1).add(pod("later", "cpu=2").queue("root.b").expects(2_000));
    world.wait(1).add(pod("latest", "cpu=1").queue("root.b").expects(2_000));
    assert_eq!(["short", "later"].map(|name| world.run().running(name)), [1, 1]);
    world.finish("first");
    world.wait(1).finish("short");
    world.wait(1).add(preemptible(pod("sweep", "cpu=1").queue("root.a").expects(10)));
    assert_eq!(["big", "sweep"].map(|name| world.run().running(name)), [0, 0]);
    assert!(!world.wait(10).remedy("sweep").contains("annotation"), "{}", world.remedy("sweep"));
}

#[test]
fn the_oldest_job_does_not_leave_its_quota_to_a_younger_one_that_waits_for_another_limit() {
    let queues = [
        ("root", parent().up_to("cpu=7")),
        ("root.a", leaf().up_to("cpu=4")),
        ("root.b", leaf().up_to("cpu=4")),
    ];
    let mut world = World::new(1, "cpu=64 memory=64Gi", &queues);
    world.add(pod("in-a", "cpu=1").queue("root.a"));
    world.add(pod("in-b", "cpu=1").queue("root.b"));
    world.wait(1).add(pod("oldest", "cpu=4").queue("root.a"));
    world.wait(1).add(pod("younger", "cpu=4").queue("root.b"));
    world.wait(1).add(pod("side", "memory=32Gi").queue("root.a"));
    world.wait(1).finish("in-a");
    assert_eq!(["side", "oldest"].map(|name| world.wait(1).running(name)), [1, 1]);
}
