//! Submitted topologies, which run in the background under supervision. The commands in
//! `cli::deploy` work the same way on every [`Platform`], which stores versions and runs workers.
//!
//! - `change`: the checks and steps of an update or a rollback.
//! - `steps`: the lines that show a change as it happens.
//! - `version`: what one `submit` stores. `footprint`: where a version keeps its data.
//! - `workers`: the number of workers, and autoscaling.
//! - `overview`: a topology's health, combined from its platform and its workers.
//! - `command_lines`: the commands that the page and the reports offer.
//! - `host`, `kubernetes`: the two platforms.

mod change;
mod command_lines;
mod footprint;
pub(crate) mod host;
pub(crate) mod kubernetes;
mod overview;
mod steps;
mod version;
mod workers;

use std::any::Any;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::change::DeploymentChange;
use self::change::{concurrent_change, failed_update};
pub(crate) use self::command_lines::{CommandLines, shell_line};
pub(crate) use self::footprint::Footprint;
pub(crate) use self::overview::{Overview, PartitionOverview, PartitionState, WorkerOverview};
pub(crate) use self::steps::StepLog;
pub(crate) use self::version::{PodChoices, Version, VersionOutcome, check_workers, user};
pub(crate) use self::workers::{Autoscale, AutoscaleReport, ScaleSignal, WorkerRange};
use crate::base::cancellation::Cancellation;
use crate::base::{Error, Result};
use crate::engine::Status;

/// How long a worker may take to drain and close its components before it is killed.
const STOP_GRACE: Duration = Duration::from_secs(45);

/// How long a worker may take to answer `/status`.
pub(crate) const STATUS_TIMEOUT: Duration = Duration::from_secs(3);

/// The desired state of a topology.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Goal {
    pub version: u64,
    /// The number of workers. With an autoscaler, the minimum.
    pub workers: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autoscale: Option<Autoscale>,
    /// False if the topology is deactivated.
    pub active: bool,
}

impl Goal {
    /// Returns the default goal: one active worker.
    pub fn first(version: u64) -> Self {
        Self { version, workers: 1, autoscale: None, active: true }
    }

    /// Sets the number of workers. An autoscaler keeps its signal unless another is given.
    pub fn with(self, WorkerRange { min, max, signal }: WorkerRange) -> Self {
        let signal = signal.or(self.autoscale.map(|old| old.signal)).unwrap_or(ScaleSignal::CPU);
        Self { workers: min, autoscale: (max > min).then_some(Autoscale { max, signal }), ..self }
    }

    pub fn max_workers(self) -> u32 {
        self.autoscale.map_or(self.workers, |scale| scale.max)
    }
}

/// The observed state of a topology on either platform. This is not the Kubernetes object of the
/// same name.
pub(crate) struct Deployment {
    /// On a host, `None` until a version has been ready. On Kubernetes, `None` while there is no
    /// Deployment object, as after a first version that failed.
    pub goal: Option<Goal>,
    /// Whether a rollout is in progress.
    pub is_changing: bool,
    /// If nothing is keeping the workers running, the reason and the fix.
    pub unattended: Option<String>,
    /// Whether another worker would have cores to run on.
    pub can_scale: bool,
    /// The flags that a `topology` command needs to reach this platform.
    pub flags: Vec<String>,
    pub commands: CommandLines,
    pub workers: Vec<WorkerState>,
}

impl Deployment {
    pub const STANDALONE_WORKER_ID: &str = "1";

    /// Describes a single worker without regard to any platform. Version 0 marks it as not
    /// submitted.
    pub fn standalone(address: Option<String>) -> Self {
        let id = Self::STANDALONE_WORKER_ID.to_owned();
        let state = "running".to_owned();
        let workers = vec![WorkerState { id, state, address, ..WorkerState::default() }];
        Self {
            goal: Some(Goal::first(0)),
            is_changing: false,
            unattended: None,
            can_scale: false,
            flags: Vec::new(),
            commands: CommandLines::default(),
            workers,
        }
    }
}

/// Gets a worker's status. `fetch` sends a GET request, given a path and a timeout.
pub(crate) fn fetch_status(
    fetch: impl FnOnce(&str, Duration) -> Result<Vec<u8>>,
) -> Result<Status> {
    Ok(serde_json::from_slice(&fetch("/status", STATUS_TIMEOUT)?)?)
}

/// Returns the error for a worker that has not answered a request within `timeout`.
fn silent_worker(timeout: Duration) -> Error {
    let seconds = timeout.as_secs();
    Error::fatal(format!(
        "the worker has not answered for {seconds} s; its process may be frozen or overloaded"
    ))
}

/// Calls `call` for each item on a thread of its own, for calls that wait on other processes. The
/// results are in order, without those of calls that panicked.
pub(crate) fn in_parallel<'a, T: Sync, R: Send>(
    items: &'a [T],
    call: impl Fn(&'a T) -> R + Sync,
) -> Vec<R> {
    std::thread::scope(|scope| {
        let calls = Vec::from_iter(items.iter().map(|item| scope.spawn(|| call(item))));
        calls.into_iter().filter_map(|call| call.join().ok()).collect()
    })
}

/// What a platform knows about a worker's process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct WorkerState {
    pub id: String,
    pub version: u64,
    /// `starting`, `running`, `stopping`, `restarting`, `crash_loop` or `cannot_start`.
    pub state: String,
    pub pid: Option<u32>,
    /// How the platform reaches the worker's HTTP server, once it listens.
    pub address: Option<String>,
    pub restarts: u32,
    /// Why the worker last exited, or why it cannot start.
    pub error: Option<String>,
    /// Whether the Pod's readiness probe succeeds. Always false on a host, which has no probes.
    #[serde(skip)]
    pub passes_probes: bool,
}

impl WorkerState {
    /// The id of the extra worker with which a host tries a new version.
    pub const TRIAL_ID: &str = "trial";
}

/// A place where topologies are submitted: this host or a Kubernetes cluster. All methods block.
pub(crate) trait Platform: Send + Sync {
    /// Returns the names of the submitted topologies.
    fn names(&self) -> Result<Vec<String>>;

    /// On a host, keeps other commands from changing the topology until the returned guard is
    /// dropped. Kubernetes takes no lock, and detects a concurrent change later instead.
    fn lock(&self, name: &str) -> Result<Box<dyn Any>>;

    /// Returns `None` if the topology is not submitted.
    fn deployment(&self, name: &str) -> Result<Option<Deployment>>;

    /// Returns the body that `worker` serves at `path`.
    fn fetch(
        &self,
        worker: &WorkerState,
        path: &str,
        timeout: Duration,
        cancellation: &Cancellation,
    ) -> Result<Vec<u8>>;

    /// Returns all versions, oldest first.
    fn history(&self, name: &str) -> Result<Vec<(Version, VersionOutcome)>>;

    /// Stores a new version without starting it.
    fn store(&self, version: &Version) -> Result<()>;

    /// Rolls out `goal`, and returns once it is reached. If a new version fails, the previous
    /// version is restored. Fails without any change unless `from` is still the current version.
    fn apply_goal(
        &self,
        version: &Version,
        from: Option<u64>,
        goal: Goal,
        timeout: Duration,
        steps: &StepLog,
    ) -> Result<()>;

    /// Stops the topology's workers and deletes its versions.
    fn remove(&self, name: &str, timeout: Duration, steps: &StepLog) -> Result<()>;

    fn print_logs(&self, name: &str, tail: usize, follows: bool) -> Result<()>;

    /// Returns the command lines to offer for a topology.
    fn commands(&self, name: &str) -> CommandLines;

    /// Returns the error for a topology that is not submitted.
    fn unknown(&self, name: &str) -> Error;
}
