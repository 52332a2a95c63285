//! Parses the text of numbers for sinks, Avro and expressions. Each function returns `None` if the
//! number does not fit its type, and never wraps or truncates it. Only `float` rounds.

use std::fmt::Display;
use std::str::FromStr;

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;

/// The most digits in a number, so that a huge exponent cannot exhaust memory or time.
pub(crate) const MAX_DIGITS: u32 = 4096;

/// Parses a decimal number whose length and exponent are within [`MAX_DIGITS`].
pub(crate) fn decimal(text: &str) -> Option<BigDecimal> {
    if text.len() > MAX_DIGITS as usize || text.contains('_') {
        return None;
    }
    let number = text.parse::<BigDecimal>().ok()?;
    (number.fractional_digit_count().unsigned_abs() <= MAX_DIGITS.into()).then_some(number)
}

/// Parses a whole number of any size. It may be written with a point or an exponent.
pub(crate) fn big_integer(text: &str) -> Option<BigInt> {
    let number = decimal(text)?;
    let whole = number.with_scale(0);
    (whole == number).then(|| whole.into_bigint_and_scale().0)
}

/// Parses a whole number that fits 64 bits. `7.0` and `1e3` count as whole.
pub(crate) fn integer(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| big_integer(text)?.try_into().ok())
}

/// Parses an `f32` or an `f64`. A fraction is rounded to the nearest value. A whole number without
/// an exponent must print as the same digits again, so that an id is not changed. Overflow and
/// underflow are refused.
pub(crate) fn float<F: FromStr + Display + Into<f64> + Copy>(text: &str) -> Option<F> {
    let number: F = text.parse().ok()?;
    let mantissa = text.split(['e', 'E']).next()?;
    let size = number.into().abs();
    // Zero, NaN and the infinities need no further check.
    if !mantissa.contains(|c| ('1'..='9').contains(&c)) {
        return Some(number);
    }
    // Below 2^24, every whole number is exact.
    let whole = (size >= 16_777_216.0 && mantissa == text).then(|| big_integer(text)).flatten();
    let reads_back =
        |whole: String| whole == number.to_string() || whole == format!("{:.0}", number.into());
    (size.is_finite() && size > 0.0 && whole.is_none_or(|whole| reads_back(whole.to_string())))
        .then_some(number)
}
