//! The Protobuf format: each message is one Protobuf message, whose schema is in a Schema Registry
//! or in a `.proto` file. Its record is Avro, so that files get typed columns.
//!
//! - [`keys`] declares the settings.
//! - [`decoder`] finds the schema and the message type of a value or key.
//! - Once for each schema: [`link`] compiles it with its imports, of which [`known_files`] has those
//!   that registries leave out, and [`params`] reads Confluent's options. [`schema`] is the result.
//! - Once for each message type: [`plan`] decides how each field is read, and [`avro_schema`] gives
//!   the matching Avro schema.
//! - For each message: [`transcode`] writes Avro straight from the bytes that [`wire`] reads, with
//!   [`scalar`], [`well_known`] and [`json_value`] for single values. [`redact`] removes masked values.

mod avro_schema;
mod decoder;
#[cfg(test)]
pub(crate) mod fuzz;
mod json_value;
mod keys;
mod known_files;
mod link;
mod params;
mod plan;
mod redact;
mod scalar;
mod schema;
#[cfg(test)]
mod tests;
mod transcode;
mod well_known;
mod wire;

use std::sync::Arc;

use self::decoder::ProtobufDecoder;
use super::{FormatDecoders, InputFormat};
use crate::base::Result;
use crate::config::Section;
use crate::config::keys::Keys;
use crate::records::fields::KeyDecoder;

/// Returns the decoder of Protobuf keys, for a section whose values have another format. It reads
/// `key_schema`, `key_message` and the registry.
pub(super) fn key_decoder(parse: &Section) -> Result<Arc<dyn KeyDecoder>> {
    Ok(Arc::new(ProtobufDecoder::for_keys(parse)?))
}

/// `parse.format = "protobuf"`.
pub(super) struct ProtobufInput;

impl InputFormat for ProtobufInput {
    fn name(&self) -> &'static str {
        "protobuf"
    }

    fn title(&self) -> &'static str {
        "Protobuf"
    }

    fn keys(&self) -> &'static [Keys] {
        keys::TABLES
    }

    fn identifying_keys(&self) -> &'static [&'static str] {
        &["message", "key_message", "plain_messages"]
    }

    fn decoders(&self, parse: &Section) -> Result<FormatDecoders> {
        let decoder = ProtobufDecoder::new(parse)?;
        Ok(FormatDecoders { values: Box::new(decoder.clone()), keys: Some(Arc::new(decoder)) })
    }
}
