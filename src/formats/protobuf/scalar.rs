//! Protobuf's scalar types, and how each is written as Avro. `transcode` uses them for fields, and
//! `well_known` for the parts of its messages.
//!
//! A number that is too large for its declared type is an error. Other Protobuf readers cut it to 32
//! bits, which gives a wrong value once a producer has widened the field.

use std::borrow::Cow;

use super::wire::{WireReader, WireValue, wrong_wire_type};
use crate::records::avro::{AvroResult, SchemaMismatch, Type, write_bytes, write_long};

/// A scalar type of Protobuf.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scalar {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Bool,
    String,
    Bytes,
}

#[cold]
fn too_large() -> SchemaMismatch {
    SchemaMismatch::new("is too large for the type that the schema declares")
}

#[inline]
fn from_zigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

impl Scalar {
    pub fn avro_type(self) -> Type {
        match self {
            Self::Double => Type::Double,
            Self::Float => Type::Float,
            Self::Int32 | Self::Sint32 | Self::Sfixed32 => Type::Int,
            Self::Int64 | Self::Sint64 | Self::Sfixed64 | Self::Uint32 | Self::Fixed32 => {
                Type::Long
            }
            // Avro has no unsigned numbers.
            Self::Uint64 | Self::Fixed64 => Type::Decimal { precision: 20, scale: 0, fixed: None },
            Self::Bool => Type::Boolean,
            Self::String => Type::String,
            Self::Bytes => Type::Bytes,
        }
    }

    /// Returns the value of a field that is absent. Its variant is the type's wire type.
    #[inline]
    pub fn zero(self) -> WireValue<'static> {
        match self {
            Self::Double | Self::Fixed64 | Self::Sfixed64 => WireValue::Fixed64(0),
            Self::Float | Self::Fixed32 | Self::Sfixed32 => WireValue::Fixed32(0),
            Self::String | Self::Bytes => WireValue::Bytes(&[]),
            _ => WireValue::Varint(0),
        }
    }

    /// Appends a value as [`avro_type`](Self::avro_type).
    #[inline(always)]
    pub fn write(self, value: WireValue<'_>, out: &mut Vec<u8>) -> AvroResult<()> {
        match (self, value) {
            (Self::String, WireValue::Bytes(bytes)) => {
                // Most strings are short and ASCII, and this test is much cheaper than validating
                // UTF-8.
                if !bytes.is_ascii() {
                    value.text()?;
                }
                write_bytes(bytes, out);
            }
            (Self::Bytes, WireValue::Bytes(bytes)) => write_bytes(bytes, out),
            (Self::Double, WireValue::Fixed64(bits)) => out.extend(bits.to_le_bytes()),
            (Self::Float, WireValue::Fixed32(bits)) => out.extend(bits.to_le_bytes()),
            (Self::Bool, _) => out.push(self.integer(value)? as u8),
            (Self::Uint64, WireValue::Varint(number))
            | (Self::Fixed64, WireValue::Fixed64(number)) => write_decimal(number.into(), out),
            _ => write_long(self.integer(value)?, out),
        }
        Ok(())
    }

    /// Returns the value of a boolean, or of an integer type that fits an `i64`.
    #[inline(always)]
    pub fn integer(self, value: WireValue<'_>) -> AvroResult<i64> {
        let number = match (self, value) {
            (Self::Int64, WireValue::Varint(bits)) => Some(bits as i64),
            (Self::Int32, WireValue::Varint(bits)) => {
                i32::try_from(bits as i64).ok().map(i64::from)
            }
            (Self::Uint32, WireValue::Varint(bits)) => u32::try_from(bits).ok().map(i64::from),
            (Self::Sint64, WireValue::Varint(bits)) => Some(from_zigzag(bits)),
            (Self::Sint32, WireValue::Varint(bits)) => {
                i32::try_from(from_zigzag(bits)).ok().map(i64::from)
            }
            (Self::Bool, WireValue::Varint(bits)) => (bits <= 1).then_some(bits as i64),
            (Self::Fixed32, WireValue::Fixed32(bits)) => Some(bits.into()),
            (Self::Sfixed32, WireValue::Fixed32(bits)) => Some((bits as i32).into()),
            (Self::Sfixed64, WireValue::Fixed64(bits)) => Some(bits as i64),
            _ => return Err(wrong_wire_type()),
        };
        number.ok_or_else(too_large)
    }

    /// Returns the key of a map's entry as text, since Avro's maps have no other keys.
    pub fn key_text<'a>(self, key: Option<WireValue<'a>>) -> AvroResult<Cow<'a, str>> {
        let key = key.unwrap_or(self.zero());
        Ok(match (self, key) {
            (Self::String, _) => key.text()?.into(),
            (Self::Bool, _) => (self.integer(key)? == 1).to_string().into(),
            (Self::Uint64, WireValue::Varint(number))
            | (Self::Fixed64, WireValue::Fixed64(number)) => number.to_string().into(),
            _ => self.integer(key)?.to_string().into(),
        })
    }

    /// Returns how many numbers a packed field holds, or `None` if this type cannot be packed.
    #[inline]
    pub fn packed_count(self, packed: &[u8]) -> Option<usize> {
        match self.zero() {
            WireValue::Varint(_) => Some(packed.iter().filter(|&&byte| byte < 0x80).count()),
            WireValue::Fixed64(_) => Some(packed.len() / 8),
            WireValue::Fixed32(_) => Some(packed.len() / 4),
            WireValue::Bytes(_) | WireValue::Group(_) => None,
        }
    }

    /// Reads the next number of a packed field.
    #[inline]
    pub fn read_packed(self, reader: &mut WireReader<'_>) -> AvroResult<WireValue<'static>> {
        match self.zero() {
            WireValue::Fixed64(_) => reader.fixed64().map(WireValue::Fixed64),
            WireValue::Fixed32(_) => reader.fixed32().map(WireValue::Fixed32),
            _ => reader.varint().map(WireValue::Varint),
        }
    }
}

/// Appends the unscaled value of an Avro decimal, in as few bytes as its sign allows.
pub(super) fn write_decimal(unscaled: i128, out: &mut Vec<u8>) {
    let sign_bits = if unscaled < 0 { unscaled.leading_ones() } else { unscaled.leading_zeros() };
    let spare_bytes = (sign_bits as usize - 1) / 8;
    write_bytes(&unscaled.to_be_bytes()[spare_bytes..], out);
}
