//! Cuts a piece into lines, as people's programs write them: gzipped or not, with any byte order mark and line end.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use crate::config::text;

/// A longer line is cut there.
pub(super) const LONGEST_LINE: u64 = 8 << 20;
const BUFFER: usize = 256 << 10;

type Bytes = Box<dyn Read + Send>;

pub(super) struct Cutter {
    text: BufReader<Bytes>,
    end: u8,
}

/// Gives an error where it was met.
struct Failure(Option<io::Error>);

impl Read for Failure {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

fn peek(mut bytes: Bytes) -> (Vec<u8>, Bytes) {
    let mut start = Vec::new();
    let failure = Failure(bytes.by_ref().take(BUFFER as u64).read_to_end(&mut start).err());
    (start.clone(), Box::new(Cursor::new(start).chain(failure).chain(bytes)))
}

impl Cutter {
    pub fn new(bytes: Bytes) -> Self {
        let (start, mut bytes) = peek(bytes);
        if start.starts_with(&text::GZIP) {
            bytes = Box::new(flate2::read::MultiGzDecoder::new(bytes));
        }
        let (start, text) = peek(Box::new(
            encoding_rs_io::DecodeReaderBytesBuilder::new()
                .utf8_passthru(true)
                .strip_bom(true)
                .build(bytes),
        ));
        Self { text: BufReader::with_capacity(BUFFER, text), end: text::line_end(&start) }
    }

    /// The next that is not blank.
    pub fn line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        while line.trim_ascii().is_empty() {
            line.clear();
            if self.text.by_ref().take(LONGEST_LINE).read_until(self.end, &mut line)? == 0 {
                return Ok(None);
            }
        }
        line.pop_if(|last| *last == b'\n');
        line.pop_if(|last| *last == b'\r');
        Ok(Some(line))
    }
}

/// Whether a file's own content is to blame, and not the way to it.
pub(super) fn is_damage(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof
    )
}
