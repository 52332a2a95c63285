//! How a tuple crosses to another worker: as a message in the topic of a `repartition`, with a
//! stamp that says where it is from and where it stands in line.

use bytes::{Buf, BufMut, Bytes};

use crate::base::{Error, Result};
use crate::tuple::Message;

const VERSION: u8 = 1;
/// The bytes of a stamp before its two names.
const FIXED: usize = 55;
/// A message may have come with such a header too. The stamp is the last.
pub(crate) const HEADER: &str = "rainband.repartition";
/// What a repartition holds of a tuple until its tree is sealed.
pub(crate) struct OutboundTuple {
    pub partition: i32,
    pub value: Bytes,
}

/// The offset of a tuple's root, and its place among the tuples of that root.
pub(crate) type Sequence = (i64, u32);
pub(crate) const NO_SEQUENCE: Sequence = (-1, 0);

/// What a partition sends between two seeks, or in one replay. Within a course, turns only rise.
pub(crate) struct ProducerId<'a> {
    pub topic: &'a str,
    pub topic_id: &'a str,
    pub partition: i32,
    pub seeks: u32,
    pub replay: Option<&'a str>,
}

impl<'a> ProducerId<'a> {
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

#[derive(Debug, PartialEq)]
pub(crate) struct RepartitionStamp<'a> {
    pub producer: &'a str,
    pub sequence: Sequence,
    /// Whether it has the same turn each time that it is sent.
    pub is_numbered: bool,
    /// The one before it in the same write and partition, which may have been lost on the way.
    pub previous: Sequence,
    /// The topic, partition and offset of the message that the first spout read.
    pub origin: (&'a str, i32, i64),
    pub timestamp: Option<i64>,
    pub write_timestamp: i64,
}

impl<'a> RepartitionStamp<'a> {
    /// Integers are little-endian.
    pub fn encode(&self) -> Vec<u8> {
        let (topic, partition, offset) = self.origin;
        let mut out = Vec::with_capacity(FIXED + topic.len() + self.producer.len());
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

    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let mut fixed = bytes.split_off(..FIXED).filter(|fixed| fixed[0] == VERSION)?;
        let _ = fixed.get_u8();
        let is_numbered = fixed.get_u8() != 0;
        let [sequence, previous] = [(); 2].map(|()| (fixed.get_i64_le(), fixed.get_u32_le()));
        let partition = fixed.get_i32_le();
        let offset = fixed.get_i64_le();
        let timestamp = Some(fixed.get_i64_le()).filter(|&time| time >= 0);
        let write_timestamp = fixed.get_i64_le();
        let topic = str::from_utf8(bytes.split_off(..usize::from(fixed.get_u8()))?).ok()?;
        let producer = str::from_utf8(bytes).ok()?;
        let origin = (topic, partition, offset);
        Some(Self { producer, sequence, is_numbered, previous, origin, timestamp, write_timestamp })
    }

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
    assert!((0..FIXED + 2).all(|length| RepartitionStamp::decode(&SAMPLE[..length]).is_none()));
}
