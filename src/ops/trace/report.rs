//! The result of `trace`. The command line and the UI show it, and `--json` prints it as it is. The
//! serialized names of these fields are therefore seen by users.

use serde::Serialize;

use crate::lake::ledger::RemovalKind;
use crate::spi::two_phase::WriterInfo;

/// What happened to one record.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Trace {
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
    pub rejected: Vec<TracedReject>,
    /// The reason that was given for a gap, a seek or a dismissal.
    pub reason: Option<String>,
}

/// What happened to the record in one event.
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
    /// The error from the dead letter, if that still exists.
    pub error: Option<String>,
}

impl Trace {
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
