//! The sink that writes dead letters to the topology's dead-letter topic. The engine sends it each
//! rejected message of a Kafka spout. A missing topic is created when the worker opens its sinks,
//! with no limit on retention. The settings of an existing topic are not checked.
//!
//! A dead letter that is too large for the topic is replaced by a pointer to its source message.
//! Purging dead letters writes some back to the topic, through `append_each`.

use std::sync::Arc;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use tokio::sync::OnceCell;

use super::cluster::{Cluster, Detached, REQUEST_TIMEOUT};
use super::produce::record;
use super::topics::{BROKER_TIME, KEEP_ALL};
use crate::api::{Context, Sink, SinkOptions};
use crate::base::{Error, Result};
use crate::spi::Rejection;
use crate::spi::repartition::MAX_REPARTITIONED_BYTES;
use crate::tuple::Tuple;
use crate::tuple::message::OwnedMessage;

/// Kafka's default for `max.message.bytes`.
pub(super) const DEFAULT_LIMIT: u64 = 1_048_588;

const PRODUCER: [(&str, &str); 2] =
    [("compression.type", "zstd"), ("queue.buffering.max.kbytes", "2097151")];

/// Writes rejected messages, with headers that name the origin and the error.
pub(super) struct DeadLetters {
    cluster: Arc<Cluster>,
    producer: Option<Detached<FutureProducer>>,
    /// Sends each dead letter in a batch of its own, since a broker refuses a batch as a whole.
    single_producer: OnceCell<Detached<FutureProducer>>,
}

impl DeadLetters {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, producer: None, single_producer: OnceCell::new() }
    }

    /// Retries a dead letter whose batch was too large. If the dead letter is too large even alone,
    /// a pointer replaces it: only headers, which name the message's offset in the source topic.
    async fn write_alone(&self, dead_letter: Tuple<'_, Rejection>) -> Result<()> {
        let settings = [&PRODUCER[..], &[("batch.num.messages", "1")]].concat();
        let producer = self
            .single_producer
            .get_or_try_init(|| async { self.cluster.producer(&settings) })
            .await?;
        let topic = &self.cluster.needs.dead_letter_topic;
        let mut sent = send(producer, full_record(topic, dead_letter)).await;
        if sent.as_ref().is_err_and(is_too_large) {
            sent = send(producer, pointer_record(topic, dead_letter)).await;
        }
        sent.map_err(|error| self.cluster.explain_write(topic, &error))
    }
}

impl Sink<Rejection> for DeadLetters {
    fn options(&self) -> SinkOptions {
        SinkOptions::default().own_deadlines().server(&self.cluster.settings.brokers)
    }

    async fn open(&mut self, _: &Context) -> Result<()> {
        let cluster = &self.cluster;
        let topic = &self.cluster.needs.dead_letter_topic;
        if cluster.describe(topic).await?.is_none() {
            let mut largest = if cluster.needs.has_repartitions {
                MAX_REPARTITIONED_BYTES as u64 / 2
            } else {
                DEFAULT_LIMIT
            };
            for source in cluster.topics_to_read().await? {
                let limit = cluster.config(&source).await?.remove("max.message.bytes");
                largest = largest.max(limit.and_then(|limit| limit.parse().ok()).unwrap_or(0));
            }
            // Kafka's limits count compressed bytes, and the original producer may have compressed
            // better.
            let limit = (2 * largest + DEFAULT_LIMIT).min(i32::MAX as u64).to_string();
            let config = [&KEEP_ALL[..], &[BROKER_TIME, ("max.message.bytes", &limit)]].concat();
            cluster.create(topic, 1, &config).await?;
        }
        self.producer = Some(cluster.producer(&PRODUCER)?);
        Ok(())
    }

    async fn write(&self, dead_letter: Tuple<'_, Rejection>) -> Result<()> {
        let producer = self
            .producer
            .as_ref()
            .ok_or_else(|| Error::fatal("the component was used before it was opened"))?;
        let topic = &self.cluster.needs.dead_letter_topic;
        match send(producer, full_record(topic, dead_letter)).await {
            Err(error) if is_too_large(&error) => self.write_alone(dead_letter).await,
            sent => sent.map_err(|error| self.cluster.explain_write(topic, &error)),
        }
    }
}

/// Writes dead letters that were read from the topic back to it, in order. Each gets a batch of its
/// own, so that it fits as it did before.
pub(super) async fn append_each(
    cluster: &Cluster,
    topic: &str,
    dead_letters: Vec<OwnedMessage>,
) -> Result<()> {
    let settings =
        [&PRODUCER[..], &[("batch.num.messages", "1"), ("enable.idempotence", "true")]].concat();
    let producer = cluster.producer(&settings)?;
    let queue = |dead_letter| {
        producer
            .send_result(FutureRecord { timestamp: None, ..record(topic, dead_letter) })
            .map_err(|(error, _)| error)
    };
    let deliveries: Result<Vec<_>, _> = dead_letters.iter().map(queue).collect();
    for delivery in deliveries.map_err(|error| cluster.explain_write(topic, &error))? {
        let delivered = delivery
            .await
            .map_err(|_| KafkaError::Canceled)
            .and_then(|sent| sent.map_err(|(error, _)| error));
        delivered.map_err(|error| cluster.explain_write(topic, &error))?;
    }
    Ok(())
}

type DeadLetterRecord<'a> = FutureRecord<'a, [u8], [u8]>;

/// Builds a dead letter with the original key, value and headers, and the headers of the rejection.
fn full_record<'a>(topic: &'a str, dead_letter: Tuple<'a, Rejection>) -> DeadLetterRecord<'a> {
    let (_, _, message) = dead_letter.as_read();
    let mut headers = OwnedHeaders::new();
    for (name, value) in message.headers() {
        headers = headers.insert(Header { key: &String::from_utf8_lossy(name), value });
    }
    for (key, value) in Rejection::headers(dead_letter) {
        headers = headers.insert(Header { key, value: Some(&value) });
    }
    DeadLetterRecord {
        key: message.key(),
        payload: dead_letter.record().value(message.value()),
        ..DeadLetterRecord::to(topic).headers(headers)
    }
}

/// Builds a dead letter that has no key or value, and points to the original message.
fn pointer_record<'a>(topic: &'a str, dead_letter: Tuple<'a, Rejection>) -> DeadLetterRecord<'a> {
    let mut headers = OwnedHeaders::new();
    for (key, value) in Rejection::pointer_headers(dead_letter) {
        headers = headers.insert(Header { key, value: Some(&value) });
    }
    DeadLetterRecord::to(topic).headers(headers)
}

async fn send(
    producer: &FutureProducer,
    dead_letter: DeadLetterRecord<'_>,
) -> Result<(), KafkaError> {
    producer.send(dead_letter, REQUEST_TIMEOUT).await.map(drop).map_err(|(error, _)| error)
}

fn is_too_large(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
    )
}
