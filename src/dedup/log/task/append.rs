//! Appends to a key log, reads what other workers have appended, and applies both to the replica in
//! offset order. The task's main loop, `open` and `upkeep` call these methods. An outage of the log's
//! server is retried here for as long as it lasts.
//!
//! A key log is the Kafka partition where workers claim their records' keys, and the replica is
//! this worker's copy of it. [`crate::dedup`] describes the protocol and its sessions.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::{LogTask, POLL_INTERVAL};
use crate::base::scheduler::yield_now;
use crate::base::{Error, Result};
use crate::dedup::entry::{KeyLogEntry, LogMessage};
use crate::dedup::log::KeyLogSpec;
use crate::spi::changelog::ChangelogPage;

/// The resolution timeout of a session that had to split one root's claims over several messages.
/// Such claims could wait for another session's claims in a cycle.
const TIMEOUT_AFTER_SPLIT: Duration = Duration::from_secs(60);

impl LogTask<'_> {
    /// Appends one message of queued entries.
    pub(super) async fn append_queued(&mut self) -> Result<()> {
        let message = self.queue.take_message(self.spec.claims_per_message);
        if let Some(local) =
            message.has_split_root.and_then(|token| self.local_sessions.get_mut(token))
        {
            local.resolution_timeout.get_or_insert(TIMEOUT_AFTER_SPLIT);
        }
        self.append(message.entries).await?;
        self.evict_overdue_sessions();
        Ok(())
    }

    /// Appends a message, and brings the replica up to and including that message.
    pub(super) async fn append(&mut self, entries: Vec<KeyLogEntry>) -> Result<()> {
        let KeyLogSpec { changelog, id, partition, scheduler, .. } = self.spec;
        let message = LogMessage { clock_ms: self.clock.latest_ms(), entries };
        let bytes = message.encode()?;
        let append = || async {
            let sent = scheduler.now();
            Ok((changelog.append(id, *partition, &bytes).await?, sent))
        };
        let (appended, sent) = scheduler.retry_while_unavailable(&self.name, append).await?;
        if let Some(server_ms) = appended.server_ms {
            self.clock.set(server_ms, sent);
        }
        if appended.offset < self.replica.position.next_offset {
            return Err(self.discard_replica("the log has been deleted and created again"));
        }
        self.read_up_to(appended.offset - 1).await?;
        self.apply(appended.offset, &bytes, &message).await
    }

    pub(super) async fn read(&mut self, offsets: RangeInclusive<i64>) -> Result<ChangelogPage> {
        let KeyLogSpec { changelog, id, partition, scheduler, .. } = self.spec;
        scheduler
            .retry_while_unavailable(&self.name, || changelog.read(id, *partition, offsets.clone()))
            .await
    }

    /// Reads up to the log's current end offset. Reading until nothing is left might never finish,
    /// because other workers keep appending.
    pub(super) async fn read_to_end(&mut self) -> Result<()> {
        let KeyLogSpec { changelog, id, partition, scheduler, .. } = self.spec;
        let end =
            scheduler.retry_while_unavailable(&self.name, || changelog.end(id, *partition)).await?;
        self.read_up_to(end - 1).await
    }

    async fn read_up_to(&mut self, last: i64) -> Result<()> {
        while self.replica.position.next_offset <= last {
            let page = self.read(self.replica.position.next_offset..=last).await?;
            if page.is_empty() {
                break;
            }
            for (offset, bytes) in page {
                let message = LogMessage::decode(&bytes).map_err(|e| e.context(&self.name))?;
                self.apply(offset, &bytes, &message).await?;
                yield_now().await;
            }
        }
        Ok(())
    }

    /// Applies one message to the replica, and updates the local sessions.
    async fn apply(&mut self, offset: i64, bytes: &[u8], message: &LogMessage) -> Result<()> {
        if offset > self.replica.position.next_offset {
            self.offset_after_gap = offset;
            for token in self.replica.skip_trimmed_messages() {
                if let Some(local) = self.local_sessions.remove(token) {
                    local.fail(Error::unavailable(format!(
                        "{} was trimmed past a partition's unresolved claims",
                        self.name
                    )));
                }
            }
        }

        for entry in &message.entries {
            if self.replica.apply(offset, message.clock_ms, entry) {
                self.after_entry(entry).map_err(|error| self.discard_replica(error))?;
            }
        }
        self.replica.position.next_offset = offset + 1;
        self.replica.position.last_message = xxh3_64(bytes);
        self.local_sessions
            .after_message(offset, self.spec.scheduler.now(), &mut self.replica)
            .map_err(|error| self.discard_replica(error))?;
        self.make_room().await
    }

    /// Reacts to an entry that has taken effect in the replica.
    fn after_entry(&mut self, entry: &KeyLogEntry) -> io::Result<()> {
        match entry {
            KeyLogEntry::Claims { session, first, claims, .. } => {
                if let Some(local) = self.local_sessions.get_mut(session.token) {
                    local.judge(*first, claims, &mut self.replica)?;
                }
            }
            KeyLogEntry::Resolved { token, resolution } => {
                match self.local_sessions.get_mut(*token) {
                    Some(local) => {
                        local.note_resolved(resolution.end);
                        (self.spec.count_evictions)(self.replica.evict(local.arrival_ms));
                    }
                    // The worker that owns the session counts these evicted keys.
                    None => {
                        self.replica.evict(0);
                    }
                }
            }
            KeyLogEntry::Trimmed { before } => {
                self.replica
                    .sessions
                    .forget_before(*before, |token| self.local_sessions.contains(token));
            }
            KeyLogEntry::Alive(_)
            | KeyLogEntry::Evicted { .. }
            | KeyLogEntry::Imported { .. }
            | KeyLogEntry::Superseded { .. } => {}
        }
        Ok(())
    }

    /// Evicts the sessions that have been waited for too long. The replica must be at the end of
    /// the log.
    ///
    /// The time between two calls is capped, so that an outage does not count as waiting. The other
    /// worker could not write during the outage either.
    pub(super) fn evict_overdue_sessions(&mut self) {
        let now = self.spec.scheduler.now();
        let elapsed = (now - self.caught_up).min(2 * *POLL_INTERVAL.end());
        self.caught_up = now;
        for token in self.local_sessions.overdue_sessions(elapsed, &self.replica) {
            self.send(KeyLogEntry::Evicted { token });
        }
    }

    /// Discards the replica. Returns the `unavailable` error that makes its partitions begin new
    /// sessions.
    pub(super) fn discard_replica(&mut self, why: impl std::fmt::Display) -> Error {
        self.merge = None;
        self.replica.discard();
        Error::unavailable(format!(
            "the local copy of {} is lost or damaged ({why}), so it is read again",
            self.name
        ))
    }
}
