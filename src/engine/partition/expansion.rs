//! Bounds the memory of what bolts and encoders emit, which may be far more than their input.
//!
//! A message is charged for one copy of itself when it is read. The dispatcher charges output beyond
//! that copy as it is emitted, and a bolt's run ends early once it has emitted a block's worth.
//! Tuples then wait in front of the bolt while earlier roots hold too much. Earlier roots never need
//! later roots to settle, so the wait always ends.
//!
//! Only the basic bolts and encoders that run inside the partition task end early or wait. What a
//! stateful bolt emits is not charged.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::Waker;

use super::{NodeTask, PartitionEvent, PartitionHandle};
use crate::topology::operator::BatchOutcome;
use crate::tracking::TupleTracker;
use crate::tuple::batch::Batch;
use crate::tuple::memory::{FeedControl, MemoryCharge};

/// Charges the output of one partition's bolts, and keeps the tuples that wait for memory.
#[derive(Default)]
pub(super) struct ExpansionLimiter {
    /// The partition's share of the memory budget. Set when the task is opened.
    feed: Option<Arc<FeedControl>>,
    charges: Vec<OutputCharge>,
    /// The sum of `charges`, of which some may have been freed.
    charged_bytes: usize,
    /// Tuples that wait in front of a basic bolt, by their first root and then in order of arrival.
    postponed: BTreeMap<(u64, u64), (NodeTask, Batch)>,
    postponed_so_far: u64,
}

/// The memory that was charged for the output of one run of a bolt.
struct OutputCharge {
    /// The last root that has output in the run.
    last_root: u64,
    bytes: usize,
    /// The output's batches own the charge, so it is freed with the last of them.
    charge: Weak<MemoryCharge>,
}

fn first_root(batch: &Batch) -> u64 {
    batch.block.root(batch.items.first().map_or(0, |item| item.root))
}

impl ExpansionLimiter {
    /// Charges all further output to this partition's memory.
    pub fn charge_to(&mut self, feed: Arc<FeedControl>) {
        self.feed = Some(feed);
    }

    /// Returns how much a bolt may emit before its run ends early.
    pub fn max_bytes_per_run(&self) -> usize {
        self.feed.as_ref().map_or(usize::MAX, |feed| feed.block_cost())
    }

    /// Returns whether a batch has to wait, for memory or behind earlier tuples that wait.
    pub fn must_wait(&mut self, batch: &Batch) -> bool {
        let root = first_root(batch);
        self.first_postponed_root().is_some_and(|first| first <= root) || !self.has_room(root)
    }

    fn first_postponed_root(&self) -> Option<u64> {
        self.postponed.first_key_value().map(|(&(root, _), _)| root)
    }

    /// Returns whether the output of the roots before `root` leaves room for more.
    fn has_room(&mut self, root: u64) -> bool {
        if self.charged_bytes == 0 {
            return true;
        }
        let limit = self.feed.as_ref().map_or(usize::MAX, |feed| feed.room_for_output());
        if self.charged_bytes < limit {
            return true;
        }

        self.charges.retain(|output| output.charge.strong_count() > 0);
        self.charged_bytes = self.charges.iter().map(|output| output.bytes).sum();
        let earlier = self.charges.iter().filter(|output| output.last_root < root);
        earlier.map(|output| output.bytes).sum::<usize>() < limit
    }

    /// Charges what a run has emitted beyond the copies that its messages were charged for.
    pub fn charge(&mut self, outcome: &mut BatchOutcome) {
        let Some(feed) = &self.feed else { return };
        let batches = || outcome.emitted.iter().map(|(_, batch)| batch);
        let first = batches().filter_map(|batch| batch.items.first()).map(|item| item.root).min();
        let last = batches().filter_map(|batch| batch.items.last()).map(|item| item.root).max();
        let (Some(first), Some(last)) = (first, last) else { return };

        let (_, Batch { block, .. }) = &outcome.emitted[0];
        let bytes = outcome.output_bytes.saturating_sub(block.prepaid_copy(last - first + 1));
        if bytes == 0 {
            return;
        }
        let charge = Arc::new(feed.charge(bytes));
        let last_root = block.root(last);
        self.charges.push(OutputCharge { last_root, bytes, charge: Arc::downgrade(&charge) });
        self.charged_bytes += bytes;
        for (_, batch) in &mut outcome.emitted {
            batch.charge = Some(charge.clone());
        }
    }

    /// Keeps tuples in front of a bolt. They are anchored, so that their trees stay open meanwhile.
    pub fn postpone(&mut self, target: NodeTask, batch: Batch, tracker: &mut TupleTracker) {
        tracker.anchor(&batch);
        self.postponed_so_far += 1;
        self.postponed.insert((first_root(&batch), self.postponed_so_far), (target, batch));
    }

    fn can_resume(&mut self) -> bool {
        self.first_postponed_root().is_some_and(|root| self.has_room(root))
    }

    /// Returns the earliest postponed tuples if there is room for their output, and acks them.
    pub fn take_resumable(&mut self, tracker: &mut TupleTracker) -> Option<(NodeTask, Batch)> {
        if !self.can_resume() {
            return None;
        }
        let (_, (target, mut batch)) = self.postponed.pop_first()?;
        tracker.ack(&mut batch);
        Some((target, batch))
    }

    /// If tuples are postponed, has the task woken when they may be able to go on.
    pub fn wake_when_resumable(&mut self, handle: &PartitionHandle) {
        let Some(feed) = &self.feed else { return };
        if self.postponed.is_empty() {
            return;
        }
        feed.wake_when_freed(&Waker::from(Arc::new(handle.clone())));
        // Memory may have been freed before the waker was registered.
        if self.can_resume() {
            handle.send(PartitionEvent::Continue);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tracking::fixtures::{batch, block};
    use crate::tuple::emitted::Port;
    use crate::tuple::memory::MemoryBudget;

    const BUDGET: usize = 1 << 20;

    #[test]
    fn later_roots_wait_until_the_output_of_earlier_roots_is_freed() {
        let mut limiter = ExpansionLimiter::default();
        limiter.charge_to(FeedControl::new(&MemoryBudget::new(BUDGET), 0));
        let mut tracker = TupleTracker::new(1);
        let block = tracker.admit(block(0..2));

        let emitted = vec![(Port::MAIN, batch(&block, [0]))];
        let mut output = BatchOutcome { emitted, output_bytes: BUDGET, ..BatchOutcome::default() };
        limiter.charge(&mut output);
        assert!(!limiter.must_wait(&batch(&block, [0])), "a root must not wait for its own output");
        assert!(limiter.must_wait(&batch(&block, [1])));

        limiter.postpone(NodeTask { node: 1, task: 0 }, batch(&block, [1]), &mut tracker);
        assert!(limiter.take_resumable(&mut tracker).is_none());
        assert_eq!(tracker.seal(), 1);

        drop(output);
        assert!(limiter.take_resumable(&mut tracker).is_some());
        assert_eq!(tracker.seal(), 2);
    }
}
