//! Infers the columns of Parquet and Avro files from JSON, for a file sink that has no `schema`.
//!
//! The row of such a record is its JSON text. So the ledger's checksum of a row depends on the record
//! alone, and a repair reproduces it whatever columns the table has gained since. A record gets its
//! columns only when it is written into a file:
//!
//! 1. The sink's record encoder computes the record's [`RowShape`].
//! 2. A new file collects a [`Sample`] of its rows, and looks at only one row of each shape.
//! 3. When the file begins to be written, the table's [`InferredColumns`] grow to hold the sample. The
//!    column registry saves them before the file is committed, and finds conflicts between workers.
//! 4. From then on the file takes only rows that fit those columns. Any other row begins a new file.
//!
//! A column never changes its name or its type, and a value goes only into a column that holds it
//! exactly. So a field may have several columns, of which each row fills one.
//!
//! - `scalars`: the kinds of JSON scalar, and the column types that hold each.
//! - `shape`: the fingerprint of a record's names and kinds.
//! - `sample`: what some records have shown.
//! - `columns`: a table's columns, as they are stored.
//! - `growth`: adds columns for a sample.
//! - `writer`: converts a record to an Avro row with those columns.
//! - `connect_times`: rewrites the declared times that are numbers in the JSON.
//! - `file`: the state of one file.

mod columns;
mod connect_times;
mod file;
#[cfg(test)]
pub(crate) mod fuzz;
mod growth;
mod sample;
mod scalars;
mod shape;
mod writer;

pub(crate) use columns::InferredColumns;
pub(crate) use connect_times::write_with_iso_times;
pub(super) use file::InferredFile;
pub(crate) use sample::Sample;
pub(crate) use shape::{RowShape, ShapeReader};

/// Arrays and objects that lie this deep are stored as JSON text. A top-level field has depth 1.
const MAX_DEPTH: usize = 13;
/// A member whose name has more bytes than this gets no column.
const MAX_NAME_LENGTH: usize = 255;

/// Returns how many of the members of an object at `depth` can have columns.
fn max_fields(depth: usize) -> usize {
    if depth == 0 { 1000 } else { 500 }
}
