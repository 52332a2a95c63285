//! Sends the rows of one `write_batch` call to the cluster, for `bolt`, and acks or fails each tuple.
//! Rows of the same Cassandra partition go into unlogged batches of limited size, each of which the
//! server applies as a single write. Each row keeps its own timestamp, so the result equals that of
//! separate writes. A row is never delayed to fill a batch.
//!
//! Counter updates and a change stream's deletes are not batched. The deletes for tombstones do not
//! pass through here.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::task::coop::unconstrained;
use xxhash_rust::xxh3::xxh3_64;

use super::bound::BoundValues;
use super::elements::{self, ElementRow};
use super::live_table::PreparedTable;
use super::partial_updates;
use super::row::Row;
use super::server::RequestPermit;
use crate::api::Unacked;
use crate::base::{Result, call_tracker, catch_panic};
use crate::tuple::Record;

/// The size limit of a batch, which is below the size at which servers refuse a batch by default.
const MAX_BATCH_BYTES: usize = 40 << 10;
/// The limit on concurrent senders in one call. The driver's futures are large, so each sender
/// makes one request after another.
const MAX_SENDERS: usize = 256;

/// A row that waits to be sent, and its tuple.
struct PendingRow<T> {
    tuple: Unacked<T>,
    /// The tuples of earlier elements of the same message, whose rows are merged into this one.
    earlier: Vec<Unacked<T>>,
    /// The row's bytes in [`PendingRows::values`].
    bytes_range: Range<usize>,
    /// The hash of the partition key, which is meaningless for counter tables. A collision only
    /// puts rows of different partitions into one batch, which is slower but still correct.
    partition: u64,
    is_delete: bool,
}

impl<T: Record> PendingRow<T> {
    fn ack_or_fail(self, result: Result<()>) {
        self.earlier.into_iter().for_each(|tuple| tuple.ack_or_fail(result.clone()));
        self.tuple.ack_or_fail(result);
    }
}

/// The rows of one call, sorted by Cassandra partition.
struct PendingRows<T> {
    prepared: Arc<PreparedTable>,
    /// The serialized values of all rows.
    values: Vec<u8>,
    unsent: Mutex<VecDeque<PendingRow<T>>>,
    max_batch_bytes: usize,
}

/// Writes the tuples as rows, and acks or fails each tuple. A tuple whose source partition was
/// revoked is dropped unsent.
pub(super) async fn write<T: Serialize + Record>(
    prepared: &Arc<PreparedTable>,
    mut tuples: Vec<Unacked<T>>,
) {
    if prepared.statements.select_key.is_some() {
        tuples = Box::pin(partial_updates::reject_without_row(prepared, tuples)).await;
    }
    if let Some(removed_fields) = &prepared.removed_fields
        && let Err(error) = Box::pin(removed_fields.delete(prepared, &tuples)).await
    {
        return tuples.into_iter().for_each(|tuple| tuple.fail(error.clone()));
    }
    // Once the task's cooperative budget was used up, tokio would poll every completed request
    // without making progress.
    prepared.server.runtime.run(unconstrained(PendingRows::new(prepared, tuples).send_all())).await;
}

impl<T: Serialize + Record> PendingRows<T> {
    /// Serializes the rows. A tuple that cannot be converted is failed at once.
    fn new(prepared: &Arc<PreparedTable>, tuples: Vec<Unacked<T>>) -> Self {
        let mapping = &prepared.mapping;
        let key_length = mapping.table.partition_key().len();
        let mut writes = Vec::with_capacity(tuples.len());
        let mut values = Vec::new();
        let mut add = |ElementRow { row, tuple, earlier }: ElementRow<Unacked<T>>| {
            let start = values.len();
            let is_delete = row.is_delete;
            let bound = prepared.statements.bind(row, &mut values);
            let bytes_range = start..values.len();
            let mut write = PendingRow { tuple, earlier, bytes_range, partition: 0, is_delete };
            if bound.is_err() {
                return write.ack_or_fail(bound);
            }
            write.partition = xxh3_64(BoundValues(&values[start..]).first(key_length));
            writes.push(write);
        };

        // The rows of one message's elements. Counter updates add up, and so are not merged.
        let mut siblings: Vec<(Row, Unacked<T>)> = Vec::new();
        let mut scratch = Vec::new();
        for unacked in tuples {
            let tuple = unacked.tuple();
            let is_of_other_message = |(_, sibling): &(Row, Unacked<T>)| {
                !std::ptr::eq(sibling.tuple().message(), tuple.message())
            };
            if siblings.last().is_some_and(is_of_other_message) {
                let merged = elements::merge(&mapping.table, std::mem::take(&mut siblings));
                merged.into_iter().for_each(&mut add);
            }
            let is_merged = tuple.element().is_some() && !mapping.table.has_counters();

            call_tracker::begin_call(tuple.root_offset());
            let row =
                catch_panic(|| mapping.row(tuple, super::row::view(tuple.record(), &mut scratch)?));
            // In a replay, `rewritten` returns `None` for a row that must not be sent, whose tuple is
            // then acked.
            match row.flatten().map(|row| mapping.rewritten(tuple, row)) {
                Ok(None) => unacked.ack(),
                Ok(Some(row)) if is_merged => siblings.push((row, unacked)),
                Ok(Some(row)) => add(ElementRow { row, tuple: unacked, earlier: Vec::new() }),
                Err(error) => unacked.fail(error),
            }
        }
        call_tracker::begin_call(None);
        elements::merge(&mapping.table, siblings).into_iter().for_each(add);

        // Counter updates are not batched: the rows of a refused batch are sent again, and could be
        // added twice.
        let max_batch_bytes = if mapping.table.has_counters() { 0 } else { MAX_BATCH_BYTES };
        writes.sort_unstable_by_key(|write| (write.partition, write.bytes_range.start));
        Self {
            prepared: prepared.clone(),
            values,
            unsent: Mutex::new(writes.into()),
            max_batch_bytes,
        }
    }

    /// Starts senders as request permits become free, and waits until all rows are sent.
    async fn send_all(self) {
        let mut senders = FuturesUnordered::new();
        while senders.len() < MAX_SENDERS && !self.unsent.lock().is_empty() {
            let mut waiting = pin!(self.prepared.server.request_permit());
            let request_permit = loop {
                tokio::select! {
                    biased;
                    request_permit = &mut waiting => break request_permit,
                    Some(()) = senders.next() => {}
                }
            };
            senders.push(self.send(self.take_batch(Vec::new()), request_permit));
        }
        senders.collect().await
    }

    /// Fills the empty `batch` with the next rows of one partition. It stays empty if no row is
    /// left.
    fn take_batch(&self, mut batch: Vec<PendingRow<T>>) -> Vec<PendingRow<T>> {
        let mut unsent = self.unsent.lock();
        let mut bytes = 0;
        while let Some(write) = unsent.pop_front_if(|next| {
            bytes += next.bytes_range.len();
            batch.first().is_none_or(|first| {
                let are_writes = !first.is_delete && !next.is_delete;
                are_writes && first.partition == next.partition && bytes < self.max_batch_bytes
            })
        }) {
            // The tuple's source partition may have been revoked while the row waited.
            batch.extend(write.tuple.is_live().then_some(write));
        }
        batch
    }

    fn bound(&self, write: &PendingRow<T>) -> BoundValues<'_> {
        BoundValues(&self.values[write.bytes_range.clone()])
    }

    /// Sends `batch`, and then further batches until no row is left. The rows of a refused batch
    /// are sent again one by one.
    async fn send<'a>(
        &'a self,
        mut batch: Vec<PendingRow<T>>,
        mut request_permit: RequestPermit<'a>,
    ) {
        let PreparedTable { server, statements, .. } = &*self.prepared;
        loop {
            let result = match &batch[..] {
                [] => return,
                [only] => Some(self.send_one(only).await),
                several => {
                    let rows = several.iter().map(|write| self.bound(write)).collect();
                    Box::pin(server.write_together(statements, rows)).await
                }
            };
            if let Some(result) = result {
                batch.drain(..).for_each(|write| write.ack_or_fail(result.clone()));
            } else {
                drop(request_permit);
                join_all(batch.drain(..).map(|write| self.send_alone(write))).await;
                request_permit = server.request_permit().await;
            }
            batch = self.take_batch(batch);
        }
    }

    async fn send_alone(&self, write: PendingRow<T>) {
        let _permit = self.prepared.server.request_permit().await;
        let result = self.send_one(&write).await;
        write.ack_or_fail(result);
    }

    async fn send_one(&self, write: &PendingRow<T>) -> Result<()> {
        let PreparedTable { server, statements, .. } = &*self.prepared;
        match write.is_delete {
            true => server.delete(statements, self.bound(write)).await,
            false => server.write(statements, self.bound(write)).await,
        }
    }
}
