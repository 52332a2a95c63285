//! Recognizes a header line, and says which field of the rows below it holds which column. The
//! decoder uses it for messages, and `files` for input files.

use csv::ByteRecord;

use super::rows::{RowReader, USUAL_DELIMITERS};
use super::settings::{CsvSettings, HeaderLine};

/// Which field of a row holds which column.
pub(super) struct Layout {
    /// For each column, the index of its field. `None` if the header line lacks the column.
    pub field_of_column: Vec<Option<usize>>,
    /// The number of fields in a row.
    pub width: usize,
    /// The fields that have no name in the header line, and so must be empty.
    pub unnamed_fields: Vec<usize>,
    /// The first field whose name is unknown or repeated.
    pub unknown_field: Option<usize>,
}

/// Returns a name in lower case and without its separators, so that `Order ID` equals `order_id`.
pub(super) fn comparable_name(name: &str) -> String {
    let is_separator = |c: char| c.is_whitespace() || matches!(c, '_' | '-' | '\u{feff}');
    name.chars().filter(|&c| !is_separator(c)).flat_map(char::to_lowercase).collect()
}

/// Returns the delimiter of the first line of `text`, if that is a header line with another delimiter
/// than the default, and the settings name none.
pub(super) fn delimiter_of_header(text: &[u8], settings: &CsvSettings) -> Option<u8> {
    let text = text.trim_ascii_start();
    let line = &text[..memchr::memchr2(b'\r', b'\n', text).unwrap_or(text.len())];
    if settings.is_delimiter_set || settings.columns.len() < 2 || line.contains(&settings.delimiter)
    {
        return None;
    }
    let is_header_with = |&delimiter: &u8| {
        let mut reader = RowReader::new(delimiter);
        reader.read(line).is_ok() && Layout::of_header(&reader.fields, settings).is_some()
    };
    let delimiters = USUAL_DELIMITERS.into_iter().map(|(delimiter, _)| delimiter);
    delimiters.filter(|delimiter| line.contains(delimiter)).find(is_header_with)
}

impl Layout {
    /// Returns the layout of rows that have no header line.
    pub fn in_order(columns: usize) -> Self {
        Self {
            field_of_column: (0..columns).map(Some).collect(),
            width: columns,
            unnamed_fields: Vec::new(),
            unknown_field: None,
        }
    }

    /// Returns the layout that a row declares, or `None` if the row is no header line. In a header
    /// line, more than half of the names are those of columns, and at least two are.
    pub fn of_header(row: &ByteRecord, settings: &CsvSettings) -> Option<Self> {
        if settings.header == HeaderLine::Absent {
            return None;
        }
        let named = row.iter().filter(|field| !field.is_empty()).count();
        let mut known = Vec::new();
        let mut unknown = 0;
        for (index, field) in row.iter().enumerate().filter(|(_, field)| !field.is_empty()) {
            let name = comparable_name(&String::from_utf8_lossy(field));
            match settings.column_indexes.get(&name) {
                Some(&column) => known.push((index, column)),
                None if 2 * (unknown + 1) >= named => return None,
                None => unknown += 1,
            }
        }

        let mut field_of_column = vec![None; settings.columns.len()];
        let mut is_used = vec![false; row.len()];
        for (index, column) in known {
            is_used[index] = *field_of_column[column].get_or_insert(index) == index;
        }
        let found = field_of_column.iter().flatten().count();
        if found < settings.columns.len().min(2) || 2 * found <= named {
            return None;
        }
        let unused = || (0..row.len()).filter(|&index| !is_used[index]);
        Some(Self {
            field_of_column,
            width: row.len(),
            unnamed_fields: unused().filter(|&index| row[index].is_empty()).collect(),
            unknown_field: unused().find(|&index| !row[index].is_empty()),
        })
    }

    /// Whether rows mean the same without their header line.
    pub fn is_in_order(&self) -> bool {
        self.width == self.field_of_column.len()
            && self.field_of_column.iter().enumerate().all(|(column, &field)| field == Some(column))
    }

    /// Whether rows would be accepted without their header line, with values in the wrong columns.
    pub fn is_misread_without_header(&self) -> bool {
        let mut fields = self.field_of_column.iter().enumerate();
        self.width == self.field_of_column.len()
            && fields.any(|(column, field)| field.is_some_and(|field| field != column))
    }
}
