//! Builds the passes of a trace, one for each time that the record was handled. They come from the
//! entries of the live ledger and from the rounds of dead letters, and get their errors from the
//! dead letters themselves.

use std::collections::BTreeMap;

use super::report::{Fate, FileLines, FilePaths, Pass, TracedReject, WrittenBy};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::Result;
use crate::engine::observe::status::time_text;
use crate::lake::ledger::{CommitEntry, FileRecord, HistoryEntry, LedgerEntry, OffsetRun};
use crate::ops::AdminContext;
use crate::ops::dead_letters::{DeadLetterReader, DeadLetterRound, Dismissal};
use crate::tracking::Offsets;

/// Adds a pass if the ledger entry covers the record. A repair entry instead updates the file that
/// it replaces in an earlier pass.
pub(super) fn apply_entry(
    admin: &AdminContext,
    history_entry: &HistoryEntry,
    place @ (partition, offset): PartitionOffset,
    passes: &mut Vec<Pass>,
) {
    let mut pass = Pass {
        entry: Some(history_entry.number),
        at: Some(time_text(history_entry.written_ms)),
        topic_id: history_entry.topic_id.clone(),
        ..Pass::default()
    };
    let from = history_entry.before.get(&partition).map_or(i64::MAX, |before| before.offset);
    match &history_entry.entry {
        LedgerEntry::Commit(commit)
            if commit
                .partitions
                .get(&partition)
                .is_some_and(|span| (from.min(span.from)..span.to).contains(&offset)) =>
        {
            read_commit(admin, commit, place, &mut pass);
        }
        LedgerEntry::Gap(gap)
            if gap.partition == partition && (gap.from..gap.to).contains(&offset) =>
        {
            pass.fate = Fate::Gap;
            pass.reason = Some(gap.reason.clone());
        }
        LedgerEntry::Seek(seek)
            if seek.offsets.get(&partition).is_some_and(|&to| (from..to).contains(&offset)) =>
        {
            pass.fate = Fate::Skipped;
            pass.reason = Some(seek.reason.clone());
        }
        LedgerEntry::Adopt(adopt)
            if adopt
                .positions
                .get(&partition)
                .is_some_and(|to| (from..to.offset).contains(&offset)) =>
        {
            pass.fate = Fate::Skipped;
            pass.reason = Some(adopt.reason.clone());
        }
        LedgerEntry::Repair(repair) => {
            let mut files = passes.iter_mut().flat_map(|pass| &mut pass.files);
            if let Some(lost) = files.find(|file| file.paths.staged == repair.missing) {
                *lost = FileLines {
                    rebuilt_by: Some(WrittenBy::of(&repair.by)),
                    ..lines_in(admin, &repair.replacement, place)
                };
            }
            return;
        }
        _ => return,
    }
    passes.push(pass);
}

/// Fills in `pass` from a commit that covers the record.
fn read_commit(
    admin: &AdminContext,
    commit: &CommitEntry,
    place @ (partition, offset): PartitionOffset,
    pass: &mut Pass,
) {
    let span = &commit.partitions[&partition];
    let components_with_record = |sets: &BTreeMap<String, Offsets>| {
        let with_record = sets.iter().filter(|(_, offsets)| offsets.contains(offset));
        Vec::from_iter(with_record.map(|(component, _)| component.clone()))
    };
    let stored = components_with_record(&span.stored);
    let dropped = components_with_record(&span.dropped);
    let rejected = components_with_record(&span.rejected);
    let files = commit.files.iter().map(|file| lines_in(admin, file, place));
    pass.files = files.filter(|file| !file.lines.is_empty()).collect();

    pass.fate = if !rejected.is_empty() {
        Fate::Rejected
    } else if !stored.is_empty() || !pass.files.is_empty() {
        Fate::Delivered
    } else if !dropped.is_empty() {
        Fate::Dropped
    } else if span.absent.contains(offset) {
        Fate::NoMessage
    } else {
        Fate::Unaccounted
    };
    pass.rejected =
        rejected.into_iter().map(|component| TracedReject { component, error: None }).collect();
    pass.stored = stored;
    pass.dropped = dropped;
    pass.written_by = Some(WrittenBy::of(&commit.by));
}

/// Finds the record's line numbers in a file, from the file's runs of offsets.
fn lines_in(
    admin: &AdminContext,
    file: &FileRecord,
    (partition, offset): PartitionOffset,
) -> FileLines {
    let mut lines = Vec::new();
    let mut first_line = 1u64;
    for run @ &OffsetRun { partition: run_partition, first_offset, .. } in &file.runs {
        if run_partition == partition && run.offsets().contains(&offset) {
            lines.push(first_line.saturating_add(offset.abs_diff(first_offset)));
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

/// Adds a pass for each dismissal and each replay of the record's dead letters.
pub(super) async fn add_replays(
    admin: &AdminContext,
    topic: &str,
    place: PartitionOffset,
    passes: &mut Vec<Pass>,
) -> Result<()> {
    for round in
        DeadLetterRound::all(admin, topic).await?.into_iter().filter(|round| round.plan.has(place))
    {
        if let Some(Dismissal { user, reason, at_ms }) = &round.plan.dismissal {
            passes.push(Pass {
                fate: Fate::Dismissed,
                at: Some(time_text(*at_ms)),
                reason: Some(format!("by {user}: {reason}")),
                topic_id: round.plan.topic_id.clone(),
                ..Pass::default()
            });
            continue;
        }
        let mut history = round.history(admin)?;
        let known = passes.len();
        while let Some(history_entry) = history.next().await? {
            apply_entry(admin, &history_entry, place, passes);
        }
        passes[known..].iter_mut().for_each(|pass| pass.replay = Some(round.name.clone()));
    }
    Ok(())
}

/// Copies the errors from the record's dead letters into its rejects. The first pass gets the
/// oldest error, and replays get the newest. Without a ledger, the dead letters are the only
/// evidence of a reject, so they add the rejects too.
pub(super) async fn add_errors(
    admin: &AdminContext,
    topic: &str,
    place: PartitionOffset,
    passes: &mut [Pass],
) -> Result<()> {
    if !passes.iter().any(|pass| matches!(pass.fate, Fate::Rejected | Fate::Committed)) {
        return Ok(());
    }
    let mut dead_letters = DeadLetterReader::open(admin, admin.spout(topic)?).await?;
    while let Some(dead_letter) = dead_letters.next().await? {
        let is_traced =
            dead_letter.topic == topic && dead_letter.place == place && !dead_letter.is_tick;
        for pass in
            passes.iter_mut().filter(|pass| is_traced && pass.topic_id == dead_letter.topic_id)
        {
            match pass.rejected.iter_mut().find(|reject| reject.component == dead_letter.component)
            {
                Some(reject) if reject.error.is_none() || pass.replay.is_some() => {
                    reject.error = Some(dead_letter.error.clone())
                }
                None if pass.fate == Fate::Committed => {
                    pass.rejected.push(TracedReject {
                        component: dead_letter.component.clone(),
                        error: Some(dead_letter.error.clone()),
                    });
                }
                _ => {}
            }
        }
    }
    Ok(())
}
