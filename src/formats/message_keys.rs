//! Decodes message keys as `parse.key_format` says, whatever the format of the values is.
//!
//! `pipeline` builds one [`MessageKeys`] for each `[parse]` section. Sinks, dedup and expressions
//! reach it through the file's field rules, and only if they read a key.

use std::sync::Arc;

use super::registry::FoundId;
use crate::base::{Error, ErrorKind, Result};
use crate::config::Section;
use crate::records::decoder::Payload;
use crate::records::fields::{DecodedKey, KeyDecoder};
use crate::records::json::JsonField;

/// `parse.key_format`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeyFormat {
    Auto,
    Text,
    Json,
    Integer,
}

impl KeyFormat {
    pub fn from_section(parse: &Section) -> Result<Self> {
        let choices = [
            ("auto", Self::Auto),
            ("text", Self::Text),
            ("json", Self::Json),
            ("integer", Self::Integer),
        ];
        Ok(parse.choice("key_format", &choices)?.unwrap_or(Self::Auto))
    }
}

/// The decoder of the keys of one `[parse]` section.
pub(super) struct MessageKeys {
    format: KeyFormat,
    /// The decoders of keys that have a schema, in the order in which they are tried.
    with_schemas: Vec<Arc<dyn KeyDecoder>>,
}

impl MessageKeys {
    /// `of_values` decodes keys that are in the same format as the values.
    pub fn new(format: KeyFormat, of_values: Option<Arc<dyn KeyDecoder>>) -> Self {
        Self { format, with_schemas: of_values.into_iter().collect() }
    }

    /// Decodes a key whose format is not declared. Returns `None` for text and for unknown bytes.
    fn detect(&self, key: &Payload<'_>) -> Result<Option<DecodedKey>> {
        let framed_json = FoundId::in_frame(&key.bytes)
            .and_then(|found| JsonField::parse(&key.bytes[found.data_start()..]));
        // Neither Avro nor Protobuf is a JSON object by chance, so no registry is asked.
        if let Some(object) = framed_json.filter(|json| json.0.starts_with('{')) {
            return Ok(Some(DecodedKey::Json(object.0.to_owned())));
        }
        match (self.decode_with_schema(key), framed_json.filter(|json| json.is_string())) {
            (Ok(Some(decoded)), _) => Ok(Some(decoded)),
            (Err(error), _) if error.kind() != ErrorKind::Reject => Err(error),
            (_, Some(string)) => Ok(Some(DecodedKey::Json(string.0.to_owned()))),
            (undecoded, None) => undecoded,
        }
    }

    /// Returns the result of the first decoder that can read the key, or else the first refusal.
    fn decode_with_schema(&self, key: &Payload<'_>) -> Result<Option<DecodedKey>> {
        let mut refusal = None;
        for decoder in &self.with_schemas {
            match decoder.key(key.clone()) {
                Ok(None) => {}
                Err(error) if error.kind() == ErrorKind::Reject => {
                    refusal.get_or_insert(error);
                }
                result => return result,
            }
        }
        refusal.map_or(Ok(None), Err)
    }
}

impl KeyDecoder for MessageKeys {
    fn may_miss_avro_keys(&self) -> bool {
        self.format == KeyFormat::Auto
            && self.with_schemas.first().is_some_and(|decoder| decoder.may_miss_avro_keys())
    }

    fn key(&self, key: Payload<'_>) -> Result<Option<DecodedKey>> {
        match self.format {
            KeyFormat::Auto => self.detect(&key),
            KeyFormat::Text => Ok(None),
            KeyFormat::Json => read_json(&key.bytes).map(Some),
            KeyFormat::Integer => read_integer(&key.bytes).map(Some),
        }
    }

    fn set_has_servers(&self, has_servers: bool) {
        self.with_schemas.iter().for_each(|decoder| decoder.set_has_servers(has_servers));
    }
}

/// Reads any JSON value, which may be behind a registry's frame.
fn read_json(key: &[u8]) -> Result<DecodedKey> {
    let start = FoundId::in_frame(key).map_or(0, |found| found.data_start());
    let json = JsonField::parse(&key[start..]).ok_or_else(|| {
        Error::reject("the key is not JSON, though `parse.key_format` says that it is")
    })?;
    Ok(DecodedKey::Json(json.0.to_owned()))
}

/// Reads a signed big-endian integer, as Kafka's `ShortSerializer`, `IntegerSerializer` and
/// `LongSerializer` write it.
fn read_integer(key: &[u8]) -> Result<DecodedKey> {
    let number: i64 = match *key {
        [a, b] => i16::from_be_bytes([a, b]).into(),
        [a, b, c, d] => i32::from_be_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => i64::from_be_bytes([a, b, c, d, e, f, g, h]),
        _ => {
            return Err(Error::reject(format!(
                "the key has {} bytes, but `parse.key_format = \"integer\"` reads 2, 4 or 8",
                key.len()
            )));
        }
    };
    Ok(DecodedKey::Json(number.to_string()))
}
