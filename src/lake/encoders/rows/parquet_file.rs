//! One Parquet file, whose row groups are as large as memory allows.

use std::io;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::metadata::{FooterTail, ParquetMetaDataReader};
use parquet::file::properties::{DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT, WriterProperties};

use super::arrays::Column;
use super::columns::Types;
use super::versions::Versions;
use super::{Cells, Codec, columns, unpackable};
use crate::base::Result;
use crate::lake::encoders::format::{BufferedSize, FileEncoder, RowSchema};
use crate::records::avro::{AvroReader, Schema};
use crate::stores::Store;

const LARGEST_ROW_GROUP: usize = 128 << 20;
/// About what an open column takes before it holds anything. Until rows outweigh that, they wait
/// as they are, so that a file with many columns or few rows costs no more than its rows.
const COLUMN_MEMORY: usize = 80 << 10;
/// What zstd adds to that with a column's first page.
const ZSTD_MEMORY: usize = 600 << 10;
/// What the footer keeps of one column in one row group.
const FOOTER_MEMORY: usize = 1 << 10;
/// How much smaller rows are taken to become, before any have.
const SHRINKAGE: usize = 3;

pub(super) struct ParquetFile {
    versions: Versions,
    codec: Codec,
    waiting: Vec<Vec<u8>>,
    /// How many columns it has, once that is known.
    leaves: Option<usize>,
    open: Option<Open>,
}

struct Open {
    schema: Arc<Schema>,
    root: DataType,
    cells: Cells,
    writer: ArrowWriter<Vec<u8>>,
}

impl ParquetFile {
    pub fn new(versions: Versions, codec: Codec) -> Self {
        Self { versions, codec, waiting: Vec::new(), leaves: None, open: None }
    }

    fn begin(&mut self) -> Result<Open> {
        let schema = self.versions.fix()?;
        let fields = self.versions.columns(&schema).map_err(unpackable)?;
        let compression = match self.codec {
            Codec::None => Compression::UNCOMPRESSED,
            Codec::Snappy => Compression::SNAPPY,
            Codec::Gzip => Compression::GZIP(Default::default()),
            Codec::Zstd => Compression::ZSTD(Default::default()),
        };
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_max_row_group_bytes(Some(LARGEST_ROW_GROUP));
        // Parquet's own types say all, and every reader then sees the same.
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let arrow = arrow_schema::Schema::new(fields.clone()).into();
        let writer =
            ArrowWriter::try_new_with_options(Vec::new(), arrow, options).map_err(unpackable)?;
        Ok(Open {
            cells: Cells::of(&schema).map_err(unpackable)?,
            schema,
            root: DataType::Struct(fields),
            writer,
        })
    }

    /// Writes the rows that wait, and then gives the bytes that `then` leaves ready.
    fn write(
        &mut self,
        then: fn(&mut ArrowWriter<Vec<u8>>) -> parquet::errors::Result<()>,
    ) -> Result<Bytes> {
        let open = match self.open.take() {
            Some(open) => open,
            None => self.begin()?,
        };
        let Open { schema, root, cells, writer } = self.open.insert(open);
        let mut write_batch = |column: Column| {
            let batch = RecordBatch::from(column.finish().map_err(unpackable)?.as_struct());
            writer.write(&batch).map_err(unpackable)
        };
        for rows in self.waiting.drain(..) {
            let mut column = Column::new(root);
            let mut filled = 0;
            self.versions.each(&rows, |row| {
                if filled > Cells::MOST {
                    write_batch(std::mem::replace(&mut column, Column::new(root)))?;
                    filled = 0;
                }
                filled += cells.at_most(row);
                column.read(schema, schema.root, &mut AvroReader(row)).map_err(unpackable)
            })?;
            write_batch(column)?;
        }
        then(writer).map_err(unpackable)?;
        Ok(std::mem::take(writer.inner_mut()).into())
    }

    fn waiting_bytes(&self) -> usize {
        self.waiting.iter().map(Vec::len).sum()
    }

    fn leaves(&mut self) -> Result<usize> {
        if self.leaves.is_none() {
            let schema = self.versions.schema()?;
            self.leaves = Some(count_leaves(&DataType::Struct(
                columns(&schema, Types::Portable).map_err(unpackable)?,
            )));
        }
        Ok(self.leaves.unwrap_or_default())
    }
}

fn count_leaves(kind: &DataType) -> usize {
    match kind {
        DataType::Struct(fields) => {
            fields.iter().map(|field| count_leaves(field.data_type())).sum()
        }
        DataType::List(item) | DataType::Map(item, _) => count_leaves(item.data_type()),
        _ => 1,
    }
}

impl FileEncoder for ParquetFile {
    fn admit(&mut self, schema: &RowSchema) -> bool {
        self.versions.admit(schema)
    }

    fn pack(&mut self, mut rows: Vec<u8>) -> Result<Bytes> {
        let is_busy = self.open.as_ref().is_some_and(|open| open.writer.in_progress_rows() > 0);
        let waits = !is_busy && self.waiting_bytes() + rows.len() < self.leaves()? * COLUMN_MEMORY;
        if waits {
            rows.shrink_to_fit();
        }
        self.waiting.extend((!rows.is_empty()).then_some(rows));
        if waits { Ok(Bytes::new()) } else { self.write(|_| Ok(())) }
    }

    fn spill(&mut self) -> Result<Bytes> {
        self.write(ArrowWriter::flush)
    }

    fn finish(&mut self, rows: Vec<u8>) -> Result<Bytes> {
        self.waiting.extend((!rows.is_empty()).then_some(rows));
        let rest = self.write(|writer| writer.finish().map(drop));
        self.open = None;
        rest
    }

    fn held(&self) -> BufferedSize {
        let waiting = self.waiting_bytes();
        let leaves = self.leaves.unwrap_or_default();
        let mut held = BufferedSize { size: (waiting / SHRINKAGE) as u64, memory: waiting };
        if let Some(Open { writer, .. }) = &self.open {
            let has_pages = writer.in_progress_rows() >= DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT;
            let zstd = if has_pages && self.codec == Codec::Zstd { ZSTD_MEMORY } else { 0 };
            held.size += writer.in_progress_size() as u64;
            held.memory += writer.memory_size()
                + leaves * (zstd + writer.flushed_row_groups().len() * FOOTER_MEMORY);
        }
        held
    }
}

/// As the footer of a published file has it.
pub(crate) async fn count_parquet_rows(
    store: &dyn Store,
    path: &str,
    size: u64,
) -> Result<io::Result<u64>> {
    const TAIL: usize = 8;
    let last = async |length: usize| {
        store.read_part(path, size.saturating_sub(length as u64), length).await
    };
    let tail = last(TAIL).await?.unwrap_or_default();
    let length = FooterTail::try_from(&tail[..]).map(|tail| tail.metadata_length());
    let Some(length) = length.ok().filter(|length| (length + TAIL) as u64 <= size) else {
        return Ok(Err(io::Error::other("it does not end as Parquet does")));
    };
    let footer = last(length + TAIL).await?.unwrap_or_default();
    let metadata = ParquetMetaDataReader::decode_metadata(&footer[..length.min(footer.len())]);
    Ok(metadata.map(|found| found.file_metadata().num_rows() as u64).map_err(io::Error::other))
}
