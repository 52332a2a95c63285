//! [`Context`]: what a component knows about the worker that runs it.
//!
//! Whoever runs or checks a topology, such as a worker or `validate`, gets one context from
//! `Topology::context`. Each instance of a component gets a copy with its own identity. The copies
//! share the clock, the metrics and the warnings.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::metrics::Metrics;
use super::replay_hooks::ReplayHooks;
use super::{Counter, Gauge, LocalBackends, Notebook, RunMode};
use crate::base::Clock;
use crate::tuple::lineage::LineageStep;

/// Describes where a component runs, and gives access to the clock and the metrics. A component
/// receives it in `open`, and may keep a clone.
#[derive(Clone)]
pub struct Context {
    worker: Arc<SharedContext>,
    identity: TaskIdentity,
    /// Set while the `replay` command runs the topology.
    pub(crate) replay_hooks: Option<Arc<dyn ReplayHooks>>,
    pub(crate) notebook: Option<Arc<Notebook>>,
}

/// The part of a context that all components of a worker share.
struct SharedContext {
    topology: String,
    mode: RunMode,
    clock: Clock,
    metrics: Arc<Metrics>,
    warnings: Mutex<Warnings>,
}

/// Identifies one instance of one component.
#[derive(Clone, Default)]
pub(crate) struct TaskIdentity {
    /// The index of the component in the topology's graph.
    pub node: usize,
    pub name: Arc<str>,
    /// The index of this instance among the `tasks` of a grouping.
    pub task: usize,
    pub tasks: usize,
    /// The topic and the partition, if the instance serves only one.
    pub partition: Option<(Arc<str>, i32)>,
    /// How often the `seek` command has moved that partition. A repartition's duplicate filter
    /// reads this.
    pub seeks: u32,
}

/// The distinct warnings that components have reported.
#[derive(Default)]
struct Warnings {
    reported: Vec<String>,
    /// Whether to log each new warning. Otherwise they are only collected, as for `validate`.
    go_to_log: bool,
}

impl Context {
    pub(crate) fn new(topology: &str, metrics: Arc<Metrics>, mode: RunMode, clock: Clock) -> Self {
        let topology = topology.to_owned();
        let warnings = Mutex::default();
        let worker = Arc::new(SharedContext { topology, mode, clock, metrics, warnings });
        Self { worker, identity: TaskIdentity::default(), replay_hooks: None, notebook: None }
    }

    /// Returns the context for one instance of a component.
    pub(crate) fn for_task(&self, identity: TaskIdentity) -> Self {
        Self {
            worker: self.worker.clone(),
            identity,
            replay_hooks: self.replay_hooks.clone(),
            notebook: None,
        }
    }

    /// Returns the name of the topology, or its `renamed_from` setting if that is set.
    pub fn topology(&self) -> &str {
        &self.worker.topology
    }

    /// Returns the name of the component.
    pub fn component(&self) -> &str {
        &self.identity.name
    }

    /// Returns which of the component's [`tasks`](Self::tasks) this is, counted from 0.
    pub fn task(&self) -> usize {
        self.identity.task
    }

    /// Returns how many tasks the bolt's grouping has in this worker. Without a grouping, it is 1.
    pub fn tasks(&self) -> usize {
        self.identity.tasks
    }

    /// Returns the topic and the partition that this instance of a bolt serves. Returns `None` for
    /// a bolt with a grouping, a spout, a sink and an async bolt, which serve all partitions.
    pub fn partition(&self) -> Option<(&str, i32)> {
        self.identity.partition.as_ref().map(|(topic, partition)| (&**topic, *partition))
    }

    /// Returns the clock that drives timeouts and ticks.
    pub fn clock(&self) -> Clock {
        self.worker.clock.clone()
    }

    /// Returns the topology's counter with this name, and creates it on first use.
    pub fn counter(&self, name: &str) -> Counter {
        self.worker.metrics.counter(name)
    }

    /// Returns the topology's gauge with this name, and creates it on first use.
    pub fn gauge(&self, name: &str) -> Gauge {
        self.worker.metrics.gauge(name)
    }

    /// Returns a spout's durable storage. Other components have none.
    pub fn notebook(&self) -> Option<&Notebook> {
        self.notebook.as_deref()
    }

    /// Returns whether the component may contact servers. It is false in local mode, in tests, in
    /// `validate --offline`, and while `schema` runs its sample.
    pub fn has_servers(&self) -> bool {
        matches!(self.worker.mode, RunMode::Servers)
    }

    /// In local mode, returns the folder where a sink should write what it would have sent.
    pub fn local_dir(&self) -> Option<&Path> {
        if let RunMode::Local(dir, _) = &self.worker.mode { dir.as_deref() } else { None }
    }

    /// Reports a warning in the log, or in the output of `validate`. The same text is reported only
    /// once.
    pub fn warn(&self, warning: impl Display) {
        let warning = warning.to_string();
        let mut warnings = self.worker.warnings.lock();
        if !warnings.reported.contains(&warning) {
            if warnings.go_to_log {
                tracing::warn!("{warning}");
            }
            warnings.reported.push(warning);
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
        self.worker.warnings.lock().reported.clone()
    }

    /// Returns the in-memory fakes, in local mode and in the test driver.
    pub(crate) fn local_backends(&self) -> Option<&LocalBackends> {
        if let RunMode::Local(_, local_backends) = &self.worker.mode {
            Some(local_backends)
        } else {
            None
        }
    }

    /// Returns the lineage step for records that this instance emits to its main output.
    pub(crate) fn step(&self, stage: usize) -> LineageStep {
        LineageStep { node: self.identity.node, stage, task: self.identity.task, output: "" }
    }
}
