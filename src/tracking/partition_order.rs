//! Delays tuples for a sink, and releases them in the offset order of their partition.
//!
//! A tuple waits until its root (its source message) and all earlier roots are *ready*: nothing of
//! them is pending, except at sinks that need this order. So no other component can fail such a root,
//! and have it replayed behind later tuples.
//!
//! A partition task's `SinkOrder` has one [`PartitionOrder`] for each sink that must write a
//! partition in order, such as the SQL and Kafka sinks.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::TupleTrees;
use super::blocks::sort_tuples;
use crate::tuple::batch::Batch;

/// The tuples of one partition that wait for their turn at one sink.
pub(crate) struct PartitionOrder {
    /// The stages in which tuples or tombstones come to the sink.
    input_stages: BTreeSet<usize>,
    waiting: Vec<Batch>,
}

impl PartitionOrder {
    pub fn new(input_stages: BTreeSet<usize>) -> Self {
        Self { input_stages, waiting: Vec::new() }
    }

    /// Keeps anchored tuples until a [`release`](Self::release) returns them. `trees` are those of
    /// the batch's stage.
    pub fn hold(&mut self, batch: Batch, trees: &mut TupleTrees) {
        for item in &batch.items {
            trees.note_queued(batch.block.root(item.root), item.attempt);
        }
        self.waiting.push(batch);
    }

    /// Returns the tuples that no other tuple can precede any more, in order.
    pub fn release(&mut self, stages: &mut [TupleTrees]) -> Vec<Batch> {
        if self.waiting.is_empty() {
            return Vec::new();
        }
        let first_unready =
            self.input_stages.iter().map(|&stage| stages[stage].first_unready()).min();
        // A *stage* is the part of the graph from the spout or a stateful bolt to the next stateful bolts.
        // A root's later stages begin only after its tuples of this stage are acked. So a tuple waits
        // for earlier roots in all stages, but for its own root only in its own stage.
        let end_in_all_stages = first_unready.map_or(u64::MAX, |root| root + 1);

        let mut released = Vec::new();
        for batch in &mut self.waiting {
            let trees = &mut stages[batch.stage];
            let end = trees.first_unready().min(end_in_all_stages);
            let count = batch.span(0..batch.block.index(end)).end;
            let ready = batch.items.drain(..count);
            let live =
                ready.filter(|item| trees.is_live(batch.block.root(item.root), item.attempt));
            let items = Vec::from_iter(live);
            if !items.is_empty() {
                released.push(batch.select(items));
            }
        }
        self.waiting.retain(|batch| !batch.items.is_empty());

        released.sort_by_key(|batch| batch.block.first_root);
        let by_block = released.chunk_by(|one, other| Arc::ptr_eq(&one.block, &other.block));
        by_block.flat_map(|batches| sort_tuples(batches.to_vec())).collect()
    }
}
