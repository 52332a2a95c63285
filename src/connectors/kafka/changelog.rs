//! Changelogs and key logs as Kafka topics.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rdkafka::Timestamp;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use tokio::sync::{Mutex, OnceCell};

use super::cluster::{Cluster, DEADLINE, Detached};
use super::page_reader::PageReader;
use super::topics::{BROKER_TIME, KEEP_ALL};
use crate::component::changelog::{Appended, Changelog, ChangelogId, Page};
use crate::component::{Error, Result};

/// The clients are made on first use, since many topologies have no state.
pub(super) struct KafkaChangelog {
    cluster: Arc<Cluster>,
    producer: OnceCell<Detached<FutureProducer>>,
    reader: ReaderSlot,
    /// By shared key log, when it was last read, and the reader that follows it.
    followers: parking_lot::Mutex<BTreeMap<ChangelogId, (Instant, ReaderSlot)>>,
}

type ReaderSlot = Arc<Mutex<Option<PageReader>>>;

/// A shared key log that is read again within this time gets a reader of its own.
const FOLLOW: Duration = Duration::from_secs(30);

impl KafkaChangelog {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self {
            cluster,
            producer: OnceCell::new(),
            reader: Arc::default(),
            followers: Default::default(),
        }
    }

    /// Workers that share a key log read it after each append, which a new assignment is too slow for.
    fn follower_of(&self, log: &ChangelogId, partition: i32) -> Option<ReaderSlot> {
        let mut followers = self.followers.lock();
        followers.retain(|_, (last_read, _)| last_read.elapsed() < FOLLOW);
        if partition != 0 || matches!(log, ChangelogId::State { .. }) {
            return None;
        }
        let known = followers.remove(log).map(|(_, slot)| slot);
        followers.insert(log.clone(), (Instant::now(), known.clone().unwrap_or_default()));
        known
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

    async fn read(
        &self,
        log: &ChangelogId,
        partition: i32,
        offsets: RangeInclusive<i64>,
    ) -> Result<Page> {
        let name = self.topic_name(log);
        let what = format!("reading `{name}`");
        let follower = self.follower_of(log, partition);
        let follows = follower.is_some();
        let mut slot = follower.unwrap_or_else(|| self.reader.clone()).lock_owned().await;
        let mut reader = match slot.take() {
            Some(reader) => reader,
            None => PageReader::new(&self.cluster)?,
        };
        // The read has a deadline for each message. After a failure the client is not used again.
        let read = move || {
            let page = reader.read(&name, partition, offsets, follows)?;
            *slot = Some(reader);
            Ok(page)
        };
        self.cluster.blocking(&what, Duration::from_secs(24 * 3600), read).await
    }

    async fn trim(&self, log: &ChangelogId, partition: i32, before: i64) -> Result<()> {
        let name = self.topic_name(log);
        self.cluster.trim(&name, [(partition, before)].into()).await
    }
}
