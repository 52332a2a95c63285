//! The key, the headers and the whole value of a message, as a sink or an expression gets them.

use bytes::Bytes;

use super::FieldRules;
use crate::base::{Error, ErrorKind, Result};
use crate::records::avro::{Avro, BytesAs};
use crate::records::json::{FieldPath, JsonField, JsonValue, PathTarget};
use crate::tuple::Tuple;

/// Reads Avro as the topology's parser does.
pub(crate) trait Decoder: Send + Sync {
    fn value(&self, topic: &str, value: Bytes) -> Result<Avro>;

    /// Whether a key may be Avro with neither a frame nor a schema to tell it by.
    fn may_miss_avro_keys(&self) -> bool;

    /// `None` for a key that does not look like Avro.
    fn key(&self, topic: &str, key: &[u8]) -> Result<Option<DecodedKey>>;
}

pub(crate) struct DecodedKey {
    pub record: Avro,
    /// Whether the key's own type is no record, so that `record` is `{"value": ...}`.
    pub is_wrapped: bool,
}

impl DecodedKey {
    /// The JSON form of the key itself.
    pub fn json(&self, bytes_as: BytesAs) -> Result<String> {
        let mut json = Vec::new();
        self.record.write_json(&|_| true, bytes_as, &mut json).map_err(Error::reject)?;
        let json = String::from_utf8(json).map_err(Error::reject)?;
        let inner = JsonField(&json)
            .get("value")
            .filter(|_| self.is_wrapped)
            .map(|inner| inner.0.to_owned());
        Ok(inner.unwrap_or(json))
    }
}

pub(crate) enum MessageKey<'a> {
    Text(&'a str),
    Avro(DecodedKey),
    /// With the reason why it is neither of those.
    Binary(&'a [u8], String),
}

/// What a part of a message is stored as.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StoredAs {
    /// Its bytes, as in a binary column.
    Bytes,
    /// Its text, or for an Avro key its JSON form.
    Value(BytesAs),
}

/// Numbers, Avro and Protobuf are often valid UTF-8, but then have control characters.
pub(crate) fn is_text(bytes: &[u8]) -> bool {
    let is_control = |byte: &u8| byte.is_ascii_control() && !matches!(byte, b'\t' | b'\n' | b'\r');
    str::from_utf8(bytes).is_ok() && !bytes.iter().any(is_control)
}

pub(crate) const TEXT_OR_AVRO: &str = "the key can be read as text and as Avro; set `parse.key_schema`, or `parse.key_format = \"text\"`";

/// Whether the first byte is the length of the rest, as Avro writes it. For 16 to 63 bytes that is a letter or a digit.
fn is_avro_string(key: &[u8]) -> bool {
    key.split_first().is_some_and(|(&first, rest)| usize::from(first) == 2 * rest.len())
}

impl FieldRules {
    /// Whether a key that looks like text may be Avro. The `long` 25, for one, is the byte of the digit `2`.
    pub fn keys_may_be_avro(&self) -> bool {
        !self.keys_are_text
            && self.decoder.get().is_some_and(|decoder| decoder.may_miss_avro_keys())
    }

    /// An error means that the registry cannot be asked.
    pub fn key<'a>(&self, topic: &str, key: &'a [u8]) -> Result<MessageKey<'a>> {
        let decoder = self.decoder.get().filter(|_| !self.keys_are_text);
        Ok(match decoder.map_or(Ok(None), |decoder| decoder.key(topic, key)) {
            Ok(Some(decoded)) => MessageKey::Avro(decoded),
            Ok(None) => match str::from_utf8(key) {
                Ok(_) if is_avro_string(key) && self.keys_may_be_avro() => {
                    MessageKey::Binary(key, TEXT_OR_AVRO.to_owned())
                }
                Ok(text) if self.keys_are_text || is_text(key) => MessageKey::Text(text),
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

    /// Turns what a path has `found` into what may be stored. An Avro key is decoded, binary data is
    /// marked as such, and `$value` loses its hidden values. `scratch` holds what is made.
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
                let bytes = match self.without_hidden(tuple.topic(), bytes)? {
                    Some(redacted) => {
                        *scratch = redacted;
                        &scratch[..]
                    }
                    None => bytes,
                };
                if self.decoder.get().is_some() {
                    JsonValue::Binary(bytes)
                } else {
                    JsonValue::Bytes(bytes)
                }
            }
            (_, StoredAs::Bytes) => JsonValue::Bytes(bytes),
            (PathTarget::Key, StoredAs::Value(bytes_as)) => match self.key(tuple.topic(), bytes)? {
                MessageKey::Text(_) => JsonValue::Bytes(bytes),
                MessageKey::Binary(_, why) => {
                    return Err(Error::reject(format!("`$key` has no text, since {why}")));
                }
                MessageKey::Avro(decoded) => {
                    *scratch = decoded.json(bytes_as)?.into();
                    JsonValue::Json(JsonField(str::from_utf8(scratch).map_err(Error::reject)?))
                }
            },
            _ if is_text(bytes) => JsonValue::Bytes(bytes),
            _ => JsonValue::Binary(bytes),
        }))
    }
}
