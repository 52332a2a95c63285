//! The events that a partition task handles, and the handle through which they are sent.
//!
//! The source, the coordinator, other partition tasks and the [runners](crate::engine::runners) of
//! sinks and bolts each keep a [`PartitionHandle`]. Events go to the mailbox of the executor that
//! runs the task.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Wake;
use std::time::Duration;

use super::PartitionTask;
use super::checkpointer::DurableWrite;
use crate::base::Error;
use crate::base::scheduler::Sender;
use crate::dedup::log::SessionEvent;
use crate::engine::anchor_link::{AnchorOutcome, MultiAnchoredTuple};
use crate::engine::coordinator::CoordinatorEvent;
use crate::engine::runners::executor::ExecutorCommand;
use crate::topology::operator::BatchOutcome;
use crate::tracking::NodeId;
use crate::tuple::batch::{Batch, Block};

/// Identifies a partition task within its worker. A partition that is assigned again gets a new
/// task with a new id, so late events for the old task cannot reach the new one.
pub(crate) type PartitionTaskId = u64;

/// The address of a partition task and of its coordinator.
#[derive(Clone)]
pub(crate) struct PartitionHandle {
    pub id: PartitionTaskId,
    /// The coordinator of the partition's topic.
    pub coordinator: Sender<CoordinatorEvent>,
    executor: Sender<ExecutorCommand>,
    /// Set once the task is closed, so that runners can skip its tuples.
    pub closed: Arc<AtomicBool>,
}

impl PartitionHandle {
    pub fn new(
        id: PartitionTaskId,
        coordinator: Sender<CoordinatorEvent>,
        executor: Sender<ExecutorCommand>,
    ) -> Self {
        Self { id, coordinator, executor, closed: Arc::default() }
    }

    /// Moves the task to its executor.
    pub(super) fn open(&self, task: PartitionTask) {
        self.executor.send(ExecutorCommand::Open(Box::new(task)));
    }

    pub fn send(&self, event: PartitionEvent) {
        self.executor.send(ExecutorCommand::Event(self.id, event));
    }

    /// Tells the coordinator that the task cannot go on. After an `unavailable` error, the partition
    /// resumes from its checkpoint. After any other error, the partition stops.
    pub fn report(&self, error: Error) {
        self.coordinator.send(match error.is_unavailable() {
            true => CoordinatorEvent::Restart(self.id, error),
            false => CoordinatorEvent::Interrupted(self.id, Some(error)),
        });
    }

    /// Ends the task, and abandons whatever it has in flight. Later events for it are dropped.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
        self.executor.send(ExecutorCommand::Close(self.id));
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }
}

impl Wake for PartitionHandle {
    fn wake(self: Arc<Self>) {
        self.send(PartitionEvent::Continue);
    }
}

/// A node, and the index of one of its tasks. Only a bolt behind a grouping has more than task 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeTask {
    pub node: NodeId,
    pub task: usize,
}

/// Something for a partition task to handle.
pub(crate) enum PartitionEvent {
    /// The source has read the next messages.
    Block(Block),
    /// A runner has finished with some of the task's tuples.
    Report(RunnerReport),
    /// The back-off of a failed tree is over, so the tree is replayed as `attempt`.
    Replay { stage: usize, root: u64, attempt: u32 },
    /// The back-off of tuples that met an outage in a basic bolt is over. `outages` counts how many
    /// outages they have met there in a row.
    RetryTuples { target: NodeTask, batch: Batch, outages: u32 },
    /// The back-off of an element that failed in the sink `node` is over.
    RetryElement { node: NodeId, batch: Batch },
    /// The back-off of the stateful bolt that starts this stage is over.
    RetryStage { stage: usize },
    /// The checkpointer's write is durable.
    Durable(DurableWrite),
    /// A key log of the dedup `node` has sent an event. `log` is its index among that dedup's logs.
    KeyLog { node: NodeId, log: usize, event: SessionEvent },
    /// An anchor link has been created, and keeps the tree of this one tuple open.
    LinkCreated(Batch),
    /// A root of this task is the earliest anchor of these tuples, so they travel in its tree.
    MultiAnchored(MultiAnchoredTuple),
    /// The anchor link that the manual bolt `bolt` created for `anchor` has been released.
    LinkReleased { anchor: Batch, bolt: NodeId, outcome: AnchorOutcome },
    /// One of the task's own manual bolts has acked or failed a tuple.
    ManualBoltAcked,
    /// The time for which the task set an alarm has come.
    Alarm(Duration),
    /// The task is about to be closed, and should settle what it has in flight.
    Drain,
    /// The input has ended.
    End,
    /// The offset at which the input ends has become known, as happens for a repartition's topic.
    EndsAt(i64),
    /// Nothing has arrived, but work that had to wait may be able to go on.
    Continue,
}

/// What became of tuples that a partition task sent to a runner.
pub(crate) struct RunnerReport {
    pub node: NodeId,
    /// The index of the node's task that had the tuples.
    pub task: usize,
    /// The tuples that are back. Failed tuples are listed only in `outcome`.
    pub done: Batch,
    pub outcome: BatchOutcome,
    /// How many outages in a row the tuples had met at this node before.
    pub outages: u32,
    /// Whether the tuples are tombstones, for which a sink deletes.
    pub tombstones: bool,
}

impl RunnerReport {
    pub fn new(node: NodeId, done: Batch, outcome: BatchOutcome) -> Self {
        Self { node, task: 0, done, outcome, outages: 0, tombstones: false }
    }

    /// Appends a later report of the same node, if both have only acks and these form one batch.
    /// Returns whether the report was appended.
    pub fn try_append(&mut self, later: &Self) -> bool {
        let can_append = self.has_only_acks()
            && later.has_only_acks()
            && self.tombstones == later.tombstones
            && self.done.is_continued_by(&later.done);
        if can_append {
            self.done.items.extend_from_slice(&later.done.items);
        }
        can_append
    }

    fn has_only_acks(&self) -> bool {
        let BatchOutcome { emitted, dropped, failed, .. } = &self.outcome;
        emitted.is_empty() && dropped.is_empty() && failed.is_empty()
    }
}
