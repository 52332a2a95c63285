//! TLS to Cassandra.

use openssl::error::ErrorStack;
use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;
use scylla::client::session::{OpenSsl010Config, TlsContext};

use crate::component::{Error, Result};
use crate::connectors::tls::{Identity, Tls};
use crate::connectors::tls_failure;

/// OpenSSL's `X509_V_ERR_IP_ADDRESS_MISMATCH`.
const OTHER_ADDRESS: i32 = 64;

pub(super) fn context(tls: &Tls) -> Result<TlsContext> {
    let (authorities, identity) = (tls.authorities()?, tls.identity()?);
    let build = || -> Result<_, ErrorStack> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        if let Some(authorities) = authorities {
            let mut store = X509StoreBuilder::new()?;
            authorities.into_iter().try_for_each(|authority| store.add_cert(authority))?;
            builder.set_cert_store(store.build());
        // The OpenSSL that is built in does not know where this system keeps its authorities.
        } else if let Some(file) = openssl_probe::probe().cert_file {
            builder.set_ca_file(file)?;
        }
        if let Some(Identity { mut chain, key }) = identity {
            builder.set_certificate(&chain.remove(0))?;
            chain.into_iter().try_for_each(|voucher| builder.add_extra_chain_cert(voucher))?;
            builder.set_private_key(&key)?;
        }
        if !tls.checks_address {
            builder.set_verify_callback(SslVerifyMode::PEER, |is_valid, chain| {
                is_valid || chain.error().as_raw() == OTHER_ADDRESS
            });
        }
        Ok(TlsContext::OpenSsl010Config(OpenSsl010Config::new(builder)))
    };
    build().map_err(|error| Error::settings(format!("`cassandra.tls` cannot be used: {error}")))
}

/// What to check, if the driver's error tells of a refusal. It does so only in its text.
pub(super) fn fix(error: &str) -> Option<&'static str> {
    if tls_failure::server_is_untrusted(error) {
        Some(
            "Check `tls.ca`. Each node's certificate must also name its IP address, unless \
             `tls.check_address` is false",
        )
    } else if error.contains("alert handshake failure") || error.contains("alert internal error") {
        // Cassandra sends the second for a certificate that it does not trust.
        Some("Check `tls.certificate` and `tls.key`, and that it has TLS 1.2 or later")
    } else if tls_failure::server_has_no_tls(error) {
        Some("It has no TLS on this port; check `hosts` and `tls`")
    } else {
        tls_failure::client_is_untrusted(error).then_some("Check `tls.certificate` and `tls.key`")
    }
}
