//! `split = "$lines"` and `split = "$array"`: cuts the bytes of a message into pieces, each of which
//! the inner decoder reads as if it were a message. So each piece may have an envelope of its own.
//!
//! A message that is one record is read as that, so a topic may mix single records with batches.

use bytes::Bytes;
use serde_json::value::RawValue;

use super::json_array::leading_elements;
use super::{MAX_ELEMENTS, too_many_elements};
use crate::base::{Error, ErrorKind, Result};
use crate::records::decoder::{Decoded, Decoder, Payload};
use crate::records::json::{FieldPath, RedactionPaths, split_registry_frame};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Where one piece of a message ends and the next begins.
#[derive(Clone, Copy)]
pub(super) enum Boundary {
    /// At each line break. Blank lines are skipped.
    Lines,
    /// Between JSON values, each of which may take several lines.
    JsonLines,
    /// Between the elements of a JSON array.
    Array,
}

pub(super) struct PieceSplitter {
    boundary: Boundary,
    inner: Box<dyn Decoder>,
}

impl PieceSplitter {
    pub fn new(boundary: Boundary, inner: Box<dyn Decoder>) -> Self {
        Self { boundary, inner }
    }

    /// Returns the pieces as slices of the payload, or `None` if the payload is read whole.
    fn pieces(&self, payload: &Payload<'_>) -> Result<Option<Vec<Bytes>>> {
        let bytes = &payload.bytes;
        let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        let (_, json) = split_registry_frame(text);
        let pieces = match self.boundary {
            Boundary::Array if !json.trim_ascii_start().starts_with(b"[") => return Ok(None),
            Boundary::Array => array_elements(json)?,
            _ if text.trim_ascii().is_empty() => return Ok(None),
            Boundary::Lines => lines(text),
            Boundary::JsonLines => json_lines(text)?,
        };
        if pieces.len() > MAX_ELEMENTS {
            return Err(too_many_elements());
        }
        Ok(Some(pieces.into_iter().map(|piece| bytes.slice_ref(piece)).collect()))
    }
}

/// Returns the lines that are not blank, up to one more than the limit.
fn lines(text: &[u8]) -> Vec<&[u8]> {
    let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).take(MAX_ELEMENTS + 1).collect()
}

/// Returns the JSON values in `text`, up to one more than the limit. If one is malformed, returns the
/// lines, so that it costs only its own line.
fn json_lines(text: &[u8]) -> Result<Vec<&[u8]>> {
    let (frame, json) = split_registry_frame(text);
    let values = serde_json::Deserializer::from_slice(json).into_iter::<&RawValue>();
    let values = values.take(MAX_ELEMENTS + 1).map(|value| Ok(value?.get().as_bytes()));
    match values.collect::<serde_json::Result<Vec<_>>>() {
        Ok(values) if frame.is_empty() => Ok(values),
        // The frame belongs to the first value.
        Ok(mut values) => {
            let end = values.first().map_or(text.as_ptr_range(), |one| one.as_ptr_range()).end;
            values.splice(..values.len().min(1), [&text[..end.addr() - text.as_ptr().addr()]]);
            Ok(values)
        }
        Err(error) => match lines(text) {
            // A line that is a nested object would be taken for a record.
            lines if lines.len() > 1 && lines.iter().any(|line| is_part_of_longer_value(line)) => {
                Err(Error::reject(format!(
                    "the value is not valid JSON: {error}. Its records take several lines each, so \
                     the good ones cannot be told from nested objects"
                )))
            }
            lines => Ok(lines),
        },
    }
}

/// Whether a line begins or ends as only a line of pretty-printed JSON does.
fn is_part_of_longer_value(line: &[u8]) -> bool {
    matches!(
        line.trim_ascii(),
        [b'}' | b']' | b',', ..]
            | [.., b'{' | b'[']
            | [.., b'}' | b']', b',']
            | [b'"', .., b',' | b':']
    )
}

fn array_elements(text: &[u8]) -> Result<Vec<&[u8]>> {
    let elements = leading_elements(text)
        .map_err(|error| Error::reject(format!("the value is not valid JSON: {error}")))?;
    Ok(elements.into_iter().map(|element| element.0.as_bytes()).collect())
}

impl Decoder for PieceSplitter {
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        let Some(pieces) = self.pieces(&payload)? else { return self.inner.decode(payload) };
        let mut records = Vec::with_capacity(pieces.len());
        for piece in pieces {
            match self.inner.decode(payload.with_bytes(piece)) {
                Ok(Decoded::One(record)) => records.push(Ok(record)),
                Ok(Decoded::Elements(elements)) => records.extend(elements),
                Err(error) if error.kind() == ErrorKind::Reject => records.push(Err(error)),
                Err(error) => return Err(error),
            }
        }
        Ok(Decoded::Elements(records))
    }

    fn fork(&self, field_hints: &[FieldPath]) -> Box<dyn Decoder> {
        Box::new(Self::new(self.boundary, self.inner.fork(field_hints)))
    }

    /// A malformed piece stays as it is, as a malformed message does, and so marks its dead letter as
    /// one that may have hidden values.
    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        let Some(pieces) = self.pieces(&payload).ok()? else {
            return self.inner.redact(payload, paths);
        };
        let whole = &payload.bytes;
        let mut redacted = Vec::with_capacity(whole.len());
        let mut copied = 0;
        for piece in pieces {
            let start = piece.as_ptr().addr() - whole.as_ptr().addr();
            let end = start + piece.len();
            let piece = payload.with_bytes(piece);
            match self.inner.redact(piece.clone(), paths) {
                Some(bytes) => {
                    redacted.extend_from_slice(&whole[copied..start]);
                    redacted.extend(bytes);
                    copied = end;
                }
                None if self.inner.decode(piece).is_ok() => return None,
                None => {}
            }
        }
        redacted.extend_from_slice(&whole[copied..]);
        Some(redacted)
    }

    fn inner(&self) -> Option<&dyn Decoder> {
        Some(&*self.inner)
    }
}
