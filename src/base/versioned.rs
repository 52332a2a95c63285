//! What is stored has a format version. That is read first, since a newer format may have any shape.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::Error;

#[derive(Debug, PartialEq)]
pub(crate) enum Unreadable {
    Newer(u32),
    /// It has no version, so it is damaged, or another program's.
    Unversioned(String),
    Damaged(String),
}

impl Unreadable {
    /// `repair` is advice for damage only: to put back an older copy of what is newer would repeat records.
    pub fn explain(self, what: impl Display, repair: &str) -> Error {
        match self {
            Self::Newer(version) => newer(what, version),
            Self::Unversioned(why) | Self::Damaged(why) => {
                Error::fatal(format!("{what} is damaged: {why}. {repair}"))
            }
        }
    }
}

pub(crate) fn newer(what: impl Display, version: u32) -> Error {
    Error::fatal(format!(
        "{what} has format version {version}, which needs a newer program. \
         Run the rainband that wrote it, or a later one"
    ))
}

/// A JSON object that has its version in the member `field`.
pub(crate) fn decode<T: DeserializeOwned>(
    json: &[u8],
    field: &str,
    newest: u32,
) -> Result<T, Unreadable> {
    let members: BTreeMap<String, &RawValue> =
        serde_json::from_slice(json).map_err(|error| Unreadable::Unversioned(error.to_string()))?;
    match members.get(field).and_then(|version| version.get().parse().ok()) {
        None => Err(Unreadable::Unversioned(format!("it has no `{field}`"))),
        Some(version) if version > newest => Err(Unreadable::Newer(version)),
        Some(_) => {
            serde_json::from_slice(json).map_err(|error| Unreadable::Damaged(error.to_string()))
        }
    }
}

#[cfg(test)]
pub(crate) fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Each line of a fixture must come through whole, and one of a later version must be refused.
#[cfg(test)]
#[track_caller]
pub(crate) fn check_fixture(
    name: &str,
    field: &str,
    rewrite: impl Fn(&[u8]) -> super::Result<Vec<u8>>,
) {
    for line in String::from_utf8(fixture(name)).unwrap().lines() {
        assert_eq!(String::from_utf8(rewrite(line.as_bytes()).unwrap()).unwrap().trim_end(), line);
    }
    let refusal = rewrite(format!(r#"{{"{field}":99,"body":0,"partitions":0}}"#).as_bytes());
    let refusal = refusal.unwrap_err().to_string();
    assert!(refusal.contains("version 99, which needs a newer program"), "{refusal}");
    assert!(!refusal.to_lowercase().contains("restore"), "{refusal}");
}
