//! The topic of a repartition in the in-memory broker, for local mode, the test driver and the
//! simulation. While the network has faults, a failed write may leave any subset of its messages in the
//! topic, as it may in Kafka.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::broker::Broker;
use super::network::Network;
use crate::base::{Error, Result};
use crate::spi::repartition::RepartitionLog;
use crate::topology::{SpoutId, Topology};
use crate::tuple::message::{MessageAtOffset, OwnedMessage};

/// Writes and trims one repartition's topic in the broker.
pub(crate) struct LocalRepartition {
    broker: Arc<Broker>,
    network: Network,
    topic: Arc<str>,
    partitions: i32,
}

impl LocalRepartition {
    /// Returns the log of the repartition that `spout` reads, or `None` if it reads no repartition.
    pub fn of(
        topology: &Topology,
        spout: SpoutId,
        broker: &Arc<Broker>,
        network: &Network,
    ) -> Option<Arc<dyn RepartitionLog>> {
        let repartition = topology.repartition_into(spout)?;
        let broker = broker.clone();
        let network = network.clone();
        Some(Arc::new(Self {
            broker,
            network,
            topic: topology.topic_of(repartition).into(),
            partitions: repartition.partitions,
        }))
    }
}

#[async_trait]
impl RepartitionLog for LocalRepartition {
    async fn prepare(&self) -> Result<()> {
        self.broker.with(&self.topic, self.partitions - 1, |_| ());
        Ok(())
    }

    async fn send(&self, messages: &[OwnedMessage]) -> Result<BTreeMap<i32, i64>> {
        let broker = self.broker.clone();
        let topic = self.topic.clone();
        let loses_some = self.network.injects_fault(10);
        let kept = Vec::from_iter(
            messages.iter().filter(|_| !(loses_some && self.network.injects_fault(3))).cloned(),
        );
        let append = async move {
            let mut ends = BTreeMap::new();
            for message in kept {
                let partition = message.partition.unwrap_or(0);
                broker.send(
                    partition,
                    OwnedMessage { topic: topic.clone(), timestamp: None, ..message },
                );
                ends.insert(partition, broker.with(&topic, partition, |log| log.end));
            }
            if loses_some { Err(Error::unavailable("some messages timed out")) } else { Ok(ends) }
        };
        self.network.call(append).await
    }

    async fn trim(&self, before: BTreeMap<i32, i64>) -> Result<()> {
        let broker = self.broker.clone();
        let topic = self.topic.clone();
        let trim = async move {
            for (partition, offset) in before {
                broker.with(&topic, partition, |log| {
                    log.earliest = log.earliest.max(offset);
                    log.messages.drain(
                        ..log
                            .messages
                            .partition_point(|&MessageAtOffset(stored, _)| stored < offset),
                    );
                });
            }
            Ok(())
        };
        self.network.call(trim).await
    }
}
