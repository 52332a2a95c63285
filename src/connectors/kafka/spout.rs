//! The public [`KafkaSpout`], and the `Connector` behind it. When a worker or a command starts,
//! `connect` assembles the source, the changelog and the dead-letter sink on one `Cluster`. The same
//! connector, with other settings, reads and writes a repartition's topic. `check` validates the
//! topics without reading them.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::changelog::KafkaChangelog;
use super::cluster::Cluster;
use super::dead_letters::DeadLetters;
use super::log_client::LogClient;
use super::offsets_topic::OffsetsTopic;
use super::repartition::KafkaRepartition;
use super::settings::{RepartitionTopic, Settings};
use super::source::KafkaSource;
use crate::base::server_watch::ClientId;
use crate::base::{Error, Result};
use crate::config::Section;
use crate::spi::erase_sink;
use crate::spi::repartition::REPARTITION_SUFFIX;
use crate::spi::source::{
    ConnectContext, Connection, Connector, InputMessages, SourceRequirements, SpoutSpec,
};
use crate::topology::IntoSpout;

/// Reads Kafka topics as a member of a consumer group, and commits an offset once its tuple tree
/// and all earlier ones are done.
pub struct KafkaSpout(Result<Settings>);

impl KafkaSpout {
    /// Creates the spout from a `[kafka]` section. An error in the section is reported by
    /// [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(Settings::from_section(&settings))
    }
}

/// Selects the `IntoSpout` implementation for [`KafkaSpout`].
pub enum Kafka {}

impl IntoSpout<Kafka> for KafkaSpout {
    fn into_spec(self, _name: &str) -> Result<SpoutSpec> {
        let settings = self.0?;
        Ok(SpoutSpec {
            start: settings.start,
            on_gap: settings.on_gap,
            has_positions: true,
            connector: Arc::new(settings),
        })
    }
}

#[async_trait]
impl Connector for Settings {
    fn topics(&self) -> &[String] {
        &self.topics
    }

    fn no_topics_warning(&self) -> Option<&'static str> {
        Some("no topic matches `kafka.pattern` at present")
    }

    fn reads(&self, topic: &str) -> bool {
        Settings::reads(self, topic)
    }

    fn uses(&self, client: &ClientId) -> bool {
        *client == self.spout_client()
    }

    fn group(&self) -> Option<&str> {
        self.group.as_deref()
    }

    fn slots(&self) -> Option<u32> {
        self.balance.map(|balance| balance.slots as u32)
    }

    /// Returns the connector that reads a repartition's topic. It has its own consumer group, so
    /// that both consumers can use the same `group.instance.id`.
    fn repartition(
        &self,
        topology: &str,
        name: &str,
        partitions: i32,
    ) -> Option<Arc<dyn Connector>> {
        Some(Arc::new(Self {
            topics: vec![format!("{topology}.{name}{}", REPARTITION_SUFFIX)],
            pattern: None,
            group: Some(format!("{}.{name}", self.group.as_deref().unwrap_or(topology))),
            balance: None,
            repartition: Some(RepartitionTopic { sender: name.to_owned(), partitions }),
            ..self.clone()
        }))
    }

    fn connect(&self, needs: SourceRequirements, _host: ConnectContext) -> Result<Connection> {
        let cluster = Cluster::new(self.clone(), needs)?;
        let logs = LogClient::new(cluster.clone());
        Ok(Connection {
            source: Arc::new(KafkaSource::new(cluster.clone(), OffsetsTopic::new(logs.clone()))?),
            changelog: Arc::new(KafkaChangelog(logs)),
            repartition: self
                .repartition
                .as_ref()
                .map(|topic| Arc::new(KafkaRepartition::new(cluster.clone(), topic)) as _),
            dead_letters: erase_sink(DeadLetters::new(cluster)),
        })
    }

    async fn check(&self, needs: SourceRequirements) -> Result<BTreeMap<String, i32>> {
        let cluster = Cluster::new(self.clone(), needs)?;
        if let Some(topic) = &self.repartition {
            KafkaRepartition::new(cluster, topic).check().await?;
            return Ok([(self.topics[0].clone(), topic.partitions)].into());
        }
        let mut partitions = BTreeMap::new();
        for topic in cluster.topics_to_read().await? {
            let info = cluster.describe(&topic).await?;
            let info =
                info.ok_or_else(|| Error::unavailable(format!("`{topic}` was just deleted")))?;
            for changelog in cluster.needs.changelog_topics(&topic) {
                if cluster.describe(&changelog).await?.is_some() {
                    cluster.check_keeps_all(&changelog, "state").await?;
                }
            }
            partitions.insert(topic, info.partitions);
        }
        OffsetsTopic::check(&cluster).await?;
        Ok(partitions)
    }

    async fn produce(
        &self,
        needs: SourceRequirements,
        input: InputMessages<'_>,
        partitions: i32,
        advance: &(dyn Fn(u64) + Sync),
    ) -> Result<BTreeMap<String, u64>> {
        super::produce::produce(self, needs, input, partitions, advance).await
    }
}
