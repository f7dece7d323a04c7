//! Guarantees are collected, preemption settles, and nothing that could run is starved.

use std::collections::BTreeMap;

use proptest::{collection::vec, prelude::*};

use super::oracle::{assignment, audit};
use crate::{
    engine::{
        Action, EvictionCause,
        tests::{
            build::{gpus, leaf, parent, pod},
            world::World,
        },
    },
    model::{
        Pod, PodPhase, QueuePath, ResourceName, Resources,
        config::{AppOrder, QueueSpec},
    },
};

const LEAVES: [&str; 4] = ["root.p.a", "root.p.b", "root.c", "root.d"];

/// A queue, and the members and each one's CPUs and GPUs.
type Job = (usize, usize, u32, u32);

fn gpu() -> ResourceName {
    "nvidia.com/gpu".into()
}

/// Four nodes of 16 CPUs and 4 GPUs. The guarantees add up to no more than those.
fn contested_world(guarantees: &[(Option<u32>, u32)], nested: bool, jobs: &[Job]) -> World {
    let promise = |queues: &[(Option<u32>, u32)]| {
        let cpus = queues.iter().filter_map(|it| it.0).reduce(|a, b| a + b).map(|cpus| format!("cpu={cpus}"));
        format!("{} {}", cpus.unwrap_or_default(), gpus(queues.iter().map(|it| it.1).sum()))
    };
    let mut queues: Vec<_> = LEAVES
        .into_iter()
        .zip(guarantees.chunks(1))
        .map(|(path, own)| (path, leaf().promised(&promise(own))))
        .collect();
    queues.push(("root.p", if nested { parent().promised(&promise(&guarantees[..2])) } else { parent() }));
    let mut world = World::new(4, &format!("cpu=16 {}", gpus(4)), &queues);
    world.audit = audit_evictions;
    for (number, &(queue, members, cpus, count)) in jobs.iter().enumerate() {
        let name = format!("j{number}");
        let like = pod(&name, &format!("cpu={cpus} {}", gpus(count))).queue(LEAVES[queue]);
        world.add_many(
            members,
            &like.gang(&format!("job{number}"), members as u32).owned_by(&format!("Job/{name}")),
        );
        world.run();
    }
    world
}

fn queue_of(pod: &Pod) -> QueuePath {
    pod.workload.as_ref().unwrap().requested_queue.as_ref().unwrap().parse().unwrap()
}

fn held(world: &World, queue: &QueuePath) -> Resources {
    let running =
        world.pods.values().filter(|pod| assignment(pod).is_some() && pod.phase == PodPhase::Active);
    running.filter(|pod| queue_of(pod).is_within(queue)).map(|pod| &pod.request).sum()
}

/// No victim's queue is within its guarantee in all that the victim holds, so its replacement has no claim.
fn audit_evictions(world: &World, actions: &[Action]) {
    audit(world, actions);
    for action in actions {
        let evictions = match action {
            Action::Evict(eviction) => std::slice::from_ref(eviction),
            Action::EvictGang(evictions) => evictions,
            _ => continue,
        };
        assert!(matches!(evictions[0].cause, EvictionCause::Guarantee { .. }));
        let victim = &world.pods[&evictions[0].pod.name];
        let (queue, name) = (queue_of(victim), &victim.id.name);
        // Its nominated pods count for a queue too, and only the published figures show those.
        let used = world.sim.engine().usage().queues[&queue].allocated.clone();
        let guaranteed = &world.config.queues[&queue].guaranteed;
        let is_over = |name: ResourceName| {
            victim.request.get(&name) > 0 && used.get(&name) > guaranteed.get(&name).unwrap_or(0)
        };
        assert!(is_over(gpu()) || is_over(ResourceName::Cpu), "{name} was within its guarantee");
    }
}

/// Runs until a round passes without an eviction, making each victim again. Returns whether one did.
fn settle(world: &mut World) -> bool {
    (0..40).any(|_| world.wait(40).recreate_victims() == 0)
}

#[test]
fn a_small_victim_does_not_rule_out_the_gang_that_would_be_enough() {
    let jobs =
        [(1, 4), (2, 3), (2, 3), (1, 1), (2, 1), (2, 2), (0, 4)].map(|(queue, pods)| (queue, pods, 1, 1));
    let mut world = contested_world(&[(None, 4), (None, 3), (None, 0), (None, 0)], true, &jobs);
    assert_eq!(world.wait(40).victims(), ["j0-00", "j0-01", "j0-02", "j0-03"]);
    world.reap();
    assert_eq!(world.run().running("j6"), 4);
}

#[test]
fn a_guarantee_is_collected_from_a_sibling_and_an_outsider_together() {
    let jobs = [(2, 4), (2, 4), (2, 4), (2, 3), (1, 1), (0, 4)].map(|(queue, pods)| (queue, pods, 1, 1));
    let mut world = contested_world(&[(None, 4), (None, 0), (None, 0), (None, 0)], true, &jobs);
    let victims = world.wait(40).victims();
    assert!(victims.contains(&"j4-00") && victims.len() <= 5, "{victims:?}");
    world.reap();
    assert_eq!(world.run().running("j5"), 4);
}

#[test]
fn a_guarantee_of_cpu_and_one_of_gpus_do_not_evict_each_others_gangs_for_ever() {
    let jobs = [(3, 3, 12, 1), (0, 1, 1, 1), (1, 2, 4, 0), (0, 1, 1, 0), (2, 1, 4, 1), (0, 3, 1, 3)];
    assert!(settle(&mut contested_world(&[(None, 0), (Some(13), 0), (None, 0), (None, 3)], true, &jobs)));
}

#[test]
fn a_gang_that_was_spared_on_one_node_is_taken_whole_for_the_next() {
    let jobs = [(1, 2, 5, 4), (0, 1, 7, 4), (0, 2, 7, 0), (2, 3, 5, 0), (2, 3, 7, 1)];
    let mut world = contested_world(&[(None, 1), (Some(1), 0), (None, 3), (None, 0)], false, &jobs);
    assert_eq!(world.wait(40).victims().iter().filter(|name| name.starts_with("j2")).count(), 2);
}

proptest! {
    #![proptest_config(crate::seeded(96))]

    #[test]
    fn evictions_stop_and_gangs_stay_whole(
        guarantees in vec((proptest::option::of(0..=16_u32), 0..=4_u32), 4),
        nested: bool,
        jobs in vec((0..4_usize, 1..4_usize, 1..=12_u32, 0..=4_u32), 4..20),
    ) {
        let mut world = contested_world(&guarantees, nested, &jobs);
        prop_assert!(settle(&mut world), "{:?}", world.victims());
        for (number, job) in jobs.iter().enumerate() {
            let running = world.running(&format!("j{number}-"));
 prop_assert!(running == 0 || running == job.1);
        }
    }

    /// With pods of one GPU each and CPU to spare, no GPU is stranded, so there always is a plan.
    #[test]
    fn work_within_its_guarantee_runs_once_the_delay_has_passed(
        guarantees in vec((proptest::option::of(0..=16_u32), 0..=4_u32), 4),
        nested: bool,
        jobs in vec((0..4_usize, 1..5_usize, 1..=4_u32, Just(1)), 4..20),
    ) {
        let mut world = contested_world(&guarantees, nested, &jobs);
        prop_assert!(settle(&mut world));
        let mut waiting: BTreeMap<_, (QueuePath, i128)> = BTreeMap::new();
        for pod in world.pods.values().filter(|pod| pod.node.is_none()) {
            let app = &pod.workload.as_ref().unwrap().application;
            waiting.entry(app).or_insert((queue_of(pod), 0)).1 += gpu().unit();
        }
        let free = 16 * gpu().unit() - held(&world, &"root".parse().unwrap()).get(&gpu());
        for (app, (queue, wanted)) in waiting.clone() {
            // Free room may be reserved for another job of its own queue, and no guarantee stands against that.
            if wanted <= free && waiting.values().any(|(other, more)| *other == queue && *more > free) {
                continue;
            }
            let guaranteed = world.config.queues[&queue].guaranteed.get(&gpu()).unwrap();
            prop_assert!(held(&world, &queue).get(&gpu()) + wanted > guaranteed, "{app} is owed room in {queue}");
        }
    }

    #[test]
    fn under_an_endless_stream_of_small_jobs_a_large_one_starts(
        order in prop::sample::select(vec![AppOrder::Fifo, AppOrder::Fair, AppOrder::FairByUser]),
        max in prop::sample::select(vec!["", "cpu=10"]),
        user_max in prop::sample::select(vec!["", "cpu=8"]),
        max_applications in prop::sample::select(vec![None, Some(11)]),
        (members, cpus) in (1..=2_usize, 3..=4_u32),
        streams in vec((0..3_usize, 0..2_usize), 1..4),
        seed: u64,
    ) {
        let top = QueueSpec { order: Some(order), max_applications, ..parent().up_to(max).limit(&["*"], &[], user_max, None) };
        let mut world = World::new(3, "cpu=4", &[("root", top), (LEAVES[0], leaf()), (LEAVES[1], leaf()), (LEAVES[2], leaf())]);
        let (mut random, mut ends) = (fastrand::Rng::with_seed(seed), BTreeMap::new());
        for tick in 0..400 {
            let large = pod("large", &format!("cpu={cpus}")).queue(LEAVES[0]).user("ana", &[]).gang("big", members as u32);
            world.add_many(if tick == 10 { members } else { 0 }, &large);
            for (index, &(queue, user)) in streams.iter().enumerate().take(30_usize.saturating_sub(world.pods.len())) {
                world.add(pod(&format!("s{index}-{tick}"), "cpu=1").queue(LEAVES[queue]).user(["ana", "bo"][user], &[]));
            }
            if world.run().running("large") == members {
                return Ok(());
            }
            ends.extend(world.binds.drain(..).map(|name| (name, tick + random.u32(2..20))));
            ends.extract_if(.., |_, end| *end <= tick).collect::<Vec<_>>().iter().for_each(|(name, _)| world.delete(name));
        }
        prop_assert!(false, "it was starved");
    }
}
