//! The JSON format: each message is one JSON object in UTF-8. It has no settings of its own.
//!
//! [`decoder`] keeps each record as text. [`bolts`] has the bolts that read JSON with no settings.
//! The JSON scanner is in `records::json`.

mod bolts;
mod decoder;

pub use bolts::{CheckJson, ParseJson};

pub(super) use self::decoder::JsonDecoder;
use super::{FormatDecoders, InputFormat};
use crate::base::Result;
use crate::config::Section;

/// `parse.format = "json"`.
pub(super) struct JsonInput;

impl InputFormat for JsonInput {
    fn name(&self) -> &'static str {
        "json"
    }

    fn decoders(&self, _: &Section) -> Result<FormatDecoders> {
        Ok(FormatDecoders::of_values(JsonDecoder::default()))
    }
}
