//! `larch run` as a child process, and plain HTTP requests to it.

use std::ffi::OsStr;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, ensure};
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

use crate::cluster::Cluster;
use crate::process::{Process, Signal};
use crate::programs::{Profile, larch_binary};
use crate::wait::PATIENCE;

/// How to run a [`Replica`].
#[must_use]
pub struct ReplicaBuilder<'a> {
    cluster: &'a Cluster,
    args: Vec<String>,
    env: Vec<(String, std::ffi::OsString)>,
    binary: Option<PathBuf>,
    kubeconfig: Option<PathBuf>,
    register_webhook: bool,
}

impl Cluster {
    /// Installs Larch, runs one replica with its webhooks registered, and waits until it is ready.
    pub async fn larch(&self) -> Result<Replica> {
        self.replica().start().await
    }

    pub fn replica(&self) -> ReplicaBuilder<'_> {
        ReplicaBuilder {
            cluster: self,
            args: Vec::new(),
            env: Vec::new(),
            binary: None,
            kubeconfig: None,
            register_webhook: true,
        }
    }
}

impl ReplicaBuilder<'_> {
    /// More arguments for `larch run`.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|&arg| arg.to_owned()));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Runs this binary, in its own directory and with no help from the checkout: the caller installs the
    /// CRDs and the namespace, and names a kubeconfig.
    pub fn binary(mut self, path: &Path) -> Self {
        self.binary = Some(path.to_owned());
        self
    }

    /// Connects with this kubeconfig, and not with the one from [`Cluster::install`].
    pub fn kubeconfig(mut self, path: &Path) -> Self {
        self.kubeconfig = Some(path.to_owned());
        self
    }

    /// Leaves out `--webhook-url`, so that this replica neither serves nor registers a webhook.
    pub fn without_webhook(mut self) -> Self {
        self.register_webhook = false;
        self
    }

    /// Starts the replica and waits until it is ready.
    pub async fn start(self) -> Result<Replica> {
        let mut replica = self.spawn().await?;
        replica.ready().await?;
        Ok(replica)
    }

    /// Starts the replica, and returns at once.
    pub async fn spawn(self) -> Result<Replica> {
        let cluster = self.cluster;
        let (binary, installed) = match self.binary {
            Some(binary) => (binary, None),
            None => (larch_binary(cluster.profile)?, Some(&cluster.install().await?.kubeconfig)),
        };
        let kubeconfig = self.kubeconfig.as_ref().or(installed).context("the replica has no kubeconfig")?;
        let (port, webhook_port) = (cluster.free_port()?, cluster.free_port()?);
        let mut command = Command::new(&binary);
        command
            .current_dir(binary.parent().context("the binary is in no directory")?)
            .arg("run")
            .arg(format!("--listen=127.0.0.1:{port}"))
            .arg(format!("--webhook-listen=127.0.0.1:{webhook_port}"))
            .args(self.register_webhook.then(|| format!("--webhook-url=https://127.0.0.1:{webhook_port}")))
            .args(self.args)
            .env("KUBECONFIG", kubeconfig)
            .env_remove("KUBERNETES_SERVICE_HOST")
            .envs(self.env);
        let log = cluster.new_path("larch.log");
        let process = Process::spawn(&mut command, log.clone())?;
        let under_test = matches!(cluster.profile, Profile::Test);
        Ok(Replica {
            process,
            command,
            log,
            url: format!("http://127.0.0.1:{port}"),
            webhook_port,
            under_test,
        })
    }
}

/// A running `larch run`. It is a [`Process`] too, for signals, the exit status and the log.
pub struct Replica {
    process: Process,
    command: Command,
    log: PathBuf,
    url: String,
    webhook_port: u16,
    under_test: bool,
}

impl Replica {
    /// The address given as `--listen`, as a URL with no path.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn webhook_port(&self) -> u16 {
        self.webhook_port
    }

    pub async fn get(&self, path: &str) -> Result<Response> {
        http_get(&format!("{}{path}", self.url), &[]).await
    }

    /// The body of a route that must answer 200 with JSON.
    pub async fn json(&self, path: &str) -> Result<Value> {
        let Response { status, body, .. } = self.get(path).await?;
        ensure!(status == 200, "{path} answered {status}: {body}");
        serde_json::from_str(&body).with_context(|| format!("{path} answered {body}"))
    }

    /// Waits until `/readyz` answers 200.
    pub async fn ready(&mut self) -> Result<()> {
        let url = format!("{}/readyz", self.url);
        let probe = async || {
            let Response { status, body, .. } = http_get(&url, &[]).await?;
            ensure!(status == 200, "/readyz answered {status}: {body}");
            Ok(())
        };
        self.process.ready(probe).await
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn stop(&mut self) -> Result<ExitStatus> {
        self.process.signal(Signal::Term)?;
        self.process.exited().await
    }

    /// Kills the process if it runs, starts another with the same ports and log, and waits until it is ready.
    pub async fn restart(&mut self) -> Result<()> {
        self.process.kill();
        self.process = Process::spawn(&mut self.command, self.log.clone())?;
        self.ready().await
    }
}

impl Deref for Replica {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Replica {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        // The test runner shows this only if the test fails.
        if self.under_test {
            eprintln!("{}", self.process.log_tail(60));
        }
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: String,
}

/// A GET over plain HTTP.
pub async fn http_get(url: &str, headers: &[(&str, &str)]) -> Result<Response> {
    let request =
        headers.iter().fold(http::Request::get(url), |request, &(name, value)| request.header(name, value));
    let exchange = async {
        let client = Client::builder(TokioExecutor::new()).build_http();
        let (head, body) = client.request(request.body(Empty::<Bytes>::new())?).await?.into_parts();
        let body = String::from_utf8(body.collect().await?.to_bytes().into())?;
        anyhow::Ok(Response { status: head.status.as_u16(), headers: head.headers, body })
    };
    tokio::time::timeout(PATIENCE, exchange).await?.with_context(|| format!("GET {url}"))
}
