//! An administrator's writes to a team's workloads.

use anyhow::{Result, ensure};
use e2e::{Cluster, eventually};
use serde_json::{Value, json};

use super::{pod_of, submit, user_of, workload};
use crate::admission::refused;

fn service() -> Value {
    workload("Deployment", "service", json!({}))
}

async fn owner(cluster: &Cluster) -> Result<Value> {
    Ok(user_of(&cluster.get(service()).await?["spec"]["template"]))
}

pub async fn a_restart_keeps_the_owner_and_other_writes_warn(cluster: &Cluster) -> Result<()> {
    let created = submit(cluster, "ana", "create", &service()).output().await?;
    assert_eq!((created.code, created.stderr.as_str()), (Some(0), ""));
    cluster.bound(&pod_of(cluster, "service").await?).await?;
    let restarted = cluster.kubectl(&["rollout", "restart", "deployment/service"]).output().await?;
    assert_eq!((restarted.code, restarted.stderr.as_str()), (Some(0), ""));
    assert_eq!(owner(cluster).await?, "ana");
    // No pod ever becomes ready, so the old one stays beside the new.
    cluster.settled("of=service", 2, 0).await?;

    let new_image = ["set", "image", "deployment/service", "main=v2", "--dry-run=server"];
    let cron_job = workload("CronJob", "nightly", json!({}));
    eventually("the warnings", async || {
        let writes = [
            ("admin", cluster.kubectl(&new_image)),
            ("bo", submit(cluster, "bo", "create --dry-run=server", &cron_job)),
        ];
        for (user, write) in writes {
            let output = write.output().await?;
            let words = ["Warning", "NoQueue", &format!("belong to {user}"), "root.research"];
            let is_warned = words.iter().all(|word| output.stderr.contains(word));
            ensure!(output.code == Some(0) && is_warned, "{}", output.stderr);
        }
        Ok(())
    })
    .await
}

pub async fn only_a_restart_passes_with_anothers_stamp(cluster: &Cluster) -> Result<()> {
    let restart = |mut template: Value| {
        template["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"] = "later".into();
        let patch = json!({"spec": {"template": template}}).to_string();
        cluster.kubectl_as("bo", &["patch", "deployment/service", "-p", &patch])
    };
    for more in [
        json!({"spec": {"containers": [{"name": "main", "image": "v2"}]}}),
        json!({"metadata": {"labels": {"larch.dev/queue": null}}}),
        json!({"metadata": {"annotations": {"larch.dev/gang-size": "9"}}}),
    ] {
        refused(restart(more), &["does not name you"]).await?;
    }
    restart(json!({})).succeeds().await?;
    assert_eq!(owner(cluster).await?, "ana");
    Ok(())
}
