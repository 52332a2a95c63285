//! Tracks the tuple trees of one partition, as Storm's acker does, but by counting tuples inside the
//! partition task. A tree is all tuples that derive from one message, its *root*. It is *sealed* once
//! neither it nor an earlier tree can fail.
//!
//! The partition task admits blocks here. Its dispatcher anchors each tuple that leaves the task and
//! acks the tuple when it is back. Its checkpointer settles the roots whose trees are sealed.
//! [`crate::tracking`] explains these terms.

use std::ops::Range;
use std::sync::Arc;

use super::blocks::InFlightBlocks;
use super::{InFlightBlock, NodeId, RootAtNode, TupleTrees};
use crate::tuple::batch::{Batch, Block, Item};

/// The roots of one partition that are not settled. Roots are numbered from 0 in the order of
/// admission, and a tick counts as a root.
pub(crate) struct TupleTracker {
    /// The blocks of those roots, with what their tuples have left at each node.
    pub blocks: InFlightBlocks,
    /// The open trees, indexed by stage.
    pub stages: Vec<TupleTrees>,
    /// Every root below this number is settled.
    settled: u64,
}

impl TupleTracker {
    /// `stages` is one more than the number of stateful nodes in the topology, including dedups.
    pub fn new(stages: usize) -> Self {
        Self {
            blocks: InFlightBlocks::default(),
            stages: (0..stages).map(|_| TupleTrees::default()).collect(),
            settled: 0,
        }
    }

    /// Numbers the roots of the next block, and opens their trees in stage 0.
    pub fn admit(&mut self, mut block: Block) -> Arc<Block> {
        block.first_root = self.admitted();
        let block = Arc::new(block);
        self.blocks.push(block.clone());
        self.stages[0].open_up_to(block.end_root());
        block
    }

    /// Returns how many roots have been admitted.
    pub fn admitted(&self) -> u64 {
        self.stages[0].end()
    }

    /// Returns the first root that is not settled.
    pub fn settled(&self) -> u64 {
        self.settled
    }

    /// Returns whether a tuple belongs to the newest attempt of an open tree.
    pub fn is_live(&mut self, batch: &Batch, item: Item) -> bool {
        self.stages[batch.stage].is_live(batch.block.root(item.root), item.attempt)
    }

    /// Removes the tuples of failed attempts from a batch.
    pub fn retain_live(&mut self, batch: &mut Batch) {
        let trees = &mut self.stages[batch.stage];
        let Some(first) = batch.items.first() else { return };
        if !trees.are_all_live_from(batch.block.root(first.root)) {
            batch.items.retain(|item| trees.is_live(batch.block.root(item.root), item.attempt));
        }
    }

    /// Keeps the trees of these tuples open until each tuple is [acked](Self::ack).
    pub fn anchor(&mut self, batch: &Batch) {
        let trees = &mut self.stages[batch.stage];
        for item in &batch.items {
            trees.anchor(batch.block.root(item.root), item.attempt);
        }
    }

    /// Acks anchored tuples, and removes the tuples of failed attempts from the batch.
    pub fn ack(&mut self, batch: &mut Batch) {
        let trees = &mut self.stages[batch.stage];
        batch.items.retain(|item| trees.ack(batch.block.root(item.root), item.attempt));
    }

    /// Ends the attempt that a tuple belongs to, and forgets all that the attempt left behind.
    /// Returns the next attempt, or `None` if this attempt had already ended. The tree stays open
    /// until the replay begins.
    pub fn fail(&mut self, batch: &Batch, item: Item) -> Option<u32> {
        let stage = batch.stage;
        let root = batch.block.root(item.root);
        let next_attempt = self.stages[stage].fail(root, item.attempt)?;
        batch.block.attempts.lock().insert((stage, item.root), next_attempt);
        self.blocks.containing(root).forget_attempt(stage, item.root);
        Some(next_attempt)
    }

    /// Keeps tuples that have reached a buffering node, or that a sink has acked, until their roots
    /// are settled.
    pub fn buffer(&mut self, node: NodeId, batch: Batch) {
        if let Some(first) = batch.items.first() {
            self.blocks.containing(batch.block.root(first.root)).buffer(node, batch);
        }
    }

    /// Records that `node` has dropped `items` of `batch` on purpose, so that the commit can list
    /// them.
    pub fn note_dropped(&mut self, node: NodeId, batch: &Batch, items: &[Item]) {
        for item in items {
            let root = batch.block.root(item.root);
            if self.stages[batch.stage].is_live(root, item.attempt) {
                let at = RootAtNode { root: item.root, stage: batch.stage, node };
                self.blocks.containing(root).dropped.push(at);
            }
        }
    }

    /// Seals the finished trees of every stage. Returns the first root with a tree that is not sealed.
    pub fn seal(&mut self) -> u64 {
        self.stages.iter_mut().map(TupleTrees::seal).min().unwrap_or(0)
    }

    /// Returns the unsettled roots below `end`, as blocks with ranges of indexes.
    pub fn unsettled_below(&self, end: u64) -> impl Iterator<Item = (&InFlightBlock, Range<u32>)> {
        self.blocks.ranges(self.settled..end)
    }

    /// Settles the roots below `end`. The caller must have checked that they are sealed and that
    /// their state is durable. `visit` sees each of their blocks with a range of indexes. A block
    /// whose roots are all settled is then dropped, which frees its memory.
    pub fn settle(&mut self, end: u64, visit: impl FnMut(&mut InFlightBlock, Range<u32>)) {
        self.blocks.settle(self.settled..end, visit);
        self.settled = end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tracking::fixtures::{batch, block};

    const SINK: NodeId = 1;

    #[test]
    fn an_unacked_tuple_keeps_its_own_and_later_roots_from_sealing() {
        let mut tracker = TupleTracker::new(1);
        let block = tracker.admit(block(10..13));
        let mut second = batch(&block, [1]);

        tracker.anchor(&second);
        assert_eq!(tracker.seal(), 1);

        tracker.ack(&mut second);
        assert_eq!(tracker.seal(), 3);
    }

    #[test]
    fn a_failure_discards_the_buffered_tuples_and_late_acks_of_its_attempt() {
        let mut tracker = TupleTracker::new(1);
        let block = tracker.admit(block(0..2));
        let mut tuples = batch(&block, 0..2);
        tracker.buffer(SINK, tuples.clone());
        tracker.anchor(&tuples);

        assert_eq!(tracker.fail(&tuples, tuples.items[0]), Some(1));
        assert_eq!(tracker.fail(&tuples, tuples.items[0]), None);
        tracker.ack(&mut tuples);

        assert_eq!(tuples.items, batch(&block, [1]).items);
        let buffered = tracker.blocks.containing(0).buffered(SINK, 0..2, |_| true);
        assert_eq!(buffered[0].items, tuples.items);
        assert_eq!(tracker.seal(), 0);
    }

    #[test]
    fn a_block_is_freed_when_its_last_root_settles() {
        let mut tracker = TupleTracker::new(1);
        let block = Arc::downgrade(&tracker.admit(block(0..2)));

        tracker.settle(1, |_, roots| assert_eq!(roots, 0..1));
        assert_eq!(block.strong_count(), 1);

        tracker.settle(2, |_, roots| assert_eq!(roots, 1..2));
        assert_eq!(block.strong_count(), 0);
    }
}
