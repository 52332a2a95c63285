//! From a tuple to the cells of a row, with the checks that Cassandra would make.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use scylla::value::{CqlValue, MaybeUnset};
use serde::Serialize;

use super::convert::{convert, size};
use super::render::render;
use super::settings::{Settings, WriteTime};
use super::table::{Column, Role, Table};
use crate::avro::BytesAs;
use crate::component::rerun::{Columns, Rerun};
use crate::component::{Context, Error, Message, Record, Result, Tuple};
use crate::json::{Field, FieldPath, Json, Value, View, time};

const LONGEST_KEY: usize = 65_535;
/// Under Cassandra's default of 16 MiB, past which it drops the connection.
const LARGEST_ROW: usize = 15 << 20;

/// Unset, null or a value.
pub(super) type Cell = MaybeUnset<Option<CqlValue>>;

pub(super) struct Row {
    /// In the order of the table's columns. A delete has only the key's.
    pub cells: Vec<Cell>,
    /// Microseconds since the epoch.
    pub timestamp: i64,
}

pub(super) fn view<'a, T: Serialize + Record>(
    record: &'a T,
    scratch: &'a mut Vec<u8>,
) -> Result<View<'a>> {
    View::of_part(record, &|_| true, BytesAs::Hexadecimal, scratch)
}

/// Where each column of a table gets its value.
pub(super) struct Mapping {
    pub table: Table,
    table_name: String,
    /// By column. `None` means the field of the same name.
    paths: Vec<Option<FieldPath>>,
    /// By column, whether any row has had a value for it.
    was_filled: Vec<AtomicBool>,
    write_time: WriteTime,
    last_now: AtomicI64,
    writes_nulls: bool,
    rerun: Option<Arc<dyn Rerun>>,
}

impl Mapping {
    pub fn new(table: Table, settings: &Settings, context: &Context) -> Result<Self> {
        let name = &settings.table;
        let mut paths = vec![None; table.columns.len()];
        for (column, path) in &settings.columns {
            let names = || table.columns.iter().map(|column| column.name.as_str());
            let index = names().position(|known| known == column);
            let index =
                index.or_else(|| names().position(|known| known.eq_ignore_ascii_case(column)));
            let index = index.ok_or_else(|| {
                let known = names().collect::<Vec<_>>().join(", ");
                settings
                    .section
                    .error("columns", format!("names `{column}`, but {name} has: {known}"))
            })?;
            paths[index] = Some(path.clone());
        }
        if table.has_counters() && !settings.allows_counters {
            return Err(settings.section.error(
                "table",
                "has counters, to which a crash or a retry would add again. For exact sums, write \
                 `totals` to a `bigint` column. To accept that, set `counters = \"at-least-once\"`",
            ));
        }
        if table.has_counters() && settings.ttl_seconds.is_some() {
            return Err(settings
                .section
                .error("ttl", format!("is not for counters, as in {name}")));
        }
        let (write_time, writes_nulls) = (settings.write_time.clone(), settings.writes_nulls);
        let was_filled = paths.iter().map(|_| AtomicBool::new(false)).collect();
        Ok(Self {
            table,
            table_name: name.to_string(),
            paths,
            last_now: AtomicI64::new(0),
            was_filled,
            write_time,
            writes_nulls,
            rerun: context.rerun.clone(),
        })
    }

    /// Whether a column gets its value from the field with this path, or from a part of it.
    pub fn is_filled_from(&self, column: usize, field: &[String]) -> bool {
        match &self.paths[column] {
            Some(path) => path.names().is_some_and(|names| names.starts_with(field)),
            None => {
                matches!(field, [name] if name.eq_ignore_ascii_case(&self.table.columns[column].name))
            }
        }
    }

    /// Paths in `columns` that no row so far has had, and that may be misspelt.
    pub fn unused_paths(&self) -> impl Iterator<Item = &FieldPath> {
        // A replay may have only the records that lack something.
        let has_rows =
            self.rerun.is_none() && self.was_filled.iter().any(|filled| filled.load(Relaxed));
        let columns = self.paths.iter().zip(&self.was_filled);
        columns
            .filter(move |(_, filled)| has_rows && !filled.load(Relaxed))
            .filter_map(|(path, _)| path.as_ref())
    }

    pub fn row<T>(&self, tuple: Tuple<'_, T>, record: View<'_>) -> Result<Row> {
        let members = record.whole().members().unwrap_or_default();
        let cells = self.cells(&self.table.columns, |index| self.find(index, tuple, &members))?;
        let timestamp = match &self.write_time {
            WriteTime::Field(path) => {
                let value = path.find_with(tuple, |name| member(&members, name));
                let text = value.and_then(|value| value.text());
                let time = text.and_then(|text| time::from_text_or_epoch(&text, &TimeZone::UTC));
                let bad = || {
                    Error::reject(format!("the timestamp field `{path}` is not {}", time::FORMS))
                };
                time.ok_or_else(bad)?.as_microsecond()
            }
            _ => self.time_of(tuple.message()),
        };
        Ok(Row { cells, timestamp: self.in_replay(tuple, timestamp) })
    }

    /// The row that a tombstone deletes. Its key is a JSON object with the primary key's fields,
    /// or else the value of the one key column that no `$` path fills.
    pub fn key(&self, tombstone: Tuple<'_, Message>) -> Result<Row> {
        let key = tombstone.message().key();
        let object = key.and_then(|key| Json::parse(key.to_vec()).ok());
        let members = object.as_ref().and_then(|object| object.view().whole().members());
        // A JSON serializer puts quotes around a key.
        let quoted = key.and_then(Field::parse).filter(|json| json.is_string());
        let whole = quoted.map(Value::Json).or(key.map(Value::Bytes));
        let columns = self.table.key();
        let is_field =
            |index: usize| self.paths[index].as_ref().is_none_or(|p| p.member().is_some());
        let is_sole_field = (0..columns.len()).filter(|&index| is_field(index)).count() == 1;
        let cells = self.cells(columns, |index| match &members {
            Some(members) => self.find(index, tombstone, members),
            None if is_field(index) => whole.clone().filter(|_| is_sole_field),
            None => self.find(index, tombstone, &[]),
        });
        let cells = cells.map_err(|error| error.context("the tombstone's key names no row"))?;
        Ok(Row { cells, timestamp: self.in_replay(tombstone, self.time_of(tombstone.message())) })
    }

    /// In a replay of a range, makes a row or a delete replace what its record wrote before, and nothing
    /// newer. `None` if it is not to be sent.
    pub fn rewritten<T>(&self, tuple: Tuple<'_, T>, mut row: Row, is_delete: bool) -> Option<Row> {
        let Some(rewrite) = self.rerun.as_ref().and_then(|rerun| rerun.rewrite()) else {
            return Some(row);
        };
        let key_length = self.table.key().len();
        let key = row.cells[..key_length].iter().map(|cell| match cell {
            Cell::Set(Some(value)) => render(value),
            _ => String::new(),
        });
        let name = format!(
            "{}\0{}\0{}",
            self.table_name,
            tuple.partition(),
            Vec::from_iter(key).join("\0")
        );
        let hash = xxhash_rust::xxh3::xxh3_64(name.as_bytes());
        if rewrite.only_notes {
            let set = (key_length..row.cells.len())
                .filter(|&index| matches!(row.cells[index], Cell::Set(_)));
            let columns: Columns = (!is_delete).then(|| set.collect());
            rewrite.note(hash, row.timestamp, columns);
            return None;
        }
        let later_writes = rewrite.overtaken(hash, row.timestamp);
        if is_delete && !later_writes.is_empty() {
            return Some(row);
        }
        for columns in later_writes {
            for index in columns? {
                row.cells.get_mut(index).into_iter().for_each(|cell| *cell = Cell::Unset);
            }
        }
        row.timestamp += rewrite.shift;
        Some(row)
    }

    fn time_of(&self, message: &Message) -> i64 {
        match self.write_time {
            // A replay cannot know when the first write was, only that it came after the message.
            WriteTime::Now if self.rerun.is_none() => {
                // Several rows are made in a microsecond, and of two for one key the later must win.
                let now = Timestamp::now().as_microsecond();
                let next = |last: i64| now.max(last + 1);
                next(self.last_now.update(Relaxed, Relaxed, next))
            }
            _ => message.write_timestamp(),
        }
    }

    fn in_replay<T>(&self, tuple: Tuple<'_, T>, first: i64) -> i64 {
        let (_, partition, message) = tuple.carrier();
        let place = (partition, message.offset());
        self.rerun.as_ref().map_or(first, |rerun| rerun.row_timestamp(place, first))
    }

    fn find<'a, T>(
        &self,
        index: usize,
        tuple: Tuple<'a, T>,
        members: &[(Cow<'a, str>, Field<'a>)],
    ) -> Option<Value<'a>> {
        if let Some(path) = &self.paths[index] {
            return path.find_with(tuple, |name| member(members, name));
        }
        // CQL turns `userId` into `userid`.
        let name = &self.table.columns[index].name;
        let alike = || members.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name)).map(|m| m.1);
        member(members, name).or_else(alike).map(Value::Json)
    }

    fn cells<'a>(
        &self,
        columns: &[Column],
        find: impl Fn(usize) -> Option<Value<'a>>,
    ) -> Result<Vec<Cell>> {
        let partition_keys =
            columns.iter().filter(|column| column.role == Role::PartitionKey).count();
        let (mut partition_bytes, mut clustering_bytes, mut row_bytes) = (0, 0, 0);
        // The spare place is for the timestamp.
        let mut cells = Vec::with_capacity(columns.len() + 1);
        for (index, column) in columns.iter().enumerate() {
            let reject = |why: &str| Error::reject(format!("column `{}`: {why}", column.name));
            let value = match find(index) {
                None if column.is_key() => {
                    return Err(reject("it is in the primary key, but is missing"));
                }
                Some(value) if value.is_null() && column.is_key() => {
                    return Err(reject("it is in the primary key, but is null"));
                }
                Some(value) if !value.is_null() => {
                    convert(&value, &column.kind).map_err(|why| reject(&why))?
                }
                found => {
                    let is_null = found.is_some() && self.writes_nulls && !column.is_counter();
                    cells.push(if is_null { Cell::Set(None) } else { Cell::Unset });
                    continue;
                }
            };
            let bytes = size(&value);
            match column.role {
                Role::PartitionKey if partition_keys > 1 => partition_bytes += bytes + 3,
                Role::PartitionKey if bytes == 0 => {
                    return Err(reject("a partition key cannot be empty"));
                }
                Role::PartitionKey => partition_bytes += bytes,
                Role::Clustering => clustering_bytes += bytes,
                Role::Static | Role::Regular => {}
            }
            // A write sends such a list twice.
            row_bytes += if column.is_unfrozen_list() { 2 * bytes } else { bytes };
            if partition_bytes.max(clustering_bytes) > LONGEST_KEY {
                return Err(reject(&format!(
                    "with its {bytes} bytes, the key is over {LONGEST_KEY}"
                )));
            }
            if row_bytes > LARGEST_ROW {
                return Err(reject(&format!(
                    "with its {bytes} bytes, the row is over {LARGEST_ROW}"
                )));
            }
            if !self.was_filled[index].load(Relaxed) {
                self.was_filled[index].store(true, Relaxed);
            }
            cells.push(Cell::Set(Some(value)));
        }
        Ok(cells)
    }
}

fn member<'a>(members: &[(Cow<'a, str>, Field<'a>)], name: &str) -> Option<Field<'a>> {
    members.iter().rfind(|(key, _)| key == name).map(|&(_, value)| value)
}
