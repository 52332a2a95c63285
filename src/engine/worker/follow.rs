//! Follows the groups' assignments and the topics' progress, and decides when to stop.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::{REVOKE_DRAIN, RunningWorker, WorkerEvent, supervised};
use crate::base::Result;
use crate::base::scheduler::{Sender, mailbox};
use crate::engine::coordinator;
use crate::engine::coordinator::{TopicAssignment, TopicCoordinator};
use crate::engine::observe::live::WorkerPhase;
use crate::spi::source::{Assignment, GroupEvent, LogPoint, OPEN_END, RevokeGuard};
use crate::topology::{RepartitionSpec, SpoutId};

/// How often `--until-end` looks at how far other workers have come.
const GROUP_WATCH: Duration = Duration::from_millis(500);

impl RunningWorker {
    pub(super) async fn follow(&mut self) -> Result<()> {
        let scheduler = self.commons.engine.scheduler.clone();
        loop {
            self.close_repartitions().await;
            let is_idle = self.assignments.iter().all(Option::is_some)
                && self.held().all(|key| self.is_over(&key) || self.is_open_repartition(&key.0));
            let is_waiting = is_idle && self.unfinished.is_some();
            if is_waiting {
                self.watch_others().await;
            }

            if let Some(error) =
                self.stopped.values().next().filter(|_| is_waiting || self.is_useless())
            {
                return Err(error.clone());
            }
            let is_drained = || self.held().all(|key| self.drained.contains(&key));
            if self.unfinished.as_ref().is_some_and(BTreeMap::is_empty) && is_drained() {
                return Ok(());
            }
            let wake = is_waiting.then(|| scheduler.now() + GROUP_WATCH);
            if let Some(event) = scheduler.before(wake, self.events.next()).await {
                self.take_event(event)?;
            }
        }
    }

    fn held(&self) -> impl Iterator<Item = (String, i32)> {
        let topics = self.assignments.iter().flatten().flatten();
        topics.flat_map(|(topic, partitions)| partitions.iter().map(|&p| (topic.clone(), p)))
    }

    /// Whether all that it reads has stopped, or all that would feed its repartitions. Under a plan or
    /// a supervisor it stays, or those partitions would go round and end each worker in turn. One that
    /// has never read does end, so that a submit fails at once.
    fn is_useless(&self) -> bool {
        let engine = &self.commons.engine;
        let is_stopped = |key| self.stopped.contains_key(&key);
        let mut inputs = self
            .held()
            .filter(|key| engine.topology.repartition_through(&key.0).is_none())
            .peekable();
        let all_stopped = if inputs.peek().is_some() {
            inputs.all(is_stopped)
        } else {
            self.held().all(is_stopped)
        };

        all_stopped
            && engine.progress.plan.lock().is_none()
            && !(engine.options.is_supervised && self.has_read)
    }

    fn is_over(&self, key: &(String, i32)) -> bool {
        let is_finished = self.unfinished.as_ref().is_some_and(|ends| !ends.contains_key(key));
        is_finished || self.stopped.contains_key(key)
    }

    /// Whether the end of a repartition's topic has yet to be fixed.
    fn is_open_repartition(&self, topic: &str) -> bool {
        let is_open = |ends: &Vec<i64>| ends.contains(&OPEN_END);
        self.commons.engine.topology.repartition_through(topic).is_some()
            && self
                .commons
                .ends
                .as_ref()
                .is_some_and(|ends| ends.lock().get(topic).is_some_and(is_open))
    }

    /// Whether all workers have sent what they will, and this one its last ticks too.
    fn has_sent_all(&self, repartition: &RepartitionSpec) -> bool {
        let topology = &self.commons.engine.topology;
        let is_busy = |key: &(String, i32)| {
            !self.stopped.contains_key(key) && topology.sends_to(&key.0, repartition)
        };
        !self.unfinished.iter().flatten().any(|(key, _)| is_busy(key))
            && !self.held().any(|key| !self.drained.contains(&key) && is_busy(&key))
    }

    /// Fixes the ends of the repartitions that have got all their input. A failure only delays that.
    async fn close_repartitions(&mut self) {
        let commons = self.commons.clone();
        for repartition in &commons.engine.topology.repartitions {
            let topic = commons.engine.topology.topic_of(repartition);
            let source = &commons.engine.connections[repartition.spout].source;
            if self.is_open_repartition(topic)
                && self.has_sent_all(repartition)
                && let Ok(ends) =
                    source.offsets(topic, repartition.partitions, LogPoint::Latest).await
            {
                commons
                    .ends
                    .iter()
                    .for_each(|all| drop(all.lock().insert(topic.to_owned(), ends.clone())));
                self.topics_of(repartition.spout)
                    .for_each(|topic| topic.send(coordinator::CoordinatorEvent::EndsKnown));
                (0..)
                    .zip(ends)
                    .for_each(|(partition, end)| self.note_end((topic.to_owned(), partition), end));
            }
        }
    }

    fn note_end(&mut self, key: (String, i32), offset: i64) {
        if let Some(end) = self.unfinished.as_mut().and_then(|ends| ends.get_mut(&key)) {
            *end = offset;
        }
        let committed = self.committed.get(&key).map(|&offset| (key.1, offset));
        self.note_commits(&key.0, committed.into_iter().collect());
    }

    /// Notes which partitions other workers have finished. A failure only delays the end.
    async fn watch_others(&mut self) {
        let commons = self.commons.clone();
        for (topic, ends) in
            &commons.ends.as_ref().map(|ends| ends.lock().clone()).unwrap_or_default()
        {
            let is_open = |partition| !self.is_over(&(topic.clone(), partition));
            if (0..ends.len() as i32).any(is_open)
                && let Some(spout) = commons.engine.topology.reader_of(topic)
                && let Ok(stored) = commons.engine.connections[spout]
                    .source
                    .committed(topic, ends.len() as i32)
                    .await
            {
                let offsets = (0..).zip(stored).filter_map(|(p, s)| Some((p, s?.offset)));
                self.note_commits(topic, offsets.collect());
            }
        }
    }

    fn note_commits(&mut self, topic: &str, offsets: BTreeMap<i32, i64>) {
        let Some(unfinished) = &mut self.unfinished else { return };
        for (partition, offset) in offsets {
            let key = (topic.to_owned(), partition);
            if unfinished.get(&key).is_some_and(|&end| offset >= end) {
                unfinished.remove(&key);
            }
            self.committed.insert(key, offset);
        }
    }

    fn take_event(&mut self, event: WorkerEvent) -> Result<()> {
        match event {
            WorkerEvent::Group(spout, GroupEvent::Assigned(assignment, release)) => {
                self.assign(spout, assignment, REVOKE_DRAIN, &release);
            }
            WorkerEvent::Group(spout, GroupEvent::Lost(assignment)) => {
                // A ledger refuses a commit that comes too late. The group might not.
                if self.commons.stores.is_none() {
                    self.topics_of(spout)
                        .for_each(|topic| topic.send(coordinator::CoordinatorEvent::Lost));
                    let lost = self.assignments[spout].take().unwrap_or_default();
                    lost.keys()
                        .for_each(|topic| self.commons.engine.live.hold(topic, &BTreeSet::new()));
                    self.stopped.retain(|(topic, _), _| !lost.contains_key(topic));
                }
                self.assign(spout, assignment, Duration::ZERO, &(Arc::new(()) as RevokeGuard));
            }
            WorkerEvent::Group(_, GroupEvent::Publish) => {
                self.topics
                    .values()
                    .for_each(|topic| topic.send(coordinator::CoordinatorEvent::Roll(None)));
            }
            WorkerEvent::Group(_, GroupEvent::Planned(plan)) => {
                *self.commons.engine.progress.plan.lock() = Some(plan)
            }
            WorkerEvent::Opened { topic, partition } => {
                self.has_read = true;
                self.drained.remove(&(topic, partition));
            }
            WorkerEvent::Drained { topic, partition } => {
                self.drained.insert((topic, partition));
            }
            WorkerEvent::Ended { topic, partition, offset } => {
                self.note_end((topic, partition), offset)
            }
            WorkerEvent::Committed { topic, offsets } => self.note_commits(&topic, offsets),
            WorkerEvent::Stopped { topic, partitions, error } => {
                let numbers = Vec::from_iter(&partitions);
                let error =
                    error.context(format!("`{topic}` has stopped at partitions {numbers:?}"));
                tracing::error!("{error}");
                let is_meant = |(name, p): &(String, i32)| *name == topic && partitions.contains(p);
                let (keys, live): (Vec<_>, _) =
                    (self.held().filter(is_meant).collect(), &self.commons.engine.live);
                live.note_error(error.to_string());
                keys.iter().for_each(|(_, p)| {
                    live.partition(&topic, *p).lock().stopped = Some(error.clone())
                });
                self.stopped.extend(keys.into_iter().map(|key| (key, error.clone())));
            }
            WorkerEvent::Group(_, GroupEvent::Failed(error)) | WorkerEvent::Failed(error) => {
                return Err(error);
            }
        }
        Ok(())
    }

    fn topics_of(
        &self,
        spout: SpoutId,
    ) -> impl Iterator<Item = &Sender<coordinator::CoordinatorEvent>> {
        self.topics.iter().filter(move |((own, _), _)| *own == spout).map(|(_, topic)| topic)
    }

    /// Tells each topic whose partitions have changed.
    fn assign(
        &mut self,
        spout: SpoutId,
        assignment: Assignment,
        drain: Duration,
        release: &RevokeGuard,
    ) {
        let engine = &self.commons.engine;
        let before = self.assignments[spout].take().unwrap_or_default();
        for name in before.keys().chain(assignment.keys()).collect::<BTreeSet<_>>() {
            if before.get(name) == assignment.get(name) {
                continue;
            }
            self.stopped.retain(|(topic, _), _| topic != name);
            let partitions = assignment.get(name).cloned().unwrap_or_default();
            engine.live.hold(name, &partitions);
            let topic = self.topics.entry((spout, name.clone())).or_insert_with(|| {
                let (sender, events) = mailbox();
                let topic = TopicCoordinator::new(
                    self.commons.clone(),
                    spout,
                    name,
                    sender.clone(),
                    events,
                );
                self.tasks.push(engine.scheduler.spawn(supervised(engine.clone(), topic.serve())));
                sender
            });
            topic.send(coordinator::CoordinatorEvent::Assigned(TopicAssignment {
                partitions,
                drain_until: engine.scheduler.now() + drain,
                release: release.clone(),
            }));
        }
        self.assignments[spout] = Some(assignment);
        if self.assignments.iter().all(Option::is_some) {
            *engine.live.phase.lock() = WorkerPhase::Running;
        }
    }
}
