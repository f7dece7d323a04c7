//! Commands that run to completion with their output captured: kubectl, helm and `larch` itself.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::wait::PATIENCE;

/// A command that has not run yet.
#[must_use]
pub struct Invocation {
    command: Command,
    stdin: Vec<u8>,
}

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended the command.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Invocation {
    /// `program`, to be run in the root of the checkout. It sees no kubeconfig of the user's.
    pub fn new(program: impl AsRef<Path>) -> Self {
        let mut command = Command::new(program.as_ref());
        command.current_dir(crate::workspace()).env("KUBECONFIG", "/dev/null").kill_on_drop(true);
        command.env_remove("KUBERNETES_SERVICE_HOST");
        Self { command, stdin: Vec::new() }
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn current_dir(mut self, directory: impl AsRef<Path>) -> Self {
        self.command.current_dir(directory);
        self
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin = input.into();
        self
    }

    /// Runs the command, whatever its exit code.
    pub async fn output(mut self) -> Result<Output> {
        let line = self.line();
        self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.command.spawn().with_context(|| format!("starting `{line}`"))?;
        let mut pipe = child.stdin.take().context("no pipe to the command")?;
        // A command may end without reading its input; its own output then tells why.
        let feed = async move { pipe.write_all(&self.stdin).await };
        let run = async { tokio::join!(feed, child.wait_with_output()).1 };
        let output =
            tokio::time::timeout(2 * PATIENCE, run).await.with_context(|| format!("running `{line}`"))??;
        Ok(Output {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    /// Runs a command that must succeed, and returns its standard output.
    pub async fn succeeds(self) -> Result<String> {
        let line = self.line();
        let Output { code, stdout, stderr } = self.output().await?;
        ensure!(code == Some(0), "`{line}` failed:\n{stdout}{stderr}");
        Ok(stdout)
    }

    /// Runs a command that must fail, and returns its standard error.
    pub async fn fails(self) -> Result<String> {
        let line = self.line();
        let Output { code, stdout, stderr } = self.output().await?;
        ensure!(code != Some(0), "`{line}` should have failed:\n{stdout}{stderr}");
        Ok(stderr)
    }

    fn line(&self) -> String {
        let command = self.command.as_std();
        let name = Path::new(command.get_program()).file_name().into_iter();
        name.chain(command.get_args()).map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
    }
}
