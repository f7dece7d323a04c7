//! The web page, in a real browser. This sets the scene; `e2e/browser/page.test.js` looks at it.

use anyhow::{Result, ensure};
use e2e::{Cluster, Invocation, eventually, node, pod, queue, workspace};
use serde_json::json;

#[tokio::test]
#[ignore = "needs Node.js and Chromium; run it with `cargo check-web`"]
async fn the_page_works_in_a_browser() -> Result<()> {
    let browser = workspace().join("e2e/browser");
    let npm = |arguments: &[&str]| Invocation::new("npm").args(arguments).current_dir(&browser);
    npm(&["ci", "--no-audit", "--no-fund"]).succeeds().await?;
    npm(&["run", "lint"]).succeeds().await?;

    let cluster = Cluster::start().await?;
    cluster.install().await?;
    let bounds = |guaranteed: u32, max: u32| {
        let amounts = |cpu| json!({"cpu": cpu, "memory": format!("{}Gi", cpu * 4)});
        json!({"guaranteed": amounts(guaranteed), "max": amounts(max)})
    };
    let leaves = [("analytics.etl", 4, 12, 9), ("research.speech", 4, 16, 3), ("research.vision", 6, 8, 11)];
    cluster
        .create_all(leaves.map(|(path, least, most, _)| queue(&format!("root.{path}"), bounds(least, most))))
        .await?;
    let tenants =
        (0..5000).map(|index| queue(&format!("root.tenants.t{index:04}"), json!({"max": {"cpu": 2}})));
    cluster.create_all(tenants).await?;
    let larch = cluster.larch().await?;
    cluster.create_all((1..=4).map(|index| node(&format!("node-{index}")))).await?;
    for (path, _, _, count) in leaves {
        let name = path.replace('.', "-");
        let member =
            |index| pod(&format!("{name}-{index}")).application(&name).queue(&format!("root.{path}"));
        cluster.create_all((0..count).map(|index| member(index).cpu("1").memory("2Gi"))).await?;
    }
    cluster.create(pod("markup").annotation("larch.dev/queue", "<img src=x onerror=alert(1)>")).await?;
    cluster.settled("", 20, 4).await?;
    eventually("the page's data has caught up", async || {
        let root = &larch.json("/api/v1/queues").await?[0];
        ensure!(root["runningPods"] == 20 && root["waitingPods"] == 3, "{root}");
        Ok(())
    })
    .await?;
    print!("{}", npm(&["test"]).env("LARCH_URL", larch.url()).succeeds().await?);
    Ok(())
}
