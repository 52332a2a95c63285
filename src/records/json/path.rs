//! Field paths, by which settings name a field of a record or a part of its message. Keys, folders,
//! columns and expressions all find their values with a [`FieldPath`]. `names` has the rule by
//! which a path matches a name.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use super::field::{JsonField, JsonMember};
use super::names::{self, Case};
use super::usage::PathUsage;
use super::value::JsonValue;
use crate::base::Result;
use crate::records::View;
use crate::records::avro::BytesAs;
use crate::records::fields::FieldRules;
use crate::tuple::Tuple;

/// Names a field of a record, or a part of its message. Parse it from a string.
///
/// - `user.id` is a nested field, and `tags.0` is the first item of an array. Write `\.` for a dot
///   within a name.
/// - `$key`, `$value`, `$topic`, `$partition`, `$offset`, `$timestamp` and `$header.NAME` are parts
///   of the message.
/// - `$key.id` is a field of the message's key. A path from
///   [`Section::field_path`](crate::Section::field_path) reads the key as `[parse]` says. Any other
///   path reads it as JSON.
///
/// A path looks for the exact nested names first, then for a flat dotted name, then for another
/// letter case. So `user.id` finds the 1 in `{"user":{"id":1}}`, `{"user.id":1}` and
/// `{"User":{"ID":1}}`.
#[derive(Clone, Debug)]
pub struct FieldPath {
    text: String,
    target: PathTarget,
    /// Records whether the path has ever matched. Only a path from the settings has it, and clones
    /// share it.
    usage: Option<Arc<PathUsage>>,
    /// Set for a field of the key, if the path comes from the settings.
    key_rules: Option<KeyRules>,
}

/// The rules by which a path decodes keys.
#[derive(Clone)]
struct KeyRules(Arc<FieldRules>);

impl fmt::Debug for KeyRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyRules")
    }
}

impl PartialEq for FieldPath {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for FieldPath {}

/// What a [`FieldPath`] names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PathTarget {
    /// A field of the record, by the names that lead to it.
    Field(Vec<String>),
    Key,
    /// A field of the key, by the names that lead to it.
    KeyField(Vec<String>),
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
            _ if let Some(field) = text.strip_prefix("$key.") => {
                let names = split(field);
                if names.iter().any(String::is_empty) {
                    return Err("write a field of the key, such as \"$key.id\"".to_owned());
                }
                PathTarget::KeyField(names)
            }
            _ if text.starts_with('$') => {
                return Err("write a field such as \"user.id\", or $key, $key.FIELD, $value, \
                            $topic, $partition, $offset, $timestamp or $header.NAME"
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
        Ok(Self { text: text.to_owned(), target, usage: None, key_rules: None })
    }
}

/// Splits a path at each dot that has no backslash before it.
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
    /// Returns the path of a field. `names` must not be empty.
    pub(crate) fn of_names(names: Vec<String>) -> Self {
        let escaped = names.iter().map(|name| names::escaped(name));
        Self {
            text: Vec::from_iter(escaped).join("."),
            target: PathTarget::Field(names),
            usage: None,
            key_rules: None,
        }
    }

    /// Returns the path of another field. A match of either path counts for both.
    pub(crate) fn with_names(&self, names: Vec<String>) -> Self {
        Self { target: PathTarget::Field(names), ..self.clone() }
    }

    /// Makes the path, and the clones made from it afterwards, record whether they match a record.
    pub(crate) fn with_usage(self, setting: &str) -> Self {
        Self { usage: Some(Arc::new(PathUsage::new(setting))), ..self }
    }

    /// Makes a path such as `$key.id` decode keys by `rules`. Any other path is unchanged.
    pub(crate) fn with_key_rules(self, rules: &Arc<FieldRules>) -> Self {
        Self { key_rules: self.is_key_field().then(|| KeyRules(rules.clone())), ..self }
    }

    /// Whether the path names a field of the message's key, as `$key.id` does.
    #[inline]
    pub(crate) fn is_key_field(&self) -> bool {
        matches!(self.target, PathTarget::KeyField(_))
    }

    pub(crate) fn usage(&self) -> Option<&PathUsage> {
        self.usage.as_deref()
    }

    pub(crate) fn target(&self) -> &PathTarget {
        &self.target
    }

    /// Returns the names that lead to the field. Empty for a part of the message.
    pub(crate) fn names(&self) -> &[String] {
        if let PathTarget::Field(names) = &self.target { names } else { &[] }
    }

    /// Returns the path's top-level name, or `None` for a part of the message.
    pub(crate) fn member(&self) -> Option<&str> {
        self.names().first().map(String::as_str)
    }

    /// Whether a view of a record must include the top-level member `name` for this path to be
    /// looked up.
    pub(crate) fn needs_member(&self, name: &str) -> bool {
        names::rest_after(name, self.names(), Case::Any).is_some() || self.wants_names()
    }

    /// Whether the path has not matched yet, and still needs all names of a record to suggest a
    /// similar name.
    pub(crate) fn wants_names(&self) -> bool {
        self.usage().is_some_and(PathUsage::wants_names) && !self.is_key_field()
    }

    /// Records that a record had this path.
    #[inline]
    pub(crate) fn note_match(&self) {
        self.usage().into_iter().for_each(PathUsage::note_match);
    }

    /// Records that `record` lacked this path.
    pub(crate) fn note_miss(&self, record: &[JsonMember<'_>]) {
        self.usage().into_iter().for_each(|usage| usage.note_miss(&self.text, record));
    }

    /// Records a miss for a key of `times.formats`: a time was read from the field at the dotted
    /// path `name`, and no key named that field.
    pub(crate) fn note_other_name(&self, name: &str) {
        self.note_miss(&[(name.into(), JsonField("null"))]);
    }

    /// Returns the value at this path, or `None` if it is absent. `record` is the view of the
    /// tuple's record.
    ///
    /// A field of the key counts as absent, since the key must be decoded first. Use
    /// [`find_decoded`](Self::find_decoded), or pass the result to [`FieldRules::storable`].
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

    /// Like [`find`](Self::find), and also finds a field of the key. That borrows from `scratch`, and
    /// fails if the key has no fields or its schema cannot be fetched.
    #[inline]
    pub(crate) fn find_decoded<'a, T>(
        &self,
        tuple: Tuple<'a, T>,
        record: View<'a>,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Option<JsonValue<'a>>> {
        static DEFAULT_RULES: LazyLock<Arc<FieldRules>> = LazyLock::new(Arc::default);
        if !self.is_key_field() {
            return Ok(self.find(tuple, record));
        }
        let rules = self.key_rules.as_ref().map_or(&*DEFAULT_RULES, |rules| &rules.0);
        rules.key_field(self, tuple, BytesAs::Base64, scratch)
    }

    /// Looks up a path such as `$key.id` among the members of a key.
    pub(crate) fn find_in_key<'a>(&self, key: &[JsonMember<'a>]) -> Option<JsonField<'a>> {
        let PathTarget::KeyField(names) = &self.target else { return None };
        let found = Case::ALL.into_iter().find_map(|case| search_members(key, names, case));
        match found {
            Some(_) => self.note_match(),
            None => self.note_miss(&Vec::from_iter(
                key.iter().map(|(name, value)| (format!("$key.{name}").into(), *value)),
            )),
        }
        found
    }

    /// Like [`find`](Self::find), for a path that names a field.
    #[inline]
    pub(crate) fn find_field<'a>(&self, record: View<'a>) -> Option<JsonField<'a>> {
        // Try the exact names first. That is the usual case, and the view may already know where
        // the top-level member is.
        let (first, rest) = self.names().split_first()?;
        let exact = record
            .member(first)
            .and_then(|top| rest.iter().try_fold(top, |field, name| field.get(name)));
        match exact {
            Some(_) => exact.inspect(|_| self.note_match()),
            None => self.search(&record.whole().members()?),
        }
    }

    /// Like [`find`](Self::find), for a record that is already split into its members.
    pub(crate) fn find_in<'a, T>(
        &self,
        tuple: Tuple<'a, T>,
        record: &[JsonMember<'a>],
    ) -> Option<JsonValue<'a>> {
        let message = tuple.message();
        match &self.target {
            PathTarget::Field(_) => self.search(record).map(JsonValue::Json),
            PathTarget::Key => message.key().map(JsonValue::Bytes),
            PathTarget::KeyField(_) => None,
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

    /// Looks for the field under every spelling, and records whether it was found.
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

/// Returns the member that fills the column `name`. Another letter case matches too, since
/// databases convert unquoted names to lower case.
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
