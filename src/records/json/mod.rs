//! JSON that stays text: checked once, and looked into only where a field is needed. Numbers keep
//! every digit.

mod change;
mod field;
mod lossless;
pub(crate) mod names;
pub(crate) mod number;
mod path;
mod record;
mod redact;
mod skim;
pub(crate) mod time;
mod usage;
mod value;

pub(crate) use change::{Effect, FieldChange, MASK, write_name};
pub(crate) use field::{JsonField, JsonMember};
pub(crate) use lossless::Lossless;
pub use path::FieldPath;
pub(crate) use path::{PathTarget, find_member};
pub use record::Json;
pub(crate) use record::check_text;
pub(super) use record::{Hint, is_same};
pub(crate) use redact::{Redacted, RedactionPaths, Treatment};
#[cfg(test)]
pub(crate) use skim::tests::matches_serde_json as skim_agrees;
pub(crate) use usage::PathReport;
pub(crate) use value::JsonValue;
#[cfg(feature = "cassandra")]
pub(crate) use value::blob_from_text;
