//! Declares the settings of `[parse]` that the formats with schemas share. These are keys of the
//! settings file, and not message keys. A format that can use a registry lists [`REGISTRY`],
//! [`CREDENTIALS`] and [`TOKEN`] among its tables.

use crate::config::keys::ValueKind::*;
use crate::config::keys::{Keys, key};
pub(crate) use crate::net::keys::{CREDENTIALS, TOKEN};

pub(crate) const REGISTRY: Keys = &[key(
    "registry",
    List,
    "The URL of a Schema Registry, for [Avro](../guide/formats.md#avro-input), Protobuf or JSON \
     Schema. With several URLs, the next one is tried when one is unavailable.",
)];

/// The keys of the formats whose schemas can also be in files.
pub(crate) const SCHEMA_FILES: Keys = &[
    key(
        "schema",
        Text,
        "The path of the schema that all message values were written with: an `.avsc` file for \
         Avro, or a `.proto` file for Protobuf. If `registry` is set too, only local mode and tests \
         use this file, so that they do not need the registry.",
    ),
    key(
        "key_schema",
        Text,
        "The path of the schema (`.avsc` or `.proto`) that all message keys were written with. It \
         is not needed for keys whose schemas are in the `registry`.",
    ),
    key(
        "framing",
        Choice(&["auto", "confluent", "none"]),
        "For Avro or Protobuf with a `schema` file, whether each message starts with Confluent's \
         header: a zero byte and a schema id. `auto` detects the header, and rejects the rare \
         message that is valid both with and without it.",
    )
    .with_default("auto"),
];
