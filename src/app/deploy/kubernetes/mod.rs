//! The platform that runs topologies on Kubernetes. A topology's versions and goal are stored in
//! the cluster, so any machine with access can control it.
//!
//! This file applies a goal and waits for the rollout. If a new version fails, it restores an
//! earlier version, or stops the Pods if there is none. A failed change within one version is not
//! undone. All of this runs in the command's process: if the command is interrupted, Kubernetes
//! goes on with the rollout, and nothing rolls it back.
//!
//! - `manifests`: builds the objects to apply.
//! - `objects`: reads a topology's state from its Deployment and Pods.
//! - `kubectl`: calls the cluster.

mod kubectl;
mod manifests;
mod objects;

use std::any::Any;
use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub(crate) use self::kubectl::Kubectl;
use self::manifests::{MANAGED_BY, NAME, OUTCOME, PROGRAM, config_flag, config_map_name, selector};
use self::objects::ClusterObjects;
use super::command_lines::this_program;
use super::steps::{WorkerSteps, undoing};
use super::{
    CommandLines, Deployment, Goal, Platform, StepLog, Version, VersionOutcome, WorkerState,
    concurrent_change, failed_update,
};
use crate::base::cancellation::Cancellation;
use crate::base::{Error, Result};

const POLL: Duration = Duration::from_millis(500);

/// The topologies in one namespace of a cluster.
pub(crate) struct Kubernetes(pub Kubectl);

/// A topology's name must be valid as a label, and leave room for the suffixes in its Pods' names.
fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if name.len() <= 45 && name.chars().all(is_plain) && !name.ends_with('-') {
        return Ok(());
    }
    Err(Error::settings(format!(
        "on Kubernetes a name is up to 45 lowercase letters and digits, with `-` between them, so it \
         cannot be {name:?}; set another `name`"
    )))
}

impl Kubernetes {
    /// Returns the objects that a first `submit` would create, as YAML, without contacting a
    /// cluster.
    pub fn manifests(&self, version: &Version, goal: Goal) -> Result<String> {
        check_name(&version.name)?;
        version.check_workers(goal.max_workers())?;
        let workload = manifests::workload(version, goal, 0)
            .into_iter()
            .chain(manifests::autoscaler(version, goal));
        let document = |mut object: Value| {
            if let Some(namespace) = &self.0.namespace {
                object["metadata"]["namespace"] = namespace.as_str().into();
            }
            Ok(format!("---\n{}", serde_norway::to_string(&object)?))
        };
        [manifests::config_map(version)?].into_iter().chain(workload).map(document).collect()
    }

    fn objects(&self, name: &str) -> Result<ClusterObjects> {
        check_name(name)?;
        self.0.get("deployments,pods", &selector(name)).map(ClusterObjects::new)
    }

    /// Applies the objects for `goal`. If `is_exclusive`, the old Pods are stopped before any new
    /// Pod starts.
    fn apply(
        &self,
        version: &Version,
        goal: Goal,
        before: &ClusterObjects,
        is_exclusive: bool,
    ) -> Result<()> {
        let [mut deployment, budget] = manifests::workload(version, goal, before.replicas());
        if is_exclusive {
            deployment["spec"]["strategy"] = json!({ "type": "Recreate" });
        }
        self.set_autoscaler(version, goal, before)?;
        self.apply_object(
            &json!({ "apiVersion": "v1", "kind": "List", "items": [deployment, budget] }),
        )
    }

    /// Creates, updates or deletes the autoscaler. This must precede changes to the Deployment,
    /// which the old autoscaler could undo. Users who do not autoscale need no permission for
    /// autoscalers.
    fn set_autoscaler(&self, version: &Version, goal: Goal, before: &ClusterObjects) -> Result<()> {
        match manifests::autoscaler(version, goal) {
            Some(autoscaler) => {
                self.check_name_is_free("horizontalpodautoscalers", &version.name)?;
                self.apply_object(&autoscaler)
            }
            None => self.delete_autoscaler(&version.name, before),
        }
    }

    fn delete_autoscaler(&self, name: &str, before: &ClusterObjects) -> Result<()> {
        let is_expected = before.goal().is_some_and(|goal| goal.autoscale.is_some());
        // Delete even if the goal has no autoscaler, because an interrupted command may have left
        // one. In that case an error is ignored.
        self.delete("horizontalpodautoscalers", name)
            .or_else(|error| if is_expected { Err(error) } else { Ok(()) })
    }

    /// Fails if an object of one of `kinds` has this name but was not created by rainband.
    fn check_name_is_free(&self, kinds: &str, name: &str) -> Result<()> {
        let arguments = [
            "get",
            kinds,
            "--output=name",
            &format!("--field-selector=metadata.name={name}"),
            &format!("--selector={}", MANAGED_BY.replace('=', "!=")),
        ];
        match String::from_utf8_lossy(&self.0.run(&arguments, None)?).lines().next() {
            Some(other) => Err(Error::settings(format!(
                "{other} exists already, and is not a topology; set another `name`, or --namespace"
            ))),
            None => Ok(()),
        }
    }

    fn apply_object(&self, object: &Value) -> Result<()> {
        let apply = [
            "apply",
            "--server-side",
            "--force-conflicts",
            "--field-manager=rainband",
            "--filename=-",
        ];
        self.0.run(&apply, Some(object)).map(drop)
    }

    /// Waits for the rollout to end. `timeout` applies to each step, because the wait restarts
    /// whenever a new Pod appears. A new Pod fails the rollout at its first exit, and a Pod in
    /// `workers_before` at its second restart.
    fn await_goal(
        &self,
        name: &str,
        goal: Goal,
        timeout: Duration,
        workers_before: &[WorkerState],
        steps: &StepLog,
    ) -> Result<RolloutResult> {
        let mut began = Instant::now();
        let mut seen = BTreeSet::new();
        let mut worker_steps = WorkerSteps::new(workers_before);
        let mut reported_stall = None;
        loop {
            let objects = match self.objects(name) {
                Err(_) if began.elapsed() < timeout => {
                    sleep(POLL);
                    continue;
                }
                objects => objects?,
            };
            if objects.goal() != Some(goal) {
                return Ok(RolloutResult::GoalReplaced);
            }
            let has_failed = |worker: &&WorkerState| {
                let before = workers_before.iter().find(|old| old.id == worker.id);
                let is_down =
                    matches!(&*worker.state, "crash_loop" | "cannot_start" | "restarting");
                worker.version == goal.version
                    && worker.state != "stopping"
                    && before.map_or(is_down || worker.restarts > 0, |before| {
                        worker.restarts > before.restarts + 1
                    })
            };
            let workers = objects.workers();
            steps.print_all(self.follow_pods(&workers, goal, &mut worker_steps));
            let stall = objects.stall_reason().map(str::to_owned);
            if stall != reported_stall {
                steps.print_all(stall.iter().map(|why| format!("the rollout is delayed: {why}")));
                reported_stall = stall;
            }
            if let Some(WorkerState { id, error, .. }) = workers.iter().find(has_failed) {
                return Ok(RolloutResult::Failed(Error::fatal(format!(
                    "{id}: {}",
                    error.as_deref().unwrap_or("the container ended")
                ))));
            }
            if objects.is_available() {
                return Ok(RolloutResult::Reached);
            }
            let seen_before = seen.len();
            seen.extend(workers.into_iter().map(|worker| worker.id));
            if seen.len() > seen_before {
                began = Instant::now();
            }
            if began.elapsed() > timeout {
                return Ok(RolloutResult::Failed(Error::fatal(format!(
                    "after {timeout:?}, {}",
                    self.delay_reason(&objects)
                ))));
            }
            sleep(POLL);
        }
    }

    /// Returns the lines for what has happened to the Pods. Only the first Pod that is not ready is
    /// asked for its reason, because each question runs `kubectl`.
    fn follow_pods(
        &self,
        workers: &[WorkerState],
        goal: Goal,
        worker_steps: &mut WorkerSteps,
    ) -> Vec<String> {
        let mut steps = worker_steps.follow_processes(workers);
        let is_wanted =
            |worker: &&WorkerState| worker.version == goal.version && worker.state != "stopping";
        let (ready, unready): (Vec<_>, Vec<_>) =
            workers.iter().filter(is_wanted).partition(|worker| worker.passes_probes);
        let now_ready =
            ready.iter().filter_map(|worker| worker_steps.follow_readiness(worker, None));
        let seconds = manifests::MIN_READY_SECONDS;
        steps.extend(
            now_ready.map(|step| format!("{step}; checking that it stays so for {seconds}s")),
        );
        if let Some(worker) = unready.first()
            && let Some(why) = self.unready_reason(worker)
        {
            steps.extend(worker_steps.follow_readiness(worker, Some(&why)));
        }
        steps
    }

    /// Returns what the worker, or else Kubernetes, gives as the reason why a Pod is not ready.
    fn unready_reason(&self, worker: &WorkerState) -> Option<String> {
        let fetch =
            |path: &str, timeout| self.fetch(worker, path, timeout, &Cancellation::default());
        let status = super::fetch_status(fetch).ok();
        status.and_then(|status| status.unready).or_else(|| worker.error.clone())
    }

    /// Explains why a rollout has not finished.
    fn delay_reason(&self, objects: &ClusterObjects) -> String {
        let Some(worker) = objects.unready() else {
            let unavailable = "the Deployment does not have the expected number of available Pods";
            return objects.stall_reason().unwrap_or(unavailable).to_owned();
        };
        let why = self.unready_reason(&worker);
        format!("{} is not ready: {}", worker.id, why.unwrap_or(worker.state))
    }

    fn roll_out(
        &self,
        version: &Version,
        goal: Goal,
        is_exclusive: bool,
        timeout: Duration,
        steps: &StepLog,
    ) -> Result<RolloutResult> {
        let before = self.objects(&version.name)?;
        match self.apply(version, goal, &before, is_exclusive) {
            Ok(()) => self.await_goal(&version.name, goal, timeout, &before.workers(), steps),
            Err(error) => Ok(RolloutResult::Failed(error)),
        }
    }

    fn record_outcome(&self, version: &Version, outcome: &VersionOutcome) -> Result<()> {
        let name = config_map_name(&version.name, version.number);
        let annotation = format!("{OUTCOME}={}", json!(outcome));
        self.0.run(&["annotate", "--overwrite", "configmap", &name, &annotation], None).map(drop)
    }

    fn delete(&self, kinds: &str, name: &str) -> Result<()> {
        self.0
            .run(&["delete", kinds, "--wait=false", "--selector", &selector(name)], None)
            .map(drop)
    }

    /// Deletes everything except the versions, and waits until the Pods are gone.
    fn stop(&self, name: &str, timeout: Duration, steps: &StepLog) -> Result<()> {
        let before = self.objects(name)?;
        let mut worker_steps = WorkerSteps::new(&before.workers());
        self.delete_autoscaler(name, &before)?;
        self.delete("deployments,poddisruptionbudgets", name)?;
        let began = Instant::now();
        loop {
            let workers = self.objects(name)?.workers();
            steps.print_all(worker_steps.follow_processes(&workers));
            if workers.is_empty() {
                return Ok(());
            }
            if began.elapsed() > timeout {
                return Err(Error::fatal(format!(
                    "the Pods of `{name}` have not stopped in {timeout:?}; kill it again"
                )));
            }
            sleep(POLL);
        }
    }
}

/// How the wait for a rollout ended.
enum RolloutResult {
    Reached,
    Failed(Error),
    /// Another command has set a different goal.
    GoalReplaced,
}

impl RolloutResult {
    fn into_result(self) -> Result<()> {
        match self {
            Self::Reached => Ok(()),
            Self::Failed(error) => Err(error),
            Self::GoalReplaced => Err(concurrent_change()),
        }
    }
}

impl Platform for Kubernetes {
    fn names(&self) -> Result<Vec<String>> {
        let versions = self.0.get("configmaps", MANAGED_BY)?;
        let names = versions.iter().filter_map(|map| map["metadata"]["labels"][NAME].as_str());
        Ok(BTreeSet::from_iter(names).into_iter().map(str::to_owned).collect())
    }

    /// Takes no lock, because a lock in the cluster would outlive an interrupted command. Instead,
    /// only one command can create a version's ConfigMap, and a command stops when it finds its
    /// goal replaced.
    fn lock(&self, name: &str) -> Result<Box<dyn Any>> {
        check_name(name)?;
        Ok(Box::new(()))
    }

    fn deployment(&self, name: &str) -> Result<Option<Deployment>> {
        let objects = self.objects(name)?;
        if objects.deployment.is_none() && self.history(name)?.is_empty() {
            return Ok(None);
        }
        let unattended = objects.stall_reason().map(str::to_owned);
        Ok(Some(Deployment {
            flags: self.0.flags(),
            commands: self.commands(name),
            goal: objects.goal(),
            is_changing: !objects.is_rolled_out() && unattended.is_none(),
            unattended,
            can_scale: true,
            workers: objects.workers(),
        }))
    }

    fn fetch(
        &self,
        worker: &WorkerState,
        path: &str,
        timeout: Duration,
        cancellation: &Cancellation,
    ) -> Result<Vec<u8>> {
        let address =
            worker.address.as_ref().ok_or_else(|| Error::fatal("the Pod is not running"))?;
        self.0.fetch(&format!("{address}{path}"), timeout, cancellation)
    }

    fn history(&self, name: &str) -> Result<Vec<(Version, VersionOutcome)>> {
        check_name(name)?;
        let read = |map: &Value| {
            let version = Version::decode(|file| {
                Ok(map["data"][file].as_str().unwrap_or_default().to_owned())
            });
            let what = format!("the ConfigMap {}", map["metadata"]["name"]);
            let outcome = map["metadata"]["annotations"][OUTCOME].as_str().map(str::as_bytes);
            Ok((
                version.map_err(|error| error.context(&what))?,
                VersionOutcome::decode(what, outcome)?,
            ))
        };
        let mut history = self
            .0
            .get("configmaps", &selector(name))?
            .iter()
            .map(read)
            .collect::<Result<Vec<_>>>()?;
        history.sort_by_key(|(version, _)| version.number);
        Ok(history)
    }

    fn store(&self, version: &Version) -> Result<()> {
        let name = &version.name;
        self.check_name_is_free("deployments,poddisruptionbudgets", name)?;
        match self.0.run(&["create", "--filename=-"], Some(&manifests::config_map(version)?)) {
            // `kubectl` has one exit status for all errors, but prints the API's reason code.
            Err(error) if error.to_string().contains("AlreadyExists") => {
                Err(Error::fatal(format!(
                    "another command is changing `{name}`, or a ConfigMap is called {}; try again",
                    config_map_name(name, version.number)
                )))
            }
            result => result.map(drop),
        }
    }

    fn apply_goal(
        &self,
        version: &Version,
        from: Option<u64>,
        goal: Goal,
        timeout: Duration,
        steps: &StepLog,
    ) -> Result<()> {
        let name = &version.name;
        let before = self.objects(&version.name)?;
        let old = before.goal();
        if old.map(|old| old.version) != from {
            return Err(concurrent_change());
        }
        if from == Some(goal.version) {
            // Patch instead of applying, to keep what the user has added to the Deployment.
            self.set_autoscaler(version, goal, &before)?;
            let patch = format!("--patch={}", manifests::scale(goal, before.replicas()));
            self.0.run(&["patch", "deployment", name, "--type=merge", &patch], None)?;
            return self.await_goal(name, goal, timeout, &before.workers(), steps)?.into_result();
        }
        let history = self.history(name)?;
        let current =
            old.and_then(|old| history.iter().find(|(version, _)| version.number == old.version));
        // An interrupted `submit` has not recorded the outcome of its version, so record it here.
        let unrecorded = current
            .filter(|(_, outcome)| *outcome == VersionOutcome::Unfinished && before.is_available());
        unrecorded
            .iter()
            .try_for_each(|(version, _)| self.record_outcome(version, &VersionOutcome::Ready))?;
        let last_ready =
            history.iter().rev().find(|(_, outcome)| *outcome == VersionOutcome::Ready);
        let is_exclusive = version.one_worker.is_some()
            || current.is_some_and(|(old, _)| old.one_worker.is_some());
        let error = match self.roll_out(version, goal, is_exclusive, timeout, steps)? {
            RolloutResult::Reached => return self.record_outcome(version, &VersionOutcome::Ready),
            RolloutResult::Failed(error) => error,
            RolloutResult::GoalReplaced => return Err(concurrent_change()),
        };
        self.record_outcome(version, &VersionOutcome::Failed(error.to_string()))?;
        let restored =
            old.zip(unrecorded.or(last_ready).or(current)).map(|(old, (fallback, _))| {
                let old = Goal { version: fallback.number, ..old };
                steps.print(undoing(goal, Some(old)));
                let rollout = self.roll_out(fallback, old, is_exclusive, timeout, steps);
                (old, rollout.and_then(RolloutResult::into_result))
            });
        if old.is_none() {
            steps.print(undoing(goal, None));
            self.stop(name, timeout.max(super::STOP_GRACE), steps)?;
        }
        Err(failed_update(goal, &error, restored))
    }

    fn remove(&self, name: &str, timeout: Duration, steps: &StepLog) -> Result<()> {
        check_name(name)?;
        if self.0.get("deployments,configmaps", &selector(name))?.is_empty() {
            return Err(self.unknown(name));
        }
        self.stop(name, timeout, steps)?;
        steps.print("deleting the versions");
        self.delete("configmaps", name)
    }

    fn print_logs(&self, name: &str, tail: usize, follows: bool) -> Result<()> {
        self.deployment(name)?.ok_or_else(|| self.unknown(name))?;
        let mut command = self.0.command();
        command.args([
            "logs",
            "--prefix",
            "--max-log-requests=1000",
            &format!("--tail={tail}"),
            "--selector",
            &selector(name),
        ]);
        Err(kubectl::spawn_error(command.args(follows.then_some("--follow")).exec()))
    }

    /// The commands that need the topology's definition run in one of its Pods, which has the
    /// program, the Secret and access to the servers.
    fn commands(&self, name: &str) -> CommandLines {
        let mut commands = CommandLines::default();
        commands.add_for_submitted(&[this_program()], name, &self.0.flags());
        let mut exec = self.0.words();
        exec.extend(["exec", &format!("deployment/{name}"), "--", PROGRAM].map(str::to_owned));
        commands.add_for_definition(&exec, &["--submitted".to_owned(), config_flag()]);
        commands
    }

    fn unknown(&self, name: &str) -> Error {
        let list = self.commands(name).text("list");
        Error::fatal(format!("`{name}` is not submitted in this namespace; see `{list}`"))
    }
}
