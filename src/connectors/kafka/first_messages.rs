//! Reads the timestamp of one message from each of some partitions, so that the status can show
//! the lag of partitions that no worker is reading. `KafkaSource::first_messages` calls this.
//!
//! Each call has a consumer of its own. The fetch thread's consumer cannot be used, because the
//! consumer group may assign one of these partitions to this worker at any moment.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::cluster::{Cluster, Detached, REQUEST_TIMEOUT, create_consumer};
use crate::base::Result;
use crate::spi::source::FirstMessage;

/// How long the consumer waits for all partitions together.
const READ_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) async fn find(
    cluster: &Cluster,
    topic: &str,
    offsets: BTreeMap<i32, i64>,
) -> Result<BTreeMap<i32, FirstMessage>> {
    let mut config = cluster.reader_config(&[]);
    // The fetches are as small as they can be, since only one message of each is wanted.
    config.set("max.partition.fetch.bytes", "65536").set("queued.min.messages", "1");
    config.set("fetch.queue.backoff.ms", "5").set("fetch.wait.max.ms", "10");
    // If retention has removed the offset, the oldest message that is left is the first.
    config.set("auto.offset.reset", "earliest");
    let consumer = Detached::new(create_consumer(&config)?);

    let what = format!("reading timestamps of the Kafka topic `{topic}`");
    let topic = topic.to_owned();
    cluster.blocking(&what, REQUEST_TIMEOUT, move || read(&consumer, &topic, offsets)).await
}

fn read(
    consumer: &BaseConsumer,
    topic: &str,
    mut offsets: BTreeMap<i32, i64>,
) -> KafkaResult<BTreeMap<i32, FirstMessage>> {
    let mut assignment = TopicPartitionList::new();
    for (&partition, &offset) in &offsets {
        assignment.add_partition_offset(topic, partition, Offset::Offset(offset))?;
    }
    consumer.incremental_assign(&assignment)?;

    let mut found = BTreeMap::new();
    let began = Instant::now();
    while !offsets.is_empty() && began.elapsed() < READ_TIMEOUT {
        let (partition, first) = match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(message)) => {
                (message.partition(), message.timestamp().to_millis().map(FirstMessage::At))
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => (partition, Some(FirstMessage::None)),
            // librdkafka retries after any other error.
            Some(Err(_)) | None => continue,
        };
        if offsets.remove(&partition).is_some() {
            found.extend(first.map(|first| (partition, first)));
            let mut done = TopicPartitionList::new();
            done.add_partition(topic, partition);
            consumer.incremental_unassign(&done)?;
        }
    }
    Ok(found)
}
