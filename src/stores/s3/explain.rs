//! Turns an error of the S3 client into one of ours: fatal or an outage (`unavailable`). Where a fix
//! is known, the message names it. S3's XML response may quote the request with its token, so only
//! its code and message are shown.
//!
//! `stores::object` calls this through `ObjectProvider`, after it has handled the errors that it
//! expects, such as a missing object or a key that is taken.

use std::error::Error as _;

use object_store::Error as S3Error;

use crate::base::Error;
use crate::net::tls_failure;

/// Returns the text of an element in S3's XML response. `object_store` keeps the type that holds the
/// response private, so the response is taken from the error's text.
fn xml_element(error: &S3Error, name: &str) -> Option<String> {
    let text = root_cause(error);
    let (_, rest) = text.split_once(&format!("<{name}>"))?;
    Some(rest.split_once(&format!("</{name}>"))?.0.to_owned())
}

/// Returns the text of the innermost error. That text has the response, if one came, and never the request.
fn root_cause(error: &S3Error) -> String {
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    root.map_or_else(|| error.to_string(), ToString::to_string)
}

/// Returns the error code in S3's response, such as `NoSuchBucket`.
pub(super) fn error_code(error: &S3Error) -> Option<String> {
    xml_element(error, "Code")
}

/// Converts an error about the URL `place`. Errors that a person has to fix are fatal, and all others
/// count as an outage.
pub(super) fn explain(place: &str, error: &S3Error) -> Error {
    let Some(code) = error_code(error) else { return explain_without_code(place, error) };
    let message = xml_element(error, "Message").unwrap_or_default();
    let cause = format!("{place}: {code}: {}", message.trim_end_matches('.'));
    let fix = match &*code {
        "InvalidAccessKeyId" => "Check `access_key_id`, or AWS_ACCESS_KEY_ID",
        "SignatureDoesNotMatch" => "Check `secret_access_key`, or AWS_SECRET_ACCESS_KEY",
        "ExpiredToken" | "InvalidToken" | "InvalidTokenId" => {
            "Check `session_token`, or AWS_SESSION_TOKEN"
        }
        "AccessDenied" | "AllAccessDisabled" => {
            "Let this user list, get, put and delete objects there, and abort uploads"
        }
        "NoSuchBucket" | "InvalidBucketName" => "Create the bucket, or correct `url`",
        "AuthorizationHeaderMalformed" | "PermanentRedirect" => "Check `region`, or AWS_REGION",
        "KeyTooLongError" | "XMinioInvalidObjectName" => "Change `path`",
        "NotImplemented" => "This store lacks a call that exactly-once files need; use another",
        _ => return Error::unavailable(cause),
    };
    Error::fatal(format!("{cause}. {fix}"))
}

/// Converts an error that has no error code of S3.
///
/// `object_store` has no public kind for a redirect to another region, or for a failed search for
/// credentials, so this function has to match on its text.
fn explain_without_code(place: &str, error: &S3Error) -> Error {
    let root = root_cause(error);
    // Leaves out the HTML page of a proxy, which may follow.
    let cause = format!("{place}: {}", root.split(['<', '\n']).next().unwrap_or_default());
    let fix = if tls_failure::server_is_untrusted(&root) {
        Some("Name the server's authority in SSL_CERT_FILE, or correct `endpoint`")
    } else if tls_failure::server_has_no_tls(&root) {
        Some("Begin `endpoint` with http:// if the server has no TLS")
    } else {
        root.contains("incorrectly configured region").then_some("Check `region`, or AWS_REGION")
    };
    match (error, fix) {
        (S3Error::InvalidPath { .. }, _) => Error::fatal(format!("{cause}. Rename that object")),
        (_, Some(fix)) => Error::fatal(format!("{cause}. {fix}")),
        // The client's last resort for credentials is the token URL of EC2's metadata service.
        _ if error.to_string().contains("/latest/api/token") => Error::unavailable(format!(
            "{place}: no keys were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )),
        _ => Error::unavailable(cause),
    }
}
