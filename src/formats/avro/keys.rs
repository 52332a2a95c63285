//! Declares the settings of `[parse]` that the Avro format reads. These are keys of the settings
//! file, and not message keys, which `decoder` reads.

use crate::config::keys::ValueKind::Choice;
use crate::config::keys::{Keys, key};
use crate::formats::registry::keys::{CREDENTIALS, REGISTRY, SCHEMA_FILES, TOKEN};

pub(super) const TABLES: &[Keys] = &[REGISTRY, SCHEMA_FILES, AVRO, CREDENTIALS, TOKEN];

const AVRO: Keys = &[key(
    "avro_encoding",
    Choice(&["binary", "json"]),
    "For Avro, which of its two encodings the messages have. `json` is \
     [Avro's JSON encoding](formats.md#avros-json-encoding), in which a union's value names its \
     branch: `{\"string\": \"Ada\"}`.",
)
.with_default("binary")];
