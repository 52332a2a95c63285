//! Reads text files with any byte order mark (UTF-8 or UTF-16) and any kind of line end.
//!
//! [`read`] loads a small file, such as settings or a schema. [`LineStream`] reads a large file line
//! by line, for local mode and the file listeners. Only `LineStream` unpacks gzip, and only it
//! replaces invalid UTF-16, which the others refuse. The HTTP listener uses [`decode`] and [`lines`].

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

use crate::base::{Error, Result};

/// The first bytes of a gzip file.
pub(crate) const GZIP: [u8; 2] = [0x1f, 0x8b];

/// Converts text with a byte order mark to UTF-8 without the mark. Other bytes are returned
/// unchanged.
pub(crate) fn decode(mut bytes: Vec<u8>) -> Result<Vec<u8>, String> {
    match Encoding::for_bom(&bytes) {
        Some((encoding, mark_length)) if encoding == UTF_8 => {
            bytes.drain(..mark_length);
        }
        Some((encoding, mark_length)) => {
            let text =
                encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark_length..]);
            let invalid = || format!("the text is not valid {}; save it as UTF-8", encoding.name());
            return text.map(|text| Cow::into_owned(text).into_bytes()).ok_or_else(invalid);
        }
        None => {}
    }
    Ok(bytes)
}

/// Returns the byte that ends the lines of `text`. Old Macs and some spreadsheets use a carriage
/// return alone.
pub(crate) fn line_end(text: &[u8]) -> u8 {
    if text.contains(&b'\r') && !text.contains(&b'\n') { b'\r' } else { b'\n' }
}

/// Returns the lines that are not blank, each with its line number, counted from 1.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let end = line_end(text);
    let lines =
        text.split(move |&byte| byte == end).map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    (1..).zip(lines).filter(|(_, line)| !line.trim_ascii().is_empty())
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let content = std::fs::read(path).map_err(|error| error.to_string()).and_then(decode);
    content.map_err(|why| Error::settings(format!("{}: {why}", path.display())))
}

/// Reads a whole file as UTF-8. If its lines end with a carriage return alone, they get line feeds
/// instead.
pub(crate) fn read(path: &Path) -> Result<String> {
    let mut bytes = read_bytes(path)?;
    if line_end(&bytes) == b'\r' {
        bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        Error::settings(format!(
            "{}:{line}: the file is not UTF-8; save it as UTF-8",
            path.display()
        ))
    })
}

/// Returns the number of the line that contains the byte at `position`, counted from 1.
pub(crate) fn line_at(text: &[u8], position: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &text[..position.min(text.len())]).count()
}

type ByteStream = Box<dyn Read + Send>;

/// Reads the lines of a file of any size. The file may be gzipped, and may have any byte order mark
/// and line end.
pub(crate) struct LineStream {
    text: BufReader<ByteStream>,
    /// The byte that ends a line.
    end: u8,
    /// Whether the file has a UTF-16 byte order mark. Invalid UTF-16 is read as U+FFFD.
    pub is_utf16: bool,
}

/// How many bytes at the start of a stream are used to detect its encoding and line end.
const PEEK_BYTES: usize = 256 << 10;

/// A reader that returns its error once, if it has one, and is otherwise empty.
struct DeferredError(Option<io::Error>);

impl Read for DeferredError {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

/// Returns the first bytes of a stream, and a stream that still has all the bytes. If reading
/// fails, the returned stream fails at the same place.
fn peek(mut bytes: ByteStream) -> (Vec<u8>, ByteStream) {
    let mut start = Vec::new();
    let error = bytes.by_ref().take(PEEK_BYTES as u64).read_to_end(&mut start).err();
    let whole = Cursor::new(start.clone()).chain(DeferredError(error)).chain(bytes);
    (start, Box::new(whole))
}

impl LineStream {
    pub fn new(bytes: ByteStream) -> Self {
        let (mut start, mut bytes) = peek(bytes);
        if start.starts_with(&GZIP) {
            (start, bytes) = peek(Box::new(flate2::read::MultiGzDecoder::new(bytes)));
        }
        let is_utf16 = Encoding::for_bom(&start).is_some_and(|(encoding, _)| encoding != UTF_8);

        let mut builder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let decoded = builder.utf8_passthru(true).strip_bom(true).build(bytes);
        let (start, text) = peek(Box::new(decoded));
        Self { text: BufReader::with_capacity(PEEK_BYTES, text), end: line_end(&start), is_utf16 }
    }

    /// Returns the next line without its line end, and whether it had a line end. A line of more
    /// than `max_bytes` bytes is returned in pieces.
    pub fn line(&mut self, max_bytes: u64) -> io::Result<Option<(Vec<u8>, bool)>> {
        let Some((mut line, has_end)) = self.line_with_end(max_bytes)? else { return Ok(None) };
        line.pop_if(|last| *last == self.end);
        line.pop_if(|last| *last == b'\r');
        Ok(Some((line, has_end)))
    }

    /// Like [`line`](Self::line), but the line keeps its line end.
    pub fn line_with_end(&mut self, max_bytes: u64) -> io::Result<Option<(Vec<u8>, bool)>> {
        let mut line = Vec::new();
        let length = self.text.by_ref().take(max_bytes).read_until(self.end, &mut line)?;
        let has_end = line.last() == Some(&self.end);
        Ok((length > 0).then_some((line, has_end)))
    }

    /// Returns a reader of the remaining text.
    pub fn into_text(self) -> impl Read {
        self.text
    }
}
