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

pub(crate) use change::{Effect, FieldChange, MASK, write_name};
#[cfg(feature = "cassandra")]
pub(crate) use field::blob_from_text;
pub(crate) use field::{JsonField, JsonMember, JsonValue};
pub(crate) use lossless::Lossless;
pub use path::FieldPath;
pub(crate) use path::{PathTarget, find_member};
pub use record::Json;
pub(crate) use record::check_text;
pub(super) use record::{Hint, is_same};
pub(crate) use redact::{Redacted, RedactionPaths, Treatment};
#[cfg(test)]
pub(crate) use skim::tests::agrees as skim_agrees;
pub(crate) use usage::PathReport;
