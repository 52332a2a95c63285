//! What can be asked about a topology, besides its overview.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::base::Error;

pub(super) type Parameters = BTreeMap<String, String>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum QueryKind {
    Series,
    Files,
    Tap,
    DeadLetters,
    Trace,
    Audit,
}

#[derive(Clone)]
pub(crate) struct ApiQuery {
    pub kind: QueryKind,
    pub parameters: Parameters,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ApiError {
    pub status: u16,
    pub error: String,
}

impl QueryKind {
    const NAMES: [(Self, &str); 6] = [
        (Self::Series, "series"),
        (Self::Files, "files"),
        (Self::Tap, "tap"),
        (Self::DeadLetters, "dead-letters"),
        (Self::Trace, "trace"),
        (Self::Audit, "audit"),
    ];

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::NAMES.into_iter().find(|&(_, own)| own == name).map(|(kind, _)| kind)
    }

    pub(super) fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// Whether its answer may quote a record, or takes work of the servers.
    pub(super) fn is_guarded(self) -> bool {
        !matches!(self, Self::Series | Self::Files)
    }

    /// Whether each worker knows a part of the answer. Otherwise any knows all.
    pub(super) fn needs_all_workers(self) -> bool {
        matches!(self, Self::Series | Self::Files | Self::Tap)
    }
}

impl ApiQuery {
    /// How long a worker takes at most over an audit and the like.
    pub(super) const ADMIN_TIMEOUT: Duration = Duration::from_secs(50);

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(|text| &**text).filter(|text| !text.is_empty())
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, ApiError> {
        let wrong = |_| ApiError::bad(format!("`{name}` must be a whole number"));
        self.text(name).map(|text| text.parse().map_err(wrong)).transpose()
    }
}

impl ApiError {
    pub(super) fn new(status: StatusCode, why: impl ToString) -> Self {
        Self { status: status.as_u16(), error: why.to_string() }
    }

    pub(super) fn bad(why: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    pub(super) fn unknown(why: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, why)
    }

    pub(super) fn failed(why: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, why)
    }

    /// Whether the same question may get an answer later.
    pub fn is_temporary(&self) -> bool {
        matches!(self.status, 429 | 503)
    }

    pub fn into_error(self) -> Error {
        if self.status == 400 { Error::settings(self.error) } else { Error::fatal(self.error) }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        if error.is_in_settings() { Self::bad(error) } else { Self::failed(error) }
    }
}
