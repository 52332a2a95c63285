//! A key is stored as the 128-bit XXH3 of its JSON.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128;

use super::key::{KeyOf, WriteKey};
use crate::component::batch::Batch;
use crate::component::emitter::Port;
use crate::component::{Error, Record, whereabouts};
use crate::json::FieldPath;
use crate::state::seen::{BYTES_PER_KEY, Key, Seen};
use crate::state::{Changes, PartitionState};
use crate::topology::rebuilt::{Hooks, Rebuilt, Recipe};
use crate::topology::stateful::{Acted, StatefulOperator, own_state};
use crate::topology::{KeepsPartitions, Kind, Role, StatefulNode, Stream};

const KEY: KeyOf = KeyOf("dedup");
/// Keys have 32-bit serial numbers.
const MOST_KEYS: usize = 1 << 31;

/// Drops a record whose key was seen in the same partition within a window of record time.
///
/// The first record of a key goes on, and a repeat does not renew the window. To find repeats across
/// partitions, put a [`Repartition`](crate::Repartition) by the same key before it.
#[must_use]
pub struct Dedup<T> {
    write_key: WriteKey<T>,
    window: Duration,
    max_keys: usize,
}

impl<T: Record> Dedup<T> {
    fn new(write_key: WriteKey<T>) -> Self {
        Self { write_key, window: Duration::from_secs(3600), max_keys: 1_000_000 }
    }

    /// By a part of the record.
    pub fn by<K: Serialize + ?Sized>(key: impl Fn(&T) -> &K + Send + Sync + 'static) -> Self {
        Self::new(KEY.part(key))
    }

    /// By a computed key, such as a tuple of several fields.
    pub fn by_value<K: Serialize>(key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self::new(KEY.value(key))
    }

    /// How long a key is remembered. The default is an hour.
    pub fn window(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    /// The most keys in one partition; the oldest go first. The default is a million.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys: max_keys.clamp(1, MOST_KEYS), ..self }
    }
}

impl<T: Serialize + Record> Dedup<T> {
    /// By one or more fields. A record in which one is absent or null is rejected.
    pub fn by_fields(fields: Vec<FieldPath>) -> Self {
        Self::new(KEY.fields(fields))
    }
}

/// Hashes all keys before it looks any up, so that the look-ups can overlap. Only the hashing can
/// fail, so there is never a change to undo.
struct Filter<T>(Rebuilt<WriteKey<T>>);

/// The tuples of one batch, up to the first that fails.
struct Hashed {
    /// By tuple, whether it goes on. At first only a replay knows that, and only of some.
    verdicts: Vec<Option<bool>>,
    keys: Vec<Key>,
    /// By key, the index of its tuple.
    owners: Vec<usize>,
}

impl<T: Record> Filter<T> {
    fn hash(&mut self, input: &Batch, failure: &mut Option<(u32, Error)>) -> Hashed {
        let (rerun, node) = (self.0.context.rerun.clone(), self.0.context.step(input.stage).node);
        let (tuple, count, mut text) = (input.tuples::<T>(), input.items.len(), Vec::new());
        let mut hashed = Hashed {
            verdicts: Vec::with_capacity(count),
            keys: Vec::with_capacity(count),
            owners: Vec::with_capacity(count),
        };
        for (index, &item) in input.items.iter().enumerate() {
            whereabouts::take_up(input.block.suspect(item.root));
            let verdict = rerun.as_ref().and_then(|r| r.passed(node, input.block.place(item.root)));
            // The key of one that passed is still noted, for the records that have no verdict.
            if verdict != Some(false) {
                text.clear();
                match self.0.call(|write_key| write_key(tuple(item), &mut text)) {
                    Ok(()) => {
                        hashed.keys.push(Key::new(xxh3_128(&text), tuple(item).record_time()));
                        hashed.owners.push(index);
                    }
                    Err(_) if verdict.is_some() => {}
                    Err(error) => {
                        *failure = Some((item.root, error));
                        break;
                    }
                }
            }
            hashed.verdicts.push(verdict);
        }
        whereabouts::take_up(None);
        hashed
    }
}

impl<T: Record> StatefulOperator for Filter<T> {
    fn act(
        &mut self,
        inputs: &[Batch],
        stage: usize,
        state: &mut dyn PartitionState,
        unwritten: &mut Changes,
    ) -> Acted {
        let (seen, mut acted): (&mut Seen, _) = (own_state(state), Acted::default());
        let hash = |input| acted.failure.is_none().then(|| self.hash(input, &mut acted.failure));
        let hashed = Vec::from_iter(inputs.iter().map_while(hash));
        let end = acted.failure.as_ref().map_or(u32::MAX, |&(root, _)| root);
        for (input, Hashed { mut verdicts, keys, owners }) in inputs.iter().zip(hashed) {
            let items = &input.items[input.span(0..end)];
            let keys = &keys[..owners.partition_point(|&owner| owner < items.len())];
            seen.insert_all(keys, |place, is_new| {
                verdicts[owners[place]].get_or_insert(is_new);
                if is_new {
                    unwritten
                        .note(input.block.root(items[owners[place]].root), &keys[place].encode());
                }
            });
            let mut passed = Vec::with_capacity(items.len());
            for (&item, verdict) in items.iter().zip(verdicts) {
                if verdict == Some(true) {
                    passed.push(item)
                } else {
                    acted.dropped.push(item.root)
                }
            }
            acted.emitted.push((Port::MAIN, input.pass(self.0.context.step(stage), passed)));
        }
        acted.conclude(stage)
    }

    fn hooks(&mut self) -> &mut dyn Hooks {
        &mut self.0
    }
}

impl<'a, T: Record, G> Stream<'a, T, G> {
    /// Drops records whose key was seen within `window`. See [`Dedup`].
    pub fn dedup<K: Serialize + ?Sized>(
        self,
        name: &str,
        key: impl Fn(&T) -> &K + Send + Sync + 'static,
        window: Duration,
    ) -> Stream<'a, T>
    where
        G: KeepsPartitions,
    {
        self.dedup_with(name, Dedup::by(key).window(window))
    }

    /// The same, with all of [`Dedup`]'s choices.
    pub fn dedup_with(self, name: &str, dedup: Dedup<T>) -> Stream<'a, T>
    where
        G: KeepsPartitions,
    {
        let Dedup { write_key, window, max_keys } = dedup;
        let window_us = i64::try_from(window.as_micros()).unwrap_or(i64::MAX);
        let recipe = Arc::new(Recipe::without_hooks(move || write_key.clone()));
        let node = StatefulNode {
            operator: Arc::new(move |context| Box::new(Filter(Rebuilt::new(&recipe, context)))),
            state: Arc::new(move || Box::new(Seen::new(window_us, max_keys))),
            stage: 0,
            max_keys,
            max_bytes: Some(max_keys as u64 * BYTES_PER_KEY),
            role: Role::Dedup,
        };
        self.add(name, Ok(Kind::Stateful(node)))
    }
}
