use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::field::{JsonField, JsonMember};
use super::names::{self, Case};
use super::usage::PathUsage;
use super::value::JsonValue;
use crate::records::View;
use crate::tuple::Tuple;

/// Names a part of a record or of its message.
///
/// `user.id` and `tags.0` are fields, and `\.` is a dot within a name. `$key`, `$value`, `$topic`,
/// `$partition`, `$offset`, `$timestamp` and `$header.NAME` are parts of the message.
///
/// A path finds the exact name first, then a flat dotted name, then another letter case.
#[derive(Clone, Debug)]
pub struct FieldPath {
    text: String,
    target: PathTarget,
    /// Set for a path from the settings. Its clones share it.
    usage: Option<Arc<PathUsage>>,
}

impl PartialEq for FieldPath {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for FieldPath {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PathTarget {
    Field(Vec<String>),
    Key,
    Value,
    Topic,
    Partition,
    Offset,
    Timestamp,
    Header(String),
}

impl FromStr for FieldPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let target = match text {
            "$key" => PathTarget::Key,
            "$value" => PathTarget::Value,
            "$topic" => PathTarget::Topic,
            "$partition" => PathTarget::Partition,
            "$offset" => PathTarget::Offset,
            "$timestamp" => PathTarget::Timestamp,
            _ if let Some(name) = text.strip_prefix("$header.") => {
                PathTarget::Header(name.to_owned())
            }
            _ if text.starts_with('$') => {
                return Err("write a field such as \"user.id\", or $key, $value, $topic, \
                            $partition, $offset, $timestamp or $header.NAME"
                    .to_owned());
            }
            _ => {
                let names = split(text);
                if names.iter().any(String::is_empty) {
                    return Err("write a field such as \"id\" or \"user.id\"".to_owned());
                }
                PathTarget::Field(names)
            }
        };
        Ok(Self { text: text.to_owned(), target, usage: None })
    }
}

fn split(text: &str) -> Vec<String> {
    let mut names = Vec::new();
    let mut name = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            '.' => names.push(std::mem::take(&mut name)),
            '\\' => name.extend(chars.next()),
            _ => name.push(c),
        }
    }
    names.push(name);
    names
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FieldPath {
    /// The path of a field. There must be at least one name.
    pub(crate) fn of_names(names: Vec<String>) -> Self {
        let escaped = names.iter().map(|name| names::escaped(name));
        Self {
            text: Vec::from_iter(escaped).join("."),
            target: PathTarget::Field(names),
            usage: None,
        }
    }

    /// Makes the path and its clones record whether they match a record.
    pub(crate) fn with_usage(self, setting: &str) -> Self {
        Self { usage: Some(Arc::new(PathUsage::new(setting))), ..self }
    }

    pub(crate) fn usage(&self) -> Option<&PathUsage> {
        self.usage.as_deref()
    }

    pub(crate) fn target(&self) -> &PathTarget {
        &self.target
    }

    /// The names on the way to the field. A part of the message has none.
    pub(crate) fn names(&self) -> &[String] {
        if let PathTarget::Field(names) = &self.target { names } else { &[] }
    }

    /// The top-level name that it starts with, if it names a field.
    pub(crate) fn member(&self) -> Option<&str> {
        self.names().first().map(String::as_str)
    }

    /// Whether a view of a record must have this top-level member for the path.
    pub(crate) fn needs_member(&self, name: &str) -> bool {
        names::rest_after(name, self.names(), Case::Any).is_some() || self.wants_names()
    }

    /// Whether the path has not matched yet, and still looks for the nearest name.
    pub(crate) fn wants_names(&self) -> bool {
        self.usage().is_some_and(PathUsage::wants_names)
    }

    #[inline]
    pub(crate) fn note_match(&self) {
        self.usage().into_iter().for_each(PathUsage::note_match);
    }

    pub(crate) fn note_miss(&self, record: &[JsonMember<'_>]) {
        self.usage().into_iter().for_each(|usage| usage.note_miss(&self.text, record));
    }

    /// Notes that a field of another dotted path was looked up where this one might have been.
    pub(crate) fn note_other_name(&self, name: &str) {
        self.note_miss(&[(name.into(), JsonField("null"))]);
    }

    /// `None` if it is absent.
    #[inline]
    pub(crate) fn find<'a, T>(
        &self,
        tuple: Tuple<'a, T>,
        record: View<'a>,
    ) -> Option<JsonValue<'a>> {
        match &self.target {
            PathTarget::Field(_) => self.find_field(record).map(JsonValue::Json),
            _ => self.find_in(tuple, &[]),
        }
    }

    /// As [`find`](Self::find), for a path that names a field.
    #[inline]
    pub(crate) fn find_field<'a>(&self, record: View<'a>) -> Option<JsonField<'a>> {
        // The exact names are the usual case, and a record may remember where the first one is.
        let (first, rest) = self.names().split_first()?;
        let exact = record
            .member(first)
            .and_then(|top| rest.iter().try_fold(top, |field, name| field.get(name)));
        match exact {
            Some(_) => exact.inspect(|_| self.note_match()),
            None => self.search(&record.whole().members()?),
        }
    }

    /// As [`find`](Self::find), in a record that is split into its members already.
    pub(crate) fn find_in<'a, T>(
        &self,
        tuple: Tuple<'a, T>,
        record: &[JsonMember<'a>],
    ) -> Option<JsonValue<'a>> {
        let message = tuple.message();
        match &self.target {
            PathTarget::Field(_) => self.search(record).map(JsonValue::Json),
            PathTarget::Key => message.key().map(JsonValue::Bytes),
            PathTarget::Value => message.value().map(JsonValue::Bytes),
            PathTarget::Topic => Some(JsonValue::Bytes(tuple.topic().as_bytes())),
            PathTarget::Partition => Some(JsonValue::Integer(tuple.partition().into())),
            PathTarget::Offset => Some(JsonValue::Integer(message.offset())),
            PathTarget::Timestamp => message.timestamp().map(JsonValue::Integer),
            PathTarget::Header(wanted) => {
                let named = message.headers().filter(|(name, _)| *name == wanted.as_bytes());
                named.last()?.1.map(JsonValue::Bytes)
            }
        }
    }

    fn search<'a>(&self, record: &[JsonMember<'a>]) -> Option<JsonField<'a>> {
        let found =
            Case::ALL.into_iter().find_map(|case| search_members(record, self.names(), case));
        match found {
            Some(_) => self.note_match(),
            None => self.note_miss(record),
        }
        found
    }
}

/// The member that fills a column of this name. Databases make lower case of names that are not quoted.
pub(crate) fn find_member<'a>(record: &[JsonMember<'a>], name: &str) -> Option<JsonField<'a>> {
    let exact = record.iter().rfind(|(own, _)| own == name);
    let found = exact.or_else(|| record.iter().rfind(|(own, _)| names::is_same_name(own, name)));
    found.map(|&(_, value)| value)
}

fn search_members<'a>(
    members: &[JsonMember<'a>],
    path: &[String],
    case: Case,
) -> Option<JsonField<'a>> {
    let members = members.iter().map(|(name, value)| (&**name, *value));
    names::search(members, path, case, |value, rest| search_value(value, rest, case))
}

fn search_value<'a>(value: JsonField<'a>, path: &[String], case: Case) -> Option<JsonField<'a>> {
    match path.split_first() {
        None => Some(value),
        Some((index, rest)) if value.0.starts_with('[') => {
            search_value(value.get(index)?, rest, case)
        }
        Some(_) => search_members(&value.members()?, path, case),
    }
}
