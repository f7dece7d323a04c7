//! `larch run`: starts every part, watches over them, and stops them in order.

use std::{process::ExitCode, time::Duration};

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::info;

use super::input::duration;
use crate::{
    cluster::{ConnectOptions, Scheduler, SchedulerOptions, Tasks},
    http,
    model::Name,
};

/// How long the servers get to finish their requests.
const GRACE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "run")]
pub struct Options {
    /// Holds the Lease, the certificate Secret, the accepted tree and the ConfigMap `larch`. It must exist.
    #[arg(long, default_value = "larch-system", value_parser = namespace)]
    namespace: String,
    /// A `spec.schedulerName` to answer to. Repeat it for more than one.
    #[arg(long = "scheduler-name", value_name = "NAME", default_value = "larch", value_delimiter = ',', value_parser = scheduler_name)]
    scheduler_names: Vec<Name>,
    /// How long standbys wait for a leader that has gone silent, from 2s to 10m.
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration(2..=600))]
    lease_duration: Duration,
    /// How long to go on serving the webhook after SIGTERM, while a Service stops sending requests here.
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration(0..=600))]
    shutdown_delay: Duration,
    #[command(flatten)]
    http: http::Options,
    #[command(flatten)]
    webhook: crate::webhook::Options,
}

pub async fn execute(options: Options, connect: &ConnectOptions) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::new().context("cannot listen for signals")?;
    let config = connect.config().await?;
    info!(version = env!("CARGO_PKG_VERSION"), server = %config.cluster_url, "starting");
    let listeners = http::Listeners::bind(&options.http).await?;
    let scheduler = SchedulerOptions {
        namespace: options.namespace,
        scheduler_names: options.scheduler_names,
        lease_duration: options.lease_duration,
        address: Some(listeners.advertised().to_string()),
    };
    let mut tasks = Tasks::default();
    let Scheduler { shared, changes, resigned } = Scheduler::start(&config, scheduler, &mut tasks).await?;
    tasks.try_spawn("the HTTP server", http::serve(shared.clone(), listeners, changes));
    tasks.try_spawn("the webhook", crate::webhook::serve(shared.clone(), options.webhook));
    tasks.spawn_on_thread("the controllers", crate::controllers::run(shared.clone()));

    let failure = tokio::select! {
        failure = tasks.failure(|| false) => Some(failure),
        () = signals.next() => None,
    };
    info!("stopping");
    shared.stopping.cancel();
    let delay = tokio::time::sleep(if failure.is_some() { Duration::ZERO } else { options.shutdown_delay });
    let stop = async {
        tokio::join!(resigned.cancelled(), delay);
        shared.shutdown.cancel();
        tokio::time::timeout(GRACE, tasks.ended()).await.ok();
    };
    tokio::select! {
        () = stop => failure.map_or(Ok(ExitCode::SUCCESS), |failure| Err(failure.into())),
        () = signals.next() => anyhow::bail!("stopped at once by a second signal"),
    }
}

struct Signals([Signal; 2]);

impl Signals {
    fn new() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

fn is_dns_label(text: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&text.len()) && text.chars().all(is_legal) && text.trim_matches('-') == text
}

fn namespace(text: &str) -> Result<String, &'static str> {
    is_dns_label(text)
        .then(|| text.to_owned())
        .ok_or("expected up to 63 lower-case letters, digits and inner dashes")
}

fn scheduler_name(text: &str) -> Result<Name, &'static str> {
    text.split('.')
        .all(is_dns_label)
        .then(|| text.into())
        .ok_or("expected lower-case letters, digits, dashes and dots")
}
