//! The Parquet format. Rows arrive in Avro's encoding, and are converted to Arrow arrays for the
//! `parquet` crate's writer. Without the cargo feature `parquet`, the format is listed but refused.
//!
//! - `file`: the encoder of one file.
//! - `arrays`: converts rows to Arrow arrays.
//! - `footer`: reads the number of rows from a published file.

#[cfg(feature = "parquet")]
mod arrays;
#[cfg(feature = "parquet")]
mod file;
mod footer;

use std::io;
use std::sync::Arc;

use async_trait::async_trait;

use super::contents::read_through;
use super::format::{FileEncoder, FileFormat, FileSummary, OutputFormat};
use super::jsonl::Compression;
use super::rows::columns::{CellCounter, TypeMapping, columns};
use super::rows::file_schema::FileSchema;
use super::rows::{Codec, RowFiles, RowFormat};
use crate::base::{Result, needs_feature};
use crate::config::Section;
use crate::records::avro::{Absent, AvroResult, Schema};
use crate::stores::Store;

/// `format = "parquet"`.
pub(super) struct ParquetFormat;

#[async_trait]
impl OutputFormat for ParquetFormat {
    fn extension(&self) -> &'static str {
        "parquet"
    }

    fn configure(&self, settings: &Section, url: &str, path: &str) -> Result<FileFormat> {
        needs_feature("parquet", cfg!(feature = "parquet"))
            .map_err(|why| settings.error("format", format!("cannot be parquet; {why}")))?;
        RowFiles::configure(&ParquetFormat, settings, url, path)
    }

    async fn summarize(
        &self,
        store: &dyn Store,
        path: &str,
        size: u64,
    ) -> Result<io::Result<FileSummary>> {
        let crc32 = read_through(store, path, Compression::None, |_| {}).await?;
        let records = footer::count_rows(store, path, size).await?;
        Ok(crc32.and_then(|crc32| Ok(FileSummary { crc32, records: records? })))
    }
}

impl RowFormat for ParquetFormat {
    fn check(&self, schema: &Schema) -> AvroResult<()> {
        columns(schema, TypeMapping::Portable).map(drop)
    }

    fn absent(&self) -> Absent {
        Absent::Null
    }

    fn cell_counter(&self, schema: &Arc<Schema>) -> AvroResult<Option<CellCounter>> {
        CellCounter::of(schema).map(Some)
    }

    fn is_read_with_avro_schema(&self) -> bool {
        false
    }

    fn sql_name(&self) -> &'static str {
        "PARQUET"
    }

    #[cfg(feature = "parquet")]
    fn new_encoder(&self, schema: FileSchema, codec: Codec) -> Box<dyn FileEncoder> {
        Box::new(file::ParquetFile::new(schema, codec))
    }

    #[cfg(not(feature = "parquet"))]
    fn new_encoder(&self, _schema: FileSchema, _codec: Codec) -> Box<dyn FileEncoder> {
        unreachable!("`configure` refuses Parquet in a program that is built without it")
    }
}
