//! The Kafka topic that carries tuples across a repartition. The engine creates, writes and trims the
//! topic through `RepartitionLog`, and reads it with an ordinary Kafka source.
//!
//! The topic must keep its partition count, so that keys do not move, and must keep each message
//! until it is trimmed. A failed `send` may have written some of its messages. `crate::repartition`
//! sends them all again, and drops the repeats on the receiving side.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::FutureProducer;

use super::cluster::Cluster;
use super::ordered_producer::OrderedProducer;
use super::produce::record;
use super::settings::RepartitionTopic;
use super::topics::{BROKER_TIME, KEEP_ALL};
use crate::base::server_watch::{ClientId, ServerWatch};
use crate::base::{Error, Result, counted};
use crate::spi::repartition::RepartitionLog;
use crate::tuple::message::OwnedMessage;

/// Writes to a repartition's topic, which is the only topic in the cluster's settings.
pub(super) struct KafkaRepartition {
    cluster: Arc<Cluster>,
    partitions: i32,
    producer: OrderedProducer,
    /// Identifies the sending component.
    sender: ClientId,
    watch: ServerWatch,
}

impl KafkaRepartition {
    pub fn new(cluster: Arc<Cluster>, topic: &RepartitionTopic) -> Self {
        let sender = ClientId::Component(topic.sender.as_str().into());
        let watch = ServerWatch::new(sender.clone(), &cluster.settings.brokers);
        let producer = OrderedProducer::default();
        Self { cluster, partitions: topic.partitions, producer, sender, watch }
    }

    fn topic(&self) -> &str {
        &self.cluster.settings.topics[0]
    }

    /// Checks the topic's partition count and retention. A missing topic passes, since `prepare`
    /// creates it.
    pub async fn check(&self) -> Result<()> {
        // Creating the producer reveals user properties that conflict with idempotence.
        self.producer.get(&self.cluster, &[])?;
        let topic = self.topic();
        let wanted = self.partitions;
        match self.cluster.describe(topic).await?.map(|info| info.partitions) {
            None => Ok(()),
            Some(found) if found == wanted => self.cluster.check_keeps_all(topic, "records").await,
            Some(found) => Err(Error::settings(format!(
                "the topic `{topic}` has {}, but the repartition is set to {wanted}, so keys would move. \
                 Set its `partitions` to {found}",
                counted(found, "partition")
            ))),
        }
    }

    /// Sends the messages, and returns for each partition the offset after the last of them.
    async fn send_by(
        &self,
        producer: &FutureProducer,
        messages: &[OwnedMessage],
    ) -> Result<BTreeMap<i32, i64>, KafkaError> {
        let send = |message| {
            let mut record = record(self.topic(), message);
            record.timestamp = None;
            producer.send_result(record).map_err(|(error, _)| error)
        };
        let deliveries = messages.iter().map(send).collect::<Result<Vec<_>, _>>()?;

        let mut ends = BTreeMap::new();
        for delivery in deliveries {
            let delivery =
                delivery.await.map_err(|_| KafkaError::Canceled)?.map_err(|(error, _)| error)?;
            // A broker that detects a duplicate batch may not report its offset.
            if delivery.offset < 0 {
                return Err(KafkaError::MessageProduction(Code::DuplicateSequenceNumber));
            }
            ends.insert(delivery.partition, delivery.offset + 1);
        }
        Ok(ends)
    }
}

#[async_trait]
impl RepartitionLog for KafkaRepartition {
    async fn prepare(&self) -> Result<()> {
        // Trimming frees whole segments only.
        let sizes = [BROKER_TIME, ("max.message.bytes", "8388608"), ("segment.bytes", "134217728")];
        self.cluster
            .create(self.topic(), self.partitions, &[&KEEP_ALL[..], &sizes].concat())
            .await?;
        self.check().await
    }

    async fn send(&self, messages: &[OwnedMessage]) -> Result<BTreeMap<i32, i64>> {
        let producer = self.producer.get(&self.cluster, &[])?;
        let send = async {
            self.send_by(&producer, messages).await.map_err(|error| {
                self.producer.discard(&producer);
                self.cluster.explain_write(self.topic(), &error).of_client(&self.sender)
            })
        };
        self.watch.during(send).await
    }

    async fn trim(&self, before: BTreeMap<i32, i64>) -> Result<()> {
        self.cluster.trim(self.topic(), before).await
    }
}
