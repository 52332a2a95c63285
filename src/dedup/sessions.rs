//! The sessions that have written to a key log, as one worker's replica of that log knows them. A
//! [`Session`] is one period in which a writer reads a source partition.
//!
//! Each stored key records the session that claimed it. When a claim is judged,
//! [`Sessions::is_visible`] decides whether a stored key counts against that claim. The main rule is
//! that a writer's uncommitted keys from earlier sessions do not count against that writer, since it
//! reads those records again. A writer is the live topology, a replay of dead letters, or an import.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::entry::{Session, SessionWriter, TopicPartitionId};
use super::index::{KeyOrigin, SessionId};
use crate::base::scheduler::rule::SafetyRule;

/// The sessions that have a message in the untrimmed part of the log, or are open on this worker.
/// This table is stored on disk with the runs.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sessions {
    by_id: BTreeMap<SessionId, SessionState>,
    ids_by_token: BTreeMap<u64, SessionId>,
    /// For each partition and writer, the start offset and the token of the newest session.
    newest: BTreeMap<(TopicPartitionId, SessionWriter), (i64, u64)>,
    /// For each partition and writer, the start offset and the ancestors of the last session
    /// that superseded its predecessors.
    superseding: BTreeMap<(TopicPartitionId, SessionWriter), (i64, Ancestors)>,
    partitions: BTreeMap<TopicPartitionId, PartitionHistory>,
    /// The number of sessions ever registered, from which the next [`SessionId`] is derived.
    sessions_so_far: u32,
}

/// What the log has recorded about one session.
#[derive(Serialize, Deserialize)]
pub(super) struct SessionState {
    pub id: SessionId,
    pub session: Session,
    /// The number of the session's next claim.
    pub claimed: u64,
    /// The number of the session's first unresolved claim.
    pub resolved: u64,
    /// Whether the session was evicted or replaced, or is a finished import. Later entries of the
    /// session are ignored.
    pub is_over: bool,
    /// The offset and the server time of the session's latest message.
    pub last_offset: i64,
    pub last_clock_ms: i64,
}

impl SessionState {
    pub fn has_unresolved_claims(&self) -> bool {
        !self.is_over && self.resolved < self.claimed
    }
}

/// What the log has recorded about one source partition, across its sessions.
#[derive(Default, Serialize, Deserialize)]
struct PartitionHistory {
    /// The count of seeks when the partition's state was last emptied.
    seeks_when_emptied: u32,
    /// The start offset of the session that followed that seek. The keys of earlier sessions do not
    /// count against other writers.
    emptied_at_offset: i64,
    /// The arrival time of the partition's latest claim that was not secondary.
    arrival_ms: Option<i64>,
}

/// The earlier sessions that led to a session's checkpoint. Maps the token of each to the number of
/// its roots that are committed.
pub(super) type Ancestors = BTreeMap<u64, u64>;

/// The facts about a claim that decide which stored keys count against it.
#[derive(Clone, Copy)]
pub(super) struct Claimant<'a> {
    pub session: &'a Session,
    pub ancestors: &'a Ancestors,
    pub is_secondary: bool,
    /// Whether the record is a replayed dead letter that has passed this dedup before.
    pub has_passed_before: bool,
}

impl Sessions {
    /// Registers a session that an entry names. If the session is new and replaces an older
    /// session, returns the id of the older session.
    pub fn register(&mut self, session: Session) -> Option<SessionId> {
        if self.ids_by_token.contains_key(&session.token) {
            return None;
        }

        let id = SessionId::nth(self.sessions_so_far);
        self.sessions_so_far = self.sessions_so_far.wrapping_add(1);
        let rank = (session.start_offset, session.token);
        let newest =
            self.newest.entry((session.source.topic_partition, session.writer)).or_insert(rank);
        let is_over = *newest > rank;
        let mut replaced_token = None;
        if *newest < rank {
            replaced_token = Some(newest.1);
            *newest = rank;
        }

        let state = SessionState {
            id,
            session,
            claimed: 0,
            resolved: 0,
            is_over,
            last_offset: session.start_offset,
            last_clock_ms: 0,
        };
        self.by_id.insert(id, state);
        self.ids_by_token.insert(session.token, id);

        let partition = self.partitions.entry(session.source.topic_partition).or_default();
        if let Some(seeks) =
            session.emptied_by_seek.filter(|&seeks| seeks > partition.seeks_when_emptied)
        {
            partition.seeks_when_emptied = seeks;
            partition.emptied_at_offset = session.start_offset;
        }

        let replaced = self.get_mut(replaced_token?)?;
        replaced.is_over = true;
        Some(replaced.id)
    }

    pub fn get(&self, token: u64) -> Option<&SessionState> {
        self.by_id.get(self.ids_by_token.get(&token)?)
    }

    pub fn get_mut(&mut self, token: u64) -> Option<&mut SessionState> {
        self.by_id.get_mut(self.ids_by_token.get(&token)?)
    }

    pub fn by_id(&self, id: SessionId) -> Option<&SessionState> {
        self.by_id.get(&id)
    }

    pub fn all(&self) -> impl Iterator<Item = &SessionState> {
        self.by_id.values()
    }

    /// Returns the earlier sessions of the same writer and partition.
    pub fn before(&self, session: &Session) -> impl Iterator<Item = &Session> {
        self.all().map(|state| &state.session).filter(move |other| {
            (other.source.topic_partition, other.writer)
                == (session.source.topic_partition, session.writer)
                && other.start_offset < session.start_offset
        })
    }

    /// Records that the uncommitted keys of the sessions before `session` stop counting.
    pub fn supersede_before(&mut self, session: &Session) {
        let superseding = (session.start_offset, self.ancestors(session));
        self.superseding.insert((session.source.topic_partition, session.writer), superseding);
    }

    /// Whether a key is uncommitted, and a later session has superseded its session `owner`.
    fn is_superseded(&self, owner: &Session, origin: KeyOrigin) -> bool {
        self.superseding.get(&(owner.source.topic_partition, owner.writer)).is_some_and(
            |(start_offset, ancestors)| {
                owner.start_offset < *start_offset && !is_committed(owner, origin, ancestors)
            },
        )
    }

    /// Returns how many source partitions have ever had a session in this replica.
    pub fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    pub fn note_arrival(&mut self, partition: TopicPartitionId, arrival_ms: i64) {
        let known = &mut self.partitions.entry(partition).or_default().arrival_ms;
        *known = (*known).max(Some(arrival_ms));
    }

    pub fn latest_arrival_ms(&self, partition: TopicPartitionId) -> Option<i64> {
        self.partitions.get(&partition)?.arrival_ms
    }

    /// Follows the checkpoints back from `session`, and returns each session that they name.
    pub fn ancestors(&self, session: &Session) -> Ancestors {
        let mut ancestors = Ancestors::new();
        let mut next = session.resumes;
        while let Some((token, roots)) = next.filter(|(token, _)| !ancestors.contains_key(token)) {
            ancestors.insert(token, roots);
            next = self.get(token).and_then(|ancestor| ancestor.session.resumes);
        }
        ancestors
    }

    /// Whether the stored key with this origin can make the claimant's record a duplicate.
    ///
    /// A writer reads its uncommitted records again after a restart, so their keys must not count
    /// against that writer. They do count against other writers until they are superseded, which
    /// keeps the verdicts the same as before the restart. (The `SafetyRule` always holds outside
    /// tests.)
    pub fn is_visible(&self, origin: KeyOrigin, claimant: Claimant<'_>) -> bool {
        let Some(SessionState { session: owner, .. }) = self.by_id.get(&origin.session()) else {
            return false;
        };
        let own = claimant.session;
        let is_same_partition = owner.source.topic_partition == own.source.topic_partition;
        if is_same_partition && owner.writer == own.writer {
            return owner.token == own.token
                || is_committed(owner, origin, claimant.ancestors)
                || !SafetyRule::Uncommitted.holds();
        }

        let emptied_at = self
            .partitions
            .get(&owner.source.topic_partition)
            .map_or(0, |history| history.emptied_at_offset);
        let is_void = owner.start_offset < emptied_at
            || self.is_superseded(owner, origin)
            || own.writer == SessionWriter::Live && own.source.is_recreated(owner.source);
        // Visibility must be symmetric: two records see each other, or neither sees the other.
        // Otherwise a kept record could be dropped when it is read again, after its copies had been
        // dropped and committed.
        let is_out_of_scope =
            (claimant.is_secondary || origin.is_secondary()) && !is_same_partition;
        let is_own_dead_letter =
            claimant.has_passed_before && self.may_belong_to_dead_letter(owner, origin, own);
        !is_void && !is_out_of_scope && !is_own_dead_letter
    }

    /// Whether a stored key may belong to the record of a replayed dead letter, although no marker
    /// says so.
    fn may_belong_to_dead_letter(
        &self,
        owner: &Session,
        origin: KeyOrigin,
        replay: &Session,
    ) -> bool {
        if owner.source.topic_partition != replay.source.topic_partition {
            return false;
        }
        match owner.writer {
            // In format 1, every record that passed the dedup kept its key.
            SessionWriter::Import(_) => true,
            // The record may have been kept before a crash, and rejected when it was read again.
            SessionWriter::Live => {
                let newest = self.newest.get(&(owner.source.topic_partition, SessionWriter::Live));
                newest.and_then(|&(_, token)| self.get(token)).is_some_and(|newest| {
                    newest.session.token != owner.token
                        && !is_committed(owner, origin, &self.ancestors(&newest.session))
                })
            }
            SessionWriter::Replay(_) => false,
        }
    }

    /// Forgets the sessions whose messages are all below `offset`, except those whose token
    /// `is_open` accepts.
    pub fn forget_before(&mut self, offset: i64, is_open: impl Fn(u64) -> bool) {
        self.by_id.retain(|_, state| state.last_offset >= offset || is_open(state.session.token));
        self.ids_by_token.retain(|_, id| self.by_id.contains_key(id));
        self.newest.retain(|_, (_, token)| self.ids_by_token.contains_key(token));
        self.superseding.retain(|writer, _| self.newest.contains_key(writer));
    }
}

/// Whether a key of the session `owner` came from a root that is committed, according to
/// `ancestors`.
fn is_committed(owner: &Session, origin: KeyOrigin, ancestors: &Ancestors) -> bool {
    ancestors.get(&owner.token).is_some_and(|&roots| origin.is_before(roots))
}
