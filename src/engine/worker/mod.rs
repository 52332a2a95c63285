//! Starts a worker's tasks, and shuts them down.

mod follow;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{Either, join_all, select};
use tokio::sync::Semaphore;

use super::coordinator::{TopicAssignment, WorkerResources};
use super::key_logs::KeyLogs;
use super::observe::live;
use super::observe::live::{LiveStatus, WorkerPhase};
use super::poison::Watchdog;
use super::resume::JobLog;
use super::runners::executor::{ExecutorCommand, ExecutorContext, RunnerSenders};
use super::runners::grouped::Work;
use super::runners::{executor, grouped, sink};
use super::{Engine, Probe, WorkerOptions, WorkerProgress, coordinator, rate_limit};
use crate::api::Context;
use crate::base::scheduler::{Mailbox, Scheduler, Sender, Task, mailbox};
use crate::base::{Error, Result, panic_error};
use crate::lake::ledger::LedgerStores;
use crate::spi::AnySink;
use crate::spi::source::{Assignment, Connection, GroupEvent, LogPoint, OPEN_END, RevokeGuard};
use crate::stores::OpenStore;
use crate::topology::{NodeKind, SpoutId, Topology};
use crate::tuple::memory::MemoryBudget;

/// A revoke has 10 s. Records in flight get this much of it, and the roll the rest.
pub(super) const REVOKE_DRAIN: Duration = Duration::from_secs(5);
const SHUTDOWN_DRAIN: Duration = Duration::from_secs(10);
const SHUTDOWN: Duration = Duration::from_secs(20);
/// The time to leave the group, for the bolts to close, and for each sink to.
const FAREWELL: Duration = Duration::from_secs(4);
/// The time for dedup to withdraw its open claims, and to forget what has expired.
const LAST_EXPIRY: Duration = Duration::from_secs(2);
/// How many small files are written at once. HDFS takes half a second to close one.
const SMALL_UPLOADS: usize = 64;

pub(crate) enum WorkerEvent {
    Group(SpoutId, GroupEvent),
    /// A partition has a new lane.
    Opened {
        topic: String,
        partition: i32,
    },
    /// A partition has nothing left in flight, not even its last ticks.
    Drained {
        topic: String,
        partition: i32,
    },
    /// A partition with an open end has reached it.
    Ended {
        topic: String,
        partition: i32,
        offset: i64,
    },
    Committed {
        topic: String,
        offsets: BTreeMap<i32, i64>,
    },
    Stopped {
        topic: String,
        partitions: BTreeSet<i32>,
        error: Error,
    },
    Failed(Error),
}

pub(crate) struct Worker {
    pub topology: Topology,
    pub options: WorkerOptions,
    pub context: Context,
    pub scheduler: Scheduler,
    /// By spout.
    pub connections: Vec<Connection>,
    pub open_store: OpenStore,
    pub progress: Arc<WorkerProgress>,
    pub probe: Option<Arc<dyn Probe>>,
}

impl Worker {
    /// Runs until `stop` ends, the end is reached, or nothing can go on. Dropping this future
    /// abandons everything, as a crash does.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let mut stop = pin!(stop);
        let mut running = match select(pin!(self.start()), stop.as_mut()).await {
            Either::Left((running, _)) => running?,
            Either::Right(_) => return Ok(()),
        };
        let result = match select(pin!(running.follow()), stop).await {
            Either::Left((result, _)) => result,
            Either::Right(_) => Ok(()),
        };
        let drain = if result.is_ok() { SHUTDOWN_DRAIN } else { Duration::ZERO };
        let closed = running.shut_down(drain).await;
        result.and(closed)
    }

    async fn start(self) -> Result<RunningWorker> {
        let Self { mut topology, options, context, scheduler, mut connections, .. } = self;
        let live = LiveStatus::new(&topology, options.tuning.executors, scheduler.clock());
        self.progress.begin(&topology, &live);
        context.log_warnings();
        let mut topics = Vec::new();
        let mut ends = options.until_end.then(BTreeMap::new);
        for (Connection { source, repartition, .. }, (node, _)) in
            connections.iter().zip(&topology.spouts)
        {
            let name = format!("the spout `{}`", topology.nodes[*node].name);
            if let Some(repartition) = repartition {
                scheduler.retry_while_unavailable(&name, || repartition.prepare()).await?;
            }
            let own = scheduler.retry_while_unavailable(&name, || source.topics()).await?;
            for topic in &own {
                let latest = || async {
                    let partitions = source.describe(topic).await?.map_or(0, |t| t.partitions);
                    source.offsets(topic, partitions, LogPoint::Latest).await
                };
                if let Some(ends) = &mut ends {
                    ends.insert(
                        topic.clone(),
                        scheduler.retry_while_unavailable(&name, latest).await?,
                    );
                }
            }
            topics.push(own);
        }
        // These end where they are once all before them is finished.
        for repartition in topology.repartitions.iter().filter(|_| options.replay.is_none()) {
            ends.iter_mut()
                .filter_map(|ends| ends.get_mut(topology.topic_of(repartition)))
                .for_each(|ends| ends.fill(OPEN_END));
        }
        for id in 0..topology.nodes.len() {
            let context = context.for_task(topology.task_identity(id));
            let node = &mut topology.nodes[id];
            if let NodeKind::Sink(sink) | NodeKind::Async(sink) = &mut node.kind {
                open(&scheduler, &format!("`{}`", node.name), &mut **sink, &context).await?;
            }
        }
        for Connection { dead_letters, .. } in &mut connections {
            open(&scheduler, "the sink of dead letters", &mut **dead_letters, &context).await?;
        }
        for url in topology.file_urls() {
            let store = (self.open_store)(&url)?;
            scheduler.retry_while_unavailable(&url, || store.check()).await?;
        }
        if options.replay.is_none() {
            register(&topology, &options, &connections, &scheduler).await?;
        }
        topology.warn(&context);
        *live.phase.lock() = WorkerPhase::Joining;

        let (worker, events) = mailbox();
        let progress = self.progress;
        let probe = self.probe;
        let local_state = options.local_state(&topology);
        local_state.directory.delete_abandoned();
        let engine = Arc::new(Engine {
            local_state,
            topology,
            options,
            context,
            scheduler,
            connections,
            progress,
            live,
            probe,
            worker,
            partition_tasks: Default::default(),
        });
        let running = RunningWorker::start(engine.clone(), events, self.open_store, ends)?;
        for (spout, topics) in topics.into_iter().enumerate() {
            let worker = engine.worker.clone();
            let listener = Arc::new(move |event| worker.send(WorkerEvent::Group(spout, event)));
            engine.connections[spout].source.join(topics, listener)?;
        }
        Ok(running)
    }
}

/// Takes the topology's name for this job. A topology that must see all partitions then waits until
/// no other worker has any.
async fn register(
    topology: &Topology,
    options: &WorkerOptions,
    connections: &[Connection],
    scheduler: &Scheduler,
) -> Result<()> {
    for spout in topology.resuming_spouts() {
        let source = &*connections[spout].source;
        scheduler
            .retry_while_unavailable("the job log", || JobLog::register(source, topology, options))
            .await?;
        let Some(why) = topology.needs_one_worker() else { continue };
        let is_alone = || async {
            match source.has_other_worker().await? {
                true => {
                    Err(Error::unavailable(format!("another worker is in the group, and {why}")))
                }
                false => Ok(()),
            }
        };
        scheduler.retry_while_unavailable("this worker", is_alone).await?;
    }
    Ok(())
}

async fn open(
    scheduler: &Scheduler,
    name: &str,
    sink: &mut dyn AnySink,
    context: &Context,
) -> Result<()> {
    let sink = futures::lock::Mutex::new(sink);
    let opened = scheduler
        .retry_while_unavailable(name, || async { sink.lock().await.open(context).await })
        .await;
    opened.map_err(|error| if error.is_in_settings() { error } else { error.context(name) })
}

/// A task that panics would leave the others waiting for ever, so it stops the worker.
pub(super) async fn supervised(engine: Arc<Engine>, task: impl Future<Output = ()>) {
    if let Err(panic) = AssertUnwindSafe(task).catch_unwind().await {
        engine.fail(Error::fatal(format!("a task of the worker {}", panic_error(panic))));
    }
}

struct RunningWorker {
    commons: Arc<WorkerResources>,
    events: Mailbox<WorkerEvent>,
    tasks: Vec<Task<()>>,
    runners: RunnerSenders,
    topics: BTreeMap<(SpoutId, String), Sender<coordinator::CoordinatorEvent>>,
    /// By spout. `None` until its group has answered.
    assignments: Vec<Option<Assignment>>,
    committed: BTreeMap<(String, i32), i64>,
    drained: BTreeSet<(String, i32)>,
    stopped: BTreeMap<(String, i32), Error>,
    has_read: bool,
    /// With `--until-end`, the ends that no commit has reached.
    unfinished: Option<BTreeMap<(String, i32), i64>>,
    _watchdog: Option<Watchdog>,
}

impl RunningWorker {
    fn start(
        engine: Arc<Engine>,
        events: Mailbox<WorkerEvent>,
        open: OpenStore,
        ends: Option<BTreeMap<String, Vec<i64>>>,
    ) -> Result<Self> {
        let scheduler = &engine.scheduler;
        let topology = &engine.topology;
        let mut tasks = Vec::new();
        let mut runners = RunnerSenders::default();
        let mut executors = Vec::new();
        for node in engine.nodes_and_dead_letters().filter(|&node| engine.sink(node).is_some()) {
            let (sender, deliveries) = mailbox();
            let serve = sink::serve(engine.clone(), node, deliveries);
            tasks.push(scheduler.spawn(supervised(engine.clone(), serve)));
            runners.sinks.insert(node, sender);
        }
        for (id, node) in topology.nodes.iter().enumerate() {
            for index in 0..node.grouping.as_ref().map_or(0, |grouping| grouping.tasks) {
                let (sender, work) = mailbox();
                let serve = grouped::serve(engine.clone(), (id, index), (sender.clone(), work));
                let serve = supervised(engine.clone(), serve);
                tasks.push(scheduler.spawn_executor(format!("{}-{index}", node.name), serve)?);
                runners.tasks.entry(id).or_default().push(sender);
            }
        }
        for index in 0..engine.options.tuning.executors {
            let (sender, jobs) = mailbox();
            let serve =
                executor::serve(ExecutorContext::new(engine.clone(), runners.clone()), jobs);
            let serve = supervised(engine.clone(), serve);
            tasks.push(scheduler.spawn_executor(format!("executor-{index}"), serve)?);
            executors.push(sender);
        }
        let valve = engine.options.valve();
        tasks.extend(valve.clone().map(|valve| {
            scheduler.spawn(supervised(engine.clone(), rate_limit::keep(engine.clone(), valve)))
        }));
        let may_idle = topology.stateful().any(|(node, _)| topology.nodes[node].ticks());
        if engine.options.is_watched || may_idle || !engine.options.priority.is_empty() {
            tasks.push(scheduler.spawn(supervised(engine.clone(), live::watch(engine.clone()))));
        }
        let urls = topology.file_urls();
        let home = engine.options.replay.as_ref().map(|job| &*job.home).or(topology.ledger_url());
        let parts = urls.iter().filter_map(|url| Some(open(url).ok()?.part_size()));
        // With less, no file could be uploaded before it rolls.
        let one_upload = (4 << 20) + parts.max().unwrap_or(0);
        let stores = home.map(|home| LedgerStores { home: home.to_owned(), urls, open });
        let watchdog =
            engine.options.is_guarded.then(|| Watchdog::start(engine.clone())).transpose()?;
        let unfinished = ends.as_ref().map(|ends| {
            let each = ends.iter().flat_map(|(topic, ends)| {
                (0..).zip(ends).map(|(partition, &end)| ((topic.clone(), partition), end))
            });
            each.collect()
        });
        let assignments = vec![None; topology.spouts.len()];
        let quarter = engine.options.memory_quarter();
        let commons = Arc::new(WorkerResources {
            executors,
            key_logs: KeyLogs::new(engine.clone(), stores.clone()),
            stores,
            ends: ends.map(Into::into),
            tuple_memory: MemoryBudget::new(quarter),
            upload_memory: Semaphore::new(quarter.clamp(one_upload, 128 << 20) >> 10).into(),
            small_uploads: Semaphore::new(SMALL_UPLOADS),
            file_memory: Arc::default(),
            rota: Arc::default(),
            valve,
            next_task_id: 0.into(),
            engine,
        });
        let topics = BTreeMap::new();
        let committed = BTreeMap::new();
        let stopped = BTreeMap::new();
        Ok(Self {
            commons,
            events,
            tasks,
            runners,
            topics,
            assignments,
            committed,
            drained: BTreeSet::new(),
            has_read: false,
            stopped,
            unfinished,
            _watchdog: watchdog,
        })
    }

    async fn close_bolts(&self) {
        let (release, released) = oneshot::channel::<()>();
        let release: RevokeGuard = Arc::new(release);
        self.commons.executors.iter().for_each(|e| e.send(ExecutorCommand::Stop(release.clone())));
        self.runners.tasks.values().flatten().for_each(|t| t.send(Work::Stop(release.clone())));
        drop(release);
        if self.commons.engine.scheduler.within(FAREWELL, released).await.is_none() {
            tracing::warn!("a bolt did not close in {FAREWELL:?}");
        }
    }

    /// Commits what can be settled in time, leaves the group and closes the components.
    async fn shut_down(mut self, drain: Duration) -> Result<()> {
        let engine = self.commons.engine.clone();
        *engine.live.phase.lock() = WorkerPhase::Draining;
        let (release, released) = oneshot::channel::<()>();
        let release: RevokeGuard = Arc::new(release);
        // All topics hear it, since one may still be busy with a revoke.
        for topic in self.topics.values() {
            let drain_until = engine.scheduler.now() + drain;
            let release = release.clone();
            let order = TopicAssignment { partitions: BTreeSet::new(), drain_until, release };
            topic.send(coordinator::CoordinatorEvent::Assigned(order));
        }
        drop(release);
        if engine.scheduler.within(SHUTDOWN, released).await.is_none() {
            tracing::warn!(
                "no commit within {SHUTDOWN:?}; the next worker will read the rest again"
            );
        }
        self.close_bolts().await;
        // Short runs with `--until-end` would otherwise never find their partitions idle.
        engine.scheduler.within(LAST_EXPIRY, self.commons.key_logs.expire()).await;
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
        let left = engine.scheduler.within(FAREWELL, join_all(leaving)).await;
        result = left.into_iter().flatten().fold(result, Result::and);
        for node in engine.nodes_and_dead_letters() {
            if let Some(sink) = engine.sink(node) {
                let late = || Err(Error::fatal(format!("it did not close in {FAREWELL:?}")));
                let closed =
                    engine.scheduler.within(FAREWELL, sink.close()).await.unwrap_or_else(late);
                result =
                    result.and(closed.map_err(|e| e.context(format!("`{}`", engine.name(node)))));
            }
        }
        result
    }
}
