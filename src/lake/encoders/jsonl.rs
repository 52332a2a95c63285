//! Packs lines of text.

use std::io::Write;

use bytes::Bytes;
use flate2::write::GzEncoder;

use crate::base::Result;
use crate::lake::encoders::format::{Compression, FileEncoder};

/// It takes its memory only with its first lines.
pub(crate) enum Compressor {
    Unused(Compression),
    Gzip(GzEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Compressor {
    pub fn new(compression: Compression) -> Self {
        Self::Unused(compression)
    }

    pub fn memory(compression: Compression) -> usize {
        match compression {
            Compression::None => 0,
            Compression::Gzip => 512 << 10,
            Compression::Zstd => 2 << 20,
        }
    }

    fn begin(&mut self) -> Result<()> {
        match self {
            Self::Unused(Compression::Gzip) => {
                *self = Self::Gzip(GzEncoder::new(Vec::new(), Default::default()));
            }
            Self::Unused(Compression::Zstd) => {
                let mut encoder = zstd::Encoder::new(Vec::new(), 0)?;
                encoder.window_log(19)?;
                encoder.include_checksum(true)?;
                *self = Self::Zstd(encoder);
            }
            _ => {}
        }
        Ok(())
    }
}

impl FileEncoder for Compressor {
    /// Flushes too, so that the file's size is known.
    fn pack(&mut self, lines: Vec<u8>) -> Result<Bytes> {
        self.begin()?;
        Ok(Bytes::from(match self {
            Self::Unused(_) => lines,
            Self::Gzip(gzip) => {
                gzip.write_all(&lines).and_then(|()| gzip.flush())?;
                std::mem::take(gzip.get_mut())
            }
            Self::Zstd(zstd) => {
                zstd.write_all(&lines).and_then(|()| zstd.flush())?;
                std::mem::take(zstd.get_mut())
            }
        }))
    }

    fn finish(&mut self, lines: Vec<u8>) -> Result<Bytes> {
        self.begin()?;
        Ok(Bytes::from(match std::mem::replace(self, Self::Unused(Compression::None)) {
            Self::Unused(_) => lines,
            Self::Gzip(mut gzip) => gzip.write_all(&lines).and_then(|()| gzip.finish())?,
            Self::Zstd(mut zstd) => zstd.write_all(&lines).and_then(|()| zstd.finish())?,
        }))
    }
}
