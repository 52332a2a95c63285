use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::api::Context;
use crate::base::scheduler::Scheduler;
use crate::base::{Error, Result};
use crate::engine::resume::StoredOffsets;
use crate::engine::{WorkerOptions, WorkerProgress};
use crate::lake::ledger::{History, Ledger, LedgerLayout, LedgerStores};
use crate::spi::source::{Connection, LogPoint, Source};
use crate::stores::OpenStore;
use crate::topology::{SpoutId, Topology};

/// A topology and the ways to its servers. Nothing in it has joined a group.
pub(crate) struct AdminContext {
    pub topology: Topology,
    pub options: WorkerOptions,
    /// The URL of `worker.storage`.
    pub storage: String,
    pub context: Context,
    pub scheduler: Scheduler,
    /// By spout.
    pub connections: Vec<Connection>,
    pub open: OpenStore,
    /// For a replay to report to.
    pub progress: Arc<WorkerProgress>,
}

/// What a source holds of a topic.
pub(super) struct TopicBounds {
    /// The id that the source reports. From [`AdminContext::log`], the one that ledgers know the topic by.
    pub id: String,
    /// By partition.
    pub earliest: Vec<i64>,
    pub latest: Vec<i64>,
}

/// Record times in milliseconds since the epoch, with both ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TimeRange {
    pub since: Option<i64>,
    pub until: Option<i64>,
}

impl TimeRange {
    pub fn is_all(self) -> bool {
        self == Self::default()
    }

    pub fn overlaps(self, (first, last): (i64, i64)) -> bool {
        self.since.is_none_or(|since| since <= last)
            && self.until.is_none_or(|until| first <= until)
    }
}

impl AdminContext {
    /// Those that are `named`, or else all that it reads or has a ledger for, but for repartitions.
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

    /// The same, and after them the repartitions that their records go through.
    pub(super) async fn topics_and_repartitions(&self, named: &[String]) -> Result<Vec<String>> {
        let mut topics = Vec::from_iter(self.topics(named).await?);
        for repartition in &self.topology.repartitions {
            let own = self.topology.topic_of(repartition);
            let is_fed = topics.iter().any(|topic| self.topology.sends_to(topic, repartition));
            if (is_fed || named.is_empty()) && !topics.iter().any(|topic| topic == own) {
                topics.push(own.to_owned());
            }
        }
        Ok(topics)
    }

    pub fn spout(&self, topic: &str) -> Result<SpoutId> {
        self.topology.reader_of(topic).ok_or_else(|| {
            let listed =
                self.topology.spouts.iter().flat_map(|(_, spout)| spout.connector.topics());
            let listed = Vec::from_iter(listed.map(|topic| format!("`{topic}`"))).join(", ");
            let listed = if listed.is_empty() { "those that match its pattern" } else { &listed };
            Error::settings(format!("the topology does not read `{topic}`; it reads {listed}"))
        })
    }

    pub(super) fn source(&self, topic: &str) -> Result<&Arc<dyn Source>> {
        Ok(&self.connections[self.spout(topic)?].source)
    }

    pub(super) fn is_custom_spout(&self, topic: &str) -> bool {
        self.spout(topic).is_ok_and(|spout| self.topology.spouts[spout].1.connector.is_user_code())
    }

    /// `None` for a topic that is gone, and for a spout of the user's own, which is not opened.
    pub(super) async fn peek_bounds(&self, topic: &str) -> Result<Option<TopicBounds>> {
        if self.is_custom_spout(topic) { Ok(None) } else { self.describe(topic).await }
    }

    /// For a command that needs the source, and offsets that keep their meaning.
    pub(super) async fn bounds(&self, topic: &str) -> Result<TopicBounds> {
        self.require_offsets(topic)?;
        let mut log = self.open_bounds(topic).await?;
        let stored = self.stored_offsets(topic, log.partitions()).await?;
        let ledger = self.ledger(topic).await?;
        if let Some(identity) = stored.identify(ledger.as_ref().map(Ledger::standing), &log.id) {
            log.id = identity.id;
        }
        Ok(log)
    }

    /// Unlike [`peek`](Self::peek), it opens a spout of the user's own.
    pub(super) async fn open_bounds(&self, topic: &str) -> Result<TopicBounds> {
        if self.is_custom_spout(topic) {
            self.source(topic)?.topics().await?;
        }
        let missing = || Error::fatal(format!("the topic `{topic}` does not exist"));
        self.describe(topic).await?.ok_or_else(missing)
    }

    pub(super) async fn stored_offsets(
        &self,
        topic: &str,
        partitions: i32,
    ) -> Result<StoredOffsets> {
        StoredOffsets::read(&**self.source(topic)?, &self.topology.name, topic, partitions).await
    }

    pub(super) fn require_offsets(&self, topic: &str) -> Result<()> {
        match self.topology.spouts[self.spout(topic)?].1.has_positions {
            true => Ok(()),
            false => Err(Error::settings(format!(
                "`{topic}` is a queue, so it has no positions to go to"
            ))),
        }
    }

    /// For a command that reads again what is committed.
    pub(super) fn require_rereadable(&self, topic: &str) -> Result<()> {
        self.require_offsets(topic)?;
        match self.topology.spouts[self.spout(topic)?].1.connector.spout_options().forgets {
            false => Ok(()),
            true => Err(Error::settings(format!(
                "the spout `{topic}` cannot read again what is committed; give it that input anew"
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

    pub(super) fn layout(&self, topic: &str) -> LedgerLayout {
        LedgerLayout::new(&self.topology.name, topic)
    }

    fn ledger_url(&self, topic: &str) -> Option<&str> {
        self.topology
            .ledger_url()
            .filter(|_| !self.spout(topic).is_ok_and(|spout| self.topology.is_transient(spout)))
    }

    /// `None` without a file sink.
    pub(super) fn history(&self, topic: &str) -> Result<Option<History>> {
        let store = self.ledger_url(topic).map(|url| (self.open)(url)).transpose()?;
        Ok(store.map(|store| History::new(store, self.layout(topic))))
    }

    pub(super) async fn ledger(&self, topic: &str) -> Result<Option<Ledger>> {
        match self.ledger_url(topic) {
            Some(_) => self.ledger_at(self.layout(topic)).await.map(Some),
            None => Ok(None),
        }
    }

    pub(super) async fn ledger_at(&self, layout: LedgerLayout) -> Result<Ledger> {
        let stores = LedgerStores {
            home: self.home().to_owned(),
            urls: self.topology.file_urls(),
            open: self.open.clone(),
        };
        Ledger::open(self.scheduler.clone(), stores, layout, self.options.tuning.ledger_segment)
            .await
    }

    pub(super) fn check_component(&self, name: Option<&str>) -> Result<()> {
        let Some(name) = name.filter(|name| self.topology.find(name).is_none()) else {
            return Ok(());
        };
        let known =
            Vec::from_iter(self.topology.nodes.iter().map(|node| format!("`{}`", node.name)))
                .join(", ");
        Err(Error::settings(format!("the topology has no component `{name}`; it has {known}")))
    }

    /// The URL under which replays of dead letters keep their ledgers.
    pub(super) fn home(&self) -> &str {
        self.topology.ledger_url().unwrap_or(&self.storage)
    }
}

impl TopicBounds {
    /// The earliest offset of a partition, and the one after its latest.
    pub fn bounds(&self, topic: &str, partition: i32) -> Result<(i64, i64)> {
        let index = usize::try_from(partition).ok().filter(|&index| index < self.latest.len());
        index.map(|index| (self.earliest[index], self.latest[index])).ok_or_else(|| {
            let last = self.latest.len().saturating_sub(1);
            Error::settings(format!("`{topic}` has no partition {partition}; it has 0 to {last}"))
        })
    }

    pub fn partitions(&self) -> i32 {
        self.latest.len() as i32
    }
}
