//! Holds a worker's sources back, for a limit on the rate or for more urgent topics.

use std::collections::VecDeque;
use std::sync::Weak;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use super::memory::FeedControl;

pub(crate) struct RateLimiter {
    /// How many more messages may pass. Sources on several threads may take it below zero.
    allowance: AtomicI64,
    /// Topics of a higher rank are less urgent, and wait.
    last_rank: AtomicUsize,
    gates: Mutex<VecDeque<Weak<FeedControl>>>,
}

impl RateLimiter {
    pub fn new(is_limited: bool) -> Self {
        Self {
            allowance: if is_limited { 0 } else { i64::MAX }.into(),
            last_rank: 0.into(),
            gates: Mutex::default(),
        }
    }

    pub(crate) fn govern(&self, gate: Weak<FeedControl>) {
        let mut gates = self.gates.lock();
        gates.retain(|gate| gate.strong_count() > 0);
        gates.push_back(gate);
    }

    pub(crate) fn allowance(&self) -> usize {
        self.allowance.load(SeqCst).max(0) as usize
    }

    pub(crate) fn spend(&self, messages: usize) {
        self.allowance.fetch_sub(messages as i64, SeqCst);
    }

    pub(crate) fn admits(&self, rank: usize) -> bool {
        rank <= self.last_rank.load(SeqCst)
    }

    /// Adds to the allowance, up to `most`.
    pub fn allow(&self, messages: i64, most: i64) {
        if self.allowance.update(SeqCst, SeqCst, |left| (left + messages).min(most)) <= 0 {
            self.wake();
        }
    }

    pub fn admit_up_to(&self, rank: usize) {
        if self.last_rank.swap(rank, SeqCst) < rank {
            self.wake();
        }
    }

    /// The first may take all, so they take turns at being first.
    fn wake(&self) {
        let mut gates = self.gates.lock();
        let first = gates.pop_front();
        gates.extend(first);
        gates.iter().filter_map(Weak::upgrade).for_each(|gate| gate.wake());
    }
}
