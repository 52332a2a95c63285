//! Reads a message that is an Avro *object container*, which is the format of an `.avro` file: a header
//! with the schema, and then blocks of records. Apache NiFi, for example, sends such messages.
//!
//! A damaged container is rejected as a whole, because Avro does not mark where a record ends.

use std::sync::Arc;

use bytes::Bytes;

use super::codec::{ContainerCodec, MAX_UNPACKED_SIZE};
use crate::base::{Error, Result};
use crate::records::avro::{Avro, AvroReader, AvroResult, WriterSchema, write_bytes, write_long};
use crate::records::json::RedactionPaths;

/// The bytes with which a container begins.
pub(super) const MAGIC: &[u8] = b"Obj\x01";
/// The length of the marker that ends the header and each block.
const SYNC_LENGTH: usize = 16;
const MAX_RECORDS: usize = 100_000;
const MAX_SCHEMA_SIZE: usize = 1 << 20;
/// How many schemas a task keeps parsed.
const CACHED_SCHEMAS: usize = 16;

/// The contents of a container.
pub(crate) struct Container {
    /// The header's bytes, which end with the sync marker.
    header: Bytes,
    codec: ContainerCodec,
    writer: Arc<WriterSchema>,
    pub records: Vec<Avro>,
}

impl Container {
    /// Returns the container's bytes with a blank in place of each masked or dropped value.
    pub fn redact(&self, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        let mut data = Vec::new();
        for record in &self.records {
            self.writer.write_branch(record, &mut data);
            record.redact(paths, &mut data).ok()?;
        }
        let mut bytes = self.header.to_vec();
        write_long(self.records.len() as i64, &mut bytes);
        write_bytes(&self.codec.pack(data).ok()?, &mut bytes);
        bytes.extend(self.header.last_chunk::<SYNC_LENGTH>()?);
        Some(bytes)
    }
}

/// The parts of a container's header that say how to read its blocks.
struct ContainerHeader<'a> {
    schema: Option<&'a [u8]>,
    codec: &'a [u8],
    sync: [u8; SYNC_LENGTH],
}

impl<'a> ContainerHeader<'a> {
    fn read(reader: &mut AvroReader<'a>) -> AvroResult<Self> {
        let mut schema = None;
        let mut codec: &[u8] = b"null";
        reader.take(MAGIC.len())?;
        reader.items(|metadata, _| {
            match (metadata.bytes()?, metadata.bytes()?) {
                (b"avro.schema", text) => schema = Some(text),
                (b"avro.codec", name) => codec = name,
                _ => {}
            }
            Ok(())
        })?;
        Ok(Self { schema, codec, sync: reader.array()? })
    }
}

/// Reads containers for one task.
#[derive(Clone, Default)]
pub(crate) struct ContainerReader {
    /// The schemas that were parsed last, oldest first, with their texts.
    schemas: Vec<(Arc<[u8]>, Arc<WriterSchema>)>,
}

impl ContainerReader {
    /// Reads bytes that the caller has seen to begin with [`MAGIC`].
    pub fn read(&mut self, bytes: &Bytes) -> Result<Container> {
        self.parse(bytes)
            .map_err(|why| Error::reject(format!("the value is an Avro container that {why}")))
    }

    fn parse(&mut self, bytes: &Bytes) -> Result<Container, String> {
        let mut reader = AvroReader(bytes);
        let header =
            ContainerHeader::read(&mut reader).map_err(|_| "has a truncated or damaged header")?;
        let header_bytes = bytes.slice(..bytes.len() - reader.0.len());
        let codec = ContainerCodec::from_name(header.codec).ok_or_else(|| {
            let name = String::from_utf8_lossy(header.codec);
            format!(
                "has the codec {:.20}; only null, deflate, snappy and zstandard are read",
                name.escape_debug().to_string()
            )
        })?;
        let writer = self.schema(header.schema.ok_or("has no schema")?)?;

        let mut records = Vec::new();
        let mut size_left = MAX_UNPACKED_SIZE;
        while !reader.0.is_empty() {
            let (count, packed) =
                read_block(&mut reader, header.sync).ok_or("has a truncated or damaged block")?;
            if count > MAX_RECORDS - records.len() {
                return Err(format!("has more than {MAX_RECORDS} records"));
            }
            let mut data = codec.unpack(bytes.slice_ref(packed), size_left)?;
            size_left -= data.len();
            for _ in 0..count {
                let record = writer.read_next(&mut data);
                records.push(
                    record.map_err(|why| {
                        format!("is damaged at its record {}: {why}", records.len())
                    })?,
                );
            }
            if !data.is_empty() {
                return Err("has a block with more bytes than its records".to_owned());
            }
        }
        Ok(Container { header: header_bytes, codec, writer, records })
    }

    /// Returns the schema with this text, from the cache if possible.
    fn schema(&mut self, text: &[u8]) -> Result<Arc<WriterSchema>, String> {
        if let Some((_, writer)) = self.schemas.iter().rfind(|(known, _)| **known == *text) {
            return Ok(writer.clone());
        }
        if text.len() > MAX_SCHEMA_SIZE {
            return Err(format!("has a schema of more than {} MiB", MAX_SCHEMA_SIZE >> 20));
        }
        let utf8 = str::from_utf8(text).map_err(|_| "has a schema that is not UTF-8")?;
        let writer = WriterSchema::parse_limited(utf8)
            .map_err(|why| format!("has a schema that cannot be used: {why}"))?;
        let writer = Arc::new(writer);
        if self.schemas.len() == CACHED_SCHEMAS {
            self.schemas.remove(0);
        }
        self.schemas.push((text.into(), writer.clone()));
        Ok(writer)
    }
}

/// Returns a block's number of records and its packed bytes, or `None` if the block is malformed.
fn read_block<'a>(
    reader: &mut AvroReader<'a>,
    sync: [u8; SYNC_LENGTH],
) -> Option<(usize, &'a [u8])> {
    let count = reader.long().ok()?.try_into().ok()?;
    let packed = reader.bytes().ok()?;
    (reader.array::<SYNC_LENGTH>().ok()? == sync).then_some((count, packed))
}
