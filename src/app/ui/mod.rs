//! What is served over HTTP to those who watch: the page, its API, health and metrics. All of it only reads.

mod access;
mod admin_queries;
mod api;
mod audit_metrics;
mod backend;
mod metrics;
mod page;
mod query;
mod redact;
mod samples;
mod worker_routes;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderName, HeaderValue};
use axum::response::Response;
use tokio::net::TcpListener;

use self::access::AccessControl;
pub(crate) use self::admin_queries::inquiries;
pub(crate) use self::audit_metrics::AuditMetrics;
pub(crate) use self::backend::{ApiBackend, InProcessWorker, Relay};
pub(crate) use self::query::{ApiError, ApiQuery, QueryKind};
use crate::base::{Error, Result};

/// With these, the page loads and runs nothing from elsewhere, and no other site can frame it or embed an answer.
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// Serves for as long as the runtime lives. Gives the address, whose port may have been 0.
pub(crate) async fn serve_worker(
    address: SocketAddr,
    token: Option<String>,
    own: Arc<InProcessWorker>,
    fix: &str,
) -> Result<SocketAddr> {
    let guard = Arc::new(AccessControl::new(address, token).accepting_tickets());
    let routes =
        worker_routes::routes(own.progress(), guard.clone()).merge(api::routes(own, guard));
    let address = listen(address, routes.merge(page::routes()), fix).await?;
    tracing::info!("serving http://{address}/metrics");
    tracing::info!("the page is at http://{address}/");
    Ok(address)
}

/// The same for the workers of other processes.
pub(crate) async fn serve_relay(address: SocketAddr, relay: Relay) -> Result<SocketAddr> {
    let guard = Arc::new(AccessControl::new(address, relay.token.clone()));
    listen(
        address,
        api::routes(Arc::new(relay), guard).merge(page::routes()),
        "Give another --http",
    )
    .await
}

async fn listen(address: SocketAddr, routes: Router, fix: &str) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| Error::fatal(format!("cannot listen on {address}: {error}. {fix}")))?;
    let address = listener.local_addr()?;
    let shield = async |mut response: Response| {
        let headers = HEADERS
            .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
        response.headers_mut().extend(headers);
        response
    };
    tokio::spawn(
        axum::serve(listener, routes.layer(axum::middleware::map_response(shield))).into_future(),
    );
    Ok(address)
}

/// A metric's name without `rainband_`, its labels and its help.
#[cfg(test)]
pub(crate) type Described = (&'static str, &'static [&'static str], &'static str);

/// Those of a worker, and those of `audit --every`.
#[cfg(test)]
pub(crate) fn described_metrics() -> [Vec<Described>; 2] {
    [metrics::described().collect(), audit_metrics::described().collect()]
}
