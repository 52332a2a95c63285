//! `topology produce`.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureRecord};

use super::cluster::Cluster;
use super::settings::Settings;
use crate::component::message::OwnedMessage;
use crate::component::source::Needs;
use crate::component::{Error, Result};

/// Sends messages in order. A topic that is absent is created with `partitions` partitions, or
/// as many as the messages name. Gives how many each topic got.
///
/// A message without a partition goes where Kafka's Java client would put its key. Without a key
/// either, it goes to its file's partition, as in local mode.
pub(super) async fn produce(
    settings: &Settings,
    needs: Needs,
    files: &[Vec<OwnedMessage>],
    partitions: i32,
    progress: impl Fn(u64),
) -> Result<BTreeMap<String, u64>> {
    let cluster = Cluster::new(settings.clone(), needs)?;
    let mut counts: BTreeMap<&str, i32> = BTreeMap::new();
    for message in files.iter().flatten() {
        let count = counts.entry(&message.topic).or_default();
        *count = (*count).max(message.partition.map_or(0, |partition| partition + 1));
    }
    for (topic, count) in &mut counts {
        if cluster.create(topic, partitions.max(*count), &[]).await? {
            tracing::info!("created the topic `{topic}`");
        }
        let there = cluster.describe(topic).await?.map_or(0, |info| info.partitions);
        if there < (*count).max(1) {
            return Err(Error::fatal(format!(
                "`{topic}` has no partition {}",
                (*count - 1).max(0)
            )));
        }
        *count = there;
    }
    let producer = cluster.producer(&[
        ("enable.idempotence", "true"),
        ("compression.type", "lz4"),
        ("partitioner", "murmur2_random"),
    ])?;
    let mut sent: BTreeMap<String, u64> = BTreeMap::new();
    let mut pending: VecDeque<DeliveryFuture> = VecDeque::new();
    let confirm = async |delivery: DeliveryFuture| match delivery.await {
        Ok(Ok(_)) => {
            progress(1);
            Ok(())
        }
        Ok(Err((error, _))) => Err(cluster.explain("sending", &error)),
        Err(_) => Err(Error::fatal("sending was cut off")),
    };
    for (file, messages) in (0..).zip(files) {
        for message in messages {
            let mut record = record(&message.topic, message);
            let of_file = message.key.is_none().then(|| file % counts[&*message.topic]);
            record.partition = message.partition.or(of_file);
            loop {
                match producer.send_result(record) {
                    Ok(delivery) => break pending.push_back(delivery),
                    Err((KafkaError::MessageProduction(Code::QueueFull), unsent)) => {
                        record = unsent;
                        match pending.pop_front() {
                            Some(oldest) => confirm(oldest).await?,
                            None => tokio::time::sleep(Duration::from_millis(10)).await,
                        }
                    }
                    Err((error, _)) => return Err(cluster.explain("sending", &error)),
                }
            }
            *sent.entry(message.topic.to_string()).or_default() += 1;
        }
    }
    for delivery in pending {
        confirm(delivery).await?;
    }
    Ok(sent)
}

pub(super) fn record<'a>(
    topic: &'a str,
    message: &'a OwnedMessage,
) -> FutureRecord<'a, [u8], [u8]> {
    let add = |all: OwnedHeaders, (key, value): &(String, Option<Vec<u8>>)| {
        all.insert(Header { key, value: value.as_deref() })
    };
    FutureRecord {
        topic,
        partition: message.partition,
        payload: message.value.as_deref(),
        key: message.key.as_deref(),
        timestamp: message.timestamp,
        headers: Some(
            message
                .headers
                .iter()
                .fold(OwnedHeaders::new_with_capacity(message.headers.len()), add),
        ),
    }
}
