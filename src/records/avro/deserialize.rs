//! A serde deserializer over Avro bytes, behind [`Avro::read`](super::Avro::read). The Rust type
//! decides how a scalar is presented: a timestamp is text for a `String` or a time type, and the
//! stored number of units since 1970 for an `i64`.

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::binary::AvroReader;
use super::mismatch::{AvroResult, SchemaMismatch};
use super::schema::{Field, Id, Schema, Type};
use super::value::AvroValue;

/// Deserializes the next value in `reader`, which has the type `id`.
pub(super) struct Deserializer<'r, 'a> {
    pub schema: &'a Schema,
    pub id: Id,
    pub reader: &'r mut AvroReader<'a>,
}

impl<'a> Deserializer<'_, 'a> {
    /// Returns the type of the value. For a union, reads the index and returns the type of that
    /// branch.
    fn resolve(&mut self) -> AvroResult<&'a Type> {
        if let Type::Union(branches) = &self.schema[self.id] {
            self.id = *self.reader.choice(branches)?.1;
        }
        Ok(&self.schema[self.id])
    }

    /// Passes the value to `visitor`. A scalar goes through the function `scalar`, which chooses
    /// how to present it.
    fn visit<V: Visitor<'a>>(
        mut self,
        visitor: V,
        scalar: impl FnOnce(AvroValue<'a>, V) -> AvroResult<V::Value>,
    ) -> AvroResult<V::Value> {
        let kind = self.resolve()?;
        let schema = self.schema;
        let reader = self.reader;
        let (value, has_more) = match kind {
            Type::Record { fields, .. } => {
                let mut fields = FieldAccess { schema, reader, rest: fields };
                (visitor.visit_map(&mut fields)?, !fields.rest.is_empty())
            }
            &Type::Array(of) | &Type::Map(of) => {
                let mut items = ItemAccess { schema, reader, of, left: Some(0), index: 0, key: "" };
                let value = match kind {
                    Type::Map(_) => visitor.visit_map(&mut items)?,
                    _ => visitor.visit_seq(&mut items)?,
                };
                (value, items.advance()?)
            }
            Type::Json => {
                let mut json = serde_json::Deserializer::from_str(reader.text()?);
                return de::Deserializer::deserialize_any(&mut json, visitor)
                    .map_err(de::Error::custom);
            }
            _ => return scalar(reader.value(kind)?, visitor),
        };
        if has_more { Err(SchemaMismatch::new("has more parts than expected")) } else { Ok(value) }
    }
}

/// Presents a scalar as the closest serde type, and a logical type as its text.
fn as_natural_type<'a, V: Visitor<'a>>(value: AvroValue<'a>, visitor: V) -> AvroResult<V::Value> {
    match value {
        AvroValue::Null => visitor.visit_unit(),
        AvroValue::Boolean(value) => visitor.visit_bool(value),
        AvroValue::Long(number) => visitor.visit_i64(number),
        AvroValue::Float(number) => visitor.visit_f32(number),
        AvroValue::Double(number) => visitor.visit_f64(number),
        AvroValue::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
        AvroValue::Text(text) => visitor.visit_borrowed_str(text),
        logical => visitor.visit_string(logical.to_string()),
    }
}

/// Presents a scalar to an integer type. Dates, times and decimals with a scale of 0 become their
/// stored number.
fn as_whole<'a, V: Visitor<'a>>(value: AvroValue<'a>, visitor: V) -> AvroResult<V::Value> {
    match (value, value.count()) {
        (AvroValue::Decimal { scale, .. }, _) if scale != 0 => as_natural_type(value, visitor),
        (_, Some(count)) if let Ok(count) = count.try_into() => visitor.visit_i64(count),
        (_, Some(count)) if let Ok(count) = count.try_into() => visitor.visit_u64(count),
        (_, Some(count)) => visitor.visit_i128(count),
        (_, None) => as_natural_type(value, visitor),
    }
}

/// Presents a scalar to a float type. A decimal is rounded.
fn as_float<'a, V: Visitor<'a>>(value: AvroValue<'a>, visitor: V) -> AvroResult<V::Value> {
    match value {
        AvroValue::Decimal { .. } => {
            visitor.visit_f64(value.to_string().parse().map_err(SchemaMismatch::new)?)
        }
        _ => as_natural_type(value, visitor),
    }
}

/// Presents bytes as a sequence, which is what a `Vec<u8>` or an array asks for.
fn as_sequence<'a, V: Visitor<'a>>(value: AvroValue<'a>, visitor: V) -> AvroResult<V::Value> {
    let AvroValue::Bytes(bytes) = value else { return as_natural_type(value, visitor) };
    de::Deserializer::deserialize_any(
        de::value::SeqDeserializer::new(bytes.iter().copied()),
        visitor,
    )
}

/// Presents text as the name of a unit variant.
fn as_variant<'a, V: Visitor<'a>>(value: AvroValue<'a>, visitor: V) -> AvroResult<V::Value> {
    let AvroValue::Text(symbol) = value else { return as_natural_type(value, visitor) };
    visitor.visit_enum(StrDeserializer::new(symbol))
}

/// Defines `deserialize_*` methods, each with the function that presents its scalars.
macro_rules! methods {
    ($($scalar:ident: $($method:ident($($type:ty),*))+;)*) => {$($(
        fn $method<V: Visitor<'a>>(self, $(_: $type,)* visitor: V) -> AvroResult<V::Value> {
            self.visit(visitor, $scalar)
        }
    )+)*};
}

impl<'a> de::Deserializer<'a> for Deserializer<'_, 'a> {
    type Error = SchemaMismatch;

    methods! {
        as_natural_type: deserialize_any();
        as_whole: deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
            deserialize_i128() deserialize_u8() deserialize_u16() deserialize_u32()
            deserialize_u64() deserialize_u128();
        as_float: deserialize_f32() deserialize_f64();
        as_sequence: deserialize_seq() deserialize_tuple(usize);
        as_variant: deserialize_enum(&'static str, &'static [&'static str]);
    }

    fn deserialize_option<V: Visitor<'a>>(mut self, visitor: V) -> AvroResult<V::Value> {
        if *self.resolve()? == Type::Null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &str,
        visitor: V,
    ) -> AvroResult<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> AvroResult<V::Value> {
        self.reader.skip(self.schema, self.id)?;
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool char str string bytes byte_buf unit unit_struct tuple_struct map struct identifier
    }
}

/// Presents the fields of a record as a map.
struct FieldAccess<'r, 'a> {
    schema: &'a Schema,
    reader: &'r mut AvroReader<'a>,
    /// The fields that are still unread.
    rest: &'a [Field],
}

impl<'a> MapAccess<'a> for FieldAccess<'_, 'a> {
    type Error = SchemaMismatch;

    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> AvroResult<Option<K::Value>> {
        self.rest
            .first()
            .map(|field| seed.deserialize(StrDeserializer::new(&field.name)))
            .transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> AvroResult<S::Value> {
        let field =
            self.rest.split_off_first().ok_or_else(|| SchemaMismatch::new("has no more fields"))?;
        let value = Deserializer { schema: self.schema, id: field.kind, reader: self.reader };
        seed.deserialize(value).map_err(|why| why.within(&field.name))
    }
}

/// Presents the items of an array, or the entries of a map.
struct ItemAccess<'r, 'a> {
    schema: &'a Schema,
    reader: &'r mut AvroReader<'a>,
    /// The type of the items.
    of: Id,
    /// How many items remain in the current block. `None` after the last block.
    left: Option<u64>,
    /// How many items have been started, for the path in an error.
    index: usize,
    /// The key of the current entry, for the path in an error.
    key: &'a str,
}

impl<'a> ItemAccess<'_, 'a> {
    /// Moves to the next item, and returns whether there is any.
    fn advance(&mut self) -> AvroResult<bool> {
        if self.left == Some(0) {
            self.left = Some(self.reader.block()?);
        }
        self.left = self.left.and_then(|left| left.checked_sub(1));
        self.index += 1;
        Ok(self.left.is_some())
    }

    fn item<S: DeserializeSeed<'a>>(&mut self, seed: S) -> AvroResult<S::Value> {
        seed.deserialize(Deserializer { schema: self.schema, id: self.of, reader: self.reader })
    }
}

impl<'a> SeqAccess<'a> for ItemAccess<'_, 'a> {
    type Error = SchemaMismatch;

    fn next_element_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> AvroResult<Option<S::Value>> {
        let item = self.advance()?.then(|| self.item(seed));
        item.transpose().map_err(|why| why.within(self.index - 1))
    }
}

impl<'a> MapAccess<'a> for ItemAccess<'_, 'a> {
    type Error = SchemaMismatch;

    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> AvroResult<Option<K::Value>> {
        if !self.advance()? {
            return Ok(None);
        }
        self.key = self.reader.text()?;
        seed.deserialize(StrDeserializer::new(self.key)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> AvroResult<S::Value> {
        self.item(seed).map_err(|why| why.within(self.key))
    }
}
