//! Reads a topic's committed offsets from the consumer group, or else from their copy that does not
//! expire, and compares them with the commit log of a two-phase sink.
//!
//! The topic coordinator reads them before it takes partitions over. Dedup, the job log and the
//! operator commands read them too.
//!
//! A *commit log* is where a two-phase sink stores offsets together with its output. The file sink's
//! commit log is its ledger. An offset goes to that log before it goes to the consumer group, so an
//! offset that is ahead of its own log shows that the log has lost entries.

use std::collections::BTreeMap;

use super::offset_metadata::commit_log_tag;
use super::{ADOPT_ADVICE, OffsetMetadata};
use crate::base::{Error, Result};
use crate::spi::source::{GroupOffset, Source, TopicIdentity};
use crate::spi::two_phase::CommitLogState;
use crate::tracking::Position;

/// The offsets that are stored for one topic, outside of any commit log.
#[derive(Default)]
pub(crate) struct StoredOffsets {
    /// The offset of each partition in the consumer group itself, whoever has committed it.
    pub in_group: BTreeMap<i32, i64>,
    /// What this topology last committed for each partition.
    pub own: BTreeMap<i32, OwnOffset>,
}

/// An offset that this topology has committed.
pub(crate) struct OwnOffset {
    pub position: Position,
    pub metadata: OffsetMetadata,
}

impl OwnOffset {
    /// Returns `None` for an offset that another program or topology has committed.
    fn decode(stored: &GroupOffset, topology: &str) -> Result<Option<Self>> {
        let Some(metadata) = OffsetMetadata::decode(&stored.metadata, topology)? else {
            return Ok(None);
        };
        let position = Position { offset: stored.offset, checkpoint: metadata.checkpoint };
        Ok(Some(Self { position, metadata }))
    }
}

impl StoredOffsets {
    pub async fn read(
        source: &dyn Source,
        topology: &str,
        topic: &str,
        partitions: i32,
    ) -> Result<Self> {
        let mut found = Self::default();
        for (partition, stored) in (0..).zip(source.committed(topic, partitions).await?) {
            let Some(stored) = stored else { continue };
            found.in_group.insert(partition, stored.offset);
            if let Some(own) = OwnOffset::decode(&stored, topology)? {
                found.own.insert(partition, own);
            }
        }
        if found.own.len() == partitions as usize {
            return Ok(found);
        }

        for (&partition, copy) in source.backed_up(topic).await?.range(..partitions) {
            let Some(own) = OwnOffset::decode(copy, topology)? else { continue };
            // A topic that was recreated with fewer partitions leaves copies of the others behind.
            if found.identity().is_none_or(|known| known.matches(&own.metadata.topic_id)) {
                found.own.entry(partition).or_insert(own);
            }
        }
        Ok(found)
    }

    /// Where a partition resumes if no commit log knows it. An offset that another tool has reset
    /// counts as a seek.
    pub fn position(&self, partition: i32) -> Option<Position> {
        let own = self.own.get(&partition).map(|own| own.position);
        match (own, self.in_group.get(&partition)) {
            (Some(own), Some(&offset)) if offset != own.offset => {
                // `true` keeps the partition's state if the offset has moved forward.
                Some(own.after_seek(offset, true))
            }
            (None, Some(&offset)) => Some(Position::at(offset)),
            (own, _) => own,
        }
    }

    /// The [`position`](Self::position) of each partition that has one.
    pub fn positions(&self) -> BTreeMap<i32, Position> {
        let partitions = self.own.keys().chain(self.in_group.keys());
        partitions.filter_map(|&partition| Some((partition, self.position(partition)?))).collect()
    }

    pub fn metadata(&self) -> impl Iterator<Item = &OffsetMetadata> {
        self.own.values().map(|own| &own.metadata)
    }

    /// The topic that the offsets belong to.
    pub fn identity(&self) -> Option<TopicIdentity> {
        let with_adopted_id = self.metadata().find(|metadata| metadata.adopted_id.is_some());
        with_adopted_id.or(self.metadata().next()).map(OffsetMetadata::identity)
    }

    /// Returns the identity of the topic for which a broker reports the id `reported`. Returns `None`
    /// if the commit log or the offsets belong to an earlier topic of that name.
    pub fn identify(
        &self,
        log: Option<&(impl CommitLogState + ?Sized)>,
        reported: &str,
    ) -> Option<TopicIdentity> {
        self.identify_with(log.and_then(|log| log.topic()), reported)
    }

    /// Like [`identify`](Self::identify), from the offsets alone.
    pub fn identify_without_log(&self, reported: &str) -> Option<TopicIdentity> {
        self.identify_with(None, reported)
    }

    fn identify_with(
        &self,
        in_log: Option<TopicIdentity>,
        reported: &str,
    ) -> Option<TopicIdentity> {
        let mut identity = match (in_log, self.identity()) {
            // An adopted id is the first real id of a topic that had none. A running worker commits
            // it to the consumer group at once, but to the commit log only with its next claim.
            (Some(in_log), Some(own)) if in_log.id == own.id && in_log.adopted_id.is_none() => own,
            (Some(in_log), _) => in_log,
            (None, Some(own)) => own,
            (None, None) => TopicIdentity::new(reported),
        };
        identity.adopt(reported);
        identity.matches(reported).then_some(identity)
    }

    /// Whether neither the commit log nor the offsets show that the topology has read the topic.
    pub fn is_first_read(&self, log: &dyn CommitLogState) -> bool {
        log.topic().is_none() && self.own.is_empty()
    }

    /// Returns the positions that were committed beyond those of a commit log. The consumer group gets
    /// only what the log has, so these were committed with another log or with none, or else the log
    /// has lost entries. The offsets must have been read before the log was.
    pub fn ahead_of(&self, log: &dyn CommitLogState) -> BTreeMap<i32, Position> {
        // A seek counts as progress, even if it goes back.
        let progress = |position: &Position| (position.checkpoint.seeks, position.offset);
        let topic = log.topic();
        let mut ahead = BTreeMap::new();
        for (&partition, own) in &self.own {
            let is_same_topic =
                topic.as_ref().is_none_or(|topic| topic.id == own.metadata.topic_id);
            let in_log = log.positions().get(&partition).map(progress);
            if is_same_topic && in_log < Some(progress(&own.position)) {
                ahead.insert(partition, own.position);
            }
        }
        ahead
    }

    /// Returns the first partition, with its offset, that is [ahead of](Self::ahead_of) the commit log
    /// under `url` although it was committed with a commit log. With `allows_new_url`, only an offset
    /// that was committed with this same URL counts.
    pub fn first_missing_from(
        &self,
        log: &dyn CommitLogState,
        url: &str,
        allows_new_url: bool,
    ) -> Option<(i32, i64)> {
        let is_missing = |partition: &i32| match &self.own[partition].metadata.commit_log {
            Some(tag) if *tag == commit_log_tag(None) => false,
            Some(tag) if *tag == commit_log_tag(Some(url)) => true,
            _ => !allows_new_url,
        };
        let mut ahead = self.ahead_of(log).into_iter();
        let (partition, position) = ahead.find(|(partition, _)| is_missing(partition))?;
        Some((partition, position.offset))
    }

    /// Fails if the commit log under `url` lacks an offset that was committed with a commit log. With
    /// `allows_new_url`, only an offset that was committed with this same URL counts.
    pub fn check_known_to(
        &self,
        log: &dyn CommitLogState,
        topic: &str,
        url: &str,
        allows_new_url: bool,
    ) -> Result<()> {
        let Some((partition, offset)) = self.first_missing_from(log, url, allows_new_url) else {
            return Ok(());
        };
        let explanation = log.explain_missing_offset(url);
        Err(Error::fatal(format!(
            "{topic}:{partition} is committed up to {offset}, but {explanation}. {ADOPT_ADVICE}"
        )))
    }
}

/// Replaces the offsets in a consumer group that the topology has used at an earlier time with the
/// up-to-date copies. A group accepts that only before any worker has joined.
pub(super) async fn copy_into_stale_group(source: &dyn Source, topology: &str) -> Result<()> {
    for topic in source.topics().await? {
        let partitions = source.describe(&topic).await?.map_or(0, |info| info.partitions);
        let in_group = source.committed(&topic, partitions).await?;
        let mut copies = source.backed_up(&topic).await?;
        copies.retain(|&partition, copy| {
            let Some(Some(offset)) = in_group.get(partition as usize) else { return false };
            let is_own = matches!(OwnOffset::decode(offset, topology), Ok(Some(_)));
            is_own && offset != copy
        });
        if !copies.is_empty() {
            source.reset(&topic, copies).await?;
        }
    }
    Ok(())
}

/// The error for a topic whose id differs from the one that its offsets were committed with.
pub(crate) fn recreated(topic: &str) -> Error {
    Error::fatal(format!(
        "the topic `{topic}` was deleted and recreated, so its offsets no longer mean what they \
         did. To read it from its start and keep all earlier output, run `seek --topic {topic} --to earliest`"
    ))
}
