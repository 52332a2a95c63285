//! The memtable's hash table: from a key's hash to the index of its first slot. The memtable has
//! dedup's newest claims, each in a slot. The table stores only a tag, which is part of the hash, so
//! the memtable confirms each match. Single entries are never removed.
//!
//! Nearly every look-up misses the processor's caches. Unlike hashbrown, this table needs one cache
//! line for a look-up, can prefetch that line, and grows without reading any slot.

use super::prefetch::prefetch;
use crate::dedup::key::KeyHash;

/// A hash table with open addressing and linear probing. A cell holds a tag in its high half and a
/// slot's index in its low half, or 0 if it is free.
#[derive(Default)]
pub(super) struct SlotTable {
    cells: Vec<u64>,
    len: usize,
}

/// Returns 32 bits of a hash, in the high half of a word. A tag is never 0.
#[inline]
fn tag_of(hash: KeyHash) -> u64 {
    u64::from(hash.suffix() | 1) << 32
}

impl SlotTable {
    pub fn bytes(&self) -> usize {
        // An emptied table keeps its size for the next keys, so only their part of it counts.
        self.len * 2 * size_of::<u64>()
    }

    /// Makes room for `count` more hashes.
    pub fn reserve(&mut self, count: usize) {
        let needed = self.len + count;
        if 3 * needed >= 2 * self.cells.len() {
            let old = std::mem::replace(&mut self.cells, vec![0; 3 * needed + 1]);
            for cell in old.into_iter().filter(|&cell| cell != 0) {
                let free = self.search(cell, |_| false);
                self.cells[free] = cell;
            }
        }
    }

    /// Prefetches the cell where a hash will be inserted.
    #[inline]
    pub fn prefetch(&self, hash: KeyHash) {
        prefetch(&self.cells[self.home(tag_of(hash))]);
    }

    /// Adds a slot, unless the table has a slot with the same hash, and returns whether it was
    /// added. Room must have been [reserved](Self::reserve). Different hashes can share a tag, so
    /// `is_same` confirms that a slot has this hash.
    #[inline]
    pub fn insert(&mut self, hash: KeyHash, slot: usize, is_same: impl Fn(usize) -> bool) -> bool {
        let index = self.search(tag_of(hash), is_same);
        let is_free = self.cells[index] == 0;
        if is_free {
            self.cells[index] = tag_of(hash) | slot as u64;
            self.len += 1;
        }
        is_free
    }

    /// Returns the slot with this hash. `is_same` is used as in [`insert`](Self::insert).
    pub fn find(&self, hash: KeyHash, is_same: impl Fn(usize) -> bool) -> Option<usize> {
        let cell = (self.len > 0).then(|| self.cells[self.search(tag_of(hash), is_same)])?;
        (cell != 0).then_some(cell as u32 as usize)
    }

    /// Empties the table, and frees the memory beyond what `keys` hashes need.
    pub fn clear(&mut self, keys: usize) {
        self.cells.truncate(2 * keys);
        self.cells.shrink_to_fit();
        self.cells.fill(0);
        self.len = 0;
    }

    /// Returns the index of the cell that has this tag and whose slot passes `is_same`, or else of
    /// a free cell.
    #[inline]
    fn search(&self, tag: u64, is_same: impl Fn(usize) -> bool) -> usize {
        let is_other = |cell: u64| cell >> 32 != tag >> 32 || !is_same(cell as u32 as usize);
        let mut index = self.home(tag);
        while self.cells[index] != 0 && is_other(self.cells[index]) {
            index = if index + 1 == self.cells.len() { 0 } else { index + 1 };
        }
        index
    }

    /// Returns the cell where the search for a tag begins. The index rises with the tag, so a
    /// growing table is read and written sequentially.
    #[inline]
    fn home(&self, tag: u64) -> usize {
        (((tag >> 32) * self.cells.len() as u64) >> 32) as usize
    }
}
