//! Checks that the files committed to a time folder still exist. A time folder holds one period's
//! records, such as `dt=2031-03-09`. The `_SUCCESS` follower asks this before it marks the folder as
//! complete. Nothing is written here.
//!
//! Only the files that `LedgerState::unmarked_files` counts are checked: those committed since the
//! folder was last marked. Their names are found by reading the ledger backwards. A file that is still
//! staged counts as present.

use std::collections::{BTreeMap, BTreeSet};

use super::{FileName, FileRecord, Ledger, LedgerEntry, Presence, RemovalKind, TimeFolder, locate};
use crate::base::{Error, Result};

/// The result of checking a folder. The variants are ordered from best to worst, so `max` combines
/// the results of several ledgers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FolderState {
    /// Each file exists, or was replaced on purpose.
    Whole,
    /// Some files were expired on purpose, so the folder will never be complete.
    Expired,
    /// The file of this name is missing, and no removal explains it.
    Lost(String),
}

/// What the ledger has recorded about the files of some folders.
#[derive(Default)]
struct FolderFiles {
    /// The staged and the final name of each file, keyed by [`TimeFolder::key`].
    names: BTreeMap<String, Vec<(String, String)>>,
    removals: BTreeMap<FileName, RemovalKind>,
}

impl Ledger {
    /// Returns the state of each of `folders`, considering only this ledger's files.
    pub async fn folder_states(&self, folders: &[TimeFolder]) -> Result<Vec<FolderState>> {
        let files = self.files_of(folders).await?;
        let mut states = Vec::new();
        for folder in folders {
            states.push(self.folder_state(folder, &files).await?);
        }
        Ok(states)
    }

    async fn folder_state(&self, folder: &TimeFolder, files: &FolderFiles) -> Result<FolderState> {
        let Some(names) = files.names.get(&folder.key()) else { return Ok(FolderState::Whole) };
        let store = (self.stores.open)(folder.url.as_ref().unwrap_or(&self.stores.home))?;
        let listed = store.walk(&folder.path, |_| true).await?;
        let listed = BTreeSet::from_iter(listed.into_iter().map(|(name, _)| name));
        let mut state = FolderState::Whole;
        for (staged, name) in names.iter().filter(|(_, name)| !listed.contains(name)) {
            match files.removals.get(&FileName { url: folder.url.clone(), name: name.clone() }) {
                Some(RemovalKind::Replaced) => {}
                Some(RemovalKind::Expired) => state = FolderState::Expired,
                None if locate(&*store, staged, name).await? != Presence::Missing => {}
                None => return Ok(FolderState::Lost(name.clone())),
            }
        }
        Ok(state)
    }

    /// Reads the ledger backwards, until it has found as many files of each folder as `unmarked_files`
    /// counts. A removal comes after its file's commit, so it is seen on the way.
    async fn files_of(&self, folders: &[TimeFolder]) -> Result<FolderFiles> {
        let mut unseen = self.state().unmarked_files.clone();
        let keys = BTreeSet::from_iter(folders.iter().map(TimeFolder::key));
        unseen.retain(|key, _| keys.contains(key));
        let mut found = FolderFiles::default();
        let mut number = self.head;
        while number > 0 && unseen.values().any(|&count| count > 0) {
            let entries = self.entries_ending_at(number).await?;
            number = number.saturating_sub(entries.len().max(1) as u64);
            for entry in entries.into_iter().rev() {
                match entry {
                    LedgerEntry::Commit(commit) => {
                        for FileRecord { time_folder, staged, name, .. } in commit.files {
                            let Some(key) = time_folder.map(|folder| folder.key()) else {
                                continue;
                            };
                            if let Some(count @ 1..) = unseen.get_mut(&key) {
                                *count -= 1;
                                found.names.entry(key).or_default().push((staged, name));
                            }
                        }
                    }
                    LedgerEntry::Removal(removal) => {
                        let kind = removal.kind;
                        found.removals.extend(removal.files.into_iter().map(|file| (file, kind)));
                    }
                    _ => {}
                }
            }
        }
        Ok(found)
    }

    /// Returns the entry numbered `last`. If that entry is trimmed, returns all entries of the
    /// archive that ends with it.
    async fn entries_ending_at(&self, last: u64) -> Result<Vec<LedgerEntry>> {
        let is_archived = last <= self.snapshot;
        // `segment` is a count: the number of entries in each archive.
        let first = if is_archived { (last + 1).saturating_sub(self.segment) } else { last };
        let path =
            if is_archived { self.layout.archive(first, last) } else { self.layout.entry(last) };
        let missing = || Error::unavailable(format!("the ledger file {path} is missing"));
        let stored = self.store.read(&path).await?.ok_or_else(missing)?;
        let lines = match is_archived {
            true => zstd::decode_all(&stored[..])
                .map_err(|why| self.damaged(&path, &why.to_string()))?,
            false => stored.into(),
        };
        let lines = lines.split_inclusive(|&byte| byte == b'\n');
        (first..=last).zip(lines).map(|(number, line)| self.decode(&path, number, line)).collect()
    }
}
