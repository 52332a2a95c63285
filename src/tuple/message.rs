//! The forms of a message on its way into the engine.
//!
//! A source presents its own messages through [`RawMessage`]. [`copy_messages`] copies a run of them
//! into one shared buffer, and returns the [`Message`]s that components see. [`OwnedMessage`] is a
//! standalone message, for producing to a topic, for local mode, and for a copy that outlives its
//! block.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::NewMessage;
use super::write_clock::WriteClock;
use crate::base::{Error, Result};

/// The length that marks a null header value.
const NULL: u32 = u32::MAX;

/// Tells whether a value stands for null, as Kafka Connect's envelope around a null payload does.
pub(crate) type IsTombstoneValue = fn(&[u8]) -> bool;

/// One message as the spout read it.
///
/// Behind a repartition, the message keeps its offset, key, headers and timestamp, but its value is
/// what the repartition sent.
pub struct Message {
    /// The bytes of all messages in the block.
    buffer: Arc<Bytes>,
    /// Where this message's key, value and headers lie in `buffer`, in that order.
    range: Range<usize>,
    offset: i64,
    timestamp: Option<i64>,
    write_timestamp: i64,
    timestamp_is_valid: bool,
    /// Whether the timestamp was too far ahead, so that the partition's time became the write
    /// timestamp.
    pub(crate) is_retimed: bool,
    key_len: Option<u32>,
    /// The length of the value in `buffer`, which a tombstone has too if its value stands for null.
    value_len: u32,
    is_tombstone: bool,
}

impl Message {
    /// Returns the message's offset in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Returns the size of the block's buffer, all of which this message keeps in memory.
    pub(crate) fn block_size(&self) -> usize {
        self.buffer.len()
    }

    /// Returns the key, if the message has one.
    pub fn key(&self) -> Option<&[u8]> {
        self.key_len.map(|len| &self.data()[..len as usize])
    }

    /// Returns the value. Only a tombstone has none, and only sinks that ask for tombstones receive
    /// them, unless the topic has `parse.format = "bytes"`.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        (!self.is_tombstone).then(|| &self.data()[self.value_range()])
    }

    /// Returns the value as text, or a `reject` error if it is not UTF-8.
    pub fn text(&self) -> Result<&str> {
        std::str::from_utf8(self.value().unwrap_or_default()).map_err(|error| {
            Error::reject(format!("the value is not UTF-8: see byte {}", error.valid_up_to()))
        })
    }

    /// Returns the value without copying it, for a record to keep.
    pub(crate) fn shared_value(&self) -> Bytes {
        self.buffer.slice_ref(&self.data()[self.value_range()])
    }

    /// Returns the name and the value of each header, in the order in which they were sent.
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut rest = &self.data()[self.value_range().end..];
        std::iter::from_fn(move || {
            let name = take_sized(&mut rest)??;
            let value = take_sized(&mut rest)?;
            Some((name, value))
        })
    }

    /// Returns the timestamp that the message came with, in milliseconds since the epoch.
    pub fn timestamp(&self) -> Option<i64> {
        self.timestamp
    }

    /// Returns a timestamp for versioning writes, in microseconds since the epoch.
    ///
    /// The value rises with the offset and never falls on a replay. A store that keeps the
    /// highest timestamp therefore ends up with the latest value.
    ///
    /// - Normally it is the message's timestamp, or one more than the previous message's write
    ///   timestamp if that is higher.
    /// - A timestamp that is far ahead of the clock, or of the messages around it, is replaced by
    ///   their time.
    /// - Behind a repartition that feeds a stateful bolt other than dedup, it rises in the order of
    ///   arrival instead.
    pub fn write_timestamp(&self) -> i64 {
        self.write_timestamp
    }

    /// Returns the record time, in milliseconds since the epoch.
    ///
    /// This is the message's timestamp. If that is missing or more than an hour ahead, it is the
    /// time of the preceding messages.
    pub fn record_time(&self) -> i64 {
        self.valid_timestamp().unwrap_or(self.write_timestamp / 1000)
    }

    /// Returns a list with the one message that represents a tick of `bolt`. The message has the
    /// offset `position`, and is timed after `write_timestamp`.
    pub(crate) fn tick(bolt: &str, position: i64, write_timestamp: i64, now_ms: i64) -> Vec<Self> {
        let tick = NewMessage::new("").header("rainband.tick", bolt).timestamp(now_ms);
        copy_messages(
            &[(position, tick)],
            |_| true,
            &mut WriteClock::new(write_timestamp, 0),
            now_ms,
        )
    }

    /// Returns the timestamp, unless it is missing or far ahead of the clock.
    #[inline]
    pub(crate) fn valid_timestamp(&self) -> Option<i64> {
        self.timestamp.filter(|_| self.timestamp_is_valid)
    }

    /// Returns this message with another offset, optionally with another write timestamp, and
    /// without its last `dropped_headers` headers. No bytes are copied.
    pub(crate) fn moved_to(
        &self,
        offset: i64,
        write_timestamp: Option<i64>,
        dropped_headers: usize,
    ) -> Self {
        let size = |(name, value): (&[u8], Option<&[u8]>)| {
            2 * size_of::<u32>() + name.len() + value.map_or(0, <[u8]>::len)
        };
        let kept = self.headers().count().saturating_sub(dropped_headers);
        let end = self.range.end - self.headers().skip(kept).map(size).sum::<usize>();
        let write_timestamp = write_timestamp.unwrap_or(self.write_timestamp);
        Self {
            buffer: self.buffer.clone(),
            range: self.range.start..end,
            offset,
            write_timestamp,
            ..*self
        }
    }

    /// Returns a copy that does not keep the block in memory.
    pub(crate) fn to_owned(&self) -> OwnedMessage {
        OwnedMessage { value: self.value().map(Bytes::copy_from_slice), ..self.without_value() }
    }

    pub(crate) fn without_value(&self) -> OwnedMessage {
        let header = |(name, value): (&[u8], Option<&[u8]>)| {
            (String::from_utf8_lossy(name).into_owned(), value.map(Vec::from))
        };
        OwnedMessage {
            timestamp: self.timestamp(),
            key: self.key().map(Bytes::copy_from_slice),
            headers: self.headers().map(header).collect(),
            ..OwnedMessage::default()
        }
    }

    /// Returns the total bytes of the key, the value and the headers.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.range.len()
    }

    /// Returns whether the key is present and not empty. Producers differ on whether an empty key
    /// selects a partition, so an empty key does not count.
    #[inline]
    pub(crate) fn has_key(&self) -> bool {
        self.key_len.is_some_and(|length| length > 0)
    }

    #[inline]
    pub(crate) fn is_tombstone(&self) -> bool {
        self.is_tombstone
    }

    /// Makes the message a tombstone if its value stands for null.
    pub(crate) fn apply_tombstone_test(&mut self, is_null: IsTombstoneValue) {
        self.is_tombstone = self.value().is_none_or(is_null);
    }

    #[inline]
    fn data(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }

    fn value_range(&self) -> Range<usize> {
        let start = self.key_len.unwrap_or(0) as usize;
        start..start + self.value_len as usize
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.key().map(Bytes::copy_from_slice);
        let value = self.shared_value();
        f.debug_struct("Message")
            .field("offset", &self.offset)
            .field("timestamp", &self.timestamp)
            .field("key", &key)
            .field("value", &self.value().map(|_| value))
            .finish_non_exhaustive()
    }
}

/// A message that is still in a source's own memory, such as a buffer of librdkafka.
pub(crate) trait RawMessage {
    fn offset(&self) -> i64;
    fn timestamp(&self) -> Option<i64>;
    fn key(&self) -> Option<&[u8]>;
    fn value(&self) -> Option<&[u8]>;
    fn for_each_header(&self, visit: impl FnMut(&[u8], Option<&[u8]>));

    /// Returns true if a cheap check against the next message proves that this one has no headers.
    /// False means unknown.
    fn is_surely_without_headers(&self, _next: &Self) -> bool {
        false
    }

    /// For a message that a replay reads again, returns the write timestamp from its first reading,
    /// and whether its timestamp was valid.
    fn original_timing(&self) -> Option<(i64, bool)> {
        None
    }

    fn size(&self) -> usize {
        let mut size = self.body().map(<[u8]>::len).iter().sum();
        self.for_each_header(|name, value| size += name.len() + value.map_or(0, <[u8]>::len));
        size
    }

    /// Returns the key and the value. An absent one is empty.
    fn body(&self) -> [&[u8]; 2] {
        [self.key().unwrap_or_default(), self.value().unwrap_or_default()]
    }
}

/// Copies messages from the front of `raw` into one shared buffer, and assigns their write
/// timestamps.
///
/// `fits` is called with the size of each message in turn, and copying stops when it returns false.
/// The first message is always copied, so that a large one cannot block its partition.
pub(crate) fn copy_messages(
    raw: &[impl RawMessage],
    mut fits: impl FnMut(usize) -> bool,
    write_clock: &mut WriteClock,
    now_ms: i64,
) -> Vec<Message> {
    // Measure the messages. librdkafka parses headers each time it is asked for them, so they are
    // read once and kept in `headers`.
    let mut headers = Vec::new();
    let mut sizes = Vec::with_capacity(raw.len().min(4096));
    for (index, message) in raw.iter().enumerate() {
        let before = headers.len();
        if !raw.get(index + 1).is_some_and(|next| message.is_surely_without_headers(next)) {
            message.for_each_header(|name, value| {
                put_sized(&mut headers, Some(name));
                put_sized(&mut headers, value);
            });
        }
        let size =
            message.body().iter().map(|part| part.len()).sum::<usize>() + headers.len() - before;
        if !fits(size) && !sizes.is_empty() {
            break;
        }
        sizes.push((size, before..headers.len()));
    }

    // Copy them into a buffer of the exact size.
    let mut buffer = Vec::with_capacity(sizes.iter().map(|(size, _)| size).sum());
    for (message, (_, range)) in raw.iter().zip(&sizes) {
        let [key, value] = message.body();
        for part in [key, value, &headers[range.clone()]] {
            if !part.is_empty() {
                buffer.extend_from_slice(part);
            }
        }
    }

    let buffer = Arc::new(Bytes::from(buffer));
    let mut start = 0;
    let to_message = |(index, (size, _)): (usize, (usize, _))| {
        let message = &raw[index];
        let timestamp = RawMessage::timestamp(message);
        let timing = write_clock.time(raw, index, timestamp, now_ms);
        let value_len = RawMessage::value(message).map(|value| value.len() as u32);
        start += size;
        Message {
            buffer: buffer.clone(),
            range: start - size..start,
            offset: RawMessage::offset(message),
            timestamp,
            write_timestamp: timing.write_timestamp,
            timestamp_is_valid: timing.is_valid,
            is_retimed: timing.is_retimed,
            key_len: RawMessage::key(message).map(|key| key.len() as u32),
            value_len: value_len.unwrap_or(0),
            is_tombstone: value_len.is_none(),
        }
    };
    sizes.into_iter().enumerate().map(to_message).collect()
}

/// Appends a header's name or value as its length and its bytes.
fn put_sized(buffer: &mut Vec<u8>, bytes: Option<&[u8]>) {
    buffer.extend_from_slice(&bytes.map_or(NULL, |bytes| bytes.len() as u32).to_ne_bytes());
    buffer.extend_from_slice(bytes.unwrap_or_default());
}

/// Takes what [`put_sized`] wrote from the front of `rest`. Returns `None` at the end, and
/// `Some(None)` for a null value.
fn take_sized<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match u32::from_ne_bytes(*rest.split_off(..size_of::<u32>())?.first_chunk()?) {
        NULL => Some(None),
        len => rest.split_off(..len as usize).map(Some),
    }
}

/// A message that owns its bytes and has no offset: input from a file or a test, or a message to be
/// produced.
#[derive(Clone, Debug, Default)]
pub(crate) struct OwnedMessage {
    pub topic: Arc<str>,
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

/// An [`OwnedMessage`] with the offset that a log has assigned to it.
pub(crate) struct MessageAtOffset(pub i64, pub OwnedMessage);

impl RawMessage for MessageAtOffset {
    fn offset(&self) -> i64 {
        self.0
    }

    fn timestamp(&self) -> Option<i64> {
        self.1.timestamp
    }

    fn key(&self) -> Option<&[u8]> {
        self.1.key.as_deref()
    }

    fn value(&self) -> Option<&[u8]> {
        self.1.value.as_deref()
    }

    fn for_each_header(&self, mut visit: impl FnMut(&[u8], Option<&[u8]>)) {
        self.1.headers.iter().for_each(|(name, value)| visit(name.as_bytes(), value.as_deref()));
    }
}
