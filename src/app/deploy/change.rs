//! The logic of `submit`, `rollback`, `activate`, `deactivate` and `rebalance` that all platforms
//! share: check the change, work out the new [`Goal`], and have the [`Platform`] apply it.
//!
//! `cli::deploy` begins one `DeploymentChange` for each command. The checks come before anything is
//! stored. A rollback stores a copy of an old version under a new number. If a new version fails,
//! the platform restores the previous one; a failed `adjust` is not undone.

use std::any::Any;
use std::time::Duration;

use super::steps::pursuing;
use super::{Deployment, Goal, Platform, StepLog, Version, VersionOutcome, WorkerRange};
use crate::base::{Error, Result};

/// A topology that is locked for a change, with its state and history as they were when the change
/// began. Only a host really takes a lock; see [`Platform::lock`].
pub(crate) struct DeploymentChange<'a> {
    platform: &'a dyn Platform,
    name: String,
    timeout: Duration,
    steps: &'a StepLog,
    deployment: Option<Deployment>,
    history: Vec<(Version, VersionOutcome)>,
    _lock: Box<dyn Any>,
}

impl<'a> DeploymentChange<'a> {
    pub fn begin(
        platform: &'a dyn Platform,
        name: &str,
        timeout: Duration,
        steps: &'a StepLog,
    ) -> Result<Self> {
        let _lock = platform.lock(name)?;
        let deployment = platform.deployment(name)?;
        let history = platform.history(name)?;
        Ok(Self { platform, name: name.to_owned(), timeout, steps, deployment, history, _lock })
    }

    fn version(&self, number: u64) -> Result<&(Version, VersionOutcome)> {
        self.history.iter().find(|(version, _)| version.number == number).ok_or_else(|| {
            let history = self.platform.commands(&self.name).text("history");
            Error::settings(format!("`{}` has no version {number}; see `{history}`", self.name))
        })
    }

    /// Returns the current version and goal. Fails if the topology is not submitted or has no goal,
    /// as after a first version that failed.
    fn current(&self) -> Result<(&Version, Goal)> {
        let deployment =
            self.deployment.as_ref().ok_or_else(|| self.platform.unknown(&self.name))?;
        let never_ready = || {
            Error::fatal(format!("no version of `{}` has been ready; submit it again", self.name))
        };
        let goal = deployment.goal.ok_or_else(never_ready)?;
        let (version, _) = self.version(goal.version)?;
        Ok((version, goal))
    }

    fn current_if_any(&self) -> Result<Option<(&Version, Goal)>> {
        let has_run = self.deployment.as_ref().is_some_and(|deployment| deployment.goal.is_some());
        has_run.then(|| self.current()).transpose()
    }

    /// Fails if `version` would orphan data of the current version, unless that is allowed.
    pub fn check_orphans(&self, version: &Version, allows_orphans: bool) -> Result<()> {
        match self.current_if_any()? {
            Some((old, _)) if !allows_orphans => old.footprint.check_update(&version.footprint),
            _ => Ok(()),
        }
    }

    /// Stores `version` under the next number and rolls it out. If `workers` is `None`, the number
    /// of workers is unchanged.
    pub fn submit(
        &self,
        mut version: Version,
        workers: Option<WorkerRange>,
        allows_orphans: bool,
    ) -> Result<Goal> {
        let current = self.current_if_any()?;
        let goal = current.map_or(Goal::first(0), |(_, goal)| goal);
        let goal = workers.map_or(goal, |workers| goal.with(workers));
        version.check_workers(goal.max_workers())?;
        if let Some((old, _)) = current {
            version.pod = version.pod.or(&old.pod);
        }
        self.check_orphans(&version, allows_orphans)?;
        version.allows_orphans = allows_orphans;
        version.number = self.history.last().map_or(1, |(last, _)| last.number + 1);
        let origin = version.rollback_to.map(|old| format!(", a copy of version {old}"));
        self.steps.print(format!(
            "storing version {}{}",
            version.number,
            origin.unwrap_or_default()
        ));
        self.platform.store(&version)?;
        self.apply_goal(&version, Goal { version: version.number, active: true, ..goal })
    }

    /// Submits a copy of version `number`. The default is the latest earlier version that was ready
    /// and differs from the current one, or if none differs, the latest that was ready.
    pub fn roll_back(&self, number: Option<u64>, allows_orphans: bool) -> Result<Goal> {
        let (current, _) = self.current()?;
        let mut earlier = self.history.iter().rev().filter(|(old, outcome)| {
            old.number < current.number && *outcome == VersionOutcome::Ready
        });
        // If the current version was never ready, any earlier one will do: they may differ in
        // something that is not stored, such as a secret.
        let was_ready = self.version(current.number)?.1 == VersionOutcome::Ready;
        let differs =
            |(old, _): &&(Version, _)| !was_ready || !current.changes_from(old).is_empty();
        let last_good = earlier.clone().find(differs).or(earlier.next());
        let no_earlier =
            || Error::settings(format!("`{}` has no earlier version that was ready", self.name));
        let (old, _) = match number {
            Some(number) => self.version(number)?,
            None => last_good.ok_or_else(no_earlier)?,
        };
        self.submit(old.as_rollback(), None, allows_orphans)
    }

    /// Changes the goal without changing the version. A failure is not undone.
    pub fn adjust(&self, adjust: impl FnOnce(&mut Goal)) -> Result<Goal> {
        let (version, mut goal) = self.current()?;
        adjust(&mut goal);
        version.check_workers(goal.max_workers())?;
        let add_advice = |error| {
            let status = self.platform.commands(&self.name).text("status");
            Error::fatal(format!("{error}\nNothing was undone; see `{status}`"))
        };
        self.apply_goal(version, goal).map_err(add_advice)
    }

    fn apply_goal(&self, version: &Version, goal: Goal) -> Result<Goal> {
        let from = self.deployment.as_ref().and_then(|deployment| Some(deployment.goal?.version));
        self.steps.print(pursuing(goal));
        self.platform.apply_goal(version, from, goal, self.timeout, self.steps)?;
        Ok(goal)
    }
}

/// Builds the error for a version that did not become ready. `restored` is the previous goal, if
/// any, and the result of returning to it.
pub(super) fn failed_update(
    goal: Goal,
    error: &Error,
    restored: Option<(Goal, Result<()>)>,
) -> Error {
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

pub(super) fn concurrent_change() -> Error {
    Error::fatal(
        "another command has changed the topology meanwhile; check its status, and try again",
    )
}
