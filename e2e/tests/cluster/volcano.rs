//! The fields of a Volcano PodGroup that change which pods start, and in which order.

use anyhow::Result;
use e2e::{Cluster, node};
use serde_json::json;

use crate::gangs::{VOLCANO, delete_pods, install_pod_groups, member, pod_group};

#[tokio::test]
async fn a_pod_groups_task_minimums_and_priority_count() -> Result<()> {
    let cluster = Cluster::start().await?;
    install_pod_groups(&cluster, VOLCANO, json!({"status": {}})).await?;
    cluster.create(node("n0").cpu("2")).await?;
    let _larch = cluster.larch().await?;
    let of = |group: &str, name: &str| member(group, name).annotation("scheduling.k8s.io/group-name", group);

    let spec = json!({"minMember": 2, "minTaskMember": {"worker": 1, "ps": 1}});
    cluster.create(pod_group(VOLCANO, "tf", spec)).await?;
    let task = |name, task| of("tf", name).annotation("volcano.sh/task-spec", task);
    cluster.create_all([task("a", "worker"), task("b", "worker")]).await?;
    cluster.create(member("probe", 0).cpu("2")).await?;
    cluster.bound("probe-0").await?;
    cluster.delete_pod("probe-0").await?;
    cluster.create(task("z", "ps")).await?;
    assert!(cluster.settled("job=tf", 2, 1).await?.contains(&"tf-z".to_owned()));
    delete_pods(&cluster, "job").await?;

    cluster.create(member("blocker", 0).cpu("2").scheduler("other").on_node("n0")).await?;
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "gold"}, "value": 100});
    cluster.create(class).await?;
    for (group, class) in [("early", ""), ("late", "gold")] {
        cluster
            .create(pod_group(VOLCANO, group, json!({"minMember": 1, "priorityClassName": class})))
            .await?;
        cluster.create(of(group, "0").cpu("2")).await?;
        cluster.waits(&format!("{group}-0"), "Unschedulable").await?;
    }
    cluster.delete_pod("blocker-0").await?;
    assert_eq!(cluster.settled("job", 1, 1).await?, ["late-0"]);
    Ok(())
}
