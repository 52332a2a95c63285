//! The result of `trace`. The command line and the UI show it, and `--json` prints it as it is. The
//! serialized names of these fields are therefore seen by users.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::engine::observe::status::Health;
use crate::lake::ledger::RemovalKind;
use crate::ops::dead_letters::MessageRejects;
use crate::ops::roles::DropReason;
use crate::spi::two_phase::WriterInfo;
use crate::tracking::{Elements, Offsets};

/// More lines than this are shown as ranges.
const MAX_LISTED_LINES: usize = 10;

/// What happened to one record: the conclusions, and the history that they are drawn from.
#[derive(Debug, Serialize)]
pub(crate) struct TraceReport {
    pub verdict: TraceVerdict,
    /// The history in words.
    pub steps: Vec<TraceStep>,
    /// Every component of the topology, in the order of the graph.
    pub components: Vec<TracedComponent>,
    #[serde(flatten)]
    pub history: Trace,
}

/// What became of the record in the whole topology.
#[derive(Debug, Serialize)]
pub(crate) struct TraceVerdict {
    pub fate: RecordFate,
    pub health: Health,
    /// The rest of a sentence that begins with the record, such as ``was rejected by `parse` ``.
    pub text: String,
}

/// What a verdict can say. If several apply to a record's branches, the first is its fate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RecordFate {
    /// A file that has the record is missing.
    Missing,
    Unaccounted,
    /// A reject is open: neither replayed nor dismissed.
    Rejected,
    Gap,
    /// The record is not committed, in its own topic or behind a repartition.
    Uncommitted,
    Skipped,
    /// The record was sent through a repartition, and no ledger has it on the other side.
    Unknown,
    Dismissed,
    /// A file that has the record is committed, but not published yet.
    Staged,
    /// A file that had the record is marked as removed.
    Removed,
    Delivered,
    /// The record was committed without a ledger.
    Committed,
    BeforeStart,
    Dropped,
    NoMessage,
    Unwritten,
}

/// One paragraph of the history.
#[derive(Debug, Serialize)]
pub(crate) struct TraceStep {
    pub record: String,
    /// The rest of a sentence that begins with `record`. An only step has none, because the verdict
    /// says the same.
    pub text: Option<String>,
    pub details: Vec<String>,
}

/// What one component did with the record.
#[derive(Debug, Serialize)]
pub(crate) struct TracedComponent {
    pub name: String,
    pub fate: ComponentFate,
    pub text: String,
    /// The components from which the record came here.
    pub from: Vec<String>,
}

/// What a component can have done. If several apply to a record's tuples, the last is its fate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ComponentFate {
    NotReached,
    /// The record is not meant for the component, as when a sink's `topics` does not match.
    NotTaken,
    Unknown,
    Dropped,
    Passed,
    Removed,
    Stored,
    Staged,
    Dismissed,
    Rejected,
    Missing,
}

impl ComponentFate {
    /// Whether the component is known to have handled the record.
    pub(super) fn is_reached(self) -> bool {
        self > Self::Unknown
    }
}

/// The history of a record in one topic, and of its tuples downstream of repartitions.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Trace {
    /// The record, as `TOPIC:PARTITION:OFFSET`.
    pub record: String,
    /// The component that reads the record's topic.
    pub spout: String,
    /// The record's history, in order. A record that was read again or replayed has several
    /// events.
    #[serde(rename = "passes")]
    pub events: Vec<TraceEvent>,
    /// The committed offset of the record's partition.
    pub position: Option<i64>,
    /// The offset after the partition's last message.
    pub end: Option<i64>,
    /// For a message in a repartition topic, the source record that sent it, as
    /// `TOPIC:PARTITION:OFFSET`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent_by: Option<String>,
    /// The record's tuples that were sent through repartitions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub onward: Vec<OnwardTuple>,
}

/// A tuple of the traced record on the receiving side of a repartition.
#[derive(Debug, Serialize)]
pub(crate) struct OnwardTuple {
    pub repartition: String,
    /// The tuple's message in the repartition topic, as `TOPIC:PARTITION:OFFSET`. This and `trace`
    /// are known once the receiving side has committed that message.
    pub record: Option<String>,
    pub trace: Option<Trace>,
    /// Without a `trace`, whether the receiving side has yet to commit as far as the tuple.
    #[serde(skip)]
    pub(super) is_on_the_way: bool,
}

impl OnwardTuple {
    pub(super) fn not_found(repartition: String, is_on_the_way: bool) -> Self {
        Self { repartition, record: None, trace: None, is_on_the_way }
    }
}

/// One event in a record's history: a commit, a gap, a seek, a replay or a dismissal. For a record
/// that no ledger entry covers, an event with no `entry` gives its current status.
#[derive(Debug, Default, Serialize)]
pub(crate) struct TraceEvent {
    #[serde(rename = "fate")]
    pub outcome: RecordOutcome,
    /// The number of the ledger entry.
    pub entry: Option<u64>,
    /// When the entry was written.
    pub at: Option<String>,
    pub written_by: Option<WrittenBy>,
    /// The name of the dead letter replay, if the entry is in that replay's ledger.
    pub replay: Option<String>,
    /// Whether this concerns a deleted topic that had the same name.
    pub earlier_topic: bool,
    #[serde(skip)]
    pub(super) topic_id: String,
    pub files: Vec<FileLines>,
    /// The sinks other than file sinks, and the repartitions, that stored the record.
    pub stored: Vec<String>,
    /// The components that dropped the record.
    pub dropped: Vec<String>,
    /// All that the ledger lists as drops, including the sinks that the record was not meant for.
    #[serde(skip)]
    pub(super) drops: Vec<TracedDrop>,
    /// The repartitions among `stored`, each with the offsets that the commit has reached in the
    /// partitions of its topic.
    #[serde(skip)]
    pub(super) sent: BTreeMap<String, BTreeMap<i32, i64>>,
    /// For a replay or a dismissal, the components whose rejects it closes.
    #[serde(skip)]
    pub(super) closes: Vec<String>,
    /// For a replay, the rejects that are open after it.
    #[serde(skip)]
    pub(super) left_open: MessageRejects,
    /// Whether an adopt entry has skipped the record, which was committed without this ledger.
    #[serde(skip)]
    pub(super) is_adopted: bool,
    pub rejected: Vec<TracedReject>,
    /// The reason that was given for a gap, a seek or a dismissal.
    pub reason: Option<String>,
}

impl TraceEvent {
    /// Whether the record may have been processed, with no ledger entry to say how.
    pub(super) fn is_unrecorded(&self) -> bool {
        use RecordOutcome::*;
        self.is_adopted || matches!(self.outcome, Committed | Uncommitted | BeforeStart)
    }

    pub(super) fn is_tombstone(&self) -> bool {
        self.drops.iter().any(|drop| drop.reason == DropReason::Tombstone)
    }
}

/// A component that a commit lists as having dropped the record.
#[derive(Debug)]
pub(super) struct TracedDrop {
    pub component: String,
    pub reason: DropReason,
    /// The elements that a dedup dropped, if it did not drop all.
    pub elements: Option<Elements>,
    /// Whether other records of the same message got past the component.
    pub has_passed_others: bool,
}

impl TracedDrop {
    /// Returns the records that were dropped in words, unless those are all that the message had.
    pub fn part(&self) -> Option<String> {
        let some = || self.has_passed_others.then(|| "some of its records".to_owned());
        self.elements.as_ref().map(Elements::to_string).or_else(some)
    }
}

/// What happened to the record in one event, up to the next repartition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RecordOutcome {
    Rejected,
    Delivered,
    Dropped,
    /// The offset had no message: it was compacted away, aborted, or a transaction marker.
    NoMessage,
    /// Retention removed the record before it was read.
    Gap,
    /// A seek or an adopt entry skipped the record.
    Skipped,
    /// A user closed the record's dead letter without a replay.
    Dismissed,
    /// The offset is committed, but no entry says what happened to it. This is a fault.
    #[default]
    Unaccounted,
    /// The offset is committed. Without a ledger, nothing more is known.
    Committed,
    /// The offset is before the one at which the ledger began.
    BeforeStart,
    /// The record has not been committed yet.
    Uncommitted,
    /// The partition has no message at this offset yet.
    Unwritten,
}

/// The lines that a record has in one file.
#[derive(Debug, Serialize)]
pub(crate) struct FileLines {
    pub sink: String,
    pub file: String,
    /// The line numbers, counted from 1.
    pub lines: Vec<u64>,
    /// The program that rebuilt the file, if it was lost.
    pub rebuilt_by: Option<WrittenBy>,
    #[serde(rename = "staged")]
    pub is_staged: bool,
    #[serde(rename = "missing")]
    pub is_missing: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed: Option<RemovalNote>,
    #[serde(skip)]
    pub(super) paths: FilePaths,
}

impl FileLines {
    /// Returns the line numbers in words, as `line 2`, `lines 2, 3` or `lines 2-900`.
    pub(super) fn line_numbers(&self) -> String {
        let noun = if self.lines.len() == 1 { "line" } else { "lines" };
        if self.lines.len() > MAX_LISTED_LINES {
            let runs =
                Offsets::from_iter(self.lines.iter().map(|&line| line as i64..line as i64 + 1));
            return format!("{noun} {runs}");
        }
        format!("{noun} {}", Vec::from_iter(self.lines.iter().map(u64::to_string)).join(", "))
    }
}

/// Where to look for a file in its store.
#[derive(Debug)]
pub(super) struct FilePaths {
    /// The URL of the file's sink.
    pub url: String,
    pub staged: String,
    pub published: String,
}

/// Who marked a file as removed on purpose, when and why.
#[derive(Debug, Serialize)]
pub(crate) struct RemovalNote {
    pub kind: RemovalKind,
    pub user: String,
    pub reason: String,
    pub at: String,
}

/// The program that wrote a ledger entry.
#[derive(Debug, Serialize)]
pub(crate) struct WrittenBy {
    /// The version of rainband.
    pub rainband: String,
    /// The topology's version in `history`, if it was submitted.
    pub version: Option<u64>,
    /// The fingerprint of the settings.
    pub settings: String,
}

impl WrittenBy {
    pub(super) fn of(WriterInfo { program, version, settings }: &WriterInfo) -> Self {
        Self { rainband: program.clone(), version: *version, settings: settings.clone() }
    }
}

/// A component's reject of the record.
#[derive(Debug, Serialize)]
pub(crate) struct TracedReject {
    pub component: String,
    /// The rejected elements, unless the whole message was rejected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elements: Option<Elements>,
    /// The error from the dead letter, if that still exists.
    pub error: Option<String>,
}

impl Trace {
    /// Returns the events that concern the present topic, and not an earlier one of its name.
    pub(super) fn current_events(&self) -> impl Iterator<Item = &TraceEvent> {
        self.events.iter().filter(|event| !event.earlier_topic)
    }

    /// Returns this trace, and those of the record's tuples downstream of all repartitions.
    pub(super) fn hops(&self) -> Vec<&Self> {
        let onward = self.onward.iter().filter_map(|onward| onward.trace.as_ref());
        [self].into_iter().chain(onward.flat_map(Self::hops)).collect()
    }

    /// Whether the record, or any of its repartitioned tuples, is unaccounted for or in a missing
    /// file.
    pub fn has_fault(&self) -> bool {
        self.onward.iter().filter_map(|onward| onward.trace.as_ref()).any(Self::has_fault)
            || self.events.iter().any(|event| {
                event.outcome == RecordOutcome::Unaccounted
                    || event.files.iter().any(|file| file.is_missing)
            })
    }
}
