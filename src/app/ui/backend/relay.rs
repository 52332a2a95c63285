use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::ApiBackend;
use crate::app::deploy::{
    Deployment, Overview, Platform, STATUS_TIMEOUT, WorkerState, host, in_parallel,
};
use crate::app::ui::access::ticket;
use crate::app::ui::query::{ApiError, ApiQuery, QueryKind};
use crate::app::ui::samples::MAX_WAIT;
use crate::base::Result;
use crate::connectors::http::caller::TOKEN_VARIABLE;
use crate::engine::Status;
use crate::topology::check_name;

/// However many pages are open, the workers are asked for their status only this often.
const OVERVIEW_TTL: Duration = Duration::from_millis(800);

/// Workers in other processes.
pub(crate) struct Relay {
    reach: WorkerLocation,
    pub token: Option<String>,
    overviews: Mutex<BTreeMap<String, (Instant, Overview)>>,
}

enum WorkerLocation {
    Submitted(Box<dyn Platform>),
    /// The `worker.http` of one worker.
    Address(String),
}

impl Relay {
    pub fn submitted(platform: Box<dyn Platform>) -> Self {
        Self::new(WorkerLocation::Submitted(platform))
    }

    pub fn at(address: String) -> Self {
        Self::new(WorkerLocation::Address(address))
    }

    fn new(reach: WorkerLocation) -> Self {
        let token = std::env::var(TOKEN_VARIABLE).ok().map(|token| token.trim().to_owned());
        Self { reach, token: token.filter(|token| !token.is_empty()), overviews: Mutex::default() }
    }

    fn deployment(&self, name: &str) -> Result<Deployment, ApiError> {
        check_name(name).map_err(|why| ApiError::bad(format!("the {why}")))?;
        match &self.reach {
            WorkerLocation::Submitted(platform) => {
                platform.deployment(name)?.ok_or_else(|| ApiError::unknown(platform.unknown(name)))
            }
            WorkerLocation::Address(address) => Ok(Deployment::standalone(Some(address.clone()))),
        }
    }

    fn fetch(
        &self,
        worker: &WorkerState,
        path: &str,
        query: &[(&str, &str)],
        timeout: Duration,
    ) -> Result<Vec<u8>> {
        let ticket = self.token.as_ref().and_then(|token| ticket(token, path.rsplit('/').next()?));
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .extend_pairs(ticket.map(|ticket| ("ticket", ticket)))
            .finish();
        let path = format!("{path}?{query}");
        match &self.reach {
            WorkerLocation::Submitted(platform) => platform.fetch(worker, &path, timeout),
            WorkerLocation::Address(address) => host::fetch(address, &path, timeout),
        }
    }

    fn status(&self, worker: &WorkerState) -> Result<Status> {
        crate::app::deploy::fetch_status(|path, timeout| self.fetch(worker, path, &[], timeout))
    }

    fn ask(&self, worker: &WorkerState, name: &str, query: &ApiQuery) -> Result<Value, ApiError> {
        let timeout = STATUS_TIMEOUT
            + match query.kind {
                QueryKind::Series | QueryKind::Files => Duration::ZERO,
                QueryKind::Tap => MAX_WAIT,
                QueryKind::DeadLetters | QueryKind::Trace | QueryKind::Audit => {
                    ApiQuery::ADMIN_TIMEOUT
                }
            };
        let given = query.parameters.iter().map(|(name, value)| (&**name, &**value));
        let passed = given.filter(|(name, _)| !matches!(*name, "ticket" | "worker" | "relayed"));
        let path = format!("/api/topologies/{name}/{}", query.kind.name());
        let query = Vec::from_iter(passed.chain([("relayed", "yes")]));
        let answer = self.fetch(worker, &path, &query, timeout)?;
        match serde_json::from_slice::<ApiError>(&answer) {
            // No token that a browser gives would get to the worker.
            Ok(ApiError { status: 401, .. }) => Err(ApiError::new(
                StatusCode::FORBIDDEN,
                format!(
                    "the token is missing or wrong; start this command with that of `{name}` in {TOKEN_VARIABLE}"
                ),
            )),
            Ok(error) => Err(error),
            Err(_) => serde_json::from_slice(&answer).map_err(ApiError::failed),
        }
    }

    /// A worker that cannot answer leaves a gap, and is named.
    fn ask_all(
        &self,
        workers: &[WorkerState],
        name: &str,
        query: &ApiQuery,
    ) -> Result<Value, ApiError> {
        let answers = in_parallel(workers, |worker| (worker, self.ask(worker, name, query)));
        if let Some((_, Err(error))) = answers.first()
            && answers.iter().all(|(_, answer)| answer.is_err())
        {
            return Err(error.clone());
        }
        let part = |(worker, answer): (&WorkerState, Result<Value, ApiError>)| match answer {
            Ok(answer) => {
                let mut part = answer["workers"][0].as_object().cloned().unwrap_or_default();
                part.insert("id".to_owned(), json!(worker.id));
                part.into()
            }
            Err(error) => json!({ "id": worker.id, "items": [], "error": error.error }),
        };
        Ok(json!({ "workers": Value::from_iter(answers.into_iter().map(part)) }))
    }
}

impl ApiBackend for Relay {
    fn names(&self) -> Result<Vec<String>, ApiError> {
        match &self.reach {
            WorkerLocation::Submitted(platform) => Ok(platform.names()?),
            WorkerLocation::Address(address) => {
                let status = self.status(&WorkerState::default());
                Ok(vec![status.map_err(|error| error.context(address))?.name])
            }
        }
    }

    fn overview(&self, name: &str) -> Result<Overview, ApiError> {
        let mut known = self.overviews.lock();
        known.retain(|_, (time, _)| time.elapsed() < OVERVIEW_TTL);
        if let Some((_, overview)) = known.get(name) {
            return Ok(overview.clone());
        }
        drop(known);
        let overview = Overview::gather(name, self.deployment(name)?, |worker| self.status(worker));
        self.overviews.lock().insert(name.to_owned(), (Instant::now(), overview.clone()));
        Ok(overview)
    }

    fn answer(&self, name: &str, query: &ApiQuery) -> Result<Value, ApiError> {
        let mut workers = self.deployment(name)?.workers;
        if let Some(id) =
            query.text("worker").filter(|id| workers.iter().all(|worker| worker.id != *id))
        {
            return Err(ApiError::unknown(format!("`{name}` has no worker {id}")));
        }
        workers.retain(|worker| {
            worker.address.is_some() && query.text("worker").is_none_or(|id| id == worker.id)
        });
        let none = || {
            ApiError::failed(format!(
                "no worker of `{name}` is there to ask; see `topology status {name}`"
            ))
        };
        if query.kind.needs_all_workers() && !workers.is_empty() {
            return self.ask_all(&workers, name, query);
        }
        let answering = workers.iter().find(|worker| self.status(worker).is_ok());
        self.ask(answering.ok_or_else(none)?, name, query)
    }
}
