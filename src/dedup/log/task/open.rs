//! Loads a key log's replica, checks that the log has lost no messages, and begins the sessions that
//! partitions have requested. The task's main loop calls these methods. A loss fails only the
//! sessions that resume from keys in this log. The keys of format 1, which the first release kept in
//! changelogs, are imported here before a session begins.
//!
//! A key log is the Kafka partition where workers claim their records' keys, and the replica is
//! this worker's copy of it. [`crate::dedup`] describes the protocol and its sessions.

use futures::future::join_all;
use xxhash_rust::xxh3::xxh3_64;

use super::LogTask;
use crate::base::Result;
use crate::dedup::entry::{Claim, KeyLogEntry, Resolution, Session, SessionWriter};
use crate::dedup::log::{Import, SessionEvent, SessionRequest};

/// The maximum number of sessions that one message begins. A session takes under 100 bytes.
const SESSIONS_PER_MESSAGE: usize = 1000;

impl LogTask<'_> {
    /// Loads the replica from the local disk. Discards that copy if it is damaged, or if its last
    /// message is not in this log.
    pub(super) async fn load_from_disk(&mut self) -> Result<()> {
        if let Err(error) = self.replica.load() {
            tracing::warn!(
                "the local copy of {} is damaged ({error}), so the log is read again",
                self.name
            );
            self.replica.discard();
        }
        let last = self.replica.position.next_offset - 1;
        if last >= 0 {
            let page = self.read(last..=last).await?;
            let hash = page.first().map(|(_, message)| xxh3_64(message));
            if hash != Some(self.replica.position.last_message) {
                self.replica.discard();
            }
        }
        Ok(())
    }

    /// Begins or fails every requested session.
    pub(super) async fn open_sessions(&mut self) -> Result<()> {
        // An empty message finds the end of the log and the server's clock.
        self.append(Vec::new()).await?;
        if self.has_lost_messages() {
            // The `Trimmed` entry that explains the missing offsets may come just after the empty
            // message.
            self.read_to_end().await?;
        }
        let has_lost_messages = self.has_lost_messages();
        let accepts_loss = self.accepts_loss();

        let mut index = 0;
        while let Some((request, _)) = self.requested.get_mut(index) {
            let imports = std::mem::take(&mut request.imports);
            let imported = self.import(imports).await?;
            match imported.and_then(|()| self.check_history(index, has_lost_messages)) {
                Ok(()) => index += 1,
                Err(error) => {
                    let (_, listener) = self.requested.remove(index);
                    listener(SessionEvent::Failed(error));
                }
            }
        }

        self.begin_sessions().await?;
        if has_lost_messages && accepts_loss {
            self.send(KeyLogEntry::Trimmed { before: self.offset_after_gap });
        }
        Ok(())
    }

    /// Fails if the requested session at `index` needs keys that the log has lost.
    fn check_history(&self, index: usize, has_lost_messages: bool) -> Result<()> {
        let (request, _) = &self.requested[index];
        let is_unknown = |(token, _)| self.replica.sessions.get(token).is_none();
        let was_replaced = self.replica.position.trimmed_to == 0
            && request.session.resumes.is_some_and(is_unknown);
        match request.expects_history && (has_lost_messages || was_replaced) {
            true => Err(request.error_if_lost.clone()),
            false => Ok(()),
        }
    }

    /// Appends the requested sessions to the log, and opens those whose checkpoints are still the
    /// latest.
    async fn begin_sessions(&mut self) -> Result<()> {
        for (request, _) in &mut self.requested {
            request.session.start_offset = self.replica.position.next_offset;
        }
        let sessions = Vec::from_iter(self.requested.iter().map(|(request, _)| request.session));
        for sessions in sessions.chunks(SESSIONS_PER_MESSAGE) {
            self.append(sessions.iter().copied().map(KeyLogEntry::Alive).collect()).await?;
        }

        let checks = self.requested.iter_mut().map(|(request, _)| &mut request.check_checkpoint);
        let checks = join_all(checks).await;
        for ((request, listener), check) in
            std::mem::take(&mut self.requested).into_iter().zip(checks)
        {
            if let Err(error) = check {
                listener(SessionEvent::Failed(error));
                continue;
            }
            let SessionRequest { session, resolution_timeout, .. } = request;
            let last =
                self.replica.sessions.before(&session).max_by_key(|earlier| earlier.start_offset);
            if last.is_some_and(|last| last.settings_hash != session.settings_hash) {
                self.send(KeyLogEntry::Superseded { token: session.token });
            }
            self.local_sessions.add(session, resolution_timeout, listener, &self.replica);
        }
        Ok(())
    }

    /// Whether a loss of messages is accepted: an operator has run `seek --empty-state`, or the
    /// log's only partition starts without history. A new partition cannot accept a loss on behalf
    /// of the other partitions that share a log.
    fn accepts_loss(&self) -> bool {
        let starts_afresh = |request: &SessionRequest| {
            request.session.writer == SessionWriter::Live && !request.expects_history
        };
        self.requested.iter().any(|(request, _)| {
            request.session.emptied_by_seek.is_some()
                || !self.spec.is_shared && starts_afresh(request)
        })
    }

    /// Whether offsets are missing from the log that no `Trimmed` entry accounts for.
    pub(super) fn has_lost_messages(&self) -> bool {
        self.offset_after_gap > self.replica.position.trimmed_to
    }

    /// Copies keys from changelogs of format 1 into the log, unless that is already done. The inner
    /// error is a failure to read such a changelog, and fails only the session that asked. The
    /// outer error fails the whole task.
    async fn import(&mut self, imports: Vec<Import>) -> Result<Result<()>> {
        for Import { token, source, keys } in imports {
            if self.replica.sessions.get(token).is_some_and(|state| state.is_over) {
                continue;
            }
            let keys = match keys.await {
                Ok(keys) => keys,
                Err(error) => return Ok(Err(error)),
            };
            let writer = SessionWriter::Import(token);
            let session = Session {
                token,
                start_offset: 0,
                source,
                writer,
                resumes: None,
                emptied_by_seek: None,
                settings_hash: 0,
            };
            let mut first = 0;
            for keys in keys.chunks(self.spec.claims_per_message) {
                let claims = keys.iter().map(|&key| Claim { key, root: 0, is_secondary: false });
                let arrival_ms = keys.iter().map(|key| key.time_ms).max().unwrap_or(0);
                let end = first + keys.len() as u64;
                self.append(vec![
                    KeyLogEntry::Claims { session, first, arrival_ms, claims: claims.collect() },
                    KeyLogEntry::Resolved {
                        token,
                        resolution: Resolution { end, ..Default::default() },
                    },
                ])
                .await?;
                first = end;
            }
            self.append(vec![KeyLogEntry::Alive(session), KeyLogEntry::Imported { token }]).await?;
        }
        Ok(Ok(()))
    }
}
