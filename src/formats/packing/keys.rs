//! Declares the settings of `[parse]` that say how values are packed.

use crate::config::keys::ValueKind::*;
use crate::config::keys::{Keys, key};

pub(in crate::formats) const PACKING: Keys = &[
    key(
        "compression",
        Choice(&["none", "gzip", "zstd", "auto"]),
        "How the producer has [compressed each value](../guide/formats.md#compressed-values). \
         `auto` unpacks both gzip and zstd. A value that is not compressed is read as it is. \
         Kafka's own `compression.type` needs no setting.",
    )
    .with_default("none"),
    key(
        "max_unpacked_size",
        Size,
        "The maximum size of a compressed value after it is unpacked. A larger value becomes a \
         dead letter.",
    )
    .with_default("16MiB"),
    key(
        "embedded_json",
        List,
        "For JSON, the paths of the [strings that contain JSON](../guide/formats.md#json-within-strings), \
         which are replaced by that JSON. `$value` is the whole value.",
    ),
    key(
        "nan",
        Choice(&["reject", "null", "string"]),
        "For JSON, what happens to `NaN`, `Infinity` and `-Infinity`, which Python writes though \
         they are not JSON. `reject` makes the message a dead letter. `null` and `string` replace \
         them. Floating-point columns read those strings as numbers.",
    )
    .with_default("reject"),
];
