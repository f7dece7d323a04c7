//! The TLS server, and the envelope of an admission review.

use std::{
    io,
    net::TcpListener,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::post,
};
use axum_server::{
    Handle,
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use kube::core::{
    DynamicObject,
    admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};

use super::{
    identity::{self, Rules},
    validate::{self, Validator},
};
use crate::cluster::Shared;

/// The API server takes no request above 3 MiB, and the review of an update holds two objects.
const MAX_REVIEW_BYTES: usize = 7 << 20;
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

/// Objects are decoded later, so that a bad one is refused with its reason instead of failing the call.
pub type Request = AdmissionRequest<DynamicObject>;
type Review = Json<AdmissionReview<DynamicObject>>;

struct Context {
    shared: Shared,
    validator: Arc<Validator>,
}

pub async fn serve(
    listener: TcpListener,
    tls: RustlsConfig,
    shared: Shared,
    validator: Arc<Validator>,
) -> io::Result<()> {
    let shutdown = shared.shutdown.clone();
    let router = Router::new()
        .route(validate::PATH, post(validate))
        .route(identity::PATH, post(stamp))
        .layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
        .layer(map_response(name_the_limit))
        .with_state(Arc::new(Context { shared, validator }));
    let handle = Handle::new();
    let server = axum_server::from_tcp(listener)?
        .acceptor(RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor::new()))
        .handle(handle.clone())
        .serve(router.into_make_service());
    tokio::pin!(server);
    if let Some(ended) = shutdown.run_until_cancelled(&mut server).await {
        return ended;
    }
    handle.graceful_shutdown(Some(SHUTDOWN_GRACE));
    server.await
}

async fn name_the_limit(response: Response) -> Response {
    if response.status() != StatusCode::PAYLOAD_TOO_LARGE {
        return response;
    }
    let message = format!("the review is larger than the limit of {} MiB", MAX_REVIEW_BYTES >> 20);
    (response.status(), message).into_response()
}

async fn validate(State(context): State<Arc<Context>>, review: Review) -> Result<Review, StatusCode> {
    context.answer(review, async |request| context.validator.review(request).await).await
}

async fn stamp(State(context): State<Arc<Context>>, review: Review) -> Result<Review, StatusCode> {
    context.answer(review, async |request| identity::review(&Rules::of(&context.shared), request)).await
}

impl Context {
    async fn answer(
        &self,
        Json(review): Review,
        decide: impl AsyncFnOnce(&Request) -> AdmissionResponse,
    ) -> Result<Review, StatusCode> {
        let started = Instant::now();
        let request: Request = review.try_into().map_err(|_| StatusCode::BAD_REQUEST)?;
        let response = decide(&request).await;
        let stats = &self.shared.stats;
        stats.review_seconds.observe(started.elapsed().as_secs_f64());
        if response.allowed { &stats.reviews_allowed } else { &stats.reviews_denied }.inc();
        Ok(Json(response.into_review()))
    }
}
