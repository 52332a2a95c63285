//! Numbers that stand for times, in fields without a declared format. A number is read only if one
//! reading is likely.

use std::ops::Range;

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};

use super::format::{TICK, TICKS_BEFORE_1970, read_pattern};
use super::{DAY, Reading, SECOND, TimeFormat, civil};
use crate::json::number;

const UNITS: [i128; 4] = [SECOND, 1_000_000, 1_000, 1];
/// .NET's ticks from 1970 to 2100. As nanoseconds, they would be in 1989 or 1990.
const LIKELY_TICKS: Range<i128> = TICKS_BEFORE_1970..TICKS_BEFORE_1970 + 130 * 365 * DAY / TICK;
/// A count that gives a time so close to the message's own timestamp is no date without its dashes.
const CLOSE: i128 = 31 * DAY;

pub(super) enum Count {
    Whole(i128),
    Fraction(BigDecimal),
}

/// `None` unless `text` is a number.
pub(super) fn parse(text: &str) -> Option<Count> {
    // The dash after its year tells most dates from numbers at once.
    if text.as_bytes().get(4) == Some(&b'-') && text.as_bytes()[3].is_ascii_digit() {
        return None;
    }
    text.parse().ok().map(Count::Whole).or_else(|| number::decimal(text).map(Count::Fraction))
}

impl Count {
    /// The nanoseconds of so many units, if they are within what any sink can hold.
    pub fn times(&self, unit: i128) -> Option<i128> {
        let nanos = match self {
            Self::Whole(count) => count.checked_mul(unit)?,
            Self::Fraction(count) => (count * BigDecimal::from(unit))
                .with_scale_round(0, RoundingMode::Floor)
                .to_i128()?,
        };
        (nanos.unsigned_abs() <= SECOND as u128 * (1 << 63)).then_some(nanos)
    }
}

/// `column_unit` counts unless the size of the number speaks for another one.
pub(super) fn read(
    text: &str,
    count: &Count,
    column_unit: Option<&TimeFormat>,
    sent_ms: Option<i64>,
) -> Option<Reading> {
    let whole = count.times(1)?;
    // `$timestamp` is in milliseconds, whatever its size.
    if sent_ms.is_some_and(|sent| i128::from(sent) == whole)
        && column_unit != Some(&TimeFormat::DAYS)
    {
        return count.times(1_000_000).map(Reading::Instant);
    }
    let unit = unit_by_size(whole);
    let as_date = as_date(text);
    // Many programs write the last day of 9999 for "never".
    let is_never_in =
        |unit: i128| count.times(unit).and_then(civil).is_some_and(|time| time.year() == 9999);
    if let Some(own @ &TimeFormat::Count { nanos, .. }) = column_unit {
        let has_no_other = unit.is_none() && as_date.is_none();
        if unit == Some(nanos) || has_no_other || is_never_in(nanos) {
            return own.read(text);
        }
        // The number is a time in the column's unit too, so there are two readings.
        if count.times(nanos).and_then(civil).is_some() {
            return None;
        }
    }
    let Some(unit) = unit else {
        return as_date.or(count.times(DAY).filter(|&nanos| nanos == 0).map(Reading::Instant));
    };
    let instant = count.times(unit)?;
    let is_close =
        sent_ms.is_some_and(|sent| (instant - i128::from(sent) * 1_000_000).abs() < CLOSE);
    let has_rival = || {
        // Only numbers that begin with 25 can be in 9999, and few do.
        let may_be_never = text.starts_with("25");
        as_date.is_some()
            || LIKELY_TICKS.contains(&whole)
            || (may_be_never && UNITS.into_iter().any(is_never_in))
    };
    (is_close || !has_rival()).then_some(Reading::Instant(instant))
}

/// The unit in which a number is 3 to 316 years from 1970.
fn unit_by_size(whole: i128) -> Option<i128> {
    match whole.unsigned_abs().checked_ilog10()? {
        8..=9 => Some(SECOND),
        11..=12 => Some(1_000_000),
        14..=15 => Some(1_000),
        // The largest long stands for "never", not for the year 2262.
        17..=18 if whole.abs() < i64::MAX.into() => Some(1),
        _ => None,
    }
}

/// The reading as a date and time without separators, such as `2024050613`.
fn as_date(text: &str) -> Option<Reading> {
    let year: u32 = text.get(..4)?.parse().ok()?;
    // Ten digits that begin with 1900 to 1969 are the seconds of 2030 to 2032.
    let first_year = if text.len() == 10 { 1970 } else { 1900 };
    if !(first_year..2100).contains(&year) && year != 9999 {
        return None;
    }
    let pattern = match text.len() {
        8 => "%Y%m%d",
        10 => "%Y%m%d%H",
        12 => "%Y%m%d%H%M",
        14 => "%Y%m%d%H%M%S",
        17 => "%Y%m%d%H%M%S%f",
        _ => return None,
    };
    read_pattern(pattern, text)
}

/// Nanoseconds since midnight, if the number is too large for a day in any other unit.
pub(super) fn time_of_day(count: &Count) -> Option<i128> {
    count.times(1).filter(|&nanos| nanos == 0 || nanos >= DAY / 1000)
}
