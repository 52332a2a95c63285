//! Works out which lines of an upload are new, by comparing an [`UploadScan`] of the file with its
//! stored [`UploadProgress`]. A file that has grown or was only touched continues after the lines
//! already emitted. A file with different content is read from its start.
//!
//! The upload spout in `mod.rs` scans a file whenever its size or time has changed and it is quiet
//! again. Lines are compared by their count and a running hash, and are not stored.

use std::collections::BTreeSet;
use std::io;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::connectors::file_spouts::line_reader::{LineReader, is_damage};

/// The number of leading lines that distinguish a file from another export with the same header.
const HEAD_LINES: u64 = 16;

/// The first lines of a file, identified by their count and their hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Prefix {
    pub lines: u64,
    hash: u64,
}

impl Prefix {
    /// Returns this prefix extended by one line.
    fn with_line(self, line: &[u8]) -> Self {
        Self { lines: self.lines + 1, hash: xxh3_64_with_seed(line, self.hash) }
    }
}

/// The lines of one path that are recorded in the journal, to be emitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct UploadProgress {
    /// All of those lines.
    pub read: Prefix,
    /// `read` without its last line, if that line had no line break and so may have been
    /// incomplete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ended: Option<Prefix>,
    /// The first [`HEAD_LINES`] lines.
    head: Prefix,
}

impl UploadProgress {
    /// Returns the lines that were read with their line breaks.
    pub fn whole_lines(&self) -> Prefix {
        self.ended.unwrap_or(self.read)
    }
}

/// The result of reading a file from start to end.
pub(super) struct UploadScan {
    all: Prefix,
    /// The lines that end with a line break.
    ended: Prefix,
    head: Prefix,
    /// Whether the file begins like the previous file at this path.
    has_known_head: bool,
    /// The number of lines that were read before, if the file still begins with them.
    pub known_lines: Option<u64>,
    /// Whether the last line has no line break, and is not a complete JSON object or array.
    may_be_cut_off: bool,
    /// The error that stopped decompression, as happens while a gzipped file is still arriving.
    pub damage: Option<io::Error>,
}

impl UploadScan {
    pub fn of(mut line_reader: LineReader, before: &UploadProgress) -> io::Result<Self> {
        let nothing = Prefix::default();
        let mut scan = Self {
            all: nothing,
            ended: nothing,
            head: nothing,
            has_known_head: false,
            known_lines: None,
            may_be_cut_off: false,
            damage: None,
        };
        loop {
            if scan.all == before.read || Some(scan.all) == before.ended {
                scan.known_lines = Some(scan.all.lines);
            }
            let line = match line_reader.line() {
                Ok(Some(line)) => line,
                Ok(None) => return Ok(scan),
                Err(error) if is_damage(&error) => return Ok(Self { damage: Some(error), ..scan }),
                Err(error) => return Err(error),
            };
            scan.all = scan.all.with_line(&line);
            if scan.all.lines <= HEAD_LINES {
                scan.head = scan.all;
            }
            scan.has_known_head |= scan.all == before.head;
            match line_reader.last_is_ended {
                true => scan.ended = scan.all,
                false => scan.may_be_cut_off = !is_whole_json(&line),
            }
        }
    }

    /// Whether the file may be the first part of a repeated upload of the same content.
    fn may_repeat(&self, before: &UploadProgress) -> bool {
        let is_too_short_to_tell = self.ended.lines < before.head.lines && self.may_be_cut_off;
        let begins_alike = self.has_known_head || is_too_short_to_tell;
        self.known_lines.is_none()
            && self.all.lines <= before.read.lines
            && begins_alike
            && (self.all.lines < before.read.lines || self.may_be_cut_off)
    }

    /// Whether the writer may merely have stalled, so that the file's end should be held back.
    pub fn looks_unfinished(&self, before: &UploadProgress) -> bool {
        self.may_be_cut_off || self.damage.is_some() || self.may_repeat(before)
    }

    /// Returns the progress after this scan, or `None` if no lines may be emitted yet.
    pub fn progress(&self, before: &UploadProgress, is_finished: bool) -> Option<UploadProgress> {
        if !is_finished && self.may_repeat(before) {
            return None;
        }
        let holds_end_back =
            self.may_be_cut_off && !is_finished && self.known_lines != Some(self.all.lines);
        let read = if holds_end_back { self.ended } else { self.all };
        let ended = (read != self.ended).then_some(self.ended);
        Some(UploadProgress { read, ended, head: self.head })
    }
}

fn is_whole_json(line: &[u8]) -> bool {
    matches!(line.trim_ascii().first(), Some(b'{' | b'['))
        && serde_json::from_slice::<IgnoredAny>(line).is_ok()
}

/// Whether the file begins with the lines of `prefix`.
pub(super) fn begins_with(line_reader: LineReader, prefix: Prefix) -> io::Result<bool> {
    Ok(longest_prefix(line_reader, &[prefix].into())?.is_some())
}

/// Returns the longest of `prefixes` that the file begins with.
pub(super) fn longest_prefix(
    mut line_reader: LineReader,
    prefixes: &BTreeSet<Prefix>,
) -> io::Result<Option<Prefix>> {
    let mut so_far = Prefix::default();
    let mut longest = None;
    while prefixes.last().is_some_and(|last| so_far.lines < last.lines) {
        match line_reader.line() {
            Ok(Some(line)) => so_far = so_far.with_line(&line),
            Err(error) if !is_damage(&error) => return Err(error),
            Ok(None) | Err(_) => break,
        }
        longest = prefixes.get(&so_far).copied().or(longest);
    }
    Ok(longest)
}
