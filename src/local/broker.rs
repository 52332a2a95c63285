//! An in-memory fake of Kafka, for local mode, the test driver and the simulation. [`Broker`] holds the
//! topics, the committed offsets, the changelogs and the job log, which records the destinations that
//! the offsets belong to. [`BrokerSource`] is one worker's connection to it. Neither injects faults;
//! `controlled_source` adds those.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::OnceLock;
use std::task::{Poll, Waker};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::Spool;
use crate::base::Result;
use crate::base::scheduler::{Scheduler, Task, yield_now};
use crate::spi::changelog::{Changelog, ChangelogAppend, ChangelogId, ChangelogPage};
use crate::spi::feed::{Feed, FeedEvent};
use crate::spi::source::{
    Assignment, Connector, GroupEvent, GroupListener, GroupOffset, LogPoint, Source, TopicInfo,
};
use crate::tuple::message::{MessageAtOffset, OwnedMessage};

/// The most messages that one read of a changelog returns. It is small, so that tests read several
/// pages.
const PAGE_MESSAGES: usize = 64;

/// The data of the fake Kafka cluster. It outlives the workers of a test.
pub(crate) struct Broker {
    scheduler: Scheduler,
    pub(crate) topics: Mutex<BTreeMap<String, BrokerTopic>>,
    pub(crate) changelogs: Mutex<BTreeMap<(ChangelogId, i32), ChangelogPartition>>,
    job_log: Mutex<Vec<Bytes>>,
    /// In local mode, the input messages, which come before any that are sent later.
    spool: OnceLock<Spool>,
}

/// One partition of a changelog.
#[derive(Default)]
pub(crate) struct ChangelogPartition {
    /// The messages that have not been trimmed, by offset.
    pub messages: BTreeMap<i64, Bytes>,
    pub end: i64,
}

/// A topic. Its `id` is the Kafka topic id, which tests change to recreate it.
#[derive(Default)]
pub(crate) struct BrokerTopic {
    pub id: String,
    pub partitions: Vec<BrokerPartition>,
}

/// One partition of a topic, with the consumer group's offset in it.
#[derive(Default)]
pub(crate) struct BrokerPartition {
    /// The messages in offset order. Offsets may have holes.
    pub messages: Vec<MessageAtOffset>,
    /// The first offset that retention has left.
    pub earliest: i64,
    /// The offset of the next message to be sent.
    pub end: i64,
    pub committed: Option<GroupOffset>,
    /// The backup copy of the committed offset, which Kafka would keep in the offsets topic.
    pub backed_up: Option<GroupOffset>,
    /// The tasks that are waiting for a new message.
    pub readers: Vec<Waker>,
}

impl Broker {
    pub fn new(scheduler: Scheduler) -> Arc<Self> {
        Arc::new(Self {
            scheduler,
            topics: Mutex::default(),
            changelogs: Mutex::default(),
            job_log: Mutex::default(),
            spool: OnceLock::new(),
        })
    }

    /// Calls `call` with a changelog partition, which is created if it is new.
    pub(crate) fn with_changelog<T>(
        &self,
        log: &ChangelogId,
        partition: i32,
        call: impl FnOnce(&mut ChangelogPartition) -> T,
    ) -> T {
        call(self.changelogs.lock().entry((log.clone(), partition)).or_default())
    }

    /// Calls `call` with a partition. Creates the topic and all partitions up to that one if they
    /// are new.
    pub(crate) fn with<T>(
        &self,
        topic: &str,
        partition: i32,
        call: impl FnOnce(&mut BrokerPartition) -> T,
    ) -> T {
        let mut topics = self.topics.lock();
        let new = || BrokerTopic { id: self.scheduler.unique_id(), partitions: Vec::new() };
        let partitions = &mut topics.entry(topic.to_owned()).or_insert_with(new).partitions;
        partitions
            .resize_with(partitions.len().max(partition as usize + 1), BrokerPartition::default);
        call(&mut partitions[partition as usize])
    }

    /// Appends a message to a partition of its topic.
    pub fn send(&self, partition: i32, message: OwnedMessage) {
        let readers = self.with(&message.topic.clone(), partition, |log| {
            log.messages.push(MessageAtOffset(log.end, message));
            log.end += 1;
            std::mem::take(&mut log.readers)
        });
        readers.into_iter().for_each(Waker::wake);
    }

    /// Makes the spool the content of the broker's partitions. The broker must be empty.
    pub(crate) fn load(&self, spool: Spool) {
        for (topic, partition, end) in self.spool.get_or_init(|| spool).ends() {
            self.with(topic, partition, |log| log.end = end);
        }
    }

    /// Feeds a partition's spooled messages. Messages that do not fit are read again later, so a
    /// paused partition keeps none in memory.
    async fn pump_spool(&self, spool: &Spool, feed: &mut Feed) -> Result<()> {
        while feed.room().await {
            let messages = spool.read(&feed.topic, feed.partition, feed.position())?;
            if messages.is_empty() {
                break;
            }
            let mut rest = &messages[..];
            while !rest.is_empty() && feed.has_room(Waker::noop()) {
                rest = &rest[feed.admit(rest, self.scheduler.wall_ms())..];
            }
            drop(messages);
            yield_now().await;
        }
        Ok(())
    }

    /// Feeds a partition's messages to the engine, and waits for new ones until the feed is closed.
    async fn pump(self: Arc<Self>, mut feed: Feed) {
        if let Some(spool) = self.spool.get()
            && let Err(error) = self.pump_spool(spool, &mut feed).await
        {
            return feed.interrupt(FeedEvent::Broken(error));
        }
        let topic = feed.topic.clone();
        let partition = feed.partition;
        while !feed.is_over() {
            std::future::poll_fn(|context| {
                if !feed.has_room(context.waker()) && !feed.is_over() {
                    return Poll::Pending;
                }
                self.with(&topic, partition, |log| {
                    let position = feed.position();
                    let rest = &log.messages[log
                        .messages
                        .partition_point(|&MessageAtOffset(offset, _)| offset < position)..];
                    if position < log.earliest || position > log.end {
                        feed.interrupt(FeedEvent::OutOfRange);
                    } else if !rest.is_empty() {
                        feed.admit(rest, self.scheduler.wall_ms());
                    } else if position < log.end {
                        feed.skip_to(log.end);
                    } else if !feed.is_over() {
                        if !log.readers.iter().any(|known| known.will_wake(context.waker())) {
                            log.readers.push(context.waker().clone());
                        }
                        return Poll::Pending;
                    }
                    Poll::Ready(())
                })
            })
            .await;
            yield_now().await;
        }
    }
}

#[async_trait]
impl Changelog for Broker {
    async fn prepare(&self, _log: &ChangelogId, _partitions: i32) -> Result<()> {
        Ok(())
    }

    async fn append(
        &self,
        log: &ChangelogId,
        partition: i32,
        message: &[u8],
    ) -> Result<ChangelogAppend> {
        self.with_changelog(log, partition, |log| {
            log.messages.insert(log.end, Bytes::copy_from_slice(message));
            log.end += 1;
            Ok(ChangelogAppend { offset: log.end - 1, server_ms: Some(self.scheduler.wall_ms()) })
        })
    }

    async fn end(&self, log: &ChangelogId, partition: i32) -> Result<i64> {
        self.with_changelog(log, partition, |log| Ok(log.end))
    }

    async fn read(
        &self,
        log: &ChangelogId,
        partition: i32,
        offsets: RangeInclusive<i64>,
    ) -> Result<ChangelogPage> {
        self.with_changelog(log, partition, |log| {
            let page = log.messages.range(offsets).take(PAGE_MESSAGES);
            Ok(page.map(|(&offset, message)| (offset, message.clone())).collect())
        })
    }

    async fn trim(&self, log: &ChangelogId, partition: i32, before: i64) -> Result<()> {
        self.with_changelog(log, partition, |log| log.messages = log.messages.split_off(&before));
        Ok(())
    }
}

/// One worker's connection to the broker.
pub(crate) struct BrokerSource {
    broker: Arc<Broker>,
    spout: Arc<dyn Connector>,
    /// The tasks that feed this worker's partitions. Dropping the source stops them.
    pumps: Mutex<Vec<Task<()>>>,
}

impl BrokerSource {
    /// Creates a source that is the only member of its consumer group, and so gets every partition
    /// of the spout's topics.
    pub fn alone(broker: Arc<Broker>, spout: Arc<dyn Connector>) -> Arc<Self> {
        Arc::new(Self { broker, spout, pumps: Mutex::default() })
    }

    fn all_partitions(&self) -> Assignment {
        let all = |(name, topic): (&String, &BrokerTopic)| {
            (name.clone(), (0..topic.partitions.len() as i32).collect())
        };
        self.broker
            .topics
            .lock()
            .iter()
            .filter(|(name, _)| self.spout.reads(name))
            .map(all)
            .collect()
    }

    fn map_partitions<T>(
        &self,
        topic: &str,
        partitions: i32,
        read: impl Fn(&mut BrokerPartition) -> T,
    ) -> Result<Vec<T>> {
        Ok((0..partitions).map(|partition| self.broker.with(topic, partition, &read)).collect())
    }
}

#[async_trait]
impl Source for BrokerSource {
    async fn topics(&self) -> Result<Vec<String>> {
        Ok(self.all_partitions().into_keys().collect())
    }

    async fn describe(&self, topic: &str) -> Result<Option<TopicInfo>> {
        let info = |topic: &BrokerTopic| TopicInfo {
            id: topic.id.clone(),
            partitions: topic.partitions.len() as i32,
        };
        Ok(self.broker.topics.lock().get(topic).map(info))
    }

    async fn offsets(&self, topic: &str, partitions: i32, point: LogPoint) -> Result<Vec<i64>> {
        self.map_partitions(topic, partitions, |log| match point {
            LogPoint::Earliest => log.earliest,
            LogPoint::Latest => log.end,
            LogPoint::Time(time) => {
                let found = log
                    .messages
                    .iter()
                    .find(|MessageAtOffset(_, message)| message.timestamp >= Some(time));
                found.map_or(log.end, |&MessageAtOffset(offset, _)| offset)
            }
        })
    }

    async fn committed(&self, topic: &str, partitions: i32) -> Result<Vec<Option<GroupOffset>>> {
        self.map_partitions(topic, partitions, |log| log.committed.clone())
    }

    async fn commit(&self, topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        for (partition, offset) in offsets {
            self.broker.with(topic, partition, |log| log.committed = Some(offset));
        }
        Ok(())
    }

    async fn back_up(&self, topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        for (partition, offset) in offsets {
            self.broker.with(topic, partition, |log| log.backed_up = Some(offset));
        }
        Ok(())
    }

    async fn backed_up(&self, topic: &str) -> Result<BTreeMap<i32, GroupOffset>> {
        let topics = self.broker.topics.lock();
        let partitions =
            (0..).zip(topics.get(topic).into_iter().flat_map(|topic| &topic.partitions));
        Ok(partitions.filter_map(|(number, log)| Some((number, log.backed_up.clone()?))).collect())
    }

    async fn job_log(&self) -> Result<Vec<Bytes>> {
        Ok(self.broker.job_log.lock().clone())
    }

    async fn append_to_job_log(&self, entry: Bytes) -> Result<()> {
        self.broker.job_log.lock().push(entry);
        Ok(())
    }

    fn join(&self, _: Vec<String>, events: GroupListener) -> Result<()> {
        events(GroupEvent::Assigned(self.all_partitions(), Arc::new(())));
        Ok(())
    }

    async fn leave(&self) -> Result<()> {
        Ok(())
    }

    fn read(&self, feed: Feed) {
        self.pumps.lock().push(self.broker.scheduler.spawn(self.broker.clone().pump(feed)));
    }
}
