//! A vector that grows in fixed-size chunks. The memtable, which is the in-memory part of dedup's
//! index, keeps its claims in one.
//!
//! Memtables constantly grow and are emptied. A `Vec` would copy itself into fresh memory at each
//! doubling, and pay a page fault for every 4 KiB. With equal chunks, the allocator can reuse a
//! chunk that another memtable has freed.

use std::ops::{Index, IndexMut, Range};

/// The number of values in a chunk.
const CHUNK: usize = 2048;

/// A vector that never shrinks, made of full chunks and a last chunk that is being filled.
pub(super) struct ChunkedVec<T> {
    full: Vec<Vec<T>>,
    last: Vec<T>,
}

impl<T> Default for ChunkedVec<T> {
    fn default() -> Self {
        Self { full: Vec::new(), last: Vec::new() }
    }
}

impl<T: Copy> ChunkedVec<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.full.len() * CHUNK + self.last.len()
    }

    /// Appends values. The first chunk grows like a `Vec`, because most of a worker's memtables may
    /// be tiny.
    pub fn extend(&mut self, mut values: impl Iterator<Item = T>) {
        loop {
            let room = CHUNK - self.last.len();
            self.last.extend(values.by_ref().take(room));
            if self.last.len() < CHUNK {
                return;
            }
            self.full.push(std::mem::replace(&mut self.last, Vec::with_capacity(CHUNK)));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.full.iter().flatten().chain(&self.last)
    }

    pub fn range(&self, range: Range<usize>) -> impl Iterator<Item = T> {
        range.map(|index| self[index])
    }
}

impl<T> Index<usize> for ChunkedVec<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        &self.full.get(index / CHUNK).unwrap_or(&self.last)[index % CHUNK]
    }
}

impl<T> IndexMut<usize> for ChunkedVec<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.full.get_mut(index / CHUNK).unwrap_or(&mut self.last)[index % CHUNK]
    }
}

#[test]
fn values_keep_their_indexes_across_chunks() {
    let mut chunked = ChunkedVec::default();
    for end in [1, CHUNK, CHUNK + 1, 4 * CHUNK + 5] {
        chunked.extend(chunked.len()..end);
        assert!(chunked.iter().copied().eq(0..end));
        assert!(chunked.range(0..chunked.len()).eq(0..end));
    }
}
