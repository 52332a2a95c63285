//! The worker's event loop: it passes each consumer group's assignments on to the topic
//! coordinators, keeps track of stopped and drained partitions, and decides when the worker ends.
//!
//! [`Worker::run`](super::Worker::run) runs the loop between starting and shutting down. A *stopped*
//! partition needs an operator, and a *drained* partition has nothing left in flight.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::running::{RunningWorker, TopicPartition};
use super::until_end::EndTracker;
use super::{REVOKE_DRAIN, WorkerEvent, supervised};
use crate::base::scheduler::{Sender, mailbox};
use crate::base::{Error, Result};
use crate::engine::coordinator::{CoordinatorEvent, TopicAssignment, TopicCoordinator};
use crate::engine::observe::status::WorkerPhase;
use crate::spi::source::{Assignment, GroupEvent, RevokeGuard};
use crate::topology::SpoutId;

/// How often `--until-end` looks at how far other workers have come.
const OTHER_WORKERS_POLL: Duration = Duration::from_millis(500);

impl RunningWorker {
    /// Returns `Ok` when `--until-end` has reached the end, and an error when nothing can go on.
    pub(super) async fn event_loop(&mut self) -> Result<()> {
        let scheduler = self.resources.engine.scheduler.clone();
        loop {
            self.fix_ends_of_repartitions().await;
            let waits_for_others = self.has_only_others_to_wait_for();
            if waits_for_others {
                self.poll_other_workers().await;
            }

            if let Some(error) = self.stopped.values().next()
                && (waits_for_others || self.should_end_as_stopped())
            {
                return Err(error.clone());
            }
            if self.end_tracker.as_ref().is_some_and(EndTracker::is_all_finished)
                && self.assigned().all(|key| self.drained.contains(&key))
            {
                return Ok(());
            }

            let wake_at = waits_for_others.then(|| scheduler.now() + OTHER_WORKERS_POLL);
            if let Some(event) = scheduler.before(wake_at, self.events.next()).await {
                self.handle(event)?;
            }
        }
    }

    /// The worker's partitions, of all spouts.
    pub(super) fn assigned(&self) -> impl Iterator<Item = TopicPartition> {
        let topics = self.assignments.iter().flatten().flatten();
        topics.flat_map(|(topic, partitions)| {
            partitions.iter().map(|&partition| (topic.clone(), partition))
        })
    }

    /// Whether the consumer group of every spout has answered.
    pub(super) fn has_joined(&self) -> bool {
        self.assignments.iter().all(Option::is_some)
    }

    /// Whether the worker should end because all its input partitions have stopped.
    ///
    /// A worker that follows a balancing plan or has a supervisor stays instead. If it ended, its
    /// partitions would move on and end each worker in turn. A supervised worker that has never read
    /// does end, so that a submit fails at once.
    fn should_end_as_stopped(&self) -> bool {
        let engine = &self.resources.engine;
        let is_input =
            |(topic, _): &TopicPartition| engine.topology.repartition_through(topic).is_none();
        let is_stopped = |key: TopicPartition| self.stopped.contains_key(&key);
        let has_inputs = self.assigned().any(|key| is_input(&key));
        let all_stopped =
            self.assigned().filter(|key| !has_inputs || is_input(key)).all(is_stopped);

        all_stopped
            && engine.progress.plan.lock().is_none()
            && !(engine.options.is_supervised && self.has_read)
    }

    fn handle(&mut self, event: WorkerEvent) -> Result<()> {
        match event {
            WorkerEvent::Group(spout, event) => return self.handle_group_event(spout, event),
            WorkerEvent::Opened { topic, partition } => {
                self.has_read = true;
                self.drained.remove(&(topic, partition));
            }
            WorkerEvent::Drained { topic, partition } => {
                self.drained.insert((topic, partition));
            }
            WorkerEvent::Ended { topic, partition, offset } => {
                if let Some(tracker) = &mut self.end_tracker {
                    tracker.set_end((topic, partition), offset);
                }
            }
            WorkerEvent::Committed { topic, offsets } => {
                if let Some(tracker) = &mut self.end_tracker {
                    for (partition, offset) in offsets {
                        tracker.note_commit((topic.clone(), partition), offset);
                    }
                }
            }
            WorkerEvent::Stopped { topic, partitions, error } => {
                self.note_stopped(&topic, &partitions, error);
            }
            WorkerEvent::Failed(error) => return Err(error),
        }
        Ok(())
    }

    fn handle_group_event(&mut self, spout: SpoutId, event: GroupEvent) -> Result<()> {
        match event {
            GroupEvent::Assigned(assignment, guard) => {
                self.assign(spout, assignment, REVOKE_DRAIN, &guard);
            }
            GroupEvent::Lost(assignment) => {
                // Other workers may be reading the lost partitions already. A two-phase sink's commit
                // log refuses a commit that comes too late, so a last commit is safe. The consumer
                // group might not refuse it.
                if self.resources.engine.two_phase_sink.is_none() {
                    self.abandon_partitions(spout);
                }
                let no_guard: RevokeGuard = Arc::new(());
                self.assign(spout, assignment, Duration::ZERO, &no_guard);
            }
            GroupEvent::Publish => {
                for coordinator in self.coordinators.values() {
                    coordinator.send(CoordinatorEvent::Roll(None));
                }
            }
            GroupEvent::Planned(plan) => *self.resources.engine.progress.plan.lock() = Some(plan),
            GroupEvent::Failed(error) => return Err(error),
        }
        Ok(())
    }

    /// Drops all partitions of a spout without committing them.
    fn abandon_partitions(&mut self, spout: SpoutId) {
        for coordinator in self.coordinators_of(spout) {
            coordinator.send(CoordinatorEvent::Lost);
        }
        let lost = self.assignments[spout].take().unwrap_or_default();
        for topic in lost.keys() {
            self.resources.engine.live.set_assignment(topic, &BTreeSet::new());
        }
        self.stopped.retain(|(topic, _), _| !lost.contains_key(topic));
    }

    /// Reports stopped partitions, and remembers those that are still assigned.
    fn note_stopped(&mut self, topic: &str, partitions: &BTreeSet<i32>, error: Error) {
        let numbers = Vec::from_iter(partitions);
        let cause = error.clone();
        let error = error.context(format!("`{topic}` has stopped at partitions {numbers:?}"));
        tracing::error!("{error}");
        let live = &self.resources.engine.live;
        live.note_error(error.to_string());

        let is_stopped =
            |(name, partition): &TopicPartition| name == topic && partitions.contains(partition);
        let still_assigned: Vec<_> = self.assigned().filter(is_stopped).collect();
        for (topic, partition) in still_assigned {
            live.partition(&topic, partition).lock().stopped = Some(cause.clone());
            self.stopped.insert((topic, partition), error.clone());
        }
    }

    pub(super) fn coordinators_of(
        &self,
        spout: SpoutId,
    ) -> impl Iterator<Item = &Sender<CoordinatorEvent>> {
        let of_spout = self.coordinators.iter().filter(move |((own, _), _)| *own == spout);
        of_spout.map(|(_, coordinator)| coordinator)
    }

    /// Sends a spout's new assignment to the coordinator of each topic whose partitions have changed.
    /// Revoked partitions get the time `drain` to finish their records, and the rebalance waits until
    /// all clones of `guard` are dropped.
    fn assign(
        &mut self,
        spout: SpoutId,
        assignment: Assignment,
        drain: Duration,
        guard: &RevokeGuard,
    ) {
        let engine = self.resources.engine.clone();
        let before = self.assignments[spout].take().unwrap_or_default();
        let topics: BTreeSet<_> = before.keys().chain(assignment.keys()).collect();
        for topic in topics {
            if before.get(topic) == assignment.get(topic) {
                continue;
            }
            self.stopped.retain(|(stopped_topic, _), _| stopped_topic != topic);
            let partitions = assignment.get(topic).cloned().unwrap_or_default();
            engine.live.set_assignment(topic, &partitions);

            let drain_until = engine.scheduler.now() + drain;
            let assignment = TopicAssignment { partitions, drain_until, guard: guard.clone() };
            self.coordinator(spout, topic).send(CoordinatorEvent::Assigned(assignment));
        }

        self.assignments[spout] = Some(assignment);
        if self.has_joined() {
            *engine.live.phase.lock() = WorkerPhase::Running;
        }
    }

    /// Returns a topic's coordinator, and starts it the first time.
    fn coordinator(&mut self, spout: SpoutId, topic: &str) -> &Sender<CoordinatorEvent> {
        self.coordinators.entry((spout, topic.to_owned())).or_insert_with(|| {
            let engine = &self.resources.engine;
            let (sender, events) = mailbox();
            let coordinator =
                TopicCoordinator::new(self.resources.clone(), spout, topic, sender.clone(), events);
            self.tasks
                .push(engine.scheduler.spawn(supervised(engine.clone(), coordinator.serve())));
            sender
        })
    }
}
