//! The stock bolts.

mod dedup;
mod key;
mod parse;
mod repartition;
mod shaping;
mod totals;
mod window;

pub use dedup::Dedup;
pub use parse::{CheckJson, ParseJson, ParseText};
pub use repartition::Repartition;
pub use shaping::{Condition, Shape};
pub use totals::{Total, Totals};
pub use window::{Join, Window, Windowed, Windowing};
