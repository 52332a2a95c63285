//! The columns of one file whose rows are JSON text. Until the file begins to be written, it takes any
//! such row and only collects a sample. After that its columns are fixed. `FileSchema` drives this.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{InferredColumns, RowShape, Sample};
use crate::base::Result;
use crate::lake::encoders::rows::unwritable_row;
use crate::records::json::JsonField;

/// The most shapes that a file remembers. Objects that are used as maps have a new shape in each record.
const MAX_SHAPES: usize = 1024;

/// The state of inference for one file.
#[derive(Default)]
pub(crate) struct InferredFile {
    /// The rows that were admitted before `columns` was set.
    pub sample: Sample,
    /// Set when the file begins to be written.
    columns: Option<Arc<InferredColumns>>,
    /// The fingerprints of some shapes that the file is known to take.
    admitted: BTreeSet<u128>,
    /// The buffer for one converted row.
    scratch: Vec<u8>,
}

impl InferredFile {
    /// Returns whether the file takes `row`, and so all rows of its shape.
    pub fn admit(&mut self, shape: &RowShape, row: &[u8]) -> bool {
        if self.admitted.contains(&shape.fingerprint) {
            return true;
        }
        let Ok(record) = simdutf8::basic::from_utf8(row).map(JsonField) else { return false };
        match &self.columns {
            None => self.sample.add(record, shape),
            Some(columns) => {
                let lacks_extra = !columns.0.has_extra && columns.may_overflow(shape.sparse_values);
                self.scratch.clear();
                if lacks_extra || !columns.fits(record, &mut self.scratch) {
                    return false;
                }
            }
        }
        if self.admitted.len() == MAX_SHAPES {
            self.admitted.clear();
        }
        self.admitted.insert(shape.fingerprint);
        true
    }

    /// Fixes the file's columns, which must have grown for its sample.
    pub fn freeze(&mut self, columns: Arc<InferredColumns>) {
        self.columns = Some(columns);
        self.sample = Sample::default();
    }

    /// Converts an admitted row to Avro, with the file's columns.
    pub fn convert(&mut self, row: &[u8]) -> Result<&[u8]> {
        let record = JsonField(simdutf8::basic::from_utf8(row).map_err(unwritable_row)?);
        self.scratch.clear();
        let written = self.columns.as_ref().and_then(|all| all.write(record, &mut self.scratch));
        written.ok_or_else(|| unwritable_row("its file lacks a column"))?;
        Ok(&self.scratch)
    }
}
