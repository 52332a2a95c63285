//! Holds tuples back from a sink until it can have them in offset order, and no retry can send them again.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Trees;
use super::roots::in_order;
use crate::tuple::batch::Batch;

pub(crate) struct PartitionOrder {
    /// The stages in which tuples or tombstones come to the sink.
    stages: BTreeSet<usize>,
    waiting: Vec<Batch>,
}

impl PartitionOrder {
    pub fn new(stages: BTreeSet<usize>) -> Self {
        Self { stages, waiting: Vec::new() }
    }

    /// Takes tuples that are anchored already.
    pub fn hold(&mut self, batch: Batch, trees: &mut Trees) {
        batch
            .items
            .iter()
            .for_each(|item| trees.line_up(batch.block.root(item.root), item.attempt));
        self.waiting.push(batch);
    }

    /// The tuples that no other can precede any more, in order. `trees` are those of all stages.
    pub fn release(&mut self, trees: &mut [Trees]) -> Vec<Batch> {
        if self.waiting.is_empty() {
            return Vec::new();
        }
        let first_unready = self.stages.iter().map(|&stage| trees[stage].first_unready()).min();
        let mut free = Vec::new();
        for batch in &mut self.waiting {
            // A root's later stages begin only after this tuple is acked, so it does not wait for those.
            let own = &mut trees[batch.stage];
            let end = own.first_unready().min(first_unready.map_or(u64::MAX, |root| root + 1));
            let count = batch.span(0..batch.block.index(end)).end;
            let block = &batch.block;
            let live = batch
                .items
                .drain(..count)
                .filter(|item| own.is_live(block.root(item.root), item.attempt));
            let items = Vec::from_iter(live);
            free.extend((!items.is_empty()).then(|| batch.select(items)));
        }
        self.waiting.retain(|batch| !batch.items.is_empty());
        free.sort_by_key(|batch| batch.block.first_root);
        let by_block = free.chunk_by(|one, other| Arc::ptr_eq(&one.block, &other.block));
        by_block.flat_map(|batches| in_order(batches.to_vec())).collect()
    }
}
