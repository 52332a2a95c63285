//! Implements the engine's [`Source`] for Kafka: looking up and committing offsets, joining the
//! consumer group, and reading partitions. Requests go through `Cluster`, messages come from
//! `Fetcher`, and `OffsetsTopic` keeps the job log and the copies of offsets.
//!
//! Workers and the commands in `ops` both use it. `commit` is refused unless this worker has, or is
//! still handing over, every partition in it. `reset` has no such check, and is for a group that has
//! no members.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use tokio::task::AbortHandle;

use super::balance::SlotAssignment;
use super::cluster::{Cluster, Detached, REQUEST_TIMEOUT};
use super::fetch::Fetcher;
use super::group::GroupMember;
use super::native::GroupDescription;
use super::offsets_topic::OffsetsTopic;
use super::{balance, first_messages, native};
use crate::base::server_watch::ClientId;
use crate::base::{Error, Result};
use crate::spi::feed::Feed;
use crate::spi::source::{
    FirstMessage, GroupEvent, GroupListener, GroupOffset, LogPoint, Source, TopicInfo,
};
use crate::tuple::message::OwnedMessage;

/// The interval between checks for topics that match `kafka.pattern`.
const PATTERN_REFRESH: Duration = Duration::from_secs(5);
/// The time limit for asking whether a rebalance is why a request has failed.
const GROUP_STATE_TIMEOUT: Duration = Duration::from_secs(1);

/// The topics of one Kafka spout, as the engine sees them.
pub(super) struct KafkaSource {
    cluster: Arc<Cluster>,
    fetcher: Fetcher,
    offsets_topic: OffsetsTopic,
    /// The task that watches `kafka.pattern`, or that balances by load.
    background: Mutex<Option<AbortHandle>>,
    /// This worker's partitions under `balance = "load"`. `None` if Kafka assigns the partitions.
    slot_assignment: Option<Arc<SlotAssignment>>,
    /// A `read_uncommitted` consumer that does not join the group, created on first use.
    observer: OnceLock<Result<Detached<BaseConsumer>>>,
}

impl KafkaSource {
    pub fn new(cluster: Arc<Cluster>, offsets_topic: OffsetsTopic) -> Result<Self> {
        Ok(Self {
            offsets_topic,
            fetcher: Fetcher::start(&cluster)?,
            slot_assignment: cluster
                .settings
                .balance
                .map(|_| Arc::new(SlotAssignment::new(cluster.settings.clone()))),
            cluster,
            background: Mutex::default(),
            observer: OnceLock::new(),
        })
    }

    /// Returns each partition's offset for `target`, which is the beginning, the end, or a time in
    /// milliseconds as `Offset::Offset`. The offset is -1 if the time is after the last message.
    async fn look_up(&self, topic: &str, partitions: i32, target: Offset) -> Result<Vec<i64>> {
        let name = topic.to_owned();
        let what = format!("finding offsets of the Kafka topic `{topic}`");
        self.cluster.ask(&what, move |member| find_offsets(member, &name, partitions, target)).await
    }

    /// Runs a blocking call of the consumer that does not join the group.
    async fn ask_observer<T: Send + 'static>(
        &self,
        what: &str,
        call: impl FnOnce(&BaseConsumer) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let consumer = self.observer.get_or_init(|| self.cluster.uncommitted_reader());
        let consumer = Arc::clone(consumer.as_ref().map_err(Clone::clone)?);
        let call = move || {
            // Nothing else polls this consumer, so its error and log events would pile up.
            while consumer.poll(Duration::ZERO).is_some() {}
            call(&consumer)
        };
        self.cluster.blocking(what, REQUEST_TIMEOUT * 3 / 2, call).await
    }

    /// Describes `group`, which by default is the spout's own.
    async fn describe_group(
        &self,
        group: Option<&str>,
        timeout: Duration,
    ) -> Result<GroupDescription> {
        let Cluster { settings, needs, .. } = &*self.cluster;
        let group = group.or(settings.group.as_deref()).unwrap_or(&needs.topology).to_owned();
        let what = format!("describing the Kafka group `{group}`");
        self.cluster.ask(&what, move |member| native::describe_group(member, &group, timeout)).await
    }

    /// Marks the error of a request about the group's offsets, if a rebalance has delayed it. Such a
    /// request waits behind the member's request to rejoin, until a lost member's session expires.
    async fn blame_rebalance(&self, error: Error) -> Error {
        if !error.is_unavailable() {
            return error;
        }
        match self.describe_group(None, GROUP_STATE_TIMEOUT).await {
            Ok(group) if group.is_rebalancing => error
                .with_message(format!("{error}. The consumer group is rebalancing"))
                .of_client(&ClientId::RebalancingGroup),
            _ => error,
        }
    }
}

fn find_offsets(
    consumer: &BaseConsumer<impl ConsumerContext>,
    topic: &str,
    partitions: i32,
    target: Offset,
) -> KafkaResult<Vec<i64>> {
    let found = consumer.offsets_for_times(list(topic, partitions, target)?, REQUEST_TIMEOUT)?;
    map_partitions(&found, topic, partitions, |element| match (element.offset(), target) {
        (Offset::Offset(offset), _) => Ok(offset),
        (Offset::End, Offset::Offset(_)) => Ok(-1),
        _ => Err(KafkaError::OffsetFetch(Code::LeaderNotAvailable)),
    })
}

/// Lists all partitions of a topic, each with the same offset.
fn list(topic: &str, partitions: i32, offset: Offset) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    (0..partitions)
        .try_for_each(|partition| list.add_partition_offset(topic, partition, offset))?;
    Ok(list)
}

/// Applies `read` to each partition of a response, in order. Fails if any partition has an error.
fn map_partitions<T>(
    answer: &TopicPartitionList,
    topic: &str,
    partitions: i32,
    read: impl Fn(&rdkafka::topic_partition_list::TopicPartitionListElem<'_>) -> KafkaResult<T>,
) -> KafkaResult<Vec<T>> {
    let one = |partition| {
        let element = answer.find_partition(topic, partition);
        let element = element.ok_or(KafkaError::OffsetFetch(Code::UnknownPartition))?;
        element.error().and_then(|()| read(&element))
    };
    (0..partitions).map(one).collect()
}

fn read_offsets(
    consumer: &BaseConsumer<impl ConsumerContext>,
    topic: &str,
    partitions: i32,
) -> KafkaResult<Vec<Option<GroupOffset>>> {
    let asked = list(topic, partitions, Offset::Invalid)?;
    map_partitions(
        &consumer.committed_offsets(asked, REQUEST_TIMEOUT)?,
        topic,
        partitions,
        |element| {
            let Offset::Offset(offset) = element.offset() else { return Ok(None) };
            Ok(Some(GroupOffset { offset, metadata: element.metadata().to_owned() }))
        },
    )
}

fn write_offsets(
    consumer: &BaseConsumer<impl ConsumerContext>,
    topic: &str,
    offsets: BTreeMap<i32, GroupOffset>,
) -> KafkaResult<()> {
    let mut list = TopicPartitionList::new();
    for (partition, GroupOffset { offset, metadata }) in offsets {
        let mut element = list.add_partition(topic, partition);
        element.set_offset(Offset::Offset(offset))?;
        element.set_metadata(metadata);
    }
    consumer.commit(&list, CommitMode::Sync)
}

fn subscribe(cluster: &Cluster, topics: &[String]) -> Result<()> {
    if topics.is_empty() {
        tracing::warn!("no topic matches `kafka.pattern` at present");
        cluster.member.unsubscribe();
        return Ok(());
    }
    let topics: Vec<&str> = topics.iter().map(String::as_str).collect();
    cluster.member.subscribe(&topics).map_err(|error| cluster.explain("joining the group", &error))
}

/// Subscribes again whenever the set of matching topics changes.
async fn watch_pattern(cluster: Arc<Cluster>, mut topics: Vec<String>) {
    loop {
        tokio::time::sleep(PATTERN_REFRESH).await;
        // An outage is reported by the group's consumer.
        if let Ok(now) = cluster.topics_to_read().await
            && now != topics
            && subscribe(&cluster, &now).is_ok()
        {
            topics = now;
        }
    }
}

#[async_trait]
impl Source for KafkaSource {
    async fn topics(&self) -> Result<Vec<String>> {
        self.cluster.topics_to_read().await
    }

    async fn describe(&self, topic: &str) -> Result<Option<TopicInfo>> {
        self.cluster.describe(topic).await
    }

    async fn offsets(&self, topic: &str, partitions: i32, point: LogPoint) -> Result<Vec<i64>> {
        match point {
            _ if partitions == 0 => Ok(Vec::new()),
            LogPoint::Earliest => self.look_up(topic, partitions, Offset::Beginning).await,
            LogPoint::Latest => {
                let ends = self.look_up(topic, partitions, Offset::End).await;
                ends.inspect(|_| self.cluster.member.context().end_outage())
            }
            LogPoint::Time(time) => {
                // The ends are read first, so that a message sent between the two requests is not
                // skipped.
                let ends = self.look_up(topic, partitions, Offset::End).await?;
                let found = self.look_up(topic, partitions, Offset::Offset(time)).await?;
                Ok(found
                    .into_iter()
                    .zip(ends)
                    .map(|(at, end)| if at < 0 { end } else { at })
                    .collect())
            }
        }
    }

    async fn written_ends(&self, topic: &str, partitions: i32) -> Result<Vec<i64>> {
        let name = topic.to_owned();
        let what = format!("finding the ends of the Kafka topic `{topic}`");
        self.ask_observer(&what, move |observer| {
            find_offsets(observer, &name, partitions, Offset::End)
        })
        .await
    }

    async fn partition_counts(&self) -> Result<BTreeMap<String, i32>> {
        if self.cluster.settings.pattern.is_some() {
            return self.cluster.partition_counts().await;
        }
        // Listing all topics of a large cluster would cost more than describing a few.
        let mut counts = BTreeMap::new();
        for topic in &self.cluster.settings.topics {
            let info = self.cluster.describe(topic).await?;
            counts.extend(info.map(|info| (topic.clone(), info.partitions)));
        }
        Ok(counts)
    }

    async fn first_messages(
        &self,
        topic: &str,
        offsets: BTreeMap<i32, i64>,
    ) -> Result<BTreeMap<i32, FirstMessage>> {
        first_messages::find(&self.cluster, topic, offsets).await
    }

    async fn committed(&self, topic: &str, partitions: i32) -> Result<Vec<Option<GroupOffset>>> {
        if partitions == 0 {
            return Ok(Vec::new());
        }
        let name = topic.to_owned();
        let read =
            move |member: &BaseConsumer<GroupMember>| read_offsets(member, &name, partitions);
        match self.cluster.ask_coordinator("reading the Kafka group's offsets", read).await {
            Ok(offsets) => Ok(offsets),
            Err(error) => Err(self.blame_rebalance(error).await),
        }
    }

    async fn observe_committed(
        &self,
        topic: &str,
        partitions: i32,
    ) -> Result<Vec<Option<GroupOffset>>> {
        let name = topic.to_owned();
        let what = "reading the Kafka group's offsets";
        self.ask_observer(what, move |observer| read_offsets(observer, &name, partitions)).await
    }

    async fn commit(&self, topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        let name = topic.to_owned();
        let slot_assignment = self.slot_assignment.clone();
        let commit = move |member: &BaseConsumer<GroupMember>| {
            let is_own = |&partition| match &slot_assignment {
                Some(slot_assignment) => slot_assignment.may_commit(&name, partition),
                None => member.context().may_commit(&name, partition),
            };
            if !offsets.keys().all(is_own) {
                return Err(KafkaError::ConsumerCommit(Code::AssignmentLost));
            }
            write_offsets(member, &name, offsets).inspect(|()| member.context().end_outage())
        };
        match self.cluster.ask_coordinator("committing to the Kafka group", commit).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.blame_rebalance(error).await),
        }
    }

    async fn reset(&self, topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        let name = topic.to_owned();
        self.cluster
            .ask("committing to the Kafka group", move |member| {
                write_offsets(member, &name, offsets)
            })
            .await
    }

    async fn back_up(&self, topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        self.offsets_topic.back_up(topic, offsets).await
    }

    async fn backed_up(&self, topic: &str) -> Result<BTreeMap<i32, GroupOffset>> {
        self.offsets_topic.backed_up(topic).await
    }

    async fn job_log(&self) -> Result<Vec<Bytes>> {
        self.offsets_topic.job_log().await
    }

    async fn append_to_job_log(&self, entry: Bytes) -> Result<()> {
        self.offsets_topic.append_to_job_log(&entry).await
    }

    fn server_time_ms(&self) -> Option<i64> {
        self.cluster.broker_clock.now_ms()
    }

    async fn append(&self, topic: &str, messages: Vec<OwnedMessage>) -> Result<()> {
        super::dead_letters::append_each(&self.cluster, topic, messages).await
    }

    async fn trim(&self, topic: &str, before: BTreeMap<i32, i64>) -> Result<()> {
        self.cluster.trim(topic, before).await
    }

    /// Always false for a static member, which replaces the running member with the same id.
    async fn has_other_worker(&self) -> Result<bool> {
        let is_static = self.cluster.settings.properties.contains_key("group.instance.id");
        Ok(!is_static && self.members(None).await? > 0)
    }

    async fn members(&self, group: Option<&str>) -> Result<usize> {
        Ok(self.describe_group(group, REQUEST_TIMEOUT).await?.members)
    }

    async fn committed_by(
        &self,
        group: &str,
        topic: &str,
        partitions: i32,
    ) -> Result<Vec<Option<GroupOffset>>> {
        let reader = self.cluster.foreign_group_reader(group)?;
        let name = topic.to_owned();
        let what = format!("reading the offsets of the Kafka group `{group}`");
        self.cluster
            .blocking(&what, 2 * REQUEST_TIMEOUT, move || read_offsets(&reader, &name, partitions))
            .await
    }

    fn join(&self, topics: Vec<String>, events: GroupListener) -> Result<()> {
        if let Some((balance, slot_assignment)) =
            self.cluster.settings.balance.zip(self.slot_assignment.clone())
        {
            let serve = tokio::spawn(balance::serve(
                self.cluster.clone(),
                balance,
                slot_assignment,
                events,
            ));
            *self.background.lock() = Some(serve.abort_handle());
            return Ok(());
        }
        if topics.is_empty() {
            events(GroupEvent::Assigned(BTreeMap::new(), Arc::new(())));
        }
        self.cluster.member.context().listen(Some(events));
        subscribe(&self.cluster, &topics)?;
        if self.cluster.settings.pattern.is_some() {
            let watch = tokio::spawn(watch_pattern(self.cluster.clone(), topics));
            *self.background.lock() = Some(watch.abort_handle());
        }
        Ok(())
    }

    async fn leave(&self) -> Result<()> {
        self.background.lock().take().inspect(AbortHandle::abort);
        let member = &self.cluster.member;
        member.context().listen(None);
        if member.close_queue().is_ok() {
            while !member.closed() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        Ok(())
    }

    fn read(&self, mut feed: Feed) {
        if let Some(assignment) = &self.slot_assignment {
            assignment.meter(&mut feed);
        }
        self.fetcher.read(feed);
    }
}
