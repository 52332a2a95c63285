//! The JSON format: each message is one JSON object in UTF-8. It may follow a schema registry's
//! frame, as Confluent's JSON Schema serializer writes it.
//!
//! [`decoder`] keeps each record as text. [`bolts`] has the bolts that read JSON with no settings.
//! [`registered`] gives records the columns of their JSON Schema. The JSON scanner is in `records::json`.

mod bolts;
mod decoder;
mod registered;

pub use bolts::{CheckJson, ParseJson};

pub(super) use self::decoder::JsonDecoder;
use super::registry::keys::{CREDENTIALS, REGISTRY, TOKEN};
use super::{FormatDecoders, InputFormat};
use crate::base::Result;
use crate::config::Section;
use crate::config::keys::Keys;

/// `parse.format = "json"`.
pub(super) struct JsonInput;

impl InputFormat for JsonInput {
    fn name(&self) -> &'static str {
        "json"
    }

    fn keys(&self) -> &'static [Keys] {
        &[REGISTRY, CREDENTIALS, TOKEN]
    }

    fn decoders(&self, parse: &Section) -> Result<FormatDecoders> {
        Ok(FormatDecoders::of_values(JsonDecoder::from_section(parse)?))
    }
}
