//! The durable mapping from offsets to pieces of files, which `spout` writes before it emits a line.
//! The journal is a series of numbered pages in the spout's [`Notebook`], a folder in
//! `worker.storage`. Each page lists the next pieces, which are runs of lines, and holds all that the
//! source remembers about its files. So pages below the committed offset can be deleted, except the
//! newest. A page is never overwritten, so an offset keeps its line after a restart or a failover.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FilePiece, FileSource};
use crate::api::Notebook;
use crate::base::{Error, Result, versioned};

/// One page of the journal, as it is stored.
#[derive(Serialize, Deserialize)]
struct JournalPage<Location, Memory> {
    version: u32,
    /// The first offset of the first piece. The other pieces follow without gaps.
    first: i64,
    /// The timestamp of the page's messages, in milliseconds.
    time: i64,
    pieces: Vec<FilePiece<Location>>,
    /// The source's memory after it found these pieces.
    memory: Memory,
}

/// A piece, with its first offset and the timestamp of its messages.
pub(super) struct JournalEntry<Location> {
    pub first: i64,
    pub time: i64,
    pub piece: FilePiece<Location>,
}

/// The pages that are still needed, in memory.
pub(super) struct Journal<S: FileSource> {
    notebook: Notebook,
    entries: Vec<Arc<JournalEntry<S::Location>>>,
    /// For each page number, the offset after the page's last piece.
    ends: BTreeMap<i64, i64>,
    pub memory: S::Memory,
}

impl<S: FileSource> Journal<S> {
    pub async fn load(notebook: &Notebook) -> Result<Self> {
        let mut journal = Self {
            notebook: notebook.clone(),
            entries: Vec::new(),
            ends: BTreeMap::new(),
            memory: S::Memory::default(),
        };
        for number in notebook.numbers().await? {
            let page = notebook.read(number).await?.ok_or_else(|| {
                Error::unavailable("the spout's journal was trimmed while it was being read")
            })?;
            let page = versioned::decode(&page, "version", S::VERSION).map_err(|why| {
                let repair = "Restore it, or if it is of another kind of spout, rename this one";
                why.explain(format!("`worker.storage`: {}", notebook.path(number)), repair)
            })?;
            journal.apply_page(number, page);
        }
        Ok(journal)
    }

    /// Applies a page that was loaded or just written.
    fn apply_page(&mut self, number: i64, page: JournalPage<S::Location, S::Memory>) {
        // A suspended worker may write a page under an old, trimmed number. The following page does
        // not continue such a page, so the entries before the break are dropped.
        if self
            .ends
            .last_key_value()
            .is_some_and(|(&last, &end)| (last + 1, end) != (number, page.first))
        {
            self.entries.clear();
        }
        let mut first = page.first;
        for piece in page.pieces {
            let span = piece.span;
            self.entries.push(Arc::new(JournalEntry { first, time: page.time, piece }));
            first += span;
        }
        self.ends.insert(number, first);
        self.memory = page.memory;
    }

    /// Returns the entry that contains `offset`, or else the first entry after it.
    pub fn entry_from(&self, offset: i64) -> Option<Arc<JournalEntry<S::Location>>> {
        self.entries
            .get(self.entries.partition_point(|entry| entry.first + entry.piece.span <= offset))
            .cloned()
    }

    /// Writes a page whose offsets start at `offset` or later. Returns false if another worker has
    /// written that page, or a later one, first. The page is applied in memory even then, so the
    /// caller must discard this journal and load it again.
    pub async fn add(
        &mut self,
        offset: i64,
        time: i64,
        pieces: Vec<FilePiece<S::Location>>,
        memory: S::Memory,
    ) -> Result<bool> {
        let (number, first) = self
            .ends
            .last_key_value()
            .map_or((0, offset), |(&last, &end)| (last + 1, end.max(offset)));
        let page = JournalPage { version: S::VERSION, first, time, pieces, memory };
        let is_first = self.notebook.create(number, serde_json::to_vec(&page)?).await?
            && self.notebook.numbers().await?.last() == Some(&number);
        self.apply_page(number, page);
        Ok(is_first)
    }

    /// Drops the entries below `offset`. If whole pages became obsolete, returns the number of the
    /// first page that is still needed.
    pub fn forget_below(&mut self, offset: i64) -> Option<i64> {
        let (&needed, _) =
            self.ends.iter().find(|(_, end)| **end > offset).or(self.ends.last_key_value())?;
        self.entries.retain(|entry| entry.first + entry.piece.span > offset);
        let pages_before = self.ends.len();
        self.ends = self.ends.split_off(&needed);
        (self.ends.len() < pages_before).then_some(needed)
    }
}

/// Checks that a stored page can be decoded and encoded again without loss.
#[cfg(test)]
pub(super) fn check_fixture<S: FileSource>(name: &str) {
    versioned::check_fixture(name, "version", |line| {
        let page: JournalPage<S::Location, S::Memory> =
            versioned::decode(line, "version", S::VERSION)
                .map_err(|why| why.explain(name, "Restore it"))?;
        Ok(serde_json::to_vec(&page)?)
    });
}
