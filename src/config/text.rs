//! Reads text files as people and Windows save them.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

use crate::base::{Error, Result};

/// How a gzipped file begins.
pub(crate) const GZIP: [u8; 2] = [0x1f, 0x8b];

/// As UTF-8 if it has a byte order mark; else as it is.
pub(crate) fn decode(mut bytes: Vec<u8>) -> Result<Vec<u8>, String> {
    match Encoding::for_bom(&bytes) {
        Some((encoding, mark)) if encoding == UTF_8 => drop(bytes.drain(..mark)),
        Some((encoding, mark)) => {
            let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
            let broken = || format!("it is not valid {}; save it as UTF-8", encoding.name());
            return text.map(|text| Cow::into_owned(text).into_bytes()).ok_or_else(broken);
        }
        None => {}
    }
    Ok(bytes)
}

/// Old Macs and some spreadsheets end lines with a carriage return alone.
pub(crate) fn line_end(text: &[u8]) -> u8 {
    if text.contains(&b'\r') && !text.contains(&b'\n') { b'\r' } else { b'\n' }
}

/// Those that are not blank, with their numbers from 1.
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

pub(crate) fn read(path: &Path) -> Result<String> {
    let mut bytes = read_bytes(path)?;
    if line_end(&bytes) == b'\r' {
        bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        Error::settings(format!("{}:{line}: this is not UTF-8; save it as UTF-8", path.display()))
    })
}

/// The number of the line that a byte is on, from 1.
pub(crate) fn line_at(text: &[u8], position: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &text[..position.min(text.len())]).count()
}

type Stream = Box<dyn Read + Send>;

/// The lines of a file of any size, gzipped or not, with any byte order mark and line end.
pub(crate) struct LineStream {
    text: BufReader<Stream>,
    end: u8,
    /// Whether it has a byte order mark of UTF-16. What is not valid there comes out as U+FFFD.
    pub is_utf16: bool,
}

/// How much of a stream's start tells its encoding and its line end.
const START: usize = 256 << 10;

/// Gives an error where it was met.
struct Failure(Option<io::Error>);

impl Read for Failure {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

fn peek(mut bytes: Stream) -> (Vec<u8>, Stream) {
    let mut start = Vec::new();
    let failure = Failure(bytes.by_ref().take(START as u64).read_to_end(&mut start).err());
    (start.clone(), Box::new(Cursor::new(start).chain(failure).chain(bytes)))
}

impl LineStream {
    pub fn new(bytes: Stream) -> Self {
        let (mut start, mut bytes) = peek(bytes);
        if start.starts_with(&GZIP) {
            (start, bytes) = peek(Box::new(flate2::read::MultiGzDecoder::new(bytes)));
        }
        let is_utf16 = Encoding::for_bom(&start).is_some_and(|(encoding, _)| encoding != UTF_8);
        let mut decoding = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let (start, text) =
            peek(Box::new(decoding.utf8_passthru(true).strip_bom(true).build(bytes)));
        Self { text: BufReader::with_capacity(START, text), end: line_end(&start), is_utf16 }
    }

    /// The next line without its end, and whether it had one. A line of over `longest` bytes comes
    /// in pieces.
    pub fn line(&mut self, longest: u64) -> io::Result<Option<(Vec<u8>, bool)>> {
        let mut line = Vec::new();
        if self.text.by_ref().take(longest).read_until(self.end, &mut line)? == 0 {
            return Ok(None);
        }
        let has_end = line.pop_if(|last| *last == self.end).is_some();
        line.pop_if(|last| *last == b'\r');
        Ok(Some((line, has_end)))
    }

    /// All of the text that is left.
    pub fn into_text(self) -> impl Read {
        self.text
    }
}
