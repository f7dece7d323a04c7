//! A forward proxy on loopback, of any kind that kubectl can use. Every tunnel leads to the API server.

use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use axum_server::tls_rustls::RustlsConfig;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::cluster::Cluster;

/// The user `ana` with the password `p@ss`: in a URL, in Basic authentication, and in SOCKS.
const USER_INFO: &str = "ana:p%40ss";
const BASIC: &str = "Basic YW5hOnBAc3M=";
const SOCKS_LOGIN: &[u8; 10] = b"\x01\x03ana\x04p@ss";

/// Dropping it closes the port and every tunnel.
pub struct Tunnel {
    url: String,
    state: Arc<State>,
    _server: JoinSet<()>,
}

struct State {
    is_socks: bool,
    api_server: String,
    hosts: Mutex<Vec<String>>,
}

impl Cluster {
    /// A proxy that demands a password. `scheme` is `http`, `https` or `socks5`.
    pub async fn tunnel(&self, scheme: &str) -> Result<Tunnel> {
        let files = self.serving_certificate();
        let tls = RustlsConfig::from_pem_file(&files.certificate, &files.key).await?.get_inner();
        let tls = (scheme == "https").then(|| TlsAcceptor::from(tls));
        let listener = TcpListener::bind(("127.0.0.1", self.free_port()?)).await?;
        let url = format!("{scheme}://{USER_INFO}@{}", listener.local_addr()?);
        let api_server = self.server().trim_start_matches("https://").to_owned();
        let state = Arc::new(State { is_socks: scheme == "socks5", api_server, hosts: Mutex::default() });
        let (mut server, shared) = (JoinSet::new(), state.clone());
        server.spawn(async move {
            let mut tunnels = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (state, tls) = (shared.clone(), tls.clone());
                tunnels.spawn(async move {
                    match tls {
                        Some(tls) => state.relay(tls.accept(socket).await?).await,
                        None => state.relay(socket).await,
                    }
                });
            }
        });
        Ok(Tunnel { url, state, _server: server })
    }
}

impl Tunnel {
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The host that each tunnel so far was asked for.
    pub fn hosts(&self) -> Vec<String> {
        self.state.hosts.lock().unwrap().clone()
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

impl State {
    async fn relay(&self, client: impl Stream) -> Result<()> {
        let mut client = BufReader::new(client);
        let host = if self.is_socks { socks(&mut client).await? } else { connect(&mut client).await? };
        self.hosts.lock().unwrap().push(host);
        tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(&self.api_server).await?).await?;
        Ok(())
    }
}

async fn connect(client: &mut BufReader<impl Stream>) -> Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(client.read_line(&mut head).await? > 0);
    }
    ensure!(head.starts_with("CONNECT ") && head.contains(BASIC));
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(head.split([' ', ':']).nth(1).unwrap_or_default().to_owned())
}

/// Takes only a destination that is given by name.
async fn socks(client: &mut impl Stream) -> Result<String> {
    let methods = read(client, 2).await?[1];
    read(client, methods.into()).await?;
    client.write_all(&[5, 2]).await?;
    ensure!(read(client, SOCKS_LOGIN.len()).await? == SOCKS_LOGIN);
    client.write_all(&[1, 0]).await?;
    let request = read(client, 5).await?;
    ensure!(request[..4] == [5, 1, 0, 3]);
    let host = read(client, request[4].into()).await?;
    read(client, 2).await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(String::from_utf8(host)?)
}

async fn read(client: &mut impl Stream, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}
