//! Tells header lines from data, row by row. The decoder uses it for a message, and `files` for an
//! input file.
//!
//! Data can have the same words as a header line, so a row's place counts too. Where both readings
//! are possible, the row is neither stored nor dropped. If it might change the order of the columns,
//! the same holds for the rows below it, or a masked value could be stored in another column.

use csv::ByteRecord;

use super::header::{Layout, NamedRow, delimiter_of_header};
use super::rows::{RowReader, RowShape};
use super::settings::CsvSettings;

/// What a row is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RowRole {
    Blank,
    Header,
    /// Data, or a title above the header line.
    Data,
    Ambiguous(Ambiguity),
}

/// Why a row cannot be read without a guess.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ambiguity {
    /// The first row has a few names of columns. This covers the rows below it too.
    PartialHeader,
    /// A later row has names of columns in another order. This covers the rows below it too.
    OtherOrder,
    /// A later row has some names of columns in their places, and other text in the remaining fields.
    OtherNames,
}

impl Ambiguity {
    pub fn error(self) -> &'static str {
        match self {
            Self::PartialHeader => {
                "the first row may be a header line, but has too few names of `parse.columns` to read \
                 the rows by. Put its names into `parse.columns`, or set `parse.header = false` if \
                 it is data"
            }
            Self::OtherOrder => {
                "a row below other rows may be data, or a header line with the columns in another \
                 order. Begin a new message or file with each header line, or send no header lines \
                 and set `parse.header = false`"
            }
            Self::OtherNames => {
                "the row may be data, or a header line with other names than `parse.columns`. If it \
                 is data, send no header lines and set `parse.header = false`"
            }
        }
    }
}

/// What the rows so far of one message or file mean for its next row.
pub(super) struct RowRoles {
    /// The layout of the last header line.
    pub header: Option<Layout>,
    /// Whether a header line may show another delimiter than the reader's.
    detects_delimiter: bool,
    /// Whether a header line or data has been read. A title is neither.
    has_begun: bool,
    /// Set while it is unclear which field holds which column.
    ambiguity: Option<Ambiguity>,
}

impl RowRoles {
    /// `has_declared_delimiter` is for text that begins with a line such as `sep=;`.
    pub fn new(settings: &CsvSettings, has_declared_delimiter: bool) -> Self {
        let is_fixed = settings.is_delimiter_set || has_declared_delimiter;
        let detects_delimiter = !is_fixed && settings.columns.len() > 1;
        Self { header: None, detects_delimiter, has_begun: false, ambiguity: None }
    }

    /// Returns the layout of the next row.
    pub fn layout<'a>(&'a self, settings: &'a CsvSettings) -> &'a Layout {
        self.header.as_ref().unwrap_or(&settings.plain_layout)
    }

    /// Reads the first row of `text` into `reader`. A header line may change the reader's delimiter.
    pub fn read(
        &mut self,
        text: &[u8],
        reader: &mut RowReader,
        settings: &CsvSettings,
    ) -> csv::Result<(RowShape, RowRole)> {
        let mut shape = reader.read(text)?;
        if reader.is_blank(&shape) {
            return Ok((shape, RowRole::Blank));
        }
        if self.detects_delimiter
            && (reader.fields.len() != self.layout(settings).width || reader.fields.len() == 1)
            && let Some(delimiter) =
                delimiter_of_header(&text[..shape.length], reader.delimiter(), settings)
        {
            reader.set_delimiter(delimiter);
            shape = reader.read(text)?;
            self.has_begun = false;
        }
        Ok((shape, self.role_of(&reader.fields, settings)))
    }

    fn role_of(&mut self, row: &ByteRecord, settings: &CsvSettings) -> RowRole {
        let current = self.layout(settings);
        match NamedRow::of(row, settings) {
            // A row of another width cannot be data.
            Some(NamedRow::Header(layout))
                if !self.has_begun || layout.width != current.width || layout == *current =>
            {
                self.header = Some(layout);
                self.has_begun = true;
                self.ambiguity = None;
                return RowRole::Header;
            }
            Some(NamedRow::Header(layout)) if layout.moves_columns_of(current) => {
                self.ambiguity = Some(Ambiguity::OtherOrder);
            }
            Some(NamedRow::Header(_)) => return RowRole::Ambiguous(Ambiguity::OtherNames),
            Some(NamedRow::Partial) if !self.has_begun => {
                self.ambiguity = Some(Ambiguity::PartialHeader);
            }
            _ if self.has_begun || self.ambiguity.is_some() => {}
            _ => {
                // Spreadsheets pad a title with empty fields.
                let filled = row.iter().filter(|field| !field.is_empty()).count();
                self.has_begun = row.len() == current.width && 2 * filled > row.len();
            }
        }
        self.ambiguity.map_or(RowRole::Data, RowRole::Ambiguous)
    }
}
