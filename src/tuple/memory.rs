//! Limits the memory that tuples take, which is how back-pressure reaches a source.
//!
//! A worker has one [`MemoryBudget`], divided among its partitions. The budget is a quarter of the
//! worker's `memory`. Commands that read a topic make budgets of their own. Each block of messages
//! holds a [`MemoryCharge`] against its partition's share until the block's last tuple is gone. A
//! partition whose share is full pauses alone. [`FeedControl`] keeps that account, and is shared by
//! the source's feed and the engine's partition task. A charge never fails or waits, so a large
//! message can exceed the share.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::rate_limiter::RateLimiter;

/// The most that one block is charged. Blocks of this size stay in the CPU cache from bolt to bolt.
const MAX_BLOCK_COST: usize = 1 << 20;

/// The memory for tuples, shared by the partitions that a worker reads.
///
/// Up to eight partitions get equal shares. With more partitions, equal shares would be small, and
/// would chop a backlog into many small writes, because Kafka sends a backlog in long runs of one
/// partition. So they divide only half of the memory equally. The other half forms four large
/// shares, each an eighth of the budget, which busy partitions borrow.
pub(crate) struct MemoryBudget {
    bytes: usize,
    /// How many partitions are being read.
    partitions: AtomicUsize,
    /// How many large shares are not borrowed at present.
    free_large_shares: AtomicUsize,
}

impl MemoryBudget {
    /// Up to this many partitions divide the whole budget equally.
    const FEW_PARTITIONS: usize = 8;
    const LARGE_SHARES: usize = Self::FEW_PARTITIONS / 2;

    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { bytes, partitions: 0.into(), free_large_shares: Self::LARGE_SHARES.into() })
    }

    /// Returns how many bytes one partition may use.
    fn share(&self, has_large_share: bool) -> usize {
        match self.partitions.load(SeqCst) {
            partitions @ ..=Self::FEW_PARTITIONS => self.bytes / partitions.max(1),
            _ if has_large_share => self.bytes / Self::FEW_PARTITIONS,
            partitions => self.bytes / 2 / partitions,
        }
    }

    fn block_cost(&self, has_large_share: bool) -> usize {
        MAX_BLOCK_COST.min(self.share(has_large_share) / 4)
    }

    /// Returns whether a partition has no room for another block. An empty partition always has.
    fn is_used_up(&self, MemoryUsage { bytes, has_large_share }: MemoryUsage) -> bool {
        bytes > 0 && bytes + self.block_cost(has_large_share) > self.share(has_large_share)
    }
}

/// How much of the budget one partition uses.
///
/// Usage changes only when the partition's own charges are made or released. So another partition's
/// use of memory can neither pause this one without its task noticing, nor leave its source asleep.
/// Only a new assignment changes the shares, and the task sees that at its next event or timer.
#[derive(Clone, Copy, Default)]
struct MemoryUsage {
    bytes: usize,
    has_large_share: bool,
}

/// The flow control of one partition: its memory usage, its rate limit and how far it has been read.
///
/// The source's [`Feed`](crate::spi::feed::Feed) checks it before admitting a block. The engine keeps
/// a reference to watch the partition's progress and to close the feed.
pub(crate) struct FeedControl {
    budget: Arc<MemoryBudget>,
    usage: Mutex<MemoryUsage>,
    /// The next offset to read.
    position: AtomicI64,
    /// Every message below this offset is settled, and has left the partition task.
    pub settled: AtomicI64,
    is_closed: AtomicBool,
    /// The worker's rate limiter, and the priority rank of this partition's topic.
    rate_limiter: OnceLock<(Arc<RateLimiter>, usize)>,
    source_waker: AtomicWaker,
    task_waker: AtomicWaker,
}

impl FeedControl {
    /// Adds a partition to the budget. Reading starts at the offset `position`.
    pub fn new(budget: &Arc<MemoryBudget>, position: i64) -> Arc<Self> {
        budget.partitions.fetch_add(1, SeqCst);
        Arc::new(Self {
            budget: budget.clone(),
            usage: Mutex::default(),
            position: AtomicI64::new(position),
            settled: AtomicI64::new(position),
            is_closed: AtomicBool::new(false),
            rate_limiter: OnceLock::new(),
            source_waker: AtomicWaker::new(),
            task_waker: AtomicWaker::new(),
        })
    }

    /// Returns the next offset to read. Every message below it has been admitted.
    pub fn position(&self) -> i64 {
        self.position.load(SeqCst)
    }

    pub fn set_position(&self, position: i64) {
        self.position.store(position, SeqCst);
    }

    /// Ends the feed, and returns the partition's share to the other partitions.
    pub fn close(&self) {
        let was_closed = self.is_closed.swap(true, SeqCst);
        if !was_closed {
            self.budget.partitions.fetch_sub(1, SeqCst);
            self.source_waker.wake();
        }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Registers the source's waker, which is woken once when the feed may have room or is closed.
    pub fn register_source(&self, waker: &Waker) {
        self.source_waker.register(waker);
    }

    pub(super) fn wake_source(&self) {
        self.source_waker.wake();
    }

    /// Subjects the partition to the worker's rate limit and topic priorities.
    pub fn limit_by(self: &Arc<Self>, rate_limiter: &Arc<RateLimiter>, rank: usize) {
        rate_limiter.register(Arc::downgrade(self));
        self.rate_limiter.get_or_init(|| (rate_limiter.clone(), rank));
    }

    /// Returns how many messages the rate limit allows at present.
    pub fn rate_allowance(&self) -> usize {
        match self.rate_limiter.get() {
            Some((rate_limiter, _)) => rate_limiter.allowance(),
            None => usize::MAX,
        }
    }

    /// Counts admitted messages against the rate limit.
    pub fn spend_allowance(&self, messages: usize) {
        if let Some((rate_limiter, _)) = self.rate_limiter.get() {
            rate_limiter.spend(messages);
        }
    }

    /// Returns whether the partition waits for a more urgent topic.
    pub fn waits_for_priority(&self) -> bool {
        self.rate_limiter.get().is_some_and(|(rate_limiter, rank)| !rate_limiter.admits(*rank))
    }

    /// Returns whether the partition has used up its memory, and must pause.
    pub fn is_full(&self) -> bool {
        self.budget.is_used_up(*self.usage.lock())
    }

    /// Returns the fraction of its memory that the partition uses, from 0 to 1.
    pub fn fill(&self) -> f64 {
        let MemoryUsage { bytes, has_large_share } = *self.usage.lock();
        let usable = self.budget.share(has_large_share) - self.budget.block_cost(has_large_share);
        (bytes as f64 / usable.max(1) as f64).min(1.0)
    }

    /// Returns how many bytes the partition's bolts may emit beyond one copy of each message.
    pub fn room_for_output(&self) -> usize {
        self.budget.share(false) / 4
    }

    /// Wakes the partition task's `waker` once, when the next charge is released.
    pub fn wake_when_freed(&self, waker: &Waker) {
        self.task_waker.register(waker);
    }

    /// Returns the most that the partition's next block should be charged.
    pub fn block_cost(&self) -> usize {
        self.budget.block_cost(self.usage.lock().has_large_share)
    }

    /// Counts `bytes` against the partition's share until the returned charge is dropped. If that
    /// fills the share, the partition borrows a large share, provided that one is free.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> MemoryCharge {
        let budget = &self.budget;
        let mut usage = self.usage.lock();
        usage.bytes += bytes;
        if bytes > 0 && !usage.has_large_share && budget.is_used_up(*usage) {
            let take_one = |free: usize| free.checked_sub(1);
            let taken = budget.free_large_shares.try_update(SeqCst, SeqCst, take_one);
            usage.has_large_share = taken.is_ok();
        }
        MemoryCharge { control: self.clone(), bytes }
    }
}

/// Bytes that count against a partition's share until this value is dropped.
pub(crate) struct MemoryCharge {
    control: Arc<FeedControl>,
    bytes: usize,
}

impl MemoryCharge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for MemoryCharge {
    fn drop(&mut self) {
        let budget = &self.control.budget;
        let mut usage = self.control.usage.lock();
        usage.bytes -= self.bytes;
        if usage.has_large_share && usage.bytes <= budget.share(false) / 2 {
            usage.has_large_share = false;
            budget.free_large_shares.fetch_add(1, SeqCst);
        }
        drop(usage);

        self.control.source_waker.wake();
        self.control.task_waker.wake();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::scheduler::seeded::seeds;
    use crate::spi::feed::Feed;
    use crate::tuple::NewMessage;
    use crate::tuple::write_clock::WriteClock;

    /// Partitions receive runs of messages, and those below `stuck` never release their memory.
    #[test]
    fn partitions_that_borrow_stay_within_the_budget_and_neither_pause_nor_starve_others() {
        const BYTES: usize = 1 << 20;
        let run = Vec::from_iter((0..).zip(vec![NewMessage::new([0; 100]); 100]));
        for seed in seeds(20) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let budget = MemoryBudget::new(BYTES);
            let held = Arc::new(Mutex::new(Vec::new()));
            let mut feeds = Vec::from_iter((0..rng.i32(1..100)).map(|partition| {
                let held = held.clone();
                Feed {
                    topic: "clicks".into(),
                    partition,
                    control: FeedControl::new(&budget, 0),
                    until: i64::MAX,
                    write_clock: WriteClock::default(),
                    origin_decoder: None,
                    tombstone_test: None,
                    deliver: Box::new(move |event| held.lock().push((partition, event))),
                }
            }));
            let partitions = feeds.len();
            let stuck = rng.i32(0..feeds.len() as i32);
            let bytes = |feed: &Feed| feed.control.usage.lock().bytes;
            let mut are_full = vec![false; partitions];
            for step in 0..300 {
                let partition = rng.i32(0..partitions as i32);
                let feed = &mut feeds[partition as usize];
                while !feed.control.is_full() {
                    feed.control.set_position(0);
                    feed.admit(&run, 0);
                }
                are_full[partition as usize] = true;

                let shares = match step {
                    0 => partitions.min(MemoryBudget::FEW_PARTITIONS),
                    _ => 2 * partitions,
                };
                assert!(bytes(feed) >= BYTES / shares / 2, "too little for one of {partitions}");
                assert!(feeds.iter().map(bytes).sum::<usize>() <= BYTES);

                if partition >= stuck && rng.u8(..4) == 0 {
                    held.lock().retain(|(owner, _)| *owner != partition);
                    are_full[partition as usize] = false;
                }
                let found_full = Vec::from_iter(feeds.iter().map(|feed| feed.control.is_full()));
                assert_eq!(found_full, are_full);
            }
            held.lock().clear();
            assert_eq!(budget.free_large_shares.load(SeqCst), MemoryBudget::LARGE_SHARES);
        }
    }
}
