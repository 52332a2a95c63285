//! The HTTP server for monitoring: the web page, its JSON API, health checks and metrics. Every
//! route is read-only.
//!
//! A worker serves all of these for itself, if `worker.http` or `local --ui` gives it an address.
//! `topology ui` serves the page and the API for the workers of other processes.
//!
//! - `page`: the static files. `api`: the JSON routes. `query`: the API's request and error types.
//! - `backend`: where the API gets its data, from this process or from other workers.
//! - `samples`, `sample_format`: taps. `admin_queries`: audits, traces and dead letters.
//! - `dead_letter_count`: the count of dead letters, which the page, `status` and `top` poll.
//! - `worker_routes`, `metrics`: `/healthz`, `/readyz`, `/status` and `/metrics` of a worker.
//! - `lag_route`: how the relay asks a worker for the lag of partitions that have no owner.
//! - `audit_metrics`: `/metrics` of `audit --every`.
//! - `access`, `redact`: who may see record contents, and what other callers get instead.

mod access;
mod admin_queries;
mod api;
mod audit_metrics;
mod backend;
mod dead_letter_count;
mod lag_route;
mod metrics;
mod page;
mod query;
mod redact;
mod sample_format;
mod samples;
mod worker_routes;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderName, HeaderValue, header};
use axum::response::Response;
use tokio::net::TcpListener;

use self::access::AccessControl;
pub(crate) use self::admin_queries::admin_query_channel;
pub(crate) use self::audit_metrics::AuditMetrics;
pub(crate) use self::backend::{ApiBackend, InProcessWorker, Relay};
pub(crate) use self::dead_letter_count::DeadLetterCount;
pub(crate) use self::query::{ApiError, ApiQuery, QueryKind};
use crate::base::{Error, Result};
use crate::connectors::http::caller::{TOKEN_VARIABLE, check_token};

/// Sent with every response, together with the page's content security policy. No other site can
/// then embed a response.
const SECURITY_HEADERS: [(&str, &str); 4] = [
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// Serves all routes for this process's worker, until the runtime ends. Returns the bound address,
/// which differs from `address` if its port is 0. `fix` is the advice to give if binding fails.
pub(crate) async fn serve_worker(
    address: SocketAddr,
    token: Option<String>,
    worker: Arc<InProcessWorker>,
    fix: &str,
) -> Result<SocketAddr> {
    let access = Arc::new(AccessControl::new(address, token).accepting_tickets());
    let routes =
        worker_routes::routes(worker.progress(), access.clone()).merge(api::routes(worker, access));
    let address = listen(address, routes.merge(page::routes()), fix).await?;
    tracing::info!("serving http://{address}/metrics");
    tracing::info!("the page is at http://{address}/");
    Ok(address)
}

/// Serves the page and the API for the workers that `relay` reaches. Returns the bound address.
pub(crate) async fn serve_relay(address: SocketAddr, relay: Relay) -> Result<SocketAddr> {
    if let Some(token) = &relay.token {
        check_token(token).map_err(|why| Error::settings(format!("{TOKEN_VARIABLE} {why}")))?;
    }
    let access = Arc::new(AccessControl::new(address, relay.token.clone()));
    listen(
        address,
        api::routes(Arc::new(relay), access).merge(page::routes()),
        "Give another --http",
    )
    .await
}

async fn listen(address: SocketAddr, routes: Router, fix: &str) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| Error::fatal(format!("cannot listen on {address}: {error}. {fix}")))?;
    let address = listener.local_addr()?;
    let add_headers = async |mut response: Response| {
        let headers = SECURITY_HEADERS
            .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
        response.headers_mut().extend(headers);
        response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, page::POLICY.clone());
        response
    };
    tokio::spawn(
        axum::serve(listener, routes.layer(axum::middleware::map_response(add_headers)))
            .into_future(),
    );
    Ok(address)
}

/// A metric's name without `rainband_`, its labels and its help text, for the reference page.
#[cfg(test)]
pub(crate) type Described = (&'static str, &'static [&'static str], &'static str);

/// Returns the metrics of a worker, and the metrics of `audit --every`.
#[cfg(test)]
pub(crate) fn described_metrics() -> [Vec<Described>; 2] {
    [metrics::described().collect(), audit_metrics::described().collect()]
}
