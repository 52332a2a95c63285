//! Recognizes why a TLS handshake has failed, so that the connectors and stores can name the fix.
//!
//! These functions match on the text of OpenSSL's errors. Every client uses OpenSSL, but librdkafka
//! passes on only that text, and native-tls keeps OpenSSL's error codes in a private type.

use crate::base::Error;

/// The alerts that a server sends when it wants a client's certificate, and gets none that it trusts.
/// All of them are about the client's certificate, even "certificate expired". If the server's own has
/// expired, the error is "certificate verify failed".
const CLIENT_CERTIFICATE_ALERTS: [&str; 5] = [
    "certificate required",
    "bad certificate",
    "certificate unknown",
    "certificate expired",
    "unknown ca",
];

/// Returns whether the client has refused the server's certificate.
pub(crate) fn server_is_untrusted(error: &str) -> bool {
    error.contains("certificate verify failed")
}

/// Returns whether the server has answered in plain text.
pub(crate) fn server_has_no_tls(error: &str) -> bool {
    error.contains("wrong version number")
}

/// Returns whether the server has refused the client's certificate, or the lack of one.
pub(crate) fn client_is_untrusted(error: &str) -> bool {
    CLIENT_CERTIFICATE_ALERTS.iter().any(|alert| error.contains(alert))
}

/// Converts the text of a connection error. The three failures above are fatal, and the message says
/// what to check, such as a setting of `section`. Any other error counts as an outage.
pub(crate) fn explain(section: &str, error: &str) -> Error {
    let fix = if server_is_untrusted(error) {
        format!("`{section}.tls.ca`, and that its certificate names this host")
    } else if server_has_no_tls(error) {
        "whether the server has TLS on this port".to_owned()
    } else if client_is_untrusted(error) {
        format!("`{section}.tls.certificate` and `{section}.tls.key`")
    } else {
        return Error::unavailable(error);
    };
    Error::fatal(format!("{error}; check {fix}"))
}
