//! Reads text files as people and Windows save them.

use std::borrow::Cow;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

use crate::component::{Error, Result};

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

pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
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
