//! What expressions can call, and the functions that [`rewrite`](super::rewrite) puts in their place.
//! No expression can spell a name that begins with `@`.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::objects::{Key, Map, Opaque};
use cel::{Context, Env, ExecutionError, Value, extensions};

use super::numbers::{self, Decimal, TOO_PRECISE};
use super::values::NotText;
use crate::avro::Schema;
use crate::fields::FieldRules;
use crate::json::names::is_same_name;
use crate::json::time::{self, DeclaredUnits, SECOND, TimeReader};

pub(super) const IN_ORDER: &str = "@in_order";
pub(super) const WITH_NAME: &str = "@with_name";
pub(super) const PLAIN: &str = "@plain";
pub(super) const CANONICAL: &str = "@canonical";
pub(super) const COMPARE: &str = "@compare";
pub(super) const COMPUTE: &str = "@compute";
pub(super) const LITERAL: &str = "@literal";
pub(super) const DOUBLE: &str = "@double";
pub(super) const FOR_STRING: &str = "@for_string";
pub(super) const TIMESTAMP: &str = "@timestamp";

type Outcome = Result<Value, ExecutionError>;

pub(super) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    let all: [fn(&mut Env) -> _; 3] = [extensions::strings, extensions::lists, extensions::math];
    // Only a name that is declared twice fails, which a test would show.
    all.into_iter().for_each(|extension| drop(env.add_extension(extension)));
    Arc::new(env)
});

pub(super) static FUNCTIONS: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut context = Context::with_env(ENV.clone());
    drop([
        context.add_function("sha256", sha256),
        context.add_function(IN_ORDER, in_order),
        context.add_function(WITH_NAME, with_name),
        context.add_function(PLAIN, plain),
        context.add_function(CANONICAL, canonical),
        context.add_function(COMPARE, compare),
        context.add_function(COMPUTE, compute),
        context.add_function(LITERAL, literal),
        context.add_function(DOUBLE, double),
        context.add_function(FOR_STRING, for_string),
        context.add_function(TIMESTAMP, timestamp),
    ]);
    context
});

/// An error whose text quotes no value, and so can be shown as it is.
fn failure(why: impl ToString) -> ExecutionError {
    ExecutionError::function_error("@", why)
}

fn sha256(text: Arc<String>) -> String {
    openssl::sha::sha256(text.as_bytes()).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A map's keys sorted, so that a macro gives the same on a replay. Any other value stays as it is.
fn in_order(range: Value) -> Outcome {
    let Value::Map(map) = range else { return Ok(range) };
    let mut keys = Vec::from_iter(map.map.keys());
    keys.sort();
    Ok(Value::List(Vec::from_iter(keys.into_iter().map(Value::from)).into()))
}

/// If a map has `name` only in another letter case, a map that has it as it is spelt.
fn with_name(value: Value, name: Arc<String>) -> Outcome {
    let wanted = Key::String(name.clone());
    let Value::Map(Map { map }) = &value else { return Ok(value) };
    let alike =
        map.iter().filter(|(key, _)| matches!(key, Key::String(own) if is_same_name(own, &name)));
    Ok(match alike.max_by_key(|&(key, _)| key).filter(|_| !map.contains_key(&wanted)) {
        Some((_, found)) => {
            Value::Map(Map { map: Arc::new(HashMap::from([(wanted, found.clone())])) })
        }
        None => value,
    })
}

/// Replaces each value in lists and maps for which `replace` gives another.
fn replace_within(value: &Value, replace: fn(&Value) -> Result<Option<Value>, String>) -> Outcome {
    Ok(match value {
        Value::List(items) => Value::List(
            items
                .iter()
                .map(|item| replace_within(item, replace))
                .collect::<Result<Vec<_>, _>>()?
                .into(),
        ),
        Value::Map(Map { map }) => {
            let entries =
                map.iter().map(|(key, value)| Ok((key.clone(), replace_within(value, replace)?)));
            Value::Map(Map { map: Arc::new(entries.collect::<Result<_, ExecutionError>>()?) })
        }
        _ if let Some(binary) = NotText::of(value) => Value::Bytes(binary.bytes.clone()),
        _ => replace(value).map_err(failure)?.unwrap_or_else(|| value.clone()),
    })
}

/// A value in CEL's own types, for CEL's own functions.
fn plain(value: Value) -> Outcome {
    replace_within(&value, |value| {
        Decimal::of(value)
            .map(|decimal| Ok(Value::Float(decimal.to_double().ok_or(TOO_PRECISE)?)))
            .transpose()
    })
}

fn canonical(value: Value) -> Outcome {
    replace_within(&value, numbers::canonical)
}

/// Below, at or above 0, as `left` is to `right`.
fn compare(left: Value, right: Value) -> Result<i64, ExecutionError> {
    let order: Option<Ordering> = match numbers::compare(&left, &right).map_err(failure)? {
        None => match (plain(left.clone())?, plain(right.clone())?) {
            (Value::Bytes(left), Value::Bytes(right)) => Some(left.cmp(&right)),
            (Value::Null, _) => None,
            (left, right) => left.partial_cmp(&right),
        },
        order => order,
    };
    order
        .map(|order| order as i64)
        .ok_or_else(|| failure(format!("it cannot compare {} with {}", kind(&left), kind(&right))))
}

fn compute(operator: Arc<String>, left: Value, right: Value) -> Outcome {
    if let Some(result) = numbers::compute(&operator, &left, &right).map_err(failure)? {
        return Ok(result);
    }
    let (left, right) = match (left, right) {
        lists @ (Value::List(_), Value::List(_)) => lists,
        (left, right) => (plain(left)?, plain(right)?),
    };
    match (operator.as_str(), left, right) {
        ("+", Value::Bytes(left), Value::Bytes(right)) => Ok([&left[..], &right].concat().into()),
        ("+", left, right) => left + right,
        ("-", left, right) => left - right,
        ("*", left, right) => left * right,
        ("/", Value::Int(left), right @ Value::Float(_)) => Value::Float(left as f64) / right,
        ("/", left, right) => left / right,
        (_, left, right) => left % right,
    }
}

/// A number in an expression's own text that has more digits than a double.
fn literal(text: Arc<String>) -> Outcome {
    Ok(numbers::decimal(text.as_str(), true))
}

fn double(value: Value) -> Outcome {
    match (numbers::as_fraction(&value).map_err(failure)?, &value) {
        (Some(fraction), _) => Ok(fraction),
        (None, Value::Float(_)) => Ok(value),
        // NaN and the infinities.
        (None, Value::String(text))
            if let Ok(double) = text.parse::<f64>()
                && !text.contains(|c: char| c.is_ascii_digit()) =>
        {
            Ok(Value::Float(double))
        }
        _ => Err(failure(format!(
            "double() takes a number or its text, and this {} is neither",
            value.type_of()
        ))),
    }
}

/// The argument of `string`. A number from a record gives its own digits.
fn for_string(value: Value) -> Outcome {
    match (Decimal::of(&value), NotText::of(&value)) {
        (Some(decimal), _) => Ok(decimal.text.as_str().into()),
        (_, Some(binary)) => Err(failure(binary.refusal())),
        _ => Ok(value),
    }
}

/// A value's type with its article, for an error.
pub(super) fn kind(value: &Value) -> String {
    match value {
        Value::Null => "null".to_owned(),
        Value::Int(_) => "an int".to_owned(),
        Value::Bytes(_) => "bytes".to_owned(),
        _ if Decimal::of(value).is_some() => "a double".to_owned(),
        _ if NotText::of(value).is_some() => "bytes".to_owned(),
        Value::Opaque(_) => "an optional".to_owned(),
        _ => format!("a {}", value.type_of()),
    }
}

/// What `timestamp` needs to read the times of one record.
pub(super) struct TimeContext {
    pub rules: Arc<FieldRules>,
    pub schema: Option<Arc<Schema>>,
    pub sent_ms: Option<i64>,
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

/// `field` is the path that the value comes from, or empty. The result has the offset of the topology's
/// zone, by which `getHours()` and the like go.
fn timestamp(value: Value, field: Arc<String>, context: Value) -> Outcome {
    let context = if let Value::Opaque(context) = &context { context.downcast_ref() } else { None };
    let TimeContext { rules, schema, sent_ms } =
        context.ok_or_else(|| failure("it has no record"))?;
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
    let reader = TimeReader { schema, sent_ms: *sent_ms, field: &field, ..rules.times.reader() };
    let instant = reader
        .instant(&text)
        .map_err(|why| failure(format!("the argument of timestamp() {why}")))?;
    // RFC 3339 has no seconds in an offset.
    let minutes = rules.times.offset_at(instant) / (60 * SECOND);
    let sign = if minutes < 0 { '-' } else { '+' };
    let local = time::civil(instant + minutes * 60 * SECOND);
    let text = local
        .map(|local| format!("{local}{sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60));
    text.and_then(|text| text.parse().ok())
        .map(Value::Timestamp)
        .ok_or_else(|| failure("the time is out of range"))
}
