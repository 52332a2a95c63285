//! Reads the number of rows from the footer of a published Parquet file, for an audit.

use std::io;

use crate::base::Result;
use crate::stores::Store;

/// Returns the number of rows in a file of `size` bytes. The outer error is a failure of the store,
/// and the inner error means that the footer is missing or damaged.
#[cfg(feature = "parquet")]
pub(super) async fn count_rows(
    store: &dyn Store,
    path: &str,
    size: u64,
) -> Result<io::Result<u64>> {
    use parquet::file::metadata::{FooterTail, ParquetMetaDataReader};

    /// A file ends with the length of its metadata and the magic number, four bytes each.
    const TAIL_SIZE: usize = 8;

    let read_last = async |length: usize| {
        store.read_part(path, size.saturating_sub(length as u64), length).await
    };
    let tail = read_last(TAIL_SIZE).await?.unwrap_or_default();
    let length = FooterTail::try_from(&tail[..]).map(|tail| tail.metadata_length());
    let Some(length) = length.ok().filter(|length| (length + TAIL_SIZE) as u64 <= size) else {
        return Ok(Err(io::Error::other("the file has no valid Parquet footer")));
    };

    let footer = read_last(length + TAIL_SIZE).await?.unwrap_or_default();
    let metadata = ParquetMetaDataReader::decode_metadata(&footer[..length.min(footer.len())]);
    Ok(metadata.map(|found| found.file_metadata().num_rows() as u64).map_err(io::Error::other))
}

#[cfg(not(feature = "parquet"))]
pub(super) async fn count_rows(
    _store: &dyn Store,
    path: &str,
    _size: u64,
) -> Result<io::Result<u64>> {
    Err(crate::base::Error::fatal(format!(
        "reading {path} needs a program built with the cargo feature `parquet`"
    )))
}
