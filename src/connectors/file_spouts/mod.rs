//! The spouts that read lines from files: [`LogSpout`] follows growing log files, and
//! [`UploadSpout`] reads finished files from a folder. Both run as custom spouts with one
//! partition.
//!
//! **Guarantee.** An offset always refers to the same line, as in Kafka, so file sinks and state
//! behind these spouts are exactly once. To achieve that, each new run of lines, a [`FilePiece`], is
//! given a range of offsets and recorded in a journal before any of its lines is emitted. Unlike
//! Kafka, the journal does not hold the lines: if a file is deleted or changed before they are read,
//! they are skipped, with an error in the log.
//!
//! - `logs` and `uploads` each implement [`FileSource`], which finds and opens pieces.
//! - `spout` implements `Spout` over any `FileSource`.
//! - `journal` stores which offsets belong to which piece.
//! - `line_reader` splits a piece into lines.
//! - `keys` declares the settings.

mod journal;
pub(crate) mod keys;
mod line_reader;
mod logs;
mod spout;
mod uploads;

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

pub use logs::LogSpout;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use uploads::UploadSpout;

use self::line_reader::LineReader;
use crate::api::Context;
use crate::base::Result;

/// Finds new pieces of files, and opens them. Its methods may block.
trait FileSource: Send + 'static {
    /// The record of what has been found so far. The journal stores it with each page.
    type Memory: Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync;
    /// Locates a piece within its file.
    type Location: Clone + Serialize + DeserializeOwned + Send + Sync;

    /// The format version of the journal's pages.
    const VERSION: u32;

    /// The interval between searches for new lines.
    fn poll(&self) -> Duration;
    /// Finds the pieces that `memory` does not cover yet, and adds them to `memory`.
    fn find_new_pieces(
        &mut self,
        memory: &mut Self::Memory,
        context: &Context,
    ) -> Result<NewPieces<Self::Location>>;
    /// Opens a piece. Returns `None` if its file was deleted or its content has changed.
    fn open(&mut self, piece: &FilePiece<Self::Location>) -> Result<Option<LineReader>>;
}

/// The result of one search for new lines.
struct NewPieces<Location> {
    pieces: Vec<FilePiece<Location>>,
    more: MoreToFind,
}

/// Whether there is more to find, beyond the pieces that a search has returned.
#[derive(Clone, Copy, PartialEq)]
enum MoreToFind {
    Nothing,
    /// Some files are not ready yet.
    Soon,
    /// The search stopped at a size limit, so the next search should start at once.
    Now,
}

/// A run of consecutive lines of one file. It is stored in the journal.
#[derive(Clone, Serialize, Deserialize)]
struct FilePiece<Location> {
    file: String,
    /// The number of offsets reserved for the piece, which is at least its number of lines.
    span: i64,
    #[serde(flatten)]
    location: Location,
}

/// Returns a file's modification time in milliseconds since the epoch.
fn modified_ms(metadata: &std::fs::Metadata) -> i64 {
    metadata.mtime() * 1000 + metadata.mtime_nsec() / 1_000_000
}
