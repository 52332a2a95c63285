//! Turns the bytes of a message into an [`Avro`] record, given the schema that they were written
//! with. The Avro input format gets that schema from the settings or a registry. Since a record's
//! root must be a record type, any other top-level type is wrapped as `{"value": ...}`, and each
//! branch of a top-level union becomes a schema of its own. Each record is validated here, so that
//! its readers need not check it again.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::binary::{AvroReader, write_bytes, write_long};
use super::canonical::canonical_fingerprint;
use super::check::check_empty_values;
use super::json_encoding::{BinaryToJson, JsonToBinary};
use super::mismatch::{AvroResult, SchemaMismatch};
use super::parse::SchemaParser;
use super::record::Avro;
use super::schema::{Id, Schema, Type};
use crate::records::json::JsonField;

/// The limits on a schema that a message brings with it. The time to parse a schema grows with the
/// square of its named types, and each branch of a top-level union has a copy of all types.
const MAX_NAMED_TYPES: usize = 1000;
const MAX_TYPES_IN_BRANCHES: usize = 200_000;

/// The schema that messages were written with.
pub(crate) struct WriterSchema {
    /// The schemas that records get. There is one, or one for each branch of a top-level union, as
    /// in a topic with several kinds of event.
    pub schemas: Vec<Arc<Schema>>,
    /// The top-level type as it was written, before any wrapping.
    top: Type,
    /// The id of `top`, which is the same in each of `schemas`.
    top_id: Id,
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
        Ok(Self::new(parser.types, root, references.is_empty().then_some(text)))
    }

    /// Parses a schema that comes from a message, and refuses one that would take long to use.
    pub fn parse_limited(text: &str) -> Result<Self, String> {
        let mut parser = SchemaParser::default();
        let root = parser.parse_text(text)?;
        let types = parser.types;
        if types.iter().filter_map(Type::name).count() > MAX_NAMED_TYPES {
            return Err(format!("it has more than {MAX_NAMED_TYPES} named types"));
        }
        if matches!(&types[root], Type::Union(branches) if branches.len() * types.len() > MAX_TYPES_IN_BRANCHES)
        {
            return Err("it is a union of too many types".to_owned());
        }
        check_empty_values(&types)?;
        Ok(Self::new(types, root, Some(text)))
    }

    /// `text` is the schema's JSON, unless that refers to other schemas.
    fn new(types: Vec<Type>, root: Id, text: Option<&str>) -> Self {
        let top = types[root].clone();
        let branches = if let Type::Union(branches) = &top { branches.clone() } else { vec![root] };
        let schema = |&branch: &usize| match text.filter(|_| branch == root) {
            Some(text) => Schema::as_written(types.clone(), root, text).into(),
            None => Schema::new(types.clone(), branch).into(),
        };
        let is_wrapper =
            branches.iter().map(|&branch| !matches!(types[branch], Type::Record { .. })).collect();
        Self { schemas: branches.iter().map(schema).collect(), top, top_id: root, is_wrapper }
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

    /// Validates the value at the start of `bytes`, removes it, and returns it as a record.
    pub fn read_next(&self, bytes: &mut Bytes) -> AvroResult<Avro> {
        let mut schema = &self.schemas[0];
        if matches!(self.top, Type::Union(_)) {
            let mut reader = AvroReader(bytes);
            (_, schema) = reader.choice(&self.schemas)?;
            let index_length = bytes.len() - reader.0.len();
            bytes.advance(index_length);
        }
        let length = schema.check_first(bytes)?;
        Ok(Avro { schema: schema.clone(), bytes: bytes.split_to(length) })
    }

    /// Reads one value in Avro's JSON encoding.
    pub fn read_json(&self, text: &[u8]) -> AvroResult<Avro> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let json =
            JsonField::parse(text).ok_or_else(|| SchemaMismatch::new("is not valid JSON"))?;
        let mut binary = Vec::new();
        JsonToBinary { schema: &self.schemas[0], out: &mut binary }.write(self.top_id, json, 0)?;
        self.read(binary.into())
    }

    /// Returns the JSON encoding of bytes that [`read`](Self::read) accepts.
    pub fn binary_to_json(&self, bytes: &[u8]) -> AvroResult<Vec<u8>> {
        let mut json = Vec::new();
        let mut writer = BinaryToJson { schema: &self.schemas[0], out: &mut json };
        writer.write(self.top_id, &mut AvroReader(bytes))?;
        Ok(json)
    }

    /// Appends what precedes the bytes of a record that was read with this schema: the index of its
    /// branch if the schema is a union, and otherwise nothing.
    pub fn write_branch(&self, record: &Avro, out: &mut Vec<u8>) {
        let index = self.schemas.iter().position(|schema| Arc::ptr_eq(schema, &record.schema));
        if let (Type::Union(_), Some(index)) = (&self.top, index) {
            write_long(index as i64, out);
        }
    }

    /// Returns the fingerprint by which Avro's single-object encoding names this schema.
    pub fn canonical_fingerprint(&self) -> u64 {
        canonical_fingerprint(&self.schemas[0].types, self.top_id)
    }

    /// Whether a record that was read with this schema is a `{"value": ...}` wrapper around another
    /// type.
    pub fn has_wrapped(&self, record: &Avro) -> bool {
        let mut schemas = self.schemas.iter().zip(&self.is_wrapper);
        schemas.any(|(schema, &is_wrapper)| is_wrapper && Arc::ptr_eq(schema, &record.schema))
    }
}
