//! What an error of S3 means. Its answer may quote the request with its token, so only its code
//! and its message are shown.

use std::error::Error as _;

use object_store::Error as S3Error;

use crate::base::Error;
use crate::net::tls_failure;

fn element(error: &S3Error, name: &str) -> Option<String> {
    let text = root_cause(error);
    let (_, rest) = text.split_once(&format!("<{name}>"))?;
    Some(rest.split_once(&format!("</{name}>"))?.0.to_owned())
}

/// It has the answer, if one came, and never the request.
fn root_cause(error: &S3Error) -> String {
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    root.map_or_else(|| error.to_string(), ToString::to_string)
}

pub(super) fn has_code(error: &S3Error, code: &str) -> bool {
    element(error, "Code").is_some_and(|own| own == code)
}

pub(super) fn if_found<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(error @ S3Error::NotFound { .. }) if !has_code(&error, "NoSuchBucket") => Ok(None),
        result => result.map(Some),
    }
}

/// Only a refusal that a person has to lift is fatal. The rest is an outage.
pub(super) fn explain(place: &str, error: &S3Error) -> Error {
    let Some(code) = element(error, "Code") else { return explain_silence(place, error) };
    let message = element(error, "Message").unwrap_or_default();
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

/// For an error with no answer of S3's in it.
fn explain_silence(place: &str, error: &S3Error) -> Error {
    let root = root_cause(error);
    // A proxy's page may follow.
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
        _ if error.to_string().contains("/latest/api/token") => Error::unavailable(format!(
            "{place}: no keys were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )),
        _ => Error::unavailable(cause),
    }
}
