//! Replaces given values within free text, such as an error or a key. `display` and `redaction` use
//! it where a masked or dropped value may be repeated outside its field. This is a best effort: a
//! value is not found if it is under three bytes long or is spelt differently, for example with
//! escapes.

use crate::records::json::MASK;

/// Shorter values are left alone. They identify nobody, and would match in too many places.
const MIN_BYTES: usize = 3;
/// Errors quote only the start of a long value, so a match of this many bytes counts as the value.
const PREFIX_BYTES: usize = 16;

/// Returns `text` with `***` in place of each of `values`. A short value must occur as a whole
/// word, and a long value is recognized by its start.
pub(super) fn scrub(text: &str, values: &[String]) -> String {
    let mut values = Vec::from_iter(values.iter().filter(|value| value.len() >= MIN_BYTES));
    // Longest first, since a short value may be a part of a long value.
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    values.into_iter().fold(text.to_owned(), |text, value| scrub_one(&text, value))
}

fn scrub_one(mut rest: &str, value: &str) -> String {
    let start = &value[..value.ceil_char_boundary(PREFIX_BYTES)];
    let mut out = String::new();
    while let Some((before, _)) = rest.split_once(start) {
        out.push_str(before);
        rest = &rest[before.len()..];
        let same = rest.chars().zip(value.chars()).take_while(|(own, wanted)| own == wanted);
        let (found, after) = rest.split_at(same.map(|(own, _)| own.len_utf8()).sum());
        let is_word =
            !out.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric);
        out.push_str(if is_word || found.len() >= PREFIX_BYTES { MASK } else { found });
        rest = after;
    }
    out + rest
}

#[test]
fn words_and_the_quoted_starts_of_long_values_are_replaced() {
    let values = ["123".to_owned(), "é".repeat(40), "7".to_owned()];
    let text = format!("pin 123 at 41234, try 7, \"{}...", "é".repeat(20));
    assert_eq!(scrub(&text, &values), "pin *** at 41234, try 7, \"***...");
}
