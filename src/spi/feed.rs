use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Poll, Waker};

use crate::base::Error;
use crate::tuple::Message;
use crate::tuple::batch::{Block, UpstreamOrigins};
use crate::tuple::memory::FeedControl;
use crate::tuple::message::{RawMessage, copy_messages};
use crate::tuple::write_clock::WriteClock;

/// No more than fit into a block.
const MOST_CARRIED: usize = 2048;

/// What a message is charged: its bytes, one encoded copy, and the engine's bookkeeping.
fn cost(size: usize) -> usize {
    2 * size + 384
}

/// Recovers the original form of messages that were forwarded from another topic.
pub(crate) trait OriginDecoder: Send + Sync {
    /// Returns the original timestamp, given the last header of a forwarded message.
    fn timestamp(&self, header_name: &[u8], header_value: Option<&[u8]>) -> Option<i64>;

    /// Returns the original form of messages that were read from `topic` and `partition`.
    fn origins(&self, messages: &[Message], topic: &Arc<str>, partition: i32) -> UpstreamOrigins;
}

/// A forwarded message that reports its original timestamp.
struct Forwarded<'a, M> {
    message: &'a M,
    decoder: &'a dyn OriginDecoder,
}

impl<M: RawMessage> RawMessage for Forwarded<'_, M> {
    fn offset(&self) -> i64 {
        self.message.offset()
    }

    fn timestamp(&self) -> Option<i64> {
        let mut timestamp = None;
        self.message.for_each_header(|name, value| timestamp = self.decoder.timestamp(name, value));
        timestamp
    }

    fn key(&self) -> Option<&[u8]> {
        self.message.key()
    }

    fn value(&self) -> Option<&[u8]> {
        self.message.value()
    }

    fn for_each_header(&self, visit: impl FnMut(&[u8], Option<&[u8]>)) {
        self.message.for_each_header(visit);
    }

    fn original_timing(&self) -> Option<(i64, bool)> {
        self.message.original_timing()
    }
}

/// What a source has to tell about one partition.
pub(crate) enum FeedEvent {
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
    pub control: Arc<FeedControl>,
    /// The position at which to stop.
    pub until: i64,
    pub write_clock: WriteClock,
    /// Set if the topic is that of a repartition.
    pub origin_decoder: Option<Box<dyn OriginDecoder>>,
    pub deliver: Box<dyn Fn(FeedEvent) + Send + Sync>,
}

impl Feed {
    /// The next offset to read.
    pub fn position(&self) -> i64 {
        self.control.position()
    }

    /// Whether the source should stop reading and drop this feed.
    pub fn is_over(&self) -> bool {
        self.control.closed.load(SeqCst) || self.position() >= self.until
    }

    /// Whether a block may be admitted. If not, `waker` is woken when that may have changed.
    pub fn has_room(&self, waker: &Waker) -> bool {
        self.control.source.register(waker);
        self.has_room_ignoring_rate() && self.allowance() > 0
    }

    /// Whether it has room, or waits only for the limit on the rate, as all other feeds do.
    pub fn has_room_ignoring_rate(&self) -> bool {
        !self.control.is_full() && !self.control.waits_for_priority()
    }

    fn allowance(&self) -> usize {
        self.control
            .rate_limiter
            .get()
            .map_or(usize::MAX, |(rate_limiter, _)| rate_limiter.allowance())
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
        let mut room = self.control.block_cost();
        let fits = |size| {
            let fits = allowed > 0 && cost(size) <= room;
            allowed = allowed.saturating_sub(1);
            room = room.saturating_sub(cost(size));
            fits
        };
        // The messages that are not admitted yet help to judge the timestamps of those that are.
        let packed = match self.origin_decoder.as_deref() {
            _ if due == 0 => Vec::new(),
            Some(decoder) => {
                let carried = Vec::from_iter(
                    messages
                        .iter()
                        .take(MOST_CARRIED)
                        .map(|message| Forwarded { message, decoder }),
                );
                copy_messages(&carried, fits, &mut self.write_clock, now_ms)
            }
            None => copy_messages(messages, fits, &mut self.write_clock, now_ms),
        };
        let Some(end) = packed.last().map(|last| last.offset() + 1) else {
            self.skip_to(messages.first().map_or(position, RawMessage::offset));
            return messages.len();
        };
        let count = packed.len();
        let charge = packed.iter().map(|m| cost(m.size())).sum();
        self.control.rate_limiter.get().inspect(|(rate_limiter, _)| rate_limiter.spend(count));
        self.send(packed, end, charge);
        count
    }

    /// Says that there is no message between the last one admitted and `position`.
    pub fn skip_to(&mut self, position: i64) {
        if !self.is_over() && position > self.position() {
            self.send(Vec::new(), position.min(self.until), 0);
        }
    }

    /// Ends the feed where it is.
    pub fn end(&mut self) {
        if !self.is_over() {
            self.until = self.position();
            (self.deliver)(FeedEvent::Ended(self.until));
        }
    }

    /// Ends the feed with bad news.
    pub fn interrupt(&self, news: FeedEvent) {
        self.control.close();
        (self.deliver)(news);
    }

    fn send(&mut self, messages: Vec<Message>, end: i64, bytes: usize) {
        let charge = self.control.charge(bytes);
        self.control.position.store(end, SeqCst);
        let block = Block {
            topic: self.topic.clone(),
            partition: self.partition,
            first_root: 0,
            origins: self
                .origin_decoder
                .as_ref()
                .map(|decoder| decoder.origins(&messages, &self.topic, self.partition)),
            messages: Arc::new(messages),
            end,
            tick: None,
            attempts: Default::default(),
            _charge: Some(charge),
        };

        (self.deliver)(FeedEvent::Block(block));
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::base::scheduler::seeded::seeds;
    use crate::tuple::NewMessage;
    use crate::tuple::memory::MemoryBudget;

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
                    origin_decoder: None,
                    topic: "clicks".into(),
                    partition,
                    control: FeedControl::new(&budget, 0),
                    until: i64::MAX,
                    write_clock: WriteClock::default(),
                    deliver: Box::new(move |reading| held.lock().push((partition, reading))),
                }
            }));
            let partitions = feeds.len();
            let stuck = rng.i32(0..feeds.len() as i32);
            let bytes = |feed: &Feed| feed.control.holding.lock().bytes;
            let mut are_full = vec![false; partitions];
            for step in 0..300 {
                let partition = rng.i32(0..partitions as i32);
                let feed = &mut feeds[partition as usize];
                while !feed.control.is_full() {
                    feed.control.position.store(0, SeqCst);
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
                assert_eq!(
                    Vec::from_iter(feeds.iter().map(|feed| feed.control.is_full())),
                    are_full
                );
            }
            held.lock().clear();
            assert_eq!(budget.spare_loans.load(SeqCst), MemoryBudget::FEW / 2);
        }
    }
}
