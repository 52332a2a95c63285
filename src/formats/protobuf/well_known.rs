//! The messages that stand for one value, such as `google.protobuf.Timestamp`. Each becomes one column
//! of the matching Avro type, and not a record of its parts. `plan` finds them by name, and
//! `transcode` writes them.

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use jiff::civil::Date;

use super::json_value::JsonMessage;
use super::params::Params;
use super::scalar::{Scalar, write_decimal};
use super::wire::{WireValue, last_values};
use crate::records::avro::{
    AvroResult, SchemaMismatch, Type, Unit, write_big_decimal, write_bytes, write_long,
};
use crate::records::json::number::{self, MAX_DIGITS};

const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// The years 1 to 9999, in seconds since 1970.
const TIMESTAMP_SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;
/// The precision of a decimal that declares only its scale. It is the most that Parquet columns have.
const DEFAULT_PRECISION: u32 = 38;

/// A message type that is read as one value.
#[derive(Clone, Copy)]
pub(super) enum WellKnown {
    /// A wrapper, such as `google.protobuf.Int32Value`.
    Wrapper(Scalar),
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
    /// A `confluent.type.Decimal` whose field declares a scale.
    Decimal {
        precision: u32,
        scale: u32,
    },
    /// A `confluent.type.Decimal` in which each value has its own scale.
    BigDecimal,
    /// A `google.type.Decimal`, which holds its number as text.
    DecimalText,
    Json(JsonMessage),
}

/// What happened when a value was written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Written {
    Exactly,
    /// The value is a time that had digits below a microsecond.
    Truncated,
    /// The message stands for null, so nothing was written.
    Null,
}

impl WellKnown {
    /// Returns the type with this full name. `params` are those of the field that has the type.
    pub fn find(name: &str, params: Option<&Params>) -> Option<Self> {
        Some(match name {
            "google.protobuf.DoubleValue" => Self::Wrapper(Scalar::Double),
            "google.protobuf.FloatValue" => Self::Wrapper(Scalar::Float),
            "google.protobuf.Int32Value" => Self::Wrapper(Scalar::Int32),
            "google.protobuf.Int64Value" => Self::Wrapper(Scalar::Int64),
            "google.protobuf.UInt32Value" => Self::Wrapper(Scalar::Uint32),
            "google.protobuf.UInt64Value" => Self::Wrapper(Scalar::Uint64),
            "google.protobuf.BoolValue" => Self::Wrapper(Scalar::Bool),
            "google.protobuf.StringValue" => Self::Wrapper(Scalar::String),
            "google.protobuf.BytesValue" => Self::Wrapper(Scalar::Bytes),
            "google.protobuf.Timestamp" => Self::Timestamp,
            "google.protobuf.Duration" => Self::Duration,
            "google.protobuf.Struct" => Self::Json(JsonMessage::Struct),
            "google.protobuf.ListValue" => Self::Json(JsonMessage::List),
            "google.protobuf.Value" => Self::Json(JsonMessage::Value),
            "google.type.Date" => Self::Date,
            "google.type.TimeOfDay" => Self::TimeOfDay,
            "google.type.Decimal" => Self::DecimalText,
            "confluent.type.Decimal" => params.and_then(Self::declared).unwrap_or(Self::BigDecimal),
            _ => return None,
        })
    }

    /// Returns the decimal that a field's parameters declare, if Avro has such a type.
    fn declared(params: &Params) -> Option<Self> {
        let scale = params.get("scale")?.parse().ok()?;
        let precision = match params.get("precision") {
            Some(precision) => precision.parse().ok()?,
            None => DEFAULT_PRECISION,
        };
        let is_valid = (1..=MAX_DIGITS).contains(&precision) && scale <= precision;
        is_valid.then_some(Self::Decimal { precision, scale })
    }

    pub fn avro_type(self) -> Type {
        match self {
            Self::Wrapper(scalar) => scalar.avro_type(),
            // Nanoseconds reach only from 1677 to 2262, and Spark has no column for them.
            Self::Timestamp => Type::Timestamp { unit: Unit::Micros, is_local: false },
            // Seconds. Avro's own duration has neither a sign nor digits below a millisecond.
            Self::Duration => Type::Decimal { precision: 28, scale: 9, fixed: None },
            Self::Date => Type::Date,
            Self::TimeOfDay => Type::Time(Unit::Micros),
            Self::Decimal { precision, scale } => Type::Decimal { precision, scale, fixed: None },
            Self::BigDecimal | Self::DecimalText => Type::BigDecimal,
            Self::Json(_) => Type::Json,
        }
    }

    /// Whether a message of this type can stand for null.
    pub fn can_be_null(self) -> bool {
        matches!(self, Self::Date | Self::Json(JsonMessage::Value))
    }

    /// Appends `message`, which is nested `depth` deep, as [`avro_type`](Self::avro_type).
    #[inline]
    pub fn write(self, message: &[u8], depth: usize, out: &mut Vec<u8>) -> AvroResult<Written> {
        match self {
            Self::Wrapper(scalar) => {
                let [value] = last_values(message)?;
                scalar.write(value.unwrap_or(scalar.zero()), out)?;
            }
            Self::Timestamp => {
                let (seconds, nanos) = seconds_and_nanos(message)?;
                if !TIMESTAMP_SECONDS.contains(&seconds) {
                    return Err(unfit(
                        "a time in the years 1 to 9999",
                        "google.protobuf.Timestamp",
                    ));
                }
                return Ok(write_micros(seconds, nanos, out));
            }
            Self::Duration => {
                let (seconds, nanos) = seconds_and_nanos(message)?;
                let total = i128::from(seconds) * i128::from(NANOS_PER_SECOND) + i128::from(nanos);
                write_decimal(total, out);
            }
            Self::Date => return write_date(message, out),
            Self::TimeOfDay => return write_time_of_day(message, out),
            Self::Decimal { precision, scale } => {
                let exact = confluent_decimal(message)?;
                let scaled = exact.with_scale(scale.into());
                if scaled != exact || scaled.digits() > u64::from(precision) {
                    let wanted = format!("a number of {precision} digits, {scale} after the point");
                    return Err(unfit(&wanted, "confluent.type.Decimal"));
                }
                write_bytes(&scaled.into_bigint_and_scale().0.to_signed_bytes_be(), out);
            }
            Self::BigDecimal => write_own_scale(confluent_decimal(message)?, out),
            Self::DecimalText => {
                let [text] = last_values(message)?;
                // The type's documentation says that an empty string means zero.
                let text = text.map(WireValue::text).transpose()?.filter(|text| !text.is_empty());
                let number = number::decimal(text.unwrap_or("0"));
                let number = number.ok_or_else(|| unfit("a number", "google.type.Decimal"))?;
                write_own_scale(number, out);
            }
            Self::Json(kind) => {
                let mut json = Vec::new();
                kind.write(message, depth, &mut json)?;
                if json == b"null" {
                    return Ok(Written::Null);
                }
                write_bytes(&json, out);
            }
        }
        Ok(Written::Exactly)
    }
}

/// Returns the error for a message that has no value in its column's type.
#[cold]
fn unfit(wanted: &str, name: &str) -> SchemaMismatch {
    SchemaMismatch::new(format!(
        "is not {wanted}; to read its parts as they are, add \"{name}\" to `parse.plain_messages`"
    ))
}

#[inline]
fn integer_or_zero(scalar: Scalar, value: Option<WireValue<'_>>) -> AvroResult<i64> {
    value.map_or(Ok(0), |value| scalar.integer(value))
}

/// Reads a message whose fields 1 to `COUNT` are all `int32`.
fn int32_fields<const COUNT: usize>(message: &[u8]) -> AvroResult<[i64; COUNT]> {
    let mut numbers = [0; COUNT];
    for (number, value) in numbers.iter_mut().zip(last_values::<COUNT>(message)?) {
        *number = integer_or_zero(Scalar::Int32, value)?;
    }
    Ok(numbers)
}

#[inline]
fn seconds_and_nanos(message: &[u8]) -> AvroResult<(i64, i64)> {
    let [seconds, nanos] = last_values(message)?;
    Ok((integer_or_zero(Scalar::Int64, seconds)?, integer_or_zero(Scalar::Int32, nanos)?))
}

#[inline]
fn write_micros(seconds: i64, nanos: i64, out: &mut Vec<u8>) -> Written {
    write_long(seconds * 1_000_000 + nanos.div_euclid(1000), out);
    if nanos % 1000 == 0 { Written::Exactly } else { Written::Truncated }
}

fn write_date(message: &[u8], out: &mut Vec<u8>) -> AvroResult<Written> {
    let [year, month, day] = int32_fields(message)?;
    if [year, month, day] == [0; 3] {
        return Ok(Written::Null);
    }
    // The type also allows a zero for a part that is not known, as in a birthday without a year.
    let days = || {
        let year = year.try_into().ok().filter(|&year| year > 0)?;
        let date = Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()?;
        Some(date.duration_since(Date::constant(1970, 1, 1)).as_secs() / 86_400)
    };
    write_long(days().ok_or_else(|| unfit("a whole date", "google.type.Date"))?, out);
    Ok(Written::Exactly)
}

fn write_time_of_day(message: &[u8], out: &mut Vec<u8>) -> AvroResult<Written> {
    let parts = int32_fields(message)?;
    let limits = [24, 60, 60, NANOS_PER_SECOND];
    if !parts.iter().zip(limits).all(|(part, limit)| (0..limit).contains(part)) {
        return Err(unfit("a time within a day", "google.type.TimeOfDay"));
    }
    let [hours, minutes, seconds, nanos] = parts;
    Ok(write_micros(hours * 3600 + minutes * 60 + seconds, nanos, out))
}

fn confluent_decimal(message: &[u8]) -> AvroResult<BigDecimal> {
    let [unscaled, _precision, scale] = last_values(message)?;
    let unscaled = unscaled.map_or(Ok(&[][..]), WireValue::bytes)?;
    let scale = integer_or_zero(Scalar::Int32, scale)?;
    // A byte holds fewer than three digits.
    if unscaled.len() > MAX_DIGITS as usize / 3 || scale.unsigned_abs() > MAX_DIGITS.into() {
        return Err(SchemaMismatch::new("has too many digits"));
    }
    Ok(BigDecimal::new(BigInt::from_signed_bytes_be(unscaled), scale))
}

fn write_own_scale(number: BigDecimal, out: &mut Vec<u8>) {
    let (unscaled, scale) = number.into_bigint_and_scale();
    write_big_decimal(&unscaled.to_signed_bytes_be(), scale, out);
}
