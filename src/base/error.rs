//! The one error type of the crate, and the conversion of panics into it.
//!
//! Every [`Error`] has an [`ErrorKind`]. The engine looks only at the kind to decide whether to
//! retry a record, reject it, wait for a server or stop. A panic, and any standard error that `?`
//! converts, has the kind `Retry`. A fatal error can also be marked as a mistake in the settings,
//! for which the program exits with status 2.

use std::any::Any;
use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures::FutureExt;

use super::server_watch::ClientId;

/// The result type of bolts, sinks, spouts and topology definitions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the engine does about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Replay the record with back-off. After `max_retries` replays, reject it.
    Retry,
    /// Send the record to the dead letters.
    Reject,
    /// A server is down. Keep trying the same call for as long as it takes. These attempts do not
    /// count towards `max_retries`.
    Unavailable,
    /// Stop the worker, which exits with a non-zero status.
    Fatal,
}

/// A failure, with an [`ErrorKind`] that decides what the engine does about it.
///
/// The `?` operator converts any standard error into an error of the kind [`ErrorKind::Retry`].
// One pointer, so that each tuple's `Result` stays in a register.
#[derive(Clone)]
pub struct Error(Arc<ErrorDetails>);

/// The content of an [`Error`].
#[derive(Clone)]
struct ErrorDetails {
    kind: ErrorKind,
    message: String,
    /// Whether the cause is a mistake in the settings or the command line.
    in_settings: bool,
    /// The client that has failed, if that client marks its errors.
    client: Option<ClientId>,
}

impl Error {
    fn new(kind: ErrorKind, message: impl Display) -> Self {
        let message = message.to_string();
        Self(ErrorDetails { kind, message, in_settings: false, client: None }.into())
    }

    /// Creates an error for a record that may succeed if it is tried again.
    pub fn retry(message: impl Display) -> Self {
        Self::new(ErrorKind::Retry, message)
    }

    /// Creates an error for a record that can never succeed, and so goes to the dead letters.
    pub fn reject(message: impl Display) -> Self {
        Self::new(ErrorKind::Reject, message)
    }

    /// Creates an error for a server that is down. The record is not to blame.
    pub fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// Creates an error that stops the worker.
    pub fn fatal(message: impl Display) -> Self {
        Self::new(ErrorKind::Fatal, message)
    }

    /// Creates a fatal error for a mistake in the settings or the command line. The program exits
    /// with status 2.
    pub fn settings(message: impl Display) -> Self {
        let kind = ErrorKind::Fatal;
        let message = message.to_string();
        Self(ErrorDetails { kind, message, in_settings: true, client: None }.into())
    }

    /// Returns what the engine does about this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Prefixes the message with `what` and a colon. The kind stays the same.
    #[must_use]
    pub fn context(self, what: impl Display) -> Self {
        self.with_message(format!("{what}: {}", self.0.message))
    }

    /// Returns an error of the same kind with another message.
    pub(crate) fn with_message(&self, message: String) -> Self {
        Self(ErrorDetails { message, client: self.0.client.clone(), ..*self.0 }.into())
    }

    /// Marks this as an error of `client`, by which the status finds the component that is waiting.
    pub(crate) fn of_client(self, client: &ClientId) -> Self {
        Self(ErrorDetails { client: Some(client.clone()), ..Arc::unwrap_or_clone(self.0) }.into())
    }

    pub(crate) fn client(&self) -> Option<&ClientId> {
        self.0.client.as_ref()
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
        // Append each cause, unless the message already quotes it.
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

/// Runs user code, and turns a panic into an error. After a panic, the caller must rebuild or roll
/// back whatever the call may have left half changed.
#[inline]
pub(crate) fn catch_panic<T>(call: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).map_err(panic_error)
}

/// Converts a panic's payload into an error of the kind [`ErrorKind::Retry`].
pub(crate) fn panic_error(payload: Box<dyn Any + Send>) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
    Error::retry(format!("panicked: {}", text.unwrap_or("no message")))
}

/// Awaits user code, and turns a panic into an error.
pub(crate) async fn catch_async_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(panic_error(panic)))
}
