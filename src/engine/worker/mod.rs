//! The life of a worker: it opens the components, starts its tasks, joins the consumer groups, and
//! runs until it is stopped.
//!
//! The `run` and `schema` commands, replays, local mode, the test driver and the simulation each
//! assemble a [`Worker`] and run it. This file has the checks and the opening that come before any
//! task starts.
//!
//! - [`running`]: starts the tasks, and shuts them down.
//! - [`event_loop`]: passes assignments on to the topic coordinators, and decides when to stop.
//! - [`until_end`]: tracks how far all workers have come, for `--until-end`.

mod event_loop;
mod running;
mod until_end;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Either, select};

use self::running::RunningWorker;
use super::observe::live::LiveStatus;
use super::observe::status::WorkerPhase;
use super::resume::JobLog;
use super::{Engine, Probe, ReplayJob, WorkerOptions, WorkerProgress};
use crate::api::Context;
use crate::base::scheduler::{OutageSubject, Scheduler, mailbox};
use crate::base::server_watch::{ClientId, ServerWatch};
use crate::base::{Error, Result, panic_error};
use crate::repartition;
use crate::spi::AnySink;
use crate::spi::source::{Connection, GroupEvent, LogPoint};
use crate::spi::two_phase::{ActiveTopics, ReplayLog, TwoPhaseConnector, TwoPhaseContext};
use crate::topology::{NodeKind, SpoutId, Topology};

/// Giving up revoked partitions may take 10 s. Records in flight get this much of it, and the commit
/// gets the rest.
pub(super) const REVOKE_DRAIN: Duration = Duration::from_secs(5);
/// How long records in flight may take to finish when the worker is asked to stop.
const SHUTDOWN_DRAIN: Duration = Duration::from_secs(10);

/// The end offset of each partition, by topic.
type EndOffsets = BTreeMap<String, Vec<i64>>;

/// What the sources and the worker's tasks report to its event loop.
pub(crate) enum WorkerEvent {
    /// From the consumer group of a spout.
    Group(SpoutId, GroupEvent),
    /// A partition has a new task.
    Opened { topic: String, partition: i32 },
    /// A partition has nothing left in flight, not even its last ticks.
    Drained { topic: String, partition: i32 },
    /// A partition whose end was not known in advance has reached it.
    Ended { topic: String, partition: i32, offset: i64 },
    /// The consumer group has taken these offsets.
    Committed { topic: String, offsets: BTreeMap<i32, i64> },
    /// These partitions cannot go on without an operator.
    Stopped { topic: String, partitions: BTreeSet<i32>, error: Error },
    /// The whole worker cannot go on.
    Failed(Error),
}

/// All that a worker needs in order to run.
pub(crate) struct Worker {
    pub topology: Topology,
    pub options: WorkerOptions,
    pub context: Context,
    pub scheduler: Scheduler,
    /// The clients of each spout, indexed by [`SpoutId`].
    pub connections: Vec<Connection>,
    /// Connects to the topology's two-phase sinks.
    pub two_phase: Box<dyn TwoPhaseConnector>,
    pub progress: Arc<WorkerProgress>,
    pub probe: Option<Arc<dyn Probe>>,
}

/// What the spouts read, as found when the worker starts.
struct WorkerInputs {
    /// The topics of each spout, indexed by [`SpoutId`].
    topics: Vec<Vec<String>>,
    /// Set with `--until-end`.
    ends: Option<EndOffsets>,
}

impl Worker {
    /// Runs until `stop` completes, the end is reached, or nothing can go on. Dropping this future
    /// abandons everything, as a crash does.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let mut stop = pin!(stop);
        let mut running = match select(pin!(self.start()), stop.as_mut()).await {
            Either::Left((running, _)) => running?,
            Either::Right(_) => return Ok(()),
        };
        let result = match select(pin!(running.event_loop()), stop).await {
            Either::Left((result, _)) => result,
            Either::Right(_) => Ok(()),
        };
        let drain = if result.is_ok() { SHUTDOWN_DRAIN } else { Duration::ZERO };
        let closed = running.shut_down(drain).await;
        result.and(closed)
    }

    /// Each step waits out the outages of its servers. The consumer groups are joined last, so a
    /// worker that cannot start takes no partition from another.
    async fn start(self) -> Result<RunningWorker> {
        let Self { mut topology, options, context, scheduler, mut connections, .. } = self;
        let live = LiveStatus::new(&topology, &options, scheduler.clock());
        self.progress.begin(&topology, &live);
        context.log_warnings();

        let inputs = find_inputs(&topology, &options, &connections, &scheduler).await?;
        open_sinks(&mut topology, &mut connections, &context, &scheduler).await?;
        let active_topics = Arc::new(ActiveTopics::default());
        let sink_context = sink_context(&options, &scheduler, &active_topics);
        let two_phase_sink = self.two_phase.connect(sink_context).await?;
        if options.replay.is_none() {
            register(&topology, &options, &connections, &scheduler).await?;
        }
        topology.warn(&context);
        *live.phase.lock() = WorkerPhase::Joining;

        let (worker, events) = mailbox();
        let local_state = options.local_state(&topology);
        local_state.directory.delete_abandoned();
        let engine = Arc::new(Engine {
            topology,
            options,
            context,
            scheduler,
            connections,
            two_phase_sink,
            local_state,
            progress: self.progress,
            live,
            probe: self.probe,
            worker,
            partition_tasks: Default::default(),
        });
        let running = RunningWorker::start(engine.clone(), events, active_topics, inputs.ends)?;

        for (spout, topics) in inputs.topics.into_iter().enumerate() {
            let worker = engine.worker.clone();
            let listener = Arc::new(move |event| worker.send(WorkerEvent::Group(spout, event)));
            engine.connections[spout].source.join(topics, listener)?;
        }
        Ok(running)
    }
}

/// Creates the topics of repartitions, and lists the topics of each spout.
async fn find_inputs(
    topology: &Topology,
    options: &WorkerOptions,
    connections: &[Connection],
    scheduler: &Scheduler,
) -> Result<WorkerInputs> {
    let mut topics = Vec::new();
    let mut ends = EndOffsets::new();
    for (connection, (node, _)) in connections.iter().zip(&topology.spouts) {
        let name = OutageSubject::spout(&topology.nodes[*node].name);
        let source = &connection.source;
        scheduler.retry_while_unavailable(&name, || repartition::create_topic(connection)).await?;
        let own_topics = scheduler.retry_while_unavailable(&name, || source.topics()).await?;
        if options.until_end {
            for topic in &own_topics {
                let read_ends = || async {
                    let partitions =
                        source.describe(topic).await?.map_or(0, |topic| topic.partitions);
                    source.offsets(topic, partitions, LogPoint::Latest).await
                };
                let latest = scheduler.retry_while_unavailable(&name, read_ends).await?;
                ends.insert(topic.clone(), latest);
            }
        }
        topics.push(own_topics);
    }

    if options.replay.is_none() {
        repartition::leave_ends_open(topology, &mut ends);
    }
    Ok(WorkerInputs { topics, ends: options.until_end.then_some(ends) })
}

/// Opens the sinks that ack each tuple, the async bolts, and the sinks of dead letters.
async fn open_sinks(
    topology: &mut Topology,
    connections: &mut [Connection],
    context: &Context,
    scheduler: &Scheduler,
) -> Result<()> {
    for id in 0..topology.nodes.len() {
        let context = context.for_task(topology.task_identity(id));
        let node = &mut topology.nodes[id];
        if let NodeKind::Sink(sink) | NodeKind::Async(sink) = &mut node.kind {
            let name = OutageSubject::component(&node.name);
            // Without a named server, a slow `open` may be local work, such as loading a file.
            let client = ClientId::Component(node.name.clone());
            let watch = sink.options().server.map(|server| ServerWatch::new(client, server));
            open_sink(scheduler, &name, watch.unwrap_or_default(), &mut **sink, &context).await?;
        }
    }
    for connection in connections {
        let sink = &mut *connection.dead_letters;
        // This sink opens through the clients of its spout, which have their own watch.
        let watch = ServerWatch::default();
        open_sink(scheduler, &"the sink of dead letters".into(), watch, sink, context).await?;
    }
    Ok(())
}

async fn open_sink(
    scheduler: &Scheduler,
    name: &OutageSubject,
    watch: ServerWatch,
    sink: &mut dyn AnySink,
    context: &Context,
) -> Result<()> {
    // The lock lets each attempt borrow the sink mutably.
    let sink = futures::lock::Mutex::new(sink);
    let open = || watch.during(async { sink.lock().await.open(context).await });
    let opened = scheduler.retry_while_unavailable(name, open).await;
    opened.map_err(|error| if error.is_in_settings() { error } else { error.context(name) })
}

fn sink_context(
    options: &WorkerOptions,
    scheduler: &Scheduler,
    active_topics: &Arc<ActiveTopics>,
) -> TwoPhaseContext {
    let replay_log = |job: &ReplayJob| ReplayLog { name: job.name.clone(), url: job.home.clone() };
    TwoPhaseContext {
        scheduler: scheduler.clone(),
        writer_info: options.writer_info.clone(),
        replay: options.replay.as_ref().map(replay_log),
        write_memory: options.memory_quarter(),
        active_topics: active_topics.clone(),
        log_segment: options.tuning.commit_log_segment,
    }
}

/// Takes the topology's name for this job in the job log. A topology that must see all partitions
/// then waits until no other worker is in the consumer group.
async fn register(
    topology: &Topology,
    options: &WorkerOptions,
    connections: &[Connection],
    scheduler: &Scheduler,
) -> Result<()> {
    for spout in topology.resuming_spouts() {
        let source = &*connections[spout].source;
        let register = || JobLog::register(source, topology, options);
        scheduler.retry_while_unavailable("the job log", register).await?;

        let Some(why) = topology.needs_one_worker() else { continue };
        let check_is_alone = || async {
            if source.has_other_worker().await? {
                return Err(Error::unavailable(format!(
                    "another worker is in the group, and {why}"
                )));
            }
            Ok(())
        };
        scheduler.retry_while_unavailable("this worker", check_is_alone).await?;
    }
    Ok(())
}

/// Runs a task, and stops the worker if it panics. The other tasks would wait for it for ever.
pub(super) async fn supervised(engine: Arc<Engine>, task: impl Future<Output = ()>) {
    if let Err(panic) = AssertUnwindSafe(task).catch_unwind().await {
        engine.fail(Error::fatal(format!("a task of the worker {}", panic_error(panic))));
    }
}
