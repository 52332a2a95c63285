//! The input formats.

pub(crate) mod avro;
pub(crate) mod json;
