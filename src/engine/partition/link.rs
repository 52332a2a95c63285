//! What a lane is told, and the way to it from other tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::PartitionTask;
use super::repartition::Sent;
use crate::base::Error;
use crate::base::scheduler::Sender;
use crate::dedup::log::Notice;
use crate::engine::anchor_link::{AnchorOutcome, MultiAnchoredTuple};
use crate::engine::coordinator;
use crate::engine::runners::executor::ExecutorCommand;
use crate::topology::operator::BatchOutcome;
use crate::tracking::{Chain, NodeId};
use crate::tuple::batch::{Batch, Block};

pub(crate) type PartitionTaskId = u64;

#[derive(Clone)]
pub(crate) struct PartitionHandle {
    pub id: PartitionTaskId,
    pub coordinator: Sender<coordinator::CoordinatorEvent>,
    executor: Sender<ExecutorCommand>,
    pub closed: Arc<AtomicBool>,
}

impl PartitionHandle {
    pub fn new(
        id: PartitionTaskId,
        topic: Sender<coordinator::CoordinatorEvent>,
        executor: Sender<ExecutorCommand>,
    ) -> Self {
        Self { id, coordinator: topic, executor, closed: Arc::default() }
    }

    pub(crate) fn open(&self, lane: PartitionTask) {
        self.executor.send(ExecutorCommand::Open(Box::new(lane)));
    }

    pub fn send(&self, news: PartitionEvent) {
        self.executor.send(ExecutorCommand::Event(self.id, news));
    }

    /// After an `unavailable` error the partition resumes from its checkpoint. After any other it stops.
    pub fn report(&self, error: Error) {
        self.coordinator.send(match error.is_unavailable() {
            true => coordinator::CoordinatorEvent::Restart(self.id, error),
            false => coordinator::CoordinatorEvent::Interrupted(self.id, Some(error)),
        });
    }

    /// Abandons whatever is in flight.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
        self.executor.send(ExecutorCommand::Close(self.id));
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }
}

pub(crate) enum PartitionEvent {
    Block(Block),
    Report(RunnerReport),
    /// A failed tree's back-off is over.
    Replay {
        stage: usize,
        root: u64,
        attempt: u32,
    },
    /// Tuples that met an outage in a basic bolt may try again.
    Resume {
        node: NodeId,
        task: usize,
        batch: Batch,
        outages: u32,
    },
    /// The back-off of the stateful bolt that starts this stage is over.
    Wake {
        stage: usize,
    },
    /// The write to repartitions and to the changelog is durable. With the chain that it ends, and
    /// what it adds to the cost of loading that.
    Durable(Option<(Chain, usize)>, Sent),
    /// From one of a dedup's key logs.
    Keys {
        node: NodeId,
        log: usize,
        notice: Notice,
    },
    /// A tie now keeps this tuple's tree open.
    Tied(Batch),
    Joint(MultiAnchoredTuple),
    Untied {
        anchor: Batch,
        via: NodeId,
        fate: AnchorOutcome,
    },
    /// One of its manual bolts has acked or failed something.
    Bell,
    /// The time that it asked to be woken at.
    Alarm(Duration),
    /// The partition has to go. Finish what is in flight.
    Drain,
    /// The input has ended.
    End,
    /// The end of a repartition is known now.
    EndsAt(i64),
    /// It has left itself something to do.
    Onward,
}

/// What became of tuples that had left the lane.
pub(crate) struct RunnerReport {
    pub node: NodeId,
    pub task: usize,
    /// Those that are back, but for the ones that failed.
    pub done: Batch,
    pub outcome: BatchOutcome,
    /// How many they had met at this node before.
    pub outages: u32,
    pub tombstones: bool,
}

impl RunnerReport {
    pub fn new(node: NodeId, done: Batch, outcome: BatchOutcome) -> Self {
        Self { node, task: 0, done, outcome, outages: 0, tombstones: false }
    }

    /// Takes in a later report of the same node, if both have only acks that make one batch.
    pub fn absorb(&mut self, later: &Self) -> bool {
        let only_acks = |Self { outcome, .. }: &Self| {
            outcome.emitted.is_empty() && outcome.dropped.is_empty() && outcome.failed.is_empty()
        };
        let fits = only_acks(self)
            && only_acks(later)
            && self.tombstones == later.tombstones
            && self.done.is_continued_by(&later.done);
        if fits {
            self.done.items.extend_from_slice(&later.done.items);
        }
        fits
    }
}
