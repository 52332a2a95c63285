//! JSON that stays text: checked once, and looked into only where a field is needed. Numbers keep
//! every digit.

mod change;
mod field;
mod lossless;
pub(crate) mod number;
mod path;
mod record;
mod skim;
pub(crate) mod time;

pub(crate) use change::{Change, MASK, NAME_IS_TAKEN};
#[cfg(feature = "cassandra")]
pub(crate) use field::blob_from_text;
pub(crate) use field::{Field, Value};
pub(crate) use lossless::Lossless;
pub use path::FieldPath;
pub use record::Json;
pub(crate) use record::{View, check_text};
#[cfg(test)]
pub(crate) use skim::tests::agrees as skim_agrees;
