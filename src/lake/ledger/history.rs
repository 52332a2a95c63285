//! Reading a ledger from its first entry, through the archive. It only reads, and workers may
//! append and trim meanwhile.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Cursor};
use std::sync::Arc;

use bytes::Bytes;

use super::log::highest_number;
use super::{Envelope, LedgerEntry, LedgerLayout, LedgerState};
use crate::base::versioned::Unreadable;
use crate::base::{Error, ErrorKind, Result};
use crate::stores::Store;
use crate::tracking::Position;

/// An entry, and how things stood when it came.
pub(crate) struct HistoryPage {
    pub number: u64,
    pub written_ms: i64,
    pub entry: LedgerEntry,
    /// That of the topic which its offsets are in.
    pub topic_id: String,
    /// The positions that it moves. A seek to a recreated topic has none.
    pub before: BTreeMap<i32, Position>,
    /// Why the rules should have refused it.
    pub breach: Option<String>,
}

const REPAIR: &str = "Restore it";

type Lines = BufReader<zstd::Decoder<'static, Cursor<Bytes>>>;

pub(crate) struct History {
    store: Arc<dyn Store>,
    layout: LedgerLayout,
    /// The number of the last entry that was given.
    head: u64,
    standing: LedgerState,
    /// The highest number that had been written at the start.
    known: Option<u64>,
    /// By its first number, the last of each archive.
    archives: BTreeMap<u64, u64>,
    /// The archive that is being read: its path, its last number, and the rest of it.
    open: Option<(String, u64, Lines)>,
}

impl History {
    pub fn new(store: Arc<dyn Store>, layout: LedgerLayout) -> Self {
        let (standing, archives) = Default::default();
        Self { store, layout, head: 0, standing, known: None, archives, open: None }
    }

    /// After the entries so far.
    pub fn standing(&self) -> &LedgerState {
        &self.standing
    }

    /// A fatal error means that the ledger is damaged, or cannot be read by this user.
    pub async fn next(&mut self) -> Result<Option<HistoryPage>> {
        let number = self.head + 1;
        let Some((path, bytes)) = self.read(number).await? else { return Ok(None) };
        let Envelope { written_ms, body: entry, .. } =
            Envelope::<LedgerEntry>::decode(number, &bytes)
                .map_err(|why| why.explain(&path, REPAIR))?;
        let moved: Vec<i32> = match &entry {
            LedgerEntry::Commit(commit) => commit.partitions.keys().copied().collect(),
            LedgerEntry::Gap(gap) => vec![gap.partition],
            LedgerEntry::Seek(seek) if self.standing.topic_id.as_ref() == Some(&seek.topic_id) => {
                seek.offsets.keys().copied().collect()
            }
            LedgerEntry::Adopt(adopt) => adopt.positions.keys().copied().collect(),
            LedgerEntry::Claim(_)
            | LedgerEntry::Seek(_)
            | LedgerEntry::Repair(_)
            | LedgerEntry::Removal(_) => Vec::new(),
        };
        let position = |partition| Some((partition, *self.standing.positions.get(&partition)?));
        let before = moved.into_iter().filter_map(position).collect();
        let breach = self.standing.allows(&entry).err();
        self.standing.apply(&entry);
        self.head = number;
        if self.open.take_if(|(_, last, _)| *last == number).is_some() {
            self.check_snapshot().await?;
        }
        let topic_id = self.standing.topic_id.clone().unwrap_or_default();
        Ok(Some(HistoryPage { number, written_ms, entry, topic_id, before, breach }))
    }

    async fn read(&mut self, number: u64) -> Result<Option<(String, Bytes)>> {
        if self.known.is_none() {
            self.known = Some(highest_number(&*self.store, &self.layout.ledger()).await?);
        }
        if self.open.is_none() && !self.archives.contains_key(&number) {
            let path = self.layout.entry(number);
            let found = self.store.read(&path).await?;
            // A trimmed number looks free, or holds what a sleeper wrote there since.
            if highest_number(&*self.store, &self.layout.snapshots()).await? < number {
                if found.is_none() && self.known >= Some(number) {
                    return Err(damaged(&path, "it is missing, though later entries exist"));
                }
                return Ok(found.map(|bytes| (path, bytes)));
            }
            let names = self.store.list(&self.layout.archives()).await?;
            self.archives = names.iter().filter_map(|name| LedgerLayout::archived(name)).collect();
        }
        let (path, _, lines) = match &mut self.open {
            Some(open) => open,
            None => self
                .open
                .insert(open_archive(&*self.store, &self.layout, &self.archives, number).await?),
        };
        let mut line = Vec::new();
        lines.read_until(b'\n', &mut line).map_err(|error| damaged(path, error))?;
        Ok(Some((path.clone(), line.into())))
    }

    /// Workers start from a snapshot, so it has to say what the entries say.
    async fn check_snapshot(&self) -> Result<()> {
        let path = self.layout.snapshot(self.head);
        let Some(bytes) = self.store.read(&path).await? else { return Ok(()) };
        let without_counts = |standing: &LedgerState| LedgerState {
            unmarked_files: BTreeMap::new(),
            ..standing.clone()
        };
        match Envelope::<LedgerState>::decode(self.head, &bytes) {
            Ok(snapshot) if without_counts(&snapshot.body) == without_counts(&self.standing) => {
                Ok(())
            }
            Ok(_) => Err(damaged(&path, "it differs from the entries that it stands for")),
            Err(why) => Err(why.explain(&path, REPAIR)),
        }
    }
}

/// Opens the archive that has `number`, at that entry.
async fn open_archive(
    store: &dyn Store,
    layout: &LedgerLayout,
    archives: &BTreeMap<u64, u64>,
    number: u64,
) -> Result<(String, u64, Lines)> {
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
    Ok((path, last, lines))
}

fn damaged(path: &str, why: impl std::fmt::Display) -> Error {
    Unreadable::Damaged(why.to_string()).explain(path, REPAIR)
}

/// For reading another topology's ledger, which counts as empty where it is damaged or denied.
pub(crate) fn unless_fatal<T: Default>(result: Result<T>) -> Result<T> {
    result.or_else(
        |error| if error.kind() == ErrorKind::Fatal { Ok(T::default()) } else { Err(error) },
    )
}
