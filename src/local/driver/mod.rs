//! The test driver, which users get as `rainband::test`. It runs the real engine on one seeded thread
//! with a simulated clock, under the control of an ordinary `#[test]`. This file has [`Test`], which
//! configures a run, and the [`Driver`] that it starts.
//!
//! - `controls` sends input, moves the clock and injects failures.
//! - `outputs` reads streams, files, tables, state and dead letters.
//! - `crashes` has `check_crashes`, which compares the `repeatable_outputs` of many runs.
//! - `worker` starts the worker, assigns its partitions and runs its tasks.
//! - `probe` observes the worker from inside the engine.
//! - `fakes` replaces spouts and sinks that need a server.

mod controls;
mod crashes;
pub(crate) mod fakes;
#[cfg(test)]
mod format_tests;
mod outputs;
mod probe;
mod repeatable_outputs;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use self::probe::DriverProbe;
use self::worker::DriverWorker;
use super::LocalServers;
use super::dead_letters::LocalDeadLetterSink;
use super::memory_store::MemoryStore;
use super::network::Network;
use crate::api::LocalBackends;
use crate::base::scheduler::seeded;
use crate::base::scheduler::seeded::SeededRunner;
use crate::base::{Error, Result};
use crate::config::{Config, DEFAULT_FILE};
use crate::lake::encoders::format::FileFormat;
use crate::lake::spec::FileSpec;
use crate::setup::Setup;
use crate::topology::{DedupScope, NodeKind, StatefulLogic, StatefulNode, Topology};
use crate::tracking::NodeId;

/// The input to [`Test::check_crashes`] of a topology whose spouts are all your own.
pub const NO_INPUT: [(i32, &str); 0] = [];

/// The user's function that builds the topology from the settings.
type Define = dyn Fn(&Config) -> Result<Topology>;

/// A topology with its settings, ready to be [started](Self::start) in a test.
#[derive(Clone)]
#[must_use]
pub struct Test {
    define: Rc<Define>,
    /// The settings file. Relative paths in the settings start from its folder, even if `text` is
    /// set.
    path: PathBuf,
    /// The settings, if they do not come from the file.
    text: Option<String>,
    overrides: Vec<String>,
    /// The components that are replaced by fakes.
    stand_ins: Vec<String>,
    seed: Option<u64>,
    epoch_ms: i64,
    /// Set by `check_crashes`. Dedups then check within partitions, and their keys never expire.
    has_repeatable_dedup: bool,
}

impl Test {
    /// Creates a test of the topology that `define` builds. This is the function that you pass to
    /// [`main`](crate::main), and it is called again for each restart.
    ///
    /// The settings come from the crate's `topology.toml`, if there is one. No server in them is
    /// contacted.
    pub fn new(define: impl Fn(&Config) -> Result<Topology> + 'static) -> Self {
        Self {
            define: Rc::new(define),
            path: DEFAULT_FILE.into(),
            text: (!Path::new(DEFAULT_FILE).exists()).then(String::new),
            overrides: Vec::new(),
            stand_ins: Vec::new(),
            seed: None,
            epoch_ms: seeded::EPOCH_MS,
            has_repeatable_dedup: false,
        }
    }

    /// Uses this TOML as the settings.
    pub fn settings(self, toml: impl Into<String>) -> Self {
        Self { text: Some(toml.into()), ..self }
    }

    /// Uses this file as the settings.
    pub fn settings_file(self, path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), text: None, ..self }
    }

    /// Overrides a setting, as `--set` does: `"worker.max_retries=2"`.
    pub fn set(mut self, setting: impl Into<String>) -> Self {
        self.overrides.push(setting.into());
        self
    }

    /// Replaces a spout or a sink of your own with a fake, so that the test needs no server. The
    /// test sends to a fake spout as to a topic with the spout's name. A fake sink acks every
    /// tuple.
    pub fn stand_in(mut self, component: impl Into<String>) -> Self {
        self.stand_ins.push(component.into());
        self
    }

    /// Sets the seed that decides the order in which the engine's tasks run. The default is the
    /// first seed in the environment variable `RAINBAND_SEEDS`, or 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Sets the time at which the test's clock starts, in milliseconds since the epoch. The default
    /// is 2031-03-09T12:00:00Z. A message's timestamp is ignored if it is over an hour ahead of the
    /// clock.
    pub fn start_time(self, millis: i64) -> Self {
        Self { epoch_ms: millis, ..self }
    }

    /// Starts a worker, and returns the driver that controls it.
    ///
    /// # Panics
    /// If the settings or the topology are invalid.
    #[track_caller]
    pub fn start(&self) -> Driver {
        or_panic(self.try_start())
    }

    /// Like [`start`](Self::start), but returns an error if the settings or the topology are
    /// invalid.
    pub fn try_start(&self) -> Result<Driver> {
        let seed = self.seed.or_else(|| seeded::seeds(1).next()).unwrap_or(0);
        let topology = self.setup()?.topology;
        let runner = SeededRunner::new(seed, self.epoch_ms);
        let network = Network::instant(runner.scheduler());
        let servers = LocalServers::new(&network, LocalDeadLetterSink::default());
        for topic in topology.input_spouts().flat_map(|(_, spout)| spout.topics()) {
            servers.broker.with(topic, 0, |_| ());
        }
        let store =
            |(_, spec): (_, &FileSpec)| (spec.url.clone(), MemoryStore::new(network.clone()));
        let mut driver = Driver {
            test: self.clone(),
            stores: topology.file_sinks().map(store).collect(),
            probe: Arc::new(DriverProbe::new(network.clone())),
            tables: Arc::default(),
            revoked: BTreeSet::new(),
            worker: DriverWorker::default(),
            topology,
            network,
            servers,
            runner,
        };
        driver.start_worker()?;
        Ok(driver)
    }

    /// Builds the topology, and adapts it to the test: fakes are put in, and Parquet and Avro sinks
    /// write JSON lines.
    fn setup(&self) -> Result<Setup> {
        let config = match &self.text {
            Some(text) => Config::parse_at(text, &self.path, &self.overrides),
            None => Config::load(&self.path, &self.overrides),
        };
        let mut setup = Setup::new(&config?, &*self.define)?;
        self.stand_ins.iter().try_for_each(|name| fakes::replace(&mut setup.topology, name))?;
        super::replace_listeners(&mut setup.topology);
        for node in &mut setup.topology.nodes {
            if let Some(spec) = node.file_spec_mut()
                && let FileFormat::Rows(rows) = &mut spec.format
            {
                *rows = rows.as_json();
            }
            if self.has_repeatable_dedup
                && let NodeKind::Stateful(StatefulNode {
                    logic: StatefulLogic::Dedup(spec), ..
                }) = &mut node.kind
            {
                spec.scope = DedupScope::Partition;
            }
        }
        setup.options.tuning.keys_expire = !self.has_repeatable_dedup;
        // A fixed number, so that a seed gives the same run on every machine.
        setup.options.tuning.executors = 2;
        Ok(setup)
    }
}

/// Controls a worker in a test. Kafka, Cassandra and the file systems are in memory.
///
/// The worker runs only during calls to the driver. Methods that read output, move the clock,
/// revoke, stop or crash first let the worker do all that it can without the clock moving.
///
/// # Panics
/// The methods panic if a name is not in the topology. They also panic if the worker stops with an
/// error, unless the test expects that with [`fatal_error`](Self::fatal_error).
pub struct Driver {
    test: Test,
    /// A copy of the topology that never runs, for looking up names.
    topology: Topology,
    network: Network,
    servers: LocalServers,
    /// The store of each file sink URL.
    stores: BTreeMap<String, MemoryStore>,
    /// The in-memory tables of database sinks.
    tables: Arc<LocalBackends>,
    probe: Arc<DriverProbe>,
    /// The topic and number of each partition that is withheld from the worker.
    revoked: BTreeSet<(String, i32)>,
    worker: DriverWorker,
    runner: SeededRunner,
}

/// Names a partition in a test: a number such as `0` if the topology reads one topic, or a pair
/// such as `("clicks", 0)`. A spout of your own and a repartition each count as a topic with the
/// component's name.
#[derive(Clone, Debug)]
pub struct Partition {
    topic: Option<String>,
    number: i32,
}

impl From<i32> for Partition {
    fn from(number: i32) -> Self {
        Self { topic: None, number }
    }
}

impl From<(&str, i32)> for Partition {
    fn from((topic, number): (&str, i32)) -> Self {
        Self { topic: Some(topic.to_owned()), number }
    }
}

impl Driver {
    #[track_caller]
    fn node(&self, name: &str) -> NodeId {
        or_panic(find(&self.topology, name))
    }

    /// Resolves a partition to its spout, topic and number.
    #[track_caller]
    fn resolve_partition(&self, partition: impl Into<Partition>) -> (usize, String, i32) {
        let Partition { topic, number } = partition.into();
        assert!((0..10_000).contains(&number), "partitions are 0 to 9999, and not {number}");
        let inputs = (0..self.topology.spouts.len())
            .filter(|&spout| self.topology.repartition_into(spout).is_none());
        let lists =
            Vec::from_iter(inputs.map(|spout| self.topology.spouts[spout].1.connector.topics()));
        let topic = match (topic, &lists[..]) {
            (Some(topic), _) => topic,
            (None, [[only]]) => only.clone(),
            (None, _) => panic!("there may be several topics, so name one: (\"clicks\", {number})"),
        };
        let repartition = self
            .topology
            .repartitions
            .iter()
            .find(|repartition| *self.topology.nodes[repartition.sender].name == topic);
        let topic =
            repartition.map_or(topic, |repartition| self.topology.topic_of(repartition).to_owned());
        let Some(spout) = self.topology.reader_of(&topic) else {
            panic!("no spout of the topology reads `{topic}`");
        };
        (spout, topic, number)
    }
}

/// Returns the component with a name, or an error that lists all components.
fn find(topology: &Topology, name: &str) -> Result<NodeId> {
    topology.find(name).ok_or_else(|| {
        let names: Vec<_> = topology.nodes.iter().map(|node| &*node.name).collect();
        Error::settings(format!("there is no component `{name}`; there are {}", names.join(", ")))
    })
}

/// Unwraps a result. The panic shows the error's message, and the line of the user's test.
#[track_caller]
fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
