//! TLS to Cassandra. Its files are read on connecting, since a submit may be made without them.

use std::path::{Path, PathBuf};

use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslMethod, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;
use scylla::client::session::{OpenSsl010Config, TlsContext};

use crate::component::{Error, Result};
use crate::config::Section;
use crate::connectors::tls_failure;

/// OpenSSL's `X509_V_ERR_IP_ADDRESS_MISMATCH`.
const OTHER_ADDRESS: i32 = 64;

pub(super) struct Tls {
    section: Section,
    ca: Option<PathBuf>,
    /// A certificate and its key.
    identity: Option<(PathBuf, PathBuf)>,
    key_password: String,
    checks_address: bool,
}

impl Tls {
    /// `tls` is `true`, `false` or a table.
    pub fn read(cassandra: &Section) -> Result<Option<Self>> {
        let section = cassandra.inner("tls");
        if !section.is_table() && cassandra.flag("tls")? != Some(true) {
            return Ok(None);
        }
        section.allow(&["ca", "certificate", "key", "key_password", "check_address"])?;
        let identity = match (section.path("certificate")?, section.path("key")?) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            (None, Some(_)) => return Err(section.missing("certificate", "\"client.pem\"")),
            (Some(_), None) => return Err(section.missing("key", "\"client.key\"")),
        };
        Ok(Some(Self {
            ca: section.path("ca")?,
            identity,
            key_password: section.text("key_password")?.unwrap_or_default().to_owned(),
            checks_address: section.flag("check_address")?.unwrap_or(true),
            section,
        }))
    }

    pub fn context(&self) -> Result<TlsContext> {
        let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(Error::fatal)?;
        // The OpenSSL that is built in does not know where this system keeps its authorities.
        if let Some(ca) = self.ca.clone().or_else(|| openssl_probe::probe().cert_file) {
            builder.set_cert_store(X509StoreBuilder::new().map_err(Error::fatal)?.build());
            builder.set_ca_file(&ca).map_err(|error| self.unusable("ca", &ca, &error))?;
        }
        if let Some((certificate, key)) = &self.identity {
            self.identify(&mut builder, certificate, key)?;
        }
        if !self.checks_address {
            builder.set_verify_callback(SslVerifyMode::PEER, |is_valid, chain| {
                is_valid || chain.error().as_raw() == OTHER_ADDRESS
            });
        }
        Ok(TlsContext::OpenSsl010Config(OpenSsl010Config::new(builder)))
    }

    fn identify(
        &self,
        builder: &mut SslConnectorBuilder,
        certificate: &Path,
        key: &Path,
    ) -> Result<()> {
        builder
            .set_certificate_chain_file(certificate)
            .map_err(|error| self.unusable("certificate", certificate, &error))?;
        let pem = std::fs::read(key).map_err(|error| {
            self.section.error("key", format!("cannot be read: {}: {error}", key.display()))
        })?;
        // With no answer at all, OpenSSL would ask on the terminal.
        let answer = |room: &mut [u8]| {
            let length = self.key_password.len().min(room.len());
            room[..length].copy_from_slice(&self.key_password.as_bytes()[..length]);
            Ok(length)
        };
        let key = PKey::private_key_from_pem_callback(&pem, answer).map_err(|_| {
            self.section.error("key", "is no private key in PEM, or `key_password` is wrong")
        })?;
        builder
            .set_private_key(&key)
            .and_then(|()| builder.check_private_key())
            .map_err(|_| self.section.error("key", "is not that of `certificate`"))
    }

    fn unusable(&self, setting: &str, path: &Path, error: &ErrorStack) -> Error {
        let why = match std::fs::File::open(path) {
            Err(error) => error.to_string(),
            Ok(_) => {
                error.errors().first().and_then(|e| e.reason()).unwrap_or("not PEM").to_owned()
            }
        };
        let path = path.display();
        self.section.error(setting, format!("must be certificates in PEM, but {path}: {why}"))
    }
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
