//! The bytes format, for an archive of a topic. It parses nothing: each message becomes a record
//! with its key, value, headers, timestamp and position, from which the message can be written
//! again. It is the only format that gets tombstones, and it has no settings of its own.

use std::sync::Arc;

use super::{FormatDecoders, InputFormat};
use crate::base::{Error, Result};
use crate::config::Section;
use crate::records::avro::{Avro, Schema, WriterSchema, write_bytes, write_long};
use crate::records::decoder::{Decoded, Decoder, FixedFields, Payload};
use crate::records::json::{FieldPath, MASK, RedactionPaths};
use crate::tuple::{Message, Tuple};

/// The headers are a list and not a map, since Kafka keeps their order and allows repeated names.
const MESSAGE_SCHEMA: &str = r#"{"type": "record", "name": "message", "fields": [
    {"name": "topic", "type": "string"},
    {"name": "partition", "type": "int"},
    {"name": "offset", "type": "long"},
    {"name": "timestamp", "type": ["null", {"type": "long", "logicalType": "timestamp-millis"}]},
    {"name": "key", "type": ["null", "bytes"]},
    {"name": "value", "type": ["null", "bytes"]},
    {"name": "headers", "type": {"type": "array", "items": {"type": "record", "name": "header",
        "fields": [{"name": "name", "type": "string"}, {"name": "value", "type": ["null", "bytes"]}]
    }}}
]}"#;

/// The record of a value that is read without its message, as it is for display.
const VALUE_SCHEMA: &str = r#""bytes""#;

/// `parse.format = "bytes"`.
pub(super) struct BytesInput;

impl InputFormat for BytesInput {
    fn name(&self) -> &'static str {
        "bytes"
    }

    fn decoders(&self, _: &Section) -> Result<FormatDecoders> {
        let parse = |text| -> Result<Arc<Schema>> {
            Ok(WriterSchema::parse(text, &[]).map_err(Error::fatal)?.schemas[0].clone())
        };
        Ok(FormatDecoders::of_values(BytesDecoder {
            message_schema: parse(MESSAGE_SCHEMA)?,
            value_schema: parse(VALUE_SCHEMA)?,
        }))
    }

    fn is_archive(&self) -> bool {
        true
    }
}

#[derive(Clone)]
struct BytesDecoder {
    message_schema: Arc<Schema>,
    value_schema: Arc<Schema>,
}

impl Decoder for BytesDecoder {
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        let mut bytes = Vec::with_capacity(payload.bytes.len() + 128);
        let schema = match payload.headers.tuple() {
            Some(tuple) => {
                write_message(tuple, &payload.bytes, &mut bytes);
                self.message_schema.clone()
            }
            None => {
                write_bytes(&payload.bytes, &mut bytes);
                self.value_schema.clone()
            }
        };
        Ok(Decoded::One(Avro { schema, bytes: bytes.into() }.into()))
    }

    fn fork(&self, _: &[FieldPath]) -> Box<dyn Decoder> {
        Box::new(self.clone())
    }

    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        let paths = paths.enter("value");
        let is_removed = paths.removes_scalar();
        Some(if is_removed { MASK.into() } else { payload.bytes.to_vec() })
    }

    fn is_binary(&self) -> bool {
        true
    }

    fn fixed_fields(&self) -> Option<FixedFields> {
        Some(FixedFields {
            schemas: vec![self.message_schema.clone()],
            why_absent: "an archived message lacks, since `format = \"bytes\"` does not parse the value",
        })
    }
}

/// Appends a message as Avro of [`MESSAGE_SCHEMA`]. `value` is its value, which a layer may have
/// unpacked.
fn write_message(tuple: Tuple<'_, Message>, value: &[u8], out: &mut Vec<u8>) {
    let message = tuple.message();
    write_bytes(tuple.topic().as_bytes(), out);
    write_long(tuple.partition().into(), out);
    write_long(message.offset(), out);
    write_nullable(message.timestamp(), write_long, out);
    write_nullable(message.key(), write_bytes, out);
    write_nullable(tuple.record().value().map(|_| value), write_bytes, out);

    let header_count = message.headers().count();
    if header_count > 0 {
        write_long(header_count as i64, out);
    }
    for (name, value) in message.headers() {
        write_bytes(String::from_utf8_lossy(name).as_bytes(), out);
        write_nullable(value, write_bytes, out);
    }
    // A count of zero ends the array.
    write_long(0, out);
}

/// Appends a union of null and another type.
fn write_nullable<T>(value: Option<T>, write: impl FnOnce(T, &mut Vec<u8>), out: &mut Vec<u8>) {
    write_long(value.is_some().into(), out);
    if let Some(value) = value {
        write(value, out);
    }
}
