//! A guarantee can be collected, and only the protections stand in its way.

use std::time::Duration;

use super::{
    build::{gpus, leaf, pod},
    world::World,
};
use crate::{
    engine::{Action, EvictionCause},
    model::{
        GangEviction, Pod, PodPhase,
        config::{
            PreemptionPolicy::{Disabled, Fence},
            QueueSpec,
        },
    },
};

/// Four nodes of 8 GPUs, which the borrower fills with pods like `like`. Then the owner asks for one node.
fn contest(borrower: QueueSpec, like: &Pod, owner: QueueSpec, wants: &str) -> World {
    let queues = [("root.borrower", borrower), ("root.owner", owner)];
    let mut world = World::new(4, &format!("cpu=64 memory=512Gi {}", gpus(8)), &queues);
    world.add_many(4, &like.clone().queue("root.borrower"));
    assert_eq!(world.run().running("b"), 4);
    world.add(pod("owed", &format!("{wants} {}", gpus(8))).queue("root.owner"));
    world
}

fn whole_node(more: &str) -> Pod {
    pod("b", &format!("{more} {}", gpus(8)))
}

#[test]
fn a_gang_that_is_above_its_guarantee_goes_even_if_that_takes_its_queue_below() {
    let mut world =
        contest(leaf().promised(&gpus(8)), &whole_node("").gang("g", 4), leaf().promised(&gpus(24)), "");
    assert_eq!((world.preempt().running("owed"), world.evictions.len()), (1, 4));
}

#[test]
fn only_the_resources_that_are_short_are_judged() {
    // The borrower's guarantee and each of its pods, and the owner's guarantee and its pod, besides the GPUs.
    let cases = [
        ("cpu=96 nvidia.com/gpu=8", "cpu=16", "", "cpu=16"),
        ("cpu=96 nvidia.com/gpu=8", "cpu=25", "cpu=96", "cpu=16"),
        ("cpu=96 nvidia.com/gpu=0", "cpu=16", "cpu=96", "cpu=16"),
        ("cpu=256", "cpu=64", "", "cpu=64"),
        ("memory=1Ti nvidia.com/gpu=8", "memory=64Gi", "cpu=1", "cpu=16 memory=1Gi"),
    ];
    for (theirs, each, own, wants) in cases {
        let owner = leaf().promised(&format!("{own} {}", gpus(24)));
        let mut world = contest(leaf().promised(theirs), &whole_node(each), owner, wants);
        assert_eq!((world.preempt().running("owed"), world.evictions.len()), (1, 1), "{theirs}, {each}");
        world.add(Pod { id: pod("again", "").id, ..whole_node(each).app("again").queue("root.borrower") });
        assert_eq!(world.wait(600).evictions.len(), 1, "the replacement has no claim: {theirs}, {each}");
    }
}

#[test]
fn being_over_in_idle_memory_costs_no_claim_to_cpu_and_makes_no_victim() {
    for (over, evictions) in [("root.owner", 1), ("root.borrower", 0)] {
        let promise = |queue| {
            if queue == over {
                "cpu=4 memory=1"
            } else if evictions == 1 {
                "cpu=0"
            } else {
                "cpu=4 memory=8Gi"
            }
        };
        let queues = ["root.owner", "root.borrower"].map(|queue| (queue, leaf().promised(promise(queue))));
        let mut world = World::new(1, "cpu=4 memory=64Gi", &queues);
        world.add(pod("b", "cpu=4 memory=1Gi").queue("root.borrower"));
        world.run().add(pod("owed", "cpu=4 memory=1Gi").queue("root.owner"));
        assert_eq!(world.preempt().evictions.len(), evictions);
    }
}

#[test]
fn guaranteed_gpus_get_the_cpu_that_they_need_from_a_queue_with_no_guarantee() {
    let mut world =
        World::new(1, &format!("cpu=8 {}", gpus(8)), &[("root.owner", leaf().promised(&gpus(8)))]);
    world.add(pod("hog", "cpu=8"));
    world.run().add(pod("owed", &format!("cpu=1 {}", gpus(8))).queue("root.owner"));
    assert_eq!(world.preempt().running("owed"), 1);
}

#[test]
fn a_small_victim_does_not_rule_out_the_large_pod_that_a_gang_needs() {
    let queues = [("root.a", leaf().promised("cpu=3")), ("root.b", leaf().promised("cpu=3"))];
    let mut world = World::new(1, "cpu=8", &queues);
    world.add(pod("small", "cpu=2").queue("root.a"));
    world.wait(100).add(pod("large", "cpu=6").queue("root.a"));
    world.wait(100).add_many(3, &pod("owed", "cpu=1").queue("root.b").gang("job", 3));
    assert_eq!(world.wait(40).victims(), ["large"]);
}

#[test]
fn no_small_victim_is_taken_whose_replacement_a_large_one_would_give_a_claim() {
    let queues = [("root.a", leaf().promised("cpu=3")), ("root.b", leaf().promised("cpu=3"))];
    let mut world = World::new(1, "cpu=6", &queues);
    world.add(pod("large", "cpu=4").queue("root.b"));
    world.run().add(pod("small", "cpu=1").queue("root.b"));
    world.run().add(pod("owed", "cpu=3").queue("root.a"));
    assert_eq!(world.preempt().victims(), ["large"]);
}

#[test]
fn executors_go_before_their_driver_whatever_they_are_called() {
    for driver in ["a-driver", "z-driver"] {
        let mut world = World::new(2, "cpu=2", &[("root.a", leaf().promised("cpu=2"))]);
        world.add(pod(driver, "cpu=2").app("spark").selects("host", "n0"));
        let executor = pod("executor", "cpu=1").app("spark").selects("host", "n1");
        world.add_many(2, &executor.owned_by(&format!("Pod/{driver}")));
        world.run().add(pod("owed", "cpu=2").queue("root.a"));
        assert_eq!(world.preempt().victims(), ["executor-01", "executor-00"]);
    }
}

#[test]
fn a_plan_that_leaves_guarantees_whole_comes_first_and_then_the_one_that_loses_least_work() {
    let queues = [("root.a", leaf().promised("cpu=2")), ("root.b", leaf().promised("cpu=1"))];
    let mut world = World::new(3, "cpu=2", &queues);
    world.add(pod("oldest", "cpu=2"));
    world.wait(7200).add_many(2, &pod("old", "cpu=1").selects("host", "n1"));
    world.wait(3600).add(pod("partly-owed", "cpu=2").queue("root.b"));
    world.run().add(pod("owed", "cpu=2").queue("root.a"));
    assert_eq!(world.preempt().victims(), ["old-01", "old-00"]);
}

#[test]
fn the_explanation_names_the_protection_in_the_way() {
    let mut young = leaf();
    young.runtime.min = Some(Duration::from_secs(3600));
    let owner = leaf().promised(&gpus(24));
    let cases = [
        (
            leaf().preempting(Disabled),
            owner.clone(),
            0,
            "queue root.borrower has the preemption policy Disabled",
        ),
        (leaf(), owner.clone().preempting(Fence), 0, "queue root.owner has the preemption policy Fence"),
        (leaf(), owner.clone(), 5, "the pods of queue root.borrower have a higher priority"),
        (young.clone(), owner.clone(), 0, "the runtime.min of queue root.borrower"),
        (leaf(), owner.clone(), 0, "the PodDisruptionBudget ns/keep"),
    ];
    for (borrower, owner, priority, words) in cases {
        let mut world = contest(borrower, &whole_node("").ranked(priority).labelled("x"), owner, "");
        world.protect("x");
        assert!(world.wait(600).evictions.is_empty());
        assert!(world.remedy("owed").contains(words), "{}", world.remedy("owed"));
    }
    let mut world = contest(young, &whole_node(""), owner, "");
    assert_eq!((world.wait(3590).evictions.len(), world.wait(20).evictions.len()), (0, 1));
}

#[test]
fn force_after_bounds_both_a_budget_and_a_grace_period() {
    let (mut borrower, limit) = (leaf(), Duration::from_secs(300));
    borrower.preemption.force_after = Some(limit);
    let slow = whole_node("").labelled("x").with(|it| it.grace_period = Duration::from_secs(86_400));
    let mut world = contest(borrower.clone(), &slow, leaf().promised(&gpus(24)), "");
    world.protect("x");
    assert_eq!((world.wait(325).evictions.len(), world.wait(10).evictions.len()), (0, 1));
    assert_eq!((world.evictions[0].force, world.evictions[0].grace), (true, Some(limit)));

    let mut world = contest(borrower, &slow, leaf().promised(&gpus(24)), "");
    world.edit("b-02", |pod| pod.phase = PodPhase::Terminating);
    world.wait(40);
    assert_eq!((world.victims(), world.evictions[0].grace), (vec!["b-02"], Some(limit)));
}

#[test]
fn the_next_leader_finishes_the_eviction_of_a_gang() {
    let mut world = World::new(1, "cpu=6", &[]);
    world.add_many(6, &pod("g", "cpu=1").gang("job", 6));
    world.run().add(pod("high", "cpu=1").ranked(9));
    let at_the_delay = world.wait(29).sim.now() + jiff::SignedDuration::from_secs(2);
    world.sim.set_clock(at_the_delay);
    let actions = world.sim.decide(9).actions;
    let Some(Action::EvictGang(evictions)) = actions.first() else { panic!("{actions:?}") };
    let mark = GangEviction { since: world.sim.now(), message: "why".into() };
    world.edit(&evictions[5].pod.name, |pod| *pod = pod.clone().with(|it| it.gang_eviction = Some(mark)));
    world.delete(&evictions[0].pod.name);
    world.add(pod("replacement", "cpu=1").gang("job", 6));
    world.restart();
    assert_eq!((world.run().running("g"), world.running("replacement"), world.running("high")), (0, 0, 1));
    assert_eq!(world.victims().last(), Some(&evictions[5].pod.name.as_str()));
    assert!(world.evictions.iter().all(|it| matches!(it.cause, EvictionCause::Unfinished { .. })));
}

#[test]
fn a_preemptor_that_can_succeed_is_reached_behind_any_number_that_cannot() {
    let queues = [("root.a", leaf().promised("cpu=1000")), ("root.safe", leaf().preempting(Disabled))];
    let mut world = World::new(40, "cpu=25", &queues);
    world.add_many(1000, &pod("safe", "cpu=1").queue("root.safe").app("safe"));
    world.run().node("small", "cpu=1", &[]);
    world.add(pod("borrower", "cpu=1"));
    world.run();
    (0..300).for_each(|index| {
        world.add(pod(&format!("stuck-{index}"), &format!("cpu={}m", 2000 + index)).queue("root.a"))
    });
    world.run().add(pod("owed", "cpu=1").queue("root.a"));
    assert_eq!(world.wait(45).victims(), ["borrower"]);
}

#[test]
fn a_member_beyond_the_minimum_does_not_shield_its_gang() {
    let queues = [("root.b", leaf().promised("cpu=8")), ("root.owner", leaf().promised("cpu=8"))];
    let mut world = World::new(2, "cpu=8", &queues);
    world.add_many(4, &pod("b", "cpu=4").gang("g", 3).queue("root.b"));
    world.run().add(pod("owed", "cpu=8").queue("root.owner"));
    assert_eq!((world.preempt().running("owed"), world.evictions.len()), (1, 4));
}

/// An on-demand node and a spot node, both of which the borrower has a pod on.
fn two_pools(on_demand: QueueSpec) -> World {
    let mut world =
        World::new(0, "", &[("root.owner", leaf().promised("cpu=8")), ("root.on-demand", on_demand)]);
    for pool in ["on-demand", "spot"] {
        world.node(pool, "cpu=4", &[("pool", pool)]);
    }
    world.add(pod("b-spot", "cpu=4").selects("pool", "spot"));
    world.run().add(pod("b-on-demand", "cpu=4").selects("pool", "on-demand").queue("root.on-demand"));
    world.run();
    world
}

#[test]
fn a_gang_of_unequal_members_collects_its_guarantee() {
    let mut world = two_pools(leaf());
    world.add(pod("g-driver", "cpu=2").selects("pool", "on-demand").gang("g", 2).queue("root.owner"));
    world.add(pod("g-executor", "cpu=3").gang("g", 2).queue("root.owner"));
    world.preempt();
    assert_eq!((world.node_of("g-driver"), world.node_of("g-executor")), (Some("on-demand"), Some("spot")));
}

#[test]
fn room_is_made_for_whichever_members_it_can_be_made_for() {
    let mut world = two_pools(leaf().preempting(Disabled));
    for (name, pool) in [("a", "on-demand"), ("z", "spot")] {
        world.add_many(2, &pod(name, "cpu=2").selects("pool", pool).gang("g", 2).queue("root.owner"));
    }
    assert_eq!(world.preempt().running("z"), 2);
}

#[test]
fn devices_that_others_give_up_shield_nobodys_cpu() {
    let half = leaf().promised(&format!("cpu=8 {}", gpus(4)));
    let mut world =
        World::new(1, &format!("cpu=16 {}", gpus(8)), &[("root.b", half.clone()), ("root.owner", half)]);
    world.add_many(2, &pod("b", &format!("cpu=7 {}", gpus(2))).queue("root.b"));
    world.run().add(pod("c", &gpus(4)));
    world.run().add(pod("owed", &format!("cpu=8 {}", gpus(4))).queue("root.owner"));
    assert_eq!((world.preempt().running("owed"), world.running("b")), (1, 1));
}

#[test]
fn of_two_victims_on_a_node_the_one_that_loses_less_work_goes() {
    let mut world = World::new(1, "cpu=8", &[("root.owner", leaf().promised("cpu=1"))]);
    world.add(pod("small", "cpu=1"));
    world.run().add(pod("large", "cpu=7"));
    world.wait(36_000).add(pod("owed", "cpu=1").queue("root.owner"));
    assert_eq!(world.preempt().victims(), ["small"]);
}
