//! A record's key as dedup stores it: a 96-bit hash and the record's timestamp.
//!
//! The dedup bolt hashes each record's key with a [`KeyDefinition`]. The hashes are stored in Kafka,
//! in the [key logs](super) by which workers find duplicates, so the way in which they are computed
//! must never change.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::base::{Error, Result};

/// 96 bits of the XXH3 hash of a key's JSON. Among a billion stored keys, a new key collides about
/// once in 10^20 times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct KeyHash(pub(super) [u8; 12]);

impl KeyHash {
    #[inline]
    fn truncating(hash: u128) -> Self {
        let mut bytes = [0; 12];
        bytes.copy_from_slice(&hash.to_le_bytes()[..12]);
        Self(bytes)
    }

    /// Returns the first 64 bits, by which keys are sorted on disk.
    #[inline]
    pub(super) fn prefix(self) -> u64 {
        let [a, b, c, d, e, f, g, h, ..] = self.0;
        u64::from_le_bytes([a, b, c, d, e, f, g, h])
    }

    /// Returns the last 32 bits.
    #[inline]
    pub(super) fn suffix(self) -> u32 {
        let [.., a, b, c, d] = self.0;
        u32::from_le_bytes([a, b, c, d])
    }
}

/// A digest of how a dedup derives its keys: the field paths, or the version of the closure. The
/// digest is mixed into each hash, so keys stored under another definition never match.
#[derive(Clone, Copy)]
pub(crate) struct KeyDefinition(u128);

impl KeyDefinition {
    pub fn new(fields: &[String], version: u32) -> Self {
        Self(xxh3_128(serde_json::json!([fields, version]).to_string().as_bytes()))
    }

    /// Hashes the JSON of one record's key.
    #[inline]
    pub fn hash(self, json: &[u8]) -> KeyHash {
        KeyHash::truncating(xxh3_128(json) ^ self.0)
    }

    /// Decodes the keys in a changelog of format 1, where the first release kept them, and mixes this
    /// definition into them. Each stored key is a 128-bit XXH3 hash and a time in microseconds, both
    /// little-endian.
    pub fn adopt(self, changes: &[u8]) -> Result<impl Iterator<Item = DedupKey>> {
        let (stored, []) = changes.as_chunks::<24>() else {
            return Err(Error::fatal("the stored state under this name is not that of a dedup"));
        };
        Ok(stored.iter().map(move |stored| {
            let (mut hash, mut time) = stored.split_at(16);
            let hash = KeyHash::truncating(bytes::Buf::get_u128_le(&mut hash) ^ self.0);
            DedupKey { hash, time_ms: bytes::Buf::get_i64_le(&mut time) / 1000 }
        }))
    }
}

/// A key's hash, with the timestamp that decides which copies are within its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DedupKey {
    pub hash: KeyHash,
    /// The record's own timestamp.
    pub time_ms: i64,
}

impl DedupKey {
    /// Returns the marker of the dead letter of the message at a partition and an offset, or of one
    /// element of that message.
    ///
    /// A marker is stored for a dead letter that keeps its key because another sink stored the
    /// record. A replay of the dead letter finds the marker, and so knows that the stored key is
    /// the record's own and does not make it a duplicate.
    pub fn dead_letter_marker(
        topic: &str,
        topic_id: &str,
        (partition, offset): (i32, i64),
        element: Option<NonZeroU32>,
        time_ms: i64,
    ) -> Self {
        let element = element.map(|number| format!("/{number}")).unwrap_or_default();
        let name = format!("\0letter/{topic}/{topic_id}/{partition}/{offset}{element}");
        Self { hash: KeyHash::truncating(xxh3_128(name.as_bytes())), time_ms }
    }

    /// Whether both keys have the same hash, and timestamps less than a window apart.
    #[inline]
    pub(super) fn is_repeat_of(self, other: Self, window_ms: i64) -> bool {
        self.hash == other.hash && self.time_ms.abs_diff(other.time_ms) < window_ms as u64
    }
}

#[test]
fn stored_hashes_stay_the_same_and_keys_of_format_1_take_the_definition() {
    let by_id = KeyDefinition::new(&["id".to_owned()], 0);
    let hash = by_id.hash(b"17");
    assert_eq!((hash.prefix(), hash.suffix()), (9_011_569_364_448_299_371, 1_031_340_754));
    assert_eq!(
        DedupKey::dead_letter_marker("in", "a1", (2, 3), None, 0).hash.prefix(),
        779_901_228_811_695_793
    );
    let stored = [&xxh3_128(b"17").to_le_bytes()[..], &5_000_001i64.to_le_bytes()].concat();
    assert!(by_id.adopt(&stored).unwrap().eq([DedupKey { hash, time_ms: 5000 }]));
    assert!(by_id.adopt(&stored[1..]).is_err());
}
