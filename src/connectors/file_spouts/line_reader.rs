//! Splits the bytes of a file into the lines that become messages. Each `FileSource` returns a
//! [`LineReader`] for a piece, which is a run of lines of one file, and `spout` reads from it. The
//! upload spout also scans whole files with it. Offsets follow from the count of lines, so the same
//! bytes must always split into the same lines.

use std::io::{self, Read};
use std::ops::Range;

use crate::config::text::LineStream;

/// The maximum length of a line in bytes. A longer line is split.
pub(super) const LONGEST_LINE: u64 = 8 << 20;

/// Reads the lines of a stream. Blank lines are skipped, and are not counted.
pub(super) struct LineReader {
    lines: LineStream,
    /// The number of lines read so far.
    count: u64,
    /// The numbers of the lines to return, counted from 0.
    wanted: Range<u64>,
    /// Whether the last line read ended with a line break, or was split at the maximum length.
    pub last_is_ended: bool,
}

impl LineReader {
    pub fn new(bytes: Box<dyn Read + Send>) -> Self {
        Self::of_lines(bytes, 0..u64::MAX)
    }

    pub fn of_lines(bytes: Box<dyn Read + Send>, wanted: Range<u64>) -> Self {
        Self { lines: LineStream::new(bytes), count: 0, wanted, last_is_ended: true }
    }

    /// Returns the next line in `wanted`, or `None` after the last.
    pub fn line(&mut self) -> io::Result<Option<Vec<u8>>> {
        while self.count < self.wanted.end
            && let Some((line, has_end)) = self.lines.line(LONGEST_LINE)?
        {
            if line.trim_ascii().is_empty() {
                continue;
            }
            self.last_is_ended = has_end || line.len() as u64 == LONGEST_LINE;
            self.count += 1;
            if self.count > self.wanted.start {
                return Ok(Some(line));
            }
        }
        Ok(None)
    }
}

/// Whether the error comes from corrupt content, and not from the disk or the network.
pub(super) fn is_damage(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof
    )
}
