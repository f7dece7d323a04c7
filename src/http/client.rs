//! Reaching a running Larch, for the CLI and for a standby that passes a request to the leader.

use std::{fmt, net::SocketAddr, str::FromStr, time::Duration};

use axum::body::Body;
use http::{HeaderValue, Request, Response, header, uri::Authority};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

/// For connecting, and for the head of the answer.
const TIMEOUT: Duration = Duration::from_secs(40);

/// A replica's local listener, as the Lease gives it: `POD/ADDRESS`, or `ADDRESS` outside a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub pod: Option<String>,
    /// Always loopback, so whoever writes the Lease cannot send requests to another host.
    pub address: SocketAddr,
}

/// Where a request goes.
pub enum Endpoint {
    Direct(Authority),
    /// Through the API server, as `kubectl port-forward` goes.
    Forwarded {
        pods: Box<Api<Pod>>,
        pod: String,
        port: u16,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not the loopback address of a replica")]
    BadPeer(String),
    #[error("cannot connect to {0}")]
    Connect(Authority, #[source] std::io::Error),
    #[error("cannot forward a port to pod {0}")]
    Forward(String, #[source] Box<kube::Error>),
    #[error("the request failed")]
    Exchange(#[from] hyper::Error),
    #[error("no answer came in {} s", TIMEOUT.as_secs())]
    Timeout,
}

impl Peer {
    /// `pods` are those of Larch's namespace.
    pub fn endpoint(self, pods: Api<Pod>) -> Endpoint {
        match self.pod {
            Some(pod) => Endpoint::Forwarded { pods: pods.into(), pod, port: self.address.port() },
            None => Endpoint::Direct(self.address.to_string().parse().expect("an address is an authority")),
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pod {
            Some(pod) => write!(f, "{pod}/{}", self.address),
            None => self.address.fmt(f),
        }
    }
}

impl FromStr for Peer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (pod, address) = text.split_once('/').map_or((None, text), |(pod, address)| (Some(pod), address));
        let address = address.parse().ok().filter(|address: &SocketAddr| address.ip().is_loopback());
        Ok(Self {
            pod: pod.map(str::to_owned),
            address: address.ok_or_else(|| Error::BadPeer(text.to_owned()))?,
        })
    }
}

impl Endpoint {
    /// Sends one request on a connection of its own.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, Error> {
        tokio::time::timeout(TIMEOUT, self.connect_and_send(request)).await.map_err(|_| Error::Timeout)?
    }

    async fn connect_and_send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, Error> {
        match self {
            Self::Direct(authority) => {
                let address = (authority.host().trim_matches(['[', ']']), authority.port_u16().unwrap_or(80));
                let stream = TcpStream::connect(address)
                    .await
                    .map_err(|error| Error::Connect(authority.clone(), error))?;
                let host = HeaderValue::from_str(authority.as_str()).expect("an authority is plain ASCII");
                request.headers_mut().insert(header::HOST, host);
                exchange(stream, request).await
            }
            Self::Forwarded { pods, pod, port } => {
                let forwarder = pods.portforward(pod, &[*port]).await;
                let mut forwarder = forwarder.map_err(|error| Error::Forward(pod.clone(), error.into()))?;
                let stream = forwarder.take_stream(*port).expect("this port was asked for");
                request.headers_mut().insert(header::HOST, HeaderValue::from_static("localhost"));
                let response = exchange(stream, request).await;
                // The forwarder stops if it is dropped, and ends by itself with the stream.
                tokio::spawn(forwarder.join());
                response
            }
        }
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Body>,
) -> Result<Response<Incoming>, Error> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_on_loopback_with_or_without_a_pod() {
        for text in ["127.0.0.1:9080", "larch-0/127.0.0.1:9080", "larch-0/[::1]:80"] {
            assert_eq!(text.parse::<Peer>().unwrap().to_string(), text);
        }
        assert!("192.0.2.1:9080".parse::<Peer>().is_err());
    }
}
