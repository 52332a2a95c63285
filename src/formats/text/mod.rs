//! The text format: each message is any UTF-8 text. It has no settings of its own.
//!
//! The TOML topology wraps each text in the JSON record `{"value": "..."}`, so that filters and
//! sinks treat it like any other record. A Rust topology uses [`ParseText`] to get a `String`
//! instead.

use super::fixed_fields::FixedFields;
use super::{InputFormat, MessageParser, ParseStep};
use crate::api::{Bolt, Emitter};
use crate::base::{Error, Result};
use crate::config::Section;
use crate::records::avro::WriterSchema;
use crate::records::json::Json;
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

    fn parser(&self, _: Section) -> Result<MessageParser> {
        let step =
            ParseStep::JsonRecords(Box::new(|messages, name, _| messages.try_map(name, wrap_text)));
        let schema = WriterSchema::parse(RECORD_SCHEMA, &[]).map_err(Error::fatal)?;
        let fixed_fields = FixedFields {
            schemas: schema.schemas.to_vec(),
            why_absent: "a line of text lacks, since its one field is `value`",
        };
        Ok(MessageParser { step, fixed_fields: Some(fixed_fields) })
    }
}

fn wrap_text(message: &Message) -> Result<Json> {
    let text = serde_json::to_string(message.text()?)?;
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
