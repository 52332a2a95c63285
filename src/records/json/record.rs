//! The public [`Json`] record: text that has been validated as one JSON object. The JSON and text
//! input formats, the `Shape` bolt and users' code create it, always through `parse_finding`, and
//! sinks and bolts read it through a [`View`].

use std::ops::Range;

use bytes::Bytes;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::field::scan;
use super::skim::skim;
use crate::base::{Error, Result};
use crate::records::View;

/// How many members' locations a record remembers. Finding any other member takes another pass over
/// the text.
const HINTS: usize = 3;

/// The deepest nesting that is accepted. This is Jackson's limit, so Hive, Spark and Trino can read
/// every record that is written.
const MAX_DEPTH: usize = 1000;

/// A JSON object, kept as its original text. Sinks write that text, so numbers lose no digits.
#[derive(Clone, Debug)]
pub struct Json {
    text: Bytes,
    hints: [Option<Hint>; HINTS],
    /// Whether the text is known to have no line break.
    is_one_line: bool,
}

/// The start and end of a member's name and of its value, as byte offsets in the text.
#[derive(Clone, Copy, Debug)]
pub(in crate::records) struct Hint {
    pub name: (u32, u32),
    pub value: (u32, u32),
}

impl Json {
    /// Creates a record from `text`, which must be one JSON object in UTF-8.
    ///
    /// Fails with a [`reject`](Error::reject) error for anything else.
    pub fn parse(text: impl Into<Vec<u8>>) -> Result<Self> {
        Self::parse_finding(text.into().into(), &[])
    }

    /// Like [`parse`](Self::parse), and remembers where the first [`HINTS`] of the top-level
    /// `names` are, so that reading them takes no second pass.
    #[inline]
    pub(crate) fn parse_finding(bytes: Bytes, names: &[String]) -> Result<Self> {
        let text = check_text(&bytes)?;
        let mut hints = [None; HINTS];
        let names = &names[..names.len().min(HINTS)];
        let note = |name: Range<usize>, value: Range<usize>| {
            let found = &text.as_bytes()[name.clone()];
            if let Some(index) = names.iter().position(|wanted| is_same(wanted.as_bytes(), found)) {
                let narrow = |range: Range<usize>| (range.start as u32, range.end as u32);
                hints[index] = Some(Hint { name: narrow(name), value: narrow(value) });
            }
        };
        let skimmed = skim(text, note);
        if skimmed.is_none() {
            check_slowly(text)?;
            hints = [None; HINTS];
        }
        let text = if text.len() == bytes.len() { bytes } else { bytes.slice_ref(text.as_bytes()) };
        Ok(Self { text, hints, is_one_line: skimmed.is_some_and(|skimmed| skimmed.is_one_line) })
    }

    /// Returns the record's text, which is UTF-8.
    pub fn as_bytes(&self) -> &[u8] {
        &self.text
    }

    pub(crate) fn view(&self) -> View<'_> {
        // SAFETY: only `parse_finding` creates a `Json`, from text that it has checked to be UTF-8.
        // Checking even the dedup key again would take 1% of the benchmark's time.
        let text = unsafe { str::from_utf8_unchecked(&self.text) };
        View { text, hints: &self.hints, is_one_line: self.is_one_line }
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue =
            serde_json::from_slice(&self.text).map_err(serde::ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

/// Compares two names. Names are short and most differ at once, so this loop is cheaper than a call
/// of `memcmp`.
pub(in crate::records) fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(a, b)| a == b)
}

/// Validates text that `skim` has declined, and explains what is wrong with it.
#[cold]
fn check_slowly(text: &str) -> Result<()> {
    check_depth(text.as_bytes())?;
    scan(text, |_, _| {}).map_err(|error| match text {
        "null" => Error::reject("the value is JSON null, not an object"),
        _ if error.is_data() => Error::reject("the value is not a JSON object"),
        _ => Error::reject(format!("the value is not valid JSON: {error}")),
    })
}

/// Fails if the text nests more than [`MAX_DEPTH`] deep.
fn check_depth(text: &[u8]) -> Result<()> {
    // Text with few brackets cannot nest too deeply.
    if text.len() <= 2 * MAX_DEPTH
        || memchr::memchr2_iter(b'[', b'{', text).nth(MAX_DEPTH).is_none()
    {
        return Ok(());
    }
    let mut depth = 0usize;
    let mut is_quoted = false;
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => {
                // Skip the escaped character, which may be a quote.
                bytes.next();
            }
            _ if is_quoted => {}
            b'[' | b'{' if depth == MAX_DEPTH => {
                return Err(Error::reject(format!("the value nests more than {MAX_DEPTH} deep")));
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// Splits a message's value into a schema registry's frame, which is empty if there is none, and the
/// JSON behind it. A frame is a zero byte and a schema id of four bytes.
///
/// Text in big-endian UTF-16, in which every other byte is zero, does not count as a frame.
#[inline]
pub(crate) fn split_registry_frame(value: &[u8]) -> (&[u8], &[u8]) {
    match value {
        [0, 1..=255, 0, _, 0, ..] => (&[], value),
        [0, _, _, _, _, ..] => value.split_at(5),
        _ => (&[], value),
    }
}

/// Returns a message's value as text, without a byte order mark or surrounding white space. Fails
/// if the value is empty or not UTF-8.
pub(crate) fn check_text(value: &[u8]) -> Result<&str> {
    let Ok(text) = simdutf8::basic::from_utf8(value) else {
        let at = std::str::from_utf8(value).err().map_or(0, |error| error.valid_up_to());
        return Err(Error::reject(format!("the value is not UTF-8: see byte {at}")));
    };
    // Most values have nothing around their braces, and trimming takes 0.3% of the benchmark's
    // time.
    if let [b'{', .., b'}'] = value {
        return Ok(text);
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(text).trim_matches([' ', '\t', '\r', '\n']);
    if text.is_empty() {
        return Err(Error::reject("the value is empty"));
    }
    Ok(text)
}
