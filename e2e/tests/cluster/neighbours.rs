//! Larch beside autoscalers and other schedulers' controllers, and given those schedulers' words.

use anyhow::{Result, ensure};
use e2e::{Cluster, PodBuilder, Replica, eventually, node, pod};
use k8s_openapi::api::events::v1::Event;
use kube::{Api, api::ListParams};
use serde_json::{Value, json};

use crate::{
    gangs::{
        COSCHEDULING, TASK_GROUP, TASK_GROUPS, VOLCANO, delete_pods, install_pod_groups, member, pod_group,
        reaches_phase,
    },
    scheduling::{apply_queues, event},
};

const AUTOSCALER: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const KARPENTER: &str = "karpenter.sh/do-not-disrupt";
const GUARD: &str = "larch.dev/scale-down-guard";
const GROUP_NAME: &str = "scheduling.k8s.io/group-name";

#[tokio::test]
async fn larch_lives_with_other_controllers_and_reads_their_words() -> Result<()> {
    let cluster = Cluster::start().await?;
    install_pod_groups(&cluster, COSCHEDULING, json!({"status": {}})).await?;
    install_pod_groups(&cluster, VOLCANO, json!({"status": {}})).await?;
    cluster.create_all([node("n0").cpu("1"), node("n1").cpu("1")]).await?;
    cluster.create(node("n2").cpu("1").annotation(KARPENTER, "true")).await?;
    let mut larch = cluster.larch().await?;
    the_coscheduling_controller_has_the_last_word_on_the_phase(&cluster).await?;
    a_volcano_pod_names_its_queue(&cluster).await?;
    what_is_not_understood_draws_one_warning(&cluster, &mut larch).await?;
    nodes_are_guarded_while_room_is_reserved_on_them(&cluster, &mut larch).await
}

async fn the_coscheduling_controller_has_the_last_word_on_the_phase(cluster: &Cluster) -> Result<()> {
    let start = async |name: &str, index: usize| {
        cluster.create(member(name, index).label("scheduling.x-k8s.io/pod-group", name)).await
    };
    let [kept, alone] = ["kept", "alone"].map(|name| pod_group(COSCHEDULING, name, json!({"minMember": 1})));
    cluster.create_all([kept.clone(), alone.clone()]).await?;
    start("kept", 0).await?;
    reaches_phase(cluster, &kept, "Running").await?;
    // That controller calls a group Running only once its containers run.
    let patch =
        ["patch", "podgroups.scheduling.x-k8s.io", "kept", "--subresource=status", "--type=merge", "-p"];
    cluster.kubectl(&patch).args([r#"{"status": {"phase": "Scheduling"}}"#]).succeeds().await?;
    // The watch of PodGroups is in order, so Larch has seen that patch once it has seen this edit.
    let mut edited = alone.clone();
    edited["spec"]["scheduleTimeoutSeconds"] = json!(100_000);
    cluster.put(edited).await?;
    start("alone", 0).await?;
    reaches_phase(cluster, &alone, "Pending").await?;
    assert_eq!(cluster.get(kept).await?["status"]["phase"], "Scheduling");
    delete_pods(cluster, "job").await
}

async fn a_volcano_pod_names_its_queue(cluster: &Cluster) -> Result<()> {
    apply_queues(cluster, &[("root.ml", json!({}))]).await?;
    cluster.create(member("named", 0).annotation("scheduling.volcano.sh/queue-name", "ml")).await?;
    cluster.bound("named-0").await?;
    let stored = cluster.get(pod("named-0")).await?;
    assert_eq!(stored["metadata"]["annotations"]["larch.dev/assigned-queue"], "root.ml");
    delete_pods(cluster, "job").await
}

async fn what_is_not_understood_draws_one_warning(cluster: &Cluster, larch: &mut Replica) -> Result<()> {
    let parameters = "gangSchedulingStyle=hard,placeholderTimeoutInSeconds=60s retries=3";
    let typed = member("typed", 0).annotation("larch.dev/gang-size", "1");
    cluster.create(typed.annotation("yunikorn.apache.org/schedulingPolicyParameters", parameters)).await?;
    cluster.bound("typed-0").await?;
    assert!(event(cluster, "typed-0", "InvalidValue").await?.contains("retries=3"));

    let spec = json!({"minMember": 2, "subGroupPolicy": [{"name": "a"}]});
    cluster.create_all(["ours", "theirs"].map(|name| pod_group(VOLCANO, name, spec.clone()))).await?;
    let sla = |name| member(name, 0).annotation("volcano.sh/sla-waiting-time", "1h");
    cluster.create(sla("sla").annotation(GROUP_NAME, "ours")).await?;
    assert!(event(cluster, "sla-0", "IgnoredField").await?.contains("volcano.sh/sla-waiting-time"));
    assert!(event(cluster, "ours", "IgnoredField").await?.contains("spec.subGroupPolicy"));

    cluster.kubectl(&["label", "pod", "sla-0", "edited=yes"]).succeeds().await?;
    larch.stop().await?;
    larch.restart().await?;
    cluster.create(sla("later")).await?;
    event(cluster, "later-0", "IgnoredField").await?;
    let ignored = ListParams::default().fields("reason=IgnoredField");
    let events = Api::<Event>::all(cluster.client()).list(&ignored).await?;
    let mut names: Vec<_> = events.into_iter().filter_map(|event| event.regarding?.name).collect();
    names.sort();
    assert_eq!(names, ["later-0", "ours", "sla-0"]);
    delete_pods(cluster, "job").await
}

/// Waits until `n1` and `n2` have exactly these annotations.
async fn annotated(cluster: &Cluster, wanted: &[Value; 2]) -> Result<()> {
    eventually("the nodes' annotations", async || {
        for (name, wanted) in ["n1", "n2"].into_iter().zip(wanted) {
            let found = cluster.get(node(name)).await?["metadata"]["annotations"].take();
            ensure!(found == *wanted, "{name} has {found}");
        }
        Ok(())
    })
    .await
}

async fn nodes_are_guarded_while_room_is_reserved_on_them(
    cluster: &Cluster,
    larch: &mut Replica,
) -> Result<()> {
    let on = |test: &str| {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": test, "values": ["n0"]}]});
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}})
    };
    let groups =
        json!([{"name": "executor", "minMember": 2, "minResource": {"cpu": "1"}, "affinity": on("NotIn")}]);
    let driver = |job: &str| -> PodBuilder {
        let driver = member(job, "driver").application(job).spec(json!({"affinity": on("In")}));
        driver.annotation(TASK_GROUPS, &groups.to_string())
    };
    let guarded = [
        json!({AUTOSCALER: "true", KARPENTER: "true", GUARD: format!("{AUTOSCALER},{KARPENTER}")}),
        json!({AUTOSCALER: "true", KARPENTER: "true", GUARD: AUTOSCALER}),
    ];
    let unguarded = [Value::Null, json!({KARPENTER: "true"})];

    cluster.create(driver("a")).await?;
    annotated(cluster, &guarded).await?;
    let version = async || anyhow::Ok(cluster.get(node("n1")).await?["metadata"]["resourceVersion"].take());
    let before = version().await?;
    larch.stop().await?;
    larch.restart().await?;
    cluster.create(member("other", 0)).await?;
    cluster.waits("other-0", "Unschedulable").await?;
    assert_eq!(version().await?, before, "a restart must not take the guard off for a moment");
    cluster
        .create_all([0, 1].map(|i| member("a", i).application("a").annotation(TASK_GROUP, "executor")))
        .await?;
    cluster.settled("job=a", 3, 0).await?;
    annotated(cluster, &unguarded).await?;
    cluster.delete_pod("other-0").await?;
    delete_pods(cluster, "job").await?;

    cluster.create(driver("b")).await?;
    annotated(cluster, &guarded).await?;
    larch.stop().await?;
    delete_pods(cluster, "job").await?;
    larch.restart().await?;
    annotated(cluster, &unguarded).await?;

    cluster.create(driver("c")).await?;
    annotated(cluster, &guarded).await?;
    larch.stop().await?;
    cluster
        .kubectl(&["annotate", "node", "n1", "--overwrite", &format!("{AUTOSCALER}=false")])
        .succeeds()
        .await?;
    assert!(cluster.cli(&["cleanup"])?.succeeds().await?.contains("2 nodes"));
    annotated(cluster, &[json!({AUTOSCALER: "false"}), json!({KARPENTER: "true"})]).await
}
