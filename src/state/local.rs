//! Divides `worker.state_memory` and the state directory among their users.
//!
//! A worker has one [`LocalState`], which all of its stateful bolts and dedups share.
//! `WorkerOptions::local_state` creates it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::directory::StateDir;
use super::keyed::StateDatabase;
use super::memory::MemoryPool;

/// The memory and the disk that a worker has for state.
pub(crate) struct LocalState {
    pub directory: StateDir,
    /// The memory for dedup's newest keys.
    pub memtables: Arc<MemoryPool>,
    /// The memory for the Bloom filters of dedup's keys on disk.
    pub filters: Arc<MemoryPool>,
    /// The memory for the entries of stateful bolts that have changed since they were last spilled.
    pub entries: Arc<MemoryPool>,
    /// Lets only one merge of dedup's runs (its sorted files of keys) proceed at a time, because each
    /// merge needs memory for a new filter.
    pub merges: futures::lock::Mutex<()>,
    /// The size in bytes of the cache of blocks that stateful bolts have read from disk.
    pub(super) block_cache: usize,
    /// Stateful bolts share one database, which is deleted with the last state that uses it.
    pub(super) database: Mutex<Weak<StateDatabase>>,
    /// The names of the bolts whose keys cannot be stored on disk correctly.
    pub(super) memory_only: Mutex<BTreeSet<Arc<str>>>,
}

impl LocalState {
    /// Creates the pools. Dedup gets seven eighths of `memory`, and stateful bolts get five eighths
    /// of it in addition. That is more than `memory`, so for a topology that has both, the caller
    /// passes half of `worker.state_memory`.
    pub fn new(directory: Option<PathBuf>, memory: usize) -> Arc<Self> {
        Arc::new(Self {
            directory: StateDir::new(directory),
            memtables: MemoryPool::new(memory / 4),
            filters: MemoryPool::new(memory / 8 * 5),
            entries: MemoryPool::new(memory / 8 * 3),
            merges: Default::default(),
            block_cache: memory / 4,
            database: Mutex::default(),
            memory_only: Mutex::default(),
        })
    }

    /// Creates pools without a limit, for a reader that wants a whole state in memory.
    pub fn unbounded() -> Arc<Self> {
        Self::new(None, usize::MAX)
    }
}
