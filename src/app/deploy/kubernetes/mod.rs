//! Topologies on Kubernetes. All that is known of one is in the cluster, so any machine can steer it.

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
use self::manifests::{MANAGED_BY, NAME, OUTCOME, config_map_name, selector};
use self::objects::ClusterObjects;
use super::{
    Deployment, Goal, Platform, Version, VersionOutcome, WorkerState, concurrent_change,
    failed_update,
};
use crate::base::{Error, Result};

const POLL: Duration = Duration::from_millis(500);

pub(crate) struct Kubernetes(pub Kubectl);

/// It must fit a label, and leave room in the names of its Pods.
fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if name.len() <= 45 && name.chars().all(is_plain) && !name.ends_with('-') {
        return Ok(());
    }
    Err(Error::settings(format!(
        "on Kubernetes a name is up to 45 small letters and digits, with `-` between them, so it \
         cannot be {name:?}; set another `name`"
    )))
}

impl Kubernetes {
    /// What a first submit would make, as YAML. No cluster is asked.
    pub fn manifests(&self, version: &Version, goal: Goal) -> Result<String> {
        check_name(&version.name)?;
        version.check_workers(goal.most_workers())?;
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

    /// It comes before the Deployment, or the old one could undo a change. Those who use none need
    /// no right to autoscalers.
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
        let has_one = before.goal().is_some_and(|goal| goal.autoscale.is_some());
        // A command that was cut off may have left one that the Deployment does not know of.
        self.delete("horizontalpodautoscalers", name)
            .or_else(|error| if has_one { Err(error) } else { Ok(()) })
    }

    fn check_name_is_free(&self, kinds: &str, name: &str) -> Result<()> {
        let namesakes = [
            "get",
            kinds,
            "--output=name",
            &format!("--field-selector=metadata.name={name}"),
            &format!("--selector={}", MANAGED_BY.replace('=', "!=")),
        ];
        match String::from_utf8_lossy(&self.0.run(&namesakes, None)?).lines().next() {
            Some(other) => Err(Error::settings(format!(
                "{other} is there already, and is no topology; set another `name`, or --namespace"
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

    /// The wait begins anew whenever a Pod comes or goes, so `timeout` is for each step.
    fn await_goal(
        &self,
        name: &str,
        goal: Goal,
        timeout: Duration,
        known: &[WorkerState],
    ) -> Result<RolloutResult> {
        let mut began = Instant::now();
        let mut seen = BTreeSet::new();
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
            let has_ended = |worker: &&WorkerState| {
                let before = known.iter().find(|old| old.id == worker.id);
                let is_down =
                    matches!(&*worker.state, "crash_loop" | "cannot_start" | "restarting");
                worker.version == goal.version
                    && worker.state != "stopping"
                    && before.map_or(is_down || worker.restarts > 0, |before| {
                        worker.restarts > before.restarts + 1
                    })
            };
            let workers = objects.workers();
            if let Some(WorkerState { id, error, .. }) = workers.iter().find(has_ended) {
                return Ok(RolloutResult::Failed(Error::fatal(format!(
                    "{id}: {}",
                    error.as_deref().unwrap_or("it ended")
                ))));
            }
            if objects.is_available() {
                return Ok(RolloutResult::Reached);
            }
            if workers.into_iter().filter(|worker| seen.insert(worker.id.clone())).count() > 0 {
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

    fn delay_reason(&self, objects: &ClusterObjects) -> String {
        let Some(worker) = objects.unready() else {
            return objects.stall_reason().unwrap_or("its Pods are not all there").to_owned();
        };
        let why = super::fetch_status(|path, timeout| self.fetch(&worker, path, timeout))
            .ok()
            .and_then(|status| status.unready)
            .or(worker.error);
        format!("{} is not ready: {}", worker.id, why.unwrap_or(worker.state))
    }

    fn roll_out(
        &self,
        version: &Version,
        goal: Goal,
        is_exclusive: bool,
        timeout: Duration,
    ) -> Result<RolloutResult> {
        let before = self.objects(&version.name)?;
        match self.apply(version, goal, &before, is_exclusive) {
            Ok(()) => self.await_goal(&version.name, goal, timeout, &before.workers()),
            Err(error) => Ok(RolloutResult::Failed(error)),
        }
    }

    fn record_outcome(&self, version: &Version, outcome: &VersionOutcome) -> Result<()> {
        let name = config_map_name(&version.name, version.number);
        let note = format!("{OUTCOME}={}", json!(outcome));
        self.0.run(&["annotate", "--overwrite", "configmap", &name, &note], None).map(drop)
    }

    fn delete(&self, kinds: &str, name: &str) -> Result<()> {
        self.0
            .run(&["delete", kinds, "--wait=false", "--selector", &selector(name)], None)
            .map(drop)
    }

    fn stop(&self, name: &str, timeout: Duration) -> Result<()> {
        self.delete_autoscaler(name, &self.objects(name)?)?;
        self.delete("deployments,poddisruptionbudgets", name)?;
        let began = Instant::now();
        while !self.objects(name)?.pods.is_empty() {
            if began.elapsed() > timeout {
                return Err(Error::fatal(format!(
                    "the Pods of `{name}` have not stopped in {timeout:?}; kill it again"
                )));
            }
            sleep(POLL);
        }
        Ok(())
    }
}

enum RolloutResult {
    Reached,
    Failed(Error),
    /// Another command has set another goal.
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

    /// A lock would outlive a command that is cut off. Instead no two can store one version, and
    /// one that finds its goal replaced gives way.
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
            goal: objects.goal(),
            is_changing: !objects.is_rolled_out() && unattended.is_none(),
            unattended,
            workers: objects.workers(),
        }))
    }

    fn fetch(&self, worker: &WorkerState, path: &str, timeout: Duration) -> Result<Vec<u8>> {
        let address = worker.address.as_ref().ok_or_else(|| Error::fatal("it is not running"))?;
        self.0.fetch(&format!("{address}{path}"), timeout)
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
    ) -> Result<()> {
        let name = &version.name;
        let before = self.objects(&version.name)?;
        let old = before.goal();
        if old.map(|old| old.version) != from {
            return Err(concurrent_change());
        }
        if from == Some(goal.version) {
            // What the user has added to the Deployment stays.
            self.set_autoscaler(version, goal, &before)?;
            let patch = format!("--patch={}", manifests::scale(goal, before.replicas()));
            self.0.run(&["patch", "deployment", name, "--type=merge", &patch], None)?;
            return self.await_goal(name, goal, timeout, &before.workers())?.into_result();
        }
        let history = self.history(name)?;
        let present =
            old.and_then(|old| history.iter().find(|(version, _)| version.number == old.version));
        // A submit that was cut off has not said what became of its version.
        let finished = present
            .filter(|(_, outcome)| *outcome == VersionOutcome::Unfinished && before.is_available());
        finished
            .iter()
            .try_for_each(|(version, _)| self.record_outcome(version, &VersionOutcome::Ready))?;
        let last_ready =
            history.iter().rev().find(|(_, outcome)| *outcome == VersionOutcome::Ready);
        let is_exclusive = version.one_worker.is_some()
            || present.is_some_and(|(old, _)| old.one_worker.is_some());
        let error = match self.roll_out(version, goal, is_exclusive, timeout)? {
            RolloutResult::Reached => return self.record_outcome(version, &VersionOutcome::Ready),
            RolloutResult::Failed(error) => error,
            RolloutResult::GoalReplaced => return Err(concurrent_change()),
        };
        self.record_outcome(version, &VersionOutcome::Failed(error.to_string()))?;
        let restored = old.zip(finished.or(last_ready).or(present)).map(|(old, (fallback, _))| {
            let old = Goal { version: fallback.number, ..old };
            (
                old,
                self.roll_out(fallback, old, is_exclusive, timeout)
                    .and_then(|waited| waited.into_result()),
            )
        });
        if old.is_none() {
            self.stop(name, timeout.max(super::STOP_GRACE))?;
        }
        Err(failed_update(goal, &error, restored))
    }

    fn remove(&self, name: &str, timeout: Duration) -> Result<()> {
        check_name(name)?;
        if self.0.get("deployments,configmaps", &selector(name))?.is_empty() {
            return Err(self.unknown(name));
        }
        self.stop(name, timeout)?;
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

    fn unknown(&self, name: &str) -> Error {
        Error::fatal(format!(
            "`{name}` is not submitted in this namespace; see `topology list --to kubernetes`"
        ))
    }
}
