//! Lists, for each tuple that has come through a repartition and was not a duplicate, the offset of
//! the record that it came from.
//!
//! The `repartition` module fills these lists, and a file sink behind the repartition stores them
//! with each commit. `trace` and `audit` read them, and so can follow a record across the
//! repartition after its topic has been trimmed.

use base64::prelude::*;
use serde::{Deserialize, Serialize};

use crate::records::avro::{AvroReader, write_long};

/// A tuple that has come through a repartition, and was not a duplicate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ArrivedTuple {
    /// The tuple's offset in the repartition's topic.
    pub offset: i64,
    /// The offset of the tuple's root in the sending partition.
    pub from: i64,
    /// Whether this is the root's first tuple. Always false if the sender's tuples are not numbered.
    pub is_first_of_root: bool,
}

/// The tuples that arrived from one producer, in about two bytes each. Stored as Base64. A producer
/// is one sending partition, between two seeks.
///
/// Each tuple is two zigzag varints: the differences of `offset` and of `from` to the previous tuple.
/// The first is shifted left by one bit, and its lowest bit is `is_first_of_root`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct RepartitionArrivals {
    steps: Vec<u8>,
    /// The last tuple that was added, from which the next step is counted.
    last: ArrivedTuple,
}

impl RepartitionArrivals {
    pub fn push(&mut self, arrival: ArrivedTuple) {
        let last = std::mem::replace(&mut self.last, arrival);
        let offset_step = arrival.offset.wrapping_sub(last.offset);
        write_long(offset_step << 1 | i64::from(arrival.is_first_of_root), &mut self.steps);
        write_long(arrival.from.wrapping_sub(last.from), &mut self.steps);
    }

    pub fn iter(&self) -> impl Iterator<Item = ArrivedTuple> {
        let mut steps = AvroReader(&self.steps);
        let mut last = ArrivedTuple::default();
        std::iter::from_fn(move || {
            let step = steps.long().ok()?;
            let from = last.from.wrapping_add(steps.long().ok()?);
            last = ArrivedTuple {
                offset: last.offset.wrapping_add(step >> 1),
                from,
                is_first_of_root: step & 1 == 1,
            };
            Some(last)
        })
    }

    /// Returns the memory that the list takes.
    pub fn bytes(&self) -> usize {
        self.steps.capacity()
    }
}

impl From<RepartitionArrivals> for String {
    fn from(arrivals: RepartitionArrivals) -> Self {
        BASE64_STANDARD.encode(arrivals.steps)
    }
}

impl TryFrom<String> for RepartitionArrivals {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let read = Self { steps: BASE64_STANDARD.decode(text)?, last: ArrivedTuple::default() };
        Ok(Self { last: read.iter().last().unwrap_or_default(), ..read })
    }
}

#[test]
fn arrivals_of_version_1_are_read() {
    let all = [(0, 7, true), (1, 7, false), (300, 2, true)]
        .map(|(offset, from, is_first_of_root)| ArrivedTuple { offset, from, is_first_of_root });
    let mut arrivals = RepartitionArrivals::default();
    all.into_iter().for_each(|arrival| arrivals.push(arrival));
    assert!(arrivals.iter().eq(all));
    assert_eq!(RepartitionArrivals::try_from("Ag4EAK4JCQ==".to_owned()), Ok(arrivals));
}
