//! The keys of `[parse]` that split a message into several records.

use super::DEFAULT_PARENT_FIELD;
use crate::config::keys::ValueKind::Text;
use crate::config::keys::{Keys, key};

pub(in crate::formats) const SPLIT: Keys = &[
    key(
        "split",
        Text,
        "[Splits each message](../guide/splitting.md) into several records. A field path, such as \
         `items`, makes a record of each element of that array. `$array` does so for a message that \
         is an array, and `$lines` for each line of a message.",
    ),
    key(
        "parent_field",
        Text,
        "The field in which each record gets the other fields of its message, if `split` is a field \
         path. An empty name leaves those fields out.",
    )
    .with_default(DEFAULT_PARENT_FIELD),
];
