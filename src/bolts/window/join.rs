//! The public [`Join`] of two streams. Each side tags its records with their key and time. The two
//! are then merged and repartitioned by key, and a window collects the records of both sides.
//!
//! Users call `Stream::join` in a Rust topology. The repartition sends equal keys to the same
//! partition, so the two sides meet there. Records are joined only if they fall into the same window.

use serde::{Deserialize, Serialize};

use super::{Aggregate, ExtractFn, Window, Windowed, emit_each};
use crate::api::Emitter;
use crate::repartition::{DEFAULT_PARTITIONS, Repartition};
use crate::state::Storable;
use crate::topology::Stream;
use crate::tuple::Tuple;

/// Joins two streams on a key, within windows. Both streams pass through a [`Repartition`], so they
/// may come from any topics and partitions. Late records become dead letters.
///
/// For each key in a window, the join emits the records of both sides. Either side may be empty, so
/// this is a full outer join. [`Windowed::pairs`] returns the inner join.
///
/// ```
/// use std::time::Duration;
/// use rainband::{Join, Stream, Window};
///
/// type Event = (String, u64);
///
/// fn meet<'a>(views: Stream<'a, Event>, clicks: Stream<'a, Event>) -> Stream<'a, (u64, u64)> {
///     let hours = Window::tumbling(Duration::from_secs(3600));
///     views
///         .join("join", clicks, Join::on(|view: &Event| view.0.clone(), |click: &Event| click.0.clone(), hours))
///         .flat_map("pairs", |both| Vec::from_iter(both.pairs().map(|(view, click)| (view.1, click.1))))
/// }
/// ```
#[must_use]
pub struct Join<L, R, K> {
    left: JoinSide<L, K>,
    right: JoinSide<R, K>,
    window: Window,
    partitions: u32,
}

/// How the key and the time of one side's records are found.
struct JoinSide<T, K> {
    key: ExtractFn<T, K>,
    time: Option<ExtractFn<T, i64>>,
}

/// A record of either side. It is stored in the repartition topic, so the serde names must not
/// change.
#[derive(Serialize, Deserialize)]
#[serde(rename = "Either")]
enum JoinInput<L, R> {
    Left(L),
    Right(R),
}

/// The records of the left side, and those of the right.
type Both<L, R> = (Vec<L>, Vec<R>);

impl<L: Storable, R: Storable, K: Storable + Ord> Join<L, R, K> {
    /// Creates a join from a key function for each side, and a window.
    pub fn on(
        left: impl Fn(&L) -> K + Send + Sync + 'static,
        right: impl Fn(&R) -> K + Send + Sync + 'static,
        window: Window,
    ) -> Self {
        Self {
            left: JoinSide { key: Box::new(left), time: None },
            right: JoinSide { key: Box::new(right), time: None },
            window,
            partitions: DEFAULT_PARTITIONS,
        }
    }

    /// Takes the time of each side's records from the records. See
    /// [`Windowing::time`](crate::Windowing::time).
    pub fn times(
        mut self,
        left: impl Fn(&L) -> i64 + Send + Sync + 'static,
        right: impl Fn(&R) -> i64 + Send + Sync + 'static,
    ) -> Self {
        self.left.time = Some(Box::new(left));
        self.right.time = Some(Box::new(right));
        self
    }

    /// Sets the number of partitions that the keys are spread over. See
    /// [`Repartition::partitions`].
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions, ..self }
    }
}

impl<T: Storable, K: Storable> JoinSide<T, K> {
    /// Adds a bolt that turns each record into its key, its time, and the record wrapped by `wrap`.
    fn tag_records<'a, E: crate::tuple::Record>(
        self,
        name: &str,
        stream: Stream<'a, T>,
        wrap: fn(T) -> E,
    ) -> Stream<'a, (K, i64, E)> {
        stream.bolt_fn(name, move |tuple: Tuple<'_, T>, out: &mut Emitter<_>| {
            let time =
                self.time.as_ref().map_or(tuple.message().record_time(), |time| time(&tuple));
            out.emit(((self.key)(&tuple), time, wrap(tuple.record().clone())));
            Ok(())
        })
    }
}

impl<'a, L: Storable> Stream<'a, L> {
    /// Joins this stream with `other`. See [`Join`].
    pub fn join<R: Storable, K: Storable + Ord>(
        self,
        name: &str,
        other: Stream<'a, R>,
        join: Join<L, R, K>,
    ) -> Stream<'a, Windowed<K, Both<L, R>>> {
        let Join { left, right, window, partitions } = join;
        let by_key =
            Repartition::by(|(key, ..): &(K, i64, JoinInput<L, R>)| key).partitions(partitions);
        left.tag_records(&format!("{name}-left"), self, JoinInput::Left)
            .merge(right.tag_records(&format!("{name}-right"), other, JoinInput::Right))
            .repartition_with(&format!("{name}-by-key"), by_key)
            .window(name, window)
            .key(|(key, ..)| key.clone())
            .time(|&(_, time, _)| time)
            .aggregate(Aggregate {
                add: Box::new(|both: &mut Both<L, R>, (.., record): &(K, i64, JoinInput<L, R>)| {
                    match record {
                        JoinInput::Left(record) => both.0.push(record.clone()),
                        JoinInput::Right(record) => both.1.push(record.clone()),
                    }
                }),
                merge: Box::new(|both, later| {
                    both.0.extend_from_slice(&later.0);
                    both.1.extend_from_slice(&later.1);
                }),
                finish: Box::new(emit_each),
                grows: true,
            })
    }
}

impl<K, L, R> Windowed<K, Both<L, R>> {
    /// Returns every pair of a left and a right record, which is the inner join for this key and
    /// window.
    pub fn pairs(&self) -> impl Iterator<Item = (&L, &R)> {
        self.value.0.iter().flat_map(|left| self.value.1.iter().map(move |right| (left, right)))
    }
}
