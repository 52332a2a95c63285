//! From a record to the cells of a row. The server converts them, but for times and bytes.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;

use super::settings::Settings;
use crate::base::{Error, Result};
use crate::records::View;
use crate::records::avro::BytesAs;
use crate::records::fields::{FieldRules, StoredAs};
use crate::records::json::time::TimeReader;
use crate::records::json::{FieldPath, JsonField, JsonValue, find_member, time};
use crate::tuple::{Record, Tuple};

pub(super) struct Column {
    pub name: String,
    /// As the server writes it in a statement.
    pub sql_type: String,
    pub kind: Kind,
    pub is_key: bool,
    /// It takes a value only with a new row.
    pub is_fixed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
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

#[derive(PartialEq, Eq, Hash, Clone)]
pub(super) enum Cell {
    Null,
    Text(String),
    Json(String),
    Bytes(Vec<u8>),
}

pub(super) struct Row {
    /// By column; none where the field is absent.
    pub cells: Vec<Option<Cell>>,
    key: Vec<Cell>,
    /// The columns that the table had when the row was made.
    pub mapping: Arc<Mapping>,
}

pub(super) struct Mapping {
    pub table: Vec<String>,
    pub columns: Vec<Column>,
    pub version: Option<usize>,
    paths: Vec<Option<FieldPath>>,
    rules: Arc<FieldRules>,
}

pub(super) fn view<'a, T: Serialize + Record>(
    record: &'a T,
    scratch: &'a mut Vec<u8>,
) -> Result<View<'a>> {
    View::of_part(record, &|_| true, BytesAs::Hexadecimal, scratch)
}

impl Mapping {
    pub fn new(mut columns: Vec<Column>, settings: &Settings) -> Result<Self> {
        let section = &settings.section;
        let table = settings.table.join(".");
        if columns.is_empty() {
            return Err(Error::fatal(format!(
                "{} has no table `{table}` that this user can see; create it, and mind the case of its name",
                settings.place
            )));
        }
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
            table: settings.table.clone(),
            columns,
            version,
            paths,
            rules: section.rules.clone(),
        })
    }

    pub fn row<T: Record>(self: Arc<Self>, tuple: Tuple<'_, T>, record: View<'_>) -> Result<Row> {
        let members = record
            .whole()
            .members()
            .ok_or_else(|| Error::reject("the record is no object, and so makes no row"))?;
        let times = self.rules.time_reader(tuple);
        let mut row = Row {
            cells: Vec::with_capacity(self.columns.len()),
            key: Vec::new(),
            mapping: self.clone(),
        };
        for (index, (column, path)) in self.columns.iter().zip(&self.paths).enumerate() {
            let name = &column.name;
            let mut scratch = Vec::new();
            let output = if column.kind == Kind::Binary {
                StoredAs::Bytes
            } else {
                StoredAs::Value(BytesAs::Hexadecimal)
            };
            let (value, field): (_, &dyn Display) = match path {
                Some(path) => (
                    self.rules.storable(
                        path,
                        path.find_in(tuple, &members),
                        tuple,
                        output,
                        &mut scratch,
                    )?,
                    path,
                ),
                None => (find_member(&members, name).map(JsonValue::Json), name),
            };
            let is_version = self.version == Some(index);
            let value = value.or((is_version && path.is_none() && column.kind == Kind::Integer)
                .then(|| JsonValue::Integer(tuple.message().write_timestamp())));
            let convert = |value| {
                let misfit =
                    |why: String| Error::reject(format!("`{name}` is {value}, which {why}"));
                let cell = match time_cell(column.kind, &value, times.at(field)).map_err(misfit)? {
                    None => cell(column.kind, &value),
                    time => time,
                };
                cell.ok_or_else(|| misfit(format!("is no {}", column.sql_type)))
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

/// `None` where the server is to read the value. The error is a phrase to put after the value.
fn time_cell(
    kind: Kind,
    value: &JsonValue<'_>,
    times: TimeReader<'_>,
) -> Result<Option<Cell>, String> {
    const TIMESTAMP: &str = "%Y-%m-%d %H:%M:%S%.6f";
    let is_time = matches!(kind, Kind::Instant | Kind::LocalTime | Kind::Date | Kind::TimeOfDay);
    let Some(text) = (is_time && !value.is_null()).then(|| value.text()).flatten() else {
        return Ok(None);
    };
    // The server gets no other words, since "now" would differ on a replay and 06/05/2024 by its settings.
    let (nanos, pattern) = match kind {
        Kind::Date if matches!(&*text, "infinity" | "-infinity") => return Ok(None),
        Kind::Date => (times.local(&text)?, "%Y-%m-%d"),
        // Sessions are in UTC.
        Kind::Instant => (times.instant(&text)?, TIMESTAMP),
        Kind::LocalTime => (times.local(&text)?, TIMESTAMP),
        _ => match times.time_of_day(&text) {
            // MySQL's times may be longer than a day.
            Err(_) if text.contains(':') => return Ok(None),
            read => (read?, "%H:%M:%S%.6f"),
        },
    };
    let civil = time::civil(nanos).ok_or("is beyond the year 9999")?;
    Ok(Some(Cell::Text(civil.strftime(pattern).to_string())))
}

fn cell(kind: Kind, value: &JsonValue<'_>) -> Option<Cell> {
    let text = || value.text().map(Cow::into_owned);
    Some(match (kind, value) {
        _ if value.is_null() => Cell::Null,
        (Kind::Binary, _) => Cell::Bytes(value.bytes()?),
        (Kind::Json, JsonValue::Json(field)) => Cell::Json(field.0.to_owned()),
        // A key or a header can be any text, and must not end its place in a batch.
        (Kind::Json, _) => Cell::Json(match text()? {
            json if JsonField::parse(json.as_bytes()).is_some() => json,
            other => serde_json::Value::from(other).to_string(),
        }),
        (Kind::Integer, JsonValue::Json(field)) if matches!(field.0, "true" | "false") => {
            Cell::Text(u8::from(field.0 == "true").to_string())
        }
        // PostgreSQL would refuse 1.0, and MySQL would round 1.5.
        (Kind::Integer, _) => {
            let text = text()?;
            let whole = text
                .split_once('.')
                .filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'))
                .map_or(&*text, |(whole, _)| whole);
            Cell::Text(whole.parse::<i128>().ok()?.to_string())
        }
        (Kind::Other, JsonValue::Json(field)) if field.0.starts_with(['[', '{']) => {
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

    /// The indexes of the columns that it fills.
    pub fn filled(&self) -> impl Iterator<Item = usize> {
        (0..self.cells.len()).filter(|&index| self.cells[index].is_some())
    }
}

/// Groups rows that fill the same columns, and keeps those of one key in their order.
pub(super) fn statements(rows: &[Row]) -> Vec<Vec<&Row>> {
    let mut groups = Vec::<Vec<&Row>>::new();
    let mut last = HashMap::new();
    for row in rows {
        let earliest = last.entry(&row.key).or_insert(0);
        *earliest = (*earliest..groups.len())
            .find(|&group| groups[group][0].filled().eq(row.filled()))
            .unwrap_or(groups.len());
        groups.resize_with(groups.len().max(*earliest + 1), Vec::new);
        groups[*earliest].push(row);
    }
    groups
}
