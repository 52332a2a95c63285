//! Wraps a source and its changelog for the test driver and the simulation. Calls that read or write
//! offsets, topic descriptions, the job log or the changelog go through a [`Network`], which may delay
//! or lose them. Messages are fetched directly, without faults. Partition assignments come from the
//! test, and not from the wrapped source.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;

use super::network::Network;
use crate::base::Result;
use crate::spi::changelog::{Changelog, ChangelogAppend, ChangelogId, ChangelogPage};
use crate::spi::feed::Feed;
use crate::spi::source::{GroupEvent, GroupListener, GroupOffset, LogPoint, Source, TopicInfo};

/// A source whose calls may fail, and whose consumer group events the test sends.
pub(crate) struct ControlledSource {
    pub network: Network,
    pub source: Arc<dyn Source>,
    pub changelog: Arc<dyn Changelog>,
    /// The worker's handler of consumer group events. It is set when the worker joins.
    pub listener: OnceLock<GroupListener>,
}

impl ControlledSource {
    pub fn new(
        network: Network,
        source: Arc<dyn Source>,
        changelog: Arc<dyn Changelog>,
    ) -> Arc<Self> {
        Arc::new(Self { network, source, changelog, listener: OnceLock::new() })
    }
}

#[async_trait]
impl Source for ControlledSource {
    async fn topics(&self) -> Result<Vec<String>> {
        self.source.topics().await
    }

    async fn describe(&self, topic: &str) -> Result<Option<TopicInfo>> {
        let source = self.source.clone();
        let topic = topic.to_owned();
        self.network.call(async move { source.describe(&topic).await }).await
    }

    async fn offsets(&self, topic: &str, partitions: i32, point: LogPoint) -> Result<Vec<i64>> {
        let source = self.source.clone();
        let topic = topic.to_owned();
        self.network.call(async move { source.offsets(&topic, partitions, point).await }).await
    }

    async fn committed(&self, topic: &str, partitions: i32) -> Result<Vec<Option<GroupOffset>>> {
        let source = self.source.clone();
        let topic = topic.to_owned();
        self.network.call(async move { source.committed(&topic, partitions).await }).await
    }

    async fn commit(&self, topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        let source = self.source.clone();
        let topic = topic.to_owned();
        self.network.call(async move { source.commit(&topic, offsets).await }).await
    }

    async fn back_up(&self, topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        let source = self.source.clone();
        let topic = topic.to_owned();
        self.network.call(async move { source.back_up(&topic, offsets).await }).await
    }

    async fn backed_up(&self, topic: &str) -> Result<BTreeMap<i32, GroupOffset>> {
        let source = self.source.clone();
        let topic = topic.to_owned();
        self.network.call(async move { source.backed_up(&topic).await }).await
    }

    async fn job_log(&self) -> Result<Vec<Bytes>> {
        let source = self.source.clone();
        self.network.call(async move { source.job_log().await }).await
    }

    async fn append_to_job_log(&self, entry: Bytes) -> Result<()> {
        let source = self.source.clone();
        self.network.call(async move { source.append_to_job_log(entry).await }).await
    }

    fn join(&self, topics: Vec<String>, events: GroupListener) -> Result<()> {
        let events = self.listener.get_or_init(|| events).clone();
        let only_failures = move |event| {
            if matches!(event, GroupEvent::Failed(_)) {
                events(event);
            }
        };
        self.source.join(topics, Arc::new(only_failures))
    }

    async fn leave(&self) -> Result<()> {
        self.source.leave().await
    }

    async fn abandon(&self) {
        self.source.abandon().await;
    }

    fn is_caught_up(&self, partition: i32) -> bool {
        self.source.is_caught_up(partition)
    }

    fn has_nothing_new(&self, partition: i32) -> bool {
        self.source.has_nothing_new(partition)
    }

    fn read(&self, feed: Feed) {
        self.source.read(feed);
    }
}

#[async_trait]
impl Changelog for ControlledSource {
    async fn prepare(&self, _: &ChangelogId, _: i32) -> Result<()> {
        Ok(())
    }

    async fn append(
        &self,
        log: &ChangelogId,
        partition: i32,
        message: &[u8],
    ) -> Result<ChangelogAppend> {
        let changelog = self.changelog.clone();
        let log = log.clone();
        let message = message.to_vec();
        self.network.call(async move { changelog.append(&log, partition, &message).await }).await
    }

    async fn end(&self, log: &ChangelogId, partition: i32) -> Result<i64> {
        let changelog = self.changelog.clone();
        let log = log.clone();
        self.network.call(async move { changelog.end(&log, partition).await }).await
    }

    async fn read(
        &self,
        log: &ChangelogId,
        partition: i32,
        offsets: RangeInclusive<i64>,
    ) -> Result<ChangelogPage> {
        let changelog = self.changelog.clone();
        let log = log.clone();
        self.network.call(async move { changelog.read(&log, partition, offsets).await }).await
    }

    async fn trim(&self, log: &ChangelogId, partition: i32, before: i64) -> Result<()> {
        let changelog = self.changelog.clone();
        let log = log.clone();
        self.network.call(async move { changelog.trim(&log, partition, before).await }).await
    }
}
