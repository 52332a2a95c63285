//! Numbers from their text, exactly or not at all.

use std::fmt::Display;
use std::str::FromStr;

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;

/// The most digits in a number, so that a huge exponent cannot exhaust memory or time.
pub(crate) const MAX_DIGITS: u32 = 4096;

pub(crate) fn decimal(text: &str) -> Option<BigDecimal> {
    let is_short = text.len() <= MAX_DIGITS as usize && !text.contains('_');
    let number = is_short.then(|| text.parse::<BigDecimal>().ok())??;
    (number.fractional_digit_count().unsigned_abs() <= MAX_DIGITS.into()).then_some(number)
}

pub(crate) fn big_integer(text: &str) -> Option<BigInt> {
    let number = decimal(text)?;
    let whole = number.with_scale(0);
    (whole == number).then(|| whole.into_bigint_and_scale().0)
}

/// Also `7.0` and `1e3`.
pub(crate) fn integer(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| big_integer(text)?.try_into().ok())
}

/// A fraction takes the nearest value, as it must. A whole number has to read back the same.
pub(crate) fn float<F: FromStr + Display + Into<f64> + Copy>(text: &str) -> Option<F> {
    let number: F = text.parse().ok()?;
    let mantissa = text.split(['e', 'E']).next()?;
    let size = number.into().abs();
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
