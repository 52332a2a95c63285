//! The traits of a sink with two-phase commit, whose output becomes visible exactly once. The
//! engine's topic coordinator calls them, and the lake implements them for the file sink.
//!
//! A record is *settled* once no retry can change it and its changes to state are durable. To
//! *fence* a writer is to make its later commits fail.
//!
//! A two-phase sink keeps a **commit log** for each topic (the lake's is its ledger). One entry of
//! that log commits staged output together with the offsets that it came from, so the log, and not
//! the consumer group, decides where a partition resumes. For each topic the engine goes through:
//!
//! 1. **Open.** [`TwoPhaseSink::open_topic`] reads the commit log, and returns a [`SinkCommitter`].
//! 2. **Claim.** [`SinkCommitter::claim`] fences the earlier writers of the worker's partitions.
//! 3. **Recover.** [`SinkCommitter::recover`] finishes what they committed, and discards the rest.
//! 4. **Stage.** [`SinkTransaction::stage`] writes settled records where no reader sees them.
//! 5. **Pre-commit.** [`SinkTransaction::close`] and [`SinkCommitter::pre_commit`] make them durable.
//! 6. **Commit.** [`SinkCommitter::commit`] appends to the log, and [`SinkCommitter::publish`] makes
//!    the output visible. Only then does the engine commit the offsets to the consumer group.
//!
//! Steps 4 to 6 repeat, and a rebalance goes back to step 2. After an `unavailable` error the engine
//! drops the committer and its transactions, and begins again at step 1.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::source::{Source, TopicIdentity};
use crate::base::Result;
use crate::base::scheduler::Scheduler;
use crate::tracking::{NodeId, OffsetAccount, Position};
use crate::tuple::batch::Batch;

/// Creates the [`TwoPhaseSink`] of a worker. Whoever assembles the worker supplies the connector.
#[async_trait]
pub(crate) trait TwoPhaseConnector: Send {
    /// Checks the sink's servers, and waits out their outages. Returns `None` if the worker needs no
    /// commit log, and so commits to the consumer group alone.
    async fn connect(
        self: Box<Self>,
        context: TwoPhaseContext,
    ) -> Result<Option<Arc<dyn TwoPhaseSink>>>;
}

/// All two-phase sinks of one worker. They share one commit log for each topic.
#[async_trait]
pub(crate) trait TwoPhaseSink: Send + Sync {
    /// How long a staged record may wait for its commit. If the sinks' settings differ, this is the
    /// shortest of their limits. `None` if there is only a commit log, as in a replay into other
    /// kinds of sinks.
    fn commit_interval(&self) -> Option<Duration>;

    /// Reads a topic's commit log to its end, in order to write to it.
    async fn open_topic(self: Arc<Self>, topic: SinkTopic) -> Result<Box<dyn SinkCommitter>>;

    /// Reads the commit log that this worker writes for a topic.
    async fn read_log(&self, topic: &str) -> Result<Box<dyn CommitLogState>>;

    /// Reads the commit log of the live topology, even if this worker runs a replay. Returns `None`
    /// if the live topology keeps none.
    async fn read_live_log(&self, topic: &str) -> Result<Option<Box<dyn CommitLogState>>>;
}

/// Writes the commit log of one topic.
#[async_trait]
pub(crate) trait SinkCommitter: Send + Sync {
    /// The URL under which the commit log lives.
    fn url(&self) -> &str;

    /// The state after the entries that this committer has read or written.
    fn state(&self) -> &dyn CommitLogState;

    /// Reads the entries that other writers have appended.
    async fn catch_up(&mut self) -> Result<()>;

    /// Fails if another topology has already written this topic to the same destination. Called only
    /// for a topic that this topology has never read.
    async fn check_first_read(&self, topic: &TopicIdentity) -> Result<()>;

    /// Takes over offsets that were committed without this log. `select` picks them from the latest
    /// state, and is called again whenever another writer appends first.
    async fn adopt(&mut self, topic_id: &str, select: &SelectPositions<'_>) -> Result<()>;

    /// Becomes the only writer that may commit `partitions`. `starts` apply to the partitions that
    /// the log does not know yet.
    async fn claim(
        &mut self,
        topic: TopicIdentity,
        partitions: &BTreeSet<i32>,
        starts: BTreeMap<i32, Position>,
    ) -> Result<SinkClaim>;

    /// Publishes what earlier writers have committed, and deletes what fenced writers have staged.
    /// Called after each claim.
    async fn recover(&mut self) -> Result<()>;

    /// Commits past offsets that retention removed before they were read.
    async fn record_gap(&mut self, partition: i32, offsets: Range<i64>) -> Result<()>;

    /// Makes durable whatever the output needs besides itself, such as a table's new columns.
    async fn pre_commit(&mut self, output: &Committable) -> Result<()>;

    /// Commits the output and its offsets in one atomic step. Fails if this writer was fenced.
    async fn commit(
        &mut self,
        output: &Committable,
        partitions: &BTreeMap<i32, PartitionAdvance>,
    ) -> Result<CommitReceipt>;

    /// Makes committed output visible. If the worker dies first, the next writer does it in
    /// [`recover`](Self::recover).
    async fn publish(&self, output: &Committable) -> Result<Vec<PublishedOutput>>;

    /// Does the sink's own work that follows from the log, such as marking output as complete.
    /// Called after each commit, and at intervals while the topic is idle. `claimed` has the
    /// partitions that this writer still reads.
    async fn maintain(&mut self, claimed: &BTreeSet<i32>) -> Result<()>;

    /// The longest time that may pass between two calls of [`maintain`](Self::maintain).
    fn maintenance_interval(&self) -> Option<Duration>;

    /// Compacts the old part of the log. Called after each commit. A failure is only logged.
    async fn trim(&mut self);

    /// Deletes what fenced writers have staged. Called when the worker gives up its last partition
    /// of the topic. A failure is only logged.
    async fn clean_up(&mut self);
}

/// The output of one topic between two commits. Dropping a transaction aborts it.
#[async_trait]
pub(crate) trait SinkTransaction: Send {
    /// Shows the batches of one partition that are staged next. No commit can come between them.
    fn announce(&mut self, partition: i32, batches: &[(NodeId, Batch)]);

    /// Writes an announced batch, which the encoder of the sink at `node` has emitted.
    async fn stage(
        &mut self,
        node: NodeId,
        batch: &Batch,
        timer: &mut dyn CommitTimer,
    ) -> Result<()>;

    /// Whether the transaction has to be committed before it takes more records.
    fn is_full(&self) -> bool;

    /// The bytes that the transaction buffers.
    fn memory(&self) -> usize;

    /// Writes out buffers to free memory, where that is worth it.
    async fn spill(&mut self) -> Result<()>;

    /// Begins the same writer's next transaction, which fills while this one is committed.
    fn begin_next(&self) -> Box<dyn SinkTransaction>;

    /// Makes all staged output durable, though not visible.
    async fn close(self: Box<Self>) -> Result<Committable>;
}

/// Lets a transaction tell the engine when it has to be committed.
pub(crate) trait CommitTimer: Send {
    /// Asks for a commit no later than `age` from now. The engine may commit sooner.
    fn commit_within(&mut self, age: Duration);
}

/// What a topic's commit log says about where to resume.
pub(crate) trait CommitLogState: Send + Sync {
    /// The topic that the offsets belong to. `None` while the log is empty.
    fn topic(&self) -> Option<TopicIdentity>;

    /// The committed offset and checkpoint of each partition.
    fn positions(&self) -> &BTreeMap<i32, Position>;

    /// Says why the log under `url` may lack an offset that was committed with it, and how to fix
    /// that. The text continues the sentence "TOPIC:PARTITION is committed up to OFFSET, but".
    fn explain_missing_offset(&self, url: &str) -> String;
}

/// Picks the offsets for [`SinkCommitter::adopt`].
pub(crate) type SelectPositions<'a> =
    dyn Fn(&dyn CommitLogState) -> BTreeMap<i32, Position> + Sync + 'a;

/// What a worker lends to its two-phase sink.
pub(crate) struct TwoPhaseContext {
    pub scheduler: Scheduler,
    pub writer_info: WriterInfo,
    /// Set if the worker runs a replay.
    pub replay: Option<ReplayLog>,
    /// The bytes that the sink may use for writes in flight, besides its transactions' buffers.
    pub write_memory: usize,
    pub active_topics: Arc<ActiveTopics>,
    /// How many entries of a commit log are compacted at a time.
    pub log_segment: u64,
}

/// Where a replay keeps its own commit log, apart from that of the live topology.
pub(crate) struct ReplayLog {
    pub name: String,
    pub url: String,
}

/// Counts the topics that a worker is reading, which share its memory.
#[derive(Default)]
pub(crate) struct ActiveTopics(AtomicUsize);

impl ActiveTopics {
    /// Returns at least 1, so that the count can be divided by.
    pub fn count(&self) -> usize {
        self.0.load(Relaxed).max(1)
    }

    pub fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub fn remove(&self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// The topic that a [`SinkCommitter`] is opened for.
pub(crate) struct SinkTopic {
    pub name: Arc<str>,
    /// The index of the spout that reads the topic.
    pub spout: usize,
    /// The source of each of the topology's spouts.
    pub sources: Vec<Arc<dyn Source>>,
    /// The name of each node that an [`OffsetAccount`] may mention, indexed by [`NodeId`].
    pub node_names: Vec<Arc<str>>,
}

/// The result of a claim.
pub(crate) struct SinkClaim {
    /// The random id under which the writer has claimed.
    pub writer_id: String,
    /// The writer's first transaction.
    pub transaction: Box<dyn SinkTransaction>,
}

/// Describes the durable output of a closed transaction. Only the sink knows the type inside.
pub(crate) type Committable = Box<dyn Any + Send + Sync>;

/// How far one commit moves one partition.
pub(crate) struct PartitionAdvance {
    /// The committed offset before the commit.
    pub from: i64,
    pub to: Position,
    /// What became of each offset in between.
    pub account: OffsetAccount,
}

/// What a successful commit reports, for the worker's metrics.
pub(crate) struct CommitReceipt {
    /// Records that went into a period which their topic had already passed.
    pub late_records: u64,
}

/// One unit of output that has become visible, for the worker's status.
pub(crate) struct PublishedOutput {
    pub sink: String,
    /// The output's name below the sink's URL.
    pub name: String,
    /// The name without the parts that come from records.
    pub public_name: String,
    pub bytes: u64,
    pub records: u64,
}

/// The program and the settings that produced some output. Commit logs and offset metadata store it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WriterInfo {
    /// The version of rainband.
    pub program: String,
    /// The topology's version in `history`, if it was submitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
    /// A fingerprint of the settings that shape the output.
    pub settings: String,
}
