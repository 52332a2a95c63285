//! Matches the fields of a row to the names of the columns, and says which field of the rows below a
//! header line holds which column. `row_roles` decides from this whether a row is a header line.

use csv::ByteRecord;

use super::rows::{RowReader, USUAL_DELIMITERS};
use super::settings::{CsvSettings, HeaderLine};
use crate::records::json::MASK;

/// Which field of a row holds which column.
#[derive(PartialEq)]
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

/// A row that has names of columns.
pub(super) enum NamedRow {
    /// Enough fields are names for a header line.
    Header(Layout),
    /// Too few fields are names for a header line, but more than data usually has.
    Partial,
}

/// Returns a name in lower case and without its separators, so that `Order ID` equals `order_id`.
pub(super) fn comparable_name(name: &str) -> String {
    comparable_letters(name).collect()
}

fn comparable_letters(name: &str) -> impl Iterator<Item = char> {
    let is_separator = |c: char| c.is_whitespace() || matches!(c, '_' | '-' | '\u{feff}');
    name.chars().filter(move |&c| !is_separator(c)).flat_map(char::to_lowercase)
}

/// Returns a usual delimiter other than `current` with which `line` has names of columns.
pub(super) fn delimiter_of_header(line: &[u8], current: u8, settings: &CsvSettings) -> Option<u8> {
    let has_names_with = |&delimiter: &u8| {
        // A reader is slow to build, and most lines that come here are malformed data.
        let words = line.split(|&byte| byte == delimiter || byte == b'"');
        if named_fields(words, settings).is_empty() {
            return false;
        }
        let mut reader = RowReader::new(delimiter);
        reader.read(line).is_ok() && NamedRow::of(&reader.fields, settings).is_some()
    };
    let delimiters = USUAL_DELIMITERS.into_iter().map(|(delimiter, _)| delimiter);
    delimiters.filter(|other| *other != current && line.contains(other)).find(has_names_with)
}

/// Returns the index of each field that names a column, with the index of that column.
fn named_fields<'a>(
    fields: impl Iterator<Item = &'a [u8]>,
    settings: &CsvSettings,
) -> Vec<(usize, usize)> {
    let mut name = String::new();
    let with_column = |(index, field)| {
        name.clear();
        name.extend(comparable_letters(str::from_utf8(field).ok()?));
        Some((index, *settings.column_indexes.get(&name)?))
    };
    fields.enumerate().filter_map(with_column).collect()
}

/// Whether a field is a number, a date or a masked value, which a header line is unlikely to have.
fn is_value(field: &[u8]) -> bool {
    matches!(field, [b'0'..=b'9', ..] | [b'-' | b'+', b'0'..=b'9', ..]) || field == MASK.as_bytes()
}

impl NamedRow {
    /// Returns `None` for a row that is data wherever it stands.
    pub fn of(row: &ByteRecord, settings: &CsvSettings) -> Option<Self> {
        if settings.header == HeaderLine::Absent {
            return None;
        }
        let named = named_fields(row.iter(), settings);
        if named.is_empty() {
            return None;
        }
        let columns = settings.columns.len();
        let mut field_of_column = vec![None; columns];
        let mut is_used = vec![false; row.len()];
        for &(index, column) in &named {
            is_used[index] = *field_of_column[column].get_or_insert(index) == index;
        }
        let unused = || (0..row.len()).filter(|&index| !is_used[index]);
        let layout = Layout {
            field_of_column,
            width: row.len(),
            unnamed_fields: unused().filter(|&index| row[index].is_empty()).collect(),
            unknown_field: unused().find(|&index| !row[index].is_empty()),
        };

        let names = layout.named_columns();
        if names < 3 && unused().any(|index| is_value(&row[index])) {
            // A name may be a year, so two names out of their places still raise a doubt.
            let is_moved = names == 2 && named.iter().any(|(index, column)| index != column);
            return (is_moved && row.len() == columns).then_some(Self::Partial);
        }
        let empty = layout.unnamed_fields.len();
        // Data with many empty fields may have nothing else than two words that are also names.
        let is_sparse = empty > 0 && !layout.names_most_columns();
        if names >= columns.min(2) && 2 * names > row.len() - empty && !is_sparse {
            return Some(Self::Header(layout));
        }
        let has_own_name = named.iter().any(|(index, column)| index == column);
        (row.len() == columns && (has_own_name || names >= 2)).then_some(Self::Partial)
    }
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

    fn named_columns(&self) -> usize {
        self.field_of_column.iter().flatten().count()
    }

    pub fn names_most_columns(&self) -> bool {
        2 * self.named_columns() > self.field_of_column.len()
    }

    /// Whether any column is in another field than in `other`.
    pub fn moves_columns_of(&self, other: &Self) -> bool {
        let mut pairs = self.field_of_column.iter().zip(&other.field_of_column);
        pairs.any(|(own, other)| own.is_some() && own != other)
    }
}
