//! The file sink's JSON lines format: one record on each line, in a file that may be compressed as a
//! whole. The sink's record encoder has already made the lines, so the file encoder only compresses
//! them. Audits, repairs and the test driver use `Compression` to read files back.

use std::io::{self, Read, Write};

use async_trait::async_trait;
use bytes::Bytes;
use flate2::write::GzEncoder;

use super::contents::read_through;
use super::format::{FileEncoder, FileFormat, FileSummary, OutputFormat};
use crate::base::Result;
use crate::config::Section;
use crate::stores::Store;

/// The settings that only formats with a schema take.
const SCHEMA_KEYS: [&str; 3] = ["schema", "on_unknown_field", "types"];

/// `format = "jsonl"`.
pub(super) struct JsonLinesFormat;

#[async_trait]
impl OutputFormat for JsonLinesFormat {
    fn extension(&self) -> &'static str {
        Compression::None.extension()
    }

    fn configure(&self, settings: &Section, _url: &str, _path: &str) -> Result<FileFormat> {
        if let Some(key) = SCHEMA_KEYS.into_iter().find(|key| settings.has(key)) {
            let why = "is not for JSON lines; set `format` to \"parquet\" or \"avro\"";
            return Err(settings.error(key, why));
        }
        let choices =
            [("none", Compression::None), ("gzip", Compression::Gzip), ("zstd", Compression::Zstd)];
        let compression = settings.choice("compression", &choices)?.unwrap_or(Compression::None);
        Ok(FileFormat::Lines(compression))
    }

    async fn summarize(
        &self,
        store: &dyn Store,
        path: &str,
        _size: u64,
    ) -> Result<io::Result<FileSummary>> {
        let mut records = 0;
        let count_lines = |text: &[u8]| records += memchr::memchr_iter(b'\n', text).count() as u64;
        let crc32 = read_through(store, path, Compression::of_file(path), count_lines).await?;
        Ok(crc32.map(|crc32| FileSummary { crc32, records }))
    }
}

/// How a whole file is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// The whole extension of a file of JSON lines with this compression.
    pub fn extension(self) -> &'static str {
        match self {
            Self::None => "jsonl",
            Self::Gzip => "jsonl.gz",
            Self::Zstd => "jsonl.zst",
        }
    }

    /// Returns the compression of a published file, judging by its name. Files of the other formats
    /// are never compressed as a whole.
    pub fn of_file(name: &str) -> Self {
        let matches_name = |compression: &Self| name.ends_with(compression.extension());
        [Self::Gzip, Self::Zstd].into_iter().find(matches_name).unwrap_or(Self::None)
    }

    /// An estimate of the bytes of memory that a running compressor uses.
    pub fn memory(self) -> usize {
        match self {
            Self::None => 0,
            Self::Gzip => 512 << 10,
            Self::Zstd => 2 << 20,
        }
    }

    /// Returns a reader of the text in the bytes of a whole file.
    pub fn reader(self, file: &[u8]) -> io::Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::None => Box::new(file),
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Self::Zstd => Box::new(zstd::Decoder::new(file)?),
        })
    }

    /// Returns a writer that takes a file's bytes, and writes their text to `out`.
    pub(super) fn decompressor<'a>(
        self,
        out: impl Write + Send + 'a,
    ) -> io::Result<Box<dyn Write + Send + 'a>> {
        Ok(match self {
            Self::None => Box::new(out),
            Self::Gzip => Box::new(flate2::write::MultiGzDecoder::new(out)),
            Self::Zstd => Box::new(zstd::stream::write::Decoder::new(out)?),
        })
    }
}

/// The encoder of one file of JSON lines. The compressor is created with the first lines, so that a
/// file takes no memory for it until then.
pub(super) enum JsonLinesFile {
    /// No compressor is running: no lines have come yet, or the file is not compressed.
    Idle(Compression),
    Gzip(GzEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl JsonLinesFile {
    pub fn new(compression: Compression) -> Self {
        Self::Idle(compression)
    }

    /// Creates the compressor, if the file needs one and has none yet.
    fn start_compressor(&mut self) -> Result<()> {
        match self {
            Self::Idle(Compression::Gzip) => {
                *self = Self::Gzip(GzEncoder::new(Vec::new(), Default::default()));
            }
            Self::Idle(Compression::Zstd) => {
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

impl FileEncoder for JsonLinesFile {
    /// Flushes the compressor each time, so that the writer knows the file's size.
    fn encode(&mut self, lines: Vec<u8>) -> Result<Bytes> {
        self.start_compressor()?;
        let bytes = match self {
            Self::Idle(_) => lines,
            Self::Gzip(gzip) => {
                gzip.write_all(&lines)?;
                gzip.flush()?;
                std::mem::take(gzip.get_mut())
            }
            Self::Zstd(zstd) => {
                zstd.write_all(&lines)?;
                zstd.flush()?;
                std::mem::take(zstd.get_mut())
            }
        };
        Ok(bytes.into())
    }

    fn finish(&mut self, lines: Vec<u8>) -> Result<Bytes> {
        self.start_compressor()?;
        let bytes = match std::mem::replace(self, Self::Idle(Compression::None)) {
            Self::Idle(_) => lines,
            Self::Gzip(mut gzip) => {
                gzip.write_all(&lines)?;
                gzip.finish()?
            }
            Self::Zstd(mut zstd) => {
                zstd.write_all(&lines)?;
                zstd.finish()?
            }
        };
        Ok(bytes.into())
    }
}
