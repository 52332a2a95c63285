//! Finds the schema of a value or key that is one Avro record, and reads the bytes with it.
//!
//! The schema comes from the [registry](crate::formats::registry), by the id in the message, or from a
//! [file](super::schema_file). [`values`](super::values) uses the decoder for values. Sinks,
//! expressions and dead letters use it through [`KeyDecoder`].

use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::schema_file::{self, SchemaFile};
use crate::base::{Error, ErrorKind, Result};
use crate::config::Section;
use crate::formats::registry::{
    FRAME_LENGTH, FoundId, Framing, Registry, SchemaId, SchemaSource, SchemaType, missing_id_error,
    schema_setting,
};
use crate::records::avro::{Avro, AvroResult, Schema, WriterSchema};
use crate::records::decoder::{Part, Payload};
use crate::records::fields::{DecodedKey, KeyDecoder};

/// `parse.avro_encoding`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Binary,
    Json,
}

impl Encoding {
    /// Reads data that came with a registry's schema id.
    #[inline]
    fn read(self, writer: &WriterSchema, data: Bytes) -> AvroResult<Avro> {
        match self {
            Self::Binary => writer.read_framed(data),
            Self::Json => writer.read_json(&data),
        }
    }
}

/// Decodes Avro as `[parse]` says. Each task has a clone, and the clones share their schemas.
#[derive(Clone)]
pub(super) struct AvroDecoder {
    registry: Option<Registry<WriterSchema>>,
    /// The schema from `parse.schema`.
    value_file: Option<Arc<SchemaFile>>,
    /// The schema from `parse.key_schema`.
    key_file: Option<Arc<SchemaFile>>,
    /// Whether local mode and tests use the files instead of the registry.
    files_replace_registry: bool,
    framing: Framing,
    pub encoding: Encoding,
}

/// Parses a schema from the registry.
fn compile(source: &SchemaSource) -> Result<WriterSchema, String> {
    let references = Vec::from_iter(source.references.iter().map(|named| named.text.clone()));
    WriterSchema::parse(&source.text, &references)
}

impl AvroDecoder {
    /// Creates a decoder of values and keys.
    pub fn new(settings: &Section) -> Result<Self> {
        let keys = Self::of_keys(settings)?;
        let value_file = SchemaFile::from_section(settings, Part::Value)?;
        let encodings = [("binary", Encoding::Binary), ("json", Encoding::Json)];
        let encoding = settings.choice("avro_encoding", &encodings)?.unwrap_or(Encoding::Binary);
        // Only containers can be read with no schema, and none of these settings is for them.
        let needs_schema = encoding == Encoding::Json || keys.framing != Framing::Auto;
        if needs_schema && keys.registry.is_none() && value_file.is_none() {
            return Err(settings.missing("schema", "\"x.avsc\""));
        }
        Ok(Self { files_replace_registry: value_file.is_some(), value_file, encoding, ..keys })
    }

    /// Creates a decoder of keys alone, for a topic whose values may have another format.
    pub fn of_keys(settings: &Section) -> Result<Self> {
        let registry = Registry::from_section(settings, SchemaType::Avro, compile)?;
        let key_file = SchemaFile::from_section(settings, Part::Key)?;
        Ok(Self {
            registry,
            value_file: None,
            files_replace_registry: key_file.is_some(),
            key_file,
            framing: Framing::from_section(settings)?,
            encoding: Encoding::Binary,
        })
    }

    /// Returns the schemas that values can have, or `None` if a registry can supply new ones.
    pub fn fixed_schemas(&self) -> Option<&[Arc<Schema>]> {
        let file = self.value_file.as_ref().filter(|_| self.registry.is_none())?;
        Some(&file.writer.schemas)
    }

    pub fn check_registry(&self) -> Result<()> {
        self.registry.iter().try_for_each(Registry::check)
    }

    /// Whether a value may be a container, which has a header of its own.
    pub fn reads_containers(&self) -> bool {
        self.framing == Framing::Auto && self.encoding == Encoding::Binary
    }

    fn uses_registry(&self) -> bool {
        let is_used =
            |registry: &Registry<_>| registry.has_servers() || !self.files_replace_registry;
        self.registry.as_ref().is_some_and(is_used)
    }

    /// Reads a key or a value, and passes the record and the schema that it was written with to
    /// `finish`.
    #[inline]
    pub fn read<R>(
        &mut self,
        payload: Payload<'_>,
        finish: impl Fn(&WriterSchema, Avro) -> R,
    ) -> Result<R> {
        let uses_registry = self.uses_registry();
        if let Some(registry) = self.registry.as_mut().filter(|_| uses_registry)
            && let Some(ids) = MessageIds::find(&payload)?
        {
            return read_registered(registry, self.encoding, ids, payload, finish);
        }
        let file = match payload.part {
            Part::Key => self.key_file.as_ref(),
            // While the registry is in use, the file may be out of date. It is used only for a value
            // that names it by its fingerprint.
            Part::Value if uses_registry => {
                self.value_file.as_ref().filter(|file| file.is_named_by(&payload.bytes))
            }
            Part::Value => self.value_file.as_ref(),
        };
        let Some(file) = file else { return Err(no_schema_error(&payload, uses_registry)) };
        let record = match self.encoding {
            Encoding::Binary => file.read(payload, self.framing)?,
            Encoding::Json => file.read_json(&payload)?,
        };
        Ok(finish(&file.writer, record))
    }
}

/// The schema ids that a key or a value comes with.
#[derive(Clone, Copy)]
enum MessageIds {
    InFrame(SchemaId),
    /// `in_frame` is set if the data also looks as if it began with a frame.
    InHeader {
        id: SchemaId,
        in_frame: Option<SchemaId>,
    },
}

impl MessageIds {
    #[inline]
    fn find(payload: &Payload<'_>) -> Result<Option<Self>> {
        // No schema has the id 0. A key that starts with five zero bytes is more likely a binary
        // number.
        let is_likely = |id: &SchemaId| payload.part == Part::Value || *id != SchemaId::Number(0);
        let in_frame = FoundId::in_frame(&payload.bytes).map(|found| found.id).filter(is_likely);
        Ok(match FoundId::in_headers(payload)? {
            Some(found) => Some(Self::InHeader { id: found.id, in_frame }),
            None => in_frame.map(Self::InFrame),
        })
    }
}

/// Reads a key or a value with the registry's schema for its id.
#[inline]
fn read_registered<R>(
    registry: &mut Registry<WriterSchema>,
    encoding: Encoding,
    ids: MessageIds,
    payload: Payload<'_>,
    finish: impl Fn(&WriterSchema, Avro) -> R,
) -> Result<R> {
    let (topic, part) = (payload.topic, payload.part);
    let mut bytes = payload.bytes;
    let mut read = |id: SchemaId, data: Bytes| -> Result<Result<R>> {
        let writer = registry.schema(topic, part, id)?;
        let mismatch_error =
            |why| Error::reject(format!("the {} is not Avro of schema {id}: {why}", part.name()));
        Ok(encoding.read(writer, data).map(|record| finish(writer, record)).map_err(mismatch_error))
    };
    match ids {
        MessageIds::InFrame(id) => {
            bytes.advance(FRAME_LENGTH);
            read(id, bytes)?
        }
        MessageIds::InHeader { id, in_frame: None } => read(id, bytes)?,
        // An application that writes frames may have copied the header from the message that it read.
        MessageIds::InHeader { id, in_frame: Some(in_frame) } => {
            read(id, bytes.clone())?.or_else(|mismatch| {
                match read(in_frame, bytes.slice(FRAME_LENGTH..)).and_then(|read| read) {
                    Err(error) if error.kind() == ErrorKind::Reject => Err(mismatch),
                    read => read,
                }
            })
        }
    }
}

/// Returns the error for a key or a value whose schema is in neither the registry nor a file.
#[cold]
fn no_schema_error(payload: &Payload<'_>, uses_registry: bool) -> Error {
    let part = payload.part.name();
    let setting = schema_setting(payload.part);
    Error::reject(match schema_file::describe_header(&payload.bytes) {
        Some(header) if uses_registry => format!(
            "the {part} has {header}, which the `registry` cannot look up; read this topic with \
             `parse.{setting}` and no `registry`"
        ),
        Some(header) => {
            format!("the {part} has {header}; set `parse.{setting}` to that schema's file")
        }
        None if uses_registry => return missing_id_error(payload.part),
        None if matches!(FoundId::find(payload), Ok(Some(_))) => {
            format!(
                "the {part} seems to have a schema registry's id; set `parse.registry`, or `parse.{setting}`"
            )
        }
        None => format!(
            "the {part} is not an Avro container, which has its own schema; set `parse.{setting}`, or `parse.registry`"
        ),
    })
}

impl KeyDecoder for AvroDecoder {
    fn may_miss_avro_keys(&self) -> bool {
        self.registry.is_none()
            && self.key_file.is_none()
            && self.framing != Framing::Confluent
            && self.encoding == Encoding::Binary
    }

    fn key(&self, payload: Payload<'_>) -> Result<Option<DecodedKey>> {
        if self.key_file.is_none() {
            match MessageIds::find(&payload)? {
                None => return Ok(None),
                Some(_) if self.uses_registry() => {}
                Some(_) => {
                    return Err(Error::reject("the key looks like Avro; set `parse.key_schema`"));
                }
            }
        }
        let decoded = |writer: &WriterSchema, record: Avro| DecodedKey::Avro {
            is_wrapped: writer.has_wrapped(&record),
            record,
        };
        self.clone().read(payload, decoded).map(Some)
    }

    fn set_has_servers(&self, has_servers: bool) {
        self.registry.iter().for_each(|registry| registry.set_has_servers(has_servers));
    }
}
