//! The folder of a record, from a template such as `{topic}/dt={time:%Y-%m-%d}`.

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
/// The limit of HDFS and of most file systems.
const LONGEST_NAME: usize = 255;
/// Write timestamps below this stem from no real time: they count up from 0.
const YEAR_1971_MS: i64 = 365 * 24 * 3_600_000;

#[derive(Clone)]
pub(crate) enum Piece {
    Literal(String),
    Topic,
    /// With the last second that was formatted, and its text.
    Time {
        format: String,
        last: Option<i64>,
        text: String,
    },
    Field(FieldPath),
}

#[derive(Clone)]
pub(crate) struct Folders {
    pub pieces: Vec<Piece>,
    pub is_dated: bool,
    pub dating: Dating,
    /// The most bytes of a whole path.
    pub longest: usize,
    pub rules: Arc<FieldRules>,
    /// The last record's folder, and the topic and the second, if it depends on nothing else.
    last: String,
    last_holds_for: Option<(Arc<str>, i64)>,
}

/// How a record gets its time.
#[derive(Clone)]
pub(crate) struct Dating {
    pub field: Option<FieldPath>,
    /// The zone of the folders' names.
    pub zone: TimeZone,
    /// Whether the log has said that a record lacks the time field.
    has_warned: Arc<AtomicBool>,
}

impl Folders {
    pub fn parse(template: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut shape = String::new();
        let mut rest = template.trim_matches('/');
        while !rest.is_empty() {
            let (literal, after) = rest.split_at(rest.find('{').unwrap_or(rest.len()));
            if literal.contains(|c: char| matches!(c, '}' | ':' | '\\') || c.is_control()) {
                return Err("outside of `{...}` it cannot hold `}`, `:` or `\\`".to_owned());
            }
            pieces.push(Piece::Literal(literal.to_owned()));
            shape.push_str(literal);
            let Some(after) = after.strip_prefix('{') else { break };
            let (inside, after) = after.split_once('}').ok_or("a `{` has no `}`")?;
            let (piece, sample) = Piece::parse(inside)?;
            pieces.push(piece);
            shape.push_str(&sample);
            rest = after;
        }
        let is_sound = |name: &str| {
            !name.is_empty() && !name.starts_with(['_', '.']) && name.len() <= LONGEST_NAME
        };
        if !shape.is_empty() && !shape.split('/').all(is_sound) {
            return Err(
                "a folder's name cannot be empty, be over 255 bytes, or begin with `_` or \
                        `.`, which readers skip"
                    .to_owned(),
            );
        }
        let dating = Dating { field: None, zone: TimeZone::UTC, has_warned: Arc::default() };
        let is_dated = pieces.iter().any(|piece| matches!(piece, Piece::Time { .. }));
        Ok(Self {
            pieces,
            is_dated,
            dating,
            longest: usize::MAX,
            rules: Arc::default(),
            last: String::new(),
            last_holds_for: None,
        })
    }

    pub fn fields(&self) -> impl Iterator<Item = &FieldPath> {
        let named = self.pieces.iter().filter_map(|piece| match piece {
            Piece::Field(path) => Some(path),
            _ => None,
        });
        self.dating.field.iter().chain(named)
    }

    /// How top-level folders begin, if their names vary with the record.
    pub fn top_prefix(&self) -> Option<String> {
        match &self.pieces[..] {
            [Piece::Literal(text), Piece::Time { .. } | Piece::Field(_), ..]
                if !text.contains('/') =>
            {
                Some(text.clone())
            }
            _ => None,
        }
    }

    /// The folder of a record, and the time that has chosen it.
    #[inline]
    pub fn of<T: Record>(
        &mut self,
        tuple: Tuple<'_, T>,
        record: View<'_>,
    ) -> Result<(&str, Timestamp)> {
        let time = match self.is_dated {
            true => self.dating.time_of(tuple, record, &self.rules)?,
            false => Timestamp::UNIX_EPOCH,
        };
        let fits = |(topic, second): &(Arc<str>, i64)| {
            *second == time.as_second() && std::ptr::eq(&**topic, tuple.topic())
        };
        if !self.last_holds_for.as_ref().is_some_and(fits) {
            self.last_holds_for = None;
            self.spell(tuple, record, time)?;
            if !self.pieces.iter().any(|piece| matches!(piece, Piece::Field(_))) {
                self.last_holds_for = Some((tuple.shared_topic(), time.as_second()));
            }
        }
        Ok((&self.last, time))
    }

    fn spell<T>(&mut self, tuple: Tuple<'_, T>, record: View<'_>, time: Timestamp) -> Result<()> {
        let out = &mut self.last;
        out.clear();
        for piece in &mut self.pieces {
            let begins_name = out.trim_end().chars().next_back().is_none_or(|last| last == '/');
            match piece {
                Piece::Literal(text) => out.push_str(text),
                Piece::Topic => escape(tuple.topic(), begins_name, out),
                Piece::Time { format, last, text } => {
                    if *last != Some(time.as_second()) {
                        *text =
                            format_time(format, time, &self.dating.zone).map_err(Error::reject)?;
                        *last = Some(time.as_second());
                    }
                    out.push_str(text);
                }
                Piece::Field(path) => {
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
        let folder = &self.last;
        let too_long = |what, length, limit| {
            let fields: Vec<_> = self.fields().map(|path| format!("`{path}`")).collect();
            Err(Error::reject(format!(
                "the folder from {} would have a {what} of {length} bytes; the limit is {limit}",
                fields.join(" and ")
            )))
        };
        if folder.len() > LONGEST_NAME
            && let Some(name) = folder.split('/').find(|name| name.len() > LONGEST_NAME)
        {
            return too_long("name", name.len(), LONGEST_NAME);
        }
        if folder.len() > self.longest {
            return too_long("path", folder.len(), self.longest);
        }
        Ok(())
    }
}

impl Piece {
    /// Also gives an example of what it stands for.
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

/// To the second. A slash in the format begins another folder.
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
        out.extend((index > 0).then_some('/'));
        // A format such as `year=%Y/month=%m` spells Hive's folders itself.
        for (index, part) in name.split('=').enumerate() {
            out.extend((index > 0).then_some('='));
            escape(part, false, &mut out);
        }
    }
    Ok(out)
}

impl Dating {
    /// The time field, or else the message's time.
    #[inline(always)]
    fn time_of<T: Record>(
        &self,
        tuple: Tuple<'_, T>,
        record: View<'_>,
        rules: &FieldRules,
    ) -> Result<Timestamp> {
        if let Some(path) = &self.field {
            if let Some(value) = path.find(tuple, record).filter(|value| !value.is_null()) {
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
                let place =
                    format!("{}:{}:{}", tuple.topic(), tuple.partition(), tuple.message().offset());
                tracing::warn!(
                    "{place} has no time field `{path}`; such records are filed by their Kafka timestamp"
                );
            }
        }
        Ok(message_time(tuple.message()).unwrap_or_else(Timestamp::now))
    }
}

fn message_time(message: &Message) -> Option<Timestamp> {
    let predecessors = Some(message.write_timestamp() / 1000).filter(|&ms| ms >= YEAR_1971_MS);
    Timestamp::from_millisecond(message.valid_timestamp().or(predecessors)?).ok()
}

/// Escapes as Hive does, and also a first character that would hide the folder.
pub(crate) fn escape(text: &str, begins_name: bool, out: &mut String) {
    // MinIO takes ` ..` for `..`.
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
