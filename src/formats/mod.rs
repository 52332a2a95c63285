//! The input formats: how the bytes of a message become records.
//!
//! Each format is a folder that implements [`InputFormat`], and is listed in [`FORMATS`]. The bolts
//! and the TOML topology name no format themselves.
//!
//! - [`bolt`] has the public `Parse` bolt, which reads every format. [`elements`] emits its records.
//! - [`pipeline`] builds the decoders of a `[parse]` section, and [`keys`] declares that section.
//! - [`message_keys`] decodes keys, whose format may differ from that of the values.
//! - [`packing`] has the layers that unpack a value, such as gzip.
//! - [`recognize`] says what a refused message looks like.
//! - [`json`], [`text`], [`csv`], [`bytes`], [`avro`] and [`protobuf`] are the formats.
//! - [`split`] is the layer that makes several records of one message.
//! - [`registry`] is the Schema Registry, which several formats use.
//! - [`envelope`] has the layers for Kafka Connect and Debezium.
//!
//! To add a format, create its folder, and add its `mod` line and its line in [`FORMATS`].
//! CONTRIBUTING.md has a complete example.

pub(crate) mod avro;
pub(crate) mod bolt;
mod bytes;
mod csv;
mod elements;
mod envelope;
#[cfg(test)]
pub(crate) mod fuzz;
pub(crate) mod json;
pub(crate) mod keys;
mod message_keys;
mod packing;
mod pipeline;
pub(crate) mod protobuf;
mod recognize;
pub(crate) mod registry;
mod split;
pub(crate) mod text;

use std::sync::Arc;

use crate::base::Result;
use crate::config::Section;
use crate::config::keys::Keys;
use crate::records::decoder::Decoder;
use crate::records::fields::KeyDecoder;
use crate::records::file_splitter::FileSplitter;

/// The formats that `parse.format` can name. The first is the default.
const FORMATS: &[&dyn InputFormat] = &[
    &json::JsonInput,
    &text::TextInput,
    &avro::AvroInput,
    &protobuf::ProtobufInput,
    &csv::CsvInput,
    &bytes::BytesInput,
];

/// An input format.
///
/// A format's [`Decoder`] gives each record one of the two bodies that all filters, dedup keys,
/// `[shape]` and sinks can read. A new format therefore changes none of them.
///
/// - A [`Json`](crate::Json) body is the text of a JSON object. It suits a format with no types of
///   its own.
/// - An [`Avro`](crate::Avro) body is Avro bytes with their schema. It suits a typed format, such as
///   Protobuf. Parquet and Avro files take their columns from that schema.
pub(crate) trait InputFormat {
    /// The value of `parse.format` that selects this format.
    fn name(&self) -> &'static str;

    /// The name of the format in messages, such as "Avro".
    fn title(&self) -> &'static str {
        self.name()
    }

    /// The keys of `[parse]` that the format reads, in addition to [`keys::common`].
    fn keys(&self) -> &'static [Keys] {
        &[]
    }

    /// Keys that suggest that the user meant this format. If the selected format does not have such
    /// a key, the error says to select this format.
    fn identifying_keys(&self) -> &'static [&'static str] {
        &[]
    }

    /// Builds the decoders from `[parse]`. The caller has already refused unknown keys. The method
    /// must not contact a server.
    fn decoders(&self, parse: &Section) -> Result<FormatDecoders>;

    /// Whether the format keeps whole messages without parsing them, and so gets tombstones too.
    fn is_archive(&self) -> bool {
        false
    }

    /// Returns how an input file is split into messages, unless each line is one.
    fn file_splitter(&self, _parse: &Section) -> Result<Option<Arc<dyn FileSplitter>>> {
        Ok(None)
    }
}

/// The decoders of one `[parse]` section.
pub(crate) struct FormatDecoders {
    pub values: Box<dyn Decoder>,
    /// Set if message keys may be in the format too.
    pub keys: Option<Arc<dyn KeyDecoder>>,
}

impl FormatDecoders {
    pub fn of_values(values: impl Decoder + 'static) -> Self {
        Self { values: Box::new(values), keys: None }
    }
}
