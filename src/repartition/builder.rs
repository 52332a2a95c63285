//! The public API of repartitions: [`Repartition`], and the methods that add one to a topology.
//!
//! A tuple's partition is the 64-bit XXH3 hash of its key's JSON, modulo the number of partitions.
//! Its record is sent as CBOR, except that `repartition_messages` sends the original message's
//! value. The hash and the encoding are stored formats, and must not change.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::encoder::outbound_encoder;
use super::filter::duplicate_filter;
use super::stamp::OutboundTuple;
use crate::base::{Error, Result, cbor};
use crate::records::json::FieldPath;
use crate::records::key::{KeyWriterBuilder, WriteKey};
use crate::spi::repartition::MAX_REPARTITIONED_BYTES;
use crate::spi::source::{LogPoint, SpoutSpec, Start};
use crate::topology::{Builder, KeepsPartitions, NodeKind, RepartitionSpec, Stream};
use crate::tracking::NodeId;
use crate::tuple::{Message, Record, Tuple};

pub(crate) const DEFAULT_PARTITIONS: u32 = 12;

const KEY: KeyWriterBuilder = KeyWriterBuilder("repartition");
const MAX_PARTITIONS: u32 = 10_000;

/// Brings records with the same key into one partition, whichever workers have read them. The
/// records travel through an internal topic on the brokers of the topology's first Kafka spout.
///
/// - Each record arrives exactly once **if the bolts before the repartition are deterministic**.
///   After a crash, a message must produce the same tuples in the same order.
/// - Records from a tick, or from a bolt that joins messages, arrive at least once.
/// - Records with the same key from the same source partition keep their order.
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

    /// Partitions by a part of the record.
    pub fn by<K: Serialize + ?Sized>(key: impl Fn(&T) -> &K + Send + Sync + 'static) -> Self {
        Self::new(KEY.part(key))
    }

    /// Partitions by a computed key, such as a tuple of several fields.
    pub fn by_value<K: Serialize>(key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self::new(KEY.value(key))
    }

    /// Partitions by one or more fields. A record is rejected if one of them is missing or null.
    pub fn by_fields(fields: Vec<FieldPath>) -> Self
    where
        T: Serialize,
    {
        Self::new(KEY.fields(fields))
    }

    /// Sets the number of partitions of the topic, which limits how many workers can share the
    /// bolts behind it. The default is 12. The number cannot change once the topic exists, because
    /// keys would move to other partitions.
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

    /// Like [`repartition`](Self::repartition), with all the options of a [`Repartition`].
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
        let decode = |message: &Message| {
            cbor::CborReader::new(message.value().unwrap_or_default()).read().map_err(|error| {
                Error::reject(format!("the record does not fit the stream's type: {error}"))
            })
        };
        let received = self.tappable().send_through_topic(name, repartition, encode);
        received.try_map(&format!("{name}-out"), decode)
    }

    /// Like [`repartition_with`](Self::repartition_with), but sends each tuple's original message
    /// instead of its record. Parse the message again behind the repartition.
    ///
    /// Use it for records that have no `Deserialize`, such as [`Json`](crate::Json) and
    /// [`Avro`](crate::Avro).
    pub fn repartition_messages(
        self,
        name: &str,
        repartition: Repartition<T>,
    ) -> Stream<'a, Message>
    where
        G: KeepsPartitions,
    {
        self.send_through_topic(name, repartition, |tuple, _| Ok(tuple.message().shared_value()))
    }

    /// Returns whether any record of this stream has come through a repartition.
    pub(crate) fn is_behind_repartition(self) -> bool {
        let inputs = self.spec().inputs;
        let draft = self.builder.draft.borrow();
        draft.repartitions.iter().any(|repartition| {
            let (spout_node, _) = draft.spouts[repartition.spout];
            inputs.iter().any(|&(input, _)| draft.nodes[input].upstream.contains(&spout_node))
        })
    }

    /// Adds the sender, the spout and the duplicate filter, and returns the filter's output.
    /// `encode` returns the value to send for a tuple.
    fn send_through_topic(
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

            // The original key and headers are sent along with the new value.
            let message = tuple.message();
            let original_value_len = message.value().map_or(0, <[u8]>::len);
            match value.len() + message.size() - original_value_len {
                ..=MAX_REPARTITIONED_BYTES => Ok(OutboundTuple { partition, value }),
                size => Err(Error::reject(format!(
                    "the record has {size} bytes, but a repartition accepts at most \
                     {MAX_REPARTITIONED_BYTES}"
                ))),
            }
        });
        let sender = match partitions {
            1..=MAX_PARTITIONS => Ok(NodeKind::Repartition(encoder)),
            _ => Err(Error::settings(format!(
                "`{name}` has {partitions} partitions; give it from 1 to {MAX_PARTITIONS}"
            ))),
        };
        self.add::<()>(name, sender);

        let received = self.builder.add_repartition_spout(name, partitions as i32);
        received.add(&format!("{name}-repeats"), Ok(duplicate_filter()))
    }
}

impl RepartitionSpec {
    /// Returns the stateful node that drops duplicates. `send_through_topic` adds the sender, the
    /// spout and the filter one after another.
    pub fn filter_node(&self) -> NodeId {
        self.sender + 2
    }
}

impl Builder {
    /// Adds the spout that reads a repartition's topic. The sender must be the last node added.
    fn add_repartition_spout(&self, name: &str, partitions: i32) -> Stream<'_, Message> {
        let spec = self.register_repartition(name, partitions);
        self.add_spout(&format!("{name}-in"), spec)
    }

    /// Places the topic on the brokers of the first spout that can host it, and returns the settings
    /// of the spout that will read it.
    fn register_repartition(&self, name: &str, partitions: i32) -> Result<SpoutSpec> {
        let mut draft = self.draft.borrow_mut();
        let hosted = draft.spouts.iter().enumerate().find_map(|(host, (_, spec))| {
            let connector = spec.connector.repartition(&self.name, name, partitions)?;
            let start = Start::At(LogPoint::Earliest);
            Some((host, SpoutSpec { start, on_gap: spec.on_gap, has_positions: true, connector }))
        });
        let Some((host, spec)) = hosted else {
            return Err(Error::settings(format!(
                "the repartition `{name}` goes through Kafka; add a `KafkaSpout` before it"
            )));
        };

        let sender = draft.nodes.len() - 1;
        let spout = draft.spouts.len();
        draft.repartitions.push(RepartitionSpec {
            sender,
            spout,
            host,
            partitions,
            is_retired: false,
        });
        Ok(spec)
    }

    /// Marks the last repartition added as [retired](RepartitionSpec::is_retired).
    pub(crate) fn retire_last_repartition(&self) {
        if let Some(last) = self.draft.borrow_mut().repartitions.last_mut() {
            last.is_retired = true;
        }
    }
}
