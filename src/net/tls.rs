//! The `tls` setting. Its files are read on connecting, since a submit may be made without them.

use std::path::{Path, PathBuf};

use openssl::pkey::{PKey, Private};
use openssl::x509::X509;

use super::keys;
use crate::base::Result;
use crate::config::Section;
use openssl::error::ErrorStack;
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslMethod};
use openssl::x509::store::X509StoreBuilder;

#[derive(Clone)]
pub(crate) struct Tls {
    section: Section,
    ca: Option<PathBuf>,
    /// A certificate and its key.
    identity: Option<(PathBuf, PathBuf)>,
    key_password: String,
    pub checks_address: bool,
}

/// The client's certificate, those that vouch for it, and its key.
pub(crate) struct Identity {
    pub chain: Vec<X509>,
    pub key: PKey<Private>,
}

impl Tls {
    /// `tls` is `true`, `false` or a table.
    pub fn read(outer: &Section) -> Result<Option<Self>> {
        let section = outer.inner("tls");
        if !section.is_table() && outer.flag("tls")? != Some(true) {
            return Ok(None);
        }
        section.allow_declared(&[keys::TLS])?;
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

    /// `None` where the system's own serve.
    pub fn authorities(&self) -> Result<Option<Vec<X509>>> {
        self.ca.as_ref().map(|ca| self.certificates("ca", ca)).transpose()
    }

    pub fn identity(&self) -> Result<Option<Identity>> {
        let Some((certificate, key)) = &self.identity else { return Ok(None) };
        let chain = self.certificates("certificate", certificate)?;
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
        if !chain[0].public_key().is_ok_and(|public| public.public_eq(&key)) {
            return Err(self.section.error("key", "is not that of `certificate`"));
        }
        Ok(Some(Identity { chain, key }))
    }

    pub fn connector(&self) -> Result<SslConnectorBuilder> {
        let authorities = self.authorities()?;
        let identity = self.identity()?;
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
            Ok(builder)
        };
        build().map_err(|error| {
            self.section.error("certificate", format!("or `ca` cannot be used: {error}"))
        })
    }

    /// There is at least one.
    fn certificates(&self, setting: &str, path: &Path) -> Result<Vec<X509>> {
        let unusable = |why: String| {
            let path = path.display();
            self.section.error(setting, format!("must be certificates in PEM, but {path}: {why}"))
        };
        let pem = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
        let found = X509::stack_from_pem(&pem).ok().filter(|found| !found.is_empty());
        found.ok_or_else(|| unusable("it holds none".to_owned()))
    }
}
