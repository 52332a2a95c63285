use base64::prelude::*;
use serde::{Deserialize, Serialize};

use crate::records::avro::{AvroReader, write_long};

/// A tuple that has come through a repartition, and was no repeat.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ArrivedTuple {
    /// In the repartition's topic.
    pub offset: i64,
    /// The offset of the root that sent it.
    pub from: i64,
    /// Whether it is the first tuple of that root, and numbered.
    pub is_first_of_root: bool,
}

/// The arrivals from one course, in about two bytes each: the zigzag varints of how far both
/// offsets have moved, the first doubled to make room for `is_first_of_root`. It is stored as Base64.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Arrivals {
    steps: Vec<u8>,
    last: ArrivedTuple,
}

impl Arrivals {
    pub fn push(&mut self, arrival: ArrivedTuple) {
        let last = std::mem::replace(&mut self.last, arrival);
        write_long(
            arrival.offset.wrapping_sub(last.offset) << 1 | i64::from(arrival.is_first_of_root),
            &mut self.steps,
        );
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

    pub fn bytes(&self) -> usize {
        self.steps.capacity()
    }
}

impl From<Arrivals> for String {
    fn from(arrivals: Arrivals) -> Self {
        BASE64_STANDARD.encode(arrivals.steps)
    }
}

impl TryFrom<String> for Arrivals {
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
    let mut arrivals = Arrivals::default();
    all.into_iter().for_each(|arrival| arrivals.push(arrival));
    assert!(arrivals.iter().eq(all));
    assert_eq!(Arrivals::try_from("Ag4EAK4JCQ==".to_owned()), Ok(arrivals));
}
