use super::origins::Origins;
use crate::records::json::FieldPath;

/// The variable that has the value of each [`FieldUse`] that a record has, under [`field_key`].
pub(super) const FIELDS: &str = "@fields";
/// The variable that has a [`TimeContext`](super::timestamp::TimeContext).
pub(super) const TIMES: &str = "@times";
/// The variable that has the bytes of the message's key as they came.
pub(super) const KEY_BYTES: &str = "@key_bytes";

pub(super) fn field_key(index: usize) -> String {
    format!("@{index}")
}

/// One place where an expression names `record`, or a field of it.
#[derive(Clone)]
pub(super) struct FieldUse {
    /// `None` for the whole record.
    pub path: Option<FieldPath>,
    /// Whether it is only asked about, as in `has(record.a)`.
    pub is_test: bool,
    /// The keys of the maps that the expression builds around it: `["a"]` for `{'a': record.x}`.
    pub keys: Vec<String>,
}

impl FieldUse {
    pub fn names(&self) -> &[String] {
        self.path.as_ref().map_or(&[], FieldPath::names)
    }
}

/// Only what an expression names is converted for it.
#[derive(Clone, Default)]
pub(super) struct ExpressionInputs {
    pub fields: Vec<FieldUse>,
    /// The fields whose value may be the result as it is.
    pub copied: Origins,
    /// Every name that follows a dot. Unlike a quoted one, it holds no secret from the settings.
    pub selected: Vec<String>,
    pub message: bool,
    pub key: bool,
    pub key_bytes: bool,
    pub times: bool,
}
