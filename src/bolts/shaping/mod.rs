//! The bolts that filter and change records from settings alone: [`Condition`] for `[filter]` and a
//! sink's `when`, and [`Shape`] for `[shape]`. Both evaluate expressions in CEL, the Common
//! Expression Language.
//!
//! - The bolts: `condition` and `shape`. `settings` reads a shape's steps, `addition` computes an
//!   added field, `moves` maps paths across a lift and a flatten, `field_origins` traces fields back
//!   to the input, and `schema_cache` remembers
//!   the Avro schemas that the steps produce.
//! - Compiling: `expression` is the entry point. `rewrite` checks and rewrites the syntax tree,
//!   with `origins`, and lists its `inputs`. `integer_literals` gets long integers past the parser.
//! - Evaluating: `values` converts to and from CEL's values. `functions`, `numbers` and `timestamp`
//!   are what expressions call, and `error_messages` words their errors.
//!
//! The TOML topology builds both from its sections, and a Rust topology may use them too. `Condition`
//! also filters the samples of records in `app::ui`.

mod addition;
mod condition;
mod error_messages;
mod expression;
mod field_origins;
mod functions;
mod inputs;
mod integer_literals;
mod moves;
mod numbers;
mod origins;
mod rewrite;
mod schema_cache;
mod settings;
mod shape;
mod shaped_change;
mod timestamp;
mod values;

pub use condition::Condition;
pub(crate) use field_origins::Relocation;
pub use shape::Shape;
