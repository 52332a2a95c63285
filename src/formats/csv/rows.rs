//! Splits CSV text into rows, and a row into its fields.
//!
//! The csv crate decodes the fields. It accepts any text: a quote that is never closed takes in all
//! later rows, and a space before a quote makes the quote data. So [`scan`] first finds the end of
//! a row, checks its quotes, and removes the spaces around its fields.

use std::io::{Cursor, SeekFrom};

use csv::{ByteRecord, Position, ReaderBuilder};

/// The most fields in a row.
pub(super) const MAX_FIELDS: usize = 10_000;

/// UTF-8's byte order mark.
pub(super) const BOM: &[u8] = b"\xef\xbb\xbf";

/// The delimiters that header lines may show and errors suggest, each with its spelling in the settings.
pub(super) const USUAL_DELIMITERS: [(u8, &str); 4] =
    [(b',', ","), (b';', ";"), (b'\t', "tab"), (b'|', "|")];

/// What [`scan`] has found out about a row.
#[derive(Clone, Copy)]
pub(super) struct RowShape {
    /// The row's length in bytes, without its line end.
    pub length: usize,
    pub fields: usize,
    /// Whether the text ends within quotes.
    pub is_open: bool,
    /// Whether a field goes on after its closing quote.
    pub has_stray_quote: bool,
}

impl RowShape {
    /// Returns why the row cannot be split into fields, as a phrase to put after "the row".
    pub fn fault(&self) -> Option<&'static str> {
        match self {
            Self { is_open: true, .. } => Some("has a quote that is never closed"),
            Self { has_stray_quote: true, .. } => {
                Some("has text after a closing quote; within quotes, a quote is written twice")
            }
            _ if self.fields > MAX_FIELDS => Some("has more than 10000 fields"),
            _ => None,
        }
    }
}

/// The place of [`scan`] within a field.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Start,
    Unquoted,
    Quoted,
    /// Right after a quote, which closes the field unless another quote follows.
    AfterQuote,
    /// In the spaces after a closing quote.
    Closed,
}

/// Whether a byte can separate fields.
pub(super) fn is_delimiter(byte: u8) -> bool {
    byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"\"\r\n\0".contains(&byte)
}

/// Reads the first row of `text`, starting at `place`. Replaces `trimmed` with that row, less the
/// spaces and tabs around its fields.
pub(super) fn scan(
    text: &[u8],
    delimiter: u8,
    mut place: Place,
    trimmed: &mut Vec<u8>,
) -> RowShape {
    let mut shape =
        RowShape { length: text.len(), fields: 1, is_open: false, has_stray_quote: false };
    // The length of `trimmed` without the spaces at its end.
    let mut content_end = 0;
    trimmed.clear();
    for (index, &byte) in text.iter().enumerate() {
        place = match (place, byte) {
            (Place::Quoted, b'"') => Place::AfterQuote,
            (Place::Quoted, _) | (Place::Start | Place::AfterQuote, b'"') => Place::Quoted,
            (_, b'\n' | b'\r') => {
                shape.length = index;
                break;
            }
            _ if byte == delimiter => {
                trimmed.truncate(content_end);
                shape.fields += 1;
                Place::Start
            }
            (Place::Start, b' ' | b'\t') => continue,
            (Place::Unquoted, b' ' | b'\t') => {
                trimmed.push(byte);
                continue;
            }
            (Place::AfterQuote | Place::Closed, b' ' | b'\t') => {
                place = Place::Closed;
                continue;
            }
            (Place::AfterQuote | Place::Closed, _) => {
                shape.has_stray_quote = true;
                Place::Unquoted
            }
            (Place::Start | Place::Unquoted, _) => Place::Unquoted,
        };
        trimmed.push(byte);
        content_end = trimmed.len();
    }
    trimmed.truncate(content_end);
    shape.is_open = place == Place::Quoted;
    shape
}

/// Returns `text` from its next row on, without the line ends and byte order marks before that row.
/// Files that were joined have such a mark wherever one of them began.
pub(super) fn next_row(mut text: &[u8]) -> &[u8] {
    while let Some(rest) = [BOM, b"\r", b"\n"].iter().find_map(|start| text.strip_prefix(*start)) {
        text = rest;
    }
    text
}

/// Returns the delimiter that a first line such as `sep=;` declares, and the length of that line.
/// Excel reads and writes such a line.
pub(super) fn declared_delimiter(text: &[u8]) -> Option<(u8, usize)> {
    let length = memchr::memchr2(b'\r', b'\n', text).unwrap_or(text.len());
    let line = &text[..length];
    let line = line.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(line);
    let (word, rest) = line.split_at_checked(4)?;
    let &delimiter = rest.first()?;
    // A spreadsheet that saves the line again pads it with empty fields.
    let is_declaration =
        word.eq_ignore_ascii_case(b"sep=") && rest.iter().all(|&byte| byte == delimiter);
    (is_declaration && is_delimiter(delimiter)).then_some((delimiter, length))
}

/// Returns the spelling of a usual delimiter with which `row` has this many fields.
pub(super) fn delimiter_that_fits(row: &[u8], fields: usize) -> Option<&'static str> {
    let fits = |&(delimiter, _): &(u8, &str)| {
        let shape = scan(row, delimiter, Place::Start, &mut Vec::new());
        shape.fields == fields && shape.fault().is_none()
    };
    USUAL_DELIMITERS.into_iter().find(fits).filter(|_| fields > 1).map(|(_, spelling)| spelling)
}

/// Returns the spelling of the delimiter, if `text` looks like CSV: its first rows all have the same
/// number of fields.
pub(in crate::formats) fn likely_delimiter(text: &[u8]) -> Option<&'static str> {
    let fields_with = |delimiter: u8| {
        let mut rest = text;
        let mut counts = Vec::new();
        while !rest.is_empty() && counts.len() < 5 {
            let shape = scan(rest, delimiter, Place::Start, &mut Vec::new());
            counts.push(if shape.fault().is_some() { 0 } else { shape.fields });
            rest = rest[shape.length..].trim_ascii_start();
        }
        let first = *counts.first()?;
        // One line with one comma and some spaces is more likely a sentence.
        let is_sentence = counts == [2] && text.contains(&b' ');
        (first > 1 && !is_sentence && counts.iter().all(|&count| count == first)).then_some(first)
    };
    let candidates = USUAL_DELIMITERS.into_iter();
    let counted = candidates.filter_map(|(byte, spelling)| Some((fields_with(byte)?, spelling)));
    counted.max().map(|(_, spelling)| spelling)
}

/// Reads rows, and keeps its buffers between them.
pub(super) struct RowReader {
    delimiter: u8,
    /// Reads from the trimmed text of one row.
    reader: csv::Reader<Cursor<Vec<u8>>>,
    /// The fields of the last row. Empty if that row has a fault.
    pub fields: ByteRecord,
}

impl RowReader {
    pub fn new(delimiter: u8) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true);
        let mut reader = builder.from_reader(Cursor::default());
        // Without this, the first seek would read a row to find the headers.
        reader.set_byte_headers(ByteRecord::new());
        Self { delimiter, reader, fields: ByteRecord::new() }
    }

    pub fn delimiter(&self) -> u8 {
        self.delimiter
    }

    pub fn set_delimiter(&mut self, delimiter: u8) {
        if delimiter != self.delimiter {
            *self = Self::new(delimiter);
        }
    }

    /// Reads the first row of `text` into [`fields`](Self::fields).
    pub fn read(&mut self, text: &[u8]) -> csv::Result<RowShape> {
        let trimmed = self.reader.get_mut().get_mut();
        let shape = scan(text, self.delimiter, Place::Start, trimmed);
        // The csv crate drops one byte order mark, which `scan` has taken for data.
        if trimmed.starts_with(BOM) {
            trimmed.splice(..0, BOM.iter().copied());
        }
        self.fields.clear();
        if shape.fault().is_none() {
            self.reader.seek_raw(SeekFrom::Start(0), Position::new())?;
            self.reader.read_byte_record(&mut self.fields)?;
        }
        Ok(shape)
    }

    /// Whether the last row has no content. Spreadsheets write an empty row as delimiters alone.
    pub fn is_blank(&self, shape: &RowShape) -> bool {
        shape.fault().is_none() && self.fields.as_slice().is_empty()
    }
}
