//! Parquet and Avro files. Until it is packed, a row is its schema's fingerprint, its length and
//! its Avro.

#[cfg(feature = "parquet")]
mod arrays;
pub(crate) mod avro_file;
pub(crate) mod columns;
mod names;
#[cfg(feature = "parquet")]
pub(crate) mod parquet_file;
mod tables;
mod versions;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use self::avro_file::AvroFile;
pub(crate) use self::avro_file::BlockCounter;
pub(crate) use self::columns::{Cells, MOST_DIGITS, Types, columns};
pub(crate) use self::names::{ColumnNames, partition_columns};
#[cfg(feature = "parquet")]
use self::parquet_file::ParquetFile;
#[cfg(feature = "parquet")]
pub(crate) use self::parquet_file::count_parquet_rows;
pub(crate) use self::tables::Tables;
use self::versions::Versions;
use crate::base::{Error, Result};
use crate::lake::encoders::format::{FileEncoder, PastFiles, RowFormat, RowSchema};
use crate::records::avro::{
    Absent, AvroReader, AvroResult, BytesAs, Schema, SchemaMismatch, ToJson,
};
use crate::stores::OpenStore;

pub(crate) const HEAD: usize = 12;
/// Arrow's offsets have 32 bits, and a value may grow as text.
const LARGEST_ROW: usize = 256 << 20;

/// Gives where it starts.
pub(crate) fn begin_row(out: &mut Vec<u8>) -> usize {
    out.extend_from_slice(&[0; HEAD]);
    out.len() - HEAD
}

pub(crate) fn end_row(row: &mut [u8], fingerprint: u64) -> AvroResult<()> {
    let length = row.len() - HEAD;
    row[..8].copy_from_slice(&fingerprint.to_le_bytes());
    row[8..HEAD].copy_from_slice(&(length as u32).to_le_bytes());
    if length > LARGEST_ROW { Err(SchemaMismatch::new("is over 256 MiB")) } else { Ok(()) }
}

fn split_rows(mut rows: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let (fingerprint, rest) = rows.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (row, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        rows = rest;
        Some((u64::from_le_bytes(*fingerprint), row))
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Container {
    Parquet,
    Avro,
}

impl Container {
    /// That files of this kind can hold any record of a schema.
    pub fn check(self, schema: &Schema) -> AvroResult<()> {
        match (self, schema.improper_name()) {
            (Self::Parquet, _) => columns(schema, Types::Portable).map(drop),
            (Self::Avro, None) => Ok(()),
            (Self::Avro, Some(name)) => {
                Err(SchemaMismatch::new("needs a name of letters, digits and `_` in an Avro file")
                    .within(name))
            }
        }
    }

    pub fn absent(self) -> Absent {
        if self == Self::Parquet { Absent::Null } else { Absent::Default }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Codec {
    None,
    Snappy,
    Gzip,
    Zstd,
}

/// The format of one sink.
pub(crate) struct RowFiles {
    pub container: Container,
    pub tables: Tables,
    /// `None` writes lines of JSON instead.
    codec: Option<Codec>,
    /// By topic, schemas that each hold all the versions of one record that it has had. A file
    /// begins with one of them, so that a rare version does not end a file early again and again.
    widest: Mutex<BTreeMap<String, Vec<Arc<Schema>>>>,
}

impl RowFiles {
    pub fn new(container: Container, codec: Codec, tables: Tables) -> Self {
        Self { container, tables, codec: Some(codec), widest: Mutex::default() }
    }
}

#[async_trait]
impl RowFormat for RowFiles {
    fn extension(&self) -> &'static str {
        if self.container == Container::Parquet { "parquet" } else { "avro" }
    }

    fn begin(self: Arc<Self>, topic: &str) -> Box<dyn FileEncoder> {
        let container = self.container;
        let codec = self.codec;
        let versions = Versions::new(self, topic);
        match (container, codec) {
            (_, None) => Box::new(JsonFile(versions)),
            #[cfg(feature = "parquet")]
            (Container::Parquet, Some(codec)) => Box::new(ParquetFile::new(versions, codec)),
            (_, Some(codec)) => Box::new(AvroFile::new(versions, codec)),
        }
    }

    fn as_json(&self) -> Arc<dyn RowFormat> {
        Arc::new(Self {
            container: self.container,
            tables: Tables::new("", "", None),
            codec: None,
            widest: Mutex::default(),
        })
    }

    async fn load_columns(
        &self,
        topic: &str,
        open: &OpenStore,
        ledger: &dyn PastFiles,
    ) -> Result<()> {
        match self.codec {
            Some(_) => self.tables.load(topic, self.extension(), open, ledger).await,
            None => Ok(()),
        }
    }

    async fn save_columns(&self, topic: &str, open: &OpenStore) -> Result<()> {
        self.tables.save(topic, self.extension(), open).await
    }
}

#[cfg(not(feature = "parquet"))]
pub(crate) async fn count_parquet_rows(
    _: &dyn crate::stores::Store,
    path: &str,
    _: u64,
) -> Result<std::io::Result<u64>> {
    Err(Error::fatal(format!(
        "reading {path} needs a program built with the cargo feature `parquet`"
    )))
}

/// Rows were checked before their trees sealed, so this is a fault of the program.
fn unpackable(error: impl std::fmt::Display) -> Error {
    Error::fatal(format!("a row cannot be written: {error}"))
}

/// Each row as its own version has it.
struct JsonFile(Versions);

impl FileEncoder for JsonFile {
    fn admit(&mut self, schema: &RowSchema) -> bool {
        self.0.admit(schema)
    }

    fn pack(&mut self, rows: Vec<u8>) -> Result<Bytes> {
        let mut out = Vec::new();
        for (fingerprint, row) in split_rows(&rows) {
            let schema = &*self.0.translation(fingerprint).map_err(unpackable)?.from;
            let mut json = ToJson { schema, bytes_as: BytesAs::Base64, out: &mut out };
            json.write(schema.root, &mut AvroReader(row)).map_err(unpackable)?;
            out.push(b'\n');
        }
        Ok(out.into())
    }

    fn finish(&mut self, rows: Vec<u8>) -> Result<Bytes> {
        self.pack(rows)
    }
}

#[cfg(test)]
mod tests {
    use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

    use super::*;
    use crate::base::scheduler::seeded::seeds;
    use crate::records::avro::tests::{random_value, random_versions};

    /// A row that failed here would stop its topic for good.
    #[test]
    fn whatever_passes_the_check_is_packed_even_if_it_is_damaged() {
        for seed in seeds(150) {
            let dice = &mut fastrand::Rng::with_seed(seed);
            let container = [Container::Parquet, Container::Avro][seed as usize % 2];
            let versions = random_versions(dice);
            let mut file = Arc::new(RowFiles::new(
                container,
                Codec::Snappy,
                Tables::new(
                    "",
                    "",
                    Some([Types::Portable, Types::Declared][seed as usize / 2 % 2]),
                ),
            ))
            .begin("t");
            assert!(
                versions.iter().all(|version| container.check(version).is_ok()
                    && file.admit(&(version.clone() as _)))
            );
            let mut count = 0;
            let mut rows = Vec::new();
            let mut bytes = Vec::new();
            for version in versions.iter().cycle().take(90) {
                let mut row = Vec::new();
                begin_row(&mut row);
                random_value(version, version.root, dice, 0, &mut row);
                if row.len() > HEAD && dice.bool() {
                    let place = dice.usize(HEAD..row.len());
                    row[place] = dice.u8(..);
                }
                if version
                    .check(&row[HEAD..])
                    .and_then(|()| end_row(&mut row, version.fingerprint))
                    .is_ok()
                {
                    rows.extend(row);
                    count += 1;
                }
                match dice.u8(..20) {
                    0 => bytes.extend(file.pack(std::mem::take(&mut rows)).unwrap()),
                    1 => bytes.extend(file.spill().unwrap()),
                    _ => {}
                }
            }
            bytes.extend(file.finish(rows).unwrap());
            let found = if container == Container::Parquet {
                let batches = ParquetRecordBatchReader::try_new(Bytes::from(bytes), 100).unwrap();
                batches.map(|batch| batch.unwrap().num_rows() as u64).sum()
            } else {
                let mut counter = BlockCounter::default();
                bytes.chunks(37).for_each(|piece| counter.feed(piece));
                counter.finish().unwrap()
            };
            assert_eq!(found, count);
        }
    }
}
