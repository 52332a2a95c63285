//! A JSON value as borrowed text, which is split into members or elements only on demand. Field
//! paths, sinks and conversions walk through records with it. Objects are split by [`skim`], or by
//! serde_json where `skim` declines. Creating a `JsonField` directly checks nothing, so the text
//! must be known to be valid JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::skim::skim;

/// The text of one valid JSON value, with no white space around it. The value may be one field or a
/// whole record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct JsonField<'a>(pub &'a str);

/// A name and its value in an object.
pub(crate) type JsonMember<'a> = (Cow<'a, str>, JsonField<'a>);

impl<'a> JsonField<'a> {
    /// Returns `None` unless `bytes` are one JSON value.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        serde_json::from_slice::<&RawValue>(bytes).ok().map(|json| Self(json.get()))
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    /// Returns a string's content, or the JSON of any other value. Returns `None` if the string has
    /// an unpaired surrogate escape, such as `\ud800`.
    pub fn text(self) -> Option<Cow<'a, str>> {
        match self.0.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            None => Some(Cow::Borrowed(self.0)),
            Some(content) if !has_escape(content) => Some(Cow::Borrowed(content)),
            Some(_) => serde_json::from_str(self.0).ok().map(Cow::Owned),
        }
    }

    /// Returns the elements of an array, or `None` for any other value.
    pub fn elements(self) -> Option<Vec<Self>> {
        let elements: Vec<&RawValue> = serde_json::from_str(self.0).ok()?;
        Some(elements.into_iter().map(|element| JsonField(element.get())).collect())
    }

    /// Returns the members of an object in their order, or `None` for any other value.
    pub fn members(self) -> Option<Vec<JsonMember<'a>>> {
        const USUAL: usize = 16;
        let mut members = Vec::with_capacity(USUAL);
        let push = |name, value| members.push((Cow::Borrowed(&self.0[name]), Self(&self.0[value])));
        if skim(self.0, push).is_some() {
            return Some(members);
        }
        members.clear();
        scan(self.0, |name, value| members.push((name, value))).ok()?;
        Some(members)
    }

    /// Returns the member of an object with exactly this name, or the element of an array at this
    /// index. If a name is repeated, the last member counts.
    pub fn get(self, name: &str) -> Option<Self> {
        if self.0.starts_with('[') {
            return self.elements()?.get(name.parse::<usize>().ok()?).copied();
        }
        let mut found = None;
        let look =
            |key, value| found = (&self.0[key] == name).then(|| Self(&self.0[value])).or(found);
        if skim(self.0, look).is_some() {
            return found;
        }
        scan(self.0, |key, value| found = (key == name).then_some(value).or(found)).ok()?;
        found
    }

    /// Appends the value with no white space, sorted names and only the escapes that JSON needs, so
    /// that layout does not affect the bytes. Numbers stay as written, so `1` and `1.0` differ. Returns `None` if the
    /// value nests more than `depth` deep, or has an unpaired surrogate escape.
    pub fn write_canonical(self, out: &mut Vec<u8>, depth: usize) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        match self.0.as_bytes().first()? {
            b'"' if has_escape(self.0) => serde_json::to_writer(out, &self.text()?).ok()?,
            b'[' => {
                out.push(b'[');
                for (index, element) in self.elements()?.into_iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    element.write_canonical(out, depth)?;
                }
                out.push(b']');
            }
            b'{' => {
                out.push(b'{');
                let sorted = BTreeMap::from_iter(self.members()?);
                for (index, (name, value)) in sorted.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    serde_json::to_writer(&mut *out, name).ok()?;
                    out.push(b':');
                    value.write_canonical(out, depth)?;
                }
                out.push(b'}');
            }
            _ => out.extend_from_slice(self.0.as_bytes()),
        }
        Some(())
    }
}

/// Whether `text` has a backslash. Unlike `contains`, this compiles to a loop with no call and no
/// branch for each byte.
fn has_escape(text: &str) -> bool {
    text.bytes().fold(false, |has, byte| has | (byte == b'\\'))
}

/// Checks that `text` is one JSON object, and calls `found` for each member. This is the slow path,
/// through serde_json, for text that [`skim`] declines.
pub(super) fn scan<'a>(
    text: &'a str,
    found: impl FnMut(Cow<'a, str>, JsonField<'a>),
) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.deserialize_map(MemberVisitor(found))?;
    parser.end()
}

/// Passes each member of an object to a closure.
struct MemberVisitor<F>(F);

impl<'a, F: FnMut(Cow<'a, str>, JsonField<'a>)> Visitor<'a> for MemberVisitor<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some(MemberName(name)) = map.next_key()? {
            (self.0)(name, JsonField(map.next_value::<&RawValue>()?.get()));
        }
        Ok(())
    }
}

/// A member's name, which borrows from the text unless it has escapes.
#[derive(serde::Deserialize)]
struct MemberName<'a>(#[serde(borrow)] Cow<'a, str>);
