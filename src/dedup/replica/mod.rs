//! One worker's copy of a key log, which is the Kafka partition where workers claim their records'
//! keys (see [`crate::dedup`]). The copy is the result of applying the log's messages in order.
//!
//! The key log's task applies each entry here, and then asks for verdicts on its own claims.
//! Replicas need not agree on which keys have expired, because a claim is judged only by the worker
//! that made it, and the other workers accept that worker's resolution.
//!
//! - This file: loads the replica, and applies entries.
//! - [`judge`]: compares claims with earlier claims and kept keys.
//! - [`retention`]: flushes keys to disk, merges runs, and forgets keys.

mod judge;
mod retention;

use std::io;

use serde::{Deserialize, Serialize};

pub(super) use self::judge::Finding;
use super::entry::{KeyLogEntry, Resolution, Session};
use super::expiry::Arrival;
use super::index::{LogExtent, Memtable, Runs, UnresolvedClaims};
use super::sessions::Sessions;
use crate::state::memory::PoolShare;

/// How far a replica has read its log. The position is stored on disk with the runs.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct LogPosition {
    pub next_offset: i64,
    /// A hash of the message before `next_offset`. It distinguishes this log from a deleted log of
    /// the same name.
    pub last_message: u64,
    /// All messages below this offset have expired, or their loss has been accepted.
    pub trimmed_to: i64,
}

/// The settings that decide how long a replica keeps keys.
#[derive(Clone, Copy)]
pub(super) struct ReplicaLimits {
    pub window_ms: i64,
    /// The maximum number of keys for each partition that has written to the log.
    pub max_keys: Option<usize>,
}

/// The sessions and keys of one key log, as far as this worker has read it.
pub(super) struct Replica {
    pub position: LogPosition,
    pub sessions: Sessions,
    /// Whether keys have expired or been evicted since the log was last trimmed.
    pub has_forgotten: bool,
    limits: ReplicaLimits,
    memtable: Memtable,
    memory: PoolShare,
    runs: Runs,
}

impl Replica {
    pub fn new(limits: ReplicaLimits, runs: Runs, memory: PoolShare) -> Self {
        Self {
            position: LogPosition::default(),
            sessions: Sessions::default(),
            has_forgotten: false,
            limits,
            memtable: Memtable::default(),
            memory,
            runs,
        }
    }

    /// Resumes from the copy that an earlier worker left on disk, if there is one.
    pub fn load(&mut self) -> io::Result<()> {
        if let Some(checkpoint) = self.runs.load()? {
            let (position, sessions, unresolved): (LogPosition, Sessions, UnresolvedClaims) =
                postcard::from_bytes(checkpoint).map_err(io::Error::other)?;
            self.position = position;
            self.sessions = sessions;
            self.memtable.reset(unresolved, 0);
        }
        Ok(())
    }

    /// Empties the replica, and deletes its copy on disk.
    pub fn discard(&mut self) {
        self.runs.discard();
        self.position = LogPosition::default();
        self.sessions = Sessions::default();
        self.memtable = Memtable::default();
    }

    /// Applies one entry of the message at `offset`, and returns whether the entry took effect. An
    /// entry has no effect if it is a repeat, or if its session is over.
    pub fn apply(&mut self, offset: i64, clock_ms: i64, entry: &KeyLogEntry) -> bool {
        let extent = |partition_ms: i64| {
            let arrival = Arrival { partition_ms: partition_ms.min(clock_ms), clock_ms };
            LogExtent { first_offset: offset, arrival }
        };
        let token = match entry {
            KeyLogEntry::Alive(session) | KeyLogEntry::Claims { session, .. } => {
                self.register(*session)
            }
            KeyLogEntry::Resolved { token, .. }
            | KeyLogEntry::Evicted { token }
            | KeyLogEntry::Superseded { token }
            | KeyLogEntry::Imported { token } => *token,
            KeyLogEntry::Trimmed { before } => {
                self.position.trimmed_to = self.position.trimmed_to.max(*before);
                return true;
            }
        };

        let Some(state) = self.sessions.get_mut(token) else { return false };
        state.last_offset = offset;
        state.last_clock_ms = clock_ms;

        match entry {
            _ if state.is_over => return false,
            KeyLogEntry::Claims { session, first, arrival_ms, claims }
                if *first >= state.claimed =>
            {
                // Both are claim numbers. They are equal if the session has no unresolved claim.
                if state.resolved == state.claimed {
                    state.resolved = *first;
                }
                state.claimed = first.saturating_add(claims.len() as u64);
                let extent = extent(*arrival_ms);
                self.memtable.add_claims(state.id, *first, extent, claims);
                if claims.iter().any(|claim| !claim.is_secondary) {
                    self.sessions
                        .note_arrival(session.source.topic_partition, extent.arrival.partition_ms);
                }
            }
            KeyLogEntry::Resolved { resolution, .. } if resolution.end > state.resolved => {
                let Resolution { end, not_kept, markers } = resolution;
                state.resolved = *end;
                state.claimed = state.claimed.max(*end);
                let mut not_kept = not_kept.iter().peekable();
                self.memtable.resolve(state.id, *end, |claim| {
                    while not_kept.next_if(|&&other| other < claim).is_some() {}
                    not_kept.peek() != Some(&&claim)
                });
                // A marker lets the replay of a dead letter recognize that letter's key as its own. The
                // marker's arrival is the current time, so that it never expires before that key.
                self.memtable.add_kept(state.id, extent(clock_ms), markers.iter().copied());
            }
            KeyLogEntry::Evicted { .. } if state.has_unresolved_claims() => {
                state.is_over = true;
                self.memtable.withdraw(state.id);
            }
            KeyLogEntry::Imported { .. } => state.is_over = true,
            KeyLogEntry::Superseded { .. } => {
                let session = state.session;
                self.sessions.supersede_before(&session);
            }
            KeyLogEntry::Alive(_) => {}
            _ => return false,
        }
        true
    }

    /// Registers a session, and withdraws the claims of the session that it replaces. Returns the
    /// session's token.
    fn register(&mut self, session: Session) -> u64 {
        if let Some(replaced) = self.sessions.register(session) {
            self.memtable.withdraw(replaced);
        }
        session.token
    }

    /// Withdraws all unresolved claims, after the log was trimmed past this replica's position.
    /// The trimmed messages held the resolutions of the claims, and their keys have since expired.
    /// Returns the tokens of the sessions that made the claims.
    pub fn skip_trimmed_messages(&mut self) -> Vec<u64> {
        let unresolved = self.sessions.all().filter(|state| state.has_unresolved_claims());
        let tokens = Vec::from_iter(unresolved.map(|state| state.session.token));
        for &token in &tokens {
            if let Some(state) = self.sessions.get_mut(token) {
                state.resolved = state.claimed;
                self.memtable.withdraw(state.id);
            }
        }
        tokens
    }
}

/// The fuzz target. Checks that a message that decodes survives a round trip, and can be applied
/// twice.
#[cfg(test)]
pub(crate) fn fuzz(bytes: &[u8]) -> bool {
    use super::entry::LogMessage;

    let Ok(message) = LogMessage::decode(bytes) else { return false };
    assert_eq!(LogMessage::decode(&message.encode().unwrap()).unwrap(), message);
    let local = crate::state::local::LocalState::unbounded();
    let scheduler = crate::base::scheduler::seeded::SeededRunner::new(0, 0).scheduler();
    let limits = ReplicaLimits { window_ms: 1000, max_keys: Some(1) };
    let runs = Runs::empty(&local, &scheduler, "log");
    let mut replica = Replica::new(limits, runs, local.memtables.share());
    for (offset, entry) in (0..).zip(message.entries.iter().chain(&message.entries)) {
        replica.apply(offset, message.clock_ms, entry);
        replica.evict(message.clock_ms);
    }
    true
}
