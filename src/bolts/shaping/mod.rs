//! Filtering, routing and changing records by settings alone.

mod addition;
mod condition;
mod expression;
mod failure;
mod functions;
mod numbers;
mod rewrite;
mod shape;
mod values;

pub use condition::Condition;
pub use shape::Shape;
