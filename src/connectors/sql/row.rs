//! From a record to the cells of a row. The server converts them, but for times and bytes.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use jiff::tz::TimeZone;
use serde::Serialize;

use super::settings::Settings;
use crate::avro::BytesAs;
use crate::json::{Field, FieldPath, Value, View, time};
use crate::{Error, Record, Result, Tuple};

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
    Time,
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
}

pub(super) fn view<'a, T: Serialize + Record>(
    record: &'a T,
    scratch: &'a mut Vec<u8>,
) -> Result<View<'a>> {
    View::of_part(record, &|_| true, BytesAs::Hexadecimal, scratch)
}

impl Mapping {
    pub fn new(mut columns: Vec<Column>, settings: &Settings) -> Result<Self> {
        let (section, table) = (&settings.section, settings.table.join("."));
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
        Ok(Self { table: settings.table.clone(), columns, version, paths })
    }

    pub fn row<T>(self: Arc<Self>, tuple: Tuple<'_, T>, record: View<'_>) -> Result<Row> {
        let members = record
            .whole()
            .members()
            .ok_or_else(|| Error::reject("the record is no object, and so makes no row"))?;
        let named =
            |name: &str| members.iter().rfind(|(own, _)| own == name).map(|&(_, field)| field);
        let mut row = Row {
            cells: Vec::with_capacity(self.columns.len()),
            key: Vec::new(),
            mapping: self.clone(),
        };
        for (index, (column, path)) in self.columns.iter().zip(&self.paths).enumerate() {
            let name = &column.name;
            let value = match path {
                Some(path) => path.find_with(tuple, named),
                // PostgreSQL makes lower case of a name that is not quoted.
                None => named(name)
                    .or_else(|| {
                        Some(members.iter().rfind(|(own, _)| own.eq_ignore_ascii_case(name))?.1)
                    })
                    .map(Value::Json),
            };
            let is_version = self.version == Some(index);
            let value = value.or((is_version && path.is_none() && column.kind == Kind::Integer)
                .then(|| Value::Integer(tuple.message().write_timestamp())));
            let convert = |value| {
                cell(column.kind, &value).ok_or_else(|| {
                    Error::reject(format!("`{name}` is {value}, which is no {}", column.sql_type))
                })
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

fn cell(kind: Kind, value: &Value<'_>) -> Option<Cell> {
    let text = || value.text().map(Cow::into_owned);
    Some(match (kind, value) {
        _ if value.is_null() => Cell::Null,
        (Kind::Binary, _) => Cell::Bytes(value.bytes()?),
        (Kind::Json, Value::Json(field)) => Cell::Json(field.0.to_owned()),
        // A key or a header can be any text, and must not end its place in a batch.
        (Kind::Json, _) => Cell::Json(match text()? {
            json if Field::parse(json.as_bytes()).is_some() => json,
            other => serde_json::Value::from(other).to_string(),
        }),
        // The usual "for ever" is a day beyond what jiff holds.
        (Kind::Time, _) if text()?.starts_with("9999-12-3") => {
            Cell::Text(text()?.trim_end_matches('Z').to_owned())
        }
        // Sessions are in UTC. Words such as "now" would differ on a replay.
        (Kind::Time, _) => Cell::Text(
            time::from_text_or_epoch(&text()?, &TimeZone::UTC)?
                .strftime("%Y-%m-%d %H:%M:%S%.6f")
                .to_string(),
        ),
        (Kind::Integer, Value::Json(field)) if matches!(field.0, "true" | "false") => {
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
        (Kind::Other, Value::Json(field)) if field.0.starts_with(['[', '{']) => {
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
    let (mut groups, mut last) = (Vec::<Vec<&Row>>::new(), HashMap::new());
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
