//! Avro that stays bytes: checked once, and looked into only where a field is needed. It is also
//! the form in which rows wait for Parquet and Avro files, whatever they came as.
//!
//! The crates for Avro decode whole batches or build a tree for each record. Here one bad record
//! has to be found and named before its tree seals, at a small part of the cost of writing it.

mod binary;
mod check;
mod connect;
mod default;
mod deserialize;
mod edit;
mod from_json;
mod infer;
mod json_scalar;
mod lookup;
mod merge;
mod mismatch;
mod parse;
mod print;
mod record;
mod redact;
mod schema;
#[cfg(test)]
pub(crate) mod tests;
mod to_json;
mod translate;
mod value;
mod writer_schema;

pub(crate) use binary::{AvroReader, write_bytes, write_long};
pub(crate) use edit::Edit;
pub(crate) use from_json::{FromJson, OnUnknown};
pub(crate) use infer::SchemaInference;
pub(crate) use json_scalar::write_json_form;
pub(crate) use mismatch::{AvroResult, SchemaMismatch};
pub use record::Avro;
pub(crate) use schema::{Id, Schema, Type, Unit};
pub(crate) use to_json::{BytesAs, ToJson};
pub(crate) use translate::{Absent, Translation};
pub(crate) use value::AvroValue;
pub(crate) use writer_schema::WriterSchema;
