//! Converts rows in Avro's encoding to Arrow arrays, which the Parquet encoder then writes. The
//! arrays' types come from `rows::columns`, whose mapping this module has to follow. `ParquetFile`
//! uses a new `ColumnBuilder` for each batch, and has already translated the rows into the file's
//! schema.

use std::io::Write;
use std::sync::Arc;

use arrow_array::types::{Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, ListArray, MapArray,
    PrimitiveArray, StringArray, StructArray, make_array,
};
use arrow_buffer::{NullBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, DataType};

use crate::records::avro::{
    AvroReader, AvroResult, AvroValue, BytesAs, Id, Schema, SchemaMismatch, ToJson, Type,
};

/// Collects the values of one column. A nested column has a builder for each of its children, and a
/// whole row is a struct column.
pub(super) struct ColumnBuilder {
    kind: DataType,
    nulls: NullBufferBuilder,
    values: ColumnValues,
}

/// The values of a column, by physical type. `ends` are Arrow's offsets: a zero, and then the index
/// at which the bytes or items of each value end.
#[repr(u8)] // An explicit tag is quicker to match than one that is stored in a niche of a `Vec`.
enum ColumnValues {
    Boolean(Vec<bool>),
    Int(Vec<i32>),
    Long(Vec<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Decimal(Vec<i128>),
    Bytes { ends: Vec<i32>, bytes: Vec<u8> },
    Items { ends: Vec<i32>, items: Box<ColumnBuilder> },
    Group(Vec<ColumnBuilder>),
}

impl ColumnBuilder {
    pub fn new(kind: &DataType) -> Self {
        let values = match kind {
            DataType::Boolean => ColumnValues::Boolean(Vec::new()),
            DataType::Int32 | DataType::Date32 | DataType::Time32(_) => {
                ColumnValues::Int(Vec::new())
            }
            DataType::Int64 | DataType::Time64(_) | DataType::Timestamp(..) => {
                ColumnValues::Long(Vec::new())
            }
            DataType::Float32 => ColumnValues::Float(Vec::new()),
            DataType::Float64 => ColumnValues::Double(Vec::new()),
            DataType::Decimal128(..) => ColumnValues::Decimal(Vec::new()),
            DataType::List(item) | DataType::Map(item, _) => {
                ColumnValues::Items { ends: vec![0], items: Self::new(item.data_type()).into() }
            }
            DataType::Struct(fields) => ColumnValues::Group(
                fields.iter().map(|field| Self::new(field.data_type())).collect(),
            ),
            _ => ColumnValues::Bytes { ends: vec![0], bytes: Vec::new() },
        };
        Self { kind: kind.clone(), nulls: NullBufferBuilder::new(0), values }
    }

    /// Reads one value of the Avro type `id`, and appends it. The most common types are handled
    /// here, inline, so that they cost no call.
    #[inline(always)]
    pub fn read(&mut self, schema: &Schema, id: Id, reader: &mut AvroReader<'_>) -> AvroResult<()> {
        match (&schema[id], &mut self.values) {
            (Type::String, ColumnValues::Bytes { ends, bytes }) => {
                bytes.extend_from_slice(reader.bytes()?);
                push_end(ends, bytes.len())?;
            }
            (Type::Long | Type::Timestamp { .. }, ColumnValues::Long(values)) => {
                values.push(reader.long()?)
            }
            (Type::Int, ColumnValues::Long(values)) => values.push(reader.long()?),
            (Type::Int, ColumnValues::Int(values)) => values.push(reader.int()?),
            (Type::Double, ColumnValues::Double(values)) => {
                values.push(f64::from_le_bytes(reader.array()?))
            }
            (Type::Boolean, ColumnValues::Boolean(values)) => values.push(reader.boolean()?),
            _ => return self.read_other(schema, id, reader),
        }
        self.nulls.append_non_null();
        Ok(())
    }

    /// Handles the types that [`read`](Self::read) does not.
    fn read_other(
        &mut self,
        schema: &Schema,
        id: Id,
        reader: &mut AvroReader<'_>,
    ) -> AvroResult<()> {
        match (&schema[id], &mut self.values) {
            (Type::Null, _) => return self.push_null(),
            (Type::Union(branches), _) => return self.read_union(schema, branches, reader),
            (Type::Record { fields, .. }, ColumnValues::Group(columns)) => {
                for (field, column) in fields.iter().zip(columns) {
                    column.read(schema, field.kind, reader)?;
                }
            }
            (Type::Array(of), ColumnValues::Items { ends, items }) => {
                reader.items(|reader, _| items.read(schema, *of, reader))?;
                push_end(ends, items.nulls.len())?;
            }
            (Type::Map(of), ColumnValues::Items { ends, items }) => {
                reader.items(|reader, _| items.read_entry(schema, *of, reader))?;
                push_end(ends, items.nulls.len())?;
            }
            (Type::Record { .. } | Type::Array(_) | Type::Map(_), _) => {
                return self.read_json(schema, id, reader);
            }
            (Type::Connect(time), values) => values.push(reader.value(&time.logical)?)?,
            (scalar, values) => values.push(reader.value(scalar)?)?,
        }
        self.nulls.append_non_null();
        Ok(())
    }

    /// A union with one branch besides null is a nullable column. Any other union is a struct with a
    /// member for each branch, of which only the chosen one is not null.
    fn read_union(
        &mut self,
        schema: &Schema,
        branches: &[Id],
        reader: &mut AvroReader<'_>,
    ) -> AvroResult<()> {
        let (index, &chosen) = reader.choice(branches)?;
        let is_value = |id: &&Id| !matches!(schema[**id], Type::Null);
        if !is_value(&&chosen) || branches.iter().filter(is_value).count() == 1 {
            return self.read(schema, chosen, reader);
        }
        let ColumnValues::Group(members) = &mut self.values else {
            return self.read_json(schema, chosen, reader);
        };
        let chosen_member = branches[..index].iter().filter(is_value).count();
        for (index, member) in members.iter_mut().enumerate() {
            if index == chosen_member {
                member.read(schema, chosen, reader)?
            } else {
                member.push_null()?
            }
        }
        self.nulls.append_non_null();
        Ok(())
    }

    /// Reads the key and the value of one entry of a map, whose values have the type `of`.
    fn read_entry(
        &mut self,
        schema: &Schema,
        of: Id,
        reader: &mut AvroReader<'_>,
    ) -> AvroResult<()> {
        let ColumnValues::Group(entry) = &mut self.values else { return Err(wrong_type()) };
        entry[0].values.push(AvroValue::Bytes(reader.bytes()?))?;
        entry[0].nulls.append_non_null();
        self.nulls.append_non_null();
        entry[1].read(schema, of, reader)
    }

    /// Appends a value as JSON text. Recursive, very deep and empty types have text columns.
    fn read_json(
        &mut self,
        schema: &Schema,
        id: Id,
        reader: &mut AvroReader<'_>,
    ) -> AvroResult<()> {
        let ColumnValues::Bytes { ends, bytes } = &mut self.values else {
            return Err(wrong_type());
        };
        ToJson { schema, bytes_as: BytesAs::Base64, out: bytes }.write(id, reader)?;
        self.nulls.append_non_null();
        push_end(ends, bytes.len())
    }

    /// Appends a null. Arrow needs a placeholder value for it, also in each child of a struct.
    fn push_null(&mut self) -> AvroResult<()> {
        self.nulls.append_null();
        match &mut self.values {
            ColumnValues::Boolean(values) => values.push(false),
            ColumnValues::Int(values) => values.push(0),
            ColumnValues::Long(values) => values.push(0),
            ColumnValues::Float(values) => values.push(0.0),
            ColumnValues::Double(values) => values.push(0.0),
            ColumnValues::Decimal(values) => values.push(0),
            ColumnValues::Bytes { ends, bytes } => push_end(ends, bytes.len())?,
            ColumnValues::Items { ends, items } => push_end(ends, items.nulls.len())?,
            ColumnValues::Group(columns) => columns.iter_mut().try_for_each(Self::push_null)?,
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<ArrayRef, ArrowError> {
        let nulls = self.nulls.finish();
        let offsets = |ends: Vec<i32>| OffsetBuffer::new(ends.into());
        Ok(match (self.values, self.kind) {
            (ColumnValues::Boolean(values), _) => Arc::new(BooleanArray::new(values.into(), nulls)),
            (ColumnValues::Int(values), kind) => number_array::<Int32Type>(values, nulls, kind)?,
            (ColumnValues::Long(values), kind) => number_array::<Int64Type>(values, nulls, kind)?,
            (ColumnValues::Float(values), kind) => {
                number_array::<Float32Type>(values, nulls, kind)?
            }
            (ColumnValues::Double(values), kind) => {
                number_array::<Float64Type>(values, nulls, kind)?
            }
            (ColumnValues::Decimal(values), kind) => {
                number_array::<Decimal128Type>(values, nulls, kind)?
            }
            (ColumnValues::Bytes { ends, bytes }, DataType::Utf8) => {
                Arc::new(StringArray::try_new(offsets(ends), bytes.into(), nulls)?)
            }
            (ColumnValues::Bytes { ends, bytes }, _) => {
                Arc::new(BinaryArray::try_new(offsets(ends), bytes.into(), nulls)?)
            }
            (ColumnValues::Items { ends, items }, DataType::List(item)) => {
                Arc::new(ListArray::try_new(item, offsets(ends), items.finish()?, nulls)?)
            }
            (ColumnValues::Items { ends, items }, DataType::Map(entry, is_sorted)) => {
                let entries = items.finish()?.into_data().into();
                Arc::new(MapArray::try_new(entry, offsets(ends), entries, nulls, is_sorted)?)
            }
            (ColumnValues::Group(columns), DataType::Struct(fields)) => {
                let arrays = columns.into_iter().map(Self::finish).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new(fields, arrays, nulls)?)
            }
            (_, kind) => return Err(ArrowError::SchemaError(format!("{kind} has other values"))),
        })
    }
}

impl ColumnValues {
    /// Appends a scalar. In a text column, a scalar of another type is formatted.
    #[inline]
    fn push(&mut self, value: AvroValue<'_>) -> AvroResult<()> {
        let count = || value.count().ok_or_else(wrong_type);
        match (self, value) {
            (Self::Int(values), _) => values.push(count()? as i32),
            (Self::Long(values), _) => values.push(count()? as i64),
            (Self::Decimal(values), _) => values.push(count()?),
            (Self::Float(values), AvroValue::Float(number)) => values.push(number),
            (Self::Double(values), AvroValue::Float(number)) => values.push(number.into()),
            (Self::Bytes { ends, bytes }, _) => {
                match value {
                    AvroValue::Bytes(raw) => bytes.extend_from_slice(raw),
                    AvroValue::Text(text) => bytes.extend_from_slice(text.as_bytes()),
                    // With all nine digits of the fraction, the texts sort in the order of time.
                    AvroValue::Timestamp { .. } => {
                        write!(bytes, "{value:.9}").map_err(SchemaMismatch::new)?
                    }
                    _ => write!(bytes, "{value}").map_err(SchemaMismatch::new)?,
                }
                push_end(ends, bytes.len())?;
            }
            _ => return Err(wrong_type()),
        }
        Ok(())
    }
}

#[inline]
fn push_end(ends: &mut Vec<i32>, end: usize) -> AvroResult<()> {
    ends.push(end.try_into().map_err(|_| SchemaMismatch::new("is too large for its column"))?);
    Ok(())
}

fn wrong_type() -> SchemaMismatch {
    SchemaMismatch::new("has another type than its column")
}

/// Builds an array of the physical type `T`, and gives it the logical type `kind`, such as a date.
fn number_array<T: ArrowPrimitiveType>(
    values: Vec<T::Native>,
    nulls: Option<NullBuffer>,
    kind: DataType,
) -> Result<ArrayRef, ArrowError> {
    let plain = PrimitiveArray::<T>::try_new(values.into(), nulls)?.into_data();
    Ok(make_array(plain.into_builder().data_type(kind).build()?))
}
