//! The credentials that all clients of a process share, and their renewal.
//!
//! kube renews a token that has an expiry: from a file, an exec plugin or an OIDC issuer. It never renews a
//! client certificate, nor a plugin's token that the server has stopped accepting. That is done here.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use kube::{
    Client, Config,
    client::{ConfigExt, middleware::AuthLayer},
};
use tokio::sync::Mutex;

use super::describe;

/// A plugin that fails, or that gives the same refused credentials again, runs no more often than this.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

pub struct Credentials {
    pub tls: rustls::ClientConfig,
    /// Shared by all clients, because an OIDC refresh token may be good for only one use.
    pub token: Option<AuthLayer>,
    /// When a plugin's client certificate ends.
    expires: Option<Timestamp>,
}

impl Credentials {
    /// Blocks while an exec plugin runs, which it does anew for each question that kube is asked.
    fn load(mut config: Config) -> kube::Result<Self> {
        if let Some(provider) = config.auth_info.auth_provider.as_mut().filter(|it| it.name == "oidc") {
            // A public client has no secret, but kube renews nothing without the key.
            provider.config.entry("client-secret".to_owned()).or_default();
        }
        let token = config.auth_layer()?;
        if token.is_some() || config.auth_info.exec.is_none() {
            config.auth_info.exec = None;
            return Ok(Self { tls: config.rustls_client_config()?, token, expires: None });
        }
        // Only a client tells the expiry. Asked for first, it is no later than that of the certificate.
        config.proxy_url = None;
        let expires = *Client::try_from(config.clone())?.valid_until();
        let tls = config.rustls_client_config()?;
        if !tls.client_auth_cert_resolver.has_certs() {
            return Err(kube::Error::Service("the exec plugin gave no token and no certificate".into()));
        }
        Ok(Self { tls, token, expires })
    }
}

pub struct CredentialCache {
    config: Config,
    current: ArcSwap<Credentials>,
    /// When the last renewal ended. It is locked while one runs.
    renewed: Arc<Mutex<Option<Instant>>>,
}

impl CredentialCache {
    pub fn new(config: &Config) -> kube::Result<Arc<Self>> {
        let current = ArcSwap::from_pointee(Credentials::load(config.clone())?);
        Ok(Arc::new(Self { config: config.clone(), current, renewed: Arc::default() }))
    }

    /// The credentials to send now.
    pub async fn current(self: &Arc<Self>) -> Arc<Credentials> {
        let current = self.current.load_full();
        if current.expires.is_some_and(|end| end <= Timestamp::now()) {
            return self.replace(&current).await.unwrap_or(current);
        }
        current
    }

    /// Newer credentials than `stale`, if there can be any.
    pub async fn replace(self: &Arc<Self>, stale: &Arc<Credentials>) -> Option<Arc<Credentials>> {
        let user = &self.config.auth_info;
        // Loading an auth provider again would bring back a refresh token that is already spent.
        if user.auth_provider.is_some() || (user.exec.is_none() && user.client_certificate.is_none()) {
            return None;
        }
        let newer = || Some(self.current.load_full()).filter(|current| !Arc::ptr_eq(current, stale));
        let mut renewed = self.renewed.clone().lock_owned().await;
        if newer().is_none() && renewed.is_none_or(|time| time.elapsed() >= RENEWAL_INTERVAL) {
            let cache = self.clone();
            // The task stores its own result, so that a caller who gives up wastes no slow plugin's work.
            let renew = move || {
                match Credentials::load(cache.config.clone()) {
                    Ok(credentials) => cache.current.store(Arc::new(credentials)),
                    Err(error) => tracing::warn!(error = describe(&error), "cannot renew the credentials"),
                }
                *renewed = Some(Instant::now());
            };
            tokio::task::spawn_blocking(renew).await.ok()?;
        }
        newer()
    }
}
