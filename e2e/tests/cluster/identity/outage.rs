//! A gang of which one member is created while Larch is down, and so has no stamp.

use anyhow::Result;
use e2e::{Cluster, PodBuilder, pod, queue};
use kube::ResourceExt;
use serde_json::json;

use super::STAMP;
use crate::gangs::{COSCHEDULING, install_pod_groups, pod_group};

const LAUNCHER: &str = "system:serviceaccount:default:launcher";

fn member(group: &str, index: usize) -> PodBuilder {
    pod(&format!("{group}-{index}")).label("scheduling.x-k8s.io/pod-group", group).queue("root.gangs")
}

async fn create_as(cluster: &Cluster, user: &str, pod: PodBuilder) -> Result<()> {
    let create = ["create", "-f", "-", "--as", user, "--as-group=system:masters"];
    cluster.kubectl(&create).stdin(pod.to_string()).succeeds().await.map(drop)
}

pub async fn begin_two_gangs(cluster: &Cluster) -> Result<()> {
    install_pod_groups(cluster, COSCHEDULING, json!({})).await?;
    cluster.create(queue("root.gangs", json!({"submitters": {"users": ["ana", LAUNCHER]}}))).await?;
    for (group, user) in [("launched", LAUNCHER), ("personal", "ana")] {
        cluster.create(pod_group(COSCHEDULING, group, json!({"minMember": 3}))).await?;
        for index in 0..2 {
            create_as(cluster, user, member(group, index)).await?;
        }
    }
    Ok(())
}

pub async fn add_their_last_members(cluster: &Cluster) -> Result<()> {
    create_as(cluster, LAUNCHER, member("launched", 2)).await?;
    create_as(cluster, "bo", member("personal", 2)).await
}

pub async fn one_starts_and_nobody_enters_a_queue_under_anas_name(cluster: &Cluster) -> Result<()> {
    cluster.settled("scheduling.x-k8s.io/pod-group=launched", 3, 0).await?;
    let last = cluster.pod("launched-2").await?;
    assert_eq!(last.annotations().get(STAMP), None);
    assert!(last.annotations()["larch.dev/assigned-user"].contains(LAUNCHER));

    cluster.waits("personal-2", "NoQueue").await?;
    cluster.waits("personal-0", "WaitingForGang").await?;
    cluster.delete_pod("personal-2").await?;
    create_as(cluster, "ana", member("personal", 2)).await?;
    cluster.settled("scheduling.x-k8s.io/pod-group=personal", 3, 0).await.map(drop)
}
