//! Sorts the kept keys of a memtable into the order of a run. The replica does this at each flush,
//! and passes the result to `Runs::add`.
//!
//! The memtable has dedup's newest claims, each in a slot, and a run is a file of keys, sorted by the
//! first 64 bits of the hash and then by time. Unresolved and discarded claims are left out. Only
//! indexes are sorted, so the memtable is unchanged if the flush fails.

use super::chunked::ChunkedVec;
use super::memtable::ClaimSlot;
use super::prefetch::{PREFETCH_DISTANCE, prefetch};
use super::{LogExtent, StoredKey};

/// A sorted view of a memtable's kept keys.
pub(in crate::dedup) struct SortedKeys<'a> {
    slots: &'a ChunkedVec<ClaimSlot>,
    /// One entry for each key: the high 32 bits are those of its hash's prefix, and the low 32 bits
    /// are the index of its slot. The keys themselves would take four times the memory.
    order: Vec<u64>,
    pub(super) extent: LogExtent,
    /// The lowest and the highest timestamp.
    pub(super) times_ms: (i64, i64),
}

impl<'a> SortedKeys<'a> {
    /// Sorts the `count` kept keys of `slots`. Hashes are uniformly distributed, so a bucket sort
    /// by their top bits, with about two keys per bucket, is faster than a single comparison sort.
    pub(super) fn of(slots: &'a ChunkedVec<ClaimSlot>, count: usize, extent: LogExtent) -> Self {
        let kept = || slots.iter().enumerate().filter(|(_, slot)| slot.is_kept());
        let top_of = |slot: &ClaimSlot| slot.stored().key.hash.prefix() >> 32;
        let buckets = count / 2 + 1;
        let bucket_of = |slot: &ClaimSlot| ((top_of(slot) * buckets as u64) >> 32) as usize;

        // `bounds` first holds each bucket's size, then its start, and finally its end.
        let mut bounds = vec![0u32; buckets];
        let mut times_ms = (i64::MAX, i64::MIN);
        kept().for_each(|(_, slot)| {
            bounds[bucket_of(slot)] += 1;
            let time_ms = slot.stored().key.time_ms;
            times_ms = (times_ms.0.min(time_ms), times_ms.1.max(time_ms));
        });

        // Turn the sizes into starts, and put each key into its bucket.
        let mut next_start = 0;
        for bound in &mut bounds {
            let size = *bound;
            *bound = next_start;
            next_start += size;
        }
        let mut order = vec![0; count];
        kept().for_each(|(index, slot)| {
            let next = &mut bounds[bucket_of(slot)];
            order[*next as usize] = top_of(slot) << 32 | index as u64;
            *next += 1;
        });

        // Sort each bucket. A slot is read only if the top bits of two hashes are equal.
        let sort_key = |entry: u64| slots[entry as u32 as usize].stored().sort_key();
        let mut start = 0;
        for end in bounds {
            order[start..end as usize].sort_unstable_by(|&a, &b| {
                (a >> 32).cmp(&(b >> 32)).then_with(|| sort_key(a).cmp(&sort_key(b)))
            });
            start = end as usize;
        }
        Self { slots, order, extent, times_ms }
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = StoredKey> {
        let slot = |entry: u64| &self.slots[entry as u32 as usize];
        self.order.iter().enumerate().map(move |(position, &entry)| {
            if let Some(&later) = self.order.get(position + PREFETCH_DISTANCE) {
                prefetch(slot(later));
            }
            slot(entry).stored()
        })
    }
}
