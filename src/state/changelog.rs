//! Chains of changelog messages. Each message names its predecessor, so following a chain back
//! from a committed checkpoint passes over whatever dead or sleeping workers wrote.
//!
//! A message is a header and a part of a write. A write is a list of sections, each a bolt's
//! name and its changes with a length before both. Integers are little-endian. A chain may be larger
//! than memory, so it is read twice: first to find its messages, and then to apply them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::Chunks;
use crate::base::scheduler::rule::SafetyRule;
use crate::base::scheduler::{Scheduler, yield_now};
use crate::base::{Error, Result, versioned};
use crate::spi::changelog::{Changelog, ChangelogId, ChangelogPage};
use crate::tracking::{Chain, Checkpoint, Position};

const VERSION: u8 = 1;
const ENDS_WRITE: u8 = 1;
const HEADER: usize = 26;

/// About what a write costs to keep and to load, besides its content.
const WRITE_OVERHEAD: usize = 128;

/// Bolts' names with their changes, in the order in which they apply.
pub(crate) type Sections = Vec<(Arc<str>, Chunks)>;

struct Part {
    /// `None` for the first message of a snapshot.
    predecessor: Option<i64>,
    ends_write: bool,
    /// The source's offset and write timestamp once the write is applied.
    reach: (i64, i64),
    content: Bytes,
}

impl Part {
    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(HEADER + self.content.len());
        out.put_u8(VERSION);
        out.put_u8(if self.ends_write { ENDS_WRITE } else { 0 });
        out.put_i64_le(self.predecessor.unwrap_or(-1));
        out.put_i64_le(self.reach.0);
        out.put_i64_le(self.reach.1);
        out.put_slice(&self.content);
        out
    }

    /// Gives `None` for a message that is not of this format.
    fn decode(mut message: Bytes) -> Option<Self> {
        if message.len() < HEADER || message.get_u8() != VERSION {
            return None;
        }
        Some(Self {
            ends_write: message.get_u8() & ENDS_WRITE != 0,
            predecessor: Some(message.get_i64_le()).filter(|&offset| offset >= 0),
            reach: (message.get_i64_le(), message.get_i64_le()),
            content: message,
        })
    }
}

/// Which message follows which, in a stretch of the changelog.
#[derive(Default)]
struct Links {
    runs: Vec<LinkedRun>,
    newest_version: u8,
    /// The page that was read last. A short chain lies in it, and is not read again.
    last_page: ChangelogPage,
}

/// Consecutive messages, each of which names the one before it.
struct LinkedRun {
    offsets: RangeInclusive<i64>,
    /// The predecessor of its first message.
    predecessor: Option<i64>,
}

impl Links {
    fn add(&mut self, offset: i64, predecessor: Option<i64>) {
        let predecessor = match SafetyRule::Chain.holds() {
            true => predecessor,
            false => predecessor.and(self.runs.last().map(|run| *run.offsets.end())),
        };
        match self.runs.last_mut() {
            Some(run) if *run.offsets.end() == offset - 1 && predecessor == Some(offset - 1) => {
                run.offsets = *run.offsets.start()..=offset;
            }
            _ => self.runs.push(LinkedRun { offsets: offset..=offset, predecessor }),
        }
    }

    /// The offsets of the chain that ends at `last`, oldest first, if none of them is missing.
    fn follow(&self, mut last: i64) -> Option<Vec<RangeInclusive<i64>>> {
        let mut chain = Vec::new();
        loop {
            let index = self.runs.partition_point(|run| *run.offsets.end() < last);
            let run = self.runs.get(index).filter(|run| run.offsets.contains(&last))?;
            chain.push(*run.offsets.start()..=last);
            match run.predecessor {
                Some(earlier) if earlier < *run.offsets.start() => last = earlier,
                Some(_) => return None,
                None => break,
            }
        }
        chain.reverse();
        Some(chain)
    }

    fn refuse_newer(&self) -> Result<()> {
        match self.newest_version {
            ..=VERSION => Ok(()),
            version => Err(versioned::newer("its changelog", version.into())),
        }
    }
}

/// A chain that was found whole, and can be [loaded](PartitionLog::load).
#[derive(Default)]
pub(crate) struct WholeChain {
    offsets: Vec<RangeInclusive<i64>>,
    last_page: ChangelogPage,
}

/// The changelog of one source partition.
#[derive(Clone)]
pub(crate) struct PartitionLog {
    pub scheduler: Scheduler,
    pub changelog: Arc<dyn Changelog>,
    pub topic: Arc<str>,
    pub partition: i32,
    /// The most content in one message.
    pub part_size: usize,
}

impl PartitionLog {
    fn id(&self) -> ChangelogId {
        ChangelogId::State { topic: self.topic.clone() }
    }

    /// The error of this partition when one of the topics with its state is not whole.
    pub fn lost_messages(&self, changelog_topic: &str) -> Error {
        let Self { topic, partition, .. } = self;
        Error::fatal(format!(
            "its state cannot be loaded, because messages are missing from the changelog topic \
             `{changelog_topic}`. Restore that topic. To go on from the same position with empty \
             state, run `seek --topic {topic} --partition {partition} --empty-state`"
        ))
    }

    /// Makes `sections` durable, and gives the chain that ends with them and what they add to the
    /// cost of loading it. Without a chain in `position`, they are a snapshot and start a new one.
    pub async fn write(&self, position: Position, sections: Sections) -> Result<(Chain, usize)> {
        let mut chain = position.checkpoint.changelog;
        let mut content = BytesMut::new();
        let mut cost = WRITE_OVERHEAD;
        for (bolt, chunks) in sections {
            for changes in chunks {
                let changes = changes?;
                cost += changes.len();
                for field in [bolt.as_bytes(), &changes] {
                    content.put_u64_le(field.len() as u64);
                    content.put_slice(field);
                }
                while content.len() > self.part_size {
                    let part = content.split_to(self.part_size).freeze();
                    chain = Some(self.append(position, chain, part, false).await?);
                }
            }
        }
        Ok((self.append(position, chain, content.freeze(), true).await?, cost))
    }

    async fn append(
        &self,
        position: Position,
        chain: Option<Chain>,
        content: Bytes,
        ends_write: bool,
    ) -> Result<Chain> {
        let predecessor = chain.map(|chain| chain.last);
        let reach = (position.offset, position.checkpoint.write_timestamp);
        let message = Part { predecessor, ends_write, reach, content }.encode();
        let id = self.id();
        let what = format!("the changelog of {}:{}", self.topic, self.partition);
        let append = || self.changelog.append(&id, self.partition, &message);
        let last = self.scheduler.retry_while_unavailable(&what, append).await?.offset;
        Ok(Chain { first: chain.map_or(last, |chain| chain.first), last })
    }

    /// Finds the chain of a committed position. Gives `None` if it is broken.
    pub async fn find(&self, position: Position) -> Result<Option<WholeChain>> {
        let Some(chain) = position.checkpoint.changelog else {
            return Ok(Some(Default::default()));
        };
        let is_end = |_: &Links, offset, part: &Part| {
            offset == chain.last && part.ends_write && part.reach.0 <= position.offset
        };
        let (links, end) = self.scan(chain.first..=chain.last, is_end).await?;
        match end.and_then(|_| links.follow(chain.last)) {
            Some(offsets) if *offsets[0].start() == chain.first => {
                Ok(Some(WholeChain { offsets, last_page: links.last_page }))
            }
            // What a newer worker wrote beside a whole chain was never committed.
            _ => links.refuse_newer().map(|()| None),
        }
    }

    /// The oldest complete state from which a log that begins at `earliest` can be read on, and its
    /// position. That is the first snapshot, unless the log has been trimmed past it.
    pub async fn find_first(&self, earliest: i64) -> Result<Option<(Position, WholeChain)>> {
        let is_end = |links: &Links, offset, part: &Part| {
            part.ends_write && part.reach.0 >= earliest && links.follow(offset).is_some()
        };
        let (links, end) = self.scan(0..=i64::MAX, is_end).await?;
        links.refuse_newer()?;
        Ok(end.and_then(|(last, Part { reach: (offset, write_timestamp), .. })| {
            let offsets = links.follow(last)?;
            let changelog = Some(Chain { first: *offsets[0].start(), last });
            let checkpoint = Checkpoint { changelog, write_timestamp, ..Checkpoint::default() };
            let chain = WholeChain { offsets, last_page: links.last_page };
            Some((Position { offset, checkpoint }, chain))
        }))
    }

    /// Reads the links of these messages, up to the first that `is_end` accepts, and gives that one.
    async fn scan(
        &self,
        offsets: RangeInclusive<i64>,
        is_end: impl Fn(&Links, i64, &Part) -> bool,
    ) -> Result<(Links, Option<(i64, Part)>)> {
        let (mut next, last) = offsets.into_inner();
        let mut links = Links::default();
        let mut end = None;
        while end.is_none() && next <= last {
            let page = self.changelog.read(&self.id(), self.partition, next..=last).await?;
            let Some((newest, _)) = page.last() else { break };
            next = newest + 1;
            for (offset, message) in &page {
                links.newest_version = links.newest_version.max(*message.first().unwrap_or(&0));
                if let Some(part) = Part::decode(message.clone()) {
                    links.add(*offset, part.predecessor);
                    end = end.or_else(|| is_end(&links, *offset, &part).then_some((*offset, part)));
                }
            }
            links.last_page = page;
        }
        Ok((links, end))
    }

    /// Gives `apply` each bolt's name and changes in order, and returns the cost of loading the chain.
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
            let part = index_in(&page, offset).and_then(|at| Part::decode(page[at].1.clone()));
            let part = part.ok_or_else(|| Error::unavailable("the changelog was just trimmed"))?;
            cost += part.content.len() + if part.ends_write { WRITE_OVERHEAD } else { 0 };
            content.put_slice(&part.content);
            let mut rest = &content[..];
            while let Some((bolt, changes)) = take_section(&mut rest) {
                apply(bolt, changes)?;
            }
            if part.ends_write && !rest.is_empty() {
                return Err(Error::fatal(format!("message {offset} of its changelog is damaged")));
            }
            content.advance(content.len() - rest.len());
            yield_now().await;
        }
        Ok(cost)
    }
}

/// Takes a bolt's name and changes from the front of `content`, if they are all there.
fn take_section<'a>(content: &mut &'a [u8]) -> Option<(&'a str, &'a [u8])> {
    let mut rest = *content;
    let mut field = || {
        let length = usize::try_from(rest.try_get_u64_le().ok()?).ok()?;
        rest.split_off(..length)
    };
    let section = (str::from_utf8(field()?).ok()?, field()?);
    *content = rest;
    Some(section)
}

#[cfg(test)]
pub(crate) const SAMPLE: &[u8] = b"\x01\x01\xff\xff\xff\xff\xff\xff\xff\xff0123456789abcdef\x01\0\0\0\0\0\0\0b\x02\0\0\0\0\0\0\0xy";

/// A message's content is read back as sections, and what is left of it.
#[cfg(test)]
pub(crate) fn fuzz(message: &[u8]) -> bool {
    let Some(part) = Part::decode(Bytes::copy_from_slice(message)) else { return false };
    let mut rest = &part.content[..];
    let sections = std::iter::from_fn(|| take_section(&mut rest));
    let size: usize = sections.map(|(bolt, changes)| 16 + bolt.len() + changes.len()).sum();
    assert_eq!(HEADER + size + rest.len(), message.len());
    rest.is_empty()
}
