//! Appends to a key log, reads what other workers have appended, and applies both to the replica in
//! offset order. The task's main loop calls these methods.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::{LogTask, POLL};
use crate::base::scheduler::yield_now;
use crate::base::{Error, Result};
use crate::dedup::entry::{Entry, LogMessage};
use crate::dedup::log::LogSpec;
use crate::spi::changelog::ChangelogPage;

/// The resolution timeout of a session that had to split one root's claims over several messages.
/// Such claims could wait for another session's claims in a cycle.
const TIMEOUT_AFTER_SPLIT: Duration = Duration::from_secs(60);

impl LogTask<'_> {
    /// Appends one message of queued entries.
    pub(super) async fn append_from_outbox(&mut self) -> Result<()> {
        let packed = self.outbox.take_message(self.spec.claims_per_message);
        if let Some(client) = packed.has_split_root.and_then(|token| self.clients.get_mut(token)) {
            client.resolution_timeout.get_or_insert(TIMEOUT_AFTER_SPLIT);
        }
        self.append(packed.entries).await?;
        self.evict_overdue_sessions();
        Ok(())
    }

    /// Appends a message, and brings the replica up to and including that message.
    pub(super) async fn append(&mut self, entries: Vec<Entry>) -> Result<()> {
        let LogSpec { changelog, id, partition, scheduler, .. } = self.spec;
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
return Err(self.start_over("the log has been deleted and created again"));
        }
        self.read_up_to(appended.offset - 1).await?;
        self.apply(appended.offset, &bytes, &message).await
    }

    pub(super) async fn read(&mut self, offsets: RangeInclusive<i64>) -> Result<ChangelogPage> {
        let LogSpec { changelog, id, partition, scheduler, .. } = self.spec;
        scheduler
            .retry_while_unavailable(&self.name, || changelog.read(id, *partition, offsets.clone()))
            .await
    }

    /// Reads up to the log's current end offset. Reading until nothing is left might never finish,
    /// because other workers keep appending.
    pub(super) async fn read_to_end(&mut self) -> Result<()> {
        let LogSpec { changelog, id, partition, scheduler, .. } = self.spec;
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
                if let Some(client) = self.clients.remove(token) {
                    client.fail(Error::unavailable(format!(
                        "{} was trimmed past a partition's unresolved claims",
                        self.name
                    )));
                }
            }
        }

        for entry in &message.entries {
            if self.replica.apply(offset, message.clock_ms, entry) {
                self.after_entry(entry).map_err(|error| self.start_over(error))?;
            }
        }
        self.replica.position.next_offset = offset + 1;
        self.replica.position.last_message = xxh3_64(bytes);
        self.clients
            .after_message(offset, self.spec.scheduler.now(), &mut self.replica)
            .map_err(|error| self.start_over(error))?;
        self.make_room().await
    }

    /// Reacts to an entry that has taken effect in the replica.
    fn after_entry(&mut self, entry: &Entry) -> io::Result<()> {
        match entry {
            Entry::Claims { session, first, claims, .. } => {
                if let Some(client) = self.clients.get_mut(session.token) {
                    client.judge(*first, claims, &mut self.replica)?;
                }
            }
            Entry::Resolved { token, resolution } => match self.clients.get_mut(*token) {
                Some(client) => {
                    client.note_resolved(resolution.end);
                    (self.spec.count_evictions)(self.replica.evict(client.arrival_ms));
                }
                // The worker that owns the session counts these evicted keys.
                None => drop(self.replica.evict(0)),
            },
            Entry::Trimmed { before } => {
                self.replica.sessions.forget_before(*before, |token| self.clients.contains(token));
            }
            Entry::Alive(_)
            | Entry::Evicted { .. }
            | Entry::Imported { .. }
            | Entry::Superseded { .. } => {}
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
        let elapsed = (now - self.caught_up).min(2 * *POLL.end());
        self.caught_up = now;
        for token in self.clients.overdue_sessions(elapsed, &self.replica) {
            self.send(Entry::Evicted { token });
        }
    }

    /// Discards the replica. Returns the `unavailable` error that makes its partitions begin new
    /// sessions.
    pub(super) fn start_over(&mut self, why: impl std::fmt::Display) -> Error {
        self.merge = None;
        self.replica.discard();
        Error::unavailable(format!(
            "the local copy of {} is lost or damaged ({why}), so it is read again",
            self.name
        ))
    }
}
