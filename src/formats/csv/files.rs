//! Splits a CSV file into messages, for `local.input` and the `produce` command.
//!
//! Each row is one message, even if it has quoted line breaks. A header line is a message of its
//! own. If the rows cannot be read without it, or without a line such as `sep=;`, each row's message
//! begins with those lines instead. A file is refused where it is unclear which field holds which
//! column, since the message of a single row would not show that.

use std::collections::VecDeque;
use std::sync::Arc;

use super::header::NamedRow;
use super::row_roles::{Ambiguity, RowRole, RowRoles};
use super::rows::{Place, RowReader, declared_delimiter, scan};
use super::settings::{CsvSettings, HeaderLine};
use crate::records::file_splitter::{FileSplitter, NumberedText, NumberedTexts};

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
            roles: RowRoles::new(&self.0, false),
            settings: self.0.clone(),
            delimiter_line: Vec::new(),
            header_line: Vec::new(),
            needs_header: false,
            first_rows: Some(Vec::new()),
            titles: None,
            messages: VecDeque::new(),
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
    roles: RowRoles,
    settings: Arc<CsvSettings>,
    /// The line `sep=` with its line end, if each message needs it.
    delimiter_line: Vec<u8>,
    /// The last header line, with its line end.
    header_line: Vec<u8>,
    /// Whether each message needs `header_line`.
    needs_header: bool,
    /// The rows that wait until it is known whether a header line follows them. `None` after that.
    first_rows: Option<Vec<Row>>,
    /// The lines above the header line. They go into the next message, before its header line, so that
    /// the decoder does not take them for data.
    titles: Option<NumberedText>,
    /// The messages that are not yet returned.
    messages: VecDeque<NumberedText>,
}

/// A row of the file, without its line end.
struct Row {
    /// The number of the row's first line.
    number: usize,
    text: Vec<u8>,
    role: RowRole,
    /// Whether the row has names of columns, so that it would not be data at the start of a message.
    has_names: bool,
}

impl CsvFile<'_> {
    fn next_message(&mut self) -> Result<Option<NumberedText>, Failure> {
        while self.messages.is_empty() {
            let Some(row) = self.next_row()? else {
                self.add_first_rows()?;
                if let Some((number, _)) = self.titles.take() {
                    return Err((number, "the file has no rows below its header line".to_owned()));
                }
                break;
            };
            match &mut self.first_rows {
                _ if row.role == RowRole::Header => self.add_header(row),
                Some(first_rows) if first_rows.len() < MAX_TITLE_ROWS => first_rows.push(row),
                _ => {
                    self.add_first_rows()?;
                    self.add_row(row)?;
                }
            }
        }
        Ok(self.messages.pop_front())
    }

    fn add_header(&mut self, header: Row) {
        for title in self.first_rows.take().unwrap_or_default() {
            let (_, titles) = self.titles.get_or_insert((title.number, Vec::new()));
            titles.extend(title.text);
            titles.push(b'\n');
        }
        self.header_line = [&header.text[..], b"\n"].concat();
        self.needs_header = self.settings.header == HeaderLine::Required
            || self.reader.delimiter() != self.settings.delimiter
            || *self.roles.layout(&self.settings) != self.settings.plain_layout;
        if !self.needs_header {
            self.add_message(header, false);
        }
    }

    /// Ends the search for a header line at the start of the file.
    fn add_first_rows(&mut self) -> Result<(), Failure> {
        self.first_rows.take().into_iter().flatten().try_for_each(|row| self.add_row(row))
    }

    fn add_row(&mut self, row: Row) -> Result<(), Failure> {
        if let RowRole::Ambiguous(ambiguity) = row.role
            && ambiguity != Ambiguity::OtherNames
        {
            return Err((row.number, ambiguity.error().to_owned()));
        }
        let with_header = self.needs_header || row.has_names;
        self.add_message(row, with_header);
        Ok(())
    }

    fn add_message(&mut self, row: Row, with_header: bool) {
        let (number, titles) = self.titles.take().unwrap_or((row.number, Vec::new()));
        let header_line = if with_header { &self.header_line[..] } else { &[] };
        let message = [&self.delimiter_line[..], &titles, header_line, &row.text].concat();
        self.messages.push_back((number, message));
    }

    /// Returns the next row that is not blank.
    fn next_row(&mut self) -> Result<Option<Row>, Failure> {
        while let Some((number, mut text)) = self.lines.next().transpose()? {
            if number == 1
                && let Some((delimiter, length)) = declared_delimiter(&text)
            {
                if delimiter != self.settings.delimiter {
                    self.reader.set_delimiter(delimiter);
                    self.delimiter_line = [&text[..length], b"\n"].concat();
                    self.roles = RowRoles::new(&self.settings, true);
                }
                continue;
            }
            if self.ends_in_quotes(&text, Place::Start) {
                self.read_to_closing_quote(number, &mut text)?;
            }
            text.pop_if(|last| *last == b'\n');
            text.pop_if(|last| *last == b'\r');

            let read = self.roles.read(&text, &mut self.reader, &self.settings);
            let (shape, role) = read.map_err(|error| (number, error.to_string()))?;
            if shape.length < text.len() || role != RowRole::Blank {
                let has_names = NamedRow::of(&self.reader.fields, &self.settings).is_some();
                return Ok(Some(Row { number, text, role, has_names }));
            }
        }
        Ok(None)
    }

    fn ends_in_quotes(&self, line: &[u8], start: Place) -> bool {
        scan(line, self.reader.delimiter(), start, &mut Vec::new()).is_open
    }

    /// Appends lines to a row that ends within quotes, until the row is complete.
    fn read_to_closing_quote(&mut self, number: usize, row: &mut Vec<u8>) -> Result<(), Failure> {
        while row.len() <= MAX_ROW_BYTES
            && let Some((_, line)) = self.lines.next().transpose()?
        {
            row.extend(&line);
            if !self.ends_in_quotes(&line, Place::Quoted) {
                return Ok(());
            }
        }
        Err((number, "the row has a quote that is never closed".to_owned()))
    }
}
