//! The JSON wrapper around every ledger entry, snapshot and replay plan. The wrapper holds the format
//! version and the item's number, which are both checked when the item is read. A replay plan always
//! has the number 0.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::versioned::Unreadable;
use crate::base::{Error, Result, versioned};

/// The newest format version that this program reads.
const VERSION: u32 = 4;

/// A stored item of type `T`, with its version and number. The version is 1 unless the item needs a
/// newer format, so that older programs can read as much as possible.
#[derive(Serialize, Deserialize)]
pub(crate) struct LedgerEnvelope<T> {
    version: u32,
    pub number: u64,
    /// A unique id, by which a writer that got no reply recognises its own entry.
    token: String,
    /// The writer's clock. This is only for display: no rule depends on a clock.
    pub written_ms: i64,
    pub body: T,
}

impl<T> LedgerEnvelope<T> {
    pub fn new(number: u64, token: String, written_ms: i64, body: T) -> Self {
        Self { version: 1, number, token, written_ms, body }
    }

    pub fn with_version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    /// Encodes the envelope as one line of JSON.
    pub fn encode(&self) -> Result<Bytes>
    where
        T: Serialize,
    {
        let mut line = serde_json::to_vec(self).map_err(Error::fatal)?;
        line.push(b'\n');
        Ok(line.into())
    }

    /// Decodes an envelope, and checks that it has the expected `number`.
    pub fn decode(number: u64, bytes: &[u8]) -> Result<Self, Unreadable>
    where
        T: DeserializeOwned,
    {
        let envelope: Self = versioned::decode(bytes, "version", VERSION)?;
        if envelope.number != number {
            return Err(Unreadable::Damaged(format!(
                "its content has the number {}",
                envelope.number
            )));
        }
        Ok(envelope)
    }
}

#[cfg(test)]
#[track_caller]
pub(crate) fn check_fixture<T: Serialize + DeserializeOwned>(name: &str) {
    versioned::check_fixture(name, "version", |line| {
        let number = serde_json::from_slice::<serde_json::Value>(line)?["number"].as_u64();
        let envelope = LedgerEnvelope::<T>::decode(number.unwrap_or(0), line);
        Ok(envelope.map_err(|why| why.explain(name, "Restore it"))?.encode()?.into())
    });
}

#[test]
fn entries_and_snapshots_of_each_format_open_whole_and_keep_their_places() {
    check_fixture::<super::LedgerEntry>("ledger-4.jsonl");
    check_fixture::<super::LedgerEntry>("ledger-3.jsonl");
    check_fixture::<super::LedgerState>("ledger-snapshot-3.json");
    check_fixture::<super::LedgerEntry>("ledger-2.jsonl");
    check_fixture::<super::LedgerState>("ledger-snapshot-2.json");
    check_fixture::<super::LedgerEntry>("ledger-1.jsonl");
    check_fixture::<super::LedgerEntry>("ledger-lake-1.jsonl");
    check_fixture::<super::LedgerState>("ledger-snapshot-1.json");
    let layout = super::LedgerLayout::new("t", "in");
    assert_eq!(
        [
            layout.snapshot(64),
            layout.archive(1, 64),
            layout.replay("job").entry(7),
            layout.replay("job").writer("w")
        ],
        [
            "_ledger/t/in/snapshots/00000000000000000064.json",
            "_ledger/t/in/archive/00000000000000000001-00000000000000000064.jsonl.zst",
            "_ledger/t/in/replays/job/00000000000000000007.json",
            "_staging/t/in@job/w"
        ]
    );
}
