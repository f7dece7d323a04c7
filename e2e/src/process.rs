//! Child processes and scratch directories that do not outlive the program that made them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::wait::eventually;

/// A shell that cleans up if this process dies without unwinding, as it does on Ctrl-C or `kill -9`.
/// It reads a pipe from us: a line dismisses it, and an end of file means that we are gone.
struct Undertaker(Child);

impl Undertaker {
    fn hire(cleanup: &str, subject: impl AsRef<OsStr>) -> Result<Self> {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r line || {{ {cleanup}; }}"), "sh"])
            .arg(subject)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("starting sh")?;
        Ok(Self(shell))
    }
}

impl Drop for Undertaker {
    fn drop(&mut self) {
        if let Some(mut pipe) = self.0.stdin.take() {
            let _ = pipe.write_all(b"\n");
        }
        let _ = self.0.wait();
    }
}

/// A private temporary directory, in memory where the system has a tmpfs: etcd syncs every write.
pub(crate) struct Scratch {
    directory: tempfile::TempDir,
    _undertaker: Undertaker,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("larch-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        // A container's /dev/shm holds 64 MiB by default, which is one segment of etcd's log.
        let roomy = Command::new("df").args(["--output=avail", "-k", "/dev/shm"]).output().is_ok_and(|df| {
            let report = String::from_utf8_lossy(&df.stdout);
            report.split_whitespace().any(|kib| kib.parse::<u64>().is_ok_and(|kib| kib > 1 << 20))
        });
        let directory = if roomy { builder.tempdir_in("/dev/shm") } else { builder.tempdir() }?;
        // The pause lets the processes that write here be killed first.
        let undertaker = Undertaker::hire(r#"sleep 1; rm -rf -- "$1""#, directory.path())?;
        Ok(Self { directory, _undertaker: undertaker })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Signal {
    Term,
    Int,
    Kill,
    Stop,
    Cont,
}

/// A long-running child, whose output goes to a log file. Dropping it kills it.
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
    /// `None` once the child is reaped, after which its id may belong to another process.
    undertaker: Option<Undertaker>,
}

impl Process {
    /// Starts `command`, appending all that it prints to `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let name = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
        let output = File::options().create(true).append(true).open(&log)?;
        let child = command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(0)
            .spawn()
            .with_context(|| format!("starting {name}"))?;
        let mut process = Self { name, child, log, undertaker: None };
        process.undertaker = Some(Undertaker::hire(r#"kill -s KILL "$1""#, process.id().to_string())?);
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The last lines of the log, under a heading.
    pub fn log_tail(&self, lines: usize) -> String {
        let log = self.log();
        let tail: Vec<_> = log.lines().skip(log.lines().count().saturating_sub(lines)).collect();
        format!("---- the log of {} ({}) ends with:\n{}", self.name, self.id(), tail.join("\n"))
    }

    /// How the process ended, if it has.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        let status = self.child.try_wait()?;
        if status.is_some() {
            self.undertaker = None;
        }
        Ok(status)
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        match self.exit_status()? {
            Some(status) => bail!("{} ended with {status}\n{}", self.name, self.log_tail(20)),
            None => Ok(()),
        }
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.ensure_running()?;
        let name = format!("{signal:?}").to_uppercase();
        let kill = Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.id())]).status()?;
        ensure!(kill.success(), "could not send SIG{name} to {}", self.name);
        Ok(())
    }

    /// Waits for the process to end by itself.
    pub async fn exited(&mut self) -> Result<ExitStatus> {
        eventually(&format!("{} to exit", self.name), async || self.exit_status()?.context("it is running"))
            .await
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.undertaker = None;
        let _ = self.child.wait();
    }

    /// Waits until `probe` succeeds, and fails at once should the process end first.
    pub async fn ready(&mut self, mut probe: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        let what = format!("{} to be ready", self.name);
        let outcome = eventually(&what, async || match self.ensure_running() {
            Ok(()) => probe().await.map(Ok),
            ended => Ok(ended),
        })
        .await;
        outcome.with_context(|| self.log_tail(20))?
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
