//! What a worker stores in the metadata of a committed offset.

use serde::{Deserialize, Serialize};

use crate::base::versioned::Unreadable;
use crate::base::{Error, Result, versioned};
use crate::engine::poison::Suspects;
use crate::spi::source::{GroupOffset, TopicIdentity};
use crate::tracking::{Checkpoint, Position};

const VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OffsetMetadata {
    /// The version of this format.
    rainband: u32,
    pub topology: String,
    pub topic_id: String,
    /// How many partitions the topic had when it was first read. `start` is for those only.
    pub first_partitions: i32,
    pub checkpoint: Checkpoint,
    #[serde(default, skip_serializing_if = "Suspects::is_empty")]
    pub(crate) suspects: Suspects,
    /// The topic's real id, where `topic_id` is all zeros.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_id: Option<String>,
    /// Which ledger had the position before the group did: see [`ledger_tag`]. The first release
    /// did not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ledger: Option<String>,
    /// Set by a worker that has let go of the partition with no record after the position in any sink.
    #[serde(default, rename = "released", skip_serializing_if = "std::ops::Not::not")]
    pub is_released: bool,
}

impl OffsetMetadata {
    pub fn new(
        topology: &str,
        topic: &TopicIdentity,
        first_partitions: i32,
        ledger_url: Option<&str>,
    ) -> Self {
        Self {
            rainband: VERSION,
            topology: topology.to_owned(),
            topic_id: topic.id.clone(),
            first_partitions,
            checkpoint: Checkpoint::default(),
            suspects: Suspects::default(),
            adopted_id: topic.adopted_id.clone(),
            ledger: Some(ledger_tag(ledger_url)),
            is_released: false,
        }
    }

    pub fn identity(&self) -> TopicIdentity {
        TopicIdentity { id: self.topic_id.clone(), adopted_id: self.adopted_id.clone() }
    }

    pub fn at(&self, Position { offset, checkpoint }: Position) -> Result<GroupOffset> {
        let rainband = checkpoint.format_version();
        let metadata = serde_json::to_string(&Self { rainband, checkpoint, ..self.clone() });
        Ok(GroupOffset { offset, metadata: metadata.map_err(Error::fatal)? })
    }

    /// Gives `None` for what another program or another topology wrote.
    pub fn decode(metadata: &str, topology: &str) -> Result<Option<Self>> {
        match versioned::decode::<Self>(metadata.as_bytes(), "rainband", VERSION) {
            Ok(mark) => Ok((mark.topology == topology).then_some(mark)),
            Err(Unreadable::Unversioned(_)) => Ok(None),
            Err(why) => Err(why.explain(
                "the metadata of the group's offset",
                "Commit the same offset with kafka-consumer-groups.sh",
            )),
        }
    }
}

/// A short name for the ledger under a URL, or for having none.
pub(super) fn ledger_tag(url: Option<&str>) -> String {
    let hash = |url: &str| format!("{:08x}", xxhash_rust::xxh3::xxh3_64(url.as_bytes()) as u32);
    url.map_or("none".to_owned(), hash)
}

/// The position that a worker of `topology` stored with the group.
pub(crate) fn committed_position(stored: &GroupOffset, topology: &str) -> Result<Position> {
    let mark = OffsetMetadata::decode(&stored.metadata, topology)?;
    Ok(Position {
        offset: stored.offset,
        checkpoint: mark.map(|m| m.checkpoint).unwrap_or_default(),
    })
}

#[test]
fn metadata_of_each_format_opens_whole_and_that_of_others_is_left_alone() {
    for fixture in ["offset-metadata-1.json", "offset-metadata-2.json"] {
        versioned::check_fixture(fixture, "rainband", |line| {
            let mark = OffsetMetadata::decode(str::from_utf8(line)?, "t")?.unwrap();
            Ok(mark.at(Position { offset: 0, checkpoint: mark.checkpoint })?.metadata.into())
        });
    }
    assert_eq!(ledger_tag(Some("file:///data")), "4a9c5080");
    for foreign in ["", "AgAAAA==", r#"{"version":2}"#] {
        assert_eq!(OffsetMetadata::decode(foreign, "t").unwrap(), None);
    }
}
