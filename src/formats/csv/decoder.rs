//! The CSV format's [`Decoder`]. It turns each row of a message into a record, or into the reason
//! why the row is bad, and it rewrites a message's rows without their masked values.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use csv::{ByteRecord, QuoteStyle, WriterBuilder};

use super::header::Layout;
use super::row_roles::{Ambiguity, RowRole, RowRoles};
use super::rows::{
    BOM, RowReader, RowShape, USUAL_DELIMITERS, declared_delimiter, delimiter_that_fits, next_row,
};
use super::settings::{CsvSettings, HeaderLine};
use crate::base::{Error, Result};
use crate::config::text;
use crate::records::Parsed;
use crate::records::avro::Avro;
use crate::records::decoder::{Decoded, Decoder, FixedFields, Payload};
use crate::records::json::time::TimeReader;
use crate::records::json::{FieldPath, RedactionPaths};

/// The most rows in a message.
const MAX_ROWS: usize = 100_000;

pub(super) struct CsvDecoder {
    settings: Arc<CsvSettings>,
    reader: RowReader,
}

/// A row of a message that is neither blank nor a header line.
struct DataRow<'a> {
    /// The text of the whole message, and where the row lies in it.
    text: &'a [u8],
    range: Range<usize>,
    shape: RowShape,
    fields: &'a ByteRecord,
    delimiter: u8,
    layout: &'a Layout,
    has_header: bool,
    /// Set if the row may be a header line, or is below a row that may be one.
    ambiguity: Option<Ambiguity>,
}

impl CsvDecoder {
    pub fn new(settings: Arc<CsvSettings>) -> Self {
        let reader = RowReader::new(settings.delimiter);
        Self { reader, settings }
    }

    /// Calls `visit` with each data row of `text`. Returns the layout of the last header line.
    fn for_each_row(
        &mut self,
        text: &[u8],
        mut visit: impl FnMut(&CsvSettings, DataRow<'_>),
    ) -> Result<Option<Layout>> {
        // A file that was saved again may begin with several byte order marks.
        let marks = text.chunks(BOM.len()).take_while(|start| *start == BOM).count() * BOM.len();
        let declared = declared_delimiter(&text[marks..]).map(|(own, end)| (own, marks + end));
        let (delimiter, mut start) = declared.unwrap_or((self.settings.delimiter, 0));
        self.reader.set_delimiter(delimiter);
        let mut roles = RowRoles::new(&self.settings, declared.is_some());
        let mut rows = 0;
        while let rest @ [_, ..] = next_row(&text[start..]) {
            rows += 1;
            if rows > MAX_ROWS {
                return Err(Error::reject(format!("the value has more than {MAX_ROWS} rows")));
            }
            start = text.len() - rest.len();
            let (shape, role) =
                roles.read(rest, &mut self.reader, &self.settings).map_err(Error::reject)?;
            let range = start..start + shape.length;
            start = range.end;
            let ambiguity = match role {
                RowRole::Blank | RowRole::Header => continue,
                RowRole::Data => None,
                RowRole::Ambiguous(ambiguity) => Some(ambiguity),
            };
            let row = DataRow {
                text,
                range,
                shape,
                fields: &self.reader.fields,
                delimiter: self.reader.delimiter(),
                layout: roles.layout(&self.settings),
                has_header: roles.header.is_some(),
                ambiguity,
            };
            visit(&self.settings, row);
        }
        Ok(roles.header)
    }

    /// Stops the worker if a message has no rows below its header line or its line `sep=`, and the
    /// rows of later messages would be misread without that line.
    fn check_later_messages(&self, header: Option<&Layout>) -> Result<()> {
        let settings = &self.settings;
        let is_reordered = |layout: &Layout| {
            layout.moves_columns_of(&settings.plain_layout) && layout.names_most_columns()
        };
        let delimiter = self.reader.delimiter();
        let (difference, fix) = if settings.header == HeaderLine::Required {
            return Ok(());
        } else if delimiter != settings.delimiter {
            let usual = USUAL_DELIMITERS.into_iter().find(|&(usual, _)| usual == delimiter);
            let spelling = usual.map_or(char::from(delimiter).into(), |(_, name)| name.to_owned());
            ("another delimiter", format!("Set `parse.delimiter = {spelling:?}`"))
        } else if header.is_some_and(is_reordered) {
            let fix = "Put `parse.columns` in that order, or set `parse.header = false` if the line is data";
            ("the columns in another order than `parse.columns`", fix.to_owned())
        } else {
            return Ok(());
        };
        Err(Error::fatal(format!(
            "a message has a header line without rows, with {difference}, so the rows of later \
             messages would be misread. {fix}. If each message has its own header line, set \
             `parse.header = true`"
        )))
    }

    /// Returns why a header line without rows is a dead letter, if it is not simply dropped.
    fn lone_header_error(&self, layout: &Layout) -> Option<Error> {
        if let Some(field) = layout.unknown_field {
            return Some(Error::reject(unknown_name(field)));
        }
        let lacks_columns = layout.field_of_column.contains(&None);
        (lacks_columns && self.settings.header == HeaderLine::Detected).then(|| {
            Error::reject(
                "the row may be a header line without rows, but lacks some of `parse.columns`; set \
                 `parse.header = false` if it is data",
            )
        })
    }
}

impl Decoder for CsvDecoder {
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        let text = text_of(&payload.bytes)?;
        let message_ms = payload.headers.tuple().and_then(|tuple| tuple.message().timestamp());
        let mut records = Vec::new();
        let mut rows_without_header = 0;
        let header = self.for_each_row(&text, |settings, row| {
            rows_without_header += usize::from(!row.has_header);
            let times = TimeReader { message_ms, ..settings.times.reader() };
            records.push(row.record(settings, times).map_err(Error::reject));
        })?;

        let has_rows = records.len() > if header.is_some() { rows_without_header } else { 0 };
        if !has_rows {
            self.check_later_messages(header.as_ref())?;
        }
        if let Some(layout) = &header {
            // Such rows are titles or notes.
            records[..rows_without_header]
                .fill_with(|| Err(Error::reject("the row comes before the header line")));
            if !has_rows {
                records.extend(self.lone_header_error(layout).map(Err));
            }
        }
        // If no row is good, the settings may be wrong, and a header line may have counted as a row.
        // One dead letter for the whole message can be replayed even if that count changes.
        if records.iter().all(Result::is_err) {
            records.truncate(1);
        }
        Ok(Decoded::Elements(records))
    }

    fn fork(&self, _: &[FieldPath]) -> Box<dyn Decoder> {
        Box::new(Self::new(self.settings.clone()))
    }

    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        let is_removed = |name: &str| paths.enter(name).removes_scalar();
        let columns = 0..self.settings.columns.len();
        let removed =
            Vec::from_iter(columns.filter(|&index| is_removed(&self.settings.columns[index].name)));
        if removed.is_empty() {
            return Some(payload.bytes.to_vec());
        }

        let text = text_of(&payload.bytes).ok()?;
        let mut rewritten = Vec::new();
        // The fields of a malformed or ambiguous row cannot be told apart, so it is left as it is.
        let visit = |settings: &CsvSettings, row: DataRow<'_>| {
            if row.fields.len() == row.layout.width && row.ambiguity.is_none() {
                rewritten.push((row.range.clone(), row.without(&removed, settings)));
            }
        };
        self.for_each_row(&text, visit).ok()?;

        let mut redacted = Vec::new();
        let mut copied_to = 0;
        for (range, row) in rewritten {
            redacted.extend_from_slice(&text[copied_to..range.start]);
            redacted.extend(row?);
            copied_to = range.end;
        }
        redacted.extend_from_slice(&text[copied_to..]);
        Some(redacted)
    }

    fn fixed_fields(&self) -> Option<FixedFields> {
        let schemas = vec![self.settings.schema.clone()];
        Some(FixedFields { schemas, why_absent: "`parse.columns` lacks" })
    }
}

/// Returns a message's text without its byte order mark. UTF-16 is converted to UTF-8.
fn text_of(value: &[u8]) -> Result<Cow<'_, [u8]>> {
    let text = match encoding_rs::Encoding::for_bom(value) {
        Some(_) => Cow::Owned(text::decode(value.to_vec()).map_err(Error::reject)?),
        None => Cow::Borrowed(value),
    };
    if text.is_empty() {
        return Err(Error::reject("the value is empty"));
    }
    match memchr::memchr(0, &text) {
        Some(_) => Err(Error::reject("the value is not CSV, since it has a zero byte")),
        None => Ok(text),
    }
}

fn unknown_name(field: usize) -> String {
    format!("the header line's name number {} is repeated, or is not in `parse.columns`", field + 1)
}

impl DataRow<'_> {
    fn record(&self, settings: &CsvSettings, times: TimeReader<'_>) -> Result<Parsed, String> {
        self.check_fields(settings)?;
        let numbers = settings.number_style(self.delimiter);
        let mut bytes = Vec::with_capacity(self.range.len() + 2 * settings.columns.len());
        for (column, field) in settings.columns.iter().zip(&self.layout.field_of_column) {
            column
                .write(field.map(|index| &self.fields[index]), numbers, times, &mut bytes)
                .map_err(|why| format!("the row's `{}` {why}", column.name))?;
        }
        Ok(Avro { schema: settings.schema.clone(), bytes: bytes.into() }.into())
    }

    /// Fails unless it is clear which field holds which column.
    fn check_fields(&self, settings: &CsvSettings) -> Result<(), String> {
        let width = self.layout.width;
        if let Some(ambiguity) = self.ambiguity {
            return Err(ambiguity.error().to_owned());
        }
        if let Some(fault) = self.shape.fault() {
            return Err(format!("the row {fault}{}", self.other_delimiter().unwrap_or_default()));
        }
        if self.fields.len() != width {
            let source = if self.has_header { "its header line" } else { "`parse.columns`" };
            let plural = if self.fields.len() == 1 { "" } else { "s" };
            return Err(format!(
                "the row has {} field{plural}, but {source} has {width}{}",
                self.fields.len(),
                self.other_delimiter().unwrap_or_else(|| self.cause_of_extra_fields().to_owned())
            ));
        }
        if let Some(field) = self.layout.unknown_field {
            return Err(unknown_name(field));
        }
        if settings.header == HeaderLine::Required && !self.has_header {
            return Err("the row follows no header line that has the names of `parse.columns`, \
                        though `parse.header` is true"
                .to_owned());
        }
        match self.layout.unnamed_fields.iter().find(|&&index| !self.fields[index].is_empty()) {
            Some(index) => {
                Err(format!("the row's field number {} has no name in the header line", index + 1))
            }
            None => Ok(()),
        }
    }

    /// Returns the end of an error, if the row would fit with another delimiter.
    fn other_delimiter(&self) -> Option<String> {
        let delimiter = delimiter_that_fits(&self.text[self.range.clone()], self.layout.width)?;
        Some(format!("; it fits with `parse.delimiter = \"{delimiter}\"`"))
    }

    /// Returns the end of an error, if the row has too many fields.
    fn cause_of_extra_fields(&self) -> &'static str {
        let mut extra_fields = self.fields.iter().skip(self.layout.width).peekable();
        match extra_fields.peek() {
            None => "",
            Some(_) => match extra_fields.all(<[u8]>::is_empty) {
                true => "; it ends with a delimiter",
                false => "; a field that contains the delimiter needs quotes around it",
            },
        }
    }

    /// Returns the row's text with a placeholder for each value of the `removed` columns.
    fn without(&self, removed: &[usize], settings: &CsvSettings) -> Option<Vec<u8>> {
        let mut fields = Vec::from_iter(self.fields);
        for &index in removed {
            let column = &settings.columns[index];
            let Some(field) = self.layout.field_of_column[index] else { continue };
            let value = String::from_utf8_lossy(fields[field]);
            // A placeholder in an empty field could make a padded title look like data.
            if !value.is_empty() && !column.is_null(&value) {
                fields[field] = column.placeholder().as_bytes();
            }
        }
        // Quotes keep the spaces at the ends of a field, and a byte order mark at its start.
        let is_padded =
            |field: &&[u8]| field.trim_ascii().len() < field.len() || field.starts_with(BOM);
        let needs_quotes = fields.iter().any(is_padded);
        let mut writer = WriterBuilder::new()
            .delimiter(self.delimiter)
            .quote_style(if needs_quotes { QuoteStyle::Always } else { QuoteStyle::Necessary })
            .from_writer(Vec::new());
        writer.write_record(fields).ok()?;
        let mut row = writer.into_inner().ok()?;
        // The message's own line end follows the row.
        row.pop();
        Some(row)
    }
}
