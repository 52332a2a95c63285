//! Where each partition is to be read from, by what the source, the group and the ledger say.

use std::collections::{BTreeMap, BTreeSet};

use super::TopicCoordinator;
use super::commit::Committer;
use crate::base::{Error, Result};
use crate::engine::poison::Suspects;
use crate::engine::resume::{JobLog, OffsetMetadata, StoredOffsets};
use crate::spi::source::{LogPoint, OnGap, Start, TopicInfo};
use crate::tracking::Position;

/// What the source says about a topic.
pub(super) struct Survey {
    pub info: TopicInfo,
    /// By partition.
    pub earliest: Vec<i64>,
    pub latest: Vec<i64>,
    pub stored: StoredOffsets,
    /// The number of the latest replay or seek that has written rows again.
    pub last_rewrite: i64,
}

impl Survey {
    /// The first offset that no earlier holder of a partition can have given to a sink.
    pub fn first_unread(&self, partition: i32, position: Position) -> i64 {
        match self.stored.own.get(&partition) {
            Some((own, mark)) if !mark.is_released || own.offset < position.offset => {
                self.latest[partition as usize]
            }
            _ => position.offset,
        }
    }
}

impl TopicCoordinator {
    pub(super) async fn survey(&self) -> Result<Survey> {
        let engine = self.engine();
        let name = &*self.name;
        let info = self.connection().source.describe(name).await?;
        let info = info.ok_or_else(|| Error::unavailable("the topic does not exist"))?;
        let source = &*self.connection().source;
        let stored =
            StoredOffsets::read(source, &engine.topology.name, name, info.partitions).await?;
        let earliest =
            self.connection().source.offsets(name, info.partitions, LogPoint::Earliest).await?;
        let latest =
            self.connection().source.offsets(name, info.partitions, LogPoint::Latest).await?;
        let last_rewrite = match engine.topology.timestamped_sinks().next() {
            Some(_) if !self.is_repartition() && engine.options.replay.is_none() => {
                JobLog::read(source).await?.last_rewrite()
            }
            _ => 0,
        };
        Ok(Survey { info, earliest, latest, stored, last_rewrite })
    }

    /// How many partitions `start` applies to. Those added later are read from their beginning.
    pub(super) fn first_partitions(survey: &Survey, known: &BTreeSet<i32>) -> i32 {
        let marked = || survey.stored.marks().map(|mark| mark.first_partitions).max();
        known.last().map(|last| last + 1).or_else(marked).unwrap_or(survey.info.partitions)
    }

    /// Positions for the partitions that the ledger does not know.
    pub(super) async fn starts(
        &self,
        survey: &Survey,
        known: &BTreeSet<i32>,
        first_partitions: i32,
    ) -> Result<BTreeMap<i32, Position>> {
        let engine = self.engine();
        let mut starts = BTreeMap::new();
        let mut chosen = None;
        for partition in (0..survey.info.partitions).filter(|p| !known.contains(p)) {
            let index = partition as usize;
            let position = match (
                survey.stored.position(partition),
                engine.topology.spouts[self.spout].1.start,
            ) {
                (Some(position), _) => position,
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
                    let offsets: &Vec<i64> = match &mut chosen {
                        Some(offsets) => offsets,
                        None => {
                            let count = survey.info.partitions;
                            chosen.insert(
                                self.connection().source.offsets(&self.name, count, point).await?,
                            )
                        }
                    };
                    Position::at(offsets[index])
                }
            };
            starts.insert(partition, position);
        }
        Ok(starts)
    }

    /// Checks a position against the log, and gives the one to read from.
    pub(super) async fn admit(
        &mut self,
        committer: &mut Committer,
        survey: &Survey,
        partition: i32,
        mut position: Position,
    ) -> Result<Position> {
        let was_refused = self.out_of_range.remove(&partition) == Some(position.offset);
        let engine = self.engine();
        let name = &self.name;
        let offset = position.offset;
        let group = survey.stored.in_group.get(&partition).copied();
        let is_new = offset == survey.earliest[partition as usize] && group.is_none();
        if committer.has_ledger() && group != Some(offset) && !is_new {
            let group = group.map_or("no offset".to_owned(), |group| format!("offset {group}"));
            tracing::info!(
                "{name}:{partition}: the group has {group}; the ledger wins, at {offset}"
            );
        } else if group.is_none() && survey.stored.own.contains_key(&partition) {
            tracing::info!(
                "{name}:{partition}: the group has no offset; resuming from its copy, at {offset}"
            );
        }
        if offset > survey.latest[partition as usize] {
            // The survey is older than the claim, and the last holder may have gone on since.
            let latest = self
                .connection()
                .source
                .offsets(name, survey.info.partitions, LogPoint::Latest)
                .await?;
            let end = latest[partition as usize];
            if offset > end {
                return Err(Error::fatal(format!(
                    "the position {offset} is past the end of the log, {end}, so the log was cut \
                     back. To go on from its end, run `seek --topic {name} --partition {partition} --to latest`"
                )));
            }
        }
        let earliest = survey.earliest[partition as usize];
        if was_refused && offset >= earliest {
            return Err(Error::fatal(format!(
                "the log was cut back below the position {offset} and has grown again, so some \
                 offsets now hold other records. To go on without those, start the worker again"
            )));
        }
        // A late commit can take the group back behind what was trimmed. The changelog knows where to go on.
        let was_trimmed = self.is_repartition() && !committer.has_ledger();
        if offset < earliest && !was_trimmed {
            let loss = format!("retention removed offsets {offset} to {} unread", earliest - 1);
            if engine.topology.spouts[self.spout].1.on_gap == OnGap::Stop {
                return Err(Error::fatal(format!(
                    "{loss}. To go on without them, run with `--set kafka.on_gap=record`"
                )));
            }
            committer.record_gap(partition, offset, earliest).await?;
            tracing::warn!("{name}:{partition}: {loss}; going on from {earliest}");
            position.offset = earliest;
        }
        let stored = survey.stored.own.get(&partition).map(|(_, mark)| mark);
        let is_current = |mark: &&OffsetMetadata| {
            mark.topic_id == survey.info.id && mark.checkpoint.seeks == position.checkpoint.seeks
        };
        let stored = stored.filter(is_current).map(|mark| &mark.suspects);
        let suspects = Suspects::carry_over(stored, position.offset, &engine.options.writer_info)?;
        committer.owe_group(partition, position);
        committer.group.edit_suspects(partition, |own| *own = suspects);
        Ok(position)
    }
}
