//! [`Decoder`], the trait through which the bytes of a message become records.
//!
//! Each input format in `formats` implements it. So does each *layer*, such as compression or an
//! envelope, by wrapping another decoder. The `Parse` bolt calls a decoder for each message, and
//! [`fields`](super::fields) calls it to remove masked values from dead letters, samples and `$value`.

use std::sync::Arc;

use bytes::Bytes;

use super::Parsed;
use super::avro::Schema;
use super::json::{FieldPath, RedactionPaths};
use crate::base::Result;
use crate::tuple::message::OwnedMessage;
use crate::tuple::{Message, Tuple};

/// Turns the bytes of messages into records, as one `[parse]` section says.
pub(crate) trait Decoder: Send + Sync {
    /// Returns the records in a payload. A `reject` error makes the whole message a dead letter.
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded>;

    /// Returns a decoder for one task. It shares what is costly, such as a registry's client, but has
    /// caches of its own, so that it needs no lock.
    ///
    /// `field_hints` are fields that later steps read from every record. A decoder may locate them
    /// while it parses, or ignore them.
    fn fork(&self, field_hints: &[FieldPath]) -> Box<dyn Decoder>;

    /// Returns the payload in the same format, without the values that `paths` removes from its
    /// records. If it has no such values, returns its bytes unchanged. Returns `None` if the payload
    /// is malformed, or if the format cannot express the result.
    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>>;

    /// Returns the decoder that this one wraps, if it is a layer. The methods below ask that decoder
    /// unless they are overridden.
    fn inner(&self) -> Option<&dyn Decoder> {
        None
    }

    /// Returns the record that a tombstone stands for, if it is a delete in a change stream.
    fn decode_tombstone(&self, payload: &Payload<'_>) -> Option<Result<Parsed>> {
        self.inner()?.decode_tombstone(payload)
    }

    /// Whether payloads are binary, as in Avro, and not text, as in CSV. Sinks never store a binary
    /// `$value` as text, even if its bytes happen to be valid UTF-8.
    fn is_binary(&self) -> bool {
        self.inner().is_some_and(Decoder::is_binary)
    }

    /// Returns the fields of the records, if they are known before any message is read.
    fn fixed_fields(&self) -> Option<FixedFields> {
        self.inner()?.fixed_fields()
    }

    /// Checks the decoder's servers, for `validate`.
    fn check(&self) -> Result<()> {
        self.inner().map_or(Ok(()), Decoder::check)
    }

    /// Tells this decoder and all its forks whether servers may be contacted. They may not in local
    /// mode and in tests.
    fn set_has_servers(&self, has_servers: bool) {
        if let Some(inner) = self.inner() {
            inner.set_has_servers(has_servers);
        }
    }
}

/// The fields that all records of a decoder have.
pub(crate) struct FixedFields {
    /// Every record has one of these schemas.
    pub schemas: Vec<Arc<Schema>>,
    /// Completes the error "SETTING names PATH, which ...". An example is "`parse.schema` lacks".
    pub why_absent: &'static str,
}

/// The records of one message.
pub(crate) enum Decoded {
    /// The message is one record.
    One(Parsed),
    /// The message holds any number of records, each of which may be bad.
    Elements(Vec<Result<Parsed>>),
}

impl Decoded {
    /// Returns each record, or why it is bad.
    pub fn into_records(self) -> Vec<Result<Parsed>> {
        match self {
            Self::One(record) => vec![Ok(record)],
            Self::Elements(elements) => elements,
        }
    }
}

/// The key or the value of a message, with what a decoder may need to know about the message.
#[derive(Clone)]
pub(crate) struct Payload<'a> {
    pub topic: &'a str,
    pub part: Part,
    pub bytes: Bytes,
    pub headers: &'a dyn MessageContext,
}

impl<'a> Payload<'a> {
    /// Returns a payload with a copy of `bytes`, for callers that do not hold a shared buffer.
    pub fn copied(
        topic: &'a str,
        part: Part,
        bytes: &[u8],
        headers: &'a dyn MessageContext,
    ) -> Self {
        Self { topic, part, bytes: Bytes::copy_from_slice(bytes), headers }
    }

    /// Returns the payload with other bytes, such as those that a layer has unwrapped.
    pub fn with_bytes(&self, bytes: impl Into<Bytes>) -> Self {
        Self { topic: self.topic, part: self.part, bytes: bytes.into(), headers: self.headers }
    }
}

/// The part of a message that is decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Key,
    Value,
}

impl Part {
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
        }
    }
}

/// What a decoder may read of a message besides its payload: the headers, the key and the position.
pub(crate) trait MessageContext {
    /// Returns the value of the last header with this name, unless that value is null.
    fn last(&self, name: &str) -> Option<&[u8]>;

    /// Returns the key of the message that has these headers.
    fn message_key(&self) -> Option<&[u8]>;

    /// Returns the whole message with its position. Only the parse bolt has it.
    fn tuple(&self) -> Option<Tuple<'_, Message>> {
        None
    }
}

impl MessageContext for Tuple<'_, Message> {
    fn last(&self, name: &str) -> Option<&[u8]> {
        self.record().last(name)
    }

    fn tuple(&self) -> Option<Tuple<'_, Message>> {
        Some(*self)
    }

    fn message_key(&self) -> Option<&[u8]> {
        self.record().key()
    }
}

impl MessageContext for Message {
    fn last(&self, name: &str) -> Option<&[u8]> {
        let (_, value) = self.headers().filter(|(own, _)| *own == name.as_bytes()).last()?;
        value
    }

    fn message_key(&self) -> Option<&[u8]> {
        self.key()
    }
}

impl MessageContext for OwnedMessage {
    fn last(&self, name: &str) -> Option<&[u8]> {
        let (_, value) = self.headers.iter().rfind(|(own, _)| own == name)?;
        value.as_deref()
    }

    fn message_key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }
}
