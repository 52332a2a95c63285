use std::any::Any;
use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures::FutureExt;

/// The result of a bolt, a sink or a topology's definition.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the engine does about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Replay the record with back-off, and reject it after `max_retries` replays.
    Retry,
    /// Send the record to the dead letters.
    Reject,
    /// The other side is down: try again in place, for ever, counting nothing.
    Unavailable,
    /// Stop the worker, which exits non-zero.
    Fatal,
}

/// A failure, and what to do about it. `?` turns any standard error into [`ErrorKind::Retry`].
// One pointer, so that each tuple's `Result` stays in a register.
#[derive(Clone)]
pub struct Error(Arc<ErrorDetails>);

struct ErrorDetails {
    kind: ErrorKind,
    message: String,
    in_settings: bool,
}

impl Error {
    fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self(ErrorDetails { kind, message: message.to_string(), in_settings: false }.into())
    }

    /// The record may succeed next time.
    pub fn retry(message: impl Display) -> Self {
        Self::new(ErrorKind::Retry, message)
    }

    /// The record will never succeed.
    pub fn reject(message: impl Display) -> Self {
        Self::new(ErrorKind::Reject, message)
    }

    /// A server is down, and the record is not to blame.
    pub fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// The worker cannot go on.
    pub fn fatal(message: impl Display) -> Self {
        Self::new(ErrorKind::Fatal, message)
    }

    /// A fatal error in settings or usage, for which the program exits with status 2.
    pub fn settings(message: impl Display) -> Self {
        let kind = ErrorKind::Fatal;
        let message = message.to_string();
        Self(ErrorDetails { kind, message, in_settings: true }.into())
    }

    /// What the engine does about this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Puts `what` in front of the message, and keeps the kind.
    #[must_use]
    pub fn context(self, what: impl Display) -> Self {
        Self(ErrorDetails { message: format!("{what}: {}", self.0.message), ..*self.0 }.into())
    }

    /// An error of the same kind that says something else.
    pub(crate) fn with_message(&self, message: String) -> Self {
        Self(ErrorDetails { message, ..*self.0 }.into())
    }

    pub(crate) fn is_unavailable(&self) -> bool {
        self.0.kind == ErrorKind::Unavailable
    }

    pub(crate) fn is_in_settings(&self) -> bool {
        self.0.in_settings
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::retry(message)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

/// Runs users' code. The caller must rebuild or roll back whatever the call may have half changed.
#[inline]
pub(crate) fn catch_panic<T>(call: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).map_err(panic_error)
}

pub(crate) fn panic_error(payload: Box<dyn Any + Send>) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
    Error::retry(format!("panicked: {}", text.unwrap_or("no message")))
}

/// Turns a panic of the user's code into an error.
pub(crate) async fn catch_async_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(panic_error(panic)))
}
