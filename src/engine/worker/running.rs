//! Starts the long-lived tasks of a worker, and shuts them down in order.
//!
//! [`Worker::run`](super::Worker::run) creates the [`RunningWorker`] once the components are open.
//! Topic coordinators are started later, by the event loop, as their topics are assigned.
//!
//! The last commits come before the worker leaves its consumer groups, and the sinks are closed last.
//! Each step of the shutdown has a time limit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::join_all;

use super::until_end::EndTracker;
use super::{EndOffsets, WorkerEvent, supervised};
use crate::base::scheduler::{Mailbox, Sender, Task, mailbox};
use crate::base::{Error, Result};
use crate::engine::coordinator::{
    CoordinatorEvent, RollScheduler, TopicAssignment, WorkerResources,
};
use crate::engine::key_logs::KeyLogs;
use crate::engine::observe::sampler;
use crate::engine::observe::status::WorkerPhase;
use crate::engine::poison::Watchdog;
use crate::engine::runners::executor::{self, ExecutorCommand, ExecutorContext, RunnerSenders};
use crate::engine::runners::grouped::{self, Work};
use crate::engine::runners::sink;
use crate::engine::{Engine, rate_limit};
use crate::spi::source::{Assignment, RevokeGuard};
use crate::spi::two_phase::ActiveTopics;
use crate::topology::SpoutId;
use crate::tuple::memory::MemoryBudget;

/// The time for draining and the last commit.
const LAST_COMMIT_TIMEOUT: Duration = Duration::from_secs(20);
/// The time for each of these: closing all bolts, leaving the consumer groups, closing one sink.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(4);
/// The time for dedup to withdraw its open claims, and to forget the keys that have expired.
const LAST_EXPIRY_TIMEOUT: Duration = Duration::from_secs(2);

/// A topic's name and one of its partitions.
pub(super) type TopicPartition = (String, i32);

/// A worker whose tasks are running. Dropping it cancels them.
pub(super) struct RunningWorker {
    pub resources: Arc<WorkerResources>,
    pub events: Mailbox<WorkerEvent>,
    pub tasks: Vec<Task<()>>,
    runners: RunnerSenders,
    /// The coordinator of each topic that has ever been assigned, by spout and topic.
    pub coordinators: BTreeMap<(SpoutId, String), Sender<CoordinatorEvent>>,
    /// The partitions of each spout. `None` until the spout's consumer group has answered.
    pub assignments: Vec<Option<Assignment>>,
    /// The partitions that have nothing left in flight.
    pub drained: BTreeSet<TopicPartition>,
    /// The partitions that wait for an operator, each with the reason.
    pub stopped: BTreeMap<TopicPartition, Error>,
    /// Whether any partition has ever been started.
    pub has_read: bool,
    /// Set with `--until-end`.
    pub end_tracker: Option<EndTracker>,
    _watchdog: Option<Watchdog>,
}

impl RunningWorker {
    pub fn start(
        engine: Arc<Engine>,
        events: Mailbox<WorkerEvent>,
        active_topics: Arc<ActiveTopics>,
        ends: Option<EndOffsets>,
    ) -> Result<Self> {
        let scheduler = &engine.scheduler;
        let topology = &engine.topology;
        let options = &engine.options;
        let mut tasks = Vec::new();
        let runners = start_runners(&engine, &mut tasks)?;
        let executors = start_executors(&engine, &runners, &mut tasks)?;

        let rate_limiter = options.rate_limiter();
        if let Some(rate_limiter) = &rate_limiter {
            let refill = rate_limit::refill(engine.clone(), rate_limiter.clone());
            tasks.push(scheduler.spawn(supervised(engine.clone(), refill)));
        }
        // The status, priorities, and the ticks of stateful bolts all need each partition's lag.
        let has_stateful_ticks = topology.stateful().any(|(node, _)| topology.nodes[node].ticks());
        if options.is_watched || has_stateful_ticks || !options.priority.is_empty() {
            tasks.push(scheduler.spawn(supervised(engine.clone(), sampler::run(engine.clone()))));
        }
        let watchdog =
            if options.is_guarded { Some(Watchdog::start(engine.clone())?) } else { None };

        let end_tracker = ends.as_ref().map(EndTracker::new);
        let assignments = vec![None; topology.spouts.len()];
        let resources = Arc::new(WorkerResources {
            executors,
            key_logs: KeyLogs::new(engine.clone()),
            ends: ends.map(Into::into),
            tuple_memory: MemoryBudget::new(options.memory_quarter()),
            pending_memory: Arc::default(),
            roll_scheduler: RollScheduler::new(active_topics),
            rate_limiter,
            next_task_id: 0.into(),
            engine,
        });
        Ok(Self {
            resources,
            events,
            tasks,
            runners,
            coordinators: BTreeMap::new(),
            assignments,
            drained: BTreeSet::new(),
            stopped: BTreeMap::new(),
            has_read: false,
            end_tracker,
            _watchdog: watchdog,
        })
    }

    /// Commits what can be settled within `drain`, leaves the consumer groups, and closes the
    /// components. Returns the first error.
    pub async fn shut_down(mut self, drain: Duration) -> Result<()> {
        let engine = self.resources.engine.clone();
        *engine.live.phase.lock() = WorkerPhase::Draining;
        self.revoke_all(drain).await;
        self.close_bolts().await;
        // Short runs with `--until-end` would otherwise never find their partitions idle.
        engine.scheduler.within(LAST_EXPIRY_TIMEOUT, self.resources.key_logs.expire()).await;
        self.tasks.clear();

        let mut result = Ok(());
        while let Some(event) = self.events.next().now_or_never() {
            if let WorkerEvent::Failed(error) | WorkerEvent::Stopped { error, .. } = event {
                result = result.and(Err(error));
            }
        }
        // A revoke that waits in the mailbox would hold up leaving.
        drop(self.events);

        let leaving = engine.connections.iter().map(|connection| connection.source.leave());
        let left = engine.scheduler.within(CLOSE_TIMEOUT, join_all(leaving)).await;
        for left in left.unwrap_or_default() {
            result = result.and(left);
        }
        let closed = close_sinks(&engine).await;
        result.and(closed)
    }

    /// Takes all partitions from the coordinators, and waits for their last commits.
    async fn revoke_all(&self, drain: Duration) {
        let scheduler = &self.resources.engine.scheduler;
        let (guard, all_dropped) = shared_guard();
        // Even a topic without partitions gets the event, since it may still be busy with a revoke.
        for coordinator in self.coordinators.values() {
            coordinator.send(CoordinatorEvent::Assigned(TopicAssignment {
                partitions: BTreeSet::new(),
                drain_until: scheduler.now() + drain,
                guard: guard.clone(),
            }));
        }
        drop(guard);
        if scheduler.within(LAST_COMMIT_TIMEOUT, all_dropped).await.is_none() {
            tracing::warn!(
                "no commit within {LAST_COMMIT_TIMEOUT:?}; the next worker will read the rest again"
            );
        }
    }

    async fn close_bolts(&self) {
        let (guard, all_dropped) = shared_guard();
        for executor in &self.resources.executors {
            executor.send(ExecutorCommand::Stop(guard.clone()));
        }
        for task in self.runners.tasks.values().flatten() {
            task.send(Work::Stop(guard.clone()));
        }
        drop(guard);
        if self.resources.engine.scheduler.within(CLOSE_TIMEOUT, all_dropped).await.is_none() {
            tracing::warn!("a bolt did not close in {CLOSE_TIMEOUT:?}");
        }
    }
}

/// Returns a guard, and a future that completes once all clones of the guard are dropped.
fn shared_guard() -> (RevokeGuard, oneshot::Receiver<()>) {
    let (sender, receiver) = oneshot::channel();
    (Arc::new(sender), receiver)
}

/// Starts a task for each sink and async bolt, and a thread for each task of a grouped bolt.
fn start_runners(engine: &Arc<Engine>, tasks: &mut Vec<Task<()>>) -> Result<RunnerSenders> {
    let mut runners = RunnerSenders::default();
    for node in engine.nodes_and_dead_letters().filter(|&node| engine.sink(node).is_some()) {
        let (sender, deliveries) = mailbox();
        let serve = sink::serve(engine.clone(), node, deliveries);
        tasks.push(engine.scheduler.spawn(supervised(engine.clone(), serve)));
        runners.sinks.insert(node, sender);
    }

    for (id, node) in engine.topology.nodes.iter().enumerate() {
        for index in 0..node.grouping.as_ref().map_or(0, |grouping| grouping.tasks) {
            let (sender, work) = mailbox();
            let serve = grouped::serve(engine.clone(), (id, index), (sender.clone(), work));
            let serve = supervised(engine.clone(), serve);
            tasks.push(engine.scheduler.spawn_executor(format!("{}-{index}", node.name), serve)?);
            runners.tasks.entry(id).or_default().push(sender);
        }
    }
    Ok(runners)
}

/// Starts the threads on which partition tasks run.
fn start_executors(
    engine: &Arc<Engine>,
    runners: &RunnerSenders,
    tasks: &mut Vec<Task<()>>,
) -> Result<Vec<Sender<ExecutorCommand>>> {
    let mut executors = Vec::new();
    for index in 0..engine.options.tuning.executors {
        let (sender, commands) = mailbox();
        let context = ExecutorContext::new(engine.clone(), runners.clone());
        let serve = supervised(engine.clone(), executor::serve(context, commands));
        tasks.push(engine.scheduler.spawn_executor(format!("executor-{index}"), serve)?);
        executors.push(sender);
    }
    Ok(executors)
}

/// Closes every sink, even after one has failed, and returns the first error.
async fn close_sinks(engine: &Engine) -> Result<()> {
    let mut result = Ok(());
    for node in engine.nodes_and_dead_letters() {
        let Some(sink) = engine.sink(node) else { continue };
        let closed = match engine.scheduler.within(CLOSE_TIMEOUT, sink.close()).await {
            Some(closed) => closed,
            None => Err(Error::fatal(format!("the sink did not close in {CLOSE_TIMEOUT:?}"))),
        };
        let closed = closed.map_err(|error| error.context(format!("`{}`", engine.name(node))));
        result = result.and(closed);
    }
    result
}
