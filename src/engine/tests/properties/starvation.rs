//! A job that needs the whole of its limits, or most of its node too, starts, whatever streams of small jobs come after it.

use std::collections::BTreeMap;

use proptest::prelude::*;

use crate::engine::tests::{
    build::{leaf, parent, pod},
    world::World,
};

/// Seconds between the moments at which jobs arrive and end.
const TICK: u64 = 10;
const BIG_ARRIVES: u64 = 4;
/// Over twice the ticks that all jobs before the large one take, one after another.
const PATIENCE: u64 = 200;

/// Jobs that are all alike. Times are in ticks.
#[derive(Clone, Debug)]
struct Stream {
    queue: &'static str,
    user: &'static str,
    cpus: u32,
    period: u64,
    duration: u64,
    is_declared: bool,
    is_preemptible: bool,
}

prop_compose! {
    fn stream()(
        queue in prop::sample::select(&["root.p.a", "root.p.b", "root.c"][..]),
        user in prop::sample::select(&["ana", "bo"][..]),
        (cpus, period, duration) in (1..3_u32, 1..4_u64, 2..7_u64),
        (is_declared, is_preemptible) in any::<(bool, bool)>(),
    ) -> Stream {
        Stream { queue, user, cpus, period, duration, is_declared, is_preemptible }
    }
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn a_large_job_starts_beside_endless_small_ones(
        streams in prop::collection::vec(stream(), 2..4),
        [of_user, of_parent, of_leaf] in any::<[bool; 3]>(),
        node in prop::sample::select(&["cpu=8", "cpu=10", "cpu=64"][..]),
    ) {
        let max = |is_set| if is_set { "cpu=6" } else { "" };
        let queues = [
            ("root", parent().limit(&["*"], &[], if of_user { "cpu=6" } else { "cpu=64" }, None)),
            ("root.p", parent().up_to(max(of_parent))),
            ("root.p.a", leaf()),
            ("root.p.b", leaf().up_to(max(of_leaf))),
            ("root.c", leaf()),
        ];
        let mut world = World::new(1, node, &queues);
        let mut ticks_left = BTreeMap::new();
        let has_started = (0..PATIENCE).any(|tick| {
            world.reap().iter().for_each(|victim| _ = ticks_left.remove(&*victim.id.name));
            for (name, left) in &mut ticks_left {
                *left -= u64::from(world.node_of(String::as_str(name)).is_some());
            }
            ticks_left.extract_if(.., |_, left| *left == 0).for_each(|(name, _)| world.delete(&name));
            if tick == BIG_ARRIVES {
                world.add(pod("big", "cpu=6").queue("root.p.b").user("ana", &[]));
            }
            for (index, it) in streams.iter().enumerate().filter(|(_, it)| tick % it.period == 0) {
                let name = format!("small-{tick:03}-{index}");
                let job = pod(&name, &format!("cpu={}", it.cpus)).queue(it.queue).user(it.user, &[]);
                let job = if it.is_declared { job.expects(it.duration * TICK) } else { job };
                world.add(job.with(|pod| pod.preemptible = it.is_preemptible).owned_by(&format!("Job/{name}")));
                ticks_left.insert(name, it.duration);
            }
            world.wait(TICK as i64).running("big") == 1
        });
        prop_assert!(has_started);
    }
}
