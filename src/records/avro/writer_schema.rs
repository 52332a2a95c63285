//! Turns the bytes of a message into an [`Avro`] record, given the schema that they were written
//! with. The Avro input format gets that schema from the settings or a registry. Since a record's
//! root must be a record type, any other top-level type is wrapped as `{"value": ...}`, and each
//! branch of a top-level union becomes a schema of its own. Each record is validated here, so that
//! its readers need not check it again.

use std::sync::Arc;

use bytes::Bytes;

use super::binary::{AvroReader, write_bytes};
use super::mismatch::AvroResult;
use super::parse::SchemaParser;
use super::record::Avro;
use super::schema::{Schema, Type};

/// The schema that messages were written with.
pub(crate) struct WriterSchema {
    /// The schemas that records get. There is one, or one for each branch of a top-level union, as
    /// in a topic with several kinds of event.
    pub schemas: Vec<Arc<Schema>>,
    /// The top-level type as it was written, before any wrapping.
    top: Type,
    /// For each of `schemas`, whether it wraps a type that is not a record.
    is_wrapper: Vec<bool>,
}

impl WriterSchema {
    /// Parses a schema. `references` are the schemas whose types it uses, each listed after those
    /// that it uses itself.
    pub fn parse(text: &str, references: &[String]) -> Result<Self, String> {
        let mut parser = SchemaParser::default();
        for reference in references {
            parser.parse_text(reference)?;
        }
        let root = parser.parse_text(text)?;
        let types = parser.types;
        let top = types[root].clone();
        let branches = if let Type::Union(branches) = &top { branches.clone() } else { vec![root] };
        let schema = |&branch: &usize| match branch == root && references.is_empty() {
            true => Schema::as_written(types.clone(), root, text).into(),
            false => Schema::new(types.clone(), branch).into(),
        };
        let is_wrapper =
            branches.iter().map(|&branch| !matches!(types[branch], Type::Record { .. })).collect();
        Ok(Self { schemas: branches.iter().map(schema).collect(), top, is_wrapper })
    }

    /// Validates `bytes` as exactly one value, and returns it as a record.
    #[inline]
    pub fn read(&self, mut bytes: Bytes) -> AvroResult<Avro> {
        let mut schema = &self.schemas[0];
        if matches!(self.top, Type::Union(_)) {
            let mut reader = AvroReader(&bytes);
            (_, schema) = reader.choice(&self.schemas)?;
            bytes = bytes.slice_ref(reader.0);
        }
        schema.check(&bytes)?;
        Ok(Avro { schema: schema.clone(), bytes })
    }

    /// Reads the bytes that follow the magic byte and the schema id. Confluent's serializers write
    /// a top-level `bytes` value with no length in front.
    #[inline]
    pub fn read_framed(&self, bytes: Bytes) -> AvroResult<Avro> {
        if !matches!(self.top, Type::Bytes | Type::Decimal { fixed: None, .. } | Type::BigDecimal) {
            return self.read(bytes);
        }
        let mut with_length = Vec::new();
        write_bytes(&bytes, &mut with_length);
        self.read(with_length.into())
    }

    /// Whether a record that was read with this schema is a `{"value": ...}` wrapper around another
    /// type.
    pub fn has_wrapped(&self, record: &Avro) -> bool {
        let mut schemas = self.schemas.iter().zip(&self.is_wrapper);
        schemas.any(|(schema, &is_wrapper)| is_wrapper && Arc::ptr_eq(schema, &record.schema))
    }
}
