//! [`Totals`]: exact counts and sums by key. It is built from three nodes: a map that extracts each
//! record's key and amount, a repartition by that key, and a stateful bolt that adds.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::api::Emitter;
use crate::base::{Error, Result};
use crate::repartition::{DEFAULT_PARTITIONS, Repartition};
use crate::state::{State, StatefulBolt, Storable};
use crate::topology::{KeepsPartitions, Stream};
use crate::tuple::{Record, Tuple};

/// Counts or sums by key, over all partitions and workers. The totals are exact after any crash.
///
/// Records pass through a [`Repartition`], and each then emits its key's new [`Total`]. A total
/// that is emitted again after a crash has the same value and write timestamp, and a later total
/// has a later timestamp. So an ordinary Cassandra column ends up with the right total, whereas a
/// counter column would count replayed records twice.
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

/// The running total of one key, which [`Stream::totals`] emits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Total<K> {
    /// The key that the total belongs to.
    pub key: K,
    /// The count or sum of all records with this key so far.
    pub total: i64,
}

impl<T: Record, K: Storable + Ord> Totals<T, K> {
    /// Counts the records of each key.
    pub fn count(key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self::sum(key, |_| 1)
    }

    /// Sums the `amount` of the records of each key. A record that would overflow the sum is
    /// rejected.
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

    /// Sets the number of partitions that the keys are spread over. See
    /// [`Repartition::partitions`].
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions, ..self }
    }

    /// Limits the number of keys in each of those partitions. See [`StatefulBolt::max_keys`].
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }
    }
}

/// Adds each amount to its key's total, and emits the new total.
struct TotalsBolt<K> {
    max_keys: usize,
    key_type: PhantomData<K>,
}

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
        self.max_keys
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
            .stateful_bolt(name, move || TotalsBolt { max_keys, key_type: PhantomData })
    }
}

/// Returns a record's key, and the amount that the record adds to the total.
type KeyAndAmountFn<T, K> = Arc<dyn Fn(&T) -> (K, i64) + Send + Sync>;
