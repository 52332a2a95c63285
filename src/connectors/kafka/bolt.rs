use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use regex::Regex;
use serde::Serialize;

use super::cluster::Cluster;
use super::dead_letters::DEFAULT_LIMIT;
use super::keys;
use super::ordered::Ordered;
use super::produce::record;
use super::settings::{Settings, topic_name};
use crate::api::{Context, DeliveryOrder, OnOldRecord, Sink, SinkOptions, Unacked};
use crate::base::{Error, Result};
use crate::config::{Section, units};
use crate::connectors::envelope;
use crate::connectors::outbox::Outbox;
use crate::records::View;
use crate::records::fields::{FieldRules, StoredAs as Stored};
use crate::records::json::{FieldPath, JsonField, JsonValue};
use crate::spi::source::SourceRequirements;
use crate::topology::{IntoSink, Seal, Stream};
use crate::tuple::message::OwnedMessage;
use crate::tuple::{Message, Record, Tuple};

/// What a batch of one message, and each header, takes besides their own bytes, at most.
const FRAMING: (usize, usize) = (100, 10);

/// Writes to a Kafka topic, at least once. A [`Message`] or a `String` is the value as it is, and any other
/// record its JSON. The key, the headers and the time are those of its message, unless `key` is set.
///
/// A partition's records keep their order. After a failure, all from the first that failed are sent again.
pub struct KafkaBolt(Result<Output>);

impl KafkaBolt {
    /// From a section such as `[kafka_out]`. An error in it comes from [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(Output::read(&settings, None))
    }

    /// The same, but with no `brokers` of its own it has those of the `[kafka]` section, and their properties.
    pub fn beside(kafka: &Section, settings: Section) -> Self {
        Self(Output::read(&settings, Some(kafka)))
    }
}

pub enum KafkaRecords {}
pub enum KafkaMessages {}

impl<T: Serialize + Record> IntoSink<T, KafkaRecords> for KafkaBolt {
    fn attach(self, name: &str, stream: Stream<'_, T>, _: Seal) {
        let stream = stream.tappable();
        stream.try_sink(
            name,
            self.0.map(|output| {
                Typed(output, |output, tuple: Tuple<'_, T>| {
                    match (tuple.record() as &dyn Any).downcast_ref::<String>() {
                        Some(text) => output.message(tuple, text.as_bytes()),
                        None => output.message(
                            tuple,
                            View::of(tuple.record(), &mut Vec::new())?.text.as_bytes(),
                        ),
                    }
                })
            }),
        )
    }
}

impl IntoSink<Message, KafkaMessages> for KafkaBolt {
    fn attach(self, name: &str, stream: Stream<'_, Message>, _: Seal) {
        stream.try_sink(
            name,
            self.0.map(|output| {
                Typed(output, |output, tuple: Tuple<'_, Message>| {
                    output.message(tuple, tuple.value().unwrap_or_default())
                })
            }),
        )
    }
}

struct Typed<T>(Output, fn(&Output, Tuple<'_, T>) -> Result<OwnedMessage>);

struct Output {
    client: Settings,
    topic: String,
    partitions: Option<i32>,
    topics: Option<Regex>,
    key: Option<FieldPath>,
    rules: Arc<FieldRules>,
    passes_tombstones: bool,
    producer: Ordered,
    target: Target,
}

enum Target {
    Closed,
    Local(Outbox),
    /// With the topic's `max.message.bytes`.
    Cluster(Arc<Cluster>, usize),
}

impl Output {
    fn read(section: &Section, kafka: Option<&Section>) -> Result<Self> {
        section.allow_declared(keys::SINK_SECTION.tables)?;
        let topic = section
            .parse("topic", topic_name)?
            .ok_or_else(|| section.missing("topic", "\"clicks\""))?;
        let mut client = Settings::of_client(section)?;
        if let Some(kafka) = kafka {
            let mut near = Settings::of_client(kafka)?;
            let is_near = !section.has("brokers") || client.brokers == near.brokers;
            if is_near && Settings::read(kafka).is_ok_and(|spout| spout.reads(&topic)) {
                return Err(section.error(
                    "topic",
                    "is one that the topology reads, so records would go round for ever",
                ));
            }
            if !section.has("brokers") {
                near.properties.extend(client.properties);
                client = near;
            }
        }
        // Its consumer only asks about topics.
        client.properties.remove("group.instance.id");
        Ok(Self {
            partitions: section.number("partitions", 1..=10_000)?.map(|count| count as i32),
            topics: section.parse("topics", units::pattern)?,
            key: section.field_path("key")?,
            passes_tombstones: section
                .choice("on_tombstone", &[("skip", false), ("pass", true)])?
                .unwrap_or(false),
            rules: section.rules.clone(),
            producer: Ordered::default(),
            target: Target::Closed,
            client,
            topic,
        })
    }

    /// Says whether the topic has yet to be made.
    async fn connect(&self, context: &Context) -> Result<(Arc<Cluster>, Option<i32>)> {
        let cluster = Cluster::new(
            self.client.clone(),
            SourceRequirements {
                topology: context.topology().to_owned(),
                ..SourceRequirements::default()
            },
        )?;
        if cluster.describe(&self.topic).await?.is_some() {
            return Ok((cluster, None));
        }
        let missing = || {
            Error::fatal(format!(
                "the topic `{}` does not exist at {}. Create it, or set `partitions` to have it made",
                self.topic, self.client.brokers
            ))
        };
        Ok((cluster, Some(self.partitions.ok_or_else(missing)?)))
    }

    fn message<T>(&self, tuple: Tuple<'_, T>, value: &[u8]) -> Result<OwnedMessage> {
        let mut message =
            OwnedMessage { value: Some(Bytes::copy_from_slice(value)), ..hull(tuple.message()) };
        if let Some(path) = &self.key {
            let record = path
                .member()
                .and(JsonField::parse(value))
                .and_then(JsonField::members)
                .unwrap_or_default();
            let mut scratch = Vec::new();
            let key = self.rules.storable(
                path,
                path.find_in(tuple, &record),
                tuple,
                Stored::Bytes,
                &mut scratch,
            )?;
            let key = key.filter(|key| !key.is_null());
            message.key = Some(match key {
                Some(JsonValue::Bytes(bytes) | JsonValue::Binary(bytes)) => {
                    Bytes::copy_from_slice(bytes)
                }
                key => key
                    .and_then(|key| key.text())
                    .ok_or_else(|| Error::reject(format!("the key `{path}` is missing")))?
                    .into_owned()
                    .into(),
            });
        }
        Ok(message)
    }

    /// It is in the producer's queue by the time that this returns.
    fn send(&self, message: Result<OwnedMessage>) -> impl Future<Output = Result<()>> + Send {
        let queued = message.and_then(|message| match &self.target {
            Target::Closed => Err(Error::fatal("it is not open")),
            Target::Local(outbox) => {
                outbox.add(&envelope::of_message(&self.topic, &message)).map(|()| None)
            }
            Target::Cluster(cluster, limit) => {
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

    /// A broker would refuse the whole batch.
    fn check_size(&self, message: &OwnedMessage, limit: usize) -> Result<()> {
        let headers = message
            .headers
            .iter()
            .map(|(name, value)| FRAMING.1 + name.len() + value.as_ref().map_or(0, Vec::len));
        let size = FRAMING.0
            + headers
                .chain(message.key.iter().chain(&message.value).map(Bytes::len))
                .sum::<usize>();
        (size <= limit).then_some(()).ok_or_else(|| {
            Error::reject(format!(
                "it has {size} bytes, and the max.message.bytes of `{}` is {limit}",
                self.topic
            ))
        })
    }
}

fn hull(message: &Message) -> OwnedMessage {
    OwnedMessage {
        timestamp: Some(message.record_time()).filter(|&time| time > 0),
        ..message.without_value()
    }
}

impl<T: Record> Sink<T> for Typed<T> {
    fn options(&self) -> SinkOptions {
        SinkOptions::default()
            .ordered(DeliveryOrder::Pipelined, OnOldRecord::Handles)
            .destination_at(
                &format!("the topic {}", self.0.topic),
                self.0.client.brokers.split(','),
            )
            .concurrency(32_768)
            .own_deadlines()
            .tombstones(self.0.passes_tombstones)
    }

    fn takes_topic(&self, topic: &str) -> bool {
        self.0.topics.as_ref().is_none_or(|topics| topics.is_match(topic))
    }

    async fn check(&self, context: &Context) -> Result<()> {
        if context.has_servers() { self.0.connect(context).await.map(drop) } else { Ok(()) }
    }

    async fn open(&mut self, context: &Context) -> Result<()> {
        let output = &mut self.0;
        if let Some(outbox) = Outbox::open(context)? {
            output.target = Target::Local(outbox);
            return Ok(());
        }
        let (cluster, to_make) = output.connect(context).await?;
        if let Some(partitions) = to_make {
            cluster.create(&output.topic, partitions, &[]).await?;
        }
        let limit = cluster
            .config(&output.topic)
            .await?
            .get("max.message.bytes")
            .and_then(|limit| limit.parse().ok());
        output.target = Target::Cluster(cluster, limit.unwrap_or(DEFAULT_LIMIT as usize));
        Ok(())
    }

    async fn write(&self, tuple: Tuple<'_, T>) -> Result<()> {
        self.0.send(self.1(&self.0, tuple)).await
    }

    async fn write_batch(&self, tuples: Vec<Unacked<T>>) {
        let sent =
            Vec::from_iter(tuples.iter().map(|tuple| self.0.send(self.1(&self.0, tuple.tuple()))));
        for (tuple, sent) in tuples.into_iter().zip(sent) {
            tuple.ack_or_fail(sent.await);
        }
    }

    async fn delete(&self, tombstone: Tuple<'_, Message>) -> Result<()> {
        self.0.send(Ok(hull(&tombstone))).await
    }
}
