//! [`AdminContext`], through which the operator commands reach a topology's servers. It holds the
//! topology and its connections, and looks up what commands need about a topic: its spout, its first
//! and last offsets, its stored offsets (those committed outside the ledger, as in the consumer group)
//! and its ledger. Only a topology with a file sink has live ledgers.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::api::Context;
use crate::base::scheduler::Scheduler;
use crate::base::{Error, Result};
use crate::engine::resume::StoredOffsets;
use crate::engine::{WorkerOptions, WorkerProgress};
use crate::lake::ledger::{History, Ledger, LedgerLayout, LedgerStores};
use crate::spi::source::{Connection, LogPoint, Source};
use crate::stores::OpenStore;
use crate::topology::{SpoutId, Topology};

/// A topology with connections to its servers. The connections never join the consumer group, so a
/// command does not disturb running workers.
pub(crate) struct AdminContext {
    pub topology: Topology,
    pub options: WorkerOptions,
    /// The URL of `worker.storage`.
    pub storage: String,
    pub context: Context,
    pub scheduler: Scheduler,
    /// Each spout's connection, indexed by `SpoutId`.
    pub connections: Vec<Connection>,
    /// Opens the store at a URL.
    pub open: OpenStore,
    /// Where the worker of a replay reports its progress.
    pub progress: Arc<WorkerProgress>,
}

/// A topic's id, and the range of offsets that each of its partitions holds.
pub(super) struct TopicBounds {
    /// The id that the source reports. [`AdminContext::bounds`] replaces it with the id under which
    /// the ledger and the stored offsets know the topic.
    pub id: String,
    /// The first offset of each partition, indexed by partition.
    pub earliest: Vec<i64>,
    /// The offset after the last message of each partition, indexed by partition.
    pub latest: Vec<i64>,
}

impl AdminContext {
    /// Returns the `named` topics, after checking that the topology reads them. If none is named,
    /// returns every topic that the topology reads or has a ledger for, except repartition topics.
    pub(super) async fn topics(&self, named: &[String]) -> Result<BTreeSet<String>> {
        if !named.is_empty() {
            return named.iter().map(|topic| self.spout(topic).map(|_| topic.clone())).collect();
        }
        let mut topics = BTreeSet::new();
        for ((_, spout), connection) in self.topology.spouts.iter().zip(&self.connections) {
            match spout.connector.topics() {
                [] => topics.extend(connection.source.topics().await?),
                listed => topics.extend(listed.iter().cloned()),
            }
        }
        if let Some(url) = self.topology.ledger_url() {
            let folder = format!("{}/{}", LedgerLayout::LEDGERS, self.topology.name);
            let known = (self.open)(url)?.list(&folder).await?;
            topics.extend(known.into_iter().filter(|topic| self.spout(topic).is_ok()));
        }
        topics.retain(|topic| self.topology.repartition_through(topic).is_none());
        Ok(topics)
    }

    /// Returns [`topics`](Self::topics), followed by the repartition topics that those feed.
    pub(super) async fn topics_and_repartitions(&self, named: &[String]) -> Result<Vec<String>> {
        let mut topics = Vec::from_iter(self.topics(named).await?);
        for repartition in &self.topology.repartitions {
            let repartition_topic = self.topology.topic_of(repartition);
            let is_fed = topics.iter().any(|topic| self.topology.sends_to(topic, repartition));
            if (is_fed || named.is_empty())
                && !topics.iter().any(|topic| topic == repartition_topic)
            {
                topics.push(repartition_topic.to_owned());
            }
        }
        Ok(topics)
    }

    /// Returns the spout that reads a topic, or an error that lists the topology's topics.
    pub fn spout(&self, topic: &str) -> Result<SpoutId> {
        self.topology.reader_of(topic).ok_or_else(|| {
            let listed =
                self.topology.spouts.iter().flat_map(|(_, spout)| spout.connector.topics());
            let listed = Vec::from_iter(listed.map(|topic| format!("`{topic}`"))).join(", ");
            let listed =
                if listed.is_empty() { "the topics that match its pattern" } else { &listed };
            Error::settings(format!("the topology does not read `{topic}`; it reads {listed}"))
        })
    }

    pub(super) fn source(&self, topic: &str) -> Result<&Arc<dyn Source>> {
        Ok(&self.connections[self.spout(topic)?].source)
    }

    /// Whether the topic comes from a spout that the user wrote, and not from Kafka.
    pub(super) fn is_custom_spout(&self, topic: &str) -> bool {
        self.spout(topic).is_ok_and(|spout| self.topology.spouts[spout].1.connector.is_user_code())
    }

    /// Returns a topic's bounds without opening a custom spout. Returns `None` for a custom spout,
    /// and for a topic that does not exist.
    pub(super) async fn peek_bounds(&self, topic: &str) -> Result<Option<TopicBounds>> {
        if self.is_custom_spout(topic) { Ok(None) } else { self.describe(topic).await }
    }

    /// Returns a topic's bounds, for a command that reads or seeks by offset. Fails for a queue and
    /// for a topic that does not exist.
    pub(super) async fn bounds(&self, topic: &str) -> Result<TopicBounds> {
        self.require_offsets(topic)?;
        let mut bounds = self.open_bounds(topic).await?;
        let stored = self.stored_offsets(topic, bounds.partitions()).await?;
        let ledger = self.ledger(topic).await?;
        if let Some(identity) = stored.identify(ledger.as_ref().map(Ledger::state), &bounds.id) {
            bounds.id = identity.id;
        }
        Ok(bounds)
    }

    /// Returns a topic's bounds. Unlike [`peek_bounds`](Self::peek_bounds), this opens a custom
    /// spout.
    pub(super) async fn open_bounds(&self, topic: &str) -> Result<TopicBounds> {
        if self.is_custom_spout(topic) {
            self.source(topic)?.topics().await?;
        }
        let missing = || Error::fatal(format!("the topic `{topic}` does not exist"));
        self.describe(topic).await?.ok_or_else(missing)
    }

    /// Reads the offsets that are committed for a topic outside its ledger.
    pub(super) async fn stored_offsets(
        &self,
        topic: &str,
        partitions: i32,
    ) -> Result<StoredOffsets> {
        StoredOffsets::read(&**self.source(topic)?, &self.topology.name, topic, partitions).await
    }

    /// Fails if the topic is a queue, whose messages have no stable offsets.
    pub(super) fn require_offsets(&self, topic: &str) -> Result<()> {
        let (_, spout) = &self.topology.spouts[self.spout(topic)?];
        if !spout.has_positions {
            return Err(Error::settings(format!(
                "`{topic}` is a queue, so it has no offsets to seek to or replay"
            )));
        }
        Ok(())
    }

    /// Fails if the topic's spout cannot read committed messages again.
    pub(super) fn require_rereadable(&self, topic: &str) -> Result<()> {
        self.require_offsets(topic)?;
        match self.topology.spouts[self.spout(topic)?].1.connector.spout_options().forgets {
            false => Ok(()),
            true => Err(Error::settings(format!(
                "the spout `{topic}` cannot read committed messages again; send it that input again"
            ))),
        }
    }

    async fn describe(&self, topic: &str) -> Result<Option<TopicBounds>> {
        let source = self.source(topic)?;
        let Some(info) = source.describe(topic).await? else { return Ok(None) };
        let earliest = source.offsets(topic, info.partitions, LogPoint::Earliest).await?;
        let latest = source.offsets(topic, info.partitions, LogPoint::Latest).await?;
        Ok(Some(TopicBounds { id: info.id, earliest, latest }))
    }

    /// Returns the paths of a topic's live ledger.
    pub(super) fn layout(&self, topic: &str) -> LedgerLayout {
        LedgerLayout::new(&self.topology.name, topic)
    }

    /// Returns the URL of a topic's ledger. There is none without a file sink, or for a transient
    /// spout, which leaves nothing to resume from.
    fn ledger_url(&self, topic: &str) -> Option<&str> {
        self.topology
            .ledger_url()
            .filter(|_| !self.spout(topic).is_ok_and(|spout| self.topology.is_transient(spout)))
    }

    /// Returns a reader of all entries of a topic's ledger, or `None` if the topic has no ledger.
    pub(super) fn history(&self, topic: &str) -> Result<Option<History>> {
        let store = self.ledger_url(topic).map(|url| (self.open)(url)).transpose()?;
        Ok(store.map(|store| History::new(store, self.layout(topic))))
    }

    /// Opens a topic's live ledger for appending. Returns `None` if the topic has no ledger.
    pub(super) async fn ledger(&self, topic: &str) -> Result<Option<Ledger>> {
        match self.ledger_url(topic) {
            Some(_) => self.ledger_at(self.layout(topic)).await.map(Some),
            None => Ok(None),
        }
    }

    /// Opens the ledger with the given paths, which may be the ledger of a replay.
    pub(super) async fn ledger_at(&self, layout: LedgerLayout) -> Result<Ledger> {
        let stores = LedgerStores {
            home: self.home().to_owned(),
            urls: self.topology.file_urls(),
            open: self.open.clone(),
        };
        Ledger::open(self.scheduler.clone(), stores, layout, self.options.tuning.commit_log_segment)
            .await
    }

    /// Fails if a name is given and the topology has no such component.
    pub(super) fn check_component(&self, name: Option<&str>) -> Result<()> {
        let Some(name) = name.filter(|name| self.topology.find(name).is_none()) else {
            return Ok(());
        };
        let known =
            Vec::from_iter(self.topology.nodes.iter().map(|node| format!("`{}`", node.name)))
                .join(", ");
        Err(Error::settings(format!("the topology has no component `{name}`; it has {known}")))
    }

    /// The URL of the live ledgers, or `worker.storage` if there is no file sink. Replays of dead
    /// letters keep their ledgers there too.
    pub(super) fn home(&self) -> &str {
        self.topology.ledger_url().unwrap_or(&self.storage)
    }
}

impl TopicBounds {
    /// Returns the first offset of a partition, and the offset after its last message.
    pub fn of_partition(&self, topic: &str, partition: i32) -> Result<(i64, i64)> {
        let index = usize::try_from(partition).ok().filter(|&index| index < self.latest.len());
        index.map(|index| (self.earliest[index], self.latest[index])).ok_or_else(|| {
            let last = self.latest.len().saturating_sub(1);
            Error::settings(format!("`{topic}` has no partition {partition}; it has 0 to {last}"))
        })
    }

    /// Whether the topic has the id `topic_id`, and retention has not removed the offset.
    pub fn has_record(&self, topic_id: &str, (partition, offset): (i32, i64)) -> bool {
        let has_offset = |(earliest, latest)| (earliest..latest).contains(&offset);
        self.id == topic_id && self.of_partition("", partition).is_ok_and(has_offset)
    }

    pub fn partitions(&self) -> i32 {
        self.latest.len() as i32
    }
}
