//! Stages files and commits them: the lake's implementation of
//! [`spi::two_phase`](crate::spi::two_phase).
//!
//! This file has [`Lake`], which all topics of a worker share. A record then passes through:
//!
//! - [`encode_operator`] and [`encoded_lines`]: encode it, while it can still be rejected.
//! - [`transaction`]: picks an open file for its line, once no retry can change the record.
//! - [`staged_file`] and [`upload`]: buffer, compress and upload that file under a hidden name.
//! - [`committer`]: commits and publishes the file, with the help of the parts below.
//!
//! The committer's parts are [`commit_entry`], which builds the ledger entry, [`ledger_writer`],
//! which appends it, [`watermarks`], which adds how far in time each partition is complete, and
//! [`columns`], which stores the columns of tables.

mod columns;
mod commit_entry;
mod committer;
pub(crate) mod encode_operator;
pub(crate) mod encoded_lines;
mod ledger_writer;
mod staged_file;
mod transaction;
mod upload;
mod watermarks;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::committer::LakeCommitter;
pub(super) use self::ledger_writer::LedgerWriter;
use self::upload::UploadPool;
use super::field_folders::hiding_field_folders;
use super::file_sinks::{FileSinkInfo, FileSinks};
use super::ledger::{FileRecord, Ledger, LedgerLayout, LedgerStores};
use crate::base::Result;
use crate::base::scheduler::{Outage, Scheduler};
use crate::spi::source::Source;
use crate::spi::two_phase::{
    CommitLogState, SinkCommitter, SinkTopic, TwoPhaseConnector, TwoPhaseContext, TwoPhaseSink,
    WriterInfo,
};
use crate::stores::OpenStore;
use crate::topology::{SpoutId, Topology};

/// Sees the files of a topic just before their commit, which may still fail.
pub(crate) type FileObserver = Box<dyn Fn(&str, &[FileRecord]) + Send + Sync>;

/// Connects a worker to the file sinks of its topology.
pub(crate) struct LakeConnector {
    file_sinks: FileSinks,
    open_store: OpenStore,
    /// Set by the test driver.
    pub file_observer: Option<FileObserver>,
}

impl LakeConnector {
    pub fn new(topology: &Topology, open_store: OpenStore) -> Box<Self> {
        let file_sinks = FileSinks::of(topology);
        let open_store = hiding_field_folders(open_store, &file_sinks);
        Box::new(Self { file_sinks, open_store, file_observer: None })
    }
}

#[async_trait]
impl TwoPhaseConnector for LakeConnector {
    async fn connect(
        self: Box<Self>,
        context: TwoPhaseContext,
    ) -> Result<Option<Arc<dyn TwoPhaseSink>>> {
        let Self { file_sinks, open_store, file_observer } = *self;
        let mut largest_part = 0;
        for url in &file_sinks.urls {
            let store = open_store(url)?;
            context.scheduler.retry_while_unavailable(url, || store.check()).await?;
            largest_part = largest_part.max(store.part_size());
        }

        // A replay has a ledger even without a file sink.
        let replay_url = context.replay.as_ref().map(|replay| &replay.url);
        let Some(home) = replay_url.or(file_sinks.ledger_url.as_ref()).cloned() else {
            return Ok(None);
        };
        Ok(Some(Arc::new(Lake {
            stores: LedgerStores { home, urls: file_sinks.urls.clone(), open: open_store },
            uploads: UploadPool::new(&context, largest_part),
            file_sinks,
            scheduler: context.scheduler,
            writer_info: context.writer_info,
            replay_name: context.replay.map(|replay| replay.name),
            ledger_segment: context.log_segment,
            file_observer,
        })))
    }
}

/// The file sinks of one worker.
pub(super) struct Lake {
    pub file_sinks: FileSinks,
    pub stores: LedgerStores,
    pub scheduler: Scheduler,
    uploads: UploadPool,
    writer_info: WriterInfo,
    /// Set if the worker runs a replay, which has ledgers and staging folders of its own.
    replay_name: Option<String>,
    /// How many ledger entries are archived at a time.
    ledger_segment: u64,
    file_observer: Option<FileObserver>,
}

impl Lake {
    /// Where this worker keeps the ledger and the staged files of a topic.
    pub fn layout(&self, topic: &str) -> LedgerLayout {
        let live = self.live_layout(topic);
        match &self.replay_name {
            Some(name) => live.replay(name),
            None => live,
        }
    }

    fn live_layout(&self, topic: &str) -> LedgerLayout {
        LedgerLayout::new(&self.file_sinks.topology, topic)
    }

    /// Reads a ledger to its end.
    pub async fn open_ledger(&self, layout: LedgerLayout) -> Result<Ledger> {
        Ledger::open(self.scheduler.clone(), self.stores.clone(), layout, self.ledger_segment).await
    }
}

#[async_trait]
impl TwoPhaseSink for Lake {
    fn commit_interval(&self) -> Option<Duration> {
        self.file_sinks.sinks.values().map(|sink| sink.spec.roll_age).min()
    }

    async fn open_topic(self: Arc<Self>, topic: SinkTopic) -> Result<Box<dyn SinkCommitter>> {
        let SinkTopic { name, spout, sources, node_names } = topic;
        let outage = Outage::new(format!("marking the complete folders of `{name}`"));
        let topic =
            LakeTopic { lake: self, name, spout, sources, success_marker_outage: outage.into() };
        Ok(Box::new(LakeCommitter::open(topic, node_names).await?))
    }

    async fn read_log(&self, topic: &str) -> Result<Box<dyn CommitLogState>> {
        let ledger = self.open_ledger(self.layout(topic)).await?;
        Ok(Box::new(ledger.state().clone()))
    }

    async fn read_live_log(&self, topic: &str) -> Result<Option<Box<dyn CommitLogState>>> {
        if self.file_sinks.ledger_url.is_none() {
            return Ok(None);
        }
        let ledger = self.open_ledger(self.live_layout(topic)).await?;
        Ok(Some(Box::new(ledger.state().clone())))
    }
}

/// One topic that a worker writes to files. Its committer and its followers each have a clone.
#[derive(Clone)]
pub(super) struct LakeTopic {
    pub lake: Arc<Lake>,
    pub name: Arc<str>,
    /// The spout that reads the topic.
    pub spout: SpoutId,
    /// The sources of all spouts, indexed by [`SpoutId`].
    pub sources: Vec<Arc<dyn Source>>,
    /// Reports that watermarks or `_SUCCESS` markers are delayed.
    success_marker_outage: Arc<Outage>,
}

impl LakeTopic {
    /// The sinks that get the topic's records and write `_SUCCESS`.
    pub fn success_marker_sinks(&self) -> impl Iterator<Item = &FileSinkInfo> {
        self.lake.file_sinks.success_marker_sinks_of(self.spout, &self.name).map(|(sink, _)| sink)
    }

    /// Whether any sink of the topic writes `_SUCCESS`.
    pub fn writes_success_markers(&self) -> bool {
        self.success_marker_sinks().next().is_some()
    }

    /// Unwraps the result of a step towards `_SUCCESS`. A failure only delays the markers, so it is
    /// reported as an outage, and counts as an empty result.
    pub fn or_try_later<T>(&self, result: Result<Vec<T>>) -> Vec<T> {
        match &result {
            Ok(_) => self.success_marker_outage.end(),
            Err(error) => self.success_marker_outage.note(error),
        }
        result.unwrap_or_default()
    }
}
