//! Filtering, routing and changing records by settings alone.

mod addition;
mod condition;
mod expression;
mod failure;
mod functions;
mod inputs;
mod numbers;
mod origins;
mod rewrite;
mod schema_cache;
mod settings;
mod shape;
mod timestamp;
mod values;

pub use condition::Condition;
pub use shape::Shape;
