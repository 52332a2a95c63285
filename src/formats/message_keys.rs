//! Decodes message keys as `parse.key_format` says, whatever the format of the values is.
//!
//! `pipeline` builds one [`MessageKeys`] for each `[parse]` section. Sinks, dedup and expressions
//! reach it through the file's field rules, and only if they read a key.

use std::sync::Arc;

use super::registry::keys::{CREDENTIALS, REGISTRY, TOKEN};
use super::registry::{FoundId, Registry, SchemaId, SchemaType, missing_id_error};
use super::{avro, protobuf};
use crate::base::{Error, ErrorKind, Result};
use crate::config::{Section, schema_file};
use crate::records::decoder::{Part, Payload};
use crate::records::fields::{DecodedKey, KeyDecoder};
use crate::records::json::JsonField;

/// The settings that name the schema file of the keys.
const KEY_FILE_SETTINGS: [&str; 2] = ["key_schema", "key_message"];

/// `parse.key_format`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeyFormat {
    Auto,
    Text,
    Json,
    Integer,
    WithSchema(SchemaType),
}

impl KeyFormat {
    pub fn from_section(parse: &Section) -> Result<Self> {
        let choices = [
            ("auto", Self::Auto),
            ("text", Self::Text),
            ("json", Self::Json),
            ("avro", Self::WithSchema(SchemaType::Avro)),
            ("protobuf", Self::WithSchema(SchemaType::Protobuf)),
            ("integer", Self::Integer),
        ];
        Ok(parse.choice("key_format", &choices)?.unwrap_or(Self::Auto))
    }
}

/// Returns the type of the keys' schemas, if `key_format` or a schema file for keys tells it.
fn declared_type(parse: &Section) -> Result<Option<SchemaType>> {
    Ok(match (KeyFormat::from_section(parse)?, parse.path("key_schema")?) {
        (KeyFormat::WithSchema(declared), _) => Some(declared),
        _ if parse.has("key_message") => Some(SchemaType::Protobuf),
        (_, Some(path)) if schema_file::is_proto(&path) => Some(SchemaType::Protobuf),
        (_, Some(_)) => Some(SchemaType::Avro),
        (_, None) => None,
    })
}

/// Returns a section without the settings that keys may need in any format.
pub(super) fn without_key_settings(parse: &Section) -> Section {
    let of_registry = [REGISTRY, CREDENTIALS, TOKEN].into_iter().flatten().map(|key| key.name);
    let of_registry = of_registry.filter(|_| parse.has("registry"));
    let framing = parse.has("key_schema").then_some("framing");
    of_registry.chain(KEY_FILE_SETTINGS).chain(framing).fold(parse.clone(), Section::without)
}

/// Returns the section as the decoder of `format` may read it. That decoder must not take the keys'
/// schema file for its own, if the keys have another format.
pub(super) fn section_for(parse: &Section, format: &str) -> Result<Section> {
    Ok(match declared_type(parse)? {
        Some(declared) if declared.format() != format => {
            KEY_FILE_SETTINGS.into_iter().fold(parse.clone(), Section::without)
        }
        _ => parse.clone(),
    })
}

/// The decoder of the keys of one `[parse]` section.
pub(super) struct MessageKeys {
    format: KeyFormat,
    /// The decoder that is tried first: that of the declared type, or else that of the values.
    expected: Option<Arc<dyn KeyDecoder>>,
    /// Set if there is a registry, and the keys may have any of its types of schema.
    any_type: Option<AnySchemaType>,
}

/// Decodes a key with the decoder for the type that the registry gives its schema.
struct AnySchemaType {
    types: Registry<SchemaType>,
    avro: Arc<dyn KeyDecoder>,
    protobuf: Arc<dyn KeyDecoder>,
}

impl MessageKeys {
    /// `value_format` is the name of the section's format, and `of_values` that format's own decoder
    /// of keys.
    pub fn new(
        parse: &Section,
        value_format: &str,
        of_values: Option<Arc<dyn KeyDecoder>>,
    ) -> Result<Self> {
        let format = KeyFormat::from_section(parse)?;
        let decoder = |schema_type: SchemaType| match &of_values {
            Some(own) if schema_type.format() == value_format => Ok(own.clone()),
            _ if schema_type == SchemaType::Protobuf => protobuf::key_decoder(parse),
            _ => avro::key_decoder(parse),
        };
        if let Some(declared) = declared_type(parse)? {
            if !KEY_FILE_SETTINGS.into_iter().chain(["registry"]).any(|key| parse.has(key)) {
                return Err(parse.error("key_format", "needs a `key_schema` or a `registry`"));
            }
            return Ok(Self { format, expected: Some(decoder(declared)?), any_type: None });
        }
        let any_type = match Registry::of_types(parse)? {
            Some(types) => Some(AnySchemaType {
                types,
                avro: decoder(SchemaType::Avro)?,
                protobuf: decoder(SchemaType::Protobuf)?,
            }),
            None => None,
        };
        Ok(Self { format, expected: of_values, any_type })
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

    /// Decodes a key by its schema. Returns `None` if no schema is known for it.
    fn decode_with_schema(&self, key: &Payload<'_>) -> Result<Option<DecodedKey>> {
        let expected = self.expected.as_ref().map(|decoder| decoder.key(key.clone()));
        match (expected, &self.any_type) {
            // Local mode may have schema files in place of the registry, so it asks no further.
            (Some(Err(error)), Some(any_type))
                if error.kind() == ErrorKind::Reject && any_type.types.has_servers() =>
            {
                any_type.decode(key)
            }
            (Some(result), _) => result,
            (None, Some(any_type)) => any_type.decode(key),
            (None, None) => Ok(None),
        }
    }
}

impl AnySchemaType {
    fn decode(&self, key: &Payload<'_>) -> Result<Option<DecodedKey>> {
        // No schema has the id 0. A key that starts with five zero bytes is more likely a binary
        // number.
        let found = FoundId::find(key)?.filter(|found| found.id != SchemaId::Number(0));
        let Some(found) = found else { return Ok(None) };
        match *self.types.fetch(key.topic, Part::Key, found.id)? {
            SchemaType::Avro => self.avro.key(key.clone()),
            SchemaType::Protobuf => self.protobuf.key(key.clone()),
            SchemaType::Json => read_json(&key.bytes).map(Some),
        }
    }
}

impl KeyDecoder for MessageKeys {
    fn may_miss_avro_keys(&self) -> bool {
        self.format == KeyFormat::Auto
            && self.expected.as_ref().is_some_and(|decoder| decoder.may_miss_avro_keys())
    }

    fn key(&self, key: Payload<'_>) -> Result<Option<DecodedKey>> {
        match self.format {
            KeyFormat::Auto => self.detect(&key),
            KeyFormat::Text => Ok(None),
            KeyFormat::Json => read_json(&key.bytes).map(Some),
            KeyFormat::Integer => read_integer(&key.bytes).map(Some),
            KeyFormat::WithSchema(_) => match self.decode_with_schema(&key)? {
                None => Err(missing_id_error(Part::Key)),
                decoded => Ok(decoded),
            },
        }
    }

    fn set_has_servers(&self, has_servers: bool) {
        self.expected.iter().for_each(|decoder| decoder.set_has_servers(has_servers));
        if let Some(AnySchemaType { types, avro, protobuf }) = &self.any_type {
            types.set_has_servers(has_servers);
            avro.set_has_servers(has_servers);
            protobuf.set_has_servers(has_servers);
        }
    }
}

/// Reads any JSON value, which may be behind a registry's frame.
fn read_json(key: &[u8]) -> Result<DecodedKey> {
    let start = FoundId::in_frame(key).map_or(0, |found| found.data_start());
    let json = JsonField::parse(&key[start..])
        .ok_or_else(|| Error::reject("the key is not valid JSON"))?;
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
