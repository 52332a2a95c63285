//! Rows of one Cassandra partition go together, as an unlogged batch, which is one write to the server.
//! Each keeps its own timestamp, so the result is that of single writes. No row waits for company.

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

use super::bound::Bound;
use super::live_table::Prepared;
use super::server::Turn;
use crate::api::Unacked;
use crate::base::{call_tracker, catch_panic};
use crate::tuple::Record;

/// Below the size at which servers refuse a batch by default.
const MOST_BYTES: usize = 40 << 10;
/// For one call. The driver's futures are large, so each is used for one request after another.
const MOST_SENDERS: usize = 256;

struct Write<T> {
    tuple: Unacked<T>,
    /// Where it is in the outbox's values.
    place: Range<usize>,
    /// A hash, which means nothing for counters. Rows of different partitions in one batch would
    /// be slower, but still right.
    partition: u64,
}

/// The rows of one call.
struct Outbox<T> {
    to: Arc<Prepared>,
    values: Vec<u8>,
    unsent: Mutex<VecDeque<Write<T>>>,
    most_bytes: usize,
}

pub(super) async fn write<T: Serialize + Record>(to: &Arc<Prepared>, tuples: Vec<Unacked<T>>) {
    if let Some(removed_fields) = &to.removed_fields
        && let Err(error) = Box::pin(removed_fields.delete(to, &tuples)).await
    {
        return tuples.into_iter().for_each(|tuple| tuple.fail(error.clone()));
    }
    // Past its budget, tokio would have every answered request polled in vain.
    to.server.runtime.run(unconstrained(Outbox::new(to, tuples).send_all())).await;
}

impl<T: Serialize + Record> Outbox<T> {
    /// Fails the tuples that make no row.
    fn new(to: &Arc<Prepared>, tuples: Vec<Unacked<T>>) -> Self {
        let mapping = &to.mapping;
        let key_length = mapping.table.partition_key().len();
        let mut writes = Vec::with_capacity(tuples.len());
        let mut values = Vec::new();
        let mut scratch = Vec::new();
        for unacked in tuples {
            let tuple = unacked.tuple();
            let start = values.len();
            call_tracker::begin_call(tuple.root_offset());
            let row =
                catch_panic(|| mapping.row(tuple, super::row::view(tuple.record(), &mut scratch)?));
            let row = row.flatten().map(|row| mapping.rewritten(tuple, row, false));
            match row
                .and_then(|row| row.map(|row| to.statements.bind(row, &mut values)).transpose())
            {
                Ok(None) => unacked.ack(),
                Ok(Some(())) => {
                    let partition = xxh3_64(Bound(&values[start..]).first(key_length));
                    writes.push(Write { tuple: unacked, place: start..values.len(), partition });
                }
                Err(error) => unacked.fail(error),
            }
        }
        call_tracker::begin_call(None);
        // Counters go alone: after a batch is refused, they would be sent twice.
        let most_bytes = if mapping.table.has_counters() { 0 } else { MOST_BYTES };
        writes.sort_unstable_by_key(|write| (write.partition, write.place.start));
        Self { to: to.clone(), values, unsent: Mutex::new(writes.into()), most_bytes }
    }

    async fn send_all(self) {
        let mut senders = FuturesUnordered::new();
        while senders.len() < MOST_SENDERS && !self.unsent.lock().is_empty() {
            let mut waiting = pin!(self.to.server.turn());
            let turn = loop {
                tokio::select! {
                    biased;
                    turn = &mut waiting => break turn,
                    Some(()) = senders.next() => {}
                }
            };
            senders.push(self.send(self.take_batch(Vec::new()), turn));
        }
        senders.collect().await
    }

    /// Fills an empty batch, unless no row is left.
    fn take_batch(&self, mut batch: Vec<Write<T>>) -> Vec<Write<T>> {
        let mut unsent = self.unsent.lock();
        let mut bytes = 0;
        while let Some(write) = unsent.pop_front_if(|next| {
            bytes += next.place.len();
            batch
                .first()
                .is_none_or(|first| first.partition == next.partition && bytes < self.most_bytes)
        }) {
            // Its partition may have left while it waited.
            batch.extend(write.tuple.is_live().then_some(write));
        }
        batch
    }

    fn bound(&self, write: &Write<T>) -> Bound<'_> {
        Bound(&self.values[write.place.clone()])
    }

    /// Sends this batch, and then others until none is left.
    async fn send<'a>(&'a self, mut batch: Vec<Write<T>>, mut turn: Turn<'a>) {
        let Prepared { server, statements, .. } = &*self.to;
        loop {
            let result = match &batch[..] {
                [] => return,
                [only] => Some(server.write(statements, self.bound(only)).await),
                several => {
                    let rows = several.iter().map(|write| self.bound(write)).collect();
                    Box::pin(server.write_together(statements, rows)).await
                }
            };
            if let Some(result) = result {
                batch.drain(..).for_each(|write| write.tuple.ack_or_fail(result.clone()));
            } else {
                drop(turn);
                join_all(batch.drain(..).map(|write| self.send_alone(write))).await;
                turn = server.turn().await;
            }
            batch = self.take_batch(batch);
        }
    }

    async fn send_alone(&self, write: Write<T>) {
        let Prepared { server, statements, .. } = &*self.to;
        let _turn = server.turn().await;
        let result = server.write(statements, self.bound(&write)).await;
        write.tuple.ack_or_fail(result);
    }
}
