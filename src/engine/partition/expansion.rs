//! Bounds the memory of what bolts and encoders make, which may be far more than their input.
//!
//! A message is charged for one copy of itself when it is read. Output beyond that is charged as it
//! is made, and a bolt's run ends early once it has made a block's worth. Tuples then wait in front
//! of the bolt while earlier roots hold too much. Those never need later ones to settle, so the
//! wait ends.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use super::flow::Stop;
use super::{PartitionEvent, PartitionHandle, PartitionTask};
use crate::engine::runners::executor::ExecutorContext;
use crate::topology::operator::BatchOutcome;
use crate::tuple::batch::Batch;
use crate::tuple::memory::{FeedControl, MemoryCharge};

#[derive(Default)]
pub(super) struct Expansion {
    /// Set once the lane reads.
    pub gate: Option<Arc<FeedControl>>,
    /// Each with the last root that it is for, and its bytes.
    charges: Vec<(u64, usize, Weak<MemoryCharge>)>,
    /// The bytes of `charges`, of which some may have been freed.
    charged: usize,
    /// Tuples that wait in front of a bolt, by their first root and then in the order in which they came.
    postponed: BTreeMap<(u64, u64), (Stop, Batch)>,
    postponed_so_far: u64,
}

fn first_root(batch: &Batch) -> u64 {
    batch.block.root(batch.items.first().map_or(0, |item| item.root))
}

impl Expansion {
    /// How much a bolt may make in one run.
    pub fn most_at_once(&self) -> usize {
        self.gate.as_ref().map_or(usize::MAX, |gate| gate.block_cost())
    }

    pub fn must_wait(&mut self, batch: &Batch) -> bool {
        let root = first_root(batch);
        self.postponed.first_key_value().is_some_and(|(&(first, _), _)| first <= root)
            || !self.has_room(root)
    }

    fn has_room(&mut self, root: u64) -> bool {
        if self.charged == 0 {
            return true;
        }
        let limit = self.gate.as_ref().map_or(usize::MAX, |gate| gate.room_for_output());
        if self.charged < limit {
            return true;
        }
        self.charges.retain(|(.., charge)| charge.strong_count() > 0);
        self.charged = self.charges.iter().map(|(_, bytes, _)| bytes).sum();
        let earlier = self.charges.iter().filter(|&&(last, ..)| last < root);
        earlier.map(|(_, bytes, _)| bytes).sum::<usize>() < limit
    }

    /// Charges what a run has made beyond the copies that its messages have paid for.
    pub fn charge(&mut self, outcome: &mut BatchOutcome) {
        let roots = || {
            outcome
                .emitted
                .iter()
                .flat_map(|(_, batch)| [batch.items.first(), batch.items.last()])
                .flatten()
                .map(|item| item.root)
        };
        let (Some(gate), Some(first), Some(last)) = (&self.gate, roots().min(), roots().max())
        else {
            return;
        };
        let block = &outcome.emitted[0].1.block;
        let excess = outcome.output_bytes.saturating_sub(block.prepaid_copy(last - first + 1));
        if excess > 0 {
            let charge = Arc::new(gate.charge(excess));
            self.charges.push((block.root(last), excess, Arc::downgrade(&charge)));
            self.charged += excess;
            outcome.emitted.iter_mut().for_each(|(_, batch)| batch.charge = Some(charge.clone()));
        }
    }

    fn can_resume(&mut self) -> bool {
        self.postponed
            .first_key_value()
            .map(|(&(root, _), _)| root)
            .is_some_and(|root| self.has_room(root))
    }
}

impl Wake for PartitionHandle {
    fn wake(self: Arc<Self>) {
        self.send(PartitionEvent::Onward);
    }
}

impl PartitionTask {
    pub(super) fn postpone(&mut self, stop: Stop, batch: Batch) {
        self.anchor(&batch);
        let expansion = &mut self.expansion;
        expansion.postponed_so_far += 1;
        expansion.postponed.insert((first_root(&batch), expansion.postponed_so_far), (stop, batch));
    }

    pub(super) fn resume_postponed(&mut self, workshop: &mut ExecutorContext) {
        while !self.is_halted
            && self.expansion.can_resume()
            && let Some((_, (stop, mut batch))) = self.expansion.postponed.pop_first()
        {
            self.ack(&mut batch);
            self.run_basic(stop, &batch, 0, workshop);
        }
    }

    /// Has the lane take another step when postponed tuples may go on.
    pub(super) fn await_room(&mut self) {
        let Some(gate) =
            self.expansion.gate.as_ref().filter(|_| !self.expansion.postponed.is_empty())
        else {
            return;
        };
        gate.wake_when_freed(&Waker::from(Arc::new(self.link.clone())));
        if self.expansion.can_resume() {
            self.link.send(PartitionEvent::Onward);
        }
    }
}
