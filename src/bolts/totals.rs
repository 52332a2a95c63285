use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::api::Emitter;
use crate::base::{Error, Result};
use crate::repartition::{DEFAULT_PARTITIONS, Repartition};
use crate::state::{State, StatefulBolt, Storable};
use crate::topology::{KeepsPartitions, Stream};
use crate::tuple::{Record, Tuple};

/// Keyed totals over all partitions and workers, which are exact after any crash.
///
/// Records cross a [`Repartition`], and each then emits its key's new [`Total`]. That has the same
/// value and write timestamp each time that it is emitted, and a later one has a later timestamp. So
/// an ordinary Cassandra column ends with the right total, where a counter would count replays.
///
/// ```
/// use rainband::{Stream, Total, Totals};
///
/// fn counts(words: Stream<String>) -> Stream<Total<String>> {
///     words.totals("count", Totals::count(String::clone))
/// }
/// ```
#[must_use]
pub struct Totals<T, K> {
    entry: KeyAndAmountFn<T, K>,
    partitions: u32,
    max_keys: usize,
}

/// What [`Stream::totals`] emits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Total<K> {
    /// Whose it is.
    pub key: K,
    /// Of all records so far.
    pub total: i64,
}

impl<T: Record, K: Storable + Ord> Totals<T, K> {
    /// How many records have each key.
    pub fn count(key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self::sum(key, |_| 1)
    }

    /// The sum of their amounts. A record that would overflow it is rejected.
    pub fn sum(
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        amount: impl Fn(&T) -> i64 + Send + Sync + 'static,
    ) -> Self {
        Self {
            entry: Arc::new(move |record| (key(record), amount(record))),
            partitions: DEFAULT_PARTITIONS,
            max_keys: usize::MAX,
        }
    }

    /// As [`Repartition::partitions`].
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions, ..self }
    }

    /// As [`StatefulBolt::max_keys`], for each of those partitions.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }
    }
}

struct TotalsBolt<K>(usize, PhantomData<K>);

impl<K: Storable + Ord> StatefulBolt<(K, i64)> for TotalsBolt<K> {
    type Key = K;
    type Value = i64;
    type Out = Total<K>;

    fn process(
        &mut self,
        entry: Tuple<'_, (K, i64)>,
        totals: &mut State<K, i64>,
        out: &mut Emitter<Total<K>>,
    ) -> Result<()> {
        let (key, amount) = entry.record();
        let total = totals.get(key).unwrap_or(&0).checked_add(*amount);
        let total = total.ok_or_else(|| Error::reject("the total would not fit 64 bits"))?;
        out.emit(Total { key: key.clone(), total });
        totals.put(key.clone(), total)
    }

    fn max_keys(&self) -> usize {
        self.0
    }
}

impl<'a, T: Record, G> Stream<'a, T, G> {
    /// Keeps a total for each key. See [`Totals`].
    pub fn totals<K: Storable + Ord>(self, name: &str, totals: Totals<T, K>) -> Stream<'a, Total<K>>
    where
        G: KeepsPartitions,
    {
        let Totals { entry, partitions, max_keys } = totals;
        self.map(&format!("{name}-key"), move |record| entry(record))
            .repartition_with(
                &format!("{name}-by-key"),
                Repartition::by(|(key, _): &(K, i64)| key).partitions(partitions),
            )
            .stateful_bolt(name, move || TotalsBolt(max_keys, PhantomData))
    }
}

/// Gives a record's key, and what it adds.
type KeyAndAmountFn<T, K> = Arc<dyn Fn(&T) -> (K, i64) + Send + Sync>;
