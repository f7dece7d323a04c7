//! The web page. Its three files are part of the binary, and it reads only `/api/v1`.

use std::sync::Arc;

use axum::{Router, routing::get};

use super::{Context, reply::typed};

pub fn routes() -> Router<Arc<Context>> {
    let file = |content_type, text: &'static str| get(async move || typed(content_type, text));
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("web/index.html")))
        .route("/page.js", file("text/javascript; charset=utf-8", include_str!("web/page.js")))
        .route("/page.css", file("text/css; charset=utf-8", include_str!("web/page.css")))
}
