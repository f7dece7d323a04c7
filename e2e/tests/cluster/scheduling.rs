//! The main job: pods are bound by the tree, and those that wait say why.

use anyhow::{Context, Result, ensure};
use e2e::{Cluster, NAMESPACE, eventually, node, node_of, pod, queue, waiting};
use k8s_openapi::api::events::v1::Event;
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::{Value, json};

#[tokio::test]
async fn pods_are_bound_by_the_tree_and_those_that_wait_say_why() -> Result<()> {
    let cluster = Cluster::start().await?;
    let _larch = cluster.larch().await?;
    let n1 = node("n1").cpu("64").label("pool", "main").label("node.kubernetes.io/instance-type", "large");
    cluster.create(n1).await?;
    a_leafs_max_holds_until_a_pod_goes_or_it_is_raised(&cluster).await?;
    a_parents_max_holds_across_its_children(&cluster).await?;
    each_way_of_ending_frees_the_quota(&cluster).await?;
    a_waiting_pod_says_why_until_it_can_run(&cluster).await?;
    other_schedulers_pods_take_room_and_are_left_alone(&cluster).await?;
    a_gated_pod_is_left_alone_until_its_gate_is_lifted(&cluster).await?;
    nothing_is_bound_while_paused(&cluster).await?;
    let error = cluster.cli(&["run", "--namespace=absent", "--listen=127.0.0.1:0"])?.fails().await?;
    assert!(error.contains("the namespace absent does not exist"), "{error}");
    Ok(())
}

/// Applies queues, and waits until they are in force.
pub async fn apply_queues(cluster: &Cluster, queues: &[(&str, Value)]) -> Result<()> {
    for (path, spec) in queues {
        cluster.apply(queue(path, spec.clone())).succeeds().await?;
    }
    eventually("the queues to be accepted", async || {
        for (path, _) in queues {
            let stored = cluster.get(queue(path, json!({}))).await?;
            let is_current = stored["status"]["observedGeneration"] == stored["metadata"]["generation"];
            ensure!(is_current && stored["status"]["phase"] == "Active", "{path} has {}", stored["status"]);
        }
        Ok(())
    })
    .await
}

/// The note of an event about an object.
pub async fn event(cluster: &Cluster, name: &str, reason: &str) -> Result<String> {
    let selector = ListParams::default().fields(&format!("regarding.name={name},reason={reason}"));
    eventually(&format!("the event {reason} of {name}"), async || {
        let events = Api::<Event>::all(cluster.client()).list(&selector).await?;
        events.items.into_iter().find_map(|event| event.note).context("there is none")
    })
    .await
}

pub async fn set_settings(cluster: &Cluster, data: Value) -> Result<()> {
    let metadata = json!({"namespace": NAMESPACE, "name": "larch"});
    cluster.put(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})).await?;
    Ok(())
}

async fn a_leafs_max_holds_until_a_pod_goes_or_it_is_raised(cluster: &Cluster) -> Result<()> {
    apply_queues(cluster, &[("root.leaf", json!({"max": {"cpu": 2}}))]).await?;
    for index in 0..5 {
        cluster.create(pod(&format!("leaf-{index}")).queue("root.leaf").cpu("1")).await?;
    }
    let selector = "larch.dev/queue=root.leaf";
    assert_eq!(cluster.settled(selector, 2, 3).await?, ["leaf-0", "leaf-1"]);
    let message = cluster.waits("leaf-4", "QuotaExceeded").await?;
    assert!(message.contains("root.leaf"), "{message}");
    assert_eq!(event(cluster, "leaf-4", "FailedScheduling").await?, message);
    assert_eq!(event(cluster, "leaf-0", "Scheduled").await?, "Successfully assigned default/leaf-0 to n1");

    let bound = cluster.pod("leaf-0").await?;
    let noted = |key: &str| &bound.annotations()[&format!("larch.dev/{key}")];
    assert_eq!((noted("assigned-queue").as_str(), noted("instance-type").as_str()), ("root.leaf", "large"));
    assert!(noted("requested-at").parse::<jiff::Timestamp>()? <= noted("allocated-at").parse()?);

    cluster.delete_pod("leaf-0").await?;
    assert_eq!(cluster.settled(selector, 2, 2).await?, ["leaf-1", "leaf-2"]);
    cluster.apply(queue("root.leaf", json!({"max": {"cpu": 4}}))).succeeds().await?;
    cluster.settled(selector, 4, 0).await.map(drop)
}

async fn a_parents_max_holds_across_its_children(cluster: &Cluster) -> Result<()> {
    let child = json!({"max": {"cpu": 2}});
    let parent = json!({"type": "Parent", "max": {"cpu": 3}});
    apply_queues(cluster, &[("root.team", parent), ("root.team.a", child.clone()), ("root.team.b", child)])
        .await?;
    let member =
        |name: &str| pod(name).queue(&format!("root.team.{}", &name[..1])).label("team", "x").cpu("1");
    cluster.create_all(["a1", "a2", "b1", "b2"].map(member)).await?;
    cluster.settled("team=x", 3, 1).await?;
    let held = cluster.pods("team=x").await?.iter().find_map(waiting).context("no pod waits")?;
    assert!(held.message.contains("queue root.team has"), "{held:?}");
    Ok(())
}

async fn each_way_of_ending_frees_the_quota(cluster: &Cluster) -> Result<()> {
    apply_queues(cluster, &[("root.turns", json!({"max": {"cpu": 2}}))]).await?;
    for (index, end) in ["Succeeded", "Failed", "deleted"].iter().cycle().take(18).enumerate() {
        let name = format!("turn-{index}");
        cluster.create(pod(&name).queue("root.turns").cpu("2")).await?;
        cluster.bound(&name).await?;
        match *end {
            "deleted" => cluster.delete_pod(&name).await?,
            phase => cluster.set_phase(&name, phase).await?,
        }
    }
    eventually("the queue to be empty", async || {
        let status = cluster.get(queue("root.turns", json!({}))).await?["status"].take();
        ensure!(status["allocated"]["cpu"].as_str().is_none_or(|cpu| cpu == "0"), "{status}");
        Ok(())
    })
    .await
}

async fn a_waiting_pod_says_why_until_it_can_run(cluster: &Cluster) -> Result<()> {
    cluster.create(pod("lost").queue("root.later")).await?;
    cluster.create(pod("picky").spec(json!({"nodeSelector": {"pool": "gpu"}}))).await?;
    assert!(cluster.waits("lost", "NoQueue").await?.contains("root.later"));
    assert!(cluster.waits("picky", "Unschedulable").await?.starts_with("0/1 nodes are available"));
    cluster.apply(queue("root.later", json!({}))).succeeds().await?;
    cluster.bound("lost").await?;
    cluster.create(node("gpu").label("pool", "gpu")).await?;
    assert_eq!(cluster.bound("picky").await?, "gpu");
    Ok(())
}

async fn other_schedulers_pods_take_room_and_are_left_alone(cluster: &Cluster) -> Result<()> {
    cluster.create(node("shared").cpu("4").label("pool", "shared")).await?;
    cluster.create(pod("theirs").scheduler("default-scheduler").on_node("shared").cpu("3")).await?;
    let before = cluster.create(pod("theirs-too").scheduler("default-scheduler")).await?;
    cluster.create(pod("ours").cpu("2").spec(json!({"nodeSelector": {"pool": "shared"}}))).await?;
    eventually("the pod to lack CPU", async || {
        let message = cluster.waits("ours", "Unschedulable").await?;
        ensure!(message.contains("Insufficient cpu"), "{message}");
        Ok(())
    })
    .await?;
    cluster.set_phase("theirs", "Succeeded").await?;
    cluster.bound("ours").await?;
    assert_eq!(cluster.get(pod("theirs-too")).await?, before);
    Ok(())
}

async fn a_gated_pod_is_left_alone_until_its_gate_is_lifted(cluster: &Cluster) -> Result<()> {
    apply_queues(cluster, &[("root.gate", json!({"max": {"cpu": 1}}))]).await?;
    let gates = json!({"schedulingGates": [{"name": "example.com/wait"}]});
    let before = cluster.create(pod("gated").queue("root.gate").cpu("1").spec(gates)).await?;
    cluster.create(pod("open").queue("root.gate").cpu("1")).await?;
    cluster.bound("open").await?;
    assert_eq!(cluster.get(pod("gated")).await?, before);
    cluster
        .kubectl(&["patch", "pod", "gated", "-p", r#"{"spec":{"schedulingGates":null}}"#])
        .succeeds()
        .await?;
    cluster.waits("gated", "QuotaExceeded").await?;
    cluster.delete_pod("open").await?;
    cluster.bound("gated").await.map(drop)
}

async fn nothing_is_bound_while_paused(cluster: &Cluster) -> Result<()> {
    cluster.create(pod("witness").queue("root.nowhere")).await?;
    cluster.waits("witness", "NoQueue").await?;
    set_settings(cluster, json!({"paused": "true"})).await?;
    assert!(cluster.waits("witness", "SchedulerError").await?.contains("paused"));

    set_settings(cluster, json!({"paused": "maybe"})).await?;
    assert!(event(cluster, "larch", "InvalidSetting").await?.contains("neither true nor false"));
    cluster.create(pod("patient")).await?;
    assert!(cluster.waits("patient", "SchedulerError").await?.contains("paused"));
    assert_eq!(node_of(&cluster.pod("patient").await?), None);

    set_settings(cluster, json!({})).await?;
    cluster.bound("patient").await?;
    cluster.waits("witness", "NoQueue").await.map(drop)
}
