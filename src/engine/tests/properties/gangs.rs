//! A gang is placed whenever brute force finds a way, whatever its pods and the nodes are called.

use proptest::{collection::vec, option, prelude::*};

use crate::engine::tests::{build::pod, world::World};

/// CPUs, zone, and whether it has the label `fast`.
type Node = (u8, u8, bool);

#[derive(Clone, Copy, Debug)]
struct Member {
    cpus: u8,
    needs_fast: bool,
    role: u8,
    /// Roles that it must not share a node with, and must share a zone with.
    avoids: Option<u8>,
    joins: Option<u8>,
}

/// Whether `needed` more members can be bound one after another, each passing Kubernetes' filters at its turn.
fn can_place(nodes: &[Node], members: &[Member], placed: &mut Vec<(usize, usize)>, needed: usize) -> bool {
    let fits = |placed: &[(usize, usize)], new: &Member, node: usize| {
        let others = || placed.iter().map(|&(member, node)| (&members[member], node));
        let beside = || others().filter(|(_, other)| *other == node).map(|(member, _)| member);
        let has_company = |role| {
            let mut wanted = others().filter(|(member, _)| member.role == role).peekable();
            (wanted.peek().is_none() && new.role == role)
                || wanted.any(|(_, other)| nodes[other].1 == nodes[node].1)
        };
        beside().map(|it| it.cpus).sum::<u8>() + new.cpus <= nodes[node].0
            && (nodes[node].2 || !new.needs_fast)
            && beside().all(|it| it.avoids != Some(new.role) && new.avoids != Some(it.role))
            && new.joins.is_none_or(has_company)
    };
    needed == 0
        || (0..members.len()).flat_map(|member| (0..nodes.len()).map(move |node| (member, node))).any(
            |(member, node)| {
                let is_open =
                    placed.iter().all(|(other, _)| *other != member) && fits(placed, &members[member], node);
                placed.push((member, node));
                let found = is_open && can_place(nodes, members, placed, needed - 1);
                placed.pop();
                found
            },
        )
}

fn is_placed(nodes: &[Node], members: &[Member], needed: usize, seed: u64) -> bool {
    let (mut world, mut random) = (World::new(0, "", &[]), fastrand::Rng::with_seed(seed));
    for (index, (cpus, zone, is_fast)) in nodes.iter().enumerate() {
        let labels =
            [("zone", ["x", "y"][usize::from(*zone)]), ("fast", if *is_fast { "yes" } else { "no" })];
        world.node(&format!("{}{index}", random.lowercase()), &format!("cpu={cpus}"), &labels);
    }
    for (index, member) in members.iter().enumerate() {
        let name = format!("g{}{index}", random.lowercase());
        let mut pod = pod(&name, &format!("cpu={}", member.cpus))
            .gang("job", needed as u32)
            .labelled(&member.role.to_string());
        pod = member.needs_fast.then_some("yes").into_iter().fold(pod, |pod, yes| pod.selects("fast", yes));
        pod = member.avoids.into_iter().fold(pod, |pod, role| pod.avoids(&role.to_string(), "host"));
        world.add(member.joins.into_iter().fold(pod, |pod, role| pod.joins(&role.to_string(), "zone")));
    }
    let running = world.run().running("g");
    assert!(running == 0 || running >= needed);
    running > 0
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn a_gang_is_placed_exactly_if_a_placement_exists(
        nodes in vec((2..=6_u8, 0..2_u8, any::<bool>()), 1..=4),
        members in vec((1..=4_u8, proptest::bool::weighted(0.25), 0..3_u8, option::weighted(0.2, 0..3_u8), option::weighted(0.2, 0..3_u8)), 2..=5),
        spare in 0..3_usize,
        seed: u64,
    ) {
        let members: Vec<Member> = members.into_iter().map(|(cpus, needs_fast, role, avoids, joins)| Member { cpus, needs_fast, role, avoids, joins }).collect();
        let needed = members.len().saturating_sub(spare).max(2);
        let exists = can_place(&nodes, &members, &mut Vec::new(), needed);
        prop_assert_eq!(is_placed(&nodes, &members, needed, seed), exists);
        prop_assert_eq!(is_placed(&nodes, &members, needed, !seed), exists);
    }
}
