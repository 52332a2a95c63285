//! Rejects a change stream's update that leaves out a value as unchanged, if the table has no row with
//! that value. Cassandra would create an incomplete row. `batches` calls this before it writes.
//!
//! Only such updates cost a read. The sink gets each partition of a change stream one call at a time, so
//! all changes before this call have been written, and those within it are looked at here.

use std::collections::HashMap;

use futures::future::join_all;
use serde::Serialize;

use super::live_table::PreparedTable;
use super::row::view;
use crate::api::Unacked;
use crate::base::Result;
use crate::connectors::changes::no_row_error;
use crate::records::change::Operation;
use crate::tuple::{Record, Tuple};

/// Fails the updates that have no row, and returns the other tuples.
pub(super) async fn reject_without_row<T: Serialize + Record>(
    prepared: &PreparedTable,
    tuples: Vec<Unacked<T>>,
) -> Vec<Unacked<T>> {
    let mapping = &prepared.mapping;
    let change_at = |index: usize| mapping.changes.change_of(tuples[index].tuple());
    let is_partial = |index: &usize| {
        change_at(*index).is_some_and(|change| {
            change.operation == Operation::Update && mapping.lacks_values(change)
        })
    };
    let partial = Vec::from_iter((0..tuples.len()).filter(is_partial));
    if partial.is_empty() {
        return tuples;
    }

    // For each row, the last change that writes or deletes all of it, and whether that is a delete.
    let row_at =
        |index: usize| (tuples[index].tuple().topic(), tuples[index].tuple().message().key());
    let mut last_whole = HashMap::new();
    for index in 0..tuples.len() {
        if let Some(change) = change_at(index) {
            let is_delete = change.operation == Operation::Delete;
            if is_delete || !mapping.lacks_values(change) {
                last_whole.insert(row_at(index), (index, is_delete));
            }
        }
    }
    let checks = partial.iter().map(|&index| {
        let whole = last_whole.get(&row_at(index)).copied();
        let tuple = tuples[index].tuple();
        async move {
            match whole {
                Some((earlier, true)) if earlier < index => Err(no_row_error()),
                Some(_) => Ok(()),
                None => require_stored_row(prepared, tuple).await,
            }
        }
    });
    let results = join_all(Vec::from_iter(checks)).await;

    let mut results = HashMap::<_, _>::from_iter(partial.into_iter().zip(results));
    let mut kept = Vec::with_capacity(tuples.len());
    for (index, tuple) in tuples.into_iter().enumerate() {
        match results.remove(&index) {
            Some(Err(error)) => tuple.fail(error),
            _ => kept.push(tuple),
        }
    }
    kept
}

async fn require_stored_row<T: Serialize + Record>(
    prepared: &PreparedTable,
    tuple: Tuple<'_, T>,
) -> Result<()> {
    let PreparedTable { server, mapping, statements, .. } = prepared;
    let Some(select) = &statements.select_key else { return Ok(()) };
    let row = mapping.row(tuple, view(tuple.record(), &mut Vec::new())?)?;
    let _permit = server.request_permit().await;
    let stored = server.select_row(select, &row.cells[..mapping.table.key().len()]).await?;
    if stored.is_empty() { Err(no_row_error()) } else { Ok(()) }
}
