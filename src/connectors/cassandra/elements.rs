//! Makes the later of two elements of one message win, if they write the same cell.
//!
//! All elements of a message have its write timestamp, and at equal timestamps Cassandra keeps the
//! greater value. So `batches` has the rows of one primary key merged into one before it sends them.
//! The engine passes all elements of a message in one call for this purpose.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use super::render::render;
use super::row::{Cell, Row};
use super::table::{Role, Table};

/// The row of an element.
pub(super) struct ElementRow<T> {
    pub row: Row,
    pub tuple: T,
    /// The tuples of earlier elements whose rows were merged into this one.
    pub earlier: Vec<T>,
}

/// Merges the rows of one message's elements, which must be in order, so that no two write the same
/// cell at the same timestamp.
pub(super) fn merge<T>(table: &Table, rows: Vec<(Row, T)>) -> Vec<ElementRow<T>> {
    let mut merged: Vec<ElementRow<T>> = Vec::with_capacity(rows.len());
    let mut index_of_key = HashMap::new();
    let mut written_statics = HashSet::new();
    for (mut row, tuple) in rows.into_iter().rev() {
        let key = Vec::from_iter(row.cells[..table.key().len()].iter().map(text_of));
        // The rows of a partition share its static cells.
        for (index, cell) in row.cells.iter_mut().enumerate() {
            if table.columns[index].role == Role::Static && matches!(cell, Cell::Set(_)) {
                let partition = key[..table.partition_key().len()].to_vec();
                if !written_statics.insert((row.timestamp, partition, index)) {
                    *cell = Cell::Unset;
                }
            }
        }
        match index_of_key.entry((row.timestamp, key)) {
            Entry::Vacant(entry) => {
                entry.insert(merged.len());
                merged.push(ElementRow { row, tuple, earlier: Vec::new() });
            }
            Entry::Occupied(entry) => {
                let later = &mut merged[*entry.get()];
                fill_from_earlier(table, &mut later.row, row);
                later.earlier.push(tuple);
            }
        }
    }
    merged.reverse();
    merged
}

/// Gives the cells that `later` leaves unset the values that they have after `earlier`.
fn fill_from_earlier(table: &Table, later: &mut Row, earlier: Row) {
    // A delete has only the cells of the key, which are all set.
    let mut earlier_cells = earlier.cells.into_iter();
    for (cell, column) in later.cells.iter_mut().zip(&table.columns) {
        let deleted = if column.role == Role::Regular { Cell::Set(None) } else { Cell::Unset };
        let before = earlier_cells.next().unwrap_or(deleted);
        if matches!(cell, Cell::Unset) {
            *cell = before;
        }
    }
}

fn text_of(cell: &Cell) -> String {
    match cell {
        Cell::Set(Some(value)) => render(value),
        _ => String::new(),
    }
}
