//! The `trace` command, which reports what happened to one record: which files, sinks and dead
//! letters it went to, or why it went nowhere. Without a file sink there is no ledger, so a trace
//! shows only whether the record is committed or rejected. The command line and the web UI call
//! `trace`, which writes nothing. This file reads the ledger and follows the record across
//! repartitions.
//!
//! - `report` has the types of the result.
//! - `events` turns ledger entries, replays and dead letters into the events of the result.

mod events;
mod report;

pub(crate) use self::report::{RecordOutcome, RemovalNote, Trace, TraceEvent, WrittenBy};

use self::events::{add_errors, add_replays, apply_entry};
use self::report::{FileLines, FilePaths, OnwardTuple};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::{Error, Result};
use crate::engine::observe::status::time_text;
use crate::lake::ledger::{HistoryEntry, LedgerEntry, Presence, RemovalEntry, locate};
use crate::ops::AdminContext;
use crate::repartition::stamp::ProducerId;
use crate::topology::RepartitionSpec;

/// Traces the record at a partition and offset of `topic`.
pub(crate) async fn trace(
    admin: &AdminContext,
    topic: &str,
    partition_offset: PartitionOffset,
) -> Result<Trace> {
    let (partition, offset) = partition_offset;
    let bounds = admin.peek_bounds(topic).await?;
    let (spout_node, _) = admin.topology.spouts[admin.spout(topic)?];
    let mut trace =
        Trace { spout: admin.topology.nodes[spout_node].name.to_string(), ..Trace::default() };
    if let Some(bounds) = &bounds {
        let (_, end) = bounds.of_partition(topic, partition)?;
        trace.end = Some(end);
    }

    // The id of the current topic, as the ledger or the stored offsets know it.
    let mut topic_id = bounds.as_ref().map(|bounds| bounds.id.clone());
    let mut removals = Vec::new();
    let history = admin.history(topic)?;
    let has_ledger = history.is_some();
    if let Some(mut history) = history {
        while let Some(history_entry) = history.next().await? {
            apply_entry(admin, &history_entry, partition_offset, &mut trace.events);
            trace.sent_by = find_sender(&history_entry, partition_offset).or(trace.sent_by);
            if let LedgerEntry::Removal(removal) = history_entry.entry {
                removals.push((removal, history_entry.written_ms));
            }
        }
        let state = history.state();
        if let Some(known) = state.identity()
            && topic_id.as_ref().is_none_or(|id| known.matches(id))
        {
            topic_id.clone_from(&state.topic_id);
        }
        if state.topic_id == topic_id {
            trace.position = state.positions.get(&partition).map(|position| position.offset);
        }
    } else {
        let partitions = match &bounds {
            Some(bounds) => bounds.partitions(),
            // A custom spout is not opened, so its offsets are read up to the partition in
            // question.
            None if admin.is_custom_spout(topic) => partition.min(u16::MAX.into()) + 1,
            None => 0,
        };
        let stored = admin.stored_offsets(topic, partitions).await?;
        trace.position = stored.position(partition).map(|position| position.offset);
        topic_id = topic_id.map(|id| stored.identify_without_log(&id).map_or(id, |known| known.id));
    }
    if topic_id.is_none() && !admin.is_custom_spout(topic) {
        return Err(Error::fatal(format!("the topic `{topic}` does not exist")));
    }

    for event in &mut trace.events {
        event.earlier_topic = Some(&event.topic_id) != topic_id.as_ref();
    }
    if let Some(outcome) = outcome_outside_ledger(&trace, offset, has_ledger) {
        let topic_id = topic_id.clone().unwrap_or_default();
        trace.events.push(TraceEvent { outcome, topic_id, ..TraceEvent::default() });
    }
    add_replays(admin, topic, partition_offset, &mut trace.events).await?;
    add_errors(admin, topic, partition_offset, &mut trace.events).await?;
    for file in trace.events.iter_mut().flat_map(|event| &mut event.files) {
        check_presence(admin, file, &removals).await?;
    }
    for repartition in &admin.topology.repartitions {
        if admin.topology.sends_to(topic, repartition) {
            add_onward_tuples(
                admin,
                repartition,
                topic,
                topic_id.as_deref(),
                partition_offset,
                &mut trace,
            )
            .await?;
        }
    }
    Ok(trace)
}

/// Returns the record's current outcome, unless a ledger entry already records it.
fn outcome_outside_ledger(trace: &Trace, offset: i64, has_ledger: bool) -> Option<RecordOutcome> {
    let is_committed = trace.position.is_some_and(|position| offset < position);
    if !is_committed {
        let is_past_end = trace.end.is_some_and(|end| offset >= end);
        return Some(if is_past_end {
            RecordOutcome::Unwritten
        } else {
            RecordOutcome::Uncommitted
        });
    }
    if trace.events.iter().any(|event| !event.earlier_topic) {
        return None;
    }
    Some(if has_ledger { RecordOutcome::BeforeStart } else { RecordOutcome::Committed })
}

/// Sets whether a file is staged, missing or removed on purpose. `removals` has the ledger's
/// removal entries, each with the time at which it was written.
async fn check_presence(
    admin: &AdminContext,
    file: &mut FileLines,
    removals: &[(RemovalEntry, i64)],
) -> Result<()> {
    let FilePaths { url, staged, published } = &file.paths;
    let presence = locate(&*(admin.open)(url)?, staged, published).await?;
    let location = (url.clone(), published.clone());
    let removal = removals.iter().rfind(|(removal, _)| {
        removal.files.iter().any(|removed| removed.under(admin.home()) == location)
    });
    file.is_staged = presence == Presence::Staged;
    file.is_missing = presence == Presence::Missing && removal.is_none();
    file.removed = removal.map(|(removal, written_ms)| RemovalNote {
        kind: removal.kind,
        user: removal.user.clone(),
        reason: removal.reason.clone(),
        at: time_text(*written_ms),
    });
    Ok(())
}

/// If this entry commits the message in a repartition topic, returns the source record that sent
/// it.
fn find_sender(
    history_entry: &HistoryEntry,
    (partition, offset): PartitionOffset,
) -> Option<String> {
    let LedgerEntry::Commit(commit) = &history_entry.entry else { return None };
    let span =
        commit.partitions.get(&partition).filter(|span| (span.from..span.to).contains(&offset))?;
    span.arrivals.iter().find_map(|(producer, arrivals)| {
        let from = arrivals.iter().find(|arrival| arrival.offset == offset)?.from;
        let producer = ProducerId::parse(producer)?;
        Some(format!("{}:{}:{from}", producer.topic, producer.partition))
    })
}

/// Finds the record's tuples in the ledger of a repartition, and traces each.
async fn add_onward_tuples(
    admin: &AdminContext,
    repartition: &RepartitionSpec,
    topic: &str,
    topic_id: Option<&str>,
    (partition, offset): PartitionOffset,
    source_trace: &mut Trace,
) -> Result<()> {
    let repartition_topic = admin.topology.topic_of(repartition);
    let name = admin.topology.nodes[repartition.sender].name.to_string();
    let Some(mut history) = admin.history(repartition_topic)? else { return Ok(()) };
    let is_traced = |producer: ProducerId<'_>| {
        (producer.topic, Some(producer.topic_id), producer.partition)
            == (topic, topic_id, partition)
    };
    let mut partition_offsets = Vec::new();
    while let Some(history_entry) = history.next().await? {
        let LedgerEntry::Commit(commit) = &history_entry.entry else { continue };
        for (&receiving_partition, span) in &commit.partitions {
            let of_producer = span
                .arrivals
                .iter()
                .filter(|(producer, _)| ProducerId::parse(producer).is_some_and(is_traced));
            let arrivals = of_producer
                .flat_map(|(_, arrivals)| arrivals.iter())
                .filter(|arrival| arrival.from == offset);
            partition_offsets.extend(arrivals.map(|arrival| (receiving_partition, arrival.offset)));
        }
    }
    if partition_offsets.is_empty()
        && source_trace.events.iter().any(|event| event.stored.contains(&name))
    {
        source_trace.onward.push(OnwardTuple {
            repartition: name.clone(),
            record: None,
            trace: None,
        });
    }
    for partition_offset in partition_offsets {
        let (partition, offset) = partition_offset;
        let record = Some(format!("{repartition_topic}:{partition}:{offset}"));
        let trace = Some(Box::pin(trace(admin, repartition_topic, partition_offset)).await?);
        source_trace.onward.push(OnwardTuple { repartition: name.clone(), record, trace });
    }
    Ok(())
}
