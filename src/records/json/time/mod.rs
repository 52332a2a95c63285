//! Parses times in fields, in the same way for folders, files, tables and expressions.
//!
//! Times are counted in nanoseconds in an `i128`. Unlike a [`Timestamp`], that reaches the end of
//! the year 9999, which many programs use to mean "never".
//!
//! - `reader`: [`TimeReader`], the entry point, which chooses among the next three.
//! - `format`: times in a declared unit or pattern.
//! - `digits`: numbers without a declared format.
//! - `spellings`: text without a declared format.
//! - `suggest`: the patterns that an error offers for a refused time.
//! - `declared`: the topology's time zone and declared formats.

mod declared;
mod digits;
mod format;
mod reader;
mod spellings;
mod suggest;
#[cfg(test)]
mod tests;

use jiff::civil::DateTime;
use jiff::{SignedDuration, Timestamp};

pub(crate) use self::declared::Times;
pub(crate) use self::format::TimeFormat;
pub(crate) use self::reader::{DeclaredUnits, INFINITE_TIMESTAMPS, TimeReader};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
/// A second, in nanoseconds.
pub(crate) const SECOND: i128 = 1_000_000_000;
/// A day, in nanoseconds.
pub(crate) const DAY: i128 = 86_400 * SECOND;

/// Describes the accepted forms, for the error about a time in a setting or an argument.
pub(crate) const FORMS: &str = "a time such as 2031-03-09T23:59:59Z, or the seconds, milliseconds, \
    microseconds or nanoseconds since 1970";

/// A parsed time, before the topology's time zone is applied.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ParsedTime {
    /// Nanoseconds since 1970 in UTC.
    Instant(i128),
    /// Nanoseconds since 1970 in local time. The text named no zone.
    Local(i128),
}

/// Converts nanoseconds since 1970 to a date and time. Returns `None` beyond the calendar's range.
pub(crate) fn civil(nanos: i128) -> Option<DateTime> {
    let seconds = nanos.div_euclid(SECOND).try_into().ok()?;
    EPOCH.checked_add(SignedDuration::new(seconds, nanos.rem_euclid(SECOND) as i32)).ok()
}

/// Converts nanoseconds since 1970 to a [`Timestamp`]. Returns `None` beyond its range.
pub(crate) fn timestamp(instant: i128) -> Option<Timestamp> {
    let range = Timestamp::MIN.as_nanosecond()..=Timestamp::MAX.as_nanosecond();
    range.contains(&instant).then(|| Timestamp::from_nanosecond(instant).ok())?
}

fn nanos_since_epoch(civil: DateTime) -> i128 {
    civil.duration_since(EPOCH).as_nanos()
}

/// Parses a time in a setting or an argument. A time without an offset is in UTC.
pub(crate) fn from_text(text: &str) -> Option<Timestamp> {
    timestamp(Times::default().reader().instant(text).ok()?)
}

/// Parses a duration such as `1h30m` or `P1M2DT3S`, and returns its months, days and nanoseconds.
pub(crate) fn duration(text: &str) -> Option<(i32, i32, i64)> {
    let span: jiff::Span = text.parse().ok()?;
    let clock = SignedDuration::try_from(span.years(0).months(0).weeks(0).days(0)).ok()?;
    let months = i32::from(span.get_years()) * 12 + span.get_months();
    Some((months, span.get_weeks() * 7 + span.get_days(), clock.as_nanos().try_into().ok()?))
}
