//! What an expression's error says. CEL's own errors quote operands, which may be secrets from the settings
//! or stem from masked fields. So this tells what has failed, and quotes only the record's visible fields.

use cel::ExecutionError;

use super::functions::kind;
use super::inputs::{ExpressionInputs, field_key};
use crate::records::fields::FieldRules;
use crate::records::json::{JsonField, JsonValue};

const MAX_QUOTED_FIELDS: usize = 4;

/// `found` has the value of each of the fields that the expression uses.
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

/// `why`, and then the values that the expression has read.
pub(super) fn with_fields(
    why: String,
    inputs: &ExpressionInputs,
    found: &[Option<JsonField<'_>>],
    rules: &FieldRules,
) -> String {
    let mut quoted: Vec<String> = Vec::new();
    for (path, value) in
        inputs.fields.iter().zip(found).filter_map(|(field, value)| field.path.as_ref().zip(*value))
    {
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

fn what_failed(error: &ExecutionError) -> String {
    use ExecutionError as E;
    match error {
        E::FunctionError { function, message } if function == "@" => message.clone(),
        E::FunctionError { function, .. } if function == "matches" => {
            "matches() has no valid regular expression".to_owned()
        }
        E::FunctionError { function, .. } if function == "duration" => {
            "duration() takes a text such as '1h30m'".to_owned()
        }
        E::FunctionError { function, message } => {
            // A quote or a number in the message would be one of its arguments.
            let cause = message
                .split(|c: char| c.is_ascii_digit() || "'\"`(".contains(c))
                .next()
                .unwrap_or_default();
            format!("{function}() fails: {}", cause.trim_end_matches([' ', ':', ',', '-']))
        }
        E::NoSuchKey(_) => "a map lacks the key that is asked for".to_owned(),
        E::NoSuchOverload(_) | E::InvalidArgumentCount { .. } => error.to_string(),
        E::UnexpectedType { .. } => "a function has got a value of the wrong type".to_owned(),
        E::UnsupportedBinaryOperator(operator, left, right) => {
            format!("`{}` does not work on {} and {}", symbol(operator), kind(left), kind(right))
        }
        E::ValuesNotComparable(left, right) => {
            format!("it cannot compare {} with {}", kind(left), kind(right))
        }
        E::DivisionByZero(_) | E::RemainderByZero(_) => "it divides by zero".to_owned(),
        E::Overflow(operator, ..) => {
            format!("the result of `{}` is out of range", symbol(operator))
        }
        E::IndexOutOfBounds(_) => "an index is beyond its list".to_owned(),
        E::DuplicateKey(_) => "a map has a key twice".to_owned(),
        E::UnsupportedKeyType(key) => format!("{} cannot be the key of a map", kind(key)),
        E::UnsupportedIndex(index, value) => {
            format!("{} is no index of {}", kind(index), kind(value))
        }
        E::NotSupportedAsMethod { method, target } => format!("{} has no {method}()", kind(target)),
        E::UnsupportedTargetType { target } => format!("a function does not take {}", kind(target)),
        _ => "CEL cannot evaluate it".to_owned(),
    }
}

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
