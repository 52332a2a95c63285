//! The JSON format: each message is one JSON object in UTF-8. It has no settings of its own.
//!
//! The TOML topology uses [`CheckJson`], which keeps each record as text. A Rust topology may use
//! [`ParseJson`] to get its own type instead. The JSON scanner is in `records::json`.

mod bolts;

pub use bolts::{CheckJson, ParseJson};

use super::{InputFormat, MessageParser, ParseStep};
use crate::base::Result;
use crate::config::Section;

/// `parse.format = "json"`.
pub(super) struct JsonInput;

impl InputFormat for JsonInput {
    fn name(&self) -> &'static str {
        "json"
    }

    fn parser(&self, _: Section) -> Result<MessageParser> {
        let step = ParseStep::JsonRecords(Box::new(|messages, name, field_hints| {
            let bolt = CheckJson::new(field_hints);
            messages.bolt(name, move || bolt.clone())
        }));
        Ok(MessageParser { step, fixed_fields: None })
    }
}
