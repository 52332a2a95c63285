//! Rows of one Cassandra partition go together, as an unlogged batch, which is one write to the server.
//! Each keeps its own timestamp, so the result is that of single writes. No row waits for company.

use std::pin::pin;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use scylla::serialize::value::SerializeValue;
use scylla::serialize::writers::CellWriter;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::row::{Cell, Mapping, Row};
use super::server::{Server, Statements, Turn};
use super::table::Role;
use crate::component::{Record, Unacked, catch_panic, whereabouts};
use crate::json::View;

/// Below the size at which servers refuse a batch by default.
const MOST_BYTES: usize = 40 << 10;

struct Write<T> {
    tuple: Unacked<T>,
    values: Vec<Cell>,
    /// Rows of different partitions in one batch would be slower, but still right.
    partition: u64,
    bytes: usize,
}

pub(super) async fn write<T: Serialize + Record>(
    server: &Server,
    statements: &Statements,
    mapping: &Mapping,
    tuples: Vec<Unacked<T>>,
) {
    let mut writes = prepare(statements, mapping, tuples);
    writes.sort_by_key(|write| write.partition);
    let mut writes = writes.into_iter().peekable();
    // A counter must not be sent twice, as it is after a batch is refused.
    let most_bytes = if mapping.table.has_counters() { 0 } else { MOST_BYTES };
    let batches = std::iter::from_fn(move || {
        let first = writes.next()?;
        let (partition, mut bytes, mut batch) = (first.partition, first.bytes, vec![first]);
        batch.extend(std::iter::from_fn(|| {
            writes.next_if(|next| {
                bytes += next.bytes;
                next.partition == partition && bytes < most_bytes
            })
        }));
        Some(batch)
    });
    let mut sending = FuturesUnordered::new();
    for batch in batches {
        let mut waiting = pin!(server.turn());
        let turn = loop {
            tokio::select! {
                biased;
                turn = &mut waiting => break turn,
                Some(()) = sending.next() => {}
            }
        };
        sending.push(send(server, statements, batch, turn));
    }
    sending.collect().await
}

/// Fails the tuples that make no row.
fn prepare<T: Serialize + Record>(
    statements: &Statements,
    mapping: &Mapping,
    tuples: Vec<Unacked<T>>,
) -> Vec<Write<T>> {
    let (mut writes, mut scratch) = (Vec::with_capacity(tuples.len()), Vec::new());
    for unacked in tuples {
        let tuple = unacked.tuple();
        whereabouts::take_up(tuple.suspect());
        match catch_panic(|| mapping.row(tuple, View::of(tuple.record(), &mut scratch)?)).flatten()
        {
            Ok(row) => writes.push(Write {
                tuple: unacked,
                partition: hash_partition_key(mapping, &row, &mut scratch),
                bytes: row.size(),
                values: statements.values(row),
            }),
            Err(error) => unacked.fail(error),
        }
    }
    whereabouts::take_up(None);
    writes
}

async fn send<T: Record>(
    server: &Server,
    statements: &Statements,
    mut batch: Vec<Write<T>>,
    turn: Turn<'_>,
) {
    // Its partition may have left while it waited.
    batch.retain(|write| write.tuple.is_live());
    let result = match &batch[..] {
        [] => return,
        [only] => Some(server.write(statements, &only.values).await),
        several => {
            let values = several.iter().map(|write| &write.values[..]).collect();
            Box::pin(server.write_together(statements, values)).await
        }
    };
    drop(turn);
    if let Some(result) = result {
        return batch.into_iter().for_each(|write| write.tuple.settle(result.clone()));
    }
    let alone = |Write::<T> { tuple, values, .. }| async move {
        let _turn = server.turn().await;
        tuple.settle(server.write(statements, &values).await);
    };
    join_all(batch.into_iter().map(alone)).await;
}

fn hash_partition_key(mapping: &Mapping, row: &Row, bytes: &mut Vec<u8>) -> u64 {
    bytes.clear();
    for (column, cell) in mapping.table.columns.iter().zip(&row.cells) {
        if column.role == Role::PartitionKey {
            drop(cell.serialize(&column.kind, CellWriter::new(bytes)));
        }
    }
    xxh3_64(bytes)
}
