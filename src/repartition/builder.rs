//! A tuple goes to the partition that the 64-bit XXH3 of its key's JSON gives, and its record as CBOR.

use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::encoder::outbound_encoder;
use crate::base::{Error, Result, cbor};
use crate::records::json::FieldPath;
use crate::records::key::{KeyOf, WriteKey};
use crate::repartition::sequences::LastSequences;
use crate::repartition::stamp::{OutboundTuple, RepartitionStamp};
use crate::spi::repartition::MAX_REPARTITIONED_BYTES;
use crate::state::{Changes, PartitionState};
use crate::topology::restartable_bolt::{BoltFactory, Lifecycle, RestartableBolt};
use crate::topology::stateful::{StatefulOperator, StatefulOutcome, downcast_state};
use crate::topology::{KeepsPartitions, NodeKind, NodeRole, StatefulNode, Stream};
use crate::tuple::batch::Batch;
use crate::tuple::emitted::Port;
use crate::tuple::{Message, Record, Tuple};

pub(crate) const DEFAULT_PARTITIONS: u32 = 12;

const KEY: KeyOf = KeyOf("repartition");
const MOST_PARTITIONS: u32 = 10_000;

/// Brings records with the same key into one partition, whichever workers have read them. They go
/// through a Kafka topic of their own, on the brokers of the topology's first Kafka spout.
///
/// Each arrives exactly once **if the bolts before it are deterministic**: after a crash, a message
/// must give the same tuples in the same order. What a tick emits, or a bolt that joins messages,
/// arrives at least once. Tuples of one partition with the same key keep their order.
///
/// ```
/// use std::time::Duration;
/// use rainband::{Repartition, Stream};
///
/// fn distinct(words: Stream<String>) -> Stream<String> {
///     words
///         .repartition_with("by-word", Repartition::by(|word: &String| word).partitions(48))
///         .dedup("distinct", |word| word, Duration::from_secs(3600))
/// }
/// ```
#[must_use]
pub struct Repartition<T> {
    write_key: WriteKey<T>,
    partitions: u32,
}

impl<T: Record> Repartition<T> {
    fn new(write_key: WriteKey<T>) -> Self {
        Self { write_key, partitions: DEFAULT_PARTITIONS }
    }

    /// By a part of the record.
    pub fn by<K: Serialize + ?Sized>(key: impl Fn(&T) -> &K + Send + Sync + 'static) -> Self {
        Self::new(KEY.part(key))
    }

    /// By a computed key, such as a tuple of several fields.
    pub fn by_value<K: Serialize>(key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self::new(KEY.value(key))
    }

    /// By one or more fields. A record in which one is absent or null is rejected.
    pub fn by_fields(fields: Vec<FieldPath>) -> Self
    where
        T: Serialize,
    {
        Self::new(KEY.fields(fields))
    }

    /// How many partitions its topic has, and so how many workers can share what follows. The
    /// default is 12. It cannot change once the topic is there, since keys would move.
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions, ..self }
    }
}

impl<'a, T: Record, G> Stream<'a, T, G> {
    /// Brings records with the same key into one partition, across all workers. See [`Repartition`].
    pub fn repartition<K: Serialize + ?Sized>(
        self,
        name: &str,
        key: impl Fn(&T) -> &K + Send + Sync + 'static,
    ) -> Stream<'a, T>
    where
        T: Serialize + DeserializeOwned,
        G: KeepsPartitions,
    {
        self.repartition_with(name, Repartition::by(key))
    }

    /// The same, with all of [`Repartition`]'s choices.
    pub fn repartition_with(self, name: &str, repartition: Repartition<T>) -> Stream<'a, T>
    where
        T: Serialize + DeserializeOwned,
        G: KeepsPartitions,
    {
        let encode = |tuple: Tuple<'_, T>, buffer: &mut Vec<u8>| {
            ciborium::into_writer(tuple.record(), &mut *buffer).map_err(|error| {
                Error::reject(format!("the record cannot be serialized: {error}"))
            })?;
            Ok(Bytes::copy_from_slice(buffer))
        };
        self.tappable().cross(name, repartition, encode).try_map(
            &format!("{name}-out"),
            |message: &Message| {
                cbor::CborReader::new(message.value().unwrap_or_default()).read().map_err(|error| {
                    Error::reject(format!("the record does not fit the stream's type: {error}"))
                })
            },
        )
    }

    /// The same, but what goes across is each tuple's message as it came, to be parsed again. So the
    /// record needs no serde, as [`Json`](crate::Json) and [`Avro`](crate::Avro) have no `Deserialize`.
    pub fn repartition_messages(
        self,
        name: &str,
        repartition: Repartition<T>,
    ) -> Stream<'a, Message>
    where
        G: KeepsPartitions,
    {
        self.cross(name, repartition, |tuple, _| Ok(tuple.message().shared_value()))
    }

    fn cross(
        self,
        name: &str,
        Repartition { write_key, partitions }: Repartition<T>,
        encode: impl Fn(Tuple<'_, T>, &mut Vec<u8>) -> Result<Bytes> + Send + Sync + 'static,
    ) -> Stream<'a, Message> {
        let encoder = outbound_encoder(move |tuple: Tuple<'_, T>, buffer: &mut Vec<u8>| {
            write_key(tuple, buffer)?;
            let partition = (xxh3_64(buffer) % u64::from(partitions)) as i32;
            buffer.clear();
            let value = encode(tuple, buffer)?;
            let message = tuple.message();
            match value.len() + message.size() - message.value().map_or(0, <[u8]>::len) {
                ..=MAX_REPARTITIONED_BYTES => Ok(OutboundTuple { partition, value }),
                size => Err(Error::reject(format!(
                    "the record has {size} bytes, and a repartition takes {MAX_REPARTITIONED_BYTES}"
                ))),
            }
        });
        let sender = match partitions {
            1..=MOST_PARTITIONS => Ok(NodeKind::Repartition(encoder)),
            _ => Err(Error::settings(format!(
                "`{name}` has {partitions} partitions; give it from 1 to {MOST_PARTITIONS}"
            ))),
        };
        self.add::<()>(name, sender);
        let bolt_factory = Arc::new(BoltFactory::without_hooks(|| ()));
        let gate = StatefulNode::bolt(
            NodeRole::RepartitionFilter,
            Arc::new(move |context| {
                Box::new(DuplicateFilter(RestartableBolt::new(&bolt_factory, context)))
            }),
            Arc::new(|_| Box::<LastSequences>::default()),
        );
        self.builder
            .add_repartition(name, partitions as i32)
            .add(&format!("{name}-repeats"), Ok(NodeKind::Stateful(gate)))
    }
}

/// Drops what was sent twice. It runs none of the user's code, whose failure would leave a turn out.
struct DuplicateFilter(RestartableBolt<()>);

impl StatefulOperator for DuplicateFilter {
    fn process_sealed(
        &mut self,
        inputs: &[Batch],
        stage: usize,
        state: &mut dyn PartitionState,
        unwritten: &mut Changes,
    ) -> StatefulOutcome {
        let (marks, mut outcome, context): (&mut LastSequences, _, _) =
            (downcast_state(state), StatefulOutcome::default(), &self.0.context);
        for input in inputs {
            let mut passed = Vec::with_capacity(input.items.len());
            for &item in &input.items {
                let (is_new, change) =
                    match RepartitionStamp::of(&input.block.messages[item.root as usize]) {
                        Ok(stamp) => marks.admit(&stamp, context.seeks()),
                        Err(error) => {
                            outcome.failure = Some((item.root, error));
                            break;
                        }
                    };
                // Even if it changes nothing, so that the changelog has each position that is trimmed to.
                unwritten.note(input.block.root(item.root), &change);
                // A dead letter has come through before.
                if is_new || context.replay_hooks.is_some() {
                    passed.push(item)
                } else {
                    outcome.dropped.push(item.root)
                }
            }
            outcome.emitted.push((Port::MAIN, input.pass_through(context.step(stage), passed)));
            if outcome.failure.is_some() {
                break;
            }
        }
        outcome.finish(stage)
    }

    fn lifecycle(&mut self) -> &mut dyn Lifecycle {
        &mut self.0
    }
}
