//! The sorted map behind a `State`. Recent changes are kept in memory, and are spilled to disk when
//! they outgrow their share of memory. A bolt whose keys would sort or be looked up wrongly on disk
//! never spills, and keeps all of its state in memory.
//!
//! The public read methods cannot return errors. A failed read finds nothing and records the
//! [damage](Entries::damage). The engine checks for damage after the bolt has processed the roots of
//! a block, and before it passes on their output. After damage, the state is loaded from the
//! changelog again.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::io;
use std::ops::Bound::{self, Unbounded};
use std::ops::RangeBounds;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::disk::{DiskEntries, DiskKey};
use super::encode;
use super::merge::merge;
use crate::base::{Error, Result, cbor};
use crate::state::Chunks;
use crate::state::directory::is_full;
use crate::state::local::LocalState;
use crate::state::memory::PoolShare;

/// The approximate size of a snapshot's chunks, in bytes.
const CHUNK_BYTES: usize = 256 << 10;

/// The entries of one bolt in one partition.
pub(super) struct Entries<K, V> {
    bolt: Arc<str>,
    /// The entries changed since the last spill. They override the entries on disk.
    recent: BTreeMap<K, RecentEntry<V>>,
    recent_bytes: usize,
    /// `None` until the entries first outgrow their memory.
    disk: Option<SpilledEntries<K>>,
    /// Entries that were read from disk. They are kept here so that `get` and `range` can return
    /// references.
    reads: boxcar::Vec<(K, V)>,
    /// The number of keys, in memory and on disk together.
    len: usize,
    /// The first failure that made the entries unreliable.
    damage: OnceLock<Error>,
    /// Decodes an entry from disk. A function pointer spares the other methods a `Deserialize`
    /// bound.
    decode: fn(&[u8]) -> io::Result<(K, V)>,
    memory: PoolShare,
    local: Arc<LocalState>,
}

/// A change that is held in memory.
struct RecentEntry<V> {
    /// `None` is a tombstone, which hides an entry on disk.
    value: Option<V>,
    /// The estimated memory use of the entry.
    bytes: u32,
}

/// The entries that have been spilled to disk.
struct SpilledEntries<K> {
    entries: DiskEntries,
    /// An arbitrary key with its encoding. `get` uses it to check that a borrowed form of the key
    /// type is encoded like the key type itself.
    sample: (K, DiskKey),
}

/// What [`Entries::undo`] needs to undo a change.
pub(super) struct ReplacedEntry<V> {
    recent: Option<RecentEntry<V>>,
    len: usize,
}

impl<K: Ord + Clone + Serialize, V: Serialize> Entries<K, V> {
    pub fn new(bolt: &Arc<str>, local: &Arc<LocalState>) -> Self
    where
        K: DeserializeOwned,
        V: DeserializeOwned,
    {
        Self {
            bolt: bolt.clone(),
            recent: BTreeMap::new(),
            recent_bytes: 0,
            disk: None,
            reads: boxcar::Vec::new(),
            len: 0,
            damage: OnceLock::new(),
            decode: |entry| cbor::CborReader::new(entry).read().map_err(io::Error::other),
            memory: local.entries.share(),
            local: local.clone(),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns the reason why the entries must be loaded from the changelog again, if there is one.
    pub fn damage(&self) -> Option<Error> {
        self.damage.get().cloned()
    }

    pub fn get<Q: Ord + Serialize + ?Sized>(&self, key: &Q) -> Option<(&K, &V)>
    where
        K: Borrow<Q>,
    {
        if let Some((key, recent)) = self.recent.get_key_value(key) {
            return Some((key, recent.value.as_ref()?));
        }
        let SpilledEntries { entries, sample } = self.disk.as_ref()?;
        // `[u8; 4]` can be borrowed as `[u8]`, for example, but serde sees a tuple and a sequence.
        if DiskKey::of(Borrow::<Q>::borrow(&sample.0)).as_ref() != Some(&sample.1) {
            self.keep_in_memory("is looked up by a type that serializes in another way");
            return None;
        }
        let entry = entries.get(&DiskKey::of(key)?).transpose()?;
        Some(self.cache_read(self.read(entry)?))
    }

    /// Iterates over the entries in a range of keys. The range must not run backwards.
    pub fn range<R: RangeBounds<K>>(
        &self,
        keys: R,
    ) -> impl DoubleEndedIterator<Item = (&K, &V)> + use<'_, K, V, R> {
        let bounds = (keys.start_bound(), keys.end_bound());
        let recent = self.recent.range(bounds).map(|(key, recent)| (key, recent.value.as_ref()));
        let on_disk = self.disk.as_ref().and_then(|disk| {
            let range = disk_bound(bounds.0).zip(disk_bound(bounds.1));
            if range.is_none() {
                self.keep_in_memory("has a key with no sortable form");
            }
            Some(disk.entries.range(range?))
        });
        let on_disk = on_disk.into_iter().flatten().filter_map(|entry| {
            let (key, value) = self.cache_read(self.read(entry)?);
            Some((key, Some(value)))
        });
        merge(recent, on_disk, |a, b| a.0.cmp(b.0)).filter_map(|(key, value)| Some((key, value?)))
    }

    /// Visits all entries in the order of their keys, and keeps none of them in memory.
    pub fn for_each(&self, mut visit: impl FnMut(&K, &V)) {
        let mut recent = self.recent.iter().peekable();
        let on_disk = self.disk.iter().flat_map(|disk| disk.entries.range((Unbounded, Unbounded)));
        for (key, value) in on_disk.filter_map(|entry| self.read(entry)) {
            let mut is_replaced = false;
            while let Some((earlier, recent)) = recent.next_if(|(other, _)| **other <= key) {
                is_replaced = *earlier == key;
                if let Some(value) = &recent.value {
                    visit(earlier, value);
                }
            }
            if !is_replaced {
                visit(&key, &value);
            }
        }
        for (key, recent) in recent {
            if let Some(value) = &recent.value {
                visit(key, value);
            }
        }
    }

    /// Decodes an entry that was read from disk. Records a failure as damage, and returns `None`.
    fn read(&self, entry: io::Result<fjall::Slice>) -> Option<(K, V)> {
        entry.and_then(|entry| (self.decode)(&entry)).map_err(|error| self.note_damage(error)).ok()
    }

    /// Stores an entry that was read from disk, and returns references to it.
    fn cache_read(&self, entry: (K, V)) -> (&K, &V) {
        let (key, value) = &self.reads[self.reads.push(entry)];
        (key, value)
    }

    /// Frees the entries that were read from disk.
    pub fn forget_reads(&mut self) {
        if self.disk.is_some() && !self.reads.is_empty() {
            self.reads.clear();
        }
    }

    /// Sets the value of a key. `encoded` is the size of the change in the changelog, and `exists`
    /// is whether the key already has a value.
    pub fn insert(&mut self, key: K, value: V, encoded: usize, exists: bool) -> ReplacedEntry<V> {
        let recent = self.replace(key, Some(Self::recent(Some(value), encoded)));
        let replaced = ReplacedEntry { recent, len: self.len };
        self.len += usize::from(!exists);
        replaced
    }

    /// Removes a key, which must exist.
    pub fn remove(&mut self, key: K, encoded: usize) -> ReplacedEntry<V> {
        let removal = self.disk.is_some().then(|| Self::recent(None, encoded));
        let replaced = ReplacedEntry { recent: self.replace(key, removal), len: self.len };
        self.len = self.len.saturating_sub(1);
        replaced
    }

    /// Undoes an `insert` or a `remove`. Changes must be undone newest first.
    pub fn undo(&mut self, key: K, replaced: ReplacedEntry<V>) {
        self.replace(key, replaced.recent);
        self.len = replaced.len;
    }

    /// Creates an in-memory entry with an estimate of its size. The heap memory of a user's type is
    /// unknown, so twice its CBOR size is assumed. The inline size is doubled too, because the
    /// nodes of a B-tree may be half empty.
    fn recent(value: Option<V>, encoded: usize) -> RecentEntry<V> {
        let bytes = 2 * (size_of::<(K, RecentEntry<V>)>() + encoded);
        RecentEntry { value, bytes: u32::try_from(bytes).unwrap_or(u32::MAX) }
    }

    /// Sets or deletes an in-memory entry, and returns the previous entry.
    fn replace(&mut self, key: K, new: Option<RecentEntry<V>>) -> Option<RecentEntry<V>> {
        self.forget_reads();
        let bytes =
            |recent: &Option<RecentEntry<V>>| recent.as_ref().map_or(0, |r| r.bytes as usize);
        self.recent_bytes += bytes(&new);
        let old = match new {
            Some(new) => self.recent.insert(key, new),
            None => self.recent.remove(&key),
        };
        self.recent_bytes -= bytes(&old);
        old
    }

    /// Spills the recent changes to disk if they exceed their share of memory. A failed write is
    /// recorded as damage and returns `Ok`, unless the disk is full. Must not be called while a
    /// change could still be undone.
    pub fn make_room(&mut self) -> Result<()> {
        self.memory.set(self.recent_bytes);
        if !self.memory.must_shrink() || self.local.memory_only.lock().contains(&self.bolt) {
            return Ok(());
        }
        let Some(sample) = self.check_order() else {
            self.keep_in_memory("has keys whose `Ord` is not the order of their serialized fields");
            return Ok(());
        };

        let write_error = |error| self.local.directory.write_error(&error);
        if self.disk.is_none() {
            let entries = DiskEntries::create(&self.local).map_err(write_error)?;
            self.disk = Some(SpilledEntries { entries, sample });
        }
        match self.write_recent() {
            Ok(()) => {
                self.recent.clear();
                self.recent_bytes = 0;
                self.memory.set(0);
            }
            Err(error) if is_full(&error) => return Err(write_error(error)),
            Err(error) => self.note_damage(error),
        }
        Ok(())
    }

    /// Checks that the disk keys of the recent entries sort in the same order as their keys.
    /// Returns the last key as a sample, or `None` if the check fails.
    fn check_order(&self) -> Option<(K, DiskKey)> {
        let mut last = None;
        for key in self.recent.keys() {
            let disk_key = DiskKey::of(key)?;
            if last.is_some_and(|(_, before)| before >= disk_key) {
                return None;
            }
            last = Some((key, disk_key));
        }
        last.map(|(key, disk_key)| (key.clone(), disk_key))
    }

    fn write_recent(&self) -> io::Result<()> {
        let Some(disk) = self.disk.as_ref().filter(|disk| disk.entries.is_usable()) else {
            return Err(io::Error::other("the database has failed"));
        };
        disk.entries.write(self.recent.iter().map(|(key, recent)| {
            let entry = recent.value.as_ref().map(|value| {
                let mut entry = Vec::new();
                ciborium::into_writer(&(key, value), &mut entry).map(|()| entry)
            });
            let key = DiskKey::of(key).ok_or_else(|| io::Error::other("a key has changed"))?;
            Ok((key, entry.transpose().map_err(io::Error::other)?))
        }))
    }

    /// Records a disk failure, after which neither these entries nor the database are trusted.
    fn note_damage(&self, error: io::Error) {
        self.disk.iter().for_each(|disk| disk.entries.retire_database());
        self.damage.get_or_init(|| damaged(&self.bolt, &error));
    }

    /// Stops this bolt from spilling, because the disk could return wrong answers for its keys. If
    /// some entries are on disk already, the state has to be loaded again.
    fn keep_in_memory(&self, why: &str) {
        let message = format!("the state of `{}` {why}, so all of it is kept in memory", self.bolt);
        if self.local.memory_only.lock().insert(self.bolt.clone()) {
            tracing::warn!("{message}");
        }
        if self.disk.is_some() {
            self.damage.get_or_init(|| Error::unavailable(message));
        }
    }

    /// Encodes all entries. The entries on disk come first, so that the recent changes override
    /// them when the snapshot is restored.
    pub fn snapshot(&self) -> Result<Chunks> {
        let mut recent = Vec::new();
        let mut chunk = Vec::new();
        for (key, RecentEntry { value, .. }) in &self.recent {
            match value {
                Some(value) => encode(&(key, value), &mut chunk)?,
                None => encode(&(key,), &mut chunk)?,
            }
            if chunk.len() >= CHUNK_BYTES {
                recent.push(Ok(Bytes::from(std::mem::take(&mut chunk))));
            }
        }
        recent.push(Ok(chunk.into()));

        let on_disk = self.disk.as_ref().map(|disk| disk.entries.range((Unbounded, Unbounded)));
        let mut on_disk = on_disk.into_iter().flatten().fuse();
        let bolt = self.bolt.clone();
        let next_chunk = move || {
            let mut chunk = Vec::new();
            while chunk.len() < CHUNK_BYTES
                && let Some(entry) = on_disk.next()
            {
                match entry {
                    Ok(entry) => chunk.extend_from_slice(&entry),
                    Err(error) => return Some(Err(damaged(&bolt, &error))),
                }
            }
            (!chunk.is_empty()).then(|| Ok(chunk.into()))
        };
        Ok(Box::new(std::iter::from_fn(next_chunk).chain(recent)))
    }

    /// Returns the entries in memory. Entries on disk are not included.
    pub fn into_map(self) -> BTreeMap<K, V> {
        self.recent.into_iter().filter_map(|(key, recent)| Some((key, recent.value?))).collect()
    }
}

/// Converts a bound of a range. Returns `None` if its key has no sortable form.
fn disk_bound<K: Serialize>(bound: Bound<&K>) -> Option<Bound<DiskKey>> {
    Some(match bound {
        Bound::Included(key) => Bound::Included(DiskKey::of(key)?),
        Bound::Excluded(key) => Bound::Excluded(DiskKey::of(key)?),
        Unbounded => Unbounded,
    })
}

fn damaged(bolt: &str, error: &io::Error) -> Error {
    Error::unavailable(format!(
        "the copy of the state of `{bolt}` on disk is lost or damaged ({error}), so it is loaded \
         from the changelog again"
    ))
}
