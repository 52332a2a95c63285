//! Writes a partition's state to its changelog, and loads it again. The topic's coordinator finds
//! the state to resume from, and the partition task loads it and writes the changes.
//! `engine::key_logs::imports` reads old dedup keys from it. All use `PartitionChangelog`, which
//! stores messages through the connector's `Changelog`.
//!
//! - A **write** holds the changes that many source messages made. It is a list of **sections**,
//!   each with a bolt's name and that bolt's changes. A large write is split over several
//!   messages.
//! - Each message names the offset of its predecessor, so the messages of one writer form a
//!   **chain**. Following the chain back from a committed checkpoint skips whatever crashed or
//!   paused workers appended.
//! - A **snapshot** is a write of the whole state. It has no predecessor, and starts a new chain.
//!
//! A chain may be larger than memory, so it is read twice: [`find`](PartitionChangelog::find)
//! locates its messages, and [`load`](PartitionChangelog::load) applies them.
//!
//! - [`message`]: the stored format.
//! - [`links`]: which message follows which.

mod links;
mod message;

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use self::links::MessageLinks;
use self::message::{ChangelogMessage, put_section, take_section};
#[cfg(test)]
pub(crate) use self::message::{SAMPLE, fuzz};
use super::Chunks;
use crate::base::scheduler::{Scheduler, yield_now};
use crate::base::{Error, Result};
use crate::spi::changelog::{Changelog, ChangelogId, ChangelogPage};
use crate::tracking::{Chain, Checkpoint, Position};

/// The approximate cost of storing and loading a write, in bytes, in addition to its content.
const WRITE_OVERHEAD: usize = 128;

/// The content of a write: each bolt's name with its changes, in the order in which they apply.
pub(crate) type Sections = Vec<(Arc<str>, Chunks)>;

/// A chain with no missing message, which can be [loaded](PartitionChangelog::load).
#[derive(Default)]
pub(crate) struct WholeChain {
    offsets: Vec<RangeInclusive<i64>>,
    last_page: ChangelogPage,
}

/// The changelog of one source partition.
#[derive(Clone)]
pub(crate) struct PartitionChangelog {
    pub scheduler: Scheduler,
    pub changelog: Arc<dyn Changelog>,
    pub topic: Arc<str>,
    pub partition: i32,
    /// The maximum size of one message's content, in bytes.
    pub part_size: usize,
}

impl PartitionChangelog {
    fn id(&self) -> ChangelogId {
        ChangelogId::State { topic: self.topic.clone() }
    }

    /// Returns the error that stops this partition when `changelog_topic`, which holds some of its
    /// state, has lost messages.
    pub fn lost_messages_error(&self, changelog_topic: &str) -> Error {
        let Self { topic, partition, .. } = self;
        Error::fatal(format!(
            "the partition's state cannot be loaded, because messages are missing from the changelog topic \
             `{changelog_topic}`. Restore that topic. To continue from the committed offset with \
             empty state, run `seek --topic {topic} --partition {partition} --empty-state`"
        ))
    }

    /// Appends `sections` durably as one write. Returns the extended chain, and the bytes that the
    /// write adds to the cost of loading it.
    ///
    /// If `position` has no chain, `sections` must be a snapshot, and starts a new chain.
    pub async fn write(&self, position: Position, sections: Sections) -> Result<(Chain, usize)> {
        let mut chain = position.checkpoint.changelog;
        let mut content = BytesMut::new();
        let mut cost = WRITE_OVERHEAD;
        for (bolt, chunks) in sections {
            for changes in chunks {
                let changes = changes?;
                cost += changes.len();
                put_section(&mut content, &bolt, &changes);
                while content.len() > self.part_size {
                    let part = content.split_to(self.part_size).freeze();
                    // The last argument is `ends_write`, which only the final message sets.
                    chain = Some(self.append(position, chain, part, false).await?);
                }
            }
        }
        let chain = self.append(position, chain, content.freeze(), true).await?;
        Ok((chain, cost))
    }

    /// Appends one message to `chain`, or starts a chain. Retries while the changelog is
    /// unavailable.
    async fn append(
        &self,
        position: Position,
        chain: Option<Chain>,
        content: Bytes,
        ends_write: bool,
    ) -> Result<Chain> {
        let message = ChangelogMessage {
            predecessor: chain.map(|chain| chain.last),
            ends_write,
            source_offset: position.offset,
            write_timestamp: position.checkpoint.write_timestamp,
            content,
        };
        let message = message.encode();

        let id = self.id();
        let what = format!("the changelog of {}:{}", self.topic, self.partition);
        let append = || self.changelog.append(&id, self.partition, &message);
        let last = self.scheduler.retry_while_unavailable(&what, append).await?.offset;
        Ok(Chain { first: chain.map_or(last, |chain| chain.first), last })
    }

    /// Finds the chain of a committed checkpoint. Returns `None` if the chain is broken.
    pub async fn find(&self, position: Position) -> Result<Option<WholeChain>> {
        let Some(chain) = position.checkpoint.changelog else {
            return Ok(Some(Default::default()));
        };
        let is_end = |_: &MessageLinks, offset, part: &ChangelogMessage| {
            offset == chain.last && part.ends_write && part.source_offset <= position.offset
        };
        let (links, end) = self.scan(chain.first..=chain.last, is_end).await?;
        match end.and_then(|_| links.follow(chain.last)) {
            Some(offsets) if *offsets[0].start() == chain.first => {
                Ok(Some(WholeChain { offsets, last_page: links.last_page }))
            }
            // The version matters only for a broken chain. If the chain is whole, any messages in a
            // newer format were never committed.
            _ => links.refuse_newer().map(|()| None),
        }
    }

    /// Finds the oldest complete state from which the source partition can still be read, given
    /// that its first offset is `earliest`. Returns that state's position and chain.
    ///
    /// The state is the first snapshot, unless the source has been trimmed past that snapshot's
    /// offset. The coordinator falls back on this when a checkpoint's state is lost, and only if
    /// the topology has no ledger.
    pub async fn find_first(&self, earliest: i64) -> Result<Option<(Position, WholeChain)>> {
        let is_end = |links: &MessageLinks, offset, part: &ChangelogMessage| {
            part.ends_write && part.source_offset >= earliest && links.follow(offset).is_some()
        };
        let (links, end) = self.scan(0..=i64::MAX, is_end).await?;
        links.refuse_newer()?;

        let Some((last, message)) = end else { return Ok(None) };
        let Some(offsets) = links.follow(last) else { return Ok(None) };
        let checkpoint = Checkpoint {
            changelog: Some(Chain { first: *offsets[0].start(), last }),
            write_timestamp: message.write_timestamp,
            ..Checkpoint::default()
        };
        let position = Position { offset: message.source_offset, checkpoint };
        Ok(Some((position, WholeChain { offsets, last_page: links.last_page })))
    }

    /// Reads the links of the messages at `offsets`, until `is_end` accepts a message. Returns the
    /// links, and the accepted message with its offset.
    async fn scan(
        &self,
        offsets: RangeInclusive<i64>,
        is_end: impl Fn(&MessageLinks, i64, &ChangelogMessage) -> bool,
    ) -> Result<(MessageLinks, Option<(i64, ChangelogMessage)>)> {
        let (mut next, last) = offsets.into_inner();
        let mut links = MessageLinks::default();
        let mut end = None;
        while end.is_none() && next <= last {
            let page = self.changelog.read(&self.id(), self.partition, next..=last).await?;
            let Some((newest, _)) = page.last() else { break };
            next = newest + 1;
            for (offset, message) in &page {
                links.newest_version = links.newest_version.max(*message.first().unwrap_or(&0));
                if let Some(part) = ChangelogMessage::decode(message.clone()) {
                    links.add(*offset, part.predecessor);
                    if end.is_none() && is_end(&links, *offset, &part) {
                        end = Some((*offset, part));
                    }
                }
            }
            links.last_page = page;
        }
        Ok((links, end))
    }

    /// Calls `apply` with the bolt's name and the changes of each section, in order. Returns the
    /// cost of loading the chain, in bytes.
    pub async fn load(
        &self,
        WholeChain { offsets, last_page: mut page }: WholeChain,
        mut apply: impl FnMut(&str, &[u8]) -> Result<()>,
    ) -> Result<usize> {
        let last = offsets.last().map_or(0, |run| *run.end());
        let index_in =
            |page: &ChangelogPage, offset| page.binary_search_by_key(&offset, |at| at.0).ok();
        let mut content = BytesMut::new();
        let mut cost = 0;

        for offset in offsets.into_iter().flatten() {
            if index_in(&page, offset).is_none() {
                page = self.changelog.read(&self.id(), self.partition, offset..=last).await?;
            }
            let part =
                index_in(&page, offset).and_then(|at| ChangelogMessage::decode(page[at].1.clone()));
            let part = part.ok_or_else(|| {
                Error::unavailable("the changelog was trimmed while it was being loaded")
            })?;
            cost += part.content.len() + if part.ends_write { WRITE_OVERHEAD } else { 0 };
            content.put_slice(&part.content);

            // A section may continue in the next message, so the remainder stays in `content`.
            let mut rest = &content[..];
            while let Some((bolt, changes)) = take_section(&mut rest) {
                apply(bolt, changes)?;
            }
            if part.ends_write && !rest.is_empty() {
                return Err(Error::fatal(format!(
                    "message {offset} of the partition's changelog is damaged"
                )));
            }
            content.advance(content.len() - rest.len());
            yield_now().await;
        }
        Ok(cost)
    }
}
