use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::ops::RangeBounds;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Changes, PartitionState};
use crate::component::{Context, Emitter, Error, Record, Result, Tuple, cbor};

/// A bolt with keyed state, which sees each record once and in offset order.
///
/// State belongs to a partition. It survives crashes and moves with the partition, as it was at
/// the committed position. If a call fails, all that the same message did to the state is undone.
/// Keep nothing that matters in the bolt itself: only its [`State`] is stored.
///
/// ```
/// use rainband::{Emitter, Result, State, StatefulBolt, Tuple};
///
/// struct Count;
///
/// impl StatefulBolt<String> for Count {
///     type Key = String;
///     type Value = u64;
///     type Out = (String, u64);
///
///     fn process(
///         &mut self,
///         word: Tuple<String>,
///         counts: &mut State<String, u64>,
///         out: &mut Emitter<(String, u64)>,
///     ) -> Result<()> {
///         let count = counts.update(word.to_string(), |count| *count += 1)?;
///         out.emit((word.to_string(), *count));
///         Ok(())
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a stateful bolt for a stream of `{In}`",
    label = "this stream carries `{In}`",
    note = "other kinds of bolt are added with `.bolt`, `.async_bolt` and `.manual`"
)]
pub trait StatefulBolt<In>: Send + 'static {
    /// What the state is looked up by.
    type Key: Ord + Clone + Serialize + DeserializeOwned + Send + 'static;
    /// What is kept for each key.
    type Value: Serialize + DeserializeOwned + Send + 'static;
    /// What it emits.
    type Out: Record;

    /// Handles one tuple, with the state of its partition.
    fn process(
        &mut self,
        input: Tuple<'_, In>,
        state: &mut State<Self::Key, Self::Value>,
        out: &mut Emitter<Self::Out>,
    ) -> Result<()>;

    /// The most keys that one partition may have. One more stops the worker.
    fn max_keys(&self) -> usize {
        1_000_000
    }

    /// How often [`tick`](Self::tick) is called in each partition. By default it never is. With
    /// `Duration::MAX`, only [`end`](Self::end) is.
    fn tick_every(&self) -> Option<Duration> {
        None
    }

    /// Is called by the clock between two records, and once more where the input ends. What it
    /// changes and emits counts once. After a crash, ticks fall between other records.
    fn tick(
        &mut self,
        _state: &mut State<Self::Key, Self::Value>,
        _out: &mut Emitter<Self::Out>,
    ) -> Result<()> {
        Ok(())
    }

    /// Takes the place of a tick while the partition is read to its end. One that is paused, or
    /// whose source is down, is not idle.
    fn idle(
        &mut self,
        state: &mut State<Self::Key, Self::Value>,
        out: &mut Emitter<Self::Out>,
    ) -> Result<()> {
        self.tick(state, out)
    }

    /// Takes the place of the last tick, where the input of local mode or of `--until-end` ends.
    fn end(
        &mut self,
        state: &mut State<Self::Key, Self::Value>,
        out: &mut Emitter<Self::Out>,
    ) -> Result<()> {
        self.tick(state, out)
    }

    /// As [`Bolt::open`](crate::Bolt::open).
    fn open(&mut self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// As [`Bolt::close`](crate::Bolt::close).
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// What the stock bolts can keep in their state: any record that has `Clone` and serde's traits.
pub trait Storable: Record + Clone + Serialize + DeserializeOwned {}

impl<T: Record + Clone + Serialize + DeserializeOwned> Storable for T {}

/// In bytes, as it is stored.
const LONGEST_KEY: usize = 64 << 10;

/// The state of one [`StatefulBolt`] in one partition.
pub struct State<K, V> {
    entries: BTreeMap<K, V>,
    max_keys: usize,
    /// Former values, oldest first.
    undo: Vec<(K, Option<V>)>,
    /// Since the last commit: CBOR arrays of a key and a value, or of a removed key alone.
    changes: Vec<u8>,
    /// The bytes and the number of all changes, for their average.
    encoded: (usize, usize),
}

impl<K: Ord + Clone + Serialize, V: Serialize> State<K, V> {
    pub(crate) fn new(max_keys: usize) -> Self {
        let (undo, changes) = (Vec::new(), Vec::new());
        Self { entries: BTreeMap::new(), max_keys, undo, changes, encoded: (0, 0) }
    }

    /// The value of a key.
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.entries.get(key)
    }

    /// Sets the value of a key. A key of over 64 KiB is a `reject` error.
    pub fn put(&mut self, key: K, value: V) -> Result<()> {
        if self.entries.len() >= self.max_keys && !self.entries.contains_key(&key) {
            return Err(Error::fatal(format!(
                "its state has reached {} keys in one partition. Remove old keys, or raise the \
                 bolt's `max_keys`",
                self.max_keys
            )));
        }
        if !self.entries.contains_key(&key) {
            self.check_length(&key)?;
        }
        self.note(&(&key, &value))?;
        let old = self.entries.insert(key.clone(), value);
        self.undo.push((key, old));
        Ok(())
    }

    /// Removes a key, if it is there.
    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Result<()>
    where
        K: Borrow<Q>,
    {
        if let Some(stored) = self.entries.get_key_value(key).map(|(key, _)| key.clone()) {
            self.note(&(&stored,))?;
            self.undo.push((stored, self.entries.remove(key)));
        }
        Ok(())
    }

    /// Changes the value of a key, which starts from its default, and gives the new value.
    pub fn update(&mut self, key: K, change: impl FnOnce(&mut V)) -> Result<&V>
    where
        V: Clone + Default,
    {
        let mut value = self.entries.get(&key).cloned().unwrap_or_default();
        change(&mut value);
        self.put(key.clone(), value)?;
        Ok(&self.entries[&key])
    }

    /// Removes the keys for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(&K, &V) -> bool) -> Result<()> {
        let gone = self.entries.iter().filter(|(key, value)| !keep(key, value));
        let gone: Vec<K> = gone.map(|(key, _)| key.clone()).collect();
        gone.iter().try_for_each(|key| self.remove(key))
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn into_entries(self) -> BTreeMap<K, V> {
        self.entries
    }

    /// All keys and values, in the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.entries.iter()
    }

    /// Those of its keys that lie in a range, in order.
    pub fn range(&self, keys: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        let is_empty = match (keys.start_bound(), keys.end_bound()) {
            (Included(first), Included(last)) => first > last,
            (Included(start) | Excluded(start), Included(end) | Excluded(end)) => start >= end,
            _ => false,
        };
        // A map would panic on a range that runs backwards.
        (!is_empty).then(|| self.entries.range(keys)).into_iter().flatten()
    }

    fn check_length(&mut self, key: &K) -> Result<()> {
        let before = self.changes.len();
        let length = encode(key, &mut self.changes).map(|()| self.changes.len() - before);
        self.changes.truncate(before);
        match length? {
            ..=LONGEST_KEY => Ok(()),
            length => Err(Error::reject(format!(
                "a key of its state has {length} bytes, and the limit is {LONGEST_KEY}"
            ))),
        }
    }

    fn note(&mut self, change: &impl Serialize) -> Result<()> {
        let before = self.changes.len();
        encode(change, &mut self.changes).inspect_err(|_| self.changes.truncate(before))?;
        self.encoded = (self.encoded.0 + self.changes.len() - before, self.encoded.1 + 1);
        Ok(())
    }
}

fn encode(change: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    ciborium::into_writer(change, out)
        .map_err(|error| Error::fatal(format!("its state cannot be stored: {error}")))
}

/// How CBOR begins an array of one.
const REMOVAL: u8 = 0x81;

impl<K: Ord, V> State<K, V> {
    /// Keeps the changes since the last commit, and notes them as those of `root`.
    pub(crate) fn commit(&mut self, root: u64, unwritten: &mut Changes) {
        unwritten.note(root, &self.changes);
        self.changes.clear();
        self.undo.clear();
    }

    /// Undoes the changes since the last commit.
    pub(crate) fn roll_back(&mut self) {
        self.changes.clear();
        while let Some((key, old)) = self.undo.pop() {
            match old {
                Some(value) => self.entries.insert(key, value),
                None => self.entries.remove(&key),
            };
        }
    }
}

impl<K, V> PartitionState for State<K, V>
where
    K: Ord + Clone + Serialize + DeserializeOwned + Send + 'static,
    V: Serialize + DeserializeOwned + Send + 'static,
{
    fn snapshot(&self) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        self.entries.iter().try_for_each(|entry| encode(&entry, &mut out))?;
        Ok(out)
    }

    fn snapshot_size(&self) -> usize {
        self.entries.len() * (self.encoded.0 / self.encoded.1.max(1))
    }

    fn restore(&mut self, changes: &[u8]) -> Result<()> {
        let misfit = |error| {
            Error::fatal(format!(
                "its stored state does not fit its key and value types ({error}). Bring the old \
                 types back, or rename the bolt to start from empty state"
            ))
        };
        self.encoded.0 += changes.len();
        let mut changes = cbor::Reader::new(changes);
        while let Some(&first) = changes.rest.first() {
            self.encoded.1 += 1;
            if first == REMOVAL {
                let (key,): (K,) = changes.read().map_err(misfit)?;
                self.entries.remove(&key);
            } else {
                let (key, value) = changes.read().map_err(misfit)?;
                self.entries.insert(key, value);
            }
        }
        Ok(())
    }
}

#[test]
fn a_range_may_be_empty_or_run_backwards() {
    let mut state = State::new(10);
    (1..5).for_each(|key| state.put(key, ()).unwrap());
    let keys = |range| Vec::from_iter(state.range(range).map(|(&key, _)| key));
    assert_eq!(
        [keys((Included(2), Included(3))), keys((Included(2), Included(2)))],
        [&[2, 3][..], &[2]]
    );
    assert_eq!([keys((Included(3), Excluded(2))), keys((Excluded(2), Excluded(2)))], [[0; 0]; 2]);
}
