//! Recomputes write timestamps in the middle of a partition, for `replay` and `seek`.
//!
//! A message's write timestamp orders its writes, as in Cassandra. Normally it is the higher of two
//! values: the message's Kafka timestamp in microseconds, and the previous message's write timestamp
//! plus one. So reading must begin some way before the first wanted message. The offset at which it
//! begins is the lead-in.

use super::AdminContext;
use super::context::TopicBounds;
use super::scan::PartitionScan;
use crate::base::Result;
use crate::spi::source::LogPoint;
use crate::tuple::memory::MemoryBudget;

/// How many messages are read to find the time at an offset, so that one wrong timestamp cannot
/// decide it.
const SAMPLE: i64 = 16;

/// Returns an offset from which to read, so that the write timestamps from offset `first` on are
/// the same as if the whole partition were read.
///
/// A message pushes up each of its successors by one microsecond at most. So a message cannot
/// affect `first` if it is older by more microseconds than there are offsets before `first`.
pub(super) async fn lead_in(
    admin: &AdminContext,
    topic: &str,
    bounds: &TopicBounds,
    partition: i32,
    first: i64,
) -> Result<i64> {
    let (earliest, latest) = bounds.of_partition(topic, partition)?;
    if first <= earliest {
        return Ok(earliest);
    }
    let source = &**admin.source(topic)?;
    let budget = MemoryBudget::new(admin.options.memory_quarter());
    let mut scan =
        PartitionScan::new(source, &budget, (topic, partition), first..latest.min(first + SAMPLE));
    let mut times = Vec::new();
    while let Some(block) = scan.next().await? {
        times.extend(block.messages.iter().map(|message| message.timestamp()));
    }
    let Some(time_ms) = times.into_iter().min().flatten() else { return Ok(earliest) };
    let since = LogPoint::Time((time_ms - first / 1000 - 1).max(0));
    Ok(source.offsets(topic, bounds.partitions(), since).await?[partition as usize].min(first))
}

/// Returns the write timestamp of the last message before `offset`, or 0 if no earlier message
/// affects those from `offset` on.
pub(super) async fn write_timestamp_before(
    admin: &AdminContext,
    topic: &str,
    bounds: &TopicBounds,
    partition: i32,
    offset: i64,
) -> Result<i64> {
    let (_, latest) = bounds.of_partition(topic, partition)?;
    let from = lead_in(admin, topic, bounds, partition, offset).await?;
    if from >= offset {
        return Ok(0);
    }
    let budget = MemoryBudget::new(admin.options.memory_quarter());
    // The messages after `offset` are read too, since they show whether a timestamp before it was
    // too far ahead to count.
    let offsets = from..latest.min(offset + SAMPLE);
    let mut scan =
        PartitionScan::new(&**admin.source(topic)?, &budget, (topic, partition), offsets);
    let mut write_timestamp = 0;
    while let Some(block) = scan.next().await? {
        let last = block.messages.iter().rfind(|message| message.offset() < offset);
        write_timestamp = last.map_or(write_timestamp, |message| message.write_timestamp());
    }
    Ok(write_timestamp)
}
