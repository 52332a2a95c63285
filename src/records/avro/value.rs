//! Decodes scalar Avro values, which are all but records, arrays, maps and unions, and prints them
//! as text. The conversions to JSON, to users' types and to Parquet columns use it, and so does
//! `check`.

use std::fmt::{self, Display};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;

use jiff::civil::{DateTime, Time};

use super::binary::AvroReader;
use super::mismatch::{AvroResult, SchemaMismatch};
use super::schema::{Type, Unit};
use crate::records::json::time;

/// A decoded scalar. An `int` is a `Long`, a `fixed` is `Bytes`, and an enum's symbol is `Text`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum AvroValue<'a> {
    Null,
    Boolean(bool),
    Long(i64),
    Float(f32),
    Double(f64),
    Bytes(&'a [u8]),
    Text(&'a str),
    /// A decimal. `digits` is its unscaled value, in big-endian two's complement.
    Decimal {
        digits: &'a [u8],
        scale: i32,
    },
    Uuid([u8; 16]),
    /// Days since 1970.
    Date(i32),
    /// Units since midnight.
    Time(i64, Unit),
    Timestamp {
        count: i64,
        unit: Unit,
        is_local: bool,
    },
    /// Months, days and milliseconds.
    Duration([u32; 3]),
}

impl<'a> AvroReader<'a> {
    /// Reads one value of the scalar type `kind`.
    #[inline]
    pub fn value<'v>(&mut self, kind: &'v Type) -> AvroResult<AvroValue<'v>>
    where
        'a: 'v,
    {
        Ok(match kind {
            Type::Null => AvroValue::Null,
            Type::Boolean => AvroValue::Boolean(self.boolean()?),
            Type::Int => AvroValue::Long(self.int()?.into()),
            Type::Long => AvroValue::Long(self.long()?),
            Type::Float => AvroValue::Float(f32::from_le_bytes(self.array()?)),
            Type::Double => AvroValue::Double(f64::from_le_bytes(self.array()?)),
            Type::Bytes => AvroValue::Bytes(self.bytes()?),
            Type::String | Type::Uuid(None) | Type::Json => AvroValue::Text(self.text()?),
            Type::Fixed(fixed) => AvroValue::Bytes(self.take(fixed.size)?),
            Type::Enum { symbols, .. } => AvroValue::Text(self.choice(symbols)?.1),
            Type::Decimal { scale, fixed, .. } => {
                let digits =
                    if let Some(fixed) = fixed { self.take(fixed.size) } else { self.bytes() };
                AvroValue::Decimal { digits: digits?, scale: *scale as i32 }
            }
            Type::BigDecimal => {
                let mut inner = AvroReader(self.bytes()?);
                AvroValue::Decimal { digits: inner.bytes()?, scale: inner.int()? }
            }
            Type::Uuid(Some(_)) => AvroValue::Uuid(self.array()?),
            Type::Connect(_) if kind.base() == "int" => AvroValue::Long(self.int()?.into()),
            Type::Connect(_) => AvroValue::Long(self.long()?),
            Type::Date => AvroValue::Date(self.int()?),
            Type::Time(Unit::Millis) => AvroValue::Time(self.int()?.into(), Unit::Millis),
            Type::Time(unit) => AvroValue::Time(self.long()?, *unit),
            &Type::Timestamp { unit, is_local } => {
                AvroValue::Timestamp { count: self.long()?, unit, is_local }
            }
            Type::Duration(_) => AvroValue::Duration(
                [self.array()?, self.array()?, self.array()?].map(u32::from_le_bytes),
            ),
            Type::Array(_) | Type::Map(_) | Type::Union(_) | Type::Record { .. } => {
                return Err(SchemaMismatch::new("is not a scalar value"));
            }
        })
    }
}

impl AvroValue<'_> {
    /// Returns the integer that the value is stored as. For a decimal that is the unscaled value,
    /// if it fits.
    #[inline]
    pub fn count(self) -> Option<i128> {
        match self {
            Self::Long(count) | Self::Time(count, _) | Self::Timestamp { count, .. } => {
                Some(count.into())
            }
            Self::Date(days) => Some(days.into()),
            Self::Decimal { digits, .. } => {
                let sign = digits.first().map_or(0, |&first| -i128::from(first >> 7));
                let push = |number: i128, &byte| Some(number.checked_mul(256)? + i128::from(byte));
                digits.iter().try_fold(sign, push)
            }
            _ => None,
        }
    }

    /// Returns a date, time or timestamp as a calendar value. Returns `None` if it is beyond the
    /// calendar's range, or if a time is outside the day.
    fn civil(self) -> Option<DateTime> {
        let nanos = match self {
            Self::Date(days) => i128::from(days) * time::DAY,
            Self::Time(count, unit) | Self::Timestamp { count, unit, .. } => {
                i128::from(count) * unit.nanos()
            }
            _ => return None,
        };
        let is_outside_day = matches!(self, Self::Time(..)) && !(0..time::DAY).contains(&nanos);
        time::civil(nanos).filter(|_| !is_outside_day)
    }

    /// Whether the value's text needs quotes in JSON.
    pub fn is_quoted(self) -> bool {
        match self {
            Self::Null | Self::Boolean(_) | Self::Long(_) | Self::Decimal { .. } => false,
            Self::Float(number) => !number.is_finite(),
            Self::Double(number) => !number.is_finite(),
            Self::Date(_) | Self::Time(..) | Self::Timestamp { .. } => self.civil().is_some(),
            Self::Bytes(_) | Self::Text(_) | Self::Uuid(_) | Self::Duration(_) => true,
        }
    }
}

/// Prints the value's JSON form without quotes. A date or a time that is out of range prints as its
/// number.
impl Display for AvroValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (*self, self.civil()) {
            (Self::Null, _) => f.write_str("null"),
            (Self::Boolean(value), _) => value.fmt(f),
            (Self::Float(number), _) if number.is_finite() => write!(f, "{number:?}"),
            (Self::Float(number), _) => Self::Double(number.into()).fmt(f),
            (Self::Double(f64::INFINITY), _) => f.write_str("Infinity"),
            (Self::Double(f64::NEG_INFINITY), _) => f.write_str("-Infinity"),
            (Self::Double(number), _) => write!(f, "{number:?}"),
            (Self::Bytes(bytes), _) => Base64Display::new(bytes, &BASE64_STANDARD).fmt(f),
            (Self::Text(text), _) => f.write_str(text),
            // The crate would print zero with a negative scale as `0000`, which is not a JSON number.
            (Self::Decimal { digits, scale: ..0 }, _) if digits.iter().all(|&byte| byte == 0) => {
                f.write_str("0")
            }
            (Self::Decimal { digits, scale }, _) => {
                BigDecimal::new(BigInt::from_signed_bytes_be(digits), scale.into())
                    .write_plain_string(f)
            }
            (Self::Uuid(bytes), _) => uuid::Uuid::from_bytes(bytes).fmt(f),
            (Self::Duration([months, days, millis]), _) => {
                write!(f, "P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000)
            }
            (Self::Date(_), Some(civil)) => civil.date().fmt(f),
            (Self::Time(..), Some(civil)) => Time::from(civil).fmt(f),
            (Self::Timestamp { is_local, .. }, Some(civil)) => {
                Display::fmt(&civil, f)?;
                f.write_str(if is_local { "" } else { "Z" })
            }
            (Self::Long(count) | Self::Time(count, _) | Self::Timestamp { count, .. }, _) => {
                count.fmt(f)
            }
            (Self::Date(days), None) => days.fmt(f),
        }
    }
}
