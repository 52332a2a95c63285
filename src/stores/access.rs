//! The settings with which a store's client reaches its server: `properties`, `principal` and
//! `keytab`. The file sink and the uploads source read them, and `location` opens stores with them. A
//! store on a local disk ignores them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::base::Result;
use crate::config::Section;

/// How to reach the server of a URL. This type holds secrets, and so has no `Debug`.
#[derive(Clone, Default)]
pub(crate) struct StoreAccess {
    /// Options for the client: Hadoop's for HDFS, and those of `object_store` for S3.
    pub properties: BTreeMap<String, String>,
    pub kerberos: Option<KerberosCredentials>,
}

/// Kerberos credentials for HDFS.
#[derive(Clone)]
pub(crate) struct KerberosCredentials {
    pub principal: String,
    /// Without a keytab, the ticket cache must have a ticket for the principal.
    pub keytab: Option<PathBuf>,
}

impl StoreAccess {
    /// Reads the settings for the store at `url`.
    pub fn read(settings: &Section, url: &str) -> Result<Self> {
        let properties = settings.table("properties")?;
        let kerberos = read_kerberos(settings, url)?;
        Ok(Self { properties, kerberos })
    }
}

fn read_kerberos(settings: &Section, url: &str) -> Result<Option<KerberosCredentials>> {
    let parse_principal = |text: &str| match text.trim() {
        "" => Err("write a name such as \"etl@EXAMPLE.COM\""),
        text => Ok(text.to_owned()),
    };
    let principal = settings.parse("principal", parse_principal)?;
    let keytab = settings.path("keytab")?;
    match (principal, keytab) {
        (None, None) => Ok(None),
        (None, Some(_)) => Err(settings.missing("principal", "\"etl@EXAMPLE.COM\"")),
        (Some(_), _) if url.starts_with("s3:") => {
            Err(settings.error("principal", "is for HDFS; put the keys of S3 in `properties`"))
        }
        (Some(principal), keytab) => Ok(Some(KerberosCredentials { principal, keytab })),
    }
}
