//! Reads the input files of the `local`, `produce` and `schema` commands. Each line is one message:
//! either its bare value, or a JSON envelope that also gives its topic, key, timestamp and headers.
//! A format such as CSV may [split a file](FileSplitter) in its own way.
//! `replay --dead-letters --from` reads its file of corrections with the same code.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Seek;
use std::path::Path;
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::*;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::base::{Error, Result};
use crate::config::text::LineStream;
use crate::connectors::envelope::decode_headers;
use crate::records::fields::FieldRules;
use crate::records::file_splitter::{FileSplitter, NumberedText, NumberedTexts};
use crate::records::json::{JsonField, time};
use crate::spi::source::Connector;
use crate::topology::Topology;
use crate::tuple::message::OwnedMessage;

/// Limits the `partition` of an envelope, since all partitions up to the highest are created.
const MAX_PARTITIONS: u32 = 10_000;

/// A longer line is refused, so that a file without line breaks is not read into memory.
const LONGEST_LINE: u64 = 128 << 20;

/// A file that can be read several times, and never has to fit into memory.
pub(crate) struct InputFile {
    path: PathBuf,
    file: File,
}

impl InputFile {
    /// Opens a file, or standard input for `-`. A pipe is copied to a temporary file first, so that
    /// it can be read again.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let mut file =
                File::open(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })?;
            if file.metadata()?.is_file() {
                return Ok(file);
            }
            let mut copy = tempfile::tempfile()?;
            std::io::copy(&mut file, &mut copy).map(|_| copy)
        };
        let file =
            open().map_err(|error| Error::settings(format!("{}: {error}", path.display())))?;
        let input = Self { path: path.to_owned(), file };
        input.check_is_lines().map(|()| input)
    }

    fn error(&self, why: impl std::fmt::Display) -> Error {
        Error::settings(format!("{}: {why}", self.path.display()))
    }

    /// Returns an error that names the file and a line.
    pub fn error_at(&self, line: usize, why: impl std::fmt::Display) -> Error {
        Error::settings(format!("{}:{line}: {why}", self.path.display()))
    }

    /// Starts reading from the beginning. All streams share the file's position, so only one can be
    /// read at a time.
    fn stream(&self) -> Result<LineStream> {
        let mut file = self.file.try_clone().map_err(|error| self.error(error))?;
        file.rewind().map_err(|error| self.error(error))?;
        Ok(LineStream::new(Box::new(file)))
    }

    /// Returns the lines that are not blank, each with its line number, counted from 1.
    pub fn lines(&self) -> Result<impl Iterator<Item = Result<NumberedText>> + Send> {
        self.values(None)
    }

    /// Returns what `splitter` makes of the lines, or else the lines that are not blank.
    fn values(
        &self,
        splitter: Option<&dyn FileSplitter>,
    ) -> Result<impl Iterator<Item = Result<NumberedText>> + Send + use<'_>> {
        let lines = all_lines(self.stream()?, splitter.is_some());
        let values =
            match splitter {
                Some(splitter) => splitter.messages(lines),
                None => Box::new(lines.filter(|line| {
                    !line.as_ref().is_ok_and(|(_, line)| line.trim_ascii().is_empty())
                })),
            };
        Ok(values.map(|value| value.map_err(|(number, why)| self.error_at(number, why))))
    }

    /// Refuses a file that is one JSON document over several lines. Each of its lines would become
    /// a dead letter, and `produce` cannot take messages back.
    fn check_is_lines(&self) -> Result<()> {
        let has_several =
            self.lines()?.take(2).try_fold(0, |count, line| line.map(|_| count + 1))? == 2;
        if has_several
            && serde_json::from_reader::<_, IgnoredAny>(self.stream()?.into_text()).is_ok()
        {
            return Err(self.error(
                "the file is one JSON document, and each line must be a message; `jq -c '.[]'` makes lines of an array, and `jq -c .` one of an object",
            ));
        }
        Ok(())
    }
}

/// Returns each line of a stream, even if it is blank. A splitter `keeps_ends`, since a line break may
/// be part of a value.
fn all_lines(mut stream: LineStream, keeps_ends: bool) -> NumberedTexts<'static> {
    let next_line = if keeps_ends { LineStream::line_with_end } else { LineStream::line };
    let read = move |number| {
        let line = match next_line(&mut stream, LONGEST_LINE).transpose()? {
            Err(error) => Err(error.to_string()),
            Ok((line, false)) if line.len() as u64 == LONGEST_LINE => {
                Err("the line is longer than 128 MiB; each line must be a message".to_owned())
            }
            Ok((line, _))
                if stream.is_utf16
                    && memchr::memmem::find(&line, "\u{fffd}".as_bytes()).is_some() =>
            {
                Err("the line is not valid UTF-16; save the file as UTF-8".to_owned())
            }
            Ok((line, _)) => Ok((number, line)),
        };
        Some(line.map_err(|why| (number, why)))
    };
    Box::new((1..).map_while(read))
}

/// The messages of some input files.
pub(crate) struct InputFiles {
    files: Vec<InputFile>,
    /// The spouts that read the input. A message for any other topic is refused.
    spouts: Vec<Arc<dyn Connector>>,
    /// Knows the format of each topic.
    rules: Arc<FieldRules>,
    /// The topic for messages that name none. If this is `None`, the file's name is the topic.
    topic: Option<String>,
    /// Whether `topic` was given as `--topic`. It then replaces the topic in the lines of an archive.
    is_topic_given: bool,
    /// Whether each line is an envelope, and not a bare value.
    is_enveloped: bool,
    /// The timestamp for messages that have none.
    now_ms: i64,
}

impl InputFiles {
    pub fn open(
        topology: &Topology,
        paths: &[PathBuf],
        topic: Option<&str>,
        is_enveloped: bool,
    ) -> Result<Self> {
        let spouts = Vec::from_iter(
            topology.input_spouts().map(|(spout, _)| topology.spouts[spout].1.connector.clone()),
        );
        let first_topic = spouts.first().and_then(|spout| spout.topics().first()).cloned();
        Ok(Self {
            files: paths.iter().map(|path| InputFile::open(path)).collect::<Result<_>>()?,
            topic: topic.map(str::to_owned).or(first_topic),
            spouts,
            rules: topology.rules.clone(),
            is_topic_given: topic.is_some(),
            is_enveloped,
            now_ms: jiff::Timestamp::now().as_millisecond(),
        })
    }

    /// Returns each message with the index of its file, which local mode uses as the default partition.
    /// Each call reads the files again.
    pub fn iter(&self) -> impl Iterator<Item = Result<(i32, OwnedMessage)>> + Send {
        (0..).zip(&self.files).flat_map(move |(index, file)| {
            let stem = file.path.file_stem().and_then(|stem| stem.to_str());
            let topic: Arc<str> = self.topic.as_deref().or(stem).unwrap_or_default().into();
            let format = self.rules.format_of(&topic).filter(|_| !self.is_enveloped);
            let splitter = format.and_then(|format| format.file_splitter.as_deref());
            let (lines, failure) = match file.values(splitter) {
                Ok(lines) => (Some(lines), None),
                Err(error) => (None, Some(Err(error))),
            };
            let message = move |line: Result<(usize, Vec<u8>)>| {
                let (number, line) = line?;
                Ok((index, self.message(&topic, line).map_err(|why| file.error_at(number, why))?))
            };
            lines.into_iter().flatten().map(message).chain(failure)
        })
    }

    /// Turns a line into a message. `topic` applies unless the line's envelope names another.
    fn message(&self, topic: &Arc<str>, line: Vec<u8>) -> Result<OwnedMessage, String> {
        let mut message = OwnedMessage {
            topic: topic.clone(),
            timestamp: Some(self.now_ms),
            ..Default::default()
        };
        if self.is_enveloped {
            open_envelope(&line, &mut message)?;
            if self.is_topic_given && serde_json::from_slice::<ArchivedMessage<'_>>(&line).is_ok() {
                message.topic = topic.clone();
            }
        } else {
            message.value = Some(line.into());
        }
        match self.spouts.iter().any(|spout| spout.reads(&message.topic)) {
            true => Ok(message),
            false => Err(format!(
                "the topology does not read `{}`; name its topic with --topic, or in the envelope",
                message.topic
            )),
        }
    }
}

/// The JSON form of a message in an input file.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct InputEnvelope<'a> {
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
    // The further fields of `dead-letters.jsonl`. They are accepted and ignored, so that the file
    // can be used as input.
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
    #[serde(rename = "component")]
    _component: Option<IgnoredAny>,
    #[serde(rename = "error")]
    _error: Option<IgnoredAny>,
}

/// A line of a file that `format = "bytes"` has written. It differs from an envelope in that its
/// headers are a list. Its key and all its values are Base64.
#[derive(Deserialize)]
struct ArchivedMessage<'a> {
    topic: Option<String>,
    partition: Option<u32>,
    #[serde(borrow, default, deserialize_with = "present")]
    timestamp: Option<&'a RawValue>,
    key: Option<String>,
    /// Required even if it is null, so that an archive without values is not taken for tombstones.
    #[serde(deserialize_with = "Option::deserialize")]
    value: Option<String>,
    headers: Vec<ArchivedHeader>,
}

#[derive(Deserialize)]
struct ArchivedHeader {
    name: String,
    value: Option<String>,
}

impl<'a> From<ArchivedMessage<'a>> for InputEnvelope<'a> {
    fn from(archived: ArchivedMessage<'a>) -> Self {
        let headers = archived.headers.into_iter().map(|header| (header.name, header.value));
        Self {
            topic: archived.topic,
            partition: archived.partition,
            timestamp: archived.timestamp,
            key_base64: archived.key,
            value: Some(RawValue::NULL),
            value_base64: archived.value,
            headers_base64: Some(headers.collect()),
            ..Self::default()
        }
    }
}

/// Deserializes `null` as `Some`, so that it differs from an absent field.
fn present<'a, D: serde::Deserializer<'a>>(input: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(input).map(Some)
}

/// Returns the bytes of a key, value or header, which is given as JSON or as Base64. A JSON string
/// means its content, `null` means no bytes, and any other JSON means its own text.
fn bytes(json: Option<&RawValue>, base64: Option<&str>) -> Result<Option<Bytes>, String> {
    match (json.map(|json| JsonField(json.get())).filter(|json| !json.is_null()), base64) {
        (Some(_), Some(_)) => Err("give text or Base64, not both".to_owned()),
        (Some(json), None) => {
            let text = json
                .text()
                .ok_or("an escape is half a character (an unpaired surrogate); use Base64")?;
            Ok(Some(text.into_owned().into()))
        }
        (None, Some(text)) => BASE64_STANDARD
            .decode(text)
            .map(|bytes| Some(bytes.into()))
            .map_err(|e| format!("bad Base64: {e}")),
        (None, None) => Ok(None),
    }
}

/// Fills `message` from an envelope, or from a line of an archive. The message keeps its topic and timestamp if the envelope has
/// none.
pub(crate) fn open_envelope(line: &[u8], message: &mut OwnedMessage) -> Result<(), String> {
    let as_archived =
        |error| serde_json::from_slice::<ArchivedMessage<'_>>(line).map_err(|_| error);
    let envelope = serde_json::from_slice(line).or_else(|error| as_archived(error).map(Into::into));
    let envelope: InputEnvelope<'_> = envelope.map_err(|error| {
        // The caller names the line, so the position that serde_json appends is cut off.
        let why = error.to_string();
        format!("this is not an envelope: {}", why.split(" at line ").next().unwrap_or_default())
    })?;
    if envelope.value.is_none() && envelope.value_base64.is_none() {
        return Err("an envelope needs `value` or `value_base64`; a tombstone's is null".to_owned());
    }
    if envelope.partition.is_some_and(|partition| partition >= MAX_PARTITIONS) {
        return Err(format!("`partition` must be below {MAX_PARTITIONS}"));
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
    if let Some(json) = envelope.timestamp.map(|json| JsonField(json.get())) {
        let text = json.text().unwrap_or_default();
        let millis = text.parse().ok().or_else(|| Some(time::from_text(&text)?.as_millisecond()));
        if millis.is_none() && !json.is_null() {
            return Err(
                "`timestamp` must be milliseconds since 1970, or an ISO 8601 time".to_owned()
            );
        }
        message.timestamp = millis.filter(|&millis| millis >= 0);
    }
    Ok(())
}

#[test]
fn headers_that_are_binary_or_repeated_come_back_whole() {
    use crate::connectors::envelope::{of_message, parse_dead_letter};
    let header = |name: &str, value: &[u8]| (name.to_owned(), Some(value.to_vec()));
    for headers in [vec![header("a", b"\xff")], vec![header("a", b"1"), ("a".to_owned(), None)]] {
        let line =
            of_message("t", &OwnedMessage { headers: headers.clone(), ..OwnedMessage::default() });
        let mut read = OwnedMessage::default();
        open_envelope(line.as_bytes(), &mut read).unwrap();
        assert_eq!(
            [read.headers, parse_dead_letter(line.as_bytes()).unwrap().headers],
            [&headers[..]; 2]
        );
    }
    let stored = br#"{"headers":{},"headers_base64":[["a","/w=="]]}"#;
    assert_eq!(parse_dead_letter(stored).unwrap().headers, [header("a", b"\xff")]);
}
