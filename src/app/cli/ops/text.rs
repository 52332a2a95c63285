//! Formats the results of `audit`, `trace`, `replay`, `seek`, `adopt`, `mark-removed` and
//! `dead-letters` as text. With `--json`, the same results are serialized instead.
//!
//! The functions only return strings, which `cli::ops` prints. Text that may quote a record goes
//! through `plain`, which replaces control characters. `has_ledger` is whether the topology has a
//! file sink, without which little is known about single offsets.

use std::collections::BTreeMap;

use indicatif::{HumanBytes, HumanCount};

use crate::app::cli::report::{or_dash, plain, table, table_of};
use crate::app::deploy::shell_line;
use crate::base::{counted, counted_as};
use crate::ops::adopt::AdoptReport;
use crate::ops::audit::{AuditReport, AuditTotal, PartitionTally, TopicTally};
use crate::ops::dead_letters::{DeadLetterExample, DeadLetterListing, DismissReport, ErrorGroup};
use crate::ops::removal::RemovalReport;
use crate::ops::replay::{Repair, ReplayReport};
use crate::ops::seek::{OffsetMove, SeekReport};
use crate::ops::trace::TraceReport;

/// Longer lists are cut off in text. `--json` has them in full.
const MAX_LIST_ITEMS: usize = 50;
/// How much of a dead letter's value is shown.
const EXAMPLE_CHARS: usize = 100;
const DRY_RUN_NOTE: &str = "Nothing has changed. To do this, add --execute.";

/// The first entries of `PartitionTally::outcomes` are delivered, dropped and rejected.
const COMMON_OUTCOMES: usize = 3;

/// Formats each item as a line `label: item`.
fn labelled(label: &str, items: impl ExactSizeIterator<Item = impl AsRef<str>>) -> String {
    let more = items.len().saturating_sub(MAX_LIST_ITEMS);
    let mut lines = Vec::from_iter(
        items.take(MAX_LIST_ITEMS).map(|item| format!("{label}: {}", plain(item.as_ref()))),
    );
    lines.extend((more > 0).then(|| format!("and {more} more, which --json lists")));
    lines.join("\n")
}

/// Joins the non-empty parts with blank lines.
fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n\n")
}

pub(super) fn audit(audit: &AuditReport) -> String {
    let has_ledger = audit.has_ledger;
    let topics = audit.topics.iter().map(|tally| {
        let head = if has_ledger { files(tally) } else { tally.topic.clone() };
        format!("{head}\n{}\n{}", partitions(tally, has_ledger), components(tally))
            .trim_end()
            .to_owned()
    });
    // The total of one topic would only repeat its table.
    let totals = audit.totals.iter().filter(|_| audit.topics.len() > 1).filter_map(total);
    let repartitions = audit.repartitions.iter().map(|repartition| {
        format!(
            "`{}`: {} arrived once, and {} on the way",
            repartition.repartition,
            counted(repartition.arrived, "record"),
            counted_as(repartition.on_the_way, "is", "are")
        )
    });
    let summary = Vec::from_iter(totals.chain(repartitions)).join("\n");
    let notes = labelled("note", audit.notes.iter());
    let faults = labelled("fault", audit.faults.iter().map(|fault| &fault.message));
    let conclusion = audit.conclusion.unwrap_or_default().to_owned();
    paragraphs(topics.chain([summary, notes, faults, conclusion]))
}

/// Formats a total on one line, unless it has no offsets.
fn total(total: &AuditTotal) -> Option<String> {
    let label = total.behind.as_ref().map_or("Input".to_owned(), |name| format!("Behind `{name}`"));
    let counts = total.offsets.iter().map(|offsets| {
        format!("{} {}", HumanCount(offsets.count), offsets.outcome.replace('_', " "))
    });
    let counts = Vec::from_iter(counts);
    (!counts.is_empty()).then(|| format!("{label}: {}", counts.join(", ")))
}

fn files(tally: &TopicTally) -> String {
    format!(
        "{}: {}, {}, {}",
        tally.topic,
        counted(tally.files, "file"),
        counted(tally.records, "record"),
        HumanBytes(tally.bytes)
    )
}

/// Formats a table with each partition's offsets, and how many had each outcome, such as delivered
/// or skipped. A rare outcome gets a column only if it occurs.
fn partitions(tally: &TopicTally, has_ledger: bool) -> String {
    let outcomes = PartitionTally::default().outcomes().map(|(name, _)| name);
    let occurs = |outcome: usize| {
        tally.partitions.values().any(|partition| partition.outcomes()[outcome].1 > 0)
    };
    let shown = Vec::from_iter((0..outcomes.len()).filter(|&outcome| {
        (has_ledger && outcome < COMMON_OUTCOMES)
            || outcomes[outcome] == "uncommitted"
            || occurs(outcome)
    }));
    let names = shown.iter().map(|&outcome| outcomes[outcome]);
    let head = ["partition", "start", "committed", "end"].into_iter().chain(names);
    let mut rows = vec![Vec::from_iter(head.map(|name| name.replace('_', " ").to_uppercase()))];
    for (number, partition) in &tally.partitions {
        let mut row = vec![number.to_string()];
        row.extend([partition.start, partition.position, partition.end].map(or_dash));
        row.extend(
            shown.iter().map(|&outcome| HumanCount(partition.outcomes()[outcome].1).to_string()),
        );
        rows.push(row);
    }
    table_of(rows)
}

/// Formats how many records each component wrote, dropped or rejected.
fn components(tally: &TopicTally) -> String {
    let rows = |verb: &'static str, word: &'static str, counts: &BTreeMap<String, u64>| {
        Vec::from_iter(counts.iter().map(|(name, &count)| {
            format!("{verb:<9}{:>13}  {word} {}", HumanCount(count).to_string(), plain(name))
        }))
    };
    let only =
        |name: &str, count: u64| BTreeMap::from_iter((count > 0).then(|| (name.to_owned(), count)));
    [
        rows("written", "to", &tally.written),
        rows("sent", "through", &tally.repartitioned),
        rows("dropped", "by", &tally.dropped),
        rows("rejected", "by", &tally.rejected),
        rows("replayed", "from", &only("the dead letters", tally.replayed)),
        rows("dismissed", "from", &only("the dead letters", tally.dismissed)),
        rows("late", "for", &only("their folders", tally.late_records)),
    ]
    .concat()
    .join("\n")
}

/// Formats the verdict, and then a paragraph for each time that the record was handled.
pub(super) fn trace(report: &TraceReport) -> String {
    let mut text = plain(&format!("{} {}", report.history.record, report.verdict.text));
    for step in &report.steps {
        if let Some(outcome) = &step.text {
            text += &format!("\n\n{} {}", step.record, plain(outcome));
        }
        text.extend(step.details.iter().map(|line| format!("\n  {}", plain(line))));
    }
    text
}

/// Formats how missing files can be rebuilt, and why others cannot.
pub(super) fn repair(repair: &Repair) -> String {
    let replays =
        repair.replays.iter().map(|flags| format!("run `replay` with {}", shell_line(flags)));
    let refused =
        repair.refused.iter().map(|refused| format!("{}: {}", refused.what, refused.reason));
    paragraphs([labelled("to rebuild", replays), labelled("cannot rebuild", refused)])
}

pub(super) fn replay(replayed: &ReplayReport) -> String {
    let jobs = replayed
        .jobs
        .iter()
        .map(|job| format!("{}\n{}", files(job), components(job)).trim_end().to_owned());
    let refused = replayed
        .refused
        .iter()
        .map(|refused| format!("{}: {}", refused.what, refused.reason))
        .collect();
    let missing = replayed
        .would_rebuild
        .iter()
        .map(|missing| format!("{}, with {}", missing.file, counted(missing.records, "record")))
        .collect();
    let preview = (!replayed.would_rebuild.is_empty()).then(|| DRY_RUN_NOTE.to_owned());
    let lists = [
        ("would rebuild", &missing),
        ("rebuilt", &replayed.rebuilt),
        ("note", &replayed.notes),
        ("refused", &refused),
    ];
    let text = paragraphs(
        jobs.chain(lists.map(|(label, items)| labelled(label, items.iter())))
            .chain(replayed.purged.map(purged))
            .chain(preview),
    );
    if text.is_empty() { "There is nothing to replay.".to_owned() } else { text }
}

/// Formats a table of how each partition's committed offset moves.
fn moves(moves: &[OffsetMove]) -> String {
    let row = |&OffsetMove { ref topic, partition, from, to, empties_state }: &OffsetMove| {
        let effect = match from.map(|from| (from < to, from.abs_diff(to))) {
            None => "begins there".to_owned(),
            Some((_, 0)) => "stays".to_owned(),
            Some((true, count)) => format!("skips {}", counted(count, "offset")),
            Some((false, count)) => format!("repeats {}", counted(count, "offset")),
        };
        let state = if empties_state { ", and empties the state" } else { "" };
        [topic.clone(), partition.to_string(), or_dash(from), to.to_string(), effect + state]
    };
    table(["TOPIC", "PARTITION", "FROM", "TO", "EFFECT"], moves.iter().map(row))
}

pub(super) fn adopt(adopted: &AdoptReport) -> String {
    let outcome = match adopted.executed {
        _ if !adopted.was_needed => {
            return "The topology can resume as it is. To move it, use `seek`.".to_owned();
        }
        true => "The change is recorded. Start the workers again.",
        false => DRY_RUN_NOTE,
    };
    paragraphs([moves(&adopted.moves), outcome.to_owned()])
}

pub(super) fn mark_removed(marked: &RemovalReport) -> String {
    let outcome = match marked.executed {
        _ if marked.files.is_empty() && marked.replacements.is_empty() => {
            "No file there is missing or changed. Remove the files first, and then mark them."
        }
        true => "The removal is recorded in the ledger.",
        false => DRY_RUN_NOTE,
    };
    let files = labelled(&marked.kind.to_string(), marked.files.iter());
    paragraphs([files, labelled("replacement", marked.replacements.iter()), outcome.to_owned()])
}

pub(super) fn seek(result: &SeekReport, has_ledger: bool) -> String {
    let outcome = match result.executed {
        true if !has_ledger => "The consumer group's offsets are moved. Start the workers again.",
        true => {
            "The seek is recorded. Workers follow it within 15 s; one that has stopped must be started again."
        }
        false => DRY_RUN_NOTE,
    };
    paragraphs([moves(&result.moves), labelled("note", result.notes.iter()), outcome.to_owned()])
}

pub(super) fn dead_letters(listing: &DeadLetterListing) -> String {
    let mut total = counted(listing.total, "open dead letter");
    if listing.uncommitted > 0 {
        total += &format!(
            ", of which {} not committed yet",
            counted_as(listing.uncommitted, "is", "are")
        );
    }
    let mut add = |count: u64, singular: &str, plural: &str| {
        if count > 0 {
            total += &format!("; {}", counted_as(count, singular, plural));
        }
    };
    let more_groups = listing.groups.len().saturating_sub(MAX_LIST_ITEMS) as u64;
    add(more_groups, "more group is in --json", "more groups are in --json");
    add(listing.replayed, "has been replayed", "have been replayed");
    add(listing.dismissed, "was dismissed", "were dismissed");
    add(
        listing.unconfirmed - listing.uncommitted,
        "is not confirmed, since its record was read again",
        "are not confirmed, since their records were read again",
    );
    add(
        listing.without_letter,
        "is in the ledger, but its dead letter is gone; --dismiss closes it",
        "are in the ledger, but their dead letters are gone; --dismiss closes them",
    );
    paragraphs(listing.groups.iter().take(MAX_LIST_ITEMS).map(error_group).chain([total + "."]))
}

fn error_group(group: &ErrorGroup) -> String {
    let ErrorGroup { component, error, count, examples, .. } = group;
    let mut text = plain(&format!("{} by `{component}`: {error}", HumanCount(*count)));
    if let Some(example) = examples.first().filter(|example| example.error != *error) {
        text += &format!("\n  such as: {}", plain(&example.error));
    }
    for DeadLetterExample { topic, partition, offset, elements, value, is_cut, .. } in examples {
        let elements =
            elements.as_ref().map(|elements| format!(", {elements}")).unwrap_or_default();
        let value = value.as_deref().unwrap_or("(a tombstone)");
        let mark = if *is_cut || value.chars().count() > EXAMPLE_CHARS { "…" } else { "" };
        let value = plain(&format!("{value:.EXAMPLE_CHARS$}"));
        text += &format!("\n    {topic}:{partition}:{offset}{elements}  {value}{mark}");
    }
    text
}

/// Says that a replay, an export or a dismissal has left out the dead letters that are not committed yet.
pub(super) fn left_uncommitted(count: u64) -> String {
    format!(
        "{} not committed yet; try again after the next commit",
        counted_as(count, "dead letter is", "dead letters are")
    )
}

/// A record has a further copy of its dead letter for each time that it was rejected again.
fn purged(count: u64) -> String {
    format!(
        "The masked and dropped values of closed dead letters are deleted from {}.",
        counted_as(count, "stored copy", "stored copies")
    )
}

pub(super) fn dismissed(report: &DismissReport) -> String {
    let mut dead_letters = counted(report.dismissed, "open dead letter");
    if report.without_letter > 0 {
        let gone = counted_as(report.without_letter, "is", "are");
        dead_letters += &format!(", of which {gone} only in the ledger");
    }
    let verb = if report.executed { "Dismissed" } else { "This would dismiss" };
    let mut parts = vec![format!("{verb} {dead_letters}.")];
    parts.extend(
        (report.uncommitted > 0).then(|| format!("note: {}", left_uncommitted(report.uncommitted))),
    );
    parts.extend((report.purged > 0).then(|| purged(report.purged)));
    parts.extend((!report.executed).then(|| DRY_RUN_NOTE.to_owned()));
    paragraphs(parts)
}
