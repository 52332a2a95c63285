//! A table in local mode and in tests: the newest write of each cell wins.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;

use bigdecimal::BigDecimal;
use parking_lot::Mutex;
use scylla::value::CqlValue;

use super::render::{object, order, render};
use super::row::{Cell, Row};
use super::table::{Role, Table, TableName};
use crate::component::{Error, Result};

type Key = Vec<(Option<BigDecimal>, String)>;

/// Sinks that write to one table share it.
#[derive(Default)]
pub(crate) struct LocalTable {
    /// Set by the first write that is checked against a schema.
    table: OnceLock<Table>,
    /// Static cells are in a row of their own, under the partition key alone.
    rows: Mutex<BTreeMap<Key, Stored>>,
    /// Without a schema, each record as it came.
    unchecked: Mutex<Vec<u8>>,
}

#[derive(Default)]
struct Stored {
    written: Option<i64>,
    deleted: Option<i64>,
    /// By column: the timestamp, and the JSON unless it is null.
    cells: BTreeMap<usize, (i64, Option<String>)>,
}

impl Stored {
    fn cell(&self, index: usize) -> Option<&str> {
        let (time, json) = self.cells.get(&index)?;
        json.as_deref().filter(|_| Some(*time) > self.deleted)
    }
}

fn key_of(table: &Table, row: &Row) -> Key {
    let cells = row.cells[..table.key().len()].iter();
    cells
        .map(
            |cell| {
                if let Cell::Set(Some(value)) = cell { order(&render(value)) } else { order("") }
            },
        )
        .collect()
}

fn partition_length(table: &Table) -> usize {
    table.columns.iter().filter(|column| column.role == Role::PartitionKey).count()
}

impl LocalTable {
    pub(super) fn write(&self, table: &Table, row: &Row) {
        self.table.get_or_init(|| table.clone());
        let (key, mut rows) = (key_of(table, row), self.rows.lock());
        let stored = rows.entry(key.clone()).or_default();
        stored.written = stored.written.max(Some(row.timestamp));
        for (index, cell) in row.cells.iter().enumerate().skip(key.len()) {
            let Cell::Set(value) = cell else { continue };
            let column = &table.columns[index];
            let length =
                if column.role == Role::Static { partition_length(table) } else { key.len() };
            let stored = rows.entry(key[..length].to_vec()).or_default();
            let mut new = (row.timestamp, value.as_ref().map(render));
            if let Some(CqlValue::Counter(step)) = value {
                let sum: i64 = stored.cell(index).and_then(|sum| sum.parse().ok()).unwrap_or(0);
                new.1 = Some(sum.wrapping_add(step.0).to_string());
            }
            // An empty collection that is not frozen has no cells, and reads as null.
            new.1.take_if(|json| column.is_unfrozen_collection() && matches!(&**json, "[]" | "{}"));
            // In a tie a delete wins, and then the greater value.
            let rank = |(time, json): &(i64, Option<String>)| {
                (*time, json.is_none(), json.as_deref().map(order))
            };
            if column.is_counter()
                || stored.cells.get(&index).is_none_or(|old| rank(&new) > rank(old))
            {
                stored.cells.insert(index, new);
            }
        }
    }

    pub(super) fn delete(&self, table: &Table, row: &Row) {
        let mut rows = self.rows.lock();
        let stored = rows.entry(key_of(table, row)).or_default();
        stored.deleted = stored.deleted.max(Some(row.timestamp));
    }

    pub(super) fn write_unchecked(&self, record: &[u8]) {
        let line = record.iter().filter(|byte| !matches!(byte, b'\r' | b'\n')).chain(b"\n");
        self.unchecked.lock().extend(line);
    }

    pub fn is_checked(&self) -> bool {
        self.table.get().is_some()
    }

    /// Lines of JSON in the order of their keys, with null for a cell that is not there.
    pub fn lines(&self) -> Vec<u8> {
        let (mut text, rows) = (self.unchecked.lock().clone(), self.rows.lock());
        for (key, stored) in rows.iter().filter(|(_, stored)| stored.written > stored.deleted) {
            let Some(table) = self.table.get() else { break };
            let statics = rows.get(&key[..partition_length(table)]);
            let members = table.columns.iter().enumerate().map(|(index, column)| {
                let json = match column.role {
                    Role::PartitionKey | Role::Clustering => Some(&*key[index].1),
                    Role::Static => statics.and_then(|statics| statics.cell(index)),
                    Role::Regular => stored.cell(index),
                };
                (&*column.name, json)
            });
            text.extend(object(members).bytes().chain(*b"\n"));
        }
        text
    }

    pub(super) fn save(&self, dir: &Path, name: &TableName) -> Result<()> {
        let (folder, lines) = (dir.join("tables"), self.lines());
        let path = folder.join(format!("{name}.jsonl"));
        let saved = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, lines));
        saved.map_err(|error| Error::fatal(format!("{}: {error}", path.display())))
    }
}
