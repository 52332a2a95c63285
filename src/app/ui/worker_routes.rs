//! What only a worker serves: health, readiness, metrics and its own status.

use std::sync::Arc;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use super::access::AccessControl;
use super::{api, metrics, redact};
use crate::engine::WorkerProgress;

type RouteState = State<(Arc<WorkerProgress>, Arc<AccessControl>)>;

pub(super) fn routes(progress: Arc<WorkerProgress>, guard: Arc<AccessControl>) -> Router {
    Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(figures))
        .route("/status", get(status))
        .with_state((progress, guard))
}

async fn health(State((progress, _)): RouteState) -> impl IntoResponse {
    match progress.status().unhealthy {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}

async fn readiness(State((progress, guard)): RouteState, headers: HeaderMap) -> impl IntoResponse {
    let Some(mut why) = progress.status().unready else {
        return (StatusCode::OK, "ready\n".to_owned());
    };
    if guard.admit(&headers, None).is_err() {
        redact::hide(&mut why);
    }
    (StatusCode::SERVICE_UNAVAILABLE, why + "\n")
}

async fn figures(State((progress, _)): RouteState) -> impl IntoResponse {
    metrics::render(&progress.status())
}

async fn status(
    State((progress, guard)): RouteState,
    headers: HeaderMap,
    query: RawQuery,
) -> impl IntoResponse {
    let mut status = progress.status();
    if guard
        .admit(&headers, api::parameters(query).get("ticket").map(|ticket| (&**ticket, "status")))
        .is_err()
    {
        redact::hide_in_status(&mut status);
    }
    (
        [(header::CONTENT_TYPE, "application/json")],
        serde_json::to_string(&status).unwrap_or_default(),
    )
}
