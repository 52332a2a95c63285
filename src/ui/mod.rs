//! What a worker serves over HTTP: health, readiness, metrics and its status. All of it only reads.

mod findings;
mod metrics;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::net::TcpListener;

pub(crate) use self::findings::Findings;
use crate::component::{Error, Result};
use crate::runtime::Progress;

/// Serves for as long as the runtime lives. Gives the address, whose port may have been 0.
pub(crate) async fn serve(address: SocketAddr, progress: Arc<Progress>) -> Result<SocketAddr> {
    let routes = Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(figures))
        .route("/status", get(status));
    listen(address, routes.with_state(progress), "Set another `worker.http`").await
}

async fn listen(address: SocketAddr, routes: Router, fix: &str) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| Error::fatal(format!("cannot listen on {address}: {error}. {fix}")))?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    tracing::info!("serving http://{address}/metrics");
    Ok(address)
}

async fn health(State(progress): State<Arc<Progress>>) -> impl IntoResponse {
    match progress.status().unhealthy {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}

async fn readiness(State(progress): State<Arc<Progress>>) -> impl IntoResponse {
    match progress.status().unready {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}

async fn figures(State(progress): State<Arc<Progress>>) -> impl IntoResponse {
    metrics::render(&progress.status())
}

async fn status(State(progress): State<Arc<Progress>>) -> impl IntoResponse {
    let status = serde_json::to_string(&progress.status()).unwrap_or_default();
    ([(header::CONTENT_TYPE, "application/json")], status)
}
