//! Declares the settings of `[parse]` that the Avro format reads. These are keys of the settings
//! file, and not message keys, which `decoder` reads. The credentials are those of the schema
//! registry.

use crate::config::keys::ValueKind::*;
use crate::config::keys::{Keys, key};
use crate::net::keys::{CREDENTIALS, TOKEN};

pub(super) const TABLES: &[Keys] = &[AVRO, CREDENTIALS, TOKEN];

const AVRO: Keys = &[
    key(
        "registry",
        List,
        "For [Avro](../guide/formats.md#avro-input), the URL of a Schema Registry. With several \
         URLs, the next one is tried when one is unavailable.",
    ),
    key(
        "schema",
        Text,
        "For Avro, the path of the schema (`.avsc`) that all message values were written with. \
         If `registry` is set too, only local mode and tests use this file, so that they do not \
         need the registry.",
    ),
    key(
        "key_schema",
        Text,
        "For Avro, the path of the schema (`.avsc`) that all message keys were written with. It \
         is not needed for keys whose schemas are in the `registry`.",
    ),
    key(
        "framing",
        Choice(&["auto", "confluent", "none"]),
        "For Avro with a `schema` file, whether each message starts with Confluent's header: a \
         zero byte and a schema id. `auto` detects the header, and rejects the rare message \
         that is valid both with and without it.",
    )
    .with_default("auto"),
];
