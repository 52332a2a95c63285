//! Parses the common spellings of a time that are unambiguous, such as ISO 8601, RFC 2822 and those
//! of access logs. [`TimeReader`](super::TimeReader) uses it for text that fits no declared format.
//! `06/05/2024` is refused, since its day and month could be either way round.

use jiff::civil::Time;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::{rfc2822, temporal::Pieces};

use super::format::read_pattern;
use super::{ParsedTime, SECOND, nanos_since_epoch};

/// The accepted spellings other than ISO 8601, each without its zone.
const PATTERNS: [&str; 19] = [
    "%Y/%m/%d %H:%M:%S%.f",
    "%Y/%m/%d %H:%M",
    "%Y/%m/%d %I:%M:%S %p",
    "%Y/%m/%d",
    // Access logs.
    "%d/%b/%Y:%H:%M:%S%.f",
    // Twitter, C, `date` and Java.
    "%a %b %d %H:%M:%S%.f %Y",
    // JavaScript.
    "%a %b %d %Y %H:%M:%S",
    // RFC 2822.
    "%a, %d %b %Y %H:%M:%S",
    "%a, %d %b %Y %H:%M",
    "%d %b %Y %H:%M:%S%.f",
    "%d %b %Y %H:%M",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y %H:%M:%S%.f",
    "%d-%b-%Y",
    "%b %d, %Y %I:%M:%S %p",
    "%b %d, %Y, %I:%M:%S %p",
    "%b %d, %Y",
    "%B %d, %Y",
];
/// The zone names that RFC 2822 defines, besides those of UTC. jiff would read any other name as
/// UTC.
const RFC_2822_ZONES: [&str; 8] = ["EST", "EDT", "CST", "CDT", "MST", "MDT", "PST", "PDT"];

pub(super) fn read(text: &str) -> Option<ParsedTime> {
    iso_8601(text).or_else(|| with_words(text)).or_else(|| rfc_2822_with_zone_name(text))
}

fn iso_8601(text: &str) -> Option<ParsedTime> {
    let pieces = Pieces::parse(text).ok()?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let local = nanos_since_epoch(civil);
    Some(match pieces.to_numeric_offset() {
        Some(offset) => ParsedTime::Instant(local - i128::from(offset.seconds()) * SECOND),
        None => match pieces.to_time_zone().ok()? {
            Some(zone) => ParsedTime::Instant(zone.to_timestamp(civil).ok()?.as_nanosecond()),
            None => ParsedTime::Local(local),
        },
    })
}

/// Removes the zone from among the words of `text`, and parses the rest.
fn with_words(text: &str) -> Option<ParsedTime> {
    let text = text.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(text);
    // Go appends the reading of a monotonic clock.
    let text = text.split(" m=").next()?;
    let (text, zone_name) = match text.strip_suffix(')').and_then(|text| text.split_once(" (")) {
        Some((text, name)) => (text, Some(name)),
        None => (text, None),
    };
    let mut words = Vec::from_iter(text.split_whitespace());
    let find_zone = |words: &[&str]| {
        words.iter().enumerate().find_map(|(index, word)| Some((index, offset_seconds(word)?)))
    };
    // JavaScript and mail add the zone's name in parentheses. The name is used only if there is no
    // offset.
    if find_zone(&words).is_none() {
        words.extend(zone_name);
    }
    let zone = find_zone(&words);
    if let Some((index, _)) = zone {
        let offset = words.remove(index);
        // Go writes the zone's name after its offset.
        let is_name = |word: &&str| {
            word.bytes().all(|byte| byte.is_ascii_uppercase()) || offset.starts_with(word)
        };
        if offset.starts_with(['+', '-']) && words.get(index).is_some_and(is_name) {
            words.remove(index);
        }
    }
    let rest = words.join(" ");
    let parsed = iso_8601(&rest)
        .or_else(|| PATTERNS.iter().find_map(|pattern| read_pattern(pattern, &rest)))?;
    match (parsed, zone) {
        (ParsedTime::Local(local), Some((_, seconds))) => {
            Some(ParsedTime::Instant(local - i128::from(seconds) * SECOND))
        }
        (_, None) => Some(parsed),
        (ParsedTime::Instant(_), Some(_)) => None,
    }
}

/// Returns the offset from UTC that a word such as `+0200`, `-05:00`, `UTC` or `GMT+0200` means.
fn offset_seconds(word: &str) -> Option<i32> {
    let utc = ["UTC", "GMT", "UT", "Z"].into_iter().find_map(|name| word.strip_prefix(name));
    match utc.unwrap_or(word) {
        "" => Some(0),
        offset => ["%z", "%:::z"].into_iter().find_map(|pattern| {
            Some(BrokenDownTime::parse(pattern, offset).ok()?.offset()?.seconds())
        }),
    }
}

fn rfc_2822_with_zone_name(text: &str) -> Option<ParsedTime> {
    text.rsplit(' ').next().filter(|zone| RFC_2822_ZONES.contains(zone))?;
    Some(ParsedTime::Instant(rfc2822::parse(text).ok()?.timestamp().as_nanosecond()))
}

/// Returns nanoseconds since midnight. Text with an offset or a date is refused, since jiff would
/// ignore those.
pub(super) fn time_of_day(text: &str) -> Option<i128> {
    if text.contains(['+', '-']) {
        return None;
    }
    let time: Time = text.parse().ok()?;
    Some(time.duration_since(Time::midnight()).as_nanos())
}
