//! The value that a field path finds: a field of the record, or a part of its message. Sinks and
//! keys convert it to text or bytes, and errors quote it. Despite the name `JsonValue`, only one of
//! its variants holds JSON.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::*;

use super::field::JsonField;

/// The value that a [`FieldPath`](super::FieldPath) finds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum JsonValue<'a> {
    /// A field of the record.
    Json(JsonField<'a>),
    /// A message's key, header or whole value, or a topic's name. The bytes may or may not be text.
    Bytes(&'a [u8]),
    /// Bytes of a message that are known not to be text, even if they are valid UTF-8.
    Binary(&'a [u8]),
    /// A message's partition, offset or timestamp.
    Integer(i64),
}

impl<'a> JsonValue<'a> {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Json(field) if field.is_null())
    }

    /// Returns the value as text, or `None` if it is binary or not valid Unicode.
    pub fn text(&self) -> Option<Cow<'a, str>> {
        match *self {
            Self::Json(field) => field.text(),
            Self::Bytes(bytes) => std::str::from_utf8(bytes).ok().map(Cow::Borrowed),
            Self::Binary(_) => None,
            Self::Integer(number) => Some(Cow::Owned(number.to_string())),
        }
    }

    /// Returns the value as binary data. A JSON string is decoded by [`blob_from_text`], and a JSON
    /// array must hold the numbers of the bytes.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        match self {
            Self::Bytes(bytes) | Self::Binary(bytes) => Some(bytes.to_vec()),
            Self::Json(field) if field.is_string() => blob_from_text(&field.text()?),
            Self::Json(field) => serde_json::from_str(field.0).ok(),
            Self::Integer(_) => None,
        }
    }
}

/// Decodes hexadecimal digits after `0x`, or else Base64.
pub(crate) fn blob_from_text(text: &str) -> Option<Vec<u8>> {
    let Some(digits) = text.strip_prefix("0x") else { return BASE64_STANDARD.decode(text).ok() };
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(&pair[0])? * 16 + digit(pair.get(1)?)?) as u8);
    digits.as_bytes().chunks(2).map(byte).collect()
}

/// Prints the start of the value, for an error message.
impl fmt::Display for JsonValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 60;
        let text = match self {
            Self::Json(field) => Cow::Borrowed(field.0),
            Self::Bytes(bytes) | Self::Binary(bytes) => {
                format!("\"{}\"", bytes[..bytes.len().min(SHOWN)].escape_ascii()).into()
            }
            Self::Integer(number) => number.to_string().into(),
        };
        let dots = if text.chars().nth(SHOWN).is_some() { "..." } else { "" };
        write!(f, "{text:.SHOWN$}{dots}")
    }
}
