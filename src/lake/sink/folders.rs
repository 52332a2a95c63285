//! Chooses the folder of a record from the sink's `path`, a template such as
//! `{topic}/dt={time:%Y-%m-%d}`. Values are escaped as Hive escapes the names of partition folders.
//!
//! `RecordEncoder` asks for the folder of each record. Whatever a record holds, its folder lies under
//! the sink's URL and is not hidden from readers. A record for which no folder can be made is rejected.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;

use crate::base::{Error, Result};
use crate::records::View;
use crate::records::avro::BytesAs;
use crate::records::fields::{FieldRules, StoredAs};
use crate::records::json::{FieldPath, time};
use crate::tuple::{Message, Record, Tuple};

/// What Hive calls the folder of a null or empty value.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";
/// The most bytes of one folder's name, on HDFS and most file systems.
const MAX_NAME_LENGTH: usize = 255;
/// A write timestamp below this is not a real time, but a counter that started at 0.
const YEAR_1971_MS: i64 = 365 * 24 * 3_600_000;

/// A piece of literal text or a placeholder in a template.
#[derive(Clone)]
pub(crate) enum TemplatePart {
    Literal(String),
    /// `{topic}`.
    Topic,
    /// `{time:FORMAT}`.
    Time {
        format: String,
        /// The second that was formatted last, whose result is cached in `text`.
        last: Option<i64>,
        text: String,
    },
    /// `{field:NAME}`.
    Field(FieldPath),
}

/// A parsed `path`, with the settings that fill in its placeholders.
#[derive(Clone)]
pub(crate) struct FolderTemplate {
    pub parts: Vec<TemplatePart>,
    /// Whether the template has a time placeholder.
    pub is_dated: bool,
    pub time: FolderTime,
    /// The most bytes that the store allows for a folder's whole path.
    pub max_path_length: usize,
    pub rules: Arc<FieldRules>,
    /// The folder of the previous record.
    last_folder: String,
    /// The topic and the second for which `last_folder` can be reused. Always `None` if the template
    /// has a field.
    last_folder_key: Option<(Arc<str>, i64)>,
}

/// The settings for the time in a record's folder.
#[derive(Clone)]
pub(crate) struct FolderTime {
    /// The `time_field` setting. Without it, the message's timestamp is used.
    pub field: Option<FieldPath>,
    /// The zone of the folders' names.
    pub zone: TimeZone,
    /// Whether a missing time field has been logged. All clones share the flag, so it is logged once.
    has_warned: Arc<AtomicBool>,
}

impl FolderTemplate {
    /// Parses a template. The error says what is wrong with it.
    pub fn parse(template: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        // A folder that the template could produce, on which the names are checked.
        let mut example = String::new();
        let mut rest = template.trim_matches('/');
        while !rest.is_empty() {
            let (literal, after) = rest.split_at(rest.find('{').unwrap_or(rest.len()));
            if literal.contains(|c: char| matches!(c, '}' | ':' | '\\') || c.is_control()) {
                return Err("outside of `{...}`, a path cannot contain `}`, `:` or `\\`".to_owned());
            }
            parts.push(TemplatePart::Literal(literal.to_owned()));
            example.push_str(literal);
            let Some(after) = after.strip_prefix('{') else { break };
            let (inside, after) = after.split_once('}').ok_or("a `{` has no `}`")?;
            let (part, sample) = TemplatePart::parse(inside)?;
            parts.push(part);
            example.push_str(&sample);
            rest = after;
        }
        let is_valid = |name: &str| {
            !name.is_empty() && !name.starts_with(['_', '.']) && name.len() <= MAX_NAME_LENGTH
        };
        if !example.is_empty() && !example.split('/').all(is_valid) {
            return Err(
                "a folder's name cannot be empty, be over 255 bytes, or begin with `_` or \
                        `.`, which readers skip"
                    .to_owned(),
            );
        }
        let time = FolderTime { field: None, zone: TimeZone::UTC, has_warned: Arc::default() };
        let is_dated = parts.iter().any(|part| matches!(part, TemplatePart::Time { .. }));
        Ok(Self {
            parts,
            is_dated,
            time,
            max_path_length: usize::MAX,
            rules: Arc::default(),
            last_folder: String::new(),
            last_folder_key: None,
        })
    }

    /// Returns the record's fields that the folder depends on.
    pub fn fields(&self) -> impl Iterator<Item = &FieldPath> {
        let named = self.parts.iter().filter_map(|part| match part {
            TemplatePart::Field(path) => Some(path),
            _ => None,
        });
        self.time.field.iter().chain(named)
    }

    /// Returns the fixed start of the top-level folders, if their names vary with the record. For
    /// `dt={time:%F}/{topic}`, that is `dt=`.
    pub fn top_prefix(&self) -> Option<String> {
        match &self.parts[..] {
            [
                TemplatePart::Literal(text),
                TemplatePart::Time { .. } | TemplatePart::Field(_),
                ..,
            ] if !text.contains('/') => Some(text.clone()),
            _ => None,
        }
    }

    /// Returns the folder of a record, and the time that chose the folder. Without a time placeholder,
    /// the time is the epoch.
    #[inline]
    pub fn folder_of<T: Record>(
        &mut self,
        tuple: Tuple<'_, T>,
        record: View<'_>,
    ) -> Result<(&str, Timestamp)> {
        let time = match self.is_dated {
            true => self.time.time_of(tuple, record, &self.rules)?,
            false => Timestamp::UNIX_EPOCH,
        };
        let is_same_key = |(topic, second): &(Arc<str>, i64)| {
            *second == time.as_second() && std::ptr::eq(&**topic, tuple.topic())
        };
        if !self.last_folder_key.as_ref().is_some_and(is_same_key) {
            self.last_folder_key = None;
            self.render(tuple, record, time)?;
            if !self.parts.iter().any(|part| matches!(part, TemplatePart::Field(_))) {
                self.last_folder_key = Some((tuple.shared_topic(), time.as_second()));
            }
        }
        Ok((&self.last_folder, time))
    }

    /// Fills in the template for a record, into `last_folder`. Rejects a record whose folder is too long.
    fn render<T>(&mut self, tuple: Tuple<'_, T>, record: View<'_>, time: Timestamp) -> Result<()> {
        let out = &mut self.last_folder;
        out.clear();
        for part in &mut self.parts {
            let begins_name = out.trim_end().chars().next_back().is_none_or(|last| last == '/');
            match part {
                TemplatePart::Literal(text) => out.push_str(text),
                TemplatePart::Topic => escape(tuple.topic(), begins_name, out),
                TemplatePart::Time { format, last, text } => {
                    if *last != Some(time.as_second()) {
                        *text =
                            format_time(format, time, &self.time.zone).map_err(Error::reject)?;
                        *last = Some(time.as_second());
                    }
                    out.push_str(text);
                }
                TemplatePart::Field(path) => {
                    let reject = |why| Error::reject(format!("the folder field `{path}` {why}"));
                    let mut scratch = Vec::new();
                    let value = self.rules.storable(
                        path,
                        path.find(tuple, record),
                        tuple,
                        StoredAs::Value(BytesAs::Base64),
                        &mut scratch,
                    )?;
                    let value = value.filter(|value| !value.is_null());
                    let text = value.map(|v| {
                        v.text().ok_or_else(|| reject("is binary, or is not valid Unicode"))
                    });
                    let text = text.transpose()?.filter(|text| !text.is_empty());
                    escape(text.as_deref().unwrap_or(NO_VALUE), begins_name, out);
                }
            }
        }
        let folder = &self.last_folder;
        let too_long = |what, length, limit| {
            let fields: Vec<_> = self.fields().map(|path| format!("`{path}`")).collect();
            Err(Error::reject(format!(
                "the folder from {} would have a {what} of {length} bytes; the limit is {limit}",
                fields.join(" and ")
            )))
        };
        if folder.len() > MAX_NAME_LENGTH
            && let Some(name) = folder.split('/').find(|name| name.len() > MAX_NAME_LENGTH)
        {
            return too_long("name", name.len(), MAX_NAME_LENGTH);
        }
        if folder.len() > self.max_path_length {
            return too_long("path", folder.len(), self.max_path_length);
        }
        Ok(())
    }
}

impl TemplatePart {
    /// Parses the text between the braces of a placeholder. Also returns an example of its value.
    fn parse(inside: &str) -> Result<(Self, String), String> {
        match inside.split_once(':') {
            None if inside == "topic" => Ok((Self::Topic, "x".to_owned())),
            Some(("field", path)) => Ok((Self::Field(path.parse()?), "x".to_owned())),
            Some(("time", format)) => {
                let sample = format_time(format, Timestamp::UNIX_EPOCH, &TimeZone::UTC)?;
                if !format.contains('%') || format.starts_with('/') {
                    return Err("write a time format such as `{time:%Y-%m-%d}`".to_owned());
                }
                Ok((
                    Self::Time { format: format.to_owned(), last: None, text: String::new() },
                    sample,
                ))
            }
            _ => Err("within `{...}` write `topic`, `time:FORMAT` or `field:NAME`".to_owned()),
        }
    }
}

/// Formats a time, truncated to the second, as escaped folder names. A slash in the format begins
/// another folder.
pub(crate) fn format_time(
    format: &str,
    time: Timestamp,
    zone: &TimeZone,
) -> Result<String, String> {
    let whole =
        Timestamp::from_second(time.as_second()).unwrap_or(time).to_zoned_datetime(zone.clone());
    let text =
        strtime::format(format, &whole).map_err(|e| format!("the time format fails: {e}"))?;
    let mut out = String::new();
    for (index, name) in text.split('/').enumerate() {
        if index > 0 {
            out.push('/');
        }
        // A format such as `year=%Y/month=%m` has Hive's `=` in it, which must not be escaped.
        for (index, part) in name.split('=').enumerate() {
            if index > 0 {
                out.push('=');
            }
            escape(part, false, &mut out);
        }
    }
    Ok(out)
}

impl FolderTime {
    /// Returns the time in the time field, or else the message's time, or else the present time.
    /// Rejects a record whose time field is invalid.
    #[inline(always)]
    fn time_of<T: Record>(
        &self,
        tuple: Tuple<'_, T>,
        record: View<'_>,
        rules: &FieldRules,
    ) -> Result<Timestamp> {
        if let Some(path) = &self.field {
            let mut scratch = Vec::new();
            let found = path.find_decoded(tuple, record, &mut scratch)?;
            if let Some(value) = found.filter(|value| !value.is_null()) {
                let reject = |why: &str| {
                    Error::reject(format!("the time field `{path}` is {value}, which {why}"))
                };
                let text = value.text().unwrap_or_default();
                if text == "0" {
                    return Err(reject("programs write for a time that is not set"));
                }
                let instant = rules.time_reader(tuple).at(path).instant(&text);
                return time::timestamp(instant.map_err(|why| reject(&why))?)
                    .ok_or_else(|| reject("is too late for a folder"));
            }
            if !self.has_warned.load(Relaxed) && !self.has_warned.swap(true, Relaxed) {
                let location =
                    format!("{}:{}:{}", tuple.topic(), tuple.partition(), tuple.message().offset());
                tracing::warn!(
                    "{location} has no time field `{path}`; the Kafka timestamp chooses the folder of such records"
                );
            }
        }
        Ok(message_time(tuple.message()).unwrap_or_else(Timestamp::now))
    }
}

/// Returns the message's timestamp if that is plausible. Otherwise returns the time of its write
/// timestamp, which follows the earlier messages of the partition.
fn message_time(message: &Message) -> Option<Timestamp> {
    let write_time_ms = Some(message.write_timestamp() / 1000).filter(|&ms| ms >= YEAR_1971_MS);
    Timestamp::from_millisecond(message.valid_timestamp().or(write_time_ms)?).ok()
}

/// Appends `text` to `out`, escaped as Hive does. If the text begins a folder's name, a leading `_` or
/// `.` is escaped too, since readers would skip that folder.
pub(crate) fn escape(text: &str, begins_name: bool, out: &mut String) {
    // Leading white space does not count, because MinIO treats ` ..` as `..`.
    let first = text.len() - text.trim_start().len();
    for (index, c) in text.char_indices() {
        let is_special = matches!(
            c,
            '\0'..='\x1f'
                | '"'
                | '#'
                | '%'
                | '\''
                | '*'
                | '/'
                | ':'
                | '='
                | '?'
                | '\\'
                | '\x7f'
                | '{'
                | '['
                | ']'
                | '^'
        );
        if is_special || (begins_name && index == first && matches!(c, '_' | '.')) {
            // Writing to a `String` cannot fail.
            let _ = write!(out, "%{:02X}", c as u32);
        } else {
            out.push(c);
        }
    }
}
