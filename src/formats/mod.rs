//! The input formats: how the bytes of a message become a record.
//!
//! Each format is a folder that implements [`InputFormat`], and is listed in [`FORMATS`]. The TOML
//! topology calls [`parser_for`], and so names no format itself. A Rust topology uses a format's
//! public bolts directly.
//!
//! - [`json`], [`text`] and [`avro`] are the formats.
//! - [`keys`] declares the `[parse]` section, from the keys of all formats.
//! - [`fixed_fields`] checks the field paths in the settings, for formats whose fields are known in
//!   advance.
//!
//! To add a format, create its folder, and add its `mod` line and its line in [`FORMATS`].
//! CONTRIBUTING.md has a complete example. A new format needs a `ValueCodec`, as [`avro`] has. JSON and
//! text have none, because `records::fields` has their masking built in.

pub(crate) mod avro;
pub(crate) mod fixed_fields;
pub(crate) mod json;
pub(crate) mod keys;
pub(crate) mod text;

use self::fixed_fields::FixedFields;
use crate::base::Result;
use crate::config::keys::Keys;
use crate::config::{Config, Section};
use crate::records::avro::Avro;
use crate::records::json::{FieldPath, Json};
use crate::topology::Stream;
use crate::tuple::Message;

/// The formats that `parse.format` can name. The first is the default.
const FORMATS: &[&dyn InputFormat] = &[&json::JsonInput, &text::TextInput, &avro::AvroInput];

/// An input format of the TOML topology.
///
/// A format must turn each message into one of the two record types that all filters, dedup keys,
/// `[shape]` and sinks can read. A new format therefore changes none of them.
///
/// - A [`Json`] record is the text of a JSON object, made with [`Json::parse`]. It suits a format
///   with no types of its own, such as CSV. Parquet and Avro files then need the sink's `schema`
///   setting.
/// - An [`Avro`] record is Avro bytes with their schema. It suits a typed format, such as Protobuf.
///   Parquet and Avro files take their columns from the record's schema.
///
/// For a message that it cannot parse, the format's bolt returns a `reject` error, and the message
/// becomes a dead letter.
///
/// Dead letters and `$value` store the original message, not the record. So that `[shape]`'s masks
/// apply to those too, a format other than JSON and text registers a
/// [`ValueCodec`](crate::records::fields::ValueCodec) in [`parser`](Self::parser), as [`avro`]
/// does.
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

    /// Builds the parser from `[parse]`, which is empty if the file has no such section. The caller
    /// has already refused unknown keys. The method must not contact a server.
    fn parser(&self, parse: Section) -> Result<MessageParser>;
}

/// A format's parser, configured from `[parse]`.
pub(crate) struct MessageParser {
    pub step: ParseStep,
    /// The fields of the records, if all records are known to have the same fields.
    pub fixed_fields: Option<FixedFields>,
}

/// The step that parses messages, by the type of record that it emits.
pub(crate) enum ParseStep {
    JsonRecords(AddParseBolt<Json>),
    AvroRecords(AddParseBolt<Avro>),
}

/// Adds a parse bolt to a stream of messages, and returns the stream of records. It may be called
/// more than once for a topology.
///
/// The arguments are the messages, the name of the bolt, and field hints. The hints are the fields
/// that later steps read from every record. A bolt may locate them while it parses, or ignore them.
pub(crate) type AddParseBolt<T> =
    Box<dyn for<'a> Fn(Stream<'a, Message>, &str, &[FieldPath]) -> Stream<'a, T>>;

/// Returns the parser of the format that `parse.format` selects.
pub(crate) fn parser_for(config: &Config) -> Result<MessageParser> {
    let parse = config.optional_section("parse")?.unwrap_or_else(|| config.root().inner("parse"));
    let choices = Vec::from_iter(FORMATS.iter().map(|&format| (format.name(), format)));
    let format = parse.choice("format", &choices)?.unwrap_or(FORMATS[0]);

    refuse_keys_of_other_formats(&parse, format)?;
    parse.allow_declared(&keys::of_format(format))?;
    format.parser(parse)
}

fn refuse_keys_of_other_formats(parse: &Section, selected: &dyn InputFormat) -> Result<()> {
    let is_known =
        |name: &str| selected.keys().iter().copied().flatten().any(|key| key.name == name);
    for other in FORMATS {
        for key in other.identifying_keys() {
            if parse.has(key) && !is_known(key) {
                let why = format!("is for {}; add `format = \"{}\"`", other.title(), other.name());
                return Err(parse.error(key, why));
            }
        }
    }
    Ok(())
}
