//! The unit or pattern that is declared for a field's times, in `times.formats` or by an Avro
//! schema, and the parsing of times in that format. `TimeReader` tries the format before any other
//! reading. A tick here is the 100 ns unit of .NET and Windows.

use std::str::FromStr;

use jiff::civil::Time;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::TimeZone;

use super::{DAY, ParsedTime, SECOND, digits, nanos_since_epoch};

/// The nanoseconds in a tick. .NET counts ticks from the year 1, and Windows file times from 1601.
/// The next two constants are their counts at the start of 1970.
pub(super) const TICK: i128 = 100;
pub(super) const DOTNET_1970: i128 = 621_355_968_000_000_000;
pub(super) const WINDOWS_1970: i128 = 116_444_736_000_000_000;

/// How a field writes its times.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TimeFormat {
    /// A number of units since 1970, or since midnight for a time of day. The unit is `nanos`
    /// nanoseconds long. A local count is in the topology's zone, and any other in UTC.
    Count { nanos: i128, is_local: bool },
    /// A number of ticks, which was `at_1970` at the start of 1970.
    Ticks { at_1970: i128 },
    /// A pattern as for `strptime`.
    Pattern(String),
}

impl FromStr for TimeFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unit = |nanos| Ok(Self::Count { nanos, is_local: false });
        match text.trim().to_ascii_lowercase().as_str() {
            "s" | "seconds" => unit(SECOND),
            "ms" | "millis" | "milliseconds" => unit(1_000_000),
            "us" | "micros" | "microseconds" => unit(1_000),
            "ns" | "nanos" | "nanoseconds" => unit(1),
            "days" => Ok(Self::DAYS),
            "ticks" => Ok(Self::Ticks { at_1970: DOTNET_1970 }),
"filetime" => Ok(Self::Ticks { at_1970: WINDOWS_1970 }),
            _ if is_usable_pattern(text.trim()) => Ok(Self::Pattern(text.trim().to_owned())),
            _ => Err("write seconds, millis, micros, nanos, days, ticks or filetime, or a pattern with a whole date or a \
                      time of day, such as \"%d/%m/%Y %H:%M\""
                .to_owned()),
        }
    }
}

/// Whether a pattern is valid, and has either a whole date or only a time of day.
fn is_usable_pattern(pattern: &str) -> bool {
    let sample = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
    let Ok(text) = strtime::format(pattern, &sample) else { return false };
    let Ok(parts) = BrokenDownTime::parse(pattern, &text) else { return false };
    let is_time_of_day = parts.hour().is_some() && parts.day().is_none() && parts.year().is_none();
    is_time_of_day || read_pattern(pattern, &text).is_some()
}

impl TimeFormat {
    pub const DAYS: Self = Self::Count { nanos: DAY, is_local: true };

    pub(super) fn read(&self, text: &str) -> Option<ParsedTime> {
        let count = |unit| digits::parse(text)?.to_nanos(unit);
        match *self {
            Self::Count { nanos, is_local: true } => count(nanos).map(ParsedTime::Local),
            Self::Count { nanos, is_local: false } => count(nanos).map(ParsedTime::Instant),
            Self::Ticks { at_1970 } => Some(ParsedTime::Instant(count(TICK)? - at_1970 * TICK)),
            Self::Pattern(ref pattern) => read_pattern(pattern, text),
        }
    }

    /// Returns nanoseconds since midnight.
    pub(super) fn read_time_of_day(&self, text: &str) -> Option<i128> {
        match self {
            Self::Count { nanos, .. } => digits::parse(text)?.to_nanos(*nanos),
            Self::Ticks { .. } => digits::parse(text)?.to_nanos(TICK),
            Self::Pattern(pattern) => Some(
                Time::strptime(pattern, text).ok()?.duration_since(Time::midnight()).as_nanos(),
            ),
        }
    }
}

/// Parses `text` with a `strptime` pattern.
pub(super) fn read_pattern(pattern: &str, text: &str) -> Option<ParsedTime> {
    let parts = BrokenDownTime::parse(pattern, text).ok()?;
    // `%Y` also takes the 24 of `06/05/24`, which would be stored as the year 24.
    if parts.year().is_some_and(|year| year < 1000 && !text.contains(&format!("{year:04}"))) {
        return None;
    }
    if let Some(timestamp) = parts.timestamp() {
        return Some(ParsedTime::Instant(timestamp.as_nanosecond()));
    }
    let local = nanos_since_epoch(parts.to_datetime().ok()?);
    Some(match parts.offset() {
        Some(offset) => ParsedTime::Instant(local - i128::from(offset.seconds()) * SECOND),
        // jiff does not parse zone names, so a pattern has these as literal text.
        None if ["Z", "UTC", "GMT"].iter().any(|name| pattern.contains(name)) => {
            ParsedTime::Instant(local)
        }
        None if parts.iana_time_zone().is_some() => {
            ParsedTime::Instant(parts.to_zoned_datetime().ok()?.timestamp().as_nanosecond())
        }
        None => ParsedTime::Local(local),
    })
}
