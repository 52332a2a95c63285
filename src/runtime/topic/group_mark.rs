//! What a worker stores in the metadata of a committed offset.

use serde::{Deserialize, Serialize};

use crate::component::source::GroupOffset;
use crate::component::versioned::{self, Unreadable};
use crate::component::{Error, Result};
use crate::runtime::poison::Suspects;
use crate::tracking::{Checkpoint, Position};

const VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GroupMark {
    /// The version of this format.
    rainband: u32,
    pub topology: String,
    pub topic_id: String,
    /// How many partitions the topic had when it was first read. `start` is for those only.
    pub first_partitions: i32,
    pub checkpoint: Checkpoint,
    #[serde(default, skip_serializing_if = "Suspects::is_empty")]
    pub(super) suspects: Suspects,
}

impl GroupMark {
    pub fn new(topology: &str, topic_id: &str, first_partitions: i32) -> Self {
        Self {
            rainband: VERSION,
            topology: topology.to_owned(),
            topic_id: topic_id.to_owned(),
            first_partitions,
            checkpoint: Checkpoint::default(),
            suspects: Suspects::default(),
        }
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

/// The position that a worker of `topology` stored with the group.
pub(crate) fn committed_position(stored: &GroupOffset, topology: &str) -> Result<Position> {
    let mark = GroupMark::decode(&stored.metadata, topology)?;
    Ok(Position {
        offset: stored.offset,
        checkpoint: mark.map(|m| m.checkpoint).unwrap_or_default(),
    })
}

#[test]
fn metadata_of_each_format_opens_whole_and_that_of_others_is_left_alone() {
    for fixture in ["offset-metadata-1.json", "offset-metadata-2.json"] {
        versioned::check_fixture(fixture, "rainband", |line| {
            let mark = GroupMark::decode(str::from_utf8(line)?, "t")?.unwrap();
            Ok(mark.at(Position { offset: 0, checkpoint: mark.checkpoint })?.metadata.into())
        });
    }
    for foreign in ["", "AgAAAA==", r#"{"version":2}"#] {
        assert_eq!(GroupMark::decode(foreign, "t").unwrap(), None);
    }
}
