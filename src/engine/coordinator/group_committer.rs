//! Commits a topic's offsets to the consumer group, each with its checkpoint in the metadata.
//!
//! The topic's committer queues an offset with the [`GroupCommitter`] once it is safe, which with a
//! two-phase sink is after the sink's own commit. Each commit is then copied to the source's backup
//! of offsets.
//!
//! The watchdog (`engine::poison`) also commits, through the shared [`GroupOffsets`]. It commits the
//! latest safe offset again, with metadata that names a record suspected of ending the process.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::Result;
use crate::base::scheduler::Outage;
use crate::engine::poison::Suspects;
use crate::engine::resume::{OffsetMetadata, recreated};
use crate::spi::source::{Source, TopicIdentity};
use crate::topology::SpoutId;
use crate::tracking::Position;

/// Tracks which offsets the consumer group still lacks, and commits them.
pub(super) struct GroupCommitter {
    offsets: Arc<GroupOffsets>,
    /// The metadata that each partition begins with. `None` before the first claim.
    metadata: Option<OffsetMetadata>,
    /// The partitions whose latest offset the consumer group does not have yet.
    queued: BTreeSet<i32>,
    outage: Outage,
}

impl GroupCommitter {
    pub fn new(spout: SpoutId, topic: Arc<str>, source: Arc<dyn Source>) -> Self {
        let outage = Outage::new(format!("committing `{topic}` to the group"));
        let offsets = Arc::new(GroupOffsets {
            spout,
            topic,
            source,
            partitions: Mutex::default(),
            commit_lock: Default::default(),
        });
        Self { offsets, metadata: None, queued: BTreeSet::new(), outage }
    }

    pub fn offsets(&self) -> &Arc<GroupOffsets> {
        &self.offsets
    }

    pub fn set_metadata(&mut self, metadata: OffsetMetadata) {
        self.metadata = Some(metadata);
    }

    /// Fails if the source reports, or the commit log has, another topic than the claimed one.
    /// If the topic was claimed without a real id, later commits carry the reported id.
    pub fn check_topic_id(&mut self, reported: &str, in_log: Option<&TopicIdentity>) -> Result<()> {
        let Some(metadata) = &mut self.metadata else { return Ok(()) };
        let mut claimed = metadata.identity();
        claimed.adopt(reported);
        if !claimed.matches(reported) || in_log.is_some_and(|in_log| in_log.id != claimed.id) {
            return Err(recreated(&self.offsets.topic));
        }
        metadata.adopted_id = claimed.adopted_id;
        Ok(())
    }

    /// Notes a position that is safe to commit.
    pub fn queue(&mut self, partition: i32, position: Position) {
        let Some(metadata) = &self.metadata else { return };
        let mut partitions = self.offsets.partitions.lock();
        let offset = partitions
            .entry(partition)
            .or_insert_with(|| SafeOffset { position, metadata: metadata.clone() });
        offset.position = position;
        offset.metadata.suspects.forget_before(position.offset);
        offset.metadata.adopted_id.clone_from(&metadata.adopted_id);
        self.queued.insert(partition);
    }

    pub fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Tries once to commit the queued positions, and returns them. Returns `None` if none are
    /// queued, or if the consumer group is unavailable, in which case they stay queued.
    pub async fn commit(&mut self) -> Result<Option<BTreeMap<i32, Position>>> {
        if !self.has_queued() {
            return Ok(None);
        }
        match self.offsets.commit(&self.queued).await {
            Ok(committed) => {
                self.outage.end();
                self.queued.clear();
                Ok(Some(committed))
            }
            Err(error) if error.is_unavailable() => {
                self.outage.note(&error);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Commits `partitions` again with [`is_released`](OffsetMetadata::is_released) set, unless the
    /// last commit has failed. The flag only saves the next reader some care, so errors are ignored.
    pub async fn mark_released(&self, partitions: &BTreeSet<i32>) {
        if self.has_queued() {
            return;
        }
        for (partition, offset) in self.offsets.partitions.lock().iter_mut() {
            offset.metadata.is_released |= partitions.contains(partition);
        }
        let _ = self.offsets.commit(partitions).await;
    }

    pub fn forget(&mut self, partitions: &BTreeSet<i32>) {
        self.queued.retain(|partition| !partitions.contains(partition));
        self.offsets.partitions.lock().retain(|partition, _| !partitions.contains(partition));
    }
}

/// The latest offsets of one topic that are safe to commit.
pub(crate) struct GroupOffsets {
    pub spout: SpoutId,
    pub topic: Arc<str>,
    source: Arc<dyn Source>,
    partitions: Mutex<BTreeMap<i32, SafeOffset>>,
    /// Held during a commit, so that an older offset cannot overtake a newer one.
    commit_lock: futures::lock::Mutex<()>,
}

/// What to commit for one partition.
struct SafeOffset {
    position: Position,
    metadata: OffsetMetadata,
}

impl GroupOffsets {
    /// Reads or changes the records of a partition that are suspected of ending the process.
    /// Returns `None` if the worker does not have the partition.
    pub fn edit_suspects<T>(
        &self,
        partition: i32,
        edit: impl FnOnce(&mut Suspects) -> T,
    ) -> Option<T> {
        let mut partitions = self.partitions.lock();
        Some(edit(&mut partitions.get_mut(&partition)?.metadata.suspects))
    }

    /// Commits the offsets of `partitions`, and returns their positions.
    pub async fn commit(&self, partitions: &BTreeSet<i32>) -> Result<BTreeMap<i32, Position>> {
        let _lock = self.commit_lock.lock().await;
        let mut positions = BTreeMap::new();
        let mut offsets = BTreeMap::new();
        for (&partition, offset) in self.partitions.lock().iter() {
            if partitions.contains(&partition) {
                offsets.insert(partition, offset.metadata.at(offset.position)?);
                positions.insert(partition, offset.position);
            }
        }

        if !offsets.is_empty() {
            self.source.commit(&self.topic, offsets.clone()).await?;
            // The copy comes second, since only `commit` refuses a worker that has lost a partition.
            self.source.back_up(&self.topic, offsets).await?;
        }
        Ok(positions)
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;
    use crate::engine::coordinator::fake_group::FakeGroup;

    fn committer(topic_id: &str) -> (GroupCommitter, Arc<FakeGroup>) {
        let group = Arc::new(FakeGroup::default());
        let mut committer = GroupCommitter::new(0, "group-test".into(), group.clone());
        committer.set_metadata(OffsetMetadata::new("t", &TopicIdentity::new(topic_id), 2, None));
        (committer, group)
    }

    #[test]
    fn an_offset_stays_queued_during_an_outage_unless_its_partition_is_given_up() {
        let (mut committer, group) = committer("abc");
        committer.queue(0, Position::at(3));
        committer.queue(1, Position::at(4));
        *group.is_down.lock() = true;
        assert_eq!(block_on(committer.commit()).unwrap(), None);

        *group.is_down.lock() = false;
        committer.queue(0, Position::at(7));
        committer.forget(&[1].into());
        assert_eq!(block_on(committer.commit()).unwrap(), Some([(0, Position::at(7))].into()));
        assert_eq!(group.offsets.lock()[&0].offset, 7);
        assert!(!committer.has_queued());
    }

    #[test]
    fn a_partition_is_not_marked_as_released_while_an_offset_is_queued() {
        let (mut committer, group) = committer("abc");
        let is_released = || {
            let metadata = OffsetMetadata::decode(&group.offsets.lock()[&0].metadata, "t");
            metadata.unwrap().unwrap().is_released
        };
        committer.queue(0, Position::at(3));
        block_on(committer.mark_released(&[0].into()));
        block_on(committer.commit()).unwrap();
        assert!(!is_released());

        block_on(committer.mark_released(&[0].into()));
        assert!(is_released());
    }

    #[test]
    fn a_topic_without_an_id_adopts_the_first_real_id_and_refuses_a_second() {
        let (mut committer, _) = committer("000");
        assert!(committer.check_topic_id("abc", Some(&TopicIdentity::new("000"))).is_ok());
        assert!(committer.check_topic_id("def", None).is_err());
        assert!(committer.check_topic_id("abc", Some(&TopicIdentity::new("def"))).is_err());
    }
}
