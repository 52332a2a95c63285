//! Admission: how a source's messages enter the engine, within a budget of memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::SeqCst};
use std::task::{Poll, Waker};

use futures::task::AtomicWaker;

use super::Error;
use super::batch::Block;
use super::message::{RawMessage, pack};

/// Blocks of this size stay in the processor's cache from bolt to bolt.
const BLOCK_COST: usize = 1 << 20;

/// What a message is charged: its bytes, one encoded copy, and the engine's bookkeeping.
fn cost(size: usize) -> usize {
    2 * size + 384
}

/// The memory for tuples, shared by the partitions that are being read.
pub(crate) struct Budget {
    bytes: usize,
    used: AtomicUsize,
    partitions: AtomicUsize,
}

impl Budget {
    /// Up to this many partitions get equal shares, and no more.
    const FEW: usize = 8;

    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { bytes, used: AtomicUsize::new(0), partitions: AtomicUsize::new(0) })
    }

    /// How much one partition may hold now. Kafka sends a backlog in long runs of one partition,
    /// which small shares would chop into many small writes. So many partitions share half of
    /// the memory equally, and borrow from the other half.
    fn share(&self) -> usize {
        match self.partitions.load(SeqCst) {
            partitions @ ..=Self::FEW => self.bytes / partitions.max(1),
            _ if self.used.load(SeqCst) < self.bytes / 2 => self.bytes / Self::FEW,
            partitions => self.bytes / 2 / partitions,
        }
    }
}

/// The part of a [`Feed`] that the engine keeps.
pub(crate) struct Gate {
    budget: Arc<Budget>,
    used: AtomicUsize,
    position: AtomicI64,
    closed: AtomicBool,
    source: AtomicWaker,
}

impl Gate {
    pub fn new(budget: &Arc<Budget>, position: i64) -> Arc<Self> {
        budget.partitions.fetch_add(1, SeqCst);
        Arc::new(Self {
            budget: budget.clone(),
            used: AtomicUsize::new(0),
            position: AtomicI64::new(position),
            closed: AtomicBool::new(false),
            source: AtomicWaker::new(),
        })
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
        let used = self.used.load(SeqCst);
        used > 0 && used + self.block_cost() > self.budget.share()
    }

    fn block_cost(&self) -> usize {
        BLOCK_COST.min(self.budget.share() / 4)
    }

    /// The position up to which messages were admitted.
    pub fn position(&self) -> i64 {
        self.position.load(SeqCst)
    }
}

/// Memory that is given back when the last tuple of its block is gone.
pub(crate) struct Charge {
    gate: Arc<Gate>,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.gate.used.fetch_sub(self.bytes, SeqCst);
        self.gate.budget.used.fetch_sub(self.bytes, SeqCst);
        self.gate.source.wake();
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
    pub gate: Arc<Gate>,
    /// The position at which to stop.
    pub until: i64,
    pub write_timestamp: i64,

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
        !self.gate.is_full()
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
        let due = &messages[..messages.partition_point(|message| message.offset() < self.until)];
        let (limit, mut wanted) = (self.gate.block_cost(), 0);
        let fits = |size| {
            wanted += cost(size);
            wanted <= limit
        };
        let packed = pack(due, fits, &mut self.write_timestamp, now_ms);
        let Some(end) = packed.last().map(|last| last.offset() + 1) else {
            self.pass_to(messages.first().map_or(position, RawMessage::offset));
            return messages.len();
        };
        let (count, charge) = (packed.len(), packed.iter().map(|m| cost(m.size())).sum());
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
        self.gate.used.fetch_add(bytes, SeqCst);
        self.gate.budget.used.fetch_add(bytes, SeqCst);
        self.gate.position.store(end, SeqCst);
        let block = Block {
            topic: self.topic.clone(),
            partition: self.partition,
            first_root: 0,
            messages: Arc::new(messages),
            end,
            tick: None,
            attempts: Default::default(),
            _charge: Some(Charge { gate: self.gate.clone(), bytes }),
        };

        (self.deliver)(Reading::Block(block));
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::component::NewMessage;
    use crate::scheduler::seeded::seeds;

    /// Partitions get runs of messages, and some of them never give their memory back.
    #[test]
    fn partitions_that_borrow_stay_within_the_budget_and_starve_no_other() {
        const BYTES: usize = 1 << 20;
        let run = Vec::from_iter((0..).zip(vec![NewMessage::new([0; 100]); 100]));
        for seed in seeds(20) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (budget, held) = (Budget::new(BYTES), Arc::new(Mutex::new(Vec::new())));
            let mut feeds = Vec::from_iter((0..rng.i32(1..100)).map(|partition| {
                let held = held.clone();
                Feed {
                    topic: "clicks".into(),
                    partition,
                    gate: Gate::new(&budget, 0),
                    until: i64::MAX,
                    write_timestamp: 0,
                    deliver: Box::new(move |reading| held.lock().push((partition, reading))),
                }
            }));
            let (partitions, stuck) = (feeds.len(), rng.i32(0..feeds.len() as i32));
            for _ in 0..300 {
                let feed = &mut feeds[rng.usize(..partitions)];
                while !feed.gate.is_full() {
                    feed.gate.position.store(0, SeqCst);
                    feed.admit(&run, 0);
                }
                let (partition, own) = (feed.partition, feed.gate.used.load(SeqCst));
                assert!(own >= BYTES / partitions / 4, "{own} bytes for one of {partitions}");
                let all: usize = feeds.iter().map(|feed| feed.gate.used.load(SeqCst)).sum();
                assert!(all <= BYTES, "{all} bytes for {partitions} partitions");
                assert_eq!(all, budget.used.load(SeqCst));
                if partition >= stuck && rng.u8(..4) == 0 {
                    held.lock().retain(|(holder, _)| *holder != partition);
                }
            }
        }
    }
}
