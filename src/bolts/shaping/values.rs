//! Converts a record's fields and its message to CEL values before `expression` evaluates, and
//! converts the result to JSON for a field that `[shape]` adds.
//!
//! Numbers keep their digits both ways. An object with masked or dropped members is converted with
//! its real values, and carries a second copy under `VISIBLE_FORM`. Only that copy is written to
//! JSON.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use cel::Value;
use cel::objects::{Key as MapKey, Map, Opaque};
use serde::Serialize;

use super::numbers::{self, Decimal};
use crate::base::{Error, Result};
use crate::records::avro::BytesAs;
use crate::records::fields::{FieldRules, MessageKey, is_text};
use crate::records::json::{JsonField, Lossless, Redacted, RedactionPaths, Treatment, write_name};
use crate::tuple::Tuple;

/// Deeper values are refused, since CEL recurses.
const MAX_DEPTH: usize = 64;
/// The fields of the variable `message`.
pub(super) const MESSAGE: [&str; 6] =
    ["topic", "partition", "offset", "timestamp", "key", "headers"];

/// The key of an extra entry in a map that has masked or dropped members. The entry holds the same
/// map with the masks and drops applied. Functions see the real members, but a result that copies the
/// map gets this entry. No JSON object can have this key.
pub(super) const VISIBLE_FORM: MapKey = MapKey::Int(i64::MIN);

/// A key or a header that is not text. It is not plain CEL bytes, because a field that copies it
/// would then be a string in one record and binary in the next.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct NotText {
    pub bytes: Arc<Vec<u8>>,
    /// Why the bytes do not count as text.
    why: String,
}

impl Opaque for NotText {
    fn runtime_type_name(&self) -> &str {
        "binary"
    }
}

impl NotText {
    pub fn of(value: &Value) -> Option<&Self> {
        downcast(value)
    }

    fn value(bytes: &[u8], why: String) -> Value {
        Value::Opaque(Arc::new(Self { bytes: bytes.to_vec().into(), why }))
    }

    /// Returns the error for an expression that uses the value as text.
    pub fn error_message(&self) -> String {
        format!("{}. To store it as binary, write bytes(...) around it", self.why)
    }
}

/// Returns the value as one of this crate's opaque types, which CEL passes on without inspecting
/// them.
pub(super) fn downcast<T: Opaque>(value: &Value) -> Option<&T> {
    if let Value::Opaque(opaque) = value { opaque.downcast_ref() } else { None }
}

pub(super) fn map(entries: impl IntoIterator<Item = (String, Value)>) -> Value {
    let entries = entries.into_iter().map(|(name, value)| (MapKey::String(name.into()), value));
    Value::Map(Map { map: Arc::new(HashMap::from_iter(entries)) })
}

/// Converts JSON to a CEL value. `hidden` has the masks and drops within `json`. Returns `None` if
/// the value nests too deeply, or has an unpaired surrogate escape.
pub(super) fn from_json(json: JsonField<'_>, hidden: &RedactionPaths<'_>) -> Option<Value> {
    from_json_within(json, hidden, MAX_DEPTH)
}

fn from_json_within(
    json: JsonField<'_>,
    hidden: &RedactionPaths<'_>,
    depth: usize,
) -> Option<Value> {
    let inner = |json, hidden: &_| from_json_within(json, hidden, depth.checked_sub(1)?);
    Some(match json.0.as_bytes().first()? {
        b'n' => Value::Null,
        b't' | b'f' => Value::Bool(json.0 == "true"),
        b'"' => {
            let text = json.text()?;
            let visible = hidden.redact_document_in(&text);
            Value::String(visible.unwrap_or_else(|| text.into_owned()).into())
        }
        b'[' => {
            let items = json.elements()?.into_iter().map(|item| inner(item, hidden));
            Value::List(items.collect::<Option<Vec<_>>>()?.into())
        }
        b'{' => {
            let mut entries = HashMap::new();
            for (name, value) in json.members()? {
                let value = inner(value, &hidden.below(&name))?;
                entries.insert(MapKey::String(name.into_owned().into()), value);
            }
            if matches!(hidden.treatment(), Treatment::Descend) {
                let visible = String::from_utf8(Redacted::new(json, hidden)?.json).ok()?;
                entries.insert(
                    VISIBLE_FORM,
                    from_json(JsonField(&visible), &RedactionPaths::default())?,
                );
            }
            Value::Map(Map { map: Arc::new(entries) })
        }
        _ => numbers::from_json(json.0),
    })
}

/// Builds the variable `message`. Its key is null unless `needs_key` is set, since decoding the key
/// may need a request to a schema registry.
pub(super) fn message<T>(
    tuple: Tuple<'_, T>,
    rules: &FieldRules,
    needs_key: bool,
) -> Result<Value> {
    let message = tuple.message();
    let header = |value: Option<&[u8]>| match value {
        None => Value::Null,
        Some(text) if is_text(text) => String::from_utf8_lossy(text).into_owned().into(),
        Some(binary) => NotText::value(binary, "the header is binary".to_owned()),
    };
    let headers = message
        .headers()
        .map(|(name, value)| (String::from_utf8_lossy(name).into_owned(), header(value)));
    let key = if needs_key { key(tuple, rules)? } else { Value::Null };
    let values = [
        tuple.topic().into(),
        Value::Int(tuple.partition().into()),
        Value::Int(message.offset()),
        message.timestamp().map_or(Value::Null, Value::Int),
        key,
        map(headers),
    ];
    Ok(map(MESSAGE.map(str::to_owned).into_iter().zip(values)))
}

/// Returns `message.key`.
fn key<T>(tuple: Tuple<'_, T>, rules: &FieldRules) -> Result<Value> {
    let message = tuple.message();
    let Some(bytes) = message.key() else { return Ok(Value::Null) };
    match rules.key(tuple.topic(), bytes, message)? {
        MessageKey::Text(text) => Ok(text.into()),
        MessageKey::Binary(bytes, why) => Ok(NotText::value(bytes, why)),
        MessageKey::Decoded(decoded) => key_from_json(JsonField(&decoded.json(BytesAs::Base64)?)),
    }
}

/// Returns `message.key` for an expression that selects a field of it. A text that is a JSON object
/// then counts as that object.
pub(super) fn key_with_fields<T>(tuple: Tuple<'_, T>, rules: &FieldRules) -> Result<Value> {
    let key = key(tuple, rules)?;
    let Value::String(text) = &key else { return Ok(key) };
    match JsonField::parse(text.as_bytes()).filter(|json| json.0.starts_with('{')) {
        Some(object) => key_from_json(object),
        None => Ok(key),
    }
}

fn key_from_json(json: JsonField<'_>) -> Result<Value> {
    from_json(json, &RedactionPaths::default())
        .ok_or_else(|| Error::reject("the key nests too deeply"))
}

/// Converts the result of an expression to JSON.
pub(super) fn to_json(value: &Value) -> Result<Vec<u8>, String> {
    let mut json = Vec::new();
    write_json(value, &mut json).map(|()| json)
}

fn write_json(value: &Value, out: &mut Vec<u8>) -> Result<(), String> {
    fn write(value: &impl Serialize, out: &mut Vec<u8>) -> Result<(), String> {
        serde_json::to_writer(out, &Lossless(value)).map_err(|error| error.to_string())
    }
    match value {
        Value::Null => write(&(), out),
        Value::Bool(value) => write(value, out),
        Value::Int(number) => write(number, out),
        Value::UInt(number) => write(number, out),
        Value::Float(number) => write(number, out),
        Value::String(text) => write(&**text, out),
        Value::Bytes(bytes) => write(&BASE64_STANDARD.encode(&**bytes), out),
        Value::Timestamp(time) => write(&time.to_utc().to_rfc3339().replace("+00:00", "Z"), out),
        Value::Duration(duration) => write(&duration.to_string(), out),
        Value::List(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_json(item, out)?;
            }
            out.push(b']');
            Ok(())
        }
        Value::Map(Map { map }) if let Some(visible) = map.get(&VISIBLE_FORM) => {
            write_json(visible, out)
        }
        Value::Map(map) => {
            out.push(b'{');
            // The keys are sorted, so that a replay writes the same bytes.
            let entries = map.map.iter().map(|(key, value)| (key.to_string(), value));
            for (name, value) in BTreeMap::from_iter(entries) {
                write_name(&name, out);
                write_json(value, out)?;
            }
            out.push(b'}');
            Ok(())
        }
        _ if let Some(decimal) = Decimal::of(value) => {
            out.write_all(decimal.text.as_bytes()).map_err(|error| error.to_string())
        }
        _ if let Some(binary) = NotText::of(value) => Err(binary.error_message()),
        other => Err(format!("the result is a {}, which cannot be stored", other.type_of())),
    }
}
