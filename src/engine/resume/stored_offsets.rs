//! The offsets of a topic as the consumer group has them, or else their copy that does not expire.

use std::collections::BTreeMap;

use super::offset_metadata::ledger_tag;
use super::{OffsetMetadata, WAYS_ON};
use crate::base::{Error, Result};
use crate::lake::ledger::LedgerState;
use crate::spi::source::{GroupOffset, Source, TopicIdentity};
use crate::tracking::Position;

#[derive(Default)]
pub(crate) struct StoredOffsets {
    /// By partition, the offset in the group itself.
    pub in_group: BTreeMap<i32, i64>,
    /// By partition, what this topology committed last.
    pub own: BTreeMap<i32, (Position, OffsetMetadata)>,
}

impl StoredOffsets {
    pub async fn read(
        source: &dyn Source,
        topology: &str,
        topic: &str,
        partitions: i32,
    ) -> Result<Self> {
        let decode = |stored: &GroupOffset| {
            let with_position = |mark: OffsetMetadata| {
                (Position { offset: stored.offset, checkpoint: mark.checkpoint }, mark)
            };
            OffsetMetadata::decode(&stored.metadata, topology).map(|mark| mark.map(with_position))
        };
        let mut found = Self::default();
        for (partition, stored) in (0..).zip(source.committed(topic, partitions).await?) {
            let Some(stored) = stored else { continue };
            found.in_group.insert(partition, stored.offset);
            found.own.extend(decode(&stored)?.map(|own| (partition, own)));
        }
        if found.own.len() == partitions as usize {
            return Ok(found);
        }
        for (&partition, copy) in source.backed_up(topic).await?.range(..partitions) {
            let Some((position, mark)) = decode(copy)? else { continue };
            // A topic that was recreated with fewer partitions leaves copies of the others behind.
            if found.identity().is_none_or(|known| known.matches(&mark.topic_id)) {
                found.own.entry(partition).or_insert((position, mark));
            }
        }
        Ok(found)
    }

    /// Where a partition resumes if no ledger knows it. An offset that another tool has reset
    /// counts as a seek.
    pub fn position(&self, partition: i32) -> Option<Position> {
        let own = self.own.get(&partition).map(|(position, _)| *position);
        match (own, self.in_group.get(&partition)) {
            (Some(own), Some(&offset)) if offset != own.offset => {
                Some(own.after_seek(offset, true))
            }
            (None, Some(&offset)) => Some(Position::at(offset)),
            (own, _) => own,
        }
    }

    pub fn positions(&self) -> BTreeMap<i32, Position> {
        let partitions = self.own.keys().chain(self.in_group.keys());
        partitions.filter_map(|&partition| Some((partition, self.position(partition)?))).collect()
    }

    pub fn marks(&self) -> impl Iterator<Item = &OffsetMetadata> {
        self.own.values().map(|(_, mark)| mark)
    }

    /// The topic that the offsets are in.
    pub fn identity(&self) -> Option<TopicIdentity> {
        let adopted = self.marks().find(|mark| mark.adopted_id.is_some());
        adopted.or(self.marks().next()).map(OffsetMetadata::identity)
    }

    /// What to call the topic that a broker reports with this id. `None` if the ledger or the
    /// offsets are of an earlier topic of that name.
    pub fn identify(&self, ledger: Option<&LedgerState>, reported: &str) -> Option<TopicIdentity> {
        let mut identity = match (ledger.and_then(LedgerState::identity), self.identity()) {
            // A running worker tells the group of an adopted id before its next claim tells the ledger.
            (Some(claimed), Some(own)) if claimed.id == own.id && claimed.adopted_id.is_none() => {
                own
            }
            (claimed, own) => claimed.or(own).unwrap_or_else(|| TopicIdentity::new(reported)),
        };
        identity.adopt(reported);
        identity.matches(reported).then_some(identity)
    }

    /// What was committed beyond a ledger's positions. The group hears only what the ledger has, so
    /// these were committed with another ledger or with none, or the ledger has lost entries.
    /// The offsets must have been read before the ledger was.
    pub fn ahead_of(&self, ledger: &LedgerState) -> BTreeMap<i32, Position> {
        let progress = |position: &Position| (position.checkpoint.seeks, position.offset);
        let is_ahead = |(partition, (position, mark)): &(&i32, &(Position, OffsetMetadata))| {
            ledger.topic_id.as_ref().is_none_or(|id| *id == mark.topic_id)
                && ledger.positions.get(partition).map(progress) < Some(progress(position))
        };
        self.own.iter().filter(is_ahead).map(|(&partition, own)| (partition, own.0)).collect()
    }

    /// The first partition that is [ahead of](Self::ahead_of) the ledger under `url`, although the
    /// topology had a file sink when it committed. With `allows_new_url`, only this same URL counts.
    pub fn first_missing_from(
        &self,
        ledger: &LedgerState,
        url: &str,
        allows_new_url: bool,
    ) -> Option<(i32, i64)> {
        let ahead = self.ahead_of(ledger);
        let mut lost = ahead.iter().filter(|(partition, _)| match &self.own[partition].1.ledger {
            Some(tag) if *tag == ledger_tag(None) => false,
            Some(tag) if *tag == ledger_tag(Some(url)) => true,
            _ => !allows_new_url,
        });
        lost.next().map(|(&partition, position)| (partition, position.offset))
    }
}

/// A group that the topology has used before still has the offsets of that time. This replaces them with
/// the copies, so it must come before any worker joins.
pub(super) async fn copy_into_stale_group(source: &dyn Source, topology: &str) -> Result<()> {
    for topic in source.topics().await? {
        let partitions = source.describe(&topic).await?.map_or(0, |info| info.partitions);
        let in_group = source.committed(&topic, partitions).await?;
        let mut copies = source.backed_up(&topic).await?;
        copies.retain(|&partition, copy| {
            let is_stale = |own: &GroupOffset| {
                own != copy
                    && matches!(OffsetMetadata::decode(&own.metadata, topology), Ok(Some(_)))
            };
            in_group.get(partition as usize).is_some_and(|own| own.as_ref().is_some_and(is_stale))
        });
        if !copies.is_empty() {
            source.reset(&topic, copies).await?;
        }
    }
    Ok(())
}

/// The error for what [`StoredOffsets::first_missing_from`] finds.
pub(crate) fn ledger_is_behind(topic: &str, (partition, offset): (i32, i64), url: &str) -> Error {
    Error::fatal(format!(
        "{topic}:{partition} is committed up to {offset}, but the ledger under {url} does not know \
         that: `url` has changed, or the folder was emptied. Correct `url`, or restore the folder. \
         {WAYS_ON}"
    ))
}

pub(crate) fn recreated(topic: &str) -> Error {
    Error::fatal(format!(
        "the topic `{topic}` was deleted and recreated, so its offsets no longer mean what they \
         did. To read it from its start and keep all earlier files, run `seek --topic {topic} --to earliest`"
    ))
}
