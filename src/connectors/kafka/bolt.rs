//! The Kafka sink. [`KafkaBolt`] turns each tuple into a message, and writes it with an idempotent
//! producer. The tuple is acked when the broker has confirmed the write. In local mode the messages
//! go to a file.
//!
//! The sink serves `[kafka_out]`, each `[[listen]]` section, and topologies written in Rust. Delivery
//! is at least once: the producer removes only the duplicates of its own retries.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use regex::Regex;
use serde::Serialize;

use super::cluster::Cluster;
use super::dead_letters::DEFAULT_LIMIT;
use super::keys;
use super::ordered_producer::OrderedProducer;
use super::produce::record;
use super::settings::{Settings, topic_name};
use crate::api::{Context, DeliveryOrder, OnOldRecord, Sink, SinkOptions, Unacked};
use crate::base::server_watch::ClientId;
use crate::base::{Error, Result};
use crate::config::{Section, units};
use crate::connectors::envelope;
use crate::connectors::local_output::SentRecords;
use crate::records::View;
use crate::records::avro::BytesAs;
use crate::records::fields::{FieldRules, StoredAs as Stored};
use crate::records::json::{FieldPath, JsonField, JsonValue};
use crate::spi::source::SourceRequirements;
use crate::topology::{IntoSink, Seal, Stream};
use crate::tuple::message::OwnedMessage;
use crate::tuple::{Message, Record, Tuple};

/// The most bytes that Kafka's format adds to a batch of one message.
const BATCH_OVERHEAD: usize = 100;
/// The most bytes that Kafka's format adds to a header.
const HEADER_OVERHEAD: usize = 10;

/// Writes to a Kafka topic, at least once.
///
/// A [`Message`] or a `String` is written unchanged as the value, and any other record as JSON. The
/// key, the headers and the timestamp are copied from the source message. The `key` setting takes
/// the key from a field instead.
///
/// The records of a source partition keep their order. After a failure, the first record that
/// failed and all later records are sent again.
pub struct KafkaBolt(Result<TopicWriter>);

impl KafkaBolt {
    /// Creates the sink from a section such as `[kafka_out]`. An error in the section is reported
    /// by [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(TopicWriter::from_section(&settings, None))
    }

    /// Like [`new`](Self::new), but if `settings` has no `brokers`, the sink uses the brokers and
    /// the properties of the `[kafka]` section.
    pub fn beside(kafka: &Section, settings: Section) -> Self {
        Self(TopicWriter::from_section(&settings, Some(kafka)))
    }
}

/// Selects the `IntoSink` implementation for serializable records.
pub enum KafkaRecords {}
/// Selects the `IntoSink` implementation for raw messages.
pub enum KafkaMessages {}

impl<T: Serialize + Record> IntoSink<T, KafkaRecords> for KafkaBolt {
    fn attach(self, name: &str, stream: Stream<'_, T>, _: Seal) {
        let to_message = |output: &TopicWriter, tuple: Tuple<'_, T>| {
            if let Some(text) = (tuple.record() as &dyn Any).downcast_ref::<String>() {
                return output.message(tuple, text.as_bytes());
            }
            output.message(tuple, View::of(tuple.record(), &mut Vec::new())?.text.as_bytes())
        };
        stream.tappable().try_sink(name, self.0.map(|output| TypedKafkaSink { output, to_message }))
    }
}

impl IntoSink<Message, KafkaMessages> for KafkaBolt {
    fn attach(self, name: &str, stream: Stream<'_, Message>, _: Seal) {
        let to_message = |output: &TopicWriter, tuple: Tuple<'_, Message>| {
            output.message(tuple, tuple.value().unwrap_or_default())
        };
        stream.try_sink(name, self.0.map(|output| TypedKafkaSink { output, to_message }))
    }
}

/// The sink for records of type `T`.
struct TypedKafkaSink<T> {
    output: TopicWriter,
    to_message: fn(&TopicWriter, Tuple<'_, T>) -> Result<OwnedMessage>,
}

/// The sink's settings and producer, which do not depend on the record type.
struct TopicWriter {
    client: Settings,
    topic: String,
    /// If set, a missing topic is created with this many partitions.
    partitions: Option<i32>,
    /// The source topics whose records are written. `None` means all topics.
    topics: Option<Regex>,
    key: Option<FieldPath>,
    rules: Arc<FieldRules>,
    passes_tombstones: bool,
    producer: OrderedProducer,
    target: KafkaTarget,
}

/// Where the messages go. The sink is `Closed` until `open` has run.
enum KafkaTarget {
    Closed,
    Local(SentRecords),
    /// A real cluster, and the topic's `max.message.bytes`.
    Cluster(Arc<Cluster>, usize),
}

impl TopicWriter {
    fn from_section(section: &Section, kafka: Option<&Section>) -> Result<Self> {
        section.allow_declared(keys::SINK_SECTION.tables)?;
        let topic = section
            .parse("topic", topic_name)?
            .ok_or_else(|| section.missing("topic", "\"clicks\""))?;
        let mut client = Settings::of_client(section)?;
        if let Some(kafka) = kafka {
            let mut spout_client = Settings::of_client(kafka)?;
            let is_same_cluster = !section.has("brokers") || client.brokers == spout_client.brokers;
            if is_same_cluster
                && Settings::from_section(kafka).is_ok_and(|spout| spout.reads(&topic))
            {
                return Err(section.error(
                    "topic",
                    "is a topic that the topology also reads, so records would loop for ever; write to another topic",
                ));
            }
            if !section.has("brokers") {
                spout_client.properties.extend(client.properties);
                client = spout_client;
            }
        }
        // The sink's consumer only describes topics, and needs no static membership.
        client.properties.remove("group.instance.id");
        Ok(Self {
            partitions: section.number("partitions", 1..=10_000)?.map(|count| count as i32),
            topics: section.parse("topics", units::pattern)?,
            key: section.field_path("key")?,
            passes_tombstones: section
                .choice("on_tombstone", &[("skip", false), ("pass", true)])?
                .unwrap_or(false),
            rules: section.rules.clone(),
            producer: OrderedProducer::default(),
            target: KafkaTarget::Closed,
            client,
            topic,
        })
    }

    /// Connects to the cluster. If the topic does not exist, also returns the number of partitions
    /// to create it with.
    async fn connect(&self, context: &Context) -> Result<(Arc<Cluster>, Option<i32>)> {
        let cluster = Cluster::with_client_id(
            self.client.clone(),
            SourceRequirements {
                topology: context.topology().to_owned(),
                ..SourceRequirements::default()
            },
            ClientId::Component(context.component().into()),
        )?;
        if cluster.describe(&self.topic).await?.is_some() {
            return Ok((cluster, None));
        }
        let missing = || {
            Error::fatal(format!(
                "the topic `{}` does not exist at {}. Create it, or set `partitions` to have it created",
                self.topic, self.client.brokers
            ))
        };
        Ok((cluster, Some(self.partitions.ok_or_else(missing)?)))
    }

    /// Builds the message to send for a tuple.
    fn message<T>(&self, tuple: Tuple<'_, T>, value: &[u8]) -> Result<OwnedMessage> {
        let mut message = OwnedMessage {
            value: Some(Bytes::copy_from_slice(value)),
            ..without_value_of(tuple.message())
        };
        if let Some(path) = &self.key {
            message.key = Some(self.key_at(path, tuple, value)?);
        }
        remove_outdated_schema_ids(&mut message, tuple.message());
        Ok(message)
    }

    /// Builds the message to send for a tombstone. If the key of records comes from their message's
    /// key, so does the tombstone's, or it would not delete them.
    fn tombstone(&self, tombstone: Tuple<'_, Message>) -> Result<OwnedMessage> {
        let mut message = without_value_of(&tombstone);
        if let Some(path) = self.key.as_ref().filter(|path| path.is_key_field()) {
            message.key = Some(self.key_at(path, tombstone, &[])?);
        }
        remove_outdated_schema_ids(&mut message, &tombstone);
        Ok(message)
    }

    /// Returns the key that `path` gives a tuple. `value` is the tuple's record as it is sent.
    fn key_at<T>(&self, path: &FieldPath, tuple: Tuple<'_, T>, value: &[u8]) -> Result<Bytes> {
        let record = path.member().and(JsonField::parse(value)).and_then(JsonField::members);
        let found = path.find_in(tuple, &record.unwrap_or_default());
        let mut scratch = Vec::new();
        let key = match path.is_key_field() {
            true => self.rules.key_field(path, tuple, BytesAs::Base64, &mut scratch)?,
            false => self.rules.storable(path, found, tuple, Stored::Bytes, &mut scratch)?,
        };
        match key.filter(|key| !key.is_null()) {
            Some(JsonValue::Bytes(bytes) | JsonValue::Binary(bytes)) => {
                Ok(Bytes::copy_from_slice(bytes))
            }
            key => {
                let missing = || Error::reject(format!("the key `{path}` is missing"));
                Ok(key.and_then(|key| key.text()).ok_or_else(missing)?.into_owned().into())
            }
        }
    }

    /// Queues the message in the producer before returning, which fixes the order. The returned
    /// future waits for the broker's confirmation.
    fn send(&self, message: Result<OwnedMessage>) -> impl Future<Output = Result<()>> + Send {
        let queued = message.and_then(|message| match &self.target {
            KafkaTarget::Closed => Err(Error::fatal("the component was used before it was opened")),
            KafkaTarget::Local(local_output) => {
                local_output.add(&envelope::of_message(&self.topic, &message)).map(|()| None)
            }
            KafkaTarget::Cluster(cluster, limit) => {
                self.check_size(&message, *limit)?;
                let producer = self.producer.get(
                    cluster,
                    &[
                        ("partitioner", "murmur2_random"),
                        ("batch.size", &(limit / 2).min(1 << 20).to_string()),
                    ],
                )?;
                let delivery =
                    producer.send_result(record(&self.topic, &message)).map_err(|(error, _)| error);
                Ok(Some((cluster, delivery, producer)))
            }
        });
        async move {
            let Some((cluster, delivery, producer)) = queued? else { return Ok(()) };
            let delivered = async {
                delivery?.await.map_err(|_| KafkaError::Canceled)?.map_err(|(error, _)| error)
            };
            delivered.await.map(drop).map_err(|error| {
                self.producer.discard(&producer);
                let explained = cluster.explain_write(&self.topic, &error);
                match error.rdkafka_error_code() {
                    Some(Code::InvalidRecord | Code::InvalidTimestamp) => Error::fatal(format!("{explained}. A compacted topic needs a `key`, and its limits on timestamps must let old ones in")),
                    _ => explained,
                }
            })
        }
    }

    /// Rejects a message that is too large for the topic. The broker would refuse its whole batch.
    fn check_size(&self, message: &OwnedMessage, limit: usize) -> Result<()> {
        let headers = message
            .headers
            .iter()
            .map(|(name, value)| HEADER_OVERHEAD + name.len() + value.as_ref().map_or(0, Vec::len));
        let body = message.key.iter().chain(&message.value).map(Bytes::len);
        let size = BATCH_OVERHEAD + headers.chain(body).sum::<usize>();
        if size > limit {
            return Err(Error::reject(format!(
                "the message has {size} bytes, and the max.message.bytes of `{}` is {limit}",
                self.topic
            )));
        }
        Ok(())
    }
}

/// Copies the key, the headers and the timestamp of a source message.
fn without_value_of(message: &Message) -> OwnedMessage {
    OwnedMessage {
        timestamp: Some(message.record_time()).filter(|&time| time > 0),
        ..message.without_value()
    }
}

/// Removes the header that names the schema of a key or a value, if that part is no longer the one
/// in `source`. A consumer would decode the new bytes with that schema.
fn remove_outdated_schema_ids(message: &mut OwnedMessage, source: &Message) {
    message.headers.retain(|(name, _)| match &**name {
        "__key_schema_id" => message.key.as_deref() == source.key(),
        "__value_schema_id" => message.value.as_deref() == source.value(),
        _ => true,
    });
}

impl<T: Record> Sink<T> for TypedKafkaSink<T> {
    fn options(&self) -> SinkOptions {
        SinkOptions::default()
            .ordered(DeliveryOrder::Pipelined, OnOldRecord::Handles)
            .destination_at(
                &format!("the topic {}", self.output.topic),
                self.output.client.brokers.split(','),
            )
            .server(&self.output.client.brokers)
            .concurrency(32_768)
            .own_deadlines()
            .tombstones(self.output.passes_tombstones)
    }

    fn takes_topic(&self, topic: &str) -> bool {
        self.output.topics.as_ref().is_none_or(|topics| topics.is_match(topic))
    }

    async fn check(&self, context: &Context) -> Result<()> {
        if context.has_servers() { self.output.connect(context).await.map(drop) } else { Ok(()) }
    }

    async fn open(&mut self, context: &Context) -> Result<()> {
        let output = &mut self.output;
        if let Some(local_output) = SentRecords::open(context)? {
            output.target = KafkaTarget::Local(local_output);
            return Ok(());
        }
        let (cluster, partitions_to_create) = output.connect(context).await?;
        if let Some(partitions) = partitions_to_create {
            cluster.create(&output.topic, partitions, &[]).await?;
        }
        let limit = cluster
            .config(&output.topic)
            .await?
            .get("max.message.bytes")
            .and_then(|limit| limit.parse().ok());
        output.target = KafkaTarget::Cluster(cluster, limit.unwrap_or(DEFAULT_LIMIT as usize));
        Ok(())
    }

    async fn write(&self, tuple: Tuple<'_, T>) -> Result<()> {
        self.output.send((self.to_message)(&self.output, tuple)).await
    }

    async fn write_batch(&self, tuples: Vec<Unacked<T>>) {
        let sent = Vec::from_iter(
            tuples
                .iter()
                .map(|tuple| self.output.send((self.to_message)(&self.output, tuple.tuple()))),
        );
        for (tuple, sent) in tuples.into_iter().zip(sent) {
            tuple.ack_or_fail(sent.await);
        }
    }

    async fn delete(&self, tombstone: Tuple<'_, Message>) -> Result<()> {
        self.output.send(self.output.tombstone(tombstone)).await
    }
}
