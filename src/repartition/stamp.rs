//! How a tuple crosses to another worker: as a message in the topic of a `repartition`, with a
//! stamp that says where it is from and where it stands in line.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::{Buf, BufMut, Bytes};

use crate::base::{Error, Result};
use crate::tuple::Message;
use crate::tuple::message::{OwnedMessage, RawMessage};

const VERSION: u8 = 1;
/// The bytes of a stamp before its two names.
const FIXED: usize = 55;
/// A message may have come with such a header too. The stamp is the last.
pub(crate) const HEADER: &str = "rainband.repartition";
/// How the names of these topics end.
pub(crate) const SUFFIX: &str = ".repartition";
/// The most bytes of a key, a value and headers. Hosted Kafka seldom takes more than 8 MiB.
pub(crate) const LARGEST: usize = 8_000_000;

/// The topic of one repartition.
#[async_trait]
pub(crate) trait RepartitionLog: Send + Sync {
    /// Creates it if it is missing.
    async fn prepare(&self) -> Result<()>;

    /// Makes all messages durable, in order within each partition, and gives the offset after the
    /// last in each. After an error, any of them may be there, or may come later.
    async fn send(&self, messages: &[OwnedMessage]) -> Result<BTreeMap<i32, i64>>;

    /// Deletes what lies below these offsets.
    async fn trim(&self, before: BTreeMap<i32, i64>) -> Result<()>;
}

/// What a repartition holds of a tuple until its tree is sealed.
pub(crate) struct OutboundTuple {
    pub partition: i32,
    pub value: Bytes,
}

/// The offset of a tuple's root, and its place among the tuples of that root.
pub(crate) type Sequence = (i64, u32);
pub(crate) const NO_TURN: Sequence = (-1, 0);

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
    pub course: &'a str,
    pub turn: Sequence,
    /// Whether it has the same turn each time that it is sent.
    pub is_numbered: bool,
    /// The one before it in the same write and partition, which may have been lost on the way.
    pub after: Sequence,
    /// The topic, partition and offset of the message that the first spout read.
    pub origin: (&'a str, i32, i64),
    pub timestamp: Option<i64>,
    pub write_timestamp: i64,
}

impl<'a> RepartitionStamp<'a> {
    /// Integers are little-endian.
    pub fn encode(&self) -> Vec<u8> {
        let (topic, partition, offset) = self.origin;
        let mut out = Vec::with_capacity(FIXED + topic.len() + self.course.len());
        out.put_slice(&[VERSION, self.is_numbered.into()]);
        for (offset, index) in [self.turn, self.after] {
            out.put_i64_le(offset);
            out.put_u32_le(index);
        }
        out.put_i32_le(partition);
        out.put_i64_le(offset);
        out.put_i64_le(self.timestamp.unwrap_or(-1));
        out.put_i64_le(self.write_timestamp);
        out.put_u8(topic.len() as u8);
        out.put_slice(topic.as_bytes());
        out.put_slice(self.course.as_bytes());
        out
    }

    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let mut fixed = bytes.split_off(..FIXED).filter(|fixed| fixed[0] == VERSION)?;
        let _ = fixed.get_u8();
        let is_numbered = fixed.get_u8() != 0;
        let [turn, after] = [(); 2].map(|()| (fixed.get_i64_le(), fixed.get_u32_le()));
        let partition = fixed.get_i32_le();
        let offset = fixed.get_i64_le();
        let timestamp = Some(fixed.get_i64_le()).filter(|&time| time >= 0);
        let write_timestamp = fixed.get_i64_le();
        let topic = str::from_utf8(bytes.split_off(..usize::from(fixed.get_u8()))?).ok()?;
        let course = str::from_utf8(bytes).ok()?;
        let origin = (topic, partition, offset);
        Some(Self { course, turn, is_numbered, after, origin, timestamp, write_timestamp })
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

/// Which write timestamps components see behind a repartition.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Timing {
    /// Those from before it, so that a partition's highest offset wins wherever its records went.
    Origin,
    /// Those of its own topic, so that what a stateful bolt has emitted last wins.
    Arrival,
}

/// The messages of a block as components see them: as they were before the repartition.
#[derive(Clone)]
pub(crate) struct UpstreamOrigins {
    pub messages: Arc<Vec<Message>>,
    /// By message, its topic and partition.
    pub places: Vec<(Arc<str>, i32)>,
}

impl UpstreamOrigins {
    pub fn of(messages: &[Message], topic: &Arc<str>, partition: i32, timing: Timing) -> Self {
        let mut last = topic.clone();
        let restore = |message: &Message| match RepartitionStamp::of(message) {
            Ok(RepartitionStamp {
                origin: (topic, partition, offset), write_timestamp, ..
            }) => {
                if *last != *topic {
                    last = topic.into();
                }
                let kept = (timing == Timing::Origin).then_some(write_timestamp);
                (message.moved_to(offset, kept, 1), (last.clone(), partition))
            }
            Err(_) => (message.moved_to(message.offset(), None, 0), (topic.clone(), partition)),
        };
        let (messages, places): (Vec<_>, _) = messages.iter().map(restore).unzip();
        Self { messages: messages.into(), places }
    }
}

/// A message with the timestamp in its stamp. A broker might refuse that as the message's own.
pub(crate) struct Carried<'a, M>(pub &'a M);

impl<M: RawMessage> RawMessage for Carried<'_, M> {
    fn offset(&self) -> i64 {
        self.0.offset()
    }

    fn timestamp(&self) -> Option<i64> {
        let mut timestamp = None;
        self.0.for_each_header(|name, value| {
            let stamp =
                value.filter(|_| name == HEADER.as_bytes()).and_then(RepartitionStamp::decode);
            timestamp = stamp.and_then(|stamp| stamp.timestamp);
        });
        timestamp
    }

    fn key(&self) -> Option<&[u8]> {
        self.0.key()
    }

    fn value(&self) -> Option<&[u8]> {
        self.0.value()
    }

    fn for_each_header(&self, visit: impl FnMut(&[u8], Option<&[u8]>)) {
        self.0.for_each_header(visit);
    }

    fn first_timing(&self) -> Option<(i64, bool)> {
        self.0.first_timing()
    }
}

#[cfg(test)]
pub(crate) const SAMPLE: &[u8] =
    b"\x01\x01\x07\0\0\0\0\0\0\0\x02\0\0\0\x05\0\0\0\0\0\0\0\x01\0\0\0\
    \x03\0\0\0\x07\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\x28\x23\0\0\0\0\0\0\x02inin/a1/3/0/";

#[test]
fn a_stamp_of_version_1_is_read() {
    let course =
        ProducerId { topic: "in", topic_id: "a1", partition: 3, seeks: 0, replay: None }.name();
    let turn = (7, 2);
    let after = (5, 1);
    let origin = ("in", 3, 7);
    let stamp = RepartitionStamp {
        course: &course,
        turn,
        is_numbered: true,
        after,
        origin,
        timestamp: Some(9),
        write_timestamp: 9000,
    };
    assert_eq!(stamp.encode(), SAMPLE);
    assert_eq!(RepartitionStamp::decode(SAMPLE), Some(stamp));
    assert!((0..FIXED + 2).all(|length| RepartitionStamp::decode(&SAMPLE[..length]).is_none()));
}
