//! The Avro format: each message is one Avro record, whose schema is in a Schema Registry or in a
//! file.
//!
//! - [`keys`] declares the settings.
//! - [`bolts`] has the bolts that read only Avro.
//! - [`values`] is the format's decoder of values.
//! - [`decoder`] finds the schema of a value or key, and removes Confluent's header.
//!
//! The Avro encoding itself is in `records::avro`.

mod bolts;
mod decoder;
mod keys;
mod values;

pub use bolts::{CheckAvro, ParseAvro};

use self::values::AvroValues;
use super::{FormatDecoders, InputFormat};
use crate::base::Result;
use crate::config::Section;
use crate::config::keys::Keys;

/// `parse.format = "avro"`.
pub(super) struct AvroInput;

impl InputFormat for AvroInput {
    fn name(&self) -> &'static str {
        "avro"
    }

    fn title(&self) -> &'static str {
        "Avro"
    }

    fn keys(&self) -> &'static [Keys] {
        keys::TABLES
    }

    fn identifying_keys(&self) -> &'static [&'static str] {
        &["registry", "schema", "key_schema"]
    }

    fn decoders(&self, parse: &Section) -> Result<FormatDecoders> {
        Ok(AvroValues::new(parse)?.decoders())
    }
}
