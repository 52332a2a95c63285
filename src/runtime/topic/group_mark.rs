//! What a worker stores in the metadata of a committed offset.

use serde::{Deserialize, Serialize};

use crate::component::source::GroupOffset;
use crate::component::{Error, Result};
use crate::runtime::poison::Suspects;
use crate::tracking::{Checkpoint, Position};

const VERSION: u32 = 1;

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
        let metadata = serde_json::to_string(&Self { checkpoint, ..self.clone() });
        Ok(GroupOffset { offset, metadata: metadata.map_err(Error::fatal)? })
    }

    /// Gives `None` for what another program or another topology wrote.
    pub fn decode(metadata: &str, topology: &str) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            rainband: u32,
        }
        let Ok(Versioned { rainband }) = serde_json::from_str(metadata) else { return Ok(None) };
        if rainband > VERSION {
            return Err(Error::fatal(format!(
                "the group's offsets have format version {rainband}, which needs a newer program"
            )));
        }
        let mark: Self = serde_json::from_str(metadata).map_err(|error| {
            Error::fatal(format!("the metadata of the group's offset is damaged: {error}"))
        })?;
        Ok((mark.topology == topology).then_some(mark))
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
