//! Says what a message looks like after its format has refused it, and which settings would read it.
//!
//! The parse bolts pass their errors through a [`Recognizer`]. So does a layer that unpacks values,
//! since only it sees what was inside. This runs only for errors. Its texts never quote the message,
//! which may hold masked values.

use serde::de::IgnoredAny;

use super::csv::likely_delimiter;
use super::packing::compression::ValueCompression;
use super::packing::non_finite::NonFinite;
use super::registry::{FRAME_LENGTH, FoundId};
use super::split::leading_elements;
use crate::base::{Error, ErrorKind, Result};
use crate::config::Section;
use crate::records::decoder::{Decoded, MessageContext};
use crate::records::fields::is_text;
use crate::records::json::JsonField;
use crate::tuple::Message;

/// A key of `[parse]` with its value.
type Setting = (&'static str, &'static str);

const JSON: Setting = ("format", "json");
const AVRO: Setting = ("format", "avro");
const PROTOBUF: Setting = ("format", "protobuf");
const CSV: Setting = ("format", "csv");
const TEXT: Setting = ("format", "text");
const BYTES: Setting = ("format", "bytes");
const EMBEDDED: Setting = ("embedded_json", "$value");
const ARRAY: Setting = ("split", "$array");
const NAN: Setting = ("nan", "null");

/// The keys whose values a [`Recognizer`] compares as text.
const COMPARED_KEYS: [&str; 2] = ["format", "split"];

/// What a message looks like.
struct Appearance {
    /// A phrase to put after "it looks like".
    what: &'static str,
    /// The settings that read such a message.
    settings: Vec<Setting>,
    /// What else the format needs, as a phrase to put after the settings.
    also_needs: &'static str,
    /// The settings under which damaged messages look like this too.
    usual_in: &'static [Setting],
}

impl Appearance {
    fn new(what: &'static str, settings: &[Setting]) -> Self {
        Self { what, settings: settings.to_vec(), also_needs: "", usual_in: &[] }
    }

    fn needing(self, also_needs: &'static str) -> Self {
        Self { also_needs, ..self }
    }

    fn usual_in(self, usual_in: &'static [Setting]) -> Self {
        Self { usual_in, ..self }
    }
}

/// Adds what a message looks like to the errors of one `[parse]` section.
pub(super) struct Recognizer {
    /// The settings that the section has already, and that are therefore no advice.
    current: Vec<(&'static str, String)>,
}

impl Recognizer {
    /// Returns the recognizer for a section. Others report the section's invalid values.
    pub fn for_section(parse: &Section) -> Self {
        let text_of = |key| Some((key, parse.text(key).ok()??.trim().to_lowercase()));
        let mut current = Vec::from_iter(COMPARED_KEYS.into_iter().filter_map(text_of));
        let mut add = |(key, value): Setting| current.push((key, value.to_owned()));
        if !parse.has("format")
            || matches!(parse.choice("avro_encoding", &[("json", ())]), Ok(Some(())))
        {
            add(JSON);
        }
        for codec in ValueCompression::selected(parse).unwrap_or_default() {
            add(("compression", codec.name()));
        }
        if matches!(NonFinite::from_section(parse), Ok(Some(_))) {
            add(NAN);
        }
        let is_whole_value = parse.list(EMBEDDED.0, |path| Ok::<_, &str>(path == EMBEDDED.1));
        if is_whole_value.ok().flatten().is_some_and(|paths| paths.contains(&true)) {
            add(EMBEDDED);
        }
        Self { current }
    }

    /// Returns `decoded` with advice in its first error, unless some record of `value` is good.
    #[inline]
    pub fn explain(
        &self,
        decoded: Result<Decoded>,
        value: &[u8],
        headers: &dyn MessageContext,
    ) -> Result<Decoded> {
        match decoded {
            Ok(Decoded::Elements(mut elements)) if elements.iter().all(Result::is_err) => {
                if let Some(Err(first)) = elements.first_mut() {
                    *first = self.explain_error(first.clone(), value, headers);
                }
                Ok(Decoded::Elements(elements))
            }
            Ok(decoded) => Ok(decoded),
            Err(error) => Err(self.explain_error(error, value, headers)),
        }
    }

    /// Returns `error` with what `value` looks like, if other settings would read it.
    #[cold]
    fn explain_error(&self, error: Error, value: &[u8], headers: &dyn MessageContext) -> Error {
        match error.kind() {
            ErrorKind::Reject => with_advice(error, self.advice(value, headers).as_deref()),
            _ => error,
        }
    }

    fn has(&self, (key, value): Setting) -> bool {
        self.current.iter().any(|(own_key, own_value)| *own_key == key && own_value == value)
    }

    fn advice(&self, value: &[u8], headers: &dyn MessageContext) -> Option<String> {
        let Appearance { what, settings, also_needs, usual_in } = appearance_of(value, headers)?;
        let missing = Vec::from_iter(settings.into_iter().filter(|&setting| !self.has(setting)));
        if missing.is_empty() || usual_in.iter().any(|&format| self.has(format)) {
            return None;
        }
        let also_needs = match missing == [JSON] && self.has(AVRO) && is_text(value) {
            true => ", or `avro_encoding = \"json\"` for Avro's JSON encoding",
            false => also_needs,
        };
        let spelled = missing.iter().map(|(key, value)| format!("`{key} = \"{value}\"`"));
        let spelled = Vec::from_iter(spelled).join(" and ");
        let verb = if missing == [BYTES] { "keep it as it is" } else { "read it" };
        Some(format!("{LOOKS_LIKE}{what}; to {verb}, set {spelled} in `[parse]`{also_needs}"))
    }
}

/// Returns `error` with what `message` looks like, for a bolt that reads only `format`. The settings
/// in the advice are those of the `Parse` bolt.
#[cold]
pub(super) fn explain_for(format: &str, error: Error, message: &Message) -> Error {
    let recognizer = Recognizer { current: vec![("format", format.to_owned())] };
    let value = message.value().unwrap_or_default();
    let advice = recognizer.advice(value, message);
    with_advice(error, advice.map(|advice| advice + ", and use the bolt `Parse`").as_deref())
}

/// How each advice begins.
const LOOKS_LIKE: &str = ". It looks like ";

fn with_advice(error: Error, advice: Option<&str>) -> Error {
    let text = error.to_string();
    match advice {
        // An inner layer may have given its advice already, and it knows more.
        Some(advice) if error.kind() == ErrorKind::Reject && !text.contains(LOOKS_LIKE) => {
            error.with_message(text + advice)
        }
        _ => error,
    }
}

fn appearance_of(value: &[u8], headers: &dyn MessageContext) -> Option<Appearance> {
    let text = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value).trim_ascii();
    if text.is_empty() {
        return None;
    }
    if let Some(known) = by_first_bytes(value) {
        return Some(known);
    }
    if is_text(value) {
        return of_text(text);
    }
    Some(of_binary(value, headers))
}

/// Recognizes the formats that begin with a magic number.
fn by_first_bytes(value: &[u8]) -> Option<Appearance> {
    Some(match value {
        _ if let Some(codec) = ValueCompression::of(value) => {
            Appearance::new(codec.name(), &[("compression", codec.name())])
        }
        [b'O', b'b', b'j', 1, ..] => Appearance::new("an Avro container file", &[AVRO]),
        [0xc3, 0x01, ..] => Appearance::new("Avro's single-object encoding", &[AVRO])
            .needing(", with the writer's `schema`"),
        // The version, the compression, and the 16 bytes of a schema's UUID.
        [3, 0 | 5, rest @ ..] if rest.len() >= 16 => {
            Appearance::new("data behind the header of AWS Glue's registry", &[AVRO])
                .needing(", with the writer's `schema`, if the data is Avro")
        }
        [0xff, 0xfe, ..]
        | [0xfe, 0xff, ..]
        | [1..=0x7f, 0, 1..=0x7f, 0, ..]
        | [0, 1..=0x7f, 0, 1..=0x7f, ..] => {
            Appearance::new("UTF-16, where the producer should write UTF-8", &[BYTES])
                .usual_in(if value[0] >= 0xfe { &[CSV] } else { &[AVRO, PROTOBUF] })
        }
        _ if FoundId::in_frame(value).is_some() => behind_frame(&value[FRAME_LENGTH..]),
        _ => return None,
    })
}

fn behind_frame(data: &[u8]) -> Appearance {
    const NEEDS: &str = ", with a `registry` or a `schema`";
    // Protobuf's message indexes are a zero, or a small count and as many small numbers.
    let after_indexes = match data {
        [count @ (0 | 2 | 4 | 6), rest @ ..] => rest.get(usize::from(count / 2)..),
        _ => None,
    };
    if data.trim_ascii_start().starts_with(b"{") && is_text(data) {
        Appearance::new("JSON behind a Schema Registry's header", &[JSON])
    } else if after_indexes.is_some_and(is_protobuf) {
        Appearance::new("Protobuf behind a Schema Registry's header", &[PROTOBUF]).needing(NEEDS)
    } else {
        Appearance::new("Avro behind a Schema Registry's header", &[AVRO])
            .needing(NEEDS)
            .usual_in(if data.starts_with(&[0]) { &[PROTOBUF] } else { &[] })
    }
}

/// Recognizes text, which has no white space at its ends. Returns `None` for broken JSON.
fn of_text(text: &[u8]) -> Option<Appearance> {
    if let Some(json) = of_json(text) {
        return Some(json);
    }
    if let Some(mut json) = NonFinite::Null.replace_in(text).and_then(|text| of_json(&text)) {
        json.settings.push(NAN);
        return Some(Appearance { what: "JSON with NaN or Infinity", ..json });
    }
    Some(match text {
        [b'{', ..] | [b'[', b'{' | b'"' | b'[', ..] => return None,
        [b'<', .., b'>'] => Appearance::new("XML, whose fields no format reads", &[TEXT]),
        _ if let Some(delimiter) = likely_delimiter(text) => {
            let settings = [CSV, ("delimiter", delimiter)];
            let needed = if delimiter == "," { &settings[..1] } else { &settings };
            Appearance::new("CSV", needed).needing(", with its `columns`").usual_in(&[CSV])
        }
        _ => Appearance::new("plain text", &[TEXT]).usual_in(&[CSV]),
    })
}

fn of_json(text: &[u8]) -> Option<Appearance> {
    let Some(json) = JsonField::parse(text) else {
        let is_object = |line: &[u8]| {
            line.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(line).is_ok()
        };
        let mut lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        let has_lines = lines.next().is_some_and(is_object) && lines.any(is_object);
        let appearance = Appearance::new("several lines of JSON", &[JSON, ("split", "$lines")]);
        return has_lines.then_some(appearance);
    };
    match text.first()? {
        b'{' => Some(Appearance::new("a JSON object", &[JSON])),
        b'[' => Some(of_array(&leading_elements(text).ok()?)),
        b'"' if json.text()?.trim_start().starts_with(['{', '[', '"']) => {
            Some(Appearance::new("JSON within a JSON string", &[JSON, EMBEDDED]))
        }
        b'"' => Some(Appearance::new("a JSON string", &[TEXT]).usual_in(&[CSV])),
        _ => None,
    }
}

fn of_array(elements: &[JsonField<'_>]) -> Appearance {
    if elements.is_empty() || elements.iter().any(|element| element.0.starts_with('{')) {
        return Appearance::new("a JSON array", &[JSON, ARRAY]);
    }
    Appearance::new("a JSON array without objects", &[TEXT]).usual_in(&[ARRAY, CSV])
}

fn of_binary(value: &[u8], headers: &dyn MessageContext) -> Appearance {
    let has_schema_id = headers.last("__value_schema_id").is_some();
    let is_printable = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
    let is_mostly_ascii = 2 * value.iter().filter(|byte| byte.is_ascii()).count() > value.len();
    match (is_protobuf(value), has_schema_id) {
        (true, true) => Appearance::new("Protobuf with its schema's id in a header", &[PROTOBUF])
            .needing(", with a `registry`"),
        (false, true) => Appearance::new("Avro with its schema's id in a header", &[AVRO])
            .needing(", with a `registry`")
            .usual_in(&[PROTOBUF]),
        (true, false) => {
            Appearance::new("Protobuf", &[PROTOBUF]).needing(", with its `schema` and `message`")
        }
        _ if value.iter().all(is_printable) && is_mostly_ascii => Appearance::new(
            "text in another encoding, where the producer should write UTF-8",
            &[BYTES],
        )
        .usual_in(&[CSV, AVRO, PROTOBUF]),
        _ => Appearance::new(
            "binary data, such as Avro that needs `format = \"avro\"` and a `schema`",
            &[BYTES],
        )
        .usual_in(&[AVRO, PROTOBUF]),
    }
}

/// Whether `bytes` are one or more Protobuf fields, with numbers as low as usual.
fn is_protobuf(mut bytes: &[u8]) -> bool {
    fn varint(bytes: &mut &[u8]) -> Option<u64> {
        let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
        let digits = bytes.split_off(..length)?.iter().rev();
        Some(digits.fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
    }
    fn skip_field(bytes: &mut &[u8]) -> Option<()> {
        let tag = varint(bytes).filter(|tag| (1..=2047).contains(&(tag >> 3)))?;
        let length = match tag & 7 {
            0 => varint(bytes).map(|_| 0)?,
            1 => 8,
            2 => varint(bytes)?.try_into().ok()?,
            5 => 4,
            _ => return None,
        };
        bytes.split_off(..length).map(drop)
    }
    while skip_field(&mut bytes).is_some() {
        if bytes.is_empty() {
            return true;
        }
    }
    false
}
