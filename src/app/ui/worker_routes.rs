//! The routes that a worker serves and `topology ui` does not: `/healthz` and `/readyz` for probes,
//! `/metrics` for Prometheus, and `/status` and the route of `lag_route` for supervisors and
//! `topology status`. Callers without access to record contents get redacted errors.
//!
//! No route refuses a caller. `/healthz` fails only while a call into a component hangs, so an
//! outage of a server does not get the worker restarted.

use std::sync::Arc;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use super::access::AccessControl;
use super::{api, lag_route, metrics, redact};
use crate::engine::WorkerProgress;

type RouteState = State<(Arc<WorkerProgress>, Arc<AccessControl>)>;

pub(super) fn routes(progress: Arc<WorkerProgress>, access: Arc<AccessControl>) -> Router {
    Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(render_metrics))
        .route("/status", get(status))
        .route(lag_route::PATH, get(unowned_lag))
        .with_state((progress, access))
}

async fn health(State((progress, _)): RouteState) -> impl IntoResponse {
    match progress.status().unhealthy {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}

async fn readiness(State((progress, access)): RouteState, headers: HeaderMap) -> impl IntoResponse {
    let Some(mut why) = progress.status().unready else {
        return (StatusCode::OK, "ready\n".to_owned());
    };
    if access.admit(&headers, None).is_err() {
        redact::hide(&mut why);
    }
    (StatusCode::SERVICE_UNAVAILABLE, why + "\n")
}

async fn render_metrics(State((progress, _)): RouteState) -> impl IntoResponse {
    metrics::render(&progress.status())
}

async fn status(
    State((progress, access)): RouteState,
    headers: HeaderMap,
    query: RawQuery,
) -> impl IntoResponse {
    let mut status = progress.status();
    let parameters = api::parameters(query);
    let ticket = parameters.get("ticket").map(|ticket| (&**ticket, "status"));
    if access.admit(&headers, ticket).is_err() {
        redact::hide_in_status(&mut status);
    }
    (
        [(header::CONTENT_TYPE, "application/json")],
        serde_json::to_string(&status).unwrap_or_default(),
    )
}

async fn unowned_lag(State((progress, _)): RouteState, query: RawQuery) -> impl IntoResponse {
    let partitions = lag_route::answer(&progress, &api::parameters(query)).await;
    (
        [(header::CONTENT_TYPE, "application/json")],
        serde_json::to_string(&partitions).unwrap_or_default(),
    )
}
