//! Replaces given values within free text, such as an error or a key.

use crate::records::json::MASK;

/// Shorter values tell nothing about a person, and would match all over.
const MIN_BYTES: usize = 3;
/// Errors quote only the start of a long value, so this many bytes are enough to know one by.
const PREFIX_BYTES: usize = 16;

/// `text` with `***` in place of each of `values` that stands there as a word, or whose start is quoted.
pub(super) fn scrub(text: &str, values: &[String]) -> String {
    let mut values = Vec::from_iter(values.iter().filter(|value| value.len() >= MIN_BYTES));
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
