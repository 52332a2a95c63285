//! Works out which lines of an upload are new. A file that has grown or was only touched goes on
//! after the lines that were handed out, and a file with other content is read from its start.

use std::collections::BTreeSet;
use std::io;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::cutter::{Cutter, is_damage};

/// How many of its first lines tell a file from another export with the same header.
const HEAD_LINES: u64 = 16;

/// The first lines of a file, by their number and a hash of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Prefix {
    pub lines: u64,
    hash: u64,
}

impl Prefix {
    fn and(self, line: &[u8]) -> Self {
        Self { lines: self.lines + 1, hash: xxh3_64_with_seed(line, self.hash) }
    }
}

/// What was handed out of one path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub read: Prefix,
    /// `read` without its last line, if that had no end and so may have been only a part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ended: Option<Prefix>,
    head: Prefix,
}

impl Progress {
    /// The lines that were handed out with their line ends.
    pub fn whole_lines(&self) -> Prefix {
        self.ended.unwrap_or(self.read)
    }
}

/// What one pass over a file has found.
pub(super) struct Scan {
    all: Prefix,
    /// The lines that have their line end.
    ended: Prefix,
    head: Prefix,
    /// Whether it begins as the file did that had its path before.
    has_known_head: bool,
    /// How many lines were handed out before, if the file still begins with those.
    pub known_lines: Option<u64>,
    /// Whether it ends within a line that is no whole JSON object or array.
    may_be_torn: bool,
    /// Why it cannot be unpacked to its end, as while a gzipped file is still arriving.
    pub damage: Option<io::Error>,
}

impl Scan {
    pub fn of(mut cutter: Cutter, before: &Progress) -> io::Result<Self> {
        let nothing = Prefix::default();
        let mut scan = Self {
            all: nothing,
            ended: nothing,
            head: nothing,
            has_known_head: false,
            known_lines: None,
            may_be_torn: false,
            damage: None,
        };
        loop {
            if scan.all == before.read || Some(scan.all) == before.ended {
                scan.known_lines = Some(scan.all.lines);
            }
            let line = match cutter.line() {
                Ok(Some(line)) => line,
                Ok(None) => return Ok(scan),
                Err(error) if is_damage(&error) => return Ok(Self { damage: Some(error), ..scan }),
                Err(error) => return Err(error),
            };
            scan.all = scan.all.and(&line);
            if scan.all.lines <= HEAD_LINES {
                scan.head = scan.all;
            }
            scan.has_known_head |= scan.all == before.head;
            match cutter.last_is_ended {
                true => scan.ended = scan.all,
                false => scan.may_be_torn = !is_whole_json(&line),
            }
        }
    }

    /// Whether it may be the first part of a file that is being uploaded once more.
    fn may_repeat(&self, before: &Progress) -> bool {
        let is_too_short_to_tell = self.ended.lines < before.head.lines && self.may_be_torn;
        let begins_alike = self.has_known_head || is_too_short_to_tell;
        self.known_lines.is_none()
            && self.all.lines <= before.read.lines
            && begins_alike
            && (self.all.lines < before.read.lines || self.may_be_torn)
    }

    /// Whether its writer may only have stalled, so that its end should wait.
    pub fn looks_unfinished(&self, before: &Progress) -> bool {
        self.may_be_torn || self.damage.is_some() || self.may_repeat(before)
    }

    /// What counts as handed out after this pass. `None` if nothing may be handed out yet.
    pub fn progress(&self, before: &Progress, is_finished: bool) -> Option<Progress> {
        if !is_finished && self.may_repeat(before) {
            return None;
        }
        let holds_end_back =
            self.may_be_torn && !is_finished && self.known_lines != Some(self.all.lines);
        let read = if holds_end_back { self.ended } else { self.all };
        let ended = (read != self.ended).then_some(self.ended);
        Some(Progress { read, ended, head: self.head })
    }
}

fn is_whole_json(line: &[u8]) -> bool {
    matches!(line.trim_ascii().first(), Some(b'{' | b'['))
        && serde_json::from_slice::<IgnoredAny>(line).is_ok()
}

/// Whether a file begins with these lines.
pub(super) fn begins_with(cutter: Cutter, prefix: Prefix) -> io::Result<bool> {
    Ok(longest_prefix(cutter, &[prefix].into())?.is_some())
}

/// The longest of these prefixes that a file begins with.
pub(super) fn longest_prefix(
    mut cutter: Cutter,
    prefixes: &BTreeSet<Prefix>,
) -> io::Result<Option<Prefix>> {
    let mut so_far = Prefix::default();
    let mut longest = None;
    while prefixes.last().is_some_and(|last| so_far.lines < last.lines) {
        match cutter.line() {
            Ok(Some(line)) => so_far = so_far.and(&line),
            Err(error) if !is_damage(&error) => return Err(error),
            Ok(None) | Err(_) => break,
        }
        longest = prefixes.get(&so_far).copied().or(longest);
    }
    Ok(longest)
}
