//! A set of the elements of one message. An element is one of several records that a parser found in
//! a message, as with `parse.split`.
//!
//! Commits and dead letters use the set to say which elements a component rejected or dropped, so
//! that a replay can leave out the others. Its serialized form is a part of those stored formats.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use base64::prelude::*;
use serde::{Deserialize, Serialize};

use super::Offsets;
use crate::tuple::batch::Element;

/// Sets of elements, by the offset of their message.
pub(crate) type ElementsByOffset = BTreeMap<i64, Elements>;

/// A set with at most this many runs is always stored as runs, which people can read.
const FEW_RUNS: usize = 32;
/// The most characters of a stored run, as in `[99999,99999],`.
const RUN_LENGTH: usize = 14;

/// Some elements of a message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "StoredElements", try_from = "StoredElements")]
pub(crate) struct Elements {
    /// How many elements the message has. A replay checks this, because the numbers would mean other
    /// elements in a message that has been edited to have more or fewer.
    pub of: u32,
    /// The places of the elements in their message, counted from 1.
    pub numbers: Offsets,
}

/// The stored form of [`Elements`]. The elements 2, 3 and 7 of nine are
/// `{"of": 9, "numbers": [[2, 2], [7, 1]]}`. Many runs are stored as a bitmap, so that any set of
/// 100,000 elements takes at most 17 KB, and fits into the header of a dead letter.
#[derive(Serialize, Deserialize)]
struct StoredElements {
    of: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    numbers: Option<Offsets>,
    /// Base64. The lowest bit of the first byte is element 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    bitmap: Option<String>,
}

impl From<Elements> for StoredElements {
    fn from(elements: Elements) -> Self {
        let of = elements.of;
        let runs = elements.numbers.ranges().count();
        // A character of Base64 has six bits.
        if runs <= FEW_RUNS || runs * RUN_LENGTH <= of as usize / 6 {
            return Self { of, numbers: Some(elements.numbers), bitmap: None };
        }
        let mut bits = vec![0_u8; of.div_ceil(8) as usize];
        for index in elements.iter().map(|element| element.number.get() as usize - 1) {
            bits[index / 8] |= 1 << (index % 8);
        }
        Self { of, numbers: None, bitmap: Some(BASE64_STANDARD.encode(bits)) }
    }
}

impl TryFrom<StoredElements> for Elements {
    type Error = &'static str;

    fn try_from(
        StoredElements { of, numbers, bitmap }: StoredElements,
    ) -> Result<Self, Self::Error> {
        if let Some(numbers) = numbers {
            return Ok(Self { of, numbers });
        }
        let bits = bitmap.and_then(|bitmap| BASE64_STANDARD.decode(bitmap).ok());
        let bits = bits.ok_or("a set of elements has neither `numbers` nor a valid `bitmap`")?;
        let mut numbers = Offsets::default();
        for index in (0..bits.len() * 8).filter(|index| bits[index / 8] >> (index % 8) & 1 == 1) {
            numbers.push(index as i64 + 1);
        }
        Ok(Self { of, numbers })
    }
}

impl Elements {
    pub fn insert(&mut self, element: Element) {
        let number = i64::from(element.number.get());
        self.of = element.of;
        self.numbers.add(&(number..number + 1).into());
    }

    pub fn contains(&self, number: NonZeroU32) -> bool {
        self.numbers.contains(number.get().into())
    }

    /// Returns the elements in order.
    pub fn iter(&self) -> impl Iterator<Item = Element> {
        let numbers = self.numbers.within(1..i64::from(self.of) + 1);
        let ranges = Vec::from_iter(numbers.ranges());
        ranges.into_iter().flatten().map(|number| Element::at(number as u32 - 1, self.of))
    }

    /// Returns the share of the message's elements that are in the set, from 0 to 1.
    pub fn share(&self) -> f64 {
        (self.numbers.count() as f64 / f64::from(self.of)).min(1.0)
    }
}

impl FromIterator<Element> for Elements {
    fn from_iter<I: IntoIterator<Item = Element>>(elements: I) -> Self {
        let mut all = Self::default();
        elements.into_iter().for_each(|element| all.insert(element));
        all
    }
}

/// Shows the set as `element 3 of 9` or `elements 2-3, 7 of 9`.
impl std::fmt::Display for Elements {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let noun = if self.numbers.count() == 1 { "element" } else { "elements" };
        write!(f, "{noun} {} of {}", self.numbers, self.of)
    }
}

#[test]
fn any_set_is_stored_in_a_few_kilobytes_and_read_back() {
    let every =
        |step, of| Elements::from_iter((0..of).step_by(step).map(|index| Element::at(index, of)));
    for step in [1, 2, 3, 80, 90, 50_000] {
        let elements = every(step, 100_000);
        let stored = serde_json::to_string(&elements).unwrap();
        assert!(stored.len() < 17_000, "{step}: {}", stored.len());
        assert_eq!(serde_json::from_str::<Elements>(&stored).unwrap(), elements);
    }
    assert_eq!(
        serde_json::to_string(&every(2, 66)).unwrap(),
        r#"{"of":66,"bitmap":"VVVVVVVVVVUB"}"#
    );
}
