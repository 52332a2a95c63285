//! Removes [masked or dropped values](super::hidden_paths) from a message that is about to be
//! stored, either as a dead letter or through the path `$value`. The value keeps its format, so
//! that a replay can parse it again. The [`Decoder`] of the
//! message's topic rewrites the bytes.
//!
//! `$value` loses all hidden values, or else the record is rejected. A dead letter keeps those that
//! a replay needs, and its key and headers, and is marked if any hidden value may remain. The
//! partition task skips this module with `dead_letters.originals`, and behind a repartition.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::hidden_paths::HiddenPaths;
use super::scrub::scrub;
use super::{FieldRules, MessageKey};
use crate::base::{Error, Result};
use crate::records::avro::BytesAs;
use crate::records::decoder::{Decoded, Decoder, Part, Payload};
use crate::records::json::{Json, JsonField, Redacted, RedactionPaths, split_registry_frame};
use crate::tuple::Tuple;
use crate::tuple::message::OwnedMessage;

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

/// A message's value, parsed as records.
pub(super) struct ParsedValue {
    /// The JSON of each good record.
    pub records: Vec<String>,
    /// Whether the value is a list of records, and not one record.
    pub has_elements: bool,
    /// Whether some record of the value cannot be parsed.
    has_bad_elements: bool,
    /// The decoder that has read the value, or `None` if it was read as plain JSON.
    decoder: Option<Box<dyn Decoder>>,
}

/// The result of redacting a message's value.
#[derive(Default)]
struct RedactedValue {
    /// The new bytes of the value. `None` if nothing was removed.
    replacement: Option<Vec<u8>>,
    /// Whether a hidden value may be left, because a replay needs it or its record cannot be parsed.
    has_kept: bool,
    /// The text of each hidden string and number, whether removed or kept.
    hidden_texts: Vec<String>,
}

/// What `$value` stores in place of a value: `None` if the value cannot be redacted, and `Some(None)` if
/// it has no hidden field.
type Replacement = Option<Option<Vec<u8>>>;

/// The replacements of the last few values that have elements. Each element stores the same `$value`,
/// and redacting that for each would take time that grows with the square of their number.
#[derive(Default)]
pub(super) struct SplitValues(Mutex<VecDeque<(u128, Replacement)>>);

impl SplitValues {
    /// Enough for the messages that several sinks and partitions write at the same time.
    const CAPACITY: usize = 8;

    fn get(&self, topic: &str, value: &[u8], redact: impl FnOnce() -> Replacement) -> Replacement {
        let hash = xxh3_128_with_seed(value, xxh3_64(topic.as_bytes()));
        if let Some((_, known)) = self.0.lock().iter().find(|(own, _)| *own == hash) {
            return known.clone();
        }
        let replacement = redact();
        let mut recent = self.0.lock();
        recent.truncate(Self::CAPACITY - 1);
        recent.push_front((hash, replacement.clone()));
        replacement
    }
}

/// Returns the strings and numbers at the hidden `paths` of a record.
pub(super) fn hidden_texts(json: &str, paths: &HiddenPaths) -> Vec<String> {
    let redacted = JsonField::parse(json.as_bytes())
        .and_then(|json| Redacted::new(json, &paths.for_display()));
    redacted.map(|redacted| redacted.hidden_texts()).unwrap_or_default()
}

/// Returns a message's value for a decoder, or `None` for a tombstone.
pub(super) fn value_of<'a>(topic: &'a str, message: &'a OwnedMessage) -> Option<Payload<'a>> {
    Some(Payload { topic, part: Part::Value, bytes: message.value.clone()?, headers: message })
}

impl ParsedValue {
    fn new(decoded: Decoded, decoder: Option<Box<dyn Decoder>>) -> Self {
        let has_elements = matches!(decoded, Decoded::Elements(_));
        let all = decoded.into_records();
        let good = all.iter().flatten().filter_map(|record| serde_json::to_string(record).ok());
        let records = Vec::from_iter(good);
        Self { has_elements, has_bad_elements: records.len() < all.len(), records, decoder }
    }
}

impl FieldRules {
    /// Parses a message's value in the format of its topic. Returns `None` if it is malformed.
    pub(super) fn parse(&self, value: &Payload<'_>) -> Option<ParsedValue> {
        if let Some(format) = self.format_of(value.topic) {
            let mut decoder = format.values.fork(&[]);
            match decoder.decode(value.clone()) {
                Ok(decoded) => return Some(ParsedValue::new(decoded, Some(decoder))),
                // A producer may have sent JSON to a binary topic by mistake, and masks apply to it.
                Err(_) if decoder.is_binary() => {}
                Err(_) => return None,
            }
        }
        let (_, text) = split_registry_frame(&value.bytes);
        let json = Json::parse_finding(value.bytes.slice_ref(text), &[]).ok()?;
        Some(ParsedValue::new(Decoded::One(json.into()), None))
    }

    /// Returns a message's key as text, or as JSON if it can be decoded.
    pub(super) fn key_text(&self, topic: &str, message: &OwnedMessage) -> Option<String> {
        let key = message.key.as_ref()?;
        Some(match self.key(topic, key, message) {
            Ok(MessageKey::Decoded(decoded)) if let Ok(json) = decoded.json(BytesAs::Base64) => {
                json
            }
            _ => String::from_utf8_lossy(key).into_owned(),
        })
    }

    /// Returns the key and the values of the headers, any of which may repeat a hidden value.
    pub(super) fn key_and_header_texts(&self, topic: &str, message: &OwnedMessage) -> Vec<String> {
        let headers = message.headers.iter().filter_map(|(_, value)| value.as_deref());
        let key = self.key_text(topic, message).into_iter();
        key.chain(headers.map(|header| String::from_utf8_lossy(header).into_owned())).collect()
    }

    /// Removes the hidden values that the paths from `select` do not keep. Returns `None` if the value cannot be
    /// parsed or redacted.
    fn redact_value(
        &self,
        value: &Payload<'_>,
        paths: &HiddenPaths,
        select: fn(&HiddenPaths) -> RedactionPaths<'_>,
    ) -> Option<RedactedValue> {
        let paths = select(paths);
        let Some(parsed) = self.parse(value) else {
            return self.redact_refused(value, &paths.without_keep_lists());
        };
        let is_all_bad = parsed.records.is_empty() && parsed.has_bad_elements;
        let paths = &if is_all_bad { paths.without_keep_lists() } else { paths };
        let mut result =
            RedactedValue { has_kept: parsed.has_bad_elements, ..RedactedValue::default() };
        for record in &parsed.records {
            let redacted = Redacted::new(JsonField(record), paths)?;
            result.has_kept |= !redacted.kept.is_empty();
            result.hidden_texts.extend(redacted.hidden_texts());
        }

        let bytes = match parsed.decoder {
            Some(mut decoder) => decoder.redact(value.clone(), paths)?,
            None => paths.redact_json_object(&value.bytes)?,
        };
        if bytes != value.bytes {
            // A replay must be able to parse the result. For example, Avro without a registry is
            // refused if it can be read both with and without a schema id in front.
            self.parse(&value.with_bytes(bytes.clone()))?;
            result.replacement = Some(bytes);
        }
        Some(result)
    }

    /// Removes what it can from a value that its decoder refuses, such as an envelope whose payload
    /// does not fit its schema. Hidden values may be left where the decoder does not expect them.
    fn redact_refused(
        &self,
        value: &Payload<'_>,
        paths: &RedactionPaths<'_>,
    ) -> Option<RedactedValue> {
        let bytes = self.format_of(value.topic)?.values.fork(&[]).redact(value.clone(), paths)?;
        let replacement = Some(Some(bytes).filter(|bytes| *bytes != value.bytes)?);
        Some(RedactedValue { replacement, has_kept: true, hidden_texts: Vec::new() })
    }

    /// Returns the bytes that `$value` stores in place of a tuple's `value`, or `None` if `value` has
    /// no hidden field.
    pub(super) fn without_hidden<T>(
        &self,
        tuple: Tuple<'_, T>,
        value: &[u8],
    ) -> Result<Option<Vec<u8>>> {
        let topic = tuple.topic();
        let paths = self.hidden_paths(topic);
        if !paths.hides_anything() {
            return Ok(None);
        }
        let redact = || {
            let value = Payload::copied(topic, Part::Value, value, tuple.message());
            let redacted = self.redact_value(&value, &paths, HiddenPaths::for_display)?;
            (!redacted.has_kept).then_some(redacted.replacement)
        };
        let replacement = match tuple.element() {
            None => redact(),
            Some(_) => self.split_values.get(topic, value, redact),
        };
        replacement.ok_or_else(|| {
            Error::reject("`$value` cannot be stored, since its masked fields cannot be found")
        })
    }

    /// Returns what a dead letter stores for a message. Hidden values are removed, except those
    /// that a step reads. A value that cannot be parsed is kept whole. A replay needs both.
    pub fn dead_letter_content(&self, topic: &str, message: &OwnedMessage) -> DeadLetterContent {
        let paths = self.hidden_paths(topic);
        if !paths.hides_anything() {
            return DeadLetterContent::default();
        }
        let redact = |value| self.redact_value(&value, &paths, HiddenPaths::for_dead_letter);
        let Some(value) = value_of(topic, message).map_or(Some(RedactedValue::default()), redact)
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
