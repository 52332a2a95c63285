use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::NewMessage;
use super::write_clock::WriteClock;
use crate::base::{Error, Result};

/// Stands for the length of a null header value.
const NULL: u32 = u32::MAX;

/// One message as the spout read it. Behind a repartition it has the same offset, key, headers and
/// timestamp, but its value is what was sent across.
pub struct Message {
    /// The bytes of its whole block.
    buffer: Arc<Bytes>,
    /// Where its key, value and headers lie in them.
    place: Range<usize>,
    offset: i64,
    timestamp: Option<i64>,
    write_timestamp: i64,
    timestamp_is_sound: bool,
    /// Whether it was ahead of its partition, and got that one's time as its write timestamp.
    pub(crate) is_retimed: bool,
    key_len: Option<u32>,
    value_len: Option<u32>,
}

impl Message {
    /// Its place in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The bytes that it keeps in memory.
    pub(crate) fn block_size(&self) -> usize {
        self.buffer.len()
    }

    /// The key, if it has one.
    pub fn key(&self) -> Option<&[u8]> {
        self.key_len.map(|len| &self.data()[..len as usize])
    }

    /// The value. Only a tombstone has none, and only sinks that ask for tombstones see those.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.value_len.map(|_| &self.data()[self.value_range()])
    }

    /// The value as text, or a `reject` error if it is not UTF-8.
    pub fn text(&self) -> Result<&str> {
        std::str::from_utf8(self.value().unwrap_or_default()).map_err(|error| {
            Error::reject(format!("the value is not UTF-8: see byte {}", error.valid_up_to()))
        })
    }

    /// The value without a copy, to keep in a record. Empty for a tombstone.
    pub(crate) fn shared_value(&self) -> Bytes {
        self.buffer.slice_ref(&self.data()[self.value_range()])
    }

    /// Names and values, in the order in which they were sent.
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut rest = &self.data()[self.value_range().end..];
        std::iter::from_fn(move || Some((take_sized(&mut rest)??, take_sized(&mut rest)?)))
    }

    /// The timestamp that it came with, in milliseconds since the epoch.
    pub fn timestamp(&self) -> Option<i64> {
        self.timestamp
    }

    /// Microseconds since the epoch: its timestamp, raised where needed to one more than its
    /// predecessor's. A timestamp that is ahead of the clock or of the messages around it counts
    /// as their time. It grows with the offset and never falls on a replay, so a store that
    /// keeps the newest write converges. Behind a repartition that feeds a stateful bolt other than
    /// dedup, it grows in the order of arrival instead.
    pub fn write_timestamp(&self) -> i64 {
        self.write_timestamp
    }

    /// Its record time, in milliseconds since the epoch: its timestamp, or if that is missing or over
    /// an hour ahead, the time of the messages before it.
    pub fn record_time(&self) -> i64 {
        self.valid_timestamp().unwrap_or(self.write_timestamp / 1000)
    }

    /// What stands for a tick of `bolt` at a position. It comes after `write_timestamp`.
    pub(crate) fn tick(bolt: &str, position: i64, write_timestamp: i64, now_ms: i64) -> Vec<Self> {
        let tick = NewMessage::new("").header("rainband.tick", bolt).timestamp(now_ms);
        copy_messages(
            &[(position, tick)],
            |_| true,
            &mut WriteClock::new(write_timestamp, 0),
            now_ms,
        )
    }

    /// Its timestamp, unless that is missing or far ahead of the clock.
    #[inline]
    pub(crate) fn valid_timestamp(&self) -> Option<i64> {
        self.timestamp.filter(|_| self.timestamp_is_sound)
    }

    /// The same message at another offset, and without its last `unwanted` headers.
    pub(crate) fn moved_to(
        &self,
        offset: i64,
        write_timestamp: Option<i64>,
        unwanted: usize,
    ) -> Self {
        let size = |(name, value): (&[u8], Option<&[u8]>)| {
            2 * size_of::<u32>() + name.len() + value.map_or(0, <[u8]>::len)
        };
        let kept = self.headers().count().saturating_sub(unwanted);
        let end = self.place.end - self.headers().skip(kept).map(size).sum::<usize>();
        let write_timestamp = write_timestamp.unwrap_or(self.write_timestamp);
        Self {
            buffer: self.buffer.clone(),
            place: self.place.start..end,
            offset,
            write_timestamp,
            ..*self
        }
    }

    /// A copy that keeps no block alive.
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

    /// The bytes of its key, value and headers.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.place.len()
    }

    /// Producers differ on whether an empty key picks a partition, so only a longer one counts.
    #[inline]
    pub(crate) fn has_key(&self) -> bool {
        self.key_len.is_some_and(|length| length > 0)
    }

    #[inline]
    pub(crate) fn is_tombstone(&self) -> bool {
        self.value_len.is_none()
    }

    #[inline]
    fn data(&self) -> &[u8] {
        &self.buffer[self.place.clone()]
    }

    fn value_range(&self) -> Range<usize> {
        let start = self.key_len.unwrap_or(0) as usize;
        start..start + self.value_len.unwrap_or(0) as usize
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
            .field("value", &self.value_len.map(|_| value))
            .finish_non_exhaustive()
    }
}

/// A message that still lies in a source's own memory.
pub(crate) trait RawMessage {
    fn offset(&self) -> i64;
    fn timestamp(&self) -> Option<i64>;
    fn key(&self) -> Option<&[u8]>;
    fn value(&self) -> Option<&[u8]>;
    fn for_each_header(&self, visit: impl FnMut(&[u8], Option<&[u8]>));

    /// A quick way to know that it has no headers, given the message after it.
    fn is_surely_without_headers(&self, _next: &Self) -> bool {
        false
    }

    /// For a message that is read again: its first write timestamp, and whether its timestamp was sound.
    fn original_timing(&self) -> Option<(i64, bool)> {
        None
    }

    fn size(&self) -> usize {
        let mut size = self.body().map(<[u8]>::len).iter().sum();
        self.for_each_header(|name, value| size += name.len() + value.map_or(0, <[u8]>::len));
        size
    }

    /// Its key and its value.
    fn body(&self) -> [&[u8]; 2] {
        [self.key().unwrap_or_default(), self.value().unwrap_or_default()]
    }
}

/// Copies messages into one buffer, and gives each its write timestamp. It takes the first, and
/// then others as long as they fit: `fits` is asked with the size of each.
pub(crate) fn copy_messages(
    raw: &[impl RawMessage],
    mut fits: impl FnMut(usize) -> bool,
    write_clock: &mut WriteClock,
    now_ms: i64,
) -> Vec<Message> {
    // librdkafka parses headers anew whenever it is asked, so they are asked for once, and kept aside.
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
    let mut buffer = Vec::with_capacity(sizes.iter().map(|(size, _)| size).sum());
    for (message, (_, place)) in raw.iter().zip(&sizes) {
        let [key, value] = message.body();
        for part in [key, value, &headers[place.clone()]] {
            if !part.is_empty() {
                buffer.extend_from_slice(part);
            }
        }
    }
    let buffer = Arc::new(Bytes::from(buffer));
    let mut start = 0;
    let unpack = |(index, (size, _)): (usize, (usize, _))| {
        let message = &raw[index];
        let timestamp = RawMessage::timestamp(message);
        let timing = write_clock.time(raw, index, timestamp, now_ms);
        start += size;
        Message {
            buffer: buffer.clone(),
            place: start - size..start,
            offset: RawMessage::offset(message),
            timestamp,
            write_timestamp: timing.write_timestamp,
            timestamp_is_sound: timing.is_sound,
            is_retimed: timing.is_retimed,
            key_len: RawMessage::key(message).map(|key| key.len() as u32),
            value_len: RawMessage::value(message).map(|value| value.len() as u32),
        }
    };
    sizes.into_iter().enumerate().map(unpack).collect()
}

fn put_sized(buffer: &mut Vec<u8>, bytes: Option<&[u8]>) {
    buffer.extend_from_slice(&bytes.map_or(NULL, |bytes| bytes.len() as u32).to_ne_bytes());
    buffer.extend_from_slice(bytes.unwrap_or_default());
}

fn take_sized<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match u32::from_ne_bytes(*rest.split_off(..size_of::<u32>())?.first_chunk()?) {
        NULL => Some(None),
        len => rest.split_off(..len as usize).map(Some),
    }
}

/// A message from a file or a test, before a log has given it an offset.
#[derive(Clone, Debug, Default)]
pub(crate) struct OwnedMessage {
    pub topic: Arc<str>,
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

/// A message with its offset.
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
