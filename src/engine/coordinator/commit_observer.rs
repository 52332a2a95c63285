//! Reports what a topic has committed to the worker's metrics and to its event loop.
//!
//! The [`Committer`](super::committer::Committer) calls a [`CommitObserver`] after each step of a
//! commit, and when it records a gap. The trait lets the committer's tests run without a worker. An
//! observer cannot fail a commit. The events are more than metrics: with `--until-end`, the worker
//! decides from [`CommitEvent::GroupCommitted`] when it has finished.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::WorkerResources;
use crate::engine::worker::WorkerEvent;
use crate::spi::two_phase::{PartitionAdvance, PublishedOutput};
use crate::topology::SpoutId;
use crate::tracking::OffsetAccount;

/// Receives the results of one topic's commits.
pub(super) trait CommitObserver: Send + Sync {
    fn observe(&self, event: CommitEvent<'_>);
}

/// The result of one step of a commit.
pub(super) enum CommitEvent<'a> {
    /// The number of late records in the commit. For the file sink, a record is late if its time
    /// folder was already complete.
    LateRecords(u64),
    /// What became of one partition's records. The two-phase sink, if there is one, has committed
    /// them, and the consumer group does not have their offsets yet.
    Records(&'a OffsetAccount),
    /// Readers can see these outputs, and so the records of these partitions.
    Published { outputs: &'a [PublishedOutput], partitions: &'a BTreeMap<i32, PartitionAdvance> },
    /// The consumer group has this offset of one partition.
    GroupOffset { partition: i32, offset: i64 },
    /// The consumer group has all these offsets, and trimming the logs that they make obsolete has
    /// been tried.
    GroupCommitted(BTreeMap<i32, i64>),
    /// This many offsets were skipped, because retention had removed them.
    Gap(u64),
}

/// The observer of a topic in a running worker.
pub(super) struct TopicReporter {
    pub resources: Arc<WorkerResources>,
    pub spout: SpoutId,
    pub topic: Arc<str>,
}

impl CommitObserver for TopicReporter {
    fn observe(&self, event: CommitEvent<'_>) {
        let engine = &self.resources.engine;
        let topic = &*self.topic;
        match event {
            CommitEvent::LateRecords(records) => engine.progress.note_late(records),
            CommitEvent::Records(account) => {
                engine.progress.note_commit(&engine.topology, self.spout, account);
            }
            CommitEvent::Published { outputs, partitions } => {
                for (&partition, advance) in partitions {
                    let meter = engine.live.partition(topic, partition);
                    meter.lock().unpublished.note_published(advance.to.offset);
                }
                engine.progress.note_published(engine.scheduler.wall_ms(), topic, outputs);
            }
            CommitEvent::GroupOffset { partition, offset } => {
                let meter = engine.live.partition(topic, partition);
                let mut meter = meter.lock();
                meter.committed = Some(offset);
                // Recovery may have published a commit that had seemed to fail.
                meter.unpublished.note_published(offset);
            }
            CommitEvent::GroupCommitted(offsets) => {
                engine.worker.send(WorkerEvent::Committed { topic: topic.to_owned(), offsets });
            }
            CommitEvent::Gap(offsets) => engine.progress.note_gap(offsets),
        }
    }
}
