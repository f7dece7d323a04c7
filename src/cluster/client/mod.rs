//! Finding the cluster, and the clients and deadlines through which it is called.

mod connector;
mod credentials;
mod proxy;

use std::{error::Error, path::PathBuf, time::Duration};

use http::{HeaderValue, header::USER_AGENT};
use kube::{
    Client, Config,
    config::{InferConfigError, KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use rustls::crypto::{CryptoProvider, ring};

pub use self::connector::Connector;

/// How long one call to the API server may take, unless it is a watch.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(30);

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
    #[error(transparent)]
    Proxy(#[from] proxy::BadProxy),
    #[error("cannot set up a client for the cluster")]
    Client(#[from] kube::Error),
}

impl ConnectOptions {
    /// Finds the cluster as kubectl does.
    pub async fn config(&self) -> Result<Config, ConnectError> {
        // This fails only if it was done before.
        crypto_provider().install_default().ok();
        let (mut config, proxy_url) = match self.read_kubeconfig().await {
            Ok(found) => found,
            Err(error) if self.kubeconfig.is_some() || self.context.is_some() => return Err(error.into()),
            // This finds the pod's service account, or says what is wrong with both.
            Err(_) => (Config::infer().await?, None),
        };
        config.proxy_url = proxy::choose(&config.cluster_url, proxy_url, |name| std::env::var(name).ok())?;
        let agent = HeaderValue::from_static(concat!("larch/", env!("CARGO_PKG_VERSION")));
        config.headers.push((USER_AGENT, agent));
        Ok(config)
    }

    /// The configuration, and its cluster's `proxy-url`.
    async fn read_kubeconfig(&self) -> Result<(Config, Option<String>), KubeconfigError> {
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
        let proxy_url = proxy::named_in(&file, self.context.as_deref());
        let choice = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Ok((Config::from_custom_kubeconfig(file, &choice).await?, proxy_url))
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
    Ok(Connector::new(&options.config().await?)?.client()?)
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
