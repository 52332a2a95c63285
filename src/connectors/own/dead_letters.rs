use std::sync::Arc;

use base64::prelude::*;
use serde_json::{Map, Value, json};

use crate::component::message::OwnedMessage;
use crate::component::store::Store;
use crate::component::{Clock, Rejection, Result, Sink, SinkOptions, Tuple};

/// Where local mode leaves them all, in its output folder.
pub(crate) const LOCAL_FILE: &str = "dead-letters.jsonl";

/// Writes each dead letter as a file of one line.
pub(super) struct StoredLetters {
    pub store: Arc<dyn Store>,
    pub folder: String,
    pub clock: Clock,
}

impl Sink<Rejection> for StoredLetters {
    fn options(&self) -> SinkOptions {
        SinkOptions::default().concurrency(32).own_deadlines()
    }

    async fn write(&self, letter: Tuple<'_, Rejection>) -> Result<()> {
        // A queue's offsets are used again after a crash, so they alone name no letter.
        let (time, partition, offset) =
            (self.clock.now_ms(), letter.partition(), letter.message().offset());
        let name = format!("{time}-{partition}-{offset}-{}", letter.component);
        let line = bytes::Bytes::from(envelope(letter) + "\n");
        let path = |copy| format!("{}/{name}-{copy}.jsonl", self.folder);
        let mut copy = 0u32;
        while !self.store.create(&path(copy), line.clone()).await? {
            copy += 1;
        }
        Ok(())
    }
}

/// A dead letter as a line that `--envelope` reads, so that it can be run again after a fix.
pub(crate) fn envelope(letter: Tuple<'_, Rejection>) -> String {
    let message = letter.message();
    let mut headers = Map::new();
    for (name, value) in message.headers() {
        headers.insert(
            String::from_utf8_lossy(name).into(),
            json!(value.map(String::from_utf8_lossy)),
        );
    }
    headers.extend(Rejection::headers(letter).map(|(name, value)| (name.to_owned(), json!(value))));
    let mut line = Map::from_iter([
        ("topic".to_owned(), json!(letter.topic())),
        ("partition".to_owned(), json!(letter.partition())),
        ("offset".to_owned(), json!(message.offset())),
        ("timestamp".to_owned(), json!(message.timestamp())),
        ("component".to_owned(), json!(&*letter.component)),
        ("error".to_owned(), json!(letter.error.to_string())),
        ("headers".to_owned(), Value::Object(headers)),
    ]);
    put_bytes(&mut line, "key", message.key());
    put_bytes(&mut line, "value", message.value());
    Value::Object(line).to_string()
}

pub(crate) fn folder(topology: &str, spout: &str) -> String {
    format!("{topology}/{spout}/dead-letters")
}

/// The message in an [`envelope`], with the headers that it got there.
pub(crate) fn open_envelope(line: &[u8]) -> Option<OwnedMessage> {
    let line: Value = serde_json::from_slice(line).ok()?;
    let bytes = |name: &str| match line[format!("{name}_base64")].as_str() {
        Some(encoded) => BASE64_STANDARD.decode(encoded).ok().map(Into::into),
        None => line[name].as_str().map(|text| text.to_owned().into()),
    };
    let header = |(name, value): (&String, &Value)| (name.clone(), value.as_str().map(Vec::from));
    let headers = line["headers"].as_object()?.iter().map(header).collect();
    Some(OwnedMessage {
        key: bytes("key"),
        value: bytes("value"),
        headers,
        ..OwnedMessage::default()
    })
}

/// Text as it is, and other bytes as Base64 under a longer name.
pub(crate) fn put_bytes(object: &mut Map<String, Value>, name: &str, bytes: Option<&[u8]>) {
    match bytes.map(|bytes| std::str::from_utf8(bytes).map_err(|_| bytes)).transpose() {
        Ok(text) => object.insert(name.to_owned(), json!(text)),
        Err(bytes) => object.insert(format!("{name}_base64"), json!(BASE64_STANDARD.encode(bytes))),
    };
}
