//! Admission: how a source's messages enter the engine, within a budget of memory.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::batch::Block;
use super::message::{RawMessage, pack};
use super::rate_limiter::RateLimiter;
use super::write_clock::WriteClock;
use crate::base::Error;
use crate::repartition::stamp::{Carried, Timing, UpstreamOrigins};

/// Blocks of this size stay in the processor's cache from bolt to bolt.
const BLOCK_COST: usize = 1 << 20;
/// No more than fit into a block.
const MOST_CARRIED: usize = 2048;

/// What a message is charged: its bytes, one encoded copy, and the engine's bookkeeping.
fn cost(size: usize) -> usize {
    2 * size + 384
}

/// The memory for tuples, shared by the partitions that are being read.
///
/// Kafka sends a backlog in long runs of one partition, which small shares would chop into many
/// small writes. So if there are many partitions, they share only half of it equally. The other
/// half is a few loans, each as large as the share of one of few partitions.
pub(crate) struct MemoryBudget {
    bytes: usize,
    partitions: AtomicUsize,
    spare_loans: AtomicUsize,
}

impl MemoryBudget {
    const FEW: usize = 8;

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

    fn is_used_up(&self, Holding { bytes, has_loan }: Holding) -> bool {
        bytes > 0 && bytes + self.block_cost(has_loan) > self.share(has_loan)
    }
}

/// What one partition has of the budget. It changes only as the partition's own blocks come and
/// go, so others' use of memory cannot pause it unnoticed by its lane, or leave its source asleep.
/// Only a new assignment moves the shares, and the lane sees that at its next event or alarm.
#[derive(Clone, Copy, Default)]
struct Holding {
    bytes: usize,
    has_loan: bool,
}

/// The part of a [`Feed`] that the engine keeps.
pub(crate) struct FeedControl {
    budget: Arc<MemoryBudget>,
    holding: Mutex<Holding>,
    position: AtomicI64,
    /// All before it has left the lane.
    pub settled: AtomicI64,
    closed: AtomicBool,
    /// With the rank of its topic.
    valve: OnceLock<(Arc<RateLimiter>, usize)>,
    source: AtomicWaker,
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
            valve: OnceLock::new(),
            source: AtomicWaker::new(),
            lane: AtomicWaker::new(),
        })
    }

    pub fn obey(self: &Arc<Self>, valve: &Arc<RateLimiter>, rank: usize) {
        valve.govern(Arc::downgrade(self));
        self.valve.get_or_init(|| (valve.clone(), rank));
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
    pub fn is_outranked(&self) -> bool {
        self.valve.get().is_some_and(|(valve, rank)| !valve.admits(*rank))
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
        MemoryCharge { gate: self.clone(), bytes }
    }

    /// The position up to which messages were admitted.
    pub fn position(&self) -> i64 {
        self.position.load(SeqCst)
    }
}

/// Memory that is given back when the last tuple that it is for is gone.
pub(crate) struct MemoryCharge {
    gate: Arc<FeedControl>,
    bytes: usize,
}

impl Drop for MemoryCharge {
    fn drop(&mut self) {
        let budget = &self.gate.budget;
        let mut holding = self.gate.holding.lock();
        holding.bytes -= self.bytes;
        if holding.has_loan && holding.bytes <= budget.share(false) / 2 {
            holding.has_loan = false;
            budget.spare_loans.fetch_add(1, SeqCst);
        }
        drop(holding);
        self.gate.source.wake();
        self.gate.lane.wake();
    }
}

/// What a source has to tell about one partition.
pub(crate) enum Reading {
    Block(Block),
    /// A source with an open end has reached it.
    Ended(i64),
    /// The position is no longer in the log.
    OutOfRange,
    /// Reading on would pass over messages.
    Broken(Error),
}

/// A request to a source to read one partition, and the way in for what it reads.
pub(crate) struct Feed {
    pub topic: Arc<str>,
    pub partition: i32,
    pub gate: Arc<FeedControl>,
    /// The position at which to stop.
    pub until: i64,
    pub write_clock: WriteClock,
    /// Set if the topic is that of a repartition.
    pub repartition: Option<Timing>,

    pub deliver: Box<dyn Fn(Reading) + Send + Sync>,
}

impl Feed {
    /// The next offset to read.
    pub fn position(&self) -> i64 {
        self.gate.position()
    }

    /// Whether the source should stop reading and drop this feed.
    pub fn is_over(&self) -> bool {
        self.gate.closed.load(SeqCst) || self.position() >= self.until
    }

    /// Whether a block may be admitted. If not, `waker` is woken when that may have changed.
    pub fn has_room(&self, waker: &Waker) -> bool {
        self.gate.source.register(waker);
        self.is_welcome() && self.allowance() > 0
    }

    /// Whether it has room, or waits only for the limit on the rate, as all other feeds do.
    pub fn is_welcome(&self) -> bool {
        !self.gate.is_full() && !self.gate.is_outranked()
    }

    fn allowance(&self) -> usize {
        self.gate.valve.get().map_or(usize::MAX, |(valve, _)| valve.allowance())
    }

    /// Waits for room, or gives false once the feed is over.
    pub async fn room(&self) -> bool {
        std::future::poll_fn(|context| match (self.has_room(context.waker()), self.is_over()) {
            (false, false) => Poll::Pending,
            (_, is_over) => Poll::Ready(!is_over),
        })
        .await
    }

    /// Admits one block from the front of `messages`, and returns how many it is done with.
    pub fn admit(&mut self, messages: &[impl RawMessage], now_ms: i64) -> usize {
        if self.is_over() {
            return messages.len();
        }
        let position = self.position();
        let seen = messages.partition_point(|message| message.offset() < position);
        if seen > 0 {
            return seen;
        }
        let due = messages.partition_point(|message| message.offset() < self.until);
        let mut allowed = due.min(self.allowance().max(1));
        let mut room = self.gate.block_cost();
        let fits = |size| {
            let fits = allowed > 0 && cost(size) <= room;
            allowed = allowed.saturating_sub(1);
            room = room.saturating_sub(cost(size));
            fits
        };
        // The messages that are not admitted yet help to judge the timestamps of those that are.
        let packed = match self.repartition {
            _ if due == 0 => Vec::new(),
            Some(_) => {
                let carried = Vec::from_iter(messages.iter().take(MOST_CARRIED).map(Carried));
                pack(&carried, fits, &mut self.write_clock, now_ms)
            }
            None => pack(messages, fits, &mut self.write_clock, now_ms),
        };
        let Some(end) = packed.last().map(|last| last.offset() + 1) else {
            self.pass_to(messages.first().map_or(position, RawMessage::offset));
            return messages.len();
        };
        let count = packed.len();
        let charge = packed.iter().map(|m| cost(m.size())).sum();
        self.gate.valve.get().inspect(|(valve, _)| valve.spend(count));
        self.send(packed, end, charge);
        count
    }

    /// Says that there is no message between the last one admitted and `position`.
    pub fn pass_to(&mut self, position: i64) {
        if !self.is_over() && position > self.position() {
            self.send(Vec::new(), position.min(self.until), 0);
        }
    }

    /// Ends the feed where it is.
    pub fn end(&mut self) {
        if !self.is_over() {
            self.until = self.position();
            (self.deliver)(Reading::Ended(self.until));
        }
    }

    /// Ends the feed with bad news.
    pub fn interrupt(&self, news: Reading) {
        self.gate.close();
        (self.deliver)(news);
    }

    fn send(&mut self, messages: Vec<super::Message>, end: i64, bytes: usize) {
        let charge = self.gate.charge(bytes);
        self.gate.position.store(end, SeqCst);
        let block = Block {
            topic: self.topic.clone(),
            partition: self.partition,
            first_root: 0,
            origins: self
                .repartition
                .map(|timing| UpstreamOrigins::of(&messages, &self.topic, self.partition, timing)),
            messages: Arc::new(messages),
            end,
            tick: None,
            attempts: Default::default(),
            _charge: Some(charge),
        };

        (self.deliver)(Reading::Block(block));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::scheduler::seeded::seeds;
    use crate::tuple::NewMessage;

    /// Partitions get runs of messages, and some of them never give their memory back.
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
                    repartition: None,
                    topic: "clicks".into(),
                    partition,
                    gate: FeedControl::new(&budget, 0),
                    until: i64::MAX,
                    write_clock: WriteClock::default(),
                    deliver: Box::new(move |reading| held.lock().push((partition, reading))),
                }
            }));
            let partitions = feeds.len();
            let stuck = rng.i32(0..feeds.len() as i32);
            let bytes = |feed: &Feed| feed.gate.holding.lock().bytes;
            let mut are_full = vec![false; partitions];
            for step in 0..300 {
                let partition = rng.i32(0..partitions as i32);
                let feed = &mut feeds[partition as usize];
                while !feed.gate.is_full() {
                    feed.gate.position.store(0, SeqCst);
                    feed.admit(&run, 0);
                }
                are_full[partition as usize] = true;
                let sharers =
                    if step == 0 { partitions.min(MemoryBudget::FEW) } else { 2 * partitions };
                assert!(bytes(feed) >= BYTES / sharers / 2, "too little for one of {partitions}");
                assert!(feeds.iter().map(bytes).sum::<usize>() <= BYTES);
                if partition >= stuck && rng.u8(..4) == 0 {
                    held.lock().retain(|(holder, _)| *holder != partition);
                    are_full[partition as usize] = false;
                }
                assert_eq!(Vec::from_iter(feeds.iter().map(|feed| feed.gate.is_full())), are_full);
            }
            held.lock().clear();
            assert_eq!(budget.spare_loans.load(SeqCst), MemoryBudget::FEW / 2);
        }
    }
}
