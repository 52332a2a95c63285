//! Submitted topologies. The commands are the same on every [`Platform`], which stores their
//! versions and runs their workers.

mod footprint;
pub(crate) mod host;
pub(crate) mod kubernetes;
mod overview;
mod version;
mod workers;

use std::any::Any;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::footprint::Footprint;
pub(crate) use self::overview::{Overview, WorkerOverview};
pub(crate) use self::version::{PodChoices, Version, VersionOutcome, check_workers, user};
pub(crate) use self::workers::{Autoscale, AutoscaleReport, ScaleSignal, WorkerRange};
use crate::base::{Error, Result};
use crate::engine::Status;

/// How long a worker has to stop: its drain, and the closing of all components.
const STOP_GRACE: Duration = Duration::from_secs(45);

pub(crate) const STATUS_TIMEOUT: Duration = Duration::from_secs(3);

/// What a topology is to be.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Goal {
    pub version: u64,
    /// With an autoscaler, the least.
    pub workers: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autoscale: Option<Autoscale>,
    pub active: bool,
}

impl Goal {
    pub fn first(version: u64) -> Self {
        Self { version, workers: 1, autoscale: None, active: true }
    }

    /// An autoscaler keeps its signal, unless another is given.
    pub fn with(self, WorkerRange { least, most, signal }: WorkerRange) -> Self {
        let signal = signal.or(self.autoscale.map(|old| old.signal)).unwrap_or(ScaleSignal::CPU);
        Self {
            workers: least,
            autoscale: (most > least).then_some(Autoscale { most, signal }),
            ..self
        }
    }

    pub fn most_workers(self) -> u32 {
        self.autoscale.map_or(self.workers, |scale| scale.most)
    }
}

/// What it is.
pub(crate) struct Deployment {
    /// `None` if no version has ever been ready.
    pub goal: Option<Goal>,
    pub is_changing: bool,
    /// Why nothing keeps its workers running, and what to do about it.
    pub unattended: Option<String>,
    /// What commands on it need, to find its platform.
    pub flags: Vec<String>,
    pub workers: Vec<WorkerState>,
}

impl Deployment {
    pub const STANDALONE_WORKER_ID: &str = "1";

    /// That of a worker that is taken alone, whether or not it was submitted.
    pub fn standalone(address: Option<String>) -> Self {
        let id = Self::STANDALONE_WORKER_ID.to_owned();
        let state = "running".to_owned();
        let workers = vec![WorkerState { id, state, address, ..WorkerState::default() }];
        Self {
            goal: Some(Goal::first(0)),
            is_changing: false,
            unattended: None,
            flags: Vec::new(),
            workers,
        }
    }
}

pub(crate) fn fetch_status(
    fetch: impl FnOnce(&str, Duration) -> Result<Vec<u8>>,
) -> Result<Status> {
    Ok(serde_json::from_slice(&fetch("/status", STATUS_TIMEOUT)?)?)
}

/// For calls that wait on other processes.
pub(crate) fn in_parallel<'a, T: Sync, R: Send>(
    items: &'a [T],
    call: impl Fn(&'a T) -> R + Sync,
) -> Vec<R> {
    std::thread::scope(|scope| {
        let calls = Vec::from_iter(items.iter().map(|item| scope.spawn(|| call(item))));
        calls.into_iter().filter_map(|call| call.join().ok()).collect()
    })
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct WorkerState {
    pub id: String,
    pub version: u64,
    /// `starting`, `running`, `stopping`, `restarting`, `crash_loop` or `cannot_start`.
    pub state: String,
    pub pid: Option<u32>,
    pub address: Option<String>,
    pub restarts: u32,
    /// Why it last ended, or cannot start.
    pub error: Option<String>,
    /// Whether the platform's own probes find it ready.
    #[serde(skip)]
    pub passes_probes: bool,
}

pub(crate) trait Platform: Send + Sync {
    fn names(&self) -> Result<Vec<String>>;

    /// Keeps other commands from changing the topology, until the result is dropped.
    fn lock(&self, name: &str) -> Result<Box<dyn Any>>;

    /// `None` if it is not submitted.
    fn deployment(&self, name: &str) -> Result<Option<Deployment>>;

    /// What a worker serves at a path.
    fn fetch(&self, worker: &WorkerState, path: &str, timeout: Duration) -> Result<Vec<u8>>;

    /// Oldest first.
    fn history(&self, name: &str) -> Result<Vec<(Version, VersionOutcome)>>;

    fn store(&self, version: &Version) -> Result<()>;

    /// Returns once the goal holds. If a new version fails, the one before it runs again. It does
    /// nothing unless `from` is still the present version.
    fn apply_goal(
        &self,
        version: &Version,
        from: Option<u64>,
        goal: Goal,
        timeout: Duration,
    ) -> Result<()>;

    /// Stops its workers and forgets it.
    fn remove(&self, name: &str, timeout: Duration) -> Result<()>;

    fn print_logs(&self, name: &str, tail: usize, follows: bool) -> Result<()>;

    fn unknown(&self, name: &str) -> Error;
}

/// One topology on one platform, locked for a change.
pub(crate) struct DeploymentChange<'a> {
    platform: &'a dyn Platform,
    name: String,
    timeout: Duration,
    deployment: Option<Deployment>,
    history: Vec<(Version, VersionOutcome)>,
    _lock: Box<dyn Any>,
}

impl<'a> DeploymentChange<'a> {
    pub fn begin(platform: &'a dyn Platform, name: &str, timeout: Duration) -> Result<Self> {
        let _lock = platform.lock(name)?;
        let deployment = platform.deployment(name)?;
        let history = platform.history(name)?;
        Ok(Self { platform, name: name.to_owned(), timeout, deployment, history, _lock })
    }

    fn version(&self, number: u64) -> Result<&(Version, VersionOutcome)> {
        self.history.iter().find(|(version, _)| version.number == number).ok_or_else(|| {
            Error::settings(format!(
                "`{0}` has no version {number}; see `topology history {0}`",
                self.name
            ))
        })
    }

    fn present(&self) -> Result<(&Version, Goal)> {
        let deployment =
            self.deployment.as_ref().ok_or_else(|| self.platform.unknown(&self.name))?;
        let never = || {
            Error::fatal(format!("no version of `{}` has been ready; submit it again", self.name))
        };
        let goal = deployment.goal.ok_or_else(never)?;
        Ok((&self.version(goal.version)?.0, goal))
    }

    fn current_if_any(&self) -> Result<Option<(&Version, Goal)>> {
        let has_run = self.deployment.as_ref().is_some_and(|deployment| deployment.goal.is_some());
        has_run.then(|| self.present()).transpose()
    }

    pub fn check_orphans(&self, version: &Version, allows_orphans: bool) -> Result<()> {
        match self.current_if_any()? {
            Some((old, _)) if !allows_orphans => old.footprint.check_update(&version.footprint),
            _ => Ok(()),
        }
    }

    /// Without `workers`, their number stays as it is.
    pub fn submit(
        &self,
        mut version: Version,
        workers: Option<WorkerRange>,
        allows_orphans: bool,
    ) -> Result<Goal> {
        let present = self.current_if_any()?;
        let goal = present.map_or(Goal::first(0), |(_, goal)| goal);
        let goal = workers.map_or(goal, |workers| goal.with(workers));
        version.check_workers(goal.most_workers())?;
        if let Some((old, _)) = present {
            version.pod = version.pod.or(&old.pod);
        }
        self.check_orphans(&version, allows_orphans)?;
        version.allows_orphans = allows_orphans;
        version.number = self.history.last().map_or(1, |(last, _)| last.number + 1);
        self.platform.store(&version)?;
        self.apply_goal(&version, Goal { version: version.number, active: true, ..goal })
    }

    /// By default, to the last version before the present one that was ready, and differs if any does.
    pub fn roll_back(&self, number: Option<u64>, allows_orphans: bool) -> Result<Goal> {
        let (present, _) = self.present()?;
        let mut earlier = self.history.iter().rev().filter(|(old, outcome)| {
            old.number < present.number && *outcome == VersionOutcome::Ready
        });
        // One that has never been ready may differ in what is not stored, such as a secret.
        let has_worked = self.version(present.number)?.1 == VersionOutcome::Ready;
        let differs =
            |(old, _): &&(Version, _)| !has_worked || !present.changes_from(old).is_empty();
        let last_good = earlier.clone().find(differs).or(earlier.next());
        let none =
            || Error::settings(format!("`{}` has no earlier version that was ready", self.name));
        let (old, _) =
            number.map_or_else(|| last_good.ok_or_else(none), |number| self.version(number))?;
        self.submit(old.again(), None, allows_orphans)
    }

    pub fn adjust(&self, adjust: impl FnOnce(&mut Goal)) -> Result<Goal> {
        let (version, mut goal) = self.present()?;
        adjust(&mut goal);
        version.check_workers(goal.most_workers())?;
        let next = |error| {
            Error::fatal(format!(
                "{error}\nNothing was undone; see `topology status {}`",
                self.name
            ))
        };
        self.apply_goal(version, goal).map_err(next)
    }

    fn apply_goal(&self, version: &Version, goal: Goal) -> Result<Goal> {
        let from = self.deployment.as_ref().and_then(|deployment| Some(deployment.goal?.version));
        self.platform.apply_goal(version, from, goal, self.timeout).map(|()| goal)
    }
}

/// What to say when a new version has failed, and `restored` tells of the way back.
fn failed_update(goal: Goal, error: &Error, restored: Option<(Goal, Result<()>)>) -> Error {
    let after = match restored {
        None => "Nothing is left running".to_owned(),
        Some((old, _)) if !old.active => format!("Version {} stays, deactivated", old.version),
        Some((old, Ok(()))) => format!("Version {} is running", old.version),
        Some((old, Err(error))) => {
            format!("Version {} is back, but is not ready either: {error}", old.version)
        }
    };
    Error::fatal(format!("version {} did not become ready: {error}\n{after}", goal.version))
}

fn concurrent_change() -> Error {
    Error::fatal("another command has changed it meanwhile; look at its status, and try again")
}
