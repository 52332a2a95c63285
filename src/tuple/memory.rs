//! Admission: how a source's messages enter the engine, within a budget of memory.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::rate_limiter::RateLimiter;

/// Blocks of this size stay in the processor's cache from bolt to bolt.
const BLOCK_COST: usize = 1 << 20;
/// The memory for tuples, shared by the partitions that are being read.
///
/// Kafka sends a backlog in long runs of one partition, which small shares would chop into many
/// small writes. So if there are many partitions, they share only half of it equally. The other
/// half is a few loans, each as large as the share of one of few partitions.
pub(crate) struct MemoryBudget {
    bytes: usize,
    partitions: AtomicUsize,
    pub spare_loans: AtomicUsize,
}

impl MemoryBudget {
    pub const FEW: usize = 8;

    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { bytes, partitions: 0.into(), spare_loans: (Self::FEW / 2).into() })
    }

    fn share(&self, has_loan: bool) -> usize {
        match self.partitions.load(SeqCst) {
            partitions @ ..=Self::FEW => self.bytes / partitions.max(1),
            _ if has_loan => self.bytes / Self::FEW,
            partitions => self.bytes / 2 / partitions,
        }
    }

    fn block_cost(&self, has_loan: bool) -> usize {
        BLOCK_COST.min(self.share(has_loan) / 4)
    }

    fn is_used_up(&self, MemoryUsage { bytes, has_loan }: MemoryUsage) -> bool {
        bytes > 0 && bytes + self.block_cost(has_loan) > self.share(has_loan)
    }
}

/// What one partition has of the budget. It changes only as the partition's own blocks come and
/// go, so others' use of memory cannot pause it unnoticed by its lane, or leave its source asleep.
/// Only a new assignment moves the shares, and the lane sees that at its next event or alarm.
#[derive(Clone, Copy, Default)]
pub(crate) struct MemoryUsage {
    pub bytes: usize,
    has_loan: bool,
}

/// The part of a [`Feed`] that the engine keeps.
pub(crate) struct FeedControl {
    budget: Arc<MemoryBudget>,
    pub holding: Mutex<MemoryUsage>,
    pub position: AtomicI64,
    /// All before it has left the lane.
    pub settled: AtomicI64,
    pub closed: AtomicBool,
    /// With the rank of its topic.
    pub rate_limiter: OnceLock<(Arc<RateLimiter>, usize)>,
    pub source: AtomicWaker,
    lane: AtomicWaker,
}

impl FeedControl {
    pub fn new(budget: &Arc<MemoryBudget>, position: i64) -> Arc<Self> {
        budget.partitions.fetch_add(1, SeqCst);
        Arc::new(Self {
            budget: budget.clone(),
            holding: Mutex::default(),
            position: AtomicI64::new(position),
            settled: AtomicI64::new(position),
            closed: AtomicBool::new(false),
            rate_limiter: OnceLock::new(),
            source: AtomicWaker::new(),
            lane: AtomicWaker::new(),
        })
    }

    pub fn limit_by(self: &Arc<Self>, rate_limiter: &Arc<RateLimiter>, rank: usize) {
        rate_limiter.govern(Arc::downgrade(self));
        self.rate_limiter.get_or_init(|| (rate_limiter.clone(), rank));
    }

    pub(crate) fn wake(&self) {
        self.source.wake();
    }

    /// Admits nothing more.
    pub fn close(&self) {
        if !self.closed.swap(true, SeqCst) {
            self.budget.partitions.fetch_sub(1, SeqCst);
            self.source.wake();
        }
    }

    /// Whether its partition has to pause.
    pub fn is_full(&self) -> bool {
        self.budget.is_used_up(*self.holding.lock())
    }

    /// How much of its memory the partition uses, from 0 to 1.
    pub fn fill(&self) -> f64 {
        let holding = *self.holding.lock();
        let usable = self.budget.share(holding.has_loan) - self.budget.block_cost(holding.has_loan);
        (holding.bytes as f64 / usable.max(1) as f64).min(1.0)
    }

    /// Whether it waits for a more urgent topic.
    pub fn waits_for_priority(&self) -> bool {
        self.rate_limiter.get().is_some_and(|(rate_limiter, rank)| !rate_limiter.admits(*rank))
    }

    /// How much its partition's bolts may make beyond copies of their messages.
    pub fn room_for_output(&self) -> usize {
        self.budget.share(false) / 4
    }

    /// Wakes `waker` once, when the next charge is given back.
    pub fn wake_when_freed(&self, waker: &Waker) {
        self.lane.register(waker);
    }

    pub fn block_cost(&self) -> usize {
        self.budget.block_cost(self.holding.lock().has_loan)
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> MemoryCharge {
        let budget = &self.budget;
        let mut holding = self.holding.lock();
        holding.bytes += bytes;
        if bytes > 0 && !holding.has_loan && budget.is_used_up(*holding) {
            let take = |loans: usize| loans.checked_sub(1);
            holding.has_loan = budget.spare_loans.try_update(SeqCst, SeqCst, take).is_ok();
        }
        MemoryCharge { control: self.clone(), bytes }
    }

    /// The position up to which messages were admitted.
    pub fn position(&self) -> i64 {
        self.position.load(SeqCst)
    }
}

/// Memory that is given back when the last tuple that it is for is gone.
pub(crate) struct MemoryCharge {
    control: Arc<FeedControl>,
    bytes: usize,
}

impl Drop for MemoryCharge {
    fn drop(&mut self) {
        let budget = &self.control.budget;
        let mut holding = self.control.holding.lock();
        holding.bytes -= self.bytes;
        if holding.has_loan && holding.bytes <= budget.share(false) / 2 {
            holding.has_loan = false;
            budget.spare_loans.fetch_add(1, SeqCst);
        }
        drop(holding);
        self.control.source.wake();
        self.control.lane.wake();
    }
}
