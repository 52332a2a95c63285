//! Seeded tests of the Parquet and Avro encoders, with random schemas and rows.

use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use super::columns::TypeMapping;
use super::framing::{HEADER_SIZE, begin_row, end_row};
use super::registry::ColumnRegistry;
use super::{Codec, RowFiles, RowFormat};
use crate::base::scheduler::seeded::seeds;
use crate::lake::encoders::avro::{AvroFileFormat, BlockCounter};
use crate::lake::encoders::parquet::ParquetFormat;
use crate::records::avro::comparison_tests::{decode, random_record};
use crate::records::avro::tests::{random_value, random_versions};

/// A row that passed the check and then failed to encode would stop its topic for good.
#[test]
fn every_row_that_passes_the_check_is_encoded_even_if_it_is_damaged() {
    for seed in seeds(150) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let is_parquet = seed.is_multiple_of(2);
        let format: &'static dyn RowFormat =
            if is_parquet { &ParquetFormat } else { &AvroFileFormat };
        let types = [TypeMapping::Portable, TypeMapping::Declared][seed as usize / 2 % 2];
        let registry = ColumnRegistry::new("", "", Some(types));
        let files = Arc::new(RowFiles::new(format, Some(Codec::Snappy), registry));
        let mut file = files.new_encoder("t");

        let versions = random_versions(random);
        for version in versions.iter() {
            assert!(format.check(version).is_ok());
            assert!(file.admit(&(version.clone() as _), &[]));
        }

        let mut count = 0;
        let mut rows = Vec::new();
        let mut bytes = Vec::new();
        for version in versions.iter().cycle().take(90) {
            let mut row = Vec::new();
            begin_row(&mut row);
            random_value(version, version.root, random, 0, &mut row);
            if row.len() > HEADER_SIZE && random.bool() {
                let damaged = random.usize(HEADER_SIZE..row.len());
                row[damaged] = random.u8(..);
            }
            let is_valid = version.check(&row[HEADER_SIZE..]).is_ok();
            if is_valid && end_row(&mut row, version.fingerprint).is_ok() {
                rows.extend(row);
                count += 1;
            }
            match random.u8(..20) {
                0 => bytes.extend(file.encode(std::mem::take(&mut rows)).unwrap()),
                1 => bytes.extend(file.spill().unwrap()),
                _ => {}
            }
        }
        bytes.extend(file.finish(rows).unwrap());

        let found = if is_parquet {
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

#[test]
fn apache_avro_reads_the_same_values_from_our_files_with_each_codec() {
    for seed in seeds(100) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let codec = [Codec::None, Codec::Snappy, Codec::Gzip, Codec::Zstd][seed as usize % 4];
        let schema = random_versions(rng).remove(0);
        let registry = ColumnRegistry::new("", "", None);
        let files = Arc::new(RowFiles::new(&AvroFileFormat, Some(codec), registry));
        let mut encoder = files.new_encoder("topic");
        assert!(encoder.admit(&(schema.clone() as _), &[]));

        let mut expected = Vec::new();
        let mut rows = Vec::new();
        let mut file = Vec::new();
        for _ in 0..20 {
            let record = random_record(&schema, rng);
            expected.push(decode(&schema, &record));

            let start = begin_row(&mut rows);
            rows.extend(record);
            end_row(&mut rows[start..], schema.fingerprint).unwrap();
            // End a block at random, so that the file has several.
            if rng.u8(..5) == 0 {
                file.extend(encoder.encode(std::mem::take(&mut rows)).unwrap());
            }
        }
        file.extend(encoder.finish(rows).unwrap());

        let reader = apache_avro::Reader::new(&file[..]).unwrap();
        let found = Vec::from_iter(reader.map(Result::unwrap));
        assert_eq!(found, expected, "seed {seed}");
    }
}
