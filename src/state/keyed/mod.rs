//! [`State`], the sorted map that a stateful bolt reads and changes.
//!
//! Each change is applied at once, encoded for the changelog, and recorded in an undo log. When the
//! bolt has handled a root (all tuples from one source message), `topology::stateful` calls
//! `commit` to keep the changes or `roll_back` to undo them. In this module, "commit" means only
//! that, and not an offset commit.
//!
//! - [`entries`]: the map itself, in memory and on disk.
//! - [`disk`]: the fjall database that holds spilled entries.
//! - [`merge`]: reads memory and disk as one sorted sequence.

mod disk;
mod entries;
mod merge;
#[cfg(test)]
mod tests;

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::ops::RangeBounds;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::disk::StateDatabase;
use self::entries::{Entries, ReplacedEntry};
use super::local::LocalState;
use super::{Chunks, PartitionState, UnwrittenChanges};
use crate::base::{Error, Result, cbor};

/// The maximum size of an encoded key, in bytes.
const MAX_KEY_BYTES: usize = 64 << 10;
/// The first byte of a CBOR array with one element, which is how a removal is encoded.
const REMOVAL: u8 = 0x81;

/// The state of one [`StatefulBolt`](crate::StatefulBolt) in one partition.
///
/// State that outgrows `worker.state_memory` is kept on the local disk. Entries that a call reads
/// from disk stay in memory until the call changes the state or returns.
pub struct State<K, V> {
    entries: Entries<K, V>,
    max_keys: usize,
    /// The undo log: what each change since the last commit replaced, oldest first.
    undo: Vec<(K, ReplacedEntry<V>)>,
    /// The encoded changes since the last commit. Each is a CBOR array: `[key, value]` sets a key,
    /// and `[key]` removes it.
    changes: Vec<u8>,
    /// The total size and the number of all changes that were made or restored, including those
    /// that were undone. Their average estimates the size of an entry in a snapshot.
    encoded_bytes: usize,
    encoded_count: usize,
}

impl<K: Ord + Clone + Serialize, V: Serialize> State<K, V> {
    pub(crate) fn new(bolt: &Arc<str>, max_keys: usize, local: &Arc<LocalState>) -> Self
    where
        K: DeserializeOwned,
        V: DeserializeOwned,
    {
        Self {
            entries: Entries::new(bolt, local),
            max_keys,
            undo: Vec::new(),
            changes: Vec::new(),
            encoded_bytes: 0,
            encoded_count: 0,
        }
    }

    /// Returns the value of a key.
    pub fn get<Q: Ord + Serialize + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.entries.get(key).map(|(_, value)| value)
    }

    /// Sets the value of a key. A key of over 64 KiB is a `reject` error. A new key beyond the bolt's
    /// `max_keys` is a `fatal` error.
    pub fn put(&mut self, key: K, value: V) -> Result<()> {
        let exists = self.entries.get(&key).is_some();
        self.set(key, value, exists)
    }

    fn set(&mut self, key: K, value: V, exists: bool) -> Result<()> {
        if !exists {
            if self.entries.len() >= self.max_keys {
                return Err(Error::fatal(format!(
                    "the bolt's state has reached {} keys in one partition. Remove old keys, or raise the \
                     bolt's `max_keys`",
                    self.max_keys
                )));
            }
            self.check_length(&key)?;
        }
        let size = self.record_change(&(&key, &value))?;
        let replaced = self.entries.insert(key.clone(), value, size, exists);
        self.undo.push((key, replaced));
        Ok(())
    }

    /// Removes a key, if it exists.
    pub fn remove<Q: Ord + Serialize + ?Sized>(&mut self, key: &Q) -> Result<()>
    where
        K: Borrow<Q>,
    {
        if let Some(stored) = self.entries.get(key).map(|(key, _)| key.clone()) {
            let size = self.record_change(&(&stored,))?;
            let replaced = self.entries.remove(stored.clone(), size);
            self.undo.push((stored, replaced));
        }
        Ok(())
    }

    /// Applies `change` to the value of a key, and returns the new value. A missing key starts from
    /// the default value.
    pub fn update(&mut self, key: K, change: impl FnOnce(&mut V)) -> Result<&V>
    where
        V: Clone + Default,
    {
        let old = self.get(&key).cloned();
        let exists = old.is_some();
        let mut value = old.unwrap_or_default();
        change(&mut value);
        self.set(key.clone(), value, exists)?;
        Ok(self.get(&key).expect("it has just been set"))
    }

    /// Removes the keys for which `keep` returns false. Only the keys to remove are held in memory
    /// during the call.
    pub fn retain(&mut self, mut keep: impl FnMut(&K, &V) -> bool) -> Result<()> {
        let mut removed = Vec::new();
        self.entries.for_each(|key, value| {
            if !keep(key, value) {
                removed.push(key.clone());
            }
        });
        removed.iter().try_for_each(|key| self.remove(key))
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns all entries. The state must have [unbounded](LocalState::unbounded) memory, because
    /// entries on disk are not included.
    pub(crate) fn into_entries(self) -> BTreeMap<K, V> {
        self.entries.into_map()
    }

    /// Iterates over all keys and values, in key order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.range(..)
    }

    /// Iterates over the keys in a range and their values, in key order.
    pub fn range(&self, keys: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        let is_empty = match (keys.start_bound(), keys.end_bound()) {
            (Included(first), Included(last)) => first > last,
            (Included(start) | Excluded(start), Included(end) | Excluded(end)) => start >= end,
            _ => false,
        };
        // A map would panic on a range that runs backwards.
        (!is_empty).then(|| self.entries.range(keys)).into_iter().flatten()
    }

    /// Rejects a key that is too long. Uses the end of `changes` as scratch space.
    fn check_length(&mut self, key: &K) -> Result<()> {
        let before = self.changes.len();
        let encoded = encode(key, &mut self.changes);
        let length = self.changes.len() - before;
        self.changes.truncate(before);
        encoded?;
        match length {
            ..=MAX_KEY_BYTES => Ok(()),
            _ => Err(Error::reject(format!(
                "a key of the bolt's state has {length} bytes, and the limit is {MAX_KEY_BYTES}"
            ))),
        }
    }

    /// Encodes a change for the changelog, and returns its size in bytes.
    fn record_change(&mut self, change: &impl Serialize) -> Result<usize> {
        let before = self.changes.len();
        encode(change, &mut self.changes).inspect_err(|_| self.changes.truncate(before))?;
        let size = self.changes.len() - before;
        self.encoded_bytes += size;
        self.encoded_count += 1;
        Ok(size)
    }

    /// Keeps the changes since the last commit, and adds them to `unwritten` as the changes of
    /// `root`.
    pub(crate) fn commit(&mut self, root: u64, unwritten: &mut UnwrittenChanges) {
        unwritten.push(root, &self.changes);
        self.changes.clear();
        self.undo.clear();
        self.entries.forget_reads();
    }

    /// Undoes the changes since the last commit.
    pub(crate) fn roll_back(&mut self) {
        self.changes.clear();
        while let Some((key, replaced)) = self.undo.pop() {
            self.entries.undo(key, replaced);
        }
    }
}

fn encode(change: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    ciborium::into_writer(change, out)
        .map_err(|error| Error::fatal(format!("the bolt's state cannot be stored: {error}")))
}

impl<K, V> PartitionState for State<K, V>
where
    K: Ord + Clone + Serialize + DeserializeOwned + Send + 'static,
    V: Serialize + DeserializeOwned + Send + 'static,
{
    fn snapshot(&self) -> Result<Chunks> {
        self.entries.snapshot()
    }

    fn snapshot_size(&self) -> usize {
        self.entries.len() * (self.encoded_bytes / self.encoded_count.max(1))
    }

    fn restore(&mut self, changes: &[u8]) -> Result<()> {
        let mismatch = |error| {
            Error::fatal(format!(
                "the bolt's stored state does not fit its key and value types ({error}). Bring the old \
                 types back, or rename the bolt to start from empty state"
            ))
        };
        self.encoded_bytes += changes.len();
        let mut changes = cbor::CborReader::new(changes);
        while let Some(&first) = changes.rest.first() {
            self.encoded_count += 1;
            let before = changes.rest.len();
            if first == REMOVAL {
                let (key,): (K,) = changes.read().map_err(mismatch)?;
                if self.entries.get(&key).is_some() {
                    self.entries.remove(key, before - changes.rest.len());
                }
            } else {
                let (key, value): (K, V) = changes.read().map_err(mismatch)?;
                let exists = self.entries.get(&key).is_some();
                self.entries.insert(key, value, before - changes.rest.len(), exists);
            }
        }
        self.make_room()?;
        self.damage().map_or(Ok(()), Err)
    }

    fn make_room(&mut self) -> Result<()> {
        self.entries.make_room()
    }

    fn damage(&self) -> Option<Error> {
        self.entries.damage()
    }
}
