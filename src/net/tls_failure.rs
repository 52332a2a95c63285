//! Why a TLS handshake has failed. All clients use OpenSSL, and pass on only its text.

use crate::base::Error;

/// What a server sends when it wants a client's certificate, and gets none that it trusts.
const ALERTS_OF_A_CERTIFICATE: [&str; 5] = [
    "certificate required",
    "bad certificate",
    "certificate unknown",
    "certificate expired",
    "unknown ca",
];

pub(crate) fn server_is_untrusted(error: &str) -> bool {
    error.contains("certificate verify failed")
}

pub(crate) fn server_has_no_tls(error: &str) -> bool {
    error.contains("wrong version number")
}

pub(crate) fn client_is_untrusted(error: &str) -> bool {
    ALERTS_OF_A_CERTIFICATE.iter().any(|alert| error.contains(alert))
}

/// A refused handshake is fatal, and names the settings of `section` to check. The rest is an outage.
pub(crate) fn explain(section: &str, error: &str) -> Error {
    let fix = if server_is_untrusted(error) {
        format!("`{section}.tls.ca`, and that its certificate names this host")
    } else if server_has_no_tls(error) {
        "whether it has TLS on this port".to_owned()
    } else if client_is_untrusted(error) {
        format!("`{section}.tls.certificate` and `{section}.tls.key`")
    } else {
        return Error::unavailable(error);
    };
    Error::fatal(format!("{error}; check {fix}"))
}
