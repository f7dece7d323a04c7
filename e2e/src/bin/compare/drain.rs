//! Draining a backlog: the pods exist before the scheduler starts.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use e2e::{Cluster, PATIENCE};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{ListParams, PartialObjectMeta};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use tokio::time::{sleep, timeout};

use crate::contestant::{Contestant, post_binding};
use crate::report::Figures;
use crate::workload::Workload;

/// Bindings that the ceiling keeps in flight.
const CEILING_CONCURRENCY: usize = 64;

/// A scheduler that has written no event for this long has written all that it will.
const EVENT_SILENCE: Duration = Duration::from_secs(5);

pub async fn measure(cluster: &Cluster, workload: Workload, contestant: Contestant) -> Result<Figures> {
    cluster.create_all((0..workload.pods).map(|pod| workload.pod(pod, contestant.scheduler_name()))).await?;

    // Metadata is all that is needed, and keeps the cost of observing low.
    let api = Api::<PartialObjectMeta<Pod>>::namespaced(cluster.client(), "default");
    let mut bound =
        watcher(api, watcher::Config::default().fields("spec.nodeName!=")).default_backoff().boxed();
    while !matches!(bound.try_next().await?, Some(watcher::Event::InitDone)) {}
    let names = bound.applied_objects().filter_map(async |pod| Some(pod.ok()?.name_any()));

    let started = Instant::now();
    let scheduler = contestant.start(cluster).await?;
    let ceiling = stream::iter(0..if scheduler.is_none() { workload.pods } else { 0 })
        .map(Ok)
        .try_for_each_concurrent(CEILING_CONCURRENCY, |pod| post_binding(cluster, workload, pod));
    let log = || scheduler.iter().map(|scheduler| scheduler.process().log_tail(20)).collect::<String>();
    let ((first, last), ()) =
        tokio::try_join!(first_and_last(names, workload.pods), ceiling).with_context(log)?;

    let mut figures = vec![
        ("start to first bind (s)", (first - started).as_secs_f64()),
        ("pods/s, first bind to last", (workload.pods - 1) as f64 / (last - first).as_secs_f64()),
    ];
    if let Some(scheduler) = &scheduler {
        let early = count_events(cluster).await?;
        let (events, written) = await_silence(cluster, early, last).await?;
        let cpu = scheduler.cpu_seconds()?;
        let scheduled = event_api(cluster).list(&ListParams::default().fields("reason=Scheduled")).await?;
        figures.extend([
            ("CPU per pod (ms)", 1000.0 * cpu / workload.pods as f64),
            ("peak memory (MiB)", scheduler.peak_mebibytes()?),
            ("events by the last bind", early as f64),
            ("events in the end", events as f64),
            ("last bind to last event (s)", (written - last).as_secs_f64()),
            ("Scheduled events dropped", workload.pods.saturating_sub(scheduled.items.len()) as f64),
            ("pod status writes", status_writes(cluster).await?),
        ]);
    }
    Ok(figures)
}

async fn first_and_last(names: impl Stream<Item = String>, pods: usize) -> Result<(Instant, Instant)> {
    let mut names = std::pin::pin!(names);
    let (mut seen, mut first) = (HashSet::new(), None);
    loop {
        let name = timeout(PATIENCE, names.next()).await.ok().flatten();
        seen.insert(name.with_context(|| format!("binding stalled at {} of {pods} pods", seen.len()))?);
        let now = Instant::now();
        let first = *first.get_or_insert(now);
        if seen.len() == pods {
            return Ok((first, now));
        }
    }
}

fn event_api(cluster: &Cluster) -> Api<PartialObjectMeta<Event>> {
    Api::namespaced(cluster.client(), "default")
}

/// Counted by polling after the last bind: a watch would slow whoever writes events while binding.
async fn count_events(cluster: &Cluster) -> Result<usize> {
    let page = event_api(cluster).list(&ListParams::default().limit(1)).await?;
    Ok(page.items.len() + usize::try_from(page.metadata.remaining_item_count.unwrap_or(0))?)
}

/// The final number of events, and when it was reached.
async fn await_silence(
    cluster: &Cluster,
    mut count: usize,
    mut changed: Instant,
) -> Result<(usize, Instant)> {
    while changed.elapsed() < EVENT_SILENCE {
        sleep(Duration::from_millis(250)).await;
        let now = count_events(cluster).await?;
        if now != count {
            (count, changed) = (now, Instant::now());
        }
    }
    Ok((count, changed))
}

/// Requests to `pods/status`, by the API server's own count.
async fn status_writes(cluster: &Cluster) -> Result<f64> {
    let metrics = cluster.client().request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
    let labels = ["apiserver_request_total{", r#",resource="pods""#, r#",subresource="status""#];
    let series = metrics.lines().filter(|line| labels.iter().all(|label| line.contains(label)));
    Ok(series
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .fold(0.0, |sum, count| sum + count))
}
