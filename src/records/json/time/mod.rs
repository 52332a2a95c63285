//! The one reading of times, for folders, files, tables and expressions.
//!
//! Times are counted in nanoseconds in an `i128`. Unlike a [`Timestamp`], that reaches the end of 9999,
//! which often stands for "never".

mod declared;
mod digits;
mod format;
mod reader;
mod spellings;
#[cfg(test)]
mod tests;

use jiff::civil::DateTime;
use jiff::{SignedDuration, Timestamp};

pub(crate) use self::declared::Times;
pub(crate) use self::format::TimeFormat;
pub(crate) use self::reader::{DeclaredUnits, TimeReader};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
pub(crate) const SECOND: i128 = 1_000_000_000;
pub(crate) const DAY: i128 = 86_400 * SECOND;

/// What to tell a user whose time in a setting or an argument could not be read.
pub(crate) const FORMS: &str = "a time such as 2031-03-09T23:59:59Z, or the seconds, milliseconds, \
    microseconds or nanoseconds since 1970";

#[derive(Clone, Copy, Debug, PartialEq)]
enum ParsedTime {
    /// Since 1970 in UTC.
    Instant(i128),
    /// Since 1970 by a calendar and a clock whose zone is not given.
    Local(i128),
}

/// The date and time that so many nanoseconds after 1970 are, if the calendar reaches that far.
pub(crate) fn civil(nanos: i128) -> Option<DateTime> {
    let seconds = nanos.div_euclid(SECOND).try_into().ok()?;
    EPOCH.checked_add(SignedDuration::new(seconds, nanos.rem_euclid(SECOND) as i32)).ok()
}

pub(crate) fn timestamp(instant: i128) -> Option<Timestamp> {
    let range = Timestamp::MIN.as_nanosecond()..=Timestamp::MAX.as_nanosecond();
    range.contains(&instant).then(|| Timestamp::from_nanosecond(instant).ok())?
}

fn nanos_since_epoch(civil: DateTime) -> i128 {
    civil.duration_since(EPOCH).as_nanos()
}

/// A time in a setting or an argument. Without an offset it is in UTC.
pub(crate) fn from_text(text: &str) -> Option<Timestamp> {
    timestamp(Times::default().reader().instant(text).ok()?)
}

/// The months, days and nanoseconds of a duration such as `1h30m`, or in ISO 8601.
pub(crate) fn duration(text: &str) -> Option<(i32, i32, i64)> {
    let span: jiff::Span = text.parse().ok()?;
    let clock = SignedDuration::try_from(span.years(0).months(0).weeks(0).days(0)).ok()?;
    let months = i32::from(span.get_years()) * 12 + span.get_months();
    Some((months, span.get_weeks() * 7 + span.get_days(), clock.as_nanos().try_into().ok()?))
}
