//! Decides which offset each partition is read from.
//!
//! Before each claim, the coordinator reads the [`TopicOffsets`]. The offset in a two-phase sink's
//! commit log counts first, then the consumer group's or its backup copy, then the `start` setting. A
//! partition that was added after the topic was first read ignores `start`, and begins at its
//! earliest offset. After the claim, [`ResumeCheck`] compares the chosen offset with what the topic
//! still holds. An offset past the end is an error, and so is an offset that retention has removed,
//! unless `on_gap` allows the gap.

use std::collections::{BTreeMap, BTreeSet};

use super::committer::Committer;
use crate::base::{Error, Result};
use crate::engine::Engine;
use crate::engine::poison::Suspects;
use crate::engine::resume::{JobLog, StoredOffsets};
use crate::spi::source::{LogPoint, OnGap, Source, Start, TopicInfo};
use crate::spi::two_phase::WriterInfo;
use crate::topology::SpoutId;
use crate::tracking::Position;

/// The range of offsets that a topic holds, and the offsets that are stored for it in its source.
pub(super) struct TopicOffsets {
    pub info: TopicInfo,
    /// The earliest offset of each partition.
    pub earliest: Vec<i64>,
    /// The end offset of each partition.
    pub latest: Vec<i64>,
    pub stored: StoredOffsets,
    /// The number of the latest replay or seek that has written rows again. That number is added to
    /// every write timestamp.
    pub last_rewrite: i64,
}

/// Where a partition starts if no commit log knows it.
#[derive(Debug, PartialEq)]
enum StartOffset {
    Known(Position),
    /// The source has to be asked for the offset at this point.
    LookUp(LogPoint),
}

impl TopicOffsets {
    pub async fn read(engine: &Engine, spout: SpoutId, topic: &str) -> Result<Self> {
        let source = &*engine.connections[spout].source;
        let info = source.describe(topic).await?;
        let info = info.ok_or_else(|| Error::unavailable("the topic does not exist"))?;

        let stored =
            StoredOffsets::read(source, &engine.topology.name, topic, info.partitions).await?;
        let earliest = source.offsets(topic, info.partitions, LogPoint::Earliest).await?;
        let latest = source.offsets(topic, info.partitions, LogPoint::Latest).await?;

        let uses_timestamps = engine.topology.timestamped_sinks().next().is_some();
        let is_repartition = engine.topology.repartition_into(spout).is_some();
        let last_rewrite = if uses_timestamps && !is_repartition && !engine.is_replay() {
            JobLog::read(source).await?.last_rewrite()
        } else {
            0
        };
        Ok(Self { info, earliest, latest, stored, last_rewrite })
    }

    /// The first offset that no earlier reader of a partition can have given to a sink.
    pub fn first_unread(&self, partition: i32, position: Position) -> i64 {
        let Some(last) = self.stored.own.get(&partition) else { return position.offset };
        let ended_cleanly = last.metadata.is_released && last.position.offset >= position.offset;
        if ended_cleanly { position.offset } else { self.latest[partition as usize] }
    }

    /// How many partitions the `start` setting applies to. Partitions that were added after the topic
    /// was first read begin at their earliest offset. `known` are the partitions in the commit log.
    pub fn first_partitions(&self, known: &BTreeSet<i32>) -> i32 {
        if let Some(last) = known.last() {
            return last + 1;
        }
        let stored = self.stored.metadata().map(|metadata| metadata.first_partitions).max();
        stored.unwrap_or(self.info.partitions)
    }

    /// Returns a position for each partition of the topic that is not `known` to the commit log.
    pub async fn start_positions(
        &self,
        source: &dyn Source,
        topic: &str,
        start: Start,
        known: &BTreeSet<i32>,
    ) -> Result<BTreeMap<i32, Position>> {
        let count = self.info.partitions;
        let first_partitions = self.first_partitions(known);
        let mut starts = BTreeMap::new();
        // The offsets that `start` points to. They are looked up once, and only if needed.
        let mut looked_up = Vec::new();

        for partition in (0..count).filter(|partition| !known.contains(partition)) {
            let position = match self.choose_start(partition, start, first_partitions)? {
                StartOffset::Known(position) => position,
                StartOffset::LookUp(point) => {
                    if looked_up.is_empty() {
                        looked_up = source.offsets(topic, count, point).await?;
                    }
                    Position::at(looked_up[partition as usize])
                }
            };
            starts.insert(partition, position);
        }
        Ok(starts)
    }

    /// Chooses where a partition starts that the commit log does not know.
    fn choose_start(
        &self,
        partition: i32,
        start: Start,
        first_partitions: i32,
    ) -> Result<StartOffset> {
        let index = partition as usize;
        if let Some(stored) = self.stored.position(partition) {
            return Ok(StartOffset::Known(stored));
        }
        if partition >= first_partitions {
            return Ok(StartOffset::Known(Position::at(self.earliest[index])));
        }
        match start {
            Start::At(point) => Ok(StartOffset::LookUp(point)),
            // A partition that has never had a message needs no committed offset.
            Start::Require if self.latest[index] == 0 => Ok(StartOffset::Known(Position::at(0))),
            Start::Require => Err(Error::fatal(format!(
                "the group has no offset for partition {partition}, and `start` is \
                 \"require\". Commit one, or set `kafka.start` to \"earliest\", \"latest\" \
                 or a time"
            ))),
        }
    }
}

/// Checks the committed offsets of a topic against what its partitions hold.
pub(super) struct ResumeCheck<'a> {
    pub topic: &'a str,
    pub source: &'a dyn Source,
    pub offsets: &'a TopicOffsets,
    pub on_gap: OnGap,
    /// Whether the topic is the internal topic of a repartition.
    pub is_repartition: bool,
    pub writer_info: &'a WriterInfo,
}

impl ResumeCheck<'_> {
    /// Checks a committed position against what the partition holds. Returns the position to read
    /// from, and queues that for the consumer group.
    /// `refused_offset` is an offset that the source has reported as out of range, if any.
    pub async fn resume_position(
        &self,
        committer: &mut Committer,
        partition: i32,
        mut position: Position,
        refused_offset: Option<i64>,
    ) -> Result<Position> {
        let was_refused = refused_offset == Some(position.offset);
        self.log_origin_of_offset(committer, partition, position.offset);
        self.check_not_truncated(partition, position.offset, was_refused).await?;

        // Without a commit log, a late commit can take the consumer group back below what was trimmed
        // from a repartition's topic. That is no gap, and the changelog knows where to go on.
        let may_be_trimmed = self.is_repartition && !committer.has_commit_log();
        let earliest = self.offsets.earliest[partition as usize];
        if position.offset < earliest && !may_be_trimmed {
            self.skip_gap(committer, partition, position.offset, earliest).await?;
            position.offset = earliest;
        }

        // Suspects are records that may have ended the process. Those from before a seek, or from an
        // earlier topic of this name, do not count.
        let metadata = self.offsets.stored.own.get(&partition).map(|stored| &stored.metadata);
        let metadata = metadata.filter(|metadata| {
            metadata.topic_id == self.offsets.info.id
                && metadata.checkpoint.seeks == position.checkpoint.seeks
        });
        let stored_suspects = metadata.map(|metadata| &metadata.suspects);
        let suspects = Suspects::carry_over(stored_suspects, position.offset, self.writer_info)?;

        committer.queue_for_group(partition, position);
        committer.group_offsets().edit_suspects(partition, |own| *own = suspects);
        Ok(position)
    }

    /// Logs where `offset` comes from, if the consumer group does not have it.
    fn log_origin_of_offset(&self, committer: &Committer, partition: i32, offset: i64) {
        let topic = self.topic;
        let in_group = self.offsets.stored.in_group.get(&partition).copied();
        let is_new = offset == self.offsets.earliest[partition as usize] && in_group.is_none();
        if committer.has_commit_log() && in_group != Some(offset) && !is_new {
            let in_group =
                in_group.map_or("no offset".to_owned(), |stored| format!("offset {stored}"));
            tracing::info!(
                "{topic}:{partition}: the group has {in_group}; the ledger wins, at {offset}"
            );
        } else if in_group.is_none() && self.offsets.stored.own.contains_key(&partition) {
            tracing::info!(
                "{topic}:{partition}: the group has no offset; resuming from the backup copy, at {offset}"
            );
        }
    }

    /// Fails if the partition was truncated below the committed `offset`. `was_refused` is set if the
    /// source has reported that offset as out of range.
    async fn check_not_truncated(
        &self,
        partition: i32,
        offset: i64,
        was_refused: bool,
    ) -> Result<()> {
        let topic = self.topic;
        let index = partition as usize;
        if offset > self.offsets.latest[index] {
            // The end offsets were read before the claim, and the last reader may have gone on since.
            let partitions = self.offsets.info.partitions;
            let end = self.source.offsets(topic, partitions, LogPoint::Latest).await?[index];
            if offset > end {
                return Err(Error::fatal(format!(
                    "the committed offset {offset} is past the end of the log, {end}, so the log \
                     was truncated. To go on from its end, \
                     run `seek --topic {topic} --partition {partition} --to latest`"
                )));
            }
        }
        if was_refused && offset >= self.offsets.earliest[index] {
            return Err(Error::fatal(format!(
                "the log was truncated below the committed offset {offset} and has grown again, so \
                 some offsets hold other records. To go on without those records, \
                 start the worker again"
            )));
        }
        Ok(())
    }

    /// Records that retention has removed the offsets from `from` up to `earliest`, or fails if the
    /// settings do not allow going on without them.
    async fn skip_gap(
        &self,
        committer: &mut Committer,
        partition: i32,
        from: i64,
        earliest: i64,
    ) -> Result<()> {
        let loss = format!("retention removed offsets {from} to {} unread", earliest - 1);
        if self.on_gap == OnGap::Stop {
            return Err(Error::fatal(format!(
                "{loss}. To go on without them, run with `--set kafka.on_gap=record`"
            )));
        }
        committer.record_gap(partition, from..earliest).await?;
        tracing::warn!("{}:{partition}: {loss}; going on from {earliest}", self.topic);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATEST: Start = Start::At(LogPoint::Latest);

    /// Partition 0 is at 15 in the consumer group, and partition 2 has never had a message.
    fn offsets() -> TopicOffsets {
        TopicOffsets {
            info: TopicInfo { id: "abc".into(), partitions: 3 },
            earliest: vec![10, 20, 0],
            latest: vec![19, 29, 0],
            stored: StoredOffsets { in_group: [(0, 15)].into(), ..StoredOffsets::default() },
            last_rewrite: 0,
        }
    }

    fn known(offset: i64) -> StartOffset {
        StartOffset::Known(Position::at(offset))
    }

    #[test]
    fn a_stored_offset_counts_before_the_start_setting() {
        assert_eq!(offsets().choose_start(0, LATEST, 3).unwrap(), known(15));
        assert_eq!(
            offsets().choose_start(1, LATEST, 3).unwrap(),
            StartOffset::LookUp(LogPoint::Latest)
        );
    }

    #[test]
    fn a_partition_that_was_added_later_starts_at_its_earliest_offset() {
        let first_partitions = offsets().first_partitions(&[0].into());
        for start in [LATEST, Start::Require] {
            assert_eq!(offsets().choose_start(1, start, first_partitions).unwrap(), known(20));
        }
    }

    #[test]
    fn a_required_offset_may_be_missing_only_if_the_partition_has_never_had_a_message() {
        assert_eq!(offsets().choose_start(0, Start::Require, 3).unwrap(), known(15));
        assert!(offsets().choose_start(1, Start::Require, 3).is_err());
        assert_eq!(offsets().choose_start(2, Start::Require, 3).unwrap(), known(0));
    }
}
