//! Reads the committed positions of a whole topic, including the partitions of other workers. A
//! position is an offset with its checkpoint. `staleness` and `imports` use them, and choose whether
//! to read a two-phase sink's commit log or the consumer group. Nothing is cached or written here.

use std::collections::BTreeMap;

use crate::base::Result;
use crate::engine::Engine;
use crate::engine::resume::StoredOffsets;
use crate::spi::source::Source;
use crate::spi::two_phase::CommitLogState;
use crate::tracking::Position;

/// The committed offset and the checkpoint of each partition of a topic.
#[derive(Default)]
pub(super) struct TopicPositions {
    /// `None` for a commit log that has no entry yet, and for a topic that does not exist.
    pub topic_id: Option<String>,
    pub by_partition: BTreeMap<i32, Position>,
}

impl TopicPositions {
    pub fn in_commit_log(log: &dyn CommitLogState) -> Self {
        Self { topic_id: log.topic().map(|topic| topic.id), by_partition: log.positions().clone() }
    }

    /// Reads the positions from the consumer group, or from the backup copy of its offsets.
    pub async fn in_group(engine: &Engine, source: &dyn Source, topic: &str) -> Result<Self> {
        let Some(info) = source.describe(topic).await? else { return Ok(Self::default()) };
        let stored =
            StoredOffsets::read(source, &engine.topology.name, topic, info.partitions).await?;
        let topic_id =
            stored.identify_without_log(&info.id).map_or(info.id, |identity| identity.id);
        Ok(Self { topic_id: Some(topic_id), by_partition: stored.positions() })
    }
}
