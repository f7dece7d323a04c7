//! Finding the cluster, and the clients and deadlines through which it is called.

use std::{error::Error, path::PathBuf, time::Duration};

use http::{HeaderValue, header::USER_AGENT};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
    config::{InferConfigError, KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use rustls::crypto::{CryptoProvider, ring};
use tower::{BoxError, ServiceBuilder};

/// How long one call to the API server may take, unless it is a watch.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ConnectOptions {
    /// The kubeconfig file. [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use instead of the current one.
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use the kubeconfig")]
    Kubeconfig(#[from] KubeconfigError),
    #[error("cannot find a cluster: pass --kubeconfig or set KUBECONFIG")]
    NoCluster(#[from] InferConfigError),
    #[error("cannot set up a client for the cluster")]
    Client(#[from] kube::Error),
}

impl ConnectOptions {
    /// Finds the cluster as kubectl does.
    pub async fn config(&self) -> Result<Config, ConnectError> {
        // This fails only if it was done before.
        crypto_provider().install_default().ok();
        let choice = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let mut config = match &self.kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &choice).await?,
            None if self.context.is_some() => Config::from_kubeconfig(&choice).await?,
            None => Config::infer().await?,
        };
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let agent = HeaderValue::from_static(concat!("larch/", env!("CARGO_PKG_VERSION")));
        config.headers.push((USER_AGENT, agent));
        Ok(config)
    }
}

/// Offers the cheapest key exchange first. Each request in flight has a connection, so a burst opens dozens.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum algorithms, but it is the one provider that Larch links"
)]
pub fn crypto_provider() -> CryptoProvider {
    let kx_groups = vec![ring::kx_group::X25519, ring::kx_group::SECP256R1, ring::kx_group::SECP384R1];
    CryptoProvider { kx_groups, ..ring::default_provider() }
}

/// A client for general use. It repeats calls that are throttled, so put a [`deadline`] on each.
pub async fn connect(options: &ConnectOptions) -> Result<Client, ConnectError> {
    Ok(Client::try_from(options.config().await?)?)
}

/// A client with its own connections that sends each request exactly once and notices a dead peer.
pub fn direct_client(config: &Config) -> Result<Client, kube::Error> {
    if config.proxy_url.is_some() {
        let mut config = config.clone();
        config.default_retry = false;
        return Client::try_from(config);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE / 3));
    tcp.set_keepalive_retries(Some(3));
    let connections: legacy::Client<_, Body> = legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(connections);
    Ok(Client::new(service, config.default_namespace.clone()))
}

/// Gives up on a call after [`CALL_TIMEOUT`]. Its outcome is then unknown.
pub async fn deadline<T>(call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    within(CALL_TIMEOUT, call).await
}

/// Gives up on a call after `limit`. Its outcome is then unknown.
pub async fn within<T>(limit: Duration, call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
        Err(kube::Error::Service(format!("the API server did not answer within {limit:.0?}").into()))
    })
}

/// The HTTP status with which the API server answered, if it did.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// An error and its causes on one line, each said once, with the API server's refusals in its own words.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut line = String::new();
    for cause in std::iter::successors(Some(error), |&cause| cause.source()) {
        let (text, is_last) = match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => (status.message.clone(), true),
            _ => (cause.to_string(), false),
        };
        if !line.contains(&text) {
            line.push_str(if line.is_empty() { "" } else { ": " });
            line.push_str(&text);
        }
        if is_last {
            break;
        }
    }
    line
}
