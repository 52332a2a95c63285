//! Maps an Avro schema to the columns of a table, as Arrow types. The Parquet encoder writes these
//! columns, and `topology schema --ddl` prints them. [`CellCounter`] limits how far a row may expand.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::records::avro::{AvroReader, AvroResult, Id, Schema, SchemaMismatch, Type, Unit};

/// The most fields that a schema may have, counting those at every depth.
const MAX_FIELDS: usize = 10_000;
/// Types that are nested deeper than this become JSON text.
const MAX_DEPTH: usize = 30;
/// The widest decimal of Spark, Hive and Trino. A wider decimal becomes text.
pub(crate) const MAX_DECIMAL_DIGITS: u32 = 38;

/// How Avro's types map to column types: the file sink's `types` setting.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TypeMapping {
    /// Types that Spark 3, Hive and Trino all read. A column keeps its type when the field's Avro type widens.
    Portable,
    /// Parquet's nearest type to each of Avro's.
    Declared,
    /// The types that a query engine gives the fields of an Avro file. Only `schema --ddl` uses them.
    #[serde(skip)]
    OfAvroFile,
}

/// Returns the top-level columns for records of `schema`. Fails if the schema has no fields, or too many.
pub(crate) fn columns(schema: &Schema, types: TypeMapping) -> AvroResult<Fields> {
    let mut mapper = ColumnMapper::new(schema, types);
    match mapper.data_type(schema.root)? {
        DataType::Struct(fields) => Ok(fields),
        _ => Err(SchemaMismatch::new("has no field, and Parquet needs a column")),
    }
}

/// Counts the cells of Arrow arrays that a row fills, to bound the memory for converting it.
///
/// A small row can fill many cells. For example, a null in an array of records with 1,000 fields
/// takes one byte in Avro, but one cell in each of 1,000 columns.
#[derive(Clone)]
pub(crate) struct CellCounter {
    schema: Arc<Schema>,
    /// The number of fields in the schema, at every depth.
    columns: usize,
    /// For each array type and map type, the number of fields inside it.
    widths: BTreeMap<Id, usize>,
    /// The largest of `widths`.
    widest: usize,
}

impl CellCounter {
    /// The most cells in one Arrow batch. That many take some tens of MiB for a moment.
    pub const MAX_PER_BATCH: usize = 2 << 20;

    pub fn of(schema: &Arc<Schema>) -> AvroResult<Self> {
        let mut mapper = ColumnMapper::new(schema, TypeMapping::Portable);
        mapper.data_type(schema.root)?;
        let widest = mapper.widths.values().copied().max().unwrap_or(0);
        Ok(Self { columns: mapper.fields, widths: mapper.widths, widest, schema: schema.clone() })
    }

    /// Returns an upper bound of the cells that `row` fills, from its length alone.
    pub fn upper_bound(&self, row: &[u8]) -> usize {
        self.columns + row.len() * self.widest
    }

    /// Fails if `row` fills more cells than a batch may have, and also more than two for each byte.
    pub fn check(&self, row: &[u8]) -> AvroResult<()> {
        let max_cells = Self::MAX_PER_BATCH.max(2 * row.len());
        if self.upper_bound(row) <= max_cells
            || self.count(self.schema.root, &mut AvroReader(row))? <= max_cells
        {
            return Ok(());
        }
        Err(SchemaMismatch::new(format!(
            "would fill over {max_cells} cells of Parquet, most of them with null"
        )))
    }

    /// Reads a value of the type `id`, and returns the cells that its arrays and maps fill.
    fn count(&self, id: Id, reader: &mut AvroReader<'_>) -> AvroResult<usize> {
        let mut cells = 0;
        match &self.schema[id] {
            Type::Union(branches) => cells = self.count(*reader.choice(branches)?.1, reader)?,
            Type::Record { fields, .. } => {
                cells = fields
                    .iter()
                    .map(|field| self.count(field.kind, reader))
                    .sum::<AvroResult<_>>()?
            }
            kind @ (Type::Array(of) | Type::Map(of)) => reader.items(|reader, _| {
                if matches!(kind, Type::Map(_)) {
                    // Skips the key.
                    reader.bytes()?;
                }
                cells += self.widths.get(&id).unwrap_or(&0) + self.count(*of, reader)?;
                Ok(())
            })?,
            _ => {
                reader.skip(&self.schema, id)?;
            }
        }
        Ok(cells)
    }
}

/// Walks through a schema, and maps each Avro type to an Arrow type.
struct ColumnMapper<'a> {
    schema: &'a Schema,
    types: TypeMapping,
    /// The types that contain the one being mapped, outermost first.
    ancestors: Vec<Id>,
    /// The number of fields mapped so far.
    fields: usize,
    /// For each array type and map type, the number of fields inside it.
    widths: BTreeMap<Id, usize>,
}

impl<'a> ColumnMapper<'a> {
    fn new(schema: &'a Schema, types: TypeMapping) -> Self {
        Self { schema, types, ancestors: Vec::new(), fields: 0, widths: BTreeMap::new() }
    }

    fn field(&mut self, name: &str, id: Id) -> AvroResult<Field> {
        self.fields += 1;
        if self.fields > MAX_FIELDS {
            return Err(SchemaMismatch::new(format!(
                "is beyond the {MAX_FIELDS} columns that a file may have"
            )));
        }
        let kind = self.data_type(id).map_err(|why| why.within(name))?;
        Ok(Field::new(name, kind, self.schema.is_nullable(id)))
    }

    fn data_type(&mut self, id: Id) -> AvroResult<DataType> {
        let schema = self.schema;
        // Parquet has no recursive types, so a type inside itself becomes JSON text.
        let nests = matches!(schema[id], Type::Record { .. } | Type::Array(_) | Type::Map(_));
        if nests && (self.ancestors.contains(&id) || self.ancestors.len() > MAX_DEPTH) {
            return Ok(DataType::Utf8);
        }
        self.ancestors.push(id);
        let fields_before = self.fields;
        let kind = match &schema[id] {
            Type::Union(branches) => {
                let values =
                    Vec::from_iter(branches.iter().filter(|&&id| schema[id] != Type::Null));
                let has = |kind: Type| values.iter().any(|&&id| schema[id] == kind);
                let is_pair = |one, other| {
                    self.types == TypeMapping::OfAvroFile
                        && values.len() == 2
                        && has(one)
                        && has(other)
                };
                if let [&only] = values[..] {
                    self.data_type(only)?
                } else if is_pair(Type::Int, Type::Long) {
                    DataType::Int64
                } else if is_pair(Type::Float, Type::Double) {
                    DataType::Float64
                } else {
                    // A struct with a member for each branch, which is how Spark reads a union.
                    let member = |(index, &&id)| {
                        Ok(self.field(&format!("member{index}"), id)?.with_nullable(true))
                    };
                    struct_type((0usize..).zip(&values).map(member).collect::<AvroResult<_>>()?)
                }
            }
            Type::Record { fields, .. } => struct_type(
                fields
                    .iter()
                    .map(|field| self.field(&field.name, field.kind))
                    .collect::<AvroResult<_>>()?,
            ),
            Type::Array(of) => DataType::List(self.field("element", *of)?.into()),
            Type::Map(of) => {
                let entry = [Field::new("key", DataType::Utf8, false), self.field("value", *of)?];
                DataType::Map(
                    Field::new("key_value", struct_type(entry.into()), false).into(),
                    false,
                )
            }
            scalar => match self.types {
                TypeMapping::Portable => portable(scalar),
                TypeMapping::Declared => declared(scalar),
                TypeMapping::OfAvroFile => of_avro_file(scalar),
            },
        };
        self.ancestors.pop();
        if matches!(schema[id], Type::Array(_) | Type::Map(_)) {
            let width = self.widths.entry(id).or_default();
            *width = (self.fields - fields_before).max(*width);
        }
        Ok(kind)
    }
}

/// Parquet has no struct without fields, so an empty record becomes JSON text.
fn struct_type(fields: Vec<Field>) -> DataType {
    if fields.is_empty() { DataType::Utf8 } else { DataType::Struct(fields.into()) }
}

/// Maps a scalar type for [`TypeMapping::Portable`].
fn portable(kind: &Type) -> DataType {
    match *kind {
        Type::Int => DataType::Int64,
        Type::Float => DataType::Float64,
        Type::Decimal { precision: ..=MAX_DECIMAL_DIGITS, scale, .. } => {
            DataType::Decimal128(MAX_DECIMAL_DIGITS as u8, scale as i8)
        }
        // Spark 3 and Hive have no time of day, and Spark no nanoseconds.
        Type::Time(_) | Type::Timestamp { unit: Unit::Nanos, .. } => DataType::Utf8,
        Type::Connect(time) => portable(&time.logical),
        _ => declared(kind),
    }
}

/// Maps a scalar type for [`TypeMapping::OfAvroFile`].
fn of_avro_file(kind: &Type) -> DataType {
    match kind {
        Type::Decimal { precision: ..=MAX_DECIMAL_DIGITS, .. } => declared(kind),
        Type::Timestamp { unit: Unit::Nanos, .. } => DataType::Int64,
        _ if matches!(kind.base(), "bytes" | "fixed") => DataType::Binary,
        _ => declared(kind),
    }
}

/// Maps a scalar type for [`TypeMapping::Declared`].
fn declared(kind: &Type) -> DataType {
    let time_unit = |unit| match unit {
        Unit::Millis => TimeUnit::Millisecond,
        Unit::Micros => TimeUnit::Microsecond,
        Unit::Nanos => TimeUnit::Nanosecond,
    };
    match *kind {
        Type::Boolean => DataType::Boolean,
        Type::Int => DataType::Int32,
        Type::Long => DataType::Int64,
        Type::Float => DataType::Float32,
        Type::Double => DataType::Float64,
        Type::Bytes | Type::Fixed(_) => DataType::Binary,
        Type::Decimal { precision: precision @ ..=MAX_DECIMAL_DIGITS, scale, .. } => {
            DataType::Decimal128(precision as u8, scale as i8)
        }
        Type::Connect(time) => declared(&time.base()),
        Type::Date => DataType::Date32,
        Type::Time(Unit::Millis) => DataType::Time32(TimeUnit::Millisecond),
        Type::Time(unit) => DataType::Time64(time_unit(unit)),
        Type::Timestamp { unit, is_local } => {
            DataType::Timestamp(time_unit(unit), (!is_local).then(|| Arc::from("UTC")))
        }
        _ => DataType::Utf8,
    }
}
