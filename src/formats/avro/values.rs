//! The Avro format's [`Decoder`] of message values. It is one task's view of the shared
//! [`AvroDecoder`], with a cache of the registry's schemas that takes no lock.

use std::sync::Arc;

use super::decoder::AvroDecoder;
use crate::base::Result;
use crate::config::Section;
use crate::formats::FormatDecoders;
use crate::records::avro::{Avro, WriterSchema};
use crate::records::decoder::{Decoded, Decoder, FixedFields, Part, Payload};
use crate::records::json::{FieldPath, JsonField, Redacted, RedactionPaths};

#[derive(Clone)]
pub(super) struct AvroValues {
    decoder: Arc<AvroDecoder>,
    /// The schemas that this clone has used.
    used_schemas: Vec<UsedSchema>,
}

/// The registry's schema for an id in the values of a topic.
#[derive(Clone)]
struct UsedSchema {
    topic: String,
    id: u32,
    schema: Arc<WriterSchema>,
}

impl AvroValues {
    pub fn new(parse: &Section) -> Result<Self> {
        Ok(Self { decoder: Arc::new(AvroDecoder::new(parse)?), used_schemas: Vec::new() })
    }

    /// Returns the decoders of values and of keys, which share their schemas with this one.
    pub fn decoders(&self) -> FormatDecoders {
        FormatDecoders { values: Box::new(self.clone()), keys: Some(self.decoder.clone()) }
    }

    #[inline]
    pub fn read(&mut self, payload: Payload<'_>) -> Result<Avro> {
        let Self { decoder, used_schemas } = self;
        let topic = payload.topic;
        decoder.read_value(payload.bytes, |id| {
            let is_match = |used: &UsedSchema| used.id == id && used.topic == topic;
            let index = match used_schemas.iter().position(is_match) {
                Some(index) => index,
                None => {
                    let schema = decoder.fetch(topic, Part::Value, id)?;
                    used_schemas.push(UsedSchema { topic: topic.to_owned(), id, schema });
                    used_schemas.len() - 1
                }
            };
            Ok(&*used_schemas[index].schema)
        })
    }
}

impl Decoder for AvroValues {
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        Ok(Decoded::One(self.read(payload)?.into()))
    }

    fn fork(&self, _: &[FieldPath]) -> Box<dyn Decoder> {
        Box::new(self.clone())
    }

    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        let record = self.read(payload.clone()).ok()?;
        let json = serde_json::to_string(&record).ok()?;
        if Redacted::new(JsonField(&json), paths)?.removed.is_empty() {
            return Some(payload.bytes.to_vec());
        }
        // Keep what precedes the record, such as the frame.
        let mut bytes = payload.bytes.strip_suffix(&record.bytes[..])?.to_vec();
        record.redact(paths, &mut bytes).ok()?;
        Some(bytes)
    }

    fn is_binary(&self) -> bool {
        true
    }

    fn fixed_fields(&self) -> Option<FixedFields> {
        let schemas = self.decoder.fixed_schemas()?.to_vec();
        Some(FixedFields { schemas, why_absent: "`parse.schema` lacks" })
    }

    fn check(&self) -> Result<()> {
        self.decoder.check_registry()
    }

    fn set_has_servers(&self, has_servers: bool) {
        self.decoder.set_has_servers(has_servers);
    }
}
