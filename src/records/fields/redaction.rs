//! Removes [masked or dropped values](super::hidden_paths) from a message that is about to be
//! stored, either as a dead letter or through the path `$value`. The value keeps its format, so
//! that a replay can parse it again. JSON and text are handled here, and other formats by their
//! [`ValueCodec`].
//!
//! `$value` loses all hidden values, or else the record is rejected. A dead letter keeps those that
//! a replay needs, and its key and headers, and is marked if any hidden value may remain. The
//! partition task skips this module with `dead_letters.originals`, and behind a repartition.

use bytes::Bytes;

use super::hidden_paths::HiddenPaths;
use super::scrub::scrub;
use super::{FieldRules, MessageKey};
use crate::base::{Error, Result};
use crate::records::avro::BytesAs;
use crate::records::json::{Json, JsonField, MASK, Redacted, RedactionPaths};
use crate::tuple::message::OwnedMessage;

/// Reads and rewrites the values of messages in one input format, so that masks also apply to dead
/// letters, samples and `$value`. A format registers it with [`FieldRules::set_value_codec`].
///
/// A value that is a valid JSON object is redacted as JSON, without the codec.
pub(crate) trait ValueCodec: Send + Sync {
    /// Whether the format's values are binary, as in Avro, and not text, as in CSV. Sinks never
    /// store a binary `$value` as text, even if its bytes happen to be valid UTF-8.
    fn has_binary_values(&self) -> bool;

    /// Returns the record in `value` as JSON, or `None` if `value` is malformed.
    fn to_json(&self, topic: &str, value: &[u8]) -> Option<String>;

    /// Returns `value` in the same format, without the values that `paths` removes. Returns `None`
    /// if the format cannot express that.
    fn redact(&self, topic: &str, value: &[u8], paths: &RedactionPaths<'_>) -> Option<Vec<u8>>;
}

/// How a dead letter differs from its message, in a topology that masks or drops fields.
#[derive(Default)]
pub(crate) struct DeadLetterContent {
    /// The message's value without the hidden values that no step reads. `None` if nothing was
    /// removed.
    pub value: Option<Bytes>,
    /// The paths that were hidden and those that were read, as JSON. Not set for a value that
    /// cannot be parsed.
    pub redacted_paths: Option<String>,
    /// Whether the dead letter may still contain a masked or dropped value.
    pub has_hidden_values: bool,
}

/// A message's value, parsed as a record.
pub(super) struct ParsedValue {
    pub json: String,
    encoding: ValueFormat,
}

/// The format that a message's value came in.
enum ValueFormat {
    Json,
    Text,
    /// The format of the topology's [`ValueCodec`].
    Other,
}

/// The result of redacting a message's value.
#[derive(Default)]
struct RedactedValue {
    /// The new bytes of the value. `None` if nothing was removed.
    replacement: Option<Vec<u8>>,
    /// Whether a hidden value was left in because a replay needs it.
    has_kept: bool,
    /// The text of each hidden string and number, whether removed or kept.
    hidden_texts: Vec<String>,
}

/// Returns the strings and numbers at the hidden `paths` of a record.
pub(super) fn hidden_texts(json: &str, paths: &HiddenPaths) -> Vec<String> {
    let redacted = JsonField::parse(json.as_bytes())
        .and_then(|json| Redacted::new(json, &paths.for_display()));
    redacted.map(|redacted| redacted.hidden_texts()).unwrap_or_default()
}

impl FieldRules {
    /// Parses a message's value as text, as JSON or with the codec. Returns `None` if it is
    /// malformed.
    pub(super) fn parse(&self, topic: &str, value: &[u8]) -> Option<ParsedValue> {
        if self.values_are_text {
            let json = serde_json::json!({ "value": str::from_utf8(value).ok()? }).to_string();
            return Some(ParsedValue { json, encoding: ValueFormat::Text });
        }
        if let Ok(json) = Json::parse(value) {
            return Some(ParsedValue {
                json: json.view().text.to_owned(),
                encoding: ValueFormat::Json,
            });
        }
        let json = self.value_codec.get()?.to_json(topic, value)?;
        Some(ParsedValue { json, encoding: ValueFormat::Other })
    }

    /// Returns a key as text, or as JSON if it is Avro.
    pub(super) fn key_text(&self, topic: &str, key: &[u8]) -> String {
        match self.key(topic, key) {
            Ok(MessageKey::Avro(decoded)) if let Ok(json) = decoded.json(BytesAs::Base64) => json,
            _ => String::from_utf8_lossy(key).into_owned(),
        }
    }

    /// Returns the key and the values of the headers, any of which may repeat a hidden value.
    pub(super) fn key_and_header_texts(&self, topic: &str, message: &OwnedMessage) -> Vec<String> {
        let headers = message.headers.iter().filter_map(|(_, value)| value.as_deref());
        let key = message.key.iter().map(|key| self.key_text(topic, key));
        key.chain(headers.map(|header| String::from_utf8_lossy(header).into_owned())).collect()
    }

    /// Removes the hidden values that `paths` does not keep. Returns `None` if the value cannot be
    /// parsed or redacted.
    fn redact_value(
        &self,
        topic: &str,
        value: &[u8],
        paths: &RedactionPaths<'_>,
    ) -> Option<RedactedValue> {
        let parsed = self.parse(topic, value)?;
        let redacted = Redacted::new(JsonField(&parsed.json), paths)?;
        let replacement = match &parsed.encoding {
            _ if redacted.removed.is_empty() => None,
            ValueFormat::Json => Some(redacted.json.clone()),
            ValueFormat::Text => Some(MASK.into()),
            ValueFormat::Other => {
                let bytes = self.value_codec.get()?.redact(topic, value, paths)?;
                // A replay must be able to parse the result. For example, Avro without a registry
                // is refused if it can be read both with and without a schema id in front.
                self.parse(topic, &bytes)?;
                Some(bytes)
            }
        };
        Some(RedactedValue {
            replacement,
            has_kept: !redacted.kept.is_empty(),
            hidden_texts: redacted.hidden_texts(),
        })
    }

    /// Returns the bytes that `$value` stores in place of `value`, or `None` if `value` has no
    /// hidden field.
    pub(super) fn without_hidden(&self, topic: &str, value: &[u8]) -> Result<Option<Vec<u8>>> {
        if !self.hides_anything() {
            return Ok(None);
        }
        let redacted = self.redact_value(topic, value, &self.hidden_paths().for_display());
        let unparsed =
            || Error::reject("`$value` cannot be stored, since its masked fields cannot be found");
        Ok(redacted.ok_or_else(unparsed)?.replacement)
    }

    /// Returns what a dead letter stores for a message. Hidden values are removed, except those
    /// that a step reads. A value that cannot be parsed is kept whole. A replay needs both.
    pub fn dead_letter_content(&self, topic: &str, message: &OwnedMessage) -> DeadLetterContent {
        let paths = self.hidden_paths();
        let redact = |value| self.redact_value(topic, value, &paths.for_dead_letter());
        let Some(value) = message.value.as_deref().map_or(Some(RedactedValue::default()), redact)
        else {
            return DeadLetterContent { has_hidden_values: true, ..DeadLetterContent::default() };
        };
        let has_hidden = |text: &String| {
            scrub(text, &value.hidden_texts) != *text || !hidden_texts(text, &paths).is_empty()
        };
        DeadLetterContent {
            has_hidden_values: value.has_kept
                || self.key_and_header_texts(topic, message).iter().any(has_hidden),
            // The paths are stored even if nothing was removed, since the message may be the replay
            // of a dead letter that already lacked those values.
            redacted_paths: message.value.as_ref().and_then(|_| serde_json::to_string(&paths).ok()),
            value: value.replacement.map(Bytes::from),
        }
    }
}
