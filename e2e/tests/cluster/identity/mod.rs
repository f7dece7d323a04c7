//! Who a pod belongs to: the stamp, the policies that guard it, and takeover. Users act with their own tokens.

mod controllers;
mod outage;
mod restarts;

use anyhow::{Context, Result, ensure};
use e2e::{Cluster, Invocation, NAMESPACE, eventually, namespace, node, pod, queue};
use serde_json::{Value, json};

use crate::admission::refused;

const STAMP: &str = "larch.dev/user-info";
const YUNIKORN_STAMP: &str = "yunikorn.apache.org/user.info";
const ANA: &str = r#"{"user":"ana","groups":["research","system:authenticated"]}"#;

fn template(scheduler: &str, annotations: Value) -> Value {
    json!({
        "metadata": {"labels": {"larch.dev/queue": "root.research"}, "annotations": annotations},
        "spec": {"schedulerName": scheduler, "containers": [{"name": "main", "image": "v1"}]},
    })
}

/// A workload of a built-in kind whose pods carry the label `of=<name>`.
fn workload(kind: &str, name: &str, annotations: Value) -> Value {
    let mut template = template("larch", annotations);
    template["metadata"]["labels"]["of"] = name.into();
    if kind != "Deployment" {
        template["spec"]["restartPolicy"] = "Never".into();
    }
    let (version, mut object) = match kind {
        "Pod" => ("v1", template),
        "Job" => ("batch/v1", json!({"spec": {"template": template}})),
        "CronJob" => (
            "batch/v1",
            json!({"spec": {"schedule": "* * * * *", "jobTemplate": {"spec": {"template": template}}}}),
        ),
        _ => ("apps/v1", json!({"spec": {"selector": {"matchLabels": {"of": name}}, "template": template}})),
    };
    object["apiVersion"] = version.into();
    object["kind"] = kind.into();
    object["metadata"]["name"] = name.into();
    object["metadata"]["namespace"] = "default".into();
    object
}

fn submit(cluster: &Cluster, user: &str, verb: &str, object: &Value) -> Invocation {
    let args: Vec<_> = verb.split(' ').chain(["-f", "-"]).collect();
    cluster.kubectl_as(user, &args).stdin(object.to_string())
}

async fn pod_of(cluster: &Cluster, workload: &str) -> Result<String> {
    eventually("a pod of the workload", async || {
        cluster.pods(&format!("of={workload}")).await?.pop().and_then(|pod| pod.metadata.name).context("none")
    })
    .await
}

#[tokio::test]
async fn pods_belong_to_whoever_submitted_them_and_nobody_can_claim_otherwise() -> Result<()> {
    let users = Cluster::builder().user("ana", &["research"]).user("bo", &[r#"odd "name" \ é"#]);
    let cluster = users.start().await?;
    let controllers = ["--controllers=cronjob,job,deployment,replicaset"];
    let _controllers = cluster.component("kube-controller-manager", &controllers)?;
    let mut larch = cluster.larch().await?;
    cluster.create(node("n1")).await?;
    cluster.create(queue("root.research", json!({"submitters": {"groups": ["research"]}}))).await?;

    only_a_submitter_is_admitted(&cluster).await.context("access")?;
    a_template_keeps_its_stamp_until_it_changes(&cluster).await.context("updates")?;
    forgeries_are_refused(&cluster).await.context("with Larch running")?;
    relabelling_a_running_pod_moves_no_charge(&cluster).await.context("relabelling")?;
    restarts::a_restart_keeps_the_owner_and_other_writes_warn(&cluster).await.context("restarts")?;
    settings_add_kinds_controllers_and_takeover(&cluster).await.context("settings")?;
    controllers::pods_of_an_operator_belong_to_whoever_wrote_the_template(&cluster)
        .await
        .context("operators")?;
    outage::begin_two_gangs(&cluster).await?;

    larch.stop().await?;
    forgeries_are_refused(&cluster).await.context("with Larch stopped")?;
    controllers::a_claim_that_cannot_be_overridden_is_refused(&cluster).await.context("unstamped claims")?;
    restarts::only_a_restart_passes_with_anothers_stamp(&cluster)
        .await
        .context("restarts with Larch stopped")?;
    for kind in ["Pod", "Job"] {
        let name = format!("unstamped-{}", kind.to_lowercase());
        submit(&cluster, "bo", "create", &workload(kind, &name, json!({}))).succeeds().await?;
        let pod = cluster.pod(&pod_of(&cluster, &name).await?).await?;
        assert_eq!(pod.metadata.annotations.unwrap_or_default().get(STAMP), None);
    }
    outage::add_their_last_members(&cluster).await?;

    larch.restart().await?;
    outage::one_starts_and_nobody_enters_a_queue_under_anas_name(&cluster).await.context("unstamped members")
}

async fn only_a_submitter_is_admitted(cluster: &Cluster) -> Result<()> {
    let kinds = ["Pod", "Job", "CronJob"];
    let name = |user: &str, kind: &str| format!("{user}-{}", kind.to_lowercase());
    for user in ["ana", "bo"] {
        for kind in kinds {
            submit(cluster, user, "create", &workload(kind, &name(user, kind), json!({}))).succeeds().await?;
        }
        // A run that is overdue starts at once, instead of at the next full minute.
        let overdue = json!({"status": {"lastScheduleTime": jiff::Timestamp::now() - jiff::SignedDuration::from_mins(2)}});
        let (cron_job, overdue) = (format!("cronjob/{user}-cronjob"), overdue.to_string());
        cluster
            .kubectl(&["patch", &cron_job, "--subresource=status", "--type=merge", "-p", &overdue])
            .succeeds()
            .await?;
    }
    for kind in kinds {
        let admitted = pod_of(cluster, &name("ana", kind)).await?;
        cluster.bound(&admitted).await?;
        assert_eq!(cluster.pod(&admitted).await?.metadata.annotations.unwrap_or_default()[STAMP], ANA);
        let message = cluster.waits(&pod_of(cluster, &name("bo", kind)).await?, "NoQueue").await?;
        assert!(message.contains("root.research"), "{message}");
    }
    let by_hand = ["create", "job", "by-hand", "--from=cronjob/ana-cronjob", "--dry-run=server", "-o=json"];
    let job: Value = serde_json::from_str(&cluster.kubectl_as("bo", &by_hand).succeeds().await?)?;
    assert_eq!(user_of(&job["spec"]["template"]), "bo");
    Ok(())
}

fn user_of(template: &Value) -> Value {
    let stamp = template["metadata"]["annotations"][STAMP].as_str().unwrap_or_default();
    serde_json::from_str::<Value>(stamp).unwrap_or_default()["user"].take()
}

async fn a_template_keeps_its_stamp_until_it_changes(cluster: &Cluster) -> Result<()> {
    let web = workload("Deployment", "web", json!({}));
    let owner = async || anyhow::Ok(user_of(&cluster.get(web.clone()).await?["spec"]["template"]));
    submit(cluster, "ana", "apply", &web).succeeds().await?;
    cluster.bound(&pod_of(cluster, "web").await?).await?;
    for verb in ["apply", "apply --server-side", "replace"] {
        submit(cluster, "bo", verb, &web).succeeds().await?;
        assert_eq!(owner().await?, "ana", "after {verb}");
    }
    cluster.kubectl_as("bo", &["label", "job/ana-job", "seen=yes"]).succeeds().await?;
    cluster.kubectl_as("bo", &["set", "image", "deployment/web", "main=v2"]).succeeds().await?;
    assert_eq!(owner().await?, "bo");
    eventually("one ReplicaSet for each image", async || {
        let sets = cluster.kubectl(&["get", "replicasets", "-l", "of=web", "-o=name"]).succeeds().await?;
        ensure!(sets.lines().count() == 2, "{sets}");
        Ok(())
    })
    .await?;
    let leave = r#"{"spec": {"template": {"spec": {"schedulerName": "default-scheduler"}}}}"#;
    cluster.kubectl_as("ana", &["patch", "deployment/web", "-p", leave]).succeeds().await?;
    Ok(())
}

async fn forgeries_are_refused(cluster: &Cluster) -> Result<()> {
    for (kind, key) in [("Pod", STAMP), ("Job", STAMP), ("CronJob", STAMP), ("Pod", YUNIKORN_STAMP)] {
        let forged = workload(kind, "forged", json!({key: ANA}));
        refused(submit(cluster, "bo", "create", &forged), &["does not name you"]).await?;
    }
    let restamp =
        json!({"spec": {"jobTemplate": {"spec": {"template": {"metadata": {"annotations": {STAMP: ANA}}}}}}});
    let restamp = ["patch", "cronjob/bo-cronjob", "-p", &restamp.to_string()];
    refused(cluster.kubectl_as("bo", &restamp), &["does not name you"]).await?;

    let mut posing = workload("Pod", "posing", json!({"larch.dev/assigned-queue": "root.research"}));
    submit(cluster, "bo", "create --dry-run=server", &posing).succeeds().await?;
    posing["spec"]["nodeName"] = "n1".into();
    refused(submit(cluster, "bo", "create", &posing), &["a pod with a nodeName"]).await?;
    let mut posing = workload("Job", "posing", json!({"larch.dev/assigned-user": ANA}));
    posing["spec"]["template"]["spec"]["nodeName"] = "n1".into();
    refused(submit(cluster, "bo", "create", &posing), &["a pod with a nodeName"]).await?;

    for (key, pod, words) in
        [(STAMP, "bo-pod", "cannot change"), ("larch.dev/assigned-queue", "ana-pod", "by anyone else")]
    {
        let edit = json!({"metadata": {"annotations": {key: "root.other"}}}).to_string();
        for subresource in ["--subresource=", "--subresource=status"] {
            refused(cluster.kubectl(&["patch", "pod", pod, subresource, "-p", &edit]), &[words]).await?;
        }
        for path in ["pods/bo-pod/binding", "bindings"] {
            refused(bind(cluster, path, json!({key: "root.other"})), &[words]).await?;
            let unreadable_term = json!({key: "root.other", "larch.dev/lease-term": "soon"});
            refused(bind(cluster, path, unreadable_term), &[words]).await?;
        }
    }
    Ok(())
}

async fn relabelling_a_running_pod_moves_no_charge(cluster: &Cluster) -> Result<()> {
    cluster.create(queue("root.small", json!({"max": {"cpu": 1}}))).await?;
    cluster.create(pod("first").queue("root.small").cpu("1")).await?;
    cluster.bound("first").await?;
    let relabel =
        ["label", "pod/first", "--overwrite", "larch.dev/queue=root.research", "larch.dev/application=other"];
    cluster.kubectl(&relabel).succeeds().await?;
    cluster.create(pod("second").queue("root.small").cpu("1")).await?;
    cluster.waits("second", "QuotaExceeded").await?;
    Ok(())
}

/// A dry run of binding the waiting pod `bo-pod`, as the administrator, with the label of a present term.
fn bind(cluster: &Cluster, path: &str, annotations: Value) -> Invocation {
    let binding = json!({
        "apiVersion": "v1", "kind": "Binding",
        "metadata": {"name": "bo-pod", "labels": {"larch.dev/lease-term": "1"}, "annotations": annotations},
        "target": {"kind": "Node", "name": "n1"},
    });
    let url = format!("/api/v1/namespaces/default/{path}?dryRun=All");
    cluster.kubectl(&["create", "--raw", &url, "-f", "-"]).stdin(binding.to_string())
}

/// Adds a kind that takes any fields, and lets everyone create it.
async fn add_kind(cluster: &Cluster, group: &str, kind: &str) -> Result<()> {
    let plural = format!("{}s", kind.to_lowercase());
    cluster
        .create(json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{
                    "name": "v1", "served": true, "storage": true,
                    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                }],
            },
        }))
        .await?;
    let (resource, role) = (format!("--resource={plural}.{group}"), format!("--clusterrole={plural}"));
    for grant in [
        ["create", "clusterrole", &plural, "--verb=create", &resource],
        ["create", "clusterrolebinding", &plural, &role, "--group=system:authenticated"],
    ] {
        eventually("the new kind", async || cluster.kubectl(&grant).succeeds().await).await?;
    }
    Ok(())
}

async fn settings_add_kinds_controllers_and_takeover(cluster: &Cluster) -> Result<()> {
    add_kind(cluster, "example.com", "Trainer").await?;
    add_kind(cluster, "ray.io", "RayCluster").await?;
    cluster.create(namespace("taken")).await?;
    cluster
        .put(json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "larch", "namespace": NAMESPACE},
            "data": {
                "identity.workloads": "trainers.example.com=spec.workers[].template+spec.roles.*.template, rayclusters.ray.io",
                "identity.trustedControllers": "system:serviceaccount:operators:*",
                "takeover.namespaces": "taken, kube-system\nlarch-*",
            },
        }))
        .await?;
    let trainer = |worker: Value, role: Value| {
        json!({
            "apiVersion": "example.com/v1", "kind": "Trainer", "metadata": {"name": "t"},
            "spec": {"workers": [{}, {"template": template("larch", worker)}], "roles": {"a": {"template": template("larch", role)}}},
        })
    };
    let try_as = |user, object: &Value| submit(cluster, user, "create --dry-run=server -o=json", object);
    eventually("stamps on the new kind", async || {
        let stamped: Value =
            serde_json::from_str(&try_as("ana", &trainer(json!({}), json!({}))).succeeds().await?)?;
        let users = [&stamped["spec"]["workers"][1], &stamped["spec"]["roles"]["a"]]
            .map(|part| user_of(&part["template"]));
        ensure!(users == ["ana", "ana"], "{stamped}");
        refused(try_as("bo", &trainer(json!({STAMP: ANA}), json!({}))), &["does not name you"]).await?;
        refused(try_as("bo", &trainer(json!({}), json!({STAMP: ANA}))), &["does not name you"]).await
    })
    .await?;
    let as_operator =
        ["create", "-f", "-", "--as=system:serviceaccount:operators:trainer", "--as-group=system:masters"];
    cluster
        .kubectl(&as_operator)
        .stdin(workload("Pod", "passed-on", json!({STAMP: ANA})).to_string())
        .succeeds()
        .await?;
    cluster.bound("passed-on").await?;

    for (namespace, expected) in [
        ("taken", "larch"),
        ("default", "default-scheduler"),
        ("kube-system", "default-scheduler"),
        (NAMESPACE, "default-scheduler"),
    ] {
        let created =
            cluster.create(pod("plain").namespace(namespace).scheduler("default-scheduler")).await?;
        assert_eq!(created["spec"]["schedulerName"], expected, "in {namespace}");
    }
    cluster.bound("taken/plain").await?;
    Ok(())
}
