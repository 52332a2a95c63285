//! The coordinator's inner loop: it collects settled records, starts rolls, and gives up partitions.
//! A roll commits what is pending. With nothing pending, it does only an idle topic's periodic work.
//!
//! A **writer session** lasts from opening the topic's committer until no partition is left, or until
//! a failure: a refused commit, a failed write, a lost assignment, or a task that must restart.
//! Dropping it abandons all that is in flight. A roll runs as a task of its own, so the next commit
//! fills while the last one is being made. Only one roll of a topic runs at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, select};

use super::committer::Committer;
use super::pending_commit::PendingCommit;
use super::roll_timer::RollRegistration;
use super::{CoordinatorEvent, GroupOffsets, PendingRebalance, TopicCoordinator};
use crate::base::scheduler::Task;
use crate::base::{Error, Result};
use crate::engine::Engine;
use crate::engine::anchor_link::{AnchorLink, AnchorOutcome};
use crate::engine::observe::unpublished::TimedOffset;
use crate::engine::partition::{PartitionEvent, PartitionHandle, PartitionTaskId, SettledRecords};
use crate::engine::worker::{REVOKE_DRAIN, WorkerEvent};
use crate::tracking::Position;
use crate::tuple::memory::FeedControl;

/// How long the first commit after a failed one may wait. Its records have waited for their roll
/// once already, and only a commit shows whether the sink works again.
const AGE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// How often a topic with staged records reads its commit log. The interval is multiplied for each
/// further [`TOPICS_PER_PROBE`] topics, which bounds the requests of a worker with many topics.
const PROBE_INTERVAL: Duration = Duration::from_secs(4);
const TOPICS_PER_PROBE: u32 = 8;

/// All of a topic's state that is dropped when a commit is refused or a write fails.
pub(super) struct WriterSession {
    /// `None` while the task in `roll` has the committer.
    pub committer: Option<Committer>,
    roll: Option<Task<FinishedRoll>>,
    /// Whether the running roll has anything to commit.
    is_committing: bool,
    /// When to roll even with nothing new, to retry the consumer group or to look for seeks.
    pub next_idle_roll: Option<Duration>,
    pub pending: PendingCommit,
    /// The partitions that have staged records in the pending commit.
    partitions_with_output: BTreeSet<i32>,
    pub readers: BTreeMap<i32, PartitionReader>,
    _registration: RollRegistration,
}

/// What the task of a roll hands back.
struct FinishedRoll {
    committer: Committer,
    result: Result<()>,
}

/// What has ended one wait of the inner loop.
enum LoopWakeup {
    Rolled(Box<FinishedRoll>),
    Event(CoordinatorEvent),
    Timer,
}

/// A partition that is being read. Dropping it abandons what is in flight.
pub(super) struct PartitionReader {
    pub task: PartitionHandle,
    pub feed: Arc<FeedControl>,
    /// All records before this position are in a pending or an earlier commit.
    pub settled: Position,
    /// The offset at which reading ends.
    pub until: i64,
    pub is_drained: bool,
    pub group: Arc<GroupOffsets>,
    pub engine: Arc<Engine>,
}

impl PartitionReader {
    /// Whether the partition reads no more, and all that it has read is settled.
    fn is_finished(&self) -> bool {
        self.is_drained && self.settled.offset >= self.feed.position()
    }
}

impl Drop for PartitionReader {
    fn drop(&mut self) {
        self.feed.close();
        self.task.close();
        self.engine.partition_tasks.lock().remove(&self.task.id);
    }
}

impl WriterSession {
    /// Whether dropping the session would drop records that a two-phase sink has staged.
    pub fn has_output(&self) -> bool {
        let is_rolling_output = self.is_committing && self.committer.is_none();
        is_rolling_output || !self.partitions_with_output.is_empty()
    }

    /// Finds the partition of a task. Returns `None` for a task that has been closed, whose last
    /// events may still arrive.
    fn reader_of(&mut self, task_id: PartitionTaskId) -> Option<(i32, &mut PartitionReader)> {
        let (&partition, reader) =
            self.readers.iter_mut().find(|(_, reader)| reader.task.id == task_id)?;
        Some((partition, reader))
    }
}

impl TopicCoordinator {
    pub(super) async fn begin_session(&mut self) -> Result<WriterSession> {
        self.connection().source.abandon().await;
        let registration = self.resources.roll_scheduler.register();
        let committer =
            Committer::open(self.resources.clone(), self.spout, self.topic.clone()).await?;
        let mut pending = PendingCommit::for_topic(&self.resources, &self.topic);
        if self.has_lost_output {
            pending.limit_age(AGE_AFTER_FAILURE);
        }
        Ok(WriterSession {
            committer: Some(committer),
            roll: None,
            is_committing: false,
            next_idle_roll: None,
            pending,
            partitions_with_output: BTreeSet::new(),
            readers: BTreeMap::new(),
            _registration: registration,
        })
    }

    /// Starts a roll if one is due. Then waits for one thing to happen, but not past `limit`.
    pub(super) async fn step(
        &mut self,
        session: &mut WriterSession,
        limit: Option<Duration>,
    ) -> Result<()> {
        let roll_due = self.roll_if_due(session).await?;
        let idle_roll_due = session.next_idle_roll.filter(|_| session.roll.is_none());
        let wake_at = [limit, roll_due, idle_roll_due].into_iter().flatten().min();

        match self.wait(session, wake_at).await {
            LoopWakeup::Rolled(finished) => self.end_roll(session, *finished),
            LoopWakeup::Event(event) => self.handle(session, event).await,
            LoopWakeup::Timer => Ok(()),
        }
    }

    /// Starts a roll if one is due. Otherwise returns the time at which the pending commit is due.
    async fn roll_if_due(&mut self, session: &mut WriterSession) -> Result<Option<Duration>> {
        let engine = self.engine().clone();
        if session.pending.is_full() {
            // The next commit may grow during a roll, but once it is full the partitions must wait.
            // The status shows that wait as work of the sink.
            let first_sink = engine.topology.two_phase_sinks().next();
            let working = first_sink.map(|(sink, _)| engine.live.work(sink));
            self.finish_roll(session).await?;
            drop(working);
            self.begin_commit(session);
            return Ok(None);
        }

        let now = engine.scheduler.now();
        let due = session.pending.due();
        let is_at_end = session.readers.values().all(|reader| reader.is_drained);
        if due.is_some_and(|due| is_at_end || due <= now) {
            self.begin_commit(session);
            return Ok(None);
        }
        if session.next_idle_roll.is_some_and(|time| time <= now) {
            self.begin_roll(session, |_| None);
        }
        Ok(due)
    }

    async fn wait(&mut self, session: &mut WriterSession, until: Option<Duration>) -> LoopWakeup {
        let scheduler = &self.resources.engine.scheduler;
        let event = Box::pin(scheduler.before(until, self.mailbox.next()));
        let event = match &mut session.roll {
            None => event.await,
            Some(roll) => match select(roll, event).await {
                Either::Left((finished, _)) => return LoopWakeup::Rolled(Box::new(finished)),
                Either::Right((event, _)) => event,
            },
        };
        event.map_or(LoopWakeup::Timer, LoopWakeup::Event)
    }

    async fn handle(&mut self, session: &mut WriterSession, event: CoordinatorEvent) -> Result<()> {
        match event {
            CoordinatorEvent::Assigned(assignment) => self.assign(assignment),
            CoordinatorEvent::Lost => {
                self.assigned.clear();
                return Err(Error::unavailable(
                    "the consumer group has taken the partitions from this worker",
                ));
            }
            CoordinatorEvent::Settled(settled) => self.add_settled(session, *settled).await?,
            CoordinatorEvent::Drained(task_id) => {
                if let Some((partition, reader)) = session.reader_of(task_id) {
                    reader.is_drained = true;
                    let topic = self.topic.to_string();
                    self.engine().worker.send(WorkerEvent::Drained { topic, partition });
                }
            }
            CoordinatorEvent::CommitAfter(handle) => session.pending.depend_on(handle),
            CoordinatorEvent::Roll(handle) => session.pending.make_due(handle.as_ref()),
            CoordinatorEvent::EndsKnown => {
                for (&partition, reader) in &mut session.readers {
                    reader.until = self.end_of(partition);
                    reader.task.send(PartitionEvent::EndsAt(reader.until));
                }
            }
            CoordinatorEvent::Interrupted(task_id, error) => {
                if let Some((partition, _)) = session.reader_of(task_id) {
                    self.interrupted.insert(partition, error);
                    self.plan_rebalance(self.engine().scheduler.now() + REVOKE_DRAIN);
                }
            }
            CoordinatorEvent::Restart(task_id, error) => {
                if session.reader_of(task_id).is_some() {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Adds settled records to the pending commit, unless their task has been closed.
    async fn add_settled(
        &self,
        session: &mut WriterSession,
        mut settled: SettledRecords,
    ) -> Result<()> {
        let partition = settled.partition;
        let reader = session.readers.get_mut(&partition);
        let Some(reader) = reader.filter(|reader| reader.task.id == settled.task_id) else {
            return Ok(());
        };
        let from = reader.settled.offset;
        let to = settled.position.offset;
        reader.settled = settled.position;
        let passes_suspect =
            reader.group.edit_suspects(partition, |suspects| suspects.any_before(to));

        let waiting_trees = std::mem::take(&mut settled.waiting_trees);
        let live = &self.engine().live;
        if self.engine().options.is_watched {
            live.note_outcomes(&self.engine().topology, &self.topic, &settled.account);
        }
        let first_staged = TimedOffset::first_of(&settled.encoded)
            .filter(|_| session.partitions_with_output.insert(partition));
        session.pending.add(from, settled, |node| live.work(node)).await?;
        if let Some((first, due)) = first_staged.zip(session.pending.due()) {
            live.note_staged(&self.topic, partition, first, due);
            self.schedule_probe(session);
        }

        // Getting past a record that has crashed a worker is committed at once, so that the next such
        // record cannot take this progress back. So are the records of a transient spout, since their
        // senders are waiting.
        if passes_suspect == Some(true) || self.engine().topology.is_transient(self.spout) {
            session.pending.make_due(None);
        }
        self.release_trees(waiting_trees, &mut session.pending);
        Ok(())
    }

    /// Releases the trees of other partitions that were waiting for tuples which are now staged.
    /// A waiting tree must not be committed before those tuples. Within this topic it cannot be, since
    /// it settles later. Another topic has to be told to wait for this commit.
    fn release_trees(&self, links: Vec<AnchorLink>, pending: &mut PendingCommit) {
        for link in links {
            if link.anchor.block.topic != self.topic {
                let handle = pending.handle(&self.sender);
                link.partition.coordinator.send(CoordinatorEvent::CommitAfter(handle));
            }
            link.release(AnchorOutcome::Succeeded);
        }
    }

    /// Starts a roll of the pending commit, unless a roll is running.
    fn begin_commit(&self, session: &mut WriterSession) {
        self.begin_roll(session, |pending| Some(pending.take()));
    }

    /// Starts a roll of whatever `take` returns, unless a roll is running.
    fn begin_roll(
        &self,
        session: &mut WriterSession,
        take: fn(&mut PendingCommit) -> Option<PendingCommit>,
    ) {
        let Some(mut committer) = session.committer.take() else { return };
        let pending = take(&mut session.pending);
        if pending.is_some() {
            for partition in std::mem::take(&mut session.partitions_with_output) {
                self.engine()
                    .live
                    .partition(&self.topic, partition)
                    .lock()
                    .unpublished
                    .note_rolling();
            }
        }
        session.next_idle_roll = None;
        session.is_committing = pending.as_ref().is_some_and(|pending| !pending.is_empty());
        session.roll = Some(self.engine().scheduler.spawn(async move {
            let result = committer.roll(pending).await;
            FinishedRoll { committer, result }
        }));
    }

    /// Waits for the running roll, if there is one.
    async fn finish_roll(&mut self, session: &mut WriterSession) -> Result<()> {
        let Some(roll) = &mut session.roll else { return Ok(()) };
        let finished = roll.await;
        self.end_roll(session, finished)
    }

    fn end_roll(&mut self, session: &mut WriterSession, finished: FinishedRoll) -> Result<()> {
        let FinishedRoll { committer, result } = finished;
        session.roll = None;
        result?;
        if session.is_committing {
            self.failures = 0;
            self.has_lost_output = false;
            self.outage.end();
        }
        session.next_idle_roll = committer.next_idle_roll();
        session.committer = Some(committer);
        self.schedule_probe(session);
        Ok(())
    }

    /// Brings the next idle roll forward while records are staged. A sink that only fills a buffer
    /// makes no request, so the status would not notice that its server is down.
    fn schedule_probe(&self, session: &mut WriterSession) {
        let engine = self.engine();
        if engine.options.is_watched && !session.partitions_with_output.is_empty() {
            let topics = self.resources.roll_scheduler.topic_count() as u32;
            let probe = engine.scheduler.now() + PROBE_INTERVAL * topics.div_ceil(TOPICS_PER_PROBE);
            session.next_idle_roll = session.next_idle_roll.map(|time| time.min(probe));
        }
    }

    /// Drains and commits the partitions that were revoked or interrupted, and closes their tasks.
    /// The other partitions keep theirs. Every rebalance calls this, even if it revokes nothing.
    pub(super) async fn revoke(
        &mut self,
        session: &mut WriterSession,
        rebalance: PendingRebalance,
    ) -> Result<()> {
        let interrupted = std::mem::take(&mut self.interrupted);
        let is_leaving = |partition: &i32| {
            !self.assigned.contains(partition) || interrupted.contains_key(partition)
        };
        let leaving: BTreeSet<i32> = session.readers.keys().copied().filter(is_leaving).collect();

        self.drain(session, &leaving, rebalance.drain_until).await?;
        self.finish_roll(session).await?;
        self.begin_commit(session);
        self.finish_roll(session).await?;
        if let Some(committer) = &mut session.committer {
            let is_finished = |partition: &i32| session.readers[partition].is_finished();
            let finished = leaving.iter().copied().filter(is_finished).collect();
            committer.mark_released(&finished).await;
            committer.give_up(&leaving, self.assigned.is_empty()).await;
        }

        for (partition, error) in interrupted {
            if let Some(error) = error {
                self.stop_partitions([partition].into(), &error);
            } else if let Some(reader) = session.readers.get(&partition) {
                self.out_of_range.insert(partition, reader.feed.position());
            }
        }
        session.readers.retain(|partition, _| !leaving.contains(partition));
        drop(rebalance.guards);
        Ok(())
    }

    /// Stops reading `partitions`, and handles events until they are finished or time is up.
    async fn drain(
        &mut self,
        session: &mut WriterSession,
        partitions: &BTreeSet<i32>,
        deadline: Duration,
    ) -> Result<()> {
        for partition in partitions {
            let reader = &session.readers[partition];
            reader.feed.close();
            reader.task.send(PartitionEvent::Drain);
        }
        loop {
            // A rebalance that has come meanwhile may allow less time.
            let next_deadline = self.rebalance.as_ref().map(|next| next.drain_until);
            let deadline = deadline.min(next_deadline.unwrap_or(Duration::MAX));
            let are_finished =
                partitions.iter().all(|partition| session.readers[partition].is_finished());
            if are_finished || self.engine().scheduler.now() >= deadline {
                return Ok(());
            }
            self.step(session, Some(deadline)).await?;
        }
    }
}
