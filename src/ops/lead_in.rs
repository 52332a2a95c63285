//! Works out write timestamps in the middle of a partition, where each depends on those before it.

use super::AdminContext;
use super::context::TopicBounds;
use super::scan::PartitionScan;
use crate::base::Result;
use crate::spi::source::LogPoint;
use crate::tuple::memory::MemoryBudget;

/// How many messages tell the time at an offset, so that no single wrong one does.
const SAMPLE: i64 = 16;

/// An offset from which the write timestamps of `first` and later records come out as they did
/// when the whole partition was read.
///
/// A record raises its successors by a microsecond each. So one that is older than `first` by more
/// microseconds than there are offsets before `first` has no part in its write timestamp.
pub(super) async fn lead_in(
    admin: &AdminContext,
    topic: &str,
    log: &TopicBounds,
    partition: i32,
    first: i64,
) -> Result<i64> {
    let (earliest, latest) = log.bounds(topic, partition)?;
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
    Ok(source.offsets(topic, log.partitions(), since).await?[partition as usize].min(first))
}

/// The write timestamp of the last message before an offset, or 0 if none matters.
pub(super) async fn write_timestamp_before(
    admin: &AdminContext,
    topic: &str,
    log: &TopicBounds,
    partition: i32,
    offset: i64,
) -> Result<i64> {
    let (_, latest) = log.bounds(topic, partition)?;
    let from = lead_in(admin, topic, log, partition, offset).await?;
    if from >= offset {
        return Ok(0);
    }
    let budget = MemoryBudget::new(admin.options.memory_quarter());
    // The messages after it tell whether those before it were ahead of their partition.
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
