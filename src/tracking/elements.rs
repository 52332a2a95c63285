//! A set of the elements of one message. An element is one of several records that a parser found in
//! a message, as with `parse.split`.
//!
//! Commits and dead letters use the set to say which elements a component rejected or dropped, so
//! that a replay can leave out the others. Its serialized form is a part of those stored formats.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::Offsets;
use crate::tuple::batch::Element;

/// Sets of elements, by the offset of their message.
pub(crate) type ElementsByOffset = BTreeMap<i64, Elements>;

/// Some elements of a message. The elements 2, 3 and 7 of nine are stored as
/// `{"of": 9, "numbers": [[2, 2], [7, 1]]}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Elements {
    /// How many elements the message has. A replay checks this, because the numbers would mean other
    /// elements in a message that has been edited to have more or fewer.
    pub of: u32,
    /// The places of the elements in their message, counted from 1.
    pub numbers: Offsets,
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
