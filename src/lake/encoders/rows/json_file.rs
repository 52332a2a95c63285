//! Writes rows as lines of JSON. The test driver puts this encoder in place of Parquet's or Avro's,
//! so that a test can read what a sink has written.

use bytes::Bytes;

use super::file_schema::FileSchema;
use super::framing::{JSON_ROW, split_rows};
use super::unwritable_row;
use crate::base::Result;
use crate::lake::encoders::format::{FileEncoder, RowSchema};
use crate::records::avro::{AvroReader, BytesAs, ToJson};

/// The encoder of one file. Each row keeps the fields of its own schema version.
pub(super) struct JsonRowsFile {
    schema: FileSchema,
}

impl JsonRowsFile {
    pub fn new(schema: FileSchema) -> Self {
        Self { schema }
    }
}

impl FileEncoder for JsonRowsFile {
    fn admit(&mut self, schema: &RowSchema, line: &[u8]) -> bool {
        self.schema.admit(schema, line)
    }

    fn encode(&mut self, rows: Vec<u8>) -> Result<Bytes> {
        let mut out = Vec::new();
        for (fingerprint, row) in split_rows(&rows) {
            if fingerprint == JSON_ROW {
                out.extend(row.iter().filter(|byte| !matches!(byte, b'\n' | b'\r')));
                out.push(b'\n');
                continue;
            }
            let schema = &*self.schema.translation(fingerprint).map_err(unwritable_row)?.from;
            let mut json = ToJson { schema, bytes_as: BytesAs::Base64, out: &mut out };
            json.write(schema.root, &mut AvroReader(row)).map_err(unwritable_row)?;
            out.push(b'\n');
        }
        Ok(out.into())
    }

    fn finish(&mut self, rows: Vec<u8>) -> Result<Bytes> {
        self.encode(rows)
    }
}
