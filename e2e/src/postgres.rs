//! A real PostgreSQL on loopback, which takes only TLS and a password.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::access::{Certificate, random_token};
use crate::cluster::Cluster;
use crate::command::Invocation;
use crate::process::{Process, Scratch, Signal};
use crate::programs::packages_of;

/// PostgreSQL refuses to run as root, so root runs it as this user.
const NOBODY: u32 = 65534;

pub struct Postgres {
    server: Option<Process>,
    port: u16,
    password: String,
    certificate: Certificate,
    user: Option<u32>,
    scratch: Scratch,
}

impl Cluster {
    pub async fn postgres(&self) -> Result<Postgres> {
        let scratch = Scratch::new()?;
        let directory = scratch.path();
        // Its programs find their libraries and data relative to themselves, so the packages become one tree.
        for package in packages_of("postgresql")? {
            let parts = ["bin", "lib", "share"].map(|part| package.join(part));
            let parts = parts.iter().filter(|part| part.exists());
            ensure!(
                Command::new("cp").arg("-a").args(parts).arg(directory).status()?.success(),
                "could not copy"
            );
        }
        let (certificate, password) = (Certificate::generate(directory)?, random_token()?);
        fs::set_permissions(&certificate.key, fs::Permissions::from_mode(0o600))?;
        fs::write(directory.join("password"), &password)?;
        fs::write(directory.join("hba.conf"), "hostssl all all 127.0.0.1/32 scram-sha-256\n")?;
        let user = (directory.metadata()?.uid() == 0).then_some(NOBODY);
        if let Some(user) = user {
            ensure!(Command::new("chown").args(["-R", &user.to_string()]).arg(directory).status()?.success());
        }
        let mut postgres =
            Postgres { server: None, port: self.free_port()?, password, certificate, user, scratch };
        let options = [
            "--pgdata=data",
            "--username=larch",
            "--pwfile=password",
            "--no-sync",
            "--no-locale",
            "--encoding=UTF8",
        ];
        let made = tokio::process::Command::from(postgres.command("initdb")).args(options).output().await?;
        ensure!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));
        postgres.start().await?;
        Ok(postgres)
    }
}

impl Postgres {
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.scratch.path().join("bin").join(program));
        command.current_dir(self.scratch.path()).env_clear();
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    /// With the password, and with the server's certificate checked.
    pub fn url(&self) -> String {
        let Self { port, password, certificate, .. } = self;
        let authority = certificate.certificate.display();
        format!(
            "postgres://larch:{password}@127.0.0.1:{port}/postgres?sslmode=verify-full&sslrootcert={authority}"
        )
    }

    pub async fn start(&mut self) -> Result<()> {
        let mut command = self.command("postgres");
        command.args(["-D", "data", "-p", &self.port.to_string()]).args([
            "--listen-addresses=127.0.0.1",
            "--unix-socket-directories=",
            "--hba-file=hba.conf",
            "--ssl=on",
            "--ssl-cert-file=../serving.crt",
            "--ssl-key-file=../serving.key",
            "--shared-buffers=8MB",
            "--dynamic-shared-memory-type=mmap",
        ]);
        let mut server = Process::spawn(&mut command, self.scratch.path().join("postgres.log"))?;
        server.ready(async || self.query("SELECT 1").await.map(drop)).await?;
        self.server = Some(server);
        Ok(())
    }

    /// Breaks off every session, and waits for the exit.
    pub async fn stop(&mut self) -> Result<()> {
        let Some(mut server) = self.server.take() else { return Ok(()) };
        server.signal(Signal::Int)?;
        server.exited().await.map(drop)
    }

    /// A line for each row, with `|` between its columns.
    pub async fn query(&self, sql: &str) -> Result<String> {
        let psql = Invocation::new(self.scratch.path().join("bin/psql"));
        psql.args(["--no-psqlrc", "--no-align", "--tuples-only", "--command", sql, &self.url()])
            .succeeds()
            .await
    }
}
