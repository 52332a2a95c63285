//! Converts a tuple into a row, and a tombstone into the key of a row. [`Mapping`] chooses the write
//! timestamp, and makes the checks that Cassandra would make, so that local mode, if it has a schema
//! file, rejects the same records as a real cluster. `bolt`, `local_tables`, `batches` and `removed_fields` call it.
//!
//! A tombstone is a message with no value. An absent field leaves its cell *unset*, which keeps the
//! stored value. A null deletes the stored value, unless `on_null` is `skip`. A missing or null key
//! column rejects the record. A change stream's record follows `connectors::changes`, and may be a
//! delete.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use scylla::value::{CqlValue, MaybeUnset};
use serde::Serialize;

use super::convert::{convert, size};
use super::render::render;
use super::settings::{Settings, WriteTime};
use super::table::{Column, Role, Table, TableName};
use super::tombstone_key::TombstoneKey;
use crate::api::Context;
use crate::api::replay_hooks::{Columns, ReplayHooks};
use crate::base::{Error, ErrorKind, Result};
use crate::connectors::changes::{self, ChangeRules, ColumnSource, Coverage};
use crate::records::View;
use crate::records::avro::BytesAs;
use crate::records::change::{Change, Operation};
use crate::records::fields::{FieldRules, StoredAs};
use crate::records::json::names::{is_same_name, is_within};
use crate::records::json::time::TimeReader;
use crate::records::json::{
    FieldPath, JsonMember, JsonValue, find_member, require_a_column, with_unwrapping_advice,
};
use crate::tuple::{Message, Record, Tuple};

/// Cassandra's limit on the bytes of a partition key, and of the clustering columns.
const LONGEST_KEY: usize = 65_535;
/// The size limit of a row. Above 16 MiB by default, Cassandra drops the connection.
const LARGEST_ROW: usize = 15 << 20;

/// The value for one column: unset, null or a value.
pub(super) type Cell = MaybeUnset<Option<CqlValue>>;

/// A row to write, or the key of a row to delete.
pub(super) struct Row {
    /// The cells in the order of the table's columns. A delete has only the primary key's cells.
    pub cells: Vec<Cell>,
    /// The write timestamp, in microseconds since the epoch.
    pub timestamp: i64,
    pub is_delete: bool,
}

/// Returns the record as JSON, with bytes in hexadecimal.
pub(super) fn view<'a, T: Serialize + Record>(
    record: &'a T,
    scratch: &'a mut Vec<u8>,
) -> Result<View<'a>> {
    View::of_part(record, &|_| true, BytesAs::Hexadecimal, scratch)
}

/// Where each column of a table gets its value.
pub(super) struct Mapping {
    pub table: Table,
    pub name: TableName,
    /// For each column, the path from the `columns` setting. `None` means the field of the same
    /// name.
    paths: Vec<Option<FieldPath>>,
    write_time: WriteTime,
    /// The last timestamp used under `timestamp = "now"`.
    last_now: AtomicI64,
    writes_nulls: bool,
    pub changes: ChangeRules,
    coverage: Coverage,
    replay_hooks: Option<Arc<dyn ReplayHooks>>,
    rules: Arc<FieldRules>,
}

impl Mapping {
    pub fn new(
        name: TableName,
        table: Table,
        settings: &Settings,
        context: &Context,
    ) -> Result<Self> {
        let mut paths = vec![None; table.columns.len()];
        for (column, path) in &settings.columns {
            let names = || table.columns.iter().map(|column| column.name.as_str());
            let index = names().position(|known| known == column);
            let index = index.or_else(|| names().position(|known| is_same_name(known, column)));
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
        Ok(Self {
            table,
            name,
            changes: settings.changes.in_context(context),
            coverage: Coverage::default(),
            paths,
            last_now: AtomicI64::new(0),
            write_time: settings.write_time.clone(),
            writes_nulls: settings.writes_nulls,
            replay_hooks: context.replay_hooks.clone(),
            rules: settings.section.rules.clone(),
        })
    }

    /// Whether a column gets its value from the field with this path, or from a part of it. An empty
    /// path is the whole record.
    pub fn is_filled_from(&self, column: usize, field: &[String]) -> bool {
        match &self.paths[column] {
            Some(path) => is_within(path.names(), field),
            None => {
                field.is_empty()
                    || matches!(field, [name] if is_same_name(name, &self.table.columns[column].name))
            }
        }
    }

    pub fn row<T: Record>(&self, tuple: Tuple<'_, T>, record: View<'_>) -> Result<Row> {
        let members = record.whole().members().unwrap_or_default();
        let times = self.changes.time_reader(tuple);
        let change = self.changes.change_of(tuple);
        if let Some(change) = change {
            self.check_change(change, tuple, &members)?;
        }
        let is_delete = change.is_some_and(|change| change.operation == Operation::Delete);
        let columns = if is_delete { self.table.key() } else { &self.table.columns[..] };
        let cells =
            self.cells(columns, tuple, times, change, |index| self.find(index, tuple, &members));
        let cells = cells.map_err(|error| self.explain(error, tuple, &members))?;
        let sources = self.table.columns.iter().zip(&self.paths);
        let sources = sources.map(|(column, path)| (&*column.name, path.as_ref()));
        require_a_column(tuple, &members, sources)?;
        let timestamp = match &self.write_time {
            WriteTime::Field(path) => {
                let reject =
                    |why: &str| Error::reject(format!("the timestamp field `{path}` {why}"));
                let mut scratch = Vec::new();
                let value = path.find_decoded(tuple, record, &mut scratch)?;
                let value = value.filter(|value| !value.is_null());
                let value = value.ok_or_else(|| reject("is missing or null"))?;
                let instant = times.at(path).instant(&value.text().unwrap_or_default());
                let micros = instant
                    .map_err(|why| reject(&format!("is {value}, which {why}")))?
                    .div_euclid(1000);
                micros.try_into().map_err(|_| reject("is out of range"))?
            }
            _ => self.time_of(tuple.message()),
        };
        Ok(Row { cells, timestamp: self.in_replay(tuple, timestamp), is_delete })
    }

    /// Adds to an error of [`cells`](Self::cells) why the record may lack its key.
    fn explain<T: Record>(
        &self,
        error: Error,
        tuple: Tuple<'_, T>,
        members: &[JsonMember<'_>],
    ) -> Error {
        if self.changes.change_of(tuple).is_some() {
            return changes::explain_tombstone(error, tuple);
        }
        let mut key = (0..self.table.key().len()).map(|index| (index, self.source(index)));
        let missing = key.find_map(|(index, column)| {
            column.field().filter(|_| self.find(index, tuple, members).is_none())
        });
        match missing {
            Some(field) => with_unwrapping_advice(error, members, field),
            None => error,
        }
    }

    fn source(&self, index: usize) -> ColumnSource<'_> {
        let column = &self.table.columns[index];
        ColumnSource {
            name: &column.name,
            path: self.paths[index].as_ref(),
            is_key: column.is_key(),
        }
    }

    fn sources(&self) -> impl Iterator<Item = ColumnSource<'_>> + Clone {
        (0..self.table.columns.len()).map(|index| self.source(index))
    }

    /// Whether the source has left out the value for some column of the table.
    pub fn lacks_values(&self, change: &Change) -> bool {
        !change.unchanged.is_empty() && self.sources().any(|column| column.is_unchanged(change))
    }

    /// Checks that the table and the settings let changes end as the source's rows.
    fn check_change<T>(
        &self,
        change: &Change,
        tuple: Tuple<'_, T>,
        members: &[JsonMember<'_>],
    ) -> Result<()> {
        let why = if self.table.has_counters() {
            "its counters would add up the versions of a row"
        } else if matches!(self.write_time, WriteTime::Field(_)) {
            "`timestamp` names a field, which a delete lacks, and which two changes of a row may share"
        } else {
            self.changes.check(change, tuple, self.sources())?;
            let columns = self.sources().map(|column| (column, false));
            return self.coverage.check(&self.changes, change, members, &self.name, columns);
        };
        Err(Error::fatal(format!(
            "the changes of `{}` cannot be applied to {}, since {why}",
            tuple.topic(),
            self.name
        )))
    }

    /// Returns the key of the row that a tombstone deletes. The message's key is either a JSON or
    /// Avro record with the primary key's fields, or the value of the only key column that no `$`
    /// path fills. Such a path takes its value from the message, and not from a field.
    pub fn key(&self, tombstone: Tuple<'_, Message>) -> Result<Row> {
        let cells = self.key_cells(tombstone).map_err(|error| match error.kind() {
            ErrorKind::Reject => error.context("the tombstone's key names no row"),
            _ => error,
        });
        Ok(Row {
            cells: cells?,
            timestamp: self.in_replay(tombstone, self.time_of(tombstone.message())),
            is_delete: true,
        })
    }

    fn key_cells(&self, tombstone: Tuple<'_, Message>) -> Result<Vec<Cell>> {
        let columns = self.table.key();
        let is_field =
            |index: usize| self.paths[index].as_ref().is_none_or(|path| path.member().is_some());
        let mut fields = (0..columns.len()).filter(|&index| is_field(index));
        let Some(first_field) = fields.next() else {
            let times = self.rules.time_reader(tombstone);
            return self
                .cells(columns, tombstone, times, None, |index| self.find(index, tombstone, &[]));
        };
        let sole_field = fields.next().is_none().then_some(first_field);
        let takes_bytes = sole_field.is_some_and(|index| columns[index].is_blob());
        let key = TombstoneKey::decode(tombstone, &self.rules, takes_bytes)?;
        let members = key.members();
        let times = key.times(tombstone, &self.rules);
        self.cells(columns, tombstone, times, None, |index| match &members {
            Some(members) => self.find(index, tombstone, members),
            None if is_field(index) => sole_field.map(|_| key.value()),
            None => self.find(index, tombstone, &[]),
        })
    }

    /// Adjusts a row or a delete during the replay of a range, so that it replaces what the same
    /// record wrote before, but nothing newer. Returns `None` if nothing should be sent. In any other
    /// run, returns the row unchanged.
    ///
    /// The replay adds a small shift to each timestamp. Records just after the range may have
    /// timestamps within that shift. A dry run notes the cells that those records wrote, and such
    /// cells are left unset here.
    pub fn rewritten<T>(&self, tuple: Tuple<'_, T>, mut row: Row) -> Option<Row> {
        let Some(rewrite) =
            self.replay_hooks.as_ref().and_then(|replay_hooks| replay_hooks.rewrite())
        else {
            return Some(row);
        };
        let key_length = self.table.key().len();
        let key = row.cells[..key_length].iter().map(|cell| match cell {
            Cell::Set(Some(value)) => render(value),
            _ => String::new(),
        });
        let name =
            format!("{}\0{}\0{}", self.name, tuple.partition(), Vec::from_iter(key).join("\0"));
        let hash = xxhash_rust::xxh3::xxh3_64(name.as_bytes());
        if rewrite.is_dry_run {
            let set = (key_length..row.cells.len())
                .filter(|&index| matches!(row.cells[index], Cell::Set(_)));
            let columns: Columns = (!row.is_delete).then(|| set.collect());
            rewrite.note(hash, row.timestamp, columns);
            return None;
        }
        let later_writes = rewrite.writes_within_shift(hash, row.timestamp);
        if row.is_delete && !later_writes.is_empty() {
            return Some(row);
        }
        for columns in later_writes {
            // `None` is a later delete of the row, so nothing is written.
            for index in columns? {
                if let Some(cell) = row.cells.get_mut(index) {
                    *cell = Cell::Unset;
                }
            }
        }
        row.timestamp += rewrite.shift;
        Some(row)
    }

    /// Returns the write timestamp for a message, unless a field supplies it.
    fn time_of(&self, message: &Message) -> i64 {
        match self.write_time {
            // A replay uses the message's timestamp, since the time of the first write is unknown.
            WriteTime::Now if self.replay_hooks.is_none() => {
                // Timestamps must rise even within one microsecond, so that the later row of a key
                // wins.
                let now = Timestamp::now().as_microsecond();
                let next = |last: i64| now.max(last + 1);
                next(self.last_now.update(Relaxed, Relaxed, next))
            }
            _ => message.write_timestamp(),
        }
    }

    /// Lets a replay adjust the write timestamp. Outside a replay, returns `first` unchanged.
    fn in_replay<T>(&self, tuple: Tuple<'_, T>, first: i64) -> i64 {
        let (_, partition, message) = tuple.as_read();
        let partition_and_offset = (partition, message.offset());
        self.replay_hooks
            .as_ref()
            .map_or(first, |replay_hooks| replay_hooks.row_timestamp(partition_and_offset, first))
    }

    fn find<'a, T>(
        &self,
        index: usize,
        tuple: Tuple<'a, T>,
        members: &[JsonMember<'a>],
    ) -> Option<JsonValue<'a>> {
        match &self.paths[index] {
            Some(path) => path.find_in(tuple, members),
            None => find_member(members, &self.table.columns[index].name).map(JsonValue::Json),
        }
    }

    /// Converts and checks the value of each column. `find` returns the value for a column's index.
    /// The loop runs for every cell of every record, so its steps are not separate functions.
    fn cells<'a, T: Record>(
        &self,
        columns: &[Column],
        tuple: Tuple<'_, T>,
        times: TimeReader<'_>,
        change: Option<&Change>,
        find: impl Fn(usize) -> Option<JsonValue<'a>>,
    ) -> Result<Vec<Cell>> {
        let partition_keys =
            columns.iter().filter(|column| column.role == Role::PartitionKey).count();
        let mut partition_bytes = 0;
        let mut clustering_bytes = 0;
        let mut row_bytes = 0;
        // The extra capacity is for the timestamp, which is bound as one more value.
        let mut cells = Vec::with_capacity(columns.len() + 1);
        for (index, column) in columns.iter().enumerate() {
            let reject = |why: &str| Error::reject(format!("column `{}`: {why}", column.name));

            // Find the value. `field` names its origin, for the time formats of single fields.
            let mut scratch = Vec::new();
            let mut decoded = Vec::new();
            let mut found = find(index);
            let mut field: &dyn Display = &column.name;
            if let Some(path) = &self.paths[index] {
                let stored_as = if column.is_blob() {
                    StoredAs::Bytes
                } else {
                    StoredAs::Value(BytesAs::Hexadecimal)
                };
                found = self.rules.storable(path, found, tuple, stored_as, &mut scratch)?;
                field = path;
            }
            if let Some(change) = change {
                let source = self.source(index);
                found = self.changes.column_value(
                    change,
                    tuple,
                    source,
                    column.class(),
                    found,
                    &mut decoded,
                )?;
            }

            // Convert the value. A column outside the primary key may do without one.
            let value = match found {
                Some(value) if !value.is_null() => {
                    convert(&value, &column.kind, times.at(field)).map_err(|why| reject(&why))?
                }
                None if column.is_key() => {
                    return Err(reject(
                        "the column is in the primary key, but its value is missing",
                    ));
                }
                Some(_) if column.is_key() => {
                    return Err(reject("the column is in the primary key, but its value is null"));
                }
                Some(_) if (self.writes_nulls || change.is_some()) && !column.is_counter() => {
                    cells.push(Cell::Set(None));
                    continue;
                }
                _ => {
                    cells.push(Cell::Unset);
                    continue;
                }
            };

            // Check the sizes of the key and of the row so far.
            let bytes = size(&value);
            match column.role {
                // Each part of a composite key also has two bytes of length and an end byte.
                Role::PartitionKey if partition_keys > 1 => partition_bytes += bytes + 3,
                Role::PartitionKey if bytes == 0 => {
                    return Err(reject("a partition key cannot be empty"));
                }
                Role::PartitionKey => partition_bytes += bytes,
                Role::Clustering => clustering_bytes += bytes,
                Role::Static | Role::Regular => {}
            }
            // A list that is not frozen is sent twice: see `ListRemoval`.
            row_bytes += if column.is_unfrozen_list() { 2 * bytes } else { bytes };
            if partition_bytes.max(clustering_bytes) > LONGEST_KEY {
                return Err(reject(&format!(
                    "the value has {bytes} bytes, so the key is over {LONGEST_KEY} bytes"
                )));
            }
            if row_bytes > LARGEST_ROW {
                return Err(reject(&format!(
                    "the value has {bytes} bytes, so the row is over {LARGEST_ROW} bytes"
                )));
            }

            cells.push(Cell::Set(Some(value)));
        }
        Ok(cells)
    }
}
