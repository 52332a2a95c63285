//! The memtable's hash table: from a key's hash to the index of its first slot.
//!
//! Nearly every look-up misses the processor's caches. Unlike hashbrown, this table needs one cache
//! line for a look-up, can prefetch that line, and grows without reading any slot.

use super::prefetch::prefetch;
use crate::dedup::key::KeyHash;

/// Open addressing with linear probing. A cell holds a tag above a slot's index, or 0 if it is free.
#[derive(Default)]
pub(super) struct SlotTable {
    cells: Vec<u64>,
    len: usize,
}

/// 32 bits of a hash, in the top half of a word. It is never 0.
#[inline]
fn tag_of(hash: KeyHash) -> u64 {
    u64::from(hash.suffix() | 1) << 32
}

impl SlotTable {
    pub fn bytes(&self) -> usize {
        // An emptied table keeps its size for the next keys, so only their part of it counts.
        self.len * 2 * size_of::<u64>()
    }

    /// Makes room for this many more hashes.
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

    /// Adds a slot for which room was [reserved](Self::reserve), unless one that `is_same` is there.
    /// Says whether it was added.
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

    pub fn find(&self, hash: KeyHash, is_same: impl Fn(usize) -> bool) -> Option<usize> {
        let cell = (self.len > 0).then(|| self.cells[self.search(tag_of(hash), is_same)])?;
        (cell != 0).then_some(cell as u32 as usize)
    }

    /// Empties it, and gives back the memory beyond what `keys` need.
    pub fn clear(&mut self, keys: usize) {
        self.cells.truncate(2 * keys);
        self.cells.shrink_to_fit();
        self.cells.fill(0);
        self.len = 0;
    }

    /// The index of the cell with this tag whose slot `is_same`, or else of a free one.
    #[inline]
    fn search(&self, tag: u64, is_same: impl Fn(usize) -> bool) -> usize {
        let is_other = |cell: u64| cell >> 32 != tag >> 32 || !is_same(cell as u32 as usize);
        let mut index = self.home(tag);
        while self.cells[index] != 0 && is_other(self.cells[index]) {
            index = if index + 1 == self.cells.len() { 0 } else { index + 1 };
        }
        index
    }

    /// The cell where the search for a tag begins. Its index rises with the tag, so a growing table
    /// is read and written sequentially.
    #[inline]
    fn home(&self, tag: u64) -> usize {
        (((tag >> 32) * self.cells.len() as u64) >> 32) as usize
    }
}
