use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::skim::skim;

/// The text of one valid JSON value, with no white space around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct JsonField<'a>(pub &'a str);

/// A name and its value in an object.
pub(crate) type JsonMember<'a> = (Cow<'a, str>, JsonField<'a>);

impl<'a> JsonField<'a> {
    /// `None` unless `bytes` are one JSON value.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        serde_json::from_slice::<&RawValue>(bytes).ok().map(|json| Self(json.get()))
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    /// A string's content, or any other value's JSON. `None` if an escape is half a character.
    pub fn text(self) -> Option<Cow<'a, str>> {
        match self.0.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            None => Some(Cow::Borrowed(self.0)),
            Some(content) if !has_escape(content) => Some(Cow::Borrowed(content)),
            Some(_) => serde_json::from_str(self.0).ok().map(Cow::Owned),
        }
    }

    /// `None` if it is not an array.
    pub fn elements(self) -> Option<Vec<Self>> {
        let elements: Vec<&RawValue> = serde_json::from_str(self.0).ok()?;
        Some(elements.into_iter().map(|element| JsonField(element.get())).collect())
    }

    /// `None` if it is not an object.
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

    /// A member of an object, or an element of an array. Of a repeated name, the last counts.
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

    /// Writes it with no white space, sorted names and only the escapes that JSON needs, so that
    /// equal values give equal bytes. Numbers stay as they are written.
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
                for (index, (name, value)) in
                    BTreeMap::from_iter(self.members()?).iter().enumerate()
                {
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

/// Unlike `contains`, it needs no call, and has no branch for each byte.
fn has_escape(text: &str) -> bool {
    text.bytes().fold(false, |has, byte| has | (byte == b'\\'))
}

/// Checks that `text` is one JSON object, and gives its members. It is for what [`skim`] does not take.
pub(super) fn scan<'a>(
    text: &'a str,
    found: impl FnMut(Cow<'a, str>, JsonField<'a>),
) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.deserialize_map(MemberVisitor(found))?;
    parser.end()
}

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

/// Borrows from the text unless the name has escapes.
#[derive(serde::Deserialize)]
struct MemberName<'a>(#[serde(borrow)] Cow<'a, str>);
