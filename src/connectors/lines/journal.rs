//! The pages in a spout's notebook. Each lists the pieces that come next, and has the whole memory
//! after them, so the pages before a committed offset can go.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FileSource, Piece};
use crate::api::Notebook;
use crate::base::{Error, Result, versioned};

#[derive(Serialize, Deserialize)]
struct Stored<Place, Memory> {
    version: u32,
    first: i64,
    time: i64,
    pieces: Vec<Piece<Place>>,
    memory: Memory,
}

/// A piece with its first offset, and the time of its messages.
pub(super) struct Entry<Place> {
    pub first: i64,
    pub time: i64,
    pub piece: Piece<Place>,
}

pub(super) struct Journal<S: FileSource> {
    notebook: Notebook,
    entries: Vec<Arc<Entry<S::Place>>>,
    /// By number, the offset that each page ends at.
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
            let page = notebook
                .read(number)
                .await?
                .ok_or_else(|| Error::unavailable("its journal was just trimmed"))?;
            let page = versioned::decode(&page, "version", S::VERSION).map_err(|why| {
                let repair = "Restore it, or if it is of another kind of spout, rename this one";
                why.explain(format!("`worker.storage`: {}", notebook.path(number)), repair)
            })?;
            journal.take(number, page);
        }
        Ok(journal)
    }

    fn take(&mut self, number: i64, page: Stored<S::Place, S::Memory>) {
        // A worker that has slept may leave a page with an old number.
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
            self.entries.push(Arc::new(Entry { first, time: page.time, piece }));
            first += span;
        }
        self.ends.insert(number, first);
        self.memory = page.memory;
    }

    /// The first that has offsets from this one on.
    pub fn entry_from(&self, offset: i64) -> Option<Arc<Entry<S::Place>>> {
        self.entries
            .get(self.entries.partition_point(|entry| entry.first + entry.piece.span <= offset))
            .cloned()
    }

    /// Adds a page whose offsets are not below `offset`. Says whether no other worker was quicker.
    pub async fn add(
        &mut self,
        offset: i64,
        time: i64,
        pieces: Vec<Piece<S::Place>>,
        memory: S::Memory,
    ) -> Result<bool> {
        let (number, first) = self
            .ends
            .last_key_value()
            .map_or((0, offset), |(&last, &end)| (last + 1, end.max(offset)));
        let page = Stored { version: S::VERSION, first, time, pieces, memory };
        let is_first = self.notebook.create(number, serde_json::to_vec(&page)?).await?
            && self.notebook.numbers().await?.last() == Some(&number);
        self.take(number, page);
        Ok(is_first)
    }

    /// Forgets what lies below an offset, and gives the number of the first page that is still needed.
    pub fn forget_below(&mut self, offset: i64) -> Option<i64> {
        let (&needed, _) =
            self.ends.iter().find(|(_, end)| **end > offset).or(self.ends.last_key_value())?;
        self.entries.retain(|entry| entry.first + entry.piece.span > offset);
        let spent = self.ends.len();
        self.ends = self.ends.split_off(&needed);
        (self.ends.len() < spent).then_some(needed)
    }
}

#[cfg(test)]
pub(super) fn check_fixture<S: FileSource>(name: &str) {
    versioned::check_fixture(name, "version", |line| {
        let page: Stored<S::Place, S::Memory> = versioned::decode(line, "version", S::VERSION)
            .map_err(|why| why.explain(name, "Restore it"))?;
        Ok(serde_json::to_vec(&page)?)
    });
}
