//! All of a gang's minimum or none of it.

use std::sync::Arc;

use super::{
    build::{leaf, pod, spark},
    world::World,
};
use crate::{
    engine::{Action, AppState, Event, GroupPhase},
    model::{
        Gang, GangSource, GangStyle, GangTopology, ObjectRef, PodGroup, Requirement, Selector, amounts,
        config::PartitionSpec,
        fleet::{HostPort, Spread},
    },
};

#[test]
fn two_gangs_that_each_need_the_whole_cluster_run_one_after_the_other() {
    let mut world = World::new(4, "cpu=1", &[]);
    for index in 0..4 {
        assert_eq!(world.binds.len(), 0);
        world.add(pod(&format!("a{index}"), "cpu=1").gang("a", 4));
        world.add(pod(&format!("b{index}"), "cpu=1").gang("b", 4));
        world.run();
    }
    assert_eq!((world.running("a"), world.running("b")), (4, 0));
    (0..3).for_each(|index| world.finish(&format!("a{index}")));
    assert_eq!(world.run().running("b"), 0);
    world.finish("a3");
    assert_eq!(world.run().running("b"), 4);
}

#[test]
fn a_gang_that_is_partly_bound_is_finished_first_after_a_restart_or_a_failed_bind() {
    for restart in [true, false] {
        let mut world = World::new(4, "cpu=1", &[]);
        world.held_binds = Some(Vec::new());
        world.add_many(4, &pod("g", "cpu=1").gang("gang", 4));
        let mut binds = world.run().held_binds.take().unwrap();
        world.add_many(2, &pod("urgent", "cpu=1").ranked(100));
        for bind in binds.split_off(2) {
            world.sim.send(Event::BindFailed { uid: bind.pod.uid.clone(), message: "denied".into() });
        }
        binds.into_iter().for_each(|bind| world.land(bind));
        if restart {
            world.restart();
        }
        assert_eq!((world.run().running("g"), world.running("urgent")), (4, 0));
    }
}

#[test]
fn members_that_exclude_each_other_wait_for_a_second_node() {
    let member = || pod("g", "cpu=1").gang("gang", 2).labelled("x");
    let (mut ports, mut spread) = (member(), member());
    Arc::make_mut(&mut ports.constraints).host_ports.push(HostPort {
        port: 80,
        protocol: "TCP".into(),
        address: None,
    });
    Arc::make_mut(&mut spread.constraints).spread.push(Spread {
        topology_key: "host".into(),
        selector: Some(Selector(vec![Requirement::equals("app", "x")])),
        max_skew: 1,
        min_domains: 2,
        required: true,
        honor_affinity: true,
        honor_taints: false,
    });
    for like in [member().avoids("x", "host"), ports, spread] {
        let mut world = World::new(1, "cpu=8", &[]);
        world.add_many(2, &like);
        assert_eq!(world.run().running("g"), 0);
        world.node("second", "cpu=8", &[]);
        assert_eq!(world.run().running("g"), 2);
        assert_ne!(world.node_of("g-00"), world.node_of("g-01"));
    }
}

#[test]
fn every_member_that_lacks_only_nodes_is_unschedulable() {
    let mut world = World::new(2, "cpu=1", &[("root.ns", leaf().up_to("cpu=6"))]);
    world.add_many(3, &pod("g", "cpu=1").gang("first", 4));
    assert_eq!(world.run().codes("g"), ["WaitingForGang"; 3]);
    world.add(pod("g-last", "cpu=1").gang("first", 4));
    world.run().add_many(4, &pod("h", "cpu=1").gang("second", 4));
    assert_eq!(
        (world.run().codes("g"), world.codes("h")),
        (vec!["Unschedulable"; 4], vec!["QuotaExceeded"; 4])
    );
    assert!(world.reasons.values().all(|reason| reason.nominated_node().is_none()));
}

#[test]
fn a_gang_that_can_never_fit_its_queue_says_so_at_once() {
    let mut world = World::new(8, "cpu=1", &[("root.ns", leaf().up_to("cpu=3"))]);
    world.add(pod("driver", "cpu=1").member_of("job", "driver").declares(spark(3)));
    world.add(pod("early", "cpu=1").gang("later", 4));
    for name in ["driver", "early"] {
        assert_eq!(
            world.run().message(name),
            "the gang can never fit: it needs cpu 4, and queue root.ns has max 3"
        );
    }
    world.set_queue("root.ns", leaf().up_to("cpu=4"));
    assert_eq!(world.run().codes("early"), ["WaitingForGang"]);
    world.set_queue("root.ns", leaf().up_to("cpu=2"));
    assert!(world.run().message("early").ends_with("has max 2"));
}

#[test]
fn room_is_kept_for_executors_that_do_not_exist_yet_across_a_restart_and_then_given_up() {
    let mut world = World::new(4, "cpu=1", &[]);
    world.add(pod("driver", "cpu=1").member_of("job", "driver").declares(spark(3)));
    world.run().add_many(4, &pod("other", "cpu=1"));
    assert_eq!((world.run().running("other"), world.cpus("root")), (0, 4));
    world.restart();
    world.run().add_many(2, &pod("executor", "cpu=1").member_of("job", "executor"));
    assert_eq!((world.run().running("executor"), world.running("other")), (2, 0));
    assert_eq!(world.wait(60).running("other"), 1);
}

#[test]
fn a_declared_total_is_kept_for_members_of_any_size() {
    let mut world = World::new(1, "cpu=5", &[]);
    let gang = Gang { min_members: 1, min_resources: amounts("cpu=5"), ..Gang::default() };
    world.add(pod("driver", "cpu=1").app("job").declares(gang));
    world.run().add(pod("other", "cpu=1"));
    world.run().add_many(2, &pod("executor", "cpu=2").app("job"));
    assert_eq!((world.run().running("executor"), world.running("other"), world.cpus("root")), (2, 0, 5));
}

#[test]
fn at_its_timeout_a_soft_gang_goes_one_by_one_and_a_hard_gang_fails() {
    for (style, running, state) in
        [(GangStyle::Soft, 1, AppState::Running), (GangStyle::Hard, 0, AppState::Failing)]
    {
        let mut world = World::new(2, "cpu=1", &[]);
        world.add(pod("driver", "cpu=1").member_of("job", "driver").declares(Gang { style, ..spark(3) }));
        assert_eq!(world.wait(59).running("driver"), 0);
        assert_eq!((world.wait(2).running("driver"), world.apps["job"].state), (running, state));
        assert_eq!(
            world.other_actions.iter().filter(|action| matches!(action, Action::Fail { .. })).count(),
            1 - running
        );
    }
}

#[test]
fn a_gang_keeps_to_one_rack_if_it_must_and_if_it_can() {
    for (required, size, racks) in [(true, 2, 1), (false, 2, 1), (true, 3, 0), (false, 3, 2)] {
        let mut world = World::new(0, "", &[]);
        [("a", "r1"), ("b", "r2"), ("c", "r2")]
            .into_iter()
            .for_each(|(name, rack)| world.node(name, "cpu=1", &[("rack", rack)]));
        let topology = Some(GangTopology { key: "rack".into(), required });
        world.add_many(
            size,
            &pod("g", "cpu=1").app("job").declares(Gang {
                min_members: size as u32,
                topology,
                ..Gang::default()
            }),
        );
        world.run();
        let nodes = world.pods.values().filter_map(|pod| pod.node.as_ref());
        let used: std::collections::BTreeSet<_> =
            nodes.map(|node| world.nodes[node].labels.get("rack")).collect();
        assert_eq!(used.len(), racks, "required: {required}, size: {size}");
    }
}

#[test]
fn a_member_that_succeeded_is_not_waited_for() {
    let mut world = World::new(3, "cpu=1", &[]);
    world.add_many(3, &pod("g", "cpu=1").gang("job", 3));
    world.run().finish("g-00");
    world.delete("g-01");
    world.add(pod("retry", "cpu=1").gang("job", 3));
    assert_eq!(world.run().running("retry"), 1);
}

#[test]
fn pods_wait_for_their_pod_group_whose_phase_follows_them() {
    let mut world = World::new(2, "cpu=1", &[("root.a", leaf())]);
    world.add(pod("g0", "cpu=1").app("pg").with(|it| it.gang = Some(GangSource::PodGroup("pg".into()))));
    assert_eq!(world.run().message("g0"), "PodGroup pg does not exist yet");
    let id = ObjectRef { namespace: "ns".into(), name: "pg".into() };
    let gang = Ok(Arc::new(Gang { min_members: 2, ..Gang::default() }));
    world.sim.send(Event::PodGroup(Arc::new(PodGroup {
        id: id.clone(),
        queue: Some("a".into()),
        priority: None,
        gang,
    })));
    world
        .run()
        .add(pod("g1", "cpu=1").app("pg").with(|it| it.gang = Some(GangSource::PodGroup("pg".into()))));
    assert_eq!(world.run().queue_of("g0"), "root.a");
    let phases = [GroupPhase::Inqueue, GroupPhase::Running]
        .map(|phase| Action::GroupPhase { group: id.clone(), phase });
    assert_eq!(world.other_actions, phases);
}

#[test]
fn placeholders_show_absent_members_in_each_term_and_only_while_nodes_are_lacking() {
    let mut world = World::new(1, "cpu=1", &[]);
    world.configure(|config| {
        drop(config.partitions.insert(
            "default".into(),
            Arc::new(PartitionSpec { placeholders: true, ..PartitionSpec::default() }),
        ))
    });
    world.add(pod("driver", "cpu=1").member_of("job", "driver").declares(spark(3)));
    world.run().sim.engine_mut().abandon_binds();
    world.run().node("large", "cpu=8", &[]);
    let count = |action: &Action| match action {
        Action::Placeholders { members, .. } => members.iter().map(|group| group.min_members).sum::<u32>(),
        other => panic!("{other:?}"),
    };
    assert_eq!(world.run().other_actions.iter().map(count).collect::<Vec<_>>(), [3, 3, 0]);
}

#[test]
fn a_declared_total_that_no_node_could_take_a_piece_of_is_still_held_to_the_max() {
    let mut world = World::new(1, "cpu=5", &[("root.ns", leaf().up_to("cpu=100"))]);
    let gang = Gang { min_members: 1, min_resources: amounts("cpu=9E"), ..Gang::default() };
    world.add(pod("driver", "cpu=1").declares(gang));
    assert_eq!(world.run().codes("driver"), ["QuotaExceeded"]);
}

#[test]
fn the_pod_slots_of_a_declared_total_are_not_free() {
    let mut world = World::new(10, "cpu=8 memory=1Gi", &[("root.ns", leaf().up_to("cpu=1"))]);
    let gang = Gang { min_members: 1, min_resources: amounts("memory=1000"), ..Gang::default() };
    world.add(pod("driver", "memory=1").declares(gang));
    assert_eq!(world.run().codes("driver"), ["QuotaExceeded"]);
}

#[test]
fn a_member_past_a_size_limit_says_so_and_keeps_its_gang_from_starting() {
    let mut world = World::new(2, "cpu=1", &[]);
    world.add(pod("g0", "cpu=1").gang("g", 2));
    world.add(pod("g1", "cpu=1").gang("g", 2).with(|it| it.over_limit = Some("too large".into())));
    assert_eq!(world.run().codes("g"), ["WaitingForGang", "LimitExceeded"]);
    world.edit("g1", |pod| pod.workload.as_mut().unwrap().over_limit = None);
    assert_eq!(world.run().running("g"), 2);
}

#[test]
fn a_declared_total_keeps_what_does_not_divide_among_its_pieces() {
    let mut world = World::new(1, "cpu=40 nvidia.com/gpu=8", &[]);
    let total = "cpu=40 nvidia.com/gpu=8";
    world.add(pod("taken", "nvidia.com/gpu=1"));
    let gang = Gang { min_members: 1, min_resources: amounts(total), ..Gang::default() };
    world.run().add(pod("driver", "cpu=1").app("job").declares(gang));
    assert_eq!(world.run().running("driver"), 0);
    world.finish("taken");
    assert_eq!(world.run().apps["job"].allocated, amounts(&format!("{total} pods=40")));
}
