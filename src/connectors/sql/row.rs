//! Converts a record into a row for the SQL sink, with `cell` for each value.
//!
//! `SqlWriter` converts each record with a `Mapping`, and groups the rows with `statements`. An
//! absent field leaves its column out of the statement, while a JSON `null` writes `NULL`. A record
//! without a value for a key column or the version column is rejected. A change stream's record follows
//! `connectors::changes`, and may be another [`Action`] than an upsert.

use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;

use super::cell::{Cell, Column, SqlColumnKind};
use super::settings::Settings;
use crate::base::{Error, Result};
use crate::connectors::changes::{self, ChangeRules, ColumnSource, Coverage};
use crate::records::View;
use crate::records::avro::BytesAs;
use crate::records::change::Operation;
use crate::records::fields::{FieldRules, StoredAs};
use crate::records::json::{
    FieldPath, JsonMember, JsonValue, find_member, require_a_column, with_unwrapping_advice,
};
use crate::tuple::{Record, Tuple};

/// What a row does to its table.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Upsert,
    /// A change that lacks values which the stored row has. An upsert would be refused if such a
    /// column is `NOT NULL`, and would create an incomplete row if there is no stored row.
    Update,
    /// Only the key's cells are filled.
    Delete,
    Truncate,
    /// A truncate that is skipped.
    Nothing,
}

/// A record, converted for the table.
pub(super) struct Row {
    pub action: Action,
    /// Whether the record is from a change stream.
    pub is_change: bool,
    /// The value of each column, or `None` where the record lacks the field.
    pub cells: Vec<Option<Cell>>,
    pub key: Vec<Cell>,
    /// The columns that the table had when the row was made.
    pub mapping: Arc<Mapping>,
}

/// The table's columns, and where each gets its value.
pub(super) struct Mapping {
    pub table: Vec<String>,
    /// The table's name in messages.
    pub label: String,
    pub columns: Vec<Column>,
    /// The index of the version column.
    pub version: Option<usize>,
    /// For each column, the path from the `columns` setting. `None` means the field of the same
    /// name.
    paths: Vec<Option<FieldPath>>,
    changes: ChangeRules,
    coverage: Coverage,
    rules: Arc<FieldRules>,
}

/// Returns the record as JSON, with bytes in hexadecimal.
pub(super) fn view<'a, T: Serialize + Record>(
    record: &'a T,
    scratch: &'a mut Vec<u8>,
) -> Result<View<'a>> {
    View::of_part(record, &|_| true, BytesAs::Hexadecimal, scratch)
}

impl Mapping {
    pub fn new(name: Vec<String>, mut columns: Vec<Column>, settings: &Settings) -> Result<Self> {
        let section = &settings.section;
        let table = name.join(".");
        let find = |setting, name: &String| {
            let known = || super::listed(columns.iter().map(|column| column.name.clone()));
            columns.iter().position(|column| column.name == *name).ok_or_else(|| {
                section
                    .error(setting, format!("names `{name}`, but `{table}` has only {}", known()))
            })
        };
        settings.columns.keys().try_for_each(|name| find("columns", name).map(drop))?;
        let version =
            settings.version.as_ref().map(|name| find("version_column", name)).transpose()?;
        if let Some(key) = &settings.key {
            key.iter().try_for_each(|name| find("key", name).map(drop))?;
            columns.iter_mut().for_each(|column| column.is_key = key.contains(&column.name));
        }
        if !columns.iter().any(|column| column.is_key) {
            return Err(section.error("key", format!("is missing, and `{table}` has no primary key; name the columns of a unique index")));
        }
        let paths =
            columns.iter().map(|column| settings.columns.get(&column.name).cloned()).collect();
        Ok(Self {
            table: name,
            label: table,
            coverage: Coverage::default(),
            changes: settings.changes.clone(),
            columns,
            version,
            paths,
            rules: section.rules.clone(),
        })
    }

    /// Returns a row without values, for an action on the whole table.
    pub fn whole_table(self: Arc<Self>, action: Action) -> Row {
        Row { action, is_change: true, cells: Vec::new(), key: Vec::new(), mapping: self }
    }

    fn sources(&self) -> impl Iterator<Item = (&Column, ColumnSource<'_>)> + Clone {
        let columns = self.columns.iter().zip(&self.paths);
        columns.map(|(column, path)| {
            (
                column,
                ColumnSource { name: &column.name, path: path.as_ref(), is_key: column.is_key },
            )
        })
    }

    /// Converts a record. Rejects it if a value does not fit its column, or a key column has no
    /// value.
    pub fn row<T: Record>(self: Arc<Self>, tuple: Tuple<'_, T>, record: View<'_>) -> Result<Row> {
        let members = record.whole().members().ok_or_else(|| {
            Error::reject("the record is not an object, so it cannot be written as a row")
        })?;
        let change = self.changes.change_of(tuple);
        if let Some(change) = change {
            self.changes.check(change, tuple, self.sources().map(|(_, source)| source))?;
            let columns = self.sources().enumerate().map(|(index, (column, source))| {
                (source, column.is_generated || self.version == Some(index))
            });
            self.coverage.check(&self.changes, change, &members, &self.label, columns)?;
        }
        let is_delete = change.is_some_and(|change| change.operation == Operation::Delete);
        let action = if is_delete { Action::Delete } else { Action::Upsert };
        let row = self.convert(action, tuple, &members);
        let row = row.map_err(|error| match change {
            Some(_) => changes::explain_tombstone(error, tuple),
            None => error,
        })?;
        // The version column has a default.
        let sources = self.sources().enumerate().filter(|(index, _)| self.version != Some(*index));
        let sources = sources.map(|(_, (column, source))| (&*column.name, source.path));
        require_a_column(tuple, &members, sources)?;
        Ok(row)
    }

    /// Converts the value of each column, or for a delete of each key column.
    fn convert<'a, T: Record>(
        self: &Arc<Self>,
        action: Action,
        tuple: Tuple<'a, T>,
        members: &[JsonMember<'a>],
    ) -> Result<Row> {
        let times = self.changes.time_reader(tuple);
        let change = self.changes.change_of(tuple);
        let is_delete = action == Action::Delete;
        let mut row = Row {
            action,
            is_change: change.is_some(),
            cells: Vec::with_capacity(self.columns.len()),
            key: Vec::new(),
            mapping: self.clone(),
        };
        for (index, (column, source)) in self.sources().enumerate() {
            if is_delete && !column.is_key {
                row.cells.push(None);
                continue;
            }
            let name = &column.name;
            let path = source.path;
            let mut scratch = Vec::new();
            let mut decoded = Vec::new();
            let output = if column.kind == SqlColumnKind::Binary {
                StoredAs::Bytes
            } else {
                StoredAs::Value(BytesAs::Hexadecimal)
            };
            let (mut value, field): (_, &dyn Display) = match path {
                Some(path) => (
                    self.rules.storable(
                        path,
                        path.find_in(tuple, members),
                        tuple,
                        output,
                        &mut scratch,
                    )?,
                    path,
                ),
                None => (find_member(members, name).map(JsonValue::Json), name),
            };
            if let Some(change) = change {
                value = self.changes.column_value(
                    change,
                    tuple,
                    source,
                    column.class(),
                    value,
                    &mut decoded,
                )?;
                if !is_delete && source.is_unchanged(change) {
                    row.action = Action::Update;
                }
            }
            let is_version = self.version == Some(index);
            // An integer version column without a field gets the message's write timestamp.
            let has_default = is_version && path.is_none() && column.kind == SqlColumnKind::Integer;
            let default =
                has_default.then(|| JsonValue::Integer(tuple.message().write_timestamp()));
            let value = value.or(default);

            let convert = |value| column.cell(&value, times.at(field), change.is_some());
            let cell = value.map(convert).transpose()?;
            if (column.is_key || is_version) && matches!(cell, None | Some(Cell::Null)) {
                let error = Error::reject(format!(
                    "the column `{name}` needs a value, and the record has none"
                ));
                return Err(match source.field().filter(|_| cell.is_none() && change.is_none()) {
                    Some(field) => with_unwrapping_advice(error, members, field),
                    None => error,
                });
            }
            row.key.extend(cell.iter().filter(|_| column.is_key).cloned());
            row.cells.push(cell);
        }
        Ok(row)
    }
}

impl Row {
    pub fn size(&self) -> usize {
        let size = |cell: &Cell| match cell {
            Cell::Null => 0,
            Cell::Text(text) | Cell::Json(text) => text.len(),
            Cell::Bytes(bytes) => bytes.len(),
        };
        self.cells.iter().flatten().map(size).sum()
    }

    /// Returns the indexes of the columns that the row has values for.
    pub fn filled(&self) -> impl Iterator<Item = usize> {
        (0..self.cells.len()).filter(|&index| self.cells[index].is_some())
    }
}
