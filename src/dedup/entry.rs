//! The stored format of a key log. A key log is one partition of a Kafka topic, to which workers
//! append the hashes of their records' keys. The order of the log decides which copy of a record is
//! kept, and which copies are duplicates. The [`dedup`](super) module describes the protocol.
//!
//! Each message is a version byte, followed by a [`LogMessage`] encoded with postcard. postcard
//! stores no names, so fields and variants may be renamed but not reordered. The key log's task
//! writes messages, and each worker applies them to its replica, which is its local copy of the
//! log.
//!
//! An append that gets no answer is retried, so any message may be in the log twice. Applying a
//! message a second time adds no claim and no key.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use super::key::{DedupKey, KeyHash};
use crate::base::{Error, Result, versioned};

const VERSION: u8 = 1;

/// One message of a key log.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LogMessage {
    /// The time on the log server's clock, as estimated by the writer.
    pub clock_ms: i64,
    /// May be empty. An empty message is appended only to find the end of the log.
    pub entries: Vec<KeyLogEntry>,
}

/// One event in a key log. A `token` identifies a [`Session`].
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum KeyLogEntry {
    /// Begins a session. Also serves as a heartbeat for the workers that wait for its claims.
    Alive(Session),
    /// Claims the keys of some records.
    Claims {
        /// The whole session is repeated in each entry, because the start of the log gets trimmed.
        session: Session,
        /// The number of the entry's first claim. A session numbers its claims from 0.
        first: u64,
        /// The time of the source partition when the claims were made.
        arrival_ms: i64,
        #[serde(serialize_with = "serialize_claims", deserialize_with = "deserialize_claims")]
        claims: Vec<Claim>,
    },
    /// Records which of a session's claims have kept their keys.
    Resolved { token: u64, resolution: Resolution },
    /// Ends a session that has unresolved claims, and withdraws those claims. Written by a worker
    /// that finds the session stuck or silent, or by the session's own worker when it closes the
    /// session.
    Evicted { token: u64 },
    /// All keys of an [import](SessionWriter::Import) are in the log.
    Imported { token: u64 },
    /// The messages below this offset have expired, or their loss has been accepted. The entry is
    /// written before they are deleted, so that readers can distinguish the deletion from a loss.
    Trimmed { before: i64 },
    /// The uncommitted keys of this writer's earlier sessions stop making other records duplicates,
    /// because the session `token` has read their records again or may treat them differently.
    Superseded { token: u64 },
}

/// One period in which a writer reads a partition, from loading its checkpoint until it releases
/// the partition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Session {
    /// A random id. Checkpoints refer to the session by this token.
    pub token: u64,
    /// The end offset of the key log when the session began. A session with a higher offset ends
    /// the same writer's earlier sessions of the partition.
    pub start_offset: i64,
    pub source: SourcePartition,
    pub writer: SessionWriter,
    /// The checkpoint that the session loaded: an earlier session's token, and how many of that
    /// session's roots were committed.
    pub resumes: Option<(u64, u64)>,
    /// The count of seeks, if a seek has just emptied the partition's state.
    pub emptied_by_seek: Option<u32>,
    /// A hash of the settings and of the count of seeks. If it differs from the previous session's,
    /// a record that was kept but not committed may be skipped, filtered out or rejected. The
    /// new session then appends [`KeyLogEntry::Superseded`] at once.
    pub settings_hash: u32,
}

/// The partition that a session reads.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourcePartition {
    pub topic_partition: TopicPartitionId,
    /// A hash of the topic's id, which distinguishes the topic from a deleted topic of the same
    /// name.
    pub topic_id: u64,
}

/// Identifies a source partition by its topic's name and its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TopicPartitionId {
    topic_name_hash: u64,
    partition: i32,
}

impl SourcePartition {
    pub fn new(topic: &str, topic_id: &str, partition: i32) -> Self {
        let topic_name_hash = xxh3_64(topic.as_bytes());
        Self {
            topic_partition: TopicPartitionId { topic_name_hash, partition },
            topic_id: xxh3_64(topic_id.as_bytes()),
        }
    }

    /// Whether the two topics have the same name but different ids, because the topic was deleted
    /// and created again.
    pub(super) fn is_recreated(self, other: Self) -> bool {
        self.topic_partition.topic_name_hash == other.topic_partition.topic_name_hash
            && self.topic_id != other.topic_id
    }
}

/// Who reads the partition in a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum SessionWriter {
    /// The worker that is assigned the partition.
    Live,
    /// A replay of dead letters, identified by a hash of its id.
    Replay(u64),
    /// An import of the keys from a changelog of format 1, identified by a hash of the checkpoint
    /// that it copies.
    Import(u64),
}

/// A record's request to be the one copy of its key that is kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Claim {
    pub key: DedupKey,
    /// The record's root: the number of its source message among those that the session has read.
    pub root: u64,
    /// Whether the claim is a copy of a claim in another key log.
    ///
    /// With the scope `auto`, a message that has a Kafka key is claimed in its partition's own key
    /// log, and a message without a key in the log that the whole topic shares. A partition that
    /// has recently had both kinds also claims each record in the other of those two logs, so that
    /// copies with and without a key are compared. That second claim is secondary, and is compared
    /// only with the claims of its own partition.
    pub is_secondary: bool,
}

/// The outcome of a session's oldest unresolved claims.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Resolution {
    /// The claims numbered below this are resolved.
    pub end: u64,
    /// The numbers of the claims that do not keep their keys, in ascending order: duplicates, and
    /// dead letters that no sink stored. All other claims keep their keys.
    pub not_kept: Vec<u64>,
    /// The [markers](DedupKey::dead_letter_marker) of dead letters that keep their keys, each with
    /// its root.
    pub markers: Vec<(DedupKey, u64)>,
}

impl LogMessage {
    pub fn encode(&self) -> Result<Vec<u8>> {
        let claims = self.entries.iter().map(|entry| match entry {
            KeyLogEntry::Claims { claims, .. } => claims.len(),
            _ => 0,
        });
        let mut bytes = Vec::with_capacity(256 + 16 * claims.sum::<usize>());
        bytes.push(VERSION);
        postcard::to_extend(self, bytes).map_err(Error::fatal)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let damaged = || Error::fatal("a message in the key log is damaged");
        match bytes {
            [VERSION, body @ ..] => postcard::from_bytes(body).map_err(|_| damaged()),
            [version, ..] if *version > VERSION => {
                Err(versioned::newer("a message in the key log", (*version).into()))
            }
            _ => Err(damaged()),
        }
    }
}

/// Claims as they are stored, in about 14 bytes each.
#[derive(Serialize, Deserialize)]
struct StoredClaims {
    /// The concatenated hashes. postcard copies a byte string at once, but an array byte by byte.
    #[serde(with = "serde_bytes")]
    hashes: Vec<u8>,
    /// Two deltas for each claim, relative to the previous claim: of the timestamp, and of the
    /// root. The root's delta is shifted left by one bit, and the low bit marks a secondary claim.
    steps: Vec<(i64, u64)>,
}

fn serialize_claims<S: Serializer>(claims: &[Claim], serializer: S) -> Result<S::Ok, S::Error> {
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
    StoredClaims { hashes, steps: steps.collect() }.serialize(serializer)
}

fn deserialize_claims<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Claim>, D::Error> {
    let StoredClaims { hashes, steps } = StoredClaims::deserialize(deserializer)?;
    if hashes.len() != steps.len() * size_of::<KeyHash>() {
        return Err(serde::de::Error::custom("the claims and their hashes differ in number"));
    }
    let mut time_ms = 0i64;
    let mut root = 0u64;
    let claim = |(&hash, (time_step, root_step)): (&[u8; 12], (i64, u64))| {
        time_ms = time_ms.wrapping_add(time_step);
        root = root.wrapping_add(root_step >> 1);
        let key = DedupKey { hash: KeyHash(hash), time_ms };
        Claim { key, root, is_secondary: root_step & 1 == 1 }
    };
    Ok(hashes.as_chunks().0.iter().zip(steps).map(claim).collect())
}

#[cfg(test)]
pub(crate) const SAMPLE: &[u8] = include_bytes!("../../tests/fixtures/key-log-1.bin");

#[test]
fn a_message_of_format_1_opens_whole_and_a_newer_one_is_refused() {
    let key = |byte, time_ms| DedupKey { hash: KeyHash([byte; 12]), time_ms };
    let session = |writer| Session {
        token: 7,
        start_offset: 40,
        source: SourcePartition::new("in", "a1", 3),
        writer,
        resumes: Some((6, 1000)),
        emptied_by_seek: Some(2),
        settings_hash: 9,
    };
    let claims = vec![
        Claim { key: key(1, 1_900_000_000_000), root: 5, is_secondary: false },
        Claim { key: key(2, 17), root: 9, is_secondary: true },
    ];
    let resolution = Resolution { end: 5, not_kept: vec![4], markers: vec![(key(3, 17), 5)] };
    let entries = vec![
        KeyLogEntry::Alive(session(SessionWriter::Replay(3))),
        KeyLogEntry::Alive(session(SessionWriter::Import(4))),
        KeyLogEntry::Claims {
            session: session(SessionWriter::Live),
            first: 3,
            arrival_ms: 18,
            claims,
        },
        KeyLogEntry::Resolved { token: 7, resolution },
        KeyLogEntry::Evicted { token: 7 },
        KeyLogEntry::Imported { token: 8 },
        KeyLogEntry::Trimmed { before: 30 },
        KeyLogEntry::Superseded { token: 7 },
    ];
    let message = LogMessage { clock_ms: 1_900_000_000_001, entries };
    assert_eq!(message.encode().unwrap(), SAMPLE);
    assert_eq!(LogMessage::decode(SAMPLE).unwrap(), message);
    assert!(LogMessage::decode(&[2]).unwrap_err().to_string().contains("needs a newer program"));
}
