//! Cuts a piece into the lines that become messages.

use std::io::{self, Read};
use std::ops::Range;

use crate::config::text::LineStream;

/// A longer line is cut there.
pub(super) const LONGEST_LINE: u64 = 8 << 20;

pub(super) struct Cutter {
    lines: LineStream,
    /// How many lines have been read, and which are wanted. Blank ones do not count.
    count: u64,
    wanted: Range<u64>,
    /// Whether the last line that was read had its line end, or was cut at its length.
    pub last_is_ended: bool,
}

impl Cutter {
    pub fn new(bytes: Box<dyn Read + Send>) -> Self {
        Self::of_lines(bytes, 0..u64::MAX)
    }

    pub fn of_lines(bytes: Box<dyn Read + Send>, wanted: Range<u64>) -> Self {
        Self { lines: LineStream::new(bytes), count: 0, wanted, last_is_ended: true }
    }

    /// The next that is wanted.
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

/// Whether a file's own content is to blame, and not the way to it.
pub(super) fn is_damage(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof
    )
}
