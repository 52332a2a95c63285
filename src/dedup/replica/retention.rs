//! Keeps a replica, which is a worker's copy of a [key log](crate::dedup), within its limits. The key
//! log's task calls these methods to flush the keys in memory (the memtable) to a sorted file (a
//! run), to merge runs, and to forget keys that have expired or exceed `max_keys`.
//!
//! A key may outlive its window, since runs are removed whole. Only `max_keys` removes a key early,
//! and neither limit removes an unresolved claim. To evict here means to forget keys, not to end a
//! session.

use std::io;

use super::Replica;
use crate::dedup::expiry::ExpiryHorizon;
use crate::dedup::index::{LogExtent, MergedRun};

/// A memtable below this size in bytes is not rebuilt to free its discarded claims, unless memory
/// is short.
const SMALL_MEMTABLE: usize = 256 << 10;

impl Replica {
    /// Forgets the oldest keys that exceed `max_keys`. Returns how many of the forgotten keys were
    /// still within their window at `arrival_ms`.
    pub fn evict(&mut self, arrival_ms: i64) -> u64 {
        let Some(max_keys) = self.limits.max_keys else { return 0 };
        let max_total = max_keys.saturating_mul(self.sessions.partition_count());
        let mut total = self.runs.keys() + self.memtable.kept();
        let window_ms = self.limits.window_ms;

        let mut early = 0;
        let mut count_evicted = |extent: LogExtent, keys: usize| {
            let is_early = arrival_ms.saturating_sub(extent.arrival.partition_ms) < window_ms;
            early += if is_early { keys as u64 } else { 0 };
            self.has_forgotten = true;
        };

        // Runs are removed whole, oldest first, for as long as at least `max_total` keys remain.
        let mut is_oldest = true;
        self.runs.remove(|extent, keys| {
            is_oldest &= total - keys >= max_total;
            if is_oldest {
                total -= keys;
                count_evicted(extent, keys);
            }
            is_oldest
        });
        if self.runs.keys() == 0 {
            self.memtable.evict_beyond(max_total, count_evicted);
        }
        early
    }

    /// Flushes the memtable to a run if it exceeds its share of memory. After an error, no key has
    /// been lost and the call can be repeated.
    pub fn make_room(&mut self) -> io::Result<()> {
        self.memory.set(self.memtable.bytes());
        let is_large = self.memory.must_shrink() || self.memtable.bytes() > SMALL_MEMTABLE;
        if is_large && self.memtable.is_mostly_garbage(self.memtable.kept()) {
            self.memtable.retain(|_| true);
            self.memory.set(self.memtable.bytes());
        }

        // Unresolved claims stay in memory after a flush. Without this threshold, many unresolved
        // claims would cause a tiny run for every few kept keys.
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

    /// Whether the replica's folder was deleted while in use.
    pub fn is_folder_lost(&self) -> bool {
        self.runs.is_lost()
    }

    /// Returns a merge of runs for the caller to spawn, if one is due.
    pub fn plan_merge(&self) -> Option<impl Future<Output = io::Result<MergedRun>> + Send + use<>> {
        // Keys are evicted by whole runs, so a run must stay small compared with `max_keys`.
        let max_run_keys = self.limits.max_keys.map_or(usize::MAX, |max_keys| max_keys / 4);
        self.runs.plan_merge(self.limits.window_ms, max_run_keys)
    }

    pub fn finish_merge(&mut self, merged: MergedRun) {
        self.runs.finish_merge(merged);
    }

    fn extents(&self) -> impl Iterator<Item = LogExtent> {
        self.runs.extents().chain(self.memtable.extents()).map(|(extent, _)| extent)
    }

    /// Whether any key would expire if all partitions had caught up with the clock. If not, the
    /// caller need not look up their progress.
    pub fn may_expire(&self, now_ms: i64) -> bool {
        let age = |extent: LogExtent| now_ms.saturating_sub(extent.arrival.partition_ms);
        self.extents().any(|extent| age(extent) >= self.limits.window_ms)
    }

    /// Forgets the keys that `horizon` has passed. The memtable is rebuilt only if that frees most
    /// of it, so some keys may outlive their window.
    pub fn expire(&mut self, horizon: &ExpiryHorizon) {
        let before = self.runs.keys() + self.memtable.kept();
        self.runs.remove(|extent, _| horizon.has_passed(extent.arrival));
        let is_live = |extent: LogExtent| !horizon.has_passed(extent.arrival);
        let live = self.memtable.extents().filter(|&(extent, _)| is_live(extent));
        if self.memtable.is_mostly_garbage(live.map(|(_, kept)| kept).sum()) {
            self.memtable.retain(is_live);
            self.memory.set(self.memtable.bytes());
        }
        self.has_forgotten |= self.runs.keys() + self.memtable.kept() < before;
    }

    /// Returns the offset of the first message that is still needed. The log may be trimmed below
    /// it.
    pub fn first_needed_offset(&self) -> i64 {
        self.extents().map(|extent| extent.first_offset).fold(self.position.next_offset, i64::min)
    }
}
