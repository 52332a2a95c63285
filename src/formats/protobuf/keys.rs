//! Declares the settings of `[parse]` that the Protobuf format reads. These are keys of the settings
//! file, and not message keys.

use crate::config::keys::ValueKind::*;
use crate::config::keys::{Keys, key};
use crate::formats::registry::keys::{CREDENTIALS, REGISTRY, SCHEMA_FILES, TOKEN};

pub(super) const TABLES: &[Keys] = &[REGISTRY, SCHEMA_FILES, CREDENTIALS, TOKEN, PROTOBUF];

const PROTOBUF: Keys = &[
    key(
        "message",
        Text,
        "For [Protobuf](../guide/formats.md#protobuf-input) with a `schema` file, the message type \
         of the values, such as `shop.Order`. It is not needed if the file has only one top-level \
         message that no other uses.",
    ),
    key(
        "key_message",
        Text,
        "For Protobuf, the message type of the keys. It is looked up in `key_schema`, or else in \
         `schema`.",
    ),
    key(
        "on_unknown_field",
        Choice(&["keep", "reject", "drop"]),
        "For Protobuf, what happens to a field whose number the schema lacks. `keep` stores its \
         bytes in the field `_unknown`, `reject` makes the message a dead letter, and `drop` leaves \
         the field out.",
    )
    .with_default("keep"),
    key(
        "plain_messages",
        List,
        "For Protobuf, the [well-known types](../reference/formats.md#protobuf-types) to read as \
         ordinary messages. For example, `google.protobuf.Timestamp` then has the fields `seconds` \
         and `nanos`.",
    ),
];
