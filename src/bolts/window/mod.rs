//! Windows and windowed joins, built as a stateful bolt. This file has the builder, [`Windowing`],
//! which chooses the key and the aggregate. Users get it from `Stream::window` in a Rust topology.
//! Each partition has its own windows, so a key that is in several partitions has several results.
//!
//! - `definition`: the public [`Window`], and the arithmetic of window bounds.
//! - `bolt`: the bolt that aggregates records and closes windows.
//! - `state`: what the bolt stores.
//! - `watermark`: how far record time has advanced.
//! - `join`: the public [`Join`], which is a window over two streams.

mod bolt;
mod definition;
mod join;
mod state;
mod watermark;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::bolt::WindowBolt;
pub use self::definition::Window;
pub use self::join::Join;
use crate::api::{Emitter, Output};
use crate::state::Storable;
use crate::topology::{KeepsPartitions, Stream};
use crate::tuple::Record;

/// Extracts a key or a time from a record.
type ExtractFn<T, U> = Box<dyn Fn(&T) -> U + Send + Sync>;
/// Updates an aggregate with a record, or with another aggregate.
type UpdateFn<V, T> = Box<dyn Fn(&mut V, &T) + Send + Sync>;
/// Emits the result of a closed window, given its start, its end and the aggregate of each key.
type FinishFn<K, V, Out> = Box<dyn Fn(i64, i64, BTreeMap<K, V>, &mut Emitter<Out>) + Send + Sync>;
/// The output for late records, and the function that clones a record for it.
type LateOutput<T> = (Output<T>, fn(&T) -> T);

/// The result of one window for one key. A window without records has no result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Windowed<K, V> {
    /// The start of the window, in milliseconds since the epoch. For a window by count, the number
    /// of records before it.
    pub start: i64,
    /// The end of the window, in the same unit. The end is exclusive.
    pub end: i64,
    /// The key, which is `()` unless [`Windowing::key`] was called.
    pub key: K,
    /// The aggregate.
    pub value: V,
}

/// A [`Window`] over a stream. Choose an aggregate, such as [`count`](Self::count) or
/// [`fold`](Self::fold), to get the stream of results.
#[must_use]
pub struct Windowing<'a, T, K = ()> {
    stream: Stream<'a, T>,
    name: String,
    spec: WindowSpec<T, K>,
}

/// How records are assigned to windows and keys.
struct WindowSpec<T, K> {
    window: Window,
    is_behind_repartition: bool,
    key: ExtractFn<T, K>,
    /// `None` uses the record time of the message.
    time: Option<ExtractFn<T, i64>>,
    /// `None` rejects late records.
    late: Option<LateOutput<T>>,
}

/// How the records of a window are combined and emitted.
struct Aggregate<T, K, V, Out> {
    add: UpdateFn<V, T>,
    merge: UpdateFn<V, V>,
    finish: FinishFn<K, V, Out>,
    /// Whether the aggregate grows with each record, as a list does. Each record is then stored as
    /// a part of its own, so that the whole aggregate is not rewritten each time.
    grows: bool,
}

impl<'a, T: Record, G> Stream<'a, T, G> {
    /// Groups the records of each partition into windows. See [`Window`].
    pub fn window(self, name: &str, window: Window) -> Windowing<'a, T>
    where
        G: KeepsPartitions,
    {
        let is_behind_repartition = self.is_behind_repartition();
        if let Err(why) = window.check(is_behind_repartition) {
            self.builder.record_error(format!("the window `{name}` {why}"));
        }
        let spec = WindowSpec {
            window,
            is_behind_repartition,
            key: Box::new(|_: &T| ()),
            time: None,
            late: None,
        };
        Windowing { stream: self.ungrouped(), name: name.to_owned(), spec }
    }
}

impl<'a, T: Record, K: Storable + Ord> Windowing<'a, T, K> {
    /// Keeps an aggregate for each key. If a key can be in several partitions, repartition by it
    /// first.
    pub fn key<L>(self, key: impl Fn(&T) -> L + Send + Sync + 'static) -> Windowing<'a, T, L> {
        let Self { stream, name, spec } = self;
        let WindowSpec { window, is_behind_repartition, time, late, .. } = spec;
        Windowing {
            stream,
            name,
            spec: WindowSpec { window, is_behind_repartition, key: Box::new(key), time, late },
        }
    }

    /// Takes each record's time from the record, in milliseconds since the epoch, instead of from its
    /// [message](crate::Message::record_time). A record whose time is before 1970 or over an hour
    /// ahead is rejected. A window by the clock or by count ignores this time.
    pub fn time(mut self, time: impl Fn(&T) -> i64 + Send + Sync + 'static) -> Self {
        self.spec.time = Some(Box::new(time));
        self
    }

    /// Sends late records to an extra output. By default they become dead letters.
    pub fn late_to(mut self, output: Output<T>) -> Self
    where
        T: Clone,
    {
        self.spec.late = Some((output, T::clone));
        self
    }

    /// Counts the records of each window.
    pub fn count(self) -> Stream<'a, Windowed<K, u64>> {
        self.fold(|count, _| *count += 1, |count, later| *count += later)
    }

    /// Computes an aggregate of your own, which starts as `V::default()`.
    ///
    /// `add` updates the aggregate with a record. `merge` updates it with the aggregate of later
    /// records. Only aggregates are stored, not records.
    pub fn fold<V: Storable + Default>(
        self,
        add: impl Fn(&mut V, &T) + Send + Sync + 'static,
        merge: impl Fn(&mut V, &V) + Send + Sync + 'static,
    ) -> Stream<'a, Windowed<K, V>> {
        self.aggregate(Aggregate {
            add: Box::new(add),
            merge: Box::new(merge),
            finish: Box::new(emit_each),
            grows: false,
        })
    }

    /// Collects the records of each window. Each record counts towards [`Window::max_keys`].
    pub fn list(self) -> Stream<'a, Windowed<K, Vec<T>>>
    where
        T: Storable,
    {
        self.aggregate(Aggregate {
            add: Box::new(|list: &mut Vec<T>, record| list.push(record.clone())),
            merge: Box::new(|list, later| list.extend_from_slice(later)),
            finish: Box::new(emit_each),
            grows: true,
        })
    }

    /// Finds the `n` keys with the most records in each window, and their counts. Among equal
    /// counts, the lower key comes first.
    pub fn top(self, n: usize) -> Stream<'a, Windowed<(), Vec<(K, u64)>>> {
        let finish = move |start, end, counts: BTreeMap<K, u64>, out: &mut Emitter<_>| {
            let mut value = Vec::from_iter(counts);
            value.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
            value.truncate(n);
            value.shrink_to_fit();
            out.emit(Windowed { start, end, key: (), value });
        };
        self.aggregate(Aggregate {
            add: Box::new(|count: &mut u64, _| *count += 1),
            merge: Box::new(|count, later| *count += later),
            finish: Box::new(finish),
            grows: false,
        })
    }

    fn aggregate<V: Storable + Default, Out: Record>(
        self,
        aggregate: Aggregate<T, K, V, Out>,
    ) -> Stream<'a, Out> {
        let spec = Arc::new(self.spec);
        let aggregate = Arc::new(aggregate);
        self.stream
            .stateful_bolt(&self.name, move || WindowBolt::new(spec.clone(), aggregate.clone()))
    }
}

/// Emits one [`Windowed`] for each key of a closed window.
fn emit_each<K: Record, V: Record>(
    start: i64,
    end: i64,
    values: BTreeMap<K, V>,
    out: &mut Emitter<Windowed<K, V>>,
) {
    values.into_iter().for_each(|(key, value)| out.emit(Windowed { start, end, key, value }));
}
