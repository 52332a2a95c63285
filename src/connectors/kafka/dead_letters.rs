use std::sync::Arc;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use tokio::sync::OnceCell;

use super::cluster::{Cluster, DEADLINE, Detached};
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

/// Writes rejected messages, with headers that say where from and why.
pub(super) struct DeadLetters {
    cluster: Arc<Cluster>,
    producer: Option<Detached<FutureProducer>>,
    /// Sends each letter in a batch of its own, since a broker refuses a batch as a whole.
    single_producer: OnceCell<Detached<FutureProducer>>,
}

impl DeadLetters {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, producer: None, single_producer: OnceCell::new() }
    }

    /// For a letter whose batch was too large. If the letter is too large by itself, one without the
    /// message takes its place, and names the offset at which the source topic has that.
    async fn write_alone(&self, letter: Tuple<'_, Rejection>) -> Result<()> {
        let settings = [&PRODUCER[..], &[("batch.num.messages", "1")]].concat();
        let producer = self
            .single_producer
            .get_or_try_init(|| async { self.cluster.producer(&settings) })
            .await?;
        let topic = &self.cluster.needs.dead_letter_topic;
        let mut sent = send(producer, whole_letter(topic, letter)).await;
        if sent.as_ref().is_err_and(is_too_large) {
            sent = send(producer, pointer_letter(topic, letter)).await;
        }
        sent.map_err(|error| self.cluster.explain_write(topic, &error))
    }
}

impl Sink<Rejection> for DeadLetters {
    fn options(&self) -> SinkOptions {
        SinkOptions::default().own_deadlines()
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
            // Limits count compressed bytes, and the sender may have compressed better.
            let limit = (2 * largest + DEFAULT_LIMIT).min(i32::MAX as u64).to_string();
            let config = [&KEEP_ALL[..], &[BROKER_TIME, ("max.message.bytes", &limit)]].concat();
            cluster.create(topic, 1, &config).await?;
        }
        self.producer = Some(cluster.producer(&PRODUCER)?);
        Ok(())
    }

    async fn write(&self, letter: Tuple<'_, Rejection>) -> Result<()> {
        let producer = self.producer.as_ref().ok_or_else(|| Error::fatal("it is not open"))?;
        let topic = &self.cluster.needs.dead_letter_topic;
        match send(producer, whole_letter(topic, letter)).await {
            Err(error) if is_too_large(&error) => self.write_alone(letter).await,
            sent => sent.map_err(|error| self.cluster.explain_write(topic, &error)),
        }
    }
}

/// Writes letters that were read from the topic again, in order. Each has a batch of its own, so that it fits as it did before.
pub(super) async fn append_each(
    cluster: &Cluster,
    topic: &str,
    letters: Vec<OwnedMessage>,
) -> Result<()> {
    let settings =
        [&PRODUCER[..], &[("batch.num.messages", "1"), ("enable.idempotence", "true")]].concat();
    let producer = cluster.producer(&settings)?;
    let queue = |letter| {
        producer
            .send_result(FutureRecord { timestamp: None, ..record(topic, letter) })
            .map_err(|(error, _)| error)
    };
    let deliveries: Result<Vec<_>, _> = letters.iter().map(queue).collect();
    for delivery in deliveries.map_err(|error| cluster.explain_write(topic, &error))? {
        let delivered = delivery
            .await
            .map_err(|_| KafkaError::Canceled)
            .and_then(|sent| sent.map_err(|(error, _)| error));
        delivered.map_err(|error| cluster.explain_write(topic, &error))?;
    }
    Ok(())
}

type Letter<'a> = FutureRecord<'a, [u8], [u8]>;

fn whole_letter<'a>(topic: &'a str, letter: Tuple<'a, Rejection>) -> Letter<'a> {
    let (_, _, message) = letter.as_read();
    let mut headers = OwnedHeaders::new();
    for (name, value) in message.headers() {
        headers = headers.insert(Header { key: &String::from_utf8_lossy(name), value });
    }
    for (key, value) in Rejection::headers(letter) {
        headers = headers.insert(Header { key, value: Some(&value) });
    }
    Letter {
        key: message.key(),
        payload: letter.record().value(message.value()),
        ..Letter::to(topic).headers(headers)
    }
}

fn pointer_letter<'a>(topic: &'a str, letter: Tuple<'a, Rejection>) -> Letter<'a> {
    let mut headers = OwnedHeaders::new();
    for (key, value) in Rejection::pointer_headers(letter) {
        headers = headers.insert(Header { key, value: Some(&value) });
    }
    Letter::to(topic).headers(headers)
}

async fn send(producer: &FutureProducer, letter: Letter<'_>) -> Result<(), KafkaError> {
    producer.send(letter, DEADLINE).await.map(drop).map_err(|(error, _)| error)
}

fn is_too_large(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
    )
}
