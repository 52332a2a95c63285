//! A key is stored as the 128-bit XXH3 of its compact JSON, and several fields as that of an array.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128;

use crate::component::{Emitter, Error, Record, Result, Tuple};
use crate::json::{FieldPath, Json, Lossless, Value};
use crate::state::seen::{BYTES_PER_KEY, Seen};
use crate::topology::stateful::{Step, stepper};
use crate::topology::{KeepsPartitions, Kind, StatefulNode, Stream};

/// How deeply a key may nest.
const KEY_DEPTH: usize = 32;
/// Keys have 32-bit serial numbers.
const MOST_KEYS: usize = 1 << 31;

type WriteKey<T> = Arc<dyn Fn(Tuple<'_, T>, &mut Vec<u8>) -> Result<()> + Send + Sync>;

/// Drops a record whose key was seen in the same partition within a window of record time.
///
/// The first record of a key goes on, and a repeat does not renew the window.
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
        Self::new(Arc::new(move |tuple, out| write_json(key(&tuple), out)))
    }

    /// By a computed key, such as a tuple of several fields.
    pub fn by_value<K: Serialize>(key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self::new(Arc::new(move |tuple, out| write_json(&key(&tuple), out)))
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

impl Dedup<Json> {
    /// By one or more fields. A record in which one is absent or null is rejected.
    pub fn by_fields(fields: Vec<FieldPath>) -> Self {
        Self::new(Arc::new(move |tuple, out| {
            if let [only] = &fields[..] {
                return write_field(only, tuple, out);
            }
            for (index, path) in fields.iter().enumerate() {
                out.push(if index == 0 { b'[' } else { b',' });
                write_field(path, tuple, out)?;
            }
            out.push(b']');
            Ok(())
        }))
    }
}

fn write_json(key: &(impl Serialize + ?Sized), out: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(out, &Lossless(key))
        .map_err(|error| Error::reject(format!("the dedup key has no JSON form: {error}")))
}

fn write_field(path: &FieldPath, tuple: Tuple<'_, Json>, out: &mut Vec<u8>) -> Result<()> {
    let reject = |why: &str| Error::reject(format!("the dedup key `{path}` {why}"));
    match path.find(tuple, tuple.record().view()) {
        None => Err(reject("is missing")),
        Some(value) if value.is_null() => Err(reject("is null")),
        Some(Value::Json(field)) => field
            .write_canonical(out, KEY_DEPTH)
            .ok_or_else(|| reject("nests too deeply, or has an escape that is half a character")),
        Some(Value::Integer(number)) => write_json(&number, out),
        Some(Value::Bytes(bytes)) => match std::str::from_utf8(bytes) {
            Ok(text) => write_json(text, out),
            Err(_) => write_json(bytes, out),
        },
    }
}

struct Filter<T> {
    write_key: WriteKey<T>,
    key: Vec<u8>,
}

impl<T: Record> Step<T> for Filter<T> {
    type State = Seen;
    type Out = ();

    const FILTERS: bool = true;

    fn step(&mut self, input: Tuple<'_, T>, seen: &mut Seen, _: &mut Emitter<()>) -> Result<bool> {
        self.key.clear();
        (self.write_key)(input, &mut self.key)?;
        Ok(seen.insert(xxh3_128(&self.key), input.record_time()))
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
        let node = StatefulNode {
            operator: stepper(move || Filter { write_key: write_key.clone(), key: Vec::new() }),
            state: Arc::new(move || Box::new(Seen::new(window_us, max_keys))),
            stage: 0,
            max_keys,
            max_bytes: Some(max_keys as u64 * BYTES_PER_KEY),
            is_dedup: true,
        };
        self.add(name, Ok(Kind::Stateful(node)))
    }
}
