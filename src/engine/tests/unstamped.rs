//! Pods that were created while Larch was down, and so name no user.

use super::{
    build::{leaf, pod, spark},
    world::World,
};
use crate::model::{
    Pod,
    config::{Audience, QueueSpec},
};

const OPERATOR: &str = "system:serviceaccount:ns:operator";

/// `root.own` admits only `ana` and the operator, and `root.open` anyone.
fn world() -> World {
    let submitters = Some(Audience { users: vec!["ana".into(), OPERATOR.into()], ..Audience::default() });
    World::new(1, "cpu=16", &[("root.own", QueueSpec { submitters, ..leaf() }), ("root.open", leaf())])
}

/// Members of a gang of three, from the oldest. An empty name stands for no stamp.
fn submit(world: &mut World, queue: &str, users: &[&str]) {
    for (index, user) in users.iter().enumerate() {
        let member = pod(&format!("m{index}"), "cpu=1").queue(queue).gang("job", 3);
        world.add(if user.is_empty() { member } else { member.user(user, &[]) });
    }
}

/// The user as whom each member runs, or `-`.
fn running_as(world: &World) -> Vec<&str> {
    fn user(pod: &Pod) -> Option<&str> {
        Some(&pod.workload.as_ref()?.assignment.as_ref()?.identity.user)
    }
    world.pods.values().map(|pod| user(pod).unwrap_or("-")).collect()
}

#[test]
fn an_unstamped_pod_takes_only_a_place_that_one_users_gang_lacks() {
    const NOBODY: &str = "system:anonymous";
    let cases: [(&str, &[&str], &[&str]); 10] = [
        ("root.own", &[OPERATOR, OPERATOR, ""], &[OPERATOR; 3]),
        ("root.own", &["", OPERATOR, OPERATOR], &[OPERATOR; 3]),
        ("root.open", &["ana", "ana", ""], &["ana"; 3]),
        ("root.open", &["", "", "ana"], &["ana"; 3]),
        ("root.own", &["ana", "ana", ""], &["-"; 3]),
        ("root.open", &["ana", "ana", "bo"], &["-"; 3]),
        ("root.open", &["ana", "ana", "bo", ""], &["-"; 4]),
        ("root.open", &["ana", "ana", "", ""], &["ana", "ana", "ana", "-"]),
        ("root.open", &["", "ana", "ana", "ana"], &["-", "ana", "ana", "ana"]),
        ("root.open", &["bo", "", "", ""], &["-", NOBODY, NOBODY, NOBODY]),
    ];
    for (queue, users, expected) in cases {
        let mut world = world();
        submit(&mut world, queue, users);
        assert_eq!(running_as(world.run()), expected, "{users:?} in {queue}");
        world.restart();
        assert_eq!(running_as(world.run()), expected, "{users:?} in {queue}, after a restart");
    }
}

#[test]
fn an_unstamped_pod_neither_chooses_the_queue_nor_keeps_a_stamped_member_out() {
    for (cpu, stamped) in [("cpu=1", 2), ("cpu=99", 3)] {
        let mut world = world();
        world.add(pod("intruder", cpu).queue("root.open").gang("job", 3));
        for index in 0..stamped {
            world
                .run()
                .add(pod(&format!("m{index}"), "cpu=1").queue("root.own").gang("job", 3).user(OPERATOR, &[]));
        }
        assert_eq!((world.run().running("m"), world.cpus("root.own")), (stamped, 3), "{cpu}");
    }
}

#[test]
fn a_gang_is_completed_once_its_queue_admits_anyone() {
    let mut world = world();
    submit(&mut world, "root.own", &["ana", "ana", ""]);
    assert_eq!(world.run().codes("m2"), ["NoQueue"]);
    world.set_queue("root.own", leaf());
    assert_eq!(running_as(world.run()), ["ana"; 3]);
}

#[test]
fn unstamped_executors_get_the_room_of_their_task_group_and_other_pods_do_not() {
    let mut world = world();
    let driver = pod("driver", "cpu=1").queue("root.open").member_of("etl", "driver").declares(spark(2));
    world.add(driver.user("ana", &[]));
    world.run().add_many(2, &pod("executor", "cpu=1").member_of("etl", "executor"));
    world.add(pod("stranger", "cpu=1").app("etl"));
    assert_eq!(running_as(world.run()), ["ana", "ana", "ana", "system:anonymous"]);
    assert_eq!([world.queue_of("executor-01"), world.queue_of("stranger")], ["root.open", "root.ns"]);
}
