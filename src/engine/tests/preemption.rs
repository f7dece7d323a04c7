//! Who makes way, and for whom.

use std::{sync::Arc, time::Duration};

use super::{
    build::{leaf, parent, pod, spark},
    world::World,
};
use crate::{
    engine::{Dump, Engine, Event},
    model::{
        DisruptionBudget, Gang, GangTopology, ObjectRef, PodPhase, Requirement, Selector,
        config::PreemptionPolicy::{Disabled, Fence},
    },
};

fn fill(world: &mut World, queue: &str, count: usize, size: &str) {
    world.add_many(count, &pod(queue, size).queue(queue));
    world.run();
}

#[test]
fn a_queue_reclaims_up_to_its_guarantee_after_the_delay() {
    let each = leaf().promised("cpu=5").up_to("cpu=10");
    let mut world = World::new(
        1,
        "cpu=100",
        &[("root.p", parent().up_to("cpu=12")), ("root.p.q1", each.clone()), ("root.p.q2", each)],
    );
    fill(&mut world, "root.p.q1", 10, "cpu=1");
    fill(&mut world, "root.p.q2", 10, "cpu=1");
    assert!(world.wait(25).evictions.is_empty());
    assert_eq!([world.preempt().cpus("root.p.q1"), world.cpus("root.p.q2")], [7, 5]);
    assert_eq!(
        world.evictions[0].cause.to_string(),
        "Preempted for pod ns/root.p.q2-02, whose queue root.p.q2 is below its guarantee"
    );
}

#[test]
fn pods_that_opted_out_go_last() {
    let each = leaf().promised("cpu=3").up_to("cpu=8");
    let paths = ["root.p.q1", "root.p.q2", "root.p.q3"];
    let mut queues = paths.map(|path| (path, each.clone())).to_vec();
    queues.push(("root.p", parent().up_to("cpu=16")));
    let mut world = World::new(1, "cpu=100", &queues);
    fill(&mut world, paths[0], 8, "cpu=1");
    world.add_many(8, &pod("stay", "cpu=1").queue(paths[1]).with(|it| it.avoid_eviction = true));
    fill(world.run(), paths[2], 8, "cpu=1");
    world.preempt();
    assert_eq!(paths.map(|path| world.cpus(path)), [5, 8, 3]);
}

#[test]
fn a_low_offset_cannot_preempt_in_spite_of_its_guarantee() {
    let each = |max, offset| leaf().promised("cpu=6").up_to(max).offset(offset);
    let queues = [
        ("root.p.high", each("cpu=10", 100)),
        ("root.p.norm", each("cpu=18", 0)),
        ("root.p.low", each("cpu=10", -100)),
        ("root.p", parent().up_to("cpu=18")),
    ];
    let mut world = World::new(1, "cpu=100", &queues);
    fill(&mut world, "root.p.norm", 6, "cpu=3");
    fill(&mut world, "root.p.high", 5, "cpu=3");
    fill(&mut world, "root.p.low", 5, "cpu=3");
    world.preempt();
    assert_eq!(queues.map(|(path, _)| world.cpus(path)), [6, 12, 0, 18]);
}

#[test]
fn fences_keep_askers_in_and_let_outsiders_in() {
    let queues = [
        ("root.rt.ten-a.q1", leaf().promised("cpu=2")),
        ("root.rt.ten-a.q2", leaf().promised("cpu=2").preempting(Fence)),
        ("root.rt.ten-b.q3", leaf().promised("cpu=10")),
        ("root.rt.sys", leaf().promised("cpu=10")),
        ("root.rt.ten-a", parent().promised("cpu=5").preempting(Fence)),
        ("root.rt.ten-b", parent().promised("cpu=10").preempting(Fence)),
    ];
    let mut all = queues.clone().map(|(path, spec)| (path, spec.up_to("cpu=15"))).to_vec();
    all.push(("root.rt", parent().up_to("cpu=30")));
    let mut world = World::new(1, "cpu=100", &all);
    queues[..4].iter().for_each(|(path, _)| fill(&mut world, path, 15, "cpu=1"));
    world.preempt();
    assert_eq!(queues.map(|(path, _)| world.cpus(path))[..4], [10, 0, 10, 10]);
}

#[test]
fn the_room_goes_to_the_preemptor_and_not_to_the_victims_replacement() {
    let queues = [
        ("root.a", leaf().promised("cpu=150m")),
        ("root.b", leaf().promised("cpu=150m")),
        ("root.c", leaf()),
    ];
    let mut world = World::new(1, "cpu=300m", &queues);
    fill(&mut world, "root.a", 5, "cpu=50m");
    fill(&mut world, "root.c", 1, "cpu=50m");
    world.add(pod("greedy", "cpu=50m").queue("root.a"));
    assert!(world.wait(600).evictions.is_empty(), "a is over its guarantee");
    world.add(pod("owed", "cpu=50m").queue("root.b"));
    assert_eq!(world.wait(40).reasons["owed"].nominated_node().unwrap(), "n0");
    world.add(pod("replacement", "cpu=50m").queue("root.c"));
    assert_eq!((world.preempt().running("owed"), world.wait(600).evictions.len()), (1, 1));
}

#[test]
fn victims_are_taken_only_where_the_preemptor_may_run() {
    let mut world = World::new(0, "", &[]);
    [("n1", "x"), ("n2", "x"), ("n3", "y")]
        .into_iter()
        .for_each(|(name, zone)| world.node(name, "cpu=1", &[("zone", zone)]));
    world.add(pod("db", "").labelled("db").foreign("n1"));
    world.add_many(3, &pod("low", "cpu=1"));
    world.run().add(pod("high", "cpu=1").ranked(9).avoids("db", "zone"));
    world.preempt();
    assert_eq!((world.node_of("high"), world.evictions.len()), (Some("n3"), 1));
}

#[test]
fn a_gangs_spare_member_goes_alone_and_a_needed_one_takes_the_gang_along() {
    for (minimum, victims) in [(1, 1), (10, 1), (11, 11)] {
        let mut world = World::new(1, "cpu=11", &[]);
        world.add_many(11, &pod("low", "cpu=1").gang("job", minimum));
        world.run().add(pod("high", "cpu=1").ranked(9));
        assert_eq!((world.preempt().running("high"), world.evictions.len()), (1, victims));
    }
}

#[test]
fn a_victim_that_only_repels_is_gone_before_the_bind() {
    let mut world = World::new(1, "cpu=8", &[]);
    world.add(pod("low", "cpu=1").labelled("x"));
    world.add(pod("bystander", "cpu=1"));
    world.run().add(pod("high", "cpu=1").ranked(9).avoids("x", "host"));
    world.wait(60);
    assert_eq!((world.victims(), world.running("high")), (vec!["low"], 0));
    assert_eq!(world.preempt().running("high"), 1);
}

#[test]
fn small_victims_that_a_large_one_makes_needless_are_spared() {
    let mut world = World::new(1, "cpu=6", &[]);
    world.add(pod("large", "cpu=4"));
    world.run().add_many(2, &pod("small", "cpu=1"));
    world.run().add(pod("high", "cpu=4").ranked(9));
    assert_eq!(world.preempt().victims(), ["large"]);
}

#[test]
fn a_gang_evicts_only_for_a_complete_plan() {
    let mut world = World::new(3, "cpu=1", &[]);
    world.add(pod("peer", "cpu=1").ranked(9));
    world.add_many(2, &pod("low", "cpu=1"));
    world.run().add_many(3, &pod("high", "cpu=1").ranked(9).gang("job", 3));
    assert!(world.wait(120).evictions.is_empty());
    world.finish("peer");
    assert_eq!((world.wait(10).evictions.len(), world.running("high")), (2, 0));
    assert_eq!(world.preempt().running("high"), 3);
}

#[test]
fn never_and_disabled_are_respected() {
    let queues = [
        ("root.a", leaf().promised("cpu=2")),
        ("root.b", leaf()),
        ("root.safe", leaf().preempting(Disabled)),
    ];
    let mut world = World::new(1, "cpu=2", &queues);
    fill(&mut world, "root.b", 1, "cpu=1");
    fill(&mut world, "root.safe", 1, "cpu=1");
    world.add(pod("polite", "cpu=1").queue("root.a").with(|it| it.never_preempts = true));
    assert!(world.wait(60).evictions.is_empty());
    fill(&mut world, "root.a", 2, "cpu=1");
    assert_eq!(world.preempt().victims(), ["root.b-00"]);
}

#[test]
fn a_disruption_budget_bounds_the_victims() {
    let mut world = World::new(1, "cpu=3", &[]);
    let (id, selector) = (
        ObjectRef { namespace: "ns".into(), name: "b".into() },
        Some(Selector(vec![Requirement::equals("app", "web")])),
    );
    world.sim.send(Event::Budget(Arc::new(DisruptionBudget { id, selector, allowed: 1 })));
    world.add(pod("batch", "cpu=1"));
    world.run().add_many(2, &pod("web", "cpu=1").labelled("web"));
    world.run().add(pod("all", "cpu=3").ranked(9));
    assert!(world.wait(60).evictions.is_empty());
    world.add(pod("two", "cpu=2").ranked(9));
    assert_eq!(world.wait(40).victims(), ["web-01", "batch"]);
}

#[test]
fn a_refused_eviction_ends_the_plan_and_its_nomination() {
    let mut world = World::new(1, "cpu=1", &[]);
    world.add(pod("low", "cpu=1"));
    world.run().add(pod("high", "cpu=1").ranked(9));
    world.wait(29);
    let at_the_delay = world.sim.now() + jiff::SignedDuration::from_secs(2);
    world.sim.set_clock(at_the_delay);
    assert_eq!(world.sim.decide(9).actions.len(), 2, "an eviction and a nomination");
    world.sim.send(Event::EvictionRefused { uid: world.pods["low"].id.uid.clone() });
    world.run();
    assert_eq!((world.reasons["high"].nominated_node(), world.cpus("root")), (None, 1));
    assert_eq!(world.preempt().running("high"), 1);
}

#[test]
fn a_daemon_sets_pod_takes_its_node_at_once_whatever_the_guarantees() {
    let mut world = World::new(2, "cpu=1", &[("root.a", leaf().promised("cpu=2").preempting(Disabled))]);
    fill(&mut world, "root.a", 2, "cpu=1");
    world.add(pod("agent", "cpu=1").selects("host", "n1").with(|it| it.daemon_node = Some("n1".into())));
    world.wait(2).reap();
    world.run();
    assert_eq!((world.node_of("agent"), world.evictions.len()), (Some("n1"), 1));
}

#[test]
fn a_max_cut_below_use_evicts_only_after_the_quota_delay() {
    let mut world = World::new(1, "cpu=8", &[("root.a", leaf())]);
    fill(&mut world, "root.a", 5, "cpu=1");
    let mut cut = leaf().up_to("cpu=3");
    world.set_queue("root.a", cut.clone());
    assert!(world.wait(3600).evictions.is_empty());
    cut.preemption.quota_delay = Some(Duration::from_secs(600));
    world.set_queue("root.a", cut);
    assert!(world.wait(590).evictions.is_empty());
    assert_eq!((world.preempt().cpus("root.a"), world.evictions.len()), (3, 2));
}

#[test]
fn a_restart_or_a_dump_in_the_middle_of_a_plan_evicts_nobody_else() {
    for through_dump in [false, true] {
        let mut world = World::new(2, "cpu=1", &[]);
        world.add_many(2, &pod("low", "cpu=1"));
        world.run().add(pod("high", "cpu=1").ranked(9));
        world.wait(40);
        let dump: Dump =
            serde_json::from_str(&serde_json::to_string(&world.sim.engine().dump()).unwrap()).unwrap();
        if through_dump {
            *world.sim.engine_mut() = Engine::restore(dump)
        } else {
            world.restart()
        }
        assert_eq!((world.preempt().running("high"), world.evictions.len()), (1, 1));
    }
}

#[test]
fn room_kept_for_absent_members_can_be_reclaimed() {
    let mut world = World::new(1, "cpu=4", &[("root.a", leaf().promised("cpu=3"))]);
    let for_ever = Gang { timeout: Some(Duration::MAX), ..spark(3) };
    world.add(pod("driver", "cpu=1").member_of("job", "driver").declares(for_ever));
    fill(world.run(), "root.a", 1, "cpu=3");
    assert_eq!(world.preempt().victims(), ["driver"]);
    assert_eq!(world.cpus("root.a"), 3);
}

#[test]
fn a_gang_that_starts_in_stages_is_not_left_under_its_running_minimum() {
    let mut world = World::new(1, "cpu=3", &[]);
    world.add_many(
        3,
        &pod("low", "cpu=1").app("job").declares(Gang { min_members: 1, min_running: 3, ..Gang::default() }),
    );
    world.run().add(pod("high", "cpu=1").ranked(9));
    assert_eq!(world.preempt().evictions.len(), 3);
}

#[test]
fn a_gang_takes_the_rack_with_the_fewest_victims() {
    let mut world = World::new(0, "", &[]);
    ["a", "b"].into_iter().for_each(|rack| world.node(rack, "cpu=2", &[("rack", rack)]));
    world.add_many(2, &pod("small", "cpu=1").selects("rack", "a"));
    world.add(pod("large", "cpu=2").selects("rack", "b"));
    let gang = Gang {
        min_members: 2,
        topology: Some(GangTopology { key: "rack".into(), required: true }),
        ..Gang::default()
    };
    world.run().add_many(2, &pod("high", "cpu=1").ranked(9).app("job").declares(gang));
    assert_eq!(world.preempt().victims(), ["large"]);
}

#[test]
fn a_pod_that_never_leaves_does_not_keep_a_guarantee_out_for_good() {
    let queues =
        [("root.p", parent().up_to("cpu=2")), ("root.p.a", leaf().promised("cpu=1")), ("root.p.b", leaf())];
    let mut world = World::new(3, "cpu=1", &queues);
    fill(&mut world, "root.p.b", 2, "cpu=1");
    world.edit("root.p.b-00", |pod| pod.phase = PodPhase::Terminating);
    fill(&mut world, "root.p.a", 1, "cpu=1");
    assert!(world.wait(900).evictions.is_empty());
    assert_eq!(world.wait(60).victims(), ["root.p.b-01"]);
}

#[test]
fn a_preemptor_that_grows_while_it_waits_does_not_overfill_its_node() {
    let mut world = World::new(1, "cpu=2", &[]);
    world.add(pod("peer", "cpu=1").ranked(9));
    world.add(pod("low", "cpu=1"));
    world.run().add(pod("high", "cpu=1").ranked(9));
    world.wait(40).edit("high", |pod| pod.request = super::build::request("cpu=2"));
    world.reap();
    assert_eq!((world.run().running("high"), world.codes("high")), (0, vec!["Unschedulable"]));
}

#[test]
fn a_search_that_met_only_binds_in_flight_is_repeated_once_they_land() {
    let mut world = World::new(1, "cpu=1", &[]);
    world.held_binds = Some(Vec::new());
    world.add(pod("tenant", "cpu=1"));
    world.run().add(pod("agent", "cpu=1").with(|it| it.daemon_node = Some("n0".into())));
    world.wait(20).held_binds.take().into_iter().flatten().for_each(|bind| world.land(bind));
    assert_eq!(world.wait(10).victims(), ["tenant"]);
}

#[test]
fn a_member_that_outranks_the_preemptor_shields_only_those_that_its_gang_needs() {
    for (minimum, victims) in [(3, 0), (2, 1)] {
        let mut world = World::new(3, "cpu=1", &[]);
        world.add(pod("leader", "cpu=1").gang("g", minimum).ranked(9));
        world.add_many(2, &pod("worker", "cpu=1").gang("g", minimum));
        world.run().add(pod("urgent", "cpu=1").ranked(5));
        assert_eq!((world.preempt().victims().len(), world.running("leader")), (victims, 1));
    }
}
