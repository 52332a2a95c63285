//! The topic coordinator: one task for each topic that a worker reads.
//!
//! The worker sends it the consumer group's assignments. It claims those partitions, starts a
//! partition task for each, collects what the tasks settle (the records whose offsets may be
//! committed), and commits that. A commit is called a **roll**, because it also ends the output that
//! a two-phase sink has staged so far.
//!
//! This file has the coordinator's events and its outer loop, which begins a new writer session after
//! an outage or a refused commit. Any other failure of the session stops the topic's partitions until
//! the assignment changes.
//!
//! - [`claim`]: claims partitions. [`start_offsets`] and [`find_state`] find the offset and the state
//!   that each partition resumes from, and [`start_partition`] starts its task.
//! - [`session`]: the inner loop, which handles events, starts rolls, and gives up partitions.
//! - [`pending_commit`]: what has been settled since the last roll.
//! - [`roll_timer`]: when the next roll is due.
//! - [`committer`]: the steps of a roll. It calls the two-phase sink if there is one, then
//!   [`group_committer`] and [`trimmer`], and looks for seeks with [`seek_detector`].
//! - [`commit_observer`]: passes the results of a roll to the metrics and to the worker.

mod claim;
mod commit_observer;
mod committer;
#[cfg(test)]
mod fake_group;
mod find_state;
mod group_committer;
mod pending_commit;
mod roll_timer;
mod seek_detector;
mod session;
mod start_offsets;
mod start_partition;
mod trimmer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::group_committer::GroupOffsets;
use self::pending_commit::CommitHandle;
pub(super) use self::roll_timer::RollScheduler;
use self::session::WriterSession;
use super::Engine;
use super::key_logs::KeyLogs;
use super::partition::{PartitionTaskId, SettledRecords};
use super::runners::executor::ExecutorCommand;
use super::worker::WorkerEvent;
use crate::base::scheduler::{Mailbox, Outage, Sender, backoff};
use crate::base::{Error, Result};
use crate::spi::source::{Connection, OPEN_END, RevokeGuard};
use crate::topology::SpoutId;
use crate::tuple::memory::MemoryBudget;
use crate::tuple::rate_limiter::RateLimiter;

/// What the worker, the partition tasks and other topics send to a coordinator.
pub(crate) enum CoordinatorEvent {
    Assigned(TopicAssignment),
    /// Drop everything and commit nothing, since other workers may have the partitions already.
    Lost,
    Settled(Box<SettledRecords>),
    /// A task that is at its end, or was asked to drain, has nothing left in flight.
    Drained(PartitionTaskId),
    /// Commit nothing more until this commit of another topic is published.
    CommitAfter(Arc<CommitHandle>),
    /// Roll at once. With a handle, only if that commit is still the pending one.
    Roll(Option<Arc<CommitHandle>>),
    /// With `--until-end`, the end offsets of this repartition's topic have been fixed.
    EndsKnown,
    /// A task or its feed cannot go on. With an error, the partition stops. Without one, its next
    /// offset is out of the log's range, and it is claimed again.
    Interrupted(PartitionTaskId, Option<Error>),
    /// A task cannot trust its state, and has to begin again from its checkpoint. That ends the
    /// writer session, so all of the topic's partitions begin again.
    Restart(PartitionTaskId, Error),
}

/// The partitions of one topic that the worker has from now on.
pub(crate) struct TopicAssignment {
    pub partitions: BTreeSet<i32>,
    /// Until when the records in flight on revoked partitions may finish.
    pub drain_until: Duration,
    /// Dropped once the revoked partitions are committed or abandoned, which lets the rebalance go
    /// on.
    pub guard: RevokeGuard,
}

/// What the coordinators of one worker share.
pub(crate) struct WorkerResources {
    pub engine: Arc<Engine>,
    pub executors: Vec<Sender<ExecutorCommand>>,
    pub key_logs: KeyLogs,
    /// With `--until-end`, the end offset of each partition, by topic.
    pub ends: Option<Mutex<BTreeMap<String, Vec<i64>>>>,
    pub tuple_memory: Arc<MemoryBudget>,
    /// The bytes that all pending commits hold.
    pub pending_memory: Arc<AtomicUsize>,
    pub roll_scheduler: Arc<RollScheduler>,
    pub rate_limiter: Option<Arc<RateLimiter>>,
    pub next_task_id: AtomicU64,
}

/// Reads and commits a worker's partitions of one topic.
pub(crate) struct TopicCoordinator {
    resources: Arc<WorkerResources>,
    spout: SpoutId,
    topic: Arc<str>,
    mailbox: Mailbox<CoordinatorEvent>,
    /// Sends to `mailbox`.
    sender: Sender<CoordinatorEvent>,
    assigned: BTreeSet<i32>,
    /// Partitions that wait for an operator. They are tried again when the assignment changes.
    stopped: BTreeSet<i32>,
    /// Partitions whose feed has ended, each with the error to stop it with, if any.
    interrupted: BTreeMap<i32, Option<Error>>,
    /// For each partition, an offset that the source has refused since the last claim.
    out_of_range: BTreeMap<i32, i64>,
    rebalance: Option<PendingRebalance>,
    /// How many writer sessions have failed since a commit last succeeded.
    failures: u32,
    /// Whether one of those sessions has dropped staged records.
    has_lost_output: bool,
    outage: Outage,
}

/// Changes of the assignment, or interrupted feeds, that have not been acted on yet.
struct PendingRebalance {
    drain_until: Duration,
    guards: Vec<RevokeGuard>,
}

impl TopicCoordinator {
    pub fn new(
        resources: Arc<WorkerResources>,
        spout: SpoutId,
        topic: &str,
        sender: Sender<CoordinatorEvent>,
        mailbox: Mailbox<CoordinatorEvent>,
    ) -> Self {
        Self {
            resources,
            spout,
            topic: topic.into(),
            mailbox,
            sender,
            assigned: BTreeSet::new(),
            stopped: BTreeSet::new(),
            interrupted: BTreeMap::new(),
            out_of_range: BTreeMap::new(),
            rebalance: None,
            failures: 0,
            has_lost_output: false,
            outage: Outage::new(format!("the topic `{topic}`")),
        }
    }

    /// Runs until the worker drops the task. After an outage a new session begins, with back-off.
    /// Any other error stops all assigned partitions.
    pub async fn serve(mut self) {
        loop {
            while self.assigned.is_subset(&self.stopped) {
                self.outage.clear_cause();
                self.wait_idle(None).await;
            }
            match self.run_session().await {
                Ok(()) => {}
                Err(error) if error.is_unavailable() => {
                    self.outage.note(&error);
                    self.engine().live.note_error(format!("the topic `{}`: {error}", self.topic));
                    self.failures = self.failures.saturating_add(1);
                    let until = self.engine().scheduler.now() + backoff(self.failures);
                    while self.wait_idle(Some(until)).await {}
                }
                Err(error) => self.stop_partitions(self.assigned.clone(), &error),
            }
        }
    }

    /// Runs one writer session: claims, reads until the next rebalance, and claims again.
    /// Returns `Ok` when no partition is left.
    async fn run_session(&mut self) -> Result<()> {
        let mut session = self.begin_session().await?;
        let result = self.read_until_unassigned(&mut session).await;
        if result.is_err() && session.has_output() {
            self.has_lost_output = true;
            self.engine().live.note_failed_commit(&self.topic);
        }
        result
    }

    async fn read_until_unassigned(&mut self, session: &mut WriterSession) -> Result<()> {
        while !self.assigned.is_empty() {
            self.claim(session).await?;
            while self.rebalance.is_none() {
                self.step(session, None).await?;
            }
            while let Some(rebalance) = self.rebalance.take() {
                self.revoke(session, rebalance).await?;
            }
        }
        Ok(())
    }

    /// Handles one event while there is no session. Returns whether an event came before `until`.
    async fn wait_idle(&mut self, until: Option<Duration>) -> bool {
        // With nothing in flight, a rebalance needs no work but dropping its guards.
        self.rebalance = None;
        self.interrupted.clear();
        match self.resources.engine.scheduler.before(until, self.mailbox.next()).await {
            Some(CoordinatorEvent::Assigned(assignment)) => self.assign(assignment),
            Some(CoordinatorEvent::Lost) => self.assigned.clear(),
            Some(_) => {}
            None => return false,
        }
        self.rebalance = None;
        true
    }

    fn assign(&mut self, assignment: TopicAssignment) {
        self.assigned = assignment.partitions;
        self.stopped.clear();
        self.plan_rebalance(assignment.drain_until).guards.push(assignment.guard);
    }

    /// Returns the pending rebalance, which drains no longer than until `drain_until`.
    fn plan_rebalance(&mut self, drain_until: Duration) -> &mut PendingRebalance {
        let new = PendingRebalance { drain_until, guards: Vec::new() };
        let rebalance = self.rebalance.get_or_insert(new);
        rebalance.drain_until = rebalance.drain_until.min(drain_until);
        rebalance
    }

    fn stop_partitions(&mut self, partitions: BTreeSet<i32>, error: &Error) {
        self.stopped.extend(&partitions);
        let topic = self.topic.to_string();
        let error = error.clone();
        self.engine().worker.send(WorkerEvent::Stopped { topic, partitions, error });
    }

    fn engine(&self) -> &Arc<Engine> {
        &self.resources.engine
    }

    fn connection(&self) -> &Connection {
        &self.engine().connections[self.spout]
    }

    /// Whether the topic is the internal topic of a repartition.
    fn is_repartition(&self) -> bool {
        self.engine().topology.repartition_into(self.spout).is_some()
    }

    /// The offset at which reading a partition ends. With `--until-end`, a partition that was added
    /// after the worker started is not read at all.
    fn end_of(&self, partition: i32) -> i64 {
        let Some(ends) = &self.resources.ends else { return OPEN_END };
        let ends = ends.lock();
        let end = ends.get(&*self.topic).and_then(|ends| ends.get(partition as usize));
        end.copied().unwrap_or(0)
    }
}

/// The error that makes a topic claim again, because another worker has committed one of its
/// partitions further, or a seek has moved it.
fn offset_was_moved(partition: i32) -> Error {
    Error::unavailable(format!(
        "another worker or a seek has moved the offset of partition {partition}"
    ))
}
