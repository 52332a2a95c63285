//! Reads the parts of a message that are not fields of its record: the key, the headers and the
//! whole value. Sinks and folder templates use it for paths such as `$key`, expressions for
//! `message.key`, and the Cassandra sink for the keys of tombstones. The main job is to decide
//! whether such bytes are text, Avro or other binary data. Masked and dropped values are removed
//! from `$value` here, but not from the key or the headers.

use super::FieldRules;
use crate::base::{Error, ErrorKind, Result};
use crate::records::avro::{Avro, BytesAs};
use crate::records::decoder::{Headers, Part, Payload};
use crate::records::json::{FieldPath, JsonField, JsonValue, PathTarget};
use crate::tuple::Tuple;

/// Decodes Avro keys in the same way as the topology's parser. The Avro input format implements it.
pub(crate) trait KeyDecoder: Send + Sync {
    /// Whether a key may be Avro without being recognized, because it has neither a schema id in
    /// front nor a configured schema.
    fn may_miss_avro_keys(&self) -> bool;

    /// Decodes a message's key. Returns `None` for a key that does not look like Avro.
    fn key(&self, key: Payload<'_>) -> Result<Option<DecodedKey>>;
}

/// A message's key that was decoded as Avro.
pub(crate) struct DecodedKey {
    pub record: Avro,
    /// Whether the key's type is not a record, so that `record` wraps it as `{"value": ...}`.
    pub is_wrapped: bool,
}

impl DecodedKey {
    /// Returns the JSON of the key, without any wrapper.
    pub fn json(&self, bytes_as: BytesAs) -> Result<String> {
        let mut json = Vec::new();
        self.record.write_json(&|_| true, bytes_as, &mut json).map_err(Error::reject)?;
        let json = String::from_utf8(json).map_err(Error::reject)?;
        match JsonField(&json).get("value") {
            Some(inner) if self.is_wrapped => Ok(inner.0.to_owned()),
            _ => Ok(json),
        }
    }
}

/// A message's key, by what its bytes turned out to be.
pub(crate) enum MessageKey<'a> {
    Text(&'a str),
    Avro(DecodedKey),
    /// The bytes, and the reason why they count as neither text nor Avro.
    Binary(&'a [u8], String),
}

/// How a sink stores a part of a message.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StoredAs {
    /// As raw bytes, such as in a binary column.
    Bytes,
    /// As text. An Avro key is stored as its JSON.
    Value(BytesAs),
}

/// Whether bytes are UTF-8 without control characters. Binary numbers, Avro and Protobuf are often
/// valid UTF-8, but then have control characters.
pub(crate) fn is_text(bytes: &[u8]) -> bool {
    let is_control = |byte: &u8| byte.is_ascii_control() && !matches!(byte, b'\t' | b'\n' | b'\r');
    str::from_utf8(bytes).is_ok() && !bytes.iter().any(is_control)
}

/// The error for a key that is valid both as text and as an Avro string.
pub(crate) const TEXT_OR_AVRO: &str = "the key can be read as text and as Avro; set `parse.key_schema`, or `parse.key_format = \"text\"`";

/// Whether the first byte is the length of the rest, as Avro writes it. For a length of 16 to 63
/// bytes that byte is printable, so the key looks like text too.
fn is_avro_string(key: &[u8]) -> bool {
    key.split_first().is_some_and(|(&first, rest)| usize::from(first) == 2 * rest.len())
}

impl FieldRules {
    /// Whether a key that looks like text may be Avro. For example, Avro writes the `long` 25 as
    /// the byte of the digit `2`.
    pub fn keys_may_be_avro(&self, topic: &str) -> bool {
        self.key_decoder(topic).is_some_and(|decoder| decoder.may_miss_avro_keys())
    }

    fn key_decoder(&self, topic: &str) -> Option<&dyn KeyDecoder> {
        self.format_of(topic).filter(|format| !format.keys_are_text)?.keys.as_deref()
    }

    /// Classifies a key, and decodes it if it is Avro. Fails only if the schema registry cannot be
    /// asked, for example because it is down or refuses the credentials.
    pub fn key<'a>(
        &self,
        topic: &str,
        key: &'a [u8],
        headers: &dyn Headers,
    ) -> Result<MessageKey<'a>> {
        let decode =
            |decoder: &dyn KeyDecoder| decoder.key(Payload::copied(topic, Part::Key, key, headers));
        Ok(match self.key_decoder(topic).map_or(Ok(None), decode) {
            Ok(Some(decoded)) => MessageKey::Avro(decoded),
            Ok(None) => match str::from_utf8(key) {
                Ok(_) if is_avro_string(key) && self.keys_may_be_avro(topic) => {
                    MessageKey::Binary(key, TEXT_OR_AVRO.to_owned())
                }
                Ok(text) if is_text(key) || self.keys_are_text(topic) => MessageKey::Text(text),
                Ok(_) => MessageKey::Binary(
                    key,
                    "the key is binary; if it is text, set `parse.key_format = \"text\"`"
                        .to_owned(),
                ),
                Err(_) => MessageKey::Binary(key, "the key is binary".to_owned()),
            },
            Err(error) if error.kind() == ErrorKind::Reject => {
                MessageKey::Binary(key, error.to_string())
            }
            Err(error) => return Err(error),
        })
    }

    /// Converts the value that `path` has `found` to what a sink may store. An Avro key is decoded,
    /// binary data is marked as binary, and `$value` loses its masked and dropped values. A field
    /// of the record is returned unchanged. The result may borrow from `scratch`.
    #[inline]
    pub fn storable<'a, T>(
        &self,
        path: &FieldPath,
        found: Option<JsonValue<'a>>,
        tuple: Tuple<'_, T>,
        output: StoredAs,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Option<JsonValue<'a>>> {
        let Some(JsonValue::Bytes(bytes)) = found else { return Ok(found) };
        Ok(Some(match (path.target(), output) {
            (PathTarget::Value, _) => {
                let bytes = match self.without_hidden(tuple.topic(), bytes, tuple.message())? {
                    Some(redacted) => {
                        *scratch = redacted;
                        &scratch[..]
                    }
                    None => bytes,
                };
                match self.format_of(tuple.topic()).map(|format| format.values.is_binary()) {
                    Some(true) => JsonValue::Binary(bytes),
                    Some(false) | None => JsonValue::Bytes(bytes),
                }
            }
            (_, StoredAs::Bytes) => JsonValue::Bytes(bytes),
            (PathTarget::Key, StoredAs::Value(bytes_as)) => {
                match self.key(tuple.topic(), bytes, tuple.message())? {
                    MessageKey::Text(_) => JsonValue::Bytes(bytes),
                    MessageKey::Binary(_, why) => {
                        return Err(Error::reject(format!("`$key` has no text, since {why}")));
                    }
                    MessageKey::Avro(decoded) => {
                        *scratch = decoded.json(bytes_as)?.into();
                        JsonValue::Json(JsonField(str::from_utf8(scratch).map_err(Error::reject)?))
                    }
                }
            }
            _ if is_text(bytes) => JsonValue::Bytes(bytes),
            _ => JsonValue::Binary(bytes),
        }))
    }
}
