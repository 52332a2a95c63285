//! The decoder of the JSON format, which checks a message and keeps its text. It is on the hot path
//! of a JSON topology.
//!
//! The JSON may follow a schema registry's frame. JSON cannot begin with the frame's zero byte, so
//! that needs no setting.

use bytes::Bytes;

use super::registered::RegisteredSchemas;
use crate::base::{Error, Result};
use crate::config::Section;
use crate::formats::registry::FoundId;
use crate::records::decoder::{Decoded, Decoder, Payload};
use crate::records::json::{FieldPath, Json, JsonField, RedactionPaths, split_registry_frame};

/// Reads each payload as one JSON object.
#[derive(Clone, Default)]
pub(crate) struct JsonDecoder {
    /// The names of the top-level members to locate during the check.
    members: Vec<String>,
    /// Set if `[parse]` has a `registry`.
    schemas: Option<RegisteredSchemas>,
}

impl JsonDecoder {
    pub fn from_section(parse: &Section) -> Result<Self> {
        Ok(Self { members: Vec::new(), schemas: RegisteredSchemas::from_section(parse)? })
    }

    /// Returns a decoder that locates `fields` while it checks a message.
    pub fn finding<'a>(fields: impl IntoIterator<Item = &'a FieldPath>) -> Self {
        let mut members: Vec<String> = Vec::new();
        for name in fields.into_iter().filter_map(FieldPath::member) {
            if !members.iter().any(|known| known == name) {
                members.push(name.to_owned());
            }
        }
        Self { members, schemas: None }
    }

    #[inline]
    pub fn read(&self, bytes: Bytes) -> Result<Json> {
        read(bytes, &self.members)
    }
}

#[inline]
fn read(bytes: Bytes, members: &[String]) -> Result<Json> {
    match bytes.first() {
        Some(0) => read_framed(&bytes, members),
        _ => Json::parse_finding(bytes, members),
    }
}

#[inline(never)]
fn read_framed(bytes: &Bytes, members: &[String]) -> Result<Json> {
    let (_, json) = split_registry_frame(bytes);
    Json::parse_finding(bytes.slice_ref(json), members).map_err(|error| explain_frame(bytes, error))
}

/// Returns the error for a value that is not the expected JSON. If the value has a frame with no JSON
/// behind it, the error says so.
#[cold]
pub(super) fn explain_frame(value: &[u8], error: Error) -> Error {
    let (frame, rest) = split_registry_frame(value);
    let Some(found) = FoundId::in_frame(frame) else { return error };
    let intro = format!("the value has a schema registry's header, with the id {}", found.id);
    match rest.trim_ascii_start() {
        _ if JsonField::parse(rest).is_some() => error,
        [b'{', b'"', ..] => Error::reject(format!("{intro}, and behind it {error}")),
        _ => Error::reject(format!(
            "{intro}, but is not JSON behind it; for Avro or Protobuf, set `parse.format` and `parse.registry`"
        )),
    }
}

impl Decoder for JsonDecoder {
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        let Some(schemas) = &mut self.schemas else {
            return Ok(Decoded::One(self.read(payload.bytes)?.into()));
        };
        let json = read(payload.bytes.clone(), &self.members);
        schemas.attach(json, &payload, &self.members).map(Decoded::One)
    }

    fn fork(&self, field_hints: &[FieldPath]) -> Box<dyn Decoder> {
        Box::new(Self { schemas: self.schemas.clone(), ..Self::finding(field_hints) })
    }

    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        paths.redact_json_object(&payload.bytes)
    }

    fn check(&self) -> Result<()> {
        self.schemas.iter().try_for_each(|schemas| schemas.registry.check())
    }

    fn set_has_servers(&self, has_servers: bool) {
        self.schemas.iter().for_each(|schemas| schemas.registry.set_has_servers(has_servers));
    }
}
