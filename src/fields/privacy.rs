//! Keeps the values that `[shape]` masks or drops out of dead letters, errors and samples. Those values
//! are called hidden.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::scrub::scrub;
use super::{FieldRules, Key};
use crate::avro::{Avro, BytesAs};
use crate::component::message::OwnedMessage;
use crate::component::{Error, LetterContent, Result};
use crate::json::names::is_within;
use crate::json::{Field, Json, MASK, Redacted, Selection};

type Paths = BTreeSet<Vec<String>>;

/// Paths in a record as it comes to `[shape]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct HiddenPaths {
    masked: Paths,
    dropped: Paths,
    /// What steps read before the fields are hidden, and a replay therefore needs.
    read: Paths,
}

#[derive(Default)]
pub(super) struct Hidden {
    paths: HiddenPaths,
    /// False where bolts of the user's own may read any field.
    are_reads_known: bool,
    /// The nodes of the `Shape` bolts that have opened.
    shapes: BTreeSet<usize>,
}

/// A key and a value, as they may be shown.
pub(crate) struct Payload {
    pub key: Option<String>,
    /// `None` for a tombstone.
    pub value: Option<String>,
}

/// What is shown of a value in which hidden fields cannot be found.
const UNPARSED: &str = "(not shown, since it cannot be parsed and may have masked values)";

impl HiddenPaths {
    fn hidden(&self) -> impl Iterator<Item = &Vec<String>> {
        self.masked.iter().chain(&self.dropped)
    }

    fn selection(&self, keeps_read: bool) -> Selection<'_> {
        fn slices(paths: &Paths) -> Vec<&[String]> {
            paths.iter().map(Vec::as_slice).collect()
        }
        let kept = if keeps_read { slices(&self.read) } else { Vec::new() };
        Selection { masked: slices(&self.masked), dropped: slices(&self.dropped), kept }
    }

    fn overlaps(&self, path: &[String]) -> bool {
        self.hidden().any(|hidden| is_within(path, hidden) || is_within(hidden, path))
    }
}

/// A message's value as a record.
struct Parsed {
    json: String,
    encoding: Encoding,
}

enum Encoding {
    Json,
    Text,
    Avro(Avro),
}

impl FieldRules {
    pub fn hide(
        &self,
        masked: impl IntoIterator<Item = Vec<String>>,
        dropped: impl IntoIterator<Item = Vec<String>>,
    ) {
        let hidden = &mut *self.hidden.write();
        hidden.paths.masked.extend(masked);
        hidden.paths.dropped.extend(dropped);
        if !hidden.are_reads_known {
            hidden.paths.read.insert(Vec::new());
        }
    }

    /// Says that no step reads any other fields before they are hidden. An empty path is the whole record.
    pub fn set_reads(&self, paths: impl IntoIterator<Item = Vec<String>>) {
        let hidden = &mut *self.hidden.write();
        // An array is kept whole, since its items are not told apart.
        let to_array = |path: Vec<String>| {
            path.into_iter().take_while(|name| name.parse::<usize>().is_err()).collect()
        };
        hidden.paths.read = paths.into_iter().map(to_array).collect();
        hidden.are_reads_known = true;
    }

    pub fn note_shape(&self, node: usize) {
        self.hidden.write().shapes.insert(node);
    }

    /// Whether one of these nodes masks and drops.
    pub fn has_shape_among(&self, nodes: &BTreeSet<usize>) -> bool {
        !self.hidden.read().shapes.is_disjoint(nodes)
    }

    pub fn hides_anything(&self) -> bool {
        self.hidden.read().paths.hidden().next().is_some()
    }

    /// Whether the field at `path` is hidden, or has a part that is.
    pub fn is_hidden(&self, path: &[String]) -> bool {
        self.hidden.read().paths.overlaps(path)
    }

    /// A copy, so that no lock is held while a registry is asked.
    fn hidden_paths(&self) -> HiddenPaths {
        self.hidden.read().paths.clone()
    }

    fn parse(&self, topic: &str, value: &[u8]) -> Option<Parsed> {
        if self.values_are_text {
            let json = serde_json::json!({ "value": str::from_utf8(value).ok()? }).to_string();
            return Some(Parsed { json, encoding: Encoding::Text });
        }
        if let Ok(json) = Json::parse(value) {
            return Some(Parsed { json: json.view().text.to_owned(), encoding: Encoding::Json });
        }
        let avro = self.decoder.get()?.value(topic, Bytes::copy_from_slice(value)).ok()?;
        Some(Parsed { json: serde_json::to_string(&avro).ok()?, encoding: Encoding::Avro(avro) })
    }

    /// A value in its own format, without the hidden values that `selection` does not keep.
    fn redact_value(
        &self,
        topic: &str,
        value: &[u8],
        selection: &Selection<'_>,
    ) -> Option<RedactedValue> {
        let parsed = self.parse(topic, value)?;
        let redacted = Redacted::new(Field(&parsed.json), selection)?;
        let replacement = match &parsed.encoding {
            _ if redacted.removed.is_empty() => None,
            Encoding::Json => Some(redacted.json.clone()),
            Encoding::Text => Some(MASK.into()),
            Encoding::Avro(avro) => {
                let mut bytes = value.strip_suffix(&avro.bytes[..])?.to_vec();
                avro.redact(selection, &mut bytes).ok()?;
                // Without a registry, other bytes may be readable both with and without a frame.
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

    /// What `$value` stores in place of a value that has hidden fields.
    pub(super) fn without_hidden(&self, topic: &str, value: &[u8]) -> Result<Option<Vec<u8>>> {
        if !self.hides_anything() {
            return Ok(None);
        }
        let redacted = self.redact_value(topic, value, &self.hidden_paths().selection(false));
        let unparsed =
            || Error::reject("`$value` cannot be stored, since its masked fields cannot be found");
        Ok(redacted.ok_or_else(unparsed)?.replacement)
    }

    /// The text of a key, and the hidden values that it has as a record of its own.
    fn read_key(&self, topic: &str, key: &[u8], paths: &HiddenPaths) -> (String, Vec<String>) {
        let text = match self.key(topic, key) {
            Ok(Key::Avro(decoded)) if let Ok(json) = decoded.json(BytesAs::Base64) => json,
            _ => String::from_utf8_lossy(key).into_owned(),
        };
        let redacted = Field::parse(text.as_bytes())
            .and_then(|json| Redacted::new(json, &paths.selection(false)));
        let hidden_texts = redacted.map(|redacted| redacted.hidden_texts()).unwrap_or_default();
        (text, hidden_texts)
    }

    /// What the dead letter of a message has. It keeps the hidden values that a step reads, and a value
    /// that cannot be parsed, since a replay needs those.
    pub fn letter_content(&self, topic: &str, message: &OwnedMessage) -> LetterContent {
        let paths = self.hidden_paths();
        let redact = |value| self.redact_value(topic, value, &paths.selection(true));
        let Some(value) = message.value.as_deref().map_or(Some(RedactedValue::default()), redact)
        else {
            return LetterContent { has_hidden_values: true, ..LetterContent::default() };
        };
        let quotes_hidden = |text: &str| scrub(text, &value.hidden_texts) != text;
        let key = message.key.as_ref().map(|key| self.read_key(topic, key, &paths));
        let is_in_key = key.is_some_and(|(text, own)| !own.is_empty() || quotes_hidden(&text));
        let mut headers = message.headers.iter().filter_map(|(_, value)| value.as_deref());
        let is_in_header = headers.any(|header| quotes_hidden(&String::from_utf8_lossy(header)));
        LetterContent {
            has_hidden_values: value.has_kept || is_in_key || is_in_header,
            redacted_paths: value
                .replacement
                .as_ref()
                .and_then(|_| serde_json::to_string(&paths).ok()),
            value: value.replacement.map(Bytes::from),
        }
    }

    /// Whether a letter that was written under other settings still has all that the topology needs.
    pub fn can_replay_without(&self, redacted_paths: &str) -> bool {
        let Ok(then) = serde_json::from_str::<HiddenPaths>(redacted_paths) else { return false };
        let now = self.hidden_paths();
        let was_kept = |path: &[String]| then.read.iter().any(|kept| is_within(path, kept));
        let is_still_hidden =
            |path: &Vec<String>| was_kept(path) || now.hidden().any(|own| is_within(path, own));
        then.hidden().all(is_still_hidden)
            && now.read.iter().all(|path| was_kept(path) || !then.overlaps(path))
    }

    /// A record that has not passed `[shape]`, as it may be shown.
    pub fn shown_record(&self, json: &str) -> String {
        if !self.hides_anything() {
            return json.to_owned();
        }
        let paths = self.hidden_paths();
        let redacted = json
            .starts_with('{')
            .then(|| Redacted::new(Field(json), &paths.selection(false)))
            .flatten();
        let shown = redacted.and_then(|redacted| String::from_utf8(redacted.json).ok());
        shown.unwrap_or_else(|| serde_json::Value::from(UNPARSED).to_string())
    }

    /// A message as it may be shown.
    pub fn shown_payload(&self, topic: &str, message: &OwnedMessage) -> Payload {
        if !self.hides_anything() {
            return Payload::whole(message);
        }
        let paths = self.hidden_paths();
        let parsed = message.value.as_ref().map(|value| self.parse(topic, value));
        let key = match (&message.key, &parsed) {
            (None, _) => None,
            (Some(_), Some(None)) => Some(MASK.to_owned()),
            (Some(key), _) => {
                let (text, _) = self.read_key(topic, key, &paths);
                let text =
                    if Json::parse(text.clone()).is_ok() { self.shown_record(&text) } else { text };
                Some(scrub(&text, &self.hidden_texts(topic, message)))
            }
        };
        let value = parsed.map(|parsed| {
            parsed.map_or(UNPARSED.to_owned(), |parsed| self.shown_record(&parsed.json))
        });
        Payload { key, value }
    }

    fn hidden_texts(&self, topic: &str, message: &OwnedMessage) -> Vec<String> {
        let paths = self.hidden_paths();
        let mut texts =
            message.key.as_ref().map(|key| self.read_key(topic, key, &paths).1).unwrap_or_default();
        if let Some(parsed) = message.value.as_ref().and_then(|value| self.parse(topic, value)) {
            let redacted = Redacted::new(Field(&parsed.json), &paths.selection(false));
            texts.extend(redacted.iter().flat_map(Redacted::hidden_texts));
        }
        texts
    }

    /// An error about a message, without that message's hidden values. The built-in steps quote none from
    /// its value, but may quote its key, and the user's own bolts may quote anything.
    pub fn scrub_error(&self, error: &str, topic: &str, message: &OwnedMessage) -> String {
        let mut texts = self.hidden_texts(topic, message);
        if self.hidden.read().are_reads_known {
            // A dropped envelope may hold the names of fields and types, which an error must still tell.
            let key =
                message.key.as_ref().map(|key| self.read_key(topic, key, &self.hidden_paths()).0);
            texts.retain(|text| key.as_ref().is_some_and(|key| key.contains(text)));
        }
        scrub(error, &texts)
    }
}

#[derive(Default)]
struct RedactedValue {
    /// `None` if nothing was taken out.
    replacement: Option<Vec<u8>>,
    has_kept: bool,
    hidden_texts: Vec<String>,
}

impl Payload {
    /// With nothing hidden.
    pub fn whole(message: &OwnedMessage) -> Self {
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { key: message.key.as_ref().map(text), value: message.value.as_ref().map(text) }
    }
}
