//! The file sink's Avro output format: Avro's object container file, which is a header followed by
//! compressed blocks. Rows are in Avro's encoding already, so each batch of rows becomes one block.
//! The header has the file's one schema, into which `FileSchema` translates rows of other versions.
//! An audit counts a file's records with `BlockCounter`.

use std::io::{self, Write};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use flate2::write::DeflateEncoder;
use xxhash_rust::xxh3::xxh3_128;

use super::contents::read_through;
use super::format::{FileEncoder, FileFormat, FileSummary, OutputFormat, RowSchema};
use super::jsonl::Compression;
use super::rows::columns::CellCounter;
use super::rows::file_schema::FileSchema;
use super::rows::{Codec, RowFiles, RowFormat, unwritable_row};
use crate::base::Result;
use crate::config::Section;
use crate::records::avro::{
    Absent, AvroReader, AvroResult, Schema, SchemaMismatch, write_bytes, write_long,
};
use crate::stores::Store;

const MAGIC: &[u8] = b"Obj\x01";
const SYNC_SIZE: usize = 16;

/// `format = "avro"`.
pub(super) struct AvroFileFormat;

#[async_trait]
impl OutputFormat for AvroFileFormat {
    fn extension(&self) -> &'static str {
        "avro"
    }

    fn configure(&self, settings: &Section, url: &str, path: &str) -> Result<FileFormat> {
        RowFiles::configure(&AvroFileFormat, settings, url, path)
    }

    async fn summarize(
        &self,
        store: &dyn Store,
        path: &str,
        _size: u64,
    ) -> Result<io::Result<FileSummary>> {
        let mut blocks = BlockCounter::default();
        let crc32 =
            read_through(store, path, Compression::None, |bytes| blocks.feed(bytes)).await?;
        let records = blocks.finish();
        Ok(crc32.and_then(|crc32| Ok(FileSummary { crc32, records: records? })))
    }
}

impl RowFormat for AvroFileFormat {
    fn check(&self, schema: &Schema) -> AvroResult<()> {
        let Some(name) = schema.improper_name() else { return Ok(()) };
        let why = "needs a name of letters, digits and `_` in an Avro file";
        Err(SchemaMismatch::new(why).within(name))
    }

    fn absent(&self) -> Absent {
        Absent::Default
    }

    fn cell_counter(&self, _schema: &Arc<Schema>) -> AvroResult<Option<CellCounter>> {
        Ok(None)
    }

    fn is_read_with_avro_schema(&self) -> bool {
        true
    }

    fn sql_name(&self) -> &'static str {
        "AVRO"
    }

    fn new_encoder(&self, schema: FileSchema, codec: Codec) -> Box<dyn FileEncoder> {
        Box::new(AvroFile { schema, codec, sync: None })
    }
}

/// The encoder of one Avro file.
struct AvroFile {
    schema: FileSchema,
    codec: Codec,
    /// The sync marker, which ends the header and each block. `None` until the header is written.
    sync: Option<[u8; SYNC_SIZE]>,
}

impl AvroFile {
    /// Appends the header to `out`, and returns the sync marker.
    fn write_header(&mut self, first_rows: &[u8], out: &mut Vec<u8>) -> Result<[u8; SYNC_SIZE]> {
        let codec = match self.codec {
            Codec::None => "null",
            Codec::Snappy => "snappy",
            Codec::Gzip => "deflate",
            Codec::Zstd => "zstandard",
        };
        out.extend(MAGIC);

        // The metadata is an Avro map: one block of two entries, and then an empty block.
        write_long(2, out);
        for text in ["avro.schema", &self.schema.freeze()?.text, "avro.codec", codec] {
            write_bytes(text.as_bytes(), out);
        }
        out.push(0);

        // The marker only has to be unlikely in the data. A hash, unlike a random number, keeps a
        // seeded run repeatable.
        let sync = xxh3_128(first_rows).to_le_bytes();
        out.extend(sync);
        Ok(*self.sync.insert(sync))
    }

    fn compress(&self, block: Vec<u8>) -> io::Result<Vec<u8>> {
        Ok(match self.codec {
            Codec::None => block,
            Codec::Snappy => {
                let mut compressed = snap::raw::Encoder::new().compress_vec(&block)?;
                compressed.extend(crc32fast::hash(&block).to_be_bytes());
                compressed
            }
            Codec::Gzip => {
                let mut deflate = DeflateEncoder::new(Vec::new(), Default::default());
                deflate.write_all(&block)?;
                deflate.finish()?
            }
            Codec::Zstd => zstd::bulk::compress(&block, 0)?,
        })
    }
}

impl FileEncoder for AvroFile {
    fn admit(&mut self, schema: &RowSchema, line: &[u8]) -> bool {
        self.schema.admit(schema, line)
    }

    fn encode(&mut self, rows: Vec<u8>) -> Result<Bytes> {
        let mut out = Vec::new();
        let mut block = Vec::with_capacity(rows.len());
        let mut count = 0;
        let sync = match self.sync {
            Some(sync) => sync,
            None => self.write_header(&rows, &mut out)?,
        };
        self.schema.for_each_row(&rows, |row| {
            block.extend_from_slice(row);
            count += 1;
            Ok(())
        })?;
        if count > 0 {
            write_long(count, &mut out);
            write_bytes(&self.compress(block).map_err(unwritable_row)?, &mut out);
            out.extend(sync);
        }
        Ok(out.into())
    }

    fn finish(&mut self, rows: Vec<u8>) -> Result<Bytes> {
        self.encode(rows)
    }
}

/// Counts the records of an Avro file that is read in pieces, without decompressing its blocks.
#[derive(Default)]
pub(super) struct BlockCounter {
    /// The start of an incomplete header or block, kept until the rest arrives.
    unread: Vec<u8>,
    /// The sync marker. `None` until the header is read.
    sync: Option<[u8; SYNC_SIZE]>,
    records: u64,
}

impl BlockCounter {
    /// Takes the next bytes of the file.
    pub fn feed(&mut self, piece: &[u8]) {
        let mut unread = std::mem::take(&mut self.unread);
        unread.extend_from_slice(piece);
        let mut rest = AvroReader(&unread);
        while let Ok(after) = self.read_header_or_block(rest) {
            rest = after;
        }
        self.unread = rest.0.to_vec();
    }

    /// Returns the reader after the header or block. Fails if that is incomplete or damaged.
    fn read_header_or_block<'a>(
        &mut self,
        mut reader: AvroReader<'a>,
    ) -> AvroResult<AvroReader<'a>> {
        let Some(sync) = self.sync else {
            reader.take(MAGIC.len())?;
            reader.items(|entry, _| entry.bytes().and_then(|_| entry.bytes()).map(drop))?;
            self.sync = Some(reader.array()?);
            return Ok(reader);
        };
        let count = reader.long()?;
        let _ = reader.bytes()?;
        if reader.array()? != sync {
            return Err(SchemaMismatch::new("has a broken block"));
        }
        self.records = self.records.saturating_add_signed(count);
        Ok(reader)
    }

    /// Returns the number of records. Fails unless the file has ended after a whole block or header.
    pub fn finish(self) -> io::Result<u64> {
        if self.sync.is_none() || !self.unread.is_empty() {
            return Err(io::Error::other("an Avro block is damaged or incomplete"));
        }
        Ok(self.records)
    }
}
