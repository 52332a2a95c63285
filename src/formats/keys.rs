//! Declares the `[parse]` section of the settings file. It has the keys that apply to every format,
//! followed by the keys of each format in [`FORMATS`]. `setup` lists the section with all others, and
//! `pipeline` refuses the keys that the selected format lacks.

use std::sync::LazyLock;

use super::packing::keys::PACKING;
use super::split::keys::SPLIT;
use super::{FORMATS, InputFormat};
use crate::config::keys::ValueKind::{Choice, Text};
use crate::config::keys::{KeySpec, Keys, SectionSpec, key};

static FORMAT_NAMES: LazyLock<Vec<&str>> =
    LazyLock::new(|| FORMATS.iter().map(|format| format.name()).collect());

static COMMON: LazyLock<Vec<KeySpec>> = LazyLock::new(|| {
    vec![
        key("name", Text, "The name of the section. Required if the section is repeated."),
        key(
            "topics",
            Text,
            "A regular expression that selects the topics that this section reads. A topic takes \
             [the first section](../guide/topics.md) that matches it, and is JSON if none does. By \
             default a section matches all topics.",
        ),
        key("format", Choice(FORMAT_NAMES.as_slice()), "The format of the message values.")
            .with_default(FORMAT_NAMES[0]),
        super::envelope::keys::ENVELOPE,
        key(
            "key_format",
            Choice(&["auto", "text", "json", "avro", "protobuf", "integer"]),
            "How [message keys](../guide/values.md#keys-and-bytes) are read. `auto` detects text, \
             JSON, and keys that have a schema. `text` reads every key that is valid UTF-8 as text, \
             even if it has control characters. `integer` reads what Kafka's `ShortSerializer`, \
             `IntegerSerializer` and `LongSerializer` write.",
        )
        .with_default("auto"),
    ]
});

static ALL_TABLES: LazyLock<Vec<Keys>> = LazyLock::new(|| {
    let mut tables = vec![common(), PACKING, SPLIT];
    for format in FORMATS {
        for &table in format.keys() {
            // Formats share tables, such as that of the registry.
            if !tables.iter().any(|listed| listed[0].name == table[0].name) {
                tables.push(table);
            }
        }
    }
    tables
});

/// Returns the keys that apply to every format.
pub(super) fn common() -> Keys {
    COMMON.as_slice()
}

/// Returns the keys that `[parse]` may have when it selects `format`.
pub(super) fn of_format(format: &dyn InputFormat) -> Vec<Keys> {
    let mut tables = vec![common(), PACKING, SPLIT];
    tables.extend_from_slice(format.keys());
    tables
}

/// Returns the declaration of `[parse]`, with the keys of all formats.
pub(crate) fn parse_section() -> SectionSpec {
    let purpose = "Says how [messages are parsed](../guide/toml.md#parsing) into records.";
    SectionSpec::repeated("parse", purpose, ALL_TABLES.as_slice())
}
