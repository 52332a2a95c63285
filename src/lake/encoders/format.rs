//! The interface between the file sink and its output formats.
//!
//! An [`OutputFormat`] reads a sink's settings into a [`FileFormat`]. From that, the writer gets a
//! [`FileEncoder`] for each file. The writer treats every record as an opaque "line" of bytes: a
//! line of JSON, or a framed Avro row (see `rows::framing`).

use std::any::Any;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::jsonl::{Compression, JsonLinesFile};
use super::rows::RowFiles;
use crate::base::Result;
use crate::config::Section;
use crate::stores::Store;

/// A kind of file that the sink can write, such as Parquet.
#[async_trait]
pub(crate) trait OutputFormat: Sync {
    /// The extension of the format's files, without the dot and without a suffix for compression.
    fn extension(&self) -> &'static str;

    /// Reads the format's settings from a file sink's section. `url` and `path` are the sink's.
    fn configure(&self, settings: &Section, url: &str, path: &str) -> Result<FileFormat>;

    /// Reads a published file of `size` bytes to its end. The outer error is a failure of the store,
    /// and the inner error means that the file is missing or damaged.
    async fn summarize(
        &self,
        store: &dyn Store,
        path: &str,
        size: u64,
    ) -> Result<io::Result<FileSummary>>;
}

/// What an audit compares with the ledger's record of a file.
pub(crate) struct FileSummary {
    /// The checksum of the bytes as they are stored.
    pub crc32: u32,
    pub records: u64,
}

/// An output format together with one sink's settings for it.
#[derive(Clone)]
pub(crate) enum FileFormat {
    /// Lines of JSON, which need no schema.
    Lines(Compression),
    /// Files that each have one schema, such as Parquet and Avro.
    Rows(Arc<RowFiles>),
}

impl FileFormat {
    /// The whole extension of the sink's files, such as `jsonl.gz`.
    pub fn extension(&self) -> &'static str {
        match self {
            Self::Lines(compression) => compression.extension(),
            Self::Rows(files) => files.format.extension(),
        }
    }

    /// How a file of lines is compressed as a whole. Returns `None` for files of rows.
    pub fn line_compression(&self) -> Option<Compression> {
        match self {
            Self::Lines(compression) => Some(*compression),
            Self::Rows(_) => None,
        }
    }

    /// Returns the encoder for a new file with records of `topic`.
    pub fn new_encoder(&self, topic: &str) -> Box<dyn FileEncoder> {
        match self {
            Self::Lines(compression) => Box::new(JsonLinesFile::new(*compression)),
            Self::Rows(files) => files.clone().new_encoder(topic),
        }
    }
}

/// The schema of a row. The writer only passes it on, from the sink's record encoder to
/// [`FileEncoder::admit`], which downcasts it to an Avro schema or to the shape of a JSON record.
pub(crate) type RowSchema = Arc<dyn Any + Send + Sync>;

/// The files that a topic's ledger has published, which may since have been moved away.
#[async_trait]
pub(crate) trait PastFiles: Sync {
    /// Returns whether `is_wanted` accepts the name of any file that was published under `url`.
    async fn has(
        &self,
        url: &str,
        is_wanted: &(dyn for<'n> Fn(&'n str) -> bool + Sync),
    ) -> Result<bool>;
}

/// Turns the lines of one file into the file's bytes.
///
/// An encoder must accept every line that the sink has encoded, once `admit` has accepted the line's
/// schema. By now the engine has finished with the record, so it cannot be rejected any more.
pub(crate) trait FileEncoder: Send {
    /// Returns whether this file can take rows of `schema` from now on. A new file takes any schema.
    /// `line` is one such row.
    fn admit(&mut self, _schema: &RowSchema, _line: &[u8]) -> bool {
        true
    }

    /// Takes whole lines, and returns the next bytes of the file. The encoder may buffer the lines
    /// and return nothing yet.
    fn encode(&mut self, lines: Vec<u8>) -> Result<Bytes>;

    /// Encodes whatever is buffered, to free its memory, and returns those bytes of the file.
    fn spill(&mut self) -> Result<Bytes> {
        Ok(Bytes::new())
    }

    /// Takes the last lines, and returns the rest of the file.
    fn finish(&mut self, lines: Vec<u8>) -> Result<Bytes>;

    fn buffered(&self) -> BufferedSize {
        BufferedSize::default()
    }
}

/// The size of what a [`FileEncoder`] has taken and not yet returned.
#[derive(Clone, Copy, Default)]
pub(crate) struct BufferedSize {
    /// An estimate of the bytes that the buffered lines will add to the file.
    pub size: u64,
    /// The bytes of memory that the encoder uses for them.
    pub memory: usize,
}
