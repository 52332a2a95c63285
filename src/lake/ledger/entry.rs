//! The stored form of the ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::spi::two_phase::WriterInfo;
use crate::stores::Multipart;
use crate::tracking::{Arrivals, Checkpoint, Offsets, Position, Retimed};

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
    /// The files that this entry publishes.
    pub fn files(&self) -> &[FileRecord] {
        match self {
            Self::Commit(commit) => &commit.files,
            Self::Repair(repair) => std::slice::from_ref(&repair.replacement),
            Self::Claim(_) | Self::Gap(_) | Self::Seek(_) | Self::Adopt(_) | Self::Removal(_) => {
                &[]
            }
        }
    }

    /// The oldest format that can hold it, so that older programs read as much as they can.
    pub fn format_version(&self) -> u32 {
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
}

/// Takes partitions, and fences whoever held them before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClaimEntry {
    pub writer: String,
    pub topic_id: String,
    /// The topic's real id, where `topic_id` is all zeros.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_id: Option<String>,
    pub partitions: BTreeSet<i32>,
    /// These count only where the ledger has no position. They cover the whole topic, so that
    /// `start` is settled once for all workers.
    pub starts: BTreeMap<i32, Position>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CommitEntry {
    pub writer: String,
    pub by: WriterInfo,
    pub partitions: BTreeMap<i32, PartitionSpan>,
    pub files: Vec<FileRecord>,
    /// Time folders that have got their `_SUCCESS`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marked: Vec<TimeFolder>,
    /// By repartition and partition of its topic, an offset below which all its tuples lie.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sent: BTreeMap<String, BTreeMap<i32, i64>>,
}

/// A folder that gets a `_SUCCESS` once all partitions have reached `due_ms`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TimeFolder {
    /// Its end, plus the grace period.
    pub due_ms: i64,
    /// As that of a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    pub path: String,
    /// Whether other topics may write into it.
    pub is_shared: bool,
}

impl TimeFolder {
    /// Names the folder, whatever its grace period.
    pub fn place(&self) -> String {
        format!("{}/{}", self.url.as_deref().unwrap_or_default(), self.path)
    }
}

/// The offsets from `from` up to but without `to`, and what became of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PartitionSpan {
    pub from: i64,
    pub to: i64,
    pub checkpoint: Checkpoint,
    /// The lowest and the highest record time, in milliseconds since the epoch.
    pub times: Option<(i64, i64)>,
    /// Where folders are marked, the time up to which the partition counts as complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reached_ms: Option<i64>,
    /// Records whose timestamp counted as their predecessor's.
    #[serde(default, skip_serializing_if = "Offsets::is_empty")]
    pub untimed: Offsets,
    /// Records that were ahead of their partition, with the write timestamps that they got.
    #[serde(default, skip_serializing_if = "Retimed::is_empty")]
    pub retimed: Retimed,
    /// Offsets that held no message.
    #[serde(default, skip_serializing_if = "Offsets::is_empty")]
    pub absent: Offsets,
    /// By sink, what others than file sinks have stored.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stored: BTreeMap<String, Offsets>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dropped: BTreeMap<String, Offsets>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rejected: BTreeMap<String, Offsets>,
    /// In the topic of a repartition, where the records came from, by course.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub arrivals: BTreeMap<String, Arrivals>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileRecord {
    pub sink: String,
    /// What `staged` and `name` are relative to, if not the ledger's own URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    pub staged: String,
    pub name: String,
    pub size: u64,
    pub crc32: u32,
    /// That of its lines, if they are compressed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plain_crc32: Option<u32>,
    /// For Parquet and Avro, the sum of a hash of each row and its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows_sum: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_folder: Option<TimeFolder>,
    /// The lowest and the highest time of its records, in milliseconds since the epoch. Where
    /// folders go by time, it is the time that chose the folder, and otherwise the Kafka timestamp.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub times: Option<(i64, i64)>,
    /// Whether its topic had passed that folder already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_late: bool,
    /// On a store that cannot rename, what publishing completes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upload: Option<Multipart>,
    /// Where its lines came from, in line order.
    pub runs: Vec<OffsetRun>,
}

impl FileRecord {
    pub fn folder(&self) -> &str {
        self.name.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    pub fn lines(&self) -> u64 {
        self.runs.iter().fold(0, |lines, run| lines.saturating_add(run.lines()))
    }

    /// By partition, the offsets that have lines in it.
    pub fn offsets(&self) -> BTreeMap<i32, Offsets> {
        let mut ranges: BTreeMap<i32, Vec<_>> = BTreeMap::new();
        self.runs.iter().for_each(|run| ranges.entry(run.0).or_default().push(run.offsets()));
        ranges
            .into_iter()
            .map(|(partition, ranges)| (partition, ranges.into_iter().collect()))
            .collect()
    }
}

/// A partition, a first offset, and a count of lines with consecutive offsets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OffsetRun(pub i32, pub i64, pub i64);

impl OffsetRun {
    /// Stands in place of the offset for lines that ticks emitted.
    pub const TICKS: i64 = -1;

    pub fn lines(self) -> u64 {
        self.2.max(0) as u64
    }

    /// Ticks have none.
    pub fn offsets(self) -> Range<i64> {
        if self.1 == Self::TICKS { 0..0 } else { self.1..self.1.saturating_add(self.2) }
    }

    pub fn goes_on_with(&self, partition: i32, offset: i64) -> bool {
        let Self(own, first, count) = *self;
        own == partition && offset == if first == Self::TICKS { first } else { first + count }
    }
}

/// Offsets that were passed over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GapEntry {
    pub writer: String,
    pub partition: i32,
    pub from: i64,
    pub to: i64,
    pub reason: String,
}

/// Moves positions, and voids the claims on them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SeekEntry {
    pub topic_id: String,
    pub offsets: BTreeMap<i32, i64>,
    /// Whether even a seek forward does.
    pub empties_state: bool,
    pub reason: String,
    /// For partitions that go back, the write timestamp to go on from.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub write_timestamps: BTreeMap<i32, i64>,
}

/// Replaces a published file that went missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RepairEntry {
    /// Its staged name, which unlike the final one is never used twice.
    pub missing: String,
    pub by: WriterInfo,
    pub replacement: FileRecord,
}

/// Goes on from positions that were committed without this ledger, and voids the claims on them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AdoptEntry {
    pub topic_id: String,
    pub positions: BTreeMap<i32, Position>,
    pub reason: String,
}

/// Says that published files were taken away on purpose.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RemovalEntry {
    pub kind: RemovalKind,
    pub files: Vec<FileName>,
    /// Files of other programs that stand in their place.
    pub replacements: Vec<FileName>,
    pub user: String,
    pub reason: String,
}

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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct FileName {
    /// What `name` is relative to, if not the ledger's own URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    pub name: String,
}

impl FileName {
    /// The URL and the name, where `home` is the URL of the ledger.
    pub fn under(&self, home: &str) -> (String, String) {
        (self.url.as_deref().unwrap_or(home).to_owned(), self.name.clone())
    }
}
