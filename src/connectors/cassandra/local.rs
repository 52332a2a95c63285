//! The in-memory table that replaces Cassandra in local mode and in tests. It follows Cassandra's
//! rule that each cell keeps the write with the highest timestamp. A large table spills to disk.
//! `local_tables` writes to it. The test driver reads its rows, and local mode saves them at the end as JSON
//! lines in `tables/`.
//!
//! Counters are added up, and a TTL is ignored. Without a schema file there is no primary key, so
//! each record is kept as it arrived, and tombstones are ignored.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::OnceLock;

use bigdecimal::BigDecimal;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::render::{object, order, render};
use super::row::{Cell, Row};
use super::table::{Role, Table, TableName};
use crate::api::replay_hooks::ElementNumber;
use crate::base::spill::{RUN_BYTES, Spill};
use crate::base::{Error, Result};

/// A primary key in sortable form: for each column, its numeric value if any, and its JSON.
type SortableKey = Vec<(Option<BigDecimal>, String)>;

/// The rows of one table, shared by all sinks that write to it.
#[derive(Default)]
pub(crate) struct LocalTable {
    /// Set by the first write that is checked against a schema.
    table: OnceLock<Table>,
    content: Mutex<LocalRows>,
}

/// An estimate of the memory that a row or a cell takes on top of its text.
const OVERHEAD: usize = 160;

#[derive(Default)]
struct LocalRows {
    /// The rows by primary key. Static cells are in a separate row, under the partition key alone.
    rows: BTreeMap<SortableKey, LocalRow>,
    /// The records as they arrived, if there is no schema.
    unchecked: Vec<serde_bytes::ByteBuf>,
    /// The approximate memory used by `rows` and `unchecked`.
    bytes: usize,
    /// Rows that were moved to disk. Each run is sorted by key, and a row may have parts in several
    /// runs.
    spilled_rows: Spill<(Vec<String>, LocalRow)>,
    spilled_unchecked: Spill<serde_bytes::ByteBuf>,
    has_spilled: bool,
}

impl LocalRows {
    fn row(&mut self, key: SortableKey) -> &mut LocalRow {
        self.bytes +=
            2 * OVERHEAD + key.iter().map(|(_, text)| OVERHEAD + text.len()).sum::<usize>();
        self.rows.entry(key).or_default()
    }

    fn spill_if_full(&mut self) -> Result<()> {
        if self.bytes >= RUN_BYTES {
            self.bytes = 0;
            self.has_spilled = true;
            let rows = std::mem::take(&mut self.rows).into_iter();
            self.spilled_rows.push_run(rows.map(|(key, row)| (key_texts(&key), row)))?;
            self.spilled_unchecked.push_run(self.unchecked.drain(..))?;
        }
        Ok(())
    }
}

/// A write timestamp, and the number of the record among its message's elements. The later of two
/// elements wins, as it does in a cluster, for which `elements` merges their rows.
type WriteOrder = (i64, ElementNumber);

/// One row, with the timestamps of its latest write and its latest delete.
#[derive(Clone, Default, Serialize, Deserialize)]
struct LocalRow {
    written: Option<WriteOrder>,
    deleted: Option<WriteOrder>,
    /// By column index, the cell's write timestamp and its JSON, which is `None` for null.
    cells: BTreeMap<usize, (WriteOrder, Option<String>)>,
}

impl LocalRow {
    /// Returns a cell's JSON, unless the cell is null or was deleted.
    fn cell(&self, index: usize) -> Option<&str> {
        let (time, json) = self.cells.get(&index)?;
        json.as_deref().filter(|_| Some(*time) > self.deleted)
    }

    fn put(&mut self, table: &Table, index: usize, mut new: (WriteOrder, Option<String>)) {
        let is_counter = table.columns[index].is_counter();
        if is_counter {
            let number =
                |json: Option<&str>| json.and_then(|json| json.parse::<i64>().ok()).unwrap_or(0);
            new.1 =
                Some(number(self.cell(index)).wrapping_add(number(new.1.as_deref())).to_string());
        }
        // At equal timestamps a null wins, and then the greater value, as in Cassandra.
        let rank = |(time, json): &(WriteOrder, Option<String>)| {
            (*time, json.is_none(), json.as_deref().map(order))
        };
        if is_counter || self.cells.get(&index).is_none_or(|old| rank(&new) > rank(old)) {
            self.cells.insert(index, new);
        }
    }

    /// Merges later writes to the same row into this row.
    fn merge_row(&mut self, table: &Table, later: Self) {
        self.written = self.written.max(later.written);
        self.deleted = self.deleted.max(later.deleted);
        later.cells.into_iter().for_each(|(index, cell)| self.put(table, index, cell));
    }
}

fn key_texts(key: &SortableKey) -> Vec<String> {
    key.iter().map(|(_, text)| text.clone()).collect()
}

fn key_of(table: &Table, row: &Row) -> SortableKey {
    let cells = row.cells[..table.key().len()].iter();
    cells
        .map(
            |cell| {
                if let Cell::Set(Some(value)) = cell { order(&render(value)) } else { order("") }
            },
        )
        .collect()
}

impl LocalTable {
    pub(super) fn write(&self, table: &Table, row: &Row, element: ElementNumber) -> Result<()> {
        let time = (row.timestamp, element);
        self.table.get_or_init(|| table.clone());
        let key = key_of(table, row);
        let mut regular = LocalRow { written: Some(time), ..LocalRow::default() };
        let mut statics = LocalRow::default();
        let mut content = self.content.lock();
        for (index, cell) in row.cells.iter().enumerate().skip(key.len()) {
            let Cell::Set(value) = cell else { continue };
            let column = &table.columns[index];
            // An empty collection that is not frozen has no cells, and reads as null.
            let is_empty =
                |json: &String| column.is_unfrozen_collection() && matches!(&**json, "[]" | "{}");
            let json = value.as_ref().map(render).filter(|json| !is_empty(json));
            content.bytes += OVERHEAD + json.as_ref().map_or(0, String::len);
            let part = if column.role == Role::Static { &mut statics } else { &mut regular };
            part.cells.insert(index, (time, json));
        }
        if !statics.cells.is_empty() {
            content.row(key[..table.partition_key().len()].to_vec()).merge_row(table, statics);
        }
        content.row(key).merge_row(table, regular);
        content.spill_if_full()
    }

    pub(super) fn delete(&self, table: &Table, row: &Row, element: ElementNumber) -> Result<()> {
        let mut content = self.content.lock();
        let deletion = LocalRow { deleted: Some((row.timestamp, element)), ..LocalRow::default() };
        content.row(key_of(table, row)).merge_row(table, deletion);
        content.spill_if_full()
    }

    /// Whether no row has the key of `row`. Once rows are on disk, only a delete in memory shows that.
    pub(super) fn lacks_row(&self, table: &Table, row: &Row) -> bool {
        let content = self.content.lock();
        match content.rows.get(&key_of(table, row)) {
            Some(stored) => stored.written <= stored.deleted,
            None => !content.has_spilled,
        }
    }

    pub(super) fn truncate(&self) {
        *self.content.lock() = LocalRows::default();
    }

    pub(super) fn write_unchecked(&self, record: &[u8]) -> Result<()> {
        let line = record.iter().filter(|byte| !matches!(byte, b'\r' | b'\n')).chain(b"\n");
        let mut content = self.content.lock();
        content.bytes += OVERHEAD + record.len();
        content.unchecked.push(Vec::from_iter(line.copied()).into());
        content.spill_if_full()
    }

    pub fn is_checked(&self) -> bool {
        self.table.get().is_some()
    }

    /// Returns the rows as JSON lines in key order. A missing cell is null.
    pub fn lines(&self) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        self.write_lines(&mut text).map(|()| text)
    }

    fn write_lines(&self, out: &mut impl Write) -> Result<()> {
        let content = self.content.lock();
        content
            .spilled_unchecked
            .items()
            .try_for_each(|line| Ok::<_, Error>(out.write_all(&line?)?))?;
        content.unchecked.iter().try_for_each(|line| out.write_all(line))?;
        let Some(table) = self.table.get() else { return Ok(()) };
        let mut printer = RowPrinter { table, out, row: None, statics: None };
        let in_memory = content.rows.iter().map(|(key, row)| (key_texts(key), row.clone()));
        let rank = |(key, _): &(Vec<String>, LocalRow)| {
            SortableKey::from_iter(key.iter().map(|text| order(text)))
        };
        content.spilled_rows.merge(in_memory, rank, |part| printer.take(part))?;
        printer.finish_row()
    }

    pub(super) fn save(&self, dir: &Path, name: &TableName) -> Result<()> {
        let folder = dir.join("tables");
        let path = folder.join(format!("{name}.jsonl"));
        let save = || -> Result<()> {
            std::fs::create_dir_all(&folder)?;
            let mut file = BufWriter::new(std::fs::File::create(&path)?);
            self.write_lines(&mut file)?;
            Ok(file.flush()?)
        };
        save().map_err(|error| Error::fatal(format!("{}: {error}", path.display())))
    }
}

/// Merges the parts of each row, which arrive in key order, and prints the row.
struct RowPrinter<'a, W> {
    table: &'a Table,
    out: W,
    row: Option<(Vec<String>, LocalRow)>,
    /// The latest row of static cells, which sorts before the other rows of its partition.
    statics: Option<(Vec<String>, LocalRow)>,
}

impl<W: Write> RowPrinter<'_, W> {
    fn take(&mut self, (key, part): (Vec<String>, LocalRow)) -> Result<()> {
        match &mut self.row {
            Some((known, row)) if *known == key => row.merge_row(self.table, part),
            _ => {
                self.finish_row()?;
                self.row = Some((key, part));
            }
        }
        Ok(())
    }

    fn finish_row(&mut self) -> Result<()> {
        let Some((key, row)) = self.row.take() else { return Ok(()) };
        if key.len() < self.table.key().len() {
            self.statics = Some((key, row));
        } else if row.written > row.deleted {
            let statics = self.statics.as_ref().filter(|(partition, _)| key.starts_with(partition));
            let members = self.table.columns.iter().enumerate().map(|(index, column)| {
                let json = match column.role {
                    Role::PartitionKey | Role::Clustering => Some(&*key[index]),
                    Role::Static => statics.and_then(|(_, statics)| statics.cell(index)),
                    Role::Regular => row.cell(index),
                };
                (&*column.name, json)
            });
            writeln!(self.out, "{}", object(members))?;
        }
        Ok(())
    }
}
