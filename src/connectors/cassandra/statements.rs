//! Builds and prepares the CQL statements that write and delete the rows of one table. `live_table`
//! prepares them again when the columns change, and `server` executes them.
//!
//! The statements bind their write timestamp, so a statement may be repeated without harm. Two cases
//! differ: a list that is not frozen needs a `ListRemoval` for that, and a repeated counter update
//! adds again.

use std::fmt::Display;

use scylla::serialize::value::SerializeValue;
use scylla::serialize::writers::CellWriter;
use scylla::statement::Consistency;
use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlValue;

use super::row::{Cell, Row};
use super::server::CassandraSession;
use super::settings::Settings;
use super::table::{Column, Role, Table, TableName, key_condition, quote};
use crate::base::{Error, Result};

/// The prepared statements for one table.
pub(super) struct Statements {
    pub write: PreparedStatement,
    pub delete: PreparedStatement,
    /// Finds whether a row exists. It is prepared only if the sink may get changes.
    pub select_key: Option<PreparedStatement>,
    /// The removals for lists that are not frozen. Each write is sent in one batch with them.
    pub list_removals: Vec<ListRemoval>,
    /// For a counter table, the number of key columns. Its `UPDATE` binds the key last, and has no
    /// timestamp.
    pub counter_key_length: Option<usize>,
}

/// Removes a row's elements from its stored lists, at the row's own timestamp, so that a repeated
/// write does not duplicate them.
///
/// Setting a list clears only the elements with lower timestamps, so the same write twice would
/// leave each element twice. For `list = list - ?`, the server reads the stored elements and deletes
/// those that match, which wins a tie. The elements that the same batch adds are new, and stay.
pub(super) struct ListRemoval {
    pub statement: PreparedStatement,
    /// The indexes of the write's values that this statement binds.
    pub values: Vec<usize>,
}

impl Statements {
    /// Appends a row's serialized values to `values`, in the order that the write statement binds
    /// them, or for a delete the delete statement.
    pub fn bind(&self, mut row: Row, values: &mut Vec<u8>) -> Result<()> {
        let timestamp = Cell::Set(Some(CqlValue::BigInt(row.timestamp)));
        match (row.is_delete, self.counter_key_length) {
            (false, Some(length)) => row.cells.rotate_left(length),
            (false, None) => row.cells.push(timestamp),
            (true, Some(_)) => {}
            (true, None) => row.cells.insert(0, timestamp),
        }
        let statement = if row.is_delete { &self.delete } else { &self.write };
        for (cell, column) in row.cells.iter().zip(statement.get_variable_col_specs().iter()) {
            cell.serialize(column.typ(), CellWriter::new(values)).map_err(table_has_changed)?;
        }
        Ok(())
    }
}

pub(super) fn table_has_changed(error: impl Display) -> Error {
    Error::fatal(format!("{error}. If the table has changed, start the worker again"))
}

impl CassandraSession {
    /// Prepares the statements that write and delete the rows of `table`.
    pub async fn prepare(
        &self,
        name: &TableName,
        table: &Table,
        settings: &Settings,
    ) -> Result<Statements> {
        let join = |columns: &[Column], separator, form: fn(String) -> String| {
            columns
                .iter()
                .map(|column| form(quote(&column.name)))
                .collect::<Vec<_>>()
                .join(separator)
        };
        let name = name.quoted();
        let key = table.key();
        let row = key_condition(key);
        let (write, delete) = if table.has_counters() {
            let sums = join(&table.columns[key.len()..], ", ", |column| {
                format!("{column} = {column} + ?")
            });
            (
                format!("UPDATE {name} SET {sums} WHERE {row}"),
                format!("DELETE FROM {name} WHERE {row}"),
            )
        } else {
            let names = join(&table.columns, ", ", |column| column);
            let marks = join(&table.columns, ", ", |_| "?".to_owned());
            let ttl = settings.ttl_seconds.map(|ttl| format!(" AND TTL {ttl}")).unwrap_or_default();
            (
                format!("INSERT INTO {name} ({names}) VALUES ({marks}) USING TIMESTAMP ?{ttl}"),
                format!("DELETE FROM {name} USING TIMESTAMP ? WHERE {row}"),
            )
        };
        let mut write = self.prepare_one(&write).await?;
        let mut delete = self.prepare_one(&delete).await?;
        for statement in [&mut write, &mut delete] {
            statement.set_consistency(settings.consistency);
            statement.set_is_idempotent(!table.has_counters());
        }
        let mut select_key = None;
        if settings.changes.gets_changes() {
            let text = format!("SELECT {} FROM {name} WHERE {row}", quote(&key[0].name));
            let select = select_key.insert(self.prepare_one(&text).await?);
            select.set_is_idempotent(true);
            // `ANY` is only for writes.
            select.set_consistency(match settings.consistency {
                Consistency::Any => Consistency::One,
                other => other,
            });
        }
        let list_removals = self.prepare_list_removals(table, &name).await?;
        Ok(Statements {
            write,
            delete,
            select_key,
            list_removals,
            counter_key_length: table.has_counters().then_some(key.len()),
        })
    }

    /// Prepares one removal for regular lists and one for static lists. They are separate because
    /// Cassandra refuses clustering columns in an update of only static columns.
    async fn prepare_list_removals(&self, table: &Table, name: &str) -> Result<Vec<ListRemoval>> {
        let mut removals = Vec::new();
        for (role, key) in [(Role::Regular, table.key()), (Role::Static, table.partition_key())] {
            let is_list = |&index: &usize| {
                table.columns[index].role == role && table.columns[index].is_unfrozen_list()
            };
            let lists = Vec::from_iter((0..table.columns.len()).filter(is_list));
            if lists.is_empty() {
                continue;
            }
            let changes = lists
                .iter()
                .map(|&index| format!("{0} = {0} - ?", quote(&table.columns[index].name)));
            let changes = Vec::from_iter(changes).join(", ");
            let row = key_condition(key);
            let statement = self
                .prepare_one(&format!("UPDATE {name} USING TIMESTAMP ? SET {changes} WHERE {row}"))
                .await?;
            let timestamp = table.columns.len();
            let values = [timestamp].into_iter().chain(lists).chain(0..key.len()).collect();
            removals.push(ListRemoval { statement, values });
        }
        Ok(removals)
    }
}
