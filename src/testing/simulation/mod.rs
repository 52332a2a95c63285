//! The deterministic simulation: the real engine on one seeded thread with a simulated clock,
//! against in-memory servers that can fail. A seed decides the order of tasks and every fault, so
//! `RAINBAND_SEEDS` repeats any failure.
//!
//! This file has the harness: [`SimWorld`] holds the servers and starts each [`SimWorker`]. No
//! consumer group assigns partitions: the tests do, and their assignments may overlap. A *step* is
//! one poll of a task of a simulated process. Tests call `broker.with(topic, partition, |_| ())` to
//! create the partitions up to that one.
//!
//! The other modules are tests:
//!
//! - `faults` checks the guarantees under random faults, against the model in `job`.
//! - `completeness`, `dedup`, `elements`, `order`, `repartitions`, `replays` and `resuming` do so for one
//!   feature each.
//! - `acks`, `audits`, `lag`, `recovery`, `seeks` and `topics` script single situations.

mod acks;
mod audits;
mod completeness;
mod dedup;
mod elements;
mod faults;
mod job;
mod lag;
mod order;
mod recovery;
mod repartitions;
mod replays;
mod resuming;
mod seeks;
mod topics;

use std::collections::BTreeMap;
use std::panic::{RefUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use parking_lot::Mutex;

use crate::api::{RunMode, Sink};
use crate::base::scheduler::process::SimulatedProcess;
use crate::base::scheduler::rule::{REMOVED, SafetyRule};
use crate::base::scheduler::{Scheduler, Task, seeded};
use crate::base::{Error, Result};
use crate::config::Config;
use crate::connectors::kafka::KafkaSpout;
use crate::engine;
use crate::engine::{Tuning, WorkerOptions, WorkerProgress};
use crate::lake::LakeConnector;
use crate::lake::sink::FileBolt;
use crate::local::broker::{Broker, BrokerSource};
use crate::local::controlled_source::ControlledSource;
use crate::local::memory_store::MemoryStore;
use crate::local::network::Network;
use crate::local::repartition::LocalRepartition;
use crate::ops::audit::AuditReport;
use crate::ops::{AdminContext, audit};
use crate::spi::source::{Assignment, Connection, GroupEvent};
use crate::spi::{Rejection, erase_sink};
use crate::stores::OpenStore;
use crate::topology::{Builder, Stream, Topology};
use crate::tuple::message::OwnedMessage;
use crate::tuple::{Message, Tuple};

const TOPIC: &str = "in";
/// The URL of the file sinks. It is never contacted, but mapped to the in-memory store.
const URL: &str = "hdfs://x:1";
/// The size limit of the dead letter topic. A larger message gets a dead letter that only points to
/// it.
const MAX_DEAD_LETTER_BYTES: usize = 1000;

/// What a test sees of a dead letter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct DeadLetterRow {
    partition: i32,
    offset: i64,
    component: String,
    error: String,
}

impl DeadLetterRow {
    fn new(partition: i32, offset: i64, component: &str, error: &str) -> Self {
        Self { partition, offset, component: component.to_owned(), error: error.to_owned() }
    }
}

/// The servers and the clock of one simulation run. They outlive its workers, and clones share
/// them.
#[derive(Clone)]
struct SimWorld {
    scheduler: Scheduler,
    network: Network,
    broker: Arc<Broker>,
    store: MemoryStore,
    dead_letters: SimDeadLetterSink,
    /// The options of the workers and commands that are started from now on.
    options: WorkerOptions,
}

/// Disables a safety rule of the engine, and asserts that `run` then fails for some seed below
/// `seeds`. This proves that the simulation can detect the bug. Most seeds pass, so the search begins
/// at `likely_seed`, which has failed before. The rule stays disabled on the test's thread
/// afterwards.
fn assert_fails_without(
    rule: SafetyRule,
    likely_seed: u64,
    seeds: u64,
    run: impl Fn(u64) + RefUnwindSafe,
) {
    REMOVED.set(Some(rule));
    let mut seeds = (likely_seed..seeds).chain(0..likely_seed);
    let failed = seeds.find(|&seed| catch_unwind(|| run(seed)).is_err());
    println!("without {rule:?}, seed {failed:?} fails");
    assert!(failed.is_some(), "no run with faults needs {rule:?}");
}

/// Runs a scenario in a new world. Returns its result, and a digest of which task ran when.
fn simulate<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    seed: u64,
    scenario: impl FnOnce(SimWorld) -> F,
) -> (T, u64) {
    seeded::run(seed, |scheduler| {
        let network = Network::new(scheduler.clone());
        let broker = Broker::new(scheduler.clone());

        // Small sizes, so that short runs trim the ledger and snapshot their state.
        let tuning = Tuning {
            executors: 2,
            commit_log_segment: 4,
            changelog_part: 200,
            shortest_chain: 500,
            time_sample: 8,
            keys_expire: true,
        };
        scenario(SimWorld {
            broker: broker.clone(),
            store: MemoryStore::new(network.clone()),
            dead_letters: SimDeadLetterSink {
                written: Arc::default(),
                is_down: Arc::default(),
                broker: broker.clone(),
            },
            options: WorkerOptions { tuning, ..WorkerOptions::default() },
            network,
            scheduler,
        })
    })
}

/// Runs a scenario under several seeds, which order its tasks differently.
fn under_seeds<F: Future<Output = ()> + Send + 'static>(scenario: impl Fn(SimWorld) -> F) {
    for seed in seeded::seeds(10) {
        simulate(seed, &scenario);
    }
}

/// Parses `body` as a section of the settings.
fn section(name: &str, body: &str) -> crate::config::Section {
    let config = Config::parse_at(&format!("[{name}]\n{body}"), Path::new("test.toml"), &[]);
    config.unwrap().section(name).unwrap()
}

/// Builds a topology from a Kafka spout on [`TOPIC`], to which `wire` adds the rest.
fn topology(wire: impl FnOnce(Stream<'_, Message>)) -> Topology {
    let builder: Builder = Topology::builder("test");
    wire(builder.spout("kafka", KafkaSpout::new(section("kafka", "topics = ['in']"))));
    builder.build().unwrap()
}

/// Returns a file sink that writes under `folder`, with further `settings` in TOML.
fn files(folder: &str, settings: &str) -> FileBolt {
    FileBolt::new(section("files", &format!("url = '{URL}'\npath = '{folder}'\n{settings}")))
}

impl SimWorld {
    /// Appends a message with the clock's timestamp to a partition of [`TOPIC`].
    fn send(&self, partition: i32, value: impl ToString) {
        let message = OwnedMessage {
            topic: TOPIC.into(),
            timestamp: Some(self.scheduler.wall_ms()),
            value: Some(value.to_string().into()),
            ..OwnedMessage::default()
        };
        self.broker.send(partition, message);
    }

    /// Lets the simulated time pass, while the workers run.
    async fn sleep(&self, seconds: f64) {
        self.scheduler.sleep(Duration::from_secs_f64(seconds)).await;
    }

    /// Returns the consumer group's offset in a partition of [`TOPIC`].
    fn committed(&self, partition: i32) -> Option<i64> {
        self.broker.with(TOPIC, partition, |log| log.committed.as_ref().map(|c| c.offset))
    }

    /// Returns the content of each file whose path begins with `folder`.
    fn published(&self, folder: &str) -> BTreeMap<String, String> {
        let files = self.store.files().into_iter().filter(|(path, _)| path.starts_with(folder));
        files.map(|(path, bytes)| (path, String::from_utf8(bytes).unwrap())).collect()
    }

    fn lines(&self, folder: &str) -> Vec<String> {
        self.published(folder).values().flat_map(|text| text.lines().map(str::to_owned)).collect()
    }

    /// Returns a source for each spout, behind `network`.
    fn sources(&self, topology: &Topology, network: &Network) -> Vec<Arc<ControlledSource>> {
        let members = topology
            .spouts
            .iter()
            .map(|(_, spout)| BrokerSource::alone(self.broker.clone(), spout.connector.clone()));
        members
            .map(|member| ControlledSource::new(network.clone(), member, self.broker.clone()))
            .collect()
    }

    fn connections(
        &self,
        topology: &Topology,
        sources: &[Arc<ControlledSource>],
    ) -> Vec<Connection> {
        let connect = |(spout, controlled): (usize, &Arc<ControlledSource>)| Connection {
            source: controlled.clone(),
            changelog: controlled.clone(),
            dead_letters: erase_sink(self.dead_letters.clone()),
            repartition: LocalRepartition::of(topology, spout, &self.broker, &controlled.network),
        };
        sources.iter().enumerate().map(connect).collect()
    }

    /// Returns a function that opens each URL under [`URL`] as a folder of the world's store.
    fn opener(&self, network: &Network) -> OpenStore {
        let store = self.store.clone();
        let network = network.clone();
        Arc::new(move |url| {
            let folder = url[URL.len()..].trim_matches('/');
            Ok(Arc::new(store.view(
                &if folder.is_empty() { String::new() } else { format!("{folder}/") },
                &network,
            )))
        })
    }

    /// Returns the context for an operator command that runs in the process of `scheduler`, behind
    /// `network`.
    fn admin_in(
        &self,
        topology: Topology,
        scheduler: &Scheduler,
        network: &Network,
    ) -> AdminContext {
        AdminContext {
            context: topology.context(RunMode::Offline, scheduler.clock()),
            connections: self.connections(&topology, &self.sources(&topology, network)),
            topology,
            options: self.options.clone(),
            storage: format!("{URL}/storage"),
            scheduler: scheduler.clone(),
            open: self.opener(network),
            progress: Arc::default(),
        }
    }

    /// Returns the context for an operator command that runs in the test's own process.
    fn admin(&self, topology: Topology) -> AdminContext {
        self.admin_in(topology, &self.scheduler, &self.network)
    }

    /// Runs a deep audit.
    async fn audit(&self, topology: Topology) -> AuditReport {
        let request = audit::AuditRequest { is_deep: true, ..Default::default() };
        audit::audit(&self.admin(topology), &request).await.unwrap()
    }

    /// Runs a worker on all partitions for 30 seconds, and then stops it.
    async fn catch_up(&self, topology: Topology) -> engine::Summary {
        let partitions =
            Vec::from_iter(0..self.broker.topics.lock()[TOPIC].partitions.len() as i32);
        let worker = self.start(topology, &partitions).await;
        self.sleep(30.0).await;
        worker.stop().await.unwrap()
    }

    /// Starts a worker in a new process, and assigns it partitions of [`TOPIC`].
    async fn start(&self, topology: Topology, partitions: &[i32]) -> SimWorker {
        self.start_in(SimulatedProcess::new(&self.scheduler), topology, partitions).await
    }

    async fn start_in(
        &self,
        process: SimulatedProcess,
        topology: Topology,
        partitions: &[i32],
    ) -> SimWorker {
        let worker = self.spawn_worker(process, topology);
        worker.assign(partitions).await;
        worker
    }

    /// Starts a worker that has no partitions yet.
    fn spawn_worker(&self, process: SimulatedProcess, topology: Topology) -> SimWorker {
        let sources = self.sources(&topology, &self.network);
        let progress = Arc::new(WorkerProgress::default());
        let worker = engine::Worker {
            context: topology.context(RunMode::Offline, self.scheduler.clock()),
            connections: self.connections(&topology, &sources),
            two_phase: LakeConnector::new(&topology, self.opener(&self.network)),
            topology,
            options: self.options.clone(),
            scheduler: process.scheduler(),
            probe: None,
            progress: progress.clone(),
        };
        let (stop, stopped) = oneshot::channel();
        let task = process.scheduler().spawn(worker.run(stopped.map(drop)));
        SimWorker { sources, task, stop, progress, process: KillOnDrop(process) }
    }
}

/// A running worker. Dropping it is a crash.
struct SimWorker {
    sources: Vec<Arc<ControlledSource>>,
    task: Task<Result<()>>,
    /// Dropping this sender asks the worker to stop.
    stop: oneshot::Sender<()>,
    progress: Arc<WorkerProgress>,
    process: KillOnDrop,
}

/// A simulated process that is killed when this is dropped.
struct KillOnDrop(SimulatedProcess);

impl std::ops::Deref for KillOnDrop {
    type Target = SimulatedProcess;

    fn deref(&self) -> &SimulatedProcess {
        &self.0
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill_after(0);
    }
}

impl SimWorker {
    async fn send_event(&self, event: GroupEvent) {
        self.send_event_to(0, event).await
    }

    /// Sends a consumer group event to a spout, once the worker has joined.
    async fn send_event_to(&self, spout: usize, event: GroupEvent) {
        let controlled = &self.sources[spout];
        while controlled.listener.get().is_none() && !self.process.is_dead() {
            controlled.network.scheduler.sleep(Duration::from_millis(10)).await;
        }
        controlled.listener.get().inspect(|listener| listener(event));
    }

    async fn assign(&self, partitions: &[i32]) {
        self.assign_spout(0, assignment(partitions)).await
    }

    /// Sends a spout a new assignment. Returns when the worker has released its other partitions,
    /// or after 10 seconds.
    async fn assign_spout(&self, spout: usize, assignment: Assignment) {
        let (release, released) = oneshot::channel::<()>();
        self.send_event_to(spout, GroupEvent::Assigned(assignment, Arc::new(release))).await;
        self.sources[spout].network.scheduler.within(Duration::from_secs(10), released).await;
    }

    /// Stops the worker in good order, and returns its summary.
    async fn stop(self) -> Result<engine::Summary> {
        drop(self.stop);
        self.task.await.map(|()| self.progress.summary())
    }
}

fn assignment(partitions: &[i32]) -> Assignment {
    assignment_of(TOPIC, partitions)
}

fn assignment_of(topic: &str, partitions: &[i32]) -> Assignment {
    let held = (topic.to_owned(), partitions.iter().copied().collect());
    (!partitions.is_empty()).then_some(held).into_iter().collect()
}

/// Writes dead letters to the broker, where the operator commands read them, and to a list for the
/// test.
#[derive(Clone)]
struct SimDeadLetterSink {
    broker: Arc<Broker>,
    written: Arc<Mutex<Vec<DeadLetterRow>>>,
    is_down: Arc<Mutex<bool>>,
}

impl SimDeadLetterSink {
    fn all(&self) -> Vec<DeadLetterRow> {
        self.written.lock().clone()
    }
}

impl Sink<Rejection> for SimDeadLetterSink {
    async fn write(&self, dead_letter: Tuple<'_, Rejection>) -> Result<()> {
        if *self.is_down.lock() {
            return Err(Error::retry("the topic is gone"));
        }
        let (original, headers) = match dead_letter.as_read().2 {
            message if message.size() > MAX_DEAD_LETTER_BYTES => {
                (OwnedMessage::default(), Rejection::pointer_headers(dead_letter))
            }
            message => (message.to_owned(), Rejection::headers(dead_letter)),
        };
        let mut message = OwnedMessage { topic: "test.dead-letters".into(), ..original };
        message
            .headers
            .extend(headers.into_iter().map(|(name, value)| (name.to_owned(), Some(value.into()))));
        self.broker.send(0, message);
        let offset = dead_letter.message().offset();
        let error = dead_letter.error.to_string();
        self.written.lock().push(DeadLetterRow::new(
            dead_letter.partition(),
            offset,
            &dead_letter.component,
            &error,
        ));
        Ok(())
    }
}
