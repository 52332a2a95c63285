//! The text format: each message is any UTF-8 text. It has no settings of its own.
//!
//! The decoder wraps each text in the JSON record `{"value": "..."}`, so that filters and
//! sinks treat it like any other record. A Rust topology uses [`ParseText`] to get a `String`
//! instead.

use super::{FormatDecoders, InputFormat};
use crate::api::{Bolt, Emitter};
use crate::base::{Error, Result};
use crate::config::Section;
use crate::records::avro::WriterSchema;
use crate::records::decoder::{Decoded, Decoder, FixedFields, Payload};
use crate::records::json::{FieldPath, Json, MASK, Redacted, RedactionPaths};
use crate::tuple::{Message, Tuple};

/// The fields of a wrapped text, as an Avro schema. It is used only to check field paths.
const RECORD_SCHEMA: &str =
    r#"{"type": "record", "name": "line", "fields": [{"name": "value", "type": "string"}]}"#;

/// `parse.format = "text"`.
pub(super) struct TextInput;

impl InputFormat for TextInput {
    fn name(&self) -> &'static str {
        "text"
    }

    fn decoders(&self, _: &Section) -> Result<FormatDecoders> {
        Ok(FormatDecoders::of_values(TextDecoder))
    }
}

struct TextDecoder;

impl Decoder for TextDecoder {
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        Ok(Decoded::One(wrap_text(&payload.bytes)?.into()))
    }

    fn fork(&self, _: &[FieldPath]) -> Box<dyn Decoder> {
        Box::new(Self)
    }

    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        let record = wrap_text(&payload.bytes).ok()?;
        let is_unchanged = Redacted::new(record.view().whole(), paths)?.removed.is_empty();
        Some(if is_unchanged { payload.bytes.to_vec() } else { MASK.into() })
    }

    fn fixed_fields(&self) -> Option<FixedFields> {
        Some(FixedFields {
            schemas: WriterSchema::parse(RECORD_SCHEMA, &[]).ok()?.schemas,
            why_absent: "a line of text lacks, since its one field is `value`",
        })
    }
}

fn wrap_text(bytes: &[u8]) -> Result<Json> {
    let text = str::from_utf8(bytes).map_err(|error| {
        Error::reject(format!("the value is not UTF-8: see byte {}", error.valid_up_to()))
    })?;
    let text = serde_json::to_string(text)?;
    Json::parse(format!("{{\"value\":{text}}}"))
}

/// Turns each message into a `String`. A message that is not UTF-8 is rejected.
#[derive(Default)]
#[non_exhaustive]
pub struct ParseText;

impl ParseText {
    /// Creates the bolt. Pass `ParseText::new` to [`Stream::bolt`](crate::Stream::bolt) as the
    /// factory.
    pub fn new() -> Self {
        Self
    }
}

impl Bolt<Message> for ParseText {
    type Out = String;

    fn process(&mut self, input: Tuple<'_, Message>, out: &mut Emitter<String>) -> Result<()> {
        out.emit(input.text()?.to_owned());
        Ok(())
    }
}
