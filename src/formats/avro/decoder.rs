//! Finds the schema of an Avro value or key, and reads the bytes with it.
//!
//! The schema comes from the [registry](crate::formats::registry), by the id in the message's frame, or from
//! a file. The *frame* is the header that Confluent's serializers write: a zero byte and a schema
//! id. The parse bolts use the decoder for values. Sinks, expressions and dead letters use it
//! through [`KeyDecoder`].

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;

use crate::base::{Error, Result};
use crate::config::{Section, text};
use crate::formats::registry::{Registry, SchemaId, SchemaSource, SchemaType};
use crate::records::avro::{Avro, Schema, SchemaMismatch, WriterSchema};
use crate::records::decoder::{Part, Payload};
use crate::records::fields::{DecodedKey, KeyDecoder};

/// The length of a frame: a zero byte and a big-endian schema id of four bytes.
const FRAME_LENGTH: usize = 5;

/// `parse.framing`: whether messages that are read with a schema file have a frame.
#[derive(Clone, Copy, PartialEq)]
enum Framing {
    /// Each message is tried both with and without a frame.
    Auto,
    Confluent,
    None,
}

/// Returns the key of `[parse]` that names the schema file for a part of the message.
fn schema_setting(part: Part) -> &'static str {
    match part {
        Part::Key => "key_schema",
        Part::Value => "schema",
    }
}

/// Decodes Avro as `[parse]` says. It has a registry, a schema file for values, or both.
pub(super) struct AvroDecoder {
    registry: Option<Registry<WriterSchema>>,
    /// The schema from `parse.schema`.
    value_file: Option<WriterSchema>,
    /// The schema from `parse.key_schema`.
    key_file: Option<WriterSchema>,
    framing: Framing,
    /// False in local mode and in tests, where `value_file` is used instead of the registry if both
    /// are set. The bolt sets this when it is opened.
    has_servers: AtomicBool,
}

/// Parses a schema from the registry.
fn compile(source: &SchemaSource) -> Result<WriterSchema, String> {
    let references = Vec::from_iter(source.references.iter().map(|named| named.text.clone()));
    WriterSchema::parse(&source.text, &references)
}

/// Reads the schema file for `part`, if the settings name one.
fn read_schema_file(settings: &Section, part: Part) -> Result<Option<WriterSchema>> {
    let read = |path: std::path::PathBuf| {
        let text = text::read(&path).map_err(|error| error.to_string())?;
        WriterSchema::parse(&text, &[]).map_err(|why| format!("{}: {why}", path.display()))
    };
    let file = settings.path(schema_setting(part))?.map(read).transpose();
    file.map_err(|why| settings.error(schema_setting(part), format!("cannot be used: {why}")))
}

impl AvroDecoder {
    pub fn new(settings: &Section) -> Result<Self> {
        let registry = Registry::from_section(settings, SchemaType::Avro, compile)?;
        let value_file = read_schema_file(settings, Part::Value)?;
        let framings =
            [("auto", Framing::Auto), ("confluent", Framing::Confluent), ("none", Framing::None)];
        let framing = settings.choice("framing", &framings)?.unwrap_or(Framing::Auto);
        if registry.is_none() && value_file.is_none() {
            return Err(
                settings.missing("registry", "\"http://localhost:8081\"` or `schema = \"x.avsc\"")
            );
        }
        if registry.is_some() && framing == Framing::None {
            return Err(settings
                .error("framing", "cannot be \"none\" with a `registry`, which needs the id"));
        }
        Ok(Self {
            registry,
            value_file,
            key_file: read_schema_file(settings, Part::Key)?,
            framing,
            has_servers: true.into(),
        })
    }

    /// Returns the schemas that values can have, or `None` if a registry can supply new ones.
    pub fn fixed_schemas(&self) -> Option<&[Arc<Schema>]> {
        self.value_file.as_ref().filter(|_| self.registry.is_none()).map(|file| &file.schemas[..])
    }

    pub fn check_registry(&self) -> Result<()> {
        self.registry.iter().try_for_each(Registry::check)
    }

    pub fn set_has_servers(&self, has_servers: bool) {
        self.has_servers.store(has_servers, Relaxed);
        self.registry.iter().for_each(|registry| registry.set_has_servers(has_servers));
    }

    fn uses_registry(&self) -> bool {
        self.registry.is_some() && (self.value_file.is_none() || self.has_servers.load(Relaxed))
    }

    /// Returns the registry's schema for an id. An id is unique only within one of the registry's
    /// contexts, and the registry finds the context from the subject, such as `TOPIC-value`.
    pub fn fetch(&self, topic: &str, part: Part, id: u32) -> Result<Arc<WriterSchema>> {
        let no_registry =
            || Error::fatal("a schema id cannot be looked up without `parse.registry`");
        let registry = self.registry.as_ref().ok_or_else(no_registry)?;
        registry.fetch(topic, part, SchemaId::Number(id))
    }

    /// Reads a message's value. `writer_of` returns the registry's schema for an id, so that the
    /// caller can cache schemas.
    #[inline]
    pub fn read_value<W: Deref<Target = WriterSchema>>(
        &self,
        value: Bytes,
        writer_of: impl FnOnce(u32) -> Result<W>,
    ) -> Result<Avro> {
        if let Some(file) = self.value_file.as_ref().filter(|_| !self.uses_registry()) {
            return self.read_with_file_schema(file, Part::Value, value);
        }
        let id = schema_id(&value).ok_or_else(|| missing_frame_error(Part::Value))?;
        read_framed(&*writer_of(id)?, id, Part::Value, value)
    }

    /// Reads bytes with the schema from a file, following `parse.framing`.
    fn read_with_file_schema(&self, file: &WriterSchema, part: Part, bytes: Bytes) -> Result<Avro> {
        let mismatch_error = |why: SchemaMismatch| {
            Error::reject(format!(
                "the {} is not Avro of `parse.{}`: {why}",
                part.name(),
                schema_setting(part)
            ))
        };
        match (self.framing, schema_id(&bytes)) {
            (Framing::None, _) | (Framing::Auto, None) => file.read(bytes).map_err(mismatch_error),
            (Framing::Confluent, None) => Err(missing_frame_error(part)),
            (Framing::Confluent, Some(_)) => {
                file.read_framed(strip_frame(bytes)).map_err(mismatch_error)
            }
            (Framing::Auto, Some(_)) => {
                match (file.read_framed(strip_frame(bytes.clone())), file.read(bytes)) {
                    (Ok(_), Ok(_)) => Err(Error::reject(format!(
                        "the {} can be read with and without Confluent's frame; set `parse.framing`",
                        part.name()
                    ))),
                    (Ok(record), _) | (_, Ok(record)) => Ok(record),
                    (Err(why), Err(_)) => Err(mismatch_error(why)),
                }
            }
        }
    }
}

impl KeyDecoder for AvroDecoder {
    fn may_miss_avro_keys(&self) -> bool {
        self.registry.is_none() && self.key_file.is_none() && self.framing != Framing::Confluent
    }

    fn key(&self, payload: Payload<'_>) -> Result<Option<DecodedKey>> {
        let Payload { topic, bytes: key, .. } = payload;
        let decoded = |writer: &WriterSchema, record: Avro| {
            Some(DecodedKey::Avro { is_wrapped: writer.has_wrapped(&record), record })
        };
        // No schema has the id 0. A key that starts with five zero bytes is more likely a binary
        // number.
        match (schema_id(&key).filter(|&id| id > 0), &self.key_file) {
            (Some(id), _) if self.uses_registry() => {
                let writer = self.fetch(topic, Part::Key, id)?;
                Ok(decoded(&writer, read_framed(&writer, id, Part::Key, key)?))
            }
            (_, Some(file)) => Ok(decoded(file, self.read_with_file_schema(file, Part::Key, key)?)),
            (Some(_), None) => {
                Err(Error::reject("the key looks like Avro; set `parse.key_schema`"))
            }
            (None, None) => Ok(None),
        }
    }
}

/// Returns the schema id in the frame, or `None` if the bytes do not start with a frame.
#[inline]
fn schema_id(bytes: &[u8]) -> Option<u32> {
    bytes
        .first_chunk::<FRAME_LENGTH>()
        .filter(|frame| frame[0] == 0)
        .map(|&[_, id @ ..]| u32::from_be_bytes(id))
}

/// Reads bytes that start with a frame, with the registry's schema for `id`.
#[inline]
fn read_framed(writer: &WriterSchema, id: u32, part: Part, bytes: Bytes) -> Result<Avro> {
    let mismatch_error =
        |why| Error::reject(format!("the {} is not Avro of schema {id}: {why}", part.name()));
    writer.read_framed(strip_frame(bytes)).map_err(mismatch_error)
}

fn strip_frame(mut bytes: Bytes) -> Bytes {
    bytes::Buf::advance(&mut bytes, FRAME_LENGTH);
    bytes
}

fn missing_frame_error(part: Part) -> Error {
    Error::reject(format!(
        "the {} does not begin with a zero and a schema's id, as Confluent's serializers write",
        part.name()
    ))
}
