//! Input files for `local` and `produce`: a message on each line, bare or in an envelope.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::*;
use bytes::Bytes;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::component::message::OwnedMessage;

use crate::component::{Error, Result};
use crate::config::text;
use crate::connectors::envelope::decode_headers;
use crate::json::{Field, time};
use crate::topology::Topology;

/// Each partition up to the highest is made, so a stray number must not be huge.
const MOST_PARTITIONS: u32 = 10_000;

pub(crate) struct Reader<'a> {
    pub topology: &'a Topology,
    /// For messages that name none. By default the spout's first, or the file's name.
    pub topic: Option<&'a str>,
    pub envelope: bool,
}

impl Reader<'_> {
    /// Blank lines are skipped.
    pub fn read(&self, path: &Path) -> Result<Vec<OwnedMessage>> {
        let content = Bytes::from(text::read_bytes(path)?);
        check_is_lines(&content)
            .map_err(|why| Error::settings(format!("{}: {why}", path.display())))?;
        let stem = path.file_stem().and_then(|stem| stem.to_str());
        let spouts = || self.topology.fed_spouts().map(|(_, spout)| spout);
        let first = spouts().next().and_then(|spout| spout.topics().first());
        let topic = self.topic.or(first.map(String::as_str)).or(stem);
        let topic: Arc<str> = topic.unwrap_or_default().into();
        let now = jiff::Timestamp::now().as_millisecond();
        let mut messages = Vec::new();
        for (number, line) in text::lines(&content) {
            let fail = |why| Error::settings(format!("{}:{number}: {why}", path.display()));
            let mut message =
                OwnedMessage { topic: topic.clone(), timestamp: Some(now), ..Default::default() };
            if self.envelope {
                open_envelope(line, &mut message).map_err(fail)?;
            } else {
                message.value = Some(content.slice_ref(line));
            }
            if !spouts().any(|spout| spout.reads(&message.topic)) {
                let topic = &message.topic;
                return Err(fail(format!(
                    "the topology does not read `{topic}`; name its topic with --topic, or in the envelope"
                )));
            }
            messages.push(message);
        }
        Ok(messages)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<'a> {
    topic: Option<String>,
    partition: Option<u32>,
    #[serde(borrow, default, deserialize_with = "present")]
    timestamp: Option<&'a RawValue>,
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    key_base64: Option<String>,
    #[serde(borrow, default, deserialize_with = "present")]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
    #[serde(borrow)]
    headers: Option<BTreeMap<String, &'a RawValue>>,
    headers_base64: Option<Vec<(String, Option<String>)>>,
    // What a line of dead-letters.jsonl has besides.
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
    #[serde(rename = "component")]
    _component: Option<IgnoredAny>,
    #[serde(rename = "error")]
    _error: Option<IgnoredAny>,
}

/// Tells null from absent.
fn present<'a, D: serde::Deserializer<'a>>(input: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(input).map(Some)
}

/// A string stands for its content, null for nothing, and any other JSON for its own text.
fn bytes(json: Option<&RawValue>, base64: Option<&str>) -> Result<Option<Bytes>, String> {
    match (json.map(|json| Field(json.get())).filter(|json| !json.is_null()), base64) {
        (Some(_), Some(_)) => Err("give text or Base64, not both".to_owned()),
        (Some(json), None) => {
            let text = json.text().ok_or("an escape is half a character; use Base64")?;
            Ok(Some(text.into_owned().into()))
        }
        (None, Some(text)) => BASE64_STANDARD
            .decode(text)
            .map(|bytes| Some(bytes.into()))
            .map_err(|e| format!("bad Base64: {e}")),
        (None, None) => Ok(None),
    }
}

pub(crate) fn open_envelope(line: &[u8], message: &mut OwnedMessage) -> Result<(), String> {
    let envelope: Envelope<'_> = serde_json::from_slice(line).map_err(|error| {
        let why = error.to_string();
        format!("this is not an envelope: {}", why.split(" at line ").next().unwrap_or_default())
    })?;
    if envelope.value.is_none() && envelope.value_base64.is_none() {
        return Err("an envelope needs `value` or `value_base64`; a tombstone's is null".to_owned());
    }
    if envelope.partition.is_some_and(|partition| partition >= MOST_PARTITIONS) {
        return Err(format!("`partition` must be below {MOST_PARTITIONS}"));
    }
    message.topic = envelope.topic.map_or(message.topic.clone(), Into::into);
    message.partition = envelope.partition.map(|partition| partition as i32);
    message.key = bytes(envelope.key, envelope.key_base64.as_deref())?;
    message.value = bytes(envelope.value, envelope.value_base64.as_deref())?;
    if let Some(pairs) = envelope.headers_base64 {
        message.headers = decode_headers(pairs).map_err(|error| format!("bad Base64: {error}"))?;
    } else {
        for (name, value) in envelope.headers.unwrap_or_default() {
            message.headers.push((name, bytes(Some(value), None)?.map(Vec::from)));
        }
    }
    if let Some(json) = envelope.timestamp.map(|json| Field(json.get())) {
        let text = json.text().unwrap_or_default();
        let millis = text
            .parse()
            .ok()
            .or_else(|| Some(time::from_text(&text, &TimeZone::UTC)?.as_millisecond()));
        if millis.is_none() && !json.is_null() {
            return Err(
                "`timestamp` must be milliseconds since 1970, or an ISO 8601 time".to_owned()
            );
        }
        message.timestamp = millis.filter(|&millis| millis >= 0);
    }
    Ok(())
}

/// Each line of these would become a dead letter, and `produce` cannot take that back.
fn check_is_lines(content: &[u8]) -> Result<(), &'static str> {
    let is_document = || serde_json::from_slice::<serde::de::IgnoredAny>(content).is_ok();
    if content.starts_with(&text::GZIP) {
        Err("it is gzipped; unpack it first")
    } else if text::lines(content).nth(1).is_some() && is_document() {
        Err(
            "it is one JSON document, and each line must be a message; `jq -c '.[]'` makes lines of an array, and `jq -c .` one of an object",
        )
    } else {
        Ok(())
    }
}

#[test]
fn headers_that_are_binary_or_repeated_come_back_whole() {
    use crate::connectors::envelope::{of_message, open_letter};
    let header = |name: &str, value: &[u8]| (name.to_owned(), Some(value.to_vec()));
    for headers in [vec![header("a", b"\xff")], vec![header("a", b"1"), ("a".to_owned(), None)]] {
        let line =
            of_message("t", &OwnedMessage { headers: headers.clone(), ..OwnedMessage::default() });
        let mut read = OwnedMessage::default();
        open_envelope(line.as_bytes(), &mut read).unwrap();
        assert_eq!(
            [read.headers, open_letter(line.as_bytes()).unwrap().headers],
            [&headers[..]; 2]
        );
    }
    let stored = br#"{"headers":{},"headers_base64":[["a","/w=="]]}"#;
    assert_eq!(open_letter(stored).unwrap().headers, [header("a", b"\xff")]);
}
