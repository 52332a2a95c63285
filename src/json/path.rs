use std::fmt;
use std::str::FromStr;

use super::{Field, Value, View};
use crate::component::Tuple;

/// Names a part of a record or of its message.
///
/// `user.id` and `tags.0` are fields, and `\.` is a dot within a name. `$key`, `$value`, `$topic`,
/// `$partition`, `$offset`, `$timestamp` and `$header.NAME` are parts of the message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldPath {
    text: String,
    target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Target {
    Field { first: String, rest: Vec<String> },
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
            "$key" => Target::Key,
            "$value" => Target::Value,
            "$topic" => Target::Topic,
            "$partition" => Target::Partition,
            "$offset" => Target::Offset,
            "$timestamp" => Target::Timestamp,
            _ if let Some(name) = text.strip_prefix("$header.") => Target::Header(name.to_owned()),
            _ if text.starts_with('$') => {
                return Err("write a field such as \"user.id\", or $key, $value, $topic, \
                            $partition, $offset, $timestamp or $header.NAME"
                    .to_owned());
            }
            _ => {
                let mut names = split(text);
                if names.iter().any(String::is_empty) {
                    return Err("write a field such as \"id\" or \"user.id\"".to_owned());
                }
                Target::Field { first: names.remove(0), rest: names }
            }
        };
        Ok(Self { text: text.to_owned(), target })
    }
}

fn split(text: &str) -> Vec<String> {
    let (mut names, mut name, mut chars) = (Vec::new(), String::new(), text.chars());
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
    /// The top-level member that it starts at, if it names a field.
    pub(crate) fn member(&self) -> Option<&str> {
        if let Target::Field { first, .. } = &self.target { Some(first) } else { None }
    }

    /// The names on the way to it, if it names a field.
    pub(crate) fn names(&self) -> Option<Vec<String>> {
        let Target::Field { first, rest } = &self.target else { return None };
        Some(std::iter::once(first).chain(rest).cloned().collect())
    }

    /// `None` if it is absent.
    pub(crate) fn find<'a, T>(&self, tuple: Tuple<'a, T>, record: View<'a>) -> Option<Value<'a>> {
        self.find_with(tuple, |name| record.member(name))
    }

    /// The same, with another way to look up a top-level member.
    pub(crate) fn find_with<'a, T>(
        &self,
        tuple: Tuple<'a, T>,
        member: impl FnOnce(&str) -> Option<Field<'a>>,
    ) -> Option<Value<'a>> {
        let message = tuple.message();
        match &self.target {
            Target::Field { first, rest } => {
                rest.iter().try_fold(member(first)?, |field, name| field.get(name)).map(Value::Json)
            }
            Target::Key => message.key().map(Value::Bytes),
            Target::Value => message.value().map(Value::Bytes),
            Target::Topic => Some(Value::Bytes(tuple.topic().as_bytes())),
            Target::Partition => Some(Value::Integer(tuple.partition().into())),
            Target::Offset => Some(Value::Integer(message.offset())),
            Target::Timestamp => message.timestamp().map(Value::Integer),
            Target::Header(wanted) => {
                let named = message.headers().filter(|(name, _)| *name == wanted.as_bytes());
                named.last()?.1.map(Value::Bytes)
            }
        }
    }
}
