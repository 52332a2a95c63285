//! Changelogs and key logs as Kafka topics.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{Offset, Timestamp, TopicPartitionList};
use tokio::sync::{Mutex, OnceCell};

use super::cluster::{Cluster, DEADLINE, Detached};
use super::native::Queue;
use super::topics::{BROKER_TIME, KEEP_ALL};
use crate::component::changelog::{Appended, Changelog, ChangelogId, PAGE_BYTES, Page};
use crate::component::message::RawMessage;
use crate::component::{Error, Result};

/// The clients are made on first use, since many topologies have no state.
pub(super) struct KafkaChangelog {
    cluster: Arc<Cluster>,
    producer: OnceCell<Detached<FutureProducer>>,
    reader: Arc<Mutex<Option<Detached<BaseConsumer>>>>,
}

impl KafkaChangelog {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, producer: OnceCell::new(), reader: Arc::default() }
    }

    fn topic_name(&self, log: &ChangelogId) -> String {
        log.topic_name(&self.cluster.needs.topology)
    }

    async fn producer(&self) -> Result<&Arc<FutureProducer>> {
        let make = || async { self.cluster.producer(&[("linger.ms", "0")]) };
        Ok(self.producer.get_or_try_init(make).await?)
    }
}

#[async_trait]
impl Changelog for KafkaChangelog {
    async fn prepare(&self, log: &ChangelogId, partitions: i32) -> Result<()> {
        let name = self.topic_name(log);
        let config = [&KEEP_ALL[..], &[BROKER_TIME, ("max.message.bytes", "1048588")]].concat();
        if !self.cluster.create(&name, partitions, &config).await? {
            self.cluster.check_keeps_all(&name, "state").await?;
        }
        self.cluster.grow(&name, partitions).await?;
        // The producer would take minutes to learn of new partitions by itself.
        let producer = self.producer().await?.clone();
        let refresh = move || producer.client().fetch_metadata(Some(&name), DEADLINE).map(drop);
        self.cluster.blocking("finding the changelog", 2 * DEADLINE, refresh).await
    }

    async fn append(&self, log: &ChangelogId, partition: i32, message: &[u8]) -> Result<Appended> {
        let name = self.topic_name(log);
        let record = FutureRecord::<(), _>::to(&name).partition(partition).payload(message);
        match self.producer().await?.send(record, DEADLINE).await {
            Ok(delivery) if delivery.offset >= 0 => {
                let server_ms = match delivery.timestamp {
                    Timestamp::LogAppendTime(time) => Some(time),
                    Timestamp::CreateTime(_) | Timestamp::NotAvailable => None,
                };
                Ok(Appended { offset: delivery.offset, server_ms })
            }
            Ok(_) => Err(Error::unavailable(format!("`{name}` did not tell a message's offset"))),
            Err((error, _)) => Err(self.cluster.explain(&format!("writing to `{name}`"), &error)),
        }
    }

    async fn end(&self, log: &ChangelogId, partition: i32) -> Result<i64> {
        let name = self.topic_name(log);
        let what = format!("reading `{name}`");
        let producer = self.producer().await?.clone();
        let query = move || producer.client().fetch_watermarks(&name, partition, DEADLINE);
        let (_, high) = self.cluster.blocking(&what, 2 * DEADLINE, query).await?;
        Ok(high)
    }

    async fn read(
        &self,
        log: &ChangelogId,
        partition: i32,
        offsets: RangeInclusive<i64>,
    ) -> Result<Page> {
        let name = self.topic_name(log);
        let what = format!("reading `{name}`");
        let mut slot = self.reader.clone().lock_owned().await;
        let reader = match slot.take() {
            Some(reader) => reader,
            None => Detached::new(self.cluster.consumer(&[
                ("fetch.wait.max.ms", "10".to_owned()),
                ("fetch.queue.backoff.ms", "5".to_owned()),
                ("queued.max.messages.kbytes", "4096".to_owned()),
            ])?),
        };
        // The read has a deadline for each message. After a failure the client is not used again.
        let read =
            move || read_page(&reader, &name, partition, offsets).inspect(|_| *slot = Some(reader));
        self.cluster.blocking(&what, Duration::from_secs(24 * 3600), read).await
    }

    async fn trim(&self, log: &ChangelogId, partition: i32, before: i64) -> Result<()> {
        let name = self.topic_name(log);
        self.cluster.trim(&name, [(partition, before)].into()).await
    }
}

fn one_partition(topic: &str, partition: i32, offset: i64) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, partition, Offset::Offset(offset))?;
    Ok(list)
}

fn read_page(
    reader: &BaseConsumer,
    topic: &str,
    partition: i32,
    offsets: RangeInclusive<i64>,
) -> KafkaResult<Page> {
    let (low, high) = reader.fetch_watermarks(topic, partition, DEADLINE)?;
    let mut next = low.max(*offsets.start());
    let last = (high - 1).min(*offsets.end());
    let mut messages = Page::new();
    let mut bytes = 0;
    if next > last {
        return Ok(messages);
    }
    let list = one_partition(topic, partition, next)?;
    reader.incremental_assign(&list)?;
    let queue = Queue::of(reader)?;
    let mut fetched = Vec::new();
    let mut last_message_at = Instant::now();
    while next <= last && bytes < PAGE_BYTES {
        queue.take(1, Duration::from_millis(200), &mut fetched);
        let Some(message) = fetched.pop() else {
            if last_message_at.elapsed() > 3 * DEADLINE {
                return Err(KafkaError::MessageConsumption(Code::OperationTimedOut));
            }
            continue;
        };
        match message.error() {
            Some(Code::PartitionEOF) => break,
            Some(code) => return Err(KafkaError::MessageConsumption(code)),
            None => {}
        }
        next = message.offset() + 1;
        last_message_at = Instant::now();
        let value = message.value().unwrap_or_default();
        bytes += value.len();
        messages.push((message.offset(), Bytes::copy_from_slice(value)));
    }
    reader.incremental_unassign(&list)?;
    Ok(messages)
}
