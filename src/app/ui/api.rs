//! The JSON API of docs/operations/watching.md.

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

#[derive(Clone)]
struct Api {
    fleet: Arc<dyn ApiBackend>,
    guard: Arc<AccessControl>,
}

pub(super) fn routes(fleet: Arc<dyn ApiBackend>, guard: Arc<AccessControl>) -> Router {
    Router::new()
        .route("/api/topologies", get(list))
        .route("/api/topologies/{name}", get(overview))
        .route("/api/topologies/{name}/{kind}", get(detail))
        .with_state(Api { fleet, guard })
}

pub(super) fn parameters(RawQuery(query): RawQuery) -> Parameters {
    url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect()
}

/// `kubectl` drops the body of a failure, so a relay gets that as a success.
async fn respond(
    is_relayed: bool,
    work: impl FnOnce() -> Result<Value, ApiError> + Send + 'static,
) -> Response {
    let answer = tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| Err(ApiError::failed(error)));
    let failure = answer
        .as_ref()
        .err()
        .filter(|_| !is_relayed)
        .and_then(|no| StatusCode::from_u16(no.status).ok());
    let body = answer.unwrap_or_else(|error| json!(error)).to_string();
    (failure.unwrap_or(StatusCode::OK), [(header::CONTENT_TYPE, "application/json")], body)
        .into_response()
}

impl Api {
    fn overview(&self, name: &str, headers: &HeaderMap) -> Result<Overview, ApiError> {
        let mut overview = self.fleet.overview(name)?;
        if self.guard.admit(headers, None).is_err() {
            redact::hide_in_overview(&mut overview);
        }
        Ok(overview)
    }
}

async fn list(State(api): State<Api>, headers: HeaderMap) -> Response {
    let list = move || {
        let brief = |name: &String| match api.overview(name, &headers) {
            Ok(overview) => {
                let mut brief = json!(overview);
                let is_detail = |field: &str| matches!(field, "components" | "workers");
                brief
                    .as_object_mut()
                    .into_iter()
                    .for_each(|all| all.retain(|field, _| !is_detail(field)));
                brief
            }
            Err(error) => json!({ "name": name, "state": "unknown", "error": error.error }),
        };
        Ok(json!({ "topologies": in_parallel(&api.fleet.names()?, brief) }))
    };
    respond(false, list).await
}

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
        }
        Ok(json!(overview))
    };
    respond(false, overview).await
}

async fn detail(
    State(api): State<Api>,
    Path((name, kind)): Path<(String, String)>,
    headers: HeaderMap,
    query: RawQuery,
) -> Response {
    let parameters = parameters(query);
    respond(parameters.contains_key("relayed"), move || {
        let kind = QueryKind::named(&kind)
            .ok_or_else(|| ApiError::unknown(format!("there is no `{kind}`")))?;
        if kind.is_guarded() {
            api.guard
                .admit(&headers, parameters.get("ticket").map(|ticket| (&**ticket, kind.name())))?;
        }
        api.fleet.answer(&name, &ApiQuery { kind, parameters })
    })
    .await
}
