//! The `tls` setting of Cassandra, SQL and HTTP clients. The certificate and key files are read only
//! when a client connects, since the machine that submits a topology may not have them.

use std::path::{Path, PathBuf};

use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslMethod};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;

use super::keys;
use crate::base::Result;
use crate::config::Section;

/// A client's TLS settings.
#[derive(Clone)]
pub(crate) struct Tls {
    /// The `tls` table, kept for error messages.
    section: Section,
    /// The file of trusted certificate authorities.
    ca: Option<PathBuf>,
    /// The files of the client's certificate and of its private key.
    identity: Option<(PathBuf, PathBuf)>,
    key_password: String,
    /// Whether the server's certificate must name the host.
    pub checks_address: bool,
}

/// What a client presents to a server that asks for a certificate.
pub(crate) struct ClientCertificate {
    /// The client's own certificate, followed by any intermediate certificates.
    pub chain: Vec<X509>,
    pub key: PKey<Private>,
}

impl Tls {
    /// Reads `tls` in `outer`, which is `true`, `false` or a table. Returns `None` if TLS is off.
    pub fn from_section(outer: &Section) -> Result<Option<Self>> {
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

    /// Reads the trusted authorities. Returns `None` if the system's are to be used.
    pub fn authorities(&self) -> Result<Option<Vec<X509>>> {
        self.ca.as_ref().map(|ca| self.certificates("ca", ca)).transpose()
    }

    /// Reads the client's certificate and key, if the settings name any.
    pub fn identity(&self) -> Result<Option<ClientCertificate>> {
        let Some((certificate, key)) = &self.identity else { return Ok(None) };
        let chain = self.certificates("certificate", certificate)?;
        let pem = std::fs::read(key).map_err(|error| {
            self.section.error("key", format!("cannot be read: {}: {error}", key.display()))
        })?;
        // Without a callback, OpenSSL would ask for the password on the terminal.
        let write_password = |buffer: &mut [u8]| {
            let length = self.key_password.len().min(buffer.len());
            buffer[..length].copy_from_slice(&self.key_password.as_bytes()[..length]);
            Ok(length)
        };
        let key = PKey::private_key_from_pem_callback(&pem, write_password).map_err(|_| {
            self.section.error("key", "is not a private key in PEM, or `key_password` is wrong")
        })?;
        if !chain[0].public_key().is_ok_and(|public| public.public_eq(&key)) {
            return Err(self.section.error("key", "does not match `certificate`"));
        }
        Ok(Some(ClientCertificate { chain, key }))
    }

    /// Returns an OpenSSL connector with the authorities and the client certificate.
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
            if let Some(ClientCertificate { mut chain, key }) = identity {
                builder.set_certificate(&chain.remove(0))?;
                chain
                    .into_iter()
                    .try_for_each(|intermediate| builder.add_extra_chain_cert(intermediate))?;
                builder.set_private_key(&key)?;
            }
            Ok(builder)
        };
        build().map_err(|error| {
            self.section.error("certificate", format!("or `ca` cannot be used: {error}"))
        })
    }

    /// Reads the PEM file that `setting` names. Fails unless the file has at least one certificate.
    fn certificates(&self, setting: &str, path: &Path) -> Result<Vec<X509>> {
        let unusable = |why: String| {
            let path = path.display();
            self.section.error(setting, format!("must be certificates in PEM, but {path}: {why}"))
        };
        let pem = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
        let found = X509::stack_from_pem(&pem).ok().filter(|found| !found.is_empty());
        found.ok_or_else(|| unusable("the file contains no certificate".to_owned()))
    }
}
