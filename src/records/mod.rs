//! The two in-memory forms of a record, JSON and Avro, and how their fields are read.

pub(crate) mod avro;
pub(crate) mod fields;
pub(crate) mod json;
pub(crate) mod key;
mod view;

pub(crate) use view::View;
