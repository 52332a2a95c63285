//! [`Feed`]: how a source hands the messages of one partition to the engine.
//!
//! The engine passes a feed to [`Source::read`](super::source::Source::read). The source waits for
//! [`Feed::room`], and calls [`Feed::admit`] with what it has fetched. The feed copies those
//! messages into a block, charges the block to the partition's memory, and delivers it to the
//! partition task. The commands read through feeds too (`ops::scan`), with no partition task.
//! Blocks come in offset order, and no offset is delivered twice by one feed.

use std::sync::Arc;

use std::task::{Poll, Waker};

use crate::base::Error;
use crate::tuple::Message;
use crate::tuple::batch::{Block, UpstreamOrigins};
use crate::tuple::memory::FeedControl;
use crate::tuple::message::{IsTombstoneValue, RawMessage, copy_messages};
use crate::tuple::write_clock::WriteClock;

/// How many forwarded messages, which are those of a repartition's topic, are examined for one
/// block. No more than this fit into a block.
const MAX_FORWARDED: usize = 2048;

/// Returns what a message of `size` bytes is charged: its own bytes, one encoded copy, and the
/// engine's bookkeeping.
fn cost(size: usize) -> usize {
    2 * size + 384
}

/// Recovers the original form of messages that were forwarded from other topics. The repartition
/// module implements it.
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

/// What a source reports about one partition.
pub(crate) enum FeedEvent {
    /// The next messages.
    Block(Block),
    /// A source whose end was not known in advance has ended at this offset.
    Ended(i64),
    /// The next offset to read is no longer in the log, for example because retention removed it.
    OutOfRange,
    /// Reading cannot continue without skipping messages.
    Broken(Error),
}

/// A request to a source to read one partition, and the channel for what it reads.
pub(crate) struct Feed {
    pub topic: Arc<str>,
    pub partition: i32,
    /// The partition's memory account and next offset, shared with the engine.
    pub control: Arc<FeedControl>,
    /// Reading stops before this offset.
    pub until: i64,
    pub write_clock: WriteClock,
    /// Set if the topic holds messages that were forwarded from other topics.
    pub origin_decoder: Option<Box<dyn OriginDecoder>>,
    /// Set if messages with certain values count as tombstones.
    pub tombstone_test: Option<IsTombstoneValue>,
    /// Sends an event to the engine.
    pub deliver: Box<dyn Fn(FeedEvent) + Send + Sync>,
}

impl Feed {
    /// Returns the next offset to read.
    pub fn position(&self) -> i64 {
        self.control.position()
    }

    /// Returns whether the source should stop reading and drop this feed.
    pub fn is_over(&self) -> bool {
        self.control.is_closed() || self.position() >= self.until
    }

    /// Returns whether a block may be admitted. If not, `waker` is woken when that may have
    /// changed.
    pub fn has_room(&self, waker: &Waker) -> bool {
        self.control.register_source(waker);
        self.has_room_ignoring_rate() && self.control.rate_allowance() > 0
    }

    /// Returns whether the feed has room, or waits only for the rate limit, which affects all feeds
    /// alike.
    pub fn has_room_ignoring_rate(&self) -> bool {
        !self.control.is_full() && !self.control.waits_for_priority()
    }

    /// Waits until a block may be admitted, and returns true. Returns false once the feed is over.
    pub async fn room(&self) -> bool {
        std::future::poll_fn(|context| {
            let has_room = self.has_room(context.waker());
            let is_over = self.is_over();
            if has_room || is_over { Poll::Ready(!is_over) } else { Poll::Pending }
        })
        .await
    }

    /// Admits at most one block from the front of `messages`, which must be sorted by offset.
    ///
    /// Returns how many messages the source may discard, because they were admitted, had been
    /// admitted before, or are not wanted. The source calls again with the rest.
    pub fn admit(&mut self, messages: &[impl RawMessage], now_ms: i64) -> usize {
        if self.is_over() {
            return messages.len();
        }
        let position = self.position();
        let already_read = messages.partition_point(|message| message.offset() < position);
        if already_read > 0 {
            return already_read;
        }

        let wanted = messages.partition_point(|message| message.offset() < self.until);
        let mut allowed = wanted.min(self.control.rate_allowance().max(1));
        let mut room = self.control.block_cost();
        let fits = |size| {
            let fits = allowed > 0 && cost(size) <= room;
            allowed = allowed.saturating_sub(1);
            room = room.saturating_sub(cost(size));
            fits
        };

        // Messages beyond the block are passed too: the write clock compares timestamps with them.
        let mut copied = match self.origin_decoder.as_deref() {
            _ if wanted == 0 => Vec::new(),
            Some(decoder) => {
                let forwarded = Vec::from_iter(
                    messages
                        .iter()
                        .take(MAX_FORWARDED)
                        .map(|message| Forwarded { message, decoder }),
                );
                copy_messages(&forwarded, fits, &mut self.write_clock, now_ms)
            }
            None => copy_messages(messages, fits, &mut self.write_clock, now_ms),
        };
        if let Some(is_null) = self.tombstone_test {
            copied.iter_mut().for_each(|message| message.apply_tombstone_test(is_null));
        }
        let Some(end) = copied.last().map(|last| last.offset() + 1) else {
            self.skip_to(messages.first().map_or(position, RawMessage::offset));
            return messages.len();
        };

        let count = copied.len();
        let charge = copied.iter().map(|message| cost(message.size())).sum();
        self.control.spend_allowance(count);
        self.send(copied, end, charge);
        count
    }

    /// Reports that there is no message between the last one admitted and the offset `position`.
    pub fn skip_to(&mut self, position: i64) {
        if !self.is_over() && position > self.position() {
            self.send(Vec::new(), position.min(self.until), 0);
        }
    }

    /// Ends the feed at its current offset.
    pub fn end(&mut self) {
        if !self.is_over() {
            self.until = self.position();
            (self.deliver)(FeedEvent::Ended(self.until));
        }
    }

    /// Closes the feed, and reports the reason: [`FeedEvent::OutOfRange`] or [`FeedEvent::Broken`].
    pub fn interrupt(&self, event: FeedEvent) {
        self.control.close();
        (self.deliver)(event);
    }

    fn send(&mut self, messages: Vec<Message>, end: i64, bytes: usize) {
        let charge = self.control.charge(bytes);
        self.control.set_position(end);
        let decoder = self.origin_decoder.as_ref();
        let origins =
            decoder.map(|decoder| decoder.origins(&messages, &self.topic, self.partition));
        let block = Block {
            topic: self.topic.clone(),
            partition: self.partition,
            // The partition task numbers the roots when it receives the block.
            first_root: 0,
            origins,
            messages: Arc::new(messages),
            end,
            tick: None,
            attempts: Default::default(),
            _charge: Some(charge),
        };

        (self.deliver)(FeedEvent::Block(block));
    }
}
