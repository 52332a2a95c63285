//! Parses the text of one field as an instant, a local time, a date or a time of day. Sinks and
//! expressions get a [`TimeReader`] from the topology's `FieldRules`.
//!
//! A format in `times.formats` is tried first, then the unit in the record's own schema. Without
//! either, a number goes to `digits` and other text to `spellings`. Text that does not fit its
//! declared format still goes to `spellings`, but a number that does not fit is refused.

use std::fmt::Display;

use jiff::Timestamp;

use super::{DAY, ParsedTime, TimeFormat, Times, civil, digits, spellings, suggest};
use crate::records::json::names::is_index;

/// The counts that Debezium has for PostgreSQL's timestamps `infinity` and `-infinity`, in any unit.
pub(crate) const INFINITE_TIMESTAMPS: [i64; 2] =
    [9_223_372_036_825_200_000, -9_223_372_036_832_400_000];
/// The days that Debezium has for the dates `infinity` and `-infinity`. They overflow 32 bits.
const INFINITE_DATES: [i64; 2] = [-2_147_472_692, -2_147_472_691];
/// A microsecond, in nanoseconds.
const MICROSECOND: i128 = 1_000;

/// A schema that may declare the unit in which a field counts time.
pub(crate) trait DeclaredUnits {
    fn unit_of(&self, path: &[String]) -> Option<TimeFormat>;

    /// Whether the field is a length of time in microseconds.
    fn is_duration(&self, _path: &[String]) -> bool {
        false
    }

    /// Whether the field is a decimal.
    fn is_decimal(&self, _path: &[String]) -> bool {
        false
    }
}

/// Parses the times of one field of one record. Each error is a phrase to put after the value, such
/// as "does not fit its declared format".
#[derive(Clone, Copy)]
pub(crate) struct TimeReader<'a> {
    pub times: &'a Times,
    /// The schema that the record came with.
    pub schema: Option<&'a dyn DeclaredUnits>,
    /// The timestamp of the record's message, in milliseconds since the epoch. A number that has
    /// several likely meanings is accepted if its time is close to this timestamp.
    pub message_ms: Option<i64>,
    /// The field's dotted path. It is empty for a value that an expression has computed.
    pub field: &'a dyn Display,
    /// The unit that the sink's own schema gives the field.
    pub column_unit: Option<&'a TimeFormat>,
    /// Whether the record is a change event that does not declare its times. Debezium has a unit for
    /// each type of column, and dates of birth are far from the times that numbers usually mean.
    pub is_from_debezium: bool,
    /// Whether UTC takes the place of the topology's zone.
    pub is_in_utc: bool,
}

impl<'a> TimeReader<'a> {
    /// Returns a reader for the field at this dotted path.
    pub fn at(self, field: &'a dyn Display) -> Self {
        Self { field, ..self }
    }

    /// Whether the record's schema declares the field to be a decimal.
    pub fn is_decimal(&self) -> bool {
        self.schema.is_some_and(|schema| schema.is_decimal(&self.path()))
    }

    /// Returns nanoseconds since 1970 in UTC. A time without an offset is in the topology's zone.
    pub fn instant(&self, text: &str) -> Result<i128, String> {
        Ok(match self.read(text)? {
            ParsedTime::Instant(instant) => instant,
            ParsedTime::Local(local) if self.is_in_utc => local,
            ParsedTime::Local(local) => civil(local)
                .and_then(|civil| self.times.zone.to_timestamp(civil).ok())
                .map_or(local, Timestamp::as_nanosecond),
        })
    }

    /// Returns nanoseconds since 1970 in the local time of the topology's zone.
    pub fn local(&self, text: &str) -> Result<i128, String> {
        Ok(match self.read(text)? {
            ParsedTime::Instant(instant) if self.is_in_utc => instant,
            ParsedTime::Instant(instant) => instant + self.times.offset_at(instant),
            ParsedTime::Local(local) => local,
        })
    }

    /// Returns days since 1970, in the topology's zone.
    pub fn date(&self, text: &str) -> Result<i128, String> {
        let days = digits::debezium_days(text).filter(|_| self.format(true).is_none());
        let local = match days {
            Some(days) if self.is_from_debezium => return Ok(days),
            Some(_) => self.local(text).map_err(|_| self.ambiguous_error("days", text)),
            None => self.local(text),
        };
        Ok(local?.div_euclid(DAY))
    }

    /// Returns PostgreSQL's `infinity` or `-infinity`, if a number of Debezium's stands for that.
    pub fn infinity(&self, text: &str) -> Option<&'static str> {
        let count: i64 = text.parse().ok()?;
        let index_in = |counts: [i64; 2]| counts.iter().position(|&own| own == count);
        let is_days = || self.is_from_debezium || self.format(true) == Some(TimeFormat::DAYS);
        let index = index_in(INFINITE_DATES).filter(|_| is_days());
        let index = index.or_else(|| index_in(INFINITE_TIMESTAMPS))?;
        Some(["infinity", "-infinity"][index])
            .filter(|_| self.is_from_debezium || self.schema.is_some())
    }

    /// Returns a number as a length of time in nanoseconds, if its unit is known. Debezium counts
    /// every interval in microseconds.
    pub fn duration(&self, text: &str) -> Option<i128> {
        let count = digits::parse(text.trim())?;
        let unit = self.declared_unit().or(self.is_from_debezium.then_some(MICROSECOND))?;
        count.to_nanos(unit)
    }

    /// Like [`duration`](Self::duration), if the settings or the record's schema declare the unit.
    pub fn declared_duration(&self, text: &str) -> Option<i128> {
        digits::parse(text.trim())?.to_nanos(self.declared_unit()?)
    }

    /// Returns the nanoseconds in the unit that is declared for the field's numbers.
    fn declared_unit(&self) -> Option<i128> {
        match self.format(true) {
            Some(TimeFormat::Count { nanos, .. }) => Some(nanos),
            Some(_) => None,
            None => self.schema?.is_duration(&self.path()).then_some(MICROSECOND),
        }
    }

    /// Returns nanoseconds since midnight.
    pub fn time_of_day(&self, text: &str) -> Result<i128, String> {
        let text = text.trim();
        let count = digits::parse(text);
        let format = self.format(count.is_some());
        let nanos = match (format.as_ref().or(self.column_unit), &count) {
            (Some(format), _) if let Some(nanos) = format.read_time_of_day(text) => Some(nanos),
            (None, Some(_)) if let Some(nanos) = self.declared_duration(text) => Some(nanos),
            (None, Some(count)) => {
                let nanos = match self.is_from_debezium {
                    true => digits::debezium_time_of_day(count),
                    false => digits::time_of_day(count),
                };
                Some(nanos.ok_or_else(|| self.ambiguous_error("millis", text))?)
            }
            (_, None) => spellings::time_of_day(text),
            (Some(_), Some(_)) => None,
        };
        let mismatch = || match &format {
            Some(format @ TimeFormat::Pattern(_)) => self.mismatch_error(format, text),
            _ => "is not a time of day, such as 23:59:59 with no offset".to_owned(),
        };
        nanos.filter(|nanos| (0..DAY).contains(nanos)).ok_or_else(mismatch)
    }

    fn read(&self, text: &str) -> Result<ParsedTime, String> {
        let text = text.trim();
        let count = digits::parse(text);
        match (self.format(count.is_some()), count) {
            (Some(format), _) if let Some(parsed) = format.read(text) => Ok(parsed),
            (Some(format), Some(_)) => Err(self.mismatch_error(&format, text)),
            // By its size, the count would be nanoseconds in the year 2262 or 1677.
            (None, Some(count)) if self.is_from_debezium && is_infinite_timestamp(text) => {
                let time = count.to_nanos(MICROSECOND).map(ParsedTime::Local);
                time.ok_or_else(|| self.ambiguous_error("micros", text))
            }
            (None, Some(count)) => {
                let unit = self
                    .column_unit
                    .cloned()
                    .or_else(|| self.times.column_unit_of(|| self.path().join(".")));
                let time = match self.is_from_debezium && unit.is_none() {
                    true => digits::debezium_timestamp(&count, self.message_ms),
                    false => digits::read(text, &count, unit.as_ref(), self.message_ms),
                };
                time.ok_or_else(|| self.ambiguous_error("millis", text))
            }
            (format, None) => spellings::read(text).ok_or_else(|| match format {
                Some(format) => self.mismatch_error(&format, text),
                None => self.unrecognized_error(text),
            }),
        }
    }

    /// Returns the field's format from the settings. For a number, falls back on the unit in the
    /// record's schema.
    fn format(&self, is_number: bool) -> Option<TimeFormat> {
        let schema = self.schema.filter(|_| is_number);
        if !self.times.has_formats() && schema.is_none() {
            return None;
        }
        let path = self.path();
        self.times.use_format(&path.join(".")).or_else(|| schema?.unit_of(&path))
    }

    /// Returns the field's names without the indexes of arrays, since all items have the same
    /// format.
    fn path(&self) -> Vec<String> {
        let field = self.field.to_string().replace("\\.", ".");
        field.split('.').filter(|name| !is_index(name)).map(str::to_owned).collect()
    }

    fn mismatch_error(&self, format: &TimeFormat, text: &str) -> String {
        let declared = match format {
            TimeFormat::Pattern(pattern) => format!(" `{pattern:?}`"),
            _ => String::new(),
        };
        let advice = fitting_patterns(text).map(|patterns| format!("; {}", self.advice(&patterns)));
        format!("does not fit its declared format{declared}{}", advice.unwrap_or_default())
    }

    fn unrecognized_error(&self, text: &str) -> String {
        let advice = match fitting_patterns(text) {
            Some(patterns) => self.advice(&patterns),
            None => format!("if it is a valid time, {}", self.advice("\"<its strftime pattern>\"")),
        };
        format!("is not a time in a recognized format; {advice}")
    }

    /// `unit` is the most likely unit, which the advice names first.
    fn ambiguous_error(&self, unit: &str, text: &str) -> String {
        let patterns = fitting_patterns(text).unwrap_or_else(|| "\"%Y%m%d\"".to_owned());
        let example = format!("\"{unit}\"`, another unit, or a pattern such as `{patterns}");
        let or_schemas = match self.is_from_debezium {
            true => {
                "have the connector write Avro, or JSON with `value.converter.schemas.enable=true`, or "
            }
            false => "",
        };
        format!("can be read as several times; {or_schemas}{}", self.advice(&example))
    }

    /// Returns the part of an error that says how to declare the field's format.
    fn advice(&self, example: &str) -> String {
        let field = self.path().join(".");
        let is_bare = field.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        match field.is_empty() {
            true => {
                "write it as ISO 8601, or give its field a format in `times.formats`".to_owned()
            }
            false if is_bare => format!("set `times.formats.{field} = {example}`"),
            false => format!("set `times.formats.{field:?} = {example}`"),
        }
    }
}

fn is_infinite_timestamp(text: &str) -> bool {
    text.parse().is_ok_and(|count| INFINITE_TIMESTAMPS.contains(&count))
}

/// Returns the patterns that would read `text`, as the example for [`TimeReader::advice`].
fn fitting_patterns(text: &str) -> Option<String> {
    let quoted = suggest::patterns_for(text).into_iter().map(|pattern| format!("{pattern:?}"));
    quoted.reduce(|others, pattern| format!("{others}` or `{pattern}"))
}
