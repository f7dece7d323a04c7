//! Usage reports, against figures that are worked out here.

use anyhow::{Context, Result, ensure};
use e2e::{Cluster, eventually, node, pod};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::observing::settings;
use crate::usage::finish;

/// Runs two pods of one application, each on its own type of node, and ends them at scripted times.
struct Script<'a> {
    cluster: &'a Cluster,
    application: &'a str,
}

impl Script<'_> {
    /// The instance type, millicores and seconds of each pod.
    const PODS: [(&'static str, i64, i64); 2] = [("small", 500, 1), ("large", 2000, 2)];

    async fn start(&self) -> Result<()> {
        for (kind, millicores, _) in Self::PODS {
            let name = format!("{}-{kind}", self.application);
            let member =
                pod(&name).application(self.application).cpu(&format!("{millicores}m")).memory("1Gi");
            self.cluster
                .create(member.spec(json!({"nodeSelector": {"node.kubernetes.io/instance-type": kind}})))
                .await?;
            self.cluster.bound(&name).await?;
        }
        Ok(())
    }

    /// Ends one pod as a kubelet would, and returns what it should be billed.
    async fn finish(&self, index: usize) -> Result<Value> {
        let (kind, millicores, seconds) = Self::PODS[index];
        let name = format!("{}-{kind}", self.application);
        let annotations = self.cluster.pod(&name).await?.metadata.annotations.unwrap_or_default();
        let allocated: Timestamp = annotations["larch.dev/allocated-at"].parse()?;
        // Kubernetes keeps whole seconds, so this is between `seconds` and one more after the allocation.
        let end = Timestamp::from_second(allocated.as_second() + 1 + seconds)?;
        eventually("the pod's time is up", async || {
            (Timestamp::now() > end).then_some(()).context("not yet")
        })
        .await?;
        finish(self.cluster, &name, end).await?;
        Ok(json!({"vcore": millicores * seconds, "memory": (1_i64 << 30) * seconds, "pods": seconds}))
    }
}

#[tokio::test]
async fn a_usage_report_is_exact_with_and_without_a_restart() -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.install().await?;
    cluster.put(settings(json!({"usageReport.log": "true", "usageReport.rmID": "east"}))).await?;
    let mut larch = cluster.larch().await?;
    cluster
        .create_all(["small", "large"].map(|kind| node(kind).label("node.kubernetes.io/instance-type", kind)))
        .await?;
    let [interrupted, steady] =
        ["interrupted", "steady"].map(|application| Script { cluster: &cluster, application });

    // Of this application, the next process finds only a pod that waits.
    let member = |name| pod(name).application("forgetful");
    cluster.create(member("deleted")).await?;
    cluster.create(member("late").spec(json!({"nodeSelector": {"kubernetes.io/hostname": "late"}}))).await?;
    cluster.bound("deleted").await?;
    cluster.waits("late", "Unschedulable").await?;
    cluster.delete_pod("deleted").await?;

    interrupted.start().await?;
    let small = interrupted.finish(0).await?;
    larch.stop().await?;
    larch.restart().await?;
    cluster.create(node("late")).await?;
    cluster.bound("late").await?;
    cluster.delete_pod("late").await?;
    steady.start().await?;
    steady.finish(0).await?;
    cluster.kubectl(&["delete", "node", "large"]).succeeds().await?;
    let expected = json!({"small": small, "large": interrupted.finish(1).await?});
    steady.finish(1).await?;

    let logged = eventually("the reports are logged", async || {
        let log = larch.log();
        let lines = log.lines().filter_map(|line| line.strip_prefix("YK_APP_SUMMARY: "));
        let reports = lines.map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        ensure!(reports.len() == 3, "{reports:?}");
        Ok(reports)
    })
    .await?;
    let served = larch.json("/api/v1/usage-reports").await?;
    for report in logged {
        if report["appID"] != "forgetful" {
            assert_eq!(report["resourceUsage"], expected, "{report}");
        }
        assert_eq!(
            [&report["rmID"], &report["queue"], &report["state"]],
            ["east", "root.default", "Completed"]
        );
        assert!(report["incomplete"].is_null(), "{report}");
        assert!(served["items"].as_array().context("no items")?.contains(&report));
    }
    assert_eq!(larch.get("/ws/v1/events/batch").await?.body.matches("YK_APP_SUMMARY: ").count(), 3);
    Ok(())
}
