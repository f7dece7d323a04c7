//! Gangs that lose members or are evicted, and victims that will not leave, with the real controllers.

use anyhow::{Context, Result, ensure};
use e2e::{Cluster, Fault, LINGER, Object, PodBuilder, Proxy, Replica, eventually, node, node_of, pod};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::scheduling::{apply_queues, event};

const MARK: &str = "larch.dev/GangEviction";

#[tokio::test]
async fn gangs_stay_whole_and_guarantees_are_collected() -> Result<()> {
    let cluster = Cluster::builder().controller_manager().start().await?;
    let (proxy, _kubelet) = (cluster.proxy().await?, cluster.kubelet());
    let replica = cluster.replica().kubeconfig(proxy.kubeconfig()).args(&["--lease-duration=6s"]);
    let mut larch = replica.start().await?;
    let owner = json!({"guaranteed": {"cpu": 1}, "preemption": {"delay": "1s"}});
    let forced = json!({"preemption": {"forceAfter": "2s"}});
    apply_queues(&cluster, &[("root.owner", owner), ("root.guest", json!({})), ("root.forced", forced)])
        .await?;

    a_replacement_does_not_wait_for_a_member_that_succeeded_and_was_deleted(&cluster).await?;
    a_deployment_that_is_a_gang_rolls_out(&cluster).await?;
    a_gang_whose_rack_loses_a_node_moves_to_another(&cluster).await?;
    neither_a_budget_nor_a_grace_period_outlasts_force_after(&cluster).await?;
    a_refused_gang_eviction_leaves_no_mark(&cluster, &proxy, &larch).await?;
    the_next_leader_finishes_a_gang_eviction(&cluster, &proxy, &mut larch).await
}

/// Leaves the cluster without nodes or workloads.
pub async fn clear(cluster: &Cluster) -> Result<()> {
    let kinds = "jobs,deployments,statefulsets,poddisruptionbudgets,nodes";
    cluster.kubectl(&["delete", kinds, "--all", "--wait=false"]).succeeds().await?;
    eventually("the pods to go", async || {
        let pods = cluster.pods("").await?;
        for pod in &pods {
            cluster.delete_pod(&pod.name_any()).await?;
        }
        ensure!(pods.is_empty(), "{} are left", pods.len());
        Ok(())
    })
    .await
}

/// A pod of one CPU in a gang of `size`, labelled with its job.
fn member(job: &str, name: &str, size: usize) -> PodBuilder {
    pod(name).label("job", job).cpu("1").annotation("larch.dev/gang-size", &size.to_string())
}

/// A controller named `job`, whose pods are like `member`.
fn controller(kind: &str, job: &str, member: PodBuilder, mut spec: Value) -> Value {
    let mut member = member.merge(json!({"metadata": {"name": null, "namespace": null}})).into_json();
    if kind != "Job" {
        member["spec"]["restartPolicy"] = json!("Always");
        spec["selector"] = json!({"matchLabels": {"job": job}});
    }
    spec["template"] = json!({"metadata": member["metadata"], "spec": member["spec"]});
    let api_version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "default", "name": job}, "spec": spec})
}

/// Waits until the job has `count` pods, all running and passing `test`.
async fn running(
    cluster: &Cluster,
    job: &str,
    count: usize,
    test: impl Fn(&Pod) -> bool,
) -> Result<Vec<Pod>> {
    eventually(&format!("{count} pods of {job} to run"), async || {
        let pods = cluster.pods(&format!("job={job}")).await?;
        let runs = |pod: &Pod| {
            json!(pod.status)["phase"] == "Running" && pod.metadata.deletion_timestamp.is_none() && test(pod)
        };
        let seen: Vec<_> = pods.iter().map(|pod| (pod.name_any(), node_of(pod), e2e::waiting(pod))).collect();
        ensure!(pods.len() == count && pods.iter().all(runs), "it has {seen:?}");
        Ok(pods)
    })
    .await
}

fn has_condition(pod: &Pod, kind: &str) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == kind && condition.status == "True")
}

async fn a_replacement_does_not_wait_for_a_member_that_succeeded_and_was_deleted(
    cluster: &Cluster,
) -> Result<()> {
    cluster.create(node("n")).await?;
    let spec = json!({"completionMode": "Indexed", "completions": 3, "parallelism": 3});
    cluster.create(controller("Job", "indexed", member("indexed", "", 3), spec)).await?;
    let pods = running(cluster, "indexed", 3, |_| true).await?;
    let (done, lost) = (pods[0].name_any(), pods[1].name_any());
    cluster.set_phase(&done, "Succeeded").await?;
    // The Job's finalizer keeps the pod until its success is counted.
    cluster.delete_pod(&done).await?;
    cluster.gone(&done).await?;
    cluster.delete_pod(&lost).await?;
    running(cluster, "indexed", 2, |pod| pod.name_any() != lost).await?;
    clear(cluster).await
}

async fn a_deployment_that_is_a_gang_rolls_out(cluster: &Cluster) -> Result<()> {
    cluster.create(node("n").cpu("16")).await?;
    cluster.create(controller("Deployment", "serve", member("serve", "", 2), json!({"replicas": 2}))).await?;
    running(cluster, "serve", 2, |_| true).await?;
    cluster.kubectl(&["set", "image", "deployment/serve", "main=newer"]).succeeds().await?;
    running(cluster, "serve", 2, |pod| json!(pod.spec)["containers"][0]["image"] == "newer").await?;
    clear(cluster).await
}

async fn a_gang_whose_rack_loses_a_node_moves_to_another(cluster: &Cluster) -> Result<()> {
    let in_rack =
        |rack| (0..3).map(move |index| node(&format!("{rack}{index}")).cpu("1").label("rack", rack));
    cluster.create_all(["a", "b"].into_iter().flat_map(in_rack)).await?;
    let spec = json!({"gangs": {"repairTimeout": "2s"}});
    let metadata = json!({"name": "default"});
    cluster.create(json!({"apiVersion": "larch.dev/v1alpha1", "kind": "Partition", "metadata": metadata, "spec": spec})).await?;
    let member = member("racked", "", 3).annotation("larch.dev/gang-required-topology", "rack");
    let spec = json!({"replicas": 3, "podManagementPolicy": "Parallel"});
    cluster.create(controller("StatefulSet", "racked", member, spec)).await?;
    running(cluster, "racked", 3, |_| true).await?;

    let drained = cluster.bound("racked-0").await?;
    cluster.kubectl(&["drain", &drained]).succeeds().await?;
    running(cluster, "racked", 3, |pod| node_of(pod).is_some_and(|node| node[..1] != drained[..1])).await?;
    for survivor in ["racked-1", "racked-2"] {
        assert!(event(cluster, survivor, "Preempted").await?.contains("gangs.repairTimeout"));
    }
    clear(cluster).await
}

async fn neither_a_budget_nor_a_grace_period_outlasts_force_after(cluster: &Cluster) -> Result<()> {
    cluster.create(node("n").cpu("1")).await?;
    let stubborn = |name| {
        let pod = pod(name).label("job", name).queue("root.forced").cpu("1").annotation(LINGER, "1h");
        pod.spec(json!({"terminationGracePeriodSeconds": 3600}))
    };
    let finalizers = |list: Value| json!({"metadata": {"finalizers": list}});
    cluster.create(stubborn("covered").merge(finalizers(json!(["example.com/keep"])))).await?;
    let budget = ["create", "poddisruptionbudget", "covered", "--selector=job=covered", "--min-available=1"];
    cluster.kubectl(&budget).succeeds().await?;
    running(cluster, "covered", 1, |_| true).await?;
    cluster.create(pod("first").queue("root.owner").cpu("1")).await?;
    let note = event(cluster, "covered", "Preempted").await?;
    assert!(note.contains("default/first") && note.contains("preemption.forceAfter"), "{note}");
    assert!(has_condition(&cluster.pod("covered").await?, "DisruptionTarget"));
    let release = finalizers(Value::Null).to_string();
    cluster.kubectl(&["patch", "pod", "covered", "--type=merge", "-p", &release]).succeeds().await?;
    cluster.bound("first").await?;
    cluster.delete_pod("first").await?;

    cluster.create(stubborn("terminating")).await?;
    running(cluster, "terminating", 1, |_| true).await?;
    cluster.kubectl(&["delete", "pod", "terminating", "--wait=false"]).succeeds().await?;
    cluster.create(pod("second").queue("root.owner").cpu("1")).await?;
    cluster.bound("second").await?;
    event(cluster, "terminating", "GracePeriodCut").await?;
    clear(cluster).await
}

/// Fills a node with a gang of six, and asks for the room of one member.
async fn reclaim_from_gang(cluster: &Cluster, job: &str) -> Result<()> {
    cluster.create(node("n").cpu("6")).await?;
    let member = |index| member(job, &format!("{job}-{index}"), 6).application(job).queue("root.guest");
    cluster.create_all((0..6).map(member)).await?;
    running(cluster, job, 6, |_| true).await?;
    cluster.create(pod("owner").queue("root.owner").cpu("1")).await.map(drop)
}

async fn a_refused_gang_eviction_leaves_no_mark(
    cluster: &Cluster,
    proxy: &Proxy,
    larch: &Replica,
) -> Result<()> {
    proxy.inject(|call| call.path.ends_with("/eviction").then_some(Fault::Answer(403)));
    reclaim_from_gang(cluster, "kept").await?;
    eventually("a refusal for each member", async || {
        let metrics = larch.get("/metrics").await?.body;
        let line = metrics.lines().find_map(|line| line.strip_prefix("larch_evictions_refused_total "));
        ensure!(line.context("there is no such metric")?.parse::<u32>()? >= 6, "there are {line:?}");
        Ok(())
    })
    .await?;
    running(cluster, "kept", 6, |pod| !has_condition(pod, MARK)).await?;
    clear(cluster).await
}

async fn the_next_leader_finishes_a_gang_eviction(
    cluster: &Cluster,
    proxy: &Proxy,
    larch: &mut Replica,
) -> Result<()> {
    let mut evictions = 0;
    proxy.inject(move |call| {
        evictions += usize::from(call.path.ends_with("/eviction"));
        (call.path.ends_with("/eviction") && evictions > 2).then_some(Fault::Hold)
    });
    reclaim_from_gang(cluster, "victim").await?;
    let left = running(cluster, "victim", 4, |_| true).await?;
    assert_eq!(left.iter().filter(|pod| has_condition(pod, MARK)).count(), 1);

    // The owner has its room by now, so only the mark can tell the next leader about the rest.
    larch.kill();
    proxy.heal();
    larch.restart().await?;
    cluster.bound("owner").await?;
    running(cluster, "victim", 0, |_| true).await?;
    assert!(event(cluster, &left[0].name_any(), "Preempted").await?.contains("default/owner"));
    Ok(())
}
