//! A state dump on demand.

use std::sync::Arc;

use axum::{extract::State, response::Response, routing::get};

use super::{
    Context,
    reply::{JSON, Refusal, encode_json, typed},
    routes::Routes,
};

pub fn add(routes: &mut Routes) {
    for path in ["/ws/v1/fullstatedump", "/debug/fullstatedump"] {
        let summary = "The engine's whole state, as `larch simulate` reads it";
        routes.handler::<serde_json::Map<String, serde_json::Value>>("get", path, summary, get(on_demand));
    }
}

async fn on_demand(State(context): State<Arc<Context>>) -> Result<Response, Refusal> {
    let prepare = async {
        let dump = context.ask(|engine, _| engine.dump()).await?;
        Ok(move || encode_json(dump))
    };
    Ok(typed(JSON, context.recent.get_or_make("dump".to_owned(), prepare).await?))
}
