//! A gang that fits is placed, and stays whole.

use std::{sync::Arc, time::Duration};

use super::{
    build::{gpus, leaf, pod},
    world::World,
};
use crate::{
    engine::{Event, EvictionCause},
    model::{Gang, GangSource, GangStyle, GangTopology, ObjectRef, Pod, PodGroup, PodPhase, amounts},
};

#[test]
fn a_driver_gets_the_one_node_that_it_needs_whatever_that_is_called() {
    for name in ["a", "n3x", "z"] {
        let mut world = World::new(6, "cpu=4", &[]);
        world.node(name, "cpu=4", &[("kind", "on-demand")]);
        world.add(pod("g-driver", "cpu=2").gang("spark", 3).selects("kind", "on-demand"));
        world.add_many(2, &pod("g-executor", "cpu=3").gang("spark", 3));
        assert_eq!((world.run().running("g"), world.node_of("g-driver")), (3, Some(name)));
    }
}

#[test]
fn a_gang_with_more_pods_than_it_needs_starts_with_those_that_fit() {
    for (max, stuck) in
        [("", pod("a", "cpu=9")), ("", pod("a", "cpu=1").selects("no", "node")), ("cpu=3", pod("a", "cpu=4"))]
    {
        let mut world = World::new(2, "cpu=4", &[("root.ns", leaf().up_to(max))]);
        world.add_many(2, &stuck.gang("job", 2));
        world.add_many(2, &pod("b", "cpu=1").gang("job", 2));
        assert_eq!((world.run().running("a"), world.running("b")), (0, 2));
    }
}

#[test]
fn members_that_are_not_described_may_use_other_nodes_than_the_first_pod() {
    let mut world = World::new(0, "", &[]);
    world.node("small", "cpu=2", &[("pool", "drivers")]);
    world.node("large", "cpu=32", &[("pool", "executors")]);
    let gang = Gang { min_members: 1, min_resources: amounts("cpu=9"), ..Gang::default() };
    world.add(pod("driver", "cpu=1").app("job").declares(gang).selects("pool", "drivers"));
    assert_eq!((world.run().running("driver"), world.cpus("root")), (1, 9));
    world.add_many(2, &pod("executor", "cpu=4").app("job").selects("pool", "executors"));
    assert_eq!((world.run().running("executor"), world.cpus("root")), (2, 9));
}

#[test]
fn a_later_stage_starts_whole_or_not_at_all() {
    for (pause, trainers) in [(5, 4), (60, 0)] {
        let mut world = World::new(4, &format!("cpu=8 {}", gpus(8)), &[]);
        let total = amounts(&format!("cpu=5 {}", gpus(32)));
        let gang = Gang { min_members: 1, min_running: 5, min_resources: total, ..Gang::default() };
        world.add(pod("initializer", "cpu=1").app("job").declares(gang.clone()));
        world.run().add_many(2, &pod("other", &gpus(8)));
        world.run().finish("initializer");
        world.wait(pause);
        for index in 0..4 {
            world.run().add(
                pod(&format!("trainer-{index}"), &format!("cpu=1 {}", gpus(8)))
                    .app("job")
                    .declares(gang.clone()),
            );
        }
        assert_eq!((world.run().running("trainer"), world.running("other")), (trainers, 2 - trainers / 2));
    }
}

#[test]
fn a_replacement_does_not_wait_for_a_member_that_succeeded_and_was_deleted() {
    let member = |name| pod(name, "cpu=1").gang("job", 3).owned_by("Job/job");
    for (lost, restart) in [(1, false), (1, true), (2, false)] {
        let mut world = World::new(3, "cpu=1", &[]);
        world.add_many(3, &member("g"));
        world.run().finish("g-00");
        world.run().delete("g-00");
        (1..=lost).for_each(|index| world.run().delete(&format!("g-0{index}")));
        if restart {
            world.restart();
        }
        world.run().add_many(lost, &member("again"));
        assert_eq!(world.run().running("again"), lost);
    }
}

#[test]
fn a_rolling_update_goes_on_one_pod_at_a_time_and_a_fresh_deployment_starts_whole() {
    let replica = |name: &str, hash: &str| {
        let member =
            pod(name, "cpu=1").gang(&format!("web-{hash}"), 2).owned_by(&format!("ReplicaSet/web-{hash}"));
        Pod { labels: [("pod-template-hash", hash)].into_iter().collect(), ..member }
    };
    let mut world = World::new(1, "cpu=16", &[]);
    world.add(replica("old-0", "aaa"));
    assert_eq!(world.run().running("old"), 0);
    world.add(replica("old-1", "aaa"));
    for index in 0..2 {
        world.run().add(replica(&format!("new-{index}"), "bbb"));
        world.restart();
        assert_eq!(world.run().running("new"), index + 1);
        world.delete(&format!("old-{index}"));
    }
}

#[test]
fn a_lost_members_room_is_kept_for_thirty_seconds_and_while_others_run() {
    for (pause, others_run, replaced) in [(1, true, 1), (28, true, 1), (31, true, 0), (1, false, 0)] {
        let mut world = World::new(2, &gpus(1), &[]);
        world.add_many(2, &pod("g", &gpus(1)).gang("job", 2));
        world.run().add_many(2, &pod("younger", &gpus(1)));
        world.run().delete("g-00");
        if !others_run {
            world.run().delete("g-01");
        }
        world.wait(pause).add(pod("again", &gpus(1)).gang("job", 2));
        assert_eq!(world.run().running("again"), replaced, "after {pause} s");
    }
}

/// Two racks of two nodes. A gang fills one, loses a node, and its replacement waits.
fn broken_gang(timeout: Option<u64>, change: impl Fn(Pod) -> Pod) -> (World, Pod) {
    let mut world = World::new(0, "", &[("root.a", leaf().promised("cpu=1"))]);
    world.set_partition(|spec| spec.repair_timeout = timeout.map(Duration::from_secs));
    ["a0", "a1", "b0", "b1"].into_iter().for_each(|name| world.node(name, "cpu=1", &[("rack", &name[..1])]));
    let topology = Some(GangTopology { key: "rack".into(), required: true });
    let gang = Gang { min_members: 2, topology, ..Gang::default() };
    let member = change(pod("g", "cpu=1").app("job").declares(gang).owned_by("Job/job"));
    world.add_many(2, &member);
    world.run().remove_node("a0");
    world.delete("g-00");
    world.add(Pod { id: pod("again", "").id, ..member.clone() });
    (world, member)
}

#[test]
fn a_gang_that_cannot_be_completed_is_moved_after_the_repair_timeout() {
    let (mut world, member) = broken_gang(Some(120), |pod| pod);
    assert!(world.wait(115).evictions.is_empty());
    assert!(world.remedy("again").contains("rack=a"), "{}", world.remedy("again"));
    world.wait(10);
    assert_eq!((world.victims(), &world.evictions[0].cause), (vec!["g-01"], &EvictionCause::Repair));
    world.add_many(3, &pod("other", "cpu=1").ranked(1).with(|it| it.never_preempts = true));
    world.run().reap();
    world.wait(100).add(Pod { id: pod("again-too", "").id, ..member });
    assert_eq!((world.run().running("again"), world.running("other")), (2, 1));
}

#[test]
fn a_gang_is_not_repaired_unasked_without_a_controller_or_without_room() {
    let soft = |pod: Pod| {
        let topology = Some(GangTopology { key: "rack".into(), required: true });
        pod.declares(Gang { min_members: 2, topology, style: GangStyle::Soft, ..Gang::default() })
    };
    let mut worlds = [
        broken_gang(None, |pod| pod),
        broken_gang(Some(60), |pod| pod.with(|it| it.owner = None)),
        broken_gang(Some(60), soft),
        broken_gang(Some(60), |pod| pod),
        broken_gang(Some(60), |pod| pod),
    ];
    worlds[3].0.remove_node("b1");
    worlds[4].0.set_partition(|spec| spec.preemption = false);
    worlds.iter_mut().for_each(|(world, _)| assert!(world.wait(3600).evictions.is_empty()));
}

#[test]
fn the_survivors_of_a_gang_that_cannot_be_completed_are_first_victims() {
    let (mut world, _) = broken_gang(None, |pod| pod);
    world.wait(3600).add_many(2, &pod("young", "cpu=1"));
    world.run().add(pod("owed", "cpu=1").queue("root.a"));
    assert_eq!(world.preempt().victims(), ["g-01"]);
}

#[test]
fn a_pod_groups_priority_and_its_minimum_for_each_task_hold() {
    let mut world = World::new(1, "cpu=2", &[]);
    let min_task_members = [("master".into(), 1)].into();
    let gang = Ok(Arc::new(Gang { min_members: 2, min_task_members, ..Gang::default() }));
    let id = ObjectRef { namespace: "ns".into(), name: "pg".into() };
    world.sim.send(Event::PodGroup(Arc::new(PodGroup { id, queue: None, priority: Some(9), gang })));
    let member = |name, task| {
        pod(name, "cpu=1").member_of("pg", task).with(|it| it.gang = Some(GangSource::PodGroup("pg".into())))
    };
    world.add_many(2, &member("a-worker", "worker"));
    assert_eq!(world.run().codes("a"), ["WaitingForGang"; 2]);
    world.add_many(2, &pod("low", "cpu=1"));
    world.run().add(member("z-master", "master"));
    assert_eq!((world.preempt().running("a"), world.running("z"), world.running("low")), (1, 1, 0));
    assert!(world.pods.values().all(|pod| pod.phase == PodPhase::Active));
}

#[test]
fn a_gang_takes_the_narrowest_domain_that_holds_it_and_of_those_the_tightest() {
    // Rack names repeat in each zone.
    let racks = [("x", "1", 3), ("x", "2", 1), ("y", "1", 2), ("y", "2", 3)];
    for (size, expected) in [(2, "y1"), (3, "x1"), (4, "x"), (5, "y"), (6, "")] {
        let mut world = World::new(0, "", &[]);
        world.set_partition(|spec| spec.topology = vec!["zone".into(), "rack".into()]);
        for (zone, rack, nodes) in racks {
            (0..nodes).for_each(|it| {
                world.node(&format!("{zone}{rack}-{it}"), &gpus(8), &[("zone", zone), ("rack", rack)])
            });
        }
        world.add_many(size, &pod("g", &gpus(8)).gang("job", size as u32));
        assert_eq!(world.run().running("g"), size);
        assert!(world.pods.values().all(|pod| pod.node.as_ref().unwrap().starts_with(expected)), "{size}");
    }
}

#[test]
fn a_repair_waits_for_runtime_min_and_no_longer() {
    let (mut world, _) = broken_gang(Some(30), |pod| pod);
    let mut young = leaf();
    young.runtime.min = Some(Duration::from_secs(120));
    world.set_queue("root.ns", young);
    assert!(world.wait(100).evictions.is_empty());
    assert_eq!(world.wait(30).victims(), ["g-01"]);
}

#[test]
fn a_gang_is_not_repaired_while_some_of_its_minimum_does_not_exist() {
    let mut world = World::new(3, "cpu=1", &[]);
    world.set_partition(|spec| spec.repair_timeout = Some(Duration::from_secs(30)));
    let topology = Some(GangTopology { key: "rack".into(), required: true });
    let member = pod("g", "cpu=1").app("job").declares(Gang { min_members: 3, topology, ..Gang::default() });
    ["a0", "a1", "a2", "b0", "b1"]
        .into_iter()
        .for_each(|name| world.node(name, "cpu=1", &[("rack", &name[..1])]));
    world.add_many(3, &member.clone().owned_by("Job/job"));
    assert_eq!(world.run().running("g"), 3);
    for (node, name) in [("a0", "g-00"), ("a1", "g-01")] {
        world.remove_node(node);
        world.delete(name);
    }
    world.add(Pod { id: pod("again", "").id, ..member.owned_by("Job/job") });
    assert!(world.wait(3600).evictions.is_empty());
}

#[test]
fn a_gang_that_loses_a_needed_task_is_repaired_however_many_others_run() {
    let mut world = World::new(0, "", &[]);
    world.set_partition(|spec| spec.repair_timeout = Some(Duration::from_secs(30)));
    ["a0", "a1", "a2"].into_iter().for_each(|name| world.node(name, "cpu=1", &[("rack", "a")]));
    let topology = Some(GangTopology { key: "rack".into(), required: true });
    let gang =
        Gang { min_members: 2, min_task_members: [("ps".into(), 1)].into(), topology, ..Gang::default() };
    let member =
        |name, task| pod(name, "cpu=1").member_of("job", task).declares(gang.clone()).owned_by("Job/job");
    world.add(member("ps", "ps"));
    world.add_many(2, &member("worker", "worker"));
    let node = world.run().node_of("ps").unwrap().to_owned();
    world.node("b", "cpu=3", &[("rack", "b")]);
    world.remove_node(&node);
    world.delete("ps");
    world.add(member("ps-again", "ps"));
    assert_eq!(world.wait(60).evictions.len(), 2);
}
