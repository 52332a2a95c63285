//! Avro messages, whose schemas are in a Schema Registry or in a file.

mod bolts;
mod cache;
mod client;
mod decoder;

pub use bolts::{CheckAvro, ParseAvro};
