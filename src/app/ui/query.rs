//! The request and error types of `/api/topologies/{name}/{kind}`, shared by the routes, the
//! backends and the commands that call a backend directly.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::base::Error;
use crate::base::cancellation::Cancellation;

/// The parameters of a query string, by name.
pub(super) type Parameters = BTreeMap<String, String>;

/// What a query asks for. This is the last segment of its path.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum QueryKind {
    /// Recent throughput and lag over time.
    Series,
    /// Recently published files.
    Files,
    /// Sample records from a stream.
    Tap,
    DeadLetters,
    Trace,
    Audit,
    /// The totals of `DeadLetters`, which are cheap to poll and quote no record.
    DeadLetterCount,
}

/// A request for details about a topology, other than its overview.
#[derive(Clone)]
pub(crate) struct ApiQuery {
    pub kind: QueryKind,
    pub parameters: Parameters,
    /// Cancelled when the caller closes its connection.
    pub cancellation: Cancellation,
}

/// An error response, with its HTTP status. It is also the response's JSON body.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ApiError {
    pub status: u16,
    #[serde(rename = "error")]
    pub message: String,
    /// Whether a worker has refused the token of the relay in this process.
    #[serde(skip)]
    pub is_token_refused: bool,
}

impl QueryKind {
    /// In the order of the variants, because `name` indexes it.
    const NAMES: [(Self, &str); 7] = [
        (Self::Series, "series"),
        (Self::Files, "files"),
        (Self::Tap, "tap"),
        (Self::DeadLetters, "dead-letters"),
        (Self::Trace, "trace"),
        (Self::Audit, "audit"),
        (Self::DeadLetterCount, "dead-letter-count"),
    ];

    pub(super) fn from_name(name: &str) -> Option<Self> {
        Self::NAMES.into_iter().find(|&(_, known)| known == name).map(|(kind, _)| kind)
    }

    pub(super) fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// Whether `access` must admit the caller, because the response may quote a record or puts load
    /// on servers.
    pub(super) fn needs_authorization(self) -> bool {
        !matches!(self, Self::Series | Self::Files | Self::DeadLetterCount)
    }

    /// Whether each worker has only part of the response. Otherwise any one worker can answer.
    pub(super) fn needs_all_workers(self) -> bool {
        matches!(self, Self::Series | Self::Files | Self::Tap)
    }
}

impl ApiQuery {
    /// The longest that a worker spends on an audit, a trace or a list of dead letters.
    pub(super) const ADMIN_TIMEOUT: Duration = Duration::from_secs(50);

    /// Returns a query that has no parameters and is never cancelled.
    pub(super) fn without_parameters(kind: QueryKind) -> Self {
        Self { kind, parameters: Parameters::new(), cancellation: Cancellation::default() }
    }

    /// Returns a parameter. An empty value counts as missing.
    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(|text| &**text).filter(|text| !text.is_empty())
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, ApiError> {
        let not_a_number = |_| ApiError::bad_request(format!("`{name}` must be a whole number"));
        self.text(name).map(|text| text.parse().map_err(not_a_number)).transpose()
    }
}

impl ApiError {
    pub(super) fn new(status: StatusCode, why: impl ToString) -> Self {
        Self { status: status.as_u16(), message: why.to_string(), is_token_refused: false }
    }

    pub(super) fn bad_request(why: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    pub(super) fn not_found(why: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, why)
    }

    pub(super) fn unavailable(why: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, why)
    }

    /// Whether the same query may succeed later.
    pub fn is_temporary(&self) -> bool {
        matches!(self.status, 429 | 503)
    }

    /// Converts to a command's error. A bad request becomes a settings error, for exit status 2.
    pub fn into_error(self) -> Error {
        if self.status == 400 { Error::settings(self.message) } else { Error::fatal(self.message) }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        if error.is_in_settings() { Self::bad_request(error) } else { Self::unavailable(error) }
    }
}
