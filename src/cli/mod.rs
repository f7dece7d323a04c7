//! The command line.

use std::process::ExitCode;

use clap::Parser;

/// A Kubernetes scheduler for shared clusters, driven by a tree of queues.
#[derive(Parser)]
#[command(name = "larch", version)]
struct Cli {}

/// Runs the `larch` command with the arguments of this process.
pub fn run() -> ExitCode {
    Cli::parse();
    ExitCode::SUCCESS
}
