//! The compression of the blocks of an Avro [container](super::container), with a limit on the size
//! that a message may unpack to.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;

/// The most bytes that one message may unpack to.
pub(super) const MAX_UNPACKED_SIZE: usize = 64 << 20;

/// A container's `avro.codec`.
#[derive(Clone, Copy)]
pub(super) enum ContainerCodec {
    Null,
    Deflate,
    Snappy,
    Zstandard,
}

impl ContainerCodec {
    pub fn from_name(name: &[u8]) -> Option<Self> {
        match name {
            b"null" => Some(Self::Null),
            b"deflate" => Some(Self::Deflate),
            b"snappy" => Some(Self::Snappy),
            b"zstandard" => Some(Self::Zstandard),
            _ => None,
        }
    }

    /// Unpacks a block to at most `limit` bytes. The error is a phrase that follows its subject.
    pub fn unpack(self, block: Bytes, limit: usize) -> Result<Bytes, String> {
        match self {
            Self::Null if block.len() > limit => Err(too_large()),
            Self::Null => Ok(block),
            Self::Deflate => read_limited(DeflateDecoder::new(&block[..]), limit),
            Self::Zstandard => {
                read_limited(zstd::Decoder::with_buffer(&block[..]).map_err(damaged)?, limit)
            }
            Self::Snappy => {
                let (packed, checksum) =
                    block.split_last_chunk().ok_or_else(|| damaged("it has no checksum"))?;
                if snap::raw::decompress_len(packed).map_err(damaged)? > limit {
                    return Err(too_large());
                }
                let data = snap::raw::Decoder::new().decompress_vec(packed).map_err(damaged)?;
                match crc32fast::hash(&data) == u32::from_be_bytes(*checksum) {
                    true => Ok(data.into()),
                    false => Err(damaged("its checksum is wrong")),
                }
            }
        }
    }

    pub fn pack(self, data: Vec<u8>) -> std::io::Result<Vec<u8>> {
        match self {
            Self::Null => Ok(data),
            Self::Deflate => {
                let mut encoder = DeflateEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(&data)?;
                encoder.finish()
            }
            Self::Snappy => {
                let mut packed = snap::raw::Encoder::new().compress_vec(&data)?;
                packed.extend(crc32fast::hash(&data).to_be_bytes());
                Ok(packed)
            }
            Self::Zstandard => zstd::bulk::compress(&data, 0),
        }
    }
}

/// Reads all that a decompressor yields, and stops as soon as that exceeds `limit` bytes.
pub(super) fn read_limited(decompressor: impl Read, limit: usize) -> Result<Bytes, String> {
    let mut data = Vec::new();
    decompressor.take(limit as u64 + 1).read_to_end(&mut data).map_err(damaged)?;
    if data.len() > limit { Err(too_large()) } else { Ok(data.into()) }
}

fn too_large() -> String {
    format!("unpacks to more than {} MiB", MAX_UNPACKED_SIZE >> 20)
}

fn damaged(why: impl std::fmt::Display) -> String {
    format!("cannot be unpacked: {why}")
}
