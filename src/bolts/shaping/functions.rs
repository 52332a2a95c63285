//! The functions that expressions can call: CEL's own, `sha256`, and the internal functions that
//! [`rewrite`](super::rewrite) inserts. Internal names begin with `@`, which a user's expression
//! cannot spell. Each constant below names the Rust function of the same name. `expression` evaluates
//! in the scope `FUNCTIONS`.
//!
//! Most internal functions convert this crate's own values for CEL: a `Decimal`, which is a number
//! with its original digits, and a map with a `VISIBLE_FORM` entry, which holds a copy of the map
//! with its masks and drops applied.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::objects::{Key, Map};
use cel::{Context, Env, ExecutionError, Value, extensions};

use super::numbers::{self, Decimal, TOO_PRECISE};
use super::timestamp::timestamp;
use super::values::{NotText, VISIBLE_FORM};
use crate::records::json::names::is_same_name;

pub(super) const IN_ORDER: &str = "@in_order";
pub(super) const WITH_NAME: &str = "@with_name";
pub(super) const PLAIN: &str = "@plain";
pub(super) const SORTABLE: &str = "@sortable";
pub(super) const AS_DOUBLE: &str = "@as_double";
pub(super) const VISIBLE: &str = "@visible";
pub(super) const NEGATED: &str = "@negated";
pub(super) const CANONICAL: &str = "@canonical";
pub(super) const COMPARE: &str = "@compare";
pub(super) const COMPUTE: &str = "@compute";
pub(super) const LITERAL: &str = "@literal";
pub(super) const DOUBLE: &str = "@double";
pub(super) const FOR_STRING: &str = "@for_string";
pub(super) const TIMESTAMP: &str = "@timestamp";

/// The result of a function in an expression.
pub(super) type CelResult = Result<Value, ExecutionError>;

/// CEL's standard library with its extensions for strings, lists and math.
pub(super) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    let all: [fn(&mut Env) -> _; 3] = [extensions::strings, extensions::lists, extensions::math];
    // Adding fails only for a name that is declared twice, which the tests would catch.
    for extension in all {
        _ = env.add_extension(extension);
    }
    Arc::new(env)
});

/// The root scope of every evaluation, which has all functions.
pub(super) static FUNCTIONS: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut context = Context::with_env(ENV.clone());
    // Adding fails only for a name that is declared twice, which the tests would catch.
    let _results = [
        context.add_function("sha256", sha256),
        context.add_function(IN_ORDER, in_order),
        context.add_function(WITH_NAME, with_name),
        context.add_function(PLAIN, plain),
        context.add_function(SORTABLE, sortable),
        context.add_function(AS_DOUBLE, as_double),
        context.add_function(VISIBLE, visible),
        context.add_function(NEGATED, negated),
        context.add_function(CANONICAL, canonical),
        context.add_function(COMPARE, compare),
        context.add_function(COMPUTE, compute),
        context.add_function(LITERAL, literal),
        context.add_function(DOUBLE, double),
        context.add_function(FOR_STRING, for_string),
        context.add_function(TIMESTAMP, timestamp),
    ];
    context
});

/// Creates an error that is shown as it is. `why` must not quote any value, which could be masked
/// or secret.
pub(super) fn failure(why: impl ToString) -> ExecutionError {
    ExecutionError::function_error("@", why)
}

/// Returns the SHA-256 hash of a string or bytes, in hexadecimal.
fn sha256(value: Value) -> CelResult {
    let bytes = match &value {
        Value::String(text) => text.as_bytes(),
        Value::Bytes(bytes) => bytes,
        other => {
            return Err(failure(format!(
                "sha256() takes a text or bytes, not {}; write string(...) around it",
                kind(other)
            )));
        }
    };
    let hash = openssl::sha::sha256(bytes);
    let digits = String::from_iter(hash.iter().map(|byte| format!("{byte:02x}")));
    Ok(digits.into())
}

/// Replaces a map with its sorted keys, so that a macro such as `map` has the same result on a
/// replay. Any other value is returned unchanged.
fn in_order(range: Value) -> CelResult {
    let Value::Map(map) = range else { return Ok(range) };
    let mut keys = Vec::from_iter(map.map.keys().filter(|&key| *key != VISIBLE_FORM));
    keys.sort();
    Ok(Value::List(Vec::from_iter(keys.into_iter().map(Value::from)).into()))
}

/// Makes the lookup of `name` ignore letter case. If a map has `name` only in another case, returns
/// a map with that entry under `name`. Any other value is returned unchanged.
fn with_name(value: Value, name: Arc<String>) -> CelResult {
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

/// What [`replace_within`] does with the [`VISIBLE_FORM`] entry of a map.
#[derive(Clone, Copy, PartialEq)]
enum VisibleForm {
    Keep,
    Remove,
    /// The visible form replaces the whole map.
    Use,
}

/// Applies `replace` to each scalar in `value`, through lists and maps. A scalar for which it
/// returns `None` is kept.
fn replace_within(
    value: &Value,
    form: VisibleForm,
    replace: fn(&Value) -> Result<Option<Value>, String>,
) -> CelResult {
    let inner = |value| replace_within(value, form, replace);
    Ok(match value {
        Value::List(items) => {
            Value::List(items.iter().map(inner).collect::<Result<Vec<_>, _>>()?.into())
        }
        Value::Map(Map { map })
            if form == VisibleForm::Use
                && let Some(visible) = map.get(&VISIBLE_FORM) =>
        {
            inner(visible)?
        }
        Value::Map(Map { map }) => {
            let entries =
                map.iter().filter(|(key, _)| form == VisibleForm::Keep || **key != VISIBLE_FORM);
            let entries = entries.map(|(key, value)| Ok((key.clone(), inner(value)?)));
            Value::Map(Map { map: Arc::new(entries.collect::<Result<_, ExecutionError>>()?) })
        }
        _ if let Some(binary) = NotText::of(value) => Value::Bytes(binary.bytes.clone()),
        _ => replace(value).map_err(failure)?.unwrap_or_else(|| value.clone()),
    })
}

fn decimal_to_double(value: &Value) -> Result<Option<Value>, String> {
    Decimal::of(value)
        .map(|decimal| Ok(Value::Float(decimal.to_double().ok_or(TOO_PRECISE)?)))
        .transpose()
}

/// Converts a value to CEL's own types, so that CEL's own functions accept it.
fn plain(value: Value) -> CelResult {
    replace_within(&value, VisibleForm::Keep, decimal_to_double)
}

/// Like [`plain`], and also hides the masked members of maps. The arguments of `format` go through
/// it, since `format` prints them.
fn visible(value: Value) -> CelResult {
    replace_within(&value, VisibleForm::Use, decimal_to_double)
}

/// Converts a value so that equal numbers have the same form, for `==`, `in` and `size`.
fn canonical(value: Value) -> CelResult {
    replace_within(&value, VisibleForm::Remove, numbers::canonical)
}

/// Converts any number to a double, for the functions that take only doubles.
fn as_double(value: Value) -> CelResult {
    plain(if matches!(value, Value::Int(_) | Value::UInt(_)) { double(value)? } else { value })
}

/// Converts the integers in a list to doubles if the list has any double, since CEL sorts only
/// items of one type.
fn sortable(list: Value) -> CelResult {
    match plain(list)? {
        Value::List(items) if items.iter().any(|item| matches!(item, Value::Float(_))) => {
            Ok(Value::List(
                items.iter().cloned().map(as_double).collect::<Result<Vec<_>, _>>()?.into(),
            ))
        }
        other => Ok(other),
    }
}

fn negated(value: Value) -> CelResult {
    match value {
        Value::Float(double) => Ok(Value::Float(-double)),
        Value::Duration(duration) => Ok(Value::Duration(-duration)),
        number => compute("-".to_owned().into(), Value::Int(0), number),
    }
}

/// Returns -1, 0 or 1 if `left` is less than, equal to or greater than `right`. Numbers are
/// compared exactly.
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
        .ok_or_else(|| failure(format!("{} cannot be compared with {}", kind(&left), kind(&right))))
}

/// Applies one of `+ - * / %`: exactly for numbers, and by CEL's rules for other values.
fn compute(operator: Arc<String>, left: Value, right: Value) -> CelResult {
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

/// Returns the exact value of a number in the expression's text that has more digits than a double
/// holds.
fn literal(text: Arc<String>) -> CelResult {
    // `true` is `may_round`: unlike a number from a record, a literal may be rounded to a double.
    Ok(numbers::decimal(text.as_str(), true))
}

/// Replaces CEL's `double()`, and keeps all digits.
fn double(value: Value) -> CelResult {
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

/// Prepares the argument of `string()`, so that a number from a record keeps its original digits.
fn for_string(value: Value) -> CelResult {
    match (Decimal::of(&value), NotText::of(&value)) {
        (Some(decimal), _) => Ok(decimal.text.as_str().into()),
        (_, Some(binary)) => Err(failure(binary.error_message())),
        _ => Ok(value),
    }
}

/// Returns the name of a value's type with its article, such as "an int", for an error message.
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
