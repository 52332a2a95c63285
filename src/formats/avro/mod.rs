//! The Avro format: a message is one Avro record, whose schema is in a Schema Registry or in a
//! file, or a container of records with their schema.
//!
//! - [`keys`] declares the settings.
//! - [`bolts`] has the bolts that read only Avro.
//! - [`values`] is the format's decoder of values.
//! - [`decoder`] finds the schema of a value or key that is one record.
//! - [`schema_file`] reads a record with the schema from a file, behind any header.
//! - [`container`] reads containers, and [`codec`] unpacks their blocks.
//!
//! The Avro encoding itself is in `records::avro`.

mod bolts;
mod codec;
mod container;
mod decoder;
mod keys;
mod schema_file;
mod values;

pub use bolts::{CheckAvro, ParseAvro};
#[cfg(test)]
pub(crate) use container::ContainerReader;

use std::sync::Arc;

use self::decoder::AvroDecoder;
use self::values::AvroValues;
use super::{FormatDecoders, InputFormat};
use crate::base::Result;
use crate::config::Section;
use crate::config::keys::Keys;
use crate::records::fields::KeyDecoder;

/// Returns a decoder of Avro keys, for a section whose values may have another format.
pub(super) fn key_decoder(parse: &Section) -> Result<Arc<dyn KeyDecoder>> {
    Ok(Arc::new(AvroDecoder::of_keys(parse)?))
}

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
        &["registry", "schema", "key_schema", "avro_encoding"]
    }

    fn decoders(&self, parse: &Section) -> Result<FormatDecoders> {
        Ok(AvroValues::new(parse)?.decoders())
    }
}
