//! The CSV format: each message holds one or more rows, whose columns the settings name.
//!
//! A row becomes an Avro record, so that typed columns stay typed in Parquet files. Nothing is
//! remembered between messages, since a worker may start at any offset. A header line therefore
//! applies only to the rows of its own message.
//!
//! - [`keys`] declares the settings, and [`settings`] reads them.
//! - [`rows`] splits text into rows and fields.
//! - [`header`] matches the names in a row to the columns, and [`row_roles`] tells header lines from data.
//! - [`column`] converts a field to its column's type, and [`numbers`] reads numbers for it.
//! - [`decoder`] puts these together.
//! - [`files`] splits a CSV file into messages, for local mode and `produce`.

mod column;
mod decoder;
mod files;
mod header;
mod keys;
mod numbers;
mod row_roles;
mod rows;
mod settings;

use std::sync::Arc;

use self::decoder::CsvDecoder;
use self::files::CsvFiles;
pub(super) use self::rows::likely_delimiter;
use self::settings::CsvSettings;
use super::{FormatDecoders, InputFormat};
use crate::base::Result;
use crate::config::Section;
use crate::config::keys::Keys;
use crate::records::file_splitter::FileSplitter;

/// `parse.format = "csv"`.
pub(super) struct CsvInput;

impl InputFormat for CsvInput {
    fn name(&self) -> &'static str {
        "csv"
    }

    fn title(&self) -> &'static str {
        "CSV"
    }

    fn keys(&self) -> &'static [Keys] {
        &[keys::CSV]
    }

    fn identifying_keys(&self) -> &'static [&'static str] {
        &["columns", "types", "delimiter", "header", "decimal_mark"]
    }

    fn decoders(&self, parse: &Section) -> Result<FormatDecoders> {
        Ok(FormatDecoders::of_values(CsvDecoder::new(CsvSettings::from_section(parse)?.into())))
    }

    fn file_splitter(&self, parse: &Section) -> Result<Option<Arc<dyn FileSplitter>>> {
        Ok(Some(Arc::new(CsvFiles(CsvSettings::from_section(parse)?.into()))))
    }
}
