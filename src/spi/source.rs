//! How the engine sees a partitioned log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::changelog::{Changelog, ChangelogId};
use crate::api::{Context, SpoutOptions};
use crate::base::{Error, Result};
use crate::spi::AnySink;
use crate::spi::feed::Feed;
use crate::spi::repartition::RepartitionLog;
use crate::stores::Store;
use crate::tuple::message::OwnedMessage;

/// A spout, as the builder keeps it.
pub struct SpoutSpec {
    pub(crate) start: Start,
    pub(crate) on_gap: OnGap,
    /// Whether a message has the same offset each time that it is read.
    pub(crate) has_positions: bool,
    pub(crate) connector: Arc<dyn Connector>,
}

/// Where to begin the first time that a topic is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    At(LogPoint),
    /// The group must have an offset already.
    Require,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogPoint {
    Earliest,
    Latest,
    /// The first message at or after this time, in milliseconds since the epoch.
    Time(i64),
}

/// What to do when retention has passed the position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnGap {
    Stop,
    Record,
}

/// What a spout's servers have to provide.
#[derive(Default)]
pub(crate) struct SourceRequirements {
    pub topology: String,
    pub dead_letter_topic: String,
    /// Whether the spout feeds bolts that keep their state in a changelog.
    pub has_changelog: bool,
    /// The dedups that the spout feeds, and whether the scope of each is global.
    pub dedups: Vec<(Arc<str>, bool)>,
    pub has_repartitions: bool,
    /// Whether its positions are worth nothing to another process.
    pub is_transient: bool,
    /// The bytes that may be read ahead.
    pub prefetch: usize,
}

impl SourceRequirements {
    /// Each group has its own, since plans are for one group's workers.
    pub fn slot_topic(&self, group: Option<&str>) -> String {
        format!("{}.slots", group.unwrap_or(&self.topology))
    }

    /// The compacted topic with the job log and the copy of the group's offsets. Its ending keeps
    /// every topology's `pattern` from reading it.
    pub fn offsets_topic(&self) -> String {
        format!("{}._offsets.changelog", self.topology)
    }

    /// The Kafka topics that keep the state of a source topic.
    pub fn changelog_topics(&self, topic: &str) -> Vec<String> {
        let state = self.has_changelog.then(|| ChangelogId::State { topic: topic.into() });
        let keys = self.dedups.iter().cloned().map(|(dedup, is_global)| match is_global {
            true => ChangelogId::GlobalKeys { dedup },
            false => ChangelogId::Keys { topic: topic.into(), dedup },
        });
        state.into_iter().chain(keys).map(|log| log.topic_name(&self.topology)).collect()
    }
}

#[async_trait]
pub(crate) trait Connector: Send + Sync {
    /// The topics that the settings name. A pattern names none.
    fn topics(&self) -> &[String];

    /// Whether this topic would be read.
    fn reads(&self, topic: &str) -> bool;

    /// The consumer group, if the settings name one.
    fn group(&self) -> Option<&str> {
        None
    }

    /// The most workers, if it balances by load. Two may then read one partition for a while,
    /// which only a ledger can bear.
    fn slots(&self) -> Option<u32> {
        None
    }

    /// What reads the topic of a repartition on the same servers, if they can have one.
    fn repartition(
        &self,
        _topology: &str,
        _name: &str,
        _partitions: i32,
    ) -> Option<Arc<dyn Connector>> {
        None
    }

    /// Whether it is the user's own code, which local mode and tests run as it is.
    fn is_user_code(&self) -> bool {
        false
    }

    fn spout_options(&self) -> SpoutOptions {
        SpoutOptions::default()
    }

    /// Makes clients, without waiting for a server.
    fn connect(&self, needs: SourceRequirements, host: ConnectContext) -> Result<Connection>;

    /// Checks the servers and changes nothing. Gives the partitions of each topic to read.
    async fn check(&self, needs: SourceRequirements) -> Result<BTreeMap<String, i32>>;

    /// The warning that `validate` prints if [`check`](Self::check) finds no topic to read.
    fn no_topics_warning(&self) -> Option<&'static str> {
        None
    }

    /// Sends messages, and makes their topics with so many partitions if they are missing.
    /// Tells `advance` of progress, and gives the count for each topic.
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

/// What `produce` sends through one spout.
pub(crate) struct InputMessages<'a> {
    /// By topic, the number of partitions that the messages name, or 0.
    pub topics: BTreeMap<Arc<str>, i32>,
    /// Each message with the index of its file.
    pub messages: Box<dyn Iterator<Item = Result<(i32, OwnedMessage)>> + Send + 'a>,
}

/// What a worker lends to a spout that has no servers to keep positions and state.
pub(crate) struct ConnectContext {
    pub context: Context,
    pub storage: Box<dyn FnOnce() -> Result<Arc<dyn Store>>>,
    /// Starts a task, which is cancelled when the future that awaits it is dropped.
    pub spawn: Spawn,
    /// Whether reading ends where the spout has nothing more for now.
    pub until_end: bool,
}

pub(crate) type Spawn = Arc<dyn Fn(BoxFuture<'static, ()>) -> BoxFuture<'static, ()> + Send + Sync>;

pub(crate) struct Connection {
    pub source: Arc<dyn Source>,
    pub changelog: Arc<dyn Changelog>,
    /// A sink of [`Rejection`](super::Rejection)s.
    pub dead_letters: Box<dyn AnySink>,
    /// Set if the spout reads a repartition.
    pub repartition: Option<Arc<dyn RepartitionLog>>,
}

pub(crate) const OPEN_END: i64 = i64::MAX;

/// Partitions by topic.
pub(crate) type Assignment = BTreeMap<String, BTreeSet<i32>>;

/// Is dropped when the worker has let go of what an event took from it.
pub(crate) type RevokeGuard = Arc<dyn Send + Sync>;

pub(crate) type GroupListener = Arc<dyn Fn(GroupEvent) + Send + Sync>;

pub(crate) enum GroupEvent {
    /// All that the worker holds from now on.
    Assigned(Assignment, RevokeGuard),
    /// The same, but others may be reading the rest already.
    Lost(Assignment),
    /// Commit what is settled now, and do not wait for files to fill.
    Publish,
    Planned(PlanStatus),
    Failed(Error),
}

/// The plan that a worker follows, where partitions are placed by load.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PlanStatus {
    pub number: u64,
    pub reason: String,
    /// The partitions that have a worker to themselves, as `TOPIC:PARTITION`.
    pub isolated: Vec<String>,
    /// How many the worker holds.
    pub slots: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TopicInfo {
    /// Tells a topic from an earlier one of the same name.
    pub id: String,
    pub partitions: i32,
}

/// Tells a topic from an earlier one of the same name, also across brokers that have no topic ids.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TopicIdentity {
    /// The id under which the topic was first read. Ledgers, dead letters and repartitions name the
    /// topic by it, so it stays even if it is all zeros.
    pub id: String,
    /// Where `id` is all zeros, the first real id that a broker has reported since.
    pub adopted_id: Option<String>,
}

impl TopicIdentity {
    pub fn new(id: &str) -> Self {
        Self { id: id.to_owned(), adopted_id: None }
    }

    /// Whether a topic that a broker reports with this id may be the same one.
    pub fn matches(&self, reported: &str) -> bool {
        let known = self.adopted_id.as_ref().unwrap_or(&self.id);
        known == reported || is_unknown(known) || is_unknown(reported)
    }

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

/// A position that the group has stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GroupOffset {
    pub offset: i64,
    pub metadata: String,
}

/// A log, and the group of workers that share it. Every call has a deadline.
#[async_trait]
pub(crate) trait Source: Send + Sync {
    /// The topics to read at present.
    async fn topics(&self) -> Result<Vec<String>>;

    async fn describe(&self, topic: &str) -> Result<Option<TopicInfo>>;

    /// The offset at `point` in each of the first `partitions` partitions. An end that is not
    /// known before it is reached is [`OPEN_END`].
    async fn offsets(&self, topic: &str, partitions: i32, point: LogPoint) -> Result<Vec<i64>>;

    /// The latest offsets, with all that waits behind an open transaction.
    async fn written_ends(&self, topic: &str, partitions: i32) -> Result<Vec<i64>> {
        self.offsets(topic, partitions, LogPoint::Latest).await
    }

    async fn committed(&self, topic: &str, partitions: i32) -> Result<Vec<Option<GroupOffset>>>;

    async fn commit(&self, topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()>;

    /// Commits as no member, which a group refuses unless it is empty.
    async fn reset(&self, topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        self.commit(topic, offsets).await
    }

    /// Keeps a copy of what was committed, where a group's offsets can expire or be deleted.
    async fn back_up(&self, _topic: &str, _offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        Ok(())
    }

    /// The newest copies that [`back_up`](Self::back_up) has kept, by partition.
    async fn backed_up(&self, _topic: &str) -> Result<BTreeMap<i32, GroupOffset>> {
        Ok(BTreeMap::new())
    }

    /// All entries of the log that tells which job has this topology's name, oldest first.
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

    /// The present by the servers' clock, in milliseconds since the epoch, once they have told it.
    fn server_time_ms(&self) -> Option<i64> {
        None
    }

    /// Whether joining would share the partitions with a worker that is there already.
    async fn has_other_worker(&self) -> Result<bool> {
        Ok(false)
    }

    /// How many consumers are in a group, by default the topology's own.
    async fn members(&self, _group: Option<&str>) -> Result<usize> {
        Ok(0)
    }

    /// As [`committed`](Self::committed), for another group.
    async fn committed_by(
        &self,
        _group: &str,
        _topic: &str,
        _partitions: i32,
    ) -> Result<Vec<Option<GroupOffset>>> {
        Err(Error::settings("this spout has no consumer groups; give offsets instead"))
    }

    fn join(&self, topics: Vec<String>, events: GroupListener) -> Result<()>;

    async fn leave(&self) -> Result<()>;

    /// Says that all feeds are closed, and what they read and is not committed never will be.
    async fn abandon(&self) {}

    /// For a source with an open end: whether all that it has at present is committed.
    fn is_caught_up(&self, _partition: i32) -> bool {
        false
    }

    /// The same for all that it has at present being read.
    fn has_nothing_new(&self, _partition: i32) -> bool {
        false
    }

    /// Reads into the feed until it is over.
    fn read(&self, feed: Feed);
}
