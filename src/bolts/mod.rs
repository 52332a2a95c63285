//! The stock bolts.

mod dedup;
pub(crate) mod keys;
mod shaping;
mod totals;
mod window;

pub use dedup::Dedup;
pub use shaping::{Condition, Shape};
pub use totals::{Total, Totals};
pub use window::{Join, Window, Windowed, Windowing};
