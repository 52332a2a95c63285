//! Inspects the driver's errors, so that `server` can tell refused credentials, a bad setting and an
//! outage apart. `server` blames an invalid request on the row if none of the causes here matches.

use scylla::errors::{
    ConnectionError, ConnectionPoolError, ConnectionSetupRequestErrorKind, DbError, ExecutionError,
    MetadataError, NewSessionError, RequestAttemptError,
};

/// Returns whether a connection has failed because the credentials are wrong or missing.
pub(super) fn is_authentication_failure(error: &NewSessionError) -> bool {
    let NewSessionError::MetadataError(MetadataError::ConnectionPoolError(pool)) = error else {
        return false;
    };
    let ConnectionPoolError::Broken { last_connection_error } = pool else { return false };
    let ConnectionError::ConnectionSetupRequestError(setup) = last_connection_error else {
        return false;
    };
    matches!(
        setup.error,
        ConnectionSetupRequestErrorKind::DbError(DbError::AuthenticationError, _)
            | ConnectionSetupRequestErrorKind::MissingAuthentication
    )
}

/// A cause of Cassandra's error code `Invalid`.
#[derive(Clone, Copy)]
pub(super) enum InvalidRequest {
    /// A statement creates something that exists.
    AlreadyExists,
    TableMissing,
    /// A node's disk is full, or the node has an old schema.
    NodeNotReady,
    /// The cluster forbids operations on lists that read before they write.
    ReadBeforeWrite,
    /// The cluster refuses the sink's consistency level or TTL.
    BadSetting,
}

impl InvalidRequest {
    /// Returns whether the server's message has this cause. The protocol has one code for all of
    /// these causes, so only the text tells them apart. One message may match several causes.
    pub(super) fn matches(self, message: &str) -> bool {
        let phrases: &[&str] = match self {
            Self::AlreadyExists => &["already exists"],
            Self::TableMissing => &["does not exist"],
            Self::NodeNotReady => {
                &["disk usage", "unconfigured table", "does not exist", "undefined column"]
            }
            Self::ReadBeforeWrite => &["read before write"],
            Self::BadSetting => {
                &["consistency level", "consistencylevel", "maximum supported expiration"]
            }
        };
        let message = message.to_lowercase();
        phrases.iter().any(|phrase| message.contains(phrase))
    }
}

/// Returns the error code and the message, if the error is a response from a server.
pub(super) fn server_error(error: &ExecutionError) -> Option<(&DbError, &str)> {
    match error {
        ExecutionError::LastAttemptError(RequestAttemptError::DbError(kind, why)) => {
            Some((kind, why))
        }
        _ => None,
    }
}
