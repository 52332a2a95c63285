//! An expression in CEL, over `record` and `message`.

use std::collections::HashMap;
use std::sync::Arc;

use cel::objects::{Key, Map};
use cel::{ExecutionError, IdedExpr, Value};
use serde::Serialize;

use super::functions::{ENV, FUNCTIONS};
use super::survey::{self, MESSAGE, Uses};
use crate::avro::BytesAs;
use crate::component::{Error, Record, Result, Tuple};
use crate::json::{Field, View};

/// Deeper values are kept from CEL, which recurses.
const DEEPEST: usize = 64;
const LONGEST: usize = 10_000;

#[derive(Clone)]
pub(super) struct Expression {
    /// The setting that it is, since its text may hold a secret.
    pub name: String,
    tree: Arc<IdedExpr>,
    uses: Uses,
}

impl Expression {
    /// The error says what to write.
    pub fn compile(name: String, text: &str) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("is over {LONGEST} bytes"));
        }
        let parsed = ENV.parser().max_recursion_depth(survey::DEEPEST).parse(text);
        let mut tree =
            parsed.map_err(|errors| match errors.errors.first().map(|first| first.pos) {
                Some((line @ 1.., column)) => {
                    let there = text
                        .lines()
                        .nth(line as usize - 1)
                        .and_then(|line| line.chars().nth((column - 1).max(0) as usize));
                    let hint = if there == Some('=') { "; to compare, write `==`" } else { "" };
                    format!("is not CEL: see line {line}, column {column}{hint}")
                }
                _ => "is not CEL, or nests too deeply".to_owned(),
            })?;
        let mut uses = Uses::default();
        uses.find(&mut tree.expr, &[], survey::DEEPEST)?;
        Ok(Self { name, tree: tree.into(), uses })
    }

    /// Whether it seems to look at the field with this path.
    pub fn names(&self, path: &[String]) -> bool {
        let mut names = path.iter();
        names.next().is_some_and(|first| self.uses.members.contains(first))
            && names.all(|name| self.uses.fields.contains(name))
    }

    pub fn evaluate<T: Serialize + Record>(&self, tuple: Tuple<'_, T>) -> Result<Value> {
        let (mut scope, mut scratch) = (FUNCTIONS.new_inner_scope(), Vec::new());
        if self.uses.whole_record || !self.uses.members.is_empty() {
            let is_wanted = |name: &str| self.uses.whole_record || self.uses.members.contains(name);
            let record = View::of_part(tuple.record(), &is_wanted, BytesAs::Base64, &mut scratch)?;
            let record = from_json(record.whole(), &is_wanted, DEEPEST);
            let unreadable = || self.reject("a value nests too deeply, or has half a character");
            scope.add_variable_from_value("record", record.ok_or_else(unreadable)?);
        }
        if self.uses.message {
            scope.add_variable_from_value("message", message(tuple));
        }
        scope.resolve(&self.tree).map_err(|error| match error {
            ExecutionError::NoSuchKey(name) if self.uses.fields.contains(&*name) => self
                .reject(format!("there is no field `{name}`; ask with has() if it may be absent")),
            ExecutionError::NoSuchOverload(error) => self.reject(error),
            // The others quote values, which may stem from the settings.
            other => self.reject(format!("{other:?}").split(['(', ' ']).next().unwrap_or_default()),
        })
    }

    pub fn reject(&self, why: impl std::fmt::Display) -> Error {
        Error::reject(format!("`{}` fails: {why}", self.name))
    }
}

fn map(entries: impl IntoIterator<Item = (String, Value)>) -> Value {
    let entries = entries.into_iter().map(|(name, value)| (Key::String(name.into()), value));
    Value::Map(Map { map: Arc::new(HashMap::from_iter(entries)) })
}

fn from_json(json: Field<'_>, is_wanted: &dyn Fn(&str) -> bool, depth: usize) -> Option<Value> {
    let inner = |json| from_json(json, &|_| true, depth.checked_sub(1)?);
    Some(match json.0.as_bytes().first()? {
        b'n' => Value::Null,
        b't' | b'f' => Value::Bool(json.0 == "true"),
        b'"' => Value::String(json.text()?.into_owned().into()),
        b'[' => {
            Value::List(json.elements()?.into_iter().map(inner).collect::<Option<Vec<_>>>()?.into())
        }
        b'{' => {
            let members = json.members()?.into_iter().filter(|(name, _)| is_wanted(name));
            let members = members.map(|(name, value)| Some((name.into_owned(), inner(value)?)));
            map(members.collect::<Option<Vec<_>>>()?)
        }
        _ => {
            let whole = json.0.parse().map(Value::Int).or_else(|_| json.0.parse().map(Value::UInt));
            whole.ok().or_else(|| json.0.parse().ok().map(Value::Float))?
        }
    })
}

/// A key or a header is text if it is UTF-8, and otherwise bytes.
fn message<T>(tuple: Tuple<'_, T>) -> Value {
    let text = |bytes: Option<&[u8]>| match bytes.map(|bytes| String::from_utf8(bytes.to_vec())) {
        None => Value::Null,
        Some(Ok(text)) => Value::String(text.into()),
        Some(Err(other)) => Value::Bytes(other.into_bytes().into()),
    };
    let message = tuple.message();
    let headers = message
        .headers()
        .map(|(name, value)| (String::from_utf8_lossy(name).into_owned(), text(value)));
    let values = [
        tuple.topic().into(),
        Value::Int(tuple.partition().into()),
        Value::Int(message.offset()),
        message.timestamp().map_or(Value::Null, Value::Int),
        text(message.key()),
        map(headers),
    ];
    map(MESSAGE.map(str::to_owned).into_iter().zip(values))
}
