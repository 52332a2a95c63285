//! JSON records, and the reading of fields. A record stays text: it is validated once, and parsed
//! further only where a field is needed, so numbers keep every digit. Records of other types are
//! read through this module too, since a [`View`](super::View) presents them as JSON.
//!
//! - `record`: the public [`Json`] record. `skim` is its fast validator.
//! - `field`: a JSON value as borrowed text.
//! - `path`: the public [`FieldPath`]. `names` has its rule for matching names, `value` what it
//!   finds, and `usage` reports paths that never match.
//! - `number` and `time`: parse the text of a field as a number or a time.
//! - `change`: drops, renames and masks fields for `[shape]`. `keep` keeps only named fields, and
//!   `moves` lifts and flattens objects.
//! - `redact`: removes masked or dropped values from what is shown or stored elsewhere. `moved_paths`
//!   translates its paths for a message that has the record inside it.
//! - `in_string`: finds the JSON that a string holds.
//! - `wrappers`: recognizes a record whose fields lie inside an envelope.
//! - `lossless`: serializes users' types without losing NaN and infinity.

mod change;
mod field;
mod in_string;
mod keep;
mod lossless;
mod moved_paths;
pub(crate) mod moves;
pub(crate) mod names;
pub(crate) mod number;
mod path;
mod record;
mod redact;
mod skim;
pub(crate) mod time;
mod usage;
mod value;
mod wrappers;

pub(crate) use change::{Effect, FieldChange, MASK, write_name};
pub(crate) use field::{JsonField, JsonMember};
pub(crate) use in_string::StringContent;
pub(crate) use keep::KeptPaths;
pub(crate) use lossless::Lossless;
pub(crate) use moved_paths::{MovedPaths, slices};
pub use path::FieldPath;
pub(crate) use path::{PathTarget, find_member};
pub use record::Json;
pub(super) use record::{Hint, is_same};
pub(crate) use record::{check_text, split_registry_frame};
pub(crate) use redact::{KeepList, Redacted, RedactionPaths, Treatment};
#[cfg(test)]
pub(crate) use skim::tests::matches_serde_json as skim_agrees;
pub(crate) use usage::PathReport;
pub(crate) use value::JsonValue;
#[cfg(feature = "cassandra")]
pub(crate) use value::blob_from_text;
pub(crate) use wrappers::{
    connect_payload, is_wrapped_null, require_a_column, unwrapping_advice, with_unwrapping_advice,
};
