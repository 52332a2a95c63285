//! The entries of the ledger, which is the commit log of one topic's files, as they are stored in
//! JSON. Field and variant names are part of the stored format.
//!
//! Workers append claims, commits and gaps through the lake's writer. Operator commands append seeks,
//! repairs and removals. Adoptions come from both: from the `adopt` and `seek` commands, and from a
//! worker after an update has added or moved the file sink.
//!
//! [`LedgerState`](super::LedgerState) defines when each kind is allowed, and what it changes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::spi::two_phase::WriterInfo;
use crate::stores::Multipart;
use crate::tracking::{
    Checkpoint, ElementsByOffset, Offsets, Position, RepartitionArrivals, Retimed,
};

/// One event in the history of a topic's files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LedgerEntry {
    Claim(ClaimEntry),
    Commit(CommitEntry),
    Gap(GapEntry),
    Seek(SeekEntry),
    Repair(RepairEntry),
    Adopt(AdoptEntry),
    Removal(RemovalEntry),
}

impl LedgerEntry {
    /// Returns the files that this entry publishes.
    pub fn files(&self) -> &[FileRecord] {
        match self {
            Self::Commit(commit) => &commit.files,
            Self::Repair(repair) => std::slice::from_ref(&repair.replacement),
            Self::Claim(_) | Self::Gap(_) | Self::Seek(_) | Self::Adopt(_) | Self::Removal(_) => {
                &[]
            }
        }
    }

    /// Returns the oldest format version that can hold this entry, so that older programs can read
    /// as much of the ledger as possible.
    pub fn format_version(&self) -> u32 {
        if self.has_elements() {
            return 4;
        }
        let checkpoints = match self {
            Self::Adopt(_)
            | Self::Removal(_)
            | Self::Claim(ClaimEntry { adopted_id: Some(_), .. }) => {
                return 3;
            }
            Self::Claim(claim) => claim.starts.values().map(|start| start.checkpoint).collect(),
            Self::Commit(commit) => {
                commit.partitions.values().map(|span| span.checkpoint).collect()
            }
            Self::Gap(_) | Self::Seek(_) | Self::Repair(_) => Vec::new(),
        };
        checkpoints.iter().map(Checkpoint::format_version).fold(1, u32::max)
    }

    /// Whether the entry says anything about the elements of a message.
    fn has_elements(&self) -> bool {
        let lists_elements = |span: &PartitionSpan| {
            !span.rejected_elements.is_empty() || !span.dropped_elements.is_empty()
        };
        let mut runs = self.files().iter().flat_map(|file| &file.runs);
        runs.any(|run| run.repeats > 0)
            || matches!(self, Self::Commit(commit) if commit.partitions.values().any(lists_elements))
    }
}

/// Assigns partitions to a new writer, and fences their previous writers: the ledger refuses their
/// later commits of those partitions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClaimEntry {
    /// The id of the new writer, which also names its staging folder.
    pub writer: String,
    pub topic_id: String,
    /// The first real id that a broker has reported, if `topic_id` is all zeros because the topic was
    /// first read from a broker without topic ids. This is unrelated to `AdoptEntry`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_id: Option<String>,
    pub partitions: BTreeSet<i32>,
    /// The starting positions, which apply only to partitions that have no position in the ledger.
    /// The map has every partition of the topic, so that the `start` setting is resolved once for
    /// all workers.
    pub starts: BTreeMap<i32, Position>,
}

/// Advances committed offsets, and lists the files that hold the records. The files may be
/// published once this entry is in the ledger.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CommitEntry {
    pub writer: String,
    /// The versions of the program and the settings that wrote the files.
    pub by: WriterInfo,
    pub partitions: BTreeMap<i32, PartitionSpan>,
    pub files: Vec<FileRecord>,
    /// The time folders whose `_SUCCESS` has been written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marked: Vec<TimeFolder>,
    /// How far this commit's records have written into the topics of repartitions. The keys are a
    /// repartition's name and a partition of its topic. The value is the offset after the last tuple
    /// that was sent to that partition.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sent: BTreeMap<String, BTreeMap<i32, i64>>,
}

/// A folder that gets a `_SUCCESS` once all partitions have reached `due_ms`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TimeFolder {
    /// The end of the folder's period, plus the grace period.
    pub due_ms: i64,
    /// The URL that `path` is relative to, if that is not the ledger's own URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    pub path: String,
    /// Whether other topics may write into the folder.
    pub is_shared: bool,
}

impl TimeFolder {
    /// Returns a key that identifies the folder, whatever its grace period.
    pub fn key(&self) -> String {
        format!("{}/{}", self.url.as_deref().unwrap_or_default(), self.path)
    }
}

/// The offsets of one partition that a commit covers, and what became of the records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PartitionSpan {
    /// The first offset, which must be the partition's committed offset.
    pub from: i64,
    /// The offset after the last, which becomes the committed offset.
    pub to: i64,
    /// What must be restored to resume from `to`.
    pub checkpoint: Checkpoint,
    /// The lowest and the highest record time, in milliseconds since the epoch.
    pub times: Option<(i64, i64)>,
    /// The partition's watermark: the time up to which its records count as complete. Set only if
    /// folders get a `_SUCCESS`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reached_ms: Option<i64>,
    /// The records whose timestamp was missing or far ahead. Their record time, which chooses
    /// folders and windows, is that of the record before them.
    #[serde(default, skip_serializing_if = "Offsets::is_empty")]
    pub untimed: Offsets,
    /// The records whose timestamp was far ahead of their partition, with the write timestamps that
    /// they got instead. Unlike `untimed`, this concerns only the order of writes to a database.
    #[serde(default, skip_serializing_if = "Retimed::is_empty")]
    pub retimed: Retimed,
    /// Offsets that held no message.
    #[serde(default, skip_serializing_if = "Offsets::is_empty")]
    pub absent: Offsets,
    /// The records that each sink other than a file sink has stored.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stored: BTreeMap<String, Offsets>,
    /// The records that each component dropped on purpose.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dropped: BTreeMap<String, Offsets>,
    /// The records that each component rejected.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rejected: BTreeMap<String, Offsets>,
    /// For the records in `rejected` of which a component rejected only elements, those elements.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rejected_elements: BTreeMap<String, ElementsByOffset>,
    /// For the records in `dropped` of which a dedup dropped only some elements, those elements.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dropped_elements: BTreeMap<String, ElementsByOffset>,
    /// For a repartition's topic, the source offsets of the records, keyed by producer id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub arrivals: BTreeMap<String, RepartitionArrivals>,
}

/// A committed file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileRecord {
    pub sink: String,
    /// What `staged` and `name` are relative to, if not the ledger's own URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The path at which the file was written, out of readers' sight.
    pub staged: String,
    /// The path at which the file is published.
    pub name: String,
    pub size: u64,
    pub crc32: u32,
    /// The CRC-32 of the uncompressed lines, if the file is compressed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plain_crc32: Option<u32>,
    /// For Parquet and Avro, the sum of a hash of each row with its partition and offset. A repair
    /// must reproduce the sum.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows_sum: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_folder: Option<TimeFolder>,
    /// The lowest and the highest time of the file's records, in milliseconds since the epoch. If
    /// folders are chosen by time, this is the time that chose the folder. Otherwise it is the
    /// Kafka timestamp.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub times: Option<(i64, i64)>,
    /// Whether the topic's watermark had already passed the file's time folder.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_late: bool,
    /// On a store that cannot rename, the multipart upload that publishing completes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upload: Option<Multipart>,
    /// The offsets of the file's lines, in line order.
    pub runs: Vec<OffsetRun>,
}

impl FileRecord {
    pub fn folder(&self) -> &str {
        self.name.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    pub fn lines(&self) -> u64 {
        self.runs.iter().fold(0, |lines, run| lines.saturating_add(run.lines()))
    }

    /// Returns the offsets that have lines in the file, for each partition.
    pub fn offsets(&self) -> BTreeMap<i32, Offsets> {
        let mut ranges: BTreeMap<i32, Vec<_>> = BTreeMap::new();
        for run @ &OffsetRun { partition, .. } in &self.runs {
            ranges.entry(partition).or_default().push(run.offsets());
        }
        ranges
            .into_iter()
            .map(|(partition, ranges)| (partition, ranges.into_iter().collect()))
            .collect()
    }
}

/// Consecutive lines of a file with consecutive offsets. It is stored as an array of its fields: for
/// example, `[3, 100, 2]` is offsets 100 and 101 of partition 3. `[3, 100, 1, 9]` is ten lines
/// with offset 100, which are elements of one message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredRun", into = "StoredRun")]
pub(crate) struct OffsetRun {
    pub partition: i32,
    pub first_offset: i64,
    /// The number of lines, without `repeats`.
    pub count: i64,
    /// How many further lines have the run's last offset.
    pub repeats: u32,
}

/// The fields of an [`OffsetRun`]. The last is left out if it is 0.
#[derive(Serialize, Deserialize)]
struct StoredRun(i32, i64, i64, #[serde(default, skip_serializing_if = "is_zero")] u32);

fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl From<StoredRun> for OffsetRun {
    fn from(StoredRun(partition, first_offset, count, repeats): StoredRun) -> Self {
        Self { partition, first_offset, count, repeats }
    }
}

impl From<OffsetRun> for StoredRun {
    fn from(run: OffsetRun) -> Self {
        Self(run.partition, run.first_offset, run.count, run.repeats)
    }
}

impl OffsetRun {
    /// The first offset of a run whose lines were emitted by ticks, which have no offset.
    pub const TICKS: i64 = -1;

    pub fn lines(self) -> u64 {
        self.count.max(0) as u64 + u64::from(self.repeats)
    }

    /// Returns the run's offsets. The range is empty for ticks.
    pub fn offsets(self) -> Range<i64> {
        let first = self.first_offset;
        if first == Self::TICKS { 0..0 } else { first..first.saturating_add(self.count) }
    }

    /// Whether a line with this partition and offset extends the run.
    pub fn is_continued_by(&self, partition: i32, offset: i64) -> bool {
        let first = self.first_offset;
        let next = if first == Self::TICKS { first } else { first + self.count };
        self.partition == partition && offset == next && self.repeats == 0
    }

    /// Whether the run's last line has this partition and offset.
    pub fn ends_with(&self, partition: i32, offset: i64) -> bool {
        self.partition == partition && self.offsets().last() == Some(offset)
    }
}

/// Skips the offsets `from..to`, which retention removed before they were read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GapEntry {
    pub writer: String,
    pub partition: i32,
    pub from: i64,
    pub to: i64,
    pub reason: String,
}

/// Moves committed offsets at an operator's request, and voids the claims on those partitions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SeekEntry {
    pub topic_id: String,
    pub offsets: BTreeMap<i32, i64>,
    /// Whether the partitions' state is emptied even by a seek forward. A seek back always empties
    /// it.
    pub empties_state: bool,
    pub reason: String,
    /// The write timestamp to continue from, for each partition that moves back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub write_timestamps: BTreeMap<i32, i64>,
}

/// Replaces a published file that went missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RepairEntry {
    /// The staged name of the missing file. Unlike a final name, a staged name is never used twice.
    pub missing: String,
    pub by: WriterInfo,
    pub replacement: FileRecord,
}

/// Takes over offsets and checkpoints that were committed without this ledger, and voids the claims
/// on those partitions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AdoptEntry {
    pub topic_id: String,
    pub positions: BTreeMap<i32, Position>,
    pub reason: String,
}

/// Records that published files were removed on purpose.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RemovalEntry {
    pub kind: RemovalKind,
    pub files: Vec<FileName>,
    /// The files that another program wrote to replace `files`.
    pub replacements: Vec<FileName>,
    /// Who recorded the removal.
    pub user: String,
    pub reason: String,
}

/// Why files were removed: their records were deleted, or were rewritten into other files.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RemovalKind {
    Expired,
    Replaced,
}

impl std::fmt::Display for RemovalKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Expired { "expired" } else { "replaced" })
    }
}

/// The location of a published file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct FileName {
    /// What `name` is relative to, if not the ledger's own URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    pub name: String,
}

impl FileName {
    /// Returns the file's base URL and its name. `home` is the URL of the ledger.
    pub fn under(&self, home: &str) -> (String, String) {
        (self.url.as_deref().unwrap_or(home).to_owned(), self.name.clone())
    }
}
