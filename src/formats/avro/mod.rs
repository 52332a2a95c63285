//! The Avro format: each message is one Avro record, whose schema is in a Schema Registry or in a
//! file.
//!
//! - [`keys`] declares the settings.
//! - [`bolts`] has the parse bolts. The TOML topology uses [`CheckAvro`].
//! - [`decoder`] finds the schema of a value or key, and removes Confluent's header.
//! - [`registry`] fetches and caches the schemas of a Schema Registry.
//!
//! The Avro encoding itself is in `records::avro`.

mod bolts;
mod decoder;
mod keys;
mod registry;

pub use bolts::{CheckAvro, ParseAvro};

use super::fixed_fields::FixedFields;
use super::{InputFormat, MessageParser, ParseStep};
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

    fn parser(&self, parse: Section) -> Result<MessageParser> {
        let bolt = CheckAvro::new(parse)?;
        let fixed_fields = bolt.fixed_schemas().map(|schemas| FixedFields {
            schemas: schemas.to_vec(),
            why_absent: "`parse.schema` lacks",
        });
        let step = ParseStep::AvroRecords(Box::new(move |messages, name, _| {
            let bolt = bolt.clone();
            messages.bolt(name, move || bolt.clone())
        }));
        Ok(MessageParser { step, fixed_fields })
    }
}
