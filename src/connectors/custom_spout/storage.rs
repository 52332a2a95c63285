//! Keeps the committed offsets and the logs of a custom spout or a replay in a store. All files are
//! numbered and never overwritten, so of two writers only one can create the next file. Old files are
//! deleted, which makes their numbers look free to a frozen worker, so `rewrite` and `append` check a
//! new file after they have created it.
//!
//! `source`, `lease` and `ops::replay` use the offsets, and the engine uses the logs as a
//! `Changelog`.
//!
//! - `positions/N`: the committed offsets of all partitions, and who holds the `lease`. The highest
//!   number is current.
//! - `changelog/PARTITION/N`: one message of a changelog, which holds stateful bolts' changes.
//! - `keys/DEDUP/PARTITION/N` and `global-keys/DEDUP/N`: one message of a key log, which holds the
//!   keys that a dedup has seen.
//! - `job/N`: one entry of the job log, in which workers record their destinations and stateful
//!   bolts.
//! - `notes/N`: the spout's own `Notebook`, in which the file spouts keep their journal.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::api::Notebook;
use crate::base::{Error, Result, versioned};
use crate::spi::changelog::{Changelog, ChangelogAppend, ChangelogId, ChangelogPage, PAGE_BYTES};
use crate::spi::source::GroupOffset;
use crate::stores::Store;

const VERSION: u32 = 1;
const READS_AT_ONCE: usize = 16;

/// The files of one spout or replay, below `folder`.
pub(crate) struct Storage {
    store: Arc<dyn Store>,
    folder: String,
    /// For each changelog's folder, the number of the last message that this worker wrote.
    last_written: Mutex<BTreeMap<String, i64>>,
    /// This worker's id for the lease. If it is set, a commit succeeds only while the worker holds
    /// the lease.
    pub(super) candidate: OnceLock<String>,
    /// Serialises this worker's rewrites of the offsets.
    rewrite_lock: futures::lock::Mutex<()>,
}

/// The content of a `positions/N` file. The offsets and the lease share one file, so that a commit
/// and the check of the lease are one atomic step.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct OffsetsAndLease {
    version: u32,
    #[serde(default)]
    partitions: BTreeMap<i32, GroupOffset>,
    /// The id of the lease holder, for a spout that fails over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
}

impl OffsetsAndLease {
    fn decode(path: &str, content: &[u8]) -> Result<Self> {
        versioned::decode(content, "version", VERSION)
            .map_err(|why| why.explain(format!("`worker.storage`: {path}"), "Restore it"))
    }
}

impl Storage {
    pub fn new(store: Arc<dyn Store>, folder: String) -> Self {
        Self {
            store,
            folder,
            last_written: Mutex::default(),
            candidate: OnceLock::new(),
            rewrite_lock: Default::default(),
        }
    }

    pub(super) fn notebook(&self, name: &str) -> Notebook {
        Notebook { store: self.store.clone(), folder: format!("{}/{name}", self.folder) }
    }

    fn changelog(&self, log: &ChangelogId, partition: i32) -> Notebook {
        self.notebook(&match log {
            ChangelogId::State { .. } => format!("changelog/{partition}"),
            ChangelogId::Keys { dedup, .. } => format!("keys/{dedup}/{partition}"),
            ChangelogId::GlobalKeys { dedup } => format!("global-keys/{dedup}"),
        })
    }

    /// Returns the current offsets, and the number for the next file.
    async fn newest(&self) -> Result<(OffsetsAndLease, i64)> {
        let files = self.notebook("positions");
        let Some(&last) = files.numbers().await?.last() else { return Ok(Default::default()) };
        let path = files.path(last);
        let content = files.read(last).await?;
        let content =
            content.ok_or_else(|| Error::unavailable(format!("{path} was just replaced")))?;
        Ok((OffsetsAndLease::decode(&path, &content)?, last + 1))
    }

    pub(super) async fn job_log(&self) -> Result<Vec<Bytes>> {
        let log = self.notebook("job");
        let mut entries = Vec::new();
        for number in log.numbers().await? {
            entries.extend(log.read(number).await?.map(Bytes::from));
        }
        Ok(entries)
    }

    pub(super) async fn append_to_job_log(&self, entry: Bytes) -> Result<()> {
        let log = self.notebook("job");
        loop {
            let next = log.numbers().await?.last().map_or(0, |last| last + 1);
            if log.create(next, entry.clone()).await? {
                return Ok(());
            }
        }
    }

    pub async fn committed_offsets(&self) -> Result<BTreeMap<i32, GroupOffset>> {
        let (file, _) = self.newest().await?;
        Ok(file.partitions)
    }

    /// Passes the current offsets and the next file's number to `edit`. If `edit` returns true,
    /// stores the result under that number. Returns whether it was stored.
    pub(super) async fn rewrite(
        &self,
        edit: impl FnOnce(&mut OffsetsAndLease, i64) -> bool,
    ) -> Result<bool> {
        let _guard = self.rewrite_lock.lock().await;
        let files = self.notebook("positions");
        let (mut file, number) = self.newest().await?;
        if !edit(&mut file, number) {
            return Ok(false);
        }
        let content = serde_json::to_vec(&OffsetsAndLease { version: VERSION, ..file });
        // To a worker that was suspended, the number of a deleted file looks free. So the new file
        // counts only if it has the highest number.
        if !files.create(number, content.map_err(Error::fatal)?).await?
            || files.delete_below(number).await?.last() != Some(&number)
        {
            return Err(Error::unavailable(
                "another worker has written the spout's committed offsets first",
            ));
        }
        Ok(true)
    }

    /// Stores the offsets. For a spout that fails over, fails unless this worker holds the lease.
    pub async fn commit(&self, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        let edit = |file: &mut OffsetsAndLease, _| {
            file.partitions.extend(offsets);
            self.candidate.get().is_none_or(|own| file.holder.as_ref() == Some(own))
        };
        if !self.rewrite(edit).await? {
            return Err(Error::unavailable("another worker has taken over the spout"));
        }
        Ok(())
    }
}

#[async_trait]
impl Changelog for Storage {
    async fn prepare(&self, _log: &ChangelogId, _partitions: i32) -> Result<()> {
        Ok(())
    }

    /// Appends a message under the next free number. A number can look free because another writer
    /// has appended and trimmed since. Trimming deletes in rising order, so a new message counts
    /// only if its predecessor still exists.
    async fn append(
        &self,
        log: &ChangelogId,
        partition: i32,
        message: &[u8],
    ) -> Result<ChangelogAppend> {
        let log = self.changelog(log, partition);
        let mut last = self.last_written.lock().remove(&log.folder);
        loop {
            if last.is_none() {
                last = log.numbers().await?.last().copied();
            }
            let offset = last.map_or(0, |last| last + 1);
            if log.create(offset, message).await? {
                if offset == 0 || self.store.size(&log.path(offset - 1)).await?.is_some() {
                    self.last_written.lock().insert(log.folder, offset);
                    return Ok(ChangelogAppend { offset, server_ms: None });
                }
                // This message may be the newest of all, and its number must then stay taken.
                if log.numbers().await?.last() != Some(&offset) {
                    self.store.delete(&log.path(offset)).await?;
                }
            }
            last = None;
        }
    }

    async fn end(&self, log: &ChangelogId, partition: i32) -> Result<i64> {
        Ok(self.changelog(log, partition).numbers().await?.last().map_or(0, |last| last + 1))
    }

    async fn read(
        &self,
        log: &ChangelogId,
        partition: i32,
        offsets: RangeInclusive<i64>,
    ) -> Result<ChangelogPage> {
        let log = &self.changelog(log, partition);
        let numbers = Vec::from_iter(log.numbers().await?.range(offsets).copied());
        let read = |number| async move { log.read(number).await.map(|note| (number, note)) };
        let mut reads = futures::stream::iter(numbers).map(read).buffered(READS_AT_ONCE);
        let mut page = ChangelogPage::new();
        let mut bytes = 0;
        while bytes < PAGE_BYTES
            && let Some((number, message)) = reads.try_next().await?
        {
            bytes += message.as_ref().map_or(0, Vec::len);
            page.extend(message.map(|message| (number, message.into())));
        }
        Ok(page)
    }

    async fn trim(&self, log: &ChangelogId, partition: i32, before: i64) -> Result<()> {
        self.changelog(log, partition).delete_below(before).await.map(drop)
    }
}

#[test]
fn positions_of_format_1_open_whole() {
    versioned::check_fixture("positions-1.json", "version", |line| {
        Ok(serde_json::to_vec(&OffsetsAndLease::decode("it", line)?)?)
    });
}
