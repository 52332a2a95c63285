//! The JSON that a worker stores in the metadata of each offset that it commits to the consumer group.
//!
//! It has the partition's checkpoint, and says which topology, topic and commit log the offset
//! belongs to. The coordinator's group committer writes it, and so does the `seek` command.
//! [`StoredOffsets`](super::StoredOffsets) reads it, and dedup reads the checkpoints of other
//! partitions through `committed_position`.
//!
//! A *commit log* is where a two-phase sink stores offsets together with its output. The file sink's
//! commit log is its ledger.

use serde::{Deserialize, Serialize};

use crate::base::versioned::Unreadable;
use crate::base::{Error, Result, versioned};
use crate::engine::poison::Suspects;
use crate::spi::source::{GroupOffset, TopicIdentity};
use crate::tracking::{Checkpoint, Position};

/// The newest format that this program can read.
const VERSION: u32 = 2;

/// The metadata of one partition's committed offset. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OffsetMetadata {
    /// The version of the format. Its key tells this metadata from that of other programs.
    #[serde(rename = "rainband")]
    version: u32,
    pub topology: String,
    pub topic_id: String,
    /// How many partitions the topic had when it was first read. The `start` setting applies to
    /// those only.
    pub first_partitions: i32,
    pub checkpoint: Checkpoint,
    /// The records at or after the offset that have hung or ended a worker.
    #[serde(default, skip_serializing_if = "Suspects::is_empty")]
    pub(crate) suspects: Suspects,
    /// The first real id that a broker has reported, if `topic_id` is all zeros because the topic was
    /// first read from a broker without topic ids. This is unrelated to the `adopt` command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_id: Option<String>,
    /// The [`commit_log_tag`] of the commit log that had the offset before the consumer group did.
    /// Metadata that the first release wrote has none.
    #[serde(default, rename = "ledger", skip_serializing_if = "Option::is_none")]
    pub commit_log: Option<String>,
    /// Whether the partition was given up cleanly, so that no sink has a record from this offset on.
    /// A worker sets it when it releases the partition, and the `seek` command sets it too.
    #[serde(default, rename = "released", skip_serializing_if = "std::ops::Not::not")]
    pub is_released: bool,
}

impl OffsetMetadata {
    pub fn new(
        topology: &str,
        topic: &TopicIdentity,
        first_partitions: i32,
        commit_log_url: Option<&str>,
    ) -> Self {
        Self {
            version: VERSION,
            topology: topology.to_owned(),
            topic_id: topic.id.clone(),
            first_partitions,
            checkpoint: Checkpoint::default(),
            suspects: Suspects::default(),
            adopted_id: topic.adopted_id.clone(),
            commit_log: Some(commit_log_tag(commit_log_url)),
            is_released: false,
        }
    }

    pub fn identity(&self) -> TopicIdentity {
        TopicIdentity { id: self.topic_id.clone(), adopted_id: self.adopted_id.clone() }
    }

    /// Returns what to commit for a position, in the oldest format that can hold its checkpoint.
    pub fn at(&self, Position { offset, checkpoint }: Position) -> Result<GroupOffset> {
        let version = checkpoint.format_version();
        let metadata = serde_json::to_string(&Self { version, checkpoint, ..self.clone() });
        Ok(GroupOffset { offset, metadata: metadata.map_err(Error::fatal)? })
    }

    /// Returns `None` for what another program or another topology wrote.
    pub fn decode(metadata: &str, topology: &str) -> Result<Option<Self>> {
        match versioned::decode::<Self>(metadata.as_bytes(), "rainband", VERSION) {
            Ok(decoded) => Ok((decoded.topology == topology).then_some(decoded)),
            Err(Unreadable::Unversioned(_)) => Ok(None),
            Err(why) => Err(why.explain(
                "the metadata of the group's offset",
                "Commit the same offset with kafka-consumer-groups.sh",
            )),
        }
    }
}

/// A short name for the commit log under a URL, or for having none. The hash is stored, so it must
/// not change.
pub(super) fn commit_log_tag(url: Option<&str>) -> String {
    let hash = |url: &str| format!("{:08x}", xxhash_rust::xxh3::xxh3_64(url.as_bytes()) as u32);
    url.map_or("none".to_owned(), hash)
}

/// The position that a committed offset stands for. If `topology` did not commit the offset, the
/// checkpoint is empty.
pub(crate) fn committed_position(stored: &GroupOffset, topology: &str) -> Result<Position> {
    let metadata = OffsetMetadata::decode(&stored.metadata, topology)?;
    let checkpoint = metadata.map(|metadata| metadata.checkpoint).unwrap_or_default();
    Ok(Position { offset: stored.offset, checkpoint })
}

#[test]
fn metadata_of_each_format_round_trips_and_foreign_metadata_is_ignored() {
    for fixture in ["offset-metadata-1.json", "offset-metadata-2.json"] {
        versioned::check_fixture(fixture, "rainband", |line| {
            let decoded = OffsetMetadata::decode(str::from_utf8(line)?, "t")?.unwrap();
            Ok(decoded.at(Position { offset: 0, checkpoint: decoded.checkpoint })?.metadata.into())
        });
    }
    assert_eq!(commit_log_tag(Some("file:///data")), "4a9c5080");
    for foreign in ["", "AgAAAA==", r#"{"version":2}"#] {
        assert_eq!(OffsetMetadata::decode(foreign, "t").unwrap(), None);
    }
}
