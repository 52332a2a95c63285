//! Builds the events of a trace, one for each time that the record was handled. They come from the
//! entries of the live ledger and from the rounds of dead letters, and get their errors from the
//! dead letters themselves. A round is one replay or one dismissal of dead letters. Only `trace`
//! calls this, and nothing is written.

use std::collections::BTreeMap;

use super::report::{
    FileLines, FilePaths, RecordOutcome, TraceEvent, TracedDrop, TracedReject, WrittenBy,
};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::Result;
use crate::engine::observe::status::time_text;
use crate::lake::ledger::{CommitEntry, FileRecord, HistoryEntry, LedgerEntry};
use crate::ops::AdminContext;
use crate::ops::dead_letters::{
    DeadLetterReader, DeadLetterRound, Dismissal, ParsedDeadLetter, RejectedPart,
};
use crate::ops::roles::{ComponentRoles, DropReason};
use crate::tracking::Offsets;

/// Adds an event if the ledger entry covers the record. A repair entry instead updates the file
/// that it replaces in an earlier event.
pub(super) fn apply_entry(
    admin: &AdminContext,
    roles: &ComponentRoles,
    history_entry: &HistoryEntry,
    partition_offset: PartitionOffset,
    events: &mut Vec<TraceEvent>,
) {
    let (partition, offset) = partition_offset;
    let mut event = TraceEvent {
        entry: Some(history_entry.number),
        at: Some(time_text(history_entry.written_ms)),
        topic_id: history_entry.topic_id.clone(),
        ..TraceEvent::default()
    };
    let from = history_entry.before.get(&partition).map_or(i64::MAX, |before| before.offset);
    match &history_entry.entry {
        LedgerEntry::Commit(commit)
            if commit
                .partitions
                .get(&partition)
                .is_some_and(|span| (from.min(span.from)..span.to).contains(&offset)) =>
        {
            read_commit(admin, roles, commit, partition_offset, &mut event);
        }
        LedgerEntry::Gap(gap)
            if gap.partition == partition && (gap.from..gap.to).contains(&offset) =>
        {
            event.outcome = RecordOutcome::Gap;
            event.reason = Some(gap.reason.clone());
        }
        LedgerEntry::Seek(seek)
            if seek.offsets.get(&partition).is_some_and(|&to| (from..to).contains(&offset)) =>
        {
            event.outcome = RecordOutcome::Skipped;
            event.reason = Some(seek.reason.clone());
        }
        LedgerEntry::Adopt(adopt)
            if adopt
                .positions
                .get(&partition)
                .is_some_and(|to| (from..to.offset).contains(&offset)) =>
        {
            event.outcome = RecordOutcome::Skipped;
            event.reason = Some(adopt.reason.clone());
            event.is_adopted = true;
        }
        LedgerEntry::Repair(repair) => {
            let mut files = events.iter_mut().flat_map(|event| &mut event.files);
            if let Some(lost) = files.find(|file| file.paths.staged == repair.missing) {
                *lost = FileLines {
                    rebuilt_by: Some(WrittenBy::of(&repair.by)),
                    ..lines_in(admin, &repair.replacement, partition_offset)
                };
            }
            return;
        }
        _ => return,
    }
    events.push(event);
}

/// Fills in `event` from a commit that covers the record.
fn read_commit(
    admin: &AdminContext,
    roles: &ComponentRoles,
    commit: &CommitEntry,
    partition_offset: PartitionOffset,
    event: &mut TraceEvent,
) {
    let (partition, offset) = partition_offset;
    let span = &commit.partitions[&partition];
    let components_with_record = |sets: &BTreeMap<String, Offsets>| {
        let with_record = sets.iter().filter(|(_, offsets)| offsets.contains(offset));
        Vec::from_iter(with_record.map(|(component, _)| component.clone()))
    };
    let stored = components_with_record(&span.stored);
    let dropped = components_with_record(&span.dropped);
    let rejected = RejectedPart::all_in(span, offset);
    let files = commit.files.iter().map(|file| lines_in(admin, file, partition_offset));
    event.files = files.filter(|file| !file.lines.is_empty()).collect();

    event.outcome = if !rejected.is_empty() {
        RecordOutcome::Rejected
    } else if !stored.is_empty() || !event.files.is_empty() {
        RecordOutcome::Delivered
    } else if !dropped.is_empty() {
        RecordOutcome::Dropped
    } else if span.absent.contains(offset) {
        RecordOutcome::NoMessage
    } else {
        RecordOutcome::Unaccounted
    };
    let in_files = event.files.iter().map(|file| &file.sink);
    let reached = in_files.chain(&stored).chain(&dropped).chain(rejected.keys());
    let reached = Vec::from_iter(reached.filter_map(|name| admin.topology.find(name)));
    for (component, part) in rejected {
        let elements = part.elements().cloned();
        event.rejected.push(TracedReject { component, elements, error: None });
    }
    for name in stored.iter().filter(|name| roles.is_repartition(name, commit)) {
        event.sent.insert(name.clone(), commit.sent.get(name).cloned().unwrap_or_default());
    }
    event.stored = stored;
    let is_taken = matches!(event.outcome, RecordOutcome::Rejected | RecordOutcome::Delivered);
    for component in dropped {
        let reason = roles.drop_reason(&component).clone();
        if reason.is_drop(is_taken) {
            event.dropped.push(component.clone());
        }
        let selects_records = matches!(
            reason,
            DropReason::Duplicate | DropReason::NoOutput | DropReason::Condition { .. }
        );
        let has_passed_others = selects_records
            && admin.topology.find(&component).is_some_and(|node| {
                reached
                    .iter()
                    .any(|&other| other != node && admin.topology.is_downstream(other, node))
            });
        let elements =
            span.dropped_elements.get(&component).and_then(|all| all.get(&offset)).cloned();
        event.drops.push(TracedDrop { component, reason, elements, has_passed_others });
    }
    event.written_by = Some(WrittenBy::of(&commit.by));
}

/// Finds the record's line numbers in a file, from the file's runs of offsets.
fn lines_in(
    admin: &AdminContext,
    file: &FileRecord,
    (partition, offset): PartitionOffset,
) -> FileLines {
    let mut lines = Vec::new();
    let mut first_line = 1u64;
    for run in &file.runs {
        if run.partition == partition && run.offsets().contains(&offset) {
            let line = first_line.saturating_add(offset.abs_diff(run.first_offset));
            let repeats = if run.ends_with(partition, offset) { run.repeats } else { 0 };
            lines.extend(line..=line.saturating_add(repeats.into()));
        }
        first_line = first_line.saturating_add(run.lines());
    }
    let url = file.url.as_deref().unwrap_or(admin.home());
    FileLines {
        sink: file.sink.clone(),
        file: format!("{url}/{}", file.name),
        lines,
        rebuilt_by: None,
        is_staged: false,
        is_missing: false,
        removed: None,
        paths: FilePaths {
            url: url.to_owned(),
            staged: file.staged.clone(),
            published: file.name.clone(),
        },
    }
}

/// Adds an event for each dismissal and each replay of the record's dead letters.
pub(super) async fn add_replays(
    admin: &AdminContext,
    roles: &ComponentRoles,
    topic: &str,
    partition_offset: PartitionOffset,
    events: &mut Vec<TraceEvent>,
) -> Result<()> {
    for round in DeadLetterRound::all(admin, topic)
        .await?
        .into_iter()
        .filter(|round| round.plan.has(partition_offset))
    {
        // A tick's dead letter has the offset of the next record, but does not concern it.
        let rejecters = round.plan.rejects.components(partition_offset);
        let rejecters = rejecters.filter(|name| !name.ends_with(ParsedDeadLetter::TICK_SUFFIX));
        let rejecters = Vec::from_iter(rejecters.map(str::to_owned));
        if rejecters.is_empty() {
            continue;
        }
        if let Some(Dismissal { user, reason, at_ms }) = &round.plan.dismissal {
            events.push(TraceEvent {
                closes: rejecters,
                outcome: RecordOutcome::Dismissed,
                at: Some(time_text(*at_ms)),
                reason: Some(format!("by {user}: {reason}")),
                topic_id: round.plan.topic_id.clone(),
                ..TraceEvent::default()
            });
            continue;
        }
        let mut history = round.history(admin)?;
        let known = events.len();
        while let Some(history_entry) = history.next().await? {
            let index = events.len();
            apply_entry(admin, roles, &history_entry, partition_offset, events);
            if let Some(event) = events.get_mut(index)
                && let LedgerEntry::Commit(commit) = &history_entry.entry
                && let Some(span) = commit.partitions.get(&partition_offset.0)
            {
                event.left_open = round.plan.left_open(partition_offset, span);
            }
        }
        for event in &mut events[known..] {
            event.replay = Some(round.name.clone());
            event.topic_id.clone_from(&round.plan.topic_id);
            // A reject stays open if its dead letter was gone, or if the replay has not got past it.
            let is_passed = |rejecter: &&String| {
                event.outcome != RecordOutcome::NoMessage
                    && !event.left_open.contains_key(*rejecter)
            };
            event.closes = rejecters.iter().filter(is_passed).cloned().collect();
        }
    }
    Ok(())
}

/// Copies the errors from the record's dead letters into its rejects. Replays get the newest
/// error, and other events the oldest. Without a ledger, or before the commit, the dead letters are
/// the only evidence of a reject, so they add the rejects too.
pub(super) async fn add_errors(
    admin: &AdminContext,
    topic: &str,
    partition_offset: PartitionOffset,
    events: &mut [TraceEvent],
) -> Result<()> {
    if !events.iter().any(|event| !event.rejected.is_empty() || event.is_unrecorded()) {
        return Ok(());
    }
    // After a seek back, the dead letters may be those of the first commit.
    let has_live_reject = events
        .iter()
        .any(|event| !event.rejected.is_empty() && event.replay.is_none() && !event.earlier_topic);
    let mut dead_letters = DeadLetterReader::open(admin, admin.spout(topic)?).await?;
    while let Some(dead_letter) = dead_letters.next().await? {
        let is_traced = dead_letter.topic == topic
            && dead_letter.partition_offset == partition_offset
            && !dead_letter.is_tick;
        // The id of a custom spout's topic is not known before its ledger has an entry.
        let is_of_topic = |id: &str| id.is_empty() || id == dead_letter.topic_id;
        for event in events.iter_mut().filter(|event| is_traced && is_of_topic(&event.topic_id)) {
            let adds_rejects = event.is_unrecorded() && !has_live_reject;
            match event.rejected.iter_mut().find(|reject| reject.component == dead_letter.component)
            {
                // This dead letter is of another run, in which other elements were rejected.
                Some(reject) if reject.elements != dead_letter.elements => {}
                Some(reject) if reject.error.is_none() || event.replay.is_some() => {
                    reject.error = Some(dead_letter.error.clone())
                }
                None if adds_rejects => {
                    event.rejected.push(TracedReject {
                        component: dead_letter.component.clone(),
                        elements: dead_letter.elements.clone(),
                        error: Some(dead_letter.error.clone()),
                    });
                }
                _ => {}
            }
        }
    }
    Ok(())
}
