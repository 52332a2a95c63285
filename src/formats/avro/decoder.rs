//! Reads Avro values and keys, by a registry's schemas or by files.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;

use super::registry::{Registry, Settings};
use crate::base::{Error, Result};
use crate::config::{Section, text};
use crate::records::avro::{Avro, Schema, SchemaMismatch, WriterSchema};
use crate::records::fields::{DecodedKey, Decoder};

/// A zero, and the id of the schema.
const FRAME: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Auto,
    Confluent,
    None,
}

#[derive(Clone, Copy)]
pub(super) enum Part {
    Key,
    Value,
}

impl Part {
    fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
        }
    }

    fn setting(self) -> &'static str {
        match self {
            Self::Key => "key_schema",
            Self::Value => "schema",
        }
    }
}

pub(super) struct AvroDecoder {
    registry: Option<Registry>,
    value_file: Option<WriterSchema>,
    key_file: Option<WriterSchema>,
    framing: Framing,
    /// Without servers, a file takes the place of the registry.
    has_servers: AtomicBool,
}

fn read_file(settings: &Section, part: Part) -> Result<Option<WriterSchema>> {
    let read = |path: std::path::PathBuf| {
        let text = text::read(&path).map_err(|error| error.to_string())?;
        WriterSchema::parse(&text, &[]).map_err(|why| format!("{}: {why}", path.display()))
    };
    let file = settings.path(part.setting())?.map(read).transpose();
    file.map_err(|why| settings.error(part.setting(), format!("cannot be used: {why}")))
}

impl AvroDecoder {
    pub fn new(settings: &Section) -> Result<Self> {
        let registry = Settings::read(settings)?.map(Registry::new);
        let value_file = read_file(settings, Part::Value)?;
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
            key_file: read_file(settings, Part::Key)?,
            framing,
            has_servers: true.into(),
        })
    }

    pub fn fixed_schemas(&self) -> Option<&[Arc<Schema>]> {
        self.value_file.as_ref().filter(|_| self.registry.is_none()).map(|file| &file.schemas[..])
    }

    pub fn check_registry(&self) -> Result<()> {
        self.registry.iter().try_for_each(Registry::check)
    }

    pub fn set_has_servers(&self, has_servers: bool) {
        self.has_servers.store(has_servers, Relaxed);
    }

    fn asks_registry(&self) -> bool {
        self.registry.is_some() && (self.value_file.is_none() || self.has_servers.load(Relaxed))
    }

    /// A schema from the registry. An id is unique only within a context, which the registry finds by the subject.
    pub fn fetch(&self, topic: &str, part: Part, id: u32) -> Result<Arc<WriterSchema>> {
        let registry = self.registry.as_ref().ok_or_else(|| Error::fatal("it has no registry"))?;
        let has_servers = self.has_servers.load(Relaxed);
        match registry.schema(&format!("{topic}-{}", part.name()), id, !has_servers) {
            // Local mode must finish, so it does not wait for a registry that is down.
            Err(error) if error.is_unavailable() && !has_servers => {
                Err(Error::fatal(format!("{error}. With `parse.schema`, local mode needs none")))
            }
            found => found,
        }
    }

    /// `writer_of` gives the registry's schema for an id.
    #[inline]
    pub fn read_value<W: Deref<Target = WriterSchema>>(
        &self,
        value: Bytes,
        writer_of: impl FnOnce(u32) -> Result<W>,
    ) -> Result<Avro> {
        if let Some(file) = self.value_file.as_ref().filter(|_| !self.asks_registry()) {
            return self.read_by_file(file, Part::Value, value);
        }
        let id = schema_id(&value).ok_or_else(|| no_frame(Part::Value))?;
        read_framed(&*writer_of(id)?, id, Part::Value, value)
    }

    fn read_by_file(&self, file: &WriterSchema, part: Part, bytes: Bytes) -> Result<Avro> {
        let misfit = |why: SchemaMismatch| {
            Error::reject(format!(
                "the {} is not Avro of `parse.{}`: {why}",
                part.name(),
                part.setting()
            ))
        };
        match (self.framing, schema_id(&bytes)) {
            (Framing::None, _) | (Framing::Auto, None) => file.read(bytes).map_err(misfit),
            (Framing::Confluent, None) => Err(no_frame(part)),
            (Framing::Confluent, Some(_)) => file.read_framed(unframed(bytes)).map_err(misfit),
            (Framing::Auto, Some(_)) => {
                match (file.read_framed(unframed(bytes.clone())), file.read(bytes)) {
                    (Ok(_), Ok(_)) => Err(Error::reject(format!(
                        "the {} can be read with and without Confluent's frame; set `parse.framing`",
                        part.name()
                    ))),
                    (Ok(record), _) | (_, Ok(record)) => Ok(record),
                    (Err(why), Err(_)) => Err(misfit(why)),
                }
            }
        }
    }
}

impl Decoder for AvroDecoder {
    fn value(&self, topic: &str, value: Bytes) -> Result<Avro> {
        self.read_value(value, |id| self.fetch(topic, Part::Value, id))
    }

    fn may_miss_avro_keys(&self) -> bool {
        self.registry.is_none() && self.key_file.is_none() && self.framing != Framing::Confluent
    }

    fn key(&self, topic: &str, key: &[u8]) -> Result<Option<DecodedKey>> {
        let decoded = |writer: &WriterSchema, record: Avro| {
            Some(DecodedKey { is_wrapped: writer.has_wrapped(&record), record })
        };
        let bytes = || Bytes::copy_from_slice(key);
        // No schema has the id 0. Such a key is more likely a long with its high bytes zero.
        match (schema_id(key).filter(|&id| id > 0), &self.key_file) {
            (Some(id), _) if self.asks_registry() => {
                let writer = self.fetch(topic, Part::Key, id)?;
                Ok(decoded(&writer, read_framed(&writer, id, Part::Key, bytes())?))
            }
            (_, Some(file)) => Ok(decoded(file, self.read_by_file(file, Part::Key, bytes())?)),
            (Some(_), None) => {
                Err(Error::reject("the key looks like Avro; set `parse.key_schema`"))
            }
            (None, None) => Ok(None),
        }
    }
}

#[inline]
fn schema_id(bytes: &[u8]) -> Option<u32> {
    bytes
        .first_chunk::<FRAME>()
        .filter(|frame| frame[0] == 0)
        .map(|&[_, id @ ..]| u32::from_be_bytes(id))
}

#[inline]
fn read_framed(writer: &WriterSchema, id: u32, part: Part, bytes: Bytes) -> Result<Avro> {
    let misfit =
        |why| Error::reject(format!("the {} is not Avro of schema {id}: {why}", part.name()));
    writer.read_framed(unframed(bytes)).map_err(misfit)
}

fn unframed(mut bytes: Bytes) -> Bytes {
    bytes::Buf::advance(&mut bytes, FRAME);
    bytes
}

fn no_frame(part: Part) -> Error {
    Error::reject(format!(
        "the {} does not begin with a zero and a schema's id, as Confluent's serializers write",
        part.name()
    ))
}
