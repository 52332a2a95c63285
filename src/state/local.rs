//! The memory and the disk that a worker has for state, and how they are divided.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::directory::StateDir;
use super::keyed::Database;
use super::memory::MemoryPool;

pub(crate) struct LocalState {
    pub directory: StateDir,
    /// For dedup's newest keys.
    pub memtables: Arc<MemoryPool>,
    /// For the Bloom filters over dedup's keys on disk.
    pub filters: Arc<MemoryPool>,
    /// For the entries of stateful bolts that have changed since they were last written to disk.
    pub entries: Arc<MemoryPool>,
    /// Is held during a merge of dedup's runs, since each needs memory for a new filter.
    pub merges: futures::lock::Mutex<()>,
    /// The bytes for blocks that stateful bolts have read from disk.
    pub(super) block_cache: usize,
    /// Stateful bolts share one database, which is deleted with the last state that uses it.
    pub(super) database: Mutex<Weak<Database>>,
    /// The bolts whose keys have turned out not to be fit for the disk.
    pub(super) memory_only: Mutex<BTreeSet<Arc<str>>>,
}

impl LocalState {
    /// Dedup may use `memory` bytes, and so may stateful bolts.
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

    /// For a reader that wants all of a state in memory.
    pub fn unbounded() -> Arc<Self> {
        Self::new(None, usize::MAX)
    }
}
