//! Filtering, routing and changing records by settings alone.

mod condition;
mod expression;
mod functions;
mod shape;
mod survey;

pub use condition::Condition;
pub use shape::Shape;
