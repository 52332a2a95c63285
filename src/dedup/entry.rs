//! The messages of a key log: a version byte, and then a [`LogMessage`] as postcard.
//!
//! An append that gets no answer is sent again, so any message may be in the log twice. Applying it
//! a second time changes nothing.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use super::key::{Key, KeyHash};
use crate::base::{Error, Result, versioned};

const VERSION: u8 = 1;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LogMessage {
    /// The clock of the log's server, as the writer knows it.
    pub clock_ms: i64,
    /// A message without entries only serves to find the end of the log.
    pub entries: Vec<Entry>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Entry {
    /// Begins a session, or tells those who wait for its claims that it is still running.
    Alive(Session),
    Claims {
        /// Each entry names its whole session, since the log's start is trimmed.
        session: Session,
        /// A session numbers its claims from 0. This is the number of the first.
        first: u64,
        /// The time of their partition.
        arrival_ms: i64,
        #[serde(serialize_with = "pack", deserialize_with = "unpack")]
        claims: Vec<Claim>,
    },
    Resolved {
        token: u64,
        resolution: Resolution,
    },
    /// Ends a session that has unresolved claims, and withdraws those.
    Evicted {
        token: u64,
    },
    /// All keys of an import are in the log.
    Imported {
        token: u64,
    },
    /// The messages below this offset have expired. It is written before they are deleted, which
    /// tells that deletion from a loss.
    Trimmed {
        before: i64,
    },
    /// The uncommitted keys of the writer's sessions before this one count no more. This session has
    /// read their records again, or may treat them differently.
    Superseded {
        token: u64,
    },
}

/// One stretch in which a writer reads a partition: from loading its checkpoint until it lets go.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Session {
    /// Chosen at random. A checkpoint names the session by it.
    pub token: u64,
    /// The end of the log when the session began. A higher one ends the writer's earlier sessions.
    pub number: i64,
    pub source: Source,
    pub writer: Writer,
    /// The checkpoint that it has loaded: a session's token, and how many of its roots were committed.
    pub resumes: Option<(u64, u64)>,
    /// The count of seeks, if a seek has just emptied the partition's state.
    pub emptied_by_seek: Option<u32>,
    /// A hash of the settings and the count of seeks. After a change, a record that was kept but not
    /// committed may be skipped, filtered out or rejected.
    pub epoch: u32,
}

/// The partition that a session reads.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    /// A hash of the topic's name, and the partition's number.
    pub partition: (u64, i32),
    /// A hash of the topic's id, which tells it from an earlier topic of that name.
    pub topic_id: u64,
}

impl Source {
    pub fn new(topic: &str, topic_id: &str, partition: i32) -> Self {
        let topic_id = xxh3_64(topic_id.as_bytes());
        Self { partition: (xxh3_64(topic.as_bytes()), partition), topic_id }
    }

    /// Whether one of the two is of a topic that was deleted, and the other of its successor.
    pub(super) fn is_recreated(self, other: Self) -> bool {
        self.partition.0 == other.partition.0 && self.topic_id != other.topic_id
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Writer {
    /// The worker that holds the partition.
    Live,
    /// A replay of dead letters, by a hash of its id.
    Replay(u64),
    /// Copies the keys from one checkpoint of a changelog of format 1, by a hash of that.
    Import(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Claim {
    pub key: Key,
    /// The number of the record's message among those that the session has read.
    pub root: u64,
    /// Whether the record belongs in the partition's other log. It is claimed here too because the
    /// partition has messages with and without Kafka keys, and it meets only that partition's claims.
    pub is_secondary: bool,
}

/// What became of a session's oldest unresolved claims.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Resolution {
    /// The number after that of the last claim.
    pub end: u64,
    /// The numbers of duplicates, and of dead letters that nothing took, in order. The rest is kept.
    pub not_kept: Vec<u64>,
    /// The [markers](Key::of_letter) of dead letters that keep their keys, with their roots.
    pub letters: Vec<(Key, u64)>,
}

impl LogMessage {
    pub fn encode(&self) -> Result<Vec<u8>> {
        let claims = self.entries.iter().map(|entry| match entry {
            Entry::Claims { claims, .. } => claims.len(),
            _ => 0,
        });
        let mut bytes = Vec::with_capacity(256 + 16 * claims.sum::<usize>());
        bytes.push(VERSION);
        postcard::to_extend(self, bytes).map_err(Error::fatal)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let damaged = || Error::fatal("a message of its key log is damaged");
        match bytes {
            [VERSION, body @ ..] => postcard::from_bytes(body).map_err(|_| damaged()),
            [version, ..] if *version > VERSION => {
                Err(versioned::newer("its key log", (*version).into()))
            }
            _ => Err(damaged()),
        }
    }
}

/// Claims as they are stored, in about 14 bytes each.
#[derive(Serialize, Deserialize)]
struct PackedClaims {
    /// The hashes end to end. postcard copies a byte string at once, but an array byte by byte.
    #[serde(with = "serde_bytes")]
    hashes: Vec<u8>,
    /// For each claim, the step from the time before it, and twice the step from the root before it,
    /// plus 1 for a secondary claim.
    steps: Vec<(i64, u64)>,
}

fn pack<S: Serializer>(claims: &[Claim], serializer: S) -> Result<S::Ok, S::Error> {
    let mut time_ms = 0i64;
    let mut root = 0u64;
    let steps = claims.iter().map(|claim| {
        let time_step = claim.key.time_ms.wrapping_sub(time_ms);
        let root_step = claim.root.wrapping_sub(root);
        time_ms = claim.key.time_ms;
        root = claim.root;
        (time_step, root_step << 1 | u64::from(claim.is_secondary))
    });
    let hashes = Vec::from_iter(claims.iter().map(|claim| claim.key.hash.0)).into_flattened();
    PackedClaims { hashes, steps: steps.collect() }.serialize(serializer)
}

fn unpack<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Claim>, D::Error> {
    let PackedClaims { hashes, steps } = PackedClaims::deserialize(deserializer)?;
    if hashes.len() != steps.len() * size_of::<KeyHash>() {
        return Err(serde::de::Error::custom("the claims and their hashes differ in number"));
    }
    let mut time_ms = 0i64;
    let mut root = 0u64;
    let claim = |(&hash, (time_step, root_step)): (&[u8; 12], (i64, u64))| {
        time_ms = time_ms.wrapping_add(time_step);
        root = root.wrapping_add(root_step >> 1);
        let key = Key { hash: KeyHash(hash), time_ms };
        Claim { key, root, is_secondary: root_step & 1 == 1 }
    };
    Ok(hashes.as_chunks().0.iter().zip(steps).map(claim).collect())
}

#[cfg(test)]
pub(crate) const SAMPLE: &[u8] = include_bytes!("../../tests/fixtures/key-log-1.bin");

#[test]
fn a_message_of_format_1_opens_whole_and_a_newer_one_is_refused() {
    let key = |byte, time_ms| Key { hash: KeyHash([byte; 12]), time_ms };
    let session = |writer| Session {
        token: 7,
        number: 40,
        source: Source::new("in", "a1", 3),
        writer,
        resumes: Some((6, 1000)),
        emptied_by_seek: Some(2),
        epoch: 9,
    };
    let claims = vec![
        Claim { key: key(1, 1_900_000_000_000), root: 5, is_secondary: false },
        Claim { key: key(2, 17), root: 9, is_secondary: true },
    ];
    let resolution = Resolution { end: 5, not_kept: vec![4], letters: vec![(key(3, 17), 5)] };
    let entries = vec![
        Entry::Alive(session(Writer::Replay(3))),
        Entry::Alive(session(Writer::Import(4))),
        Entry::Claims { session: session(Writer::Live), first: 3, arrival_ms: 18, claims },
        Entry::Resolved { token: 7, resolution },
        Entry::Evicted { token: 7 },
        Entry::Imported { token: 8 },
        Entry::Trimmed { before: 30 },
        Entry::Superseded { token: 7 },
    ];
    let message = LogMessage { clock_ms: 1_900_000_000_001, entries };
    assert_eq!(message.encode().unwrap(), SAMPLE);
    assert_eq!(LogMessage::decode(SAMPLE).unwrap(), message);
    assert!(LogMessage::decode(&[2]).unwrap_err().to_string().contains("needs a newer program"));
}
