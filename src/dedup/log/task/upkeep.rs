//! Keeps a key log and its replica within their limits: flushes keys to disk, merges runs, expires
//! keys, and trims the log. The task calls `make_room` after each message, and `upkeep` on a timer or
//! on request. `upkeep` also evicts abandoned sessions.
//!
//! A `Trimmed` entry is appended before messages are deleted, so that readers can tell a trim from a
//! loss. In a replay, nothing expires and the log is not trimmed.
//!
//! A key log is the Kafka partition where workers claim their records' keys, and the replica is
//! this worker's copy of it. [`crate::dedup`] describes the protocol and its sessions.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use futures::FutureExt;

use super::LogTask;
use crate::base::Result;
use crate::base::scheduler::rule::SafetyRule;
use crate::base::scheduler::{Outage, backoff};
use crate::dedup::entry::KeyLogEntry;
use crate::dedup::expiry::{ExpiryHorizon, PartitionProgress};
use crate::dedup::index::MergedRun;

/// The bounds of the interval between upkeeps, which is an eighth of the window.
const UPKEEP_INTERVAL: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30);
/// A session with unresolved claims that has been silent this long is evicted even if nobody waits
/// for it, because its claims keep the log from being trimmed.
const ABANDONED_MS: i64 = 60_000;
/// The log is trimmed when keys have expired, or when more than this many messages precede the
/// first message that is needed.
const MAX_UNNEEDED_MESSAGES: i64 = 1000;

impl LogTask<'_> {
    /// Flushes the memtable if necessary, and starts a merge if one is due. Waits for as long as
    /// the disk is full. The log's partitions then get no verdicts, and so pause.
    pub(super) async fn make_room(&mut self) -> Result<()> {
        let mut outage = None;
        let mut failures = 0u32;
        while let Err(error) = self.replica.make_room() {
            if self.replica.is_folder_lost() {
                return Err(self.discard_replica(error));
            }
            let cause = self.spec.local.directory.write_error(&error);
            outage.get_or_insert_with(|| Outage::new(&*self.name)).note(&cause);
            failures = failures.saturating_add(1);
            self.spec.scheduler.sleep(backoff(failures)).await;
            // Expired keys may be what fills the disk.
            if let Some(Ok(progress)) = self.find_progress().await {
                self.replica.expire(&self.horizon(progress));
            }
        }
        outage.iter().for_each(Outage::end);
        if let Some(merged) = self.merge.as_mut().and_then(FutureExt::now_or_never) {
            self.merge = None;
            self.finish_merge(merged);
        }
        self.begin_merge();
        Ok(())
    }

    fn begin_merge(&mut self) {
        if self.merge.is_none() && !self.has_merge_failed {
            self.merge = self.replica.plan_merge().map(|merge| self.spec.scheduler.spawn(merge));
        }
    }

    /// Installs the result of a merge. A failed merge only leaves more runs. If one of its inputs
    /// is damaged, a look-up will detect that.
    pub(super) fn finish_merge(&mut self, merged: io::Result<MergedRun>) {
        match merged {
            Ok(merged) => self.replica.finish_merge(merged),
            Err(error) => {
                tracing::debug!("{}: a merge has failed: {error}", self.name);
                self.has_merge_failed = true;
            }
        }
        self.begin_merge();
    }

    /// Evicts abandoned sessions, and runs or starts an expiry pass.
    pub(super) async fn upkeep(&mut self) -> Result<()> {
        let interval = Duration::from_millis(self.spec.window_ms as u64 / 8);
        self.next_upkeep = self.spec.scheduler.now()
            + interval.clamp(*UPKEEP_INTERVAL.start(), *UPKEEP_INTERVAL.end());
        self.has_merge_failed = false;
        // The requesters are woken when this function returns and drops their senders.
        let requests = std::mem::take(&mut self.expiry_requests);
        let Some(find_progress) = &self.spec.find_progress else { return Ok(()) };
        if !self.abandoned_sessions().is_empty() && SafetyRule::Eviction.holds() {
            self.read_to_end().await?;
            for token in self.abandoned_sessions() {
                self.send(KeyLogEntry::Evicted { token });
            }
        }
        self.make_room().await?;

        let now_ms = self.clock.earliest_ms();
        if !self.replica.may_expire(now_ms) {
            self.log_expiry_pass();
            self.trim().await?;
        } else if !requests.is_empty() {
            self.expire(find_progress(now_ms).await).await?;
        } else if self.progress.is_none() {
            self.progress = Some(self.spec.scheduler.spawn(find_progress(now_ms)));
        }
        Ok(())
    }

    /// Returns the tokens of other workers' sessions that have unresolved claims and have been
    /// silent for [`ABANDONED_MS`].
    fn abandoned_sessions(&self) -> Vec<u64> {
        let silent_since = self.clock.earliest_ms() - ABANDONED_MS;
        let abandoned = self.replica.sessions.all().filter(|state| {
            state.has_unresolved_claims()
                && state.last_clock_ms < silent_since
                && !self.local_sessions.contains(state.session.token)
        });
        abandoned.map(|state| state.session.token).collect()
    }

    async fn find_progress(&mut self) -> Option<Result<Vec<PartitionProgress>>> {
        Some(self.spec.find_progress.as_ref()?(self.clock.earliest_ms()).await)
    }

    fn horizon(&self, partitions: Vec<PartitionProgress>) -> ExpiryHorizon {
        ExpiryHorizon {
            partitions,
            now_ms: self.clock.earliest_ms(),
            window_ms: self.spec.window_ms,
        }
    }

    /// Forgets the keys that all partitions have passed, and trims the log.
    pub(super) async fn expire(&mut self, progress: Result<Vec<PartitionProgress>>) -> Result<()> {
        match progress {
            Ok(partitions) => {
                self.replica.expire(&self.horizon(partitions));
                self.log_expiry_pass();
            }
            // The spout reports the outage itself. The only effect here is that keys stay longer.
            Err(error) => tracing::debug!("{}: no key expires for now: {error}", self.name),
        }
        self.trim().await
    }

    /// Logs the end of an expiry pass, even if nothing expired. End-to-end tests wait for this
    /// line.
    fn log_expiry_pass(&self) {
        tracing::debug!("finished an expiry pass of {}", self.name);
    }

    /// Deletes the messages that the replica does not need, if that is worthwhile.
    async fn trim(&mut self) -> Result<()> {
        let before = self.replica.first_needed_offset();
        let unneeded = before - self.replica.position.trimmed_to;
        // A trim would also conceal a loss of messages, which is acceptable only once later keys
        // have expired.
        let has_many_unneeded = unneeded > MAX_UNNEEDED_MESSAGES && !self.has_lost_messages();
        if unneeded > 0 && self.replica.has_forgotten || has_many_unneeded {
            self.replica.has_forgotten = false;
            self.append(vec![KeyLogEntry::Trimmed { before }]).await?;
            match self.spec.changelog.trim(&self.spec.id, self.spec.partition, before).await {
                Ok(()) => self.upkeep_outage.end(),
                Err(error) => self.upkeep_outage.note(&error),
            }
        }
        Ok(())
    }
}
