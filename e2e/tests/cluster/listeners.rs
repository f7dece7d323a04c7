//! What a client can hold of each listener, and the public listener's TLS.

use std::{fs, sync::Arc};

use anyhow::{Context, Result, ensure};
use e2e::{Cluster, NAMESPACE, PATIENCE, Replica, eventually};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

const PUBLIC_SECRET: &str = "larch-public-tls";

trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

struct Listener {
    port: u16,
    max_connections: usize,
    /// The name to verify, and the authority that vouches for it.
    tls: Option<(String, Vec<u8>)>,
}

impl Listener {
    async fn socket(&self) -> Result<TcpStream> {
        Ok(TcpStream::connect(("127.0.0.1", self.port)).await?)
    }

    async fn connect(&self) -> Result<Box<dyn Stream>> {
        let Some((name, authority)) = &self.tls else { return Ok(Box::new(self.socket().await?)) };
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority)?)?;
        let config = rustls::ClientConfig::builder_with_provider(larch::cluster::crypto_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        Ok(Box::new(connector.connect(name.clone().try_into()?, self.socket().await?).await?))
    }

    /// Sends `text`, and gives all that comes back until Larch closes the connection.
    async fn exchange(&self, text: &str) -> Result<String> {
        let mut stream = self.connect().await?;
        stream.write_all(text.as_bytes()).await?;
        stream.flush().await?;
        until_closed(stream).await
    }

    async fn get(&self, path: &str, header: &str) -> Result<String> {
        self.exchange(&format!("GET {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n{header}\r\n"))
            .await
    }
}

async fn until_closed(mut stream: impl Stream) -> Result<String> {
    let mut answer = Vec::new();
    // A reset closes it as well as an orderly end does.
    timeout(PATIENCE, stream.read_to_end(&mut answer)).await.context("the connection stays open")?.ok();
    Ok(String::from_utf8(answer)?)
}

async fn secret_key(cluster: &Cluster, name: &str, key: &str) -> Result<Vec<u8>> {
    let secrets = Api::<Secret>::namespaced(cluster.client(), NAMESPACE);
    eventually("the Secret is filled", async || {
        Ok(secrets.get(name).await?.data.unwrap_or_default().remove(key).context("the key is missing")?.0)
    })
    .await
}

#[tokio::test]
async fn every_listener_has_limits_and_the_public_one_has_tls() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (plain_port, tls_port) = (cluster.free_port()?, cluster.free_port()?);
    let flags = [
        format!("--public-listen=127.0.0.1:{plain_port}"),
        format!("--public-tls-listen=127.0.0.1:{tls_port}"),
    ];
    let larch = cluster.replica().args(&[&flags[0], &flags[1]]).start().await?;
    let listener = async |port, max_connections, tls: Option<(&str, &str)>| {
        let tls = match tls {
            Some((name, secret)) => Some((name.to_owned(), secret_key(&cluster, secret, "ca.crt").await?)),
            None => None,
        };
        anyhow::Ok(Listener { port, max_connections, tls })
    };
    let listeners = [
        listener(larch.url().rsplit(':').next().context("no port")?.parse()?, 256, None).await?,
        listener(plain_port, 256, None).await?,
        listener(tls_port, 256, Some(("larch.larch-system.svc", PUBLIC_SECRET))).await?,
        listener(larch.webhook_port(), 512, Some(("127.0.0.1", "larch-webhook-tls"))).await?,
    ];
    for listener in &listeners {
        unfinished_requests_are_capped_and_keep_nobody_out(&larch, listener).await?;
        large_heads_are_refused(listener).await?;
    }
    let scrape = async {
        the_service_monitor_can_scrape(&cluster, tls_port).await?;
        the_plain_port_still_answers(&cluster, &listeners[1]).await
    };
    tokio::try_join!(try_join_all(listeners.iter().map(every_stage_of_a_request_times_out)), scrape)?;

    cluster.kubectl(&["delete", "secret", PUBLIC_SECRET, "--namespace", NAMESPACE]).succeeds().await?;
    let renewed = listener(tls_port, 256, Some(("larch.larch-system.svc", PUBLIC_SECRET))).await?;
    ensure!(renewed.tls != listeners[2].tls);
    eventually("the new certificate is served", async || renewed.get("/healthz", "").await.map(drop)).await
}

async fn unfinished_requests_are_capped_and_keep_nobody_out(
    larch: &Replica,
    listener: &Listener,
) -> Result<()> {
    let descriptors = || anyhow::Ok(fs::read_dir(format!("/proc/{}/fd", larch.id()))?.count());
    let (before, mut held) = (descriptors()?, Vec::new());
    for _ in 0..listener.max_connections + 150 {
        let mut socket = listener.socket().await?;
        // The start of a TLS record, or of a request.
        socket.write_all(if listener.tls.is_some() { b"\x16\x03" } else { b"GE" }).await?;
        held.push(socket);
    }
    // Connections are accepted in order, so Larch has seen them all once it answers.
    let answer = listener.get("/healthz", "").await?;
    ensure!(answer.starts_with("HTTP/1.1 "), "{answer}");
    let grown = descriptors()?.saturating_sub(before);
    ensure!(grown < listener.max_connections + 50, "Larch holds {grown} more descriptors");
    Ok(())
}

async fn large_heads_are_refused(listener: &Listener) -> Result<()> {
    let largest_token = format!("authorization: Bearer {}\r\n", "a".repeat(32 << 10));
    let answer = listener.get("/healthz", &largest_token).await?;
    ensure!(answer.starts_with("HTTP/1.1 ") && !answer.starts_with("HTTP/1.1 431"), "{answer}");
    let endless = format!("{:a<1$}", "GET /healthz HTTP/1.1\r\nlong: ", (64 << 10) - 1) + "a";
    for answer in
        [listener.get("/healthz", &"a: b\r\n".repeat(101)).await?, listener.exchange(&endless).await?]
    {
        ensure!(answer.starts_with("HTTP/1.1 431"), "{answer}");
    }
    Ok(())
}

async fn every_stage_of_a_request_times_out(listener: &Listener) -> Result<()> {
    let (_, _, idle, body) = tokio::try_join!(
        until_closed(listener.socket().await?),
        listener.exchange("GET /healthz HTTP/1.1\r\nhost: loc"),
        listener.exchange("GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n"),
        listener.exchange("POST /validate HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\n{"),
    )?;
    ensure!(idle.starts_with("HTTP/1.1 "), "{idle}");
    ensure!(body.starts_with("HTTP/1.1 408") && body.contains("within 20 s"), "{body}");
    Ok(())
}

/// Scrapes as the chart's ServiceMonitor tells Prometheus to.
async fn the_service_monitor_can_scrape(cluster: &Cluster, port: u16) -> Result<()> {
    let chart = cluster.chart("template")?.args([
        "--kube-version=1.34.0",
        "--show-only=templates/monitoring.yaml",
        "--set=monitoring.serviceMonitor.enabled=true",
        "--show-only=templates/user-roles.yaml",
    ]);
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&chart.succeeds().await?)?;
    let monitor = objects.extract_if(.., |object| object["kind"] == "ServiceMonitor").next();
    let endpoint = &monitor.context("no ServiceMonitor")?["spec"]["endpoints"][0];
    let text = |pointer| endpoint.pointer(pointer).and_then(Value::as_str).context(pointer);
    let secret =
        objects.iter().find(|object| object["kind"] == "Secret").context("no Secret")?["metadata"].clone();
    ensure!(secret["name"] == text("/authorization/credentials/name")? && text("/scheme")? == "https");
    cluster.create_all(objects).await?;
    // No controller manager runs that would fill the Secret.
    let account =
        secret["annotations"]["kubernetes.io/service-account.name"].as_str().context("no account")?;
    let token = cluster.kubectl(&["create", "token", account, "--namespace", NAMESPACE]).succeeds().await?;
    let token = format!("authorization: Bearer {}\r\n", token.trim());

    let authority =
        secret_key(cluster, text("/tlsConfig/ca/secret/name")?, text("/tlsConfig/ca/secret/key")?).await?;
    let tls = Some((text("/tlsConfig/serverName")?.to_owned(), authority));
    let listener = Listener { port, max_connections: 256, tls };
    eventually("the scrape succeeds", async || {
        let answer = listener.get("/metrics", &token).await?;
        ensure!(answer.starts_with("HTTP/1.1 200") && answer.contains("larch_"), "{answer}");
        Ok(())
    })
    .await?;
    ensure!(listener.get("/metrics", "").await?.starts_with("HTTP/1.1 401"));
    ensure!(listener.get("/api/v1/queues", &token).await?.starts_with("HTTP/1.1 403"));
    Ok(())
}

async fn the_plain_port_still_answers(cluster: &Cluster, plain: &Listener) -> Result<()> {
    let answer =
        plain.get("/metrics", &format!("authorization: Bearer {}\r\n", cluster.admin().token)).await?;
    ensure!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    Ok(())
}
