//! Reads a ledger from its first entry, including the archived entries. Operator commands such as
//! `audit`, `trace`, `replay` and `dead-letters` use this. So do workers, to look for earlier files in
//! `lake::recovery` and `writer::columns`. `History` never writes, and workers may append and trim
//! while it reads.
//!
//! Unlike `Ledger`, it does not fail on an entry that breaks the rules. It applies the entry, and
//! reports the reason in `HistoryEntry::violation`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Cursor};
use std::sync::Arc;

use bytes::Bytes;

use super::log::highest_number;
use super::{LedgerEntry, LedgerEnvelope, LedgerLayout, LedgerState};
use crate::base::versioned::Unreadable;
use crate::base::{Error, ErrorKind, Result};
use crate::stores::Store;
use crate::tracking::Position;

/// An entry, with what is needed of the ledger's state before it.
pub(crate) struct HistoryEntry {
    pub number: u64,
    pub written_ms: i64,
    pub entry: LedgerEntry,
    /// The id of the topic that the entry's offsets belong to.
    pub topic_id: String,
    /// The previous positions of the partitions that the entry moves. Empty for a seek to a
    /// recreated topic.
    pub before: BTreeMap<i32, Position>,
    /// Why the rules should have refused the entry, if they should have.
    pub violation: Option<String>,
}

/// The fix that error messages suggest for a damaged file.
const FIX: &str = "Restore it";

type ArchiveLines = BufReader<zstd::Decoder<'static, Cursor<Bytes>>>;

/// An archive that is being read.
struct OpenArchive {
    path: String,
    /// The number of the archive's last entry.
    last: u64,
    /// The entries that have not been read yet.
    lines: ArchiveLines,
}

/// A reader of all entries of one ledger, oldest first.
pub(crate) struct History {
    store: Arc<dyn Store>,
    layout: LedgerLayout,
    /// The number of the last entry that was returned.
    head: u64,
    state: LedgerState,
    /// The highest entry number that existed when reading began.
    highest_at_start: Option<u64>,
    /// Maps the first entry number of each archive to its last.
    archives: BTreeMap<u64, u64>,
    archive: Option<OpenArchive>,
}

impl History {
    pub fn new(store: Arc<dyn Store>, layout: LedgerLayout) -> Self {
        Self {
            store,
            layout,
            head: 0,
            state: LedgerState::default(),
            highest_at_start: None,
            archives: BTreeMap::new(),
            archive: None,
        }
    }

    /// Returns the ledger's state after the entries read so far.
    pub fn state(&self) -> &LedgerState {
        &self.state
    }

    /// Returns the next entry, or `None` at the end of the ledger. A fatal error means that the
    /// ledger is damaged, or that this user may not read it.
    pub async fn next(&mut self) -> Result<Option<HistoryEntry>> {
        let number = self.head + 1;
        let Some((path, bytes)) = self.read(number).await? else { return Ok(None) };
        let LedgerEnvelope { written_ms, body: entry, .. } =
            LedgerEnvelope::<LedgerEntry>::decode(number, &bytes)
                .map_err(|why| why.explain(&path, FIX))?;

        let moved: Vec<i32> = match &entry {
            LedgerEntry::Commit(commit) => commit.partitions.keys().copied().collect(),
            LedgerEntry::Gap(gap) => vec![gap.partition],
            LedgerEntry::Seek(seek) if self.state.topic_id.as_ref() == Some(&seek.topic_id) => {
                seek.offsets.keys().copied().collect()
            }
            LedgerEntry::Adopt(adopt) => adopt.positions.keys().copied().collect(),
            LedgerEntry::Claim(_)
            | LedgerEntry::Seek(_)
            | LedgerEntry::Repair(_)
            | LedgerEntry::Removal(_) => Vec::new(),
        };
        let position = |partition| Some((partition, *self.state.positions.get(&partition)?));
        let before = moved.into_iter().filter_map(position).collect();

        let violation = self.state.allows(&entry).err();
        self.state.apply(&entry);
        self.head = number;
        if self.archive.take_if(|archive| archive.last == number).is_some() {
            self.check_snapshot().await?;
        }
        let topic_id = self.state.topic_id.clone().unwrap_or_default();
        Ok(Some(HistoryEntry { number, written_ms, entry, topic_id, before, violation }))
    }

    /// Returns the path and the content of an entry, from its own file or from an archive.
    async fn read(&mut self, number: u64) -> Result<Option<(String, Bytes)>> {
        if self.highest_at_start.is_none() {
            self.highest_at_start =
                Some(highest_number(&*self.store, &self.layout.ledger()).await?);
        }
        if self.archive.is_none() && !self.archives.contains_key(&number) {
            let path = self.layout.entry(number);
            let found = self.store.read(&path).await?;
            // The file counts only if no snapshot covers its number. A trimmed number looks free,
            // or holds an entry that a paused worker wrote after the trim.
            if highest_number(&*self.store, &self.layout.snapshots()).await? < number {
                if found.is_none() && self.highest_at_start >= Some(number) {
                    return Err(damaged(&path, "it is missing, though later entries exist"));
                }
                return Ok(found.map(|bytes| (path, bytes)));
            }
            let names = self.store.list(&self.layout.archives()).await?;
            self.archives = names.iter().filter_map(|name| LedgerLayout::archived(name)).collect();
        }

        let OpenArchive { path, lines, .. } = match &mut self.archive {
            Some(archive) => archive,
            None => {
                let archive =
                    open_archive(&*self.store, &self.layout, &self.archives, number).await?;
                self.archive.insert(archive)
            }
        };
        let mut line = Vec::new();
        lines.read_until(b'\n', &mut line).map_err(|error| damaged(path, error))?;
        Ok(Some((path.clone(), line.into())))
    }

    /// Checks that the snapshot at the current entry agrees with the entries, because workers start
    /// from a snapshot. File counts are not compared, since older snapshots lack them.
    async fn check_snapshot(&self) -> Result<()> {
        let path = self.layout.snapshot(self.head);
        let Some(bytes) = self.store.read(&path).await? else { return Ok(()) };
        let without_counts =
            |state: &LedgerState| LedgerState { unmarked_files: BTreeMap::new(), ..state.clone() };
        match LedgerEnvelope::<LedgerState>::decode(self.head, &bytes) {
            Ok(snapshot) if without_counts(&snapshot.body) == without_counts(&self.state) => Ok(()),
            Ok(_) => Err(damaged(&path, "it differs from the entries that it summarises")),
            Err(why) => Err(why.explain(&path, FIX)),
        }
    }
}

/// Opens the archive that holds the entry `number`, and skips to that entry.
async fn open_archive(
    store: &dyn Store,
    layout: &LedgerLayout,
    archives: &BTreeMap<u64, u64>,
    number: u64,
) -> Result<OpenArchive> {
    let missing =
        || damaged(&layout.archives(), format!("the archive with entry {number} is missing"));
    let found = archives.range(..=number).next_back().filter(|&(_, &last)| last >= number);
    let (&first, &last) = found.ok_or_else(missing)?;
    let path = layout.archive(first, last);
    let bytes = store.read(&path).await?.ok_or_else(missing)?;
    let skip = || {
        let mut lines = BufReader::new(zstd::Decoder::with_buffer(Cursor::new(bytes))?);
        (first..number).try_for_each(|_| lines.skip_until(b'\n').map(drop)).map(|()| lines)
    };
    let lines = skip().map_err(|error| damaged(&path, error))?;
    Ok(OpenArchive { path, last, lines })
}

fn damaged(path: &str, why: impl std::fmt::Display) -> Error {
    Unreadable::Damaged(why.to_string()).explain(path, FIX)
}

/// Replaces a fatal error with the default value. Callers that search other ledgers use this, so that a
/// ledger that is damaged, or to which access is denied, seems to end there.
pub(crate) fn unless_fatal<T: Default>(result: Result<T>) -> Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::Fatal => Ok(T::default()),
        result => result,
    }
}
