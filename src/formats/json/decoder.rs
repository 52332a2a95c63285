//! The decoder of the JSON format, which checks a message and keeps its text. It is on the hot path
//! of a JSON topology.

use bytes::Bytes;

use crate::base::Result;
use crate::records::decoder::{Decoded, Decoder, Payload};
use crate::records::json::{FieldPath, Json, RedactionPaths};

/// Reads each payload as one JSON object.
#[derive(Clone, Default)]
pub(crate) struct JsonDecoder {
    /// The names of the top-level members to locate during the check.
    members: Vec<String>,
}

impl JsonDecoder {
    /// Returns a decoder that locates `fields` while it checks a message.
    pub fn finding<'a>(fields: impl IntoIterator<Item = &'a FieldPath>) -> Self {
        let mut members: Vec<String> = Vec::new();
        for name in fields.into_iter().filter_map(FieldPath::member) {
            if !members.iter().any(|known| known == name) {
                members.push(name.to_owned());
            }
        }
        Self { members }
    }

    #[inline]
    pub fn read(&self, bytes: Bytes) -> Result<Json> {
        Json::parse_finding(bytes, &self.members)
    }
}

impl Decoder for JsonDecoder {
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        Ok(Decoded::One(self.read(payload.bytes)?.into()))
    }

    fn fork(&self, field_hints: &[FieldPath]) -> Box<dyn Decoder> {
        Box::new(Self::finding(field_hints))
    }

    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        paths.redact_json_object(&payload.bytes)
    }

    fn is_binary(&self) -> bool {
        false
    }
}
