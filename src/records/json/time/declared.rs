//! A topology's time zone, and the formats and units that its settings declare for fields.
//! `FieldRules` holds the one [`Times`] of a topology, and each [`TimeReader`] borrows it.

use std::collections::BTreeSet;

use jiff::tz::TimeZone;
use parking_lot::RwLock;

use super::{SECOND, TimeFormat, TimeReader, timestamp};
use crate::records::json::names::{Case, is_same_name, rest_after};
use crate::records::json::{FieldPath, PathTarget};

/// The `[times]` section, with the formats and units that `[shape]` and the file sinks add to it.
#[derive(Debug)]
pub(crate) struct Times {
    pub zone: TimeZone,
    formats: RwLock<Vec<DeclaredFormat>>,
    /// The units in the file sinks' `schema` settings, by dotted path. All sinks use them, so that
    /// all read a number as the same time.
    column_units: RwLock<Vec<(String, TimeFormat)>>,
}

/// The format of one field.
#[derive(Clone, Debug)]
struct DeclaredFormat {
    /// The key in `times.formats`.
    key: FieldPath,
    /// The names in `key`, or in the path to which `[shape]` renames or copies that field.
    names: Vec<String>,
    format: TimeFormat,
}

impl DeclaredFormat {
    fn is_for(&self, field: &str) -> bool {
        rest_after(field, &self.names, Case::Any).is_some_and(<[String]>::is_empty)
    }
}

impl Default for Times {
    fn default() -> Self {
        Self::new(TimeZone::UTC, Vec::new())
    }
}

impl Times {
    pub fn new(zone: TimeZone, formats: Vec<(FieldPath, TimeFormat)>) -> Self {
        let declare = |(key, format): (FieldPath, _)| DeclaredFormat {
            names: match key.target() {
                PathTarget::KeyField(names) => [&["$key".to_owned()], &names[..]].concat(),
                _ => key.names().to_vec(),
            },
            key,
            format,
        };
        let formats = RwLock::new(formats.into_iter().map(declare).collect());
        Self { zone, formats, column_units: RwLock::default() }
    }

    /// Returns a reader that knows nothing about the record or the field yet.
    pub fn reader(&self) -> TimeReader<'_> {
        TimeReader {
            times: self,
            schema: None,
            message_ms: None,
            field: &"",
            column_unit: None,
            is_from_debezium: false,
            is_in_utc: false,
        }
    }

    /// Returns the zone's offset from UTC at an instant, in nanoseconds. The offset is 0 in the
    /// last days of 9999, so that a time which means "never" stays in that year.
    pub fn offset_at(&self, instant: i128) -> i128 {
        let offset = timestamp(instant).map(|instant| self.zone.to_offset(instant).seconds());
        i128::from(offset.unwrap_or(0)) * SECOND
    }

    /// Copies the formats at and below the path `from` to the path `to`. Fields that already have a
    /// format keep it.
    pub fn copy_formats(&self, from: &[String], to: &[String]) {
        let mut formats = self.formats.write();
        for known in formats.clone() {
            let rest = match from {
                [] => Some(&known.names[..]),
                _ => rest_after(&from.join("."), &known.names, Case::Any),
            };
            let Some(names) = rest.map(|rest| [to, rest].concat()) else { continue };
            if !formats.iter().any(|other| other.is_for(&names.join("."))) {
                formats.push(DeclaredFormat { names, ..known });
            }
        }
    }

    /// Gives each declared format to the `other_paths` of its field too, unless they already have one.
    pub fn share_formats(&self, other_paths: impl Fn(&[String]) -> BTreeSet<Vec<String>>) {
        let mut formats = self.formats.write();
        for known in formats.clone() {
            for names in other_paths(&known.names) {
                if !formats.iter().any(|other| other.is_for(&names.join("."))) {
                    formats.push(DeclaredFormat { names, ..known.clone() });
                }
            }
        }
    }

    /// Adds the time units from a file sink's schema, by dotted path.
    pub fn add_column_units(&self, units: Vec<(String, TimeFormat)>) {
        let mut known = self.column_units.write();
        for unit in units {
            if !known.contains(&unit) {
                known.push(unit);
            }
        }
    }

    /// Returns the format of the field at a dotted path.
    pub fn format_of(&self, field: &str) -> Option<TimeFormat> {
        let formats = self.formats.read();
        formats.iter().find(|known| known.is_for(field)).map(|known| known.format.clone())
    }

    /// Like [`format_of`](Self::format_of), and records the lookup, so that an entry of
    /// `times.formats` which no time uses is reported.
    pub(super) fn use_format(&self, field: &str) -> Option<TimeFormat> {
        let formats = self.formats.read();
        let Some(known) = formats.iter().find(|known| known.is_for(field)) else {
            formats.iter().for_each(|known| known.key.note_other_name(field));
            return None;
        };
        known.key.note_match();
        Some(known.format.clone())
    }

    pub(super) fn has_formats(&self) -> bool {
        !self.formats.read().is_empty()
    }

    /// Returns the unit that a file sink's schema declares for a field. `field` builds the dotted
    /// path, and is a closure because most topologies have no such units.
    pub(super) fn column_unit_of(&self, field: impl FnOnce() -> String) -> Option<TimeFormat> {
        let units = self.column_units.read();
        let field = (!units.is_empty()).then(field)?;
        units.iter().find(|(own, _)| is_same_name(own, &field)).map(|(_, unit)| unit.clone())
    }
}
