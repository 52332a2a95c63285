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

use super::balance::Share;
use super::cluster::{Cluster, DEADLINE, Detached};
use super::fetch::Fetcher;
use super::offsets_topic::OffsetsTopic;
use super::{balance, native};
use crate::base::Result;
use crate::spi::feed::Feed;
use crate::spi::source::{GroupEvent, GroupListener, GroupOffset, LogPoint, Source, TopicInfo};
use crate::tuple::message::OwnedMessage;

/// How often a pattern is matched against the topics anew.
const PATTERN_REFRESH: Duration = Duration::from_secs(5);

pub(super) struct KafkaSource {
    cluster: Arc<Cluster>,
    fetcher: Fetcher,
    offsets_topic: OffsetsTopic,
    /// It watches the pattern, or balances by load.
    background: Mutex<Option<AbortHandle>>,
    share: Option<Arc<Share>>,
    uncommitted: OnceLock<Result<Detached<BaseConsumer>>>,
}

impl KafkaSource {
    pub fn new(cluster: Arc<Cluster>, offsets_topic: OffsetsTopic) -> Result<Self> {
        Ok(Self {
            offsets_topic,
            fetcher: Fetcher::start(&cluster)?,
            share: cluster.settings.balance.map(|_| Arc::new(Share::new(cluster.settings.clone()))),
            cluster,
            background: Mutex::default(),
            uncommitted: OnceLock::new(),
        })
    }

    /// -1 where a time is past the end.
    async fn look_up(&self, topic: &str, partitions: i32, target: Offset) -> Result<Vec<i64>> {
        let name = topic.to_owned();
        let what = format!("finding offsets of the Kafka topic `{topic}`");
        self.cluster.ask(&what, move |member| find_offsets(member, &name, partitions, target)).await
    }
}

fn find_offsets(
    consumer: &BaseConsumer<impl ConsumerContext>,
    topic: &str,
    partitions: i32,
    target: Offset,
) -> KafkaResult<Vec<i64>> {
    let found = consumer.offsets_for_times(list(topic, partitions, target)?, DEADLINE)?;
    each(&found, topic, partitions, |element| match (element.offset(), target) {
        (Offset::Offset(offset), _) => Ok(offset),
        (Offset::End, Offset::Offset(_)) => Ok(-1),
        _ => Err(KafkaError::OffsetFetch(Code::LeaderNotAvailable)),
    })
}

fn list(topic: &str, partitions: i32, offset: Offset) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    (0..partitions)
        .try_for_each(|partition| list.add_partition_offset(topic, partition, offset))?;
    Ok(list)
}

/// Reads an answer in the order of the partitions, any of which may have failed alone.
fn each<T>(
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
    each(&consumer.committed_offsets(asked, DEADLINE)?, topic, partitions, |element| {
        let Offset::Offset(offset) = element.offset() else { return Ok(None) };
        Ok(Some(GroupOffset { offset, metadata: element.metadata().to_owned() }))
    })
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
                // The ends come first, so that nothing sent in between is passed over.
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
        let consumer = self.uncommitted.get_or_init(|| self.cluster.uncommitted_reader());
        let consumer = Arc::clone(consumer.as_ref().map_err(Clone::clone)?);
        let name = topic.to_owned();
        let find = move || {
            // Its errors and logs would pile up.
            while consumer.poll(Duration::ZERO).is_some() {}
            find_offsets(&consumer, &name, partitions, Offset::End)
        };
        self.cluster
            .blocking(
                &format!("finding the ends of the Kafka topic `{topic}`"),
                DEADLINE * 3 / 2,
                find,
            )
            .await
    }

    async fn committed(&self, topic: &str, partitions: i32) -> Result<Vec<Option<GroupOffset>>> {
        if partitions == 0 {
            return Ok(Vec::new());
        }
        let name = topic.to_owned();
        self.cluster
            .ask("reading the Kafka group's offsets", move |member| {
                read_offsets(member, &name, partitions)
            })
            .await
    }

    async fn commit(&self, topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        let name = topic.to_owned();
        let share = self.share.clone();
        self.cluster
            .ask("committing to the Kafka group", move |member| {
                let is_own = |&partition| match &share {
                    Some(share) => share.may_commit(&name, partition),
                    None => member.context().may_commit(&name, partition),
                };
                if !offsets.keys().all(is_own) {
                    return Err(KafkaError::ConsumerCommit(Code::AssignmentLost));
                }
                write_offsets(member, &name, offsets).inspect(|()| member.context().end_outage())
            })
            .await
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

    /// A static member takes the place of the one with its id.
    async fn has_other_worker(&self) -> Result<bool> {
        let is_static = self.cluster.settings.properties.contains_key("group.instance.id");
        Ok(!is_static && self.members(None).await? > 0)
    }

    async fn members(&self, group: Option<&str>) -> Result<usize> {
        let Cluster { settings, needs, .. } = &*self.cluster;
        let group = group.or(settings.group.as_deref()).unwrap_or(&needs.topology).to_owned();
        let what = format!("describing the Kafka group `{group}`");
        self.cluster.ask(&what, move |member| native::count_members(member, &group, DEADLINE)).await
    }

    async fn committed_by(
        &self,
        group: &str,
        topic: &str,
        partitions: i32,
    ) -> Result<Vec<Option<GroupOffset>>> {
        let reader = self.cluster.onlooker(group)?;
        let name = topic.to_owned();
        let what = format!("reading the offsets of the Kafka group `{group}`");
        self.cluster
            .blocking(&what, 2 * DEADLINE, move || read_offsets(&reader, &name, partitions))
            .await
    }

    fn join(&self, topics: Vec<String>, events: GroupListener) -> Result<()> {
        if let Some((balance, share)) = self.cluster.settings.balance.zip(self.share.clone()) {
            let serve = tokio::spawn(balance::serve(self.cluster.clone(), balance, share, events));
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
        self.share.iter().for_each(|share| share.meter(&mut feed));
        self.fetcher.read(feed);
    }
}
