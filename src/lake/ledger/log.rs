//! [`Ledger`]: reads a ledger to its end, and appends to it. Workers use it through `LedgerWriter`, and
//! operator commands such as `seek` use it directly.
//!
//! An append creates the file with the next number, which succeeds only if that number is free. The
//! loser of a race reads the winner's entry, checks the rules again, and tries the next number.
//! `publish`, `trim` and `folders` add more methods to [`Ledger`].
//!
//! Trimming deletes old entries, which makes their numbers look free. So each read and each append is
//! followed by a check that no snapshot covers its number. `SafetyRule::holds` is always true, except
//! in the tests that turn a rule off.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::rules::LedgerState;
use super::{FileRecord, LedgerEntry, LedgerEnvelope, LedgerLayout};
use crate::base::scheduler::Scheduler;
use crate::base::scheduler::rule::SafetyRule;
use crate::base::versioned::Unreadable;
use crate::base::{Error, Result};
use crate::stores::{OpenStore, Store};

/// The stores that a topology's files are written to.
#[derive(Clone)]
pub(crate) struct LedgerStores {
    /// The URL under which the ledger lives.
    pub home: String,
    /// The URLs of all file sinks.
    pub urls: Vec<String>,
    pub open: OpenStore,
}

/// The result of an append.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum AppendOutcome {
    /// The entry is in the ledger, with this number.
    At(u64),
    /// The rules forbid the entry, for this reason.
    Refused(String),
}

/// One worker's or command's view of the ledger of one topic. The view falls behind as others append,
/// until `catch_up` or an append reads on.
pub(crate) struct Ledger {
    pub(super) scheduler: Scheduler,
    pub(super) stores: LedgerStores,
    pub(super) store: Arc<dyn Store>,
    pub(super) layout: LedgerLayout,
    /// The number of entries in one archive.
    pub(super) segment: u64,
    /// The number of the newest snapshot that this view knows, or 0.
    pub(super) snapshot: u64,
    /// The number of the last entry.
    pub(super) head: u64,
    state: LedgerState,
    /// The files of each entry after the snapshot, with only the fields that publishing needs.
    pub(super) files: BTreeMap<u64, Vec<FileRecord>>,
}

impl Ledger {
    /// Reads the ledger to its end.
    pub async fn open(
        scheduler: Scheduler,
        stores: LedgerStores,
        layout: LedgerLayout,
        segment: u64,
    ) -> Result<Self> {
        let store = (stores.open)(&stores.home)?;
        let last = highest_number(&*store, &layout.ledger()).await?;
        let mut ledger = Self {
            scheduler,
            stores,
            store,
            layout,
            segment,
            snapshot: 0,
            head: 0,
            state: LedgerState::default(),
            files: BTreeMap::new(),
        };
        ledger.catch_up().await?;
        // Appending at a missing number would fork the history.
        if last > ledger.head {
            let path = ledger.layout.entry(ledger.head + 1);
            return Err(ledger.damaged(&path, "it is missing, though later entries exist"));
        }
        Ok(ledger)
    }

    /// Returns the state after the last entry that this view has read.
    pub fn state(&self) -> &LedgerState {
        &self.state
    }

    /// Whether the last entry still exists, or is covered by a snapshot. An append alone would not
    /// notice that someone has emptied the ledger's folder.
    pub async fn is_in_place(&self) -> Result<bool> {
        Ok(self.head == 0
            || self.store.size(&self.layout.entry(self.head)).await?.is_some()
            || self.newest_snapshot().await? >= self.head)
    }

    /// Reads and applies the entries that were appended since the last call.
    pub async fn catch_up(&mut self) -> Result<()> {
        loop {
            let number = self.head + 1;
            let found = self.store.read(&self.layout.entry(number)).await?;
            // The file counts only if no snapshot covers its number. A trimmed number looks free,
            // or holds an entry that a paused worker wrote after the trim.
            let snapshot = self.newest_snapshot().await?;
            if snapshot >= number && (SafetyRule::Snapshot.holds() || self.head == 0) {
                self.load_snapshot(snapshot).await?;
                continue;
            }
            self.forget_through(snapshot);
            let Some(bytes) = found else { return Ok(()) };
            let path = self.layout.entry(number);
            let entry = self.decode(&path, number, &bytes)?;
            self.state.allows(&entry).map_err(|why| self.damaged(&path, &why))?;
            self.apply(&entry);
        }
    }

    /// Returns the entries after number `cursor`, up to the last that this view has read, each with
    /// its number. Fails as an outage if any of them is trimmed. [`History`](super::History) reads
    /// trimmed entries too, but always from the first.
    #[cfg_attr(
        not(test),
        allow(dead_code, reason = "for followers whose cursor is an entry number")
    )]
    pub async fn entries_after(&self, cursor: u64) -> Result<Vec<(u64, LedgerEntry)>> {
        let mut found = Vec::new();
        for number in cursor + 1..=self.head {
            found.push((number, self.store.read(&self.layout.entry(number)).await?));
        }
        // As in `catch_up`, a file counts only if no snapshot covers its number.
        if self.newest_snapshot().await? > cursor {
            let path = self.layout.entry(cursor + 1);
            return Err(Error::unavailable(format!("{path} was trimmed before it was read")));
        }

        let mut entries = Vec::new();
        for (number, bytes) in found {
            let path = self.layout.entry(number);
            let bytes = bytes.ok_or_else(|| self.damaged(&path, "it is missing"))?;
            entries.push((number, self.decode(&path, number, &bytes)?));
        }
        Ok(entries)
    }

    /// Appends an entry if the rules allow it. Retries after lost races and during outages.
    ///
    /// After an error it is unknown whether the entry is in the ledger, so a worker must claim again.
    pub async fn append(&mut self, entry: &LedgerEntry) -> Result<AppendOutcome> {
        self.append_with(|_| Ok(entry)).await
    }

    /// Like [`append`](Self::append), for an entry that depends on the ledger's state. `make` is
    /// called again before each attempt.
    pub async fn append_with<E: Borrow<LedgerEntry>>(
        &mut self,
        make: impl Fn(&LedgerState) -> Result<E>,
    ) -> Result<AppendOutcome> {
        let scheduler = self.scheduler.clone();
        let what = format!("the ledger {}", self.layout.ledger());
        loop {
            self.catch_up_with_retries(&what).await?;
            let entry = make(&self.state)?;
            let entry = entry.borrow();
            if let Err(why) = self.state.allows(entry) {
                return Ok(AppendOutcome::Refused(why));
            }

            let number = self.head + 1;
            let path = self.layout.entry(number);
            let bytes =
                LedgerEnvelope::new(number, scheduler.unique_id(), scheduler.wall_ms(), entry)
                    .with_version(entry.format_version())
                    .encode()?;
            // A request that gets no reply is sent again. If the number is then taken, the entry
            // there may be our own from the first request.
            let send = || async {
                Ok(self.store.create(&path, bytes.clone()).await?
                    || self.store.read(&path).await?.is_some_and(|found| found == bytes))
            };
            let won = scheduler.retry_while_unavailable(&what, send).await?;

            // A number that a snapshot covers only looked free, and no reader would see the entry.
            let snapshot =
                scheduler.retry_while_unavailable(&what, || self.newest_snapshot()).await?;
            if snapshot >= number && SafetyRule::Snapshot.holds() {
                return Err(Error::unavailable(format!("{path} was trimmed as it was written")));
            }
            if won {
                self.apply(entry);
                return Ok(AppendOutcome::At(number));
            }
        }
    }

    async fn catch_up_with_retries(&mut self, what: &str) -> Result<()> {
        let scheduler = self.scheduler.clone();
        // The mutex lets the retried closure borrow `self` mutably.
        let ledger = futures::lock::Mutex::new(self);
        scheduler
            .retry_while_unavailable(what, || async { ledger.lock().await.catch_up().await })
            .await
    }

    fn apply(&mut self, entry: &LedgerEntry) {
        self.head += 1;
        self.state.apply(entry);
        let brief = |file: &FileRecord| FileRecord {
            url: file.url.clone(),
            staged: file.staged.clone(),
            name: file.name.clone(),
            size: file.size,
            upload: file.upload.clone(),
            ..FileRecord::default()
        };
        self.files.insert(self.head, entry.files().iter().map(brief).collect());
    }

    /// Returns the number of the newest snapshot in the store, or 0.
    pub(super) async fn newest_snapshot(&self) -> Result<u64> {
        highest_number(&*self.store, &self.layout.snapshots()).await
    }

    async fn load_snapshot(&mut self, number: u64) -> Result<()> {
        // A snapshot that is gone has been replaced by a newer one, which the caller finds next.
        if let Some(state) = self.read_snapshot(number).await? {
            self.state = state;
            self.head = number;
            self.forget_through(number);
        }
        Ok(())
    }

    pub(super) async fn read_snapshot(&self, number: u64) -> Result<Option<LedgerState>> {
        let path = self.layout.snapshot(number);
        let bytes = self.store.read(&path).await?;
        bytes.map(|bytes| self.decode(&path, number, &bytes)).transpose()
    }

    /// Records a snapshot, and forgets the files of the entries that it covers. Those files are all
    /// published.
    pub(super) fn forget_through(&mut self, snapshot: u64) {
        if snapshot > self.snapshot {
            self.snapshot = snapshot;
            self.files = self.files.split_off(&(snapshot + 1));
        }
    }

    pub(super) fn decode<T: DeserializeOwned>(
        &self,
        path: &str,
        number: u64,
        bytes: &[u8],
    ) -> Result<T> {
        LedgerEnvelope::decode(number, bytes)
            .map(|envelope| envelope.body)
            .map_err(|why| self.unreadable(path, why))
    }

    pub(super) fn damaged(&self, path: &str, why: &str) -> Error {
        self.unreadable(path, Unreadable::Damaged(why.to_owned()))
    }

    fn unreadable(&self, path: &str, why: Unreadable) -> Error {
        why.explain(
            format!("the ledger file {}/{path}", self.stores.home),
            "Continuing could lose or repeat records, so restore that file, then start the \
             worker again",
        )
    }
}

/// Returns the highest number of the entries or snapshots in a folder, or 0 if there are none.
pub(super) async fn highest_number(store: &dyn Store, folder: &str) -> Result<u64> {
    let names = store.list(folder).await?;
    let numbers = names.iter().filter_map(|name| LedgerLayout::number(name));
    Ok(numbers.max().unwrap_or(0))
}

impl LedgerLayout {
    /// Whether `store` has entries of this ledger, or a staging folder for it.
    pub async fn is_in_use(&self, store: &dyn Store) -> Result<bool> {
        let staging = self.staging();
        let (folder, own) = staging.rsplit_once('/').unwrap_or_default();
        Ok(highest_number(store, &self.ledger()).await? > 0
            || store.list(folder).await?.iter().any(|name| name == own))
    }
}
