//! Declared durations and preemptible work: what they let a job do, and what a false word costs it.

use std::time::Duration;

use super::{
    build::{leaf, pod, preemptible},
    world::World,
};
use crate::{
    engine::{Action, EvictionCause},
    model::{
        Pod,
        config::{AppOrder, PreemptionPolicy, QueueSpec},
    },
};

/// One of a node's two CPUs idles, reserved for `big`, until `first` ends.
fn idle_cpu(queue: QueueSpec, first: Pod) -> World {
    let mut world = World::new(1, "cpu=2", &[("root.ns", queue)]);
    world.add(first);
    world.run().add(pod("big", "cpu=2"));
    world.run();
    world
}

#[test]
fn work_that_is_declared_to_end_in_time_is_backfilled_and_a_guess_lends_nothing() {
    let mut usual = leaf();
    usual.runtime.expected = Some(Duration::from_secs(50));
    let cases = [
        (leaf(), pod("first", "cpu=1").expects(100), pod("next", "cpu=1").expects(50), 1),
        (leaf(), pod("first", "cpu=1").expects(100), pod("next", "cpu=1").expects(200), 0),
        (leaf(), pod("first", "cpu=1").expects(100), pod("next", "cpu=1"), 0),
        (leaf(), pod("first", "cpu=1"), pod("next", "cpu=1").expects(1), 0),
        (usual, pod("first", "cpu=1").expects(100), pod("next", "cpu=1"), 1),
        (
            leaf(),
            pod("first", "cpu=1").expects(100),
            pod("next", "cpu=1").expects(5).owned_by("ReplicaSet/r"),
            0,
        ),
    ];
    for (number, (queue, first, next, running)) in cases.into_iter().enumerate() {
        let mut world = idle_cpu(queue, first);
        world.add(pod("ahead-of-it", "cpu=1").expects(9999));
        world.run().add(next);
        assert_eq!((world.run().running("next"), world.running("ahead")), (running, 0), "case {number}");
    }
}

#[test]
fn a_pod_that_is_kept_off_hears_whose_the_room_is_and_what_would_let_it_in() {
    let mut world = idle_cpu(leaf(), pod("first", "cpu=1").expects(3603));
    world.add(pod("next", "cpu=1"));
    assert_eq!(
        world.run().message("next"),
        "0/1 nodes are available: 1 node(s) had their free room reserved for a waiting job."
    );
    world.sim.settle();
    let terms = "The free room on node n0 is reserved for job ns/big, which is ahead of it. It could use that room with the \
                 annotation larch.dev/expected-duration of at most 59m, or larch.dev/preemptible: \"true\" on the pod.";
    assert!(world.remedy("next").contains(terms), "{}", world.remedy("next"));
    assert!(world.remedy("big").starts_with("Room is reserved for it on node n0."));
    world.edit("next", |pod| *pod = pod.clone().expects(3600));
    assert_eq!(world.run().running("next"), 1);
}

#[test]
fn preemptible_work_uses_reserved_room_until_the_owner_can_start_and_then_keeps_its_place() {
    let mut world = idle_cpu(leaf(), pod("first", "cpu=1"));
    world.add(preemptible(pod("sweep", "cpu=1")));
    assert_eq!(world.run().running("sweep"), 1);
    world.add(pod("later", "cpu=2"));
    // What counts is what the Binding recorded.
    world.edit("sweep", |pod| *pod = pod.clone().with(|it| it.preemptible = false));
    world.restart();
    assert!(world.wait(7200).evictions.is_empty());
    world.finish("first");
    assert!(
        matches!(world.run().evictions[..], [ref only] if matches!(only.cause, EvictionCause::Borrowed { .. }))
    );
    world.recreate_victims();
    world.run().finish("big");
    assert_eq!((world.run().running("sweep"), world.running("later")), (1, 0));
}

#[test]
fn nothing_is_lent_to_a_pod_that_a_protection_covers() {
    let mut young = leaf();
    young.runtime.min = Some(Duration::from_secs(60));
    for queue in [leaf().preempting(PreemptionPolicy::Disabled), young] {
        let mut world = idle_cpu(queue, pod("first", "cpu=1"));
        world.add(preemptible(pod("sweep", "cpu=1")));
        assert_eq!(world.run().running("sweep"), 0);
    }
    let mut world = idle_cpu(QueueSpec { preemptible: Some(true), ..leaf() }, pod("first", "cpu=1"));
    world.set_partition(|spec| spec.preemption = false);
    world.add(pod("sweep", "cpu=1"));
    assert_eq!(world.run().running("sweep"), 0);
    world.set_partition(|spec| spec.preemption = true);
    assert_eq!(world.run().running("sweep"), 1);
}

#[test]
fn preemptible_work_that_passed_nobody_is_not_evicted_for_a_later_job() {
    let mut world = idle_cpu(leaf(), preemptible(pod("first", "cpu=1")));
    assert!(world.wait(3600).evictions.is_empty());
}

#[test]
fn a_pod_that_overruns_is_evicted_for_the_job_it_passed_and_is_not_believed_again() {
    let mut world = idle_cpu(leaf(), pod("first", "cpu=1").expects(100));
    world.add(pod("big-too", "cpu=2").expects(500));
    world.run().add(pod("liar", "cpu=1").expects(1).owned_by("Job/liar"));
    assert_eq!((world.wait(90).running("liar"), world.evictions.len()), (1, 0));
    world.finish("first");
    assert!(
        matches!(world.run().evictions[..], [ref only] if matches!(only.cause, EvictionCause::Overrun { .. }))
    );
    world.recreate_victims();
    world.run().finish("big");
    world.run().finish("big-too");
    let liar = &world.run().pods["liar"];
    assert_eq!(liar.workload.as_ref().unwrap().assignment.as_ref().unwrap().expected, None);
}

#[test]
fn the_shortest_work_goes_first_until_a_long_job_has_aged() {
    for (head_start, order) in
        [(1, ["small", "short", "long", "silent"]), (30 * 86_400, ["long", "small", "short", "silent"])]
    {
        let mut world =
            World::new(0, "", &[("root.ns", QueueSpec { order: Some(AppOrder::Shortest), ..leaf() })]);
        world.add(pod("long", "cpu=32").expects(86_400));
        world.wait(head_start).add(pod("silent", "cpu=32"));
        world.run().add(pod("short", "cpu=32").expects(3600));
        world.run().add(pod("small", "cpu=8").expects(7200));
        world.run().node("n", "cpu=200", &[]);
        assert_eq!(world.run().binds, order);
    }
}

#[test]
fn under_fair_by_user_one_job_does_not_wait_behind_anothers_many() {
    let mut world =
        World::new(0, "", &[("root.ns", QueueSpec { order: Some(AppOrder::FairByUser), ..leaf() })]);
    world.add_many(48, &pod("many", "cpu=1").user("ana", &[]));
    world.run().add_many(2, &pod("few", "cpu=1").user("bo", &[]));
    world.run().node("n", "cpu=5", &[]);
    assert_eq!(world.run().binds, ["many-00", "few-00", "many-01", "few-01", "many-02"]);
}

#[test]
fn at_runtime_max_a_pod_is_ended_once_after_a_warning_and_never_evicted() {
    let mut queue = leaf();
    queue.runtime.max = Some(Duration::from_secs(1000));
    let mut world = World::new(1, "cpu=2", &[("root.ns", queue.clone())]);
    world.add(pod("p", "cpu=1"));
    assert!(world.wait(895).other_actions.is_empty());
    assert!(matches!(world.wait(10).other_actions[..], [Action::WarnOfRuntimeMax { .. }]));
    queue.runtime.max = Some(Duration::from_secs(2000));
    world.set_queue("root.ns", queue);
    assert_eq!(world.wait(1090).other_actions.len(), 2, "a raised limit warns afresh");
    assert!(matches!(world.wait(600).other_actions[2..], [Action::EndAtRuntimeMax { .. }]));
    assert!(world.evictions.is_empty());
}

#[test]
fn room_that_is_lent_under_a_max_is_taken_back() {
    for passer in [preemptible(pod("passer", "cpu=1")), pod("passer", "cpu=1").expects(150)] {
        let mut world = World::new(2, "cpu=2", &[("root.ns", leaf().up_to("cpu=2"))]);
        world.add(pod("first", "cpu=1").expects(200));
        world.run().add(pod("big", "cpu=2"));
        world.run().add(passer);
        assert_eq!((world.wait(100).running("passer"), world.evictions.len()), (1, 0));
        world.finish("first");
        assert_eq!(world.wait(60).victims(), ["passer"]);
        world.reap();
        assert_eq!(world.run().running("big"), 1);
    }
}

#[test]
fn a_false_hint_stops_paying_in_a_quiet_cluster() {
    let shortest = QueueSpec { order: Some(AppOrder::Shortest), ..leaf() };
    let mut young = shortest.clone();
    young.runtime.min = Some(Duration::from_secs(3000));
    for (queue, evicted_by) in [(shortest, 800), (young, 3010)] {
        let mut world = World::new(0, "", &[("root.ns", queue)]);
        world.add(pod("honest", "cpu=8").expects(600));
        world.run().add(pod("liar", "cpu=8").expects(1));
        world.run().node("n", "cpu=8", &[]);
        assert_eq!((world.wait(evicted_by - 300).running("liar"), world.evictions.len()), (1, 0));
        assert_eq!(world.wait(300).victims(), ["liar"]);
    }
}

#[test]
fn a_pod_that_a_disruption_budget_covers_is_backfilled_only_on_its_deadline() {
    for (next, running) in [(pod("next", "cpu=1").expects(5), 0), (pod("next", "cpu=1").ends_within(5), 1)] {
        let mut world = idle_cpu(leaf(), pod("first", "cpu=1").expects(100));
        world.protect("next");
        world.add(next.labelled("next"));
        assert_eq!(world.run().running("next"), running);
    }
}

#[test]
fn preemptible_work_within_its_guarantee_is_not_evicted_for_a_reservation() {
    let half = leaf().promised("cpu=1");
    let mut world = World::new(1, "cpu=2", &[("root.a", half.clone()), ("root.ns", half)]);
    world.add(pod("first", "cpu=1"));
    world.run().add(pod("big", "cpu=2"));
    world.run().add(preemptible(pod("sweep", "cpu=1")).queue("root.a"));
    world.wait(100).finish("first");
    assert_eq!((world.wait(100).running("sweep"), world.evictions.len()), (1, 0));
}

#[test]
fn the_node_that_is_declared_to_be_free_soon_is_reserved_however_long_nothing_has_started() {
    let mut world = World::new(2, "cpu=3", &[]);
    world.add(pod("silent", "cpu=2"));
    world.run().add(pod("declared", "cpu=2").expects(100_000));
    world.wait(99_900).add(pod("big", "cpu=3"));
    world.run().add(pod("small", "cpu=1"));
    assert_eq!(world.run().node_of("small").map(str::to_owned).as_deref(), world.node_of("silent"));
}

#[test]
fn a_limit_that_preemption_cannot_lift_is_lent_only_to_work_that_ends_in_time() {
    let two_at_a_time = QueueSpec { max_applications: Some(2), ..leaf() };
    let limits = [two_at_a_time, leaf().limit(&["*"], &[], "cpu=2", None)];
    for (queue, lacks_nodes) in limits.iter().flat_map(|it| [(it.clone(), true), (it.clone(), false)]) {
        let (size, queue) = if lacks_nodes { ("cpu=2", queue) } else { ("cpu=8", queue.up_to("cpu=2")) };
        let mut world = World::new(1, size, &[("root.ns", queue)]);
        world.add(pod("first", "cpu=1").expects(100));
        world.wait(1).add(pod("big", "cpu=2"));
        world.wait(1).add(preemptible(pod("sweep", "cpu=1")));
        assert_eq!(world.wait(10).running("sweep"), 0);
        assert!(!world.remedy("sweep").contains("preemptible"), "{}", world.remedy("sweep"));
        world.add(pod("short", "cpu=1").expects(10));
        assert_eq!(world.run().running("short"), 1);
    }
}

#[test]
fn borrowers_in_the_owners_queue_do_not_shield_those_of_another() {
    let mut world = World::new(1, "cpu=8", &[("root.a", leaf()), ("root.b", leaf()), ("root.c", leaf())]);
    world.add(pod("first", "cpu=3").queue("root.c"));
    world.wait(1).add(pod("big", "cpu=8").queue("root.b"));
    world.wait(1).add(preemptible(pod("own", "cpu=2").queue("root.b")));
    world.wait(1).add(preemptible(pod("stranger", "cpu=1").queue("root.a")));
    world.wait(1).finish("first");
    world.wait(1).reap();
    assert_eq!(world.run().running("big"), 1);
}
