//! Who may ask. Kubernetes decides for the public listener; the local one trusts whoever reaches loopback.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec},
    authorization::v1::{NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use tokio::sync::Semaphore;

use super::reply::{Refusal, sha256};
use crate::cluster::{deadline, describe};

/// How long a permission is remembered, and so how long a revoked one can last.
const REMEMBERED: Duration = Duration::from_secs(30);
const MAX_REMEMBERED: usize = 4096;
/// Strangers must not be able to spend Larch's share of the API server.
const CONCURRENT_REVIEWS: usize = 16;
const MAX_TOKEN_BYTES: usize = 32 << 10;

pub struct Gate {
    client: Client,
    /// By a digest of the token and the path, with the time of the review.
    allowed: Mutex<HashMap<String, Instant>>,
    reviews: Semaphore,
}

impl Gate {
    pub fn new(client: Client) -> Arc<Self> {
        Arc::new(Self { client, allowed: Mutex::default(), reviews: Semaphore::new(CONCURRENT_REVIEWS) })
    }

    async fn admit(&self, token: &str, path: &str) -> Result<(), Refusal> {
        let key = sha256(format!("{token} {path}").as_bytes());
        let allowed = || self.allowed.lock().unwrap_or_else(PoisonError::into_inner);
        if allowed().get(&key).is_some_and(|reviewed| reviewed.elapsed() < REMEMBERED) {
            return Ok(());
        }
        let _slot = self.reviews.try_acquire().map_err(|_| Refusal::busy())?;
        self.review(token, path).await?;
        let mut allowed = allowed();
        if allowed.len() >= MAX_REMEMBERED {
            allowed.clear();
        }
        allowed.insert(key, Instant::now());
        Ok(())
    }

    async fn review(&self, token: &str, path: &str) -> Result<(), Refusal> {
        let failed = |error: kube::Error| {
            tracing::warn!(error = describe(&error), "cannot review a caller's access");
            Refusal::unavailable("Kubernetes could not be asked about this token; see Larch's log")
        };
        let spec = TokenReviewSpec { token: Some(token.to_owned()), audiences: None };
        let review = TokenReview { spec, ..TokenReview::default() };
        let review = deadline(Api::all(self.client.clone()).create(&PostParams::default(), &review)).await;
        let status = review.map_err(failed)?.status.filter(|status| status.authenticated == Some(true));
        let user = status
            .and_then(|status| status.user)
            .ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, "Kubernetes does not accept this token"))?;

        let spec = SubjectAccessReviewSpec {
            user: user.username.clone(),
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            // No route changes anything, so `get` covers the one that takes a POST too.
            non_resource_attributes: Some(NonResourceAttributes {
                path: Some(path.to_owned()),
                verb: Some("get".to_owned()),
            }),
            resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let review = deadline(Api::all(self.client.clone()).create(&PostParams::default(), &review)).await;
        if review.map_err(failed)?.status.is_some_and(|status| status.allowed) {
            return Ok(());
        }
        let user = user.username.unwrap_or_default();
        Err(Refusal::new(
            StatusCode::FORBIDDEN,
            format!("user {user} may not get {path}; bind a ClusterRole that has it under nonResourceURLs"),
        ))
    }
}

/// The path for which a caller needs `get`. Kubernetes' role `system:discovery` gives every user and service
/// account `/api/*`, so Larch's routes there are reviewed below `/ws/v1`, which readers are granted.
fn reviewed_path(path: &str) -> String {
    if path.starts_with("/api") { format!("/ws/v1{path}") } else { path.to_owned() }
}

pub async fn require_token(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let token = (request.headers().get(header::AUTHORIZATION))
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && token.len() <= MAX_TOKEN_BYTES);
    let outcome = match token {
        Some((_, token)) => gate.admit(token.trim(), &reviewed_path(request.uri().path())).await,
        None => Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "send a Kubernetes token as Authorization: Bearer TOKEN",
        )),
    };
    let Err(refusal) = outcome else { return next.run(request).await };
    let mut response = refusal.into_response();
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// Without this, a web site whose name resolves to loopback could read a forwarded port through a browser.
pub async fn require_local_host(request: Request, next: Next) -> Result<Response, Refusal> {
    match request.headers().get(header::HOST) {
        Some(host) if !is_local(host) => Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "this listener answers only to localhost or an IP address; use --public-listen to serve a name",
        )),
        _ => Ok(next.run(request).await),
    }
}

fn is_local(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_localhost_and_addresses_are_local() {
        let local = |host| is_local(&HeaderValue::from_static(host));
        assert!(local("localhost:9080") && local("127.0.0.1") && local("[::1]:80"));
        assert!(!local("localhost.example.com") && !local(""));
    }
}
