//! Windows, as a stateful bolt.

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

type ExtractFn<T, U> = Box<dyn Fn(&T) -> U + Send + Sync>;
type UpdateFn<V, T> = Box<dyn Fn(&mut V, &T) + Send + Sync>;
/// Takes a window's start and end, and the value of each key in it.
type FinishFn<K, V, Out> = Box<dyn Fn(i64, i64, BTreeMap<K, V>, &mut Emitter<Out>) + Send + Sync>;
/// Where a late record goes, and how it is copied.
type LateOutput<T> = (Output<T>, fn(&T) -> T);

/// What one window holds of one key. An empty window gives none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Windowed<K, V> {
    /// In milliseconds since the epoch, or for a window by count, how many records came before it.
    pub start: i64,
    /// The first time or number that is not in it.
    pub end: i64,
    /// `()` if the window has no [`key`](Windowing::key).
    pub key: K,
    /// The aggregate.
    pub value: V,
}

/// A [`Window`] over a stream, which still needs its aggregate.
#[must_use]
pub struct Windowing<'a, T, K = ()> {
    stream: Stream<'a, T>,
    name: String,
    spec: WindowSpec<T, K>,
}

struct WindowSpec<T, K> {
    window: Window,
    is_behind_repartition: bool,
    key: ExtractFn<T, K>,
    time: Option<ExtractFn<T, i64>>,
    late: Option<LateOutput<T>>,
}

struct Aggregate<T, K, V, Out> {
    add: UpdateFn<V, T>,
    merge: UpdateFn<V, V>,
    finish: FinishFn<K, V, Out>,
    /// Whether values grow with each record, and so are stored in a part for each.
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
    /// Keeps an aggregate for each key. If a key can be in several partitions, repartition by it first.
    pub fn key<L>(self, key: impl Fn(&T) -> L + Send + Sync + 'static) -> Windowing<'a, T, L> {
        let Self {
            stream,
            name,
            spec: WindowSpec { window, is_behind_repartition, time, late, .. },
        } = self;
        Windowing {
            stream,
            name,
            spec: WindowSpec { window, is_behind_repartition, key: Box::new(key), time, late },
        }
    }

    /// Takes each record's time from the record, in milliseconds since the epoch, and not from its
    /// [message](crate::Message::record_time). A time before 1970 or over an hour ahead is rejected.
    pub fn time(mut self, time: impl Fn(&T) -> i64 + Send + Sync + 'static) -> Self {
        self.spec.time = Some(Box::new(time));
        self
    }

    /// Sends late records to an extra output, and not to the dead letters.
    pub fn late_to(mut self, output: Output<T>) -> Self
    where
        T: Clone,
    {
        self.spec.late = Some((output, T::clone));
        self
    }

    /// How many records there are.
    pub fn count(self) -> Stream<'a, Windowed<K, u64>> {
        self.fold(|count, _| *count += 1, |count, later| *count += later)
    }

    /// Any aggregate. It begins as its default, `add` takes a record into it, and `merge` the
    /// aggregate of later records. Only aggregates are stored.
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

    /// The records themselves. Each counts towards [`Window::max_keys`].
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

    /// The `n` keys with the most records, and their counts. Of equal ones, the lower key is first.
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

fn emit_each<K: Record, V: Record>(
    start: i64,
    end: i64,
    values: BTreeMap<K, V>,
    out: &mut Emitter<Windowed<K, V>>,
) {
    values.into_iter().for_each(|(key, value)| out.emit(Windowed { start, end, key, value }));
}
