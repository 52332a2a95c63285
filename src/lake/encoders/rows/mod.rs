//! What the formats with a schema share. Parquet and Avro each implement [`RowFormat`].
//!
//! The sink's record encoder turns every record into a row: its Avro encoding, in a small frame.
//! Rows of several schema versions may then go into one file, whose encoder translates them. The row
//! of a record that has no Avro schema is its JSON text.
//!
//! - `framing`: the frame around a row.
//! - `file_schema`: chooses a file's schema, and translates rows into it.
//! - `columns`: maps Avro types to column types.
//! - `inferred`: infers the columns for rows of JSON text.
//! - `names`: keeps each column's name and type stable over a table's Parquet files, if its types are
//!   portable.
//! - `registry`: stores those names and types under `_columns`, where all workers see them.
//! - `json_file`: writes rows as JSON, for the test driver.

pub(crate) mod columns;
pub(super) mod file_schema;
pub(crate) mod framing;
pub(crate) mod inferred;
mod json_file;
pub(crate) mod names;
mod registry;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use self::columns::{CellCounter, TypeMapping};
use self::file_schema::FileSchema;
use self::json_file::JsonRowsFile;
use self::registry::ColumnRegistry;
use super::format::{FileEncoder, FileFormat, OutputFormat, PastFiles};
use crate::base::{Error, Result};
use crate::config::Section;
use crate::records::avro::{Absent, AvroResult, Schema};
use crate::stores::OpenStore;

/// An output format whose files each have one schema.
pub(crate) trait RowFormat: OutputFormat {
    /// Checks that the format's files can hold any record of `schema`.
    fn check(&self, schema: &Schema) -> AvroResult<()>;

    /// The value that a row gets for a field of the file's schema that the row's own schema lacks.
    fn absent(&self) -> Absent;

    /// For a columnar format, returns the counter with which the sink rejects a row that would fill
    /// too many cells.
    fn cell_counter(&self, schema: &Arc<Schema>) -> AvroResult<Option<CellCounter>>;

    /// Whether query engines read the files with an Avro schema, which a table's DDL must then give.
    fn is_read_with_avro_schema(&self) -> bool;

    /// The format's name in `CREATE TABLE` statements.
    fn sql_name(&self) -> &'static str;

    /// Returns the encoder for a new file.
    fn new_encoder(&self, schema: FileSchema, codec: Codec) -> Box<dyn FileEncoder>;
}

/// How the blocks or pages inside a file are compressed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Codec {
    None,
    Snappy,
    Gzip,
    Zstd,
}

/// A [`RowFormat`] with one sink's settings, and the state that all files of that sink share.
pub(crate) struct RowFiles {
    pub format: &'static dyn RowFormat,
    pub registry: ColumnRegistry,
    /// `None` in the test driver, where rows are written as lines of JSON instead.
    codec: Option<Codec>,
    /// For each topic, the widest schemas seen so far. Each covers a set of compatible versions. A
    /// new file starts with such a schema, so that a rare version does not end file after file early.
    widest: Mutex<BTreeMap<String, Vec<Arc<Schema>>>>,
}

impl RowFiles {
    fn new(format: &'static dyn RowFormat, codec: Option<Codec>, registry: ColumnRegistry) -> Self {
        Self { format, registry, codec, widest: Mutex::default() }
    }

    /// Reads the settings that all row formats take. `url` and `path` are the sink's.
    pub(super) fn configure(
        format: &'static dyn RowFormat,
        settings: &Section,
        url: &str,
        path: &str,
    ) -> Result<FileFormat> {
        let codecs = [
            ("snappy", Codec::Snappy),
            ("zstd", Codec::Zstd),
            ("gzip", Codec::Gzip),
            ("none", Codec::None),
        ];
        let codec = settings.choice("compression", &codecs)?.unwrap_or(Codec::Snappy);

        let mappings = [("portable", TypeMapping::Portable), ("declared", TypeMapping::Declared)];
        let types = settings.choice("types", &mappings)?;

        let registry = ColumnRegistry::new(url, path, types);
        Ok(FileFormat::Rows(Arc::new(Self::new(format, Some(codec), registry))))
    }

    /// Returns the encoder for a new file with records of `topic`.
    pub(super) fn new_encoder(self: Arc<Self>, topic: &str) -> Box<dyn FileEncoder> {
        let format = self.format;
        let codec = self.codec;
        let schema = FileSchema::new(self, topic);
        match codec {
            Some(codec) => format.new_encoder(schema, codec),
            None => Box::new(JsonRowsFile::new(schema)),
        }
    }

    /// Returns a variant that writes the same rows as lines of JSON, for tests to read.
    pub fn as_json(&self) -> Arc<Self> {
        Arc::new(Self::new(self.format, None, ColumnRegistry::new("", "", None)))
    }

    /// Reads which columns the topic's files have so far. Call it before any of the topic's records
    /// is encoded.
    pub async fn load_columns(
        &self,
        topic: &str,
        open: &OpenStore,
        ledger: &dyn PastFiles,
    ) -> Result<()> {
        match self.codec {
            Some(_) => self.registry.load(topic, self.format.extension(), open, ledger).await,
            None => Ok(()),
        }
    }

    /// Reads the columns that the topic's table has stored, if any, and writes nothing.
    pub async fn peek_columns(&self, topic: &str, open: &OpenStore) -> Result<()> {
        self.registry.peek(topic, self.format.extension(), open).await
    }

    /// Records the columns of the topic's new files. Call it before those files are committed.
    ///
    /// Fails as `unavailable` if another worker has given one of the columns another type. The files
    /// must then be written again.
    pub async fn save_columns(&self, topic: &str, open: &OpenStore) -> Result<()> {
        self.registry.save(topic, self.format.extension(), open).await
    }
}

/// The error for a row that a file encoder cannot write. The sink's record encoder checks every row
/// while the record can still be rejected, so this error is a bug in the program.
pub(super) fn unwritable_row(error: impl std::fmt::Display) -> Error {
    Error::fatal(format!("a row cannot be written: {error}"))
}
