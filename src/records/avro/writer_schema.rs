use std::sync::Arc;

use bytes::Bytes;

use super::binary::{AvroReader, write_bytes};
use super::mismatch::AvroResult;
use super::parse::SchemaParser;
use super::record::Avro;
use super::schema::{Schema, Type};

/// The schema that messages were written with.
pub(crate) struct WriterSchema {
    /// One, or for a union at the top, as in a topic with several kinds of event, one for each branch.
    pub schemas: Vec<Arc<Schema>>,
    /// The type at the top, before any but a record is wrapped in one.
    top: Type,
    /// By schema, whether it is such a wrapper.
    is_wrapper: Vec<bool>,
}

impl WriterSchema {
    /// `references` are the schemas whose types it names, each after those that it names itself.
    pub fn parse(text: &str, references: &[String]) -> Result<Self, String> {
        let mut parser = SchemaParser::default();
        references.iter().try_for_each(|reference| parser.parse_text(reference).map(drop))?;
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

    /// Checks that `bytes` are one record.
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

    /// Reads the bytes that follow the magic byte and the schema id. Confluent's serializers write a top-level
    /// `bytes` value with no length in front.
    #[inline]
    pub fn read_framed(&self, bytes: Bytes) -> AvroResult<Avro> {
        if !matches!(self.top, Type::Bytes | Type::Decimal { fixed: None, .. } | Type::BigDecimal) {
            return self.read(bytes);
        }
        let mut with_length = Vec::new();
        write_bytes(&bytes, &mut with_length);
        self.read(with_length.into())
    }

    /// Whether a record that it has read is `{"value": ...}` only because its own type is no record.
    pub fn has_wrapped(&self, record: &Avro) -> bool {
        let mut schemas = self.schemas.iter().zip(&self.is_wrapper);
        schemas.any(|(schema, &is_wrapper)| is_wrapper && Arc::ptr_eq(schema, &record.schema))
    }
}
