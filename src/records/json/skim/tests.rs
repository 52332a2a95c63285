//! Compares `skim` with serde_json, on generated and damaged objects and for each instruction set.

use fastrand::Rng;
use fearless_simd::Level;

use super::{MAX_DEPTH, WINDOW, skim_with};
use crate::base::scheduler::seeded::seeds;
use crate::records::json::field::scan;

/// Returns each instruction set that this processor has.
fn levels() -> Vec<Level> {
    let mut levels = vec![Level::new(), Level::baseline()];
    #[cfg(target_arch = "x86_64")]
    {
        levels.extend(Level::new().as_sse4_2().map(Level::Sse4_2));
        levels.extend(Level::new().as_avx2().map(Level::Avx2));
    }
    levels
}

/// Returns whether `skim` accepts the text. Panics if it accepts the text and finds other members
/// than serde_json does, or if the instruction sets disagree.
pub(crate) fn matches_serde_json(text: &str) -> bool {
    let mut expected = Vec::new();
    let is_object = scan(text, |name, value| expected.push((name.into_owned(), value.0))).is_ok();
    let accepts = |level| {
        let mut found = Vec::new();
        let note = |name, value| found.push((String::from(&text[name]), &text[value]));
        let is_one_line = skim_with(level, text, note).map(|skimmed| skimmed.is_one_line);
        assert_ne!(is_one_line, Some(text.contains(['\n', '\r'])), "{text:?}");
        let is_taken = is_one_line.is_some();
        assert!(!is_taken || (is_object && found == expected), "{level:?} errs on {text:?}");
        is_taken
    };
    let taken = Vec::from_iter(levels().into_iter().map(accepts));
    assert!(taken.iter().all(|&is_taken| is_taken == taken[0]), "{taken:?} for {text:?}");
    taken[0]
}

const PLAIN: [&str; 10] = ["a", " ", "é", "雨", "🌧", "\u{7f}", "{[", "]}", ",", ":"];
const ESCAPES: [&str; 9] = ["\\\"", "\\\\", "\\/", "\\b", "\\f", "\\n", "\\r", "\\t", "\\u00eF"];
const SCALARS: [&str; 12] = [
    "true",
    "false",
    "null",
    "0",
    "-0",
    "-12",
    "3.50",
    "0e0",
    "1E+400",
    "-9.1e-07",
    "12345678901234567",
    "0.1234567890123456789012345678901234",
];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn padded(rng: &mut Rng, text: &str) -> String {
    let mut space = || pick(rng, &["", "", "", "", " ", "\t", "\r\n"]);
    format!("{}{text}{}", space(), space())
}

fn string(rng: &mut Rng, pieces: &[&str]) -> String {
    let longest = if rng.u8(..6) == 0 { 2 * WINDOW } else { 6 };
    format!("\"{}\"", String::from_iter((0..rng.usize(..longest)).map(|_| pick(rng, pieces))))
}

fn object(rng: &mut Rng, names: &[&str], depth: u32) -> String {
    let members = Vec::from_iter((0..rng.u8(..5)).map(|_| {
        let name = string(rng, names);
        format!("{}:{}", padded(rng, &name), value(rng, depth))
    }));
    format!("{{{}}}", padded(rng, &members.join(",")))
}

fn value(rng: &mut Rng, depth: u32) -> String {
    let any = [&PLAIN[..], &ESCAPES].concat();
    let text = match rng.u8(..if depth == 0 { 3 } else { 5 }) {
        0 => pick(rng, &SCALARS).to_owned(),
        1 => string(rng, &PLAIN),
        2 => string(rng, &any),
        3 => object(rng, &any, depth - 1),
        _ => {
            let elements = Vec::from_iter((0..rng.u8(..4)).map(|_| value(rng, depth - 1)));
            format!("[{}]", padded(rng, &elements.join(",")))
        }
    };
    padded(rng, &text)
}

/// Replaces a random part of `text` with at most one character that has a meaning in JSON.
fn damage(rng: &mut Rng, text: &str) -> String {
    const MARKS: &[u8] = b"\"\\{}[],: \t\n\0\x1f\x0c-+.019eEutfngx";
    let start = text.floor_char_boundary(rng.usize(..=text.len()));
    let end = text.ceil_char_boundary(start + [0, 1, 1, 2, text.len()][rng.usize(..5)]);
    let marks =
        String::from_iter((0..rng.u8(..2)).map(|_| MARKS[rng.usize(..MARKS.len())] as char));
    [&text[..start], &marks, &text[end..]].concat()
}

#[test]
fn skim_accepts_generated_objects_and_agrees_with_serde_json_on_damaged_ones() {
    for seed in seeds(1000) {
        let rng = &mut Rng::with_seed(seed);
        let text = object(rng, &PLAIN, 3);
        assert!(matches_serde_json(&padded(rng, &text)), "{text:?}");
        for _ in 0..40 {
            matches_serde_json(&damage(rng, &text));
        }
    }
}

#[test]
fn escapes_are_read_correctly_across_the_edge_of_a_window() {
    for length in 0..3 * WINDOW {
        let accepts =
            |end: &str| matches_serde_json(&format!("{{\"a\":\"{}{end}\"}}", "x".repeat(length)));
        assert!(ESCAPES.into_iter().chain(["", "\\\\\\\"", "\\ud800"]).all(accepts));
        assert!(!["\\", "\"", "\n", "\x1f", "\\x", "\\u123", "\\u123g"].into_iter().any(accepts));
    }
}

#[test]
fn deep_nesting_and_escapes_in_names_are_left_to_serde_json() {
    let nested = |depth| format!("{{\"a\":{}0{}}}", "[".repeat(depth), "]".repeat(depth));
    assert!(matches_serde_json(&nested(MAX_DEPTH as usize)));
    assert!(!matches_serde_json(&nested(MAX_DEPTH as usize + 1)));
    assert!(!matches_serde_json(r#"{"\u0069d":1}"#));
}
