//! The output formats of the file sink. [`FORMATS`] lists them. The sink chooses one through
//! `configure`, and an audit finds a file's format through `format_of_file`.
//!
//! An `OutputFormat` is a kind of file, such as Parquet. A `RowFormat` is one whose files have a
//! schema. A `FileFormat` is an output format together with one sink's settings for it.
//!
//! - `format`: the [`OutputFormat`] trait, and the [`FileEncoder`](format::FileEncoder) that the
//!   writer gets for each file.
//! - `jsonl`, `parquet`, `avro`: one format each.
//! - `rows`: what the formats with a schema (Parquet and Avro) share.
//! - `contents`: reads a file back, for audits and repairs.
//!
//! To add a format, implement [`OutputFormat`] in a new module and add it to [`FORMATS`]. The sink
//! encodes a record either as a line of JSON or as an Avro row, so any format other than JSON lines
//! also implements [`RowFormat`](rows::RowFormat), and builds its files from those rows.

mod avro;
pub(crate) mod contents;
pub(crate) mod format;
pub(crate) mod jsonl;
mod parquet;
pub(crate) mod rows;

use self::avro::AvroFileFormat;
use self::format::{FileFormat, OutputFormat};
use self::jsonl::JsonLinesFormat;
use self::parquet::ParquetFormat;
use crate::base::Result;
use crate::config::Section;

/// Each value of a file sink's `format` setting, with its format.
const FORMATS: [(&str, &dyn OutputFormat); 3] =
    [("jsonl", &JsonLinesFormat), ("parquet", &ParquetFormat), ("avro", &AvroFileFormat)];

/// The names in [`FORMATS`], for the declaration of the `format` key.
pub(crate) const FORMAT_NAMES: [&str; FORMATS.len()] = {
    let mut names = [""; FORMATS.len()];
    let mut index = 0;
    while index < FORMATS.len() {
        names[index] = FORMATS[index].0;
        index += 1;
    }
    names
};

const DEFAULT_FORMAT: &dyn OutputFormat = &JsonLinesFormat;

/// Reads a file sink's `format` and that format's settings. `url` and `path` are the sink's.
pub(crate) fn configure(settings: &Section, url: &str, path: &str) -> Result<FileFormat> {
    let format = settings.choice("format", &FORMATS)?.unwrap_or(DEFAULT_FORMAT);
    format.configure(settings, url, path)
}

/// Returns the format of a published file, judging by its name. A name with no format's extension,
/// such as `part-1.jsonl.gz`, has the default format.
pub(crate) fn format_of_file(path: &str) -> &'static dyn OutputFormat {
    let extension = path.rsplit_once('.').map(|(_, extension)| extension);
    let found = FORMATS.into_iter().find(|(_, format)| Some(format.extension()) == extension);
    found.map_or(DEFAULT_FORMAT, |(_, format)| format)
}
