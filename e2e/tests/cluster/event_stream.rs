//! The event history as a stream, from the leader and through a standby.

use anyhow::{Context, Result, ensure};
use e2e::{Cluster, PATIENCE, Replica, eventually, node, pod};
use http_body_util::{BodyExt, Empty};
use hyper::body::{Bytes, Incoming};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::Value;

struct Stream {
    body: Incoming,
    unread: Vec<u8>,
}

impl Stream {
    async fn open(replica: &Replica, past: usize) -> Result<Self> {
        let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
        let response =
            client.get(format!("{}/ws/v1/events/stream?count={past}", replica.url()).parse()?).await?;
        ensure!(response.status() == 200, "the stream answered {}", response.status());
        Ok(Self { body: response.into_body(), unread: Vec::new() })
    }

    async fn line(&mut self) -> Result<Value> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return Ok(serde_json::from_slice(self.unread.drain(..=end).as_slice())?);
            }
            let frame =
                tokio::time::timeout(PATIENCE, self.body.frame()).await?.context("the stream ended")??;
            self.unread.extend(frame.into_data().unwrap_or_default());
        }
    }

    async fn lines_until(&mut self, is_last: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
        let mut lines = Vec::new();
        while !lines.last().is_some_and(&is_last) {
            lines.push(self.line().await?);
        }
        Ok(lines)
    }
}

#[tokio::test]
async fn a_stream_gives_past_and_new_events_without_a_gap() -> Result<()> {
    let cluster = Cluster::start().await?;
    let leader = cluster.larch().await?;
    cluster.create(node("n1")).await?;
    eventually("the leader to know the node", async || leader.json("/ws/v1/partition/default/node/n1").await)
        .await?;
    let standby = cluster.replica().start().await?;
    let mut whole = Stream::open(&leader, 1000).await?;
    let mut relayed =
        eventually("the standby to know the leader", async || Stream::open(&standby, 0).await).await?;
    let headings = [whole.line().await?, relayed.line().await?];

    cluster.create(pod("p").cpu("1")).await?;
    let is_allocation = |event: &Value| event["eventChangeDetail"] == 200;
    let (all, new) = (whole.lines_until(is_allocation).await?, relayed.lines_until(is_allocation).await?);

    let batch = leader.json("/ws/v1/events/batch").await?;
    assert!(headings.iter().all(|heading| heading["InstanceUUID"] == batch["InstanceUUID"]), "{headings:?}");
    assert!(batch["EventRecords"].as_array().context("no records")?.starts_with(&all), "{all:?}");
    assert!(all.ends_with(&new), "{new:?}");
    let has_the_node = |events: &[Value]| events.iter().any(|event| event["objectID"] == "n1");
    assert!(has_the_node(&all) && !has_the_node(&new), "{new:?}");
    assert_eq!(new[new.len() - 1]["resource"]["resources"]["vcore"]["value"], 1000);

    only_a_hundred_are_open_at_once(&leader, vec![whole, relayed]).await
}

async fn only_a_hundred_are_open_at_once(leader: &Replica, mut open: Vec<Stream>) -> Result<()> {
    while open.len() < 100 {
        open.push(Stream::open(leader, 0).await?);
    }
    let refusal = leader.get("/ws/v1/events/stream").await?;
    assert!(refusal.status == 503 && refusal.body.contains("too many event streams"), "{refusal:?}");
    // The reader that leaves is the standby's, so its leaving has to be passed on too.
    open.remove(1);
    eventually("its place to be free", async || Stream::open(leader, 0).await.map(drop)).await
}
