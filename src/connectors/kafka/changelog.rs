//! Stores the changelogs of stateful bolts and the key logs of dedup (the keys that it has seen) in
//! Kafka topics. The engine calls it through the `Changelog` trait, and [`LogClient`] does the
//! reading and writing.
//!
//! Kafka must not delete these messages by itself, so `prepare` refuses an existing topic that it
//! finds to have retention or compaction.

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;

use super::log_client::LogClient;
use super::topics::{BROKER_TIME, KEEP_ALL};
use crate::base::Result;
use crate::spi::changelog::{Changelog, ChangelogAppend, ChangelogId, ChangelogPage};

/// Maps each [`ChangelogId`] to a topic that keeps every message until the engine trims it.
pub(super) struct KafkaChangelog(pub Arc<LogClient>);

impl KafkaChangelog {
    fn topic_name(&self, log: &ChangelogId) -> String {
        log.topic_name(&self.0.cluster.needs.topology)
    }
}

#[async_trait]
impl Changelog for KafkaChangelog {
    async fn prepare(&self, log: &ChangelogId, partitions: i32) -> Result<()> {
        let cluster = &self.0.cluster;
        let name = self.topic_name(log);
        let config = [&KEEP_ALL[..], &[BROKER_TIME, ("max.message.bytes", "1048588")]].concat();
        if !cluster.create(&name, partitions, &config).await? {
            cluster.check_keeps_all(&name, "state").await?;
        }
        cluster.grow(&name, partitions).await?;
        self.0.refresh(&name).await
    }

    async fn append(
        &self,
        log: &ChangelogId,
        partition: i32,
        message: &[u8],
    ) -> Result<ChangelogAppend> {
        self.0.append(&self.topic_name(log), partition, None, message).await
    }

    async fn end(&self, log: &ChangelogId, partition: i32) -> Result<i64> {
        self.0.end(&self.topic_name(log), partition).await
    }

    async fn read(
        &self,
        log: &ChangelogId,
        partition: i32,
        offsets: RangeInclusive<i64>,
    ) -> Result<ChangelogPage> {
        self.0.read(&self.topic_name(log), partition, offsets).await
    }

    async fn trim(&self, log: &ChangelogId, partition: i32, before: i64) -> Result<()> {
        self.0.cluster.trim(&self.topic_name(log), [(partition, before)].into()).await
    }
}
