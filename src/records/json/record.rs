use std::ops::Range;

use bytes::Bytes;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::field::scan;
use super::skim::skim;
use crate::base::{Error, Result};
use crate::records::View;

/// How many members' places a record remembers. Others take another pass to find.
const HINTS: usize = 3;

/// Jackson's limit, so Hive, Spark and Trino can read all that lands.
const MAX_DEPTH: usize = 1000;

/// A JSON object, kept as the text that it came as. Sinks write that text, so no digit is lost.
#[derive(Clone, Debug)]
pub struct Json {
    text: Bytes,
    hints: [Option<Hint>; HINTS],
    is_one_line: bool,
}

/// Where a member's name and its value start and end in the text.
#[derive(Clone, Copy, Debug)]
pub(in crate::records) struct Hint {
    pub name: (u32, u32),
    pub value: (u32, u32),
}

impl Json {
    /// Checks that `text` is one JSON object in UTF-8. Anything else is a `reject` error.
    pub fn parse(text: impl Into<Vec<u8>>) -> Result<Self> {
        Self::parse_finding(text.into().into(), &[])
    }

    /// The same, and remembers where the first few of `names` are.
    #[inline]
    pub(crate) fn parse_finding(bytes: Bytes, names: &[String]) -> Result<Self> {
        let text = check_text(&bytes)?;
        let mut hints = [None; HINTS];
        let names = &names[..names.len().min(HINTS)];
        let note = |name: Range<usize>, value: Range<usize>| {
            let found = &text.as_bytes()[name.clone()];
            if let Some(index) = names.iter().position(|wanted| is_same(wanted.as_bytes(), found)) {
                let narrow = |place: Range<usize>| (place.start as u32, place.end as u32);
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

    /// The text, which is UTF-8.
    pub fn as_bytes(&self) -> &[u8] {
        &self.text
    }

    pub(crate) fn view(&self) -> View<'_> {
        // SAFETY: only `parse_finding` makes a `Json`, of text that it has checked. A second check
        // of only the dedup key would take 1% of the benchmark's time.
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

/// Names are short, and most differ at once, so a call of `memcmp` would cost more than this.
pub(in crate::records) fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(a, b)| a == b)
}

#[cold]
fn check_slowly(text: &str) -> Result<()> {
    check_depth(text.as_bytes())?;
    scan(text, |_, _| {}).map_err(|error| match text {
        "null" => Error::reject("the value is JSON null, not an object"),
        _ if error.is_data() => Error::reject("the value is not a JSON object"),
        _ => Error::reject(format!("the value is not valid JSON: {error}")),
    })
}

fn check_depth(text: &[u8]) -> Result<()> {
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
            b'\\' => drop(bytes.next()),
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

/// A message's value as text, without a byte order mark or white space around it.
pub(crate) fn check_text(value: &[u8]) -> Result<&str> {
    let Ok(text) = simdutf8::basic::from_utf8(value) else {
        let at = std::str::from_utf8(value).err().map_or(0, |error| error.valid_up_to());
        return Err(Error::reject(format!("the value is not UTF-8: see byte {at}")));
    };
    // Most values have nothing around their braces, and trimming takes 0.3% of the benchmark's time.
    if let [b'{', .., b'}'] = value {
        return Ok(text);
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(text).trim_matches([' ', '\t', '\r', '\n']);
    if text.is_empty() {
        return Err(Error::reject("the value is empty"));
    }
    Ok(text)
}
