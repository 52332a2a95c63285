//! The in-memory part of a replica's index: the newest claims, resolved or not, in log order.
//!
//! Each claim takes a **slot**, and the slots of one log entry form a **batch**. The replica adds,
//! resolves and looks up claims here. When memory is short, the replica flushes the kept keys to a
//! run, and only the unresolved claims stay. A claim can conflict only with a claim in an earlier
//! slot, so the order of the log decides which copy is first.
//!
//! [`crate::dedup`] defines claims, resolutions and kept keys, and [`index`](super) defines runs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::chunked::ChunkedVec;
use super::prefetch::PREFETCH_DISTANCE;
use super::sorted::SortedKeys;
use super::table::SlotTable;
use super::{KeyOrigin, LogExtent, SessionId, StoredKey};
use crate::dedup::entry::Claim;
use crate::dedup::key::{DedupKey, KeyHash};

/// The approximate size in bytes of a member of `repeats`, including its part of the B-tree.
const REPEAT_BYTES: usize = 48;

/// What has become of a claim.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum ClaimStatus {
    Unresolved,
    Kept,
    /// The claim keeps no key, was withdrawn, or had its key evicted.
    Discarded,
}

/// One claim. The key's fields are inlined, so that a slot takes only 32 bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct ClaimSlot {
    hash: KeyHash,
    time_ms: i64,
    origin: KeyOrigin,
    status: ClaimStatus,
    /// Whether an earlier slot has the same hash.
    is_repeat: bool,
}

impl ClaimSlot {
    #[inline]
    fn new(DedupKey { hash, time_ms }: DedupKey, origin: KeyOrigin, status: ClaimStatus) -> Self {
        Self { hash, time_ms, origin, status, is_repeat: false }
    }

    #[inline]
    fn key(&self) -> DedupKey {
        DedupKey { hash: self.hash, time_ms: self.time_ms }
    }

    #[inline]
    pub fn stored(&self) -> StoredKey {
        StoredKey { key: self.key(), origin: self.origin }
    }

    #[inline]
    pub fn is_kept(&self) -> bool {
        self.status == ClaimStatus::Kept
    }
}

/// The claims of one entry of the log.
#[derive(Clone, Serialize, Deserialize)]
struct ClaimBatch {
    session: SessionId,
    /// The session's number for the batch's first claim.
    first_claim: u64,
    slots: Range<usize>,
    /// The index of the batch's first unresolved slot.
    unresolved_from: usize,
    /// The number of the batch's slots that hold a kept key.
    kept: usize,
    extent: LogExtent,
}

impl ClaimBatch {
    /// Whether the batch has a kept key or an unresolved claim.
    fn is_live(&self) -> bool {
        self.kept > 0 || self.unresolved_from < self.slots.end
    }
}

/// The claims that stay in memory after a flush. They are stored with the runs, so that a restart
/// from disk begins with them.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::dedup) struct UnresolvedClaims(Vec<(ClaimBatch, Vec<ClaimSlot>)>);

/// An earlier claim that a claim repeats.
pub(in crate::dedup) enum Conflict {
    Kept,
    /// The earlier claim's origin, and its number within its session.
    Unresolved(KeyOrigin, u64),
}

/// The newest claims of one key log, indexed by hash.
#[derive(Default)]
pub(in crate::dedup) struct Memtable {
    slots: ChunkedVec<ClaimSlot>,
    batches: Vec<ClaimBatch>,
    /// For each hash, the index of its first slot.
    firsts: SlotTable,
    /// The slots that are not the first of their hash, as hash, time and slot index. The order
    /// makes it fast to find a key that recurs often.
    repeats: BTreeSet<(KeyHash, i64, usize)>,
    /// The index of each batch that has unresolved claims, keyed by its session and first claim.
    unresolved: BTreeMap<(SessionId, u64), usize>,
    /// The number of kept keys in all batches.
    kept: usize,
    /// No batch before this index has a kept key that could be evicted.
    oldest_batch: usize,
}

impl Memtable {
    /// Estimates the memory in use.
    pub fn bytes(&self) -> usize {
        self.slots.len() * size_of::<ClaimSlot>()
            + self.firsts.bytes()
            + self.batches.len() * size_of::<ClaimBatch>()
            + self.repeats.len() * REPEAT_BYTES
    }

    pub fn kept(&self) -> usize {
        self.kept
    }

    /// Whether [`retain`](Self::retain) would free over half of the slots, if it retained `kept`
    /// keys.
    pub fn is_mostly_garbage(&self, kept: usize) -> bool {
        let batches = self.unresolved.values().map(|&index| &self.batches[index]);
        let unresolved: usize = batches.map(|batch| batch.slots.end - batch.unresolved_from).sum();
        2 * (kept + unresolved) < self.slots.len()
    }

    /// Returns the extent and the number of kept keys of each batch that is still needed, oldest
    /// first.
    pub fn extents(&self) -> impl Iterator<Item = (LogExtent, usize)> {
        self.batches.iter().filter(|batch| batch.is_live()).map(|batch| (batch.extent, batch.kept))
    }

    /// Adds the claims of one log entry, unresolved.
    pub fn add_claims(
        &mut self,
        session: SessionId,
        first_claim: u64,
        extent: LogExtent,
        claims: &[Claim],
    ) {
        let slot = |claim: &Claim| {
            ClaimSlot::new(
                claim.key,
                KeyOrigin::new(session, claim.root, claim.is_secondary),
                ClaimStatus::Unresolved,
            )
        };
        let batch =
            ClaimBatch { session, first_claim, slots: 0..0, unresolved_from: 0, kept: 0, extent };
        self.add_batch(batch, claims.iter().map(slot), false);
    }

    /// Adds keys that are kept without a verdict, each with its root. These are the markers by
    /// which the replay of a dead letter recognizes the key that the letter has kept.
    pub fn add_kept(
        &mut self,
        session: SessionId,
        extent: LogExtent,
        keys: impl Iterator<Item = (DedupKey, u64)>,
    ) {
        let batch = ClaimBatch {
            session,
            first_claim: 0,
            slots: 0..0,
            unresolved_from: 0,
            kept: 0,
            extent,
        };
        let slot = |(key, root)| {
            ClaimSlot::new(key, KeyOrigin::new(session, root, false), ClaimStatus::Kept)
        };
        self.add_batch(batch, keys.map(slot), true);
    }

    /// Appends and indexes the slots of a batch. The slots are kept keys if `are_kept` is set, and
    /// otherwise unresolved claims. Overwrites the batch's `slots`, `unresolved_from` and `kept`.
    fn add_batch(
        &mut self,
        mut batch: ClaimBatch,
        new: impl Iterator<Item = ClaimSlot>,
        are_kept: bool,
    ) {
        let start = self.slots.len();
        self.slots.extend(new);
        batch.slots = start..self.slots.len();
        if batch.slots.is_empty() {
            return;
        }
        self.firsts.reserve(batch.slots.len());
        for index in batch.slots.clone() {
            if index + PREFETCH_DISTANCE < batch.slots.end {
                self.firsts.prefetch(self.slots[index + PREFETCH_DISTANCE].hash);
            }
            self.index(index);
        }
        if are_kept {
            batch.unresolved_from = batch.slots.end;
            batch.kept = batch.slots.len();
            self.kept += batch.kept;
        } else {
            batch.unresolved_from = start;
            batch.kept = 0;
            self.unresolved.insert((batch.session, batch.first_claim), self.batches.len());
        }
        self.batches.push(batch);
    }

    /// Enters a slot in `firsts`, or in `repeats` if its hash is already known.
    #[inline(always)]
    fn index(&mut self, index: usize) {
        let ClaimSlot { hash, time_ms, status, .. } = self.slots[index];
        let is_first = self.firsts.insert(hash, index, |first| self.slots[first].hash == hash);
        self.slots[index].is_repeat = !is_first;
        if !is_first && status != ClaimStatus::Discarded {
            self.repeats.insert((hash, time_ms, index));
        }
    }

    /// Returns the slot of an unresolved claim. The claims of one entry have consecutive slots. A
    /// slot's index is valid until the next flush or [`retain`](Self::retain).
    pub fn slot_of(&self, session: SessionId, claim: u64) -> Option<usize> {
        let (_, &index) = self.unresolved.range((session, 0)..=(session, claim)).next_back()?;
        let batch = &self.batches[index];
        let slot = batch.slots.start + (claim - batch.first_claim) as usize;
        (batch.unresolved_from..batch.slots.end).contains(&slot).then_some(slot)
    }

    /// Finds an earlier claim that the claim in `slot` repeats. Only claims whose origin passes
    /// `accepts` count.
    #[inline]
    pub fn conflict_of(
        &self,
        slot: usize,
        window_ms: i64,
        accepts: impl Fn(KeyOrigin) -> bool,
    ) -> Option<Conflict> {
        let own = &self.slots[slot];
        own.is_repeat.then(|| self.find_before(slot, own.key(), window_ms, accepts))?
    }

    /// Whether `key` repeats any claim whose origin passes `accepts`.
    pub fn has(&self, key: DedupKey, window_ms: i64, accepts: impl Fn(KeyOrigin) -> bool) -> bool {
        self.find_before(usize::MAX, key, window_ms, accepts).is_some()
    }

    /// Finds a claim that `key` repeats, among the slots below `end`.
    fn find_before(
        &self,
        end: usize,
        key: DedupKey,
        window_ms: i64,
        accepts: impl Fn(KeyOrigin) -> bool,
    ) -> Option<Conflict> {
        let first = self.firsts.find(key.hash, |first| self.slots[first].hash == key.hash)?;
        let conflicts = |&index: &usize| {
            let other = &self.slots[index];
            index < end
                && other.status != ClaimStatus::Discarded
                && key.is_repeat_of(other.key(), window_ms)
                && accepts(other.origin)
        };

        let index = Some(first).filter(conflicts).or_else(|| {
            let earliest = (key.hash, key.time_ms.saturating_sub(window_ms), 0);
            let latest = (key.hash, key.time_ms.saturating_add(window_ms), usize::MAX);
            self.repeats.range(earliest..=latest).map(|&(.., index)| index).find(conflicts)
        })?;

        if self.slots[index].is_kept() {
            return Some(Conflict::Kept);
        }
        let batch = &self.batches[self.batches.partition_point(|batch| batch.slots.end <= index)];
        let claim = batch.first_claim + (index - batch.slots.start) as u64;
        Some(Conflict::Unresolved(self.slots[index].origin, claim))
    }

    /// Discards a claim, so that no later claim conflicts with it or waits for it.
    pub fn discard(&mut self, slot: usize) {
        let ClaimSlot { hash, time_ms, is_repeat, .. } = self.slots[slot];
        self.slots[slot].status = ClaimStatus::Discarded;
        if is_repeat {
            self.repeats.remove(&(hash, time_ms, slot));
        }
    }

    /// Resolves a session's claims numbered below `end`. `is_kept` is called with each claim's
    /// number, in ascending order.
    pub fn resolve(&mut self, session: SessionId, end: u64, mut is_kept: impl FnMut(u64) -> bool) {
        let batches = self.unresolved.range((session, 0)..(session, end));
        for index in Vec::from_iter(batches.map(|(_, &index)| index)) {
            let ClaimBatch { first_claim, slots, unresolved_from, .. } =
                self.batches[index].clone();
            let count = (end - first_claim).min(slots.len() as u64) as usize;
            let resolved = unresolved_from..unresolved_from.max(slots.start + count);
            let mut kept = 0;
            for slot in resolved.clone() {
                if !is_kept(first_claim + (slot - slots.start) as u64) {
                    self.discard(slot);
                } else if self.slots[slot].status == ClaimStatus::Unresolved {
                    self.slots[slot].status = ClaimStatus::Kept;
                    kept += 1;
                }
            }
            self.kept += kept;
            self.batches[index].kept += kept;
            self.batches[index].unresolved_from = resolved.end;
            self.oldest_batch = self.oldest_batch.min(index);
            if resolved.end == slots.end {
                self.unresolved.remove(&(session, first_claim));
            }
        }
    }

    /// Discards all unresolved claims of a session.
    pub fn withdraw(&mut self, session: SessionId) {
        self.resolve(session, u64::MAX, |_| false);
    }

    /// Forgets the oldest kept keys until `max_keys` are left. Calls `evicted` for each batch, with
    /// its extent and the number of keys that it lost.
    pub fn evict_beyond(&mut self, max_keys: usize, mut evicted: impl FnMut(LogExtent, usize)) {
        while self.kept > max_keys {
            let ClaimBatch { slots, kept, extent, .. } = self.batches[self.oldest_batch].clone();
            let count = kept.min(self.kept - max_keys);
            let oldest = slots.filter(|&slot| self.slots[slot].is_kept()).take(count);
            Vec::from_iter(oldest).into_iter().for_each(|slot| self.discard(slot));
            self.kept -= count;
            self.batches[self.oldest_batch].kept -= count;
            self.oldest_batch += usize::from(count == kept);
            evicted(extent, count);
        }
    }

    /// Returns the kept keys in the order of a run, or `None` if there are none.
    pub fn sorted(&self) -> Option<SortedKeys<'_>> {
        let extents = self.batches.iter().filter(|batch| batch.kept > 0).map(|batch| batch.extent);
        Some(SortedKeys::of(&self.slots, self.kept, extents.reduce(LogExtent::join)?))
    }

    /// Copies the unresolved claims, in log order.
    pub fn unresolved_claims(&self) -> UnresolvedClaims {
        let mut indexes = Vec::from_iter(self.unresolved.values().copied());
        indexes.sort_unstable();
        let rest = indexes.into_iter().map(|index| self.unresolved_part(&self.batches[index]));
        UnresolvedClaims(rest.collect())
    }

    fn unresolved_part(&self, batch: &ClaimBatch) -> (ClaimBatch, Vec<ClaimSlot>) {
        let first_claim = batch.first_claim + (batch.unresolved_from - batch.slots.start) as u64;
        let slots = self.slots.range(batch.unresolved_from..batch.slots.end).collect();
        (ClaimBatch { first_claim, ..batch.clone() }, slots)
    }

    /// Empties the memtable except for `claims`, and frees the memory beyond about `bytes`.
    pub fn reset(&mut self, UnresolvedClaims(claims): UnresolvedClaims, bytes: usize) {
        self.slots = ChunkedVec::default();
        self.firsts.clear(bytes / size_of::<ClaimSlot>());
        self.batches = Vec::new();
        self.repeats.clear();
        self.unresolved.clear();
        self.kept = 0;
        self.oldest_batch = 0;
        for (batch, slots) in claims {
            self.add_batch(batch, slots.into_iter(), false);
        }
    }

    /// Rebuilds the memtable without its discarded claims, and without the kept keys of the batches
    /// whose extent fails `keeps`.
    pub fn retain(&mut self, keeps: impl Fn(LogExtent) -> bool) {
        let old = std::mem::take(self);
        for batch in &old.batches {
            if batch.kept > 0 && keeps(batch.extent) {
                let slots = old.slots.range(batch.slots.clone());
                self.add_batch(batch.clone(), slots.filter(ClaimSlot::is_kept), true);
            }
            let (rest, slots) = old.unresolved_part(batch);
            self.add_batch(rest, slots.into_iter(), false);
        }
    }
}
