//! Avro records and schemas. A record stays in its binary encoding: it is validated once, and
//! decoded only where a field is needed. Rows for Parquet and Avro files are buffered in this
//! encoding too, whatever their input format was.
//!
//! The existing Avro crates decode whole batches, or build a tree of values for each record.
//! Neither fits here: each bad record must be found and rejected on its own before its tuple tree
//! is complete, at a small fraction of the cost of writing it. `comparison_tests` checks this
//! implementation against the apache-avro crate.
//!
//! - Schemas: `schema` has the types, `parse` and `print` their JSON, `default` the defaults of
//!   fields, `connect` the times of Kafka Connect, and `lookup` finds fields. `infer` proposes a
//!   schema for JSON.
//!   `json_schema` and `json_schema_reader` derive one from a JSON Schema. `canonical` has the
//!   fingerprint of the Avro specification.
//! - Records: `record` has the public [`Avro`], which `writer_schema` creates from a message once
//!   `check` has validated it. `binary` and `value` decode the bytes, and `mismatch` has the error.
//! - Conversions: `to_json`, `from_json` with `json_scalar`, and `deserialize` for users' types.
//!   `json_encoding` is Avro's own JSON encoding.
//! - Schema evolution: `merge` combines versions, and `translate` rewrites records in the combined
//!   schema.
//! - Masks, drops and renames: `edit` for `[shape]`, and `redact` for dead letters. `reshape` keeps
//!   only named fields, and lifts and flattens records.
//! - `split` makes a record of each item of an array, for `parse.split`.

mod binary;
mod canonical;
mod check;
#[cfg(test)]
pub(crate) mod comparison_tests;
mod connect;
mod default;
mod deserialize;
mod edit;
mod from_json;
mod infer;
mod json_encoding;
mod json_scalar;
mod json_schema;
mod json_schema_reader;
#[cfg(test)]
mod json_schema_tests;
mod lookup;
mod merge;
mod mismatch;
mod parse;
mod print;
mod record;
mod redact;
mod reshape;
mod schema;
mod split;
#[cfg(test)]
pub(crate) mod tests;
mod to_json;
mod translate;
mod value;
mod writer_schema;

pub(crate) use binary::{AvroReader, write_big_decimal, write_bytes, write_long};
pub(crate) use connect::ConnectTime;
pub(crate) use edit::Edit;
pub(crate) use from_json::{FromJson, OnUnknown};
pub(crate) use infer::SchemaInference;
pub(crate) use json_scalar::{accepted_forms, write_json_form, write_time_as_read};
pub(crate) use json_schema::JsonSchemaColumns;
pub(crate) use mismatch::{AvroResult, SchemaMismatch};
pub use record::Avro;
pub(crate) use reshape::Reshaping;
pub(crate) use schema::{Field, Id, Schema, Type, Unit, add, add_nullable};
pub(crate) use split::ArraySplit;
pub(crate) use to_json::{BytesAs, ToJson};
pub(crate) use translate::{Absent, Translation};
pub(crate) use value::AvroValue;
pub(crate) use writer_schema::WriterSchema;
