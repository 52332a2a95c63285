//! Avro's container file. Rows are Avro already, and go in as they are.

use std::io::{self, Write};

use bytes::Bytes;
use flate2::write::DeflateEncoder;
use xxhash_rust::xxh3::xxh3_128;

use super::versions::Versions;
use super::{Codec, unpackable};
use crate::base::Result;
use crate::lake::encoders::format::{FileEncoder, RowSchema};
use crate::records::avro::{AvroReader, AvroResult, SchemaMismatch, write_bytes, write_long};

const MAGIC: &[u8] = b"Obj\x01";
const SYNC: usize = 16;

pub(super) struct AvroFile {
    versions: Versions,
    codec: Codec,
    /// What ends the header and each block. It is chosen with the header.
    sync: Option<[u8; SYNC]>,
}

impl AvroFile {
    pub fn new(versions: Versions, codec: Codec) -> Self {
        Self { versions, codec, sync: None }
    }

    fn write_header(&mut self, first_rows: &[u8], out: &mut Vec<u8>) -> Result<[u8; SYNC]> {
        let codec = match self.codec {
            Codec::None => "null",
            Codec::Snappy => "snappy",
            Codec::Gzip => "deflate",
            Codec::Zstd => "zstandard",
        };
        out.extend(MAGIC);
        write_long(2, out);
        for text in ["avro.schema", &self.versions.fix()?.text, "avro.codec", codec] {
            write_bytes(text.as_bytes(), out);
        }
        out.push(0);
        // It only has to be unlikely in the data, and this keeps a seeded run the same.
        let sync = xxh3_128(first_rows).to_le_bytes();
        out.extend(sync);
        Ok(*self.sync.insert(sync))
    }

    fn compress(&self, block: Vec<u8>) -> io::Result<Vec<u8>> {
        Ok(match self.codec {
            Codec::None => block,
            Codec::Snappy => {
                let mut packed = snap::raw::Encoder::new().compress_vec(&block)?;
                packed.extend(crc32fast::hash(&block).to_be_bytes());
                packed
            }
            Codec::Gzip => {
                let mut deflate = DeflateEncoder::new(Vec::new(), Default::default());
                deflate.write_all(&block).and_then(|()| deflate.finish())?
            }
            Codec::Zstd => zstd::bulk::compress(&block, 0)?,
        })
    }
}

impl FileEncoder for AvroFile {
    fn admit(&mut self, schema: &RowSchema) -> bool {
        self.versions.admit(schema)
    }

    fn pack(&mut self, rows: Vec<u8>) -> Result<Bytes> {
        let mut out = Vec::new();
        let mut block = Vec::with_capacity(rows.len());
        let mut count = 0;
        let sync = match self.sync {
            Some(sync) => sync,
            None => self.write_header(&rows, &mut out)?,
        };
        self.versions.each(&rows, |row| {
            block.extend_from_slice(row);
            count += 1;
            Ok(())
        })?;
        if count > 0 {
            write_long(count, &mut out);
            write_bytes(&self.compress(block).map_err(unpackable)?, &mut out);
            out.extend(sync);
        }
        Ok(out.into())
    }

    fn finish(&mut self, rows: Vec<u8>) -> Result<Bytes> {
        self.pack(rows)
    }
}

/// Counts the records of a file that comes in pieces.
#[derive(Default)]
pub(crate) struct BlockCounter {
    /// The start of the header or of a block, until the rest has come.
    unread: Vec<u8>,
    sync: Option<[u8; SYNC]>,
    records: u64,
}

impl BlockCounter {
    pub fn feed(&mut self, piece: &[u8]) {
        let mut unread = std::mem::take(&mut self.unread);
        unread.extend_from_slice(piece);
        let mut rest = AvroReader(&unread);
        while let Ok(after) = self.read_one(rest) {
            rest = after;
        }
        self.unread = rest.0.to_vec();
    }

    fn read_one<'a>(&mut self, mut reader: AvroReader<'a>) -> AvroResult<AvroReader<'a>> {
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

    pub fn finish(self) -> io::Result<u64> {
        match self.sync.is_some() && self.unread.is_empty() {
            true => Ok(self.records),
            false => Err(io::Error::other("a block of its Avro is broken")),
        }
    }
}
