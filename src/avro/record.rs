use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::binary::Reader;
use super::deserialize::Deserializer;
use super::misfit::{Fit, Misfit};
use super::parse::Parser;
use super::schema::{Schema, Type};
use super::to_json::{BytesAs, ToJson};
use crate::component::Result;

/// An Avro record with its schema, kept as the bytes that it came as. Parquet and Avro files take
/// their columns from that schema. Other sinks get its JSON form, in which no digit is lost.
#[derive(Clone)]
pub struct Avro {
    pub(crate) schema: Arc<Schema>,
    /// They fit the schema.
    pub(crate) bytes: Bytes,
}

impl Avro {
    /// Reads it as a type of your own. A record that is not one is a `reject` error.
    ///
    /// A logical type gives its text, as the crates for times, decimals and UUIDs expect, or its
    /// number to a field that is one.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        let (schema, reader) = (&*self.schema, &mut Reader(&self.bytes));
        T::deserialize(Deserializer { schema, id: schema.root, reader }).map_err(Misfit::reject)
    }

    /// Appends the JSON of some of its fields.
    pub(crate) fn write_json(
        &self,
        is_wanted: &dyn Fn(&str) -> bool,
        bytes_as: BytesAs,
        out: &mut Vec<u8>,
    ) -> Fit<()> {
        let mut json = ToJson { schema: &self.schema, bytes_as, out };
        json.write_fields(self.schema.fields(), &mut Reader(&self.bytes), is_wanted)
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

/// The schema that messages were written with.
pub(crate) enum Writer {
    One(Arc<Schema>),
    /// A union at the top, as in a topic with several kinds of event. A record is of its branch.
    Union(Vec<Arc<Schema>>),
}

impl Writer {
    /// `references` are the schemas whose types it names, each after those that it names itself.
    pub fn parse(text: &str, references: &[String]) -> Result<Self, String> {
        let mut parser = Parser::default();
        references.iter().try_for_each(|reference| parser.parse_text(reference).map(drop))?;
        let root = parser.parse_text(text)?;
        let types = parser.types;
        Ok(match &types[root] {
            Type::Union(branches) => Self::Union(
                branches.iter().map(|&branch| Schema::new(types.clone(), branch).into()).collect(),
            ),
            _ if references.is_empty() => Self::One(Schema::as_written(types, root, text).into()),
            _ => Self::One(Schema::new(types, root).into()),
        })
    }

    /// Checks that `bytes` are one record.
    #[inline]
    pub fn read(&self, mut bytes: Bytes) -> Fit<Avro> {
        let schema = match self {
            Self::One(schema) => schema,
            Self::Union(schemas) => {
                let mut reader = Reader(&bytes);
                let (_, schema) = reader.choice(schemas)?;
                bytes = bytes.slice_ref(reader.0);
                schema
            }
        };
        schema.check(&bytes)?;
        Ok(Avro { schema: schema.clone(), bytes })
    }
}
