//! What people see of a running Larch: the CLI, REST, metrics and dumps.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use e2e::{Cluster, NAMESPACE, Replica, eventually, http_get, node, node_of, pod, queue};
use serde_json::{Value, json};

const PARTITION: &str = "/ws/v1/partition/default";

pub fn settings(data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "larch", "namespace": NAMESPACE}, "data": data})
}

#[tokio::test]
async fn the_cli_rest_and_metrics_agree_on_what_runs_and_what_waits() -> Result<()> {
    let cluster = Cluster::builder().user_without_rights("scraper", &[]).start().await?;
    let larch = cluster.larch().await?;
    cluster.create(node("n1").cpu("4")).await?;
    let spec = json!({"max": {"cpu": 2}, "guaranteed": {"cpu": 1}, "budget": {"hours": {"cpu": 100}}, "limits": [{"groups": ["*"], "max": {"cpu": 2}}]});
    cluster.apply(queue("root.team.a", spec)).succeeds().await?;
    let owner =
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "1", "controller": true});
    for name in ["p0", "p1", "p2"] {
        let member = pod(name).queue("root.team.a").application("train").cpu("1");
        cluster.create(member.merge(json!({"metadata": {"ownerReferences": [owner]}}))).await?;
    }
    let message = cluster.waits("p2", "QuotaExceeded").await?;

    eventually("REST has YuniKorn's names and units", async || rest_shows_the_queue(&larch, &message).await)
        .await?;
    every_documented_route_answers(&larch).await?;
    metrics_cover_the_dashboard_and_the_alerts(&larch).await?;

    // Without --server the CLI finds the leader through the Lease.
    let tree = cluster.cli(&["tree"])?.succeeds().await?;
    let row: Vec<_> =
        tree.lines().find(|line| line.contains("└─a")).context("no row")?.split_whitespace().collect();
    assert_eq!(row[1..9], ["Leaf", "2", "1", "cpu", "2", "1", "2", "1"], "{tree}");
    let why = cluster.cli(&["why", "job/train"])?.succeeds().await?;
    for words in [message.as_str(), "places it in root.team.a", "1 of 1", "To run:", "Bound on node n1"] {
        assert!(why.contains(words), "no {words:?} in {why}");
    }
    let error = cluster.cli(&["why", "absent"])?.fails().await?;
    assert!(error.contains("no pod absent in namespace default"), "{error}");
    for (target, words) in
        [("absent", "does not know pod default/absent"), ("job/absent", "no pod of job default/absent")]
    {
        let error = cluster.cli(&["why", target, "--server", larch.url()])?.fails().await?;
        assert!(error.contains(words), "{error}");
    }
    let error = cluster.cli(&["tree", "--larch-namespace", "default"])?.fails().await?;
    assert!(error.contains("cannot reach Larch") && error.contains("--server"), "{error}");

    let public = format!("127.0.0.1:{}", cluster.free_port()?);
    let standby = cluster.replica().args(&["--public-listen", &public]).start().await?;
    let batch = "/ws/v1/events/batch?count=1";
    let relayed = eventually("the standby knows the leader", async || standby.json(batch).await).await?;
    assert_eq!(relayed["InstanceUUID"], larch.json(batch).await?["InstanceUUID"]);
    let why = cluster.cli(&["why", "p2", "-o", "json", "--server", standby.url()])?.succeeds().await?;
    assert_eq!(serde_json::from_str::<Value>(&why)?["message"], message);
    the_public_listener_asks_kubernetes(&cluster, &public).await
}

async fn rest_shows_the_queue(larch: &Replica, message: &str) -> Result<()> {
    let queue = larch.json(&format!("{PARTITION}/queue/root.team.a")).await?;
    let application = larch.json(&format!("{PARTITION}/application/train")).await?;
    let node = larch.json(&format!("{PARTITION}/node/n1")).await?;
    let users = larch.json(&format!("{PARTITION}/usage/users")).await?;
    let events = larch.json("/ws/v1/events/batch").await?;
    let records = events["EventRecords"].as_array().context("no records")?;
    let allocations = records.iter().filter(|record| record["eventChangeDetail"] == 200).count();
    for (found, expected) in [
        (&queue["allocatedResource"]["vcore"], json!(2000)),
        (&queue["pendingResource"]["vcore"], json!(1000)),
        (&queue["absUsedCapacity"], json!({"vcore": 100})),
        (&queue["parent"], json!("root.team")),
        (&application["applicationState"], json!("Running")),
        (&application["allocations"][1]["allocationTags"]["kubernetes.io/meta/podName"], json!("p1")),
        (&application["requests"][0]["allocationLog"][0]["message"], json!(message)),
        (&node["available"]["vcore"], json!(2000)),
        (&users[0]["queues"]["children"][0]["children"][0]["resourceUsage"]["vcore"], json!(2000)),
        (&json!(allocations), json!(2)),
        (&larch.json("/ws/v1/scheduler/healthcheck").await?["Healthy"], json!(true)),
    ] {
        ensure!(*found == expected, "found {found}, expected {expected}");
    }
    Ok(())
}

async fn every_documented_route_answers(larch: &Replica) -> Result<()> {
    let application = larch.json(&format!("{PARTITION}/application/train")).await?;
    let values = BTreeMap::from([
        ("{partition}", "default"),
        ("{queue}", "root.team.a"),
        ("{state}", "active"),
        ("{application}", "train"),
        ("{node}", "n1"),
        ("{user}", application["user"].as_str().context("no user")?),
        ("{group}", "*"),
        ("{namespace}", "default"),
        ("{kind}", "pod"),
        ("{name}", "p2"),
    ]);
    let document = larch.json("/openapi.json").await?;
    let paths = document["paths"].as_object().context("no paths")?;
    assert!(paths.len() > 30);
    for (path, _) in paths.iter().filter(|(path, item)| item["get"].is_object() && !path.ends_with("stream"))
    {
        let path: Vec<_> = path.split('/').map(|part| values.get(part).copied().unwrap_or(part)).collect();
        let response = larch.get(&path.join("/")).await?;
        assert_eq!(response.status, 200, "{path:?}: {}", response.body);
    }
    for (path, status) in
        [("queue/root.none", 404), ("queue/a..b", 400), ("applications/late", 400), ("x", 404)]
    {
        let body: Value = serde_json::from_str(&larch.get(&format!("{PARTITION}/{path}")).await?.body)?;
        assert_eq!(body["status_code"], status, "{path}");
    }
    Ok(())
}

async fn metrics_cover_the_dashboard_and_the_alerts(larch: &Replica) -> Result<()> {
    let metrics = larch.get("/metrics").await?.body;
    assert!(
        metrics.contains("larch_queue_allocated{queue=\"root.team.a\",resource=\"cpu\"} 2.0"),
        "{metrics}"
    );
    assert!(metrics.contains("larch_waiting_pods{reason=\"QuotaExceeded\"} 1.0"), "{metrics}");
    let words = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("larch_")).map(str::to_owned).collect()
    };
    for file in ["dashboard.json", "alerts.yaml"] {
        for name in words(&std::fs::read_to_string(e2e::workspace().join("helm/larch/files").join(file))?) {
            assert!(words(&metrics).contains(&name), "{file} uses {name}, which is not a metric");
        }
    }
    Ok(())
}

async fn the_public_listener_asks_kubernetes(cluster: &Cluster, address: &str) -> Result<()> {
    let status = async |path: &str, token: Option<&str>| {
        let header = token.map(|token| format!("Bearer {token}"));
        let headers: Vec<_> = header.iter().map(|value| ("authorization", value.as_str())).collect();
        anyhow::Ok(http_get(&format!("http://{address}{path}"), &headers).await?.status)
    };
    let token = Some(cluster.user("scraper").token.as_str());
    assert_eq!(status("/readyz", None).await?, 200);
    assert_eq!(status("/metrics", None).await?, 401);
    assert_eq!(status("/metrics", Some("made-up")).await?, 401);
    assert_eq!(status("/metrics", token).await?, 403);
    let role = ["create", "clusterrole", "scrape", "--verb=get", "--non-resource-url=/metrics"];
    cluster.kubectl(&role).succeeds().await?;
    cluster
        .kubectl(&["create", "clusterrolebinding", "scrape", "--clusterrole=scrape", "--user=scraper"])
        .succeeds()
        .await?;
    eventually("the role lets the scraper in", async || {
        ensure!(status("/metrics", token).await? == 200);
        Ok(())
    })
    .await?;
    assert_eq!(status("/ws/v1/fullstatedump", token).await?, 403);
    Ok(())
}

#[tokio::test]
async fn a_simulation_of_a_periodic_dump_predicts_the_binds() -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.install().await?;
    cluster.put(settings(json!({"paused": "true"}))).await?;
    let directory = cluster.new_path("dumps");
    std::fs::create_dir(&directory)?;
    let larch = cluster.replica().env("LARCH_STATE_DUMP_LOCATION", &directory).start().await?;
    cluster.create_all([node("n1").cpu("4"), node("n2").cpu("6"), node("n3").cpu("3")]).await?;
    cluster.create_all([queue("root.a", json!({"max": {"cpu": 3}})), queue("root.b", json!({}))]).await?;
    let secret = json!({"env": [{"name": "PASSWORD", "value": "hunter2"}]});
    let pods = (0..16).map(|index| {
        let (queue, cpu) = if index % 2 == 0 { ("root.a", "1") } else { ("root.b", "1500m") };
        pod(&format!("p{index}")).queue(queue).cpu(cpu).container(secret.clone())
    });
    cluster.create_all(pods).await?;
    eventually("Larch has seen it all", async || {
        let root = &larch.json("/api/v1/queues").await?[0];
        ensure!(root["waitingPods"] == 16 && larch.json("/api/v1/nodes").await?["total"] == 3, "{root}");
        Ok(())
    })
    .await?;
    let why = cluster.cli(&["why", "p0", "--server", larch.url()])?.succeeds().await?;
    assert!(why.contains("scheduling is paused"), "{why}");
    assert_eq!(larch.json("/api/v1/waiting").await?["items"][0]["reason"], "SchedulerError");
    eventually("the metrics count the paused pods", async || {
        let metrics = larch.get("/metrics").await?.body;
        ensure!(metrics.contains("larch_waiting_pods{reason=\"SchedulerError\"} 16.0"), "{metrics}");
        Ok(())
    })
    .await?;

    assert_eq!(std::fs::read_dir(&directory)?.count(), 0);
    cluster.put(settings(json!({"paused": "true", "periodicStateDump.enabled": "true"}))).await?;
    let dump = eventually("a dump is written", async || {
        let mut files =
            std::fs::read_dir(&directory)?.flatten().map(|entry| entry.path().display().to_string());
        files.find(|path| path.ends_with(".json")).context("none yet")
    })
    .await?;
    assert!(!std::fs::read_to_string(&dump)?.contains("hunter2"));
    let outcome: Value =
        serde_json::from_str(&cluster.cli(&["simulate", &dump, "-o", "json"])?.succeeds().await?)?;
    let predicted: BTreeMap<_, _> = (outcome["bound"].as_array().context("no binds")?.iter())
        .map(|fate| (fate["name"].as_str(), fate["node"].as_str()))
        .collect();
    assert!((6..16).contains(&predicted.len()), "{outcome}");

    cluster.put(settings(json!({}))).await?;
    cluster.settled("", predicted.len(), 16 - predicted.len()).await?;
    let pods = cluster.pods("").await?;
    let bound = pods.iter().filter_map(|pod| Some((pod.metadata.name.as_deref(), Some(node_of(pod)?))));
    assert_eq!(bound.collect::<BTreeMap<_, _>>(), predicted);

    let closed = queue("root.a", json!({"max": {"cpu": 0}})).to_string();
    let table = cluster.cli(&["simulate", &dump, "-f", "-"])?.stdin(closed).succeeds().await?;
    assert!(table.contains("8 bound, 0 preempted, 0 failed, 8 waiting"), "{table}");

    let marked = format!("\u{feff}{}", std::fs::read_to_string(&dump)?);
    for saved in [marked.encode_utf16().flat_map(u16::to_le_bytes).collect(), marked.into_bytes()] {
        let printed = cluster.cli(&["simulate", "-", "-o", "json"])?.stdin(saved).succeeds().await?;
        assert_eq!(serde_json::from_str::<Value>(&printed)?, outcome);
    }
    Ok(())
}

#[tokio::test]
async fn an_imported_configuration_applies_in_one_go_and_places_yunikorn_pods() -> Result<()> {
    let cluster = Cluster::builder().user("ana", &["science"]).start().await?;
    let _larch = cluster.replica().args(&["--scheduler-name", "yunikorn"]).start().await?;
    cluster.create(node("n1")).await?;
    let manifests = cluster.cli(&["import", "e2e/tests/fixtures/yunikorn-configs.yaml"])?.succeeds().await?;
    cluster.cli(&["validate", "-"])?.stdin(manifests.clone()).succeeds().await?;
    cluster.apply(manifests).succeeds().await?;
    cluster
        .kubectl(&["wait", "--for=condition=Accepted", "queues,partitions", "--all", "--timeout=90s"])
        .succeeds()
        .await?;

    let member = |name| pod(name).scheduler("yunikorn").label("queue", "root.Science.Machine_Learning");
    cluster.create(member("stranger")).await?;
    cluster
        .kubectl_as("ana", &["create", "-f", "-"])
        .stdin(member("scientist").to_string())
        .succeeds()
        .await?;
    for (name, queue) in
        [("scientist", "root.science.machine-learning"), ("stranger", "root.sandbox.default")]
    {
        cluster.bound(name).await?;
        assert_eq!(
            cluster.pod(name).await?.metadata.annotations.unwrap_or_default()["larch.dev/assigned-queue"],
            queue
        );
    }
    Ok(())
}
