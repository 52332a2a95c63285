//! Builds the driver's TLS context from the `tls` settings, and explains TLS failures. `server`
//! calls both when it connects.

use openssl::ssl::SslVerifyMode;
use scylla::client::session::{OpenSsl010Config, TlsContext};

use crate::base::Result;
use crate::net::tls::Tls;
use crate::net::tls_failure;

/// OpenSSL's `X509_V_ERR_IP_ADDRESS_MISMATCH`.
const OTHER_ADDRESS: i32 = 64;

/// Builds the context. With `tls.check_address = false`, a certificate may name another IP address,
/// but must pass every other check.
pub(super) fn context(tls: &Tls) -> Result<TlsContext> {
    let mut builder = tls.connector()?;
    if !tls.checks_address {
        builder.set_verify_callback(SslVerifyMode::PEER, |is_valid, chain| {
            is_valid || chain.error().as_raw() == OTHER_ADDRESS
        });
    }
    Ok(TlsContext::OpenSsl010Config(OpenSsl010Config::new(builder)))
}

/// Returns which settings to check, if `error` is a TLS failure. The driver reports these only as
/// text.
pub(super) fn fix(error: &str) -> Option<&'static str> {
    if tls_failure::server_is_untrusted(error) {
        Some(
            "Check `tls.ca`. Each node's certificate must also name its IP address, unless \
             `tls.check_address` is false",
        )
    } else if error.contains("alert handshake failure") || error.contains("alert internal error") {
        // Cassandra sends `internal error` for a client certificate that it does not trust.
        Some("Check `tls.certificate` and `tls.key`, and that it has TLS 1.2 or later")
    } else if tls_failure::server_has_no_tls(error) {
        Some("It has no TLS on this port; check `hosts` and `tls`")
    } else {
        tls_failure::client_is_untrusted(error).then_some("Check `tls.certificate` and `tls.key`")
    }
}
