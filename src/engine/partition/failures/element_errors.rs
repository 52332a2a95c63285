//! Combines the errors of a message's rejected elements into the one error of their dead letter.
//!
//! The result has a limited length however many elements are rejected. Elements with the same error
//! are named together, as in `elements 2-3 of 9: no id. Also element 7 of 9: not an object`.

use std::collections::BTreeMap;

use crate::base::Error;
use crate::spi::Rejection;
use crate::tracking::Elements;
use crate::tuple::batch::Element;

/// The most different errors that are quoted.
const MAX_ERRORS: usize = 20;
/// The most characters that are quoted of one error.
const LONGEST_QUOTE: usize = 1000;
/// The characters that are kept free for naming the elements whose errors are left out.
const RESERVE: usize = 200;

/// Returns one error for all of `errors`. `scrub` removes the hidden values from an error.
pub(super) fn combine(errors: &BTreeMap<Element, Error>, scrub: impl Fn(&Error) -> Error) -> Error {
    let mut groups: Vec<(String, &Error, Elements)> = Vec::new();
    let mut others = Elements::default();
    for (&element, error) in errors {
        let text = error.to_string();
        match groups.iter().position(|(known, ..)| *known == text) {
            Some(index) => groups[index].2.insert(element),
            None if groups.len() < MAX_ERRORS => {
                groups.push((text, error, Elements::from_iter([element])));
            }
            None => others.insert(element),
        }
    }

    let mut parts = Vec::new();
    let mut length = 0;
    for (_, error, elements) in groups {
        // An error is cut only after it is scrubbed, because half a value would not be recognized.
        let part = format!("{elements}: {:.LONGEST_QUOTE$}", scrub(error).to_string());
        length += part.chars().count() + Rejection::NEXT_ELEMENTS.len();
        if length + RESERVE <= Rejection::LONGEST_ERROR {
            parts.push(part);
        } else {
            others.of = elements.of;
            others.numbers.add(&elements.numbers);
        }
    }
    if !others.numbers.is_empty() {
        parts.push(format!("{others}: other errors, which a replay shows once these are fixed"));
    }
    Error::reject(parts.join(Rejection::NEXT_ELEMENTS))
}
