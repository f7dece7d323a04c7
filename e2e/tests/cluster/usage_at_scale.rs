//! How large 400 days of usage are, and how long starting and asking then take. It prints its figures.

use std::time::Instant;

use anyhow::{Result, ensure};
use e2e::{Cluster, NAMESPACE, PATIENCE, eventually_within, node, pod};
use jiff::{SignedDuration, Timestamp, tz::Offset};

use serde_json::{Value, json};

use crate::usage::stored;

const USERS: usize = 5000;
const QUEUES: usize = 1000;
const DAY: i64 = 24 * 3600;

/// The object of a day on which every user has used a random amount of three resources, with its compressed size.
async fn day(cluster: &Cluster, time: Timestamp, random: &mut fastrand::Rng) -> Result<(Value, usize)> {
    let date = Offset::UTC.to_datetime(time).date();
    let names = |name: fn(usize) -> String| (0..USERS).map(name).collect::<Vec<_>>();
    let columns = [("cpu", 64), ("memory", 512), ("nvidia.com/gpu", 8)].map(|(resource, most)| {
        let milliseconds: Vec<i64> = (0..USERS).map(|_| random.i64(1..most * DAY * 1000)).collect();
        json!({"kind": "Used", "resource": resource, "milliseconds": milliseconds})
    });
    let table = json!({
        "day": date,
        "queues": names(|user| format!("root.department-{}.team-{}", user / 250, user / (USERS / QUEUES))),
        "namespaces": names(|user| format!("team-{}", user / (USERS / QUEUES))),
        "users": names(|user| format!("{:x}@example.com", (user as u32).wrapping_mul(0x9e37_79b9))),
        "columns": columns,
    });
    let mut object =
        stored(cluster, &format!("larch-usage-day-{:03}", time.as_second() / DAY % 400), &table).await?;
    object["metadata"]["labels"] = json!({"larch.dev/usage-day": date});
    // Base64 takes four characters for three bytes.
    let size = object["binaryData"]["usage.json.gz"].as_str().map_or(0, str::len) * 3 / 4;
    Ok((object, size))
}

#[tokio::test]
#[ignore = "a measurement that takes minutes"]
async fn four_hundred_days_of_five_thousand_users() -> Result<()> {
    let cluster = Cluster::start().await?;
    let mut larch = cluster.larch().await?;
    cluster.create(node("n0")).await?;
    let (mut random, mut size) = (fastrand::Rng::with_seed(1), 0);
    for round in ["without", "with"] {
        larch.stop().await?;
        for age in (1..400).filter(|_| round == "with") {
            let (object, bytes) =
                day(&cluster, Timestamp::now() - SignedDuration::from_secs(age * DAY), &mut random).await?;
            cluster.create(object).await?;
            size += bytes;
        }
        cluster
            .kubectl(&["delete", "configmap/larch-usage", "-n", NAMESPACE, "--ignore-not-found"])
            .succeeds()
            .await?;
        cluster.create(pod(round)).await?;
        let start = Instant::now();
        larch.restart().await?;
        cluster.bound(round).await?;
        println!("from the start to the first bind, {round} past days: {:.2?}", start.elapsed());
    }
    let start = Instant::now();
    eventually_within(10 * PATIENCE, "every day to be read", async || {
        larch.json("/api/v1/usage?since=400d&by=day").await
    })
    .await?;
    println!("{} MB stored, and read in {:.1?}", size / 1_000_000, start.elapsed());
    for (by, rows) in [("queue", QUEUES), ("user", USERS), ("day", 399)] {
        for since in ["30d", "400d"] {
            let start = Instant::now();
            let csv = cluster.cli(&["usage", "--by", by, "--since", since, "-o", "csv"])?.succeeds().await?;
            println!("larch usage --by {by} --since {since}: {:.2?}", start.elapsed());
            ensure!(since == "30d" || csv.lines().count() > rows, "rows are missing");
        }
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", larch.id()))?;
    println!("{}", status.lines().find(|line| line.starts_with("RssAnon")).unwrap_or_default());
    Ok(())
}
