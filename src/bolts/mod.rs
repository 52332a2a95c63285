//! The stock bolts.

mod dedup;
mod parse;
mod shaping;

pub use dedup::Dedup;
pub use parse::{CheckJson, ParseJson, ParseText};
pub use shaping::{Condition, Shape};
