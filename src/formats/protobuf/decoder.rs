//! The Protobuf format's [`Decoder`], for values and for keys. It finds the plan for a payload's
//! message type, in the registry or in a schema file, and skips Confluent's frame.
//!
//! A Protobuf message never begins with a zero byte, so a frame is never mistaken for data.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::plan::{OnUnknownField, Plan, ReadOptions};
use super::schema::ProtoSchema;
use super::well_known::WellKnown;
use crate::base::{Error, Result};
use crate::config::{Section, schema_file};
use crate::formats::registry::{
    FoundId, Framing, Registry, SchemaSource, SchemaType, missing_id_error, schema_setting,
};
use crate::records::avro::Avro;
use crate::records::decoder::{Decoded, Decoder, FixedFields, Part, Payload};
use crate::records::fields::{DecodedKey, KeyDecoder};
use crate::records::json::{FieldPath, RedactionPaths};

/// Decodes Protobuf as `[parse]` says. It has a registry, schema files, or both.
#[derive(Clone)]
pub(super) struct ProtobufDecoder {
    registry: Option<Registry<ProtoSchema>>,
    value_file: Option<Arc<SchemaFile>>,
    key_file: Option<Arc<SchemaFile>>,
    framing: Framing,
    /// The message indexes of the current payload.
    indexes: Vec<usize>,
    /// The record that is being written.
    buffer: Vec<u8>,
}

/// A `.proto` file from the settings.
struct SchemaFile {
    schema: ProtoSchema,
    /// The type of all messages. Without it, each message must select its type by its indexes.
    plan: Option<Plan>,
    /// Whether the file itself declares the type of `plan`, so that indexes can be compared with it.
    declares_plan: bool,
}

/// Returns the key of `[parse]` that names the message type for a part of the message.
fn message_setting(part: Part) -> &'static str {
    match part {
        Part::Key => "key_message",
        Part::Value => "message",
    }
}

fn read_options(parse: &Section) -> Result<ReadOptions> {
    let choices = [
        ("keep", OnUnknownField::Keep),
        ("reject", OnUnknownField::Reject),
        ("drop", OnUnknownField::Drop),
    ];
    let well_known = |name: &str| match WellKnown::find(name, None) {
        Some(_) => Ok(name.to_owned()),
        None => Err("write the full name of a well-known type, such as \"google.type.Date\""),
    };
    Ok(ReadOptions {
        on_unknown_field: parse.choice("on_unknown_field", &choices)?.unwrap_or_default(),
        plain_messages: parse.list("plain_messages", well_known)?.unwrap_or_default(),
    })
}

impl SchemaFile {
    /// Reads the schema file for `part`, if the settings name one. `has_indexes` says that each
    /// message has message indexes, so that the settings need not name a type.
    fn read(
        parse: &Section,
        part: Part,
        has_indexes: bool,
        options: &Arc<ReadOptions>,
    ) -> Result<Option<Arc<Self>>> {
        let message_key = message_setting(part);
        let name = parse.text(message_key)?;
        // The type of the keys may be in the same file as that of the values.
        let has_own_file = parse.has(schema_setting(part)) || name.is_none();
        let file_key = if has_own_file { schema_setting(part) } else { "schema" };
        let Some(path) = parse.path(file_key)? else {
            let why = "is for a `schema` file; with a `registry`, each message names its own type";
            return name.map_or(Ok(None), |_| Err(parse.error(message_key, why)));
        };

        let unusable = |why: String| parse.error(file_key, format!("cannot be used: {why}"));
        let bundle = schema_file::read(&path).map_err(|error| unusable(error.to_string()))?;
        let (text, imports) = schema_file::split(&bundle);
        let schema = ProtoSchema::new(&path.display().to_string(), text, &imports, options.clone());
        let schema = schema.map_err(unusable)?;

        let message = match name {
            Some(name) => Some(schema.find(name).ok_or_else(|| {
                let why = format!("is not in `{file_key}`, which {}", schema.describe_messages());
                parse.error(message_key, why)
            })?),
            None => schema.main_message(),
        };
        if message.is_none() && !has_indexes {
            let why =
                format!("{}; name the right one in `{message_key}`", schema.describe_messages());
            return Err(parse.error(file_key, why));
        }
        let plan = message.as_ref().map(|message| schema.new_plan(message));
        let plan = plan.transpose().map_err(unusable)?;
        let declares_plan = message.is_some_and(|message| schema.declares(&message));
        Ok(Some(Arc::new(Self { schema, plan, declares_plan })))
    }

    /// Returns the plan for a payload with these message indexes.
    #[inline]
    fn plan_for(&self, indexes: &[usize], part: Part) -> Result<&Plan> {
        let Some(plan) = &self.plan else { return selected_plan(&self.schema, indexes, part) };
        // Protobuf often reads a message of another type without an error, into the wrong fields.
        match self.schema.select(indexes).map(|selected| selected.descriptor.full_name()) {
            Some(selected) if self.declares_plan && selected != plan.name() => {
                Err(Error::reject(format!(
                    "the {}'s message indexes select `{selected}`, not `{}`. The schema file must \
                     declare its messages in the same order as the producer's",
                    part.name(),
                    plan.name()
                )))
            }
            _ => Ok(plan),
        }
    }
}

/// Returns the plan of the type that message indexes select.
#[inline]
fn selected_plan<'s>(schema: &'s ProtoSchema, indexes: &[usize], part: Part) -> Result<&'s Plan> {
    let part = part.name();
    let declared = schema.select(indexes).ok_or_else(|| {
        let declared = schema.describe_messages();
        Error::reject(format!(
            "the {part}'s message indexes {indexes:?} select no message of its schema, which {declared}"
        ))
    })?;
    schema
        .plan_of(declared)
        .map_err(|why| Error::reject(format!("the {part} cannot be read: {why}")))
}

impl ProtobufDecoder {
    /// Returns a decoder of values and of keys.
    pub fn new(parse: &Section) -> Result<Self> {
        if !parse.has("registry") && !parse.has("schema") {
            return Err(
                parse.missing("registry", "\"http://localhost:8081\"` or `schema = \"x.proto\"")
            );
        }
        Self::for_parts(parse, true)
    }

    /// Returns a decoder of keys, for a section whose values have another format.
    pub fn for_keys(parse: &Section) -> Result<Self> {
        Self::for_parts(parse, false)
    }

    fn for_parts(parse: &Section, reads_values: bool) -> Result<Self> {
        let options = Arc::new(read_options(parse)?);
        let registry_options = options.clone();
        let compile = move |source: &SchemaSource| {
            let references = source.references.iter();
            let imports = BTreeMap::from_iter(references.map(|file| (&*file.name, &*file.text)));
            ProtoSchema::new("the schema", &source.text, &imports, registry_options.clone())
        };
        let registry = Registry::from_section(parse, SchemaType::Protobuf, compile)?;
        let framing = Framing::from_section(parse)?;
        let has_indexes = registry.is_some() || framing == Framing::Confluent;
        let file = |part| SchemaFile::read(parse, part, has_indexes, &options);
        Ok(Self {
            value_file: if reads_values { file(Part::Value)? } else { None },
            key_file: file(Part::Key)?,
            registry,
            framing,
            indexes: Vec::new(),
            buffer: Vec::new(),
        })
    }

    /// Returns the plan for a payload, where its message starts, and the buffer for its record.
    #[inline]
    fn locate(&mut self, payload: &Payload<'_>) -> Result<(&Plan, usize, &mut Vec<u8>)> {
        let part = payload.part;
        let file = if part == Part::Key { &self.key_file } else { &self.value_file };
        // Local mode and tests use a schema file in place of the registry.
        let registry =
            self.registry.as_mut().filter(|registry| registry.has_servers() || file.is_none());
        let found = if self.framing == Framing::None { None } else { FoundId::find(payload)? };

        let Some(found) = found else {
            // Keys may come from a schema file even if the values come from the registry.
            let needs_id =
                self.framing == Framing::Confluent || (registry.is_some() && part == Part::Value);
            let plan = file.as_ref().and_then(|file| file.plan.as_ref()).filter(|_| !needs_id);
            let plan = plan.ok_or_else(|| missing_id_error(part))?;
            // Nothing says that these zero bytes are Protobuf at all.
            if payload.bytes.is_empty() && part == Part::Value {
                return Err(Error::reject(
                    "the value is empty, so it has none of its schema's fields",
                ));
            }
            return Ok((plan, 0, &mut self.buffer));
        };

        let start = found.read_message_indexes(&mut self.indexes)?;
        let plan = match (registry, file) {
            (Some(registry), _) => {
                selected_plan(registry.schema(payload.topic, part, found.id)?, &self.indexes, part)?
            }
            (None, Some(file)) => file.plan_for(&self.indexes, part)?,
            (None, None) => {
                let (part, setting) = (part.name(), schema_setting(part));
                return Err(Error::reject(format!(
                    "the {part} has a schema's id; set `parse.{setting}`"
                )));
            }
        };
        Ok((plan, start, &mut self.buffer))
    }

    #[inline]
    fn read(&mut self, payload: &Payload<'_>) -> Result<Avro> {
        let (plan, start, buffer) = self.locate(payload)?;
        plan.transcode(&payload.bytes[start..], buffer).map_err(|why| {
            let part = payload.part.name();
            Error::reject(format!("the {part} is not Protobuf of `{}`: {why}", plan.name()))
        })
    }
}

impl Decoder for ProtobufDecoder {
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        Ok(Decoded::One(self.read(&payload)?.into()))
    }

    fn fork(&self, _: &[FieldPath]) -> Box<dyn Decoder> {
        Box::new(self.clone())
    }

    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        // Fields are found by their numbers, which mean nothing in a message of another type.
        self.read(&payload).ok()?;
        let (plan, start, _) = self.locate(&payload).ok()?;
        let (frame, message) = payload.bytes.split_at(start);
        Some([frame, &plan.redact(message, paths).ok()?].concat())
    }

    fn is_binary(&self) -> bool {
        true
    }

    fn fixed_fields(&self) -> Option<FixedFields> {
        let file = self.value_file.as_ref().filter(|_| self.registry.is_none())?;
        Some(FixedFields {
            schemas: file.plan.as_ref()?.schemas(),
            why_absent: "`parse.schema` lacks",
        })
    }

    fn check(&self) -> Result<()> {
        self.registry.iter().try_for_each(Registry::check)
    }

    fn set_has_servers(&self, has_servers: bool) {
        self.registry.iter().for_each(|registry| registry.set_has_servers(has_servers));
    }
}

impl KeyDecoder for ProtobufDecoder {
    fn may_miss_avro_keys(&self) -> bool {
        false
    }

    fn set_has_servers(&self, has_servers: bool) {
        Decoder::set_has_servers(self, has_servers);
    }

    fn key(&self, key: Payload<'_>) -> Result<Option<DecodedKey>> {
        // No schema has the id 0. A key that starts with five zero bytes is more likely a binary
        // number.
        let has_id = FoundId::find(&key)?.is_some() && !key.bytes.starts_with(&[0; 5]);
        if !has_id && self.key_file.is_none() {
            return Ok(None);
        }
        Ok(Some(DecodedKey::Avro { record: self.clone().read(&key)?, is_wrapped: false }))
    }
}
