//! Converts a JSON value to a column's CQL type, for `row`. A value is refused if it would wrap,
//! overflow, or lose a digit of a whole number. Other precision may be lost: a `timestamp` is cut to
//! milliseconds. `row` deals with a null column before it calls here, and turns an error into a
//! rejected record.

use std::borrow::Cow;

use scylla::frame::response::result::{CollectionType, ColumnType, NativeType, UserDefinedType};
use scylla::value::{
    Counter, CqlDate, CqlDecimal, CqlDuration, CqlTime, CqlTimestamp, CqlValue, CqlVarint,
};

use super::table::{CqlType, type_name};
use crate::records::json::names::is_same_name;
use crate::records::json::number::{big_integer, decimal, float, integer};
use crate::records::json::time::TimeReader;
use crate::records::json::{JsonField, JsonValue, blob_from_text, time};

/// The number that Cassandra stores for the date 1970-01-01.
pub(super) const EPOCH_DAY: i64 = 1 << 31;

type Converted = Result<CqlValue, String>;

/// Converts `value` to the type `kind`. The error says which part of the value does not fit which
/// type.
pub(super) fn convert(value: &JsonValue<'_>, kind: &CqlType, times: TimeReader<'_>) -> Converted {
    let mismatch = || format!("{value} does not fit {}", type_name(kind));
    if let ColumnType::Native(
        native @ (NativeType::Timestamp | NativeType::Date | NativeType::Time),
    ) = kind
    {
        let text = value.text().ok_or_else(mismatch)?;
        return date_or_time(&text, native, times).map_err(|why| format!("{value} {why}"));
    }
    if *kind == ColumnType::Native(NativeType::Duration)
        && let Some(nanos) = value.text().and_then(|text| times.duration(&text))
    {
        let nanoseconds = nanos.try_into().map_err(|_| mismatch())?;
        return Ok(CqlValue::Duration(CqlDuration { months: 0, days: 0, nanoseconds }));
    }
    if let ColumnType::Native(native) = kind {
        return scalar(value, native)
            .ok_or_else(|| format!("{}, which takes {}", mismatch(), forms(native)));
    }
    let field = match value {
        JsonValue::Json(field) => *field,
        JsonValue::Bytes(bytes) => JsonField::parse(bytes).ok_or_else(mismatch)?,
        JsonValue::Integer(_) | JsonValue::Binary(_) => return Err(mismatch()),
    };
    let elements = || field.elements().ok_or_else(mismatch);
    let each = |of: &CqlType| {
        elements()?.into_iter().map(|e| required(e, of, times)).collect::<Result<Vec<_>, _>>()
    };
    match kind {
        ColumnType::Collection { typ: CollectionType::List(of), .. } => {
            each(of).map(CqlValue::List)
        }
        ColumnType::Collection { typ: CollectionType::Set(of), .. } => each(of).map(CqlValue::Set),
        ColumnType::Collection { typ: CollectionType::Map(key, of), .. } => {
            let entry_value = |name: &str, value| {
                required(value, of, times.at(&format_args!("{}.{name}", times.field)))
            };
            let entry = |(name, value): (Cow<'_, str>, _)| {
                Ok((
                    convert(&JsonValue::Bytes(name.as_bytes()), key, times)?,
                    entry_value(&name, value)?,
                ))
            };
            // A JSON key is text, so a blob key must be decoded from hexadecimal or Base64.
            let blob_entry = |(name, value): (Cow<'_, str>, _)| {
                Ok((
                    CqlValue::Blob(blob_from_text(&name).ok_or_else(mismatch)?),
                    entry_value(&name, value)?,
                ))
            };
            let members = field.members().ok_or_else(mismatch)?.into_iter();
            let entries: Result<_, String> = match **key {
                ColumnType::Native(NativeType::Blob) => members.map(blob_entry).collect(),
                _ => members.map(entry).collect(),
            };
            entries.map(CqlValue::Map)
        }
        ColumnType::Vector { typ, dimensions } => {
            let vector = each(typ)?;
            (vector.len() == usize::from(*dimensions))
                .then_some(CqlValue::Vector(vector))
                .ok_or_else(mismatch)
        }
        ColumnType::Tuple(parts) => {
            let elements =
                elements().ok().filter(|found| found.len() == parts.len()).ok_or_else(mismatch)?;
            let values =
                elements.into_iter().zip(parts).map(|(element, of)| optional(element, of, times));
            values.collect::<Result<_, _>>().map(CqlValue::Tuple)
        }
        ColumnType::UserDefinedType { definition, .. } => {
            user_type(field.members().ok_or_else(mismatch)?, definition, times)
        }
        _ => Err(mismatch()),
    }
}

fn optional(
    field: JsonField<'_>,
    kind: &CqlType,
    times: TimeReader<'_>,
) -> Result<Option<CqlValue>, String> {
    (!field.is_null()).then(|| convert(&JsonValue::Json(field), kind, times)).transpose()
}

fn required(field: JsonField<'_>, kind: &CqlType, times: TimeReader<'_>) -> Converted {
    optional(field, kind, times)?.ok_or_else(|| "a collection cannot hold null".to_owned())
}

fn user_type(
    members: Vec<(Cow<'_, str>, JsonField<'_>)>,
    kind: &UserDefinedType<'static>,
    times: TimeReader<'_>,
) -> Converted {
    let types = &kind.field_types;
    let mut fields: Vec<_> = types.iter().map(|(name, _)| (name.to_string(), None)).collect();
    for (name, value) in members {
        let index = types.iter().position(|(known, _)| *known == name);
        let index =
            index.or_else(|| types.iter().position(|(known, _)| is_same_name(known, &name)));
        let index = index.ok_or_else(|| format!("{} has no field `{name:.60}`", kind.name))?;
        fields[index].1 =
            optional(value, &types[index].1, times.at(&format_args!("{}.{name}", times.field)))
                .map_err(|why| format!("in `{name}`, {why}"))?;
    }
    let keyspace = kind.keyspace.to_string();
    let name = kind.name.to_string();
    Ok(CqlValue::UserDefinedType { keyspace, name, fields })
}

/// Converts to a native type other than a date or time. A string is accepted for any type, such as
/// `"42"` for `int`.
fn scalar(value: &JsonValue<'_>, kind: &NativeType) -> Option<CqlValue> {
    if *kind == NativeType::Blob {
        return value.bytes().map(CqlValue::Blob);
    }
    let text = value.text()?;
    Some(match kind {
        NativeType::Text => CqlValue::Text(text.into_owned()),
        NativeType::Ascii => CqlValue::Ascii(text.is_ascii().then(|| text.into_owned())?),
        NativeType::Boolean => CqlValue::Boolean(text.to_ascii_lowercase().parse().ok()?),
        NativeType::TinyInt => CqlValue::TinyInt(integer(&text)?.try_into().ok()?),
        NativeType::SmallInt => CqlValue::SmallInt(integer(&text)?.try_into().ok()?),
        NativeType::Int => CqlValue::Int(integer(&text)?.try_into().ok()?),
        NativeType::BigInt => CqlValue::BigInt(integer(&text)?),
        NativeType::Counter => CqlValue::Counter(Counter(integer(&text)?)),
        NativeType::Varint => CqlValue::Varint(CqlVarint::from_signed_bytes_be(
            big_integer(&text)?.to_signed_bytes_be(),
        )),
        NativeType::Decimal => {
            let (digits, scale) = decimal(&text)?.into_bigint_and_scale();
            let bytes = digits.to_signed_bytes_be();
            CqlValue::Decimal(CqlDecimal::from_signed_be_bytes_and_exponent(bytes, scale as i32))
        }
        NativeType::Float => CqlValue::Float(float(&text)?),
        NativeType::Double => CqlValue::Double(float(&text)?),
        NativeType::Duration => {
            let (months, days, nanoseconds) = time::duration(&text)?;
            CqlValue::Duration(CqlDuration { months, days, nanoseconds })
        }
        NativeType::Inet => CqlValue::Inet(text.parse().ok()?),
        NativeType::Uuid => CqlValue::Uuid(text.parse().ok()?),
        NativeType::Timeuuid => {
            let uuid =
                text.parse::<uuid::Uuid>().ok().filter(|uuid| uuid.get_version_num() == 1)?;
            CqlValue::Timeuuid(uuid.into())
        }
        _ => return None,
    })
}

/// Converts to a `date`, `time` or `timestamp`. The error is a phrase to put after the value.
fn date_or_time(text: &str, kind: &NativeType, times: TimeReader<'_>) -> Converted {
    let value = match kind {
        NativeType::Date if times.infinity(text).is_some() => {
            return Err("stands for PostgreSQL's infinity, which a `date` cannot hold".to_owned());
        }
        NativeType::Date => {
            (i128::from(EPOCH_DAY) + times.date(text)?).try_into().map(CqlDate).map(CqlValue::Date)
        }
        NativeType::Time => times.time_of_day(text)?.try_into().map(CqlTime).map(CqlValue::Time),
        _ => times
            .instant(text)?
            .div_euclid(1_000_000)
            .try_into()
            .map(CqlTimestamp)
            .map(CqlValue::Timestamp),
    };
    value.map_err(|_| "is beyond the range of its type".to_owned())
}

/// Describes the values that a type accepts, for error messages.
fn forms(kind: &NativeType) -> &'static str {
    match kind {
        NativeType::Text => "valid Unicode, and no binary data",
        NativeType::Ascii => "ASCII text",
        NativeType::Boolean => "true or false",
        NativeType::TinyInt => "a whole number from -128 to 127",
        NativeType::SmallInt => "a whole number from -32768 to 32767",
        NativeType::Int => "a whole number of 32 bits",
        NativeType::BigInt | NativeType::Counter => "a whole number of 64 bits",
        NativeType::Varint => "a whole number of up to 4096 digits",
        NativeType::Decimal => "a number of up to 4096 digits",
        NativeType::Float | NativeType::Double => "a number within its range and precision",
        NativeType::Duration => "a duration such as 1h30m",
        NativeType::Blob => "hexadecimal after 0x, Base64, or an array of bytes",
        NativeType::Inet => "an IP address",
        NativeType::Timeuuid => "a UUID of version 1",
        _ => "a UUID",
    }
}

/// Returns the bytes that a value takes in a request, excluding its length prefix.
pub(super) fn size(value: &CqlValue) -> usize {
    let sum = |values: &mut dyn Iterator<Item = Option<&CqlValue>>| {
        values.map(|value| 4 + value.map_or(0, size)).sum::<usize>()
    };
    match value {
        CqlValue::Ascii(text) | CqlValue::Text(text) => text.len(),
        CqlValue::Blob(bytes) => bytes.len(),
        CqlValue::Varint(number) => number.as_signed_bytes_be_slice().len(),
        CqlValue::Decimal(number) => 4 + number.as_signed_be_bytes_slice_and_exponent().0.len(),
        CqlValue::List(all) | CqlValue::Set(all) | CqlValue::Vector(all) => {
            4 + sum(&mut all.iter().map(Some))
        }
        CqlValue::Map(all) => {
            4 + sum(&mut all.iter().flat_map(|(key, value)| [Some(key), Some(value)]))
        }
        CqlValue::Tuple(all) => sum(&mut all.iter().map(Option::as_ref)),
        CqlValue::UserDefinedType { fields, .. } => {
            sum(&mut fields.iter().map(|(_, value)| value.as_ref()))
        }
        CqlValue::Boolean(_) | CqlValue::TinyInt(_) => 1,
        CqlValue::SmallInt(_) => 2,
        CqlValue::Int(_) | CqlValue::Float(_) | CqlValue::Date(_) => 4,
        CqlValue::Uuid(_) | CqlValue::Timeuuid(_) | CqlValue::Inet(_) => 16,
        _ => 8,
    }
}
