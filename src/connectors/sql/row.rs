//! Converts a record into a row for the SQL sink. Most values are passed on as text for the server to
//! convert. Times, bytes and integers are converted here, so that PostgreSQL and MySQL read them
//! alike.
//!
//! `SqlWriter` converts each record with a `Mapping`, and groups the rows with `statements`. An
//! absent field leaves its column out of the statement, while a JSON `null` writes `NULL`. A record
//! without a value for a key column or the version column is rejected. A change stream's record follows
//! `connectors::changes`, and may be another [`Action`] than an upsert.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;

use super::settings::Settings;
use crate::base::{Error, Result};
use crate::connectors::changes::{self, ChangeRules, ColumnClass, ColumnSource};
use crate::connectors::tombstone_key::TombstoneKey;
use crate::records::View;
use crate::records::avro::BytesAs;
use crate::records::change::Operation;
use crate::records::fields::{FieldRules, StoredAs};
use crate::records::json::time::TimeReader;
use crate::records::json::{
    FieldPath, JsonField, JsonMember, JsonValue, find_member, require_a_column, time,
};
use crate::tuple::{Message, Record, Tuple};

/// A column of the table, as the server describes it.
pub(super) struct Column {
    pub name: String,
    /// The type as it is written in SQL.
    pub sql_type: String,
    pub kind: SqlColumnKind,
    pub is_key: bool,
    /// Whether the column can be set only on insert, as an identity column that is `GENERATED
    /// ALWAYS`.
    pub is_fixed: bool,
}

impl Column {
    fn class(&self) -> ColumnClass {
        const FRACTIONS: [&str; 6] = ["numeric", "decimal", "real", "double", "float", "money"];
        match self.kind {
            SqlColumnKind::Json => ColumnClass::Document,
            SqlColumnKind::Binary => ColumnClass::Bytes,
            SqlColumnKind::Integer => ColumnClass::Number,
            _ if FRACTIONS.iter().any(|name| self.sql_type.starts_with(name)) => {
                ColumnClass::Number
            }
            _ => ColumnClass::Other,
        }
    }
}

/// The groups of column types that need different conversions.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SqlColumnKind {
    Text,
    Integer,
    Json,
    Binary,
    /// A timestamp that the server keeps in UTC.
    Instant,
    /// A timestamp without a zone.
    LocalTime,
    Date,
    TimeOfDay,
    Other,
}

/// The value for one column.
#[derive(PartialEq, Eq, Hash, Clone)]
pub(super) enum Cell {
    Null,
    Text(String),
    Json(String),
    Bytes(Vec<u8>),
}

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
    pub columns: Vec<Column>,
    /// The index of the version column.
    pub version: Option<usize>,
    /// For each column, the path from the `columns` setting. `None` means the field of the same
    /// name.
    paths: Vec<Option<FieldPath>>,
    changes: ChangeRules,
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
            (column, ColumnSource { name: &column.name, path: path.as_ref() })
        })
    }

    /// Converts a record. Rejects it if a value does not fit its column, or a key column has no
    /// value.
    pub fn row<T: Record>(self: Arc<Self>, tuple: Tuple<'_, T>, record: View<'_>) -> Result<Row> {
        let members = record.whole().members().ok_or_else(|| {
            Error::reject("the record is not an object, so it cannot be written as a row")
        })?;
        let times = self.rules.time_reader(tuple);
        let change = self.changes.change_of(tuple);
        if let Some(change) = change {
            let key = self.sources().filter(|(column, _)| column.is_key).map(|(_, source)| source);
            self.changes.check_key(change, tuple, key)?;
        }
        let is_delete = change.is_some_and(|change| change.operation == Operation::Delete);
        let action = if is_delete { Action::Delete } else { Action::Upsert };
        let row = self.convert(action, tuple, &members, times)?;
        // The version column has a default.
        let sources = self.sources().enumerate().filter(|(index, _)| self.version != Some(*index));
        let sources = sources.map(|(_, (column, source))| (&*column.name, source.path));
        require_a_column(tuple, &members, sources)?;
        Ok(row)
    }

    /// Returns the delete of the row that a tombstone's key names.
    pub fn row_of_tombstone(self: Arc<Self>, tombstone: Tuple<'_, Message>) -> Result<Row> {
        let key = TombstoneKey::decode(tombstone, &self.rules, false)?;
        let members = key.members().unwrap_or_default();
        let times = key.times(tombstone, &self.rules);
        let row = self.convert(Action::Delete, tombstone, &members, times);
        row.map_err(|error| error.context("the tombstone's key names no row"))
    }

    /// Converts the value of each column, or for a delete of each key column.
    fn convert<'a, T: Record>(
        self: &Arc<Self>,
        action: Action,
        tuple: Tuple<'a, T>,
        members: &[JsonMember<'a>],
        times: TimeReader<'_>,
    ) -> Result<Row> {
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
                if column.is_key {
                    changes::check_unmasked(name, value.as_ref(), &self.rules)?;
                }
                value = changes::column_value(
                    change,
                    tuple,
                    source,
                    column.class(),
                    value,
                    &mut decoded,
                )?;
                if !is_delete && source.is_among(&change.unchanged) {
                    row.action = Action::Update;
                }
            }
            let is_version = self.version == Some(index);
            // An integer version column without a field gets the message's write timestamp.
            let has_default = is_version && path.is_none() && column.kind == SqlColumnKind::Integer;
            let default =
                has_default.then(|| JsonValue::Integer(tuple.message().write_timestamp()));
            let value = value.or(default);

            let convert = |value| {
                let mismatch =
                    |why: String| Error::reject(format!("`{name}` is {value}, which {why}"));
                let cell =
                    match time_cell(column.kind, &value, times.at(field)).map_err(mismatch)? {
                        None => cell(column.kind, &value),
                        time => time,
                    };
                cell.ok_or_else(|| mismatch(format!("is not a valid {}", column.sql_type)))
            };
            let cell = value.map(convert).transpose()?;
            if (column.is_key || is_version) && matches!(cell, None | Some(Cell::Null)) {
                return Err(Error::reject(format!(
                    "the column `{name}` needs a value, and the record has none"
                )));
            }
            row.key.extend(cell.iter().filter(|_| column.is_key).cloned());
            row.cells.push(cell);
        }
        Ok(row)
    }
}

/// Converts a value for a date or time column. Returns `None` if the value should be passed on
/// unchanged. The error is a phrase to put after the value.
fn time_cell(
    kind: SqlColumnKind,
    value: &JsonValue<'_>,
    times: TimeReader<'_>,
) -> Result<Option<Cell>, String> {
    const TIMESTAMP: &str = "%Y-%m-%d %H:%M:%S%.6f";
    let is_time = matches!(
        kind,
        SqlColumnKind::Instant
            | SqlColumnKind::LocalTime
            | SqlColumnKind::Date
            | SqlColumnKind::TimeOfDay
    );
    let Some(text) = (is_time && !value.is_null()).then(|| value.text()).flatten() else {
        return Ok(None);
    };
    // Other text is never left to the server: "now" would differ in a replay, and the meaning of
    // 06/05/2024 depends on the server's settings.
    let (nanos, pattern) = match kind {
        SqlColumnKind::Date if matches!(&*text, "infinity" | "-infinity") => return Ok(None),
        SqlColumnKind::Date => (times.local(&text)?, "%Y-%m-%d"),
        // Sessions are in UTC.
        SqlColumnKind::Instant => (times.instant(&text)?, TIMESTAMP),
        SqlColumnKind::LocalTime => (times.local(&text)?, TIMESTAMP),
        _ => match times.time_of_day(&text) {
            // MySQL's times may be longer than a day.
            Err(_) if text.contains(':') => return Ok(None),
            read => (read?, "%H:%M:%S%.6f"),
        },
    };
    let civil = time::civil(nanos).ok_or("is beyond the year 9999")?;
    Ok(Some(Cell::Text(civil.strftime(pattern).to_string())))
}

/// Converts any other value. Returns `None` if the value does not fit the column.
fn cell(kind: SqlColumnKind, value: &JsonValue<'_>) -> Option<Cell> {
    let text = || value.text().map(Cow::into_owned);
    Some(match (kind, value) {
        _ if value.is_null() => Cell::Null,
        (SqlColumnKind::Binary, _) => Cell::Bytes(value.bytes()?),
        (SqlColumnKind::Json, JsonValue::Json(field)) => Cell::Json(field.0.to_owned()),
        // A key or a header can be any text. Unless it is valid JSON it is quoted, so that it
        // cannot break the batch's JSON.
        (SqlColumnKind::Json, _) => Cell::Json(match text()? {
            json if JsonField::parse(json.as_bytes()).is_some() => json,
            other => serde_json::Value::from(other).to_string(),
        }),
        (SqlColumnKind::Integer, JsonValue::Json(field)) if matches!(field.0, "true" | "false") => {
            Cell::Text(u8::from(field.0 == "true").to_string())
        }
        // PostgreSQL would refuse 1.0, and MySQL would round 1.5.
        (SqlColumnKind::Integer, _) => {
            let text = text()?;
            let whole = text
                .split_once('.')
                .filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'))
                .map_or(&*text, |(whole, _)| whole);
            Cell::Text(whole.parse::<i128>().ok()?.to_string())
        }
        (SqlColumnKind::Other, JsonValue::Json(field)) if field.0.starts_with(['[', '{']) => {
            Cell::Json(field.0.to_owned())
        }
        _ => Cell::Text(text()?),
    })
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
