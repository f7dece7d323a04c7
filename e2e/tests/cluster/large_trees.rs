//! Many queues at once: the webhook's cache is always behind, and must never cause a refusal.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use e2e::{Cluster, Profile, eventually, eventually_within, node, pod, queue, waiting};
use serde_json::{Value, json};

/// Parents first. Every parent's guarantee is promised in full to its children.
fn tree(top: &str, widths: &[usize]) -> Vec<Value> {
    let leaves: usize = widths.iter().product();
    let kind = if widths.is_empty() { "Leaf" } else { "Parent" };
    let mut queues =
        vec![queue(top, json!({"type": kind, "guaranteed": {"cpu": leaves}, "max": {"cpu": 2 * leaves}}))];
    if let Some((&width, deeper)) = widths.split_first() {
        queues.extend((0..width).flat_map(|index| tree(&format!("{top}.q{index}"), deeper)));
    }
    queues
}

/// 200 queues, four levels below the root, under names that start with `prefix`.
fn two_hundred_queues(prefix: &str) -> Vec<Value> {
    let queues: Vec<_> =
        (0..5).flat_map(|index| tree(&format!("root.{prefix}{index}"), &[3, 3, 3])).collect();
    assert_eq!(queues.len(), 200);
    queues
}

fn file(queues: &[Value]) -> String {
    queues.iter().map(|queue| format!("---\n{queue}\n")).collect()
}

async fn all_active(cluster: &Cluster, count: usize) -> Result<()> {
    let phases =
        cluster.kubectl(&["get", "queues", "-o=jsonpath={.items[*].status.phase}"]).succeeds().await?;
    let active = phases.split_whitespace().filter(|phase| *phase == "Active").count();
    ensure!(active == count, "{active} of {count} are Active");
    Ok(())
}

async fn remove_all(cluster: &Cluster) -> Result<()> {
    cluster.kubectl(&["delete", "--raw", "/apis/larch.dev/v1alpha1/queues"]).succeeds().await?;
    eventually("every queue to be gone", async || {
        let left = cluster.kubectl(&["get", "queues", "-o=name"]).succeeds().await?;
        ensure!(left.is_empty(), "{} are left", left.lines().count());
        Ok(())
    })
    .await
}

fn chart_of_two_hundred_queues(cluster: &Cluster) -> Result<PathBuf> {
    let chart = cluster.new_path("chart");
    fs::create_dir_all(chart.join("templates"))?;
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: queues, version: 1.0.0}")?;
    fs::write(chart.join("templates/queues.yaml"), file(&two_hundred_queues("chart")))?;
    Ok(chart)
}

async fn install_in_every_way(rounds: u64) -> Result<()> {
    let cluster = Cluster::start().await?;
    let _larch = cluster.larch().await?;
    let chart = chart_of_two_hundred_queues(&cluster)?;
    for round in 0..rounds {
        remove_all(&cluster).await?;
        // Helm sends all at once, and each waits for those before it. Beside a large tree, an unoptimized Larch
        // on a busy machine would keep the last past the webhook's timeout. The benchmark has that case.
        cluster.helm(&["install", &format!("queues-{round}")])?.args([&chart]).succeeds().await?;
        for order in ["parents-first", "children-first", "shuffled"] {
            let mut queues = two_hundred_queues(order);
            match order {
                "children-first" => queues.reverse(),
                "shuffled" => fastrand::Rng::with_seed(round).shuffle(&mut queues),
                _ => {}
            }
            cluster
                .apply(file(&queues))
                .succeeds()
                .await
                .with_context(|| format!("{order}, round {round}"))?;
        }
        eventually("every queue to be accepted", async || all_active(&cluster, 4 * 200).await).await?;
        eprintln!("round {} of {rounds} passed", round + 1);
    }
    Ok(())
}

#[tokio::test]
async fn two_hundred_queues_pass_one_apply_in_any_order_and_as_a_chart() -> Result<()> {
    install_in_every_way(1).await
}

#[tokio::test]
#[ignore = "takes several minutes"]
async fn two_hundred_queues_pass_twenty_times_of_twenty() -> Result<()> {
    install_in_every_way(20).await
}

#[tokio::test]
#[ignore = "a benchmark, with a release build"]
async fn benchmark_changes_among_five_thousand_queues() -> Result<()> {
    let cluster = Cluster::builder().profile(Profile::Release).start().await?;
    cluster.install().await?;
    let queues: Vec<_> = (0..5).flat_map(|index| tree(&format!("root.t{index}"), &[9, 10, 10])).collect();
    let count = queues.len();
    let leaves: Vec<_> = queues.iter().filter(|queue| queue["spec"]["type"] == "Leaf").cloned().collect();
    cluster.create_all(queues).await?;
    cluster.create(node("n1").cpu("1000")).await?;
    let _larch = cluster.larch().await?;
    eventually_within(Duration::from_secs(600), "every queue to be accepted", async || {
        all_active(&cluster, count).await
    })
    .await?;

    let mut random = fastrand::Rng::with_seed(1);
    let mut writes = Vec::new();
    for gibibytes in 1..=1000 {
        let mut leaf = leaves[random.usize(..leaves.len())].clone();
        leaf["spec"]["max"]["memory"] = format!("{gibibytes}Gi").into();
        let started = Instant::now();
        cluster.put(leaf).await?;
        writes.push(started.elapsed());
    }
    for (index, leaf) in leaves.iter().step_by(10).enumerate() {
        let started = Instant::now();
        cluster.create(queue(&format!("{}-{index}", name_of(leaf)?), json!({"max": {"cpu": 1}}))).await?;
        writes.push(started.elapsed());
    }
    // A change is in force when a pod that only the old max held back is bound.
    let mut changes = Vec::new();
    for (index, leaf) in leaves.iter().step_by(100).enumerate() {
        let (name, mut leaf) = (format!("p{index}"), leaf.clone());
        cluster.create(pod(&name).queue(name_of(&leaf)?).cpu("3")).await?;
        cluster.waits(&name, "QuotaExceeded").await?;
        leaf["spec"]["max"]["cpu"] = 3.into();
        let started = Instant::now();
        cluster.put(leaf).await?;
        while waiting(&cluster.pod(&name).await?).is_some() {
            ensure!(started.elapsed() < e2e::PATIENCE, "{name} was not bound");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        changes.push(started.elapsed());
    }
    println!("{count} queues");
    report("a whole write, admission included", writes);
    report("from the write to the bind that it allows", changes);
    report_admission(&cluster).await?;

    let (chart, started) = (chart_of_two_hundred_queues(&cluster)?, Instant::now());
    cluster.helm(&["install", "queues"])?.args([&chart]).succeeds().await?;
    println!("a chart of 200 more, which Helm sends at once: {:.1?}", started.elapsed());
    Ok(())
}

fn name_of(queue: &Value) -> Result<&str> {
    queue["metadata"]["name"].as_str().context("a name")
}

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let [median, p99, longest] =
        [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
    println!("{what}: median {median:.1?}, p99 {p99:.1?}, longest {longest:.1?} ({} samples)", times.len());
}

/// The webhook's share, as the API server itself timed it.
async fn report_admission(cluster: &Cluster) -> Result<()> {
    let metrics = cluster.kubectl(&["get", "--raw", "/metrics"]).succeeds().await?;
    for operation in ["UPDATE", "CREATE"] {
        let labels = format!(r#"name="configuration.larch.dev",operation="{operation}",rejected="false""#);
        let is_ours = |line: &&str| {
            line.starts_with("apiserver_admission_webhook_admission_duration_seconds_bucket")
                && line.contains(&labels)
        };
        let buckets = metrics.lines().filter(is_ours).filter_map(|line| line.rsplit_once("le=\""));
        let buckets: Vec<_> = buckets.map(|(_, bucket)| bucket.replace("\"} ", " s: ")).collect();
        ensure!(!buckets.is_empty(), "the API server has timed no {operation}");
        println!("{operation} calls to the webhook that took at most {}", buckets.join(", "));
    }
    Ok(())
}
