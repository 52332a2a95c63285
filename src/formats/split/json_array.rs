//! Takes an array out of a JSON object, for `field`, and makes the text of a record of each element.
//! Values are copied as text, so numbers keep every digit.

use serde::Deserializer;
use serde::de::{SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::MAX_ELEMENTS;
use crate::records::json::{JsonField, names, write_name};

/// Returns the elements of a JSON array, up to one more than a message may have. The text after that
/// one is not read.
pub(in crate::formats) fn leading_elements(text: &[u8]) -> serde_json::Result<Vec<JsonField<'_>>> {
    let mut elements = Vec::new();
    let mut reader = serde_json::Deserializer::from_slice(text);
    let read = reader.deserialize_seq(LeadingElements(&mut elements));
    if elements.len() <= MAX_ELEMENTS {
        read.and_then(|()| reader.end())?;
    }
    Ok(elements)
}

struct LeadingElements<'a, 'list>(&'list mut Vec<JsonField<'a>>);

impl<'a> Visitor<'a> for LeadingElements<'a, '_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<(), A::Error> {
        while self.0.len() <= MAX_ELEMENTS
            && let Some(element) = array.next_element::<&RawValue>()?
        {
            self.0.push(JsonField(element.get()));
        }
        Ok(())
    }
}

/// A JSON object, taken apart at an array.
pub(super) struct SplitObject<'a> {
    pub elements: Vec<JsonField<'a>>,
    /// The object without the array, or nothing if it has no other members.
    pub others: Vec<u8>,
}

impl<'a> SplitObject<'a> {
    /// Splits `object` at `path`. A null there has no elements, and an object is the only element.
    /// The error completes a sentence about the path.
    pub fn new(object: JsonField<'a>, path: &[String]) -> Result<Self, &'static str> {
        let mut others = Vec::new();
        let value = take_out(object, path, &mut others)?;
        let elements = match value.0.as_bytes().first() {
            Some(b'n') => Vec::new(),
            Some(b'{') => vec![value],
            _ => leading_elements(value.0.as_bytes()).map_err(|_| "is not an array")?,
        };
        Ok(Self { elements, others })
    }

    /// Returns the text of an element's record, which has the other members in `parent_field`. The
    /// error says why the element is bad.
    pub fn record(
        &self,
        element: JsonField<'_>,
        parent_field: Option<&str>,
    ) -> Result<Vec<u8>, String> {
        let Some(members) = element.0.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'))
        else {
            return Err("the element is not a JSON object".to_owned());
        };
        let Some(name) = parent_field.filter(|_| !self.others.is_empty()) else {
            return Ok(element.0.into());
        };
        if members.contains(name) && element.get(name).is_some() {
            return Err(format!(
                "the element has a field `{name}` of its own; set `parse.parent_field` to another name"
            ));
        }

        let mut text = Vec::with_capacity(element.0.len() + name.len() + self.others.len() + 4);
        text.push(b'{');
        text.extend_from_slice(members.trim_ascii().as_bytes());
        write_name(name, &mut text);
        text.extend_from_slice(&self.others);
        text.push(b'}');
        Ok(text)
    }
}

/// Returns the value at `path`, or a null on the way there. Appends `object` without that value to
/// `others`, unless nothing is left of it.
fn take_out<'a>(
    object: JsonField<'a>,
    path: &[String],
    others: &mut Vec<u8>,
) -> Result<JsonField<'a>, &'static str> {
    if path.is_empty() || object.is_null() {
        return Ok(object);
    }
    if object.0.starts_with('[') {
        return Err("lies within another array; name the outermost array");
    }
    let members = object.members().ok_or("is missing")?;
    let step = names::first_step(members.iter().map(|(name, _)| &**name), path);
    let (position, rest) = step.ok_or("is missing")?;
    let mut remainder = Vec::new();
    let found = take_out(members[position].1, rest, &mut remainder)?;
    if members.len() == 1 && remainder.is_empty() {
        return Ok(found);
    }

    others.push(b'{');
    for (index, (name, value)) in members.iter().enumerate() {
        let text = if index == position { &remainder[..] } else { value.0.as_bytes() };
        if !text.is_empty() {
            write_name(name, others);
            others.extend_from_slice(text);
        }
    }
    others.push(b'}');
    Ok(found)
}
