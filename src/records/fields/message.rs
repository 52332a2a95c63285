//! Reads the parts of a message that are not fields of its record: the key, the headers and the
//! whole value. Sinks and folder templates use it for paths such as `$key`, expressions for
//! `message.key`, and the Cassandra sink for the keys of tombstones. The main job is to decide
//! whether such bytes are text, encoded in a known format, or other binary data. Masked and dropped values are removed
//! from `$value` here, but not from the key or the headers.

use super::FieldRules;
use crate::base::{Error, ErrorKind, Result};
use crate::records::avro::{Avro, BytesAs};
use crate::records::decoder::{MessageContext, Part, Payload};
use crate::records::json::{FieldPath, JsonField, JsonValue, PathTarget, connect_payload};
use crate::tuple::Tuple;

/// Decodes the keys of the topics of one `[parse]` section.
pub(crate) trait KeyDecoder: Send + Sync {
    /// Whether a key may be Avro without being recognized, because it has neither a schema id in
    /// front nor a configured schema.
    fn may_miss_avro_keys(&self) -> bool;

    /// Decodes a message's key. Returns `None` for a key that is not in the decoder's format.
    fn key(&self, key: Payload<'_>) -> Result<Option<DecodedKey>>;

    /// Tells the decoder whether servers may be contacted. They may not in local mode and in tests.
    fn set_has_servers(&self, _has_servers: bool) {}
}

/// A message's key that a [`KeyDecoder`] has read.
pub(crate) enum DecodedKey {
    /// A key whose format declares types.
    Avro {
        record: Avro,
        /// Whether the key's type is not a record, so that `record` wraps it as `{"value": ...}`.
        is_wrapped: bool,
    },
    /// The text of any JSON value.
    Json(String),
}

impl DecodedKey {
    /// Returns the JSON of the key, without any wrapper.
    pub fn json(&self, bytes_as: BytesAs) -> Result<String> {
        let (record, is_wrapped) = match self {
            Self::Avro { record, is_wrapped } => (record, *is_wrapped),
            Self::Json(json) => return Ok(json.clone()),
        };
        let mut json = Vec::new();
        record.write_json(&|_| true, bytes_as, &mut json).map_err(Error::reject)?;
        let json = String::from_utf8(json).map_err(Error::reject)?;
        match JsonField(&json).get("value") {
            Some(inner) if is_wrapped => Ok(inner.0.to_owned()),
            _ => Ok(json),
        }
    }
}

/// A message's key, by what its bytes turned out to be.
pub(crate) enum MessageKey<'a> {
    /// Text, which may be JSON if `key_format` does not say so.
    Text(&'a str),
    Decoded(DecodedKey),
    /// The bytes, and the reason why they are neither text nor decoded.
    Binary(&'a [u8], String),
}

/// How a sink stores a part of a message.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StoredAs {
    /// As raw bytes, such as in a binary column.
    Bytes,
    /// As text. A decoded key is stored as its JSON.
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

/// The error for a key such as `Struct{id=7}`.
pub(crate) const CONNECT_STRUCT: &str = "the key is a struct as Connect's StringConverter prints it, whose values cannot be told apart. Give the \
    connector a JSON or Avro `key.converter`";

/// Whether a key is a struct as Connect's `StringConverter` prints it.
pub(crate) fn is_connect_struct(key: &str) -> bool {
    key.starts_with("Struct{") && key.ends_with('}')
}

/// Whether the first byte is the length of the rest, as Avro writes it. For a length of 16 to 63
/// bytes that byte is printable, so the key looks like text too.
fn is_avro_string(key: &[u8]) -> bool {
    key.split_first().is_some_and(|(&first, rest)| usize::from(first) == 2 * rest.len())
}

/// Says that a key is binary, and names the settings that may read it.
fn why_binary(key: &[u8]) -> String {
    let mut why = "the key is binary".to_owned();
    if str::from_utf8(key).is_ok() {
        why.push_str("; if it is text, set `parse.key_format = \"text\"`");
    }
    if matches!(key.len(), 2 | 4 | 8) {
        why.push_str("; if it is a binary number, set `parse.key_format = \"integer\"`");
    }
    if matches!(key, [0, _, _, _, _, _, ..]) {
        why.push_str("; if it begins with a schema's id, set `parse.registry`");
    }
    why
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

    /// Classifies a key, and decodes it if its format is known. Fails only if the schema registry cannot be
    /// asked, for example because it is down or refuses the credentials.
    pub fn key<'a>(
        &self,
        topic: &str,
        key: &'a [u8],
        headers: &dyn MessageContext,
    ) -> Result<MessageKey<'a>> {
        let decode =
            |decoder: &dyn KeyDecoder| decoder.key(Payload::copied(topic, Part::Key, key, headers));
        Ok(match self.key_decoder(topic).map_or(Ok(None), decode) {
            Ok(Some(decoded)) => MessageKey::Decoded(decoded),
            Ok(None) => match str::from_utf8(key) {
                Ok(_) if is_avro_string(key) && self.keys_may_be_avro(topic) => {
                    MessageKey::Binary(key, TEXT_OR_AVRO.to_owned())
                }
                Ok(text) if is_text(key) || self.keys_are_text(topic) => MessageKey::Text(text),
                Ok(_) | Err(_) => MessageKey::Binary(key, why_binary(key)),
            },
            Err(error) if error.kind() == ErrorKind::Reject => {
                MessageKey::Binary(key, error.to_string())
            }
            Err(error) => return Err(error),
        })
    }

    /// Returns a tuple's key as JSON, or `None` if its message has no key. Rejects a key that is
    /// neither decoded nor JSON text.
    pub fn key_json<T>(&self, tuple: Tuple<'_, T>, bytes_as: BytesAs) -> Result<Option<String>> {
        let Some(bytes) = tuple.message().key() else { return Ok(None) };
        match self.key(tuple.topic(), bytes, tuple.message())? {
            MessageKey::Decoded(decoded) => decoded.json(bytes_as).map(Some),
            MessageKey::Text(_) if let Some(json) = JsonField::parse(bytes) => {
                Ok(Some(json.0.to_owned()))
            }
            MessageKey::Text(text) if is_connect_struct(text) => Err(Error::reject(CONNECT_STRUCT)),
            MessageKey::Text(_) => Err(Error::reject("the key is text, and not JSON")),
            MessageKey::Binary(_, why) => Err(Error::reject(why)),
        }
    }

    /// Returns the value of a path such as `$key.id`, or `None` if the message has no key or the
    /// key lacks that field. Rejects a key that has no fields. The result borrows from `scratch`.
    pub fn key_field<'a, T>(
        &self,
        path: &FieldPath,
        tuple: Tuple<'_, T>,
        bytes_as: BytesAs,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Option<JsonValue<'a>>> {
        let cannot_read = |error: Error| match error.kind() {
            ErrorKind::Reject => Error::reject(format!("`{path}` cannot be read, since {error}")),
            _ => error,
        };
        let Some(json) = self.key_json(tuple, bytes_as).map_err(cannot_read)? else {
            return Ok(None);
        };
        *scratch = json.into();
        let key = JsonField(str::from_utf8(scratch).map_err(Error::reject)?);
        let no_fields = || cannot_read(Error::reject("the key has no fields; write `$key`"));
        let members = key.members().ok_or_else(no_fields)?;
        let found = path.find_in_key(&members);
        let is_for_payload = || path.to_string().starts_with("$key.payload");
        if found.is_none() && !is_for_payload() && connect_payload(&members).is_some() {
            return Err(cannot_read(Error::reject(
                "the key is in Kafka Connect's envelope; write `$key.payload.` before the field, \
                 or if the values have that envelope too, set `parse.envelope = \"connect\"`",
            )));
        }
        Ok(found.map(JsonValue::Json))
    }

    /// Converts the value that `path` has `found` to what a sink may store. A key is decoded,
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
        let bytes = match (found, output) {
            (Some(JsonValue::Bytes(bytes)), _) => bytes,
            (None, StoredAs::Value(bytes_as)) if path.is_key_field() => {
                return self.key_field(path, tuple, bytes_as, scratch);
            }
            (None, StoredAs::Bytes) if path.is_key_field() => {
                return self.key_field(path, tuple, BytesAs::Hexadecimal, scratch);
            }
            (found, _) => return Ok(found),
        };
        Ok(Some(match (path.target(), output) {
            (PathTarget::Value, _) => {
                let bytes = match self.without_hidden(tuple, bytes)? {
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
                    MessageKey::Decoded(decoded) => {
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
