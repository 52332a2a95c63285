//! Encodes one JSON value as an Avro scalar of a given type, for `from_json` and for the fields
//! that `[shape]` adds. A value is refused if it would overflow, or if a whole number or a decimal
//! would lose a digit. A fraction is rounded to the nearest `float` or `double`, and a time is
//! rounded down to its type's unit.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::binary::{write_bytes, write_long};
use super::schema::Type;
use crate::records::json::time::{TimeReader, Times};
use crate::records::json::{JsonField, number, time};

/// Describes the JSON that a type accepts, for an error message.
pub(crate) fn accepted_forms(kind: &Type) -> String {
    match kind {
        Type::Null => "null".into(),
        Type::Boolean => "true or false".into(),
        Type::Int => "a whole number of 32 bits".into(),
        Type::Long => "a whole number of 64 bits".into(),
        Type::Float | Type::Double => format!("a number that fits a {}", kind.base()),
        Type::Bytes => "Base64".into(),
        Type::String => "a string".into(),
        Type::Fixed(fixed) => format!("Base64 of {} bytes", fixed.size),
        Type::Enum { symbols, .. } => format!("one of {:.200}", symbols.join(" ")),
        Type::Decimal { precision, scale, .. } => {
            format!("a number of {precision} digits, {scale} of them after the point")
        }
        Type::BigDecimal => "a number".into(),
        Type::Json => "any JSON".into(),
        Type::Uuid(_) => "a UUID".into(),
        Type::Date => "a date such as 2031-03-09".into(),
        Type::Time(_) => "a time such as 23:59:59".into(),
        Type::Timestamp { unit, .. } => {
            format!("a time such as 2031-03-09T23:59:59Z, or {}econds since 1970", unit.name())
        }
        Type::Connect(time) => accepted_forms(&time.logical),
        Type::Duration(_) => "a duration such as P1M2DT3S".into(),
        Type::Array(_) => "an array".into(),
        Type::Map(_) | Type::Record { .. } | Type::Union(_) => "an object".into(),
    }
}

/// Appends a value of `kind`, given the JSON that `to_json` would write for it. Returns `None` if
/// it does not fit.
pub(crate) fn write_json_form(kind: &Type, json: &str, out: &mut Vec<u8>) -> Option<()> {
    let json = JsonField(json);
    match kind {
        // The text has an offset exactly if the type has a zone, so the topology's zone is not
        // needed.
        Type::Date | Type::Time(_) | Type::Timestamp { .. } if json.is_string() => {
            write_time(kind, &json.text()?, Times::default().reader(), out).ok()
        }
        _ => write_scalar(kind, json, out),
    }
}

/// Appends a scalar. Returns `None` if it does not fit. Dates and times in text go to
/// [`write_time`] instead.
pub(super) fn write_scalar(kind: &Type, json: JsonField<'_>, out: &mut Vec<u8>) -> Option<()> {
    let string = || json.is_string().then(|| json.text())?;
    let real = || match string() {
        Some(name) => matches!(&*name, "NaN" | "Infinity" | "-Infinity").then_some(name),
        None => Some(json.0.into()),
    };
    match kind {
        Type::Null => json.is_null().then_some(())?,
        Type::Boolean => out.push(json.0.parse::<bool>().ok()?.into()),
        Type::Float => out.extend(number::float::<f32>(&real()?)?.to_le_bytes()),
        Type::Double => out.extend(number::float::<f64>(&real()?)?.to_le_bytes()),
        Type::String => write_bytes(string()?.as_bytes(), out),
        Type::Json => write_bytes(json.0.as_bytes(), out),
        Type::Enum { symbols, .. } => {
            let text = string()?;
            write_long(symbols.iter().position(|symbol| *symbol == text)? as i64, out)
        }
        Type::Uuid(None) => write_bytes(
            string().filter(|text| uuid::Uuid::try_parse(text).is_ok())?.as_bytes(),
            out,
        ),
        Type::Uuid(Some(_)) => out.extend(uuid::Uuid::try_parse(&string()?).ok()?.as_bytes()),
        Type::Duration(_) => {
            let (months, days, nanos) = time::duration(&string()?)?;
            for part in [months.into(), days.into(), nanos.div_euclid(1_000_000)] {
                out.extend(u32::try_from(part).ok()?.to_le_bytes());
            }
        }
        Type::Bytes | Type::Fixed(_) | Type::Decimal { .. } | Type::BigDecimal => {
            let bytes = to_bytes(kind, json)?;
            match kind.fixed() {
                Some(fixed) => out.extend((bytes.len() == fixed.size).then_some(bytes)?),
                None => write_bytes(&bytes, out),
            }
        }
        _ => write_count(kind, number::integer(json.0)?.into(), out)?,
    }
    Some(())
}

/// Appends an integer, if it fits the `int` or `long` that `kind` is stored as.
fn write_count(kind: &Type, count: i128, out: &mut Vec<u8>) -> Option<()> {
    let fits = kind.base() == "long" || i32::try_from(count).is_ok();
    write_long(fits.then_some(count)?.try_into().ok()?, out);
    Some(())
}

/// Appends a date or a time, rounded down to the unit of `kind`. The error is a phrase to put after
/// the value.
pub(crate) fn write_time(
    kind: &Type,
    text: &str,
    times: TimeReader<'_>,
    out: &mut Vec<u8>,
) -> Result<(), String> {
    let unit = kind.time_unit();
    write_time_as_read(kind, text, TimeReader { column_unit: unit.as_ref(), ..times }, out)
}

/// Like [`write_time`], but the unit of `kind` says nothing about what a number in `text` counts.
pub(crate) fn write_time_as_read(
    kind: &Type,
    text: &str,
    times: TimeReader<'_>,
    out: &mut Vec<u8>,
) -> Result<(), String> {
    let count = match *kind {
        Type::Connect(time) => return write_time(&time.logical, text, times, out),
        Type::Time(unit) => times.time_of_day(text)? / unit.nanos(),
        Type::Timestamp { unit, is_local: true } => times.local(text)?.div_euclid(unit.nanos()),
        Type::Timestamp { unit, is_local: false } => times.instant(text)?.div_euclid(unit.nanos()),
        _ => times.date(text)?,
    };
    write_count(kind, count, out).ok_or_else(|| "is beyond the range of its type".to_owned())
}

/// Returns the content of a `bytes`, a `fixed` or a decimal, without a length in front.
fn to_bytes(kind: &Type, json: JsonField<'_>) -> Option<Vec<u8>> {
    let decimal = || number::decimal(&json.text()?);
    match kind {
        Type::Decimal { precision, scale, fixed } => {
            let exact = decimal()?;
            let scaled =
                Some(exact.with_scale((*scale).into())).filter(|scaled| *scaled == exact)?;
            let fits = scaled.digits() <= u64::from(*precision);
            let mut bytes = fits.then(|| scaled.into_bigint_and_scale().0.to_signed_bytes_be())?;
            let padding = fixed.as_ref().map_or(0, |fixed| fixed.size.saturating_sub(bytes.len()));
            let sign = if bytes[0] >= 0x80 { 0xff } else { 0 };
            bytes.splice(..0, std::iter::repeat_n(sign, padding));
            Some(bytes)
        }
        Type::BigDecimal => {
            let (digits, scale) = decimal()?.into_bigint_and_scale();
            let mut bytes = Vec::new();
            write_bytes(&digits.to_signed_bytes_be(), &mut bytes);
            write_long(scale, &mut bytes);
            Some(bytes)
        }
        _ if json.is_string() => BASE64_STANDARD.decode(&*json.text()?).ok(),
        _ => serde_json::from_str(json.0).ok(),
    }
}
