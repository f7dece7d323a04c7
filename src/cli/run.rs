//! `larch run`: the flags of the scheduler.

use std::{process::ExitCode, time::Duration};

use anyhow::Context;

use super::input::{duration, is_dns_label};
use crate::{cluster::ConnectOptions, http, model::Name, runtime};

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
    /// Also keep every ended job in this PostgreSQL database: postgres://USER:PASSWORD@HOST/DATABASE.
    // It is parsed later, because clap would repeat a bad value, with its password.
    #[arg(long, value_name = "URL", env = "LARCH_HISTORY_URL", hide_env_values = true)]
    history_url: Option<String>,
    #[command(flatten)]
    http: http::Options,
    #[command(flatten)]
    webhook: crate::webhook::Options,
}

pub async fn execute(options: Options, connect: &ConnectOptions) -> anyhow::Result<ExitCode> {
    let Options { namespace, scheduler_names, lease_duration, shutdown_delay, history_url, http, webhook } =
        options;
    let history = history_url.filter(|url| !url.trim().is_empty()).map(|url| url.parse()).transpose();
    let history = history.context("cannot use --history-url or LARCH_HISTORY_URL")?;
    let options = runtime::Options {
        namespace,
        scheduler_names,
        lease_duration,
        shutdown_delay,
        history,
        http,
        webhook,
    };
    runtime::run(options, connect).await.map(|()| ExitCode::SUCCESS)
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
