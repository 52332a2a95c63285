//! The input of local mode, sorted into its partitions in a temporary file.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::base::Result;
use crate::base::spill::{RUN_BYTES, Spill};
use crate::tuple::message::{MessageAtOffset, OwnedMessage};

/// A partition reads this much at a time.
const CHUNK_BYTES: usize = 256 << 10;
/// What a message takes in memory besides its bytes.
const OVERHEAD: usize = 160;

#[derive(Serialize, Deserialize)]
struct Spooled {
    timestamp: Option<i64>,
    key: Option<ByteBuf>,
    value: Option<ByteBuf>,
    headers: Vec<(String, Option<Vec<u8>>)>,
}

#[derive(Default)]
struct SpooledPartition {
    /// By the offset of its first message, the index of each run.
    runs: BTreeMap<i64, usize>,
    end: i64,
    unwritten: Vec<Spooled>,
    unwritten_bytes: usize,
}

impl SpooledPartition {
    /// Gives the memory that this frees.
    fn write(&mut self, spill: &mut Spill<Spooled>) -> Result<usize> {
        if !self.unwritten.is_empty() {
            let first = self.end - self.unwritten.len() as i64;
            self.runs.insert(first, spill.push_run(std::mem::take(&mut self.unwritten))?);
        }
        Ok(std::mem::take(&mut self.unwritten_bytes))
    }
}

#[derive(Default)]
pub(crate) struct Spool {
    spill: Spill<Spooled>,
    partitions: BTreeMap<(Arc<str>, i32), SpooledPartition>,
}

impl Spool {
    /// Each message comes with the partition that it goes to unless it names its own.
    pub fn fill(messages: impl Iterator<Item = Result<(i32, OwnedMessage)>>) -> Result<Self> {
        let mut spool = Self::default();
        let mut unwritten_bytes = 0;
        for message in messages {
            let (default, OwnedMessage { topic, partition, timestamp, key, value, headers }) =
                message?;
            let header_sizes =
                headers.iter().map(|(name, value)| name.len() + value.as_ref().map_or(0, Vec::len));
            let size = OVERHEAD
                + header_sizes
                    .chain(key.iter().chain(&value).map(|bytes| bytes.len()))
                    .sum::<usize>();
            let [key, value] = [key, value].map(|bytes| bytes.map(|bytes| Vec::from(bytes).into()));
            let partition =
                spool.partitions.entry((topic, partition.unwrap_or(default))).or_default();
            partition.unwritten.push(Spooled { timestamp, key, value, headers });
            partition.end += 1;
            partition.unwritten_bytes += size;
            unwritten_bytes += size;
            if partition.unwritten_bytes >= CHUNK_BYTES {
                unwritten_bytes -= partition.write(&mut spool.spill)?;
            } else if unwritten_bytes >= RUN_BYTES {
                unwritten_bytes = 0;
                spool.write_all()?;
            }
        }
        spool.write_all().map(|()| spool)
    }

    fn write_all(&mut self) -> Result<()> {
        self.partitions
            .values_mut()
            .try_for_each(|partition| partition.write(&mut self.spill).map(drop))
    }

    /// The topic, the number and the end of each partition.
    pub(super) fn ends(&self) -> impl Iterator<Item = (&str, i32, i64)> {
        self.partitions
            .iter()
            .map(|((topic, number), partition)| (&**topic, *number, partition.end))
    }

    /// Some messages from `offset` on, and perhaps a few before it. None if it has no such offset.
    pub(super) fn read(
        &self,
        topic: &Arc<str>,
        partition: i32,
        offset: i64,
    ) -> Result<Vec<MessageAtOffset>> {
        let partition =
            self.partitions.get(&(topic.clone(), partition)).filter(|own| offset < own.end);
        let Some((&first, &run)) = partition.and_then(|own| own.runs.range(..=offset).next_back())
        else {
            return Ok(Vec::new());
        };
        let place = |(offset, spooled): (i64, Result<Spooled>)| {
            let Spooled { timestamp, key, value, headers } = spooled?;
            let [key, value] = [key, value].map(|bytes| bytes.map(|bytes| bytes.into_vec().into()));
            Ok(MessageAtOffset(
                offset,
                OwnedMessage {
                    topic: topic.clone(),
                    partition: None,
                    timestamp,
                    key,
                    value,
                    headers,
                },
            ))
        };
        (first..).zip(self.spill.run(run)).map(place).collect()
    }
}
