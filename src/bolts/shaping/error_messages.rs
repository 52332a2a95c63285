//! Builds the message for a CEL expression that has failed on a record. `Expression::evaluate` is the
//! caller, and rejects the record with this message.
//!
//! CEL's own errors quote their operands, which may be secrets from the settings or derive from
//! masked fields. So this module describes what failed in its own words, and quotes the values only
//! of fields that `[shape]` neither masks nor drops.

use cel::ExecutionError;

use super::functions::kind;
use super::inputs::{ExpressionInputs, field_key};
use crate::records::fields::FieldRules;
use crate::records::json::{JsonField, JsonValue};

const MAX_QUOTED_FIELDS: usize = 4;

/// Returns the message for an evaluation error. `found` has the record's value for each of
/// `inputs.fields`.
pub(super) fn explain(
    error: &ExecutionError,
    inputs: &ExpressionInputs,
    found: &[Option<JsonField<'_>>],
    rules: &FieldRules,
) -> String {
    if let ExecutionError::NoSuchKey(key) = error {
        let own = (0..).zip(&inputs.fields).find(|(index, _)| field_key(*index) == **key);
        let path = own.and_then(|(_, field)| field.path.as_ref()).map(ToString::to_string);
        if let Some(name) = path.or(inputs.selected.iter().find(|name| **name == **key).cloned()) {
            return format!("there is no field `{name}`; ask with has() if it may be absent");
        }
    }
    with_fields(what_failed(error), inputs, found, rules)
}

/// Returns `why`, followed by the values of the first few fields that the expression has read.
pub(super) fn with_fields(
    why: String,
    inputs: &ExpressionInputs,
    found: &[Option<JsonField<'_>>],
    rules: &FieldRules,
) -> String {
    let mut quoted: Vec<String> = Vec::new();
    for (field, value) in inputs.fields.iter().zip(found) {
        let Some(path) = &field.path else { continue };
        let Some(value) = *value else { continue };
        let quote = match rules.is_hidden(path.names()) {
            true => format!("`record.{path}` is masked or dropped"),
            false => format!("`record.{path}` is {}", JsonValue::Json(value)),
        };
        if quoted.len() < MAX_QUOTED_FIELDS && !quoted.contains(&quote) {
            quoted.push(quote);
        }
    }
    if quoted.is_empty() { why } else { format!("{why}, where {}", quoted.join(" and ")) }
}

/// Describes an error without quoting any value.
fn what_failed(error: &ExecutionError) -> String {
    use ExecutionError as E;
    match error {
        // `@` marks an error from `functions::failure`, whose message quotes no value.
        E::FunctionError { function, message } if function == "@" => message.clone(),
        E::FunctionError { function, .. } if function == "matches" => {
            "the argument of matches() is not a valid regular expression".to_owned()
        }
        E::FunctionError { function, .. } if function == "duration" => {
            "duration() takes a text such as '1h30m'".to_owned()
        }
        E::FunctionError { function, message } => {
            // The message is cut at its first quotation mark, parenthesis or digit, since an
            // argument may follow.
            let cause = message
                .split(|c: char| c.is_ascii_digit() || "'\"`(".contains(c))
                .next()
                .unwrap_or_default();
            format!("{function}() fails: {}", cause.trim_end_matches([' ', ':', ',', '-']))
        }
        E::NoSuchKey(_) => "a map lacks the key that is asked for".to_owned(),
        E::NoSuchOverload(_) | E::InvalidArgumentCount { .. } => error.to_string(),
        E::UnexpectedType { .. } => "a function was given a value of the wrong type".to_owned(),
        E::UnsupportedBinaryOperator(operator, left, right) => {
            format!("`{}` does not work on {} and {}", symbol(operator), kind(left), kind(right))
        }
        E::ValuesNotComparable(left, right) => {
            format!("{} cannot be compared with {}", kind(left), kind(right))
        }
        E::DivisionByZero(_) | E::RemainderByZero(_) => "the expression divides by zero".to_owned(),
        E::Overflow(operator, ..) => {
            format!("the result of `{}` is out of range", symbol(operator))
        }
        E::IndexOutOfBounds(_) => "a list index is out of range".to_owned(),
        E::DuplicateKey(_) => "a map has a key twice".to_owned(),
        E::UnsupportedKeyType(key) => format!("{} cannot be the key of a map", kind(key)),
        E::UnsupportedIndex(index, value) => {
            format!("{} cannot be an index of {}", kind(index), kind(value))
        }
        E::NotSupportedAsMethod { method, target } => format!("{} has no {method}()", kind(target)),
        E::UnsupportedTargetType { target } => format!("a function does not take {}", kind(target)),
        _ => "CEL cannot evaluate the expression".to_owned(),
    }
}

/// Returns the symbol for CEL's name of an operator.
fn symbol(operator: &str) -> &str {
    match operator {
        "add" => "+",
        "sub" => "-",
        "mul" => "*",
        "div" => "/",
        "rem" => "%",
        other => other,
    }
}
