//! Jobs whose pods are preempted, with the real Job controller.

use anyhow::{Result, ensure};
use e2e::{Cluster, Invocation, eventually, node, pod};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::scheduling::{apply_queues, event, set_settings};

const SURVIVE: &str = "larch.dev/survive-preemption";

/// Two pods of one CPU, of which none may fail.
fn job(name: &str, changes: Value) -> Value {
    let container = json!({"name": "main", "image": "pause", "resources": {"requests": {"cpu": "1"}}});
    let mut job = json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "namespace": "default"},
        "spec": {"parallelism": 2, "completions": 2, "backoffLimit": 0, "template": {
            "metadata": {"labels": {"larch.dev/queue": "root.guest"}},
            "spec": {"schedulerName": "larch", "restartPolicy": "Never", "containers": [container]},
        }},
    });
    json_patch::merge(&mut job, &changes);
    job
}

fn annotated(value: &str) -> Value {
    json!({"metadata": {"annotations": {SURVIVE: value}}})
}

#[tokio::test]
async fn a_job_survives_preemption_if_it_asks_to_and_is_told_how_if_not() -> Result<()> {
    let cluster = Cluster::start().await?;
    let _controllers = cluster.component("kube-controller-manager", &["--controllers=job"])?;
    let _larch = cluster.larch().await?;
    let _kubelet = cluster.kubelet();
    cluster.create(node("n1").cpu("4")).await?;
    let owner = json!({"guaranteed": {"cpu": 4}, "preemption": {"delay": "1s"}});
    apply_queues(&cluster, &[("root.owner", owner), ("root.guest", json!({}))]).await?;
    cluster.create(job("plain", json!({}))).await?;
    cluster.create(job("hardy", annotated("true"))).await?;
    let victims = cluster.settled("job-name", 4, 0).await?;

    cluster.create(pod("owner").queue("root.owner").cpu("4")).await?;
    cluster.bound("owner").await?;
    for victim in &victims {
        let note = event(&cluster, victim, "Preempted").await?;
        assert_eq!(note.contains(SURVIVE), victim.starts_with("plain"), "{victim}: {note}");
    }
    cluster.kubectl(&["wait", "--for=condition=Failed", "--timeout=90s", "job/plain"]).succeeds().await?;
    cluster.delete_pod("owner").await?;
    eventually("the Job to carry on and complete", async || {
        for replacement in cluster.pods("job-name=hardy").await? {
            if !victims.contains(&replacement.name_any()) && json!(replacement.status)["phase"] == "Running" {
                cluster.set_phase(&replacement.name_any(), "Succeeded").await?;
            }
        }
        let status = cluster.get(job("hardy", json!({}))).await?["status"].take();
        ensure!(status["succeeded"] == 2 && status["failed"].is_null(), "{status}");
        Ok(())
    })
    .await?;

    an_annotation_that_cannot_work_draws_a_warning(&cluster).await?;
    the_setting_covers_larchs_jobs_whoever_creates_them(&cluster).await
}

fn try_create(cluster: &Cluster, job: Value) -> Invocation {
    cluster.kubectl(&["create", "--dry-run=server", "-o=json", "-f", "-"]).stdin(job.to_string())
}

async fn gets_the_policy(create: Invocation) -> Result<bool> {
    let job: Value = serde_json::from_str(&create.succeeds().await?)?;
    Ok(job["spec"]["podFailurePolicy"]["rules"][0]["onPodConditions"][0]["type"] == "DisruptionTarget")
}

fn restarts_in_place() -> Value {
    json!({"spec": {"template": {"spec": {"restartPolicy": "OnFailure"}}}})
}

fn own_policy() -> Value {
    let rule = json!({"action": "FailJob", "onExitCodes": {"operator": "In", "values": [3]}});
    json!({"spec": {"podFailurePolicy": {"rules": [rule]}}})
}

async fn an_annotation_that_cannot_work_draws_a_warning(cluster: &Cluster) -> Result<()> {
    let create = |value, changes: Value| {
        let mut job = job("tried", annotated(value));
        json_patch::merge(&mut job, &changes);
        try_create(cluster, job)
    };
    for (write, cause) in [
        (create("true", restarts_in_place()), "restartPolicy: Never"),
        (create("true", own_policy()), "of its own"),
        (create("yes", json!({})), "neither true nor false"),
        (cluster.kubectl(&["annotate", "job/plain", &format!("{SURVIVE}=true")]), "when it is created"),
    ] {
        let output = write.output().await?;
        assert!(output.code == Some(0) && output.stderr.contains(cause), "{cause}: {}", output.stderr);
    }
    let on_the_template = job("tried", json!({"spec": {"template": annotated("True")}}));
    assert!(gets_the_policy(try_create(cluster, on_the_template)).await?);
    Ok(())
}

async fn the_setting_covers_larchs_jobs_whoever_creates_them(cluster: &Cluster) -> Result<()> {
    let create = |changes| try_create(cluster, job("tried", changes));
    set_settings(cluster, json!({"jobs.survivePreemption": "true"})).await?;
    eventually("the setting to apply", async || {
        let controller =
            ["--as=system:serviceaccount:kube-system:cronjob-controller", "--as-group=system:masters"];
        ensure!(gets_the_policy(create(json!({})).args(controller)).await?, "a CronJob's Job has no policy");
        Ok(())
    })
    .await?;
    assert!(gets_the_policy(create(json!({}))).await?);
    let foreign = json!({"spec": {"template": {"spec": {"schedulerName": "default-scheduler"}}}});
    for spared in [annotated("false"), restarts_in_place(), own_policy(), foreign] {
        assert!(!gets_the_policy(create(spared.clone())).await?, "{spared}");
    }
    Ok(())
}
