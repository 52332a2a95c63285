//! Asks the processor to load memory into its cache before it is read.
//!
//! Look-ups by hash touch random addresses, so each would wait for memory in turn. With prefetching,
//! a look-up in a Bloom filter takes less than half the time. The Bloom filter, the memtable's hash
//! table and the sort before a flush use this. A prefetch is only a hint, and changes no result.

/// How many look-ups ahead a loop prefetches.
pub(super) const PREFETCH_DISTANCE: usize = 24;

/// Loads the cache line where `value` begins.
#[cfg(target_arch = "x86_64")]
#[inline]
pub(super) fn prefetch<T>(value: &T) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has the instruction, which changes nothing and never faults.
    unsafe { _mm_prefetch(std::ptr::from_ref(value).cast(), _MM_HINT_T0) }
}

/// Does nothing, because Rust has no stable prefetch intrinsic for other processors.
#[cfg(not(target_arch = "x86_64"))]
pub(super) fn prefetch<T>(_value: &T) {}
