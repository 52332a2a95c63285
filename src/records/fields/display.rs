//! Prepares records, messages and errors for display, by removing their [masked or dropped
//! values](super::hidden_paths). Samples in the UI, the commands on dead letters, and the errors of
//! failed records use it.
//!
//! A record or a value that cannot be parsed is not shown at all. Errors and keys are free text, in
//! which `scrub` replaces only the hidden values that it recognizes. If the topology hides nothing,
//! everything is returned unchanged.

use bytes::Bytes;

use super::FieldRules;
use super::hidden_paths::HiddenPaths;
use super::redaction::{ParsedValue, hidden_texts, value_of};
use super::scrub::scrub;
use crate::records::json::{Json, JsonField, MASK, Redacted};
use crate::tuple::message::OwnedMessage;

/// The text that is shown in place of a value that cannot be parsed, and so cannot be redacted.
const UNPARSED: &str = "(not shown, since it cannot be parsed and may have masked values)";

/// A message's key and value, as text that is safe to show.
pub(crate) struct ShownPayload {
    pub key: Option<String>,
    /// `None` for a tombstone.
    pub value: Option<String>,
}

impl ShownPayload {
    /// Returns the key and the value with nothing removed.
    pub fn whole(message: &OwnedMessage) -> Self {
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { key: message.key.as_ref().map(text), value: message.value.as_ref().map(text) }
    }
}

impl FieldRules {
    /// Returns a record's JSON without its hidden values. The record need not have passed `[shape]`
    /// yet.
    pub fn shown_record(&self, topic: &str, json: &str) -> String {
        let paths = self.hidden_paths_at_any_step(topic);
        if !paths.hides_anything() {
            return json.to_owned();
        }
        let redacted = match json.starts_with('{') {
            true => Redacted::new(JsonField(json), &paths.for_display()),
            false => None,
        };
        let redacted = redacted.filter(|redacted| redacted.kept.is_empty());
        let shown = redacted.and_then(|redacted| String::from_utf8(redacted.json).ok());
        shown.unwrap_or_else(|| serde_json::Value::from(UNPARSED).to_string())
    }

    /// Returns a message's key and value without their hidden values.
    pub fn shown_payload(&self, topic: &str, message: &OwnedMessage) -> ShownPayload {
        let paths = self.hidden_paths(topic);
        if !paths.hides_anything() {
            return ShownPayload::whole(message);
        }
        let parsed = value_of(topic, message).map(|value| self.parse(&value));
        let key = match (self.key_text(topic, message), &parsed) {
            (None, _) => None,
            // The key may repeat a hidden value, and a value that cannot be parsed does not say
            // which.
            (Some(_), Some(None)) => Some(MASK.to_owned()),
            (Some(text), _) => {
                let text = if Json::parse(text.clone()).is_ok() {
                    self.shown_record(topic, &text)
                } else {
                    text
                };
                Some(scrub(&text, &self.hidden_in_message(topic, message, &paths)))
            }
        };
        let value = parsed.map(|parsed| {
            parsed.map_or(UNPARSED.to_owned(), |parsed| self.shown_value(topic, &parsed))
        });
        ShownPayload { key, value }
    }

    /// Returns the record of a value without its hidden values, or an array if it has several.
    fn shown_value(&self, topic: &str, value: &ParsedValue) -> String {
        let records =
            Vec::from_iter(value.records.iter().map(|json| self.shown_record(topic, json)));
        let records = records.join(",");
        if value.has_elements { format!("[{records}]") } else { records }
    }

    /// Returns the text of an error about a message, without that message's hidden values.
    pub fn scrub_error(&self, error: &str, topic: &str, message: &OwnedMessage) -> String {
        let mut texts = self.hidden_in_message(topic, message, &self.hidden_paths(topic));
        // In a TOML topology all steps are built in. They quote no hidden field, but may quote the
        // key or a header. So only the hidden values that occur in those are removed. Removing all
        // would garble errors, since a dropped envelope may hold the names of fields and types.
        if self.has_only_builtin_steps() {
            let quotable = self.key_and_header_texts(topic, message);
            texts.retain(|text| quotable.iter().any(|part| part.contains(text)));
        }
        scrub(error, &texts)
    }

    /// Returns the error of a dead letter, without the values that have become hidden since the
    /// dead letter was written. `redacted_paths` is the stored JSON of the paths that were hidden
    /// at that time.
    pub fn scrub_stored_error(
        &self,
        error: &str,
        topic: &str,
        message: &OwnedMessage,
        redacted_paths: Option<&str>,
    ) -> String {
        let earlier = redacted_paths.and_then(HiddenPaths::parse).unwrap_or_default();
        let paths = self.hidden_paths(topic).added_since(&earlier);
        scrub(error, &self.hidden_in_message(topic, message, &paths))
    }

    /// Returns the text of each value at the hidden `paths` in a message's key, headers and value.
    fn hidden_in_message(
        &self,
        topic: &str,
        message: &OwnedMessage,
        paths: &HiddenPaths,
    ) -> Vec<String> {
        let value = value_of(topic, message).and_then(|value| self.parse(&value));
        let mut records = self.key_and_header_texts(topic, message);
        records.extend(value.into_iter().flat_map(|parsed| parsed.records));
        records.iter().flat_map(|json| hidden_texts(json, paths)).collect()
    }
}
