//! Interprets a number as a time, for `TimeReader`, in a field without a declared format. The
//! number's size gives its unit: 1715012889 is seconds, and 1715012889000 is milliseconds. A number
//! with several likely meanings, such as 2024050613, is refused, and the user is asked to declare
//! the format. The unit in a sink's schema, or a message timestamp close to the result, can settle
//! such a doubt.

use std::ops::Range;

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};

use super::format::{DOTNET_1970, TICK, WINDOWS_1970, read_pattern};
use super::{DAY, ParsedTime, SECOND, TimeFormat, civil};
use crate::records::json::number;

/// Seconds, milliseconds, microseconds and nanoseconds, each in nanoseconds.
const UNITS: [i128; 4] = [SECOND, 1_000_000, 1_000, 1];
const HOUR: i128 = 3600 * SECOND;
const YEAR: i128 = 365 * DAY;
/// The years from about 1900 to 2100, in nanoseconds since 1970.
const LIKELY_TIMES: Range<i128> = -70 * YEAR..130 * YEAR;
/// The years from 2001 to 2038, in which nearly all real counts of seconds lie.
const USUAL_TIMES: Range<i128> = 1_000_000_000 * SECOND..(1 << 31) * SECOND;
/// A number whose time is this close to the message's timestamp is accepted even if it has another
/// meaning, such as a date without dashes.
const CLOSE: i128 = 31 * DAY;

/// A number in a time field, whose unit is not known yet.
pub(super) enum TimeNumber {
    Whole(i128),
    Fraction(BigDecimal),
}

/// Returns `None` unless `text` is a number.
pub(super) fn parse(text: &str) -> Option<TimeNumber> {
    // A shortcut: most dates have a dash after the year.
    if text.as_bytes().get(4) == Some(&b'-') && text.as_bytes()[3].is_ascii_digit() {
        return None;
    }
    text.parse()
        .ok()
        .map(TimeNumber::Whole)
        .or_else(|| number::decimal(text).map(TimeNumber::Fraction))
}

impl TimeNumber {
    /// Multiplies the number by `unit`, which is in nanoseconds. Returns `None` if the result is
    /// beyond what any sink can hold.
    pub fn to_nanos(&self, unit: i128) -> Option<i128> {
        let nanos = match self {
            Self::Whole(count) => count.checked_mul(unit)?,
            Self::Fraction(count) => (count * BigDecimal::from(unit))
                .with_scale_round(0, RoundingMode::Floor)
                .to_i128()?,
        };
        (nanos.unsigned_abs() <= SECOND as u128 * (1 << 63)).then_some(nanos)
    }
}

/// Returns the time that a number means, or `None` if it has no likely meaning or several.
///
/// `count` is the parsed `text`. `column_unit` applies unless the number's size suggests another
/// unit. `message_ms` is the message's timestamp.
pub(super) fn read(
    text: &str,
    count: &TimeNumber,
    column_unit: Option<&TimeFormat>,
    message_ms: Option<i64>,
) -> Option<ParsedTime> {
    let whole = count.to_nanos(1)?;
    // `$timestamp` is in milliseconds, whatever its size.
    if message_ms.is_some_and(|sent| i128::from(sent) == whole)
        && column_unit != Some(&TimeFormat::DAYS)
    {
        return count.to_nanos(1_000_000).map(ParsedTime::Instant);
    }
    // No program pads a count with zeros, but `06052024` is a date.
    if matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]) {
        return None;
    }
    let unit = unit_by_size(whole);
    let as_date = as_date(text);
    // Many programs write the last day of 9999 for "never".
    let is_never_in =
        |unit: i128| count.to_nanos(unit).and_then(civil).is_some_and(|time| time.year() == 9999);
    if let Some(own @ &TimeFormat::Count { nanos, .. }) = column_unit {
        if unit == Some(nanos) || is_never_in(nanos) {
            return own.read(text);
        }
        if unit.is_none() && as_date.is_none() {
            let may_be_date =
                has_year_last(text) || (nanos == DAY && is_unlikely_days(text, whole));
            return own.read(text).filter(|_| !may_be_date);
        }
        // The number is a time in the column's unit too, so there are two readings.
        if count.to_nanos(nanos).and_then(civil).is_some() {
            return None;
        }
    }
    let Some(unit) = unit else {
        return as_date
            .or(count.to_nanos(DAY).filter(|&nanos| nanos == 0).map(ParsedTime::Instant));
    };
    let instant = count.to_nanos(unit)?;
    let is_close =
        message_ms.is_some_and(|sent| (instant - i128::from(sent) * 1_000_000).abs() < CLOSE);
    let is_ambiguous = || {
        // Only numbers that begin with 25 can be in 9999, and few do.
        let may_be_never = text.starts_with("25");
        as_date.is_some()
            || has_short_year(text)
            || (!USUAL_TIMES.contains(&instant) && has_year_last(text))
            || may_be_ticks(whole)
            || is_date_in_finer_unit(instant, unit)
            || (may_be_never && UNITS.into_iter().any(is_never_in))
    };
    (is_close || !is_ambiguous()).then_some(ParsedTime::Instant(instant))
}

/// Whether the number is a likely time in the ticks of .NET or Windows. Read as nanoseconds, those
/// would be around 1990 and 1974.
fn may_be_ticks(whole: i128) -> bool {
    [DOTNET_1970, WINDOWS_1970]
        .iter()
        .any(|at_1970| LIKELY_TIMES.contains(&((whole - at_1970) * TICK)))
}

/// Whether the number is a midnight near 1970 in the next finer unit, as a birthday in milliseconds
/// is. If `instant` is outside [`USUAL_TIMES`], any full hour counts, to cover midnight in other
/// zones.
fn is_date_in_finer_unit(instant: i128, unit: i128) -> bool {
    let step = if USUAL_TIMES.contains(&instant) { DAY } else { HOUR };
    unit > 1 && instant % (1000 * step) == 0
}

/// Whether the digits are a date and time of 2020 to 2039 without the century, such as
/// `2405061354`.
fn has_short_year(text: &str) -> bool {
    let may_be = matches!(text.len(), 10 | 12) && text.starts_with(['2', '3']);
    may_be && as_date(&format!("20{text}")).is_some()
}

/// Whether the digits are a date with the year last, such as `31122023`, and perhaps a time.
fn has_year_last(text: &str) -> bool {
    year_last_patterns(text).next().is_some()
}

/// Returns the patterns in which the digits have a day and a month before a year of 1900 to 2099. A
/// program that has taken such a date for a number has dropped its leading zero.
pub(super) fn year_last_patterns(text: &str) -> impl Iterator<Item = String> {
    let time = match text.len() {
        7 | 8 => Some(""),
        10 => Some("%H"),
        11 | 12 => Some("%H%M"),
        13 | 14 => Some("%H%M%S"),
        _ => None,
    };
    let zeros = text.len() % 2;
    let time = time.filter(|_| matches!(text.get(4 - zeros..6 - zeros), Some("19" | "20")));
    let patterns =
        time.into_iter().flat_map(|time| [format!("%d%m%Y{time}"), format!("%m%d%Y{time}")]);
    patterns.filter(move |pattern| read_pattern(pattern, &("0".repeat(zeros) + text)).is_some())
}

/// Whether a count of days has over six digits, which is past the year 4700, or is also a date without
/// its century, such as `240506`.
fn is_unlikely_days(text: &str, days: i128) -> bool {
    let fits = |pattern: &&str| read_pattern(pattern, text).is_some();
    days >= 1_000_000 || (text.len() == 6 && ["%y%m%d", "%d%m%y", "%m%d%y"].iter().any(fits))
}

/// Returns the unit in which a number is 3 to 316 years from 1970.
fn unit_by_size(whole: i128) -> Option<i128> {
    match whole.unsigned_abs().checked_ilog10()? {
        8..=9 => Some(SECOND),
        11..=12 => Some(1_000_000),
        14..=15 => Some(1_000),
        // `i64::MAX` means "never", not the year 2262.
        17..=18 if whole.abs() < i64::MAX.into() => Some(1),
        _ => None,
    }
}

/// Parses digits as a date and time without separators, such as `2024050613`.
fn as_date(text: &str) -> Option<ParsedTime> {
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

/// Returns the number as nanoseconds since midnight, if it is zero or too large for a day in any
/// other unit.
pub(super) fn time_of_day(count: &TimeNumber) -> Option<i128> {
    count.to_nanos(1).filter(|&nanos| nanos == 0 || nanos >= DAY / 1000)
}

/// Returns a number of Debezium's as a date. Such a number is days, unless it is beyond the year 9999.
pub(super) fn debezium_days(text: &str) -> Option<i128> {
    const LAST_DAY: i128 = 2_932_896;
    text.trim().parse().ok().filter(|days| (-LAST_DAY..=LAST_DAY).contains(days))
}

/// Returns a number of Debezium's as nanoseconds since midnight, if it is zero, or if it is too large
/// for a day in milliseconds and fits one in microseconds.
pub(super) fn debezium_time_of_day(count: &TimeNumber) -> Option<i128> {
    match count.to_nanos(1)? {
        0 => Some(0),
        whole if (DAY / 1_000_000..DAY / 1_000).contains(&whole) => Some(whole * 1_000),
        _ => None,
    }
}

/// Returns a number of Debezium's as a timestamp without a zone, if only one unit is likely. Debezium
/// counts milliseconds or microseconds by the column's precision, and never seconds. Any usual count of
/// milliseconds is also microseconds in 1970, and so is refused.
pub(super) fn debezium_timestamp(
    count: &TimeNumber,
    message_ms: Option<i64>,
) -> Option<ParsedTime> {
    let whole = count.to_nanos(1)?;
    // `$timestamp` is in milliseconds, whatever its size.
    if message_ms.is_some_and(|sent| i128::from(sent) == whole) {
        return Some(ParsedTime::Instant(whole * 1_000_000));
    }
    let is_time_in = |unit: i128| count.to_nanos(unit).and_then(civil).is_some();
    let unit = match (is_time_in(1_000_000), is_time_in(1_000)) {
        (true, _) if whole != 0 => return None,
        (_, true) => 1_000,
        (_, false) => unit_by_size(whole)?,
    };
    count.to_nanos(unit).map(ParsedTime::Local)
}
