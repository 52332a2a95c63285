//! [`Notebook`]: durable storage for a user's spout.
//!
//! `connectors::custom_spout` gives each `Spout` or `QueueSpout` a folder under `worker.storage`.
//! Each note is one file in it, named after the note's number. A note is never overwritten.
//!
//! The built-in file spouts keep their journals in a notebook. `custom_spout::storage` uses further
//! notebooks for a spout's offsets, changelogs and job log.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::base::Result;
use crate::stores::Store;

/// Durable, numbered notes that a spout keeps under `worker.storage`. For example, a spout can
/// record which file each range of its offsets came from.
///
/// Get it from [`Context::notebook`](crate::Context::notebook).
#[derive(Clone)]
pub struct Notebook {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) folder: String,
}

impl Notebook {
    pub(crate) fn path(&self, number: i64) -> String {
        format!("{}/{number:020}", self.folder)
    }

    /// Returns the numbers of all notes.
    pub async fn numbers(&self) -> Result<BTreeSet<i64>> {
        let names = self.store.list(&self.folder).await?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Returns the note with this number, if it exists.
    pub async fn read(&self, number: i64) -> Result<Option<Vec<u8>>> {
        Ok(self.store.read(&self.path(number)).await?.map(Vec::from))
    }

    /// Stores a note atomically and durably. Returns false, and changes nothing, if the number is
    /// already taken. After an error, the note may or may not have been stored.
    pub async fn create(&self, number: i64, note: impl Into<Vec<u8>>) -> Result<bool> {
        self.store.create(&self.path(number), note.into().into()).await
    }

    /// Deletes the notes whose numbers are below `end`, and returns the numbers of the remaining
    /// notes.
    pub async fn delete_below(&self, end: i64) -> Result<BTreeSet<i64>> {
        let mut numbers = self.numbers().await?;
        let rest = numbers.split_off(&end);
        for number in numbers {
            self.store.delete(&self.path(number)).await?;
        }
        Ok(rest)
    }
}
