//! Reads a topology's goal, its rollout progress and its workers' states from the JSON of its
//! Deployment and Pods.
//!
//! `kubernetes/mod.rs` fetches the JSON, and nothing here contacts a cluster. The goal is what the
//! Deployment asks for, whether or not that version has become ready.

use jiff::Timestamp;
use serde_json::Value;

use super::manifests::{AUTOSCALE, VERSION, WORKERS};
use crate::app::deploy::{Goal, WorkerState};

/// Reasons for a waiting container that waiting longer will not fix.
const PERMANENT_WAIT_REASONS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "CreateContainerConfigError",
    "CreateContainerError",
];

/// A topology's Deployment and live Pods at one moment.
pub(super) struct ClusterObjects {
    pub deployment: Option<Value>,
    pub pods: Vec<Value>,
}

/// Parses a label or an annotation, which is a string, as a number.
fn number(text: &Value) -> Option<u64> {
    text.as_str()?.parse().ok()
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)
}

impl ClusterObjects {
    pub fn new(objects: Vec<Value>) -> Self {
        let (mut deployments, mut pods): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|object| object["kind"] == "Deployment");
        // An evicted Pod stays listed although it has been replaced.
        pods.retain(|pod| !matches!(pod["status"]["phase"].as_str(), Some("Failed" | "Succeeded")));
        // A Pod on a dead node also stays listed, long after its grace period has ended.
        let deletion_time =
            |pod: &Value| pod["metadata"]["deletionTimestamp"].as_str()?.parse::<Timestamp>().ok();
        pods.retain(|pod| {
            deletion_time(pod).is_none_or(|deletion_time| {
                Timestamp::now().duration_since(deletion_time).as_secs() < 30
            })
        });
        Self { deployment: deployments.pop(), pods }
    }

    pub fn replicas(&self) -> u32 {
        self.deployment
            .as_ref()
            .map_or(0, |deployment| count(&deployment["spec"]["replicas"]) as u32)
    }

    /// Returns the goal that the Deployment holds. Without an autoscaler, the replica count
    /// overrides the annotation, in case someone has used `kubectl scale`.
    pub fn goal(&self) -> Option<Goal> {
        let deployment = self.deployment.as_ref()?;
        let annotations = &deployment["metadata"]["annotations"];
        let active = self.replicas() > 0;
        let autoscale: Option<_> =
            annotations[AUTOSCALE].as_str().and_then(|text| serde_json::from_str(text).ok());
        let annotated = number(&annotations[WORKERS]).unwrap_or(1) as u32;
        let workers = if active && autoscale.is_none() { self.replicas() } else { annotated };
        let version = number(&deployment["spec"]["template"]["metadata"]["labels"][VERSION])?;
        Some(Goal { version, workers, autoscale, active })
    }

    /// Whether the Deployment has exactly the Pods that it should have, ready or not.
    pub fn is_rolled_out(&self) -> bool {
        let (Some(deployment), Some(goal)) = (&self.deployment, self.goal()) else { return true };
        let is_observed = count(&deployment["status"]["observedGeneration"])
            >= count(&deployment["metadata"]["generation"]);
        let is_wanted =
            |worker: &WorkerState| worker.version == goal.version && worker.state != "stopping";
        is_observed
            && self.pods.len() as u64 == count(&deployment["spec"]["replicas"])
            && self.workers().iter().all(is_wanted)
    }

    /// Whether the rollout is complete and every Pod is ready.
    pub fn is_available(&self) -> bool {
        let available = self
            .deployment
            .as_ref()
            .map(|deployment| count(&deployment["status"]["availableReplicas"]));
        self.is_rolled_out()
            && available == Some(self.pods.len() as u64)
            && self.unready().is_none()
    }

    /// Returns the first worker that fails its readiness probe.
    pub fn unready(&self) -> Option<WorkerState> {
        self.pods.iter().map(worker).find(|worker| !worker.passes_probes)
    }

    /// Returns why the Deployment makes no progress, such as an exceeded quota.
    pub fn stall_reason(&self) -> Option<&str> {
        let deployment = self.deployment.as_ref()?;
        let stalled =
            condition(deployment, "Progressing").filter(|condition| condition["status"] == "False");
        condition(deployment, "ReplicaFailure").or(stalled)?["message"].as_str()
    }

    pub fn workers(&self) -> Vec<WorkerState> {
        self.pods.iter().map(worker).collect()
    }
}

/// Describes a Pod as a worker. The address is the path of the API server's proxy to the Pod.
fn worker(pod: &Value) -> WorkerState {
    let metadata = &pod["metadata"];
    let container = &pod["status"]["containerStatuses"][0];
    let id = metadata["name"].as_str().unwrap_or_default();
    let state = &container["state"];
    let wait_reason = state["waiting"]["reason"].as_str().unwrap_or_default();
    let cannot_start = PERMANENT_WAIT_REASONS.contains(&wait_reason);
    let termination = [&state["terminated"], &container["lastState"]["terminated"]]
        .into_iter()
        .find(|end| end.is_object());
    let unscheduled =
        condition(pod, "PodScheduled").filter(|scheduled| scheduled["status"] == "False");
    let error = match (termination, unscheduled) {
        _ if cannot_start => Some(format!(
            "{wait_reason}: {}",
            state["waiting"]["message"].as_str().unwrap_or_default()
        )),
        (Some(termination), _) => Some(exit_reason(termination)),
        (None, unscheduled) => {
            unscheduled.and_then(|why| why["message"].as_str()).map(str::to_owned)
        }
    };
    let name = match wait_reason {
        _ if metadata["deletionTimestamp"].is_string() => "stopping",
        _ if cannot_start => "cannot_start",
        "CrashLoopBackOff" if count(&container["restartCount"]) >= 2 => "crash_loop",
        _ if state["running"].is_object() => "running",
        _ if termination.is_some() => "restarting",
        _ => "starting",
    };
    let namespace = metadata["namespace"].as_str().unwrap_or_default();
    let port = &pod["spec"]["containers"][0]["ports"][0]["containerPort"];
    WorkerState {
        id: id.to_owned(),
        version: number(&metadata["labels"][VERSION]).unwrap_or(0),
        state: name.to_owned(),
        pid: None,
        address: state["running"]
            .is_object()
            .then(|| format!("/api/v1/namespaces/{namespace}/pods/{id}:{port}/proxy")),
        restarts: count(&container["restartCount"]) as u32,
        error,
        passes_probes: condition(pod, "Ready").is_some_and(|ready| ready["status"] == "True"),
    }
}

/// Explains a container's exit. The termination message is the end of its log, where a worker
/// prints its error as a line of JSON or after `error: `.
fn exit_reason(termination: &Value) -> String {
    let log = termination["message"].as_str().unwrap_or_default();
    let reported =
        |line| Some(serde_json::from_str::<Value>(line).ok()?["error"].as_str()?.to_owned());
    let stderr = |line: &str| line.strip_prefix("error: ").map(str::to_owned);
    log.lines()
        .rev()
        .find_map(reported)
        .or_else(|| log.lines().rev().find_map(stderr))
        .unwrap_or_else(|| {
            format!(
                "the container ended with status {} ({})",
                termination["exitCode"],
                termination["reason"].as_str().unwrap_or("no reason")
            )
        })
}
