//! Decides which offset each partition is read from.
//!
//! A claim begins with a survey of the topic: its range of offsets, and what is stored for it. The
//! offset in the sink's commit log counts first, then the consumer group's, then the `start` setting.
//! The chosen offset is then checked against what the topic still holds.

use std::collections::{BTreeMap, BTreeSet};

use super::TopicCoordinator;
use super::committer::Committer;
use crate::base::{Error, Result};
use crate::engine::poison::Suspects;
use crate::engine::resume::{JobLog, StoredOffsets};
use crate::spi::source::{LogPoint, OnGap, Start, TopicInfo};
use crate::tracking::Position;

/// What the source says about a topic just before a claim.
pub(super) struct TopicSurvey {
    pub info: TopicInfo,
    /// The earliest offset of each partition.
    pub earliest: Vec<i64>,
    /// The end offset of each partition.
    pub latest: Vec<i64>,
    pub stored: StoredOffsets,
    /// The number of the latest replay or seek that has written rows again. It is added to every
    /// write timestamp.
    pub last_rewrite: i64,
}

impl TopicSurvey {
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
}

impl TopicCoordinator {
    pub(super) async fn survey(&self) -> Result<TopicSurvey> {
        let engine = self.engine();
        let topic = &*self.topic;
        let source = &*self.connection().source;
        let info = source.describe(topic).await?;
        let info = info.ok_or_else(|| Error::unavailable("the topic does not exist"))?;

        let stored =
            StoredOffsets::read(source, &engine.topology.name, topic, info.partitions).await?;
        let earliest = source.offsets(topic, info.partitions, LogPoint::Earliest).await?;
        let latest = source.offsets(topic, info.partitions, LogPoint::Latest).await?;

        let uses_timestamps = engine.topology.timestamped_sinks().next().is_some();
        let last_rewrite = if uses_timestamps && !self.is_repartition() && !engine.is_replay() {
            JobLog::read(source).await?.last_rewrite()
        } else {
            0
        };
        Ok(TopicSurvey { info, earliest, latest, stored, last_rewrite })
    }

    /// Returns a position for each partition of the topic that is not `known` to the commit log.
    pub(super) async fn start_positions(
        &self,
        survey: &TopicSurvey,
        known: &BTreeSet<i32>,
        first_partitions: i32,
    ) -> Result<BTreeMap<i32, Position>> {
        let (_, spout) = &self.engine().topology.spouts[self.spout];
        let count = survey.info.partitions;
        let mut starts = BTreeMap::new();
        // The offsets that `start` points to. They are looked up once, and only if needed.
        let mut start_offsets = Vec::new();

        for partition in (0..count).filter(|partition| !known.contains(partition)) {
            let index = partition as usize;
            let position = match (survey.stored.position(partition), spout.start) {
                (Some(stored), _) => stored,
                _ if partition >= first_partitions => Position::at(survey.earliest[index]),
                (None, Start::Require) if survey.latest[index] == 0 => Position::at(0),
                (None, Start::Require) => {
                    return Err(Error::fatal(format!(
                        "the group has no offset for partition {partition}, and `start` is \
                         \"require\". Commit one, or set `kafka.start` to \"earliest\", \"latest\" \
                         or a time"
                    )));
                }
                (None, Start::At(point)) => {
                    if start_offsets.is_empty() {
                        let source = &self.connection().source;
                        start_offsets = source.offsets(&self.topic, count, point).await?;
                    }
                    Position::at(start_offsets[index])
                }
            };
            starts.insert(partition, position);
        }
        Ok(starts)
    }

    /// Checks a committed position against what the partition holds. Returns the position to read
    /// from, and queues that for the consumer group.
    pub(super) async fn resume_position(
        &mut self,
        committer: &mut Committer,
        survey: &TopicSurvey,
        partition: i32,
        mut position: Position,
    ) -> Result<Position> {
        let was_refused = self.out_of_range.remove(&partition) == Some(position.offset);
        self.log_origin_of_offset(committer, survey, partition, position.offset);
        self.check_not_truncated(survey, partition, position.offset, was_refused).await?;

        // Without a commit log, a late commit can take the consumer group back below what was trimmed
        // from a repartition's topic. That is no gap, and the changelog knows where to go on.
        let may_be_trimmed = self.is_repartition() && !committer.has_commit_log();
        let earliest = survey.earliest[partition as usize];
        if position.offset < earliest && !may_be_trimmed {
            self.skip_gap(committer, partition, position.offset, earliest).await?;
            position.offset = earliest;
        }

        // Suspects from before a seek, or from an earlier topic of this name, do not count.
        let metadata = survey.stored.own.get(&partition).map(|stored| &stored.metadata);
        let metadata = metadata.filter(|metadata| {
            metadata.topic_id == survey.info.id
                && metadata.checkpoint.seeks == position.checkpoint.seeks
        });
        let stored_suspects = metadata.map(|metadata| &metadata.suspects);
        let writer_info = &self.engine().options.writer_info;
        let suspects = Suspects::carry_over(stored_suspects, position.offset, writer_info)?;

        committer.queue_for_group(partition, position);
        committer.group_offsets().edit_suspects(partition, |own| *own = suspects);
        Ok(position)
    }

    /// Logs where `offset` comes from, if the consumer group does not have it.
    fn log_origin_of_offset(
        &self,
        committer: &Committer,
        survey: &TopicSurvey,
        partition: i32,
        offset: i64,
    ) {
        let topic = &self.topic;
        let in_group = survey.stored.in_group.get(&partition).copied();
        let is_new = offset == survey.earliest[partition as usize] && in_group.is_none();
        if committer.has_commit_log() && in_group != Some(offset) && !is_new {
            let in_group =
                in_group.map_or("no offset".to_owned(), |stored| format!("offset {stored}"));
            tracing::info!(
                "{topic}:{partition}: the group has {in_group}; the ledger wins, at {offset}"
            );
        } else if in_group.is_none() && survey.stored.own.contains_key(&partition) {
            tracing::info!(
                "{topic}:{partition}: the group has no offset; resuming from the backup copy, at {offset}"
            );
        }
    }

    /// Fails if the partition was truncated below the committed `offset`. `was_refused` is set if the
    /// source has reported that offset as out of range.
    async fn check_not_truncated(
        &self,
        survey: &TopicSurvey,
        partition: i32,
        offset: i64,
        was_refused: bool,
    ) -> Result<()> {
        let topic = &self.topic;
        let index = partition as usize;
        if offset > survey.latest[index] {
            // The survey is older than the claim, and the last reader may have gone on since.
            let source = &self.connection().source;
            let end = source.offsets(topic, survey.info.partitions, LogPoint::Latest).await?[index];
            if offset > end {
                return Err(Error::fatal(format!(
                    "the committed offset {offset} is past the end of the log, {end}, so the log \
                     was cut back. To go on from its end, \
                     run `seek --topic {topic} --partition {partition} --to latest`"
                )));
            }
        }
        if was_refused && offset >= survey.earliest[index] {
            return Err(Error::fatal(format!(
                "the log was cut back below the committed offset {offset} and has grown again, so \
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
        let (_, spout) = &self.engine().topology.spouts[self.spout];
        if spout.on_gap == OnGap::Stop {
            return Err(Error::fatal(format!(
                "{loss}. To go on without them, run with `--set kafka.on_gap=record`"
            )));
        }
        committer.record_gap(partition, from..earliest).await?;
        tracing::warn!("{}:{partition}: {loss}; going on from {earliest}", self.topic);
        Ok(())
    }
}
