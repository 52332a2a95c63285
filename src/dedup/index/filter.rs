//! A blocked Bloom filter. Each run (a file of dedup's sorted keys) has a filter, so that most
//! look-ups need not read the file.
//!
//! All bits of a key are in one block, so a look-up touches one cache line. A filter may report a key
//! that is absent, but never misses a key that was inserted, even after `Runs` has halved it to save
//! memory. `run` builds the filter, and stores it in the run's file.

use super::prefetch::{PREFETCH_DISTANCE, prefetch};
use crate::dedup::key::KeyHash;

/// The number of blocks is a multiple of this, so that a filter can be halved six times.
const BLOCK_MULTIPLE: usize = 64;

/// 256 bits of the filter, aligned so that they lie in one cache line.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct FilterBlock([u64; 4]);

/// The eight bits that represent a key, two in each word of a block. The bits are the same in every
/// filter, so one probe serves all runs.
#[derive(Clone, Copy)]
pub(super) struct FilterProbe {
    prefix: u64,
    bits: [u64; 4],
}

impl FilterProbe {
    #[inline]
    pub fn of(hash: KeyHash) -> Self {
        // The top of the prefix chooses the block, so only the prefix's low bits are used here.
        let spare = hash.prefix() << 32 | u64::from(hash.suffix());
        let bit = |nth: usize| 1 << ((spare >> (6 * nth)) % 64);
        Self { prefix: hash.prefix(), bits: [0, 2, 4, 6].map(|nth| bit(nth) | bit(nth + 1)) }
    }
}

/// A Bloom filter over the hashes of one run.
pub(super) struct BloomFilter(Vec<FilterBlock>);

impl BloomFilter {
    /// Creates an empty filter. `bytes` must come from [`bytes_for`](Self::bytes_for).
    pub fn new(bytes: usize) -> Self {
        Self(vec![FilterBlock::default(); bytes / size_of::<FilterBlock>()])
    }

    /// Returns the size in bytes of a filter with at least `bits` bits, before any halving.
    pub fn bytes_for(bits: usize) -> usize {
        bits.div_ceil(256).max(1).next_multiple_of(BLOCK_MULTIPLE) * size_of::<FilterBlock>()
    }

    /// Returns the index of a key's block. The index rises with the prefix, so sorted keys fill the
    /// filter from front to back.
    #[inline]
    fn block_of(&self, probe: &FilterProbe) -> usize {
        ((u128::from(probe.prefix) * self.0.len() as u128) >> 64) as usize
    }

    #[inline]
    pub fn insert(&mut self, probe: &FilterProbe) {
        let index = self.block_of(probe);
        self.0[index].0.iter_mut().zip(probe.bits).for_each(|(word, bits)| *word |= bits);
    }

    /// Returns the indexes of the probes whose keys may be in the filter.
    pub fn candidates(&self, probes: &[FilterProbe]) -> Vec<usize> {
        let mut candidates = Vec::new();
        for (index, probe) in probes.iter().enumerate() {
            if let Some(later) = probes.get(index + PREFETCH_DISTANCE) {
                prefetch(&self.0[self.block_of(later)]);
            }
            if self.may_contain(probe) {
                candidates.push(index);
            }
        }
        candidates
    }

    #[inline]
    fn may_contain(&self, probe: &FilterProbe) -> bool {
        let words = self.0[self.block_of(probe)].0.iter().zip(probe.bits);
        words.fold(0, |missing, (word, bits)| missing | (bits & !word)) == 0
    }

    pub fn bytes(&self) -> usize {
        self.0.len() * size_of::<FilterBlock>()
    }

    pub fn can_be_halved(&self) -> bool {
        self.0.len().is_multiple_of(2)
    }

    /// Halves the filter's memory by merging neighbouring blocks. The filter still finds every key,
    /// but has more false positives.
    pub fn halve(&mut self) {
        let join = |[a, b]: &[FilterBlock; 2]| {
            FilterBlock(std::array::from_fn(|word| a.0[word] | b.0[word]))
        };
        self.0 = self.0.as_chunks().0.iter().map(join).collect();
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.0.iter().flat_map(|block| block.0).for_each(|word| out.extend(word.to_le_bytes()));
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let blocks = bytes.as_chunks::<8>().0.as_chunks::<4>().0;
        Self(blocks.iter().map(|words| FilterBlock(words.map(u64::from_le_bytes))).collect())
    }
}
