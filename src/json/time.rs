//! Times as records and settings write them.

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

pub(crate) const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// What to tell a user whose time could not be read.
pub(crate) const FORMS: &str = "a time such as 2031-03-09T23:59:59Z, or the seconds, milliseconds, \
                                microseconds or nanoseconds since 1970";

/// An ISO 8601 time or date, in nanoseconds since the epoch. One without an offset is in `zone`.
/// Unlike a [`Timestamp`], this reaches the end of 9999, which often stands for "never".
pub(crate) fn nanos_from_text(text: &str, zone: &TimeZone) -> Option<i128> {
    let text = tidy(text);
    let pieces = Pieces::parse(text.as_bytes()).ok()?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let offset = match pieces.to_numeric_offset() {
        Some(offset) => offset,
        None if pieces.time_zone_annotation().is_some() => return None,
        None => match zone.to_timestamp(civil) {
            Ok(time) => return Some(time.as_nanosecond()),
            Err(_) => zone.to_offset(Timestamp::MAX),
        },
    };
    Some(civil.duration_since(EPOCH).as_nanos() - i128::from(offset.seconds()) * 1_000_000_000)
}

/// The same for what the calendar and the clock show, whatever the offset.
pub(crate) fn nanos_as_written(text: &str) -> Option<i128> {
    let text = tidy(text);
    let pieces = Pieces::parse(text.as_bytes()).ok()?;
    Some(
        pieces
            .date()
            .to_datetime(pieces.time().unwrap_or_default())
            .duration_since(EPOCH)
            .as_nanos(),
    )
}

fn tidy(text: &str) -> Cow<'_, str> {
    match text.trim().rsplit_once(' ') {
        Some((time, "UTC" | "Z")) => Cow::Owned(format!("{time}Z")),
        Some((time, offset)) if offset.starts_with(['+', '-']) => format!("{time}{offset}").into(),
        _ => text.trim().into(),
    }
}

/// The months, days and nanoseconds of a duration such as `1h30m`, or in ISO 8601.
pub(crate) fn duration(text: &str) -> Option<(i32, i32, i64)> {
    let span: jiff::Span = text.parse().ok()?;
    let clock = jiff::SignedDuration::try_from(span.years(0).months(0).weeks(0).days(0)).ok()?;
    let months = i32::from(span.get_years()) * 12 + span.get_months();
    Some((months, span.get_weeks() * 7 + span.get_days(), clock.as_nanos().try_into().ok()?))
}

pub(crate) fn from_text(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    Timestamp::from_nanosecond(nanos_from_text(text, zone)?).ok()
}

/// The same, or a number since the epoch, whose size tells its unit. It has to fall between
/// 1973 and 2286: any other is more likely a count, or a date without its dashes.
pub(crate) fn from_text_or_epoch(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    from_epoch(text.trim()).or_else(|| from_text(text, zone))
}

pub(crate) fn from_epoch(text: &str) -> Option<Timestamp> {
    let (whole, fraction) = match text.parse::<u64>() {
        Ok(whole) => (whole, 0.0),
        Err(_) => text.parse::<f64>().ok().map(|number| (number as u64, number.fract()))?,
    };
    let nanos_per_unit: u32 = match whole.checked_ilog10()? {
        8..=9 => 1_000_000_000,
        11..=12 => 1_000_000,
        14..=15 => 1_000,
        17..=18 => 1,
        _ => return None,
    };
    let fraction = (fraction * f64::from(nanos_per_unit)) as i128;
    Timestamp::from_nanosecond(i128::from(whole) * i128::from(nanos_per_unit) + fraction).ok()
}
