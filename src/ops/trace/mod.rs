//! The `trace` command, which reports what happened to one record: which files, sinks and dead
//! letters it went to, or why it went nowhere. Without a file sink there is no ledger, so a trace
//! shows only whether the record is committed or rejected. The command line and the web UI call
//! `trace`, which writes nothing, and they only display its result. This file reads the ledger.
//!
//! - `report` has the types of the result.
//! - `events` turns ledger entries, replays and dead letters into the record's history.
//! - `onward` follows the record across repartitions.
//! - `endings` works out where the record stands after that history.
//! - `verdict`, `components` and `steps` draw the conclusions, and put them into words.

mod components;
mod endings;
mod events;
mod onward;
mod report;
mod steps;
mod verdict;

pub(crate) use self::report::{RecordOutcome, TraceReport};

use self::events::{add_errors, add_replays, apply_entry};
use self::onward::{SourceRecord, add_committed_tuples, add_rejected_tuples, find_sender};
use self::report::{FileLines, FilePaths, RemovalNote, Trace, TraceEvent};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::{Error, Result};
use crate::engine::observe::status::time_text;
use crate::lake::ledger::{LedgerEntry, Presence, RemovalEntry, locate};
use crate::ops::AdminContext;
use crate::ops::roles::ComponentRoles;

/// Traces the record at a partition and offset of `topic`.
pub(crate) async fn trace(
    admin: &AdminContext,
    topic: &str,
    partition_offset: PartitionOffset,
) -> Result<TraceReport> {
    let history = read_trace(admin, topic, partition_offset).await?;
    Ok(TraceReport {
        verdict: verdict::verdict(&history),
        steps: steps::steps(&history),
        components: components::components(&admin.topology, topic, &history),
        history,
    })
}

/// Reads the history of a record, and that of its tuples downstream of repartitions.
async fn read_trace(
    admin: &AdminContext,
    topic: &str,
    partition_offset: PartitionOffset,
) -> Result<Trace> {
    let (partition, offset) = partition_offset;
    let roles = ComponentRoles::new(&admin.topology, topic);
    let bounds = admin.peek_bounds(topic).await?;
    let (spout_node, _) = admin.topology.spouts[admin.spout(topic)?];
    let mut trace = Trace {
        record: format!("{topic}:{partition}:{offset}"),
        spout: admin.topology.nodes[spout_node].name.to_string(),
        ..Trace::default()
    };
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
            apply_entry(admin, &roles, &history_entry, partition_offset, &mut trace.events);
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

    mark_earlier_topics(&mut trace, topic_id.as_deref());
    if let Some(outcome) = outcome_outside_ledger(&trace, offset, has_ledger) {
        let topic_id = topic_id.clone().unwrap_or_default();
        trace.events.push(TraceEvent { outcome, topic_id, ..TraceEvent::default() });
    }
    add_replays(admin, &roles, topic, partition_offset, &mut trace.events).await?;
    mark_earlier_topics(&mut trace, topic_id.as_deref());
    add_errors(admin, topic, partition_offset, &mut trace.events).await?;
    for file in trace.events.iter_mut().flat_map(|event| &mut event.files) {
        check_presence(admin, file, &removals).await?;
    }
    let source = SourceRecord { topic, topic_id: topic_id.as_deref(), partition, offset };
    add_committed_tuples(admin, source, &mut trace).await?;
    if admin.topology.repartition_through(topic).is_none() {
        add_rejected_tuples(admin, source, &mut trace).await?;
    }
    Ok(trace)
}

/// Marks the events that concern another topic than the one with the id `topic_id`, if that is known.
fn mark_earlier_topics(trace: &mut Trace, topic_id: Option<&str>) {
    for event in &mut trace.events {
        event.earlier_topic = topic_id.is_some_and(|id| id != event.topic_id);
    }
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
