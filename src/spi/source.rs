//! The traits of a spout's connector, through which the engine reads any partitioned log.
//!
//! A [`Connector`] holds a spout's settings. Connecting it returns a [`Connection`], whose
//! [`Source`] reads partitions, commits offsets and takes part in a consumer group. The model is
//! Kafka's. The adapter for users' spouts and local mode implement the same traits, and a replay
//! implements `Source`. The commands in `ops` call them too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::changelog::{Changelog, ChangelogId};
use crate::api::{Context, SpoutOptions};
use crate::base::TopicSet;
use crate::base::server_watch::ClientId;
use crate::base::{Error, Result};
use crate::spi::AnySink;
use crate::spi::feed::Feed;
use crate::spi::repartition::RepartitionLog;
use crate::stores::Store;
use crate::tuple::message::OwnedMessage;

/// A spout as the topology stores it.
pub struct SpoutSpec {
    pub(crate) start: Start,
    pub(crate) on_gap: OnGap,
    /// Whether a message has the same offset each time that it is read.
    pub(crate) has_positions: bool,
    pub(crate) connector: Arc<dyn Connector>,
}

/// Where to start reading a topic that has no committed offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    At(LogPoint),
    /// Refuse to start: the consumer group must have offsets already.
    Require,
}

/// A point in a partition that the source can resolve to an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogPoint {
    Earliest,
    Latest,
    /// The first message at or after this time, in milliseconds since the epoch.
    Time(i64),
}

/// What to do when retention has removed messages that were never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnGap {
    /// Fail with a fatal error, so that a person can decide.
    Stop,
    /// Record the missing offsets as a gap, and continue after them.
    Record,
}

/// What a topology needs from a spout's servers, such as internal topics.
#[derive(Default)]
pub(crate) struct SourceRequirements {
    /// The name of the topology.
    pub topology: String,
    pub dead_letter_topic: String,
    /// Whether the spout feeds bolts that keep their state in a changelog.
    pub has_changelog: bool,
    /// The dedups that the spout feeds.
    pub dedups: Vec<RequiredDedup>,
    pub has_repartitions: bool,
    /// Whether the spout's offsets are useless to another process, and so need not be stored.
    pub is_transient: bool,
    /// How many bytes the source may fetch ahead.
    pub prefetch: usize,
}

/// A dedup whose keys a spout's servers must store.
#[derive(Clone)]
pub(crate) struct RequiredDedup {
    pub name: Arc<str>,
    pub is_global: bool,
    pub topics: TopicSet,
}

impl SourceRequirements {
    /// Returns the topic through which workers balance partitions by load. Each consumer group has
    /// its own, because a plan covers the workers of one group.
    pub fn slot_topic(&self, group: Option<&str>) -> String {
        format!("{}.slots", group.unwrap_or(&self.topology))
    }

    /// Returns the compacted topic that holds the job log and a backup of the committed offsets.
    /// The name ends in `.changelog`, so that no topology's `pattern` subscribes to the topic.
    pub fn offsets_topic(&self) -> String {
        format!("{}._offsets.changelog", self.topology)
    }

    /// Returns the Kafka topics that hold the state and the dedup keys of a source topic.
    pub fn changelog_topics(&self, topic: &str) -> Vec<String> {
        let state = self.has_changelog.then(|| ChangelogId::State { topic: topic.into() });
        let dedups = self.dedups.iter().filter(|dedup| dedup.topics.contains(topic));
        let keys = dedups.map(|RequiredDedup { name, is_global, .. }| match is_global {
            true => ChangelogId::GlobalKeys { dedup: name.clone() },
            false => ChangelogId::Keys { topic: topic.into(), dedup: name.clone() },
        });
        state.into_iter().chain(keys).map(|log| log.topic_name(&self.topology)).collect()
    }
}

/// A spout's settings, before any connection is made.
#[async_trait]
pub(crate) trait Connector: Send + Sync {
    /// Returns the topics that the settings list. The list is empty if they give a pattern.
    fn topics(&self) -> &[String];

    /// Returns whether the spout would read this topic.
    fn reads(&self, topic: &str) -> bool;

    /// Returns whether the spout depends on `client`. The worker's status attributes that client's
    /// outages to the spout.
    fn uses(&self, _client: &ClientId) -> bool {
        false
    }

    /// Returns the consumer group, if the settings name one.
    fn group(&self) -> Option<&str> {
        None
    }

    /// Returns the most workers that can take part, if partitions are balanced by load. Two workers
    /// may then read one partition for a while, which is safe only with a commit log.
    fn slots(&self) -> Option<u32> {
        None
    }

    /// Returns a connector for the topic of the repartition `name` on the same servers, or `None`
    /// if those servers cannot host one.
    fn repartition(
        &self,
        _topology: &str,
        _name: &str,
        _partitions: i32,
    ) -> Option<Arc<dyn Connector>> {
        None
    }

    /// Returns whether the spout is a [`Spout`](crate::Spout) or a
    /// [`QueueSpout`](crate::QueueSpout) rather than a broker's client. Local mode and tests run
    /// such a spout unchanged.
    fn is_user_code(&self) -> bool {
        false
    }

    fn spout_options(&self) -> SpoutOptions {
        SpoutOptions::default()
    }

    /// Creates the clients, without waiting for a server.
    fn connect(&self, needs: SourceRequirements, host: ConnectContext) -> Result<Connection>;

    /// Checks the servers without changing anything. Returns the partition count of each topic that
    /// would be read.
    async fn check(&self, needs: SourceRequirements) -> Result<BTreeMap<String, i32>>;

    /// The warning that `validate` prints if [`check`](Self::check) finds no topic to read.
    fn no_topics_warning(&self) -> Option<&'static str> {
        None
    }

    /// Sends messages for the `produce` command, and creates missing topics with `partitions`
    /// partitions. Calls `advance` to report progress. Returns how many messages went to each
    /// topic.
    async fn produce(
        &self,
        _needs: SourceRequirements,
        _input: InputMessages<'_>,
        _partitions: i32,
        _advance: &(dyn Fn(u64) + Sync),
    ) -> Result<BTreeMap<String, u64>> {
        Err(Error::settings("this spout has no topic to send to"))
    }
}

/// The messages that the `produce` command sends through one spout.
pub(crate) struct InputMessages<'a> {
    /// For each topic, how many partitions the messages require, or 0 if they name no partition.
    pub topics: BTreeMap<Arc<str>, i32>,
    /// Each message, with the index of the file that it came from.
    pub messages: Box<dyn Iterator<Item = Result<(i32, OwnedMessage)>> + Send + 'a>,
}

/// What the worker provides to a connector that has no servers for storing offsets and state.
pub(crate) struct ConnectContext {
    pub context: Context,
    /// Opens the store at `worker.storage`.
    pub storage: Box<dyn FnOnce() -> Result<Arc<dyn Store>>>,
    /// Starts a task on the worker's scheduler.
    pub spawn: Spawn,
    /// Whether reading ends as soon as the spout has no more messages.
    pub until_end: bool,
}

/// Starts a task, and returns a future that waits for it. Dropping that future cancels the task.
pub(crate) type Spawn = Arc<dyn Fn(BoxFuture<'static, ()>) -> BoxFuture<'static, ()> + Send + Sync>;

/// The clients of a connected spout.
pub(crate) struct Connection {
    pub source: Arc<dyn Source>,
    pub changelog: Arc<dyn Changelog>,
    /// A sink of [`Rejection`](super::Rejection)s.
    pub dead_letters: Box<dyn AnySink>,
    /// Set if the spout reads a repartition.
    pub repartition: Option<Arc<dyn RepartitionLog>>,
}

/// The end offset of a partition whose end is not known until it is reached.
pub(crate) const OPEN_END: i64 = i64::MAX;

/// The partitions that a worker holds, by topic.
pub(crate) type Assignment = BTreeMap<String, BTreeSet<i32>>;

/// Delays a rebalance. The worker drops the last clone once it has released the partitions that
/// were revoked.
pub(crate) type RevokeGuard = Arc<dyn Send + Sync>;

/// Receives the events of the consumer group.
pub(crate) type GroupListener = Arc<dyn Fn(GroupEvent) + Send + Sync>;

/// What a source reports about the worker's membership in the consumer group.
pub(crate) enum GroupEvent {
    /// The worker holds exactly these partitions from now on, and must release all others.
    Assigned(Assignment, RevokeGuard),
    /// The worker keeps only these partitions, and other workers may be reading the rest already.
    Lost(Assignment),
    /// The worker should commit what is settled at once, without waiting for files to fill.
    Publish,
    /// The worker follows a new plan for balancing by load.
    Planned(PlanStatus),
    Failed(Error),
}

/// The plan that a worker follows when partitions are balanced by load.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PlanStatus {
    pub number: u64,
    pub reason: String,
    /// The partitions that have a worker to themselves, as `TOPIC:PARTITION`.
    pub isolated: Vec<String>,
    /// How many of the plan's slots the worker holds. The plan maps each partition to a slot, and
    /// the consumer group assigns the slots to workers.
    pub slots: usize,
}

/// What the source reports about a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TopicInfo {
    /// Distinguishes the topic from a deleted topic with the same name.
    pub id: String,
    pub partitions: i32,
}

/// The stored identity of a topic. It detects a topic that was deleted and created again, and
/// tolerates brokers that have no topic ids.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TopicIdentity {
    /// The id under which the topic was first read. Commit logs, dead letters and repartitions
    /// refer to the topic by this id, so it never changes, even if it is all zeros.
    pub id: String,
    /// If `id` is all zeros, the first real id that a broker has reported since.
    pub adopted_id: Option<String>,
}

impl TopicIdentity {
    pub fn new(id: &str) -> Self {
        Self { id: id.to_owned(), adopted_id: None }
    }

    /// Returns whether a topic that a broker reports with this id may be the same topic.
    pub fn matches(&self, reported: &str) -> bool {
        let known = self.adopted_id.as_ref().unwrap_or(&self.id);
        known == reported || is_unknown(known) || is_unknown(reported)
    }

    /// Remembers the first real id that a broker reports for a topic that had none.
    pub fn adopt(&mut self, reported: &str) {
        if is_unknown(&self.id) && !is_unknown(reported) {
            self.adopted_id.get_or_insert_with(|| reported.to_owned());
        }
    }
}

/// Kafka before 2.8 and older Redpandas report an id of all zeros.
fn is_unknown(topic_id: &str) -> bool {
    topic_id.bytes().all(|digit| digit == b'0')
}

/// An offset that is committed in the consumer group, with its metadata.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GroupOffset {
    pub offset: i64,
    pub metadata: String,
}

/// The first message of a partition at or after some offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FirstMessage {
    /// The message's timestamp, in milliseconds since the epoch.
    At(i64),
    /// There is no message, although there may be offsets, such as those of transaction markers.
    None,
}

/// A partitioned log, and the consumer group of the workers that share it. Every call has a
/// deadline.
#[async_trait]
pub(crate) trait Source: Send + Sync {
    /// Returns the topics to read at present.
    async fn topics(&self) -> Result<Vec<String>>;

    /// Returns a topic's id and partition count, or `None` if the topic does not exist.
    async fn describe(&self, topic: &str) -> Result<Option<TopicInfo>>;

    /// Returns the offset at `point` in each of the first `partitions` partitions. An end that is
    /// not known until it is reached is [`OPEN_END`].
    async fn offsets(&self, topic: &str, partitions: i32, point: LogPoint) -> Result<Vec<i64>>;

    /// Returns the end offsets, including messages that an open transaction still hides from
    /// consumers.
    async fn written_ends(&self, topic: &str, partitions: i32) -> Result<Vec<i64>> {
        self.offsets(topic, partitions, LogPoint::Latest).await
    }

    /// Returns the partition count of each topic to read. A source whose partitions are not shared
    /// between workers returns nothing.
    async fn partition_counts(&self) -> Result<BTreeMap<String, i32>> {
        Ok(BTreeMap::new())
    }

    /// Finds the first message from each of these offsets, by partition, without disturbing any
    /// feed. The result leaves out the partitions for which that takes too long.
    async fn first_messages(
        &self,
        _topic: &str,
        _offsets: BTreeMap<i32, i64>,
    ) -> Result<BTreeMap<i32, FirstMessage>> {
        Ok(BTreeMap::new())
    }

    /// Returns the consumer group's committed offset for each of the first `partitions` partitions.
    async fn committed(&self, topic: &str, partitions: i32) -> Result<Vec<Option<GroupOffset>>>;

    /// Like [`committed`](Self::committed), for the status. The call does not wait for a rebalance,
    /// and so may overtake this worker's own commits.
    async fn observe_committed(
        &self,
        topic: &str,
        partitions: i32,
    ) -> Result<Vec<Option<GroupOffset>>> {
        self.committed(topic, partitions).await
    }

    /// Commits offsets to the consumer group as one of its members.
    async fn commit(&self, topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()>;

    /// Commits offsets without being a member. The consumer group refuses this unless it is empty.
    async fn reset(&self, topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        self.commit(topic, offsets).await
    }

    /// Stores a backup of committed offsets, for sources whose offsets can expire or be deleted.
    async fn back_up(&self, _topic: &str, _offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        Ok(())
    }

    /// Returns the latest offsets that [`back_up`](Self::back_up) has stored, by partition.
    async fn backed_up(&self, _topic: &str) -> Result<BTreeMap<i32, GroupOffset>> {
        Ok(BTreeMap::new())
    }

    /// Returns all entries of the job log, oldest first. That log records which job owns this
    /// topology's name.
    async fn job_log(&self) -> Result<Vec<Bytes>> {
        Ok(Vec::new())
    }

    async fn append_to_job_log(&self, _entry: Bytes) -> Result<()> {
        Ok(())
    }

    /// Appends messages to a topic in order, each to its own partition.
    async fn append(&self, _topic: &str, _messages: Vec<OwnedMessage>) -> Result<()> {
        Ok(())
    }

    /// Deletes the messages below these offsets, by partition.
    async fn trim(&self, _topic: &str, _before: BTreeMap<i32, i64>) -> Result<()> {
        Ok(())
    }

    /// Returns the current time by the servers' clock, in milliseconds since the epoch, once they
    /// have reported it.
    fn server_time_ms(&self) -> Option<i64> {
        None
    }

    /// Returns whether another worker is already in the consumer group.
    async fn has_other_worker(&self) -> Result<bool> {
        Ok(false)
    }

    /// Returns how many consumers are in a consumer group. `None` means the topology's own group.
    async fn members(&self, _group: Option<&str>) -> Result<usize> {
        Ok(0)
    }

    /// Returns the committed offsets of another consumer group.
    async fn committed_by(
        &self,
        _group: &str,
        _topic: &str,
        _partitions: i32,
    ) -> Result<Vec<Option<GroupOffset>>> {
        Err(Error::settings("this spout has no consumer groups; give offsets instead"))
    }

    /// Joins the consumer group and subscribes to `topics`. Assignments are reported to `events`.
    fn join(&self, topics: Vec<String>, events: GroupListener) -> Result<()>;

    /// Leaves the consumer group.
    async fn leave(&self) -> Result<()>;

    /// Tells the source that all feeds are closed, and that messages which were read but not
    /// committed never will be.
    async fn abandon(&self) {}

    /// For a source with an open end, returns whether all messages that it has at present are
    /// committed.
    fn is_caught_up(&self, _partition: i32) -> bool {
        false
    }

    /// For a source with an open end, returns whether all messages that it has at present have been
    /// read.
    fn has_nothing_new(&self, _partition: i32) -> bool {
        false
    }

    /// Starts reading one partition into `feed`, and continues in the background until the feed is
    /// over.
    fn read(&self, feed: Feed);
}
