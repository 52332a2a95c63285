//! What one worker knows of a key log: the result of applying its messages in order.
//!
//! Replicas need not agree on which keys have expired. A claim is judged only by its own worker,
//! and the others take that worker's resolution as it is.

use std::io;

use serde::{Deserialize, Serialize};

use super::entry::{Claim, Entry, Resolution, Session};
use super::index::{Conflict, Extent, Memtable, Merged, Origin, Runs, UnresolvedClaims};
use super::key::Key;
use super::sessions::{Claimant, SessionState, Sessions};
use super::time::{Arrival, Horizon};
use crate::base::scheduler::rule::SafetyRule;
use crate::state::memory::Share;

/// A smaller memtable is not worth rebuilding for its garbage.
const SMALL_MEMTABLE: usize = 256 << 10;

/// What an earlier claim of the same key means for a claim.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Finding {
    First,
    Duplicate,
    /// The verdict depends on the claim with this number, of the session with this token.
    Behind {
        token: u64,
        claim: u64,
    },
}

/// How far a replica has read. It is stored with the runs.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct LogPosition {
    pub next_offset: i64,
    /// A hash of the message before that offset. It tells this log from an earlier one of its name.
    pub last_message: u64,
    /// All messages below this offset have expired.
    pub trimmed_to: i64,
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub window_ms: i64,
    /// For each partition that uses the log.
    pub max_keys: Option<usize>,
}

pub(super) struct Replica {
    pub position: LogPosition,
    pub sessions: Sessions,
    /// Whether keys have expired or been evicted since the log was last trimmed.
    pub has_forgotten: bool,
    limits: Limits,
    memtable: Memtable,
    memory: Share,
    runs: Runs,
}

impl Replica {
    pub fn new(limits: Limits, runs: Runs, memory: Share) -> Self {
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

    /// Goes on from what an earlier worker has left on the disk, if there is anything.
    pub fn load(&mut self) -> io::Result<()> {
        if let Some(checkpoint) = self.runs.load()? {
            let unresolved: UnresolvedClaims;
            (self.position, self.sessions, unresolved) =
                postcard::from_bytes(checkpoint).map_err(io::Error::other)?;
            self.memtable.reset(unresolved, 0);
        }
        Ok(())
    }

    /// Forgets everything, on the disk too.
    pub fn discard(&mut self) {
        self.runs.discard();
        self.position = LogPosition::default();
        self.sessions = Sessions::default();
        self.memtable = Memtable::default();
    }

    /// Says whether the entry counted. One that is repeated, or is of a session that is over, does not.
    pub fn apply(&mut self, offset: i64, clock_ms: i64, entry: &Entry) -> bool {
        let extent = |partition_ms: i64| {
            let arrival = Arrival { partition_ms: partition_ms.min(clock_ms), clock_ms };
            Extent { first_offset: offset, arrival }
        };
        let token = match entry {
            Entry::Alive(session) | Entry::Claims { session, .. } => self.introduce(*session),
            Entry::Resolved { token, .. }
            | Entry::Evicted { token }
            | Entry::Superseded { token }
            | Entry::Imported { token } => *token,
            Entry::Trimmed { before } => {
                self.position.trimmed_to = self.position.trimmed_to.max(*before);
                return true;
            }
        };
        let Some(state) = self.sessions.get_mut(token) else { return false };
        state.last_offset = offset;
        state.last_clock_ms = clock_ms;
        match entry {
            _ if state.is_over => return false,
            Entry::Claims { session, first, arrival_ms, claims } if *first >= state.claimed => {
                if state.resolved == state.claimed {
                    state.resolved = *first;
                }
                state.claimed = first.saturating_add(claims.len() as u64);
                let extent = extent(*arrival_ms);
                self.memtable.add_claims(state.id, *first, extent, claims);
                if claims.iter().any(|claim| !claim.is_secondary) {
                    self.sessions
                        .note_arrival(session.source.partition, extent.arrival.partition_ms);
                }
            }
            Entry::Resolved { resolution, .. } if resolution.end > state.resolved => {
                let Resolution { end, not_kept, letters } = resolution;
                state.resolved = *end;
                state.claimed = state.claimed.max(*end);
                let mut not_kept = not_kept.iter().peekable();
                self.memtable.resolve(state.id, *end, |claim| {
                    while not_kept.next_if(|&&other| other < claim).is_some() {}
                    not_kept.peek() != Some(&&claim)
                });
                // A marker counts as arriving now, so that it never expires before the letter's key.
                self.memtable.add_kept(state.id, extent(clock_ms), letters.iter().copied());
            }
            Entry::Evicted { .. } if state.has_unresolved_claims() => {
                state.is_over = true;
                self.memtable.withdraw(state.id);
            }
            Entry::Imported { .. } => state.is_over = true,
            Entry::Superseded { .. } => {
                let session = state.session;
                self.sessions.supersede_before(&session);
            }
            Entry::Alive(_) => {}
            _ => return false,
        }
        true
    }

    fn introduce(&mut self, session: Session) -> u64 {
        if let Some(replaced) = self.sessions.introduce(session) {
            self.memtable.withdraw(replaced);
        }
        session.token
    }

    /// For a replica that the log's trimming has overtaken. Its unresolved claims have been resolved
    /// and have expired since. Gives the tokens of their sessions.
    pub fn skip_trimmed_messages(&mut self) -> Vec<u64> {
        let behind = self.sessions.all().filter(|state| state.has_unresolved_claims());
        let tokens = Vec::from_iter(behind.map(|state| state.session.token));
        for &token in &tokens {
            if let Some(state) = self.sessions.get_mut(token) {
                state.resolved = state.claimed;
                self.memtable.withdraw(state.id);
            }
        }
        tokens
    }

    /// Judges the claims of an entry that has just been applied. Gives the index and the finding of
    /// each that is not [`Finding::First`], in order. `claimant` is asked by index.
    pub fn judge<'a>(
        &mut self,
        token: u64,
        first: u64,
        claims: &[Claim],
        claimant: impl Fn(usize) -> Claimant<'a>,
    ) -> io::Result<Vec<(usize, Finding)>> {
        let Some(first_slot) = self.slot_of(token, first) else { return Ok(Vec::new()) };
        let mut is_on_disk = vec![false; claims.len()];
        self.runs.find(
            claims.iter().map(|claim| claim.key),
            self.limits.window_ms,
            |index, origin| self.sessions.is_visible(origin, claimant(index)),
            |index| is_on_disk[index] = true,
        )?;
        let mut findings = Vec::new();
        for (index, is_on_disk) in is_on_disk.into_iter().enumerate() {
            let finding = match is_on_disk {
                true => Finding::Duplicate,
                false => self.finding(first_slot + index, claims[index].root, || claimant(index)),
            };
            if finding != Finding::First {
                findings.push((index, finding));
            }
        }
        Ok(findings)
    }

    /// Judges a claim that was [behind](Finding::Behind) another. A third copy may have been kept and
    /// flushed while it waited, so the runs are searched again.
    pub fn judge_again(
        &self,
        number: u64,
        claim: &Claim,
        claimant: Claimant<'_>,
    ) -> io::Result<Finding> {
        let mut finding = match self.slot_of(claimant.session.token, number) {
            Some(slot) => self.finding(slot, claim.root, || claimant),
            None => Finding::Duplicate,
        };
        if finding != Finding::Duplicate {
            self.runs.find(
                [claim.key].into_iter(),
                self.limits.window_ms,
                |_, origin| self.sessions.is_visible(origin, claimant),
                |_| finding = Finding::Duplicate,
            )?;
        }
        Ok(finding)
    }

    fn slot_of(&self, token: u64, claim: u64) -> Option<usize> {
        self.memtable.slot_of(self.sessions.get(token)?.id, claim)
    }

    #[inline]
    fn finding<'a>(&self, slot: usize, root: u64, claimant: impl Fn() -> Claimant<'a>) -> Finding {
        let counts = |origin| self.sessions.is_visible(origin, claimant());
        match self.memtable.conflict_of(slot, self.limits.window_ms, counts) {
            None => Finding::First,
            Some(Conflict::Unresolved(origin, claim)) if SafetyRule::AwaitResolution.holds() => {
                let token = self.sessions.by_id(origin.session()).map_or(0, |s| s.session.token);
                // The tuples of one message stand or fall together, so there is nothing to wait for.
                let is_sibling = token == claimant().session.token
                    && origin == Origin::new(origin.session(), root, origin.is_secondary());
                if is_sibling { Finding::Duplicate } else { Finding::Behind { token, claim } }
            }
            Some(_) => Finding::Duplicate,
        }
    }

    /// Takes out a claim of this worker that was found to be a duplicate, so that no later one waits for it.
    pub fn discard_claim(&mut self, token: u64, claim: u64) {
        if let Some(slot) = self.slot_of(token, claim) {
            self.memtable.discard(slot);
        }
    }

    /// Whether a dead letter's [marker](Key::of_letter) is stored.
    pub fn has_marker(&self, marker: Key, claimant: Claimant<'_>) -> io::Result<bool> {
        let counts = |origin| self.sessions.is_visible(origin, claimant);
        let mut is_found = self.memtable.has(marker, i64::MAX, counts);
        let accepts = |_, origin| counts(origin);
        self.runs.find([marker].into_iter(), i64::MAX, accepts, |_| is_found = true)?;
        Ok(is_found)
    }

    pub fn is_unresolved(&self, token: u64, claim: u64) -> bool {
        let is_open = |state: &SessionState| !state.is_over && state.resolved <= claim;
        self.sessions.get(token).is_some_and(is_open)
    }

    /// Forgets the oldest keys beyond `max_keys`. Gives how many of them were still within their
    /// window at `arrival_ms`.
    pub fn evict(&mut self, arrival_ms: i64) -> u64 {
        let Some(max_keys) = self.limits.max_keys else { return 0 };
        let most = max_keys.saturating_mul(self.sessions.partition_count());
        let mut total = self.runs.keys() + self.memtable.kept();
        let window_ms = self.limits.window_ms;
        let mut early = 0;
        let mut note = |extent: Extent, keys: usize| {
            let is_early = arrival_ms.saturating_sub(extent.arrival.partition_ms) < window_ms;
            early += if is_early { keys as u64 } else { 0 };
            self.has_forgotten = true;
        };
        let mut is_oldest = true;
        self.runs.remove(|extent, keys| {
            is_oldest &= total - keys >= most;
            if is_oldest {
                total -= keys;
                note(extent, keys);
            }
            is_oldest
        });
        if self.runs.keys() == 0 {
            self.memtable.evict_beyond(most, note);
        }
        early
    }

    /// Flushes the memtable to a run if it has more than its share of memory. After an error nothing
    /// has changed.
    pub fn make_room(&mut self) -> io::Result<()> {
        self.memory.set(self.memtable.bytes());
        let is_large = self.memory.must_shrink() || self.memtable.bytes() > SMALL_MEMTABLE;
        if is_large && self.memtable.is_mostly_garbage(self.memtable.kept()) {
            self.memtable.retain(|_| true);
            self.memory.set(self.memtable.bytes());
        }
        // Unresolved claims stay in any case, and must not make each few keys a run.
        let is_worth_a_run = self.memtable.kept() * 128 >= self.memory.guaranteed();
        if !self.memory.must_shrink() || !is_worth_a_run {
            return Ok(());
        }
        let Some(keys) = self.memtable.sorted() else { return Ok(()) };
        let unresolved = self.memtable.unresolved_claims();
        let checkpoint = postcard::to_stdvec(&(&self.position, &self.sessions, &unresolved));
        self.runs.add(&keys, checkpoint.map_err(io::Error::other)?)?;
        self.memtable.reset(unresolved, self.memory.guaranteed() / 4 * 5);
        self.memory.set(self.memtable.bytes());
        Ok(())
    }

    pub fn has_lost_its_folder(&self) -> bool {
        self.runs.is_lost()
    }

    pub fn plan_merge(&self) -> Option<impl Future<Output = io::Result<Merged>> + Send + use<>> {
        // Keys are evicted by whole runs, so those must stay small beside `max_keys`.
        let most_keys = self.limits.max_keys.map_or(usize::MAX, |max_keys| max_keys / 4);
        self.runs.plan_merge(self.limits.window_ms, most_keys)
    }

    pub fn finish_merge(&mut self, merged: Merged) {
        self.runs.finish_merge(merged);
    }

    fn extents(&self) -> impl Iterator<Item = Extent> {
        self.runs.extents().chain(self.memtable.extents()).map(|(extent, _)| extent)
    }

    /// Whether any key is old enough to expire, if all partitions have come up to the clock.
    pub fn may_expire(&self, now_ms: i64) -> bool {
        let age = |extent: Extent| now_ms.saturating_sub(extent.arrival.partition_ms);
        self.extents().any(|extent| age(extent) >= self.limits.window_ms)
    }

    pub fn expire(&mut self, horizon: &Horizon) {
        let before = self.runs.keys() + self.memtable.kept();
        self.runs.remove(|extent, _| horizon.has_passed(extent.arrival));
        let is_live = |extent: Extent| !horizon.has_passed(extent.arrival);
        let live = self.memtable.extents().filter(|&(extent, _)| is_live(extent));
        if self.memtable.is_mostly_garbage(live.map(|(_, kept)| kept).sum()) {
            self.memtable.retain(is_live);
            self.memory.set(self.memtable.bytes());
        }
        self.has_forgotten |= self.runs.keys() + self.memtable.kept() < before;
    }

    /// The offset of the first message that is still needed.
    pub fn first_needed_offset(&self) -> i64 {
        self.extents().map(|extent| extent.first_offset).fold(self.position.next_offset, i64::min)
    }
}

/// A message that decodes can be applied, twice, and is written as the same.
#[cfg(test)]
pub(crate) fn fuzz(bytes: &[u8]) -> bool {
    use super::entry::LogMessage;

    let Ok(message) = LogMessage::decode(bytes) else { return false };
    assert_eq!(LogMessage::decode(&message.encode().unwrap()).unwrap(), message);
    let local = crate::state::local::LocalState::unbounded();
    let scheduler = crate::base::scheduler::seeded::SeededRunner::new(0, 0).scheduler();
    let limits = Limits { window_ms: 1000, max_keys: Some(1) };
    let runs = Runs::empty(&local, &scheduler, "log");
    let mut replica = Replica::new(limits, runs, local.memtables.share());
    for (offset, entry) in (0..).zip(message.entries.iter().chain(&message.entries)) {
        replica.apply(offset, message.clock_ms, entry);
        replica.evict(message.clock_ms);
    }
    true
}
