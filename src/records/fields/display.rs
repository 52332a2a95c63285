//! Records, messages and errors as they may be shown, without their [hidden values](super::hidden_paths).

use bytes::Bytes;

use super::FieldRules;
use super::hidden_paths::HiddenPaths;
use super::redaction::hidden_texts;
use super::scrub::scrub;
use crate::records::json::{Json, JsonField, MASK, Redacted};
use crate::tuple::message::OwnedMessage;

/// What is shown of a value in which hidden fields cannot be found.
const UNPARSED: &str = "(not shown, since it cannot be parsed and may have masked values)";

/// A key and a value, as they may be shown.
pub(crate) struct ShownPayload {
    pub key: Option<String>,
    /// `None` for a tombstone.
    pub value: Option<String>,
}

impl ShownPayload {
    /// With nothing hidden.
    pub fn whole(message: &OwnedMessage) -> Self {
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { key: message.key.as_ref().map(text), value: message.value.as_ref().map(text) }
    }
}

impl FieldRules {
    /// A record that may not have passed `[shape]`.
    pub fn shown_record(&self, json: &str) -> String {
        if !self.hides_anything() {
            return json.to_owned();
        }
        let paths = self.hidden_paths();
        let redacted = json
            .starts_with('{')
            .then(|| Redacted::new(JsonField(json), &paths.for_display()))
            .flatten();
        let shown = redacted.and_then(|redacted| String::from_utf8(redacted.json).ok());
        shown.unwrap_or_else(|| serde_json::Value::from(UNPARSED).to_string())
    }

    pub fn shown_payload(&self, topic: &str, message: &OwnedMessage) -> ShownPayload {
        if !self.hides_anything() {
            return ShownPayload::whole(message);
        }
        let parsed = message.value.as_ref().map(|value| self.parse(topic, value));
        let key = match (&message.key, &parsed) {
            (None, _) => None,
            (Some(_), Some(None)) => Some(MASK.to_owned()),
            (Some(key), _) => {
                let text = self.key_text(topic, key);
                let text =
                    if Json::parse(text.clone()).is_ok() { self.shown_record(&text) } else { text };
                Some(scrub(&text, &self.hidden_in_message(topic, message, &self.hidden_paths())))
            }
        };
        let value = parsed.map(|parsed| {
            parsed.map_or(UNPARSED.to_owned(), |parsed| self.shown_record(&parsed.json))
        });
        ShownPayload { key, value }
    }

    /// An error about a message, without that message's hidden values.
    pub fn scrub_error(&self, error: &str, topic: &str, message: &OwnedMessage) -> String {
        let mut texts = self.hidden_in_message(topic, message, &self.hidden_paths());
        // Built-in steps quote no hidden field, but may quote the key or a header. Other texts stay, since a
        // dropped envelope may hold the names of fields and types, which an error must still tell.
        if self.has_only_builtin_steps() {
            let quotable = self.key_and_header_texts(topic, message);
            texts.retain(|text| quotable.iter().any(|part| part.contains(text)));
        }
        scrub(error, &texts)
    }

    /// The error of a dead letter, without the values that have been hidden since it was written.
    /// `redacted_paths` are those that were hidden then.
    pub fn scrub_stored_error(
        &self,
        error: &str,
        topic: &str,
        message: &OwnedMessage,
        redacted_paths: Option<&str>,
    ) -> String {
        let earlier = redacted_paths.and_then(HiddenPaths::parse).unwrap_or_default();
        let paths = self.hidden_paths().added_since(&earlier);
        scrub(error, &self.hidden_in_message(topic, message, &paths))
    }

    fn hidden_in_message(
        &self,
        topic: &str,
        message: &OwnedMessage,
        paths: &HiddenPaths,
    ) -> Vec<String> {
        let value = message.value.as_ref().and_then(|value| self.parse(topic, value));
        let mut records = self.key_and_header_texts(topic, message);
        records.extend(value.map(|parsed| parsed.json));
        records.iter().flat_map(|json| hidden_texts(json, paths)).collect()
    }
}
