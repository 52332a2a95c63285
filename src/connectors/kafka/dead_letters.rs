use std::sync::Arc;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};

use super::cluster::{Cluster, DEADLINE, Detached};
use super::topics::{BROKER_TIME, KEEP_ALL};
use crate::component::{Context, Error, Rejection, Result, Sink, SinkOptions, Tuple, repartition};

/// Kafka's default for `max.message.bytes`.
pub(super) const DEFAULT_LIMIT: u64 = 1_048_588;

/// Writes rejected messages as they came, with headers that say where from and why.
pub(super) struct DeadLetters {
    cluster: Arc<Cluster>,
    producer: Option<Detached<FutureProducer>>,
}

impl DeadLetters {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, producer: None }
    }
}

impl Sink<Rejection> for DeadLetters {
    fn options(&self) -> SinkOptions {
        SinkOptions::default().own_deadlines()
    }

    async fn open(&mut self, _: &Context) -> Result<()> {
        let (cluster, topic) = (&self.cluster, &self.cluster.needs.dead_letter_topic);
        if cluster.describe(topic).await?.is_none() {
            let mut largest = if cluster.needs.has_repartitions {
                repartition::LARGEST as u64 / 2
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
        let defaults = [("compression.type", "zstd"), ("queue.buffering.max.kbytes", "2097151")];
        self.producer = Some(cluster.producer(&defaults)?);
        Ok(())
    }

    async fn write(&self, letter: Tuple<'_, Rejection>) -> Result<()> {
        let producer = self.producer.as_ref().ok_or_else(|| Error::fatal("it is not open"))?;
        let (topic, message) = (&self.cluster.needs.dead_letter_topic, letter.carrier().2);
        let mut headers = OwnedHeaders::new();
        for (name, value) in message.headers() {
            headers = headers.insert(Header { key: &String::from_utf8_lossy(name), value });
        }
        for (key, value) in Rejection::headers(letter) {
            headers = headers.insert(Header { key, value: Some(&value) });
        }
        let mut record = FutureRecord::<[u8], [u8]>::to(topic).headers(headers);
        (record.key, record.payload) = (message.key(), message.value());
        let Err((error, _)) = producer.send(record, DEADLINE).await else { return Ok(()) };
        Err(self.cluster.explain_write(topic, &error))
    }
}
