//! Chains of changelog messages. Each message names its predecessor, so following a chain back
//! from a committed checkpoint passes over whatever dead or sleeping workers wrote.
//!
//! A message is a header and a part of a write. A write is a list of sections, each a bolt's
//! name and its changes with a length before both. Integers are little-endian.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use crate::component::source::Changelog;
use crate::component::{Result, versioned};
use crate::scheduler::Scheduler;
use crate::scheduler::rule::Rule;
use crate::tracking::{Chain, Checkpoint, Position};

const VERSION: u8 = 1;
const ENDS_WRITE: u8 = 1;
const HEADER: usize = 26;

/// About what a message costs to keep and to load, besides its content.
pub(crate) const MESSAGE_OVERHEAD: usize = 128;

/// Bolts' names with their changes, in the order in which they apply.
pub(crate) type Sections = Vec<(Arc<str>, Bytes)>;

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

/// What a chain holds.
#[derive(Default)]
pub(crate) struct Loaded {
    pub sections: Sections,
    /// What the chain costs to load.
    pub bytes: usize,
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
    /// Makes `sections` durable and gives the chain that ends with them. Without a chain in
    /// `position`, they are a snapshot and start a new one.
    pub async fn write(&self, position: Position, sections: Sections) -> Result<Chain> {
        let mut content = Vec::new();
        for (bolt, changes) in sections {
            for field in [bolt.as_bytes(), &changes] {
                content.put_u64_le(field.len() as u64);
                content.put_slice(field);
            }
        }
        let mut content = Bytes::from(content);
        let mut chain = position.checkpoint.changelog;
        let what = format!("the changelog of {}:{}", self.topic, self.partition);
        loop {
            let part = Part {
                predecessor: chain.map(|chain| chain.last),
                reach: (position.offset, position.checkpoint.write_timestamp),
                ends_write: content.len() <= self.part_size,
                content: content.split_to(self.part_size.min(content.len())),
            };
            let message = part.encode();
            let append = || self.changelog.append(&self.topic, self.partition, &message);
            let last = self.scheduler.outlast(&what, append).await?;
            let longer = Chain { first: chain.map_or(last, |chain| chain.first), last };
            if part.ends_write {
                return Ok(longer);
            }
            chain = Some(longer);
        }
    }

    /// Loads the chain of a committed position. Gives `None` if it is broken.
    pub async fn load(&self, position: Position) -> Result<Option<Loaded>> {
        let Some(chain) = position.checkpoint.changelog else { return Ok(Some(Loaded::default())) };
        let messages = self.read(chain.first, chain.last).await?;
        let parts = follow(&messages, chain.last).filter(|(first, parts)| {
            let last = &parts[parts.len() - 1];
            *first == chain.first && last.ends_write && last.reach.0 <= position.offset
        });
        match parts.and_then(|(_, parts)| join(&parts)) {
            // What a newer worker wrote beside a whole chain was never committed.
            None => refuse_newer(&messages).map(|()| None),
            loaded => Ok(loaded),
        }
    }

    /// The oldest complete state from which a log that begins at `earliest` can be read on, and its
    /// position. That is the first snapshot, unless the log has been trimmed past it.
    pub async fn load_first(&self, earliest: i64) -> Result<Option<(Position, Loaded)>> {
        let messages = self.read(0, i64::MAX).await?;
        refuse_newer(&messages)?;
        let mut whole = std::collections::BTreeSet::new();
        for (&last, message) in &messages {
            let Some(part) = Part::decode(message.clone()) else { continue };
            if part.predecessor.is_some_and(|offset| !whole.contains(&offset)) {
                continue;
            }
            whole.insert(last);
            let (offset, write_timestamp) = part.reach;
            if part.ends_write
                && offset >= earliest
                && let Some((first, parts)) = follow(&messages, last)
            {
                let changelog = Some(Chain { first, last });
                let checkpoint = Checkpoint { changelog, write_timestamp, ..Checkpoint::default() };
                return Ok(join(&parts).map(|loaded| (Position { offset, checkpoint }, loaded)));
            }
        }
        Ok(None)
    }

    async fn read(&self, first: i64, last: i64) -> Result<BTreeMap<i64, Bytes>> {
        self.changelog.read(&self.topic, self.partition, first, last).await
    }
}

fn refuse_newer(messages: &BTreeMap<i64, Bytes>) -> Result<()> {
    match messages.values().filter_map(|message| message.first()).max() {
        Some(&version) if version > VERSION => {
            Err(versioned::newer("its changelog", version.into()))
        }
        _ => Ok(()),
    }
}

/// The chain that ends at `last`, oldest first, and the offset at which it starts.
fn follow(messages: &BTreeMap<i64, Bytes>, last: i64) -> Option<(i64, Vec<Part>)> {
    let (mut offset, mut parts) = (last, Vec::new());
    loop {
        let part = Part::decode(messages.get(&offset)?.clone())?;
        let predecessor = part.predecessor;
        parts.push(part);
        match predecessor {
            Some(_) if !Rule::Chain.holds() => offset = *messages.range(..offset).next_back()?.0,
            Some(earlier) if earlier < offset => offset = earlier,
            Some(_) => return None,
            None => break,
        }
    }
    parts.reverse();
    Some((offset, parts))
}

fn join(parts: &[Part]) -> Option<Loaded> {
    let mut loaded = Loaded::default();
    for write in parts.split_inclusive(|part| part.ends_write) {
        let mut content = match write {
            [only] => only.content.clone(),
            _ => write.iter().map(|part| &part.content[..]).collect::<Vec<_>>().concat().into(),
        };
        loaded.bytes += content.len() + MESSAGE_OVERHEAD;
        while !content.is_empty() {
            let mut field = || {
                let length = usize::try_from(content.try_get_u64_le().ok()?).ok()?;
                (length <= content.len()).then(|| content.split_to(length))
            };
            let (bolt, changes) = (field()?, field()?);
            loaded.sections.push((std::str::from_utf8(&bolt).ok()?.into(), changes));
        }
    }
    Some(loaded)
}

#[cfg(test)]
pub(crate) const SAMPLE: &[u8] = b"\x01\x01\xff\xff\xff\xff\xff\xff\xff\xff0123456789abcdef\x01\0\0\0\0\0\0\0b\x02\0\0\0\0\0\0\0xy";

/// A message's content is read back as sections that fill it.
#[cfg(test)]
pub(crate) fn fuzz(message: &[u8]) -> bool {
    let messages = [(0, Bytes::copy_from_slice(message))].into();
    let loaded = follow(&messages, 0).and_then(|(_, parts)| join(&parts));
    let size = |(bolt, changes): &(Arc<str>, Bytes)| 16 + bolt.len() + changes.len();
    loaded
        .inspect(|loaded| {
            assert_eq!(HEADER + loaded.sections.iter().map(size).sum::<usize>(), message.len())
        })
        .is_some()
}
