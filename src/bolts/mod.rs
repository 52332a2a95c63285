//! The stock bolts.

mod dedup;
mod key;
mod parse;
mod repartition;
mod shaping;

pub use dedup::Dedup;
pub use parse::{CheckJson, ParseJson, ParseText};
pub use repartition::Repartition;
pub use shaping::{Condition, Shape};
