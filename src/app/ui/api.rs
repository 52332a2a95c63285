//! The routes under `/api/topologies`, which docs/reference/monitoring.md describes. Both a worker
//! and `topology ui` serve them. The page calls them, and `topology ui` calls those of the workers.
//!
//! The handlers check access, and leave the work to an `ApiBackend`, which checks none. Taps,
//! audits, traces and dead letters are refused to a caller that `access` does not admit. That
//! caller gets overviews with redacted errors, the time series, and files with redacted folders.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde_json::{Value, json};

use super::access::AccessControl;
use super::query::{ApiError, ApiQuery, Parameters, QueryKind};
use super::{ApiBackend, redact};
use crate::app::deploy::{Overview, in_parallel};
use crate::base::cancellation::Cancellation;

/// The state of the handlers.
#[derive(Clone)]
struct Api {
    backend: Arc<dyn ApiBackend>,
    access: Arc<AccessControl>,
}

pub(super) fn routes(backend: Arc<dyn ApiBackend>, access: Arc<AccessControl>) -> Router {
    Router::new()
        .route("/api/topologies", get(list))
        .route("/api/topologies/{name}", get(overview))
        .route("/api/topologies/{name}/{kind}", get(detail))
        .with_state(Api { backend, access })
}

pub(super) fn parameters(RawQuery(query): RawQuery) -> Parameters {
    url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect()
}

/// Runs `work` on a blocking thread, and turns its result into a JSON response.
///
/// `kubectl` discards the body of an error response. So a relayed request gets status 200 even for
/// an error, and the relay reads the real status from the body.
async fn respond(
    is_relayed: bool,
    work: impl FnOnce() -> Result<Value, ApiError> + Send + 'static,
) -> Response {
    let joined = tokio::task::spawn_blocking(work).await;
    let result = joined.unwrap_or_else(|error| Err(ApiError::unavailable(error)));
    let status = match &result {
        Err(error) if !is_relayed => StatusCode::from_u16(error.status).unwrap_or(StatusCode::OK),
        _ => StatusCode::OK,
    };
    let body = result.unwrap_or_else(|error| json!(error)).to_string();
    (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}

impl Api {
    /// Returns a topology's overview, redacted unless the caller may see record contents.
    fn overview(&self, name: &str, headers: &HeaderMap) -> Result<Overview, ApiError> {
        let mut overview = self.backend.overview(name)?;
        if self.access.admit(headers, None).is_err() {
            redact::hide_in_overview(&mut overview);
        }
        Ok(overview)
    }
}

/// Lists the overviews of all topologies, without their components, workers and partitions.
async fn list(State(api): State<Api>, headers: HeaderMap) -> Response {
    let list = move || {
        let summary = |name: &String| match api.overview(name, &headers) {
            Ok(overview) => {
                let mut summary = json!(overview);
                if let Some(fields) = summary.as_object_mut() {
                    fields.retain(|field, _| {
                        !matches!(field.as_str(), "components" | "workers" | "partitions")
                    });
                }
                summary
            }
            Err(error) => json!({ "name": name, "state": "unknown", "error": error.message }),
        };
        Ok(json!({ "topologies": in_parallel(&api.backend.names()?, summary) }))
    };
    respond(false, list).await
}

/// Returns one overview. Partitions may be many, so they are included only with `?partitions=yes`.
async fn overview(
    State(api): State<Api>,
    Path(name): Path<String>,
    headers: HeaderMap,
    query: RawQuery,
) -> Response {
    let overview = move || {
        let parameters = parameters(query);
        let mut overview = api.overview(&name, &headers)?;
        if parameters.get("partitions").is_none_or(|wanted| wanted != "yes") {
            let statuses = overview.workers.iter_mut().filter_map(|worker| worker.status.as_mut());
            statuses.for_each(|status| status.partitions.clear());
            overview.partitions.clear();
        }
        Ok(json!(overview))
    };
    respond(false, overview).await
}

/// Answers an `ApiQuery`.
async fn detail(
    State(api): State<Api>,
    Path((name, kind)): Path<(String, String)>,
    headers: HeaderMap,
    query: RawQuery,
) -> Response {
    let parameters = parameters(query);
    // The server drops this future, and with it the guard, when the caller closes the connection.
    let (cancellation, _guard) = Cancellation::with_guard();
    respond(parameters.contains_key("relayed"), move || {
        let kind = QueryKind::from_name(&kind)
            .ok_or_else(|| ApiError::not_found(format!("there is no `{kind}`")))?;
        let ticket = parameters.get("ticket").map(|ticket| (&**ticket, kind.name()));
        let admission = api.access.admit(&headers, ticket);
        let hides_folders = kind == QueryKind::Files && admission.is_err();
        if kind.needs_authorization() {
            admission?;
        }
        let mut answer = api.backend.answer(&name, &ApiQuery { kind, parameters, cancellation })?;
        if hides_folders {
            redact::hide_in_files(&mut answer);
        }
        Ok(answer)
    })
    .await
}
