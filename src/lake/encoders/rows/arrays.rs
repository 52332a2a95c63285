//! Reads rows into the Arrow arrays of their [`columns`](super::columns()).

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

pub(super) struct Column {
    kind: DataType,
    nulls: NullBufferBuilder,
    values: Values,
}

/// Ends are where each value's bytes or items end.
#[repr(u8)] // a tag of its own is quicker to match than one that hides in a `Vec`
enum Values {
    Boolean(Vec<bool>),
    Int(Vec<i32>),
    Long(Vec<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Decimal(Vec<i128>),
    Bytes { ends: Vec<i32>, bytes: Vec<u8> },
    Items { ends: Vec<i32>, items: Box<Column> },
    Group(Vec<Column>),
}

impl Column {
    pub fn new(kind: &DataType) -> Self {
        let values = match kind {
            DataType::Boolean => Values::Boolean(Vec::new()),
            DataType::Int32 | DataType::Date32 | DataType::Time32(_) => Values::Int(Vec::new()),
            DataType::Int64 | DataType::Time64(_) | DataType::Timestamp(..) => {
                Values::Long(Vec::new())
            }
            DataType::Float32 => Values::Float(Vec::new()),
            DataType::Float64 => Values::Double(Vec::new()),
            DataType::Decimal128(..) => Values::Decimal(Vec::new()),
            DataType::List(item) | DataType::Map(item, _) => {
                Values::Items { ends: vec![0], items: Self::new(item.data_type()).into() }
            }
            DataType::Struct(fields) => {
                Values::Group(fields.iter().map(|field| Self::new(field.data_type())).collect())
            }
            _ => Values::Bytes { ends: vec![0], bytes: Vec::new() },
        };
        Self { kind: kind.clone(), nulls: NullBufferBuilder::new(0), values }
    }

    /// The commonest types are read without a call.
    #[inline(always)]
    pub fn read(&mut self, schema: &Schema, id: Id, reader: &mut AvroReader<'_>) -> AvroResult<()> {
        match (&schema[id], &mut self.values) {
            (Type::String, Values::Bytes { ends, bytes }) => {
                bytes.extend_from_slice(reader.bytes()?);
                push_end(ends, bytes.len())?;
            }
            (Type::Long | Type::Timestamp { .. }, Values::Long(values)) => {
                values.push(reader.long()?)
            }
            (Type::Int, Values::Long(values)) => values.push(reader.long()?),
            (Type::Int, Values::Int(values)) => values.push(reader.int()?),
            (Type::Double, Values::Double(values)) => {
                values.push(f64::from_le_bytes(reader.array()?))
            }
            (Type::Boolean, Values::Boolean(values)) => values.push(reader.boolean()?),
            _ => return self.read_other(schema, id, reader),
        }
        self.nulls.append_non_null();
        Ok(())
    }

    fn read_other(
        &mut self,
        schema: &Schema,
        id: Id,
        reader: &mut AvroReader<'_>,
    ) -> AvroResult<()> {
        match (&schema[id], &mut self.values) {
            (Type::Null, _) => return self.push_null(),
            (Type::Union(branches), _) => return self.read_union(schema, branches, reader),
            (Type::Record { fields, .. }, Values::Group(columns)) => {
                for (field, column) in fields.iter().zip(columns) {
                    column.read(schema, field.kind, reader)?;
                }
            }
            (Type::Array(of), Values::Items { ends, items }) => {
                reader.items(|reader, _| items.read(schema, *of, reader))?;
                push_end(ends, items.nulls.len())?;
            }
            (Type::Map(of), Values::Items { ends, items }) => {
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
        let Values::Group(members) = &mut self.values else {
            return self.read_json(schema, chosen, reader);
        };
        let own = branches[..index].iter().filter(is_value).count();
        for (index, member) in members.iter_mut().enumerate() {
            if index == own { member.read(schema, chosen, reader)? } else { member.push_null()? }
        }
        self.nulls.append_non_null();
        Ok(())
    }

    fn read_entry(
        &mut self,
        schema: &Schema,
        of: Id,
        reader: &mut AvroReader<'_>,
    ) -> AvroResult<()> {
        let Values::Group(entry) = &mut self.values else { return Err(other_type()) };
        entry[0].values.push(AvroValue::Bytes(reader.bytes()?))?;
        entry[0].nulls.append_non_null();
        self.nulls.append_non_null();
        entry[1].read(schema, of, reader)
    }

    fn read_json(
        &mut self,
        schema: &Schema,
        id: Id,
        reader: &mut AvroReader<'_>,
    ) -> AvroResult<()> {
        let Values::Bytes { ends, bytes } = &mut self.values else { return Err(other_type()) };
        ToJson { schema, bytes_as: BytesAs::Base64, out: bytes }.write(id, reader)?;
        self.nulls.append_non_null();
        push_end(ends, bytes.len())
    }

    fn push_null(&mut self) -> AvroResult<()> {
        self.nulls.append_null();
        match &mut self.values {
            Values::Boolean(values) => values.push(false),
            Values::Int(values) => values.push(0),
            Values::Long(values) => values.push(0),
            Values::Float(values) => values.push(0.0),
            Values::Double(values) => values.push(0.0),
            Values::Decimal(values) => values.push(0),
            Values::Bytes { ends, bytes } => push_end(ends, bytes.len())?,
            Values::Items { ends, items } => push_end(ends, items.nulls.len())?,
            Values::Group(columns) => columns.iter_mut().try_for_each(Self::push_null)?,
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<ArrayRef, ArrowError> {
        let nulls = self.nulls.finish();
        let offsets = |ends: Vec<i32>| OffsetBuffer::new(ends.into());
        Ok(match (self.values, self.kind) {
            (Values::Boolean(values), _) => Arc::new(BooleanArray::new(values.into(), nulls)),
            (Values::Int(values), kind) => numbers::<Int32Type>(values, nulls, kind)?,
            (Values::Long(values), kind) => numbers::<Int64Type>(values, nulls, kind)?,
            (Values::Float(values), kind) => numbers::<Float32Type>(values, nulls, kind)?,
            (Values::Double(values), kind) => numbers::<Float64Type>(values, nulls, kind)?,
            (Values::Decimal(values), kind) => numbers::<Decimal128Type>(values, nulls, kind)?,
            (Values::Bytes { ends, bytes }, DataType::Utf8) => {
                Arc::new(StringArray::try_new(offsets(ends), bytes.into(), nulls)?)
            }
            (Values::Bytes { ends, bytes }, _) => {
                Arc::new(BinaryArray::try_new(offsets(ends), bytes.into(), nulls)?)
            }
            (Values::Items { ends, items }, DataType::List(item)) => {
                Arc::new(ListArray::try_new(item, offsets(ends), items.finish()?, nulls)?)
            }
            (Values::Items { ends, items }, DataType::Map(entry, is_sorted)) => {
                let entries = items.finish()?.into_data().into();
                Arc::new(MapArray::try_new(entry, offsets(ends), entries, nulls, is_sorted)?)
            }
            (Values::Group(columns), DataType::Struct(fields)) => {
                let arrays = columns.into_iter().map(Self::finish).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new(fields, arrays, nulls)?)
            }
            (_, kind) => return Err(ArrowError::SchemaError(format!("{kind} has other values"))),
        })
    }
}

impl Values {
    #[inline]
    fn push(&mut self, value: AvroValue<'_>) -> AvroResult<()> {
        let count = || value.count().ok_or_else(other_type);
        match (self, value) {
            (Self::Int(values), _) => values.push(count()? as i32),
            (Self::Long(values), _) => values.push(count()? as i64),
            (Self::Decimal(values), _) => values.push(count()?),
            (Self::Float(values), AvroValue::Float(number)) => values.push(number),
            (Self::Double(values), AvroValue::Float(number)) => values.push(number.into()),
            (Self::Bytes { ends, bytes }, _) => {
                match value {
                    AvroValue::Bytes(own) => bytes.extend_from_slice(own),
                    AvroValue::Text(text) => bytes.extend_from_slice(text.as_bytes()),
                    // With all nine digits, the texts sort as their times do.
                    AvroValue::Timestamp { .. } => {
                        write!(bytes, "{value:.9}").map_err(SchemaMismatch::new)?
                    }
                    _ => write!(bytes, "{value}").map_err(SchemaMismatch::new)?,
                }
                push_end(ends, bytes.len())?;
            }
            _ => return Err(other_type()),
        }
        Ok(())
    }
}

#[inline]
fn push_end(ends: &mut Vec<i32>, end: usize) -> AvroResult<()> {
    ends.push(end.try_into().map_err(|_| SchemaMismatch::new("is too large for its column"))?);
    Ok(())
}

fn other_type() -> SchemaMismatch {
    SchemaMismatch::new("has another type than its column")
}

fn numbers<T: ArrowPrimitiveType>(
    values: Vec<T::Native>,
    nulls: Option<NullBuffer>,
    kind: DataType,
) -> Result<ArrayRef, ArrowError> {
    let plain = PrimitiveArray::<T>::try_new(values.into(), nulls)?.into_data();
    Ok(make_array(plain.into_builder().data_type(kind).build()?))
}
