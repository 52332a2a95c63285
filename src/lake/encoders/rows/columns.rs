//! The Arrow types of a table's columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::records::avro::{AvroReader, AvroResult, Id, Schema, SchemaMismatch, Type, Unit};

const MOST_FIELDS: usize = 10_000;
const DEEPEST: usize = 30;
/// The widest decimal of Spark, Hive and Trino. A wider one is text.
pub(crate) const MOST_DIGITS: u32 = 38;

/// Which column types stand for Avro's types.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Types {
    /// Types that Spark 3, Hive and Trino all read. A column keeps its type when the field's Avro type widens.
    Portable,
    /// Parquet's nearest type to each of Avro's.
    Declared,
    /// The types that a query engine gives the fields of an Avro file. Only `schema --ddl` uses them.
    #[serde(skip)]
    OfAvroFile,
}

pub(crate) fn columns(schema: &Schema, types: Types) -> AvroResult<Fields> {
    let mut layout = Layout::new(schema, types);
    match layout.kind(schema.root)? {
        DataType::Struct(fields) => Ok(fields),
        _ => Err(SchemaMismatch::new("has no field, and Parquet needs a column")),
    }
}

/// How many cells of Arrow's rows fill. One byte for a null item fills one in each of its columns.
#[derive(Clone)]
pub(crate) struct Cells {
    schema: Arc<Schema>,
    columns: usize,
    /// By array and map, the columns below it.
    widths: BTreeMap<Id, usize>,
    widest: usize,
}

impl Cells {
    /// What one batch may hold, which takes some tens of MiB for a moment.
    pub const MOST: usize = 2 << 20;

    pub fn of(schema: &Arc<Schema>) -> AvroResult<Self> {
        let mut layout = Layout::new(schema, Types::Portable);
        layout.kind(schema.root)?;
        let widest = layout.widths.values().copied().max().unwrap_or(0);
        Ok(Self { columns: layout.fields, widths: layout.widths, widest, schema: schema.clone() })
    }

    /// Without reading it.
    pub fn at_most(&self, row: &[u8]) -> usize {
        self.columns + row.len() * self.widest
    }

    /// That a row takes no more than a batch, or than its own size justifies.
    pub fn check(&self, row: &[u8]) -> AvroResult<()> {
        let most = Self::MOST.max(2 * row.len());
        match self.at_most(row) <= most
            || self.count(self.schema.root, &mut AvroReader(row))? <= most
        {
            true => Ok(()),
            false => Err(SchemaMismatch::new(format!(
                "would fill over {most} cells of Parquet, most of them with null"
            ))),
        }
    }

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
                matches!(kind, Type::Map(_)).then(|| reader.bytes()).transpose()?;
                cells += self.widths.get(&id).unwrap_or(&0) + self.count(*of, reader)?;
                Ok(())
            })?,
            _ => drop(reader.skip(&self.schema, id)?),
        }
        Ok(cells)
    }
}

struct Layout<'a> {
    schema: &'a Schema,
    types: Types,
    /// The types that hold the present one.
    open: Vec<Id>,
    fields: usize,
    widths: BTreeMap<Id, usize>,
}

impl<'a> Layout<'a> {
    fn new(schema: &'a Schema, types: Types) -> Self {
        Self { schema, types, open: Vec::new(), fields: 0, widths: BTreeMap::new() }
    }

    fn field(&mut self, name: &str, id: Id) -> AvroResult<Field> {
        self.fields += 1;
        if self.fields > MOST_FIELDS {
            return Err(SchemaMismatch::new(format!(
                "is beyond the {MOST_FIELDS} columns that a file may have"
            )));
        }
        let kind = self.kind(id).map_err(|why| why.within(name))?;
        Ok(Field::new(name, kind, self.schema.is_nullable(id)))
    }

    fn kind(&mut self, id: Id) -> AvroResult<DataType> {
        let schema = self.schema;
        // Parquet has no recursion, so the rest is JSON.
        let nests = matches!(schema[id], Type::Record { .. } | Type::Array(_) | Type::Map(_));
        if nests && (self.open.contains(&id) || self.open.len() > DEEPEST) {
            return Ok(DataType::Utf8);
        }
        self.open.push(id);
        let before = self.fields;
        let kind = match &schema[id] {
            Type::Union(branches) => {
                let values =
                    Vec::from_iter(branches.iter().filter(|&&id| schema[id] != Type::Null));
                let has = |kind: Type| values.iter().any(|&&id| schema[id] == kind);
                let is_pair = |one, other| {
                    self.types == Types::OfAvroFile && values.len() == 2 && has(one) && has(other)
                };
                if let [&only] = values[..] {
                    self.kind(only)?
                } else if is_pair(Type::Int, Type::Long) {
                    DataType::Int64
                } else if is_pair(Type::Float, Type::Double) {
                    DataType::Float64
                } else {
                    // As Spark reads such a union.
                    let member = |(index, &&id)| {
                        Ok(self.field(&format!("member{index}"), id)?.with_nullable(true))
                    };
                    group((0usize..).zip(&values).map(member).collect::<AvroResult<_>>()?)
                }
            }
            Type::Record { fields, .. } => group(
                fields
                    .iter()
                    .map(|field| self.field(&field.name, field.kind))
                    .collect::<AvroResult<_>>()?,
            ),
            Type::Array(of) => DataType::List(self.field("element", *of)?.into()),
            Type::Map(of) => {
                let entry = [Field::new("key", DataType::Utf8, false), self.field("value", *of)?];
                DataType::Map(Field::new("key_value", group(entry.into()), false).into(), false)
            }
            scalar => match self.types {
                Types::Portable => portable(scalar),
                Types::Declared => declared(scalar),
                Types::OfAvroFile => of_avro_file(scalar),
            },
        };
        self.open.pop();
        if matches!(schema[id], Type::Array(_) | Type::Map(_)) {
            let width = self.widths.entry(id).or_default();
            *width = (self.fields - before).max(*width);
        }
        Ok(kind)
    }
}

/// Parquet has no empty group.
fn group(fields: Vec<Field>) -> DataType {
    if fields.is_empty() { DataType::Utf8 } else { DataType::Struct(fields.into()) }
}

fn portable(kind: &Type) -> DataType {
    match *kind {
        Type::Int => DataType::Int64,
        Type::Float => DataType::Float64,
        Type::Decimal { precision: ..=MOST_DIGITS, scale, .. } => {
            DataType::Decimal128(MOST_DIGITS as u8, scale as i8)
        }
        // Spark 3 and Hive have no time of day, and Spark no nanoseconds.
        Type::Time(_) | Type::Timestamp { unit: Unit::Nanos, .. } => DataType::Utf8,
        Type::Connect(time) => portable(&time.logical),
        _ => declared(kind),
    }
}

fn of_avro_file(kind: &Type) -> DataType {
    match kind {
        Type::Decimal { precision: ..=MOST_DIGITS, .. } => declared(kind),
        Type::Timestamp { unit: Unit::Nanos, .. } => DataType::Int64,
        _ if matches!(kind.base(), "bytes" | "fixed") => DataType::Binary,
        _ => declared(kind),
    }
}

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
        Type::Decimal { precision: precision @ ..=MOST_DIGITS, scale, .. } => {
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
