//! Stores the entries that a state has spilled to the local disk, in a keyspace of a fjall database.
//! `entries` decides when to spill, and is the only reader and writer.
//!
//! The database is only a cache, and is never reopened: after a restart, state is loaded from the
//! changelog. An entry is stored under its [`DiskKey`], as the CBOR of its key and value. The
//! changelog uses the same encoding, so a snapshot copies entries without decoding them.

use std::io;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use fjall::config::PartitioningPolicy;
use fjall::{Keyspace, KeyspaceCreateOptions, PersistMode, Slice};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128;

use crate::base::catch_panic;
use crate::state::directory::CacheFolder;
use crate::state::local::LocalState;

/// fjall takes keys of up to 65,535 bytes, and the hash needs 16 of them.
const MAX_PREFIX_BYTES: usize = 65_000;

/// A key, encoded as bytes that sort in the order of the key's derived `Ord`.
///
/// The bytes end in a hash of the key's CBOR. The sortable form has no field names, so without the
/// hash, two keys that skip different fields could be encoded alike.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DiskKey(Vec<u8>);

impl DiskKey {
    /// Returns `None` for a key that has no sortable form, such as a map.
    pub fn of(key: &(impl Serialize + ?Sized)) -> Option<Self> {
        // memcomparable panics on an enum with over 256 variants.
        let mut bytes = catch_panic(|| memcomparable::to_vec(&key)).ok()?.ok()?;
        bytes.truncate(MAX_PREFIX_BYTES);
        let prefix = bytes.len();
        ciborium::into_writer(key, &mut bytes).ok()?;
        let hash = xxh3_128(&bytes[prefix..]);
        bytes.truncate(prefix);
        bytes.extend(hash.to_le_bytes());
        Some(Self(bytes))
    }
}

impl AsRef<[u8]> for DiskKey {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The fjall database that all stateful bolts of a worker share. Each state has its own keyspace.
pub(in crate::state) struct StateDatabase {
    fjall: fjall::Database,
    /// The number of keyspaces created, which names the next keyspace.
    keyspace_count: AtomicU64,
    /// Set after a failure that may concern every keyspace. New states then get a new database.
    is_retired: AtomicBool,
    _folder: CacheFolder,
}

impl StateDatabase {
    /// Returns the worker's database. Creates an empty one if there is none, or if it has failed.
    fn shared(local: &LocalState) -> io::Result<Arc<Self>> {
        let mut current = local.database.lock();
        if let Some(database) = current.upgrade().filter(|database| database.is_usable()) {
            return Ok(database);
        }
        let folder = local.directory.take("bolts")?;
        folder.clear(|_| false)?;
        let fjall = fjall::Database::builder(folder.path.join("fjall"))
            .temporary(true)
            .cache_size(local.block_cache as u64)
            .worker_threads(1)
            .open()
            .map_err(io_error)?;
        let database = Arc::new(Self {
            fjall,
            keyspace_count: 0.into(),
            is_retired: false.into(),
            _folder: folder,
        });
        *current = Arc::downgrade(&database);
        Ok(database)
    }

    /// Whether the database can still be written. After a failed compaction fjall never compacts
    /// again, and reports the failure only to a write, so this attempts one.
    fn is_usable(&self) -> bool {
        !self.is_retired.load(Relaxed) && self.fjall.persist(PersistMode::Buffer).is_ok()
    }
}

/// One state's keyspace, which is deleted when this value is dropped.
pub(super) struct DiskEntries {
    keyspace: Keyspace,
    database: Arc<StateDatabase>,
}

impl DiskEntries {
    pub fn create(local: &LocalState) -> io::Result<Self> {
        let database = StateDatabase::shared(local)?;
        let name = database.keyspace_count.fetch_add(1, Relaxed).to_string();
        // Filters and indexes are partitioned. A whole table's filter or index could be larger than
        // the cache, and would then be read again for each key.
        let options = || {
            let below_first_level = || PartitioningPolicy::new([false, true]);
            KeyspaceCreateOptions::default()
                .filter_block_partitioning_policy(below_first_level())
                .index_block_partitioning_policy(below_first_level())
        };
        let keyspace = database.fjall.keyspace(&name, options).map_err(|error| {
            database.is_retired.store(true, Relaxed);
            io_error(error)
        })?;
        Ok(Self { keyspace, database })
    }

    pub fn get(&self, key: &DiskKey) -> io::Result<Option<Slice>> {
        self.keyspace.get(key).map_err(io_error)
    }

    /// Iterates over the entries as they are at this call. Later writes are not visible.
    pub fn range(
        &self,
        keys: (Bound<DiskKey>, Bound<DiskKey>),
    ) -> impl DoubleEndedIterator<Item = io::Result<Slice>> + Send + use<> {
        self.keyspace.range(keys).map(|entry| entry.value().map_err(io_error))
    }

    /// Writes entries atomically. A value of `None` removes its key. The keys must be ascending.
    pub fn write(
        &self,
        entries: impl Iterator<Item = io::Result<(DiskKey, Option<Vec<u8>>)>>,
    ) -> io::Result<()> {
        // An ingestion makes a table at once, without fjall's journal and memtable.
        let mut table = self.keyspace.start_ingestion().map_err(io_error)?;
        for entry in entries {
            match entry? {
                (key, Some(entry)) => table.write(key.0, entry).map_err(io_error)?,
                (key, None) => table.write_tombstone(key.0).map_err(io_error)?,
            }
        }
        table.finish().map_err(io_error)
    }

    pub fn is_usable(&self) -> bool {
        self.database.is_usable()
    }

    /// Marks the database as unusable. `write` does not test the mark: its caller asks `is_usable`
    /// first. New states will get a new database.
    pub fn retire_database(&self) {
        self.database.is_retired.store(true, Relaxed);
    }
}

impl Drop for DiskEntries {
    fn drop(&mut self) {
        _ = self.database.fjall.delete_keyspace(self.keyspace.clone());
    }
}

/// Converts a fjall error. Keeps the kind of an underlying I/O error, which distinguishes a full
/// disk from a damaged one.
fn io_error(error: fjall::Error) -> io::Error {
    let first: &dyn std::error::Error = &error;
    let mut causes = std::iter::successors(Some(first), |cause| cause.source());
    match causes.find_map(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) => io::Error::new(cause.kind(), cause.to_string()),
        None => io::Error::other(error.to_string()),
    }
}
