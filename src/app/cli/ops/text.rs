//! Formats the results of `audit`, `trace`, `replay`, `seek`, `adopt`, `mark-removed` and
//! `dead-letters` as text. With `--json`, the same results are serialized instead.
//!
//! The functions only return strings, which `cli::ops` prints. Text that may quote a record goes
//! through `plain`, which replaces control characters. `has_ledger` is whether the topology has a
//! file sink, without which little is known about single offsets.

use std::collections::BTreeMap;

use indicatif::{HumanBytes, HumanCount};

use crate::app::cli::report::{or_dash, plain, table, table_of};
use crate::base::{counted, counted_as};
use crate::ops::adopt::AdoptReport;
use crate::ops::audit::{AuditReport, AuditTotal, PartitionTally, TopicTally};
use crate::ops::dead_letters::{DeadLetterListing, DismissReport, ErrorGroup};
use crate::ops::removal::RemovalReport;
use crate::ops::replay::ReplayReport;
use crate::ops::seek::{OffsetMove, SeekReport};
use crate::ops::trace::TraceReport;

/// Longer lists are cut off in text. `--json` has them in full.
const MAX_LIST_ITEMS: usize = 50;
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
    let group = |ErrorGroup { component, error, count, examples }: &ErrorGroup| {
        // A group's error has its numbers removed, even those in advice, so show one example's
        // error in full.
        let full_error = examples
            .first()
            .map(|example| &example.error)
            .filter(|full_error| *full_error != error);
        let full_error = full_error
            .map_or(String::new(), |full_error| format!("\n  such as: {}", plain(full_error)));
        let examples = examples.iter().map(|example| {
            let value = example.value.as_deref().unwrap_or("(a tombstone)");
            format!(
                "\n    {}:{}:{}  {}",
                example.topic,
                example.partition,
                example.offset,
                plain(&format!("{value:.100}"))
            )
        });
        plain(&format!("{} by `{component}`: {error}", HumanCount(*count)))
            + &full_error
            + &String::from_iter(examples)
    };
    let rest = [
        (listing.groups.len().saturating_sub(MAX_LIST_ITEMS) as u64, "more groups are in --json"),
        (listing.replayed, "have been replayed"),
        (listing.dismissed, "were dismissed"),
        (
            listing.unconfirmed,
            "are not confirmed, since they wait for the next commit, or their records were read again",
        ),
        (
            listing.without_letter,
            "are in the ledger, but their dead letters are gone; --dismiss closes them",
        ),
    ];
    let rest = rest
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("; {} {what}", HumanCount(*count)));
    let total =
        format!("{}{}.", counted(listing.open, "open dead letter"), String::from_iter(rest));
    paragraphs(listing.groups.iter().take(MAX_LIST_ITEMS).map(group).chain([total]))
}

fn purged(count: u64) -> String {
    format!(
        "The masked and dropped values of {} are deleted.",
        counted(count, "closed dead letter")
    )
}

pub(super) fn dismissed(report: &DismissReport) -> String {
    let gone = match report.without_letter {
        0 => String::new(),
        count => format!(", of which {} are only in the ledger", HumanCount(count)),
    };
    let dead_letters = format!("{}{gone}", counted(report.dismissed, "open dead letter"));
    match report.executed {
        true => paragraphs(
            [format!("Dismissed {dead_letters}.")]
                .into_iter()
                .chain((report.purged > 0).then(|| purged(report.purged))),
        ),
        false => {
            paragraphs([format!("This would dismiss {dead_letters}."), DRY_RUN_NOTE.to_owned()])
        }
    }
}
