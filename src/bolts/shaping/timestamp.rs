//! Implements `timestamp()` in expressions. It replaces CEL's own function, so that an expression
//! parses a time with the same formats and time zone as the sinks.
//!
//! The user writes one argument, and [`rewrite`](super::rewrite) adds the other two. For example,
//! `timestamp(record.at)` becomes `@timestamp(@fields.@0, "at", @times)`. The path `"at"` selects
//! the field's entry in `times.formats`, and `@times` is the [`TimeContext`] of the record.

use std::sync::Arc;

use cel::Value;
use cel::objects::Opaque;

use super::functions::{CelResult, failure, kind};
use super::numbers::Decimal;
use super::values::downcast;
use crate::records::avro::Schema;
use crate::records::fields::FieldRules;
use crate::records::json::time;
use crate::records::json::time::{DeclaredUnits, SECOND, TimeReader};

/// Separates the paths in the `fields` argument of [`timestamp`].
pub(super) const FIELD_SEPARATOR: &str = "\0";

/// What `timestamp` needs to read the times of one record.
pub(super) struct TimeContext {
    pub rules: Arc<FieldRules>,
    /// The record's schema, if it is Avro.
    pub schema: Option<Arc<Schema>>,
    /// The timestamp of the record's message, which decides between the meanings of a number. For
    /// example, 2024050613 could be an hour in 2024 or seconds in 2034. It is accepted as seconds
    /// only if that time is close to the message's.
    pub message_ms: Option<i64>,
}

impl std::fmt::Debug for TimeContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("TimeContext")
    }
}

impl PartialEq for TimeContext {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for TimeContext {}

impl Opaque for TimeContext {
    fn runtime_type_name(&self) -> &str {
        "time_context"
    }
}

/// Parses `value` as a time. `fields` has the dotted paths that the value may come from, and is
/// empty for a computed value. `context` is a [`TimeContext`].
///
/// The result has the offset of the topology's zone, so `getHours()` and similar functions return
/// local time.
pub(super) fn timestamp(value: Value, fields: Arc<String>, context: Value) -> CelResult {
    let TimeContext { rules, schema, message_ms } =
        downcast(&context).ok_or_else(|| failure("timestamp() was called without a record"))?;
    let text = match &value {
        Value::Timestamp(time) => time.to_rfc3339(),
        Value::String(text) => text.to_string(),
        Value::Int(count) => count.to_string(),
        Value::UInt(count) => count.to_string(),
        Value::Float(count) => count.to_string(),
        _ if let Some(decimal) = Decimal::of(&value) => decimal.text.clone(),
        _ => {
            return Err(failure(format!(
                "timestamp() takes a text or a number, not {}",
                kind(&value)
            )));
        }
    };
    let schema = schema.as_deref().map(|schema| schema as &dyn DeclaredUnits);
    let reader = TimeReader { schema, message_ms: *message_ms, ..rules.times.reader() };

    // The value is parsed in the format of each field that it may come from, and all must agree.
    let instants = fields.split(FIELD_SEPARATOR).map(|field| reader.at(&field).instant(&text));
    let instants: Vec<i128> = instants
        .collect::<Result<_, _>>()
        .map_err(|why| failure(format!("the argument of timestamp() {why}")))?;
    let instant = instants[0];
    if instants.iter().any(|other| *other != instant) {
        return Err(failure(
            "the argument of timestamp() may come from fields of different formats; write timestamp() around each",
        ));
    }

    // The result is built from RFC 3339 text, which has no seconds in an offset.
    let minutes = rules.times.offset_at(instant) / (60 * SECOND);
    let sign = if minutes < 0 { '-' } else { '+' };
    let out_of_range = || failure("the time is out of range");
    let local = time::civil(instant + minutes * 60 * SECOND).ok_or_else(out_of_range)?;
    let rfc_3339 = format!("{local}{sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60);
    let timestamp = rfc_3339.parse().map_err(|_| out_of_range())?;
    Ok(Value::Timestamp(timestamp))
}
