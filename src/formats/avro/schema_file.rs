//! Reads a key or a value with the schema from `parse.schema` or `parse.key_schema`.
//!
//! The record may be bare, or follow one of these headers:
//!
//! - Confluent's frame: a zero and an id of four bytes.
//! - The single-object encoding of the Avro specification: `C3 01` and the schema's fingerprint.
//! - That of the AWS Glue Schema Registry: a 3, a byte for the compression, and the UUID of the schema's
//!   version.
//!
//! A bare record can begin with any of those bytes. So with `framing = "auto"`, a message that seems to
//! have a header is tried both with and without it.

use std::sync::Arc;

use bytes::Bytes;
use flate2::bufread::ZlibDecoder;
use uuid::Uuid;

use super::codec::{MAX_UNPACKED_SIZE, read_limited};
use crate::base::{Error, Result};
use crate::config::{Section, text};
use crate::formats::registry::{FRAME_LENGTH, FoundId, Framing, missing_id_error, schema_setting};
use crate::records::avro::{Avro, AvroResult, SchemaMismatch, WriterSchema};
use crate::records::decoder::{Part, Payload};
use crate::records::json::split_registry_frame;

const SINGLE_OBJECT_HEADER_LENGTH: usize = 10;
const GLUE_HEADER_LENGTH: usize = 18;
/// The values of the second byte of Glue's header.
const GLUE_UNCOMPRESSED: u8 = 0;
const GLUE_ZLIB: u8 = 5;

/// What the first bytes of a key or a value look like.
enum Header {
    Confluent,
    SingleObject { fingerprint: u64 },
    Glue { is_compressed: bool, version: Uuid },
}

impl Header {
    #[inline]
    fn detect(bytes: &[u8]) -> Option<Self> {
        Some(match bytes {
            [0, _, _, _, _, ..] => Self::Confluent,
            [0xc3, 0x01, rest @ ..] => {
                Self::SingleObject { fingerprint: u64::from_le_bytes(*rest.first_chunk()?) }
            }
            [3, compression @ (GLUE_UNCOMPRESSED | GLUE_ZLIB), rest @ ..] => Self::Glue {
                is_compressed: *compression == GLUE_ZLIB,
                version: Uuid::from_bytes(*rest.first_chunk()?),
            },
            _ => return None,
        })
    }
}

/// Describes a single-object or Glue header, for an error message.
pub(super) fn describe_header(bytes: &[u8]) -> Option<String> {
    match Header::detect(bytes)? {
        Header::Confluent => None,
        Header::SingleObject { fingerprint } => Some(format!(
            "the header of Avro's single-object encoding, with the schema fingerprint {fingerprint:016x}"
        )),
        Header::Glue { version, .. } => Some(format!(
            "the header of the AWS Glue Schema Registry, with the schema version {version}"
        )),
    }
}

/// Returns what precedes `record` in the `bytes` that it was read from. The result can be followed by
/// another record of the same schema.
pub(super) fn header_of(bytes: &[u8], record: &Avro) -> Option<Vec<u8>> {
    if let Some(header) = bytes.strip_suffix(&record.bytes[..]) {
        return Some(header.to_vec());
    }
    // The record was compressed, and its replacement will not be.
    let Header::Glue { is_compressed: true, .. } = Header::detect(bytes)? else { return None };
    let data = unpack_glue(bytes).ok()?;
    let branch = data.strip_suffix(&record.bytes[..])?;
    Some([&[bytes[0], GLUE_UNCOMPRESSED], &bytes[2..GLUE_HEADER_LENGTH], branch].concat())
}

/// Returns the data that is compressed behind Glue's header.
fn unpack_glue(bytes: &[u8]) -> AvroResult<Bytes> {
    let compressed = ZlibDecoder::new(&bytes[GLUE_HEADER_LENGTH..]);
    read_limited(compressed, MAX_UNPACKED_SIZE).map_err(SchemaMismatch::new)
}

/// A schema that the settings name.
pub(super) struct SchemaFile {
    pub writer: WriterSchema,
    /// The fingerprint by which the single-object encoding names the schema.
    fingerprint: u64,
}

impl SchemaFile {
    /// Reads the schema file for `part`, if the settings name one.
    pub fn from_section(settings: &Section, part: Part) -> Result<Option<Arc<Self>>> {
        let read = |path: std::path::PathBuf| {
            let text = text::read(&path).map_err(|error| error.to_string())?;
            WriterSchema::parse(&text, &[]).map_err(|why| format!("{}: {why}", path.display()))
        };
        let setting = schema_setting(part);
        let writer = settings.path(setting)?.map(read).transpose();
        let writer =
            writer.map_err(|why| settings.error(setting, format!("cannot be used: {why}")))?;
        Ok(writer
            .map(|writer| Arc::new(Self { fingerprint: writer.canonical_fingerprint(), writer })))
    }

    /// Whether the bytes are in the single-object encoding, with this schema's fingerprint.
    pub fn is_named_by(&self, bytes: &[u8]) -> bool {
        matches!(Header::detect(bytes), Some(Header::SingleObject { fingerprint }) if fingerprint == self.fingerprint)
    }

    /// Reads a key or a value in Avro's JSON encoding.
    pub fn read_json(&self, payload: &Payload<'_>) -> Result<Avro> {
        let (_, json) = split_registry_frame(&payload.bytes);
        self.writer.read_json(json).map_err(|why| mismatch_error(payload.part, why))
    }

    /// Reads a key or a value in Avro's binary encoding.
    #[inline]
    pub fn read(&self, payload: Payload<'_>, framing: Framing) -> Result<Avro> {
        let part = payload.part;
        let has_id_in_header =
            framing != Framing::None && matches!(FoundId::in_headers(&payload), Ok(Some(_)));
        let bytes = payload.bytes;
        let header = Header::detect(&bytes);
        if has_id_in_header {
            match self.writer.read_framed(bytes.clone()) {
                // An application may have copied the Kafka header from the message that it read.
                Err(_) if header.is_some() => {}
                read => return read.map_err(|why| mismatch_error(part, why)),
            }
        }
        let read = match (framing, header) {
            (Framing::None, _) | (Framing::Auto, None) => self.writer.read(bytes),
            (Framing::Confluent, Some(Header::Confluent)) => {
                self.writer.read_framed(bytes.slice(FRAME_LENGTH..))
            }
            (Framing::Confluent, _) => return Err(missing_id_error(part)),
            (Framing::Auto, Some(header)) => return self.read_with_or_without(header, part, bytes),
        };
        read.map_err(|why| mismatch_error(part, why))
    }

    /// Reads bytes that either begin with `header`, or only seem to.
    fn read_with_or_without(&self, header: Header, part: Part, bytes: Bytes) -> Result<Avro> {
        let behind_header = match header {
            Header::Confluent => self.writer.read_framed(bytes.slice(FRAME_LENGTH..)),
            // The fingerprint does not match by chance.
            Header::SingleObject { fingerprint } if fingerprint == self.fingerprint => {
                let record = self.writer.read(bytes.slice(SINGLE_OBJECT_HEADER_LENGTH..));
                return record.map_err(|why| mismatch_error(part, why));
            }
            Header::SingleObject { .. } => Err(SchemaMismatch::new(format!(
                "has another schema than that file, whose fingerprint is {:016x}",
                self.fingerprint
            ))),
            Header::Glue { is_compressed: false, .. } => {
                self.writer.read(bytes.slice(GLUE_HEADER_LENGTH..))
            }
            Header::Glue { .. } => unpack_glue(&bytes).and_then(|data| self.writer.read(data)),
        };
        let ambiguous = |header: &str| {
            Error::reject(format!(
                "the {} can be read with and without {header}; set `parse.framing`",
                part.name()
            ))
        };
        match (behind_header, self.writer.read(bytes.clone())) {
            (Ok(_), Ok(bare)) => match header {
                // Glue's ids are random UUIDs, which have the version 4.
                Header::Glue { version, .. } if version.get_version_num() != 4 => Ok(bare),
                Header::Glue { .. } => Err(ambiguous("the header of AWS Glue")),
                _ => Err(ambiguous("Confluent's frame")),
            },
            (Ok(record), _) | (_, Ok(record)) => Ok(record),
            (Err(why), Err(_)) => Err(match describe_header(&bytes) {
                Some(header) => mismatch_error(part, format!("it has {header}, and {why}")),
                None => mismatch_error(part, why),
            }),
        }
    }
}

fn mismatch_error(part: Part, why: impl std::fmt::Display) -> Error {
    Error::reject(format!(
        "the {} is not Avro of `parse.{}`: {why}",
        part.name(),
        schema_setting(part)
    ))
}
