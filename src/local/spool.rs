//! Holds the input of local mode or of the `schema` command in a temporary file, sorted into
//! partitions, so that the input need not fit in memory. The in-memory broker reads each
//! partition from it in chunks.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::base::Result;
use crate::base::spill::{RUN_BYTES, Spill};
use crate::tuple::message::{MessageAtOffset, OwnedMessage};

/// How much of a partition is written, and later read, at a time.
const CHUNK_BYTES: usize = 256 << 10;
/// The estimated memory of a message, apart from its bytes.
const OVERHEAD: usize = 160;

/// A message in the temporary file.
#[derive(Serialize, Deserialize)]
struct Spooled {
    timestamp: Option<i64>,
    key: Option<ByteBuf>,
    value: Option<ByteBuf>,
    headers: Vec<(String, Option<Vec<u8>>)>,
}

/// Where one partition's messages are in the temporary file.
#[derive(Default)]
struct SpooledPartition {
    /// The index of each chunk in the spill file, by the offset of its first message.
    chunks: BTreeMap<i64, usize>,
    end: i64,
    /// The newest messages, which are not in the file yet.
    unwritten: Vec<Spooled>,
    unwritten_bytes: usize,
}

impl SpooledPartition {
    /// Writes the unwritten messages as one chunk. Returns how many bytes of memory that frees.
    fn write(&mut self, spill: &mut Spill<Spooled>) -> Result<usize> {
        if !self.unwritten.is_empty() {
            let first = self.end - self.unwritten.len() as i64;
            self.chunks.insert(first, spill.push_run(std::mem::take(&mut self.unwritten))?);
        }
        Ok(std::mem::take(&mut self.unwritten_bytes))
    }
}

/// The input messages of all partitions.
#[derive(Default)]
pub(crate) struct Spool {
    spill: Spill<Spooled>,
    partitions: BTreeMap<(Arc<str>, i32), SpooledPartition>,
}

impl Spool {
    /// Spools all messages. Each comes with a default partition, which applies unless the message
    /// names its own.
    pub fn fill(messages: impl Iterator<Item = Result<(i32, OwnedMessage)>>) -> Result<Self> {
        let mut spool = Self::default();
        let mut unwritten_bytes = 0;
        for message in messages {
            let (
                default_partition,
                OwnedMessage { topic, partition, timestamp, key, value, headers },
            ) = message?;
            let header_sizes =
                headers.iter().map(|(name, value)| name.len() + value.as_ref().map_or(0, Vec::len));
            let size = OVERHEAD
                + header_sizes
                    .chain(key.iter().chain(&value).map(|bytes| bytes.len()))
                    .sum::<usize>();
            let key = key.map(|key| Vec::from(key).into());
            let value = value.map(|value| Vec::from(value).into());
            let partition = spool
                .partitions
                .entry((topic, partition.unwrap_or(default_partition)))
                .or_default();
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

    /// Returns the topic, the number and the end offset of each partition.
    pub(super) fn ends(&self) -> impl Iterator<Item = (&str, i32, i64)> {
        self.partitions
            .iter()
            .map(|((topic, number), partition)| (&**topic, *number, partition.end))
    }

    /// Returns the chunk that contains `offset`, which may begin before that offset. The result is
    /// empty if the partition has no such offset.
    pub(super) fn read(
        &self,
        topic: &Arc<str>,
        partition: i32,
        offset: i64,
    ) -> Result<Vec<MessageAtOffset>> {
        let partition =
            self.partitions.get(&(topic.clone(), partition)).filter(|spooled| offset < spooled.end);
        let Some((&first, &run)) =
            partition.and_then(|spooled| spooled.chunks.range(..=offset).next_back())
        else {
            return Ok(Vec::new());
        };
        let to_message = |(offset, spooled): (i64, Result<Spooled>)| {
            let Spooled { timestamp, key, value, headers } = spooled?;
            let key = key.map(|key| key.into_vec().into());
            let value = value.map(|value| value.into_vec().into());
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
        (first..).zip(self.spill.run(run)).map(to_message).collect()
    }
}
