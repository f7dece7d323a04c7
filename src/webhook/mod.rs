//! Admission: the webhook that refuses bad Queues and Partitions, the one that stamps identities and
//! adjusts Jobs, the policies that guard stamps and Bindings, and the certificate and registration that they need.

mod certificate;
mod identity;
mod policies;
mod probe;
mod registration;
mod server;
mod validate;

use std::{net::SocketAddr, sync::Arc};

use http::Uri;
use kube::Api;
use rustls::pki_types::ServerName;
use serde_json::{Value, json};

pub(crate) use self::certificate::CertificateStore;
use self::{registration::Registrar, validate::Validator};
use crate::cluster::Shared;

const FIELD_MANAGER: &str = "larch";

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Webhook")]
#[group(id = "webhook")]
pub struct Options {
    /// Where the admission webhooks listen, over TLS.
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9443")]
    webhook_listen: SocketAddr,
    /// Outside a cluster: register the webhooks and admission policies, at this https URL.
    #[arg(long, value_name = "URL", value_parser = parse_url, conflicts_with = "webhook_service")]
    webhook_url: Option<Uri>,
    /// Inside a cluster: register them at port 443 of this Service in --namespace. With neither, admission is off.
    #[arg(long, value_name = "NAME")]
    webhook_service: Option<String>,
    /// A ClusterRole whose deletion also removes what Larch registered.
    #[arg(long, value_name = "CLUSTERROLE")]
    webhook_owner: Option<String>,
    /// The Secret in --namespace that holds tls.crt, tls.key and ca.crt.
    #[arg(long, value_name = "NAME", default_value = "larch-webhook-tls")]
    webhook_secret: String,
    /// Who writes that Secret.
    #[arg(long, value_name = "SOURCE", default_value = "self-signed")]
    webhook_certificate: CertificateSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum CertificateSource {
    /// Larch makes and renews the certificate.
    SelfSigned,
    /// Something else does, such as cert-manager.
    External,
}

fn parse_url(text: &str) -> Result<Uri, String> {
    let url: Uri = text.parse().map_err(|error| format!("{error}"))?;
    if url.scheme_str() == Some("https") && url.path() == "/" && url.query().is_none() {
        Ok(url)
    } else {
        Err("write https://HOST:PORT, without a path".into())
    }
}

/// Why the webhook cannot serve.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {0} (--webhook-listen)")]
    Listen(SocketAddr, #[source] std::io::Error),
    #[error("{0:?} is not a host name that a certificate can hold")]
    Host(String),
}

/// How the API server reaches the webhook.
#[derive(Clone)]
enum Endpoint {
    Url(Uri),
    Service { namespace: String, name: String },
}

impl Endpoint {
    fn host(&self) -> Result<ServerName<'static>, Error> {
        let host = match self {
            Self::Url(url) => url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            Self::Service { namespace, name } => format!("{name}.{namespace}.svc"),
        };
        host.clone().try_into().map_err(|_| Error::Host(host))
    }

    fn client_config(&self, path: &str) -> Value {
        match self {
            Self::Url(url) => json!({"url": format!("{}{path}", url.to_string().trim_end_matches('/'))}),
            Self::Service { namespace, name } => {
                json!({"service": {"namespace": namespace, "name": name, "port": 443, "path": path}})
            }
        }
    }
}

/// Registers and serves the webhooks until `shared.shutdown`.
pub async fn serve(shared: Shared, options: Options) -> Result<(), Error> {
    let endpoint = match (options.webhook_url, options.webhook_service) {
        (Some(url), _) => Endpoint::Url(url),
        (None, Some(name)) => Endpoint::Service { namespace: shared.namespace.clone(), name },
        (None, None) => {
            tracing::warn!(
                "admission is off without --webhook-url or --webhook-service: bad changes are held instead of \
                 refused, and identities are neither stamped nor checked"
            );
            shared.webhook_serving.send_replace(true);
            shared.shutdown.cancelled().await;
            return Ok(());
        }
    };
    let address = options.webhook_listen;
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener = listener.map_err(|error| Error::Listen(address, error))?;
    let certificates = CertificateStore {
        secrets: Api::namespaced(shared.client.clone(), &shared.namespace),
        name: options.webhook_secret,
        source: options.webhook_certificate,
        host: endpoint.host()?,
    };
    let registrar = Registrar::new(shared.clone(), endpoint.clone(), certificates, options.webhook_owner);
    let validator = Arc::new(Validator::new(shared.clone()));
    tokio::select! {
        served = register_and_serve(&shared, &endpoint, registrar, &validator, listener) => served,
        () = validator.cache.follow(&shared.stats) => Ok(()),
    }
}

async fn register_and_serve(
    shared: &Shared,
    endpoint: &Endpoint,
    mut registrar: Registrar,
    validator: &Arc<Validator>,
    listener: tokio::net::TcpListener,
) -> Result<(), Error> {
    // An answer needs the settings, the tree and the running pods.
    let start = async {
        for mut flag in [shared.synced.clone(), shared.configured.clone()] {
            flag.wait_for(|&set| set).await.ok()?;
        }
        validator.cache.filled().await;
        Some(registrar.register().await)
    };
    let Some(tls) = shared.shutdown.run_until_cancelled(start).await.flatten() else { return Ok(()) };
    let announce = async {
        probe::until_in_effect(shared, endpoint).await;
        tracing::info!("admission is in effect");
        shared.webhook_serving.send_replace(true);
    };
    let upkeep = async { tokio::join!(announce, registrar.follow(&tls)).1 };
    tokio::select! {
        () = server::serve(listener, tls.clone(), shared.clone(), validator.clone()) => Ok(()),
        never = upkeep => match never {},
    }
}
