//! Where logs go and what they look like.

use std::io::{IsTerminal, stderr};

use anyhow::Context;
use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logging")]
pub struct Options {
    /// The form of the log lines on standard error.
    #[arg(long, global = true, env = "LARCH_LOG_FORMAT", value_enum, default_value_t = Format::Text)]
    log_format: Format,
    /// A level, or directives such as `info,larch::cluster=debug`. [default: info for run, else warn]
    #[arg(long, global = true, env = "LARCH_LOG_LEVEL", value_name = "FILTER")]
    log_level: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Options {
    pub fn install(&self, is_server: bool) -> anyhow::Result<()> {
        let level = self.log_level.as_deref().unwrap_or(if is_server { "info" } else { "warn" });
        // kube logs each failed request that it also returns, and whole objects that it cannot decode.
        let filter = EnvFilter::try_new(format!("kube_client=off,kube_runtime::watcher=off,{level}"))
            .with_context(|| format!("--log-level {level:?} is not a level or a list of directives"))?;
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
        match self.log_format {
            Format::Text => logs.with_ansi(stderr().is_terminal()).init(),
            Format::Json => logs.json().flatten_event(true).init(),
        }
        Ok(())
    }
}
