//! What holds after any sequence of pods, nodes, edits and restarts.

use std::{collections::BTreeMap, sync::Arc};

use proptest::prelude::*;

use super::{
    build::{leaf, parent, pod, spark},
    world::World,
};
use crate::{
    engine::{Action, Engine, Eviction, EvictionCause, PodState, QueueView},
    model::{
        Assignment, GangSource, Identity, Name, Pod, PodPhase, QueuePath, ResourceName, Resources,
        config::{AppOrder, QueueSpec},
    },
};

const QUEUES: [&str; 4] = ["root.p.a", "root.p.b", "root.c", "root.missing"];
const USERS: [&str; 3] = ["ana", "bob", "system:serviceaccount:ns:job"];

#[derive(Clone, Debug)]
enum Step {
    Pods { count: usize, cpus: u8, queue: Option<usize>, app: Option<u8>, user: usize, priority: i32 },
    Gang { size: usize, queue: usize, priority: i32 },
    Spark { queue: usize },
    Finish(usize),
    Delete(usize),
    Node(usize, Option<u8>),
    Edit { queue: usize, max: u8, fair: bool, split: bool },
    Resize { queue: usize, max: u8, guaranteed: u8, weight: u32 },
    Wait(i64),
    Restart,
}

fn steps(with_gangs: bool) -> impl Strategy<Value = Vec<Step>> {
    let pods = (
        1..4_usize,
        1..4_u8,
        proptest::option::of(0..4_usize),
        proptest::option::of(0..3_u8),
        0..3_usize,
        0..2_i32,
    );
    let gang = (2..5_usize, 0..3_usize, 0..2_i32).prop_map(move |(size, queue, priority)| match size {
        _ if !with_gangs => Step::Wait(1),
        4 => Step::Spark { queue },
        _ => Step::Gang { size, queue, priority },
    });
    let step = prop_oneof![
        6 => pods.prop_map(|(count, cpus, queue, app, user, priority)| Step::Pods { count, cpus, queue, app, user, priority }),
        2 => gang,
        2 => any::<usize>().prop_map(Step::Finish),
        2 => any::<usize>().prop_map(Step::Delete),
        1 => (0..4_usize, proptest::option::of(4..8_u8)).prop_map(|(index, cpus)| Step::Node(index, cpus)),
        1 => (0..3_usize, 3..9_u8, any::<bool>(), proptest::bool::weighted(0.2))
            .prop_map(|(queue, max, fair, split)| Step::Edit { queue, max, fair, split }),
        2 => (0..5_usize, 3..12_u8, 0..4_u8, 1..3_u32)
            .prop_map(|(queue, max, guaranteed, weight)| Step::Resize { queue, max, guaranteed, weight }),
        2 => (1..45_i64).prop_map(Step::Wait),
        1 => Just(Step::Restart),
    ];
    proptest::collection::vec(step, 1..40)
}

fn spec(queue: usize) -> QueueSpec {
    [
        leaf().promised("cpu=3"),
        leaf().promised("cpu=2").limit(&["*"], &[], "cpu=4", None),
        leaf().promised("cpu=3"),
    ][queue]
        .clone()
}

fn world() -> World {
    let top = QueueSpec {
        max_applications: Some(5),
        ..parent().up_to("cpu=9").limit(&[], &["staff"], "cpu=7", None)
    };
    let mut world = World::new(
        3,
        "cpu=4",
        &[
            ("root", parent()),
            ("root.p", top),
            (QUEUES[0], spec(0)),
            (QUEUES[1], spec(1)),
            (QUEUES[2], spec(2)),
        ],
    );
    world.audit = audit;
    world
}

fn apply(world: &mut World, number: usize, step: &Step) {
    let name = format!("s{number}");
    let pick =
        |world: &World, index: usize| world.pods.values().nth(index % world.pods.len().max(1)).cloned();
    match *step {
        Step::Pods { count, cpus, queue, app, user, priority } => {
            let like =
                pod(&name, &format!("cpu={cpus}")).user(USERS[user], &["staff"][..user % 2]).ranked(priority);
            let like = like.with(|it| it.requested_queue = queue.map(|queue| QUEUES[queue].into()));
            world.add_many(count, &like.app(&app.map_or(name.clone(), |app| format!("app{app}"))));
        }
        Step::Gang { size, queue, priority } => {
            world.add_many(
                size + 1,
                &pod(&name, "cpu=1")
                    .queue(QUEUES[queue])
                    .ranked(priority)
                    .gang(&format!("gang{number}"), size as u32),
            );
        }
        Step::Spark { queue } => {
            world.add(pod(&name, "cpu=1").queue(QUEUES[queue]).member_of(&name, "driver").declares(spark(2)))
        }
        Step::Finish(index) => {
            let running =
                pick(world, index).filter(|pod| pod.node.is_some() && pod.phase == PodPhase::Active);
            running.into_iter().for_each(|pod| world.finish(&pod.id.name));
        }
        Step::Delete(index) => pick(world, index).into_iter().for_each(|pod| world.delete(&pod.id.name)),
        Step::Node(index, Some(cpus)) => world.node(&format!("n{index}"), &format!("cpu={cpus}"), &[]),
        Step::Node(index, None) => world.remove_node(&format!("n{index}")),
        Step::Edit { queue, max, fair, split } => {
            let kind = if split { parent().kind } else { None };
            let order = fair.then_some(AppOrder::Fair);
            world.set_queue(
                QUEUES[queue],
                QueueSpec { kind, order, ..spec(queue).up_to(&format!("cpu={max}")) },
            );
        }
        Step::Resize { queue, max, guaranteed, weight } => {
            let path = [QUEUES[0], QUEUES[1], QUEUES[2], "root.p", "root"][queue];
            let spec = QueueSpec::clone(&world.config.queues[&path.parse().unwrap()]);
            let spec = spec.up_to(&format!("cpu={max}")).promised(&format!("cpu={guaranteed}"));
            world.set_queue(path, QueueSpec { weight: Some(weight), ..spec });
        }
        Step::Wait(seconds) => drop(world.wait(seconds).reap()),
        Step::Restart => world.restart(),
    }
    world.run();
}

fn cpu(resources: &Resources) -> i128 {
    resources.get(&ResourceName::Cpu)
}

/// The CPU of the pods that hold room by the API objects alone, and the binds just made, that pass `test`.
fn recount(world: &World, actions: &[Action], test: impl Fn(&Name, &Assignment) -> bool) -> i128 {
    let held = world.pods.values().filter(|pod| !matches!(pod.phase, PodPhase::Finished(_)));
    let bound =
        held.filter_map(|pod| Some((pod, pod.node.as_ref()?, pod.workload.as_ref()?.assignment.as_ref()?)));
    let binding = actions.iter().filter_map(|action| match action {
        Action::Bind(bind) => Some((&world.pods[&bind.pod.name], &bind.node, &bind.assignment)),
        _ => None,
    });
    bound
        .chain(binding)
        .filter(|(_, node, assignment)| test(node, assignment))
        .map(|(pod, ..)| cpu(&pod.request))
        .sum()
}

/// No bind takes a node, queue, user or group over its limit.
fn audit(world: &World, actions: &[Action]) {
    for bind in
        actions.iter().filter_map(|action| if let Action::Bind(bind) = action { Some(bind) } else { None })
    {
        assert!(
            recount(world, actions, |node, _| *node == bind.node)
                <= cpu(&world.nodes[&bind.node].allocatable)
        );
        let (queue, identity) = (bind.assignment.queue.as_ref().unwrap(), &bind.assignment.identity);
        for (path, spec) in world.config.queues.iter().filter(|(path, _)| queue.is_within(path)) {
            let used = |who: &dyn Fn(&Identity) -> bool| {
                recount(world, actions, |_, other| {
                    other.queue.as_ref().unwrap().is_within(path) && who(&other.identity)
                })
            };
            assert!(
                spec.max.get(&ResourceName::Cpu).is_none_or(|max| used(&|_| true) <= max),
                "{path} is over its max"
            );
            match path.as_str() {
                "root.p.b" => assert!(used(&|other| other.user == identity.user) <= 4000),
                "root.p" if !identity.groups.is_empty() => {
                    assert!(used(&|other| !other.groups.is_empty()) <= 7000)
                }
                _ => {}
            }
        }
    }
}

/// The accounts of every queue, what it has to share, and its waiting pods in order.
fn state(engine: &Engine) -> BTreeMap<QueuePath, (QueueView, Resources, Vec<Name>)> {
    let waiting = |queue| {
        let lines = engine.lines.values().filter(|line| line.id.queue == queue);
        let pods: BTreeMap<_, _> = lines.flat_map(|line| line.ranked_pods(&engine.queues[queue])).collect();
        pods.into_values().map(|pod| engine.pods[pod].pod.id.name.clone()).collect()
    };
    engine
        .queues
        .iter()
        .map(|(key, queue)| (queue.policy.path.clone(), (queue.view(), queue.pool.clone(), waiting(key))))
        .collect()
}

/// A new engine that lists the objects in a shuffled order, and settles at odd moments on the way.
fn relisted(world: &World, mut seed: u64) -> Engine {
    let (mut engine, mut events) = (Engine::default(), world.listing());
    while !events.is_empty() {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        engine.handle(events.swap_remove((seed >> 33) as usize % events.len()));
        if seed >> 62 == 0 {
            engine.settle(world.sim.now());
        }
    }
    engine.settle(world.sim.now());
    engine
}

fn assert_nothing_waits_that_could_run(engine: &mut Engine) {
    for key in engine.lines.keys().collect::<Vec<_>>() {
        let party = engine.party_of_line(key).unwrap();
        if engine.quota_obstacle(key, party.ask()).is_none() && engine.held_nodes(key).is_empty() {
            let (mut trial, mut rest) = (Default::default(), party.members.clone());
            engine.seat_those_that_fit(&mut trial, &mut rest, &None);
            engine.roll_back(&mut trial, 0);
            assert!(!rest.is_empty(), "{} could run", engine.pods[party.members[0].0].pod.id);
        }
        engine.dismiss(party);
    }
    let untold =
        engine.pods.values().find(|record| record.state == PodState::Waiting && record.told.is_none());
    assert_eq!(untold.map(|record| &record.pod.id), None, "every waiting pod says why");
}

fn assert_turns_are_the_pods_sorted_by_rank(engine: &Engine) {
    let mut sorted = BTreeMap::new();
    for (key, line) in &engine.lines {
        let most = if engine.gang_of_line(key).is_some() { 1 } else { usize::MAX };
        let pods = line.ranked_pods(&engine.queues[line.id.queue]).take(most);
        sorted.extend(pods.map(|(rank, pod)| (rank, (key, pod))));
    }
    let lines: Vec<_> = engine.lines.keys().collect();
    assert_eq!(engine.turns(&lines), sorted.into_values().collect::<Vec<_>>());
}

fn recreate(world: &mut World, victim: &Pod) {
    world.add(Pod { node: None, phase: PodPhase::Active, ..victim.clone() }.with(|it| it.assignment = None));
}

proptest! {
    #![proptest_config(crate::seeded(192))]

    #[test]
    fn limits_hold_nothing_waits_for_nothing_and_all_is_given_back(steps in steps(true)) {
        let mut world = world();
        for (number, step) in steps.iter().enumerate() {
            apply(&mut world, number, step);
            assert_nothing_waits_that_could_run(world.sim.engine_mut());
            assert_turns_are_the_pods_sorted_by_rank(world.sim.engine());
        }
        world.pods.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| world.delete(name));
        let engine = world.wait(31).sim.engine();
        prop_assert!(engine.pods.is_empty() && engine.apps.is_empty() && engine.app_keys.is_empty() && engine.leaving.is_empty());
        prop_assert!(engine.lines.is_empty() && engine.demands.is_empty() && engine.shape_demands.is_empty());
        prop_assert!(engine.preemption.plans.is_empty() && engine.finished.pods().next().is_none());
        prop_assert!(engine.fleet.nodes().all(|node| engine.fleet.used(node).is_zero()));
        for (_, queue) in engine.queues.iter() {
            prop_assert!(!queue.is_dynamic() && queue.allocated.is_zero() && queue.pending.is_zero() && queue.leaving.is_zero());
            prop_assert!(queue.accounts.is_empty() && queue.running_apps + queue.attached_apps + queue.open_lines == 0);
        }
    }

    #[test]
    fn a_restart_at_any_point_and_any_order_of_listing_change_neither_accounts_nor_order(steps in steps(false), seed: u64) {
        let mut world = world();
        for (number, step) in steps.iter().enumerate() {
            apply(&mut world, number, step);
            // Reservations are worked out again after a restart, so they are left out of the comparison.
            world.sim.engine_mut().drop_plans();
            world.sim.settle();
            prop_assert_eq!(state(world.sim.engine()), state(&relisted(&world, seed)));
        }
    }

    #[test]
    fn preemption_settles_and_keeps_guarantees_and_gangs_whole(steps in steps(true)) {
        let mut world = world();
        let arrivals = steps.iter().filter(|step| matches!(step, Step::Pods { .. } | Step::Gang { .. }));
        arrivals.enumerate().for_each(|(number, step)| apply(&mut world, number, step));
        world.audit = audit_evictions;
        let quiet = (0..30).any(|_| {
            let victims = world.wait(60).reap();
            victims.iter().for_each(|victim| recreate(&mut world, victim));
            victims.is_empty()
        });
        prop_assert!(quiet, "{:?}", world.victims());
        let mut gangs: BTreeMap<&Name, (u32, u32)> = BTreeMap::new();
        for (pod, workload) in world.pods.values().flat_map(|pod| pod.workload.iter().map(move |it| (pod, it))) {
            if let Some(GangSource::Inline(gang)) = &workload.gang {
                gangs.entry(&workload.application).or_insert((0, gang.min_members)).0 += u32::from(pod.node.is_some());
            }
        }
        prop_assert!(gangs.values().all(|(running, minimum)| *running == 0 || running >= minimum), "{gangs:?}");
    }
}

/// No queue is taken below its guarantee for another queue's sake.
fn audit_evictions(world: &World, actions: &[Action]) {
    audit(world, actions);
    let queue_of = |pod: &Arc<Pod>| pod.workload.as_ref()?.assignment.as_ref()?.queue.clone();
    let evictions = actions
        .iter()
        .filter_map(|action| if let Action::Evict(eviction) = action { Some(eviction) } else { None });
    let mut gone: Vec<&Name> = Vec::new();
    // What a queue gives up to its own pods of higher priority is no loss to it.
    let within_a_queue = |eviction: &&Eviction| matches!(eviction.cause, EvictionCause::Priority { .. });
    for eviction in evictions.filter(|eviction| !within_a_queue(eviction)) {
        gone.push(&eviction.pod.name);
        let queue = queue_of(&world.pods[&eviction.pod.name]).unwrap();
        let staying =
            world.pods.values().filter(|pod| pod.phase == PodPhase::Active && !gone.contains(&&pod.id.name));
        let reserved = |pod: &&Arc<Pod>| {
            let record = world
                .sim
                .engine()
                .pod_keys
                .get(&pod.id.uid)
                .map(|&key| world.sim.engine().pod_view(&world.sim.engine().pods[key]));
            record.is_some_and(|view| view.state != PodState::Waiting && view.queue.as_ref() == Some(&queue))
        };
        let left: i128 = staying.filter(reserved).map(|pod| cpu(&pod.request)).sum();
        let guarantee =
            world.config.queues.get(&queue).and_then(|spec| spec.guaranteed.get(&ResourceName::Cpu));
        assert!(left >= guarantee.unwrap_or(0), "{queue} is left with {left}");
    }
}
