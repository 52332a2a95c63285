//! Trims the ledger, so that a worker need not read every entry when it starts.
//!
//! Old entries are moved into an archive, one **segment** at a time, and a snapshot records the state
//! after them. A segment is `Ledger::segment` consecutive entries. The lake's writer trims after its
//! commits.
//!
//! No entry is lost: its files are published, and its archive and the snapshot are written, before the
//! entry is deleted.

use super::rules::LedgerState;
use super::{Ledger, LedgerEntry, LedgerEnvelope, LedgerLayout};
use crate::base::{Error, Result};

impl Ledger {
    /// Trims every segment that is old enough. No entry numbered above `limit` is trimmed.
    ///
    /// Only whole segments are trimmed, so that workers that trim at the same time write the same
    /// files. At least half a segment always stays, which keeps trimming away from appends in
    /// progress.
    pub async fn trim(&mut self, limit: u64) -> Result<()> {
        while self.head > self.snapshot + self.segment + self.segment / 2
            && self.snapshot + self.segment <= limit
        {
            let base = self.snapshot;
            let last = self.snapshot + self.segment;
            // A snapshot may cover only entries whose files are published.
            self.clean_up().await?;
            self.clean_up_elsewhere().await?;
            let Some((state, lines)) = self.read_segment(base, last).await? else {
                return self.catch_up().await;
            };

            let archive = zstd::encode_all(&lines[..], 0).map_err(Error::fatal)?;
            self.store.create(&self.layout.archive(base + 1, last), archive.into()).await?;
            let token = self.scheduler.unique_id();
            let now = self.scheduler.wall_ms();
            let version = state.format_version();
            let snapshot =
                LedgerEnvelope::new(last, token, now, state).with_version(version).encode()?;
            self.store.create(&self.layout.snapshot(last), snapshot).await?;
            self.forget_through(last);

            self.delete_through(&self.layout.ledger(), last).await?;
            // One older snapshot stays, so that a listing made meanwhile is not empty.
            self.delete_through(&self.layout.snapshots(), base.saturating_sub(1)).await?;
        }
        Ok(())
    }

    /// Returns the state after entry `last`, and the entries from `base + 1` to `last`, one per
    /// line. Returns `None` if another worker has trimmed them.
    async fn read_segment(&self, base: u64, last: u64) -> Result<Option<(LedgerState, Vec<u8>)>> {
        let state =
            if base == 0 { Some(LedgerState::default()) } else { self.read_snapshot(base).await? };
        let mut entries = Vec::new();
        for number in base + 1..=last {
            entries.push((number, self.store.read(&self.layout.entry(number)).await?));
        }
        if self.newest_snapshot().await? > base {
            return Ok(None);
        }
        let missing = |path: &str| self.damaged(path, "it is missing");
        let mut state = state.ok_or_else(|| missing(&self.layout.snapshot(base)))?;
        let mut lines = Vec::new();
        for (number, bytes) in entries {
            let path = self.layout.entry(number);
            let bytes = bytes.ok_or_else(|| missing(&path))?;
            state.apply(&self.decode::<LedgerEntry>(&path, number, &bytes)?);
            lines.extend_from_slice(&bytes);
        }
        Ok(Some((state, lines)))
    }

    /// Deletes the entries or snapshots in `folder` that are numbered up to `last`.
    async fn delete_through(&self, folder: &str, last: u64) -> Result<()> {
        for name in self.store.list(folder).await? {
            if LedgerLayout::number_of_any(&name).is_some_and(|number| number <= last) {
                self.store.delete(&format!("{folder}/{name}")).await?;
            }
        }
        Ok(())
    }
}
