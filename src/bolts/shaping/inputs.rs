//! What an expression needs from a record and its message. `rewrite` lists these inputs once, and
//! `expression` converts only them for each record, and binds them to the variables named here.

use super::origins::Origins;
use crate::records::json::FieldPath;

/// The variable that maps the [`field_key`] of each [`FieldUse`] to its value. A field that the
/// record lacks has no entry.
pub(super) const FIELDS: &str = "@fields";
/// The variable that holds a [`TimeContext`](super::timestamp::TimeContext).
pub(super) const TIMES: &str = "@times";
/// The variable that holds the raw bytes of the message's key.
pub(super) const KEY_BYTES: &str = "@key_bytes";
/// The variable that holds the message's key where a field of it is selected.
pub(super) const KEY_FIELDS: &str = "@key_fields";

/// Returns the key in [`FIELDS`] for the [`FieldUse`] at this index.
pub(super) fn field_key(index: usize) -> String {
    format!("@{index}")
}

/// One place where an expression names `record`, or a field of it.
#[derive(Clone)]
pub(super) struct FieldUse {
    /// `None` for the whole record.
    pub path: Option<FieldPath>,
    /// Whether the expression only tests for the field, as in `has(record.a)`.
    pub is_test: bool,
    /// The keys of the maps that the expression builds around the field: `["a"]` for `{'a':
    /// record.x}`.
    pub keys: Vec<String>,
}

impl FieldUse {
    pub fn names(&self) -> &[String] {
        self.path.as_ref().map_or(&[], FieldPath::names)
    }
}

/// Everything that one expression uses.
#[derive(Clone, Default)]
pub(super) struct ExpressionInputs {
    pub fields: Vec<FieldUse>,
    /// The fields whose value may become the result unchanged.
    pub copied: Origins,
    /// Every name that follows a dot. Errors may quote these names, whereas a string literal could
    /// be a secret from the settings.
    pub selected: Vec<String>,
    /// Whether the expression uses `message`.
    pub message: bool,
    /// Whether the expression may use the decoded `message.key`.
    pub key: bool,
    /// Whether the expression uses `bytes(message.key)`.
    pub key_bytes: bool,
    /// Whether the expression selects a field of `message.key`.
    pub key_fields: bool,
    /// Whether the expression calls `timestamp()`.
    pub times: bool,
}
