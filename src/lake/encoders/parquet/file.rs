//! The encoder of one Parquet file, whose row groups are as large as memory allows. A row group ends
//! when it is full, when the file ends, or when the sink needs the memory and calls `spill`.
//!
//! The lake's writer drives the encoder through `FileEncoder`. The file's schema may still widen
//! until the first rows are passed to the `parquet` crate, and is fixed from then on.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::{DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT, WriterProperties};

use super::arrays::ColumnBuilder;
use crate::base::Result;
use crate::lake::encoders::format::{BufferedSize, FileEncoder, RowSchema};
use crate::lake::encoders::rows::columns::{CellCounter, TypeMapping, columns};
use crate::lake::encoders::rows::file_schema::FileSchema;
use crate::lake::encoders::rows::{Codec, unwritable_row};
use crate::records::avro::{AvroReader, Schema};

const MAX_ROW_GROUP_SIZE: usize = 128 << 20;
/// About how much memory the writer takes for an empty column. Rows stay in `waiting` until they
/// outweigh the empty columns, so a file with many columns or few rows costs no more than its rows.
const COLUMN_MEMORY: usize = 80 << 10;
/// The memory that zstd adds for each column, from the column's first page on.
const ZSTD_MEMORY: usize = 600 << 10;
/// The memory that the footer takes for each column of each finished row group.
const FOOTER_MEMORY: usize = 1 << 10;
/// The assumed ratio of the size of waiting rows to their size in the file.
const ASSUMED_COMPRESSION_RATIO: usize = 3;

/// The encoder of one Parquet file.
pub(super) struct ParquetFile {
    schema: FileSchema,
    codec: Codec,
    /// Batches of rows (see `rows::framing`) that the `parquet` crate's writer has not been given
    /// yet.
    waiting: Vec<Vec<u8>>,
    /// The number of leaf columns, once it has been counted.
    leaf_count: Option<usize>,
    /// `None` until the first rows are written, and again after the file is finished.
    open: Option<OpenParquetWriter>,
}

/// The writer of a file whose schema is frozen.
struct OpenParquetWriter {
    schema: Arc<Schema>,
    /// The Arrow type of a whole row: a struct of the file's columns.
    row_type: DataType,
    cells: CellCounter,
    /// Writes into a buffer, which is emptied after each write.
    writer: ArrowWriter<Vec<u8>>,
}

impl ParquetFile {
    pub fn new(schema: FileSchema, codec: Codec) -> Self {
        Self { schema, codec, waiting: Vec::new(), leaf_count: None, open: None }
    }

    /// Freezes the file's schema, and creates the writer.
    fn open_writer(&mut self) -> Result<OpenParquetWriter> {
        let schema = self.schema.freeze()?;
        let fields = self.schema.columns(&schema).map_err(unwritable_row)?;
        // The schema may have grown since its columns were counted.
        self.leaf_count = Some(count_leaves(&DataType::Struct(fields.clone())));
        let compression = match self.codec {
            Codec::None => Compression::UNCOMPRESSED,
            Codec::Snappy => Compression::SNAPPY,
            Codec::Gzip => Compression::GZIP(Default::default()),
            Codec::Zstd => Compression::ZSTD(Default::default()),
        };
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_max_row_group_bytes(Some(MAX_ROW_GROUP_SIZE));
        // Parquet's own types describe the columns fully. Without Arrow's metadata, readers that
        // know Arrow see the same types as all others.
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let arrow_schema = arrow_schema::Schema::new(fields.clone()).into();
        let writer = ArrowWriter::try_new_with_options(Vec::new(), arrow_schema, options)
            .map_err(unwritable_row)?;
        let cells = CellCounter::of(&schema).map_err(unwritable_row)?;
        Ok(OpenParquetWriter { schema, row_type: DataType::Struct(fields), cells, writer })
    }

    /// Passes the waiting rows to the writer, calls `then` on the writer, and returns the bytes of
    /// the file that are ready after that.
    fn write_waiting(
        &mut self,
        then: fn(&mut ArrowWriter<Vec<u8>>) -> parquet::errors::Result<()>,
    ) -> Result<Bytes> {
        let open = match self.open.take() {
            Some(open) => open,
            None => self.open_writer()?,
        };
        let OpenParquetWriter { schema, row_type, cells, writer } = self.open.insert(open);
        let mut write_batch = |builder: ColumnBuilder| {
            let array = builder.finish().map_err(unwritable_row)?;
            writer.write(&RecordBatch::from(array.as_struct())).map_err(unwritable_row)
        };
        for rows in self.waiting.drain(..) {
            let mut builder = ColumnBuilder::new(row_type);
            let mut filled_cells = 0;
            self.schema.for_each_row(&rows, |row| {
                if filled_cells > CellCounter::MAX_PER_BATCH {
                    write_batch(std::mem::replace(&mut builder, ColumnBuilder::new(row_type)))?;
                    filled_cells = 0;
                }
                filled_cells += cells.upper_bound(row);
                builder.read(schema, schema.root, &mut AvroReader(row)).map_err(unwritable_row)
            })?;
            write_batch(builder)?;
        }
        then(writer).map_err(unwritable_row)?;
        Ok(std::mem::take(writer.inner_mut()).into())
    }

    fn add_waiting(&mut self, rows: Vec<u8>) {
        if !rows.is_empty() {
            self.waiting.push(rows);
        }
    }

    fn waiting_bytes(&self) -> usize {
        self.waiting.iter().map(Vec::len).sum()
    }

    fn leaf_count(&mut self) -> Result<usize> {
        if let Some(count) = self.leaf_count {
            return Ok(count);
        }
        let schema = self.schema.current()?;
        let fields = columns(&schema, TypeMapping::Portable).map_err(unwritable_row)?;
        let count = count_leaves(&DataType::Struct(fields));
        self.leaf_count = Some(count);
        Ok(count)
    }
}

/// Returns how many Parquet columns a value of this type takes.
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
    fn admit(&mut self, schema: &RowSchema, line: &[u8]) -> bool {
        self.schema.admit(schema, line)
    }

    fn encode(&mut self, mut rows: Vec<u8>) -> Result<Bytes> {
        let has_open_row_group =
            self.open.as_ref().is_some_and(|open| open.writer.in_progress_rows() > 0);
        let should_wait = !has_open_row_group
            && self.waiting_bytes() + rows.len() < self.leaf_count()? * COLUMN_MEMORY;
        if should_wait {
            rows.shrink_to_fit();
            self.add_waiting(rows);
            return Ok(Bytes::new());
        }
        self.add_waiting(rows);
        self.write_waiting(|_| Ok(()))
    }

    fn spill(&mut self) -> Result<Bytes> {
        self.write_waiting(ArrowWriter::flush)
    }

    fn finish(&mut self, rows: Vec<u8>) -> Result<Bytes> {
        self.add_waiting(rows);
        let rest = self.write_waiting(|writer| writer.finish().map(drop));
        self.open = None;
        rest
    }

    fn buffered(&self) -> BufferedSize {
        let waiting = self.waiting_bytes();
        let mut buffered =
            BufferedSize { size: (waiting / ASSUMED_COMPRESSION_RATIO) as u64, memory: waiting };
        if let Some(OpenParquetWriter { writer, .. }) = &self.open {
            let has_pages = writer.in_progress_rows() >= DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT;
            let zstd = if has_pages && self.codec == Codec::Zstd { ZSTD_MEMORY } else { 0 };
            let footer = writer.flushed_row_groups().len() * FOOTER_MEMORY;
            let leaf_count = self.leaf_count.unwrap_or_default();
            buffered.size += writer.in_progress_size() as u64;
            buffered.memory += writer.memory_size() + leaf_count * (zstd + footer);
        }
        buffered
    }
}
