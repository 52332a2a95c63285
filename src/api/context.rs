use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::metrics::Metrics;
use super::replay_hooks::ReplayHooks;
use super::{Counter, Gauge, Notebook};
use crate::base::Clock;
use crate::tuple::lineage::LineageStep;

/// Where a component runs. Its `open` hook gets one, and may keep a clone.
#[derive(Clone)]
pub struct Context {
    worker: Arc<SharedContext>,
    identity: TaskIdentity,
    /// Set in a replay.
    pub(crate) replay_hooks: Option<Arc<dyn ReplayHooks>>,
    pub(crate) notebook: Option<Arc<Notebook>>,
}

struct SharedContext {
    topology: String,
    mode: RunMode,
    clock: Clock,
    metrics: Arc<Metrics>,
    warnings: Mutex<Warnings>,
}

/// One copy of one component.
#[derive(Clone, Default)]
pub(crate) struct TaskIdentity {
    pub node: usize,
    pub name: Arc<str>,
    pub task: usize,
    pub tasks: usize,
    pub partition: Option<(Arc<str>, i32)>,
    /// How many that partition has had.
    pub seeks: u32,
}

#[derive(Default)]
struct Warnings {
    given: Vec<String>,
    go_to_log: bool,
}

pub(crate) enum RunMode {
    Servers,
    /// `validate --offline`.
    Offline,
    /// Local mode with its output folder, or the test driver with none.
    Local(Option<PathBuf>, Arc<LocalBackends>),
}

/// What connectors keep in place of their servers, by name.
#[derive(Default)]
pub(crate) struct LocalBackends(Mutex<BTreeMap<String, Arc<dyn Any + Send + Sync>>>);

impl LocalBackends {
    pub fn get_or_default<T: Any + Default + Send + Sync>(&self, name: &str) -> Arc<T> {
        let mut all = self.0.lock();
        let found = all.entry(name.to_owned()).or_insert_with(|| Arc::new(T::default()));
        found.clone().downcast().expect("each connector has names of its own")
    }

    pub fn all<T: Any + Send + Sync>(&self) -> BTreeMap<String, Arc<T>> {
        let all = self.0.lock().clone().into_iter();
        all.filter_map(|(name, any)| Some((name, any.downcast().ok()?))).collect()
    }
}

impl Context {
    pub(crate) fn new(topology: &str, metrics: Arc<Metrics>, mode: RunMode, clock: Clock) -> Self {
        let topology = topology.to_owned();
        let warnings = Mutex::default();
        let worker = Arc::new(SharedContext { topology, mode, clock, metrics, warnings });
        Self { worker, identity: TaskIdentity::default(), replay_hooks: None, notebook: None }
    }

    pub(crate) fn for_task(&self, identity: TaskIdentity) -> Self {
        Self {
            worker: self.worker.clone(),
            identity,
            replay_hooks: self.replay_hooks.clone(),
            notebook: None,
        }
    }

    /// The name of the topology, or its `renamed_from` if that is set.
    pub fn topology(&self) -> &str {
        &self.worker.topology
    }

    /// The name of the component.
    pub fn component(&self) -> &str {
        &self.identity.name
    }

    /// Which of the [`tasks`](Self::tasks) this is, counted from 0.
    pub fn task(&self) -> usize {
        self.identity.task
    }

    /// How many tasks the bolt's grouping gave it in this worker. Without a grouping, 1.
    pub fn tasks(&self) -> usize {
        self.identity.tasks
    }

    /// The topic and the partition that this copy of a bolt serves, unless it has a grouping.
    /// Spouts, sinks and async bolts serve all partitions.
    pub fn partition(&self) -> Option<(&str, i32)> {
        self.identity.partition.as_ref().map(|(topic, partition)| (&**topic, *partition))
    }

    /// The clock that timeouts and ticks run on.
    pub fn clock(&self) -> Clock {
        self.worker.clock.clone()
    }

    /// The topology's counter of this name.
    pub fn counter(&self, name: &str) -> Counter {
        self.worker.metrics.counter(name)
    }

    /// The topology's gauge of this name.
    pub fn gauge(&self, name: &str) -> Gauge {
        self.worker.metrics.gauge(name)
    }

    /// A spout's own storage. Other components have none.
    pub fn notebook(&self) -> Option<&Notebook> {
        self.notebook.as_deref()
    }

    /// Whether servers may be contacted: not in local mode, in a test, or in `validate --offline`.
    pub fn has_servers(&self) -> bool {
        matches!(self.worker.mode, RunMode::Servers)
    }

    /// In local mode, the folder where a sink should leave what it would have sent.
    pub fn local_dir(&self) -> Option<&Path> {
        if let RunMode::Local(dir, _) = &self.worker.mode { dir.as_deref() } else { None }
    }

    /// Tells the user of a risk, once, in the log or in the report of `validate`.
    pub fn warn(&self, warning: impl Display) {
        let warning = warning.to_string();
        let mut warnings = self.worker.warnings.lock();
        if !warnings.given.contains(&warning) {
            if warnings.go_to_log {
                tracing::warn!("{warning}");
            }
            warnings.given.push(warning);
        }
    }

    pub(crate) fn node(&self) -> usize {
        self.identity.node
    }

    pub(crate) fn seeks(&self) -> u32 {
        self.identity.seeks
    }

    pub(crate) fn log_warnings(&self) {
        self.worker.warnings.lock().go_to_log = true;
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.worker.warnings.lock().given.clone()
    }

    pub(crate) fn local_backends(&self) -> Option<&LocalBackends> {
        if let RunMode::Local(_, local_backends) = &self.worker.mode {
            Some(local_backends)
        } else {
            None
        }
    }

    pub(crate) fn step(&self, stage: usize) -> LineageStep {
        LineageStep { node: self.identity.node, stage, task: self.identity.task, output: "" }
    }
}
