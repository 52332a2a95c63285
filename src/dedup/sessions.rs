//! The sessions that have written to a key log, and whose kept keys count against whom.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::entry::{Session, Writer};
use super::index::{Origin, SessionId};
use crate::base::scheduler::rule::SafetyRule;

/// See [`Source::partition`](super::entry::Source::partition).
type PartitionId = (u64, i32);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sessions {
    by_id: BTreeMap<SessionId, SessionState>,
    ids_by_token: BTreeMap<u64, SessionId>,
    /// By partition and writer, the number and the token of the newest session.
    newest: BTreeMap<(PartitionId, Writer), (i64, u64)>,
    /// By partition and writer, the number and the ancestors of the last session that has superseded
    /// those before it.
    superseding: BTreeMap<(PartitionId, Writer), (i64, Ancestors)>,
    partitions: BTreeMap<PartitionId, PartitionState>,
    sessions_so_far: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SessionState {
    pub id: SessionId,
    pub session: Session,
    /// The number of its next claim.
    pub claimed: u64,
    /// The number of its first unresolved claim.
    pub resolved: u64,
    /// Set once it is evicted or replaced. Its later entries are ignored.
    pub is_over: bool,
    /// The offset and the clock of its latest message.
    pub last_offset: i64,
    pub last_clock_ms: i64,
}

impl SessionState {
    pub fn has_unresolved_claims(&self) -> bool {
        !self.is_over && self.resolved < self.claimed
    }
}

#[derive(Default, Serialize, Deserialize)]
struct PartitionState {
    /// The count of seeks when its state was last emptied, and the number of the session that followed.
    emptied: (u32, i64),
    /// When the latest of its claims arrived that was not secondary.
    arrival_ms: Option<i64>,
}

/// By token, how many roots of each of a writer's earlier sessions lie below its checkpoint.
pub(super) type Ancestors = BTreeMap<u64, u64>;

/// A claim's view of the stored keys.
#[derive(Clone, Copy)]
pub(super) struct Claimant<'a> {
    pub session: &'a Session,
    pub ancestors: &'a Ancestors,
    pub is_secondary: bool,
    /// Whether the record is a replayed dead letter that has passed this dedup before.
    pub has_passed_before: bool,
}

impl Sessions {
    /// Notes a session that an entry names. If it is new and ends another, gives that one's id.
    pub fn introduce(&mut self, session: Session) -> Option<SessionId> {
        if self.ids_by_token.contains_key(&session.token) {
            return None;
        }
        let id = SessionId::nth(self.sessions_so_far);
        self.sessions_so_far = self.sessions_so_far.wrapping_add(1);
        let rank = (session.number, session.token);
        let newest = self.newest.entry((session.source.partition, session.writer)).or_insert(rank);
        let is_over = *newest > rank;
        let replaced = (*newest < rank).then(|| std::mem::replace(newest, rank).1);
        let state = SessionState {
            id,
            session,
            claimed: 0,
            resolved: 0,
            is_over,
            last_offset: session.number,
            last_clock_ms: 0,
        };
        self.by_id.insert(id, state);
        self.ids_by_token.insert(session.token, id);
        let partition = self.partitions.entry(session.source.partition).or_default();
        if let Some(seeks) = session.emptied_by_seek.filter(|&seeks| seeks > partition.emptied.0) {
            partition.emptied = (seeks, session.number);
        }
        let replaced = self.get_mut(replaced?)?;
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

    /// The earlier sessions of the same writer and partition.
    pub fn before(&self, session: &Session) -> impl Iterator<Item = &Session> {
        self.all().map(|state| &state.session).filter(move |other| {
            (other.source.partition, other.writer) == (session.source.partition, session.writer)
                && other.number < session.number
        })
    }

    pub fn supersede_before(&mut self, session: &Session) {
        let superseding = (session.number, self.ancestors(session));
        self.superseding.insert((session.source.partition, session.writer), superseding);
    }

    fn is_superseded(&self, owner: &Session, origin: Origin) -> bool {
        self.superseding.get(&(owner.source.partition, owner.writer)).is_some_and(
            |(number, ancestors)| owner.number < *number && !is_committed(owner, origin, ancestors),
        )
    }

    pub fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    pub fn note_arrival(&mut self, partition: PartitionId, arrival_ms: i64) {
        let known = &mut self.partitions.entry(partition).or_default().arrival_ms;
        *known = (*known).max(Some(arrival_ms));
    }

    pub fn latest_arrival_ms(&self, partition: PartitionId) -> Option<i64> {
        self.partitions.get(&partition)?.arrival_ms
    }

    pub fn ancestors(&self, session: &Session) -> Ancestors {
        let mut ancestors = Ancestors::new();
        let mut next = session.resumes;
        while let Some((token, roots)) = next.filter(|(token, _)| !ancestors.contains_key(token)) {
            ancestors.insert(token, roots);
            next = self.get(token).and_then(|ancestor| ancestor.session.resumes);
        }
        ancestors
    }

    /// Whether a stored key can make a claim a duplicate.
    ///
    /// A writer reads again whatever it had not committed, so the keys of those records must not
    /// count against itself. Until they are superseded they do count against other writers, which
    /// keeps the verdicts the same.
    pub fn is_visible(&self, origin: Origin, claimant: Claimant<'_>) -> bool {
        let Some(SessionState { session: owner, .. }) = self.by_id.get(&origin.session()) else {
            return false;
        };
        let own = claimant.session;
        let is_same_partition = owner.source.partition == own.source.partition;
        if is_same_partition && owner.writer == own.writer {
            return owner.token == own.token
                || is_committed(owner, origin, claimant.ancestors)
                || !SafetyRule::Uncommitted.holds();
        }
        let emptied_at = self.partitions.get(&owner.source.partition).map_or(0, |p| p.emptied.1);
        let is_void = owner.number < emptied_at
            || self.is_superseded(owner, origin)
            || own.writer == Writer::Live && own.source.is_recreated(owner.source);
        // Two records must see each other or neither: if only one did, a record that was kept could be
        // dropped when it is read again, after its own copies have been dropped and committed.
        let is_out_of_scope =
            (claimant.is_secondary || origin.is_secondary()) && !is_same_partition;
        let is_own_letter =
            claimant.has_passed_before && self.may_be_letters_own(owner, origin, own);
        !is_void && !is_out_of_scope && !is_own_letter
    }

    /// Whether a key may have come with a dead letter's own record, though the letter has no marker.
    fn may_be_letters_own(&self, owner: &Session, origin: Origin, replay: &Session) -> bool {
        if owner.source.partition != replay.source.partition {
            return false;
        }
        match owner.writer {
            // In format 1, every record that passed has kept its key.
            Writer::Import(_) => true,
            // The record may have been kept before a crash, and rejected when it was read again.
            Writer::Live => {
                let newest = self.newest.get(&(owner.source.partition, Writer::Live));
                newest.and_then(|&(_, token)| self.get(token)).is_some_and(|newest| {
                    newest.session.token != owner.token
                        && !is_committed(owner, origin, &self.ancestors(&newest.session))
                })
            }
            Writer::Replay(_) => false,
        }
    }

    /// Forgets the sessions whose messages are all trimmed, but for those that `is_open` names.
    pub fn forget_before(&mut self, offset: i64, is_open: impl Fn(u64) -> bool) {
        self.by_id.retain(|_, state| state.last_offset >= offset || is_open(state.session.token));
        self.ids_by_token.retain(|_, id| self.by_id.contains_key(id));
        self.newest.retain(|_, (_, token)| self.ids_by_token.contains_key(token));
        self.superseding.retain(|writer, _| self.newest.contains_key(writer));
    }
}

fn is_committed(owner: &Session, origin: Origin, ancestors: &Ancestors) -> bool {
    ancestors.get(&owner.token).is_some_and(|&roots| origin.is_before(roots))
}
