//! The public [`Avro`] record: validated bytes and their schema. A
//! [`WriterSchema`](super::WriterSchema) creates it from a message, and the `Shape` bolt derives
//! changed records from that. Whoever creates a record must make sure that its bytes fit its
//! schema.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::binary::AvroReader;
use super::deserialize::Deserializer;
use super::mismatch::{AvroResult, SchemaMismatch};
use super::schema::Schema;
use super::to_json::{BytesAs, ToJson};
use crate::base::Result;

/// An Avro record with its schema, kept in its original binary encoding.
///
/// Parquet and Avro files take their columns from the schema. Other sinks get the record as JSON,
/// in which numbers lose no digits.
#[derive(Clone)]
pub struct Avro {
    pub(crate) schema: Arc<Schema>,
    /// The encoded record, which is valid for `schema`.
    pub(crate) bytes: Bytes,
}

impl Avro {
    /// Deserializes the record as a type of your own.
    ///
    /// A logical type is read as text, which the crates for times, decimals and UUIDs expect. If
    /// your field is a number, it gets the number instead.
    ///
    /// Fails with a [`reject`](crate::Error::reject) error if the record does not fit `T`.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        let schema = &*self.schema;
        let reader = &mut AvroReader(&self.bytes);
        T::deserialize(Deserializer { schema, id: schema.root, reader })
            .map_err(SchemaMismatch::reject)
    }

    /// Appends the record as a JSON object, with only the top-level fields for which `is_wanted` is
    /// true.
    pub(crate) fn write_json(
        &self,
        is_wanted: &dyn Fn(&str) -> bool,
        bytes_as: BytesAs,
        out: &mut Vec<u8>,
    ) -> AvroResult<()> {
        let mut json = ToJson { schema: &self.schema, bytes_as, out };
        json.write_fields(self.schema.fields(), &mut AvroReader(&self.bytes), is_wanted)
    }
}

impl Serialize for Avro {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut text = Vec::new();
        self.write_json(&|_| true, BytesAs::Base64, &mut text).map_err(S::Error::custom)?;
        serde_json::from_slice::<&RawValue>(&text).map_err(S::Error::custom)?.serialize(serializer)
    }
}

impl fmt::Debug for Avro {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
