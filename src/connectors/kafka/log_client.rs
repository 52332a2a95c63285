//! Appends to and reads single partitions of changelogs, key logs and the offsets topic. `changelog`
//! and `offsets_topic` share one [`LogClient`] for each spout.
//!
//! The producer is not idempotent, so a retried append can be in the log twice. Reads take turns on
//! one consumer, and silently begin at the first offset that has not been trimmed.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{Offset, Timestamp, TopicPartitionList};
use tokio::sync::{Mutex, OnceCell};

use super::cluster::{Cluster, Detached, REQUEST_TIMEOUT};
use super::native::ConsumerQueue;
use crate::base::server_watch::RequestEnd;
use crate::base::{Error, Result};
use crate::spi::changelog::{ChangelogAppend, ChangelogPage, PAGE_BYTES};
use crate::tuple::message::RawMessage;

/// A producer and a consumer for internal topics. Each is created on first use, since many commands
/// need neither.
pub(super) struct LogClient {
    pub cluster: Arc<Cluster>,
    producer: OnceCell<Detached<FutureProducer>>,
    reader: Arc<Mutex<Option<Detached<BaseConsumer>>>>,
}

impl LogClient {
    pub fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self { cluster, producer: OnceCell::new(), reader: Arc::default() })
    }

    async fn producer(&self) -> Result<&Arc<FutureProducer>> {
        let make = || async { self.cluster.producer(&[("linger.ms", "0")]) };
        Ok(self.producer.get_or_try_init(make).await?)
    }

    /// Refreshes the producer's metadata for a topic. Otherwise the producer would take minutes to
    /// learn of new partitions.
    pub async fn refresh(&self, topic: &str) -> Result<()> {
        let what = format!("finding `{topic}`");
        let topic = topic.to_owned();
        let producer = self.producer().await?.clone();
        let refresh =
            move || producer.client().fetch_metadata(Some(&topic), REQUEST_TIMEOUT).map(drop);
        self.cluster.blocking(&what, 2 * REQUEST_TIMEOUT, refresh).await
    }

    pub async fn append(
        &self,
        topic: &str,
        partition: i32,
        key: Option<&str>,
        value: &[u8],
    ) -> Result<ChangelogAppend> {
        let record =
            FutureRecord { key, ..FutureRecord::to(topic).partition(partition).payload(value) };
        let producer = self.producer().await?;
        let mut pending = self.cluster.watch.begin();
        let sent = producer.send(record, REQUEST_TIMEOUT).await;
        pending.ends_as(if sent.is_ok() { RequestEnd::Answered } else { RequestEnd::Failed });
        match sent {
            Ok(delivery) if delivery.offset >= 0 => {
                let server_ms = match delivery.timestamp {
                    Timestamp::LogAppendTime(time) => Some(time),
                    Timestamp::CreateTime(_) | Timestamp::NotAvailable => None,
                };
                server_ms.inspect(|&time| self.cluster.broker_clock.set(time));
                Ok(ChangelogAppend { offset: delivery.offset, server_ms })
            }
            Ok(_) => Err(Error::unavailable(format!("`{topic}` did not tell a message's offset"))),
            Err((error, _)) => Err(self.cluster.explain(&format!("writing to `{topic}`"), &error)),
        }
    }

    /// Returns the offset that the partition's next message will get.
    pub async fn end(&self, topic: &str, partition: i32) -> Result<i64> {
        let what = format!("reading `{topic}`");
        let topic = topic.to_owned();
        let producer = self.producer().await?.clone();
        let query = move || producer.client().fetch_watermarks(&topic, partition, REQUEST_TIMEOUT);
        let (_, high) = self.cluster.blocking(&what, 2 * REQUEST_TIMEOUT, query).await?;
        Ok(high)
    }

    /// Returns the first messages in `offsets`, up to about [`PAGE_BYTES`].
    pub async fn read(
        &self,
        topic: &str,
        partition: i32,
        offsets: RangeInclusive<i64>,
    ) -> Result<ChangelogPage> {
        let what = format!("reading `{topic}`");
        let topic = topic.to_owned();
        let mut slot = self.reader.clone().lock_owned().await;
        let reader = match slot.take() {
            Some(reader) => reader,
            None => Detached::new(self.cluster.consumer(&[
                ("fetch.wait.max.ms", "10".to_owned()),
                ("fetch.queue.backoff.ms", "5".to_owned()),
                ("queued.max.messages.kbytes", "4096".to_owned()),
            ])?),
        };
        // `read_page` has its own timeout for each message. The consumer is put back for reuse
        // only after a success.
        let read = move || {
            read_page(&reader, &topic, partition, offsets).inspect(|_| *slot = Some(reader))
        };
        self.cluster.blocking(&what, Duration::from_secs(24 * 3600), read).await
    }
}

fn one_partition(topic: &str, partition: i32, offset: i64) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, partition, Offset::Offset(offset))?;
    Ok(list)
}

/// Reads messages from `offsets` until the range or the partition ends, or the page is full.
fn read_page(
    reader: &BaseConsumer,
    topic: &str,
    partition: i32,
    offsets: RangeInclusive<i64>,
) -> KafkaResult<ChangelogPage> {
    let (low, high) = reader.fetch_watermarks(topic, partition, REQUEST_TIMEOUT)?;
    let mut next = low.max(*offsets.start());
    let last = (high - 1).min(*offsets.end());
    let mut messages = ChangelogPage::new();
    let mut bytes = 0;
    if next > last {
        return Ok(messages);
    }
    let list = one_partition(topic, partition, next)?;
    reader.incremental_assign(&list)?;
    let queue = ConsumerQueue::of(reader)?;
    let mut fetched = Vec::new();
    let mut last_message_at = Instant::now();
    while next <= last && bytes < PAGE_BYTES {
        queue.take(1, Duration::from_millis(200), &mut fetched);
        let Some(message) = fetched.pop() else {
            if last_message_at.elapsed() > 3 * REQUEST_TIMEOUT {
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
