//! Splits a CSV file into messages, for `local.input` and the `produce` command.
//!
//! Each row is one message, even if it has quoted line breaks. A header line is a message of its
//! own. If the rows cannot be read without it, or without a line such as `sep=;`, each row's message
//! begins with those lines instead.

use std::collections::VecDeque;
use std::sync::Arc;

use super::header::{Layout, delimiter_of_header};
use super::rows::{Place, RowReader, declared_delimiter, scan};
use super::settings::{CsvSettings, HeaderLine};
use crate::records::decoder::{FileSplitter, NumberedText, NumberedTexts};

/// A longer row is refused, so that a quote that is never closed does not read a file into memory.
const MAX_ROW_BYTES: usize = 16 << 20;

/// How many rows at the start of a file are searched for a header line, which may follow a title.
const MAX_TITLE_ROWS: usize = 20;

pub(super) struct CsvFiles(pub Arc<CsvSettings>);

impl FileSplitter for CsvFiles {
    fn messages<'a>(&self, lines: NumberedTexts<'a>) -> NumberedTexts<'a> {
        let mut file = CsvFile {
            lines,
            reader: RowReader::new(self.0.delimiter),
            settings: self.0.clone(),
            delimiter_line: Vec::new(),
            header_line: Vec::new(),
            has_started: false,
            first_rows: VecDeque::new(),
        };
        Box::new(std::iter::from_fn(move || file.next_message().transpose()))
    }
}

/// A line number, with why the file cannot be read there.
type Failure = (usize, String);

/// One reading of a file.
struct CsvFile<'a> {
    lines: NumberedTexts<'a>,
    reader: RowReader,
    settings: Arc<CsvSettings>,
    /// The line `sep=` with its line end, if each message needs it.
    delimiter_line: Vec<u8>,
    /// The last header line with its line end, if each message needs it.
    header_line: Vec<u8>,
    has_started: bool,
    /// The rows that were read in search of a header line, and not yet returned.
    first_rows: VecDeque<NumberedText>,
}

impl CsvFile<'_> {
    fn next_message(&mut self) -> Result<Option<NumberedText>, Failure> {
        if !std::mem::replace(&mut self.has_started, true)
            && let Some(titles) = self.read_first_rows()?
        {
            return Ok(Some(titles));
        }
        loop {
            let next = self.first_rows.pop_front().map(Ok).or_else(|| self.next_row().transpose());
            let Some((number, row)) = next.transpose()? else { return Ok(None) };
            if let Some(layout) = self.layout_of(&row) {
                self.header_line.clear();
                let is_needed = self.settings.header == HeaderLine::Required
                    || self.reader.delimiter() != self.settings.delimiter
                    || !layout.is_in_order();
                if is_needed {
                    self.header_line = [&row[..], b"\n"].concat();
                    continue;
                }
            }
            return Ok(Some((
                number,
                [&self.delimiter_line[..], &self.header_line, &row].concat(),
            )));
        }
    }

    /// Reads up to the header line. If rows come before it, returns them with that line as one
    /// message, in which the decoder does not take them for data.
    fn read_first_rows(&mut self) -> Result<Option<NumberedText>, Failure> {
        while self.first_rows.len() <= MAX_TITLE_ROWS
            && let Some((number, row)) = self.next_row()?
        {
            if self.layout_of(&row).is_none() {
                self.first_rows.push_back((number, row));
                continue;
            }
            let first_number = self.first_rows.front().map(|&(number, _)| number);
            let mut message = self.delimiter_line.clone();
            for (_, title) in self.first_rows.drain(..) {
                message.extend(title);
                message.push(b'\n');
            }
            message.extend(&row);
            self.first_rows.push_back((number, row));
            return Ok(first_number.map(|number| (number, message)));
        }
        Ok(None)
    }

    fn layout_of(&mut self, row: &[u8]) -> Option<Layout> {
        self.reader.read(row).ok()?;
        Layout::of_header(&self.reader.fields, &self.settings)
    }

    /// Returns the next row that is not blank, with the number of its first line.
    fn next_row(&mut self) -> Result<Option<NumberedText>, Failure> {
        while let Some((number, mut row)) = self.lines.next().transpose()? {
            if number == 1
                && let Some((delimiter, _)) = declared_delimiter(&row)
            {
                if delimiter != self.settings.delimiter {
                    self.reader.set_delimiter(delimiter);
                    self.delimiter_line = [&row[..], b"\n"].concat();
                }
                continue;
            }
            if number == 1
                && let Some(delimiter) = delimiter_of_header(&row, &self.settings)
            {
                self.reader.set_delimiter(delimiter);
            }
            let shape = self.reader.read(&row).map_err(|error| (number, error.to_string()))?;
            if shape.is_open {
                self.read_to_closing_quote(number, &mut row)?;
            }
            if shape.length < row.len() || !self.reader.is_blank(&shape) {
                return Ok(Some((number, row)));
            }
        }
        Ok(None)
    }

    /// Appends lines to a row that ends within quotes, until the row is complete.
    fn read_to_closing_quote(&mut self, number: usize, row: &mut Vec<u8>) -> Result<(), Failure> {
        while row.len() <= MAX_ROW_BYTES
            && let Some((_, line)) = self.lines.next().transpose()?
        {
            row.push(b'\n');
            row.extend(&line);
            if !scan(&line, self.reader.delimiter(), Place::Quoted, &mut Vec::new()).is_open {
                return Ok(());
            }
        }
        Err((number, "the row has a quote that is never closed".to_owned()))
    }
}
