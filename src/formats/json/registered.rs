//! Gives a JSON record the columns of the JSON Schema that its message names, if `[parse]` has a
//! `registry`. The [`decoder`](super::decoder) calls it for each message, and `records::avro` converts
//! the schema.
//!
//! Records are not validated against their schemas.

use bytes::Bytes;

use crate::base::{ErrorKind, Result};
use crate::config::Section;
use crate::formats::registry::{FoundId, Registry, SchemaSource, SchemaType};
use crate::records::Parsed;
use crate::records::avro::JsonSchemaColumns;
use crate::records::decoder::Payload;
use crate::records::json::{Json, split_registry_frame};

/// One task's view of the registry's JSON Schemas.
#[derive(Clone)]
pub(super) struct RegisteredSchemas {
    /// A schema compiles to `None` if it declares no column.
    pub registry: Registry<Option<JsonSchemaColumns>>,
    /// Whether the task has logged a schema that it could not use.
    has_warned: bool,
}

fn compile(source: &SchemaSource) -> Result<Option<JsonSchemaColumns>, String> {
    let references = source.references.iter().map(|named| (&*named.name, &*named.text));
    JsonSchemaColumns::parse(&source.text, references)
}

impl RegisteredSchemas {
    /// Returns `None` if `[parse]` has no `registry`.
    pub fn from_section(parse: &Section) -> Result<Option<Self>> {
        let registry = Registry::from_section(parse, SchemaType::Json, compile)?;
        Ok(registry.map(|registry| Self { registry, has_warned: false }))
    }

    /// Returns the record with the columns of its schema. `json` is the result of reading `payload`,
    /// and `members` are the names to locate in the record.
    pub fn attach(
        &mut self,
        json: Result<Json>,
        payload: &Payload<'_>,
        members: &[String],
    ) -> Result<Parsed> {
        // JSON cannot merely look as if it had a frame, but Avro whose id is in a header can.
        let (frame, _) = split_registry_frame(&payload.bytes);
        let in_frame = FoundId::in_frame(frame);
        let in_headers = || FoundId::in_headers(payload).ok()?;
        let found = match json {
            Ok(_) => in_frame.or_else(in_headers),
            Err(_) => in_headers().or(in_frame),
        };
        let Some(found) = found else { return Ok(json?.into()) };
        let columns = match self.registry.schema(payload.topic, payload.part, found.id) {
            Ok(columns) => &**columns,
            // JSON can be read without its schema, and a file sink then infers the columns.
            Err(error) if error.kind() == ErrorKind::Reject && json.is_ok() => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    tracing::warn!(
                        "JSON in the topic {} is read without its schema: {error}",
                        payload.topic
                    );
                }
                &None
            }
            // For Avro or Protobuf, the error names the setting that reads it.
            Err(error) => return Err(error),
        };
        let mut json = json?;
        let Some(columns) = columns else { return Ok(json.into()) };
        if let Some(text) = columns.decode_decimals(json.view().whole()) {
            json = Json::parse_finding(Bytes::from(text), members)?;
        }
        Ok(Parsed { json_schema: Some(columns.schema.clone()), ..json.into() })
    }
}
