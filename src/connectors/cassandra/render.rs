//! Renders a CQL value as JSON, in a form that [`convert`](super::convert) reads back. `local`
//! prints its tables with it, and `row` identifies keys with it during a replay.
//!
//! Sets and maps are sorted, so their text does not depend on the order of their items. Nothing that
//! is rendered here is sent to Cassandra.

use std::collections::BTreeMap;

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use jiff::civil::{Date, Time};
use jiff::{SignedDuration, Timestamp};
use scylla::value::CqlValue;

use super::convert::EPOCH_DAY;

pub(super) fn string(text: impl ToString) -> String {
    serde_json::Value::String(text.to_string()).to_string()
}

pub(super) fn object<'a>(members: impl Iterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let member = |(name, value): (&str, Option<&str>)| {
        format!("{}:{}", string(name), value.unwrap_or("null"))
    };
    format!("{{{}}}", members.map(member).collect::<Vec<_>>().join(","))
}

fn array(elements: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", elements.into_iter().collect::<Vec<_>>().join(","))
}

/// Renders a float. JSON has no NaN or infinity, so those become strings.
fn float(number: impl serde::Serialize + ToString) -> String {
    serde_json::to_string(&number)
        .ok()
        .filter(|json| json != "null")
        .unwrap_or_else(|| string(number))
}

/// Returns a sort key that orders numbers by value, and anything else by its text.
pub(super) fn order(json: &str) -> (Option<BigDecimal>, String) {
    (json.parse().ok(), json.to_owned())
}

pub(super) fn render(value: &CqlValue) -> String {
    match value {
        CqlValue::Ascii(text) | CqlValue::Text(text) => string(text),
        CqlValue::Boolean(flag) => flag.to_string(),
        CqlValue::Blob(bytes) => {
            format!("\"0x{}\"", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
        }
        CqlValue::TinyInt(number) => number.to_string(),
        CqlValue::SmallInt(number) => number.to_string(),
        CqlValue::Int(number) => number.to_string(),
        CqlValue::BigInt(number) => number.to_string(),
        CqlValue::Counter(counter) => counter.0.to_string(),
        CqlValue::Float(number) => float(number),
        CqlValue::Double(number) => float(number),
        CqlValue::Varint(number) => {
            BigInt::from_signed_bytes_be(number.as_signed_bytes_be_slice()).to_string()
        }
        CqlValue::Decimal(number) => {
            let (digits, scale) = number.as_signed_be_bytes_slice_and_exponent();
            // Without the change of scale, `0e3` would print as `0000`, which is not JSON.
            let number = BigDecimal::new(BigInt::from_signed_bytes_be(digits), scale.into());
            number.with_scale(scale.max(0).into()).to_plain_string()
        }
        CqlValue::Timestamp(time) => {
            Timestamp::from_millisecond(time.0).map_or(time.0.to_string(), string)
        }
        CqlValue::Date(date) => {
            let days = SignedDuration::from_hours((i64::from(date.0) - EPOCH_DAY) * 24);
            string(Date::constant(1970, 1, 1).saturating_add(days))
        }
        CqlValue::Time(time) => {
            string(Time::midnight().wrapping_add(SignedDuration::from_nanos(time.0)))
        }
        CqlValue::Duration(span) => {
            let sign =
                if span.months < 0 || span.days < 0 || span.nanoseconds < 0 { "-" } else { "" };
            let months = span.months.unsigned_abs();
            let days = span.days.unsigned_abs();
            string(format!("{sign}{months}mo{days}d{}ns", span.nanoseconds.unsigned_abs()))
        }
        CqlValue::Inet(address) => string(address),
        CqlValue::Uuid(uuid) => string(uuid),
        CqlValue::Timeuuid(uuid) => string(uuid),
        CqlValue::List(all) | CqlValue::Vector(all) => array(all.iter().map(render)),
        CqlValue::Set(all) => {
            let sorted: BTreeMap<_, _> =
                all.iter().map(render).map(|json| (order(&json), json)).collect();
            array(sorted.into_values())
        }
        CqlValue::Tuple(all) => {
            array(all.iter().map(|part| part.as_ref().map_or("null".into(), render)))
        }
        CqlValue::Map(all) => {
            let sorted: BTreeMap<_, _> =
                all.iter().map(|(key, value)| (order(&render(key)), render(value))).collect();
            let entries: Vec<(String, String)> = sorted
                .into_iter()
                .map(|((_, key), value)| (serde_json::from_str(&key).unwrap_or(key), value))
                .collect();
            object(entries.iter().map(|(key, value)| (&**key, Some(&**value))))
        }
        CqlValue::UserDefinedType { fields, .. } => {
            let values: Vec<_> =
                fields.iter().map(|(_, value)| value.as_ref().map(render)).collect();
            object(fields.iter().zip(&values).map(|((name, _), value)| (&**name, value.as_deref())))
        }
        _ => "null".to_owned(),
    }
}
