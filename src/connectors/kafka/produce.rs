//! The `topology produce` command, which sends the messages of input files to Kafka. Also has
//! [`record`], which converts a message for `rdkafka` here and in `bolt`, `repartition` and
//! `dead_letters`.
//!
//! The command calls in through `Connector::produce`. It succeeds only once Kafka has confirmed every
//! message, and a failure does not take back the messages that were sent.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureRecord};

use super::cluster::Cluster;
use super::settings::Settings;
use crate::base::{Error, Result};
use crate::spi::source::{InputMessages, SourceRequirements};
use crate::tuple::message::OwnedMessage;

/// The limit on unconfirmed bytes, including [`OVERHEAD`] for each message.
const IN_FLIGHT: usize = 32 << 20;
/// An estimate of the bytes that the client keeps for each message.
const OVERHEAD: usize = 512;

/// Sends messages in order, and returns how many each topic received. A missing topic is created
/// with `partitions` partitions, or more if the messages name a higher partition.
///
/// A message without a partition goes where Kafka's Java client would put its key. Without a key
/// either, it goes to its file's partition, as in local mode.
pub(super) async fn produce(
    settings: &Settings,
    needs: SourceRequirements,
    input: InputMessages<'_>,
    partitions: i32,
    progress: impl Fn(u64),
) -> Result<BTreeMap<String, u64>> {
    let cluster = Cluster::new(settings.clone(), needs)?;
    let InputMessages { topics: mut counts, messages } = input;
    for (topic, count) in &mut counts {
        if cluster.create(topic, partitions.max(*count), &[]).await? {
            tracing::info!("created the topic `{topic}`");
        }
        let existing = cluster.describe(topic).await?.map_or(0, |info| info.partitions);
        if existing < (*count).max(1) {
            return Err(Error::fatal(format!(
                "`{topic}` has no partition {}",
                (*count - 1).max(0)
            )));
        }
        *count = existing;
    }
    let producer = cluster.producer(&[
        ("enable.idempotence", "true"),
        ("compression.type", "lz4"),
        ("partitioner", "murmur2_random"),
    ])?;
    let mut sent: BTreeMap<String, u64> = BTreeMap::new();
    let mut pending: VecDeque<(DeliveryFuture, usize)> = VecDeque::new();
    let mut pending_bytes = 0;
    let confirm = async |delivery: DeliveryFuture| match delivery.await {
        Ok(Ok(_)) => {
            progress(1);
            Ok(())
        }
        Ok(Err((error, _))) => Err(cluster.explain("sending", &error)),
        Err(_) => Err(Error::fatal("sending was cancelled before Kafka confirmed it")),
    };
    for message in messages {
        let (file, message) = message?;
        let mut record = record(&message.topic, &message);
        let partition_of_file =
            message.key.is_none().then(|| file % counts.get(&message.topic).unwrap_or(&1));
        record.partition = message.partition.or(partition_of_file);
        let size = OVERHEAD
            + message.key.iter().chain(&message.value).map(|bytes| bytes.len()).sum::<usize>();
        let delivery = loop {
            if pending_bytes < IN_FLIGHT {
                match producer.send_result(record) {
                    Ok(delivery) => break delivery,
                    Err((KafkaError::MessageProduction(Code::QueueFull), unsent)) => {
                        record = unsent
                    }
                    Err((error, _)) => return Err(cluster.explain("sending", &error)),
                }
            }
            match pending.pop_front() {
                Some((oldest, size)) => {
                    confirm(oldest).await?;
                    pending_bytes -= size;
                }
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        };
        pending.push_back((delivery, size));
        pending_bytes += size;
        *sent.entry(message.topic.to_string()).or_default() += 1;
    }
    for (delivery, _) in pending {
        confirm(delivery).await?;
    }
    Ok(sent)
}

/// Borrows a message as a record for `rdkafka`'s producer.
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
