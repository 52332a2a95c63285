//! Exact arithmetic in expressions. CEL has only 64-bit integers and doubles, which would round
//! amounts and long ids. So a record's other numbers are passed as [`Decimal`]s, and `rewrite`
//! replaces the operators with the internal functions in `functions`, which call this module.
//!
//! A number from a record that has more digits than a double holds is never rounded: an operation
//! that would round it fails. Results from shorter numbers may be rounded, as in `1.0 / 3.0`.

use std::cmp::Ordering;
use std::sync::Arc;

use bigdecimal::{BigDecimal, Zero};
use cel::Value;
use cel::objects::Opaque;

use super::values::downcast;
use crate::records::json::number;

pub(super) const TOO_PRECISE: &str =
    "a number has more digits than a double holds, and is not rounded";
const TOO_LONG: &str = "a number has over 4096 digits";

/// A number that keeps its original digits.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Decimal {
    pub text: String,
    /// Whether rounding the number to a double is acceptable: it is a literal of the expression, or
    /// was computed only from such literals and from numbers that a double holds.
    may_round: bool,
}

impl Opaque for Decimal {
    fn runtime_type_name(&self) -> &str {
        "decimal"
    }
}

impl Decimal {
    pub fn of(value: &Value) -> Option<&Self> {
        downcast(value)
    }

    /// Returns the number as a double, or `None` if that would lose a digit of the record.
    pub fn to_double(&self) -> Option<f64> {
        let double: f64 = self.text.parse().ok().filter(|double: &f64| double.is_finite())?;
        (self.may_round || double_holds(double, &self.text)).then_some(double)
    }
}

/// Whether `double`, printed with as many digits as `text` has, equals `text`. So
/// `0.10000000000000001` counts as held.
pub(super) fn double_holds(double: f64, text: &str) -> bool {
    let Some(exact) = number::decimal(text).map(|exact| exact.normalized()) else { return false };
    let digits = exact.digits() as usize;
    number::decimal(&format!("{double:.*e}", digits - 1)).is_some_and(|printed| printed == exact)
}

/// Wraps digits as a CEL value. `may_round` is the field of that name in `Decimal`.
pub(super) fn decimal(text: impl Into<String>, may_round: bool) -> Value {
    Value::Opaque(Arc::new(Decimal { text: text.into(), may_round }))
}

/// Converts a JSON number to a CEL integer if it fits, or else to a [`Decimal`].
pub(super) fn from_json(text: &str) -> Value {
    let whole = text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::UInt));
    whole.unwrap_or_else(|_| decimal(text, false))
}

/// An operand of arithmetic or of a comparison.
struct ExactNumber {
    value: BigDecimal,
    /// Whether the number is written without a point or an exponent, as an `int` is.
    is_whole: bool,
}

/// Returns the exact value of a number, or `None` if `value` is not a finite number.
fn exact(value: &Value) -> Result<Option<ExactNumber>, String> {
    let parsed = |text: &str| number::decimal(text).ok_or(TOO_LONG);
    Ok(Some(match value {
        Value::Int(whole) => ExactNumber { value: (*whole).into(), is_whole: true },
        Value::UInt(whole) => ExactNumber { value: (*whole).into(), is_whole: true },
        Value::Float(double) if double.is_finite() => {
            ExactNumber { value: parsed(&format!("{double:e}"))?, is_whole: false }
        }
        _ if let Some(Decimal { text, .. }) = Decimal::of(value) => {
            ExactNumber { value: parsed(text)?, is_whole: !text.contains(['.', 'e', 'E']) }
        }
        _ => return Ok(None),
    }))
}

/// Whether a double holds the value, so that a result computed from it may be rounded.
fn may_round(value: &Value) -> bool {
    match value {
        Value::Int(whole) => whole.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS,
        Value::UInt(whole) => *whole <= 1 << f64::MANTISSA_DIGITS,
        _ => Decimal::of(value).is_none_or(|decimal| decimal.to_double().is_some()),
    }
}

fn whole(value: &BigDecimal) -> Value {
    from_json(&value.with_scale(0).to_plain_string())
}

/// Returns a double if one prints as exactly `value`, or else a [`Decimal`].
fn fraction(value: &BigDecimal, may_round: bool) -> Value {
    let value = value.normalized();
    let text = value.with_scale(value.fractional_digit_count().max(1)).to_plain_string();
    let prints_the_same = |double: &f64| {
        number::decimal(&format!("{double:e}")).is_some_and(|printed| printed == value)
    };
    text.parse().ok().filter(prints_the_same).map_or_else(|| decimal(text, may_round), Value::Float)
}

/// Converts equal numbers to the same form, so that CEL's own `==` is exact. Returns `None` if
/// `value` needs no conversion: it is an `int`, or not a finite number.
pub(super) fn canonical(value: &Value) -> Result<Option<Value>, String> {
    if matches!(value, Value::Int(_)) {
        return Ok(None);
    }
    let Some(ExactNumber { value, .. }) = exact(value)? else { return Ok(None) };
    Ok(Some(if value.is_integer() { whole(&value) } else { fraction(&value, false) }))
}

/// Compares two numbers exactly. Returns `None` unless both are finite numbers.
pub(super) fn compare(left: &Value, right: &Value) -> Result<Option<Ordering>, String> {
    if let (Value::Int(left), Value::Int(right)) = (left, right) {
        return Ok(Some(left.cmp(right)));
    }
    Ok(exact(left)?.zip(exact(right)?).map(|(left, right)| left.value.cmp(&right.value)))
}

/// Computes `double(value)` for a number or its text, and keeps all digits. Returns `None` for any
/// other value.
pub(super) fn as_fraction(value: &Value) -> Result<Option<Value>, String> {
    Ok(match value {
        Value::String(text) => number::decimal(text).map(|parsed| fraction(&parsed, false)),
        _ => exact(value)?
            .map(|own| fraction(&own.value, Decimal::of(value).is_some_and(|own| own.may_round))),
    })
}

/// Applies one of `+ - * / %` exactly. Returns `None` if CEL's own operator should be used: for two
/// integers of one type, or for operands that are not numbers.
pub(super) fn compute(
    operator: &str,
    left: &Value,
    right: &Value,
) -> Result<Option<Value>, String> {
    if matches!((left, right), (Value::Int(_), Value::Int(_)) | (Value::UInt(_), Value::UInt(_))) {
        return Ok(None);
    }
    let Some((one, other)) = exact(left)?.zip(exact(right)?) else { return Ok(None) };
    let is_whole = one.is_whole && other.is_whole;
    let may_round = may_round(left) && may_round(right);
    let result = match operator {
        "+" => one.value + other.value,
        "-" => one.value - other.value,
        "*" => one.value * other.value,
        _ if other.value.is_zero() => return Err("the expression divides by zero".to_owned()),
        "%" => one.value % other.value,
        _ if is_whole => (&one.value - &one.value % &other.value) / &other.value,
        // This is refused because the same expression would drop the remainder for a record whose
        // number happens to be whole.
        _ if other.is_whole => {
            return Err(
                "the expression divides a fraction by an int; write `2.0` for `2`, or double(...)"
                    .to_owned(),
            );
        }
        _ => return divide(&one.value, &other.value, may_round).map(Some),
    };
    Ok(Some(if is_whole { whole(&result) } else { fraction(&result, may_round) }))
}

/// Divides exactly if possible. A quotient that does not terminate, such as a third, becomes the
/// nearest double if `may_round` allows it.
fn divide(dividend: &BigDecimal, divisor: &BigDecimal, may_round: bool) -> Result<Value, String> {
    let quotient = dividend / divisor;
    if &quotient * divisor == *dividend {
        return Ok(fraction(&quotient, may_round));
    }
    let nearest = quotient.to_scientific_notation().parse().ok().filter(|_| may_round);
    Ok(Value::Float(nearest.ok_or(TOO_PRECISE)?))
}
