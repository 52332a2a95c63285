//! A memory limit that the partitions of a worker share. Each user reports its size through a
//! [`PoolShare`], and frees memory itself when [`must_shrink`](PoolShare::must_shrink) says so. The
//! pool only counts, and never refuses memory.
//!
//! `LocalState` has the pools: for the entries of stateful bolts, for dedup's newest keys, and for
//! dedup's Bloom filters.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A number of bytes that is divided among shares.
///
/// Any share may grow while the pool has room. Once the pool is full, the shares that are larger
/// than an equal part must shrink. An idle share shrinks only when it is next used, so the total
/// can reach twice the limit.
pub(crate) struct MemoryPool {
    limit: usize,
    used: AtomicUsize,
    shares: AtomicUsize,
}

impl MemoryPool {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: 0.into(), shares: 0.into() })
    }

    /// Adds a user of the pool.
    pub fn share(self: &Arc<Self>) -> PoolShare {
        self.shares.fetch_add(1, Relaxed);
        PoolShare { pool: self.clone(), bytes: 0 }
    }
}

/// One user's part of a [`MemoryPool`]. Dropping the share returns its bytes to the pool.
pub(crate) struct PoolShare {
    pool: Arc<MemoryPool>,
    bytes: usize,
}

impl PoolShare {
    /// Records how many bytes the owner uses now.
    pub fn set(&mut self, bytes: usize) {
        self.pool.used.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }

    /// Returns the bytes that the owner may use even when the pool is full.
    pub fn guaranteed(&self) -> usize {
        self.pool.limit / self.pool.shares.load(Relaxed)
    }

    /// Whether the pool is full, and the owner uses more than its guaranteed part.
    pub fn must_shrink(&self) -> bool {
        self.pool.used.load(Relaxed) > self.pool.limit && self.bytes > self.guaranteed()
    }
}

impl Drop for PoolShare {
    fn drop(&mut self) {
        self.set(0);
        self.pool.shares.fetch_sub(1, Relaxed);
    }
}

#[test]
fn only_a_large_share_of_a_full_pool_must_shrink() {
    let pool = MemoryPool::new(100);
    let mut large = pool.share();
    let mut small = pool.share();
    large.set(90);
    assert!(!large.must_shrink());
    small.set(20);
    assert!(large.must_shrink() && !small.must_shrink());
    drop(small);
    assert!(!large.must_shrink());
}
