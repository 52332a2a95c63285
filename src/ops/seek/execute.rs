//! Stores the offsets of a planned seek, with the write timestamps from which the partitions
//! continue. `seek` calls this for each topic, only with `--execute`.
//!
//! With a ledger, workers may keep running, because the seek entry fences them. Without a ledger,
//! `plan` has already checked that the consumer group has no members.

use std::collections::BTreeMap;

use super::{SeekRequest, SeekTarget, TopicSeek};
use crate::base::{Error, Result};
use crate::engine::OffsetMetadata;
use crate::engine::resume::JobLog;
use crate::lake::ledger::{AdoptEntry, Ledger, LedgerEntry, LedgerState, SeekEntry};
use crate::ops::AdminContext;
use crate::ops::lead_in::write_timestamp_before;
use crate::spi::source::LogPoint;

/// Stores a planned seek: in the ledger if the topic has one, and otherwise in the consumer group.
pub(super) async fn execute(
    admin: &AdminContext,
    mut seek: TopicSeek,
    request: &SeekRequest,
) -> Result<()> {
    let write_timestamps = write_timestamps(admin, &seek, request).await?;
    match seek.ledger.take() {
        Some(ledger) => append_to_ledger(ledger, seek, &write_timestamps, request).await,
        None => commit_to_group(admin, seek, &write_timestamps, request).await,
    }
}

/// Appends a seek entry. The entry voids the workers' claims, which are their rights to commit each
/// partition, so running workers start again at the new offsets.
async fn append_to_ledger(
    mut ledger: Ledger,
    seek: TopicSeek,
    write_timestamps: &BTreeMap<i32, i64>,
    request: &SeekRequest,
) -> Result<()> {
    let TopicSeek { topic, bounds, unadopted, before, offsets, .. } = seek;
    // A worker would otherwise adopt these offsets after the seek, and so undo it.
    if !unadopted.is_empty() {
        let adopt = AdoptEntry {
            topic_id: bounds.id.clone(),
            positions: unadopted,
            reason: request.reason.clone(),
        };
        ledger.append(&LedgerEntry::Adopt(adopt)).await?;
    }

    let entry = |ledger_state: &LedgerState| {
        let mut offsets = offsets.clone();
        // A worker may have committed since the seek was planned, and that must not turn a seek
        // forward into a seek back.
        for (partition, offset) in &mut offsets {
            let Some(planned) = before.get(partition) else { continue };
            let Some(current) = ledger_state.positions.get(partition) else { continue };
            let is_overtaken = (planned.offset..current.offset).contains(offset);
            match request.target {
                SeekTarget::Stay => *offset = current.offset,
                _ if !is_overtaken => {}
                SeekTarget::Point(LogPoint::Latest) => *offset = current.offset,
                _ => {
                    return Err(Error::fatal(format!(
                        "a worker has just passed offset {offset} of {topic}:{partition}; look at the preview again"
                    )));
                }
            }
        }
        Ok(LedgerEntry::Seek(SeekEntry {
            topic_id: bounds.id.clone(),
            offsets,
            empties_state: request.empties_state,
            reason: request.reason.clone(),
            write_timestamps: write_timestamps.clone(),
        }))
    };
    ledger.append_with(entry).await?;
    Ok(())
}

/// Sets the consumer group's offsets, and then their backup copies.
async fn commit_to_group(
    admin: &AdminContext,
    seek: TopicSeek,
    write_timestamps: &BTreeMap<i32, i64>,
    request: &SeekRequest,
) -> Result<()> {
    let TopicSeek { topic, bounds, identity, before, offsets, .. } = seek;
    let mut metadata =
        OffsetMetadata::new(&admin.topology.name, &identity, bounds.partitions(), None);
    metadata.is_released = true;

    let mut stored = BTreeMap::new();
    for (partition, offset) in offsets {
        let old = before.get(&partition).copied().unwrap_or_default();
        let mut position = old.after_seek(offset, !request.empties_state);
        if let Some(&write_timestamp) = write_timestamps.get(&partition) {
            position.checkpoint.write_timestamp = write_timestamp;
        }
        stored.insert(partition, metadata.at(position)?);
    }
    let source = admin.source(&topic)?;
    source.reset(&topic, stored.clone()).await?;
    source.back_up(&topic, stored).await
}

/// Returns the write timestamp to continue from, for each partition whose checkpoint the seek
/// empties. Rows that are written again must replace the old rows, and later rows must replace
/// those in turn. So a seek back adds a shift: a number of microseconds that is higher than any
/// used before. The result is empty for a custom spout, and if no sink orders its writes by
/// timestamp.
async fn write_timestamps(
    admin: &AdminContext,
    seek: &TopicSeek,
    request: &SeekRequest,
) -> Result<BTreeMap<i32, i64>> {
    let TopicSeek { topic, bounds, before, offsets, .. } = seek;
    let mut found = BTreeMap::new();
    if admin.topology.timestamped_sinks().next().is_none() || admin.is_custom_spout(topic) {
        return Ok(found);
    }
    let mut shift = None;
    for (&partition, &offset) in offsets {
        let Some(old) = before.get(&partition) else { continue };
        if offset < old.offset {
            let shift = match shift {
                Some(shift) => shift,
                None => *shift.insert(
                    JobLog::number_rewrite(&**admin.source(topic)?, &admin.scheduler.unique_id())
                        .await?,
                ),
            };
            found.insert(
                partition,
                write_timestamp_before(admin, topic, bounds, partition, offset).await? + shift,
            );
        } else if request.empties_state {
            found.insert(partition, old.checkpoint.write_timestamp);
        }
    }
    Ok(found)
}
