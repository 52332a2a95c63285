//! What a worker serves over HTTP: health, readiness, metrics and its status. All of it only reads.

mod metrics;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::component::{Error, Result};
use crate::runtime::Progress;

/// Serves for as long as the runtime lives. Gives the address, whose port may have been 0.
pub(crate) async fn serve(address: SocketAddr, progress: Arc<Progress>) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address).await.map_err(|error| {
        Error::fatal(format!("cannot listen on {address}: {error}. Set another `worker.http`"))
    })?;
    let address = listener.local_addr()?;
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(figures))
        .route("/status", get(status));
    tokio::spawn(axum::serve(listener, routes.with_state(progress)).into_future());
    Ok(address)
}

async fn readiness(State(progress): State<Arc<Progress>>) -> impl IntoResponse {
    match progress.status().unready {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}

async fn figures(State(progress): State<Arc<Progress>>) -> impl IntoResponse {
    let kind = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    (kind, metrics::render(&progress.status()))
}

async fn status(State(progress): State<Arc<Progress>>) -> impl IntoResponse {
    let status = serde_json::to_string(&progress.status()).unwrap_or_default();
    ([(header::CONTENT_TYPE, "application/json")], status)
}
