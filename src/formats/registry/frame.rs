//! Finds the id of the schema that a key or a value was written with. Every format that uses a
//! [`Registry`](super::Registry) starts here.
//!
//! Confluent's serializers put the id in one of two places:
//!
//! - In a *frame* in front of the data: a zero byte and a big-endian id of four bytes.
//! - In the Kafka header `__value_schema_id` or `__key_schema_id`: the byte 1 and a GUID of 16
//!   bytes, or the same five bytes as a frame. The data then has no frame.
//!
//! For Protobuf, the id is followed by the *message indexes*, which select a message of the schema.

use std::fmt;

use uuid::Uuid;

use crate::base::{Error, Result};
use crate::config::Section;
use crate::records::avro::AvroReader;
use crate::records::decoder::{Part, Payload};

/// The length of a frame.
pub(crate) const FRAME_LENGTH: usize = 5;
/// The most message indexes that are read. Each is one level of nested message declarations.
const MAX_MESSAGE_INDEXES: usize = 100;

/// Returns the key of `[parse]` that names the schema file for a part of the message.
pub(crate) fn schema_setting(part: Part) -> &'static str {
    match part {
        Part::Key => "key_schema",
        Part::Value => "schema",
    }
}

/// `parse.framing`: whether messages that are read with a schema file have a frame.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Framing {
    /// The format detects the frame.
    Auto,
    Confluent,
    None,
}

impl Framing {
    pub fn from_section(parse: &Section) -> Result<Self> {
        let choices = [("auto", Self::Auto), ("confluent", Self::Confluent), ("none", Self::None)];
        let framing = parse.choice("framing", &choices)?.unwrap_or(Self::Auto);
        if framing == Self::None && parse.has("registry") {
            let why = "cannot be \"none\" with a `registry`, which needs the id";
            return Err(parse.error("framing", why));
        }
        Ok(framing)
    }
}

/// Identifies a schema in a registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SchemaId {
    /// Unique within one of the registry's contexts.
    Number(u32),
    /// Unique everywhere.
    Guid(Uuid),
}

impl SchemaId {
    /// Returns a phrase such as "the schema with the id 7", for errors.
    pub(super) fn phrase(self) -> String {
        match self {
            Self::Number(id) => format!("the schema with the id {id}"),
            Self::Guid(guid) => format!("the schema with the GUID {guid}"),
        }
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(id) => id.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
        }
    }
}

/// The schema id of a key or a value, and where it was found.
#[derive(Clone, Copy)]
pub(crate) struct FoundId<'a> {
    pub id: SchemaId,
    /// Whether the id is in a frame, and not in a header.
    pub is_in_frame: bool,
    /// What follows the id in the header, or in the key or value.
    rest: &'a [u8],
}

impl<'a> FoundId<'a> {
    /// Looks for the id in the headers, and then in a frame, as Confluent's deserializers do.
    /// Returns `None` if neither has one, and rejects a header that is malformed.
    #[inline]
    pub fn find(payload: &'a Payload<'_>) -> Result<Option<Self>> {
        Ok(Self::in_headers(payload)?.or_else(|| Self::in_frame(&payload.bytes)))
    }

    /// Returns the id in the frame, or `None` if the bytes do not start with a frame.
    #[inline]
    pub fn in_frame(bytes: &'a [u8]) -> Option<Self> {
        let (&[0, id @ ..], rest) = bytes.split_first_chunk::<FRAME_LENGTH>()? else { return None };
        Some(Self { id: SchemaId::Number(u32::from_be_bytes(id)), is_in_frame: true, rest })
    }

    /// Returns the id in the headers, or `None` if they have none.
    #[inline]
    pub fn in_headers(payload: &Payload<'a>) -> Result<Option<Self>> {
        let name = match payload.part {
            Part::Key => "__key_schema_id",
            Part::Value => "__value_schema_id",
        };
        let Some(header) = payload.headers.last(name) else { return Ok(None) };
        if let Some((&[1, guid @ ..], rest)) = header.split_first_chunk::<17>() {
            let id = SchemaId::Guid(Uuid::from_bytes(guid));
            return Ok(Some(Self { id, is_in_frame: false, rest }));
        }
        match Self::in_frame(header) {
            Some(found) => Ok(Some(Self { is_in_frame: false, ..found })),
            None => Err(Error::reject(format!(
                "the header `{name}` holds neither a schema's GUID nor its id, as Confluent's \
                 serializers write them"
            ))),
        }
    }

    /// Returns where the data starts in the key or value, for Avro and JSON.
    #[inline]
    pub fn data_start(&self) -> usize {
        if self.is_in_frame { FRAME_LENGTH } else { 0 }
    }

    /// Replaces `indexes` with Protobuf's message indexes, and returns where the data starts in the
    /// key or value. For example, `[1, 0]` is the first message that is declared within the second
    /// message of the schema.
    #[inline]
    pub fn read_message_indexes(&self, indexes: &mut Vec<usize>) -> Result<usize> {
        // The count and the indexes are zigzag varints, which is how Avro writes a `long`.
        let mut reader = AvroReader(self.rest);
        let mut next = || reader.long().ok().and_then(|number| usize::try_from(number).ok());
        let malformed =
            || Error::reject("the schema's id is not followed by Protobuf's message indexes");
        let count = next().filter(|&count| count <= MAX_MESSAGE_INDEXES).ok_or_else(malformed)?;
        indexes.clear();
        for _ in 0..count {
            indexes.push(next().ok_or_else(malformed)?);
        }
        // The most common list, `[0]`, is written as an empty one.
        if count == 0 {
            indexes.push(0);
        }
        let length = self.rest.len() - reader.0.len();
        Ok(if self.is_in_frame { FRAME_LENGTH + length } else { 0 })
    }
}

/// Returns the error for a key or value that needs a schema id and has none.
pub(crate) fn missing_id_error(part: Part) -> Error {
    Error::reject(format!(
        "the {} does not begin with a zero and a schema's id, as Confluent's serializers write",
        part.name()
    ))
}
