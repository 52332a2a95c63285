//! Unpacks values that their producer has compressed with gzip or zstd. Each is recognized by its
//! first bytes, so a topic may also have values that are not compressed. Unpacking stops at the
//! size limit, however large the value claims to be.

use std::io::{self, Read, Write};

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::Packing;
use crate::base::{Error, Result};
use crate::config::Section;

const DEFAULT_MAX_SIZE: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::formats) enum ValueCompression {
    Gzip,
    Zstd,
}

impl ValueCompression {
    /// Returns the codec whose magic number `value` begins with.
    pub fn of(value: &[u8]) -> Option<Self> {
        match value {
            [0x1f, 0x8b, 0x08, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Returns the codecs that `parse.compression` selects.
    pub fn selected(parse: &Section) -> Result<&'static [Self]> {
        let choices: [(&str, &[Self]); 4] = [
            ("none", &[]),
            ("gzip", &[Self::Gzip]),
            ("zstd", &[Self::Zstd]),
            ("auto", &[Self::Gzip, Self::Zstd]),
        ];
        Ok(parse.choice("compression", &choices)?.unwrap_or_default())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        }
    }

    /// Returns the first `limit` bytes that `value` unpacks to.
    fn unpack(self, value: &[u8], limit: u64) -> io::Result<Vec<u8>> {
        let mut unpacked = Vec::new();
        match self {
            Self::Gzip => MultiGzDecoder::new(value).take(limit).read_to_end(&mut unpacked)?,
            Self::Zstd => {
                zstd::Decoder::with_buffer(value)?.take(limit).read_to_end(&mut unpacked)?
            }
        };
        // Records keep this buffer, and only their lengths are charged to the partition's memory.
        unpacked.shrink_to_fit();
        Ok(unpacked)
    }

    fn pack(self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(bytes)?;
                encoder.finish()
            }
            Self::Zstd => zstd::encode_all(bytes, zstd::DEFAULT_COMPRESSION_LEVEL),
        }
    }
}

/// `parse.compression` and `parse.max_unpacked_size`.
pub(super) struct Compression {
    codecs: &'static [ValueCompression],
    max_size: u64,
}

impl Compression {
    /// Returns `None` if the section's values are not compressed.
    pub fn from_section(parse: &Section) -> Result<Option<Self>> {
        let codecs = ValueCompression::selected(parse)?;
        let max_size = parse.size("max_unpacked_size")?.unwrap_or(DEFAULT_MAX_SIZE);
        Ok((!codecs.is_empty()).then_some(Self { codecs, max_size }))
    }
}

impl Packing for Compression {
    fn unpack(&self, value: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(codec) = ValueCompression::of(value).filter(|codec| self.codecs.contains(codec))
        else {
            return Ok(None);
        };
        let unpacked = codec.unpack(value, self.max_size.saturating_add(1)).map_err(|error| {
            Error::reject(format!("the value is not valid {}: {error}", codec.name()))
        })?;
        if unpacked.len() as u64 > self.max_size {
            return Err(Error::reject(format!(
                "the value unpacks to more than {} bytes, which is `parse.max_unpacked_size`",
                self.max_size
            )));
        }
        Ok(Some(unpacked))
    }

    fn pack(&self, original: &[u8], redacted: Vec<u8>) -> Option<Vec<u8>> {
        ValueCompression::of(original)?.pack(&redacted).ok()
    }

    fn is_binary(&self) -> bool {
        true
    }
}
