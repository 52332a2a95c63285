//! A message as a line of JSON, which `--envelope` reads.

use base64::prelude::*;
use serde_json::{Map, Value, json};

use crate::spi::Rejection;
use crate::tuple::Tuple;
use crate::tuple::message::OwnedMessage;

/// Where local mode leaves all dead letters, in its output folder.
pub(crate) const LOCAL_LETTERS: &str = "dead-letters.jsonl";

type Header = (String, Option<Vec<u8>>);

/// So that it can be another topology's input.
pub(crate) fn of_message(topic: &str, message: &OwnedMessage) -> String {
    Value::Object(members(topic, message)).to_string()
}

/// So that it can be run again after a fix.
pub(crate) fn of_letter(letter: Tuple<'_, Rejection>) -> String {
    let mut message = letter.message().to_owned();
    message.value = letter.content.value.clone().or(message.value);
    let own = Rejection::headers(letter)
        .into_iter()
        .map(|(name, value)| (name.to_owned(), Some(value.into())));
    message.headers.extend(own);
    let place = (letter.partition(), letter.message().offset());
    of_rejected(letter.topic(), place, &message, &letter.component, &letter.error.to_string())
}

/// A message with its partition and offset, and with who has rejected it and why.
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

fn members(topic: &str, message: &OwnedMessage) -> Map<String, Value> {
    let header = |(name, value): &Header| {
        (name.clone(), json!(value.as_deref().map(String::from_utf8_lossy)))
    };
    let headers = Map::from_iter(message.headers.iter().map(header));
    let is_text =
        |(_, value): &Header| value.as_deref().is_none_or(|value| str::from_utf8(value).is_ok());
    let is_whole = headers.len() == message.headers.len() && message.headers.iter().all(is_text);
    let mut line = Map::from_iter([
        ("topic".to_owned(), json!(topic)),
        ("timestamp".to_owned(), json!(message.timestamp)),
        ("headers".to_owned(), Value::Object(headers)),
    ]);
    if !is_whole {
        let pair = |(name, value): &Header| {
            json!([name, value.as_ref().map(|value| BASE64_STANDARD.encode(value))])
        };
        line.insert("headers_base64".to_owned(), message.headers.iter().map(pair).collect());
    }
    put_bytes(&mut line, "key", message.key.as_deref());
    put_bytes(&mut line, "value", message.value.as_deref());
    line
}

/// The message in a line of [`of_letter`], with the headers that it got there.
pub(crate) fn open_letter(line: &[u8]) -> Option<OwnedMessage> {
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

/// Those of `headers_base64`, which a line has where an object of texts would lose something.
pub(crate) fn decode_headers(
    pairs: Vec<(String, Option<String>)>,
) -> Result<Vec<Header>, base64::DecodeError> {
    let decode = |(name, value): (_, Option<String>)| {
        Ok((name, value.map(|value| BASE64_STANDARD.decode(value)).transpose()?))
    };
    pairs.into_iter().map(decode).collect()
}

/// Text as it is, and other bytes as Base64 under a longer name.
fn put_bytes(object: &mut Map<String, Value>, name: &str, bytes: Option<&[u8]>) {
    match bytes.map(|bytes| std::str::from_utf8(bytes).map_err(|_| bytes)).transpose() {
        Ok(text) => object.insert(name.to_owned(), json!(text)),
        Err(bytes) => object.insert(format!("{name}_base64"), json!(BASE64_STANDARD.encode(bytes))),
    };
}
