//! The two views of a log file. [`FileOnDisk`] is what the log spout's current search of the disk
//! sees, and [`FollowedFile`] is what the spout's journal remembers. `identify` matches one with
//! the other. The serialized types are stored, so their field names must not change.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::rotation;
use crate::connectors::file_spouts::line_reader::LONGEST_LINE;
use crate::connectors::file_spouts::modified_ms;

/// The length of the two samples that identify a file: its first bytes, and the last bytes read.
pub(super) const SAMPLE_BYTES: u64 = 256;

/// What the log spout stores in its journal.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct LogMemory {
    /// A rotated file that was modified before this time is ignored: it existed before the first
    /// search, or was read and has been forgotten.
    pub since: Option<i64>,
    pub files: Vec<FollowedFile>,
}

/// A file that has been read, at least in part.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct FollowedFile {
    /// The `file` header of the messages: the path at which the file was first found or, if it was
    /// already rotated then, the path of its live log.
    pub file: String,
    pub inode: u64,
    /// The number of bytes read so far.
    pub read: u64,
    /// The hash of the first [`SAMPLE_BYTES`] bytes that were read.
    pub head: u64,
    /// The hash of the last [`SAMPLE_BYTES`] bytes that were read.
    pub tail: u64,
    /// When the file was first found missing, in milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missed_since: Option<i64>,
}

/// Where a piece, which is a run of lines, starts in its log file, and the hash of its bytes. The
/// piece's span is its length in bytes.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LogRange {
    pub start: u64,
    pub hash: u64,
}

/// A file on disk, as one search saw it.
#[derive(Clone, PartialEq)]
pub(super) struct FileOnDisk {
    pub path: PathBuf,
    pub inode: u64,
    pub size: u64,
    pub modified_ms: i64,
    /// Whether a glob matches the path. Other files are listed only as possible rotations.
    pub matches: bool,
}

impl FileOnDisk {
    /// Returns `None` unless `path` is a regular file that is neither empty nor compressed.
    pub(super) fn of(path: PathBuf, matches: bool) -> Option<Self> {
        let metadata =
            fs::metadata(&path).ok().filter(|metadata| metadata.is_file() && metadata.len() > 0)?;
        (!rotation::is_compressed(&path)).then(|| Self {
            inode: metadata.ino(),
            size: metadata.len(),
            modified_ms: modified_ms(&metadata),
            path,
            matches,
        })
    }

    /// Reads a range of the file. Fails with `NotFound` if another file has taken its path.
    pub(super) fn bytes(&self, start: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut file = File::open(&self.path)?;
        let mut bytes = Vec::new();
        if file.metadata()?.ino() != self.inode {
            return Err(io::ErrorKind::NotFound.into());
        }
        file.seek(SeekFrom::Start(start))?;
        file.take(length).read_to_end(&mut bytes).map(|_| bytes)
    }

    /// Returns the position after the last line break.
    pub(super) fn end_of_lines(&self) -> io::Result<u64> {
        let start = self.size.saturating_sub(LONGEST_LINE);
        let last = memchr::memrchr(b'\n', &self.bytes(start, self.size - start)?);
        Ok(start + last.map_or(0, |last| last as u64 + 1))
    }

    /// Returns the hashes of the head and the tail of the file's first `end` bytes.
    pub(super) fn samples(&self, end: u64) -> io::Result<(u64, u64)> {
        let length = end.min(SAMPLE_BYTES);
        Ok((xxh3_64(&self.bytes(0, length)?), xxh3_64(&self.bytes(end - length, length)?)))
    }

    pub(super) fn is_rotation_of(&self, original: &Path) -> bool {
        rotation::may_be_rotation(&self.path, original)
    }
}
