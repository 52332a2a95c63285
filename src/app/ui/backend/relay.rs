//! The backend for workers in other processes, which it queries over HTTP. `topology ui`, `top`,
//! `tap`, `status` and `list` all use it.
//!
//! Series, files and taps go to all workers, or to the one that the `worker` parameter names. An
//! audit, a trace or a list of dead letters goes to the first worker that answers. The relay never
//! sends its token, but a signed ticket that is valid once; see `ui::access`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::ApiBackend;
use crate::app::deploy::{
    CommandLines, Deployment, Overview, Platform, STATUS_TIMEOUT, WorkerState, host, in_parallel,
};
use crate::app::ui::access::ticket;
use crate::app::ui::dead_letter_count::DeadLetterCount;
use crate::app::ui::lag_route;
use crate::app::ui::query::{ApiError, ApiQuery, QueryKind};
use crate::app::ui::samples::MAX_WAIT;
use crate::base::Result;
use crate::base::cancellation::Cancellation;
use crate::connectors::http::caller::TOKEN_VARIABLE;
use crate::engine::Status;
use crate::engine::observe::status::PartitionStatus;
use crate::spi::source::Assignment;
use crate::topology::check_name;

/// How long an overview is cached, so that more open pages cause no more requests to the workers.
const OVERVIEW_TTL: Duration = Duration::from_millis(800);

/// Forwards API queries to workers, and combines their responses.
pub(crate) struct Relay {
    location: WorkerLocation,
    /// The token from `RAINBAND_TOKEN`, which signs the tickets sent to workers; see `ui::access`.
    pub token: Option<String>,
    /// The cached overview of each topology, and when it was gathered.
    overviews: Mutex<BTreeMap<String, (Instant, Overview)>>,
}

/// Where a relay finds its workers.
enum WorkerLocation {
    Submitted(Box<dyn Platform>),
    /// The `worker.http` address of a single worker.
    Address(String),
}

impl Relay {
    pub fn submitted(platform: Box<dyn Platform>) -> Self {
        Self::new(WorkerLocation::Submitted(platform))
    }

    pub fn at(address: String) -> Self {
        Self::new(WorkerLocation::Address(address))
    }

    fn new(location: WorkerLocation) -> Self {
        // A token that is not UTF-8 must not count as no token, which would admit more callers.
        let token = std::env::var_os(TOKEN_VARIABLE);
        let token = token.map(|token| token.to_string_lossy().trim().to_owned());
        Self {
            location,
            token: token.filter(|token| !token.is_empty()),
            overviews: Mutex::default(),
        }
    }

    /// Whether the workers refuse this relay's token, or its lack of one.
    pub fn is_token_refused(&self, name: &str) -> bool {
        // A worker checks the token before it finds that the query names no component.
        self.answer(name, &ApiQuery::without_parameters(QueryKind::Tap))
            .is_err_and(|error| error.is_token_refused)
    }

    /// Returns the count of open dead letters. It is unknown if no worker can give it.
    pub fn dead_letter_count(&self, name: &str) -> DeadLetterCount {
        let answer =
            self.answer(name, &ApiQuery::without_parameters(QueryKind::DeadLetterCount)).ok();
        answer.and_then(|answer| serde_json::from_value(answer).ok()).unwrap_or_default()
    }

    fn deployment(&self, name: &str) -> Result<Deployment, ApiError> {
        check_name(name).map_err(|why| ApiError::bad_request(format!("the {why}")))?;
        match &self.location {
            WorkerLocation::Submitted(platform) => platform
                .deployment(name)?
                .ok_or_else(|| ApiError::not_found(platform.unknown(name))),
            WorkerLocation::Address(address) => Ok(Deployment::standalone(Some(address.clone()))),
        }
    }

    /// Sends a GET request to a worker, with a ticket if there is a token.
    fn fetch(
        &self,
        worker: &WorkerState,
        path: &str,
        query: &[(&str, &str)],
        timeout: Duration,
        cancellation: &Cancellation,
    ) -> Result<Vec<u8>> {
        let ticket = self.token.as_ref().and_then(|token| ticket(token, path.rsplit('/').next()?));
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .extend_pairs(ticket.map(|ticket| ("ticket", ticket)))
            .finish();
        let path = format!("{path}?{query}");
        match &self.location {
            WorkerLocation::Submitted(platform) => {
                platform.fetch(worker, &path, timeout, cancellation)
            }
            WorkerLocation::Address(address) => host::fetch(address, &path, timeout, cancellation),
        }
    }

    fn status(&self, worker: &WorkerState) -> Result<Status> {
        crate::app::deploy::fetch_status(|path, timeout| {
            self.fetch(worker, path, &[], timeout, &Cancellation::default())
        })
    }

    /// Asks `worker` for the lag of partitions that have no owner.
    fn look_up_lag(
        &self,
        worker: &WorkerState,
        partitions: &Assignment,
    ) -> Result<Vec<PartitionStatus>> {
        let parameters = lag_route::parameters(partitions);
        let parameters = Vec::from_iter(parameters.iter().map(|(name, value)| (&**name, &**value)));
        let cancellation = Cancellation::default();
        let answer =
            self.fetch(worker, lag_route::PATH, &parameters, STATUS_TIMEOUT, &cancellation)?;
        Ok(serde_json::from_slice(&answer)?)
    }

    /// Forwards `query` to one worker. The `relayed` parameter makes the worker send errors with
    /// status 200; see `api::respond`.
    fn ask(&self, worker: &WorkerState, name: &str, query: &ApiQuery) -> Result<Value, ApiError> {
        let timeout = STATUS_TIMEOUT
            + match query.kind {
                QueryKind::Series | QueryKind::Files | QueryKind::DeadLetterCount => Duration::ZERO,
                QueryKind::Tap => MAX_WAIT,
                QueryKind::DeadLetters | QueryKind::Trace | QueryKind::Audit => {
                    ApiQuery::ADMIN_TIMEOUT
                }
            };
        let given = query.parameters.iter().map(|(name, value)| (&**name, &**value));
        let forwarded = given.filter(|(name, _)| !matches!(*name, "ticket" | "worker" | "relayed"));
        let path = format!("/api/topologies/{name}/{}", query.kind.name());
        let parameters = Vec::from_iter(forwarded.chain([("relayed", "yes")]));
        let answer = self.fetch(worker, &path, &parameters, timeout, &query.cancellation)?;
        match serde_json::from_slice::<ApiError>(&answer) {
            // The worker refused the relay's own token. Return 403, because 401 would make the page
            // ask for a token that never reaches the worker.
            Ok(ApiError { status: 401, .. }) => {
                let why = format!(
                    "the token is missing or wrong; start this command with the token of `{name}` in {TOKEN_VARIABLE}"
                );
                Err(ApiError {
                    is_token_refused: true,
                    ..ApiError::new(StatusCode::FORBIDDEN, why)
                })
            }
            Ok(error) => Err(error),
            Err(_) => serde_json::from_slice(&answer).map_err(ApiError::unavailable),
        }
    }

    /// Forwards `query` to all workers in parallel. A worker that fails gets an entry with its
    /// error. The call fails only if every worker does.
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
            Err(error) => json!({ "id": worker.id, "items": [], "error": error.message }),
        };
        Ok(json!({ "workers": Value::from_iter(answers.into_iter().map(part)) }))
    }
}

impl ApiBackend for Relay {
    fn names(&self) -> Result<Vec<String>, ApiError> {
        match &self.location {
            WorkerLocation::Submitted(platform) => Ok(platform.names()?),
            WorkerLocation::Address(address) => {
                let status = self.status(&WorkerState::default());
                Ok(vec![status.map_err(|error| error.context(address))?.name])
            }
        }
    }

    fn overview(&self, name: &str) -> Result<Overview, ApiError> {
        let mut cache = self.overviews.lock();
        cache.retain(|_, (time, _)| time.elapsed() < OVERVIEW_TTL);
        if let Some((_, overview)) = cache.get(name) {
            return Ok(overview.clone());
        }
        drop(cache);
        let overview = Overview::gather(
            name,
            self.deployment(name)?,
            |worker| self.status(worker),
            |worker, partitions| self.look_up_lag(worker, partitions).unwrap_or_default(),
        );
        self.overviews.lock().insert(name.to_owned(), (Instant::now(), overview.clone()));
        Ok(overview)
    }

    fn answer(&self, name: &str, query: &ApiQuery) -> Result<Value, ApiError> {
        if query.kind.needs_all_workers() {
            let Deployment { mut workers, commands, .. } = self.deployment(name)?;
            check_worker(name, query, workers.iter())?;
            workers.retain(|worker| worker.address.is_some() && is_asked(worker, query));
            if workers.is_empty() {
                return Err(no_worker(name, &commands));
            }
            return self.ask_all(&workers, name, query);
        }
        // The overview shows which workers answer, and is cached while a page is open.
        let Overview { workers, commands, .. } = self.overview(name)?;
        check_worker(name, query, workers.iter().map(|worker| &worker.state))?;
        let answering = workers
            .iter()
            .find(|worker| worker.unreachable.is_none() && is_asked(&worker.state, query));
        self.ask(&answering.ok_or_else(|| no_worker(name, &commands))?.state, name, query)
    }
}

/// Whether the query's `worker` parameter is missing, or names this worker.
fn is_asked(worker: &WorkerState, query: &ApiQuery) -> bool {
    query.text("worker").is_none_or(|id| id == worker.id)
}

/// Fails if the query's `worker` parameter names none of `workers`.
fn check_worker<'a>(
    name: &str,
    query: &ApiQuery,
    mut workers: impl Iterator<Item = &'a WorkerState>,
) -> Result<(), ApiError> {
    match query.text("worker") {
        Some(id) if workers.all(|worker| worker.id != id) => {
            Err(ApiError::not_found(format!("`{name}` has no worker {id}")))
        }
        _ => Ok(()),
    }
}

fn no_worker(name: &str, commands: &CommandLines) -> ApiError {
    let status = commands.text("status");
    ApiError::unavailable(format!("no worker of `{name}` can be reached; see `{status}`"))
}
