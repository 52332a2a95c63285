//! The stamp: a header on each message in a repartition's topic.
//!
//! The stamp names the message's producer and sequence, by which the receiver drops duplicates, and
//! the original message that the tuple derives from. `sender` writes it, and `filter`, `origins`
//! and `receipts` read it. `audit` and `trace` parse the producer ids that a ledger has stored. Its
//! encoding is a stored format.

use bytes::{Buf, BufMut, Bytes};

use crate::base::{Error, Result};
use crate::tuple::Message;

const VERSION: u8 = 1;
/// The size of a stamp without the two names at its end.
const FIXED_BYTES: usize = 55;
/// The name of the stamp's header. The original message may have a header of this name too, so the
/// stamp is always the last header.
pub(crate) const HEADER: &str = "rainband.repartition";

/// An encoded tuple that waits at the sender until its tree is sealed, when no retry can change the
/// tuple.
pub(crate) struct OutboundTuple {
    /// The partition of the repartition's topic that the tuple goes to.
    pub partition: i32,
    pub value: Bytes,
}

/// The offset of a tuple's root, and the tuple's index among those that the root sends.
pub(crate) type Sequence = (i64, u32);
/// A sequence below every real one.
pub(crate) const NO_SEQUENCE: Sequence = (-1, 0);

/// Identifies a source partition between two seeks, or during one replay. A producer's sequences
/// rise with the offset, and repeat only when tuples are sent again, which `sequences.rs` detects. A
/// seek or a replay reads offsets again on purpose, and so counts as a new producer.
pub(crate) struct ProducerId<'a> {
    pub topic: &'a str,
    pub topic_id: &'a str,
    pub partition: i32,
    /// How many seeks the source partition has had.
    pub seeks: u32,
    /// The id of the replay, if this is one.
    pub replay: Option<&'a str>,
}

impl<'a> ProducerId<'a> {
    /// Returns the id as stamps and ledgers store it, such as `clicks/a1/3/0/`.
    pub fn name(&self) -> String {
        let Self { topic, topic_id, partition, seeks, replay } = self;
        format!("{topic}/{topic_id}/{partition}/{seeks}/{}", replay.unwrap_or_default())
    }

    pub fn parse(name: &'a str) -> Option<Self> {
        let mut parts = name.split('/');
        Some(Self {
            topic: parts.next()?,
            topic_id: parts.next()?,
            partition: parts.next()?.parse().ok()?,
            seeks: parts.next()?.parse().ok()?,
            replay: parts.next().filter(|job| !job.is_empty()),
        })
    }
}

/// The decoded stamp of one message.
#[derive(Debug, PartialEq)]
pub(crate) struct RepartitionStamp<'a> {
    /// The [name](ProducerId::name) of the producer.
    pub producer: &'a str,
    pub sequence: Sequence,
    /// Whether the tuple has the same sequence each time it is sent. If not, as for the output of a
    /// tick, duplicates cannot be detected.
    pub is_numbered: bool,
    /// The sequence of the preceding tuple in the same write to the same partition, or
    /// [`NO_SEQUENCE`]. A failed write may have lost that tuple.
    pub previous: Sequence,
    /// The topic, partition and offset of the message that the first spout read.
    pub origin: (&'a str, i32, i64),
    /// The timestamp of the original message.
    pub timestamp: Option<i64>,
    /// The write timestamp of the original message.
    pub write_timestamp: i64,
}

impl<'a> RepartitionStamp<'a> {
    /// Returns the header's value. Integers are little-endian.
    pub fn encode(&self) -> Vec<u8> {
        let (topic, partition, offset) = self.origin;
        let mut out = Vec::with_capacity(FIXED_BYTES + topic.len() + self.producer.len());
        out.put_slice(&[VERSION, self.is_numbered.into()]);
        for (offset, index) in [self.sequence, self.previous] {
            out.put_i64_le(offset);
            out.put_u32_le(index);
        }
        out.put_i32_le(partition);
        out.put_i64_le(offset);
        out.put_i64_le(self.timestamp.unwrap_or(-1));
        out.put_i64_le(self.write_timestamp);
        out.put_u8(topic.len() as u8);
        out.put_slice(topic.as_bytes());
        out.put_slice(self.producer.as_bytes());
        out
    }

    /// Returns `None` if `bytes` is not a stamp of this version.
    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let mut fixed = bytes.split_off(..FIXED_BYTES).filter(|fixed| fixed[0] == VERSION)?;
        let _version = fixed.get_u8();
        let is_numbered = fixed.get_u8() != 0;
        let sequence = (fixed.get_i64_le(), fixed.get_u32_le());
        let previous = (fixed.get_i64_le(), fixed.get_u32_le());
        let partition = fixed.get_i32_le();
        let offset = fixed.get_i64_le();
        let timestamp = Some(fixed.get_i64_le()).filter(|&time| time >= 0);
        let write_timestamp = fixed.get_i64_le();
        let topic_len = usize::from(fixed.get_u8());
        let topic = str::from_utf8(bytes.split_off(..topic_len)?).ok()?;
        let producer = str::from_utf8(bytes).ok()?;
        let origin = (topic, partition, offset);
        Some(Self { producer, sequence, is_numbered, previous, origin, timestamp, write_timestamp })
    }

    /// Reads a message's stamp. A stamp of a newer version is a fatal error, and a missing or
    /// damaged stamp rejects the message.
    pub fn of(message: &'a Message) -> Result<Self> {
        let last = message.headers().last().filter(|(name, _)| *name == HEADER.as_bytes());
        match last.and_then(|(_, value)| value).unwrap_or_default() {
            [version, ..] if *version > VERSION => {
                Err(crate::base::versioned::newer("a repartitioned message", (*version).into()))
            }
            bytes => Self::decode(bytes)
                .ok_or_else(|| Error::reject("the message was not sent by this repartition")),
        }
    }
}

#[cfg(test)]
pub(crate) const SAMPLE: &[u8] =
    b"\x01\x01\x07\0\0\0\0\0\0\0\x02\0\0\0\x05\0\0\0\0\0\0\0\x01\0\0\0\
    \x03\0\0\0\x07\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\x28\x23\0\0\0\0\0\0\x02inin/a1/3/0/";

#[test]
fn a_stamp_of_version_1_is_read() {
    let producer =
        ProducerId { topic: "in", topic_id: "a1", partition: 3, seeks: 0, replay: None }.name();
    let sequence = (7, 2);
    let previous = (5, 1);
    let origin = ("in", 3, 7);
    let stamp = RepartitionStamp {
        producer: &producer,
        sequence,
        is_numbered: true,
        previous,
        origin,
        timestamp: Some(9),
        write_timestamp: 9000,
    };
    assert_eq!(stamp.encode(), SAMPLE);
    assert_eq!(RepartitionStamp::decode(SAMPLE), Some(stamp));
    assert!(
        (0..FIXED_BYTES + 2).all(|length| RepartitionStamp::decode(&SAMPLE[..length]).is_none())
    );
}
