//! What the upload spout stores in its journal: a record for each file, and the line numbers of each
//! piece, which is a run of lines. "Memory" means what the spout remembers about its files across
//! restarts. `mod.rs` updates it at each poll. Existing journals must stay readable, so the field
//! names and the hashed keys must not change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::progress::{Prefix, UploadProgress};

/// How long a missing file is remembered. A folder may only seem empty, as when its mount is
/// missing.
const FORGET_MS: i64 = 7 * 86_400_000;

/// A file's size and modification time, which show whether it has changed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct FileStamp {
    pub size: u64,
    pub modified_ms: i64,
}

/// Which lines of an uploaded file a piece consists of.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct UploadRange {
    #[serde(flatten)]
    pub stamp: FileStamp,
    /// The number of the piece's first line, and the file's prefix up to the piece's last line.
    /// `None` in format 1, where a piece is a whole file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lines: Option<(u64, Prefix)>,
}

/// One entry of the spout's memory.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum MemoryEntry {
    /// A file, stored under [`path_key`].
    Upload(UploadRecord),
    /// A file that was read under format 1, stored under [`stamp_key`]. The value is the time since
    /// which the file has been missing.
    Format1(Option<i64>),
}

impl MemoryEntry {
    /// Whether the file is present, and its end is held back because the file looks unfinished.
    pub fn is_stalled(&self) -> bool {
        match self {
            Self::Upload(upload) => upload.stalled_since.is_some() && upload.missed_since.is_none(),
            Self::Format1(_) => false,
        }
    }
}

/// What is known about one uploaded file.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct UploadRecord {
    /// The file's size and time when it was last scanned.
    pub stamp: FileStamp,
    pub progress: UploadProgress,
    /// While the file looks unfinished, when it was first seen with this stamp.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stalled_since: Option<i64>,
    /// When the file was first found missing, in milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missed_since: Option<i64>,
}

/// What the upload spout stores in its journal. The keys are hashes, which keeps the pages small.
pub(super) type UploadMemory = BTreeMap<String, MemoryEntry>;

pub(super) fn path_key(path: &str) -> String {
    format!("{:032x}", xxh3_128(path.as_bytes()))
}

pub(super) fn stamp_key(path: &str, stamp: FileStamp) -> String {
    path_key(&format!("{path}\0{}\0{}", stamp.size, stamp.modified_ms))
}

pub(super) fn recall(memory: &UploadMemory, path: &str) -> Option<UploadRecord> {
    match memory.get(&path_key(path))? {
        MemoryEntry::Upload(upload) => Some(*upload),
        MemoryEntry::Format1(_) => None,
    }
}

/// Marks the files whose keys are not in `present` as missing, and forgets those that have been
/// missing for [`FORGET_MS`].
pub(super) fn forget_missing(memory: &mut UploadMemory, present: &BTreeSet<String>, now: i64) {
    memory.retain(|key, entry| {
        let (MemoryEntry::Upload(UploadRecord { missed_since, .. })
        | MemoryEntry::Format1(missed_since)) = entry;
        if !present.contains(key) {
            missed_since.get_or_insert(now);
        }
        present.contains(key) || missed_since.is_none_or(|since| now - since < FORGET_MS)
    });
}
