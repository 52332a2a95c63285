//! Reads stored data that has a format version, such as ledger entries and offset metadata.
//!
//! The version is read before anything else, because a newer format may have any shape. A caller
//! can then distinguish data that needs a newer program from data that is damaged.
//!
//! `decode` is for JSON. Readers of other encodings, such as changelogs and key logs, check their
//! own version and use only `newer`. `decode` accepts every older version, so the caller's type
//! must read those too.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::Error;

/// Why stored data cannot be read.
#[derive(Debug, PartialEq)]
pub(crate) enum Unreadable {
    /// The data has this format version, which is newer than any that this program knows.
    Newer(u32),
    /// The data has no version, so it is damaged or belongs to another program. Holds the cause.
    Unversioned(String),
    /// The version is known, but the content does not match it. Holds the cause.
    Damaged(String),
}

impl Unreadable {
    /// Returns a fatal error about the item that `what` names.
    ///
    /// The advice in `repair` is included only for damaged data. Restoring an older copy of data
    /// that is merely newer would repeat records.
    pub fn explain(self, what: impl Display, repair: &str) -> Error {
        match self {
            Self::Newer(version) => newer(what, version),
            Self::Unversioned(why) | Self::Damaged(why) => {
                Error::fatal(format!("{what} is damaged: {why}. {repair}"))
            }
        }
    }
}

/// Returns the fatal error for an item that a newer program has written.
pub(crate) fn newer(what: impl Display, version: u32) -> Error {
    Error::fatal(format!(
        "{what} has format version {version}, which needs a newer program. \
         Run the rainband that wrote it, or a later one"
    ))
}

/// Decodes a JSON object whose member `field` holds its version. Versions above `newest` are
/// refused.
pub(crate) fn decode<T: DeserializeOwned>(
    json: &[u8],
    field: &str,
    newest: u32,
) -> Result<T, Unreadable> {
    let members: BTreeMap<String, &RawValue> =
        serde_json::from_slice(json).map_err(|error| Unreadable::Unversioned(error.to_string()))?;
    let version = members.get(field).and_then(|version| version.get().parse().ok());
    match version {
        None => Err(Unreadable::Unversioned(format!("it has no `{field}`"))),
        Some(version) if version > newest => Err(Unreadable::Newer(version)),
        Some(_) => {
            serde_json::from_slice(json).map_err(|error| Unreadable::Damaged(error.to_string()))
        }
    }
}

/// Reads a file from `tests/fixtures`.
#[cfg(test)]
pub(crate) fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Asserts that `rewrite`, which decodes and encodes again, reproduces each line of a fixture, and
/// that it refuses a newer version.
#[cfg(test)]
#[track_caller]
pub(crate) fn check_fixture(
    name: &str,
    field: &str,
    rewrite: impl Fn(&[u8]) -> super::Result<Vec<u8>>,
) {
    for line in String::from_utf8(fixture(name)).unwrap().lines() {
        let rewritten = String::from_utf8(rewrite(line.as_bytes()).unwrap()).unwrap();
        assert_eq!(rewritten.trim_end(), line);
    }
    let refusal = rewrite(format!(r#"{{"{field}":99,"body":0,"partitions":0}}"#).as_bytes());
    let refusal = refusal.unwrap_err().to_string();
    assert!(refusal.contains("version 99, which needs a newer program"), "{refusal}");
    assert!(!refusal.to_lowercase().contains("restore"), "{refusal}");
}
