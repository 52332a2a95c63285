//! The built-in bolts that a topology can use. The parsers are in `formats`, and the sinks in
//! `lake` and `connectors`.
//!
//! - `shaping`: [`Condition`] filters records and [`Shape`] changes their fields, both from
//!   settings.
//! - `dedup`: [`Dedup`] drops records that repeat a key. `dedup_key` is the key of `[dedup]`.
//! - `window`: [`Window`] aggregates records by time or count, and [`Join`] joins two streams.
//! - `totals`: [`Totals`] keeps exact counts and sums by key.
//! - `keys`: the settings of `[expire]`, `[filter]`, `[dedup]` and `[shape]`.

mod dedup;
mod dedup_key;
pub(crate) mod keys;
mod shaping;
mod totals;
mod window;

pub use dedup::Dedup;
pub(crate) use dedup_key::ParsedKey;
pub(crate) use shaping::Relocation;
pub use shaping::{Condition, Shape};
pub use totals::{Total, Totals};
pub use window::{Join, Window, Windowed, Windowing};
