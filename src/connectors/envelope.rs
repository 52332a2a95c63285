//! Converts between a message and an envelope: one line of JSON with the topic, key, value, headers
//! and timestamp. Bytes that are not UTF-8 are kept as Base64, so none is lost.
//!
//! Local mode and custom spouts store dead letters in this form, and `ops::dead_letters` reads those
//! back and exports dead letters in it. In local mode, the Kafka sink records its messages in it.
//! `--envelope` takes such lines as input, but `local::input` parses those itself.

use base64::prelude::*;
use serde_json::{Map, Value, json};

use crate::spi::Rejection;
use crate::tuple::Tuple;
use crate::tuple::message::OwnedMessage;

/// The file in local mode's output folder that collects all dead letters.
pub(crate) const LOCAL_DEAD_LETTERS: &str = "dead-letters.jsonl";

type Header = (String, Option<Vec<u8>>);

/// Returns the envelope of a message, which can be the input of another topology.
pub(crate) fn of_message(topic: &str, message: &OwnedMessage) -> String {
    Value::Object(members(topic, message)).to_string()
}

/// Returns the envelope of a dead letter, which can be run again after a fix.
pub(crate) fn of_dead_letter(dead_letter: Tuple<'_, Rejection>) -> String {
    let mut message = dead_letter.message().to_owned();
    message.value = dead_letter.content.value.clone().or(message.value);
    let rejection_headers = Rejection::headers(dead_letter)
        .into_iter()
        .map(|(name, value)| (name.to_owned(), Some(value.into())));
    message.headers.extend(rejection_headers);
    let place = (dead_letter.partition(), dead_letter.message().offset());
    of_rejected(
        dead_letter.topic(),
        place,
        &message,
        &dead_letter.component,
        &dead_letter.error.to_string(),
    )
}

/// Returns the envelope of a message with its partition and offset, the component that rejected it,
/// and the error.
pub(crate) fn of_rejected(
    topic: &str,
    (partition, offset): (i32, i64),
    message: &OwnedMessage,
    component: &str,
    error: &str,
) -> String {
    let mut line = members(topic, message);
    line.extend([
        ("partition".to_owned(), json!(partition)),
        ("offset".to_owned(), json!(offset)),
        ("component".to_owned(), json!(component)),
        ("error".to_owned(), json!(error)),
    ]);
    Value::Object(line).to_string()
}

/// Returns the members that every envelope has. `headers_base64` is added if a JSON object would
/// lose something: a repeated header name, or a value that is not UTF-8.
fn members(topic: &str, message: &OwnedMessage) -> Map<String, Value> {
    let header = |(name, value): &Header| {
        (name.clone(), json!(value.as_deref().map(String::from_utf8_lossy)))
    };
    let headers = Map::from_iter(message.headers.iter().map(header));
    let is_text =
        |(_, value): &Header| value.as_deref().is_none_or(|value| str::from_utf8(value).is_ok());
    let is_lossless = headers.len() == message.headers.len() && message.headers.iter().all(is_text);
    let mut line = Map::from_iter([
        ("topic".to_owned(), json!(topic)),
        ("timestamp".to_owned(), json!(message.timestamp)),
        ("headers".to_owned(), Value::Object(headers)),
    ]);
    if !is_lossless {
        let pair = |(name, value): &Header| {
            json!([name, value.as_ref().map(|value| BASE64_STANDARD.encode(value))])
        };
        line.insert("headers_base64".to_owned(), message.headers.iter().map(pair).collect());
    }
    put_bytes(&mut line, "key", message.key.as_deref());
    put_bytes(&mut line, "value", message.value.as_deref());
    line
}

/// Parses a line from [`of_dead_letter`]. The message has only the key, the value and the headers,
/// which include those of the rejection.
pub(crate) fn parse_dead_letter(line: &[u8]) -> Option<OwnedMessage> {
    let line: Value = serde_json::from_slice(line).ok()?;
    let bytes = |name: &str| match line[format!("{name}_base64")].as_str() {
        Some(encoded) => BASE64_STANDARD.decode(encoded).ok().map(Into::into),
        None => line[name].as_str().map(|text| text.to_owned().into()),
    };
    let header = |(name, value): (&String, &Value)| (name.clone(), value.as_str().map(Vec::from));
    let headers = match line.get("headers_base64") {
        Some(pairs) => decode_headers(serde_json::from_value(pairs.clone()).ok()?).ok()?,
        None => line["headers"].as_object()?.iter().map(header).collect(),
    };
    Some(OwnedMessage {
        key: bytes("key"),
        value: bytes("value"),
        headers,
        ..OwnedMessage::default()
    })
}

/// Decodes the name and value pairs of `headers_base64`.
pub(crate) fn decode_headers(
    pairs: Vec<(String, Option<String>)>,
) -> Result<Vec<Header>, base64::DecodeError> {
    let decode = |(name, value): (_, Option<String>)| {
        Ok((name, value.map(|value| BASE64_STANDARD.decode(value)).transpose()?))
    };
    pairs.into_iter().map(decode).collect()
}

/// Stores UTF-8 as text under `name`, and other bytes as Base64 under `NAME_base64`.
fn put_bytes(object: &mut Map<String, Value>, name: &str, bytes: Option<&[u8]>) {
    match bytes.map(|bytes| std::str::from_utf8(bytes).map_err(|_| bytes)).transpose() {
        Ok(text) => object.insert(name.to_owned(), json!(text)),
        Err(bytes) => object.insert(format!("{name}_base64"), json!(BASE64_STANDARD.encode(bytes))),
    };
}
